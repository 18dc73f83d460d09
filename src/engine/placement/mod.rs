//! Chooses the device for a plan.
//!
//! Resident data stays where it is. Otherwise `Auto` plans the graph for both devices and compares their
//! estimates, with start-up and uploads. The GPU's rates come from disk, so that choosing the CPU
//! costs no driver. Until a GPU has been measured, it is assumed to be an H100.

pub(super) mod calibration;
mod ceiling;
mod forecast;
mod spread;

use std::sync::Arc;

pub use calibration::Device;
pub use forecast::{Forecast, Predicted};
use spread::usable;

use super::{CACHE_WORK, Engine, GpuMode, Inputs, backend::cuda};
use crate::{
    Error, GpuError, Result,
    device::{GpuSpec, Rates, cuda::Gpu},
    graph::{Graph, On},
    plan::{Placement, Plan, Target},
};

/// No GPU starts in several times this long, so for less work nothing is measured or read.
const TRIFLING_SECONDS: f64 = 0.03;

/// Loading modules into a context and destroying it add about three quarters to the cost of creating it.
const CONTEXT_LIFE: f64 = 1.75;

/// The time to load cuBLAS or cuSOLVER, and make its first call.
const LIBRARY_SECONDS: f64 = 0.2;

pub(in crate::engine) fn unusable(error: &GpuError) -> String {
    tracing::info!(%error, "falling back to the CPU");
    format!("the GPU could not be used: {error}")
}

fn total_seconds(plan: &Plan, runs: f64) -> f64 {
    runs * (plan.seconds() + plan.placement.rates.run_seconds)
}

impl Engine {
    /// The plan, and its GPU if it has one.
    pub(in crate::engine) async fn place(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        runs: usize,
    ) -> Result<(Plan, Option<Arc<Gpu>>)> {
        let required = || self.plan_for_gpu(graph, inputs, "the GPU is required".into());
        if self.mode() == GpuMode::Required && matches!(self.each_device()[0].0.gpu.get(), Some(Ok(_))) {
            return required().await;
        }
        // This comes first, so that a bad graph is refused in the same words whatever hardware is missing.
        let mut on_cpu = self.plan_for_cpu(graph, inputs, "the GPU is turned off".into()).await?;
        let settled = inputs.residents().find_map(|(_, resident)| resident.home().reason().map(String::from));
        on_cpu.placement.reason = match (self.mode(), settled) {
            (GpuMode::Off, _) => return Ok((on_cpu, None)),
            (GpuMode::Required, _) => return required().await,
            (GpuMode::Auto, _) if inputs.are_on_a_gpu() => {
                return self.plan_for_gpu(graph, inputs, "its resident data is on the GPU".into()).await;
            }
            (GpuMode::Auto, Some(reason)) => reason,
            (GpuMode::Auto, None)
                if on_cpu.nodes.iter().any(|node| matches!(node.on, Some(On::Device(_)))) =>
            {
                match self.plan_for_gpu(graph, inputs, "a node is pinned to a GPU".into()).await {
                    Err(Error::Gpu(error)) => unusable(&error),
                    placed => return placed,
                }
            }
            (GpuMode::Auto, None) => match self.weigh(graph, inputs, runs as f64, &mut on_cpu).await {
                Ok((true, reason)) => return self.plan_for_gpu(graph, inputs, reason).await,
                Ok((false, reason)) => reason,
                Err(Error::Gpu(error)) => unusable(&error),
                Err(error) => return Err(error),
            },
        };
        Ok((on_cpu, None))
    }

