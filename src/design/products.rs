//! Products with a few scattered rows of a design, on the host.

use std::{array, borrow::Cow, ops::Range};

use faer::MatRef;
use rayon::prelude::*;

use super::{BAND, Design, Margin, tile::Tile};
use crate::linalg::simd::leave_vectors;

impl Design {
    /// For each row, place and weight, adds that multiple of the row to the sums from that place on. It goes block by block,
    /// so that many rows are on their way from memory at once.
    pub(crate) fn add_rows(&self, entries: &[(usize, usize, f64)], sums: &mut [f64]) {
        let (dense, width) = (self.dense(), self.dense.ncols());
        for &(row, place, weight) in entries {
            sums[place..]
                .iter_mut()
                .zip(&dense[row * width..][..width])
                .for_each(|(sum, value)| *sum += weight * value);
        }
        for block in &self.blocks {
            let sums = &mut sums[block.first..];
            match &block.margins[..] {
                [only] => only.add_rows(entries, sums),
                margins => entries.iter().for_each(|&(row, place, weight)| {
                    Margin::each_of_product(margins, row, &mut |column, value| {
                        sums[place + column] += weight * value
                    });
                }),
            }
        }
    }

    /// The product of a matrix with each of some rows, one after another. It has a column for each of the design's.
    pub(crate) fn times_rows(&self, matrix: MatRef<f64>, rows: &[usize]) -> Vec<f64> {
        // A copy has many rows on their way from memory at once.
        self.times_tiles(matrix, rows.len(), |places| {
            (Cow::Owned(self.gather(&rows[places.clone()])), 0..places.len())
        })
    }

    /// The same for some adjacent rows.
    pub(crate) fn times_range(&self, matrix: MatRef<f64>, rows: Range<usize>) -> Vec<f64> {
        self.times_tiles(matrix, rows.len(), |own| {
            (Cow::Borrowed(self), rows.start + own.start..rows.start + own.end)
        })
    }

    /// `find` gives a design that has some of the `count` rows, and where it has them.
    fn times_tiles<'a>(
        &'a self,
        matrix: MatRef<f64>,
        count: usize,
        find: impl Fn(Range<usize>) -> (Cow<'a, Self>, Range<usize>) + Sync,
    ) -> Vec<f64> {
        const TOGETHER: usize = 128;
        let (height, runs) = (matrix.nrows(), matrix.nrows().div_ceil(BAND).max(1));
        let run = |first: usize, j| {
            array::from_fn(|i| if first + i < height { matrix[(first + i, j)] } else { 0.0 })
        };
        let columns =
            Vec::from_iter((0..matrix.ncols()).flat_map(|j| (0..runs).map(move |own| run(own * BAND, j))));
        let room = Tile::scratch(&self.structure());
        let of_rows = |scratch: &mut Vec<f64>, (tile, products): (usize, &mut [f64])| {
            let (own, rows) = find(tile * TOGETHER..count.min((tile + 1) * TOGETHER));
            let mut sums = vec![[0.0; BAND]; rows.len() * runs];
            Tile::load(&own, rows, scratch).multiply(&columns, &mut sums);
            for (products, sums) in products.chunks_mut(height).zip(sums.chunks(runs)) {
                products.copy_from_slice(&sums.as_flattened()[..height]);
            }
            leave_vectors();
        };
        let mut products = vec![0.0; count * height];
        let parts = products.par_chunks_mut(TOGETHER * height.max(1)).enumerate().with_min_len(4);
        parts.for_each_init(|| vec![0.0; room], of_rows);
        leave_vectors();
        products
    }
}
