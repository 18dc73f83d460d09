//! All that is fixed about one fit before its search begins.

mod columns;
mod constants;
mod hyperparameters;
mod initial;
mod totals;

use std::{
    f64::consts::{LN_2, TAU},
    sync::Arc,
};

pub use hyperparameters::Hyperparameters;
pub use initial::{FirstPass, InitialFit, Start};
pub use totals::Totals;

use super::Options;
use crate::{
    Family, Result,
    fitted::Method,
    likelihood::{MIN_WEIGHT, Support, Variable},
    model::{Outcome, WorkingBasis},
    ops::{
        HELD,
        reml::{MAX_ROUNDING, Settings, Table},
    },
};

/// Under quadrature, the largest effect on the latent scale of cases or categories. The Hessian is a difference of terms that
/// are about this many times its size, so far beyond it the rule's error can make that indefinite.
pub const MAX_LATENT_SD: f64 = 100.0;

/// The spacing of the knots of the saturated likelihood's table, in the logarithm of the scale and of a parameter. Its
/// slope is then right to a part in 10⁷, and Tweedie's wavers in the scale when its power is near 1.
const SCALE_SPACING: f64 = 1.0 / 12.0;
const PARAMETER_SPACING: f64 = 0.25;

/// A response under a model, with what its first pass has shown.
pub struct Problem {
    pub outcome: Outcome,
    /// The working basis, without the columns that were dropped.
    pub basis: Arc<WorkingBasis>,
    /// The basis that the graphs work in. A batch shares one with every column, and holds the dropped ones at 0.
    pub solved: Arc<WorkingBasis>,
    pub hyperparameters: Hyperparameters,
    pub initial: InitialFit,
    pub totals: Totals,
    /// The saturated log likelihood about the start.
    pub saturated: Table,
    pub method: Method,
    /// Whether its covariance is a sandwich.
    pub is_robust: bool,
}

/// The terms of 2 reml that depend on φ, at the φ that minimises them.
pub struct ProfiledScale {
    pub scale: f64,
    pub value: f64,
}

impl Problem {
    /// `shared` is the basis of its batch, unless it is alone in that.
    pub fn new(
        outcome: Outcome,
        start: Start,
        totals: Totals,
        shared: Option<Arc<WorkingBasis>>,
        options: &Options,
    ) -> Self {
        let Start { basis, hyperparameters, initial } = start;
        let solved = shared.unwrap_or_else(|| basis.clone());
        let problem = Self {
            method: options.method,
            is_robust: options.robust || outcome.response().is_robust(),
            outcome,
            basis,
            solved,
            hyperparameters,
            initial,
            totals,
            saturated: Table::constant(0.0),
        };
        // Most fits explain less than nine tenths of the null deviance, which this table then reaches.
        let scale =
            (problem.totals.null.deviance / problem.outcome.response().count as f64).max(1e-290).ln() - 1.0;
        let theta = problem.hyperparameters.parameters().map(|j| problem.hyperparameters[j].start).next();
        Self { saturated: problem.tabulate(theta.unwrap_or(scale)), ..problem }
    }

    /// Adds the random effects outside the design, and their hyperparameters. For each of those, `information` is the mean over
    /// the levels of its effect's, at the starting weights.
    pub fn add_outside(&mut self, information: &[f64], options: &Options) {
        let terms = self.outcome.terms();
        let of_groups = terms.groups.iter().flat_map(|groups| &groups.effects).map(|effect| (effect, None));
        let entries = terms.levels.iter().flat_map(|levels| &levels.entries);
        let of_levels = entries.map(|entry| (&entry.effect, entry.is_free.then_some(entry.elements[0])));
        let limited = self.limited_entries();
        for (j, ((effect, free), &information)) in of_groups.chain(of_levels).zip(information).enumerate() {
            match free {
                Some((a, c)) => self.hyperparameters.add_free_entry(&effect.label, a == c, information),
                None => self.hyperparameters.add_precision(
                    &effect.label,
                    effect.fixed,
                    effect.precision,
                    information,
                    options,
                ),
            }
            if j < limited {
                self.hyperparameters.limit_last_entry(MAX_LATENT_SD);
            }
        }
        self.initial.guesses.iter_mut().for_each(|guess| guess.resize(guess.len() + terms.outside()[0], 0.0));
    }

