//! Looks for a better minimum than the one that Newton's method reached first.
//!
//! The criterion's minima differ in which terms are flat. A lone term may do about as well flat as curved, and of two
//! concurve terms either can carry the curve. The [surrogate](super::profile) shows such minima without reading a
//! row, and each that may be the lower is a start. With few events the surrogate can miss one, so such a fit also tries
//! its flat terms loosened. A start is given up if it is far worse than the best minimum, or is leading back to it.
//!
//! If the smooths can separate a binary response, the criterion falls without limit as λ → 0, because Laplace's
//! approximation fails there. Any minimum is then a shallow one on the way, which long steps pass over. A fit
//! that runs away or stalls tries again with short steps.
//!
//! A fit with fewer events than unpenalised coefficients tries no other start, since any lower end would be of that kind.

use super::{
    Found, Start,
    profile::{flattened, other_minima},
};
use crate::{
    fit::{Options, problem::Hyperparameters},
    inference::posterior::Posterior,
    ops::reml::{MAX_ROUNDING, TAIL},
};

/// The most rounds of restarts. A better minimum has other starts of its own.
pub const MAX_ROUNDS: usize = 3;

/// A minimum of the surrogate is tried if it is higher by at most `MIN_MARGIN + MARGIN / √events`, and is among the
/// `MAX_MINIMA` lowest.
const MIN_MARGIN: f64 = 0.02;
const MARGIN: f64 = 10.0;
const MAX_MINIMA: usize = 3;
/// With fewer events than this, the surrogate can miss a minimum.
const FEW_EVENTS: f64 = 300.0;

/// How far below its start a ρ leaves its term loose.
const LOOSE: f64 = 3.0;
const SHORT_STEP: f64 = 1.0;
const FEW_PENALTIES: usize = 4;

/// The starts that may lead to a better minimum, the likeliest first.
pub fn starts(found: &Found, posterior: &Posterior, options: &Options) -> Vec<Start> {
    let Found { problem, optimum, .. } = found;
    let is_hopeless = problem.initial.is_wholly_separated()
        || problem.endless_effect(&optimum.rho).is_some()
        || !problem.has_an_event_for_each()
        || optimum.point.rounding > MAX_ROUNDING;
    if is_hopeless || options.start.is_some() || optimum.iterations >= options.max_iterations {
        return Vec::new();
    }
    let mut start = Start { steps: optimum.iterations, ..Start::new(problem) };
    let rhos = if optimum.is_minimum() {
        (start.guesses, start.saturated) = (vec![optimum.beta.clone()], optimum.saturated);
        other_starts(found, posterior)
    } else {
        start.longest_step = SHORT_STEP;
        smoother_starts(&problem.hyperparameters)
    };
    rhos.into_iter().map(|rho| Start { rho, ..start.clone() }).collect()
}

/// The places of the λ that are not fixed.
fn free(hyperparameters: &Hyperparameters) -> impl Iterator<Item = usize> {
    hyperparameters.lambdas().filter(|&j| hyperparameters.is_free(j))
}

fn other_starts(found: &Found, posterior: &Posterior) -> Vec<Vec<f64>> {
    let Found { problem, optimum, .. } = found;
    let hyperparameters = &problem.hyperparameters;
    // The surrogate of a quadratic deviance errs only in holding the scale fixed, which matters as rows are few.
    let is_quadratic = optimum.family.is_quadratic();
    let events = match is_quadratic && !optimum.family.has_known_scale() {
        true => problem.outcome.response().count as f64 - posterior.edf_total,
        false => problem.totals.null.weight / optimum.scale,
    };
    let changed = |changes: &[(usize, f64)]| {
        let mut rho = optimum.rho.clone();
        changes.iter().for_each(|&(j, value)| rho[j] = value);
        rho
    };
    let mut minima = other_minima(found, posterior);
    // The profiles use Fisher's weights, which differ from the criterion's unless the link is canonical.
    let margin = if optimum.family.is_canonical() { MARGIN } else { 3.0 * MARGIN };
    minima.retain(|minimum| minimum.excess < MIN_MARGIN + margin / events.sqrt());
    minima.sort_by(|a, b| a.excess.total_cmp(&b.excess));
    // Two lines can show the same minimum.
    minima.dedup_by(|a, b| {
        changed(&a.changes).iter().zip(changed(&b.changes)).all(|(a, b)| (a - b).abs() < 1.0)
    });
    minima.truncate(MAX_MINIMA);
    let mut starts = Vec::from_iter(minima.iter().map(|minimum| changed(&minimum.changes)));

    // The starting weights are far above those of rare events, and so are the λ that balance them.
    let shift = problem.initial.log_weight_ratio(posterior.gram).min(-LOOSE);
    let flat = free(hyperparameters).filter(|&j| optimum.edf[j] < TAIL);
    let loosened = Vec::from_iter(
        flat.map(|j| (j, (hyperparameters[j].start + shift).max(hyperparameters[j].bounds.low))),
    );
    if events < FEW_EVENTS && !loosened.is_empty() {
        starts.push(changed(&loosened));
    }
    starts
}

/// The starts with every term flat, with each flat in turn if there are few, and with none.
fn smoother_starts(hyperparameters: &Hyperparameters) -> Vec<Vec<f64>> {
    let without = |penalties: &[usize]| {
        let mut rho = hyperparameters.start();
        penalties.iter().for_each(|&j| rho[j] = flattened(hyperparameters, j));
        rho
    };
    let places = Vec::from_iter(free(hyperparameters));
    let singly = places.chunks(1).filter(|_| (2..=FEW_PENALTIES).contains(&places.len()));
    [&places[..], &[]].into_iter().filter(|_| !places.is_empty()).chain(singly).map(without).collect()
}
