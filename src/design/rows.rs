//! A design's rows in another order, or some of them as a design of its own.

use std::ops::Range;

use ndarray::ArcArray2;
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
    /// A copy of a run of rows.
    pub(crate) fn slice(&self, rows: &Range<usize>) -> Self {
        self.select(std::slice::from_ref(rows))
    }

    /// A copy of some runs of rows, one after another.
    pub(crate) fn select(&self, runs: &[Range<usize>]) -> Self {
        let (count, width) = (runs.iter().map(Range::len).sum(), self.dense.ncols());
        let margin = |margin: &Margin| {
            let (index, values): (Vec<_>, Vec<_>) = runs.iter().map(|rows| margin.of_rows(rows)).unzip();
            Margin {
                rows: count,
                index: index.concat(),
                values: values.concat(),
                pieces: margin.pieces.clone(),
                knots: margin.knots.clone(),
                ..*margin
            }
        };
        let block = |block: &Block| Block { margins: block.margins.iter().map(margin).collect(), ..*block };
        let dense =
            Vec::from_iter(runs.iter().map(|rows| &self.dense()[rows.start * width..rows.end * width]));
        Self {
            dense: ArcArray2::from_shape_vec((count, width), dense.concat()).expect("it has those rows"),
            blocks: self.blocks.par_iter().map(block).collect(),
            is_of_formula: self.is_of_formula,
        }
    }
}
