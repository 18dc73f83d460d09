//! Products with a few scattered rows of a design, on the host.

use std::array;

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
        const TOGETHER: usize = 128;
        let (height, runs) = (matrix.nrows(), matrix.nrows().div_ceil(BAND).max(1));
        let run = |first: usize, j| {
            array::from_fn(|i| if first + i < height { matrix[(first + i, j)] } else { 0.0 })
        };
        let columns =
            Vec::from_iter((0..matrix.ncols()).flat_map(|j| (0..runs).map(move |own| run(own * BAND, j))));
        let room = Tile::scratch(&self.structure());
        let of_rows = |scratch: &mut Vec<f64>, (products, rows): (&mut [f64], &[usize])| {
            // A copy has many rows on their way from memory at once.
            let own = self.gather(rows);
            let mut sums = vec![[0.0; BAND]; rows.len() * runs];
            Tile::load(&own, 0..rows.len(), scratch).multiply(&columns, &mut sums);
            for (products, sums) in products.chunks_mut(height).zip(sums.chunks(runs)) {
                products.copy_from_slice(&sums.as_flattened()[..height]);
            }
            leave_vectors();
        };
        let mut products = vec![0.0; rows.len() * height];
        let parts = products.par_chunks_mut(TOGETHER * height.max(1)).zip(rows.par_chunks(TOGETHER));
        parts.for_each_init(|| vec![0.0; room], of_rows);
        products
    }
}
