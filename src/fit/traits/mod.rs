//! Fits many traits: each runner of each device takes the next batch, until none is left.

mod runners;

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use futures_util::future::{BoxFuture, join_all, try_join_all};
use tracing::Instrument;

use super::{
    Options,
    evaluate::{Batch, Runner},
    solve,
    summarise::{after_fallback, started_again},
};
use crate::{
    Engine, Error, GpuError, GpuMode, Report, Result,
    fitted::Fit,
    model::{Cohort, Outcome},
    table::Trait,
};

/// Fits each trait to a cohort's design, in batches that go through the graphs in lockstep.
///
/// `traits` is advanced on the engine's threads, and only as batches are needed. `finished` gets each trait's
/// name with its fit, or with why it has none, in no fixed order. It should be quick. A fit's `execution` and
/// `elapsed` are its batch's, and any fitted values are for all the [cohort's rows](Cohort::rows).
///
/// One trait's failure stops no other. An error from `traits` or from `finished` stops them all. Under
/// [`GpuMode::Auto`], the traits of a GPU that fails go to any others, or else start again on the CPU.
///
/// ```
/// use fitgraph::{Engine, GpuMode, fit, model::Cohort, table::Table};
///
/// # #[tokio::main] async fn main() -> fitgraph::Result<()> {
/// let x = || (0..100).map(|i| f64::from(i) / 10.0);
/// let wave = x().map(|x| if x < 9.0 { x.sin() + 0.1 * (x * x * 1e3).sin() } else { f64::NAN });
/// let mut table =
///     Table::new().with_numbers("x", x())?.with_numbers("wave", wave)?.with_numbers("flat", [1.0; 100])?;
/// let cohort = Cohort::new(&table, &"~ s(x)".parse()?, "gaussian".parse()?, None)?;
/// let traits = ["wave", "flat"].map(|name| table.take_trait(name));
/// let (engine, mut rows) = (Engine::new(GpuMode::Auto)?, std::collections::BTreeMap::new());
/// fit::fit_traits(&engine, &cohort, traits.into_iter(), &fit::Options::default(), |name, fit| {
///     rows.insert(name.to_owned(), fit.ok().map(|fit| fit.n));
///     Ok(())
/// })
/// .await?;
/// assert_eq!((rows["wave"], rows["flat"]), (Some(90), None));
/// # Ok(()) }
/// ```
pub async fn fit_traits(
    engine: &Engine,
    cohort: &Cohort,
    traits: impl ExactSizeIterator<Item = Result<Trait>> + Send + 'static,
    options: &Options,
    mut finished: impl FnMut(&str, Result<Fit>) -> Result<()> + Send,
) -> Result<Report> {
    fit_each(engine, cohort, Box::new(traits), options, &mut finished).await
}

/// [`fit_traits`], boxed and not generic, so that it is compiled here and not in each caller.
fn fit_each<'a>(
    engine: &'a Engine,
    cohort: &'a Cohort,
    traits: Source,
    options: &'a Options,
    finished: Finished<'a>,
) -> BoxFuture<'a, Result<Report>> {
    Box::pin(async move {
        Trait::refuse(engine.ranks())?;
        options.check(cohort.model())?;
        let ledger =
            Ledger { finished, count: 0, report: Report::default(), returned: VecDeque::new(), lost: None };
        let work = Work {
            cohort,
            options,
            source: Arc::new(tokio::sync::Mutex::new(traits)),
            ledger: Mutex::new(ledger),
        };
        work.deal(engine, None).instrument(tracing::info_span!("fit traits")).await?;
        let lost = work.ledger().lost.take();
        match lost {
            Some(error) if work.left().await > 0 => {
                work.deal(&engine.without_gpu()?, Some(&started_again(&error))).await?
            }
            Some(error) => {
                work.ledger().report.reason += &format!("; one device was given up, because {error}")
            }
            None => {}
        }
        Ok(mem::take(&mut work.ledger().report))
    })
}

type Source = Box<dyn ExactSizeIterator<Item = Result<Trait>> + Send>;
type Finished<'a> = &'a mut (dyn FnMut(&str, Result<Fit>) -> Result<()> + Send);

struct Work<'a> {
    cohort: &'a Cohort,
    options: &'a Options,
    source: Arc<tokio::sync::Mutex<Source>>,
    ledger: Mutex<Ledger<'a>>,
}

