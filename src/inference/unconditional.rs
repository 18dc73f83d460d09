//! Allows for the choice of the smoothing parameters, in the covariance and in the AIC (Wood, Pya and Säfken 2016, JASA 111, 1548–1563).
//!
//! With V = GGᵀ and G upper triangular, β is its estimate plus Gz. Both of those move with ρ, and each move adds to the covariance.

use std::ops::Range;

use faer::{
    Accum, ColRef, Mat, MatRef, Par, Side,
    linalg::matmul::triangular::{
        BlockStructure::{Rectangular, TriangularLower, TriangularUpper},
        matmul,
    },
};
use rayon::prelude::*;

use super::posterior::Posterior;
use crate::linalg::products::{reach, times, transposed};

/// The variance of a weak prior on each ρ. G still moves where the criterion is level, so its part needs one.
const PRIOR: f64 = 10.0;

pub struct Allowance {
    /// Gᵀ, in the working coefficients.
    factor: Mat<f64>,
    /// The lower triangle of what the moves add to the covariance of z.
    inner: Mat<f64>,
    /// The effective degrees of freedom, for the AIC.
    pub edf: f64,
}

impl Allowance {
    /// What it adds to the covariance of the working coefficients, over the scale.
    pub fn covariance(&self) -> Mat<f64> {
        let Self { factor, inner, .. } = self;
        factor.transpose()
            * Mat::from_fn(inner.nrows(), inner.ncols(), |i, j| inner[(i.max(j), i.min(j))])
            * factor
    }
}

/// About the operations that it takes.
pub fn cost(posterior: &Posterior) -> f64 {
    posterior.mode.rho.len() as f64 * (posterior.beta.len() as f64).powi(3)
}

/// `spread` is the covariance of the logarithms of the design's smoothing parameters.
pub fn allowance(posterior: &Posterior, spread: MatRef<f64>) -> Option<Allowance> {
    let (basis, p, m) = (posterior.mode.basis, posterior.beta.len(), spread.nrows());
    if m == 0 {
        return Some(Allowance { factor: Mat::zeros(0, p), inner: Mat::new(), edf: posterior.edf_total });
    }
    let factor = transposed_factor(posterior)?;
    // A column for each row of the penalties' roots, times √λ and G.
    let roots = transposed(basis.roots.as_ref());
    let scales = Vec::from_iter(basis.owners.iter().map(|&j| (0.5 * posterior.mode.rho[j]).exp()));
    let roots = roots * ColRef::from_slice(&scales).as_diagonal();
    let (pulls, roots) =
        (roots.transpose() * ColRef::from_slice(posterior.beta), times(factor.as_ref(), roots.as_ref()));

    let eigen = spread.self_adjoint_eigen(Side::Lower).ok()?;
    let variance = |a: usize| eigen.S()[a].max(0.0);
    let shares = Mat::from_fn(roots.ncols(), m, |i, a| {
        pulls[i] * eigen.U()[(basis.owners[i], a)] * (variance(a) / posterior.scale).sqrt()
    });
    let moves = &roots * shares;
    let mut inner = &moves * moves.transpose();

    // With a triangular root of ρ's covariance, each direction leaves the earlier penalties alone, and so G's earlier columns.
    let penalties = Vec::from_iter(basis.owners.chunk_by(|a, b| a == b));
    let damped = Mat::from_fn(m, penalties.len(), |a, place| {
        eigen.U()[(penalties[place][0], a)] * (variance(a) / (1.0 + variance(a) / PRIOR)).sqrt()
    });
    let directions = damped.qr().thin_R().to_owned();
    let square = |a: usize| {
        let each = penalties.iter().enumerate().skip(a);
        let weights = Vec::from_iter(each.flat_map(|(place, rows)| vec![directions[(a, place)]; rows.len()]));
        turn_squared(roots.get(.., roots.ncols() - weights.len()..), &weights)
    };
    let (squares, gram) = rayon::join(
        || (0..directions.nrows()).into_par_iter().map(square).collect::<Vec<_>>(),
        || whitened_gram(posterior, &factor, &roots),
    );
    for own in squares {
        let mut corner = inner.get_mut(p - own.nrows().., p - own.nrows()..);
        corner += own;
    }
    let of_column =
        |j: usize| 2.0 * (inner.get(j.., j).transpose() * gram.get(j.., j)) - inner[(j, j)] * gram[(j, j)];
    let added: f64 = (0..p).map(of_column).sum();
    // No more is added than the reference degrees of freedom add.
    let most = posterior.reference_dfs.iter().sum::<f64>() - posterior.edf(0..p);
    added.is_finite().then(|| Allowance { factor, inner, edf: posterior.edf_total + added.min(most) })
}

/// The lower triangle of GᵀXᵀWXG. With no effects outside the design, GᵀHG is the identity, and GᵀSG the square of the `roots`.
fn whitened_gram(posterior: &Posterior, factor: &Mat<f64>, roots: &Mat<f64>) -> Mat<f64> {
    if !posterior.effects.is_empty() {
        return factor * posterior.gram * factor.transpose();
    }
    let (mut gram, full) = (Mat::identity(roots.nrows(), roots.nrows()), Rectangular);
    matmul(&mut gram, TriangularLower, Accum::Add, roots, full, roots.transpose(), full, -1.0, Par::Seq);
    gram
}

/// Gᵀ, in the working coefficients. It is triangular in the model's, as mgcv's is. There V itself may be too nearly singular to
/// factor. So it is factored as it is, and each block of the rotation then has only its own square to make triangular again.
fn transposed_factor(posterior: &Posterior) -> Option<Mat<f64>> {
    let rotation = posterior.mode.basis.rotation.as_ref();
    let reversed = posterior.inverse.reverse_rows_and_cols().llt(Side::Lower).ok()?;
    let mut factor = reversed.L().reverse_rows_and_cols().transpose().to_owned();
    for [rows, own] in diagonal_blocks(rotation).into_iter().filter(|[_, own]| own.len() > 1) {
        let turned = factor.get(own.clone(), own.clone()) * rotation.get(rows, own.clone()).transpose();
        let turn = turned.as_ref().reverse_cols().qr().compute_Q();
        let mut strip = factor.get_mut(own.clone(), ..own.end);
        let product = turn.as_ref().reverse_cols().transpose() * &strip;
        strip.copy_from(product);
    }
    Some(factor)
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

/// The lower triangle of TTᵀ without its leading zeros, where T is the upper triangle of `roots` diag(`weights`) `roots`ᵀ, with half
/// its diagonal.
fn turn_squared(roots: MatRef<f64>, weights: &[f64]) -> Mat<f64> {
    let first = (0..roots.ncols()).map(|j| reach(roots, j).start).min().unwrap_or(roots.nrows());
    let roots = roots.get(first.., ..);
    let weighted = roots * ColRef::from_slice(weights).as_diagonal();
    let [mut turn, mut square] = [(); 2].map(|()| Mat::zeros(roots.nrows(), roots.nrows()));
    let (full, upper, lower) = (Rectangular, TriangularUpper, TriangularLower);
    matmul(&mut turn, upper, Accum::Replace, weighted, full, roots.transpose(), full, 1.0, Par::Seq);
    (0..turn.nrows()).for_each(|j| turn[(j, j)] *= 0.5);
    matmul(&mut square, lower, Accum::Replace, &turn, upper, turn.transpose(), lower, 1.0, Par::Seq);
    square
}
