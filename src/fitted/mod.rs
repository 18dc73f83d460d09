//! A finished fit: its summary, its file, its predictions and its plots.

mod baseline;
mod compare;
mod contrast;
mod degrees;
mod diagnostics;
mod effects;
mod estimates;
mod export;
mod levels;
mod plot;
mod predict;
mod predictor;
mod random;
mod recover;
mod residuals;
mod summary;
#[cfg(feature = "files")]
mod traits;
mod values;

use std::time::Duration;

pub(crate) use baseline::{Baseline, Centred};
pub(crate) use compare::Criteria;
pub use compare::{Comparison, Method};
pub use contrast::{Contrast, Contrasts, Estimate, Profiles};
pub use diagnostics::{Accuracy, Calibration, Check, Concurvity, Metrics};
pub use effects::LevelEffect;
pub(crate) use estimates::Estimates;
pub use export::Export;
use indexmap::IndexMap;
use ndarray::Array2;
pub use plot::{Drawing, Figure, Point};
pub use predict::{Prediction, Wanted};
pub use predictor::{Predictor, Purpose};
pub use random::{Component, RandomEffects};
pub use residuals::Residual;
pub(crate) use residuals::Residuals;
use serde::{Deserialize, Serialize};
#[cfg(feature = "files")]
pub use traits::{Reported, Results, Scan, Sheet, Verdict};
pub use values::Fitted;

use crate::{
    Family, Report, Warning,
    inference::{Coefficient, Smooth, TermTest, Tests, intervals, survival::Survival},
    model::{Dropped, Integration, Term},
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
    /// The model's family, with any parameters that were estimated.
    pub family: Family,
    /// What the family reports of its parameters, such as `theta`, `df` or `cut2`.
    #[serde(with = "reals")]
    pub parameters: IndexMap<String, f64>,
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
    /// The number of clusters, if the covariance is robust to dependence within those.
    pub clusters: Option<usize>,
    /// Whether the covariance is a sandwich, as it is with clusters or sampling weights too.
    pub is_robust: bool,
    /// Whether the coefficients have Firth's penalty.
    pub is_firth: bool,
    /// Whether the covariance allows for the choice of the smoothing parameters.
    pub is_unconditional: bool,
    /// Whether each parametric term's test has other degrees of freedom than the residuals': Satterthwaite's, or the clusters'.
    #[serde(default)]
    pub has_own_df: bool,
    /// The criterion that `reml` is the value of.
    pub method: Method,
    /// The level of the intervals in its summary and its fitted values.
    pub level: f64,
    /// Whether its summary has its [ratios](Self::ratios).
    pub shows_ratios: bool,
    /// For the Cox model, its events, its concordance and its tests of proportional hazards.
    pub survival: Option<Survival>,
    /// The criterion that was minimised, as mgcv reports it.
    #[serde(with = "reals")]
    pub reml: f64,
    /// The log likelihood. A quasi family has none.
    #[serde(with = "reals")]
    pub loglik: f64,
    /// The conditional AIC, with no allowance for the choice of smoothing parameters.
    #[serde(with = "reals")]
    pub aic: f64,
    /// The same with that allowance, which is R's `AIC()` of an mgcv fit. It is NaN if random effects are outside the design.
    #[serde(with = "reals")]
    pub aic_corrected: f64,
    /// The deviance or, for a family that is written as a log density, −2 times the log likelihood.
    #[serde(with = "reals")]
    pub deviance: f64,
    /// The deviance with only an intercept and the offset.
    #[serde(with = "reals")]
    pub null_deviance: f64,
    /// 1 if the family fixes it, and otherwise Fletcher's estimate, or the `scale` among its parameters.
    #[serde(with = "reals")]
    pub scale: f64,
    /// The effective degrees of freedom.
    #[serde(with = "reals")]
    pub edf_total: f64,
    /// The coefficients, in mgcv's order and basis, except that the random effects of a factor with many
    /// levels come last. One that a trait's own rows cannot identify is NaN, as is its covariance.
    #[serde(with = "reals")]
    pub beta: Vec<f64>,
    /// The coefficients' Bayesian covariance, mgcv's `Vp`, without the random effects of a factor with many levels.
    #[serde(with = "reals")]
    pub covariance: Array2<f64>,
    /// A formula's parametric coefficients.
    pub parametric: Vec<Coefficient>,
    /// A formula's smooths.
    pub smooths: Vec<Smooth>,
    /// If they were asked for, the tests of each parametric term with several coefficients, and of each smooth against a line.
    pub term_tests: Vec<TermTest>,
    /// The standard deviations and correlations of each group's random effects, by the group's name.
    pub random: IndexMap<String, RandomEffects>,
    /// How the random effects were integrated out, unless there are none or the response is Gaussian.
    pub integration: Option<Integration>,
    /// Under quadrature, the most points that any group needed for each of its effects.
    pub quadrature_points: Option<usize>,
    /// The variance of each random effect that is correlated with no other.
    #[serde(with = "reals")]
    pub variances: IndexMap<String, f64>,
    /// The smoothing parameter of each penalty.
    #[serde(with = "reals")]
    pub sp: IndexMap<String, f64>,
    /// The fitted values, if they were asked for.
    pub fitted: Option<Fitted>,
    /// If they were asked for, a residual for each of the model's or the cohort's rows, which is NaN where a trait is missing.
    #[serde(with = "reals")]
    pub residuals: Vec<f64>,
    /// For a formula, what it takes to predict, to plot, and to save the model.
    pub predictor: Option<Predictor>,
    /// What the user should know before trusting the fit.
    pub warnings: Vec<Warning>,
    /// What ran, where, and why.
    pub execution: Report,
    /// The time that the whole fit took, start-up and uploads included.
    pub elapsed: Duration,
}

