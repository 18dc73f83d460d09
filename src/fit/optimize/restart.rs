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

use std::collections::BTreeMap;

use super::{
    Found, Optimizer, Search,
    criterion::State,
    newton::{MAX_ROUNDING, Optimum, Point, TAIL},
    profile::other_minima,
};
use crate::{
    Error, Result,
    fit::{Options, batch::Batch, posterior::Posterior, runner::Runner, start::Start},
    model::Subject,
    ops::Distribution,
};

/// A start is given up if it is this much worse than the best, for each penalty.
const HOPELESS: f64 = 4.0;
/// A search whose gradient is below this has little left to gain.
const LEVEL: f64 = 5e-3;
/// Two minima differ by more than this in some term's degrees of freedom.
const DISTINCT: f64 = 0.5;
/// Another minimum must be this much lower, so that rounding never chooses between two ends of the same one.
const GAIN: f64 = 1e-3;
/// A better minimum has other starts of its own.
pub(in crate::fit) const MAX_ROUNDS: usize = 3;

/// A minimum of the surrogate is tried if it is at most this much higher: the first, and the second over the root of
/// the number of events. Only the lowest few are.
const LEAST_MARGIN: f64 = 0.02;
const MARGIN: f64 = 10.0;
const MAX_MINIMA: usize = 3;
/// With fewer events than this, the surrogate can miss a minimum.
const FEW_EVENTS: f64 = 300.0;

/// In ρ: from its upper bound to where a term is flat but can still recover, and from its start to where it is loose.
const FLAT: f64 = 12.0;
const LOOSE: f64 = 3.0;
const SHORT_STEP: f64 = 1.0;
const FEW_PENALTIES: usize = 4;

/// The best end so far, which a search from another start has to beat.
#[derive(Clone)]
pub(super) struct Rival {
    /// Infinite if that end is no minimum.
    value: f64,
    edf: Vec<f64>,
}

/// The searches that may lead to a better minimum, the likeliest first.
pub(in crate::fit) fn starts(
    subject: &Subject,
    found: &Found,
    posterior: &Posterior,
    options: &Options,
) -> Vec<Search> {
    let Found { start, likelihood, optimum, .. } = found;
    let is_hopeless = start.is_wholly_separated()
        || !likelihood.has_an_event_for_each()
        || optimum.point.rounding > MAX_ROUNDING;
    if is_hopeless || options.start.is_some() || optimum.iterations >= options.max_iterations {
        return Vec::new();
    }
    let mut search = Search::new(subject, start.clone(), likelihood.clone());
    search.steps = optimum.iterations;
    let rhos = if is_minimum(optimum) {
        search.guesses = vec![optimum.point.state.beta.clone()];
        other_starts(found, posterior)
    } else {
        search.longest_step = SHORT_STEP;
        smoother_starts(start)
    };
    rhos.into_iter().map(|rho| Search { rho, ..search.clone() }).collect()
}

