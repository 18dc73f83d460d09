//! A count whose variance is its mean.

use libm::lgamma;

use super::exponential;
use crate::likelihood::{
    Curvature, Derivatives, Description, Dispersion, Likelihood, Observations, Row, Saturated, Scalar,
    Support,
};

/// The Poisson likelihood, by its link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Poisson {
    Log,
    Identity,
    Sqrt,
}

pub const LINKS: [Poisson; 3] = [Poisson::Log, Poisson::Identity, Poisson::Sqrt];

impl Likelihood for Poisson {
    fn describe(&self) -> Description {
        Description {
            dispersion: Dispersion::Checked { alternative: Some("negbin") },
            curvature: if *self == Self::Log { Curvature::Canonical } else { Curvature::General },
            eta: if *self == Self::Log { Support::Real } else { Support::Positive },
            is_convex: true,
            deviance_shows_bad_data: true,
            ..Description::new("poisson", &format!("{self:?}").to_lowercase(), Support::Count)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let [y, eta] = [row.y[0], row.eta[0]];
        let deviance = |mu: f64, log_mu: f64| {
            let log_ratio = log_mu - y.ln();
            2.0 * if y == 0.0 { mu } else { y * (log_ratio.exp_m1() - log_ratio) }
        };
        // Under a power link there is no likelihood at an η of 0 or less, whatever y is.
        let of_power = |power: f64, mu: f64| {
            let inverse = power / eta;
            Scalar {
                deviance: if eta > 0.0 { deviance(mu, power * eta.ln()) } else { f64::NAN },
                score: (y - mu) * inverse,
                observed: y * inverse / eta + power * (power - 1.0),
                expected: mu * inverse * inverse,
                slope: -2.0 * y * inverse / (eta * eta),
            }
        };
        out.set(match self {
            Self::Log => {
                let mu = eta.exp();
                Scalar { deviance: deviance(mu, eta), score: y - mu, observed: mu, expected: mu, slope: mu }
            }
            Self::Identity => of_power(1.0, eta),
            Self::Sqrt => of_power(2.0, eta * eta),
        });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        let mu = row.y[0] + 0.1 / row.prior.max(1.0);
        eta[0] = match self {
            Self::Log => mu.ln(),
            Self::Identity => mu,
            Self::Sqrt => mu.sqrt(),
        };
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        let mean;
        (mean, gradient[0]) = match self {
            Self::Log => return exponential(eta, gradient),
            Self::Identity => (eta[0], 1.0),
            Self::Sqrt => (eta[0] * eta[0], 2.0 * eta[0]),
        };
        mean
    }

    fn cuda(&self) -> Option<String> {
        Some(format!("#define LINK {self:?}\n{}", include_str!("poisson.cuh")))
    }

    fn variance(&self, mean: f64, _: &[f64]) -> (f64, f64) {
        (mean, 1.0)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let at_mean = |y: f64| if y == 0.0 { 0.0 } else { y * y.ln() - y - lgamma(y + 1.0) };
        Saturated { constant: rows.iter().map(|row| row.prior * at_mean(row.y)).sum(), nodes: Vec::new() }
    }
}
