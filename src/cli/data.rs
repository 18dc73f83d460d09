//! The options that say how to read a table, which every command that reads one shares.

use std::path::Path;

use fitgraph::{Result, table::Table};

#[derive(clap::Args)]
pub struct Reading {}

impl Reading {
    pub fn read<'a>(&self, path: &Path, columns: impl IntoIterator<Item = &'a str>) -> Result<Table> {
        Table::read(path, columns)
    }
}
