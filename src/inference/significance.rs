//! Each term of a fit, with the test that it is zero.

use std::fmt;

use ndarray::Array2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    TermTest, group_test, intervals,
    posterior::Posterior,
    wald::{Verdict, WeightedSum, penalised_test, smooth_test},
};
use crate::{model::Span, stats::tail, util::reals};

/// The tests of all of a fit's terms.
pub struct Tests<'a> {
    pub parametric: &'a mut [Coefficient],
    pub smooths: &'a mut [Smooth],
    /// Empty unless they were asked for.
    pub wholes: &'a mut [TermTest],
}

/// A parametric coefficient. One that was dropped as collinear is 0, and the rest of it is NaN.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coefficient {
    /// Such as `(Intercept)` or `sexmale`.
    pub name: String,
    /// The estimated value.
    #[serde(with = "reals")]
    pub estimate: f64,
    /// The estimate's standard error.
    #[serde(with = "reals")]
    pub se: f64,
    /// The two-sided p-value.
    #[serde(with = "reals")]
    pub p: f64,
    /// The test that gave the p-value.
    pub test: Test,
    /// If the scale was estimated, the degrees of freedom of its t: the residuals', the clusters', or Satterthwaite's.
    #[serde(default)]
    pub df: Option<f64>,
}

/// A smooth term, with the test that it is zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Smooth {
    /// Such as `s(age)`.
    pub label: String,
    /// Its effective degrees of freedom.
    #[serde(with = "reals")]
    pub edf: f64,
    /// The degrees of freedom of the test.
    #[serde(with = "reals")]
    pub reference_df: f64,
    /// χ² if the scale is known, and F if not.
    #[serde(with = "reals")]
    pub statistic: f64,
    /// The approximate p-value.
    #[serde(with = "reals")]
    pub p: f64,
    /// The test that gave the p-value. `reference_df` and `statistic` are those of Wald's in any case.
    pub test: Test,
}

/// The source of a p-value. It is written `wald` or `likelihood_ratio`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl Coefficient {
    /// Wald's interval at a level such as 0.95.
    pub fn interval(&self, level: f64) -> [f64; 2] {
        let reach = intervals::reach(level, self.df) * self.se;
        [self.estimate - reach, self.estimate + reach]
    }

    /// Wald's test of each parametric coefficient, given the coefficients and their covariance as they are reported.
    pub(crate) fn all(posterior: &Posterior, beta: &[f64], covariance: &Array2<f64>) -> Vec<Self> {
        let terms = posterior.mode.outcome.terms();
        let coefficient = |j: usize| {
            let se =
                if posterior.mode.aliased.contains_key(&j) { f64::NAN } else { covariance[(j, j)].sqrt() };
            let sum = posterior.mode.basis.to_reported.row(j).transpose();
            let df = posterior.df_by(|own| own.of_sum(0, sum, se * se));
            let p = tail((beta[j] / se).powi(2), 1.0, df);
            Self { name: terms.names[j].clone(), estimate: beta[j], se, p, test: Test::Wald, df }
        };
        terms.parametric.iter().copied().map(coefficient).collect()
    }
}

impl Smooth {
    /// Wood's test of each smooth, in the order of the formula.
    pub(crate) fn all(posterior: &Posterior) -> Vec<Self> {
        let terms = posterior.mode.outcome.terms();
        let basis = posterior.mode.basis;
        let ranks = posterior.reference_dfs();
        let unpenalised = basis.unpenalised.iter().map(|&j| basis.origins[j]);
        let unpenalised = Vec::from_iter(unpenalised.chain(posterior.mode.aliased.keys().copied()));
        let in_design = terms.smooths.par_iter().map(|Span { label, columns, .. }| {
            let working = basis.working(columns);
            let verdict = if unpenalised.iter().any(|column| columns.contains(column)) {
                smooth_test(posterior, working.clone(), ranks[working.clone()].iter().sum())
            } else {
                penalised_test(posterior, working.clone()).map(WeightedSum::unscaled)
            };
            Self::new(label, posterior.edf(working), verdict)
        });
        let effects = terms.groups.iter().flat_map(|groups| &groups.effects).enumerate();
        let grouped = effects.map(|(a, effect)| {
            Self::new(&effect.label, posterior.effects[a].edf, group_test::test(posterior, a))
        });
        let of_levels = posterior.levels.iter().flat_map(|own| {
            own.levels
                .terms
                .iter()
                .map(|term| Self::new(&term.label, own.edf(term), own.test(term, posterior)))
        });
        let mut smooths =
            Vec::from_iter(in_design.collect::<Vec<_>>().into_iter().chain(grouped).chain(of_levels));
        smooths.sort_by_key(|smooth| terms.labels.get_index_of(&smooth.label));
        smooths
    }

    fn new(label: &str, edf: f64, verdict: Option<Verdict>) -> Self {
        let none = Verdict { reference_df: f64::NAN, statistic: f64::NAN, p: f64::NAN };
        let Verdict { reference_df, statistic, p } = verdict.unwrap_or(none);
        Self { label: label.into(), edf, reference_df, statistic, p, test: Test::Wald }
    }
}
