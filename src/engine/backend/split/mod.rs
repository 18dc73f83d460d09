//! Runs a plan that is split among devices. The host walks its phases, and each piece is a program like any other.

mod moves;
mod ranks;
mod results;
mod run;
mod stage;
mod transfer;
mod workers;

use std::{sync::Arc, time::Instant};

use futures_util::future::BoxFuture;
use run::Run;
use tokio::sync::Mutex;
use workers::Workers;

use super::control::Watcher;
use crate::{
    Result,
    engine::{Engine, Inputs, Outputs, Report, profile::tape},
    plan::{Plan, split::Split},
};

pub(in crate::engine) struct Runner {
    engine: Engine,
    plan: Arc<Plan>,
    /// The idle workers. A run that fails or is cancelled leaves none, since work may still be writing to its stores.
    workers: Mutex<Option<Workers>>,
}

fn split(plan: &Plan) -> &Split {
    plan.split.as_ref().expect("only a split plan has a runner")
}

// The futures are boxed, since programs and runners are made of each other.
impl Runner {
    pub fn new<'a>(
        engine: &'a Engine,
        plan: &'a Arc<Plan>,
        inputs: &'a Inputs,
        report: &'a mut Report,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let workers = Workers::new(engine, plan, split(plan), inputs, report).await?;
            Ok(Self { engine: engine.clone(), plan: plan.clone(), workers: Mutex::new(Some(workers)) })
        })
    }

    /// Moves the resident rows to where a runner of this plan would have them.
    pub async fn upload(engine: &Engine, plan: &Plan, inputs: &Inputs, report: &mut Report) -> Result<()> {
        let mut workers = Workers::allocate(engine, split(plan)).await?;
        workers.take_rows(engine, plan, split(plan), inputs, report).await.map(workers::settle)
    }

    pub fn run(
        &self,
        inputs: Inputs,
        mut report: Report,
        watcher: Option<Watcher>,
    ) -> BoxFuture<'_, Result<Outputs>> {
        Box::pin(async move {
            let engine = &self.engine;
            let plan = &*self.plan;
            let mut slot = self.workers.lock().await;
            let started = Instant::now();
            let _band = tape::program_band(engine.recorder(), "run", &plan.name, &report.devices);
            let mut workers = match slot.take() {
                Some(workers) => workers,
                None => Workers::new(engine, plan, split(plan), &inputs, &mut report).await?,
            };
            workers::settle(workers.take_rows(engine, plan, split(plan), &inputs, &mut report).await?);

            let run = Run::begin(engine, plan, &mut workers, &inputs, watcher, &mut report).await?;
            run.phases(&split(plan).phases.body, &mut report).await?;
            let (results, kept) = run.end(started, &mut report).await?;
            *slot = Some(workers);
            let outputs = Outputs::checked(plan, |id| results[&id].bytes(), kept, report, engine.recorder())?;
            Ok(outputs.with_values(plan, |id| results[&id].clone()))
        })
    }
}
