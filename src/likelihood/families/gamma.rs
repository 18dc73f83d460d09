//! A positive number whose variance is an unknown scale times μ².

use std::f64::consts::TAU;

use super::exponential;
use crate::{
    likelihood::{
        Curvature, Derivatives, Description, Dispersion, Likelihood, Node, Observations, Row, Saturated,
        Scalar, Support, Taylor, Variable,
    },
    stats::{stirling_remainder, stirling_remainder_slopes},
};

/// The gamma likelihood, by its link.
#[derive(Clone, Copy)]
pub enum Gamma {
    Log,
    Inverse,
}

pub const LINKS: [Gamma; 2] = [Gamma::Log, Gamma::Inverse];

impl Likelihood for Gamma {
    fn describe(&self) -> Description {
        let with_link = |link| Description {
            dispersion: Dispersion::Estimated,
            is_convex: true,
            ..Description::new("gamma", link, Support::Positive)
        };
        match self {
            Self::Log => Description {
                deviance_shows_bad_data: true,
                note: "R's default is inverse",
                ..with_link("log")
            },
            // A negative η hides a negative y from the deviance.
            Self::Inverse => Description {
                curvature: Curvature::Canonical,
                eta: Support::Positive,
                ..with_link("inverse")
            },
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let [y, eta] = [row.y[0], row.eta[0]];
        out.set(match self {
            Self::Log => {
                let log_ratio = y.ln() - eta;
                let score = log_ratio.exp_m1();
                let ratio = log_ratio.exp();
                Scalar {
                    deviance: 2.0 * (score - log_ratio),
                    score,
                    observed: ratio,
                    expected: 1.0,
                    slope: -ratio,
                }
            }
            Self::Inverse => {
                let excess = y * eta - 1.0;
                let mu = eta.recip();
                let weight = mu * mu;
                let deviance = 2.0 * (excess - (y * eta).ln());
                Scalar {
                    deviance,
                    score: -excess * mu,
                    observed: weight,
                    expected: weight,
                    slope: -2.0 * weight * mu,
                }
            }
        });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = match self {
            Self::Log => row.y[0].ln(),
            Self::Inverse => row.y[0].recip(),
        };
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        match self {
            Self::Log => exponential(eta, gradient),
            Self::Inverse => {
                gradient[0] = -eta[0].powi(-2);
                eta[0].recip()
            }
        }
    }

    fn cuda(&self) -> Option<String> {
        Some(format!(
            "constexpr bool INVERSE = {};\n{}",
            matches!(self, Self::Inverse),
            include_str!("gamma.cuh")
        ))
    }

    fn variance(&self, mean: f64, _: &[f64]) -> (f64, f64) {
        (mean * mean, 2.0 * mean)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let nodes = Node::tally(rows.iter().map(|row| Node { at: row.prior, weight: 1.0 }));
        Saturated { constant: rows.iter().map(|row| -row.y.ln()).sum(), nodes }
    }

    fn saturated_at(&self, prior: f64, scale: f64, _: &[f64], _: Variable) -> Taylor {
        let shape = prior / scale;
        let (first, second) = stirling_remainder_slopes(shape, shape);
        Taylor {
            value: 0.5 * (shape / TAU).ln() - stirling_remainder(shape),
            slope: first - 0.5,
            curvature: -second,
        }
    }
}
