//! The searches of a batch, in lockstep.
//!
//! Each fit has a search of its own, which knows nothing of the others. Once every search that is still going
//! has asked for the criterion somewhere, one run of `reml.toml` answers them all. The rest are masked.

use std::sync::Arc;

use futures_util::future::{join_all, try_join};
use tokio::sync::{mpsc, oneshot};

use super::{
    Options,
    batch::{Batch, Share},
    criterion::{Criterion, State},
    likelihood::Likelihood,
    newton::{Newton, Optimum},
    restart,
    runner::{Purpose, Runner},
    start::Start,
};
use crate::{Error, Inputs, Program, Result};

/// One fit's search, and where it is to go on from.
#[derive(Clone)]
pub(super) struct Search {
    pub start: Arc<Start>,
    pub likelihood: Arc<Likelihood>,
    pub rho: Vec<f64>,
    /// For β, to be tried in turn.
    pub guesses: Vec<Vec<f64>>,
    /// Those taken so far.
    pub steps: usize,
    /// Whether it may go on to other starts.
    pub may_restart: bool,
}

/// A search's request for one run.
pub(super) struct Ask {
    pub rho: Vec<f64>,
    /// The β to start from.
    pub guess: Vec<f64>,
    pub reply: oneshot::Sender<Result<Share>>,
}

/// What gives searches their criterion.
pub(super) struct Server {
    /// What the graph is told, so that it need not read the rows for that.
    pub known: Inputs,
    /// Whether the criterion is exact only where that was found.
    is_approximate: bool,
    program: Option<Program>,
}

impl Search {
    pub fn new(start: Arc<Start>, likelihood: Arc<Likelihood>, may_restart: bool) -> Self {
        Self {
            rho: start.rho.clone(),
            guesses: start.guesses.clone(),
            steps: 0,
            may_restart,
            start,
            likelihood,
        }
    }
}

impl Server {
    pub fn exact(known: Inputs) -> Self {
        Self { known, is_approximate: false, program: None }
    }

    pub fn approximate() -> Self {
        Self { known: Inputs::new(), is_approximate: true, program: None }
    }

    /// The fits must have the same aliased columns, since they share one map and one set of penalties.
    pub async fn minimise(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        searches: &[Search],
        options: &Options,
    ) -> Result<Vec<Result<Optimum<State>>>> {
        let Some(first) = searches.first() else { return Ok(Vec::new()) };
        let (engine, recorder, family) = (runner.engine.clone(), runner.searches.clone(), runner.family);
        let (lines, ends): (Vec<_>, Vec<_>) = searches
            .iter()
            .map(|search| {
                let ((asks, line), is_approximate) = (mpsc::unbounded_channel(), self.is_approximate);
                let criterion = Criterion { engine: &engine, family, search, is_approximate, asks };
                // Its line closes as it ends.
                (line, restart::minimise(criterion, Newton::new(&search.start.bounds, options, &recorder)))
            })
            .unzip();
        let ends = async { Ok(join_all(ends).await) };
        Ok(try_join(ends, self.serve(runner, batch, &first.start, lines)).await?.0)
    }

    /// `start` is any of the fits', for what they share.
    async fn serve(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        start: &Start,
        mut lines: Vec<mpsc::UnboundedReceiver<Ask>>,
    ) -> Result<()> {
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
            let live = batch.only(places);
            let answers: Vec<_> = match self.answer(runner, &live, start, &asks).await {
                Ok(shares) => shares.into_iter().map(Ok).collect(),
                // Only the graphs that take one fit fail as a whole.
                Err(error @ Error::Numerical { .. }) if asks.len() == 1 => vec![Err(error)],
                Err(error) => return Err(error),
            };
            asks.into_iter().zip(answers).for_each(|(ask, answer)| drop(ask.reply.send(answer)));
        }
    }

    async fn answer(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        start: &Start,
        asks: &[Ask],
    ) -> Result<Vec<Share>> {
        let inputs = batch.with_rows(runner, self.known.clone());
        let inputs = start.at(batch, inputs, asks.iter().map(|ask| &*ask.rho), "theta");
        let inputs = inputs.with("start", batch.stack(asks.iter().map(|ask| &*ask.guess)));
        let purpose = if self.is_approximate { Purpose::PilotReml } else { Purpose::Reml };
        let program = match &self.program {
            Some(program) => program,
            None => {
                self.program.insert(runner.program((purpose, batch, start.coefficients()), &inputs).await?)
            }
        };
        Ok(batch.shares(runner.run(program, inputs).await?))
    }
}
