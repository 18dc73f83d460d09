//! From the starts of a batch to its optima, by the way that reads the rows least.

use std::sync::Arc;

use ndarray::Array2;

use super::{
    Options,
    approach::{Arrivals, approach},
    batch::Batch,
    criterion::State,
    likelihood::Likelihood,
    lockstep::{Search, Server},
    newton::Optimum,
    pilot::Pilot,
    route::Route,
    runner::{Purpose, Runner},
    start::Start,
};
use crate::{Inputs, Resident, Result};

/// Where a search ended.
pub(super) struct Found {
    pub start: Arc<Start>,
    pub likelihood: Arc<Likelihood>,
    pub optimum: Optimum<State>,
}

/// The fits must have the same aliased columns. It also gives any expansion that was made at all of their optima.
pub(super) async fn search(
    runner: &mut Runner,
    batch: &Batch,
    mut searches: Vec<Search>,
    options: &Options,
) -> Result<(Vec<Result<Found>>, Option<Pilot>)> {
    let (known, Arrivals { optima, pilot }) = match Route::of_all(runner) {
        Route::Quadratic => (sums(runner, batch, &searches).await?, Arrivals::none(searches.len())),
        Route::Approach => (Inputs::new(), approach(runner, batch, &mut searches, options).await?),
        Route::Exact => (Inputs::new(), Arrivals::none(searches.len())),
    };
    let left = Vec::from_iter((0..searches.len()).filter(|&place| optima[place].is_none()));
    let (live, own) =
        (batch.only(left.iter().copied()), Vec::from_iter(left.iter().map(|&place| searches[place].clone())));
    let mut ends = Server::exact(known).minimise(runner, &live, &own, options).await?.into_iter();
    let found = |(Search { start, likelihood, .. }, optimum): (Search, Option<_>)| {
        let optimum = optimum.map_or_else(|| ends.next().expect("each that was left has an end"), Ok)?;
        Ok(Found { start, likelihood, optimum })
    };
    Ok((searches.into_iter().zip(optima).map(found).collect(), pilot))
}

/// All that a quadratic deviance needs of the rows.
async fn sums(runner: &mut Runner, batch: &Batch, searches: &[Search]) -> Result<Inputs> {
    let start = &searches[0].start;
    if let Some(blocks) = &start.blocks {
        let known = |name: &str| blocks.value(name).map(|value| Resident::new(value.clone()));
        return Ok(Inputs::new().with("known_gram", &known("gram")?).with("known_cross", &known("cross")?));
    }
    let beta = batch.stack(searches.iter().map(|own| &*own.start.pilot));
    let inputs = batch.with_rows(runner, Pilot::request(beta.clone()));
    let inputs = start.at(batch, inputs, searches.iter().map(|own| &*own.rho), "theta");
    let outputs = runner.run_for((Purpose::Expansion, batch, beta.ncols()), inputs).await?;
    let flat = Array2::zeros(beta.dim());
    Ok(Pilot::new(&outputs)?.for_reml(beta, flat))
}
