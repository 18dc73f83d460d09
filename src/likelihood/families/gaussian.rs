//! Any real number, with the identity link and an unknown variance.

use std::f64::consts::TAU;

use crate::likelihood::{
    Curvature, Derivatives, Description, Dispersion, Likelihood, Node, Observations, Row, Saturated, Scalar,
    Support,
};

pub struct Gaussian;

impl Likelihood for Gaussian {
    fn describe(&self) -> Description {
        Description {
            dispersion: Dispersion::Estimated,
            curvature: Curvature::Constant,
            is_convex: true,
            deviance_shows_bad_data: true,
            ..Description::new("gaussian", "identity", Support::Real)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let score = row.y[0] - row.eta[0];
        out.set(Scalar { deviance: score * score, score, observed: 1.0, expected: 1.0, slope: 0.0 });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = row.y[0];
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        gradient[0] = 1.0;
        eta[0]
    }

    fn cuda(&self) -> Option<String> {
        Some(include_str!("gaussian.cuh").into())
    }

    fn variance(&self, _: f64, _: &[f64]) -> (f64, f64) {
        (1.0, 0.0)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let constant = rows.iter().map(|row| 0.5 * (row.prior / TAU).ln()).sum();
        Saturated { constant, nodes: vec![Node { at: 1.0, weight: rows.iter().count() as f64 }] }
    }
}
