//! Each row's deviance, scores and weights, on the host.

use rayon::prelude::*;

use crate::{
    Family,
    expression::RUN,
    likelihood::{Columns, pair, pairs},
    linalg::simd::leave_vectors,
    model::Response,
};

/// All are multiplied by the prior weights.
pub struct Scores {
    pub deviances: Vec<f64>,
    /// By predictor.
    pub scores: Vec<Vec<f64>>,
    pub weights: Vec<Vec<f64>>,
}

impl Scores {
    /// `etas` has a column for each predictor, with its offset.
    pub fn of(response: &Response, family: &Family, etas: &[Vec<f64>]) -> Self {
        let y = Vec::from_iter([&response.y].into_iter().chain(&response.beside).map(Vec::as_slice));
        Self::new(family, &y, response.weights.as_deref(), etas)
    }

    pub fn new(family: &Family, y: &[&[f64]], priors: Option<&[f64]>, etas: &[Vec<f64>]) -> Self {
        let (k, n) = (etas.len(), etas[0].len());
        let run = |first: usize| {
            leave_vectors();
            let rows = first..n.min(first + RUN);
            let y = Vec::from_iter(y.iter().map(|column| &column[rows.clone()]));
            let eta = Vec::from_iter(etas.iter().map(|column| &column[rows.clone()]));
            let mut out = vec![0.0; (1 + k + 2 * pairs(k)) * rows.len()];
            let priors = priors.map(|priors| &priors[rows]);
            family.likelihood().derivatives_by_column(
                Columns { y: &y, priors, eta: &eta, parameters: family.values() },
                &mut out,
            );
            out.iter_mut()
                .zip(priors.unwrap_or_default().iter().cycle())
                .for_each(|(value, prior)| *value *= prior);
            out
        };
        let runs: Vec<_> =
            (0..n.div_ceil(RUN)).into_par_iter().with_min_len(2).map(|place| run(place * RUN)).collect();
        let column = |j: usize| {
            let each = runs.iter().map(|out| (out, out.len() / (1 + k + 2 * pairs(k))));
            Vec::from_iter(each.flat_map(|(out, count)| &out[j * count..][..count]).copied())
        };
        Self {
            deviances: column(0),
            scores: (1..=k).map(column).collect(),
            weights: (0..k).map(|a| column(1 + k + pairs(k) + pair(a, a))).collect(),
        }
    }

    /// Those of a Cox model, from each row's event, its cumulative hazard and its prior weight. The scores are the martingale residuals.
    pub fn of_events(rows: impl Iterator<Item = [f64; 3]> + Clone) -> Self {
        let deviance = |[y, expected, prior]: [f64; 3]| {
            2.0 * prior * (expected - if y > 0.0 { 1.0 + expected.ln() } else { 0.0 })
        };
        Self {
            deviances: rows.clone().map(deviance).collect(),
            scores: vec![rows.clone().map(|[y, expected, prior]| prior * (y - expected)).collect()],
            weights: vec![rows.map(|[_, expected, prior]| prior * expected).collect()],
        }
    }
}
