//! What one run of `expansion.toml` knows of the deviance, as inputs that spare the other graphs a pass.

use ndarray::{Array1, Array2, Array3};

use super::runner::Purpose;
use crate::{Family, Inputs, Outputs, Resident, Result, Value};

/// The deviance as a quadratic about each fit's β.
pub(super) struct Pilot {
    deviance: Value,
    score: Value,
    gram: Resident,
}

impl Pilot {
    /// The inputs that ask for one.
    pub fn request(beta: Array2<f64>) -> Inputs {
        Inputs::new().with("beta", beta).keeping(["gram"])
    }

    pub fn new(expansion: &Outputs) -> Result<Self> {
        let [deviance, score] = [expansion.value("deviance")?, expansion.value("score")?].map(Value::clone);
        Ok(Self { deviance, score, gram: expansion.resident("gram")?.clone() })
    }

    /// One for a single fit, that is only good for its shapes.
    pub fn stand_in(p: usize) -> Self {
        let gram = Resident::new(Array3::<f64>::zeros((1, p, p)));
        Self { deviance: Array1::<f64>::zeros(1).into(), score: Array2::<f64>::zeros((1, p)).into(), gram }
    }

    /// For `reml.toml`, given the β that was asked for and the slope of log|H| there.
    pub fn for_reml(&self, beta: Array2<f64>, slope: Array2<f64>) -> Inputs {
        let inputs = self.sums().with("pilot_score", self.score.clone());
        inputs.with("pilot_beta", beta).with("pilot_slope", slope)
    }

    /// For `covariance.toml`, which can use a pilot at the optimum only if its weights are Fisher's.
    pub fn for_covariance(pilot: Option<&Self>, family: Family) -> (Purpose, Inputs) {
        match pilot.filter(|_| family.is_canonical()) {
            Some(pilot) => (Purpose::PilotCovariance, pilot.sums()),
            None => (Purpose::Covariance, Inputs::new()),
        }
    }

    fn sums(&self) -> Inputs {
        Inputs::new().with("pilot_deviance", self.deviance.clone()).with("pilot_gram", &self.gram)
    }
}
