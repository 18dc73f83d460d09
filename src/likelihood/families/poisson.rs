//! A count whose variance is its mean, with the log link.

use libm::lgamma;

use super::exponential;
use crate::likelihood::{
    Curvature, Derivatives, Description, Dispersion, Likelihood, Observations, Row, Saturated, Scalar,
    Support,
};

pub struct Poisson;

impl Likelihood for Poisson {
    fn describe(&self) -> Description {
        Description {
            dispersion: Dispersion::Checked { alternative: Some("negbin") },
            curvature: Curvature::Canonical,
            is_convex: true,
            deviance_shows_bad_data: true,
            ..Description::new("poisson", "log", Support::Count)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let y = row.y[0];
        let mu = row.eta[0].exp();
        let log_ratio = row.eta[0] - y.ln();
        let deviance = 2.0 * if y == 0.0 { mu } else { y * (log_ratio.exp_m1() - log_ratio) };
        out.set(Scalar { deviance, score: y - mu, observed: mu, expected: mu, slope: mu });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = (row.y[0] + 0.1 / row.prior.max(1.0)).ln();
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        exponential(eta, gradient)
    }

    fn cuda(&self) -> Option<String> {
        Some(include_str!("poisson.cuh").into())
    }

    fn variance(&self, mean: f64, _: &[f64]) -> (f64, f64) {
        (mean, 1.0)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let at_mean = |y: f64| if y == 0.0 { 0.0 } else { y * y.ln() - y - lgamma(y + 1.0) };
        Saturated { constant: rows.iter().map(|row| row.prior * at_mean(row.y)).sum(), nodes: Vec::new() }
    }
}
