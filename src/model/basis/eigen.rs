//! The leading eigenpairs of a symmetric operator, by subspace iteration.
//!
//! A thin plate's eigenvalues fall fast, so few steps are needed. Unlike Lanczos's method, this finds both of a
//! repeated pair, which points on a grid have.

use faer::{
    Col, Conj, Mat, MatRef, Par, Side,
    dyn_stack::{MemBuffer, MemStack},
    linalg::householder::{
        apply_block_householder_sequence_on_the_left_in_place_scratch as scratch_to_reflect,
        apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
    },
    unzip, zip,
};
use rayon::prelude::*;

use super::sample::Twister;
use crate::linalg::products::{even_strips, tall_times, times};

/// The `count` eigenpairs whose values are largest in size, in decreasing order of signed value.
pub fn leading(
    size: usize,
    count: usize,
    apply: impl Fn(&Mat<f64>) -> Mat<f64>,
) -> Option<(Col<f64>, Mat<f64>)> {
    let width = size.min(2 * count + 10);
    let mut twister = Twister::new();
    let mut images = Mat::from_fn(size, width, |_, _| f64::from(twister.word().cast_signed()));
    for _ in 0..200 {
        let frame = orthonormal(&images);
        let applied = apply(&frame);
        let small = times(frame.transpose(), applied.as_ref()).self_adjoint_eigen(Side::Lower).ok()?;
        let values = small.S().column_vector();
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs()));
        let (largest, smallest) = (values[order[0]].abs(), values[order[width - 1]]);
        let rounding = 1e-13 * largest;
        order[..count].sort_by(|&a, &b| values[b].total_cmp(&values[a]));
        let turn = Mat::from_fn(width, width, |i, j| small.U()[(i, order[j])]);
        let values = Col::from_fn(count, |j| values[order[j]]);
        let vectors = tall_times(frame.as_ref(), turn.as_ref());
        images = tall_times(applied.as_ref(), turn.as_ref());
        if (0..count).all(|j| {
            (images.col(j) - vectors.col(j) * values[j]).norm_l2() <= 1e-10 * values[j].abs() + rounding
        }) {
            return Some((values, vectors.subcols(0, count).to_owned()));
        }
        // Chebyshev's quadratic on the unwanted values, unless rounding along the first vector would swamp the last. They lie
        // between 0 and the smallest, since a radial function's matrix has at most a few values of the other sign.
        if largest < 1e7 * smallest.abs() {
            let squared = apply(&images);
            zip!(&mut images, &squared, &vectors).for_each(|unzip!(image, squared, vector)| {
                *image = squared - smallest * (*image - 0.125 * smallest * vector)
            });
        }
    }
    None
}

/// The same for a matrix, of which `fill` writes the column with a given number.
pub fn leading_of_matrix(
    size: usize,
    count: usize,
    fill: impl Fn(usize, &mut [f64]) + Sync,
) -> Option<(Col<f64>, Mat<f64>)> {
    let mut matrix = vec![0.0; size * size];
    matrix.par_chunks_mut(size).enumerate().for_each(|(j, column)| fill(j, column));
    let matrix = MatRef::from_column_major_slice(&matrix, size, size);
    leading(size, count, |weights| tall_times(matrix, weights.as_ref()))
}

/// The Q of a tall matrix's thin QR factorisation, with its columns shared among threads.
fn orthonormal(tall: &Mat<f64>) -> Mat<f64> {
    const COLUMNS: usize = 32;
    let (factors, mut frame) = (tall.qr(), Mat::identity(tall.nrows(), tall.ncols()));
    let (basis, coefficients) = (factors.Q_basis(), factors.Q_coeff());
    even_strips(frame.as_mut(), COLUMNS).into_par_iter().for_each(|strip| {
        let mut scratch =
            MemBuffer::new(scratch_to_reflect::<f64>(tall.nrows(), coefficients.nrows(), COLUMNS));
        reflect(basis, coefficients, Conj::No, strip, Par::Seq, MemStack::new(&mut scratch));
    });
    frame
}
