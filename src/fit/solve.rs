//! Takes the fits of a batch as far as is worth while: each run serves all those that need the same graph next.

use std::mem::replace;

use futures_util::future::try_join_all;

use super::{
    Options,
    evaluate::{Batch, Due, Evaluator, Pause, Runner, Share, Source, Trial, set_up},
    fitting::Fitting,
    meter::Meter,
    optimize::{Found, Progress, Search, source_for, usual_task},
    summarise::Summary,
};
use crate::{Result, fitted::Fit, model::Outcome, trace::Effort};

/// How far the fit in one place of a batch has come.
pub enum Slot {
    New,
    Going(Box<Fitting>),
    /// It may still lack its residuals.
    Finished(Box<Result<Fit>>, Option<Due>),
}

/// The graph that a fit needs next.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Search(Source),
    Firth,
    Refit,
}

impl Slot {
    fn fitting(&mut self) -> Option<&mut Fitting> {
        if let Self::Going(fitting) = self { Some(fitting) } else { None }
    }

    fn need(&self) -> Option<Need> {
        let Self::Going(fitting) = self else { return None };
        let search = fitting.search.as_ref().map(|search| Need::Search(search.source));
        search
            .or(fitting.needs_firth().then_some(Need::Firth))
            .or(fitting.needs_refit().then_some(Need::Refit))
    }

    /// Takes its fit out, for work on another thread.
    fn take(&mut self) -> Box<Fitting> {
        let Self::Going(fitting) = replace(self, Self::New) else {
            unreachable!("only a fit that is going has needs")
        };
        fitting
    }
}

/// Goes on until no graph is needed by more than a `few` fits, which are then better left to a later batch. It gives
/// what each took. The error is no one fit's.
pub async fn advance(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    slots: &mut [Slot],
    few: usize,
    options: &Options,
) -> Result<Vec<Effort>> {
    let mut meter = Meter::start(slots, &runner.report);
    let new = Vec::from_iter((0..slots.len()).filter(|&place| matches!(slots[place], Slot::New)));
    let Some(mut evaluator) = begin(runner, batch, outcomes, slots, &new, options).await? else {
        return Ok(meter.efforts);
    };
    meter.charge(slots, &new, &evaluator.runner.report);
    // Searches come first, since they may end in more refits.
    let searches = [Source::Proxy, Source::Expansion, Source::Rows].map(Need::Search);
    let needs = searches.into_iter().chain([Need::Firth, Need::Refit]);
    let places_with =
        |slots: &[Slot], need| Vec::from_iter((0..slots.len()).filter(|&i| slots[i].need() == Some(need)));
    while let Some((need, places)) =
        needs.clone().map(|need| (need, places_with(slots, need))).find(|(_, places)| places.len() > few)
    {
        match need {
            Need::Search(source) => search(&mut evaluator, source, slots, &places, few, options).await?,
            Need::Firth => {
                evaluator.end_searches();
                adjust(&mut evaluator, slots, &places, options).await?;
            }
            Need::Refit => {
                evaluator.end_searches();
                calibrate(&mut evaluator, slots, options).await?;
            }
        }
        meter.charge(slots, &places, &evaluator.runner.report);
    }
    evaluator.end_searches();
    for slot in slots {
        if slot.fitting().is_some_and(|fitting| fitting.is_finished()) {
            *slot = finish(&mut evaluator, *slot.take(), options).await?;
        }
    }
    Ok(meter.efforts)
}

