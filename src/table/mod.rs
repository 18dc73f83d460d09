//! Named columns of numbers or labels, and the files that they are read from and written to.

mod across;
mod column;
mod companions;
mod dates;
mod factor;
mod hints;
#[cfg(feature = "files")]
mod journal;
mod labels;
mod origin;
#[cfg(feature = "files")]
mod phenotypes;
#[cfg(feature = "files")]
mod read;
mod traits;
#[cfg(feature = "files")]
mod write;

pub(crate) use column::Column;
pub(crate) use companions::Companions;
pub(crate) use factor::Factor;
use foldhash::fast::RandomState;
use hints::Verdict;
use hints::in_formula;
pub(crate) use hints::recoding_hint;
use indexmap::{IndexMap, IndexSet};
#[cfg(feature = "files")]
pub(crate) use journal::Journal;
pub(crate) use labels::Labels;
pub(crate) use origin::Origins;
#[cfg(feature = "files")]
pub use phenotypes::Phenotypes;
#[cfg(feature = "files")]
pub(crate) use read::LevelColumns;
#[cfg(feature = "files")]
#[doc(hidden)]
pub use read::files_of;
#[cfg(feature = "files")]
pub use read::{Case, Decimal, Missing, Options, Traits};
pub use traits::Trait;
#[cfg(feature = "files")]
#[doc(hidden)]
pub use write::{Ids, write_csv};
#[cfg(feature = "files")]
pub(crate) use write::{number_field, write_records};

use crate::{Error, Message, Result, Warning, error::nearest, message::message, ranks::Ranks};

/// The columns that a formula draws on.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub(crate) columns: IndexMap<String, Column>,
    pub(crate) origins: Origins,
    /// By column, the codes that it was read with, if there were any.
    pub(crate) codes: IndexMap<String, Codes>,
    pub(crate) profile: Profile,
    /// The number of its rows, if that was given before any column.
    rows: Option<usize>,
    /// Whether a reader chose its columns.
    pub(crate) was_read: bool,
    warnings: Vec<Warning>,
    /// By column, why a trait cannot be fitted.
    refusals: IndexMap<String, Message>,
    #[cfg(feature = "files")]
    ids: Ids,
}

/// What the values of a column were said to mean.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Codes {
    pub missing: Vec<String>,
    pub case: Option<String>,
}

/// What a model keeps of its table, besides the [`Codes`], in order to read new rows.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Profile {
    /// The numeric columns that had no negative value.
    nonnegative: Vec<String>,
    /// The columns of dates or timestamps that counted as days.
    dates: Vec<String>,
    /// By column, the values that were said to be real.
    kept: IndexMap<String, Vec<String>>,
}

impl Profile {
    pub fn is_date(&self, column: &str) -> bool {
        self.dates.iter().any(|date| date == column)
    }
}

impl Table {
    /// A table with no columns.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same with so many rows, which a model with only an intercept can predict for.
    pub fn with_rows(rows: usize) -> Self {
        Self { rows: Some(rows), ..Self::default() }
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
        labels.merge();
        self.with(name, Column::Labels(labels))
    }

    /// Adds a factor whose levels have this order. Each code is a place among them, and `None` is a missing value.
    pub fn with_factor(
        self,
        name: &str,
        levels: &[impl AsRef<str>],
        codes: impl IntoIterator<Item = Option<u32>>,
    ) -> Result<Self> {
        let mut distinct = IndexSet::<_, RandomState>::default();
        let places = Vec::from_iter(levels.iter().map(|level| distinct.insert_full(level.as_ref()).0 as u32));
        let stray =
            |code| Error::input(name, format!("has the code {code}, but only {} levels", levels.len()));
        let place = |code: u32| places.get(code as usize).copied().ok_or_else(|| stray(code));
        let mut labels = Labels::default();
        labels.codes = codes.into_iter().map(|code| code.map(place).transpose()).collect::<Result<_>>()?;
        (labels.levels, labels.is_factor) = (distinct.into_iter().map(Into::into).collect(), true);
        self.with(name, Column::Labels(labels))
    }

    /// Whether a column's levels are in an order that the user gave.
    pub(crate) fn has_order(&self, name: &str) -> bool {
        matches!(self.columns.get(name), Some(Column::Labels(labels)) if labels.is_factor)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.len().unwrap_or(0)
    }

    /// Where a value came from, such as `line 7 of cohort.csv`. `row` is counted from 0.
    #[doc(hidden)]
    pub fn place(&self, column: &str, row: usize) -> String {
        self.origins.place(column, row)
    }

