//! Allows for the choice of the smoothing parameters, in the covariance and in the AIC (Wood, Pya and Säfken 2016, JASA 111, 1548–1563).
//!
//! With V = GGᵀ and G upper triangular, β is its estimate plus Gz. Both of those move with ρ, and each move adds to the covariance.

mod root;
mod turns;

use faer::{ColRef, Mat, MatRef, Side};
use root::triangular_root;
use turns::Turns;

use super::posterior::{Mode, Posterior, Sums};
use crate::model::WorkingBasis;

/// The variance of a weak prior on each ρ. G still moves where the criterion is level, so its part needs one.
const PRIOR: f64 = 10.0;

/// All that the allowance rests on. It needs no [`Posterior`], and so can be found beside that.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    basis: &'a WorkingBasis,
    beta: &'a [f64],
    rho: &'a [f64],
    inverse: MatRef<'a, f64>,
}

pub struct Allowance {
    /// G, in the working coefficients.
    root: Mat<f64>,
    /// The moves of the estimate in z, at a scale of 1, with a column for each axis of ρ's covariance.
    moves: Mat<f64>,
    turns: Turns,
    /// The degrees of freedom that each of those two adds.
    of_moves: f64,
    of_turns: f64,
}

impl Allowance {
    /// The effective degrees of freedom for the AIC, of a fit with no effects outside its design. `None` if the allowance is not finite.
    pub fn edf(&self, posterior: &Posterior) -> Option<f64> {
        if self.root.ncols() == 0 {
            return Some(posterior.edf_total);
        }
        let added = self.of_moves / posterior.scale + self.of_turns;
        // No more is added than the reference degrees of freedom add.
        let most = posterior.reference_dfs().iter().sum::<f64>() - posterior.edf(0..posterior.beta.len());
        added.is_finite().then(|| posterior.edf_total + added.min(most))
    }

    /// What it adds to the covariance of the working coefficients, over the scale.
    pub fn covariance(&self, scale: f64) -> Mat<f64> {
        let Self { root, moves, turns, .. } = self;
        root * (moves * moves.transpose() / scale + turns.covariance()) * root.transpose()
    }
}

impl<'a> Choice<'a> {
    pub fn new(mode: &Mode<'a>, sums: &Sums<'a>) -> Self {
        Self {
            basis: mode.basis,
            beta: &mode.beta[..sums.gram.nrows()],
            rho: mode.rho,
            inverse: sums.inverse,
        }
    }

    /// About the operations that its allowance takes, but for the [covariance](Allowance::covariance).
    pub fn cost(self) -> f64 {
        let [m, p] = [self.rho.len(), self.beta.len()].map(|count| count as f64);
        if self.rho.is_empty() { 0.0 } else { p * p * (p + m * m / 6.0) }
    }

    /// `spread` gives the covariance of the logarithms of the design's smoothing parameters.
    pub fn allowance<'s>(self, spread: impl FnOnce() -> MatRef<'s, f64> + Send) -> Option<Allowance> {
        let Self { basis, beta, rho, inverse } = self;
        if rho.is_empty() {
            let turns = Turns { roots: Mat::new(), penalties: Vec::new(), spread_root: Mat::new() };
            let root = Mat::zeros(beta.len(), 0);
            return Some(Allowance { root, moves: Mat::new(), turns, of_moves: 0.0, of_turns: 0.0 });
        }
        let (root, eigen) = rayon::join(
            || triangular_root(inverse, basis.rotation.as_ref()),
            || spread().self_adjoint_eigen(Side::Lower).ok(),
        );
        let (root, eigen) = (root?, eigen?);
        let roots = basis.scaled_roots_times(rho, root.as_ref());
        let variance = |a: usize| eigen.S()[a].max(0.0);

        let penalties = Vec::from_iter(basis.owners.chunk_by(|a, b| a == b).scan(0, |end, rows| {
            *end += rows.len();
            Some(*end - rows.len()..*end)
        }));
        let spread_root = Mat::from_fn(rho.len(), penalties.len(), |a, j| {
            eigen.U()[(basis.owners[penalties[j].start], a)]
                * (variance(a) / (1.0 + variance(a) / PRIOR)).sqrt()
        });
        let turns = Turns { roots, penalties, spread_root };

        let find_moves = || {
            let (roots, pulls) =
                (&turns.roots, basis.scaled_roots_times(rho, ColRef::from_slice(beta).as_mat()));
            let share =
                |i: usize, a: usize| pulls[(i, 0)] * eigen.U()[(basis.owners[i], a)] * variance(a).sqrt();
            let moves = roots.transpose() * Mat::from_fn(roots.nrows(), rho.len(), share);
            // GᵀHG is the identity, and GᵀSG the square of the roots.
            (moves.squared_norm_l2() - (roots * &moves).squared_norm_l2(), moves)
        };
        let (of_turns, (of_moves, moves)) = rayon::join(|| turns.edf(), find_moves);
        Some(Allowance { root, moves, turns, of_moves, of_turns })
    }
}
