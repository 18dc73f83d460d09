//! The root G of the covariance, V = GGᵀ, that is triangular in the model's coefficients, as mgcv's is.

use std::ops::Range;

use faer::{Accum, Mat, MatMut, MatRef, Par, linalg::matmul::matmul};
use rayon::prelude::*;

use crate::linalg::{
    products::{reach, strips},
    triangles,
};

/// G in the working coefficients, which `rotation` takes to the model's. There V may be too nearly singular to factor. So it is
/// factored as it is, and each block of the rotation then has only its own square to make triangular again.
pub fn triangular_root(covariance: MatRef<f64>, rotation: MatRef<f64>) -> Option<Mat<f64>> {
    let p = covariance.nrows();
    let factored = || {
        let mut reversed = Mat::zeros(p, p);
        reversed.copy_from_triangular_lower(covariance.transpose().reverse_rows_and_cols());
        triangles::factor(reversed.as_mut()).ok()?;
        (0..p).for_each(|j| reversed.col_as_slice_mut(j)[..j].fill(0.0));
        Some(reversed)
    };
    let (reversed, (mut root, blocks)) =
        rayon::join(factored, || (Mat::zeros(p, p), diagonal_blocks(rotation)));
    let upper = reversed.as_ref()?.reverse_rows_and_cols();
    let fill = |(strip, [rows, own]): (MatMut<f64>, &[Range<usize>; 2])| {
        let (mut strip, plain) = (strip.get_mut(..own.end, ..), upper.get(..own.end, own.clone()));
        if own.len() == 1 {
            return strip.copy_from(plain);
        }
        let turned = rotation.get(rows.clone(), own.clone()) * upper.get(own.clone(), own.clone());
        let turn = turned.transpose().reverse_cols().qr().compute_Q();
        matmul(strip, Accum::Replace, plain, turn.as_ref().reverse_cols(), 1.0, Par::Seq);
    };
    (strips(root.as_mut(), blocks.iter().map(|[_, own]| own.len())), &blocks).into_par_iter().for_each(fill);
    Some(root)
}

/// The rows and the columns of the least blocks along a diagonal that hold all of a matrix's non-zeros.
fn diagonal_blocks(matrix: MatRef<f64>) -> Vec<[Range<usize>; 2]> {
    let mut blocks = Vec::<[Range<usize>; 2]>::new();
    for column in 0..matrix.ncols() {
        let (mut rows, mut first) = (reach(matrix, column), column);
        while let Some([earlier, columns]) = blocks.pop_if(|[earlier, _]| earlier.end > rows.start) {
            (rows, first) = (earlier.start.min(rows.start)..earlier.end.max(rows.end), columns.start);
        }
        blocks.push([rows, first..column + 1]);
    }
    blocks
}
