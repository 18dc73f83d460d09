//! The tests that a term is zero. Wood (2013) gives one for terms with an unpenalised part, in Biometrika 100,
//! 221–228, and one for the others, in 1005–1010.

use std::ops::Range;

use faer::{ColRef, Mat, MatRef, Side, linalg::solvers::Solve};

use super::posterior::Posterior;
use crate::{
    linalg::products::select,
    stats::{tail, weighted_tail},
};

/// What a test finds.
pub struct Verdict {
    pub reference_df: f64,
    /// χ² if the scale is known, and F if not.
    pub statistic: f64,
    pub p: f64,
}

impl Verdict {
    pub fn new(rank: f64, chi_squared: f64, p: f64, residual_df: Option<f64>) -> Self {
        Self {
            reference_df: rank,
            statistic: if residual_df.is_some() { chi_squared / rank } else { chi_squared },
            p,
        }
    }
}

/// The test of a term with an unpenalised part, from that term's blocks.
pub fn smooth_test(
    beta: &[f64],
    gram: MatRef<f64>,
    covariance: MatRef<f64>,
    rank: f64,
    residual_df: Option<f64>,
) -> Option<Verdict> {
    let size = beta.len();
    let gram_eigen = gram.self_adjoint_eigen(Side::Lower).ok()?;
    let root = Mat::from_fn(size, size, |i, j| gram_eigen.S()[i].max(0.0).sqrt() * gram_eigen.U()[(j, i)]);
    let eigen = (&root * covariance * root.transpose()).self_adjoint_eigen(Side::Lower).ok()?;
    let values = eigen.S().column_vector();
    let parts = eigen.U().transpose() * (&root * ColRef::from_slice(beta));
    let sound = (0..size).rev().take_while(|&i| values[i] > f64::EPSILON.powf(0.9) * values[size - 1]);
    let z: Vec<f64> = sound.map(|i| parts[i] / values[i].sqrt()).collect();

    let rank = rank.max(1.0).min(z.len() as f64);
    let integer_rank = rank as usize;
    let fraction = rank.fract();
    let last = *z.get(integer_rank.checked_sub(1)?)?;
    let next = z.get(integer_rank).copied().unwrap_or(0.0);
    let sum = z[..integer_rank].iter().map(|z| z * z).sum::<f64>() + fraction * next * next;
    let cross = (2.0 * fraction * (1.0 - fraction)).sqrt() * last * next;
    let p = if fraction == 0.0 {
        tail(sum, rank, residual_df)
    } else {
        let [larger, smaller] =
            [1.0, -1.0].map(|sign| (0.5 * (1.0 + fraction + sign * (1.0 - fraction * fraction).sqrt()), 1.0));
        let terms = [(1.0, integer_rank as f64 - 1.0), larger, smaller];
        let tail = |q: f64| weighted_tail(q, &terms[usize::from(integer_rank == 1)..], residual_df);
        tail(sum + cross).midpoint(tail(sum - cross))
    };
    Some(Verdict::new(rank, sum, p, residual_df))
}

/// The test of a term that is wholly penalised. Other random effects are taken as noise.
pub fn penalised_test(posterior: &Posterior, term: Range<usize>) -> Option<Verdict> {
    let (random, fixed) = posterior.others(&term);
    let term = Vec::from_iter(term);
    let information = posterior.with_noise(&random, None) + &posterior.penalty;
    let across = select(information.as_ref(), &fixed, &term);
    let solved = select(information.as_ref(), &fixed, &fixed).llt(Side::Lower).ok()?.solve(&across);
    let precision = select(information.as_ref(), &term, &term) - across.transpose() * solved;

    // The estimates' covariance, if the term's true effects are zero.
    let reach = [&term[..], &fixed].concat();
    let inverse = select(posterior.inverse, &reach, &term);
    let shrunk = inverse.transpose() * select(posterior.penalty.as_ref(), &reach, &reach) * &inverse;
    let spread = (select(posterior.unscaled_covariance(), &term, &term) - shrunk)
        .self_adjoint_eigen(Side::Lower)
        .ok()?;
    let root =
        Mat::from_fn(term.len(), term.len(), |i, j| spread.U()[(i, j)] * spread.S()[j].max(0.0).sqrt());
    let values = (root.transpose() * &precision * &root).self_adjoint_eigenvalues(Side::Lower).ok()?;
    let threshold = f64::EPSILON.powf(0.8) * values.last()?;
    let terms = Vec::from_iter(values.iter().filter(|&&value| value > threshold).map(|&value| (value, 1.0)));

    let beta = ColRef::from_slice(&posterior.beta[term[0]..][..term.len()]);
    let statistic = beta.transpose() * &precision * beta / posterior.scale;
    let p = weighted_tail(statistic, &terms, posterior.residual_df);
    Some(Verdict::new(terms.len() as f64, statistic, p, posterior.residual_df))
}
