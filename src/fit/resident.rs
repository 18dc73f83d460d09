//! A design that outlasts its fits.

use std::time::Instant;

use futures_util::future::BoxFuture;

use super::{Options, evaluate::Runner, single, traits};
use crate::{
    Engine, Report, Result,
    fitted::{Fit, Method},
    model::Cohort,
    table::Trait,
};

/// The calls that `Auto` spreads the cost of starting a GPU over, since nobody keeps a design for one fit.
const CALLS: usize = 20;

/// A cohort whose design moves to its devices once, and stays there for any number of responses, weights and folds.
///
/// ```
/// use fitgraph::{Engine, GpuMode, fit, model::Cohort, table::Table};
///
/// # #[tokio::main] async fn main() -> fitgraph::Result<()> {
/// let x = || (0..100).map(f64::from);
/// let table = Table::new().with_numbers("x", x())?.with_numbers("y", x().map(|x| x % 7.0))?;
/// let cohort = Cohort::new(&table, &"~ s(x)".parse()?, "poisson".parse()?, None)?;
/// let design = fit::ResidentCohort::new(&Engine::new(GpuMode::Auto)?, cohort);
/// for fold in 0..5 {
///     let mut own = table.clone().with_numbers("w", (0..100).map(|row| f64::from(row % 5 != fold)))?;
///     let y = own.take_trait("y")?.with_weights(own.take_trait("w")?);
///     assert_eq!(design.fit(y, &fit::Options::default()).await?.n, 80);
/// }
/// # Ok(()) }
/// ```
pub struct ResidentCohort {
    engine: Engine,
    cohort: Cohort,
    /// For each device, a runner that only holds the rows.
    devices: Vec<Runner>,
}

impl ResidentCohort {
    /// Nothing moves until the first fit.
    pub fn new(engine: &Engine, cohort: Cohort) -> Self {
        Self {
            devices: traits::on_each_device(engine, &cohort, Method::Reml),
            engine: engine.clone(),
            cohort,
        }
    }

    /// The cohort that it was made from.
    pub fn cohort(&self) -> &Cohort {
        &self.cohort
    }

    /// Fits one response, on the first device. Any fitted values are for all the cohort's rows, those that it lacks included.
    pub fn fit<'a>(&'a self, response: Trait, options: &'a Options) -> BoxFuture<'a, Result<Fit>> {
        Box::pin(async move {
            let started = Instant::now();
            options.check(self.cohort.model(), Some(&self.cohort))?;
            let (cohort, min_cases) = (self.cohort.clone(), options.min_cases);
            let outcome =
                self.engine.compute_as("check a trait", move || cohort.outcome(response, min_cases)).await?;
            let fit = single::fit(self.devices[0].again(options.method, CALLS), outcome, options).await?;
            Ok(Fit { elapsed: started.elapsed(), ..fit })
        })
    }

    /// As [`fit_traits`](super::fit_traits).
    pub async fn fit_traits(
        &self,
        traits: impl ExactSizeIterator<Item = Result<Trait>> + Send + 'static,
        options: &Options,
        mut finished: impl FnMut(&str, Result<Fit>) -> Result<()> + Send,
    ) -> Result<Report> {
        let devices = self
            .devices
            .iter()
            .map(|device| device.again(options.method, CALLS.div_ceil(traits.len().max(1))))
            .collect();
        traits::fit_each(&self.engine, &self.cohort, devices, Box::new(traits), options, &mut finished).await
    }
}
