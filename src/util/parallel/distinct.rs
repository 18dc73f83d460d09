//! Finds the distinct items of a list by hashing, in buckets whose tables stay in the cache.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, quality::FixedState};
use rayon::prelude::*;

use super::{Buckets, tabulate};

/// A code for each of `count` items, and the item that each code stands for. Their order means nothing.
pub(crate) fn distinct<T: Clone + Default + Eq + Hash + Send + Sync>(
    count: usize,
    item: impl Fn(usize) -> T + Sync,
) -> (Vec<u32>, Vec<T>) {
    let hasher = FixedState::default();
    let mask = Buckets::count_for(count) as u64 - 1;
    let buckets = Buckets::new(tabulate(count, |i| (hasher.hash_one(item(i)) & mask) as u8));
    let mut items = buckets.apply(item);
    let mut codes = vec![0; count];
    let code_bucket = |(items, codes): (&mut [T], &mut [u32])| {
        let mut seen = HashMap::default();
        let mut found = Vec::new();
        for (item, code) in items.iter().zip(codes) {
            *code = *seen.entry(item).or_insert_with(|| {
                found.push(item.clone());
                found.len() as u32 - 1
            });
        }
        found
    };
    let by_bucket: Vec<_> =
        (buckets.cut(&mut items), buckets.cut(&mut codes)).into_par_iter().map(code_bucket).collect();
    drop(items);

    let mut uniques = Vec::with_capacity(by_bucket.iter().map(Vec::len).sum());
    for (found, codes) in by_bucket.into_iter().zip(buckets.cut(&mut codes)) {
        codes.iter_mut().for_each(|code| *code += uniques.len() as u32);
        uniques.extend(found);
    }
    (buckets.undo(&codes), uniques)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn each_item_has_its_own_code_and_no_other() {
        for (count, kinds) in [(0, 1), (1, 1), (100_000, 3), (100_000, 30_011), (100_000, usize::MAX)] {
            let item = |i: usize| i * i % kinds;
            let (codes, found) = super::distinct(count, item);
            assert!(codes.iter().map(|&code| found[code as usize]).eq((0..count).map(item)));
            assert_eq!(found.len(), BTreeSet::from_iter((0..count).map(item)).len());
        }
    }
}
