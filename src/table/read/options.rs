//! How to read a table.

use std::{path::PathBuf, str::FromStr};

use crate::{ranks::Ranks, table::Codes};

/// How [`Table::read`](crate::table::Table::read) reads. The default takes one file as it comes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Codes for a missing value, besides an empty field, `NA` and the like.
    pub missing: Vec<Missing>,
    /// Columns of two values, to be read as 0 and 1.
    pub cases: Vec<Case>,
    /// The decimal mark. Without one it is a point, or either mark in a file delimited by semicolons.
    pub decimal: Option<Decimal>,
    /// Columns to be read as labels, as typed, even if they look like numbers.
    pub text: Vec<String>,
    /// The columns that together identify a row. One that has different names in different files
    /// lists them, as in `eid=IID`.
    pub id: Vec<String>,
    /// More files, whose rows are matched to the main file's by their IDs.
    pub join: Vec<PathBuf>,
    /// Match IDs whatever their case or number format, so that `007` is `7`.
    pub loose_ids: bool,
    /// Let an ID recur in the main file of a join. It also may if one of its columns is asked for.
    pub repeated_ids: bool,
    /// Ranks that all read the same files, and each keep a share of the rows. The table is then as if made by
    /// [`across`](crate::table::Table::across).
    pub ranks: Ranks,
}

/// Codes for a missing value, written as `-9,unknown` or, for one column, as `smoking=7,9`.
#[derive(Clone, Debug)]
pub struct Missing {
    pub(super) column: Option<String>,
    codes: Vec<String>,
}

/// The value that marks a case in a column of two values, written as `status=2`.
#[derive(Clone, Debug)]
pub struct Case {
    pub(super) column: String,
    pub(super) value: String,
}

/// A decimal mark, written as `.` or `,`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// As in 1.5.
    Point,
    /// As in 1,5.
    Comma,
}

impl Options {
    pub(super) fn codes_of(&self, column: &str) -> Option<Codes> {
        let missing = Vec::from_iter(self.missing_in(column).into_iter().map(String::from));
        let case = self.cases.iter().find(|case| case.column == column).map(|case| case.value.clone());
        (case.is_some() || !missing.is_empty()).then_some(Codes { missing, case })
    }

    /// A case that is given already stands.
    pub(crate) fn add_codes(&mut self, column: &str, codes: &Codes) {
        self.missing.push(Missing { column: Some(column.into()), codes: codes.missing.clone() });
        if self.cases.iter().all(|case| case.column != column) {
            self.cases.extend(codes.case.clone().map(|value| Case { column: column.into(), value }));
        }
    }

    pub(super) fn missing_in(&self, column: &str) -> Vec<&str> {
        let apply = self.missing.iter().filter(|codes| codes.column.as_ref().is_none_or(|own| own == column));
        apply.flat_map(|missing| &missing.codes).map(String::as_str).collect()
    }
}

impl FromStr for Missing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (column, codes) = text.split_once('=').map_or((None, text), |(name, codes)| (Some(name), codes));
        // A code may start with a hyphen, so a forgotten one would swallow the next option.
        if text.strip_prefix("--").is_some_and(|rest| rest.starts_with(char::is_alphabetic))
            || column.is_some_and(|column| column.contains(',') || codes.contains('='))
        {
            return Err("write CODE,CODE or, for one column, COLUMN=CODE,CODE".into());
        }
        let column = column.map(|name| name.trim().into());
        Ok(Self { column, codes: codes.split(',').map(|code| code.trim().into()).collect() })
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (column, value) = text.split_once('=').ok_or("write COLUMN=VALUE, as in status=2")?;
        Ok(Self { column: column.trim().into(), value: value.trim().into() })
    }
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "." | "point" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("write `.` or `,`".into()),
        }
    }
}
