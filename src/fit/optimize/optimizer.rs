//! Newton's method for a whole batch, as a step function.
//!
//! The optimizer names a trial for each fit that is still going, and is told the criterion at each. Each fit's search
//! knows nothing of the others, so the batch that it is in never changes a result.

use super::{
    Optimum, Search,
    newton::{Newton, Settings},
};
use crate::{
    Result,
    fit::{
        Options,
        evaluate::{Evaluator, Point, State, Surrogate, Trial},
        problem::Bounds,
    },
    trace::Recorder,
};

struct Optimizer<'a> {
    going: Vec<Running<'a>>,
    /// The end of each search, once it has one.
    ends: Vec<Option<Result<Optimum>>>,
    is_surrogate: bool,
}

/// A search that is still going.
struct Running<'a> {
    /// Its index among the optimizer's searches.
    index: usize,
    search: &'a Search,
    newton: Newton<'a, State>,
    /// The guesses for β that have failed at the trial.
    failures: usize,
}

/// Takes each search to its end, on a surrogate or else on the exact criterion. The outer error is no one fit's.
pub async fn minimise(
    evaluator: &mut Evaluator<'_>,
    searches: &[&Search],
    surrogate: Option<&Surrogate>,
    options: &Options,
) -> Result<Vec<Result<Optimum>>> {
    let bounds = |search: &&Search| search.problem.hyperparameters.iter().map(|entry| entry.bounds).collect();
    let bounds: Vec<Vec<Bounds>> = searches.iter().map(bounds).collect();
    let recorder = evaluator.runner.searches.clone();
    let silent = Recorder::default();
    let going = searches.iter().zip(&bounds).enumerate().map(|(index, (&search, bounds))| {
        let settings = Settings {
            bounds,
            longest_step: search.longest_step,
            max_iterations: if search.problem.initial.is_wholly_separated() {
                0
            } else {
                options.max_iterations
            },
            progress: options.progress.as_deref().filter(|_| !search.is_restart()),
            recorder: if search.is_restart() { &silent } else { &recorder },
        };
        Running { index, search, newton: Newton::new(settings, &search.rho, search.steps), failures: 0 }
    });
    let ends = searches.iter().map(|_| None).collect();
    let mut optimizer = Optimizer { going: going.collect(), ends, is_surrogate: surrogate.is_some() };
    while !optimizer.going.is_empty() {
        let points = evaluator.criterion(optimizer.trials(), surrogate).await?;
        optimizer.step(points);
    }
    Ok(optimizer.ends.into_iter().flatten().collect())
}

impl Optimizer<'_> {
    /// Where the criterion is wanted next.
    fn trials(&self) -> Vec<Trial> {
        let trial = |fit: &Running| Trial {
            place: fit.search.place,
            rho: fit.newton.trial().to_vec(),
            beta: fit.guess(),
        };
        self.going.iter().map(trial).collect()
    }

    /// Takes the criterion at each of the trials.
    fn step(&mut self, points: Vec<Result<Point<State>>>) {
        for (fit, point) in self.going.iter_mut().zip(points) {
            self.ends[fit.index] = fit.advance(point, self.is_surrogate);
        }
        self.going.retain(|fit| self.ends[fit.index].is_none());
    }
}

impl Running<'_> {
    /// The β that PIRLS starts from: after a step, the predicted one and then the last.
    fn guess(&self) -> Vec<f64> {
        match (self.newton.near(), self.failures) {
            (Some(near), 0) => near.predict(self.newton.trial()),
            (Some(near), _) => near.beta.clone(),
            (None, failures) => self.search.guesses[failures].clone(),
        }
    }

    fn advance(&mut self, point: Result<Point<State>>, is_surrogate: bool) -> Option<Result<Optimum>> {
        let guesses = if self.newton.near().is_some() { 2 } else { self.search.guesses.len() };
        let has_failed = point.as_ref().map_or(true, |point| !point.state.converged);
        // A quadratic has one minimum, whatever the guess.
        if has_failed && !is_surrogate && self.failures + 1 < guesses {
            self.failures += 1;
            return None;
        }
        self.failures = 0;
        self.newton.advance(point, |point, steepest| !is_surrogate && self.search.gives_up(point, steepest))
    }
}
