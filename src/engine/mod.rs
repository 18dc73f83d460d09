//! Runs plans asynchronously over resident data, and keeps the [`GpuMode`] contract.
//!
//! All work happens on the engine's own threads, so its futures are `Send`, never block, and need
//! no particular runtime. Dropping one stops its run before the next trip of a loop.

mod cpu;
mod cuda;
mod inputs;
mod mode;
mod outputs;
mod program;
mod report;
mod walk;

use std::{fmt, num::NonZero, sync::Arc, thread};

pub use inputs::{Input, Inputs, Resident};
pub use mode::GpuMode;
pub use outputs::Outputs;
pub use program::Program;
pub use report::{Path, Report, Ridge, Transfers};
use tokio::sync::OnceCell;

use crate::{
    Error, GpuError, Result,
    device::{Cpu, Rates, cuda::Gpu},
    graph::{Graph, Library},
    plan::{Plan, Target},
};
use inputs::Home;

/// A pool of CPU threads and, once one is needed, a GPU. Clones share them.
///
/// ```
/// # use fitgraph::{Engine, GpuMode, Inputs, graph::{Graph, Step}};
/// # #[tokio::main] async fn main() -> fitgraph::Result<()> {
/// let dot = Graph::new("dot")
///     .input("a", "f64[k]")
///     .output("c", "f64")
///     .step(Step::op("product").with("indices", "i,i->").reads(["a", "b = a"]).writes(["c"]));
/// let engine = Engine::new(GpuMode::Auto)?;
/// let outputs = engine.run(&dot, Inputs::new().with("a", ndarray::array![3.0, 4.0])).await?;
/// assert_eq!(outputs.slice::<f64>("c")?, [25.0]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    settings: Builder,
    cpu: Cpu,
    gpu: OnceCell<Result<Arc<Gpu>, GpuError>>,
}

/// The settings of an [`Engine`].
#[derive(Clone, Debug)]
pub struct Builder {
    mode: GpuMode,
    device: usize,
    threads: Option<NonZero<usize>>,
    capability: Option<u32>,
    library: Library,
}

impl Builder {
    /// Chooses the CUDA device. The default is 0.
    pub fn device(self, ordinal: usize) -> Self {
        Self { device: ordinal, ..self }
    }

    /// Sets the number of CPU threads. The default, and 0, mean one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: NonZero::new(threads), ..self }
    }

    /// Makes the GPU run the kernels meant for an older capability, such as 75, to test them.
    pub fn capability(self, capability: u32) -> Self {
        Self { capability: Some(capability), ..self }
    }

    /// Replaces the [standard](Library::standard) ops and graphs.
    pub fn library(self, library: Library) -> Self {
        Self { library, ..self }
    }

    /// Starts the CPU threads. The CUDA driver is not loaded until a plan needs it.
    pub fn build(self) -> Result<Engine> {
        let threads = self.threads.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
        Ok(Engine(Arc::new(Shared { cpu: Cpu::new(threads)?, gpu: OnceCell::new(), settings: self })))
    }
}

impl Engine {
    /// An engine with the default settings.
    pub fn new(mode: GpuMode) -> Result<Self> {
        Self::builder(mode).build()
    }

    /// The default settings, to be changed.
    pub fn builder(mode: GpuMode) -> Builder {
        Builder { mode, device: 0, threads: None, capability: None, library: Library::standard() }
    }

    /// The mode that it was built with.
    pub fn mode(&self) -> GpuMode {
        self.0.settings.mode
    }

    /// The ops and graphs that it knows.
    pub fn library(&self) -> &Library {
        &self.0.settings.library
    }

    /// An engine with the same settings, but [`GpuMode::Off`]: somewhere to start again after a fault.
    pub fn without_gpu(&self) -> Result<Self> {
        Builder { mode: GpuMode::Off, ..self.0.settings.clone() }.build()
    }