struct Ledger<'a> {
    finished: Finished<'a>,
    /// The traits that have finished.
    count: usize,
    report: Report,
    /// The traits that a lost GPU was fitting.
    returned: VecDeque<(String, Outcome)>,
    lost: Option<GpuError>,
}

impl<'a> Work<'a> {
    fn ledger(&self) -> MutexGuard<'_, Ledger<'a>> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn left(&self) -> usize {
        let unread = self.source.lock().await.len();
        unread + self.ledger().returned.len()
    }

    /// `fallback` says why this is not the engine that was asked for.
    async fn deal(&self, engine: &Engine, fallback: Option<&str>) -> Result<()> {
        let count @ 1.. = self.left().await else { return Ok(()) };
        match runners::open(engine, self.cohort.model(), count, self.options).await {
            Ok((runners, placing)) => {
                self.ledger().report.add(&placing);
                try_join_all(runners.into_iter().map(|runner| self.run_batches(runner, fallback)))
                    .await
                    .map(drop)
            }
            Err(error) => self.give_up(engine, error, Vec::new()),
        }
    }

    async fn run_batches(&self, mut runner: Runner, fallback: Option<&str>) -> Result<()> {
        while let Some(taken) = self.take(&runner).await? {
            let started = Instant::now();
            let outcomes = Vec::from_iter(taken.iter().map(|(_, outcome)| outcome.clone()));
            let batch = Batch::new(&runner.engine, &outcomes, runner.width).await?;
            let results = solve::batched(&mut runner, &batch, &outcomes, self.options).await;
            let mut report = mem::take(&mut runner.report);
            fallback.into_iter().for_each(|reason| report.reason = reason.into());
            self.ledger().report.add(&report);
            let results = match results {
                Ok(results) => results,
                Err(error) => return self.give_up(&runner.engine, error, taken),
            };
            for ((name, _), result) in taken.iter().zip(results) {
                let complete = |fit: Fit| {
                    let fit = fallback.into_iter().fold(fit, after_fallback);
                    Fit { execution: report.clone(), elapsed: started.elapsed(), ..fit }
                };
                self.finish(&runner.engine, name, result.map(complete))?;
            }
        }
        Ok(())
    }

    /// The next batch. Traits that are unfit to be a response are finished on the way.
    async fn take(&self, Runner { engine, width, .. }: &Runner) -> Result<Option<Vec<(String, Outcome)>>> {
        let width = *width;
        loop {
            let returned =
                Vec::from_iter(std::iter::from_fn(|| self.ledger().returned.pop_front()).take(width));
            if !returned.is_empty() {
                return Ok(Some(returned));
            }
            let mut source = self.source.clone().lock_owned().await;
            if source.len() == 0 {
                return Ok(None);
            }
            let read = move || source.by_ref().take(width).collect::<Result<Vec<_>>>();
            let checked =
                engine.compute_as("read traits", read).await?.into_iter().map(|values| async move {
                    let name = values.name().to_owned();
                    let cohort = self.cohort.clone();
                    (name, engine.compute_as("check a trait", move || cohort.outcome(values)).await)
                });
            let mut taken = Vec::new();
            for (name, outcome) in join_all(checked).await {
                match outcome {
                    Ok(outcome) => taken.push((name, outcome)),
                    Err(error) => self.finish(engine, &name, Err(error))?,
                }
            }
            if !taken.is_empty() {
                return Ok(Some(taken));
            }
        }
    }

    fn finish(&self, engine: &Engine, name: &str, result: Result<Fit>) -> Result<()> {
        let mut ledger = self.ledger();
        ledger.count += 1;
        engine.recorder().count("traits finished", ledger.count as f64);
        (ledger.finished)(name, result)
    }

    /// Leaves some traits to another device, if the error is one that the mode lets it survive.
    fn give_up(&self, engine: &Engine, error: Error, taken: Vec<(String, Outcome)>) -> Result<()> {
        match (error, engine.mode()) {
            (Error::Gpu(error), GpuMode::Auto) => {
                let mut ledger = self.ledger();
                ledger.returned.extend(taken);
                ledger.lost.get_or_insert(error);
                Ok(())
            }
            (error, _) => Err(error),
        }
    }
}
