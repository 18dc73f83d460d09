//! Any real number, with an unknown variance.

use std::f64::consts::TAU;

use super::exponential;
use crate::likelihood::{
    Curvature, Derivatives, Description, Dispersion, Likelihood, Node, Observations, Row, Saturated, Scalar,
    Support,
};

/// The normal likelihood, by its link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gaussian {
    Identity,
    Log,
}

pub const LINKS: [Gaussian; 2] = [Gaussian::Identity, Gaussian::Log];

impl Likelihood for Gaussian {
    fn describe(&self) -> Description {
        Description {
            dispersion: Dispersion::Estimated,
            curvature: if *self == Self::Log { Curvature::General } else { Curvature::Constant },
            is_convex: *self == Self::Identity,
            deviance_shows_bad_data: true,
            ..Description::new("gaussian", &format!("{self:?}").to_lowercase(), Support::Real)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let mu = if *self == Self::Log { row.eta[0].exp() } else { row.eta[0] };
        let residual = row.y[0] - mu;
        let deviance = residual * residual;
        out.set(match self {
            Self::Identity => Scalar { deviance, score: residual, observed: 1.0, expected: 1.0, slope: 0.0 },
            Self::Log => Scalar {
                deviance,
                score: mu * residual,
                observed: mu * (mu - residual),
                expected: mu * mu,
                slope: mu * (3.0 * mu - residual),
            },
        });
    }

    /// Under the log link, a y of 0 or less starts with next to no weight.
    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = if *self == Self::Log { row.y[0].max(1e-100).ln() } else { row.y[0] };
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        gradient[0] = 1.0;
        if *self == Self::Log { exponential(eta, gradient) } else { eta[0] }
    }

    fn cuda(&self) -> Option<String> {
        Some(format!("constexpr bool LOG = {};\n{}", *self == Self::Log, include_str!("gaussian.cuh")))
    }

    fn variance(&self, _: f64, _: &[f64]) -> (f64, f64) {
        (1.0, 0.0)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let constant = rows.iter().map(|row| 0.5 * (row.prior / TAU).ln()).sum();
        Saturated { constant, nodes: vec![Node { at: 1.0, weight: rows.iter().count() as f64 }] }
    }
}