/// The exponential of a coefficient, with its interval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ratio {
    /// The coefficient's name.
    pub name: String,
    /// `odds_ratio`, `risk_ratio`, `rate_ratio`, `hazard_ratio` or `ratio`.
    pub kind: &'static str,
    /// The estimated value.
    pub estimate: f64,
    /// The lower end of the interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

impl Fit {
    pub(crate) fn tests(&mut self) -> Tests<'_> {
        Tests { parametric: &mut self.parametric, smooths: &mut self.smooths, wholes: &mut self.term_tests }
    }

    /// The group whose effects were integrated out by quadrature.
    pub(crate) fn integrated(&self) -> Option<&str> {
        self.random.iter().find(|(_, own)| own.is_integrated).map(|(group, _)| group.as_str())
    }

    /// The standard errors to either side of an estimate, in its intervals.
    pub(crate) fn reach(&self) -> f64 {
        intervals::reach(self.level, self.error_df())
    }

    /// The exponential of each parametric coefficient that has an estimate, if that is a ratio.
    pub fn ratios(&self) -> Vec<Ratio> {
        let Some(recipe) = self.predictor.as_ref().map(|predictor| &predictor.saved.design) else {
            return Vec::new();
        };
        let parametric = recipe.terms.iter().filter(|term| !term.random && term.smooth.is_none());
        let terms = parametric.flat_map(|term| std::iter::repeat_n(term, term.coefficients()));
        let ratio = |(own, term): (&Coefficient, &Term)| {
            let kind = intervals::ratio_name(&self.family, term.predictor, recipe.is_of_logarithm())?;
            let [low, high] = own.interval(self.level).map(f64::exp);
            (!own.se.is_nan() && !term.is_constant()).then(|| Ratio {
                name: own.name.clone(),
                kind,
                estimate: own.estimate.exp(),
                low,
                high,
            })
        };
        self.parametric.iter().zip(terms).filter_map(ratio).collect()
    }

    /// The share of the null deviance that it explains. A log density has no such share.
    pub fn deviance_explained(&self) -> f64 {
        if self.family.description().is_log_density {
            f64::NAN
        } else {
            1.0 - self.deviance / self.null_deviance
        }
    }

    /// The residual degrees of freedom: the rows, less the effective degrees of freedom.
    pub fn residual_df(&self) -> f64 {
        self.n as f64 - self.edf_total
    }

    /// If the scale was estimated, the degrees of freedom of an error that has none of its own. They are the residuals' or, if
    /// that is less, one fewer than the clusters.
    pub fn error_df(&self) -> Option<f64> {
        intervals::error_df(&self.family, self.residual_df(), self.clusters)
    }
}
