//! Finds the distinct items of a list by hashing, in piles whose tables stay in the cache.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, quality::FixedState};
use rayon::prelude::*;

use super::{Deal, tabulate};

/// A code for each of `count` items, and the item that each code stands for. Their order means nothing.
pub(crate) fn distinct<T: Clone + Default + Eq + Hash + Send + Sync>(
    count: usize,
    item: impl Fn(usize) -> T + Sync,
) -> (Vec<u32>, Vec<T>) {
    let hasher = FixedState::default();
    let mask = Deal::piles_for(count) as u64 - 1;
    let deal = Deal::new(tabulate(count, |i| (hasher.hash_one(item(i)) & mask) as u8));
    let mut items = deal.apply(item);
    let mut codes = vec![0; count];
    let code_pile = |(items, codes): (&mut [T], &mut [u32])| {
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
    let piles: Vec<_> = (deal.cut(&mut items), deal.cut(&mut codes)).into_par_iter().map(code_pile).collect();
    drop(items);

    let mut all = Vec::with_capacity(piles.iter().map(Vec::len).sum());
    for (found, codes) in piles.into_iter().zip(deal.cut(&mut codes)) {
        codes.iter_mut().for_each(|code| *code += all.len() as u32);
        all.extend(found);
    }
    (deal.undo(&codes), all)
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
