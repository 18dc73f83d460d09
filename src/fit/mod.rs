//! Fits a [`Model`] by REML.
//!
//! | Folder | Its job |
//! |---|---|
//! | `problem` | All that is fixed before the search: the columns to keep, the hyperparameters, and where they start |
//! | `evaluate` | Runs of the shipped graphs for a batch, with a dense, an arrow or a sparse structure |
//! | `optimize` | The host's side of a search: its start, its record between runs, its end, and other starts |
//! | `summarise` | From an optimum to a [`Fit`] |
//! | `traits` | Many traits, in batches on each device |
//!
//! `fitting.rs` says what one fit needs next, and `solve.rs` meets those needs for a batch. A single fit is a batch of one.
//! The rows are uploaded once, the search runs on their device, and only p × p results come back.

mod compile;
mod evaluate;
mod fitting;
mod meter;
mod optimize;
mod options;
mod problem;
mod resident;
mod single;
mod solve;
mod summarise;
mod traits;

pub use compile::compile;
use evaluate::Runner;
use futures_util::future::BoxFuture;
pub use options::{Iteration, Options};
pub use resident::ResidentCohort;
pub use traits::fit_traits;

#[cfg(feature = "files")]
pub use crate::fitted::Scan;
#[cfg(feature = "files")]
#[doc(hidden)] // For the bindings.
pub use crate::fitted::{Reported, Results, Sheet, Verdict};
use crate::{
    Engine, Result,
    inference::intervals,
    model::{Model, Outcome},
};
pub use crate::{
    fitted::{
        Accuracy, Calibration, Check, Comparison, Component, Concurvity, Contrast, Contrasts, Drawing,
        Estimate, Export, Figure, Fit, Fitted, LevelEffect, Method, Metrics, Point, Prediction, Predictor,
        Profiles, Purpose, RandomEffects, Ratio, Residual, Wanted,
    },
    inference::{
        BasisTest, Coefficient, Smooth, TermTest, Test,
        survival::{ProportionalHazards, Survival},
    },
};

/// Fits a model, with smoothing parameters chosen by REML.
///
/// A fit that does not converge is returned, marked as such. Under [`GpuMode::Auto`](crate::GpuMode::Auto), a GPU that fails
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
pub fn fit<'a>(engine: &'a Engine, model: &'a Model, options: &'a Options) -> BoxFuture<'a, Result<Fit>> {
    Box::pin(async move {
        model.check_ranks(engine.ranks())?;
        options.check(model, None)?;
        let confinement = confinement(model).filter(|_| engine.each_device().len() > 1);
        let engine = if confinement.is_some() { &engine.each_device()[0] } else { engine };
        let runner = Runner::new(engine.clone(), model, options.method);
        let mut fit = single::fit(runner, Outcome::new(model), options).await?;
        fit.execution.reason.extend(confinement);
        Ok(fit)
    })
}

/// The standard errors to either side of an estimate, in an interval at a level such as 0.95. `residual_df` is for a scale that was
/// estimated.
pub fn reach(level: f64, residual_df: Option<f64>) -> Result<f64> {
    intervals::check_level(level).map(|()| intervals::reach(level, residual_df))
}

/// Why a fit's rows cannot be split, as the end of its report's reason.
fn confinement(model: &Model) -> Option<&'static str> {
    if model.family().has_risk_sets() {
        Some("; a Cox fit keeps to one device, since each of its risk sets may have any of the rows")
    } else {
        model
            .terms()
            .levels
            .as_ref()
            .map(|_| "; a fit with a sparse arrow keeps to one device, which factors it")
    }
}
