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
    linalg::zip::Diag,
    unzip, zip,
};
use rayon::prelude::*;

use super::posterior::{Mode, Posterior, Sums};
use crate::{
    linalg::{
        products::{GRAIN, reach, times, transposed},
        triangles,
    },
    model::WorkingBasis,
    util::parallel,
};

/// The variance of a weak prior on each ρ. G still moves where the criterion is level, so its part needs one.
const PRIOR: f64 = 10.0;

/// All that the allowance rests on. It needs no [`Posterior`], and so can be found beside that.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    basis: &'a WorkingBasis,
    beta: &'a [f64],
    rho: &'a [f64],
    inverse: MatRef<'a, f64>,
    /// XᵀWX, if there are effects outside the design.
    gram: Option<MatRef<'a, f64>>,
}

pub struct Allowance {
    /// Gᵀ, in the working coefficients.
    factor: Mat<f64>,
    /// What the moves of the estimate add, at a scale of 1, and what those of G add.
    of_estimate: Added,
    of_factor: Added,
}

/// Something that is added to the covariance of z, and the degrees of freedom that it adds.
struct Added {
    /// Its lower triangle, but for any leading rows and columns of zeros.
    lower: Mat<f64>,
    edf: f64,
}

impl Added {
    fn new(lower: Mat<f64>, gram: &Mat<f64>) -> Self {
        let first = gram.nrows() - lower.nrows();
        let gram = gram.get(first.., first..);
        let of_column = |j: usize| {
            2.0 * (lower.get(j.., j).transpose() * gram.get(j.., j)) - lower[(j, j)] * gram[(j, j)]
        };
        Self { edf: (0..lower.ncols()).map(of_column).sum(), lower }
    }

    /// An element of the whole, which has p rows.
    fn at(&self, i: usize, j: usize, p: usize) -> f64 {
        let first = p - self.lower.nrows();
        i.min(j).checked_sub(first).map_or(0.0, |column| self.lower[(i.max(j) - first, column)])
    }
}

impl Allowance {
    /// The effective degrees of freedom, for the AIC. `None` if the allowance is not finite.
    pub fn edf(&self, posterior: &Posterior) -> Option<f64> {
        if self.factor.nrows() == 0 {
            return Some(posterior.edf_total);
        }
        let added = self.of_estimate.edf / posterior.scale + self.of_factor.edf;
        // No more is added than the reference degrees of freedom add.
        let most = posterior.reference_dfs().iter().sum::<f64>() - posterior.edf(0..posterior.beta.len());
        added.is_finite().then(|| posterior.edf_total + added.min(most))
    }

    /// What it adds to the covariance of the working coefficients, over the scale.
    pub fn covariance(&self, scale: f64) -> Mat<f64> {
        let Self { factor, of_estimate, of_factor } = self;
        let p = factor.nrows();
        let entry = |i, j| of_estimate.at(i, j, p) / scale + of_factor.at(i, j, p);
        factor.transpose() * Mat::from_fn(p, p, entry) * factor
    }
}

impl<'a> Choice<'a> {
    pub fn new(mode: &Mode<'a>, sums: &Sums<'a>) -> Self {
        let (beta, gram) = (&mode.beta[..sums.gram.nrows()], (!sums.effects.is_empty()).then_some(sums.gram));
        Self { basis: mode.basis, beta, rho: mode.rho, inverse: sums.inverse, gram }
    }

    /// About the operations that its allowance takes.
    pub fn cost(self) -> f64 {
        self.rho.len() as f64 * (self.beta.len() as f64).powi(3)
    }

