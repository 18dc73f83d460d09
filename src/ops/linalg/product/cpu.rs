//! Products on the CPU. The work is split by the shapes alone, so the bits do not depend on the threads.

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};
use rayon::prelude::*;

use super::Matmul;
use crate::linalg::simd::add_scaled;

/// The multiply-adds that make a task worth handing to another thread.
const GRAIN: usize = 1 << 19;

impl Matmul {
    /// A small c with long sums can only be shared out by splitting those.
    fn parts(&self) -> usize {
        let [batch, rows, columns, terms] = self.sizes;
        let size = batch.saturating_mul(rows).saturating_mul(columns).max(1);
        (terms / 1024).min(size.saturating_mul(terms) / GRAIN).min((1 << 21) / size).clamp(1, 64)
    }

    pub fn cpu_workspace(&self) -> usize {
        (self.parts() - 1) * self.sizes[..3].iter().product::<usize>()
    }

    pub fn run(&self, operands: [&[f64]; 2], c: &mut [f64], workspace: &mut [f64]) {
        let [_, rows, columns, terms] = self.sizes;
        let [a, b] = self.ordered(operands);
        if a.is_empty() || b.is_empty() {
            return c.fill(0.0);
        }
        let share = terms.div_ceil(self.parts());
        let by_columns = self.by_columns();
        let size = c.len();
        let partials = rayon::iter::once(&mut *c).chain(workspace.par_chunks_mut(size));
        partials.enumerate().for_each(|(part, c)| {
            let members =
                c.par_chunks_mut(rows * columns).with_min_len(GRAIN / (rows * columns * share + 256));
            members.enumerate().for_each(|(member, c)| {
                let a = view(&a[member * self.strides[0][0]..], [rows, terms], by_columns[0]);
                let b = view(&b[member * self.strides[1][0]..], [terms, columns], by_columns[1]);
                let first = part * share;
                let count = share.min(terms - part * share);
                multiply(
                    a.subcols(first, count),
                    b.subrows(first, count),
                    MatMut::from_row_major_slice_mut(c, rows, columns),
                );
            });
        });
        workspace.chunks(size).for_each(|partial| add_scaled(c, 1.0, partial));
    }
}

fn view(data: &[f64], [rows, columns]: [usize; 2], by_columns: bool) -> MatRef<'_, f64> {
    if by_columns {
        MatRef::from_column_major_slice(&data[..rows * columns], rows, columns)
    } else {
        MatRef::from_row_major_slice(&data[..rows * columns], rows, columns)
    }
}

/// c = ab, halving c's longer side until the pieces are small.
fn multiply(a: MatRef<f64>, b: MatRef<f64>, c: MatMut<f64>) {
    let (rows, columns) = c.shape();
    if rows.max(columns) <= 256 || rows * columns * a.ncols() <= 2 * GRAIN {
        matmul(c, Accum::Replace, a, b, 1.0, Par::Seq);
    } else if columns > rows {
        multiply(b.transpose(), a.transpose(), c.transpose_mut());
    } else {
        let middle = (rows / 2).next_multiple_of(16);
        let (a_top, a_bottom) = a.split_at_row(middle);
        let (top, bottom) = c.split_at_row_mut(middle);
        rayon::join(|| multiply(a_top, b, top), || multiply(a_bottom, b, bottom));
    }
}
