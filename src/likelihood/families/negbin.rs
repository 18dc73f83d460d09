//! A count whose variance is μ + μ²/θ, with the log link.

use super::{exponential, poisson::Poisson};
use crate::{
    likelihood::{
        Derivatives, Description, Likelihood, Node, Observations, Parameter, ParameterDerivatives, Row,
        Saturated, Scalar, Support, Taylor, Variable,
    },
    stats::{stirling_remainder, stirling_remainder_slopes},
};

pub struct NegativeBinomial;

/// No derivative in θ changes beyond this η, and the square of its mean is still finite.
const MAX_ETA: f64 = 300.0;

/// log((y + θ) / (μ + θ)), which is log(1 + gap). The gap rounds to −1 where the mean is far above y.
#[inline(always)]
fn log_ratio(y: f64, mu: f64, theta: f64, gap: f64) -> f64 {
    if gap > -0.5 { gap.ln_1p() } else { ((y + theta) / (mu + theta)).ln() }
}

impl Likelihood for NegativeBinomial {
    fn describe(&self) -> Description {
        Description {
            parameters: vec![Parameter {
                name: "theta".into(),
                support: Support::Positive,
                start: Some(1.0),
            }],
            is_convex: true,
            deviance_shows_bad_data: true,
            ..Description::new("negbin", "log", Support::Count)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let [y, eta, theta] = [row.y[0], row.eta[0], row.parameters[0]];
        let mu = eta.exp();
        let share = mu / (mu + theta);
        let rest = theta / (mu + theta);
        let gap = (y - mu) / (mu + theta);
        let poisson = if y == 0.0 { 0.0 } else { y * (y.ln() - eta) };
        let observed = (y + theta) * share * rest;
        out.set(Scalar {
            deviance: 2.0 * (poisson - (y + theta) * log_ratio(y, mu, theta, gap)),
            score: theta * gap,
            observed,
            expected: theta * share,
            slope: observed * (rest - share),
        });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        Poisson::Log.start(row, eta);
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        exponential(eta, gradient)
    }

    fn cuda(&self) -> Option<String> {
        Some(include_str!("negbin.cuh").into())
    }

    fn variance(&self, mean: f64, parameters: &[f64]) -> (f64, f64) {
        (mean + mean * mean / parameters[0], 1.0 + 2.0 * mean / parameters[0])
    }

    fn parameter_derivatives(&self, row: Row<'_>, out: &mut ParameterDerivatives<'_>) {
        let [y, eta, theta] = [row.y[0], row.eta[0], row.parameters[0]];
        let mu = if eta > MAX_ETA { MAX_ETA } else { eta }.exp();
        let gap = (y - mu) / (mu + theta);
        let expected = theta * mu / (mu + theta);
        out.deviance[0] = 2.0 * theta * (gap - log_ratio(y, mu, theta, gap));
        out.curvature[0] = out.deviance[0] - 2.0 * (theta * gap).powi(2) / (y + theta);
        out.score[0] = expected * gap;
        out.observed[0] = expected * (y * (mu - theta) + 2.0 * mu * theta) / (mu + theta).powi(2);
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let nodes = Node::tally(rows.iter().map(|row| Node { at: row.y, weight: row.prior }));
        Saturated { nodes, ..Poisson::Log.saturated(rows) }
    }

    fn saturated_at(&self, y: f64, _: f64, parameters: &[f64], _: Variable) -> Taylor {
        let theta = parameters[0];
        let share = y / (y + theta);
        let with_y = stirling_remainder_slopes(y + theta, theta);
        let without = stirling_remainder_slopes(theta, theta);
        Taylor {
            value: stirling_remainder(y + theta) - stirling_remainder(theta) - 0.5 * (y / theta).ln_1p(),
            slope: with_y.0 - without.0 + 0.5 * share,
            curvature: with_y.1 - without.1 - 0.5 * share * (1.0 - share),
        }
    }

    fn limit(&self, parameters: &[f64], mean: f64) -> Option<String> {
        let meaning = "theta is on its way to infinity: the counts vary no more than Poisson counts do";
        (parameters[0] > 1e3 * mean).then(|| meaning.into())
    }
}
