//! Sorts numbers, and finds their places among sorted ones.

use std::hint::select_unpredictable;

use rayon::prelude::*;

use super::{Buckets, GRAIN};

/// The values that are searched for together, which stay in the nearest cache.
const BATCH: usize = 1 << 10;

/// The values that are drawn for each bucket, to place its edges.
const DRAWS: usize = 8;

/// For each value, how many of some increasing `edges` are at or below it, and what `offset` makes of both.
pub(crate) fn locate<T: Copy + Default + Send>(
    edges: &[f64],
    values: &[f64],
    offset: impl Fn(usize, f64) -> T + Sync,
) -> (Vec<u32>, Vec<T>) {
    let mut counts = vec![0; values.len()];
    let mut offsets = vec![T::default(); values.len()];
    let runs = (values.par_chunks(BATCH), counts.par_chunks_mut(BATCH), offsets.par_chunks_mut(BATCH));
    runs.into_par_iter().with_min_len(GRAIN / BATCH).for_each(|(values, counts, offsets)| {
        // Each step of one binary search waits for the last, so many take their steps in turn.
        let mut left = edges.len();
        while left > 0 {
            let step = left.div_ceil(2);
            let probes = &edges[step - 1..];
            for (count, &value) in counts.iter_mut().zip(values) {
                *count += select_unpredictable(probes[*count as usize] <= value, step as u32, 0);
            }
            left -= step;
        }
        for ((slot, &count), &value) in offsets.iter_mut().zip(&*counts).zip(values) {
            *slot = offset(count as usize, value);
        }
    });
    (counts, offsets)
}

/// A copy in increasing order. There must be no NaN.
pub(crate) fn sorted(values: &[f64]) -> Vec<f64> {
    let draws = (Buckets::count_for(values.len()) * DRAWS).min(values.len());
    let mut sample = Vec::from_iter((0..draws).map(|i| values[i * values.len() / draws]));
    sample.sort_unstable_by(f64::total_cmp);
    let edges = Vec::from_iter(sample.into_iter().step_by(DRAWS).skip(1));
    let buckets = Buckets::new(locate(&edges, values, |count, _| count as u8).1);

    // Integers compare faster. This gives them the order of the floats, and is its own inverse.
    let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let mut keys = buckets.apply(|i| flip(values[i].to_bits().cast_signed()));
    buckets.cut(&mut keys).into_par_iter().for_each(|bucket| {
        bucket.sort_unstable();
        bucket.iter_mut().for_each(|key| *key = flip(*key));
    });
    bytemuck::cast_vec(keys)
}

/// As [`Vec::dedup`], but with no branch, which would be guessed wrongly where some values repeat and some do not.
pub(crate) fn dedup(sorted: &mut Vec<f64>) {
    let mut kept = 0;
    let mut last = f64::NAN;
    for i in 0..sorted.len() {
        let value = sorted[i];
        sorted[kept] = value;
        (kept, last) = (kept + usize::from(value != last), value);
    }
    sorted.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_those_of_a_binary_search() {
        let values = Vec::from_iter((0..3000).map(|i| f64::from(i % 50) / 2.0 - 1.0));
        for count in 0..40 {
            let edges = Vec::from_iter((0..count).map(|i| f64::from(2 * i / 3)));
            let (counts, offsets) = locate(&edges, &values, |count, value| (count, value));
            for (i, &value) in values.iter().enumerate() {
                let want = edges.partition_point(|&edge| edge <= value);
                assert_eq!((counts[i] as usize, offsets[i]), (want, (want, value)));
            }
        }
    }

    #[test]
    fn the_order_is_the_total_one_with_ties_and_without() {
        let mut rng = fastrand::Rng::with_seed(1);
        let tied = [-0.0, 0.0, 1e300, -5e-324, f64::NEG_INFINITY];
        for (count, share) in [(0, 0.0), (1, 0.0), (9, 0.5), (20_000, 1.0), (1_100_000, 0.1)] {
            let draw = |_| if rng.f64() < share { tied[rng.usize(..5)] } else { (rng.f64() - 0.5).recip() };
            let mut values = Vec::from_iter((0..count).map(draw));
            let mut got = sorted(&values);
            values.sort_by(f64::total_cmp);
            assert_eq!(bytemuck::cast_slice::<f64, u64>(&got), bytemuck::cast_slice::<f64, u64>(&values));
            dedup(&mut got);
            values.dedup();
            assert_eq!(got, values);
        }
    }
}
