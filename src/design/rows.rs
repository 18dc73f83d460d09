//! A design's rows in another order, or some of them as a design of its own.

use std::{array, ops::Range};

use faer::MatRef;
use ndarray::ArcArray2;
use rayon::prelude::*;

use super::{BAND, Block, Design, Margin};
use crate::{
    linalg::simd::{Fma, vectorised},
    util::parallel::Sorting,
};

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

    fn with_rows(&self, rows: usize, index: Vec<u32>, values: Vec<f64>) -> Self {
        Self { rows, index, values, pieces: self.pieces.clone(), knots: self.knots.clone(), ..*self }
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
        let (count, width) = (rows.len(), self.dense.ncols());
        let margin = |margin: &Margin| {
            let (index, values) = margin.of_rows(rows);
            margin.with_rows(count, index.into(), values.into())
        };
        let block = |block: &Block| Block { margins: block.margins.iter().map(margin).collect(), ..*block };
        self.with_rows(
            count,
            self.dense()[rows.start * width..rows.end * width].into(),
            self.blocks.par_iter().map(block).collect(),
        )
    }

    /// A copy of some rows.
    pub(crate) fn gather(&self, rows: &[usize]) -> Self {
        let margin = |margin: &Margin| {
            let (index, values) = (&margin.index, &margin.values);
            margin.with_rows(rows.len(), lines(index, margin.rows, rows), lines(values, margin.rows, rows))
        };
        let block = |block: &Block| Block { margins: block.margins.iter().map(margin).collect(), ..*block };
        self.with_rows(
            rows.len(),
            lines(self.dense(), self.rows(), rows),
            self.blocks.iter().map(block).collect(),
        )
    }

    fn with_rows(&self, count: usize, dense: Vec<f64>, blocks: Vec<Block>) -> Self {
        let dense = ArcArray2::from_shape_vec((count, self.dense.ncols()), dense).expect("it has those rows");
        Self { dense, blocks, is_of_formula: self.is_of_formula }
    }

    /// The product of a matrix with each of some rows, one after another. It has a column for each of the design's.
    pub(crate) fn times_rows(&self, matrix: MatRef<f64>, rows: &[usize]) -> Vec<f64> {
        const TOGETHER: usize = 256;
        let (height, runs) = (matrix.nrows(), matrix.nrows().div_ceil(BAND).max(1));
        let run = |first: usize, j| {
            array::from_fn(|i| if first + i < height { matrix[(first + i, j)] } else { 0.0 })
        };
        let columns =
            Vec::from_iter((0..matrix.ncols()).flat_map(|j| (0..runs).map(move |own| run(own * BAND, j))));
        let of_rows = |rows: &[usize]| {
            // A copy has many rows on their way from memory at once.
            let own = self.gather(rows);
            let mut sums = vec![[0.0; BAND]; rows.len() * runs];
            vectorised!(|fma| for (row, sums) in sums.chunks_mut(runs).enumerate() {
                for (column, &value) in own.dense.row(row).iter().enumerate() {
                    add_column(sums, &columns, fma, column, value);
                }
                for Block { margins, first, .. } in &own.blocks {
                    if let [only] = &margins[..] {
                        for (column, value) in (0..only.height).map(|j| only.entry(row, j)) {
                            add_column(sums, &columns, fma, first + column, value);
                        }
                    } else {
                        let mut visit =
                            |column, value| add_column(sums, &columns, Fma::default(), first + column, value);
                        Margin::each_of_product(margins, row, &mut visit);
                    }
                }
            });
            Vec::from_iter(sums.chunks(runs).flat_map(|sums| &sums.as_flattened()[..height]).copied())
        };
        rows.par_chunks(TOGETHER).map(of_rows).collect::<Vec<_>>().concat()
    }
}

/// Some `rows` of values that have so many in all.
fn lines<T: Copy>(values: &[T], all: usize, rows: &[usize]) -> Vec<T> {
    match values.len() / all.max(1) {
        1 => rows.iter().map(|&row| values[row]).collect(),
        width => rows.iter().flat_map(|&row| &values[row * width..][..width]).copied().collect(),
    }
}

/// Adds a multiple of one of some columns, which are as long as the sums.
#[inline(always)]
fn add_column(sums: &mut [[f64; BAND]], columns: &[[f64; BAND]], fma: Fma, column: usize, factor: f64) {
    let terms = &columns[column * sums.len()..];
    for (sum, &terms) in sums.iter_mut().zip(terms) {
        *sum = fma.scaled(factor, terms, *sum);
    }
}
