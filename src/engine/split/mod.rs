//! Runs a plan whose rows are split. The host walks its phases, and each piece is a program like any other.

mod crew;
mod porter;
mod ranks;
mod run;
mod spread;
mod stage;

use std::{sync::Arc, time::Instant};

use crew::Crew;
use futures_util::future::BoxFuture;
use run::Run;
pub(super) use spread::usable;
use tokio::sync::Mutex;

use super::{Engine, Inputs, Outputs, Report, control::Watcher, tape};
use crate::{
    Result,
    plan::{Plan, split::Split},
};

pub(super) struct Runner {
    engine: Engine,
    plan: Arc<Plan>,
    /// A run that fails or is cancelled leaves none, since work may still be writing to its stores.
    crew: Mutex<Option<Crew>>,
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
            report.devices = split(plan).devices.clone();
            let crew = Crew::new(engine, plan, split(plan), inputs, report).await?;
            Ok(Self { engine: engine.clone(), plan: plan.clone(), crew: Mutex::new(Some(crew)) })
        })
    }

    pub fn run(
        &self,
        inputs: Inputs,
        mut report: Report,
        watcher: Option<Watcher>,
    ) -> BoxFuture<'_, Result<Outputs>> {
        Box::pin(async move {
            let (engine, plan, mut slot) = (&self.engine, &*self.plan, self.crew.lock().await);
            let (started, _band) = (Instant::now(), tape::program_band(engine.recorder(), "run", &plan.name));
            let mut crew = match slot.take() {
                Some(crew) => crew,
                None => Crew::new(engine, plan, split(plan), &inputs, &mut report).await?,
            };
            crew::settle(crew.take_rows(engine, plan, split(plan), &inputs, &mut report).await?);

            let run = Run::begin(engine, plan, &mut crew, &inputs, watcher, &mut report).await?;
            run.phases(&split(plan).phases.body, &mut report).await?;
            let (results, kept) = run.end(&mut report).await?;
            *slot = Some(crew);
            report.running = started.elapsed();
            Outputs::collect(plan, |id| results[&id].clone(), kept, report)
        })
    }
}
