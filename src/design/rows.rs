//! A design's rows in another order, or some of them as a design of its own.

use std::ops::Range;

use ndarray::ArcArray2;
use rayon::prelude::*;

use super::{Block, Design, Margin};
use crate::{linalg::simd::prefetch, util::parallel::Sorting};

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
        let width = self.dense.ncols();
        let parts = |margin: &Margin| {
            let (index, values) = margin.of_rows(rows);
            (index.into(), values.into())
        };
        let blocks = self.blocks.par_iter().map(|block| block.with_rows(rows.len(), parts)).collect();
        self.with_rows(rows.len(), self.dense()[rows.start * width..rows.end * width].into(), blocks)
    }

    /// A copy of some rows.
    pub(crate) fn gather(&self, rows: &[usize]) -> Self {
        // Each margin's part of a run of rows is a line or two of the cache, and these are best awaited all at once.
        for run in rows.chunk_by(|row, next| row + 1 == *next).filter(|run| run.len() > 1) {
            for margin in self.blocks.iter().flat_map(|block| &block.margins) {
                let per_row = usize::from(margin.values.len() == margin.rows);
                for row in [run[0], run[run.len() - 1]] {
                    prefetch(&margin.index, row);
                    prefetch(&margin.values, row * per_row);
                }
            }
        }
        let parts = |own: &Margin| (lines(&own.index, own.rows, rows), lines(&own.values, own.rows, rows));
        let blocks = self.blocks.iter().map(|block| block.with_rows(rows.len(), parts)).collect();
        self.with_rows(rows.len(), lines(self.dense(), self.rows(), rows), blocks)
    }

    fn with_rows(&self, count: usize, dense: Vec<f64>, blocks: Vec<Block>) -> Self {
        let dense = ArcArray2::from_shape_vec((count, self.dense.ncols()), dense).expect("it has those rows");
        Self { dense, blocks, is_of_formula: self.is_of_formula }
    }
}

impl Block {
    /// `parts` gives each margin's new `index` and `values`.
    fn with_rows(&self, rows: usize, parts: impl Fn(&Margin) -> (Vec<u32>, Vec<f64>)) -> Self {
        let margin = |own: &Margin| {
            let (index, values) = parts(own);
            Margin { rows, index, values, pieces: own.pieces.clone(), knots: own.knots.clone(), ..*own }
        };
        Self { margins: self.margins.iter().map(margin).collect(), ..*self }
    }
}

/// Some `rows` of values that have so many in all.
fn lines<T: Copy>(values: &[T], all: usize, rows: &[usize]) -> Vec<T> {
    match values.len() / all.max(1) {
        1 => rows.iter().map(|&row| values[row]).collect(),
        width => {
            let mut lines = Vec::with_capacity(rows.len() * width);
            for run in rows.chunk_by(|row, next| row + 1 == *next) {
                lines.extend_from_slice(&values[run[0] * width..][..run.len() * width]);
            }
            lines
        }
    }
}
