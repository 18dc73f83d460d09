//! A whole family in one file: the inverse Gaussian, whose variance is φμ³, with the log link.

use std::f64::consts::TAU;

use fitgraph::likelihood::{
    Derivatives, Description, Dispersion, Likelihood, Node, Observations, Row, Saturated, Scalar, Support,
};

pub struct InverseGaussian;

const CUDA: &str = "
inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], r = y * exp(-row.eta[0]);
    return {(r - 1) * (r - 1) / y, r * (r - 1) / y, r * (2 * r - 1) / y, r / y, r * (1 - 4 * r) / y};
}
inline void start(const Row& row, double* eta) { eta[0] = log(row.y[0]); }
inline double mean(const double* eta) { return exp(eta[0]); }
inline double2 variance(double mu, const double*) { return {mu * mu * mu, 3 * mu * mu}; }
";

impl Likelihood for InverseGaussian {
    fn describe(&self) -> Description {
        let plain = Description::new("inverse-gaussian", "log", Support::Positive);
        Description { dispersion: Dispersion::Estimated, ..plain }
    }

    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let y = row.y[0];
        let ratio = y * (-row.eta[0]).exp();
        out.set(Scalar {
            deviance: (ratio - 1.0).powi(2) / y,
            score: ratio * (ratio - 1.0) / y,
            observed: ratio * (2.0 * ratio - 1.0) / y,
            expected: ratio / y,
            slope: ratio * (1.0 - 4.0 * ratio) / y,
        });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = row.y[0].ln();
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        gradient[0] = eta[0].exp();
        gradient[0]
    }

    fn variance(&self, mean: f64, _: &[f64]) -> (f64, f64) {
        (mean.powi(3), 3.0 * mean * mean)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        Saturated {
            constant: rows.iter().map(|row| -0.5 * (TAU * row.y.powi(3) / row.prior).ln()).sum(),
            nodes: vec![Node { at: 1.0, weight: rows.iter().count() as f64 }],
        }
    }

    fn cuda(&self) -> Option<String> {
        Some(CUDA.into())
    }
}
