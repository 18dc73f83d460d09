//! A run of a design's rows, as a design of its own.

use std::ops::Range;

use super::{Block, Design, Margin};

impl Margin {
    /// Its parts of `index` and `values` for some rows.
    pub(super) fn of_rows(&self, rows: &Range<usize>) -> (&[u32], &[f64]) {
        let part = |all: usize| {
            let each = all / self.rows.max(1);
            rows.start * each..rows.end * each
        };
        (&self.index[part(self.index.len())], &self.values[part(self.values.len())])
    }
}

impl Design {
    /// A copy of some rows.
    pub(crate) fn slice(&self, rows: &Range<usize>) -> Self {
        let margin = |margin: &Margin| {
            let (index, values) = margin.of_rows(rows);
            Margin {
                rows: rows.len(),
                index: index.into(),
                values: values.into(),
                pieces: margin.pieces.clone(),
                ..*margin
            }
        };
        let block = |block: &Block| Block { margins: block.margins.iter().map(margin).collect(), ..*block };
        Self {
            dense: self.dense.slice(ndarray::s![rows.clone(), ..]).to_owned(),
            blocks: self.blocks.iter().map(block).collect(),
        }
    }
}
