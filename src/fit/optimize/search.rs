//! One fit's search: where it starts, when it gives up, and what it found.

use std::sync::Arc;

use super::newton::{LONGEST_STEP, Optimum};
use crate::fit::{
    evaluate::{Point, State, Trial},
    problem::{Problem, Runaway},
};

/// A steep fall, in the sum of the gradient. A criterion with no minimum falls by about ½ for each unpenalised coefficient.
const STEEP: f64 = 0.5;

/// A start is given up if it is this much worse than the best, for each penalty.
const HOPELESS: f64 = 4.0;
/// A search whose gradient is below this has little left to gain.
const LEVEL: f64 = 5e-3;
/// Two minima differ by more than this in some term's degrees of freedom.
const DISTINCT: f64 = 0.5;
/// Another minimum must be this much lower, so that rounding never chooses between two ends of the same one.
const GAIN: f64 = 1e-3;

/// One fit's search, and where it is to go on from.
#[derive(Clone)]
pub struct Search {
    /// The fit's index among the evaluator's problems.
    pub(super) place: usize,
    pub(super) problem: Arc<Problem>,
    pub(super) rho: Vec<f64>,
    /// The guesses for β, to be tried in turn.
    pub(super) guesses: Vec<Vec<f64>>,
    /// The Newton steps taken so far.
    pub(super) steps: usize,
    pub(super) longest_step: f64,
    /// For a search from another start, what it has to beat.
    pub(super) rival: Option<Rival>,
}

/// The best end so far, which a search from another start has to beat.
#[derive(Clone)]
pub(super) struct Rival {
    /// The criterion at the best end, or infinity if that is no minimum.
    value: f64,
    edf: Vec<f64>,
}

/// The best end that a fit's searches have reached.
pub struct Found {
    /// The fit's index among the evaluator's problems.
    pub place: usize,
    pub problem: Arc<Problem>,
    pub optimum: Optimum<State>,
    /// Why the first search was taken to fall without limit, if it was. This may still be a local minimum.
    pub runaway: Option<Runaway>,
}

impl Search {
    /// A search from the start, given all that the problem now knows.
    pub fn new(place: usize, problem: &Arc<Problem>) -> Self {
        Self {
            place,
            problem: problem.clone(),
            rho: problem.hyperparameters.start(),
            guesses: problem.guesses(),
            steps: 0,
            longest_step: LONGEST_STEP,
            rival: None,
        }
    }

    pub(super) fn is_restart(&self) -> bool {
        self.rival.is_some()
    }

    pub(super) fn gives_up(&self, point: &Point<State>, steepest: f64) -> bool {
        let hyperparameters = &self.problem.hyperparameters;
        let free = hyperparameters.smoothing().filter(|&j| hyperparameters.is_free(j));
        // A minimum can lie just past the first sign of a runaway, but not while the criterion falls steeply.
        let fall: f64 = free.map(|j| point.gradient[j]).sum();
        let is_running_away = point.state.runaway.is_some() && (self.is_restart() || fall > STEEP);
        is_running_away || self.rival.as_ref().is_some_and(|rival| rival.beats(point, steepest))
    }
}

impl Rival {
    pub fn new(best: &Optimum<State>) -> Self {
        let value = if best.is_minimum() { best.point.value } else { f64::INFINITY };
        Self { value, edf: best.point.edf.clone() }
    }

    /// Whether a search that has come to a point is unlikely to end lower.
    fn beats(&self, point: &Point<State>, steepest: f64) -> bool {
        let excess = point.value - self.value;
        let is_apart = point.edf.iter().zip(&self.edf).any(|(a, b)| (a - b).abs() > DISTINCT);
        excess > -GAIN && (!is_apart || steepest < LEVEL || excess > HOPELESS * point.edf.len() as f64)
    }

    pub fn loses_to(&self, end: &Optimum<State>) -> bool {
        end.is_minimum() && end.point.state.runaway.is_none() && end.point.value < self.value - GAIN
    }
}

impl Found {
    /// The end of a fit's first search.
    pub fn new(place: usize, problem: &Arc<Problem>, mut optimum: Optimum<State>) -> Self {
        let is_separated = problem.initial.is_wholly_separated();
        let runaway = optimum.point.state.runaway.filter(|_| !optimum.is_minimum() && !is_separated);
        optimum.converged &= !is_separated;
        Self { place, problem: problem.clone(), optimum, runaway }
    }

    /// The trial at its optimum.
    pub fn trial(&self) -> Trial {
        Trial {
            place: self.place,
            rho: self.optimum.rho.clone(),
            beta: self.optimum.point.state.beta.clone(),
        }
    }
}

impl Optimum<State> {
    /// Whether both the hyperparameters and the coefficients converged.
    pub fn is_minimum(&self) -> bool {
        self.converged && self.point.state.converged
    }
}
