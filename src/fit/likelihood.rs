//! The parts of the likelihood that do not depend on β: the scale φ, and the null model.

use std::{
    f64::consts::{LN_2, TAU},
    ops::Range,
};

use super::saturated::Saturated;
use crate::{
    Family, Result, bulk,
    device::simd::leave_vectors,
    model::Response,
    ops::{LEAST_WEIGHT, Weights},
};

pub(super) struct Likelihood {
    pub saturated: Saturated,
    /// At θ = 1, if θ is yet to be found.
    pub null: NullModel,
    rows: f64,
    events: f64,
    /// The number of unpenalised coefficients.
    free: f64,
}

/// What is summed from the rows alone, which the host can do while the device works.
pub(super) struct Totals {
    saturated: Saturated,
    null: NullModel,
}

/// A sign that the criterion falls without limit as λ → 0, since Laplace's approximation fails where weights vanish.
#[derive(Clone, Copy)]
pub(super) enum Runaway {
    /// The fit parts all the cases from all the controls.
    Separation,
    /// It has a peak for each event, at two degrees of freedom each.
    FewEvents,
}

/// The fit with only an intercept and the offset.
#[derive(Clone, Copy)]
pub(super) struct NullModel {
    pub intercept: f64,
    pub deviance: f64,
    /// The sum of its rows' weights. For a rare binary or counted response it is about the number of events.
    pub weight: f64,
}

/// The terms of 2 reml that depend on φ, at the φ that minimises them.
pub(super) struct Profile {
    pub scale: f64,
    pub value: f64,
    /// Their second derivative in log φ, which is infinite if φ is known.
    pub curvature: f64,
}

impl Totals {
    pub fn new(response: &Response) -> Result<Self> {
        let family =
            if response.family.lacks_shape() { response.family.with_shape(1.0)? } else { response.family };
        Ok(Self { null: null_model(response, family)?, saturated: Saturated::new(response)? })
    }
}

impl Likelihood {
    pub fn new(Totals { saturated, null }: Totals, response: &Response, free: usize) -> Self {
        Self { saturated, null, rows: response.count as f64, events: response.events, free: free as f64 }
    }

    pub fn null_deviance(&self, response: &Response, family: Family) -> Result<f64> {
        Ok(if response.family.lacks_shape() { null_model(response, family)? } else { self.null }.deviance)
    }

    /// What a fit shows of a criterion with no minimum, given its penalised deviance and the edf of its penalised part.
    pub fn runaway(&self, objective: f64, edf: f64) -> Option<Runaway> {
        // One row on the wrong side would cost more.
        let least = f64::max(2.0 * LN_2, self.null.deviance / self.rows);
        if self.saturated.is_binary() && objective < least {
            Some(Runaway::Separation)
        } else {
            (edf > 2.0 * (self.events + 1.0)).then_some(Runaway::FewEvents)
        }
    }

    /// The floor on a row's weight over a typical starting weight, or 0 if the family has no floor.
    pub fn least_weight_ratio(&self) -> f64 {
        if self.events.is_finite() { LEAST_WEIGHT / (self.null.weight / self.rows).max(0.1) } else { 0.0 }
    }

    /// Whether there are as many events as unpenalised coefficients.
    pub fn has_an_event_for_each(&self) -> bool {
        self.events >= self.free
    }

    /// `objective` is the penalised deviance.
    pub fn profile(&self, family: Family, objective: f64) -> Profile {
        // An exact fit would otherwise have a scale of zero.
        let objective = objective.max(1e-290);
        let (scale, curvature) =
            if family.has_known_scale() { (1.0, f64::INFINITY) } else { self.scale(objective) };
        let value = self.minus_twice_log(family, objective, scale) - self.free * (TAU * scale).ln();
        Profile { scale, value, curvature }
    }

    /// −2 times the log likelihood.
    pub fn minus_twice_log(&self, family: Family, deviance: f64, scale: f64) -> f64 {
        let parameter = family.shape().filter(|_| family.has_known_scale()).unwrap_or(scale);
        deviance / scale - 2.0 * self.saturated.at(parameter)[0]
    }

    /// Newton's method in log φ, from the Gaussian answer.
    fn scale(&self, objective: f64) -> (f64, f64) {
        let (mut scale, mut curvature) = (objective / (self.rows - self.free), 0.0);
        for _ in 0..100 {
            let [_, first, second] = self.saturated.at(scale);
            curvature = (objective / scale - 2.0 * second).abs();
            let step = (objective / scale + self.free + 2.0 * first) / curvature;
            scale *= step.clamp(-1.0, 1.0).exp();
            if step.abs() < 1e-8 {
                break;
            }
        }
        (scale, curvature)
    }
}

fn null_model(response: &Response, family: Family) -> Result<NullModel> {
    let add = |sums: [f64; 3], terms: [f64; 3]| std::array::from_fn(|i| sums[i] + terms[i]);
    let total = |terms: &(dyn Fn([f64; 3]) -> [f64; 3] + Sync)| {
        let sum = |rows: Range<usize>| {
            leave_vectors();
            rows.map(|row| terms(response.observation(row))).fold([0.0; 3], add)
        };
        let own = bulk::reduce(0..response.y.len(), bulk::GRAIN, &sum, &add);
        response.ranks().reduce("the null deviance", own, add)
    };
    // One row of means has the same intercept if there is no offset, so then one pass is enough.
    let [y, weight, offset] = total(&|[y, weight, offset]| [weight * y, weight, weight * offset])?;
    let of_means = |eta| Ok(family.terms(Weights::Observed, y / weight, 1.0, eta));
    let start = minimise(family.guess(y / weight, 1.0), of_means)?.intercept - offset / weight;
    minimise(start, |eta| {
        // Most rows of most traits are one of these.
        let common = [0.0, 1.0].map(|y| family.terms(Weights::Observed, y, 1.0, eta));
        total(&|[y, weight, offset]| match (y == 0.0) | (y == 1.0) && (weight, offset) == (1.0, 0.0) {
            true => common[usize::from(y == 1.0)],
            false => family.terms(Weights::Observed, y, weight, eta + offset),
        })
    })
}

/// Newton's method with step halving in one unknown, given the deviance, score and weight there.
fn minimise(mut at: f64, terms: impl Fn(f64) -> Result<[f64; 3]>) -> Result<NullModel> {
    let mut step = 0.0;
    let mut best = NullModel { intercept: at, deviance: f64::INFINITY, weight: 0.0 };
    for _ in 0..100 {
        let [deviance, score, weight] = terms(at + step)?;
        if deviance <= best.deviance {
            at += step;
            step = score / weight;
            best = NullModel { intercept: at, deviance, weight };
            if score * step <= 1e-8 * deviance {
                return Ok(NullModel { intercept: at + step, deviance: deviance - score * step, weight });
            }
        } else {
            step *= 0.5;
        }
    }
    Ok(best)
}
