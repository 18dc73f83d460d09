//! Named columns of numbers or labels.

#[cfg(feature = "files")]
mod delimited;

use indexmap::{IndexMap, IndexSet};
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result, error::nearest};

/// The columns that a formula draws on.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub(crate) columns: IndexMap<String, Column>,
}

#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    Labels(Labels),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    levels: IndexSet<String>,
    codes: Vec<Option<u32>>,
}

/// A column on the rows used, with only the levels that occur there, in order.
pub(crate) struct Factor {
    pub levels: Vec<String>,
    pub codes: Vec<u32>,
}

impl Table {
    /// A table with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a numeric column, in which NaN is a missing value.
    pub fn with_numbers(self, name: &str, values: impl IntoIterator<Item = f64>) -> Result<Self> {
        self.with(name, Column::Numbers(values.into_iter().collect()))
    }

    /// Adds a column of labels, in which `None` is a missing value.
    pub fn with_labels<'a>(
        self,
        name: &str,
        values: impl IntoIterator<Item = impl Into<Option<&'a str>>>,
    ) -> Result<Self> {
        let mut labels = Labels::default();
        values.into_iter().for_each(|label| labels.push(label.into()));
        self.with(name, Column::Labels(labels))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns.values().next().map_or(0, Column::len)
    }

    fn with(mut self, name: &str, column: Column) -> Result<Self> {
        if !self.columns.is_empty() && column.len() != self.rows() {
            return Err(Error::input(
                name,
                format!("has {} rows, but the table has {}", column.len(), self.rows()),
            ));
        }
        self.columns.insert(name.into(), column);
        Ok(self)
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        let hint = || nearest(name, self.columns.keys().map(String::as_str));
        self.columns
            .get(name)
            .ok_or_else(|| Error::input(name, format!("is not a column of the table{}", hint())))
    }

    /// A column that must be numeric.
    pub(crate) fn numbers(&self, name: &str) -> Result<&[f64]> {
        match self.column(name)? {
            Column::Numbers(values) => Ok(values),
            Column::Labels(labels) => {
                Err(Error::input(name, format!("must be numeric, but {}", labels.stray())))
            }
        }
    }
}

impl Column {
    fn len(&self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Labels(labels) => labels.codes.len(),
        }
    }

    #[cfg(feature = "files")]
    pub fn push_missing(&mut self) {
        match self {
            Self::Numbers(values) => values.push(f64::NAN),
            Self::Labels(labels) => labels.push(None),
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
            Self::Labels(Labels { levels, codes }) => {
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
    pub fn push(&mut self, label: Option<&str>) {
        let code = |label: &str| {
            self.levels.get_index_of(label).unwrap_or_else(|| self.levels.insert_full(label.into()).0)
        };
        self.codes.push(label.map(code).map(|code| code as u32));
    }

    /// Whether this is a numeric column with a typo or with units, more likely than a factor.
    pub fn are_spoilt_numbers(&self) -> bool {
        let bare = |label: &String| {
            label.replace([',', '%', '$', '£', '€', ' ', '\u{a0}', '\''], "").replace('−', "-")
        };
        let numeric: Vec<bool> = self.levels.iter().map(|label| bare(label).parse::<f64>().is_ok()).collect();
        let votes = self.codes.iter().flatten().map(|&code| if numeric[code as usize] { 1 } else { -1 });
        // Words such as `<LOD` can fill most rows, and units every row, but not most of many levels.
        let measured = self
            .levels
            .iter()
            .filter(|label| bare(label).trim_end_matches(char::is_alphabetic).parse::<f64>().is_ok());
        let measured = measured.count() > (self.levels.len() / 2).max(12);
        (measured || votes.sum::<i64>() > 0) && self.levels.iter().any(|label| label.parse::<f64>().is_err())
    }

    /// Describes the first value that is not a number.
    pub fn stray(&self) -> String {
        let labels =
            (1..).zip(&self.codes).filter_map(|(row, code)| Some((row, &self.levels[(*code)? as usize])));
        let not_decimal = |label: &String| label.replace(',', ".").parse::<f64>().is_err();
        let found = labels.clone().find(|(_, label)| not_decimal(label));
        match found.or_else(|| labels.clone().find(|(_, label)| label.contains(','))) {
            Some((row, label)) if not_decimal(label) => format!("row {row} has `{label}`"),
            Some((row, label)) => {
                format!("row {row} has `{label}`, whose comma could mark decimals or thousands")
            }
            None => "it holds labels".into(),
        }
    }
}
