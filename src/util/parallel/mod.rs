//! Work on long columns, shared among the threads of the current pool. No result depends on how many those are.

mod buckets;
mod distinct;
mod order;
mod sorting;

use std::ops::Range;

pub(crate) use buckets::Buckets;
pub(crate) use distinct::distinct;
pub(crate) use order::{dedup, locate, sorted};
use rayon::prelude::*;
pub(crate) use sorting::Sorting;

/// The rows that make a task worth handing to another thread.
pub(crate) const GRAIN: usize = 1 << 14;

/// Adds up the work on blocks of at most `max_len` items, by halves. Few partial results exist at once.
pub(crate) fn reduce<T: Send>(
    items: Range<usize>,
    max_len: usize,
    work: &(impl Fn(Range<usize>) -> T + Sync),
    add: &(impl Fn(T, T) -> T + Sync),
) -> T {
    if items.len() <= max_len {
        return work(items);
    }
    let middle = items.start.midpoint(items.end);
    let half = |half| reduce(half, max_len, work, add);
    let (first, second) = rayon::join(|| half(items.start..middle), || half(middle..items.end));
    add(first, second)
}

/// A value for each index below `count`.
pub(crate) fn tabulate<T: Send>(count: usize, value: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
    (0..count).into_par_iter().with_min_len(GRAIN).map(value).collect()
}

/// A value for each item.
pub(crate) fn map<T: Sync, U: Send>(items: &[T], value: impl Fn(&T) -> U + Send + Sync) -> Vec<U> {
    items.par_iter().with_min_len(GRAIN).map(value).collect()
}

/// The indices of the items that pass a test.
pub(crate) fn positions<T: Sync>(items: &[T], test: impl Fn(&T) -> bool + Sync) -> Vec<usize> {
    let count = |run: &[T]| run.iter().filter(|item| test(item)).count();
    let counts: Vec<_> = items.par_chunks(GRAIN).map(count).collect();
    let mut places = vec![0; counts.iter().sum()];
    let mut rest = &mut places[..];
    let parts =
        Vec::from_iter(counts.iter().map(|&count| rest.split_off_mut(..count).expect("they fill it")));
    items.par_chunks(GRAIN).zip(parts).enumerate().for_each(|(run, (items, places))| {
        // Every index is written and only some are kept, since a branch on the test would often be guessed wrong.
        let mut next = 0;
        for (index, item) in (run * GRAIN..).zip(items) {
            let Some(place) = places.get_mut(next) else { break };
            *place = index;
            next += usize::from(test(item));
        }
    });
    places
}

/// Whether the indices are 0, 1, 2 and so on.
pub(crate) fn is_identity(indices: &[usize]) -> bool {
    indices.par_chunks(GRAIN).enumerate().all(|(run, indices)| {
        indices.iter().zip(run * GRAIN..).fold(0, |changed, (index, place)| changed | (index ^ place)) == 0
    })
}

/// The first item that passes a test, which few are expected to.
pub(crate) fn position<T: Sync>(items: &[T], test: impl Fn(&T) -> bool + Sync) -> Option<usize> {
    // With no early exit, the compiler tests many items at a time.
    let has_one = |run: &[T]| run.iter().fold(false, |any, item| any | test(item));
    let first = GRAIN * items.par_chunks(GRAIN).position_first(has_one)?;
    Some(first + items[first..].iter().position(test)?)
}