    /// Runs host work on the engine's threads, where rayon calls use them too.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.cpu.run(|_| work()).await
    }

    /// Plans a graph for any target, present or not. Only the shapes of `inputs` matter.
    pub fn plan(&self, graph: &Graph, inputs: &Inputs, target: Target) -> Result<Plan> {
        Plan::new(graph, self.library(), &inputs.given(), target)
    }

    /// Prepares a graph and runs it once.
    pub async fn run(&self, graph: &Graph, inputs: Inputs) -> Result<Outputs> {
        let program = self.prepare(graph, inputs, 1).await?;
        let mut outputs = program.run(Inputs::new()).await?;
        outputs.report.add(program.preparation());
        Ok(outputs)
    }

    /// Chooses a device for a graph, plans it, compiles its kernels and uploads its resident inputs.
    ///
    /// `Auto` weighs the cost of starting a GPU against the `runs` that the caller expects to make.
    pub async fn prepare(&self, graph: &Graph, inputs: Inputs, runs: usize) -> Result<Program> {
        // A bad graph is refused in the same words whatever hardware there is.
        let on_cpu = self.plan_apart(graph, &inputs, Target::Cpu).await?;
        let homes: Vec<_> = inputs.residents().map(|(_, resident)| resident.home()).collect();
        let uploaded = homes.iter().any(|home| matches!(home, Home::Device(_)));
        let settled =
            homes.into_iter().find_map(|home| if let Home::Host(_, why) = home { Some(why) } else { None });
        let (use_gpu, reason) = match (self.mode(), settled) {
            (GpuMode::Off, _) => (false, "the GPU is turned off".into()),
            (GpuMode::Required, _) => (true, "the GPU is required".into()),
            (GpuMode::Auto, _) if uploaded => (true, "its resident data is on the GPU".into()),
            (GpuMode::Auto, Some(reason)) => (false, reason),
            (GpuMode::Auto, None) => self.weigh(&on_cpu, &inputs, runs),
        };
        if !use_gpu {
            return Program::on_cpu(self.clone(), on_cpu, inputs, reason);
        }
        match Program::on_gpu(self.clone(), graph, inputs.clone(), reason).await {
            Err(Error::Gpu(error)) if self.mode() == GpuMode::Auto && !uploaded => {
                tracing::info!(%error, "falling back to the CPU");
                Program::on_cpu(self.clone(), on_cpu, inputs, format!("the GPU could not be used: {error}"))
            }
            result => result,
        }
    }

    /// Whether a GPU would finish first, start-up and transfers included, and the figures behind that.
    fn weigh(&self, plan: &Plan, inputs: &Inputs, runs: usize) -> (bool, String) {
        let runs = runs as f64;
        let given = inputs.given();
        let moved =
            given.values().map(|input| input.layout.bytes() as f64 * if input.resident { 1.0 } else { runs });
        let moved = moved.sum::<f64>() + runs * plan.result_bytes as f64;
        let start = if self.0.gpu.initialized() { 0.0 } else { Rates::GPU_START_SECONDS };
        let gpu = start + moved / Rates::UPLOAD_BYTES_PER_SECOND + runs * plan.seconds(&Rates::GPU);
        let cpu = runs * plan.seconds(&Rates::cpu(self.0.cpu.threads()));
        (
            gpu < cpu,
            format!("estimated {cpu:.3} s on the CPU, and {gpu:.3} s on a GPU with start-up and transfers"),
        )
    }

    /// Plans on the engine's threads, since a large graph takes too long for an async task.
    async fn plan_apart(&self, graph: &Graph, inputs: &Inputs, target: Target) -> Result<Plan> {
        let (library, graph, inputs) = (self.library().clone(), graph.clone(), inputs.clone());
        self.compute(move || Plan::new(&graph, &library, &inputs.given(), target)).await
    }

    /// Starts the GPU on first use. A failure is remembered, so the driver is asked once.
    async fn gpu(&self) -> Result<Arc<Gpu>> {
        let start = || async {
            match Gpu::start(self.0.settings.device, self.0.settings.capability).await {
                Err(Error::Gpu(error)) => Ok(Err(error)),
                other => other.map(Ok),
            }
        };
        Ok(self.0.gpu.get_or_try_init(start).await?.clone()?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.0.settings).finish()
    }
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
