//! Measures a device by timing a few small graphs on it, and keeps the result on disk.

use std::{sync::Arc, time::Instant};

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::ceiling;
use crate::{
    Result,
    design::{Design, Spline},
    device::{Cost, Cpu, GpuSpec, Rates, cuda::Gpu},
    engine::{CACHE_WORK, Engine, Inputs, Program, Resident},
    graph::{Graph, Step},
    plan::Plan,
    trace::{Kind, Label, Lane, Recorder},
};

/// A GPU whose empty run took longer than this was probably taking turns with another process.
const SHARED_RUN_SECONDS: f64 = 2e-4;

/// Such a GPU is measured again once that run is so many times quicker.
const RECOVERED: f64 = 4.0;

/// A CPU or a GPU, with its measured rates.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// Its name, as in reports.
    pub name: String,
    /// For a GPU, its memory.
    pub memory_bytes: Option<usize>,
    /// For a GPU, the CUDA version of its driver, such as 12040 for 12.4.
    pub driver: Option<i32>,
    /// For a GPU, what its kernels are laid out for.
    pub spec: Option<GpuSpec>,
    /// Its speed.
    pub rates: Rates,
}

impl Device {
    pub(super) fn was_shared(&self) -> bool {
        self.rates.run_seconds > SHARED_RUN_SECONDS
    }

    pub(in crate::engine) fn is(&self, gpu: &Gpu) -> bool {
        (&self.name, self.driver, self.spec) == (&gpu.card(), Some(gpu.driver), Some(gpu.spec))
    }
}

pub(in crate::engine) fn key(gpu: &Gpu) -> String {
    format!("rates of {} with driver {} as {:?}", gpu.card(), gpu.driver, gpu.spec)
}

impl Engine {
    /// The CPU, which is measured if it has not been before with this number of threads.
    pub async fn cpu_device(&self) -> Result<Device> {
        let find = || async {
            let name = self.0.cpu.name();
            let model = self.compute_as(CACHE_WORK, || Ok(Cpu::model())).await?;
            let key = format!("rates of {name}, {model:?}");
            if let Some(device) = self.stored(key.clone()).await? {
                return Ok(device);
            }
            let rates = self.measure(false, Rates::nominal_cpu(self.0.cpu.threads())).await?;
            self.store(vec![key], Device { name, memory_bytes: None, driver: None, spec: None, rates }).await
        };
        self.0.measured[0].get_or_try_init(find).await.cloned()
    }

    /// The GPU, which is started, and measured if it has not been before with this driver, or only while it was busy.
    pub async fn gpu_device(&self) -> Result<Device> {
        let find = || async {
            let gpu = self.gpu().await?;
            if let Some(device) = self.measured_before(&gpu).await? {
                return Ok(device);
            }
            let start_seconds =
                gpu.started_in.map_or(Rates::NOMINAL_GPU.start_seconds, |time| time.as_secs_f64());
            let rates = self.measure(true, Rates { start_seconds, ..Rates::NOMINAL_GPU }).await?;
            let memory_bytes = Some(gpu.memory_bytes);
            let driver = Some(gpu.driver);
            let spec = Some(gpu.spec);
            self.store(
                vec![key(&gpu), self.last_key()],
                Device { name: gpu.card(), memory_bytes, driver, spec, rates },
            )
            .await
        };
        self.0.measured[1].get_or_try_init(find).await.cloned()
    }

    /// The GPU as the cache has it, unless it was shared when it was measured, and no longer is.
    pub(in crate::engine) async fn measured_before(&self, gpu: &Gpu) -> Result<Option<Device>> {
        let Some(stored) = self.stored(key(gpu)).await? else { return Ok(None) };
        let has_recovered = stored.was_shared()
            && RECOVERED * self.time(true, &chain(1), Inputs::new()).await?.0 < stored.rates.run_seconds;
        Ok((!has_recovered).then_some(stored))
    }

    /// The GPU that had this engine's number when it was last started, found without the driver.
    pub(in crate::engine) async fn last_gpu(&self) -> Result<Option<Device>> {
        self.stored(self.last_key()).await
    }