    /// Whether a row has an ID that one of the joined files lacks. Its values from there are missing.
    #[doc(hidden)]
    pub fn is_unmatched(&self, row: usize) -> bool {
        self.origins.is_unmatched(row)
    }

    /// What the user should know about the files that were read.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// A file has rows even if none of its columns was wanted.
    fn len(&self) -> Option<usize> {
        self.columns.values().next().map(Column::len).or(self.origins.rows()).or(self.rows)
    }

    fn with(mut self, name: &str, column: Column) -> Result<Self> {
        if let Some(rows) = self.len().filter(|&rows| rows != column.len()) {
            return Err(Error::input(name, format!("has {} rows, but the table has {rows}", column.len())));
        }
        self.columns.insert(name.into(), column);
        self.agree_on(name).map(|()| self)
    }

    pub(crate) fn ranks(&self) -> &Ranks {
        &self.origins.share.ranks
    }

    #[cfg(feature = "files")]
    pub(crate) fn headings(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(String::as_str)
    }

    /// Whether a column was read as one of the rows' IDs.
    #[cfg_attr(not(feature = "files"), expect(unused_variables))]
    pub(crate) fn is_id(&self, name: &str) -> bool {
        cfg_select! {
            feature = "files" => self.ids.0.iter().any(|(id, _)| id == name),
            _ => false,
        }
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        let hint = || nearest(name, self.columns.keys().map(String::as_str));
        self.columns
            .get(name)
            .ok_or_else(|| Error::input(name, format!("is not a column of the table{}", hint())))
    }

    /// Refuses all of some names that are not columns, at once.
    pub(crate) fn check_columns<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut unknown = names.filter(|name| !self.columns.contains_key(*name));
        let Some(Err(Error::Input { name, problem })) = unknown.next().map(|name| self.column(name)) else {
            return Ok(());
        };
        Err(Error::Input {
            name,
            problem: problem.then(hints::also_unknown(unknown, &Vec::from_iter(self.columns.keys()))),
        })
    }

    /// A copy in which only some rows have values.
    pub(crate) fn missing_outside(&self, is_in: &[bool]) -> Self {
        let mut table = self.clone();
        let outside = Vec::from_iter((0..is_in.len()).filter(|&row| !is_in[row]));
        table.columns.values_mut().for_each(|column| column.make_missing(&outside));
        table
    }

    /// A column that must be numeric. As in R, `TRUE` and `FALSE` count as 1 and 0, and dates as days since 1970.
    pub fn numbers(&self, name: &str) -> Result<&[f64]> {
        match self.column(name)? {
            Column::Numbers(values) => Ok(values),
            Column::Labels(labels) if let Some(values) = labels.numbers() => Ok(values),
            Column::Labels(labels) => Err(Error::input(
                name,
                message!["must be numeric, but ", self.verdict(name, labels)?.stray.clone()],
            )),
        }
    }

    /// A column that holds numbers, and not labels that spell them.
    pub(crate) fn plain_numbers(&self, name: &str) -> Option<&[f64]> {
        if let Column::Numbers(values) = self.columns.get(name)? { Some(values) } else { None }
    }

    /// A column that must hold labels.
    pub fn labels(&self, name: &str) -> Result<impl Iterator<Item = Option<&str>>> {
        match self.column(name)? {
            Column::Labels(labels) => Ok((0..labels.codes.len()).map(|row| labels.get(row))),
            Column::Numbers(_) => Err(Error::input(name, "holds numbers, not labels")),
        }
    }

    /// Whether any row has this label, if the column holds labels.
    pub(crate) fn has_label(&self, name: &str, label: &str) -> Option<bool> {
        let Column::Labels(labels) = self.columns.get(name)? else { return None };
        Some(labels.code_of(label).is_some())
    }

    /// Whether a column is a factor as it stands. Numbers or dates with a stray word must not pass for one.
    pub(crate) fn is_factor(&self, name: &str) -> Result<bool> {
        match self.column(name)? {
            Column::Labels(labels) if labels.is_factor => Ok(true),
            Column::Labels(labels) if !labels.are_days => match self.verdict(name, labels)? {
                Verdict { looks: Some(looks), stray } => Err(Error::input(
                    name,
                    message![
                        format!("looks {looks}, but "),
                        stray.clone(),
                        format!("; if it is a factor, write factor({})", in_formula(name))
                    ],
                )),
                _ => Ok(true),
            },
            _ => Ok(false),
        }
    }
}