/// Runs each fit's searches in turn, and returns the better minima that they found, each with its fit's place.
pub(in crate::fit) async fn improve(
    optimizer: &mut Optimizer,
    runner: &mut Runner,
    batch: &Batch,
    fits: Vec<Option<(&Found, Vec<Search>)>>,
    options: &Options,
) -> Result<Vec<(usize, Found)>> {
    let fits = Vec::from_iter(fits.into_iter().enumerate().filter_map(|(place, fit)| Some((place, fit?))));
    let mut better = BTreeMap::<usize, Found>::new();
    for turn in 0.. {
        let (mut going, mut searches) = (Vec::new(), Vec::new());
        for (place, (found, starts)) in fits.iter().filter(|(_, (_, starts))| turn < starts.len()) {
            let rival = Rival::new(&better.get(place).unwrap_or(found).optimum);
            going.push((*place, *found, rival.value));
            searches.push(Search { rival: Some(rival), ..starts[turn].clone() });
        }
        if going.is_empty() {
            break;
        }
        let _band = runner.searches.band("restart", turn + 1);
        let live = batch.only(going.iter().map(|&(place, ..)| place));
        let ends = optimizer.minimise(runner, &live, searches, options).await?;
        for ((place, found, to_beat), end) in going.into_iter().zip(ends) {
            match end {
                Ok(optimum)
                    if is_minimum(&optimum)
                        && optimum.point.state.runaway.is_none()
                        && optimum.point.value < to_beat - GAIN =>
                {
                    better.insert(
                        place,
                        Found {
                            optimum,
                            start: found.start.clone(),
                            likelihood: found.likelihood.clone(),
                            ..*found
                        },
                    );
                }
                Ok(_) | Err(Error::Numerical { .. }) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(better.into_iter().collect())
}

impl Rival {
    fn new(best: &Optimum<State>) -> Self {
        let value = if is_minimum(best) { best.point.value } else { f64::INFINITY };
        Self { value, edf: best.point.edf.clone() }
    }

    /// Whether a search that has come to a point is unlikely to end lower.
    pub fn beats(&self, point: &Point<State>, steepest: f64) -> bool {
        let excess = point.value - self.value;
        let is_apart = point.edf.iter().zip(&self.edf).any(|(a, b)| (a - b).abs() > DISTINCT);
        excess > -GAIN && (!is_apart || steepest < LEVEL || excess > HOPELESS * point.edf.len() as f64)
    }
}

pub(super) fn is_minimum(end: &Optimum<State>) -> bool {
    end.converged && end.point.state.converged
}

/// The penalties whose λ is not fixed.
fn free(start: &Start) -> impl Iterator<Item = usize> {
    (0..start.labels.len()).filter(|&j| start.is_free(j))
}

/// The ρ at which a penalty's term is flat, but can still recover.
pub(super) fn flattened(start: &Start, penalty: usize) -> f64 {
    start.bounds[penalty][1] - FLAT
}

fn other_starts(found: &Found, posterior: &Posterior) -> Vec<Vec<f64>> {
    let Found { start, likelihood, optimum, .. } = found;
    // A Gaussian surrogate errs only in holding the scale fixed, which matters as rows are few.
    let is_gaussian = optimum.point.state.family.distribution() == Distribution::Gaussian;
    let events = posterior
        .residual_df
        .filter(|_| is_gaussian)
        .unwrap_or(likelihood.null.weight / optimum.point.state.scale);
    let changed = |changes: &[(usize, f64)]| {
        let mut rho = optimum.rho.clone();
        changes.iter().for_each(|&(j, value)| rho[j] = value);
        rho
    };
    let mut minima = other_minima(found, posterior);
    // The profiles use Fisher's weights, which differ from the criterion's unless the link is canonical.
    let margin = if optimum.point.state.family.is_canonical() { MARGIN } else { 3.0 * MARGIN };
    minima.retain(|minimum| minimum.excess < LEAST_MARGIN + margin / events.sqrt());
    minima.sort_by(|a, b| a.excess.total_cmp(&b.excess));
    // Two lines can show the same minimum.
    minima.dedup_by(|a, b| {
        changed(&a.changes).iter().zip(changed(&b.changes)).all(|(a, b)| (a - b).abs() < 1.0)
    });
    minima.truncate(MAX_MINIMA);
    let mut starts = Vec::from_iter(minima.iter().map(|minimum| changed(&minimum.changes)));

    // The starting weights are far above those of rare events, and so are the λ that balance them.
    let shift = start.log_weight_ratio(posterior.gram).min(-LOOSE);
    let flat = free(start).filter(|&j| optimum.point.edf[j] < TAIL);
    let loosened = Vec::from_iter(flat.map(|j| (j, (start.rho[j] + shift).max(start.bounds[j][0]))));
    if events < FEW_EVENTS && !loosened.is_empty() {
        starts.push(changed(&loosened));
    }
    starts
}

/// With every term flat, with each flat in turn if there are few, and with none.
fn smoother_starts(start: &Start) -> Vec<Vec<f64>> {
    let without = |penalties: &[usize]| {
        let mut rho = start.rho.clone();
        penalties.iter().for_each(|&j| rho[j] = flattened(start, j));
        rho
    };
    let all = Vec::from_iter(free(start));
    let each = all.chunks(1).filter(|_| (2..=FEW_PENALTIES).contains(&all.len()));
    [&all[..], &[]].into_iter().filter(|_| !all.is_empty()).chain(each).map(without).collect()
}