/// Poses the fits at some places, which are new. There is no evaluator if no fit is then going.
async fn begin<'a>(
    runner: &'a mut Runner,
    batch: &'a Batch,
    outcomes: &[Outcome],
    slots: &mut [Slot],
    places: &[usize],
    options: &Options,
) -> Result<Option<Evaluator<'a>>> {
    let mut posed = Vec::new();
    if !places.is_empty() {
        let new = Vec::from_iter(places.iter().map(|&place| outcomes[place].clone()));
        let later = usual_task(runner, new[0].response());
        let problems = set_up(runner, &batch.only(places.iter().copied()), &new, later, options).await?;
        for (&place, problem) in places.iter().zip(problems) {
            match problem {
                Ok(problem) => posed.push((place, problem)),
                Err(error) => slots[place] = Slot::Finished(Err(error).into(), None),
            }
        }
    }
    let carried = slots
        .iter_mut()
        .enumerate()
        .filter_map(|(place, slot)| Some((place, slot.fitting()?.problem.clone())));
    let carried = Vec::from_iter(carried);
    if posed.is_empty() && carried.is_empty() {
        return Ok(None);
    }
    let evaluator = Evaluator::new(runner, batch, &mut posed, &carried, options).await?;
    for (place, problem) in posed {
        let source = source_for(evaluator.runner, problem.outcome.response().count);
        slots[place] =
            Slot::Going(Fitting::new(problem, source, evaluator.runner.proxy.as_deref(), options).into());
    }
    Ok(Some(evaluator))
}

/// Makes one run of the searches at some places, and sums up those that end.
async fn search(
    evaluator: &mut Evaluator<'_>,
    source: Source,
    slots: &mut [Slot],
    places: &[usize],
    few: usize,
    options: &Options,
) -> Result<()> {
    let mut fittings = Vec::from_iter(places.iter().map(|&place| slots[place].take()));
    let searches = Vec::from_iter(fittings.iter_mut().filter_map(|fitting| fitting.search.take()));
    let engine = evaluator.runner.engine.clone();
    let is_restart = searches.iter().all(Search::is_restart);
    // A trace numbers each run's bands from 1, and should show the search as it runs unwatched.
    let is_watched = options.progress.is_some() && !is_restart && !engine.recorder().is_on();
    let pause = Pause { after_trips: if is_watched { 1 } else { usize::MAX }, at_few: few };
    let band = is_restart.then(|| engine.recorder().band("restart", fittings[0].restarts));
    let resumed = Vec::from_iter(searches.iter().zip(places).map(|(search, &place)| search.resumed(place)));
    let shares = evaluator.search(source, &resumed, pause).await?;
    drop(band);

    let mut progress = Vec::new();
    for ((mut search, share), fitting) in searches.into_iter().zip(&shares).zip(&mut fittings) {
        let before = search.steps();
        let steps = search.update(share)?;
        fitting.steps += search.steps().saturating_sub(before);
        options.progress.iter().for_each(|progress| steps.iter().copied().for_each(&**progress));
        let options = options.clone();
        let engine = &engine;
        progress.push(async move {
            let is_slow = search.is_tabulated();
            let work = move || Ok(search.progress(&options));
            if is_slow {
                engine.compute_one_of(places.len(), "sum the likelihood", work).await
            } else {
                work()
            }
        });
    }
    let progress = try_join_all(progress).await?;

    let ended = progress.iter().zip(places).zip(&fittings).zip(shares).filter_map(
        |(((progress, &place), fitting), share)| {
            let Progress::Ended(optimum) = progress else { return None };
            Some((Trial { place, problem: &fitting.problem, rho: &optimum.rho, beta: &optimum.beta }, share))
        },
    );
    let (trials, shares): (Vec<_>, Vec<_>) = ended.unzip();
    let mut covariances = evaluator.covariances(&trials, shares).await?.into_iter();
    let concluded = fittings.into_iter().zip(progress).map(|(mut fitting, progress)| {
        let end = match progress {
            Progress::Ended(optimum) => covariances.next().map(|covariance| Ok((*optimum, covariance))),
            Progress::Failed(error) => {
                evaluator.runner.blame(&error);
                Some(Err(error))
            }
            Progress::Going(search) => {
                fitting.search = Some(*search);
                None
            }
            Progress::Lost => {
                fitting.restart(options);
                None
            }
        };
        let (engine, options) = (&engine, options.clone());
        async move {
            let Some(end) = end else { return Ok(fitting) };
            engine
                .compute_one_of(places.len(), "inference", move || {
                    fitting.conclude(end, &options).map(|()| fitting)
                })
                .await
        }
    });
    for (&place, fitting) in places.iter().zip(try_join_all(concluded).await?) {
        slots[place] = Slot::Going(fitting);
    }
    Ok(())
}

