//! A family's mean and variance, times an unknown scale. That is no distribution, so there is no likelihood to report.

use crate::likelihood::{Derivatives, Description, Dispersion, Likelihood, Row};

pub struct Quasi<L>(pub L);

impl<L: Likelihood> Likelihood for Quasi<L> {
    fn describe(&self) -> Description {
        let plain = self.0.describe();
        Description { name: format!("quasi{}", plain.name), dispersion: Dispersion::Quasi, ..plain }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        self.0.derivatives(row, out);
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        self.0.start(row, eta);
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        self.0.mean(eta, gradient)
    }

    fn cuda(&self) -> Option<String> {
        self.0.cuda()
    }

    fn variance(&self, mean: f64, parameters: &[f64]) -> (f64, f64) {
        self.0.variance(mean, parameters)
    }

    fn tail(&self, depth: f64, parameters: &[f64]) -> f64 {
        self.0.tail(depth, parameters)
    }
}
