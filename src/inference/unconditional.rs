//! Allows for the choice of the smoothing parameters, in the covariance and in the AIC (Wood, Pya and Säfken 2016, JASA 111, 1548–1563).
//!
//! With V = GGᵀ and G upper triangular, β is its estimate plus Gz. Both of those move with ρ, and each move adds to the covariance.

use faer::{ColRef, Mat, MatRef, Side};

use super::posterior::Posterior;

/// The variance of a weak prior on each ρ. G still moves where the criterion is level, so its part needs one.
const PRIOR: f64 = 10.0;

pub struct Allowance {
    /// What it adds to the covariance of the working coefficients, over the scale.
    pub covariance: Mat<f64>,
    /// The effective degrees of freedom, for the AIC.
    pub edf: f64,
}

/// About the operations that it takes.
pub fn cost(posterior: &Posterior) -> f64 {
    posterior.mode.rho.len() as f64 * (posterior.beta.len() as f64).powi(3)
}

/// `spread` is the covariance of the logarithms of the design's smoothing parameters.
pub fn allowance(posterior: &Posterior, spread: MatRef<f64>) -> Option<Allowance> {
    let (basis, p, m) = (posterior.mode.basis, posterior.beta.len(), spread.nrows());
    if m == 0 {
        return Some(Allowance { covariance: Mat::zeros(p, p), edf: posterior.edf_total });
    }
    // The factor is triangular in the model's coefficients, as mgcv's is. There V itself may be too nearly singular to factor.
    let lower = posterior.inverse.llt(Side::Lower).ok()?.L().to_owned();
    let turn = (&basis.rotation * &lower).as_ref().reverse_rows().transpose().qr().compute_Q();
    let factor = lower * turn.as_ref().reverse_cols();
    let (roots, pulls) = (&basis.roots * &factor, &basis.roots * ColRef::from_slice(posterior.beta));

    let eigen = spread.self_adjoint_eigen(Side::Lower).ok()?;
    let variance = |a: usize| eigen.S()[a].max(0.0);
    let mut moves = Mat::zeros(p, m);
    let mut turns = vec![Mat::<f64>::zeros(p, p); m];
    let mut first = 0;
    for rows in basis.owners.chunk_by(|a, b| a == b) {
        let (j, own) = (rows[0], roots.subrows(first, rows.len()));
        let lambda = posterior.mode.rho[j].exp();
        let (slope, square) = (own.transpose() * pulls.subrows(first, rows.len()), own.transpose() * own);
        let half =
            Mat::from_fn(p, p, |i, l| square[(i, l)] * if i < l { 1.0 } else { 0.5 * f64::from(i == l) });
        for (a, turn) in turns.iter_mut().enumerate() {
            let share = lambda * eigen.U()[(j, a)];
            let mut column = moves.col_mut(a);
            column += &slope * (share * (variance(a) / posterior.scale).sqrt());
            *turn += &half * (share * (variance(a) / (1.0 + variance(a) / PRIOR)).sqrt());
        }
        first += rows.len();
    }
    let inner = turns.iter().fold(&moves * moves.transpose(), |sum, turn| sum + turn * turn.transpose());
    let covariance = &factor * inner * factor.transpose();
    let added: f64 = (0..p).map(|j| covariance.col(j).transpose() * posterior.gram.col(j)).sum();
    // No more is added than the reference degrees of freedom add.
    let most = posterior.reference_dfs().iter().sum::<f64>() - posterior.edf(0..p);
    covariance.is_all_finite().then(|| Allowance { covariance, edf: posterior.edf_total + added.min(most) })
}
