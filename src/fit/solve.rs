//! From the starts of a batch to its fits: the search, the summaries, any restarts, and the calibrated tests.
//!
//! A summary is made of each first minimum, since it is nearly always the last, and the same matrices show whether
//! there may be a better one.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{
    Fit, Fitted, Options,
    batch::Batch,
    calibration::{self, Refit},
    estimates::Estimates,
    inference,
    optimize::{Found, Optimizer, Search, restart},
    pilot::Pilot,
    posterior::Posterior,
    products::array,
    runner::{Purpose, Runner},
};
use crate::{Error, Family, Result};

/// A fit at the best end that its searches have reached, and what is still to be tried.
struct Solution {
    found: Arc<Found>,
    fit: Fit,
    estimates: Estimates,
    restarts: Vec<Search>,
    refits: Vec<Refit>,
}

/// The fit of each search, or why it has none. They must have the same aliased columns. The outer error is no one fit's.
pub(super) async fn solve(
    runner: &mut Runner,
    batch: &Batch,
    searches: &[Search],
    options: &Options,
) -> Result<Vec<Result<Fit>>> {
    let mut optimizer = Optimizer::new(runner, batch, searches).await?;
    let ends = optimizer.search(runner, batch, searches, options).await?;
    let mut solutions = summarise(runner, batch, ends, optimizer.pilot.take(), options).await?;

    let late = separated_late(runner, batch, searches, &solutions).await?;
    if !late.is_empty() {
        let again = |&place: &usize| searches[place].afresh(&batch.subjects[place]);
        let live = batch.only(late.iter().copied());
        let ends = optimizer.search(runner, &live, &Vec::from_iter(late.iter().map(again)), options).await?;
        for (place, solution) in late.into_iter().zip(summarise(runner, &live, ends, None, options).await?) {
            solutions[place] = solution;
        }
    }

    let runs_others =
        solutions.iter().flatten().any(|own| !own.restarts.is_empty() || !own.refits.is_empty());
    for _ in 0..restart::MAX_ROUNDS {
        let restarts = solutions.iter_mut().map(|solution| {
            solution.as_mut().ok().map(|solution| (&*solution.found, std::mem::take(&mut solution.restarts)))
        });
        let better = restart::improve(&mut optimizer, runner, batch, restarts.collect(), options).await?;
        let (places, ends): (Vec<_>, Vec<_>) =
            better.into_iter().map(|(place, end)| (place, Ok(end))).unzip();
        let summaries = summarise(runner, &batch.only(places.iter().copied()), ends, None, options).await?;
        for (place, solution) in places.into_iter().zip(summaries).filter(|(_, solution)| solution.is_ok()) {
            solutions[place] = solution;
        }
    }
    drop(optimizer);

    let live = batch.only((0..solutions.len()).filter(|&place| solutions[place].is_ok()));
    let tests = solutions
        .iter_mut()
        .flatten()
        .map(|solution| (&*solution.found, &mut solution.fit, &*solution.refits));
    calibration::calibrate(runner, &live, tests.collect()).await?;
    // A trace's curve would otherwise end at the deviance of a start that lost, or of a model without some term.
    for solution in solutions.iter().flatten().filter(|_| runs_others) {
        runner.searches.count("deviance", solution.fit.deviance);
    }
    for (place, solution) in solutions.iter_mut().enumerate().filter(|_| options.fitted) {
        if let Ok(Solution { fit, estimates, .. }) = solution {
            fit.fitted = Some(fitted(runner, &batch.only([place]), fit.family, estimates).await?);
        }
    }
    let fit = |(solution, search): (Result<Solution>, &Search)| match (solution, search.start.separation()) {
        (Err(Error::Numerical { .. }), Some(separation)) => Err(separation.refusal(&runner.model)),
        (solution, _) => Ok(solution?.fit),
    };
    Ok(solutions.into_iter().zip(searches).map(fit).collect())
}

