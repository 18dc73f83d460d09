//! One column, and the factor that it makes.

use std::sync::OnceLock;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    Labels(Labels),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    /// Short labels are held in place, which halves the cache misses of a column of identifiers.
    pub(super) levels: IndexSet<CompactString, RandomState>,
    pub(super) codes: Vec<Option<u32>>,
    numbers: OnceLock<Option<Vec<f64>>>,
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

    /// Labels are put in byte order, and numbers in numeric order. No value in `rows` may be missing.
    pub fn factor(&self, rows: &[usize]) -> Factor {
        match self {
            Self::Labels(Labels { levels, codes, .. }) => {
                let codes = rows.iter().filter_map(|&row| codes[row]).collect();
                Factor::new(codes, levels.len(), |a, b| levels[a].cmp(&levels[b]), |a| levels[a].to_string())
            }
            Self::Numbers(values) => {
                // Adding zero makes −0 the same level as 0.
                let mut seen = IndexSet::<u64, RandomState>::default();
                let codes = rows
                    .iter()
                    .map(|&row| seen.insert_full((values[row] + 0.0).to_bits()).0 as u32)
                    .collect();
                let value = |code: usize| f64::from_bits(seen[code]);
                Factor::new(codes, seen.len(), |a, b| value(a).total_cmp(&value(b)), |a| value(a).to_string())
            }
        }
    }
}

impl Factor {
    /// Two levels that differ only in case, spacing, a final full stop, or the encoding of a letter.
    pub fn lookalikes(&self) -> Option<[&str; 2]> {
        let mut seen = IndexMap::<_, _, RandomState>::default();
        self.levels.iter().find_map(|level| {
            let (bare, is_letter) =
                (level.trim_end_matches('.'), |c: &char| !c.is_whitespace() && !c.is_control());
            let letters: CompactString = if bare.is_ascii() {
                bare.chars().filter(is_letter).collect()
            } else {
                bare.nfkc().filter(is_letter).collect()
            };
            Some([seen.insert(letters.to_lowercase(), level.as_str())?, level])
        })
    }

    /// Numbers those of `count` codes that occur again, in their order.
    fn new(
        mut codes: Vec<u32>,
        count: usize,
        order: impl Fn(usize, usize) -> std::cmp::Ordering + Sync,
        label: impl Fn(usize) -> String,
    ) -> Self {
        let mut ranks = vec![None; count];
        codes.iter().for_each(|&code| ranks[code as usize] = Some(0));
        let mut used = Vec::from_iter((0..count).filter(|&code| ranks[code].is_some()));
        used.par_sort_unstable_by(|&a, &b| order(a, b));
        (0..).zip(&used).for_each(|(rank, &code)| ranks[code] = Some(rank));
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize].unwrap_or_default());
        Self { levels: used.into_iter().map(label).collect(), codes }
    }
}

impl Labels {
    pub(super) fn get(&self, row: usize) -> Option<&str> {
        Some(&self.levels[self.codes[row]? as usize])
    }

    /// The first row whose label passes the test.
    pub(super) fn find(&self, test: fn(&str) -> bool) -> Option<(usize, &str)> {
        (0..self.codes.len()).find_map(|row| Some((row, self.get(row).filter(|label| test(label))?)))
    }

    pub(super) fn push(&mut self, label: Option<&str>) {
        let code = |label: &str| {
            self.levels.get_index_of(label).unwrap_or_else(|| self.levels.insert_full(label.into()).0)
        };
        self.codes.push(label.map(code).map(|code| code as u32));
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