    /// Updates the record of the last GPU. The first start after a boot is slow, so the quickest is kept.
    pub(in crate::engine) async fn note_start(&self, gpu: &Gpu) -> Result<()> {
        let Some(mut device) = self.stored(key(gpu)).await? else { return Ok(()) };
        let stored = device.rates.start_seconds;
        let quicker = gpu.started_in.map(|time| time.as_secs_f64()).filter(|&seconds| seconds < 0.9 * stored);
        device.rates.start_seconds = quicker.unwrap_or(stored);
        if quicker.is_some() || !self.last_gpu().await?.is_some_and(|last| last.is(gpu)) {
            self.store(vec![key(gpu), self.last_key()], device).await?;
        }
        Ok(())
    }

    /// Machines that share a home folder each have their own.
    pub(in crate::engine) fn last_key(&self) -> String {
        let (ordinal, visible) = (self.0.settings.devices[0], std::env::var_os("CUDA_VISIBLE_DEVICES"));
        format!("last GPU {ordinal} of {visible:?} on {}", self.0.settings.machine)
    }

    async fn stored(&self, key: String) -> Result<Option<Device>> {
        let cache = self.0.settings.cache.clone();
        let wanted = !self.0.settings.remeasure;
        let read = move || {
            toml::from_slice::<Device>(&cache.read(&key)?).ok().filter(|device| device.rates.are_sound())
        };
        self.compute_as(CACHE_WORK, move || Ok(wanted.then(read).flatten())).await
    }

    pub(in crate::engine) async fn store(&self, keys: Vec<String>, device: Device) -> Result<Device> {
        let cache = self.0.settings.cache.clone();
        let text = toml::to_string(&device).expect("a device is TOML");
        let remeasured = self.0.settings.remeasure;
        self.compute_as(CACHE_WORK, move || {
            keys.iter().for_each(|key| cache.write(key, text.as_bytes()));
            if remeasured {
                cache.write(ceiling::key(&device.name), b"");
            }
            Ok(device)
        })
        .await
    }

    /// Measures the device. What it cannot measure is left as in `rates`.
    async fn measure(&self, on_gpu: bool, mut rates: Rates) -> Result<Rates> {
        let label = || Label::new(Kind::StartUp, if on_gpu { "measure the GPU" } else { "measure the CPU" });
        let _span = self.recorder().open(|| (Lane { device: Some(0), name: "calibration".into() }, label()));
        let time = async |graph: Graph, inputs: Inputs| self.time(on_gpu, &graph, inputs).await;
        rates.run_seconds = time(chain(1), Inputs::new()).await?.0;
        rates.launch_seconds =
            ((time(chain(201), Inputs::new()).await?.0 - rates.run_seconds) / 200.0).max(0.0);

        // Enough rows to fill the device, and on a GPU to overflow its cache.
        let rows = if on_gpu { 1 << 18 } else { 8192 * self.0.cpu.threads().min(32) };
        let [compact, dense] = self.compute(move || problems(rows)).await?;
        let run_seconds = rates.run_seconds;
        let beyond = |seconds: f64, known: f64| (seconds - run_seconds - known).max(seconds / 10.0);
        let pass = Step::op("pirls-pass")
            .with("family", "binomial")
            .reads(["x", "y", "beta"])
            .writes(["deviance", "score", "gram"]);
        let (seconds, cost, program) = time(over_rows(pass.clone()), compact).await?;
        rates.scattered_flops = cost.scattered_flops / beyond(seconds, 0.0);
        let mut prepared = program.preparation().clone();

        let (seconds, cost, program) = time(over_rows(pass), dense.clone()).await?;
        rates.dense_flops = cost.dense_flops / beyond(seconds, cost.scattered_flops / rates.scattered_flops);
        prepared.add(program.preparation());
        if on_gpu {
            // Too few for several threads to share, as they do only resident data. Every other copy goes at this rate.
            let values = Resident::new(Array2::from_elem((3, 1 << 20), 0.5));
            let (.., program) =
                time(chain(1).input("values", "f64[m, n]"), Inputs::new().with("values", &values)).await?;
            let report = program.preparation();
            rates.transfer = Some(report.bytes_to_device as f64 / report.uploading.as_secs_f64());
        }

        let predict = Step::op("linear-predictor").reads(["x", "beta"]).writes(["eta"]);
        let (seconds, cost, program) = time(over_rows(predict), dense).await?;
        rates.bandwidth = cost.bytes / beyond(seconds, 0.0);
        prepared.add(program.preparation());
        if prepared.compiles > 0 {
            rates.compile_seconds = prepared.starting.as_secs_f64() / prepared.compiles as f64;
        }
        Ok(rates)
    }

