//! The searches of a batch, in lockstep.
//!
//! Each fit has a search of its own, which knows nothing of the others. Once every search that is still going
//! has asked for the criterion somewhere, one run of `reml.toml` answers them all. The rest are masked.

use std::sync::Arc;

use futures_util::future::{join_all, try_join, try_join_all};
use tokio::sync::{mpsc, oneshot};

use super::{
    Options,
    batch::{Batch, Share},
    criterion::{Criterion, State},
    likelihood::Likelihood,
    newton::{self, Optimum},
    runner::Runner,
    start::Start,
};
use crate::{Error, Inputs, Program, Resident, Result, ops::Distribution};

/// A search's request for one run.
pub(super) struct Ask {
    pub rho: Vec<f64>,
    /// The β to start from.
    pub guess: Vec<f64>,
    pub reply: oneshot::Sender<Result<Share>>,
}

/// Where a search ended.
pub(super) struct Found {
    pub start: Arc<Start>,
    pub likelihood: Arc<Likelihood>,
    pub optimum: Optimum<State>,
}

/// The fits must have the same aliased columns, since they share one map and one set of penalties.
pub(super) async fn search(
    runner: &mut Runner,
    batch: &Batch,
    starts: &[Arc<Start>],
    options: &Options,
) -> Result<Vec<Result<Found>>> {
    let server = Server::new(runner, batch, starts).await?;
    let (engine, recorder, family) = (runner.engine.clone(), runner.searches.clone(), runner.family);
    let free = starts[0].basis.unpenalised().len();
    let likelihoods = batch.subjects.iter().cloned();
    let likelihoods = likelihoods.map(|own| engine.compute(move || Likelihood::new(own.response(), free)));
    let likelihoods = try_join_all(likelihoods).await?;

    let (lines, searches): (Vec<_>, Vec<_>) = starts
        .iter()
        .zip(likelihoods)
        .map(|(start, likelihood)| {
            let ((asks, line), recorder) = (mpsc::unbounded_channel(), &recorder);
            let (engine, start, likelihood) = (engine.clone(), start.clone(), Arc::new(likelihood));
            let mut criterion = Criterion { engine, family, start: start.clone(), likelihood, asks };
            // Its line closes as it ends.
            let search = async move {
                let optimum =
                    newton::minimise(&mut criterion, &start.rho, &start.bounds, options, recorder).await;
                let Criterion { likelihood, .. } = { criterion };
                optimum.map(|optimum| Found { start, likelihood, optimum })
            };
            (line, search)
        })
        .unzip();
    let searches = async { Ok(join_all(searches).await) };
    Ok(try_join(searches, server.serve(runner, lines)).await?.0)
}

struct Server<'a> {
    batch: &'a Batch,
    /// Any of the fits' starts, for what they share.
    start: &'a Start,
    program: Program,
    /// What a Gaussian fit knows without reading the rows again.
    known: Inputs,
}

impl<'a> Server<'a> {
    async fn new(runner: &mut Runner, batch: &'a Batch, starts: &'a [Arc<Start>]) -> Result<Self> {
        let (start, is_gaussian) = (&*starts[0], runner.family.distribution() == Distribution::Gaussian);
        let mut known = Inputs::new();
        if let Some(blocks) = start.blocks.as_ref().filter(|_| is_gaussian) {
            for name in ["gram", "cross"] {
                known = known.with(&format!("known_{name}"), &Resident::new(blocks.value(name)?.clone()));
            }
        } else if is_gaussian {
            let beta = Resident::new(batch.stack(starts.iter().map(|own| &*own.pilot)));
            let (graph, inputs) =
                (runner.graph("pass")?, batch.with_rows(runner, Inputs::new().with("beta", &beta)));
            known = known.with("pilot_beta", &beta);
            for (name, value) in runner.run_for(("pilot", batch, 0), &graph, inputs).await?.iter() {
                known = known.with(&format!("pilot_{name}"), &Resident::new(value.clone()));
            }
        }
        let first = Vec::from_iter(starts.iter().map(|own| (&*own.rho, &*own.guesses[0])));
        let (name, inputs) = inputs(runner, batch, start, &known, &first);
        let mut graph = runner.graph(&name)?;
        if is_gaussian && start.blocks.is_some() {
            // A Gaussian step is exact, so it needs no second look unless it cancels most of the objective.
            graph = graph.set("tolerance", 0.9)?;
        }
        let program = runner.program(("reml", batch, start.basis.origins.len()), &graph, &inputs).await?;
        Ok(Self { batch, start, program, known })
    }

    async fn serve(self, runner: &mut Runner, mut lines: Vec<mpsc::UnboundedReceiver<Ask>>) -> Result<()> {
        loop {
            let (mut places, mut asks) = (Vec::new(), Vec::new());
            for (place, line) in lines.iter_mut().enumerate() {
                if let Some(ask) = line.recv().await {
                    places.push(place);
                    asks.push(ask);
                }
            }
            if asks.is_empty() {
                return Ok(());
            }
            let (live, points) = (self.batch.only(places), asks.iter().map(|ask| (&*ask.rho, &*ask.guess)));
            let (_, inputs) = inputs(runner, &live, self.start, &self.known, &Vec::from_iter(points));
            let answers: Vec<_> = match runner.run(&self.program, inputs).await {
                Ok(outputs) => live.shares(outputs).into_iter().map(Ok).collect(),
                // Only the graphs that take one fit fail as a whole.
                Err(error @ Error::Numerical { .. }) if asks.len() == 1 => vec![Err(error)],
                Err(error) => return Err(error),
            };
            asks.into_iter().zip(answers).for_each(|(ask, answer)| drop(ask.reply.send(answer)));
        }
    }
}

/// The graph's name and all its inputs, for each fit's ρ and first β.
fn inputs(
    runner: &Runner,
    batch: &Batch,
    start: &Start,
    known: &Inputs,
    points: &[(&[f64], &[f64])],
) -> (String, Inputs) {
    let inputs =
        start.at(batch, batch.with_rows(runner, known.clone()), points.iter().map(|point| point.0), "theta");
    runner.with_groups("reml", inputs.with("start", batch.stack(points.iter().map(|point| point.1))))
}
