//! A column of text, as a code for each row.

use std::{mem, sync::OnceLock};

use compact_str::CompactString;
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use rayon::prelude::*;

use super::{dates, hints::Verdict};
use crate::{
    Result,
    ranks::Ranks,
    util::parallel::{self, GRAIN},
};

/// The most levels that labels are looked up among as they come. A larger index would outgrow the cache.
const MAX_INDEXED: usize = 1 << 14;

/// While it is built a level may be listed several times, so building ends with [`merge`](Self::merge).
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    /// Every rank has the levels of all rows, in the same order, except for an ID.
    pub(super) levels: Vec<CompactString>,
    pub(super) codes: Vec<Option<u32>>,
    index: HashMap<CompactString, u32>,
    numbers: OnceLock<Option<Vec<f64>>>,
    pub(super) verdict: OnceLock<Verdict>,
    /// Whether the labels are dates or durations, which a formula takes for numbers unless it asks for levels.
    pub(super) are_days: bool,
    /// Whether the user made it a factor, with its levels in this order.
    pub(super) is_factor: bool,
}

impl Labels {
    pub(crate) fn get(&self, row: usize) -> Option<&str> {
        Some(&self.levels[self.codes[row]? as usize])
    }

    /// The first row whose label passes the test.
    pub(super) fn find(&self, test: fn(&str) -> bool) -> Option<(usize, &str)> {
        self.levels.iter().find(|label| test(label))?;
        (0..self.codes.len()).find_map(|row| Some((row, self.get(row).filter(|label| test(label))?)))
    }

    pub(super) fn code_of(&self, label: &str) -> Option<u32> {
        self.levels.iter().position(|level| level == label).map(|code| code as u32)
    }

    pub(super) fn push(&mut self, label: Option<&str>) {
        let code = label.map(|label| {
            let count = self.levels.len();
            if count < MAX_INDEXED {
                if let Some(&code) = self.index.get(label) {
                    return code;
                }
                self.index.insert(label.into(), count as u32);
            } else if self.levels[count - 1] == label {
                return count as u32 - 1;
            }
            self.levels.push(label.into());
            count as u32
        });
        self.codes.push(code);
    }

    pub(super) fn make_missing(&mut self, rows: &[usize]) {
        rows.iter().for_each(|&row| self.codes[row] = None);
        self.numbers.take();
    }

    /// Leaves one of each level.
    pub(super) fn merge(&mut self) {
        let Self { levels, mut codes, .. } = mem::take(self);
        let (merged, levels) = parallel::distinct(levels.len(), |i| levels[i].clone());
        codes
            .par_iter_mut()
            .with_min_len(GRAIN)
            .for_each(|code| *code = code.map(|code| merged[code as usize]));
        *self = Self { levels, codes, ..Self::default() };
    }

    /// Gives every rank the levels of all, in one order.
    pub(super) fn agree(&mut self, ranks: &Ranks) -> Result<()> {
        if !ranks.is_alone() {
            let Self { levels, codes, are_days, is_factor, .. } = mem::take(self);
            self.is_factor = ranks.any("the factors", is_factor)?;
            self.are_days = ranks.any("the dates", are_days)?;
            let union = ranks.gather("the labels", levels.clone())?.into_iter().flatten();
            let mut union = IndexSet::<_, RandomState>::from_iter(union);
            let shared = Vec::from_iter(levels.into_iter().map(|level| union.insert_full(level).0 as u32));
            self.codes = codes.into_iter().map(|code| Some(shared[code? as usize])).collect();
            self.levels = union.into_iter().collect();
        }
        Ok(())
    }

    /// Makes the labels count as numbers, if they are all dates or all durations.
    #[cfg(feature = "files")]
    pub(super) fn count_as_days(&mut self) {
        self.are_days =
            self.levels.first().is_some_and(|first| dates::days(first).is_some()) && self.numbers().is_some();
    }

    /// The values, if every label is a number, a truth value, a date or a duration.
    pub(super) fn numbers(&self) -> Option<&[f64]> {
        let truth = |label: &CompactString| label.to_lowercase().parse::<bool>().ok().map(f64::from);
        let parse_levels = |read: fn(&CompactString) -> Option<f64>| {
            self.levels.iter().map(read).collect::<Option<Vec<_>>>()
        };
        let values = self.numbers.get_or_init(|| {
            let levels = parse_levels(|label| label.parse().ok())
                .or_else(|| parse_levels(truth))
                .or_else(|| dates::all_days(&self.levels))?;
            Some(self.codes.iter().map(|code| code.map_or(f64::NAN, |code| levels[code as usize])).collect())
        });
        values.as_deref()
    }
}
