//! Writes results for a table's rows as CSV. It is public only for the command.

use std::{
    fmt::Write as _,
    io::{self, Write},
    path::Path,
};

use rayon::prelude::*;

use super::{Labels, Table};
use crate::{ranks::Share, util::atomic_file::write_atomically};

/// The rows that one thread formats at a time.
const ROWS_PER_TASK: usize = 2048;

/// The columns that identify a table's rows, as they were typed. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Ids(pub(super) Vec<(String, Labels)>, pub(super) Share);

impl Ids {
    /// Each column's name, and its ID in some rows.
    pub fn at(&self, rows: &[usize]) -> impl Iterator<Item = (&str, Vec<Option<&str>>)> {
        self.0.iter().map(|(name, labels)| (&**name, rows.iter().map(|&row| labels.get(row)).collect()))
    }

    pub(crate) fn of_share(share: Share) -> Self {
        Self(Vec::new(), share)
    }
}

impl Table {
    /// Frees all but the columns named by [`Options::id`](super::Options::id).
    #[doc(hidden)]
    pub fn into_ids(self) -> Ids {
        self.ids
    }
}

/// Writes a line for each of `rows`: its IDs, its number from 1 as `row`, and then each of `columns`,
/// which have a value for each of `rows`. NaN is written as `NA`.
///
/// A heading or an ID that a spreadsheet would run as a formula gets an apostrophe before it. If
/// writing fails, an existing file is left as it was.
///
/// If the IDs are one rank's, every rank must call this, and rank 0 writes the rows of all.
pub fn write_csv(path: &Path, ids: &Ids, rows: &[usize], columns: &[(&str, &[f64])]) -> io::Result<()> {
    if columns.iter().any(|(_, values)| values.len() != rows.len())
        || ids.0.iter().any(|(_, id)| rows.iter().any(|&row| row >= id.codes.len()))
    {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the results do not match the rows"));
    }
    let results: Vec<_> = ["row"].into_iter().chain(columns.iter().map(|&(name, _)| name)).collect();
    let distinct = |name: &str| if results.contains(&name) { format!("{name}_id") } else { name.into() };
    let headings = ids.0.iter().map(|(name, _)| text(&distinct(name)));
    let header = headings.chain(results.iter().map(|name| text(name))).collect::<Vec<_>>().join(",");

    let piece = |first: usize| {
        let mut lines = String::new();
        for (i, &row) in rows.iter().enumerate().skip(first).take(ROWS_PER_TASK) {
            for (_, id) in &ids.0 {
                write!(lines, "{},", text(id.get(row).unwrap_or("NA")))?;
            }
            write!(lines, "{}", ids.1.first + row + 1)?;
            for (_, values) in columns {
                match values[i] {
                    value if value.is_nan() => lines.push_str(",NA"),
                    value => write!(lines, ",{value:?}")?,
                }
            }
            lines.push('\n');
        }
        Ok::<_, std::fmt::Error>(lines)
    };
    let firsts: Vec<_> = (0..rows.len()).step_by(ROWS_PER_TASK).collect();
    let batches = firsts.chunks(4 * rayon::current_num_threads());
    let pieces =
        batches.flat_map(|batch| batch.par_iter().map(|&first| piece(first).ok()).collect::<Vec<_>>());
    let send = |file: &mut dyn Write| {
        writeln!(file, "{header}")?;
        ids.1.ranks.funnel("the results", pieces, |lines| {
            file.write_all(lines.ok_or_else(|| io::Error::other("a value cannot be formatted"))?.as_bytes())
        })
    };
    if ids.1.ranks.rank() == 0 { write_atomically(path, |file| send(file)) } else { send(&mut io::sink()) }
}

/// Writes a small table, in which whatever is not a number is users' text.
pub(crate) fn write_records(path: &Path, records: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    write_atomically(path, |file| {
        let mut file = io::BufWriter::new(file);
        for fields in records {
            let field =
                |field: &String| if field.parse::<f64>().is_ok() { field.clone() } else { text(field) };
            writeln!(file, "{}", Vec::from_iter(fields.iter().map(field)).join(","))?;
        }
        file.flush()
    })
}

/// A number with all its digits, or `NA`.
pub(crate) fn number_field(value: f64) -> String {
    match value {
        _ if value.is_nan() => "NA".into(),
        _ if value.fract() == 0.0 && value.abs() < 1e15 => value.to_string(),
        _ => format!("{value:?}"),
    }
}

/// Users' text, made safe from a spreadsheet. A negative ID is no formula, and must still match its source.
pub(super) fn guarded(field: &str) -> String {
    let is_formula = field.trim_start().starts_with(['=', '+', '-', '@']) && field.parse::<i128>().is_err();
    if is_formula { format!("'{field}") } else { field.into() }
}

/// Users' text as a CSV field: [`guarded`], and quoted if it needs to be.
pub(crate) fn text(field: &str) -> String {
    // Some spreadsheets split at semicolons and tabs too.
    if field.contains([',', ';', '\t', '"', '\r', '\n']) {
        format!("\"{}\"", guarded(field).replace('"', "\"\""))
    } else {
        guarded(field)
    }
}
