//! Takes the searches of a batch to their ends, in lockstep.
//!
//! Each fit has a search of its own, which knows nothing of the others. One run of `reml.toml` gives the criterion at
//! the trial of every search that is still going. The rest are masked.

use futures_util::future::join_all;

use super::{
    Search,
    criterion::{State, assemble},
    newton::{Newton, Optimum, Point, Settings},
};
use crate::{
    Error, Inputs, Program, Result,
    fit::{
        Options,
        batch::{Batch, Share},
        runner::{Purpose, Runner},
    },
    trace::Recorder,
};

/// Up to this many operations, waking another thread takes longer than the work.
const QUICK: usize = 1 << 17;

/// Gives searches their criterion.
pub(super) struct Evaluator {
    /// What the graph is told, so that it need not read the rows for that.
    pub known: Inputs,
    /// Whether the criterion is exact only where that was found.
    is_surrogate: bool,
    program: Option<Program>,
}

/// A search that is still going.
struct Running<'a> {
    /// In the batch.
    place: usize,
    search: &'a Search,
    newton: Newton<'a, State>,
    /// The guesses for β that have failed at the trial.
    failures: usize,
}

impl Evaluator {
    pub fn exact(known: Inputs) -> Self {
        Self { known, is_surrogate: false, program: None }
    }

    pub fn surrogate() -> Self {
        Self { known: Inputs::new(), is_surrogate: true, program: None }
    }

    /// The fits must have the same aliased columns, since they share one map and one set of penalties.
    pub async fn minimise(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        searches: &[&Search],
        options: &Options,
    ) -> Result<Vec<Result<Optimum<State>>>> {
        let recorder = runner.searches.clone();
        let silent = Recorder::default();
        let mut going = Vec::from_iter(searches.iter().enumerate().map(|(place, &search)| {
            let settings = Settings {
                bounds: &search.start.bounds,
                longest_step: search.longest_step,
                max_iterations: if search.start.is_wholly_separated() { 0 } else { options.max_iterations },
                progress: options.progress.as_deref().filter(|_| !search.is_restart()),
                recorder: if search.is_restart() { &silent } else { &recorder },
            };
            Running { place, search, newton: Newton::new(settings, &search.rho, search.steps), failures: 0 }
        }));
        let mut ends = Vec::from_iter(searches.iter().map(|_| None));
        while !going.is_empty() {
            let points = self.evaluate(runner, batch, &going).await?;
            for (fit, point) in going.iter_mut().zip(points) {
                ends[fit.place] = fit.advance(point, self.is_surrogate);
            }
            going.retain(|fit| ends[fit.place].is_none());
        }
        Ok(ends.into_iter().flatten().collect())
    }

    /// The criterion at each fit's trial. The outer error is no one fit's.
    async fn evaluate(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        fits: &[Running<'_>],
    ) -> Result<Vec<Result<Point<State>>>> {
        let shares = match self.run(runner, &batch.only(fits.iter().map(|fit| fit.place)), fits).await {
            // Only the graphs that take one fit fail as a whole.
            Err(error @ Error::Numerical { .. }) if fits.len() == 1 => return Ok(vec![Err(error)]),
            shares => shares?,
        };
        let (engine, family, is_surrogate) = (&runner.engine, runner.family, self.is_surrogate);
        let points = fits.iter().zip(shares).map(|(fit, share)| async move {
            let Search { start, likelihood, guesses, .. } = fit.search;
            let rho = fit.newton.trial().to_vec();
            let cost = guesses[0].len() * rho.len() + start.frame.basis.cost() + likelihood.saturated.cost();
            let (start, likelihood) = (start.clone(), likelihood.clone());
            let work = move || assemble(family, &start, &likelihood, rho, &share, is_surrogate);
            if cost <= QUICK { work() } else { engine.compute_as("assemble REML", work).await }
        });
        Ok(join_all(points).await)
    }

    async fn run(&mut self, runner: &mut Runner, live: &Batch, fits: &[Running<'_>]) -> Result<Vec<Share>> {
        let start = &fits[0].search.start;
        let guesses = Vec::from_iter(fits.iter().map(Running::guess));
        let inputs = live.with_rows(runner, self.known.clone());
        let inputs = start.at(live, inputs, fits.iter().map(|fit| fit.newton.trial()), "theta");
        let inputs = inputs.with("start", live.stack(guesses.iter().map(Vec::as_slice)));
        let purpose = if self.is_surrogate { Purpose::PilotReml } else { Purpose::Reml };
        let program = match &self.program {
            Some(program) => program,
            None => {
                self.program.insert(runner.program((purpose, live, start.coefficients()), &inputs).await?)
            }
        };
        Ok(live.shares(runner.run(program, inputs).await?))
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

    fn advance(&mut self, point: Result<Point<State>>, is_surrogate: bool) -> Option<Result<Optimum<State>>> {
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