    /// The best of a few runs, and the cost of the graph's last node.
    async fn time(&self, on_gpu: bool, graph: &Graph, inputs: Inputs) -> Result<(f64, Cost, Program)> {
        let (plan, gpu) = self.plan_to_measure(on_gpu, graph, &inputs).await?;
        let cost = plan.nodes.last().map(|node| node.cost).unwrap_or_default();
        let mut best = f64::INFINITY;
        // Its nodes are none of the user's work, so they are not traced.
        let program = Program::new(self, &Recorder::default(), plan, gpu, inputs, Instant::now()).await?;
        for _ in 0..4 {
            let started = Instant::now();
            program.run(Inputs::new()).await?;
            best = best.min(started.elapsed().as_secs_f64());
        }
        Ok((best, cost, program))
    }

    pub(in crate::engine) async fn plan_to_measure(
        &self,
        on_gpu: bool,
        graph: &Graph,
        inputs: &Inputs,
    ) -> Result<(Plan, Option<Arc<Gpu>>)> {
        match on_gpu {
            true => self.plan_for_gpu(graph, inputs, "calibration".into()).await,
            false => Ok((self.plan_for_cpu(graph, inputs, "calibration".into()).await?, None)),
        }
    }
}

/// So many nodes that do next to nothing.
fn chain(nodes: usize) -> Graph {
    let fill = Step::op("fill").writes(["to = out"]);
    (0..nodes).fold(Graph::new("chain").output("out", "f64"), |graph, _| graph.step(fill.clone()))
}

/// One node over the rows, with nothing read back.
fn over_rows(step: Step) -> Graph {
    let inputs = [("x", "design[n, q]"), ("y", "f64[1, n]"), ("beta", "f64[1, q]")];
    let locals =
        [("deviance", "f64[1]"), ("score", "f64[1, q]"), ("gram", "f64[1, q, q]"), ("eta", "f64[1, n]")];
    let graph = inputs.iter().fold(Graph::new("calibration"), |graph, (name, of)| graph.input(name, of));
    locals.iter().fold(graph, |graph, (name, of)| graph.local(name, of)).step(step)
}

/// A design of 12 splines, and a dense one as wide.
fn problems(rows: usize) -> Result<[Inputs; 2]> {
    // Irregular enough that no branch on it can be predicted.
    let uniform = |i: usize| (0.618_033_988_749_895 * (i * i % 1_000_003) as f64).fract();
    let spline = Spline::natural(&(0..10).map(|knot| f64::from(knot) / 9.0).collect::<Vec<_>>())?;
    let mut compact = Design::new(Array2::ones((rows, 0)));
    for term in 0..12 {
        compact =
            compact.with_banded(&spline, &(term * rows..).take(rows).map(uniform).collect::<Vec<_>>())?;
    }
    let dense = Design::new(Array2::from_elem((rows, compact.columns()), 0.5));
    Ok([compact, dense].map(|x| {
        let y = Array2::from_shape_fn((1, rows), |(_, i)| uniform(i).round());
        let beta = Array2::from_elem((1, x.columns()), 0.01);
        Inputs::new()
            .with("x", &Resident::new(x))
            .with("y", &Resident::new(y))
            .with("beta", &Resident::new(beta))
    }))
}