    /// `spread` gives the covariance of the logarithms of the design's smoothing parameters.
    pub fn allowance(self, spread: impl FnOnce() -> Mat<f64> + Send) -> Option<Allowance> {
        let Self { basis, beta, rho, .. } = self;
        if rho.is_empty() {
            let [of_estimate, of_factor] = [(); 2].map(|()| Added { lower: Mat::new(), edf: 0.0 });
            return Some(Allowance { factor: Mat::zeros(0, beta.len()), of_estimate, of_factor });
        }
        // A column for each row of the penalties' roots, times √λ and then G.
        let scales = Vec::from_iter(basis.owners.iter().map(|&j| (0.5 * rho[j]).exp()));
        let roots = || transposed(basis.roots.as_ref()) * ColRef::from_slice(&scales).as_diagonal();
        let (factor, (roots, eigen)) =
            rayon::join(|| self.transposed_factor(), || (roots(), spread().self_adjoint_eigen(Side::Lower)));
        let (factor, eigen) = (factor?, eigen.ok()?);
        let (plain, roots) = (&roots, times(factor.as_ref(), roots.as_ref()));
        let variance = |a: usize| eigen.S()[a].max(0.0);

        let of_estimate = || {
            let pulls = plain.transpose() * ColRef::from_slice(beta);
            let share = |i: usize, a: usize| pulls[i] * eigen.U()[(basis.owners[i], a)] * variance(a).sqrt();
            let moves = &roots * Mat::from_fn(roots.ncols(), rho.len(), share);
            &moves * moves.transpose()
        };
        let of_factor = || {
            // With a triangular root of ρ's covariance, each direction leaves the earlier penalties alone, and so G's earlier columns.
            let penalties = Vec::from_iter(basis.owners.chunk_by(|a, b| a == b));
            let damped = Mat::from_fn(rho.len(), penalties.len(), |a, place| {
                eigen.U()[(penalties[place][0], a)] * (variance(a) / (1.0 + variance(a) / PRIOR)).sqrt()
            });
            let directions = damped.qr().thin_R().to_owned();
            let square = |a: usize| {
                let each = penalties.iter().enumerate().skip(a);
                let weights =
                    Vec::from_iter(each.flat_map(|(place, rows)| vec![directions[(a, place)]; rows.len()]));
                turn_squared(roots.get(.., roots.ncols() - weights.len()..), &weights)
            };
            // Each square is a corner of those before it.
            let add = |mut sum: Mat<f64>, own: Mat<f64>| {
                let first = sum.nrows() - own.nrows();
                zip!(sum.get_mut(first.., first..), &own)
                    .for_each_triangular_lower(Diag::Include, |unzip!(sum, own)| *sum += *own);
                sum
            };
            parallel::reduce(
                0..directions.nrows(),
                1,
                &|own| own.map(square).reduce(add).unwrap_or_else(Mat::new),
                &add,
            )
        };
        let others = || {
            let (gram, lower) = rayon::join(|| self.whitened_gram(&factor, &roots), of_estimate);
            (Added::new(lower, &gram), gram)
        };
        let (of_factor, (of_estimate, gram)) = rayon::join(of_factor, others);
        Some(Allowance { factor, of_estimate, of_factor: Added::new(of_factor, &gram) })
    }

    /// The lower triangle of GᵀXᵀWXG. With no effects outside the design, GᵀHG is the identity, and GᵀSG the square of the `roots`.
    fn whitened_gram(self, factor: &Mat<f64>, roots: &Mat<f64>) -> Mat<f64> {
        if let Some(gram) = self.gram {
            return factor * gram * factor.transpose();
        }
        let (mut gram, full) = (Mat::identity(roots.nrows(), roots.nrows()), Rectangular);
        matmul(&mut gram, TriangularLower, Accum::Add, roots, full, roots.transpose(), full, -1.0, Par::Seq);
        gram
    }

    /// Gᵀ, in the working coefficients. It is triangular in the model's, as mgcv's is. There V itself may be too nearly singular to
    /// factor. So it is factored as it is, and each block of the rotation then has only its own square to make triangular again.
    fn transposed_factor(self) -> Option<Mat<f64>> {
        let (rotation, p) = (self.basis.rotation.as_ref(), self.beta.len());
        let factored = || {
            let mut reversed = Mat::zeros(p, p);
            reversed.copy_from_triangular_lower(self.inverse.transpose().reverse_rows_and_cols());
            triangles::factor(reversed.as_mut()).ok()?;
            (0..p).for_each(|j| reversed.col_as_slice_mut(j)[..j].fill(0.0));
            Some(reversed)
        };
        let (reversed, blocks) = rayon::join(factored, || diagonal_blocks(rotation));
        let reversed = reversed?;
        let upper = reversed.reverse_rows_and_cols();
        let strip = |[rows, own]: &[Range<usize>; 2]| {
            let strip = upper.get(..own.end, own.clone());
            if own.len() == 1 {
                return strip.transpose().to_owned();
            }
            let turned = rotation.get(rows.clone(), own.clone()) * upper.get(own.clone(), own.clone());
            let turn = turned.transpose().reverse_cols().qr().compute_Q();
            turn.as_ref().reverse_cols().transpose() * strip.transpose()
        };
        // Small strips are not worth sharing: a thread that waits for one takes up a far longer job meanwhile.
        let work: usize = blocks.iter().map(|[_, own]| own.len().pow(2) * own.end).sum();
        let each = blocks.par_iter().with_min_len(if work < GRAIN { blocks.len() } else { 1 });
        let mut factor = Mat::zeros(p, p);
        for ([_, own], strip) in blocks.iter().zip(each.map(strip).collect::<Vec<_>>()) {
            factor.get_mut(own.clone(), ..own.end).copy_from(strip);
        }
        Some(factor)
    }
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
