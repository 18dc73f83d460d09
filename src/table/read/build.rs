//! The steps by which the readers build a column.

use std::mem;

use compact_str::CompactString;

use crate::table::{Column, Labels};

impl Column {
    pub(super) fn empty(is_text: bool) -> Self {
        if is_text { Self::Labels(Labels::default()) } else { Self::Numbers(Vec::new()) }
    }

    /// Cuts the column short, or pads it with missing values.
    pub(super) fn resize(&mut self, rows: usize) {
        match self {
            Self::Numbers(values) => values.resize(rows, f64::NAN),
            Self::Labels(labels) => labels.codes.resize(rows, None),
        }
    }

    pub(super) fn push_missing(&mut self) {
        self.resize(self.len() + 1);
    }

    /// The column as labels, unless it already holds a number, whose spelling is lost.
    pub(super) fn labels(&mut self) -> Option<&mut Labels> {
        if let Self::Numbers(values) = self
            && values.iter().all(|value| value.is_nan())
        {
            let rows = values.len();
            *self = Self::empty(true);
            self.resize(rows);
        }
        if let Self::Labels(labels) = self { Some(labels) } else { None }
    }

    /// Fails if one has numbers and the other labels.
    pub(super) fn append(&mut self, mut more: Self) -> Option<()> {
        if let (Self::Numbers(values), Self::Numbers(more)) = (&mut *self, &more) {
            values.extend(more);
        } else {
            self.labels()?.append(mem::take(more.labels()?), Some);
        }
        Some(())
    }

    /// The values in these rows, and a missing value for each `None`.
    pub(super) fn select(&mut self, rows: impl Iterator<Item = Option<usize>>) {
        match self {
            Self::Numbers(values) => {
                *values = rows.map(|row| row.map_or(f64::NAN, |row| values[row])).collect()
            }
            Self::Labels(labels) => {
                labels.codes = rows.map(|row| labels.codes[row?]).collect();
                // A level of rows that are left behind must not count against the column.
                let mut occurs = vec![false; labels.levels.len()];
                labels.codes.iter().flatten().for_each(|&code| occurs[code as usize] = true);
                let mut occurs = occurs.into_iter();
                labels.rename(|level| occurs.next()?.then_some(level));
            }
        }
    }
}

impl Labels {
    /// Renames each level in turn. Those given one name merge, and those given none become missing.
    pub(super) fn rename(&mut self, name: impl FnMut(CompactString) -> Option<CompactString>) {
        let old = mem::take(self);
        self.append(old, name);
    }

    fn append(&mut self, more: Self, name: impl FnMut(CompactString) -> Option<CompactString>) {
        let code = |level: Option<CompactString>| Some(self.levels.insert_full(level?).0 as u32);
        let codes: Vec<_> = more.levels.into_iter().map(name).map(code).collect();
        self.codes.extend(more.codes.iter().map(|&code| codes[code? as usize]));
    }
}
