//! The parts of the likelihood that do not depend on β: the saturated term, the scale φ, and the
//! null deviance.

use std::f64::consts::TAU;

use libm::lgamma;
use rayon::prelude::*;
use statrs::function::gamma::digamma;

use crate::{
    model::Response,
    ops::{Distribution, Weights},
};

pub(super) struct Likelihood {
    distribution: Distribution,
    rows: f64,
    /// The number of unpenalised coefficients.
    free: f64,
    /// The part of the saturated log likelihood that does not depend on φ.
    constant: f64,
    /// For gamma, each distinct prior weight and its count.
    weights: Vec<(f64, f64)>,
}

/// The terms of 2 reml that depend on φ, at the φ that minimises them.
pub(super) struct Profile {
    pub scale: f64,
    pub value: f64,
    /// Their second derivative in log φ, which is infinite if φ is known.
    pub curvature: f64,
}

impl Likelihood {
    pub fn new(response: &Response, free: usize) -> Self {
        let distribution = response.family.distribution();
        let times_log = |count: f64, chance: f64| if count == 0.0 { 0.0 } else { count * chance.ln() };
        let term = |[y, weight, _]: [f64; 3]| match distribution {
            Distribution::Gaussian => 0.5 * (weight / TAU).ln(),
            Distribution::Binomial if y == 0.0 || y == 1.0 => 0.0,
            Distribution::Binomial => {
                let (trials, yes) = (weight.round_ties_even(), (weight * y).round_ties_even());
                let ways = lgamma(trials + 1.0) - lgamma(yes + 1.0) - lgamma(trials - yes + 1.0);
                ways + times_log(yes, y) + times_log(trials - yes, 1.0 - y)
            }
            Distribution::Poisson => weight * (times_log(y, y) - y - lgamma(y + 1.0)),
            Distribution::Gamma => -y.ln(),
        };
        let mut weights = Vec::new();
        if distribution == Distribution::Gamma {
            let mut all: Vec<f64> = response.observations().map(|[_, weight, _]| weight).collect();
            all.sort_unstable_by(f64::total_cmp);
            weights.extend(all.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as f64)));
        }
        let (rows, constant) = (response.y.len() as f64, response.observations().map(term).sum());
        Self { distribution, rows, free: free as f64, constant, weights }
    }

    /// `objective` is the penalised deviance.
    pub fn profile(&self, objective: f64) -> Profile {
        // An exact fit would otherwise have a scale of zero.
        let objective = objective.max(1e-290);
        let gaussian_scale = objective / (self.rows - self.free);
        let (scale, saturated, curvature) = match self.distribution {
            Distribution::Binomial | Distribution::Poisson => (1.0, 0.0, f64::INFINITY),
            Distribution::Gaussian => {
                (gaussian_scale, -0.5 * self.rows * gaussian_scale.ln(), self.rows - self.free)
            }
            Distribution::Gamma => self.gamma_scale(objective, gaussian_scale),
        };
        let value = objective / scale - 2.0 * (self.constant + saturated) - self.free * (TAU * scale).ln();
        Profile { scale, value, curvature }
    }

    /// Solves for φ by Newton's method in log φ, from the limit for small φ.
    fn gamma_scale(&self, objective: f64, mut scale: f64) -> (f64, f64, f64) {
        let over_rows = |scale: f64, term: fn(f64) -> f64| -> f64 {
            self.weights.iter().map(|(weight, count)| count * term(weight / scale)).sum()
        };
        // Past a shape of 10⁴ the direct forms cancel, and the first terms of Stirling's series are exact.
        let saturated = |a: f64| {
            if a > 1e4 { 0.5 * (a / TAU).ln() - 1.0 / (12.0 * a) } else { a * a.ln() - a - lgamma(a) }
        };
        let slope = |a: f64| if a > 1e4 { 1.0 + 1.0 / (6.0 * a) } else { 2.0 * a * (a.ln() - digamma(a)) };
        let mut curvature = 0.0;
        for _ in 0..50 {
            let here = over_rows(scale, slope);
            curvature = objective / scale + (over_rows(scale * 1.0001, slope) - here) / 1e-4;
            let step = (objective / scale + self.free - here) / curvature;
            scale *= step.clamp(-1.0, 1.0).exp();
            if step.abs() < 1e-8 {
                break;
            }
        }
        (scale, over_rows(scale, saturated), curvature)
    }
}

/// The deviance of the model with only an intercept and the offset.
pub(super) fn null_deviance(response: &Response) -> f64 {
    let family = response.family;
    let add = |sums: [f64; 3], terms: [f64; 3]| std::array::from_fn(|i| sums[i] + terms[i]);
    // In chunks of a fixed size, so that the bits do not depend on the number of threads.
    let total = |terms: &(dyn Fn([f64; 3]) -> [f64; 3] + Sync)| {
        let chunks = (0..response.y.len()).into_par_iter().map(|row| terms(response.observation(row)));
        chunks.fold_chunks(8192, || [0.0; 3], add).collect::<Vec<_>>().into_iter().fold([0.0; 3], add)
    };
    // One row of means has the same intercept if there is no offset, so then one pass is enough.
    let [y, weight, offset] = total(&|[y, weight, offset]| [weight * y, weight, weight * offset]);
    let of_means = |eta| family.terms(Weights::Observed, y / weight, 1.0, eta);
    let start = minimise(family.guess(y / weight, 1.0), of_means).0 - offset / weight;
    minimise(start, |eta| {
        total(&|[y, weight, offset]| family.terms(Weights::Observed, y, weight, eta + offset))
    })
    .1
}

/// Newton's method with step halving in one unknown, given the deviance, score and weight there.
fn minimise(mut at: f64, terms: impl Fn(f64) -> [f64; 3]) -> (f64, f64) {
    let (mut step, mut best) = (0.0, f64::INFINITY);
    for _ in 0..100 {
        let [deviance, score, weight] = terms(at + step);
        if deviance <= best {
            (at, step, best) = (at + step, score / weight, deviance);
            if score * step <= 1e-8 * deviance {
                return (at + step, deviance - score * step);
            }
        } else {
            step *= 0.5;
        }
    }
    (at, best)
}
