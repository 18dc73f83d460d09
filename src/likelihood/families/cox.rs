//! The Cox model. Its rows are not independent, so its pass is the graph `cox-pass`, and a row alone has no derivatives.

use super::exponential;
use crate::{
    Error, Result,
    likelihood::{Curvature, Derivatives, Description, Likelihood, Row, Support, Ties},
};

pub struct Cox(Ties);

impl Cox {
    pub fn new(arguments: &[&str]) -> Result<Self> {
        let ties = match &*arguments.join(", ").to_lowercase() {
            "" | "efron" => Ties::Efron,
            "breslow" => Ties::Breslow,
            other => return Err(Error::input(other, "is not a method for ties: use efron or breslow")),
        };
        Ok(Self(ties))
    }
}

impl Likelihood for Cox {
    fn describe(&self) -> Description {
        Description {
            curvature: Curvature::Canonical,
            is_log_density: true,
            ties: Some(self.0),
            note: if self.0 == Ties::Efron { "with Efron's ties" } else { "with Breslow's ties" },
            ..Description::new("cox", "log hazard ratio", Support::Count)
        }
    }

    fn derivatives(&self, _: Row<'_>, out: &mut Derivatives<'_>) {
        out.deviance = f64::NAN;
    }

    fn start(&self, _: Row<'_>, eta: &mut [f64]) {
        eta[0] = 0.0;
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        exponential(eta, gradient)
    }
}
