//! The steps by which the readers build a column.

use std::mem;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rayon::prelude::*;

use crate::{
    Result,
    ranks::Ranks,
    table::{Column, Labels, factor::occurring},
    util::parallel::GRAIN,
};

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

    /// Makes room for more rows, if there is the memory.
    pub(super) fn reserve(&mut self, rows: usize) {
        _ = match self {
            Self::Numbers(values) => values.try_reserve_exact(rows),
            Self::Labels(labels) => labels.codes.try_reserve_exact(rows),
        };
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
            self.labels()?.append(mem::take(more.labels()?));
        }
        Some(())
    }

    /// Becomes the values in `count` rows of its file, on whichever ranks they are, with a missing value for
    /// each `None`. Until then it starts at the file's row `first`.
    pub(super) fn select(
        &mut self,
        first: usize,
        count: usize,
        row: impl Fn(usize) -> Option<usize> + Sync,
        ranks: &Ranks,
    ) -> Result<()> {
        let topic = "a joined column";
        match self {
            Self::Numbers(values) => {
                let found =
                    ranks.ask(topic, count, row, |row| values.get(row.checked_sub(first)?).copied())?;
                *values = found.iter().map(|value| value.unwrap_or(f64::NAN)).collect();
            }
            Self::Labels(labels) => {
                labels.codes =
                    ranks.ask(topic, count, row, |row| *labels.codes.get(row.checked_sub(first)?)?)?;
                labels.drop_unused_levels(ranks)?;
            }
        }
        Ok(())
    }

    /// Makes some of this rank's rows missing.
    pub(super) fn blank(&mut self, rows: &[usize], ranks: &Ranks) -> Result<()> {
        match self {
            Self::Numbers(values) => rows.iter().for_each(|&row| values[row] = f64::NAN),
            Self::Labels(labels) => {
                rows.iter().for_each(|&row| labels.codes[row] = None);
                labels.drop_unused_levels(ranks)?;
            }
        }
        Ok(())
    }
}

impl Labels {
    /// A level of rows that are left behind must not count against the column.
    fn drop_unused_levels(&mut self, ranks: &Ranks) -> Result<()> {
        let mut occurs =
            occurring(self.levels.len(), self.codes.iter().flatten().copied(), ranks)?.into_iter();
        self.rename(|level| occurs.next()?.then_some(level));
        Ok(())
    }

    /// Renames each level in turn. Those given one name merge, and those given none become missing.
    pub(super) fn rename(&mut self, mut name: impl FnMut(CompactString) -> Option<CompactString>) {
        let old = mem::take(self);
        self.is_factor = old.is_factor;
        let mut levels = IndexSet::<_, RandomState>::default();
        let code = |level| Some(levels.insert_full(name(level)?).0 as u32);
        let renamed = Vec::from_iter(old.levels.into_iter().map(code));
        self.codes = old.codes.into_iter().map(|code| renamed[code? as usize]).collect();
        self.levels = levels.into_iter().collect();
    }

    /// The rows of each part in turn.
    pub(super) fn concat(parts: Vec<Self>) -> Self {
        let mut joined = Self::default();
        joined.levels.reserve_exact(parts.iter().map(|part| part.levels.len()).sum());
        joined.codes.reserve_exact(parts.iter().map(|part| part.codes.len()).sum());
        parts.into_iter().for_each(|part| joined.append(part));
        joined
    }

    fn append(&mut self, more: Self) {
        let first = self.levels.len() as u32;
        self.levels.par_extend(more.levels.into_par_iter().with_min_len(GRAIN));
        self.codes.par_extend(more.codes.par_iter().with_min_len(GRAIN).map(|&code| Some(first + code?)));
    }
}
