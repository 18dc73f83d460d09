//! Products of a matrix in C order with a vector, from either side and on either kind of device.

use rayon::prelude::*;

use super::{Scratch, THREADS, gram::finish_vector, source};
use crate::{
    device::{Arg, GpuSpec, Launch, Source},
    linalg::simd::{add_scaled, dot, vectorised},
};

/// The elements that make a task worth handing to another thread.
const GRAIN: usize = 1 << 15;

/// Sets each of `products` to a row of `matrix` times `vector`.
pub fn row_products(matrix: &[f64], vector: &[f64], products: &mut [f64]) {
    let rows = GRAIN.div_ceil(vector.len().max(1));
    products.par_chunks_mut(rows).enumerate().for_each(|(chunk, products)| {
        vectorised!(for (i, product) in products.iter_mut().enumerate() {
            *product = dot(&matrix[(chunk * rows + i) * vector.len()..], vector);
        });
    });
}

/// The number of partial sums that [`column_sums`] keeps for each column.
pub fn column_parts(rows: usize, columns: usize) -> usize {
    (rows.saturating_mul(columns) / GRAIN).min(rows / 16).clamp(1, 64)
}

/// Sets `sums` to the sum of the rows that `count`, each times its element of `vector`.
pub fn column_sums(
    matrix: &[f64],
    vector: &[f64],
    count: impl Fn(usize) -> bool + Sync,
    partials: &mut [f64],
    sums: &mut [f64],
) {
    let rows = vector.len();
    let columns = sums.len();
    let parts = column_parts(rows, columns);
    let share = rows.div_ceil(parts);
    let partials = &mut partials[..parts * columns];
    partials.par_chunks_mut(columns.max(1)).enumerate().for_each(|(part, partial)| {
        partial.fill(0.0);
        vectorised!(for row in (part * share..rows.min((part + 1) * share)).filter(|&row| count(row)) {
            add_scaled(partial, vector[row], &matrix[row * columns..]);
        });
    });
    sums.fill(0.0);
    partials.chunks(columns.max(1)).for_each(|partial| add_scaled(sums, 1.0, partial));
}

/// A batch of matrix-vector products on a GPU.
pub struct Matvec {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    /// How much further on each member of the batch has its matrix and its vector.
    pub strides: [usize; 2],
}

impl Matvec {
    /// A batch in which each member has its own matrix and its own vector of `length`.
    pub fn unshared([batch, rows, columns]: [usize; 3], length: usize) -> Self {
        Self { batch, rows, columns, strides: [rows * columns, length] }
    }

    pub fn row_products(&self, [matrix, vector, active, products]: [Arg; 4]) -> Launch {
        // With two loads for each lane, half as many sums have to cross lanes.
        let (lanes, step) = self.layout(if self.columns > 16 { 2 } else { 1 });
        let grid = [self.rows.div_ceil(4 * THREADS / lanes), 1, self.batch];
        let launch = kernels().launch(["odd_row_products", "even_row_products"][step - 1], grid, THREADS);
        launch
            .args([matrix, vector, active, products])
            .args([self.rows, self.columns])
            .args(self.strides)
            .args([lanes])
    }

    /// `sizes` is null, or says how many of each `height` rows count.
    pub fn column_sums(
        &self,
        [matrix, vector, active, sums]: [Arg; 4],
        (sizes, height): (Arg, usize),
        scratch: &mut Scratch,
        gpu: &GpuSpec,
    ) -> [Launch; 2] {
        let (lanes, step) = self.layout(1);
        let across = self.columns.div_ceil(lanes * step);
        let parts = 4 * gpu.multiprocessors / (across * self.batch).max(1);
        let parts = parts.min(self.rows * lanes / (8 * THREADS)).max(1);
        let partials = scratch.take(self.batch * parts * self.columns);
        let launch = kernels().launch(
            ["odd_column_sums", "even_column_sums"][step - 1],
            [across, parts, self.batch],
            THREADS,
        );
        let launch = launch.args([matrix, vector, active, partials]).args([self.rows, self.columns]);
        let finish = finish_vector([partials, active, sums], [self.batch, parts, self.columns]);
        [launch.args(self.strides).args([lanes.into(), sizes, height.into()]), finish]
    }

    /// The lanes for each row, and the columns for each load.
    fn layout(&self, loads: usize) -> (usize, usize) {
        let step = 2 - self.columns % 2;
        (self.columns.div_ceil(step * loads).next_power_of_two().min(32), step)
    }
}

fn kernels() -> Source {
    source("matvec", include_str!("kernel.cu"))
}
