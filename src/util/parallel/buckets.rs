//! Partitions items into buckets that each fit in a cache, so that work which would jump about in memory need not.

use rayon::prelude::*;

/// The items that one task handles.
const CHUNK: usize = 1 << 16;

/// A bucket for each item. Items keep their order within a bucket.
pub(crate) struct Buckets {
    buckets: Vec<u8>,
    /// For each chunk, the number of its items in each bucket.
    counts: Vec<[usize; Self::MAX]>,
}

impl Buckets {
    const MAX: usize = 1 << u8::BITS;

    /// A good number of buckets for so many items. It is a power of two.
    pub fn count_for(items: usize) -> usize {
        (items >> 12).next_power_of_two().min(Self::MAX)
    }

    pub fn new(buckets: Vec<u8>) -> Self {
        let count = |chunk: &[u8]| {
            let mut counts = [0; Self::MAX];
            chunk.iter().for_each(|&bucket| counts[usize::from(bucket)] += 1);
            counts
        };
        Self { counts: buckets.par_chunks(CHUNK).map(count).collect(), buckets }
    }

    /// The items, one bucket after another.
    pub fn apply<T: Clone + Default + Send>(&self, item: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let mut grouped = super::tabulate(self.buckets.len(), |_| T::default());
        let mut rest = &mut grouped[..];
        let chunks = self.by_chunk(|count| rest.split_off_mut(..count).expect("they fill it").iter_mut());
        chunks.into_par_iter().zip(self.buckets.par_chunks(CHUNK)).enumerate().for_each(
            |(chunk, (mut places, buckets))| {
                for (i, &bucket) in (chunk * CHUNK..).zip(buckets) {
                    *places[usize::from(bucket)].next().expect("it was counted") = item(i);
                }
            },
        );
        grouped
    }

    /// Puts a value for each grouped item back in the first order.
    pub fn undo<T: Copy + Default + Send + Sync>(&self, mut grouped: &[T]) -> Vec<T> {
        let mut values = vec![T::default(); grouped.len()];
        let chunks = self.by_chunk(|count| grouped.split_off(..count).expect("they fill it").iter());
        (chunks, self.buckets.par_chunks(CHUNK), values.par_chunks_mut(CHUNK)).into_par_iter().for_each(
            |(mut places, buckets, values)| {
                for (value, &bucket) in values.iter_mut().zip(buckets) {
                    *value = *places[usize::from(bucket)].next().expect("it was counted");
                }
            },
        );
        values
    }

    /// Cuts a list with a value for each grouped item into its buckets.
    pub fn cut<'a, T>(&self, mut grouped: &'a mut [T]) -> Vec<&'a mut [T]> {
        let sizes =
            (0..Self::MAX).map(|bucket| self.counts.iter().map(|counts| counts[bucket]).sum::<usize>());
        sizes.map(|size| grouped.split_off_mut(..size).expect("they fill it")).collect()
    }

    /// Each chunk's part of each bucket, given what takes the `next` so many grouped items.
    fn by_chunk<T>(&self, mut next: impl FnMut(usize) -> T) -> Vec<Vec<T>> {
        let mut chunks = Vec::from_iter(self.counts.iter().map(|_| Vec::with_capacity(Self::MAX)));
        for bucket in 0..Self::MAX {
            chunks.iter_mut().zip(&self.counts).for_each(|(chunk, counts)| chunk.push(next(counts[bucket])));
        }
        chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucketing_is_a_stable_sort_that_can_be_undone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [0, 1, 300, CHUNK, 2 * CHUNK + 7] {
            let buckets = Vec::from_iter((0..count).map(|_| rng.u8(..) | 1));
            let partition = Buckets::new(buckets.clone());
            let mut want = Vec::from_iter(0..count);
            let mut grouped = partition.apply(|i| i);
            assert_eq!(partition.undo(&grouped), want);
            want.sort_by_key(|&i| buckets[i]);
            assert_eq!(grouped, want);
            for (bucket, items) in partition.cut(&mut grouped).into_iter().enumerate() {
                assert!(items.iter().all(|&i| usize::from(buckets[i]) == bucket));
            }
        }
    }
}
