//! The lists by which scans sum over risk sets, with no sum ever a difference. `graphs/risk-sums.toml` has the method.

use std::ops::Range;

use ndarray::Array1;
use rayon::prelude::*;

use super::{RiskSets, Slot};
use crate::{Input, Inputs, Resident, Value};

/// The most rows or slots that a bin has, so that no thread's list is long.
const MAX_LISTED: usize = 32;

/// The name and the type of each array, as an input of a graph.
pub(crate) const INDEX: [(&str, &str); 12] = [
    ("risk_heads", "u8[bins]"),
    ("risk_ties", "i32[slots]"),
    ("risk_masses", "f64[slots]"),
    ("risk_partners", "i64[slots]"),
    ("risk_rows", "i64[entries]"),
    ("risk_row_starts", "i64[bins + 1]"),
    ("risk_row_bins", "i64[entries]"),
    ("risk_row_bin_starts", "i64[n + 1]"),
    ("risk_slots", "i64[links]"),
    ("risk_slot_starts", "i64[bins + 1]"),
    ("risk_bins", "i64[links]"),
    ("risk_bin_starts", "i64[slots + 1]"),
];

/// The arrays of [`INDEX`].
#[derive(Debug)]
pub(crate) struct Index([Value; 12]);

/// The part of a row's run that lies on one side of its cut. They sort into the order of the scans.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Half {
    /// The first slot after the cut.
    cut: u32,
    is_after: bool,
    /// Minus the number of its slots.
    shortness: i32,
    row: u32,
}

/// Some lists, one after another.
struct Lists {
    items: Vec<i64>,
    starts: Vec<i64>,
}

impl Lists {
    fn new() -> Self {
        Self { items: Vec::new(), starts: vec![0] }
    }

    fn push(&mut self, list: impl Iterator<Item = u32>) {
        self.items.extend(list.map(i64::from));
        self.starts.push(self.items.len() as i64);
    }

    /// For each of so many items, the lists that it is on.
    fn transposed(&self, count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        self.items.iter().for_each(|&item| starts[item as usize + 1] += 1);
        (0..count).for_each(|item| starts[item + 1] += starts[item]);
        let (mut next, mut items) = (starts.clone(), vec![0; self.items.len()]);
        for (list, ends) in self.starts.windows(2).enumerate() {
            for &item in &self.items[ends[0] as usize..ends[1] as usize] {
                items[next[item as usize] as usize] = list as i64;
                next[item as usize] += 1;
            }
        }
        Self { items, starts }
    }
}

impl Half {
    /// A run is cut at its stratum's start if it begins there, as all do without late entry. Any other is cut at the slot
    /// whose number ends in the most binary zeros, so that few cuts reach any one slot.
    fn both(slots: &[Slot], span: &Range<u32>, row: u32) -> impl Iterator<Item = Self> + use<> {
        let cut = match span.is_empty() || RiskSets::is_first(slots, span.start as usize) {
            true => span.start,
            false => (span.end - 1) & (u32::MAX << ((span.start - 1) ^ (span.end - 1)).ilog2()),
        };
        let halves = [(false, cut - span.start), (true, span.end.saturating_sub(cut))];
        halves.into_iter().filter(|half| half.1 > 0).map(move |(is_after, length)| Self {
            cut,
            is_after,
            shortness: -(length as i32),
            row,
        })
    }

    fn length(&self) -> u32 {
        self.shortness.unsigned_abs()
    }

    /// The slot that is so many from the cut, counted from 0.
    fn slot(&self, distance: u32) -> u32 {
        if self.is_after { self.cut + distance } else { self.cut - 1 - distance }
    }
}

impl Index {
    /// `place` takes the row of each span to one of a design's `count`.
    pub(super) fn new(
        slots: &[Slot],
        spans: &[Range<u32>],
        place: &(dyn Fn(usize) -> usize + Sync),
        count: usize,
    ) -> Self {
        let halves = spans
            .par_iter()
            .enumerate()
            .flat_map_iter(|(row, span)| Half::both(slots, span, place(row) as u32));
        let mut halves: Vec<_> = halves.collect();
        halves.par_sort_unstable();

        let (mut rows, mut served, mut heads) = (Lists::new(), Lists::new(), Vec::new());
        for side in halves.chunk_by(|a, b| (a.cut, a.is_after) == (b.cut, b.is_after)) {
            let first = heads.len();
            let mut groups = side.chunk_by(|a, b| a.shortness == b.shortness).peekable();
            while let Some(group) = groups.next() {
                for some in group.chunks(MAX_LISTED) {
                    rows.push(some.iter().map(|half| half.row));
                }
                // The last of those bins serves the slots that no shorter half reaches, and empty ones follow if they are many.
                (served.starts.len() + 1..rows.starts.len()).for_each(|_| served.push([].into_iter()));
                let reached = groups.peek().map_or(0, |next| next[0].length());
                for from in (reached..group[0].length()).step_by(MAX_LISTED) {
                    served.push(
                        (from..group[0].length()).take(MAX_LISTED).map(|distance| group[0].slot(distance)),
                    );
                }
                (rows.starts.len()..served.starts.len()).for_each(|_| rows.push([].into_iter()));
            }
            heads.resize(rows.starts.len() - 1, 0u8);
            heads[first] = 1;
        }
        let (row_bins, bins) = rayon::join(|| rows.transposed(count), || served.transposed(slots.len()));
        let partner = |(place, slot): (i64, &Slot)| place + [-1, 0, 1][slot.terms.min(2) as usize];
        let lists = |values: Vec<i64>| Array1::from(values).into();
        Self([
            Array1::from(heads).into(),
            Array1::from_iter(slots.iter().map(|slot| slot.terms)).into(),
            Array1::from_iter(slots.iter().map(|slot| slot.mass)).into(),
            lists((0..).zip(slots).map(partner).collect()),
            lists(rows.items),
            lists(rows.starts),
            lists(row_bins.items),
            lists(row_bins.starts),
            lists(served.items),
            lists(served.starts),
            lists(bins.items),
            lists(bins.starts),
        ])
    }

    /// The arrays, which stay on the device that first takes them.
    pub fn inputs(&self) -> Inputs {
        INDEX.iter().zip(&self.0).fold(Inputs::new(), |inputs, ((name, _), value)| {
            inputs.with(name, &Resident::new(value.clone()))
        })
    }

    /// The shapes of the arrays of so many rows and slots, with no late entry.
    pub fn shapes(rows: usize, slots: usize) -> Inputs {
        let lengths =
            [slots, slots, slots, slots, rows, slots + 1, rows, rows + 1, slots, slots + 1, slots, slots + 1];
        let shape = |of: &str, length: usize| match &of[..3] {
            "u8[" => Input::resident_shape::<u8>(&[length]),
            "i32" => Input::resident_shape::<i32>(&[length]),
            "i64" => Input::resident_shape::<i64>(&[length]),
            _ => Input::resident_shape::<f64>(&[length]),
        };
        INDEX
            .iter()
            .zip(lengths)
            .fold(Inputs::new(), |inputs, ((name, of), length)| inputs.with(name, shape(of, length)))
    }

    /// The bins of a row of the design.
    pub fn bins_of(&self, row: usize) -> impl Iterator<Item = usize> {
        let [bins, starts] = [6, 7]
            .map(|place| self.0[place].view::<i64>().and_then(|view| view.to_slice()).unwrap_or_default());
        bins[starts[row] as usize..starts[row + 1] as usize].iter().map(|&bin| bin as usize)
    }
}
