//! One column, and the factor that it makes.

use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    Labels(Labels),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    pub(super) levels: IndexSet<String>,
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
                let codes = rows.iter().filter_map(|&row| codes[row]);
                Factor::new(
                    codes,
                    |&a, &b| levels[a as usize].cmp(&levels[b as usize]),
                    |&a| levels[a as usize].clone(),
                )
            }
            Self::Numbers(values) => {
                // Adding zero makes −0 the same level as 0.
                let bits = rows.iter().map(|&row| (values[row] + 0.0).to_bits());
                let value = |bits: &u64| f64::from_bits(*bits);
                Factor::new(bits, |a, b| value(a).total_cmp(&value(b)), |a| value(a).to_string())
            }
        }
    }
}

impl Factor {
    /// Two levels that differ only in case, spacing, a final full stop, or the encoding of a letter.
    pub fn lookalikes(&self) -> Option<[&str; 2]> {
        let mut seen = IndexMap::new();
        self.levels.iter().find_map(|level| {
            let letters =
                level.trim_end_matches('.').nfkc().filter(|c| !c.is_whitespace() && !c.is_control());
            Some([seen.insert(letters.collect::<String>().to_lowercase(), level.as_str())?, level])
        })
    }

    fn new<K: Copy + Eq + std::hash::Hash>(
        keys: impl Iterator<Item = K> + Clone,
        order: impl Fn(&K, &K) -> std::cmp::Ordering,
        label: impl Fn(&K) -> String,
    ) -> Self {
        let mut levels: IndexSet<K> = keys.clone().fold(IndexSet::new(), |mut levels, key| {
            levels.insert(key);
            levels
        });
        levels.sort_by(order);
        let codes = keys.filter_map(|key| levels.get_index_of(&key)).map(|code| code as u32).collect();
        Self { levels: levels.iter().map(label).collect(), codes }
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
        let truth = |label: &String| label.to_lowercase().parse::<bool>().ok().map(f64::from);
        let each =
            |read: fn(&String) -> Option<f64>| self.levels.iter().map(read).collect::<Option<Vec<_>>>();
        let values = self.numbers.get_or_init(|| {
            let levels = each(|label| label.parse().ok()).or_else(|| each(truth))?;
            Some(self.codes.iter().map(|code| code.map_or(f64::NAN, |code| levels[code as usize])).collect())
        });
        values.as_deref()
    }
}
