//! The file and line that each value came from.

use std::{ops::Range, path::PathBuf, sync::Arc};

use indexmap::IndexSet;

use crate::ranks::Share;

/// Where a table's rows came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origins {
    /// The main file first. A table built in memory has none. Clones share them.
    pub(super) files: Arc<[Origin]>,
    pub share: Share,
}

#[derive(Debug)]
pub(super) struct Origin {
    pub path: PathBuf,
    /// The rows that this rank read. All rows here are counted from the start of the file.
    pub rows: Range<usize>,
    pub lines: Lines,
    /// The table's columns that came from this file.
    pub columns: IndexSet<String>,
    /// For a joined file, its row for each of the table's.
    pub partners: Option<Vec<Partner>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "files"), expect(dead_code))]
pub(super) enum Partner {
    Row(u32),
    Unmatched,
    /// The table's row has no ID to match.
    Unnamed,
}

/// The row and line at which each run of one-line rows starts. A file that is not text has none.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Lines(pub Vec<(usize, usize)>);

impl From<Share> for Origins {
    fn from(share: Share) -> Self {
        Self { files: Default::default(), share }
    }
}

impl Origins {
    pub fn place(&self, column: &str, row: usize) -> String {
        let joined =
            self.files.iter().find(|file| file.columns.contains(column)).and_then(|file| {
                match file.partners.as_ref()?.get(row)? {
                    &Partner::Row(partner) => Some(file.place(partner as usize)),
                    _ => None,
                }
            });
        let main = || self.files.first().map(|main| main.place(main.rows.start + row));
        joined.or_else(main).unwrap_or_else(|| format!("row {}", self.share.first + row + 1))
    }

    pub fn is_unmatched(&self, row: usize) -> bool {
        self.partners(row).any(|partner| partner == Partner::Unmatched)
    }

    /// Whether any file is joined to the main one.
    pub fn has_joins(&self) -> bool {
        self.files.iter().any(|file| file.partners.is_some())
    }

    /// Whether every joined file has a partner for this row.
    pub fn is_joined(&self, row: usize) -> bool {
        self.partners(row).all(|partner| matches!(partner, Partner::Row(_)))
    }

    pub(super) fn rows(&self) -> Option<usize> {
        self.files.first().map(|main| main.rows.len())
    }

    fn partners(&self, row: usize) -> impl Iterator<Item = Partner> {
        self.files.iter().filter_map(move |file| file.partners.as_ref()?.get(row).copied())
    }
}

impl Origin {
    /// `row` is among this file's own rows.
    pub fn place(&self, row: usize) -> String {
        format!("{} of {}", self.lines.place(row), self.path.display())
    }
}

impl Lines {
    /// Such as `line 7`, or `row 6` if the file is not text.
    pub fn place(&self, row: usize) -> String {
        match self.0[..self.0.partition_point(|&(first, _)| first <= row)].last() {
            Some((first, line)) => format!("line {}", line + row - first),
            None => format!("row {}", row + 1),
        }
    }

    /// Rows must come in order.
    #[cfg(feature = "files")]
    pub fn push(&mut self, row: usize, line: usize) {
        if self.0.last().is_none_or(|&(first, start)| start + row - first != line) {
            self.0.push((row, line));
        }
    }
}
