//! Fits a [`Model`] by REML. It runs the shipped graphs through the same API that an embedder has.
//!
//! One pass gives a start. Then each Newton step in ρ = log λ is one run of `reml.toml`, which for a large fit
//! reads no rows, since a few passes between the steps serve them all. `covariance.toml` finishes, unless it shows another minimum to try, or a
//! term to test by a fit without it. The rows are
//! uploaded once, and only p × p results come back. With a random effect of many levels, the `mixed-` graphs
//! take their places.
//!
//! Many traits go through the same steps as a batch, of which a single fit is the narrowest.

mod aliasing;
mod basis;
mod batch;
mod calibration;
mod estimability;
mod estimates;
mod frame;
mod group_test;
mod inference;
mod lanes;
mod likelihood;
mod optimize;
mod pilot;
mod plot;
mod posterior;
mod predict;
mod predictor;
mod products;
mod rehearsal;
mod result;
#[cfg(feature = "files")]
mod results;
mod route;
mod runner;
mod saturated;
mod separation;
mod significance;
mod solve;
mod start;
mod summary;
mod tails;
mod traits;
mod warnings;

use std::{num::NonZero, sync::Arc, time::Instant};

use batch::Batch;
use futures_util::future::{try_join, try_join_all};
use indexmap::IndexMap;
use likelihood::{Likelihood, Totals};
use optimize::Search;
pub use predict::{Prediction, Wanted};
pub use predictor::Predictor;
pub use result::{Coefficient, Fit, Fitted, Smooth, Test};
#[cfg(feature = "files")]
#[doc(hidden)] // For the command line, which is another crate.
pub use results::{Results, Verdict};
use runner::Runner;
use tracing::Instrument;
pub use traits::fit_traits;

use crate::{
    Engine, Error, GpuError, GpuMode, Report, Result,
    model::{Model, Subject},
};

/// What a fit should do beyond the defaults.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether to return each row's fitted value. The default is not to.
    pub fitted: bool,
    /// Smoothing parameters that are fixed, by the labels that [`Fit::sp`] has.
    pub sp: IndexMap<String, f64>,
    /// An earlier fit, whose smoothing parameters and θ the search starts from. No other start is then tried.
    pub start: Option<Predictor>,
    /// The most Newton steps in the smoothing parameters. The default is 200.
    pub max_iterations: usize,
    /// For [`fit_traits`], the most traits in a batch. By default that depends on the device. Memory may allow fewer.
    pub batch: Option<NonZero<usize>>,
    /// Called at the start of each search, and after each of its steps, but not while it tries other starts.
    pub progress: Option<Arc<dyn Fn(Iteration) + Send + Sync>>,
}

/// Where the search for the smoothing parameters stands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Iteration {
    /// The steps taken.
    pub steps: usize,
    /// The criterion.
    pub reml: f64,
    /// The largest element of its gradient in log λ.
    pub gradient: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fitted: false,
            sp: IndexMap::new(),
            start: None,
            max_iterations: 200,
            batch: None,
            progress: None,
        }
    }
}

/// Fits a model, with smoothing parameters chosen by REML.
///
/// A fit that does not converge is returned, marked as such. Under [`GpuMode::Auto`], a GPU that fails
/// part-way is given up, and the fit starts again on the CPU, unless it is shared among ranks.
///
/// ```
/// use fitgraph::{Engine, GpuMode, fit, model::Model, table::Table};
///
/// # #[tokio::main] async fn main() -> fitgraph::Result<()> {
/// let x = || (0..100).map(|i| f64::from(i) / 10.0);
/// let y = x().map(|x| x.sin() + 0.1 * (x * x * 1e3).sin());
/// let table = Table::new().with_numbers("x", x())?.with_numbers("y", y)?;
/// let formula = r#"y ~ s(x, bs="cr")"#.parse()?;
/// let model = Model::from_formula(&table, &formula, "gaussian".parse()?, None)?;
/// let fit = fit::fit(&Engine::new(GpuMode::Auto)?, &model, &fit::Options::default()).await?;
/// assert!(fit.converged && fit.smooths[0].edf > 5.0);
/// # Ok(()) }
/// ```
pub async fn fit(engine: &Engine, model: &Model, options: &Options) -> Result<Fit> {
    model.check_ranks(engine.ranks())?;
    let started = Instant::now();
    start::check(model, options)?;
    let mut runner = Runner::new(engine.clone(), model);
    let mut result = alone(&mut runner, options).instrument(tracing::info_span!("fit")).await;
    if let (Err(Error::Gpu(error)), GpuMode::Auto) = (&result, engine.mode())
        && engine.ranks().is_alone()
    {
        let (reason, lost) = (started_again(error), runner.report);
        runner = Runner::new(engine.without_gpu()?, model);
        result = alone(&mut runner, options).await.map(|mut fit| {
            fit.warnings.push(format!("the fit {reason}"));
            fit
        });
        let on_cpu = std::mem::replace(&mut runner.report, lost);
        runner.report.add(&Report { reason, ..on_cpu });
    }
    result.map(|fit| Fit { execution: runner.report, elapsed: started.elapsed(), ..fit })
}

fn started_again(error: &GpuError) -> String {
    format!("started again on the CPU, because {error}")
}

async fn alone(runner: &mut Runner, options: &Options) -> Result<Fit> {
    let batch = Batch::new(runner, vec![Subject::new(&runner.model)]).await?;
    rehearsal::place_rows(runner, &batch, 1).await?;
    together(runner, &batch, options).await?.remove(0)
}

/// The fit of each of a batch's subjects, or why it has none. The outer error is no one subject's.
async fn together(runner: &mut Runner, batch: &Batch, options: &Options) -> Result<Vec<Result<Fit>>> {
    let mut results = Vec::new();
    runner.has_counts = batch.subjects.iter().any(|subject| subject.response().has_counts());
    // Those that keep the same columns can share a map.
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for (place, search) in begin(runner, batch, options).await?.into_iter().enumerate() {
        match search {
            Ok(search) => {
                alike.entry(search.start.frame.basis.origins.clone()).or_default().push((place, search))
            }
            Err(error) => results.push((place, Err(error))),
        }
    }
    for members in alike.into_values() {
        let (places, searches): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let batch = batch.only(places.iter().copied()).compacted(runner).await?;
        results.extend(places.into_iter().zip(solve::solve(runner, &batch, &searches, options).await?));
    }
    results.sort_by_key(|(place, _)| *place);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// The search of each of a batch's subjects, or why it has none.
async fn begin(runner: &mut Runner, batch: &Batch, options: &Options) -> Result<Vec<Result<Search>>> {
    let engine = runner.engine.clone();
    let boil = |own: Subject| engine.compute_as("sum the likelihood", move || Totals::new(own.response()));
    let (totals, starts) =
        (try_join_all(batch.subjects.iter().cloned().map(boil)), start::find(runner, batch, options));
    // The host can work while the first pass runs, but ranks must make their calls one at a time.
    let (totals, starts) = if engine.ranks().is_alone() {
        try_join(totals, starts).await?
    } else {
        (totals.await?, starts.await?)
    };
    let search = |((start, totals), subject): ((Result<start::Start>, _), &Subject)| {
        let start = start?;
        let likelihood = Likelihood::new(totals, subject.response(), start.frame.basis.unpenalised().len());
        Ok(Search::new(subject, Arc::new(start), Arc::new(likelihood)))
    };
    Ok(starts.into_iter().zip(totals).zip(&batch.subjects).map(search).collect())
}