    /// How many of the first entries of the covariance factor are kept within [`MAX_LATENT_SD`].
    fn limited_entries(&self) -> usize {
        let support = self.outcome.response().family.support();
        let levels = self
            .outcome
            .terms()
            .levels
            .iter()
            .filter(|_| matches!(support, Support::Proportion | Support::Category(_)));
        levels.map(|levels| levels.integrated_entries()).sum()
    }

    /// The label of a random effect that has reached that size at some ρ, and so has no estimate.
    pub fn endless_effect(&self, rho: &[f64]) -> Option<&str> {
        let entries = self.hyperparameters.outside().zip(self.hyperparameters.factor_entries(rho));
        let is_endless = |&(j, entry): &(usize, f64)| {
            self.hyperparameters.is_free(j) && entry.abs() > 0.999 * MAX_LATENT_SD
        };
        entries.take(self.limited_entries()).find(is_endless).map(|(j, _)| &*self.hyperparameters[j].label)
    }

    /// The β to start from. Each is tried in turn, until one gives every row a mean that it can have.
    pub fn guesses(&self) -> Vec<Vec<f64>> {
        self.initial.guesses(&self.outcome, self.totals.null.intercept)
    }

    /// Puts a better β before those of the first pass.
    pub fn settle(&mut self, beta: Vec<f64>) {
        self.initial.guesses.insert(0, beta);
    }

    /// The design's part of the first pass's β.
    pub fn first_guess(&self) -> &[f64] {
        &self.initial.guesses[0][..self.basis.size()]
    }

    /// Tests whether the response is separated, which must not be known yet. Every rank must call it.
    pub fn test_for_separation(&self) -> Result<bool> {
        self.initial.test_for_separation(&self.outcome, &self.basis)
    }

    /// What every search of it is told.
    pub fn settings(&self) -> Settings {
        let response = self.outcome.response();
        let family = &response.family;
        let rows = response.count as f64;
        let null = &self.totals.null;
        let is_binary = family.is_scalar() && family.support() == Support::Proportion && response.is_binary;
        let may_be_separated =
            self.initial.separation().is_some() || (!family.is_scalar() && family.support().has_edge());
        // Each group's rule is chosen afresh, and the slope in a family's parameters leaves out log|H|.
        let is_integrated =
            self.outcome.terms().levels.as_ref().is_some_and(|levels| levels.integrated.effects > 0);
        let of_quadrature = if is_integrated { MAX_ROUNDING } else { 0.0 };
        // Under ML the coefficients that were dropped cancel, and it is the penalised ones that are held.
        let held = match self.method {
            Method::Reml => self.solved.size() - self.basis.size(),
            Method::Ml => self.basis.size() - self.initial.unpenalised,
        };
        Settings {
            constant: -HELD.ln() * held as f64,
            rows,
            unpenalised: self.integrated_out(),
            groups: self.outcome.terms().groups().map_or(0.0, |groups| groups.count() as f64),
            null_deviance: null.deviance,
            null_weight: null.weight,
            deviance_unit: if family.is_scalar() { 0.0 } else { null.weight },
            floor_ratio: if family.is_floored() { MIN_WEIGHT / (null.weight / rows).max(0.1) } else { 0.0 },
            // A separated direction has only the least weights, beside the rounding of all the others.
            value_error: if may_be_separated { f64::EPSILON * null.weight / MIN_WEIGHT } else { 0.0 }
                + of_quadrature,
            // One row on the wrong side would cost more.
            separated_below: if is_binary {
                f64::max(2.0 * LN_2, null.deviance / rows)
            } else {
                f64::NEG_INFINITY
            },
            max_edf: 2.0 * (response.events + 1.0),
            penalties: self.hyperparameters.smoothing().end as u32,
            has_scale: !family.has_known_scale(),
            has_parameter: family.is_scalar() && family.has_free_parameters(),
            has_an_event_for_each: self.has_an_event_for_each(),
            is_canonical: family.is_canonical(),
            is_searching: self.hyperparameters.iter().any(|entry| entry.bounds.is_free()),
            ..Settings::default()
        }
    }

