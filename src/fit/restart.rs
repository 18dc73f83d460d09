//! Looks for a better minimum than the one that Newton's method reached first.
//!
//! The criterion's minima differ in which terms are flat. A lone term may do about as well flat as curved, and of two
//! concurve terms either can carry the curve. So a small fit tries again with its flat terms loosened, and with each
//! curved term flattened in turn. A start is given up if it is far worse than the best minimum, or is leading back to it.
//!
//! If the smooths can separate a binary response, the criterion falls without limit as λ → 0, because Laplace's
//! approximation fails there. Any minimum is then a shallow one on the way, which long steps pass over. A small fit
//! that runs away tries again with short steps, from its start and with each term flattened in turn.

use super::{
    criterion::{Criterion, State},
    newton::{Newton, Optimum, Point, TAIL},
    start::Start,
};
use crate::{Error, Result, trace::Recorder};

/// A start is given up if it is this much worse than the best, for each penalty.
const HOPELESS: f64 = 4.0;
/// A search whose gradient is below this has little left to gain.
const LEVEL: f64 = 5e-3;
/// Two minima differ by more than this in some term's degrees of freedom.
const DISTINCT: f64 = 0.5;
/// Another minimum must be this much lower, so that rounding never chooses between two ends of the same one.
const GAIN: f64 = 1e-3;
/// A better minimum has other starts of its own.
const MOST_ROUNDS: usize = 3;

/// In ρ: from its upper bound to where a term is flat but can still recover, and from its start to where it is loose.
const FLAT: f64 = 12.0;
const LOOSE: f64 = 3.0;
const SHORT_STEP: f64 = 1.0;

/// The lowest minimum that is found, or else the end of the first search.
pub(super) async fn minimise(mut criterion: Criterion<'_>, newton: Newton<'_>) -> Result<Optimum<State>> {
    let (search, start) = (criterion.search, &*criterion.search.start);
    let mut best = newton.minimise(&mut criterion, &search.rho, search.steps, |_, _| false).await?;
    let is_unbounded = ran_away(start, &best);
    best.converged &= !is_unbounded;
    if !search.may_restart || best.iterations == newton.max_iterations {
        return Ok(Optimum { is_unbounded, ..best });
    }
    if is_unbounded {
        let (careful, starts) = (Newton { longest_step: SHORT_STEP, ..newton }, smoother_starts(start));
        improve(&mut criterion, careful, &starts, &mut best).await?;
    } else if is_minimum(&best) {
        for _ in 0..MOST_ROUNDS {
            if !improve(&mut criterion, newton, &other_starts(start, &best), &mut best).await? {
                break;
            }
        }
    }
    Ok(Optimum { is_unbounded, ..best })
}

/// Searches from each start, and says whether any led to a better minimum.
async fn improve(
    criterion: &mut Criterion<'_>,
    newton: Newton<'_>,
    starts: &[Vec<f64>],
    best: &mut Optimum<State>,
) -> Result<bool> {
    let (steps, silent, mut has_improved) = (best.iterations, Recorder::default(), false);
    let again = Newton { progress: None, recorder: &silent, ..newton };
    for (number, rho) in (1..).zip(starts) {
        let _band = newton.recorder.band("restart", number);
        let rival = is_minimum(best).then_some(&best.point);
        let gives_up = |point: &Point<State>, steepest: f64| {
            point.state.is_separated || rival.is_some_and(|rival| is_beaten(point, steepest, rival))
        };
        let is_better = |end: &Point<State>| {
            !end.state.is_separated && rival.is_none_or(|rival| end.value < rival.value - GAIN)
        };
        match again.minimise(criterion, rho, steps, gives_up).await {
            Ok(end) if is_minimum(&end) && is_better(&end.point) => (*best, has_improved) = (end, true),
            Ok(_) | Err(Error::Numerical { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(has_improved)
}

/// Whether a search that has come to a point is unlikely to end below a known minimum.
fn is_beaten(point: &Point<State>, steepest: f64, minimum: &Point<State>) -> bool {
    let excess = point.value - minimum.value;
    let is_apart = point.freedom.iter().zip(&minimum.freedom).any(|(a, b)| (a - b).abs() > DISTINCT);
    excess > -GAIN && (!is_apart || steepest < LEVEL || excess > HOPELESS * point.freedom.len() as f64)
}

fn is_minimum(end: &Optimum<State>) -> bool {
    end.converged && end.point.state.converged
}

/// Whether a search separated the rows by lowering some λ, until a bound or a breakdown stopped it.
fn ran_away(start: &Start, end: &Optimum<State>) -> bool {
    let is_stopped = |j: usize| !is_minimum(end) || end.rho[j] == start.bounds[j][0];
    end.point.state.is_separated && free(start).any(|j| end.rho[j] < start.rho[j] - LOOSE && is_stopped(j))
}

/// The penalties whose λ is not fixed.
fn free(start: &Start) -> impl Iterator<Item = usize> {
    (0..start.labels.len()).filter(|&j| start.bounds[j][0] < start.bounds[j][1])
}

fn flattened(start: &Start, mut rho: Vec<f64>, penalty: usize) -> Vec<f64> {
    rho[penalty] = start.bounds[penalty][1] - FLAT;
    rho
}

fn other_starts(start: &Start, minimum: &Optimum<State>) -> Vec<Vec<f64>> {
    let (flat, curved): (Vec<_>, Vec<_>) = free(start).partition(|&j| minimum.point.freedom[j] < TAIL);
    let loosened = |by: f64| {
        let mut rho = minimum.rho.clone();
        flat.iter().for_each(|&j| rho[j] = (start.rho[j] - by).max(start.bounds[j][0]));
        rho
    };
    // To take over a term's curve, another must be about as loose as that one was.
    let swapped =
        curved.iter().map(|&j| flattened(start, loosened((start.rho[j] - minimum.rho[j]).max(0.0)), j));
    (!flat.is_empty()).then(|| loosened(LOOSE)).into_iter().chain(swapped).collect()
}

fn smoother_starts(start: &Start) -> Vec<Vec<f64>> {
    let without = free(start).map(|j| flattened(start, start.rho.clone(), j));
    std::iter::once(start.rho.clone()).chain(without).collect()
}
