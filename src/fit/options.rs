//! What a caller can ask of a fit.

use std::{num::NonZero, sync::Arc};

use indexmap::IndexMap;

use crate::{
    Error, Family, Result, Setting, error::nearest, fitted::Predictor, likelihood::Support, message::message,
    model::Model,
};

/// What a fit should do beyond the defaults.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether to return each row's fitted value. The default is not to.
    pub fitted: bool,
    /// Smoothing parameters that are fixed, by the labels that [`Fit::sp`](super::Fit::sp) has.
    pub sp: IndexMap<String, f64>,
    /// An earlier fit, whose smoothing parameters and θ the search starts from. No other start is then tried.
    pub start: Option<Predictor>,
    /// The most Newton steps in the smoothing parameters. The default is 200.
    pub max_iterations: usize,
    /// For [`fit_traits`](super::fit_traits), the most traits in a batch. By default that depends on the device. Memory may allow fewer.
    pub batch: Option<NonZero<usize>>,
    /// Called at the start of each search, and after each of its steps, but not while it tries other starts.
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
    pub(super) fn check(&self, model: &Model) -> Result<()> {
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
