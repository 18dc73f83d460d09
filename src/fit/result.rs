//! What a fit returns. `summary` prints it.

use std::{fmt, time::Duration};

use indexmap::IndexMap;
use ndarray::Array2;

use super::Predictor;
use crate::{Family, Outputs, Report, Result, model::Dropped};

/// A fitted model. `Display` prints a summary in mgcv's layout.
#[derive(Clone, Debug)]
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
    pub reml: f64,
    /// The conditional AIC, with no allowance for the choice of smoothing parameters.
    pub aic: f64,
    /// The deviance.
    pub deviance: f64,
    /// The deviance with only an intercept and the offset.
    pub null_deviance: f64,
    /// 1 if the family fixes it, and otherwise Fletcher's estimate.
    pub scale: f64,
    /// The effective degrees of freedom.
    pub edf_total: f64,
    /// The coefficients, in mgcv's order and basis, except that the random effects of a factor with many
    /// levels come last.
    pub beta: Vec<f64>,
    /// Their Bayesian covariance, mgcv's `Vp`, without those random effects.
    pub covariance: Array2<f64>,
    /// A formula's parametric coefficients.
    pub parametric: Vec<Coefficient>,
    /// A formula's smooths.
    pub smooths: Vec<Smooth>,
    /// The variance of each random effect.
    pub variances: IndexMap<String, f64>,
    /// The smoothing parameter of each penalty.
    pub sp: IndexMap<String, f64>,
    /// The fitted values, if they were asked for.
    pub fitted: Option<Fitted>,
    /// For a formula, what it takes to predict, to plot, and to save the model.
    pub predictor: Option<Predictor>,
    /// What the user should know before trusting the fit.
    pub warnings: Vec<String>,
    /// What ran, where, and why.
    pub execution: Report,
    /// The time that the whole fit took, start-up and uploads included.
    pub elapsed: Duration,
}

/// A parametric coefficient. One that was dropped as collinear is 0, and the rest of it is NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coefficient {
    /// Such as `(Intercept)` or `sexmale`.
    pub name: String,
    /// Its value.
    pub estimate: f64,
    /// Its standard error.
    pub se: f64,
    /// The two-sided p-value.
    pub p: f64,
    /// The test that gave it.
    pub test: Test,
}

/// A smooth term, with the test that it is zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Smooth {
    /// Such as `s(age)`.
    pub label: String,
    /// Its effective degrees of freedom.
    pub edf: f64,
    /// The degrees of freedom of the test.
    pub reference_df: f64,
    /// χ² if the scale is known, and F if not.
    pub statistic: f64,
    /// The approximate p-value.
    pub p: f64,
    /// The test that gave it. The two fields before it are those of Wald's in any case.
    pub test: Test,
}

/// The source of a p-value. It is written `wald` or `likelihood_ratio`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Test {
    /// The estimates against their covariance, as in mgcv: z or t for a coefficient, and Wood's test for a smooth.
    Wald,
    /// The fit against one without the term. It takes over where too few events are behind Wald's test.
    LikelihoodRatio,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wald => "wald",
            Self::LikelihoodRatio => "likelihood_ratio",
        })
    }
}

impl Fit {
    /// The residual degrees of freedom: the rows, less the effective degrees of freedom.
    pub fn residual_df(&self) -> f64 {
        self.n as f64 - self.edf_total
    }
}

/// A value for each of the model's [rows](crate::model::Model::rows).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fitted {
    /// The linear predictor, offset included.
    pub eta: Vec<f64>,
    /// Its standard error.
    pub eta_se: Vec<f64>,
    /// The mean.
    pub mu: Vec<f64>,
    /// Its standard error, by the delta method.
    pub mu_se: Vec<f64>,
}

impl Fitted {
    /// `arranged` puts an output's values in their rows.
    pub(super) fn new(
        family: Family,
        outputs: &Outputs,
        arranged: impl Fn(&[f64]) -> Vec<f64>,
    ) -> Result<Self> {
        let eta = arranged(outputs.slice("eta")?);
        // Rounding can take a variance of zero just below it.
        let eta_se = Vec::from_iter(
            arranged(outputs.slice("variance")?).into_iter().map(|variance| variance.abs().sqrt()),
        );
        let mu_se = eta.iter().zip(&eta_se).map(|(&eta, se)| family.mean_slope(eta).abs() * se).collect();
        Ok(Self { mu: eta.iter().map(|&eta| family.mean(eta)).collect(), eta, eta_se, mu_se })
    }

    /// Each column, with its name.
    pub fn columns(&self) -> [(&'static str, &[f64]); 4] {
        [("eta", &self.eta), ("eta_se", &self.eta_se), ("mu", &self.mu), ("mu_se", &self.mu_se)]
    }
}
