//! A table from a file, or from the host's data frame.

use std::path::PathBuf;

use fitgraph::{
    Engine,
    cli::Reading,
    table::{Ids, Options, Table},
};
use serde::Deserialize;

use crate::{
    Column, Frame, Host, Result,
    answer::{numbers, optional_text},
    wait,
};

/// Where some rows are, and how to read them. With no path they are the host's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    pub path: Option<PathBuf>,
    #[serde(flatten)]
    pub reading: Reading,
}

impl Source {
    /// `options` are its own, with what a formula or a model adds.
    pub fn read(
        &self,
        engine: &Engine,
        host: &mut dyn Host,
        columns: Vec<String>,
        options: Options,
    ) -> Result<Table> {
        const WORK: &str = "read the data";
        if let Some(path) = self.path.clone() {
            let read = move || Table::read(&path, columns.iter().map(String::as_str), &options);
            return wait(host, engine.compute_as(WORK, read));
        }
        let names = options.choose(&host.headings()?, columns.iter().map(String::as_str))?;
        let lent = names.into_iter().map(|name| host.column(&name).map(|column| (name, column)));
        let (lent, rows) = (lent.collect::<Result<Vec<_>>>()?, host.rows()?);
        let build = move || {
            let table = lent
                .into_iter()
                .try_fold(Table::with_rows(rows), |table, (name, column)| column.add_to(table, &name));
            table?.with_options(&options)
        };
        wait(host, engine.compute_as(WORK, build))
    }
}

impl Column {
    pub(crate) fn add_to(self, table: Table, name: &str) -> fitgraph::Result<Table> {
        match self {
            Self::Numbers(values) => table.with_numbers(name, values),
            Self::Labels { levels, codes, is_factor: true } => {
                table.with_factor(name, &levels, codes.into_iter().map(|code| code.try_into().ok()))
            }
            Self::Labels { levels, codes, .. } => {
                let label = |code: i32| Some(levels.get(usize::try_from(code).ok()?)?.as_str());
                table.with_labels(name, codes.into_iter().map(label))
            }
        }
    }
}

/// `row`, counted from 0, and then any IDs that were read from a file.
pub fn rows_frame(ids: &Ids, rows: &[usize]) -> Frame {
    let places = numbers("row", rows.iter().map(|&row| row as f64));
    [places].into_iter().chain(ids.at(rows).map(|(name, values)| optional_text(name, values))).collect()
}
