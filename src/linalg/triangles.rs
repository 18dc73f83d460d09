//! Cholesky factors, solves and inverses, shared among threads. How the work is split follows the sizes alone, and so do the bits.

use faer::{
    Accum, MatMut, MatRef, Par,
    dyn_stack::{MemBuffer, MemStack},
    linalg::{
        cholesky::llt::{
            factor::{LltError, cholesky_in_place, cholesky_in_place_scratch},
            inverse,
        },
        matmul::{
            matmul,
            triangular::{self, BlockStructure},
        },
        triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place},
    },
};
use rayon::prelude::*;

use super::products::even_strips;

/// A matrix of up to so many rows is one thread's.
const WHOLE: usize = 384;

fn half(size: usize) -> usize {
    (size / 2).next_multiple_of(16)
}

/// Solves in place, halving the columns until the pieces are small.
pub fn substitute(matrix: MatRef<f64>, upper: bool, right: MatMut<f64>) {
    let (rows, columns) = right.shape();
    if columns > 128 && rows * rows * columns > 1 << 20 {
        let (left, right) = right.split_at_col_mut(half(columns));
        rayon::join(|| substitute(matrix, upper, left), || substitute(matrix, upper, right));
    } else if upper {
        solve_upper_triangular_in_place(matrix, right, Par::Seq);
    } else {
        solve_lower_triangular_in_place(matrix, right, Par::Seq);
    }
}

/// Takes `left` `right`ᵀ from a matrix.
fn subtract(from: MatMut<f64>, left: MatRef<f64>, right: MatRef<f64>) {
    let (rows, columns) = from.shape();
    if rows.max(columns) <= WHOLE {
        matmul(from, Accum::Add, left, right.transpose(), -1.0, Par::Seq);
    } else if rows < columns {
        subtract(from.transpose_mut(), right, left);
    } else {
        let ((top, bottom), (upper, lower)) =
            (from.split_at_row_mut(half(rows)), left.split_at_row(half(rows)));
        rayon::join(|| subtract(top, upper, right), || subtract(bottom, lower, right));
    }
}

/// Takes `root` `root`ᵀ from a lower triangle.
fn subtract_square(from: MatMut<f64>, root: MatRef<f64>) {
    let (size, full) = (from.nrows(), BlockStructure::Rectangular);
    if size <= WHOLE {
        let lower = BlockStructure::TriangularLower;
        return triangular::matmul(
            from,
            lower,
            Accum::Add,
            root,
            full,
            root.transpose(),
            full,
            -1.0,
            Par::Seq,
        );
    }
    let (first, _, between, second) = from.split_at_mut(half(size), half(size));
    let (top, bottom) = root.split_at_row(half(size));
    rayon::join(
        || subtract(between, bottom, top),
        || rayon::join(|| subtract_square(first, top), || subtract_square(second, bottom)),
    );
}

/// Turns a lower triangle into its Cholesky factor, or else returns the first pivot that is not positive.
pub fn factor(matrix: MatMut<f64>) -> Result<(), usize> {
    let size = matrix.nrows();
    if size <= WHOLE {
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
        return cholesky_in_place(
            matrix,
            Default::default(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        )
        .map(drop)
        .map_err(|LltError::NonPositivePivot { index }| index);
    }
    let (mut first, _, mut between, mut second) = matrix.split_at_mut(half(size), half(size));
    factor(first.as_mut())?;
    substitute(first.as_ref(), false, between.as_mut().transpose_mut());
    subtract_square(second.as_mut(), between.as_ref());
    factor(second).map_err(|pivot| half(size) + pivot)
}

/// Writes the lower triangle of (LLᵀ)⁻¹.
pub fn invert(lower: MatRef<f64>, result: MatMut<f64>) {
    const COLUMNS: usize = 128;
    let size = lower.nrows();
    if size <= WHOLE {
        let mut scratch = MemBuffer::new(inverse::inverse_scratch::<f64>(size, Par::Seq));
        return inverse::inverse(result, lower, Par::Seq, MemStack::new(&mut scratch));
    }
    // From its diagonal down, a strip depends on the factor from there on alone. The longest go first.
    (0..).step_by(COLUMNS).zip(even_strips(result, COLUMNS)).par_bridge().for_each(|(first, strip)| {
        let (lower, mut strip) = (lower.get(first.., first..), strip.get_mut(first.., ..));
        let mut columns = faer::Mat::identity(strip.nrows(), strip.ncols());
        substitute(lower, false, columns.as_mut());
        substitute(lower.transpose(), true, columns.as_mut());
        strip.copy_from(columns);
    });
}

#[cfg(test)]
mod tests {
    use faer::Mat;

    use super::*;

    #[test]
    fn a_matrix_in_parts_is_factored_and_inverted() {
        let size = 4 * WHOLE + 37;
        let matrix =
            Mat::from_fn(size, size, |i, j| 0.9f64.powi(i.abs_diff(j) as i32) + 1.0 / (1 + i + j) as f64);
        let (mut lower, mut inverse) = (matrix.clone(), Mat::zeros(size, size));
        factor(lower.as_mut()).unwrap();
        invert(lower.as_ref(), inverse.as_mut());
        let inverse = Mat::from_fn(size, size, |i, j| inverse[(i.max(j), i.min(j))]);
        assert!((inverse * &matrix - Mat::<f64>::identity(size, size)).norm_max() < 1e-11);

        let mut spoiled = matrix;
        spoiled[(1300, 1300)] = -1.0;
        assert_eq!(factor(spoiled.as_mut()), Err(1300));
    }
}
