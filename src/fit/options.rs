//! What a caller can ask of a fit.

use std::{num::NonZero, sync::Arc};

use indexmap::IndexMap;

use crate::{
    Error, Family, Result, Setting,
    error::nearest,
    fitted::{Method, Predictor, Residual},
    inference::intervals,
    likelihood::Support,
    message::message,
    model::{Cohort, Integration, Model},
};

/// What a fit should do beyond the defaults.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether to return each row's fitted value. The default is not to.
    pub fitted: bool,
    /// A kind of [residual](super::Fit::residuals) to return, which takes far less than fitted values do.
    pub residuals: Option<Residual>,
    /// The criterion for the smoothing parameters and the variances. The default is REML.
    pub method: Method,
    /// Whether the errors are the sandwich's, which hold if the variance is wrong. Clusters and sampling weights imply it.
    pub robust: bool,
    /// Whether the coefficients have Firth's penalty, which keeps them finite and takes out most of their bias.
    pub firth: bool,
    /// Whether the covariance allows for the choice of the smoothing parameters.
    pub unconditional: bool,
    /// Whether to test [whole terms](super::Fit::term_tests). The default is not to.
    pub test_terms: bool,
    /// The level of the intervals. The default is 0.95.
    pub level: f64,
    /// Whether the summary has [ratios](super::Fit::ratios).
    pub exponentiate: bool,
    /// For [`fit_traits`](super::fit_traits), the fewest cases that a trait is fitted with.
    pub min_cases: usize,
    /// Smoothing parameters that are fixed, by the labels that [`Fit::sp`](super::Fit::sp) has.
    pub sp: IndexMap<String, f64>,
    /// An earlier fit, whose smoothing parameters and θ the search starts from. No other start is then tried.
    pub start: Option<Predictor>,
    /// The most Newton steps in the smoothing parameters. The default is 200.
    pub max_iterations: usize,
    /// For [`fit_traits`](super::fit_traits), the most traits in a batch. By default that depends on the device. Memory may allow fewer.
    pub batch: Option<NonZero<usize>>,
    /// Called at the start of each search, and after each of its steps, but not while it tries other starts. A search
    /// that is traced does not pause for it, so the calls then come late.
    pub progress: Option<Arc<dyn Fn(Iteration) + Send + Sync>>,
}

/// Where the search for the smoothing parameters stands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Iteration {
    /// The steps taken.
    pub steps: usize,
    /// The criterion.
    pub reml: f64,
    /// The largest element of the criterion's gradient in log λ.
    pub gradient: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fitted: false,
            residuals: None,
            method: Method::Reml,
            robust: false,
            firth: false,
            unconditional: false,
            test_terms: false,
            level: intervals::USUAL_LEVEL,
            exponentiate: false,
            min_cases: 0,
            sp: IndexMap::new(),
            start: None,
            max_iterations: 200,
            batch: None,
            progress: None,
        }
    }
}

impl Options {
    /// Refuses options that do not suit a model, and a family whose parameters can be neither estimated nor left out.
    /// A `cohort`'s model has no response, so that says what its traits' will have.
    pub(super) fn check(&self, model: &Model, cohort: Option<&Cohort>) -> Result<()> {
        let family = model.family();
        // The graphs give a parameter's derivatives for a scale of 1.
        let mut parameters = family.description().parameters.iter().filter(|_| family.has_free_parameters());
        if let Some(parameter) =
            parameters.find(|parameter| parameter.start.is_none() || !family.has_known_scale())
        {
            let setting = Setting::Parameter(parameter.name.clone());
            let example = match parameter.support {
                Support::Between(low, high) => low.midpoint(high),
                _ => parameter.start.unwrap_or(1.0),
            };
            let problem = message![
                format!("needs a fixed {}, {}, as from ", parameter.name, parameter.support),
                setting.to(example)
            ];
            return Err(Error::input(family.name(), problem));
        }
        self.check_inference(model, cohort)?;
        let terms = model.terms();
        let effects = terms.outside_variances().map(|effect| &*effect.label);
        let known = Vec::from_iter(terms.penalties.iter().map(|penalty| &*penalty.label).chain(effects));
        for (label, sp) in &self.sp {
            if !known.contains(&label.as_str()) {
                let hint = nearest(label, known.iter().copied());
                let problem = format!("is not one of the model's penalties, `{}`{hint}", known.join("`, `"));
                return Err(Error::input(label, problem));
            } else if !(sp.is_normal() && *sp > 0.0) {
                return Err(Error::input(
                    label,
                    format!("is given the smoothing parameter {sp}, which must be above 0"),
                ));
            }
        }
        let is_unrelated =
            |earlier: &Predictor| !known.iter().any(|&label| earlier.saved.sp.contains_key(label));
        match &self.start {
            Some(earlier) if !known.is_empty() && is_unrelated(earlier) => {
                Err(Error::input("start", "has none of this model's smooths"))
            }
            _ => Ok(()),
        }
    }

    fn check_inference(&self, model: &Model, cohort: Option<&Cohort>) -> Result<()> {
        let (family, terms) = (model.family(), model.terms());
        let is_of_logarithm = cohort.map_or(terms.is_of_logarithm(), Cohort::is_of_logarithms);
        let has_clusters = cohort.map_or(model.response.clusters.is_some(), Cohort::has_clusters);
        intervals::check_level(self.level)?;
        let has_ratios = |a: usize| intervals::ratio_name(family, a, is_of_logarithm).is_some();
        // Under a canonical link, the weights in H are those of Jeffreys's prior.
        let suits_firth = matches!(family.support(), Support::Category(_))
            && family.description().shares_formula
            || family.has_risk_sets()
            || family.is_scalar() && family.is_canonical() && family.has_known_scale() && family.is_floored();
        let outside = terms.outside_labels().next();
        if self.exponentiate && !(0..family.description().formulas()).any(has_ratios) {
            Err(intervals::no_ratios(family))
        } else if let Some(kind) = self.residuals.filter(|kind| !kind.suits(family)) {
            Err(Error::input(family.name(), format!("has no {kind} residuals")))
        } else if self.firth && !suits_firth {
            Err(Error::input(
                "firth",
                format!("is for binomial(logit), poisson(log), multinom and cox, and not for {family}"),
            ))
        } else if let Some(label) = outside.filter(|_| self.firth || self.robust || has_clusters) {
            let what = if self.firth { "Firth's penalty" } else { "robust errors" };
            let problem = message![
                format!(
                    "cannot be fitted with {what}, for which random effects must be independent, with up to 150 levels, and have "
                ),
                Setting::Integration.to(Integration::Laplace)
            ];
            Err(Error::input(label, problem))
        } else {
            Ok(())
        }
    }

    /// A family with any free parameters at the values that the search starts from.
    pub(super) fn starting(&self, family: &Family) -> Family {
        if !family.has_free_parameters() {
            return family.clone();
        }
        let usual =
            || family.description().parameters.iter().filter_map(|parameter| parameter.start).collect();
        let earlier = self
            .start
            .iter()
            .map(|earlier| &earlier.family)
            .find(|earlier| earlier.name() == family.name() && earlier.text() == family.text());
        family.at(&earlier.map_or_else(usual, |earlier| earlier.values().to_vec()))
    }
}
