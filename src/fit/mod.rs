//! Fits a [`Model`] by REML. It runs the shipped graphs through the same API that an embedder has.
//!
//! One pass gives a start. Then each Newton step in ρ = log λ is one run of `reml.toml`, and
//! `covariance.toml` finishes. The rows are uploaded once, and only p × p results come back.
//! With a random effect of many levels, the `mixed-` graphs take their places.

mod aliasing;
mod basis;
mod criterion;
mod estimates;
mod group_test;
mod inference;
mod likelihood;
mod newton;
mod plot;
mod posterior;
mod predict;
mod predictor;
mod result;
mod runner;
mod saturated;
mod significance;
mod start;
mod summary;
mod tails;
mod warnings;

use std::{sync::Arc, time::Instant};

use criterion::Criterion;
use indexmap::IndexMap;
use ndarray::{ArrayView1, Axis};
pub use predict::{Prediction, Wanted};
pub use predictor::Predictor;
pub use result::{Coefficient, Fit, Fitted, Smooth};
use runner::Runner;
use tracing::Instrument;

use crate::{Engine, Error, GpuMode, Result, model::Model};

/// What a fit should do beyond the defaults.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether to return each row's fitted value. The default is not to.
    pub fitted: bool,
    /// Smoothing parameters that are fixed, by the labels that [`Fit::sp`] has.
    pub sp: IndexMap<String, f64>,
    /// An earlier fit, whose smoothing parameters and θ the search starts from.
    pub start: Option<Predictor>,
    /// The most Newton steps in the smoothing parameters. The default is 200.
    pub max_iterations: usize,
    /// Called at the start of the search, and after each of those steps.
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
        Self { fitted: false, sp: IndexMap::new(), start: None, max_iterations: 200, progress: None }
    }
}

/// Fits a model, with smoothing parameters chosen by REML.
///
/// A fit that does not converge is returned, marked as such. Under [`GpuMode::Auto`], a GPU that fails
/// part-way is given up, and the fit starts again on the CPU.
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
    let mut runner = Runner::new(engine.clone(), model);
    let mut result = attempt(&mut runner, model, options).instrument(tracing::info_span!("fit")).await;
    if let (Err(Error::Gpu(error)), GpuMode::Auto) = (&result, engine.mode()) {
        let (reason, lost) = (format!("started again on the CPU, because {error}"), runner.report);
        runner = Runner::new(engine.without_gpu()?, model);
        result = attempt(&mut runner, model, options).await.map(|mut fit| {
            fit.warnings.push(format!("the fit {reason}"));
            fit
        });
        let on_cpu = std::mem::replace(&mut runner.report, lost);
        runner.report.add(&crate::Report { reason, ..on_cpu });
    }
    result.map(|fit| Fit { execution: runner.report, elapsed: started.elapsed(), ..fit })
}

async fn attempt(runner: &mut Runner, model: &Model, options: &Options) -> Result<Fit> {
    let start = Arc::new(start::find(runner, model, options).await?);
    let recorder = runner.engine.recorder().clone();
    let mut criterion = Criterion::new(runner, model, start.clone()).await?;
    let optimum = newton::minimise(&mut criterion, &start.rho, &start.bounds, options, &recorder).await?;

    let likelihood = criterion.likelihood;
    let inputs = start
        .at(start.penalised(runner.rows()), &optimum.rho, "shape")
        .with("beta", one_fit(&optimum.point.state.beta));
    let (name, inputs) = runner.with_groups("covariance", inputs);
    let (outputs, own) = (runner.run_once(&name, inputs).await?, model.clone());
    let summarise = move || inference::summarise(&own.0, &start, &likelihood, &optimum, &outputs);
    let (mut fit, estimates) = runner.engine.compute_as("inference", summarise).await?;

    if options.fitted {
        let inputs =
            estimates.inputs(0, model.0.map.ncols()).with("x", &runner.x).with("map", array(&model.0.map));
        let inputs = model
            .0
            .groups
            .iter()
            .fold(inputs, |inputs, own| estimates.with_groups(inputs, [own.count(), own.effects.len()]));
        let (name, inputs) =
            runner.with_groups("fitted", inputs.with_optional("offset", runner.offset.as_ref()));
        let (outputs, family, own) = (runner.run_once(&name, inputs).await?, fit.family, model.clone());
        let arranged = move |values: &[f64]| {
            own.0.groups.as_ref().map_or_else(|| values.into(), |groups| groups.unsorted(values))
        };
        fit.fitted = Some(runner.engine.compute(move || Fitted::new(family, &outputs, arranged)).await?);
    }
    Ok(fit)
}

/// The state of the only fit, along a leading `fits` dimension.
fn one_fit(values: &[f64]) -> ndarray::ArrayView2<'_, f64> {
    ArrayView1::from(values).insert_axis(Axis(0))
}

/// An output of the only fit, as a square matrix.
fn square<'a>(outputs: &'a crate::Outputs, name: &str) -> Result<faer::MatRef<'a, f64>> {
    let values = outputs.slice(name)?;
    Ok(faer::MatRef::from_row_major_slice(values, values.len().isqrt(), values.len().isqrt()))
}

fn array(matrix: &faer::Mat<f64>) -> ndarray::Array2<f64> {
    ndarray::Array2::from_shape_fn(matrix.shape(), |index| matrix[index])
}
