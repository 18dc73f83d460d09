//! The search for the smoothing parameters: from the starts of a batch to its optima, by the way that reads the rows least.

mod criterion;
mod evaluator;
mod newton;
mod profile;
pub(super) mod restart;
mod surrogate;

use std::sync::Arc;

use criterion::State;
use evaluator::Evaluator;
use ndarray::Array2;
use newton::{LONGEST_STEP, Point};
pub(super) use newton::{MAX_ROUNDING, Optimum};
use restart::Rival;
pub(super) use surrogate::request;
use surrogate::{Arrivals, Surrogate};

use super::{
    Options,
    batch::Batch,
    likelihood::{Likelihood, Runaway},
    pilot::Pilot,
    route::Route,
    runner::{Purpose, Runner},
    start::Start,
};
use crate::{Inputs, Resident, Result, model::Subject};

/// In the sum of the gradient. A criterion with no minimum falls by about ½ for each unpenalised coefficient.
const STEEP: f64 = 0.5;

/// One fit's search, and where it is to go on from.
#[derive(Clone)]
pub(super) struct Search {
    pub start: Arc<Start>,
    pub likelihood: Arc<Likelihood>,
    rho: Vec<f64>,
    /// For β, to be tried in turn.
    guesses: Vec<Vec<f64>>,
    /// Those taken so far.
    steps: usize,
    longest_step: f64,
    /// For a search from another start, what it has to beat.
    rival: Option<Rival>,
}

/// The best end that a fit's searches have reached.
pub(super) struct Found {
    pub start: Arc<Start>,
    pub likelihood: Arc<Likelihood>,
    pub optimum: Optimum<State>,
    /// Why the first search was taken to fall without limit, if it was. This may still be a local minimum.
    pub runaway: Option<Runaway>,
}

/// Runs the searches of one batch, whose fits must have the same aliased columns.
pub(super) struct Optimizer {
    exact: Evaluator,
    surrogate: Option<Surrogate>,
    /// The last expansion of the first searches, if it was made at all of their optima.
    pub pilot: Option<Pilot>,
}

impl Search {
    pub fn new(subject: &Subject, start: Arc<Start>, likelihood: Arc<Likelihood>) -> Self {
        let guesses = start.guesses(subject, &likelihood.null);
        Self {
            rho: start.rho.clone(),
            guesses,
            steps: 0,
            longest_step: LONGEST_STEP,
            rival: None,
            start,
            likelihood,
        }
    }

    /// The same fit's first search, given all that its start now knows.
    pub fn afresh(&self, subject: &Subject) -> Self {
        Self::new(subject, self.start.clone(), self.likelihood.clone())
    }

    fn is_restart(&self) -> bool {
        self.rival.is_some()
    }

    fn gives_up(&self, point: &Point<State>, steepest: f64) -> bool {
        // A minimum can lie just past the first sign of a runaway, but not while the criterion falls steeply.
        let fall: f64 =
            (0..self.start.penalties()).filter(|&j| self.start.is_free(j)).map(|j| point.gradient[j]).sum();
        let is_running_away = point.state.runaway.is_some() && (self.is_restart() || fall > STEEP);
        is_running_away || self.rival.as_ref().is_some_and(|rival| rival.beats(point, steepest))
    }
}

impl Optimizer {
    pub async fn new(runner: &mut Runner, batch: &Batch, searches: &[Search]) -> Result<Self> {
        let route = Route::of_all(runner);
        let known =
            if route == Route::Quadratic { sums(runner, batch, searches).await? } else { Inputs::new() };
        let surrogate = (route == Route::Surrogate).then(Surrogate::new);
        Ok(Self { exact: Evaluator::exact(known), surrogate, pilot: None })
    }

    /// The first search of each fit. The outer error is no one fit's.
    pub async fn search(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        searches: &[Search],
        options: &Options,
    ) -> Result<Vec<Result<Found>>> {
        let ends = self.minimise(runner, batch, searches.to_vec(), options).await?;
        Ok(searches.iter().zip(ends).map(|(search, end)| Ok(Found::new(search, end?))).collect())
    }

    /// The exact search goes on with any fit that the surrogate's rounds leave.
    async fn minimise(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        mut searches: Vec<Search>,
        options: &Options,
    ) -> Result<Vec<Result<Optimum<State>>>> {
        let Arrivals { optima, pilot } = match &mut self.surrogate {
            Some(surrogate) => surrogate.minimise(runner, batch, &mut searches, options).await?,
            None => Arrivals::none(searches.len()),
        };
        self.pilot = pilot;
        let left = Vec::from_iter((0..searches.len()).filter(|&place| optima[place].is_none()));
        let searches = Vec::from_iter(left.iter().map(|&place| &searches[place]));
        let mut ends = self.exact.minimise(runner, &batch.only(left), &searches, options).await?.into_iter();
        let end = |optimum: Option<_>| optimum.map(Ok).or_else(|| ends.next());
        Ok(optima.into_iter().filter_map(end).collect())
    }
}

impl Found {
    fn new(Search { start, likelihood, .. }: &Search, mut optimum: Optimum<State>) -> Self {
        let runaway = optimum
            .point
            .state
            .runaway
            .filter(|_| !restart::is_minimum(&optimum) && !start.is_wholly_separated());
        optimum.converged &= !start.is_wholly_separated();
        Self { start: start.clone(), likelihood: likelihood.clone(), optimum, runaway }
    }
}

/// All that a quadratic deviance needs of the rows.
async fn sums(runner: &mut Runner, batch: &Batch, searches: &[Search]) -> Result<Inputs> {
    let start = &searches[0].start;
    if let Some(blocks) = &start.blocks {
        let known = |name: &str| blocks.value(name).map(|value| Resident::new(value.clone()));
        return Ok(Inputs::new().with("known_gram", &known("gram")?).with("known_cross", &known("cross")?));
    }
    let beta = batch.stack(searches.iter().map(|search| &*search.start.pilot));
    let inputs = batch.with_rows(runner, Pilot::request(beta.clone()));
    let inputs = start.at(batch, inputs, searches.iter().map(|search| &*search.rho), "theta");
    let outputs = runner.run_for((Purpose::Expansion, batch, beta.ncols()), inputs).await?;
    let flat = Array2::zeros(beta.dim());
    Ok(Pilot::new(&outputs)?.for_reml(beta, flat))
}
