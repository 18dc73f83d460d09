//! One column, and the factor that it makes.

use std::sync::OnceLock;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;

use super::hints::Verdict;
use crate::{Result, ranks::Ranks};

#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    Labels(Labels),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    /// Short labels are held in place, which halves the cache misses of a column of identifiers.
    /// Every rank has those of all rows, except for an ID.
    pub(super) levels: IndexSet<CompactString, RandomState>,
    pub(super) codes: Vec<Option<u32>>,
    numbers: OnceLock<Option<Vec<f64>>>,
    pub(super) verdict: OnceLock<Verdict>,
}

/// A column on the rows used, with only the levels that occur there, in order.
pub(crate) struct Factor {
    pub levels: Vec<String>,
    pub codes: Vec<u32>,
}

impl Column {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Labels(labels) => labels.codes.len(),
        }
    }

    pub fn is_missing(&self, row: usize) -> bool {
        match self {
            Self::Numbers(values) => values[row].is_nan(),
            Self::Labels(labels) => labels.codes[row].is_none(),
        }
    }

    /// Whether it has a value in any of this rank's rows.
    pub fn has_values(&self) -> bool {
        (0..self.len()).any(|row| !self.is_missing(row))
    }

    /// Labels are put in byte order, and numbers in numeric order. No value in `rows` may be missing.
    pub fn factor(&self, rows: &[usize], ranks: &Ranks) -> Result<Factor> {
        Ok(match self {
            Self::Labels(Labels { levels, codes, .. }) => {
                let codes = Vec::from_iter(rows.iter().filter_map(|&row| codes[row]));
                let occurs = occurring(levels.len(), codes.iter().copied(), ranks)?;
                let used = (0..levels.len()).filter(|&code| occurs[code]).collect();
                Factor::new(codes, used, |code| levels[code].clone(), Ord::cmp)
            }
            Self::Numbers(values) => {
                // Adding zero makes −0 the same level as 0.
                let mut seen = IndexSet::<u64, RandomState>::default();
                let codes = rows
                    .iter()
                    .map(|&row| seen.insert_full((values[row] + 0.0).to_bits()).0 as u32)
                    .collect();
                if !ranks.is_alone() {
                    seen.extend(
                        ranks.gather("the levels", Vec::from_iter(seen.clone()))?.into_iter().flatten(),
                    );
                }
                let (value, used) = (|code: usize| f64::from_bits(seen[code]), (0..seen.len()).collect());
                Factor::new(codes, used, value, f64::total_cmp)
            }
        })
    }
}

/// Whether each of `count` codes occurs on any rank.
pub(super) fn occurring(count: usize, codes: impl Iterator<Item = u32>, ranks: &Ranks) -> Result<Vec<bool>> {
    let mut occurs = vec![false; count];
    codes.for_each(|code| occurs[code as usize] = true);
    ranks.any_of_each("the levels that occur", occurs)
}

impl Factor {
    /// Two levels that differ only in case, spacing, a final full stop, or the encoding of a letter.
    pub fn lookalikes(&self) -> Option<[&str; 2]> {
        let plain = |level: &String| {
            let (bare, is_letter) =
                (level.trim_end_matches('.'), |c: &char| !c.is_whitespace() && !c.is_control());
            let letters: CompactString = if bare.is_ascii() {
                bare.chars().filter(is_letter).collect()
            } else {
                bare.nfkc().filter(is_letter).collect()
            };
            letters.to_lowercase()
        };
        let mut seen = IndexMap::with_capacity_and_hasher(self.levels.len(), RandomState::default());
        let mut pairs = Vec::from_iter(self.levels.iter().map(plain)).into_iter().zip(&self.levels);
        pairs.find_map(|(plain, level)| Some([seen.insert(plain, level.as_str())?, level]))
    }

    /// Numbers the `used` codes again, in the order of their levels.
    fn new<T: ToString + Send>(
        mut codes: Vec<u32>,
        used: Vec<usize>,
        level: impl Fn(usize) -> T,
        order: impl Fn(&T, &T) -> std::cmp::Ordering + Sync,
    ) -> Self {
        let mut places = vec![0; used.last().map_or(0, |last| last + 1)];
        let mut used = Vec::from_iter(used.into_iter().map(|code| (level(code), code)));
        used.par_sort_unstable_by(|a, b| order(&a.0, &b.0));
        (0..).zip(&used).for_each(|(place, &(_, code))| places[code] = place);
        codes.iter_mut().for_each(|code| *code = places[*code as usize]);
        Self { levels: used.iter().map(|(level, _)| level.to_string()).collect(), codes }
    }
}

impl Labels {
    pub(super) fn get(&self, row: usize) -> Option<&str> {
        Some(&self.levels[self.codes[row]? as usize])
    }

    /// The first row whose label passes the test.
    pub(super) fn find(&self, test: fn(&str) -> bool) -> Option<(usize, &str)> {
        self.levels.iter().find(|label| test(label))?;
        (0..self.codes.len()).find_map(|row| Some((row, self.get(row).filter(|label| test(label))?)))
    }

    pub(super) fn push(&mut self, label: Option<&str>) {
        let code = |label: &str| {
            self.levels.get_index_of(label).unwrap_or_else(|| self.levels.insert_full(label.into()).0)
        };
        self.codes.push(label.map(code).map(|code| code as u32));
    }

    /// Gives every rank the levels of all, in the order in which one process would have met them.
    pub(super) fn agree(&mut self, ranks: &Ranks) -> Result<()> {
        if !ranks.is_alone() {
            let own = std::mem::take(self);
            let all =
                ranks.gather("the labels", Vec::from_iter(own.levels.iter().map(ToString::to_string)))?;
            self.levels.extend(all.into_iter().flatten().map(CompactString::from));
            let codes =
                Vec::from_iter(own.levels.into_iter().map(|own| self.levels.insert_full(own).0 as u32));
            self.codes = own.codes.into_iter().map(|code| Some(codes[code? as usize])).collect();
        }
        Ok(())
    }

    /// The values, if every label is a number or a truth value.
    pub(super) fn numbers(&self) -> Option<&[f64]> {
        let truth = |label: &CompactString| label.to_lowercase().parse::<bool>().ok().map(f64::from);
        let each = |read: fn(&CompactString) -> Option<f64>| {
            self.levels.iter().map(read).collect::<Option<Vec<_>>>()
        };
        let values = self.numbers.get_or_init(|| {
            let levels = each(|label| label.parse().ok()).or_else(|| each(truth))?;
            Some(self.codes.iter().map(|code| code.map_or(f64::NAN, |code| levels[code as usize])).collect())
        });
        values.as_deref()
    }
}
