//! What was copied from each device to each other.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::{Kernel, Trace};

/// All the copies from one device to another.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Crossing {
    /// The source.
    pub from: String,
    /// The destination.
    pub to: String,
    /// The number of copies.
    pub count: u64,
    /// Their total size.
    pub bytes: u64,
    /// Their total time.
    pub time: u64,
    /// Their names, those with the most bytes first.
    pub copies: Vec<String>,
}

/// Adds up the `transfers` by their ends, the most bytes first.
pub(super) fn totals(trace: &Trace, transfers: &[Kernel]) -> Vec<Crossing> {
    let label = |copy: &Kernel| &trace.header.labels[copy.label as usize];
    let bytes = |copy: &Kernel| label(copy).bytes.saturating_mul(copy.count);
    let mut routes = IndexMap::<[u32; 2], Vec<&Kernel>>::new();
    for copy in transfers {
        if let [from, to] = label(copy).devices[..]
            && from != to
        {
            routes.entry([from, to]).or_default().push(copy);
        }
    }
    let crossing = |(ends, mut copies): ([u32; 2], Vec<&Kernel>)| {
        copies.sort_by_key(|copy| Reverse(bytes(copy)));
        let [from, to] = ends.map(|end| trace.header.devices[end as usize].name.clone());
        let total =
            |part: &dyn Fn(&Kernel) -> u64| copies.iter().map(|copy| part(copy)).fold(0, u64::saturating_add);
        let names = IndexSet::<&String>::from_iter(copies.iter().map(|copy| &label(copy).name));
        Crossing {
            from,
            to,
            count: total(&|copy| copy.count),
            bytes: total(&bytes),
            time: total(&|copy| copy.time),
            copies: names.into_iter().cloned().collect(),
        }
    };
    let mut crossings = Vec::from_iter(routes.into_iter().map(crossing));
    crossings.sort_by_key(|crossing| Reverse(crossing.bytes));
    crossings
}
