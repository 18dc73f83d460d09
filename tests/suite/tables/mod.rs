//! Files as people really save them.

mod arrays;
mod codes;
mod dates;
mod delimited;
mod dialects;
pub mod folders;
mod joins;
mod levels;
mod packed;
pub mod parquet;
#[cfg(feature = "cli")]
mod predicting;
mod results;
mod totals;
pub mod workbooks;

use std::fs;

use fitgraph::{
    model::Model,
    table::{Options, Table},
};

use crate::support::worded;

/// Reads the first file with the others joined to it. In messages they are `a`, `b` and `c`.
fn read<B: AsRef<[u8]>>(
    files: &[B],
    columns: &[&str],
    choose: impl FnOnce(&mut Options),
) -> Result<Table, String> {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = ["a", "b", "c"][..files.len()].iter().map(|name| folder.path().join(name)).collect();
    paths.iter().zip(files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    let mut options = Options::default();
    options.join = paths[1..].to_vec();
    choose(&mut options);
    Table::read(&paths[0], columns.iter().copied(), &options).map_err(worded)
}

/// Every value of a column, with labels in quotes.
fn values(table: &Table, column: &str) -> String {
    let values: Vec<_> = match table.labels(column) {
        Ok(labels) => labels.map(|label| label.map_or("NA".into(), |label| format!("'{label}'"))).collect(),
        Err(_) => table
            .numbers(column)
            .unwrap()
            .iter()
            .map(|value| value.to_string().replace("NaN", "NA"))
            .collect(),
    };
    values.join(" ")
}

fn model(table: &Table, formula: &str, family: &str) -> Result<Model, String> {
    Model::from_formula(table, &formula.parse().unwrap(), family.parse().unwrap(), None).map_err(worded)
}

/// The parts of `want` between its `…` must be in the message, in order.
#[track_caller]
fn assert_says(message: &str, want: &str) {
    let rest = want.split('…').try_fold(message, |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "{want:?} is not in {message:?}");
}
