//! A design's rows in another order, or a run of them as a design of its own.

use std::ops::Range;

use rayon::prelude::*;

use super::{Block, Design, Margin};
use crate::util::parallel::Sorting;

impl Margin {
    pub(crate) fn sort_rows(&mut self, sorting: &Sorting) {
        sorting.rearrange(&mut self.index);
        if self.values.len() <= self.rows {
            return sorting.rearrange(&mut self.values);
        }
        let unsorted = self.values.clone();
        let width = self.width;
        let lines = self.values.par_chunks_mut(width).zip(sorting.apply(|row| row));
        lines.for_each(|(line, row)| line.copy_from_slice(&unsorted[row * width..][..width]));
    }

    /// The parts of `index` and `values` that belong to some rows.
    pub(super) fn of_rows(&self, rows: &Range<usize>) -> (&[u32], &[f64]) {
        let part = |length: usize| {
            let per_row = length / self.rows.max(1);
            rows.start * per_row..rows.end * per_row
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
                knots: margin.knots.clone(),
                ..*margin
            }
        };
        let block = |block: &Block| Block { margins: block.margins.iter().map(margin).collect(), ..*block };
        Self {
            dense: self.dense.slice(ndarray::s![rows.clone(), ..]).to_shared(),
            blocks: self.blocks.iter().map(block).collect(),
            is_of_formula: self.is_of_formula,
        }
    }
}
