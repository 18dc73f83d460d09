//! A plan bound to a device, and the instances that run it.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Instant,
};

use tracing::Instrument;

use super::{
    Engine, Inputs, Outputs, Path, Report, cpu,
    cuda::{self, Kernels},
    lock,
};
use crate::{
    Error, Result,
    device::cuda::Gpu,
    graph::Graph,
    plan::{Plan, Target},
};

/// A graph that is ready to run, any number of times and concurrently. Clones share it.
///
/// Each run in flight has an arena of its own, which later runs reuse.
#[derive(Clone)]
pub struct Program {
    engine: Engine,
    shared: Arc<Shared>,
}

struct Shared {
    plan: Arc<Plan>,
    inputs: Inputs,
    preparation: Report,
    backend: Backend,
}

enum Backend {
    Cpu(Mutex<Vec<cpu::Instance>>),
    /// The GPU's thread takes one run at a time, so one instance serves them all.
    Gpu(Arc<Gpu>, Mutex<cuda::Instance>),
}

impl Program {
    pub(super) fn on_cpu(engine: Engine, plan: Plan, inputs: Inputs, reason: String) -> Result<Self> {
        for (name, resident) in inputs.residents() {
            cpu::settle(name, resident, &reason)?;
        }
        let devices = vec![format!("cpu ({} threads)", engine.0.cpu.threads())];
        let preparation = Report { path: Path::Cpu, reason, devices, ..Report::default() };
        let backend = Backend::Cpu(Mutex::default());
        Ok(Self { engine, shared: Arc::new(Shared { plan: Arc::new(plan), inputs, preparation, backend }) })
    }

    pub(super) async fn on_gpu(
        engine: Engine,
        graph: &Graph,
        inputs: Inputs,
        reason: String,
    ) -> Result<Self> {
        let started = Instant::now();
        let gpu = engine.gpu().await?;
        let plan = Arc::new(engine.plan_apart(graph, &inputs, Target::Gpu(gpu.spec)).await?);
        let kernels = Kernels::compile(&engine, &gpu, &plan).await?;
        let devices = vec![gpu.name.clone()];
        let mut preparation = Report { path: Path::Gpu, reason, devices, ..Report::default() };
        let owner = gpu.clone();
        let shared = gpu.run(move |context, _| {
            let instance = cuda::Instance::new(context, &owner, &plan, kernels)?;
            preparation.starting = started.elapsed();
            // Last, since after this there is no host copy to fall back on.
            cuda::settle(context, &owner, &inputs, &mut preparation)?;
            Ok(Shared { plan, inputs, preparation, backend: Backend::Gpu(owner, Mutex::new(instance)) })
        });
        Ok(Self { shared: Arc::new(shared.await?), engine })
    }

    /// What each run replays.
    pub fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    /// Where it runs and why, and what preparing it compiled and uploaded.
    pub fn preparation(&self) -> &Report {
        &self.shared.preparation
    }

    /// Runs with the inputs that it was prepared with, except for `changes`, which have the same shapes.
    pub async fn run(&self, changes: Inputs) -> Result<Outputs> {
        let (shared, inputs) = (self.shared.clone(), self.shared.changed(changes)?);
        let Report { path, reason, devices, .. } = &shared.preparation;
        let report =
            Report { path: *path, reason: reason.clone(), devices: devices.clone(), ..Report::default() };
        let span = tracing::debug_span!("run", graph = shared.plan.name);
        match &self.shared.backend {
            Backend::Cpu(_) => {
                let run = self.engine.0.cpu.run(move |abandoned| {
                    let Backend::Cpu(idle) = &shared.backend else { unreachable!() };
                    let spare = lock(idle).pop();
                    let mut instance = spare.map_or_else(|| cpu::Instance::new(&shared.plan), Ok)?;
                    let outputs = instance.run(&shared.plan, &inputs, report, abandoned);
                    lock(idle).push(instance);
                    outputs
                });
                run.instrument(span).await
            }
            Backend::Gpu(gpu, _) => {
                let run = gpu.run(move |context, abandoned| {
                    let Backend::Gpu(_, instance) = &shared.backend else { unreachable!() };
                    lock(instance).run(context, &shared.plan, &inputs, report, abandoned)
                });
                run.instrument(span).await
            }
        }
    }
}

impl Shared {
    fn changed(&self, changes: Inputs) -> Result<Inputs> {
        let mut inputs = self.inputs.clone();
        for (name, change) in changes.0 {
            let refused =
                |problem: &str| Error::input(&name, format!("{problem} when the program was prepared"));
            let input = inputs.0.get_mut(&name).ok_or_else(|| refused("was not given"))?;
            let (old, new) = (input.given(), change.given());
            if (old.layout.dtype, &old.layout.shape) != (new.layout.dtype, &new.layout.shape) {
                return Err(refused(&format!("is {}, but was {}", new.layout, old.layout)));
            } else if old.layout != new.layout {
                return Err(refused("had other blocks"));
            } else if old.resident && !new.resident {
                return Err(refused("must be resident, as it was"));
            }
            *input = change;
        }
        Ok(inputs)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} on {:?})", self.shared.plan.name, self.shared.preparation.devices)
    }
}
