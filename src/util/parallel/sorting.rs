//! A stable sort by small whole numbers, which any number of columns can then be put through.

use rayon::prelude::*;

use super::{Buckets, map};

/// Items go into buckets of neighbouring keys, and then move only within a bucket. That is faster than fetching
/// each from anywhere in a long column.
pub(crate) struct Sorting {
    buckets: Buckets,
    /// For each sorted item, its place once the items are grouped by bucket.
    sources: Vec<usize>,
}

impl Sorting {
    /// Also returns where each key below `count` starts among the sorted items, and then the number of those.
    pub fn new(keys: &[u32], count: usize) -> (Self, Vec<usize>) {
        let span = count.div_ceil(Buckets::count_for(keys.len())).next_power_of_two();
        let buckets = Buckets::new(map(keys, |&key| (key as usize >> span.ilog2()) as u8));
        let mut grouped = buckets.apply(|i| (keys[i] as usize & (span - 1)) as u32);
        let mut sources = vec![0; keys.len()];
        let mut starts = vec![0; count + 1];
        starts[count] = keys.len();
        let local_keys = buckets.cut(&mut grouped);
        let firsts = Vec::from_iter(running_totals(local_keys.iter().map(|keys| keys.len())));
        let tasks = (local_keys, firsts, buckets.cut(&mut sources), starts[..count].par_chunks_mut(span));
        tasks.into_par_iter().for_each(|(keys, first, sources, starts)| {
            keys.iter().for_each(|&key| starts[key as usize] += 1);
            let mut next = Vec::from_iter(running_totals(starts.iter().copied()));
            starts.iter_mut().zip(&next).for_each(|(start, next)| *start = first + next);
            for (source, &key) in (first..).zip(&*keys) {
                sources[next[key as usize]] = source;
                next[key as usize] += 1;
            }
        });
        (Self { buckets, sources }, starts)
    }

    /// A column in the sorted order, given its items by their first places.
    pub fn apply<T: Copy + Default + Send + Sync>(&self, item: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let grouped = self.buckets.apply(item);
        map(&self.sources, |&source| grouped[source])
    }

    /// Sorts a column where it lies. An empty one stays so.
    pub fn rearrange<T: Copy + Default + Send + Sync>(&self, column: &mut Vec<T>) {
        if !column.is_empty() {
            let grouped = self.buckets.apply(|i| column[i]);
            let sources = self.sources.par_iter().with_min_len(super::GRAIN);
            sources.map(|&source| grouped[source]).collect_into_vec(column);
        }
    }
}

/// The sum of the sizes before each.
fn running_totals(sizes: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
    sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sort_is_stable_whatever_the_number_of_keys() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (items, count) in
            [(0, 1), (5, 9), (70_000, 1), (70_000, 33), (70_000, 200_000), (1_100_000, 1025)]
        {
            let keys = Vec::from_iter((0..items).map(|_| rng.u32(..count)));
            let (sorting, starts) = super::Sorting::new(&keys, count as usize);
            let mut want = Vec::from_iter(0..items);
            let mut moved = want.clone();
            sorting.rearrange(&mut moved);
            want.sort_by_key(|&i| keys[i]);
            assert!(sorting.apply(|i| i) == want && moved == want);
            assert_eq!(
                starts,
                Vec::from_iter((0..=count).map(|key| want.partition_point(|&i| keys[i] < key)))
            );
        }
    }
}
