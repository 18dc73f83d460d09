//! All that is fixed about one fit before its search begins.

mod hyperparameters;
mod initial;
mod totals;

use std::{
    f64::consts::{LN_2, TAU},
    sync::Arc,
};

pub use hyperparameters::{Bounds, Hyperparameters};
pub use initial::{FirstPass, InitialFit, Start};
pub use totals::Totals;

use super::Options;
use crate::{
    Family, Result,
    likelihood::{MIN_WEIGHT, Support, Variable},
    model::{Outcome, WorkingBasis},
};

/// A response under a model, with what its first pass has shown.
pub struct Problem {
    pub outcome: Outcome,
    /// The working basis, without the columns that were dropped.
    pub basis: Arc<WorkingBasis>,
    pub hyperparameters: Hyperparameters,
    pub initial: InitialFit,
    pub totals: Totals,
}

/// A sign that the criterion falls without limit as λ → 0, since Laplace's approximation fails where weights vanish.
#[derive(Clone, Copy)]
pub enum Runaway {
    /// The fit parts all the cases from all the controls.
    Separation,
    /// The fit has a peak for each event, at two degrees of freedom each.
    FewEvents,
}

/// The terms of 2 reml that depend on φ, at the φ that minimises them.
pub struct ProfiledScale {
    pub scale: f64,
    pub value: f64,
    /// The second derivative of `value` in log φ, which is infinite if φ is known.
    pub curvature: f64,
}

impl Problem {
    /// Adds the groups' effects and their precisions. `information` is the mean of each effect's, at the starting weights.
    pub fn add_groups(&mut self, information: &[f64], options: &Options) {
        let Some(groups) = self.outcome.terms().groups() else { return };
        for (effect, information) in groups.effects.iter().zip(information) {
            self.hyperparameters.add_precision(
                &effect.label,
                effect.fixed,
                effect.precision,
                *information,
                options,
            );
        }
        self.initial.guesses.iter_mut().for_each(|guess| guess.resize(guess.len() + groups.unknowns(), 0.0));
    }

    /// The β to start from. Each is tried in turn, until one gives every row a mean that it can have.
    pub fn guesses(&self) -> Vec<Vec<f64>> {
        self.initial.guesses(&self.outcome, self.totals.null.intercept)
    }

    /// Tests whether the response is separated, which must not be known yet. Every rank must call it.
    pub fn test_for_separation(&self) -> Result<bool> {
        self.initial.test_for_separation(&self.outcome, &self.basis)
    }

    /// What a fit shows of a criterion with no minimum, given its penalised deviance and the edf of its penalised part.
    pub fn runaway(&self, objective: f64, edf: f64) -> Option<Runaway> {
        let response = self.outcome.response();
        // One row on the wrong side would cost more.
        let threshold = f64::max(2.0 * LN_2, self.totals.null.deviance / response.count as f64);
        if response.family.support() == Support::Proportion && response.is_binary && objective < threshold {
            Some(Runaway::Separation)
        } else {
            (edf > 2.0 * (response.events + 1.0)).then_some(Runaway::FewEvents)
        }
    }

    /// The floor on a row's weight over a typical starting weight, or 0 if the family has no floor.
    pub fn floor_ratio(&self) -> f64 {
        let response = self.outcome.response();
        let typical = (self.totals.null.weight / response.count as f64).max(0.1);
        if response.family.is_floored() { MIN_WEIGHT / typical } else { 0.0 }
    }

    /// Whether there are as many events as unpenalised coefficients.
    pub fn has_an_event_for_each(&self) -> bool {
        self.outcome.response().events >= self.initial.unpenalised as f64
    }

    /// Profiles φ out, given the penalised deviance.
    pub fn profile_scale(&self, family: &Family, objective: f64) -> ProfiledScale {
        // An exact fit would otherwise have a scale of zero.
        let objective = objective.max(1e-290);
        let (scale, curvature) = if family.has_known_scale() {
            (1.0, f64::INFINITY)
        } else {
            self.likeliest_scale(family, objective)
        };
        let value = self.minus_twice_log(family, objective, scale)
            - self.initial.unpenalised as f64 * (TAU * scale).ln();
        ProfiledScale { scale, value, curvature }
    }

    /// −2 times the log likelihood.
    pub fn minus_twice_log(&self, family: &Family, deviance: f64, scale: f64) -> f64 {
        deviance / scale - 2.0 * family.saturated_at(&self.totals.saturated, scale, Variable::Scale).value
    }

    /// Newton's method in log φ, from the Gaussian answer. It also gives the curvature there.
    fn likeliest_scale(&self, family: &Family, objective: f64) -> (f64, f64) {
        let unpenalised = self.initial.unpenalised as f64;
        let mut scale = objective / (self.outcome.response().count as f64 - unpenalised);
        let mut curvature = 0.0;
        for _ in 0..100 {
            let saturated = family.saturated_at(&self.totals.saturated, scale, Variable::Scale);
            curvature = (objective / scale - 2.0 * saturated.curvature).abs();
            let step = (objective / scale + unpenalised + 2.0 * saturated.slope) / curvature;
            scale *= step.clamp(-1.0, 1.0).exp();
            if step.abs() < 1e-8 {
                break;
            }
        }
        (scale, curvature)
    }
}
