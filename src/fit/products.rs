//! The host's products with maps and rotations, which are mostly zeros outside a block for each term.

use faer::{Accum, Mat, MatRef, Par, linalg::matmul::matmul};
use rayon::prelude::*;

/// The columns that are multiplied together. The split follows the shapes alone, and so do the bits.
const STRIP: usize = 32;

/// The multiply-adds that are worth waking another thread for.
const GRAIN: usize = 1 << 20;

/// `matrix` × `blocks`. Each strip of the latter's columns counts only from its first non-zero row to its last.
pub(super) fn times(matrix: MatRef<f64>, blocks: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(matrix.nrows(), blocks.ncols());
    let (mut rest, mut strips) = (product.as_mut(), Vec::new());
    for first in (0..blocks.ncols()).step_by(STRIP) {
        let (width, strip) = (STRIP.min(rest.ncols()), blocks.subcols(first, STRIP.min(rest.ncols())));
        let (own, after) = rest.split_at_col_mut(width);
        strips.push((own, strip));
        rest = after;
    }
    let least = GRAIN.div_ceil(STRIP * (matrix.nrows() * matrix.ncols()).max(1));
    strips.into_par_iter().with_min_len(least).for_each(|(product, strip)| {
        let is_used = |&row: &usize| strip.row(row).iter().any(|&value| value != 0.0);
        if let Some((first, last)) = (0..strip.nrows()).find(is_used).zip((0..strip.nrows()).rfind(is_used)) {
            let (left, right) = (matrix.get(.., first..last + 1), strip.get(first..last + 1, ..));
            matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
        }
    });
    product
}

/// `blocks`ᵀ × `symmetric` × `blocks`.
pub(super) fn sandwich(symmetric: MatRef<f64>, blocks: MatRef<f64>) -> Mat<f64> {
    times(times(symmetric, blocks).transpose(), blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_zeros_changes_no_product() {
        for (rows, columns) in [(0, 0), (1, 1), (40, 33), (150, 131)] {
            let full = Mat::from_fn(rows, rows, |i, j| ((i * j + i + j) as f64).sin());
            let is_set = |i: usize, j: usize| i / 20 == j / 17 && !(32..64).contains(&j);
            let blocks =
                Mat::from_fn(rows, columns, |i, j| f64::from(is_set(i, j)) * ((i + 3 * j) as f64).cos());
            let want = blocks.transpose() * &full * &blocks;
            assert!((sandwich(full.as_ref(), blocks.as_ref()) - want).norm_max() < 1e-12);
        }
    }
}
