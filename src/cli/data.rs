//! The options that say how to read a table, which every command that reads one shares.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fitgraph::table::{Case, Decimal, Missing, Options, files_of};

use super::{BAD_INPUT, Failure, ranks};

#[derive(clap::Args, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// More codes for a missing value, such as -9,unknown or, for one column, smoking=7,9.
    #[arg(long, value_name = "[COLUMN=]CODES", allow_hyphen_values = true)]
    na: Vec<Missing>,

    /// Values that look like codes for a missing value but are real, such as -1,-3 or, for one column, region=NA.
    #[arg(long, value_name = "[COLUMN=]VALUES", allow_hyphen_values = true)]
    keep: Vec<Missing>,

    /// Read this value as 1 and the column's other value as 0, such as status=2 for cases coded 1/2.
    #[arg(long, value_name = "COLUMN=VALUE")]
    case: Vec<Case>,

    /// Read a column as labels, as typed, even if it looks like numbers.
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    text: Vec<String>,

    /// The decimal mark, `.` or `,` [default: a point, or either with semicolons].
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,

    /// The encoding of text that is not UTF-8, such as windows-1252 or, for one file, sites.csv=latin1.
    #[arg(long, value_name = "[FILE=]NAME")]
    encoding: Vec<String>,

    /// A workbook's sheet, by its name or its number [default: the only one that has the columns].
    #[arg(long, value_name = "[FILE=]SHEET")]
    sheet: Vec<String>,

    /// The column that identifies a row, which is copied to the results. Write FID,IID for a pair,
    /// and eid=IID for one that the files name differently.
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    id: Vec<String>,

    /// Another file of columns, whose rows are matched by --id.
    #[arg(long, value_name = "FILE", requires = "id")]
    join: Vec<PathBuf>,

    /// Match IDs whatever their case or number format, so that 007 is 7.
    #[arg(long, requires = "join")]
    loose_ids: bool,

    /// Let an ID recur in DATA, as with repeated measures, even though the model does not use it.
    #[arg(long, requires = "join")]
    repeated_ids: bool,
}

impl Reading {
    pub fn options(&self) -> Options {
        let Self { na, keep, case, text, decimal, encoding, sheet, id, join, loose_ids, repeated_ids } =
            self.clone();
        let (missing, kept, cases, encodings, sheets, ranks) =
            (na, keep, case, encoding, sheet, ranks::all());
        Options {
            missing,
            cases,
            decimal,
            text,
            id,
            join,
            loose_ids,
            repeated_ids,
            ranks,
            kept,
            encodings,
            sheets,
            ..Options::default()
        }
    }
}

/// Refuses a bad path for results before they are paid for, and changes nothing. It must be none of `in_use`.
pub fn check_output<'a>(
    flag: &str,
    path: &Path,
    in_use: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), Failure> {
    let refused = |problem: &str| Err(Failure(BAD_INPUT, format!("{flag} {}: {problem}", path.display())));
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    if !ranks::is_first() {
        Ok(())
    } else if in_use.into_iter().flat_map(|file| files_of(file)).any(|file| real(&file) == real(path)) {
        refused("would overwrite the data, or another file that the command uses")
    } else if path.is_dir() {
        refused("is a folder")
    } else if path.exists() {
        Ok(())
    } else {
        fs::File::create_new(path)
            .and_then(|_| fs::remove_file(path))
            .or_else(|error| refused(&error.to_string()))
    }
}