/// Finds the covariances where some searches ended, and all that rests on them.
async fn summarise(
    runner: &mut Runner,
    batch: &Batch,
    ends: Vec<Result<Found>>,
    pilot: Option<Pilot>,
    options: &Options,
) -> Result<Vec<Result<Solution>>> {
    let live = batch.only((0..ends.len()).filter(|&place| ends[place].is_ok()));
    let found = Vec::from_iter(ends.iter().flatten());
    let Some(Found { start, .. }) = found.first() else {
        return Ok(ends.into_iter().filter_map(Result::err).map(Err).collect());
    };
    let beta = live.stack(found.iter().map(|found| &*found.optimum.point.state.beta));
    let (purpose, known) = Pilot::for_covariance(pilot.as_ref(), runner.family);
    let inputs = live.with_rows(runner, known.with("beta", beta.clone()));
    let inputs = start.at(&live, inputs, found.iter().map(|found| &*found.optimum.rho), "shape");
    let covariances = live.shares(runner.run_for((purpose, &live, start.coefficients()), inputs).await?);
    let mut score_variances = Vec::new();
    if live.subjects.iter().any(|subject| subject.response().has_sampling_weights) {
        let inputs = start.frame.with_map(live.with_rows(runner, crate::Inputs::new().with("beta", beta)));
        let outputs = runner.run_for((Purpose::ScoreVariance, &live, start.coefficients()), inputs).await?;
        score_variances = live.shares(outputs);
    }

    let mut score_variances = score_variances.into_iter();
    let mut outputs = covariances.into_iter().map(|covariance| (covariance, score_variances.next()));
    let engine = &runner.engine;
    let solutions = ends.into_iter().zip(batch.subjects.iter().cloned()).map(|(end, subject)| {
        let end = end.map(|found| (found, outputs.next().expect("each end has its outputs")));
        let options = options.clone();
        async move {
            let (found, (covariance, score_variance)) = end?;
            let work = move || {
                let posterior = Posterior::new(&subject, &found, &covariance, score_variance.as_ref())?;
                let summary = || {
                    let (mut fit, estimates) = inference::summarise(&subject, &found, &posterior)?;
                    calibration::doubtful(&subject, &found, &posterior, &mut fit)
                        .map(|refits| (fit, estimates, refits))
                };
                let (summary, restarts) =
                    rayon::join(summary, || restart::starts(&subject, &found, &posterior, &options));
                let (fit, estimates, refits) = summary?;
                Ok(Solution { found: Arc::new(found), fit, estimates, restarts, refits })
            };
            engine.compute_as("inference", work).await
        }
    });
    Ok(join_all(solutions).await)
}

/// The places of the fits that prove to be separated, of those whose test was put off until they gave cause for it.
async fn separated_late(
    runner: &Runner,
    batch: &Batch,
    searches: &[Search],
    solutions: &[Result<Solution>],
) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for (place, (Search { start, .. }, solution)) in searches.iter().zip(solutions).enumerate() {
        let gives_cause = match solution {
            Ok(Solution { fit, .. }) => !fit.converged || start.has_lost_information(fit),
            Err(error) => matches!(error, Error::Numerical { .. }),
        };
        if gives_cause && !start.is_tested_for_separation() {
            let (start, subject) = (start.clone(), batch.subjects[place].clone());
            let test = move || start.test_for_separation(&subject);
            places.extend(runner.engine.compute_as("test for separation", test).await?.then_some(place));
        }
    }
    Ok(places)
}

async fn fitted(runner: &mut Runner, batch: &Batch, family: Family, estimates: &Estimates) -> Result<Fitted> {
    let model = runner.model.clone();
    let inputs =
        runner.with_design(estimates.inputs(0, model.0.map.ncols())).with("map", array(&model.0.map));
    let inputs = model
        .0
        .groups
        .iter()
        .fold(inputs, |inputs, own| estimates.with_groups(inputs, [own.count(), own.effects.len()]));
    let outputs = runner.run_for((Purpose::Fitted, batch, 0), inputs).await?;
    // A trait has fitted values for the rows that it lacks too, which its own may not identify.
    let null_space = batch.subjects[0].cohort().map(|_| estimates.null_space.clone()).unwrap_or_default();
    let arranged = move |values: &[f64]| {
        let values = null_space.mask(values, &model.0.design, model.0.map.as_ref());
        model.0.groups.as_ref().map(|groups| groups.unsorted(&values)).unwrap_or(values)
    };
    runner.engine.compute(move || Fitted::new(family, &outputs, arranged)).await
}