    /// The saturated log likelihood about a logarithm of the family's parameter or else of the scale, if either is estimated.
    pub fn tabulate(&self, centre: f64) -> Table {
        let family = &self.outcome.response().family;
        let saturated = &self.totals.saturated;
        if !family.is_scalar() {
            Table::constant(0.0)
        } else if let Some(bounds) =
            self.hyperparameters.parameters().map(|j| self.hyperparameters[j].bounds).next()
        {
            let spacing = PARAMETER_SPACING.min((bounds.high - bounds.low) / 64.0);
            Table::new(centre, spacing, |x| {
                family.at(&[x.exp()]).saturated_at(saturated, 1.0, Variable::Parameter(0))
            })
        } else if family.has_known_scale() {
            Table::constant(family.saturated_at(saturated, 1.0, Variable::Scale).value)
        } else {
            Table::new(centre, SCALE_SPACING, |x| family.saturated_at(saturated, x.exp(), Variable::Scale))
        }
    }

    /// Its family, with any parameters that are estimated at their values in some ρ.
    pub fn family_at(&self, rho: &[f64]) -> Family {
        let family = &self.outcome.response().family;
        match &*self.hyperparameters.parameter_values(rho) {
            [] => family.clone(),
            values => family.at(values),
        }
    }

    /// The number of unpenalised coefficients that the criterion integrates out.
    pub fn integrated_out(&self) -> f64 {
        if self.method == Method::Reml { self.initial.unpenalised as f64 } else { 0.0 }
    }

    /// Whether there are as many events as unpenalised coefficients.
    pub fn has_an_event_for_each(&self) -> bool {
        self.outcome.response().events >= self.initial.unpenalised as f64
    }

    /// Profiles φ out, given the penalised deviance.
    pub fn profile_scale(&self, family: &Family, objective: f64) -> ProfiledScale {
        // An exact fit would otherwise have a scale of zero.
        let objective = if family.has_known_scale() { objective } else { objective.max(1e-290) };
        let scale = if family.has_known_scale() { 1.0 } else { self.likeliest_scale(family, objective) };
        let value =
            self.minus_twice_log(family, objective, scale) - self.integrated_out() * (TAU * scale).ln();
        ProfiledScale { scale, value }
    }

    /// −2 times the log likelihood.
    pub fn minus_twice_log(&self, family: &Family, deviance: f64, scale: f64) -> f64 {
        deviance / scale - 2.0 * family.saturated_at(&self.totals.saturated, scale, Variable::Scale).value
    }

    /// Newton's method in log φ, from the Gaussian answer.
    fn likeliest_scale(&self, family: &Family, objective: f64) -> f64 {
        let unpenalised = self.integrated_out();
        let mut scale = objective / (self.outcome.response().count as f64 - unpenalised);
        for _ in 0..100 {
            let saturated = family.saturated_at(&self.totals.saturated, scale, Variable::Scale);
            let curvature = (objective / scale - 2.0 * saturated.curvature).abs();
            let step = (objective / scale + unpenalised + 2.0 * saturated.slope) / curvature;
            scale *= step.clamp(-1.0, 1.0).exp();
            if step.abs() < 1e-8 {
                break;
            }
        }
        scale
    }
}