/// Gives the fits at some places Firth's estimates.
async fn adjust(
    evaluator: &mut Evaluator<'_>,
    slots: &mut [Slot],
    places: &[usize],
    options: &Options,
) -> Result<()> {
    let mut fittings = Vec::from_iter(places.iter().map(|&place| slots[place].take()));
    let ends = Vec::from_iter(fittings.iter_mut().filter_map(|fitting| Some(&fitting.summary()?.found)));
    // A separated coefficient has gone to where its weights are at their floor, and the penalty has no slope.
    let starts = ends.iter().zip(places).map(|(found, &place)| {
        let is_sound = found.optimum.family.is_scalar() && found.problem.initial.separation().is_none();
        Trial {
            beta: if is_sound { &found.optimum.beta } else { found.problem.first_guess() },
            ..found.trial(place)
        }
    });
    let shares = evaluator.firth(&Vec::from_iter(starts), &vec![0..0; places.len()]).await?;
    let adjusted = |(found, share): (&&Found, &Share)| {
        Ok(found.with_firth(found.problem.narrowed(share.slice("beta")?), share.minimum()?))
    };
    let ends = ends.iter().zip(&shares).map(adjusted).collect::<Result<Vec<_>>>()?;
    let trials = Vec::from_iter(ends.iter().zip(places).map(|(found, &place)| found.trial(place)));
    let covariances = evaluator.covariances(&trials, shares).await?;
    let concluded =
        fittings.into_iter().zip(ends).zip(covariances).map(|((mut fitting, found), covariance)| {
            let options = options.clone();
            evaluator.runner.engine.compute_one_of(places.len(), "inference", move || {
                fitting.conclude_firth(found, covariance, &options);
                Ok(fitting)
            })
        });
    for (&place, fitting) in places.iter().zip(try_join_all(concluded).await?) {
        slots[place] = Slot::Going(fitting);
    }
    Ok(())
}

/// Fits each model that needs it without one more term whose Wald test is in doubt, and reports the likelihood ratio.
async fn calibrate(evaluator: &mut Evaluator<'_>, slots: &mut [Slot], options: &Options) -> Result<()> {
    let going = slots.iter_mut().enumerate().filter_map(|(place, slot)| {
        let fitting = slot.fitting().filter(|fitting| fitting.needs_refit() && !fitting.needs_firth())?;
        fitting.refits += 1;
        Some((place, fitting.refits - 1, fitting.summary()?))
    });
    let going = Vec::from_iter(going);
    let _band = evaluator.runner.engine.recorder().band("likelihood ratio", going[0].1 + 1);
    let trials = going.iter().map(|(place, turn, Summary { found, refits, .. })| {
        (Trial { beta: &refits[*turn].guess, ..found.trial(*place) }, refits[*turn].columns.clone())
    });
    let (trials, fixed): (Vec<_>, Vec<_>) = trials.unzip();
    let shares = if options.firth {
        evaluator.firth(&trials, &fixed).await?
    } else {
        evaluator.refit(&trials, &fixed).await?
    };
    for ((_, turn, Summary { found, fit, refits, scale, .. }), share) in going.into_iter().zip(shares) {
        let rise = share.minimum()? - found.optimum.point.objective;
        refits[turn].report(rise, *scale, found.problem.outcome.terms(), &mut fit.tests());
    }
    Ok(())
}

/// The error is no one fit's.
async fn finish(evaluator: &mut Evaluator<'_>, mut fitting: Fitting, options: &Options) -> Result<Slot> {
    let has_run_others = fitting.restarts + fitting.refits > 0;
    let mut due = None;
    if let Some(summary) = fitting.summary() {
        due = options.residuals.map(|kind| evaluator.due(kind, summary.found.trial(0), summary.finished()));
        // A trace's curve would otherwise end at the deviance of a start that lost, or of a model without some term.
        if has_run_others && evaluator.runner.is_single() {
            evaluator.runner.engine.recorder().count("deviance", summary.fit.deviance);
        }
        if options.fitted {
            summary.fit.fitted = Some(evaluator.fitted(&summary.found.problem, summary.finished()).await?);
        }
    }
    Ok(Slot::Finished(fitting.into_fit().into(), due))
}
