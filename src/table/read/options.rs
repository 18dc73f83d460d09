//! How to read a table.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use compact_str::CompactString;
use encoding_rs::{Encoding, UTF_8};

use super::{file::Role, levels::NULLS};
use crate::{
    Error, Setting,
    message::message,
    ranks::Ranks,
    table::{Codes, Profile},
};

/// How [`Table::read`](crate::table::Table::read) reads. The default takes one file as it comes.
#[derive(Clone, Default)]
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
    /// Values that look like codes for a missing value but are real, such as -1 or `NA`. Their column may be a
    /// pattern, such as `icd_*`.
    pub kept: Vec<Missing>,
    /// The encoding of text that is not UTF-8, such as `windows-1252` or, for one file, `sites.csv=latin1`.
    pub encodings: Vec<String>,
    /// A workbook's sheet, by its name or its number from 1. For one file, write `visits.xlsx=2024`.
    pub sheets: Vec<String>,
    /// For a formula with a dot, the columns that are not to be read with all the others.
    pub(crate) all_but: Option<Vec<String>>,
    pub(crate) level_columns: LevelColumns,
    pub(crate) companions: crate::table::Companions,
    pub(crate) purpose: Purpose,
}

/// The columns that a formula takes only levels from. Numbers in them must not merge because of how they are spelt.
#[derive(Clone, Default)]
pub(crate) struct LevelColumns {
    /// The columns that name a random effect's groups.
    pub groups: Vec<String>,
    pub factors: Vec<String>,
}

/// What the rows are read for.
#[derive(Clone, Default)]
pub(crate) enum Purpose {
    #[default]
    Fit,
    /// A column with negative codes fails alone, when it is [taken](crate::table::Table::take_trait).
    Traits,
    /// Holds what the model saved of its columns. A model of release 0.1.0 saved nothing.
    Prediction(Option<Profile>),
}

/// A run of traits is known by a digest of this text, and must still be when a release adds an option. So later
/// options appear only if they are set, and not at all if they cannot change a number.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = f.debug_struct("Options");
        text.field("missing", &self.missing).field("cases", &self.cases).field("decimal", &self.decimal);
        text.field("text", &self.text).field("id", &self.id).field("join", &self.join);
        text.field("loose_ids", &self.loose_ids).field("repeated_ids", &self.repeated_ids);
        text.field("ranks", &self.ranks);
        // Keeping a number only lifts a refusal.
        let is_word = |code: &String| !code.parse().is_ok_and(f64::is_finite);
        if self.kept.iter().flat_map(|kept| &kept.codes).any(is_word) {
            text.field("kept", &self.kept);
        }
        for (name, values) in [("encodings", &self.encodings), ("sheets", &self.sheets)] {
            if !values.is_empty() {
                text.field(name, values);
            }
        }
        text.finish()
    }
}

/// Codes for a missing value, written as `-9,unknown` or, for one column, as `smoking=7,9`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Missing {
    pub(super) column: Option<String>,
    codes: Vec<String>,
}

/// The value that marks a case in a column of two values, written as `status=2`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Case {
    pub(super) column: String,
    pub(super) value: String,
}

/// A decimal mark, written as `.` or `,`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Decimal {
    /// As in 1.5.
    #[serde(rename = ".")]
    Point,
    /// As in 1,5.
    #[serde(rename = ",")]
    Comma,
}

impl Options {
    pub(super) fn codes_of(&self, column: &str) -> Option<Codes> {
        let missing = Vec::from_iter(self.missing_in(column).into_iter().map(String::from));
        let case = self.cases.iter().find(|case| case.column == column).map(|case| case.value.clone());
        (case.is_some() || !missing.is_empty()).then_some(Codes { missing, case })
    }

    /// Adds a column's saved codes, but keeps a case that is already given for it.
    pub(crate) fn add_codes(&mut self, column: &str, codes: &Codes) {
        self.missing.push(Missing { column: Some(column.into()), codes: codes.missing.clone() });
        if self.cases.iter().all(|case| case.column != column) {
            self.cases.extend(codes.case.clone().map(|value| Case { column: column.into(), value }));
        }
    }

    /// Reads new rows as a model's own were read. `levels` are those of each column that it read as labels.
    pub(crate) fn follow<'a>(
        &mut self,
        profile: Option<&Profile>,
        levels: impl Iterator<Item = (&'a str, &'a [CompactString])>,
    ) {
        let of = |column: &str, codes| Missing { column: Some(column.into()), codes };
        for (column, levels) in levels {
            let unseen = NULLS.into_iter().filter(|&null| levels.iter().all(|level| level != null));
            self.missing.extend(profile.map(|_| of(column, unseen.map(String::from).collect())));
            self.text.push(column.into());
        }
        let kept = profile.iter().flat_map(|profile| &profile.kept);
        self.kept.extend(kept.map(|(column, codes)| of(column, codes.clone())));
        self.purpose = Purpose::Prediction(profile.cloned());
    }

    /// Whether it reads for a model of release 0.1.0, to which `null` was always missing, and a Parquet duration
    /// was its stored integer.
    pub(super) fn follows_first_release(&self) -> bool {
        matches!(self.purpose, Purpose::Prediction(None))
    }

    pub(super) fn role_of(&self, column: &str) -> Role {
        let LevelColumns { groups, factors } = &self.level_columns;
        let roles = [(&self.text, Role::Text), (groups, Role::Group), (factors, Role::Factor)];
        let found = roles.into_iter().find(|(names, _)| names.iter().any(|name| name == column));
        found.map_or(Role::Any, |(_, role)| role)
    }

    /// None for UTF-8.
    pub(super) fn encoding_of(&self, path: &Path) -> crate::Result<Option<&'static Encoding>> {
        let Some(name) = for_file(&self.encodings, path) else { return Ok(None) };
        // Python's `latin-1` is the web's `latin1`.
        let named = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
        let encoding = named(name).or_else(|| named(&name.replace('-', ""))).ok_or_else(|| {
            let known = "windows-1252, latin1, latin2, macintosh, shift_jis, gbk and utf-16le";
            let known = format!(" knows: some that it does are {known}");
            Error::input(name, message!["is not a name that ", Setting::Encoding, known])
        })?;
        Ok(Some(encoding).filter(|&encoding| encoding != UTF_8))
    }

    pub(super) fn sheet_of(&self, path: &Path) -> Option<&str> {
        for_file(&self.sheets, path)
    }

    pub(super) fn kept_in(&self, column: &str) -> Vec<&str> {
        let names =
            |name: &String| name == column || glob::Pattern::new(name).is_ok_and(|glob| glob.matches(column));
        let apply = self.kept.iter().filter(|codes| codes.column.as_ref().is_none_or(names));
        apply.flat_map(|kept| &kept.codes).map(String::as_str).filter(|code| !code.is_empty()).collect()
    }

    pub(super) fn missing_in(&self, column: &str) -> Vec<&str> {
        let apply =
            self.missing.iter().filter(|codes| codes.column.as_ref().is_none_or(|name| name == column));
        apply.flat_map(|missing| &missing.codes).map(String::as_str).collect()
    }
}

/// The setting that is written as `FILE=VALUE` for this file, or else the last that names no file.
fn for_file<'a>(settings: &'a [String], path: &Path) -> Option<&'a str> {
    let mut by_file = settings.iter().filter_map(|setting| setting.split_once('='));
    let value = by_file.rfind(|(file, _)| path.ends_with(file)).map(|(_, value)| value);
    value.or_else(|| settings.iter().rfind(|setting| !setting.contains('=')).map(String::as_str))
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
