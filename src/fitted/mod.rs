//! A finished fit: its summary, its file, its predictions and its plots.

mod estimates;
mod plot;
mod predict;
mod predictor;
mod recover;
#[cfg(feature = "files")]
mod results;
mod summary;

use std::time::Duration;

pub(crate) use estimates::Estimates;
use indexmap::IndexMap;
use ndarray::Array2;
pub use predict::{Prediction, Wanted};
pub use predictor::Predictor;
#[cfg(feature = "files")]
pub use results::{Results, Verdict};
use serde::{Deserialize, Serialize};

use crate::{
    Family, Outputs, Report, Result, Warning,
    inference::{Coefficient, Smooth, Tests},
    model::Dropped,
    util::reals,
};

/// A fitted model. `Display` prints a summary in mgcv's layout.
///
/// It can be serialised in any format that describes itself, such as JSON. A number that is not finite is then text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fit {
    /// Whether both the coefficients and the smoothing parameters converged.
    pub converged: bool,
    /// The Newton steps taken in the smoothing parameters.
    pub iterations: usize,
    /// The model's family, with θ if that was estimated.
    pub family: Family,
    /// The model's formula, if it has one.
    pub formula: Option<String>,
    /// The number of rows used.
    pub n: usize,
    /// The rows not used.
    pub dropped: Dropped,
    /// For a binomial response, the numbers of failures and of successes.
    pub outcomes: Option<[f64; 2]>,
    /// Whether the prior weights were taken as sampling weights. The covariance is then the sandwich, and `outcomes`
    /// counts rows.
    pub has_sampling_weights: bool,
    /// The criterion that was minimised, as mgcv reports it.
    #[serde(with = "reals")]
    pub reml: f64,
    /// The conditional AIC, with no allowance for the choice of smoothing parameters.
    #[serde(with = "reals")]
    pub aic: f64,
    /// The deviance.
    #[serde(with = "reals")]
    pub deviance: f64,
    /// The deviance with only an intercept and the offset.
    #[serde(with = "reals")]
    pub null_deviance: f64,
    /// 1 if the family fixes it, and otherwise Fletcher's estimate.
    #[serde(with = "reals")]
    pub scale: f64,
    /// The effective degrees of freedom.
    #[serde(with = "reals")]
    pub edf_total: f64,
    /// The coefficients, in mgcv's order and basis, except that the random effects of a factor with many
    /// levels come last.
    #[serde(with = "reals")]
    pub beta: Vec<f64>,
    /// The coefficients' Bayesian covariance, mgcv's `Vp`, without the random effects of a factor with many levels.
    #[serde(with = "reals")]
    pub covariance: Array2<f64>,
    /// A formula's parametric coefficients.
    pub parametric: Vec<Coefficient>,
    /// A formula's smooths.
    pub smooths: Vec<Smooth>,
    /// The variance of each random effect.
    #[serde(with = "reals")]
    pub variances: IndexMap<String, f64>,
    /// The smoothing parameter of each penalty.
    #[serde(with = "reals")]
    pub sp: IndexMap<String, f64>,
    /// The fitted values, if they were asked for.
    pub fitted: Option<Fitted>,
    /// For a formula, what it takes to predict, to plot, and to save the model.
    pub predictor: Option<Predictor>,
    /// What the user should know before trusting the fit.
    pub warnings: Vec<Warning>,
    /// What ran, where, and why.
    pub execution: Report,
    /// The time that the whole fit took, start-up and uploads included.
    pub elapsed: Duration,
}

impl Fit {
    pub(crate) fn tests(&mut self) -> Tests<'_> {
        Tests { parametric: &mut self.parametric, smooths: &mut self.smooths }
    }

    /// The residual degrees of freedom: the rows, less the effective degrees of freedom.
    pub fn residual_df(&self) -> f64 {
        self.n as f64 - self.edf_total
    }
}

/// A value for each of the model's [rows](crate::model::Model::rows).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fitted {
    /// The linear predictor, offset included.
    #[serde(with = "reals")]
    pub eta: Vec<f64>,
    /// The standard error of the linear predictor.
    #[serde(with = "reals")]
    pub eta_se: Vec<f64>,
    /// The mean.
    #[serde(with = "reals")]
    pub mu: Vec<f64>,
    /// The standard error of the mean, by the delta method.
    #[serde(with = "reals")]
    pub mu_se: Vec<f64>,
}

impl Fitted {
    /// `arranged` puts an output's values in their rows.
    pub(crate) fn new(
        family: &Family,
        outputs: &Outputs,
        arranged: impl Fn(&[f64]) -> Vec<f64>,
    ) -> Result<Self> {
        let eta = arranged(outputs.slice("eta")?);
        // Rounding can take a variance of zero just below it.
        let eta_se = Vec::from_iter(
            arranged(outputs.slice("variance")?).into_iter().map(|variance| variance.abs().sqrt()),
        );
        let mu_se =
            eta.iter().zip(&eta_se).map(|(&eta, se)| family.mean_and_slope(eta).1.abs() * se).collect();
        Ok(Self { mu: eta.iter().map(|&eta| family.mean(eta)).collect(), eta, eta_se, mu_se })
    }

    /// Each column, with its name.
    pub fn columns(&self) -> [(&'static str, &[f64]); 4] {
        [("eta", &self.eta), ("eta_se", &self.eta_se), ("mu", &self.mu), ("mu_se", &self.mu_se)]
    }
}
