//! From a batch of responses to its fits: the first pass, the search, the summaries, any restarts, and the calibrated tests.
//!
//! A summary is made of each first minimum, since it is nearly always the last, and the same matrices show whether
//! there may be a better one.

use std::{collections::BTreeMap, mem::take};

use futures_util::future::join_all;
use indexmap::IndexMap;

use super::{
    Options,
    evaluate::{Batch, Evaluator, Expansion, Runner, Trial, set_up},
    optimize::{Ends, Found, Search, Strategy, minimise, restart},
    summarise::{Summary, summarise},
};
use crate::{Error, Result, fitted::Fit, model::Outcome};

/// By place among the evaluator's problems, each fit at the best end that its searches have reached.
type Summaries = BTreeMap<usize, Result<Summary>>;

/// The fit of each of a batch's outcomes, or why it has none. The outer error is no one outcome's.
pub async fn batched(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    options: &Options,
) -> Result<Vec<Result<Fit>>> {
    let mut results = BTreeMap::new();
    // Fits that keep the same columns can share a map.
    let mut alike = IndexMap::<_, Vec<_>>::new();
    let later = Strategy::tasks_to_precompile(runner);
    for (place, problem) in set_up(runner, batch, outcomes, &later, options).await?.into_iter().enumerate() {
        match problem {
            Ok(problem) => alike.entry(problem.basis.origins.clone()).or_default().push((place, problem)),
            Err(error) => drop(results.insert(place, Err(error))),
        }
    }
    for members in alike.into_values() {
        let (places, problems): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let batch = if Batch::width_for(places.len(), runner.width) < batch.width {
            let outcomes = Vec::from_iter(places.iter().map(|&place| outcomes[place].clone()));
            Batch::new(&runner.engine, &outcomes, runner.width).await?
        } else {
            batch.only(places.iter().copied())
        };
        let mut evaluator = Evaluator::new(runner, batch, problems, options).await?;
        results.extend(places.into_iter().zip(solve(&mut evaluator, options).await?));
    }
    Ok(results.into_values().collect())
}

async fn solve(evaluator: &mut Evaluator<'_>, options: &Options) -> Result<Vec<Result<Fit>>> {
    let places = Vec::from_iter(0..evaluator.problems.len());
    let mut summaries = search(evaluator, &places, options).await?;
    let separated = separated_late(evaluator, &summaries).await?;
    summaries.extend(search(evaluator, &separated, options).await?);

    let runs_others = summaries
        .values()
        .flatten()
        .any(|summary| !summary.restarts.is_empty() || !summary.refits.is_empty());
    for _ in 0..restart::MAX_ROUNDS {
        let restarts =
            summaries.values_mut().flatten().map(|summary| (&summary.found, take(&mut summary.restarts)));
        let better = restart::improve(evaluator, restarts.collect(), options).await?;
        let improved = report(evaluator, better, None, options).await?;
        summaries.extend(improved.into_iter().filter(|(_, summary)| summary.is_ok()));
    }
    evaluator.end_searches();
    calibrate(evaluator, &mut summaries).await?;
    evaluator.runner.release();

    for Summary { found, fit, estimates, .. } in summaries.values_mut().flatten() {
        // A trace's curve would otherwise end at the deviance of a start that lost, or of a model without some term.
        if runs_others {
            evaluator.runner.searches.count("deviance", fit.deviance);
        }
        if options.fitted {
            fit.fitted = Some(evaluator.fitted(found.place, &fit.family, estimates).await?);
        }
    }
    let fit = |(place, summary): (usize, Result<Summary>)| match (
        summary,
        evaluator.problems[place].initial.separation(),
    ) {
        (Err(Error::Numerical { .. }), Some(separation)) => Err(separation.refusal(&evaluator.runner.model)),
        (summary, _) => Ok(summary?.fit),
    };
    Ok(summaries.into_iter().map(fit).collect())
}

/// Searches from the starts of the problems at some places, and sums up where each ends.
async fn search(evaluator: &mut Evaluator<'_>, places: &[usize], options: &Options) -> Result<Summaries> {
    let searches = places.iter().map(|&place| Search::new(place, &evaluator.problems[place])).collect();
    let Ends { optima, expansion } = minimise(evaluator, searches, options).await?;
    let mut failures = Summaries::new();
    let mut found = Vec::new();
    for (&place, optimum) in places.iter().zip(optima) {
        match optimum {
            Ok(optimum) => found.push(Found::new(place, &evaluator.problems[place], optimum)),
            Err(error) => drop(failures.insert(place, Err(error))),
        }
    }
    Ok(report(evaluator, found, expansion, options).await?.into_iter().chain(failures).collect())
}

/// Finds the covariances where some searches ended, and all that rests on them.
async fn report(
    evaluator: &mut Evaluator<'_>,
    ends: Vec<Found>,
    expansion: Option<Expansion>,
    options: &Options,
) -> Result<Summaries> {
    if ends.is_empty() {
        return Ok(Summaries::new());
    }
    let covariances =
        evaluator.covariance(&Vec::from_iter(ends.iter().map(Found::trial)), expansion.as_ref()).await?;
    let engine = &evaluator.runner.engine;
    let summaries = ends.into_iter().zip(covariances).map(|(found, covariance)| {
        let options = options.clone();
        async move {
            (
                found.place,
                engine.compute_as("inference", move || summarise(found, &covariance, &options)).await,
            )
        }
    });
    Ok(join_all(summaries).await.into_iter().collect())
}

/// The places of the fits that prove to be separated, of those whose test was put off until they gave cause for it.
async fn separated_late(evaluator: &Evaluator<'_>, summaries: &Summaries) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for (&place, summary) in summaries {
        let problem = evaluator.problems[place].clone();
        let gives_cause = match summary {
            Ok(Summary { fit, .. }) => !fit.converged || problem.initial.has_lost_information(fit),
            Err(error) => matches!(error, Error::Numerical { .. }),
        };
        if gives_cause && !problem.initial.is_tested_for_separation() {
            let test = evaluator
                .runner
                .engine
                .compute_as("test for separation", move || problem.test_for_separation());
            places.extend(test.await?.then_some(place));
        }
    }
    Ok(places)
}

/// Fits each model again without each term whose Wald test is in doubt, and reports the likelihood ratios.
async fn calibrate(evaluator: &mut Evaluator<'_>, summaries: &mut Summaries) -> Result<()> {
    for turn in 0..summaries.values().flatten().map(|summary| summary.refits.len()).max().unwrap_or(0) {
        let _band = evaluator.runner.searches.band("likelihood ratio", turn + 1);
        let going =
            Vec::from_iter(summaries.values_mut().flatten().filter(|summary| turn < summary.refits.len()));
        let (trials, terms): (Vec<_>, Vec<_>) = going
            .iter()
            .map(|summary| {
                (
                    Trial { beta: summary.refits[turn].guess.clone(), ..summary.found.trial() },
                    summary.refits[turn].term,
                )
            })
            .unzip();
        let objectives = evaluator.refit(&trials, &terms).await?;
        for (Summary { found, fit, refits, .. }, objective) in going.into_iter().zip(objectives) {
            let rise = objective - found.optimum.point.state.objective;
            refits[turn].report(rise, fit.scale, found.problem.outcome.terms(), &mut fit.tests());
        }
    }
    Ok(())
}