    /// Whether the GPU would finish first, and the figures behind that.
    async fn weigh(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        runs: f64,
        on_cpu: &mut Plan,
    ) -> Result<(bool, String)> {
        let running = self.each_device()[0].0.gpu.initialized() || self.0.settings.stream.is_some();
        if !running && total_seconds(on_cpu, runs) < TRIFLING_SECONDS {
            return Ok((false, "the work is too small to be worth starting a GPU".into()));
        }
        on_cpu.placement.rates = self.cpu_device().await?.rates;
        let cpu = total_seconds(on_cpu, runs);
        if !running {
            let last = self.last_gpu().await?.filter(|last| !last.was_shared());
            let forecast = self.compare(graph, inputs, runs, cpu, last.clone(), false).await?;
            // A forecast for the GPU stands only if it was made for the one that is then found.
            if !forecast.0 || self.gpu().await.map(|gpu| last.is_some_and(|last| last.is(&gpu)))? {
                return Ok(forecast);
            }
        }
        self.compare(graph, inputs, runs, cpu, Some(self.gpu_device().await?), true).await
    }

    async fn compare(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        runs: f64,
        cpu: f64,
        gpu: Option<Device>,
        started: bool,
    ) -> Result<(bool, String)> {
        let spec = gpu.as_ref().and_then(|gpu| gpu.spec).unwrap_or(GpuSpec::new(90, 132));
        let memory = usable(gpu.as_ref().and_then(|gpu| gpu.memory_bytes));
        let (name, rates) =
            gpu.map_or(("a typical GPU".into(), Rates::NOMINAL_GPU), |gpu| (gpu.name, gpu.rates));
        let engine = self.clone();
        let graph = graph.clone();
        let inputs = inputs.clone();
        let card = name.clone();
        let plan = self.compute_as("plan", move || {
            let target = Target::Gpu(spec);
            let count = engine.each_device().len();
            let mut plan = engine.plan_unsplit(&graph, &inputs, target)?;
            (plan.placement.device, plan.placement.rates) = (card, rates);
            let members = engine.identical_members(count, &plan.placement, target, memory);
            engine.split(plan, &graph, &inputs, members)
        });
        let plan = plan.await?;
        let upload = rates.copy_seconds(plan.resident_bytes());
        let work = total_seconds(&plan, runs);
        let engine = self.clone();
        let loading = plan.libraries().len() as f64 * LIBRARY_SECONDS;
        // Kernels that can be kept are compiled once for all later work, which would otherwise never leave the CPU.
        let count = move || Ok(if engine.can_cache() { 0 } else { cuda::uncompiled(&engine, &plan, spec) });
        let compiles = self.compute_as(CACHE_WORK, count).await?;
        // NVRTC gains little from more than three threads.
        let compiling = compiles as f64 * rates.compile_seconds / self.0.cpu.threads().min(3) as f64;
        let start = compiling + if started { 0.0 } else { CONTEXT_LIFE * rates.start_seconds + loading };
        let total = start + upload + work;
        let parts = format!("{start:.2} to start, {upload:.2} to upload, {work:.2} to run");
        Ok((total < cpu, format!("estimated {cpu:.2} s on the CPU, and {total:.2} s ({parts}) on {name}")))
    }

    pub(in crate::engine) async fn plan_for_cpu(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        reason: String,
    ) -> Result<Plan> {
        let mut plan = self.plan_in_pool(graph, inputs, Target::Cpu).await?;
        let rates = Rates::nominal_cpu(self.0.cpu.threads());
        plan.placement = Placement { device: self.0.cpu.name(), reason, rates };
        Ok(plan)
    }

    pub(in crate::engine) async fn plan_for_gpu(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        reason: String,
    ) -> Result<(Plan, Option<Arc<Gpu>>)> {
        let gpu = self.gpu().await?;
        let mut plan = self.plan_in_pool(graph, inputs, Target::Gpu(gpu.spec)).await?;
        (plan.placement.device, plan.placement.reason) = (gpu.name(), reason);
        Ok((plan, Some(gpu)))
    }

    /// Plans on the engine's threads, since a large graph takes too long for an async task.
    pub(in crate::engine) async fn plan_in_pool(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        target: Target,
    ) -> Result<Plan> {
        // One that only names some data to upload takes less time than waking a thread.
        if !graph.has_steps() {
            return self.plan_unsplit(graph, inputs, target);
        }
        let engine = self.clone();
        let graph = graph.clone();
        let inputs = inputs.clone();
        self.compute_as("plan", move || engine.plan_unsplit(&graph, &inputs, target)).await
    }
}
