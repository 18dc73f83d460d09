//! Predicts a graph's time on one GPU, and simulates it on several.
//!
//! The ops' costs rank plans well, but can miss a kernel's time by half, and know nothing of a loop's trips. So
//! a GPU that is at hand first runs the graph on two samples of the rows, and its rates are corrected by what those took.

use std::{
    fmt,
    time::{Duration, Instant},
};

use super::usable;
use crate::{
    Error, Result,
    device::{GpuSpec, Rates, cuda::Gpu},
    engine::{Engine, Inputs, Program, Resident},
    graph::Graph,
    plan::{
        Target,
        split::{Cut, cuts_of, local_starts},
    },
    trace::Recorder,
    value::window::Window,
};

/// The larger sample has at least this part of the rows, and enough of them to keep a GPU busy for this long.
const MIN_PART: f64 = 1.0 / 8.0;
const MIN_SECONDS: f64 = 5e-4;

/// The [running time](crate::Report::running) of one run on various numbers of GPUs. `Display` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// What the forecast rests on.
    pub basis: String,
    /// The time for each number of GPUs. Times on several are simulated, or left out if the graph would stay on one.
    pub times: Vec<Predicted>,
}

/// One line of a [`Forecast`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Predicted {
    /// The number of GPUs.
    pub gpus: usize,
    /// The time of a run.
    pub seconds: f64,
    /// Whether the rows would be streamed.
    pub streamed: bool,
}

struct Probe {
    rows: usize,
    seconds: f64,
    kernels: f64,
}

impl Engine {
    /// Predicts a run on so many GPUs like the engine's first or, given one, like a simulated GPU.
    ///
    /// To time a sample of the rows, it needs inputs that no program has used yet.
    pub async fn forecast(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        gpus: &[usize],
        simulated: Option<GpuSpec>,
    ) -> Result<Forecast> {
        let engine = &self.each_device()[0];
        let (spec, memory, rates, basis) = match simulated {
            Some(spec) => (spec, usable(None), Rates::NOMINAL_GPU, "an H100's nominal rates".into()),
            None => {
                let gpu = engine.gpu().await?;
                let rates = engine.gpu_device().await?.rates;
                let (rates, basis) = engine.corrected(graph, inputs, &gpu, rates).await?;
                (gpu.spec, usable(Some(gpu.memory_bytes)), rates, basis)
            }
        };
        let engine = engine.clone();
        let graph = graph.clone();
        let inputs = inputs.clone();
        let gpus = gpus.to_vec();
        let predict = move || {
            let mut times = Vec::new();
            for count in gpus {
                let mut unsplit = engine.plan_unsplit(&graph, &inputs, Target::Gpu(spec))?;
                unsplit.placement.rates = rates;
                let members = engine.identical_members(count, &unsplit.placement, Target::Gpu(spec), memory);
                let plan = engine.split(unsplit, &graph, &inputs, members)?;
                let streamed = plan.split.as_ref().map(|split| split.tiling.streamed);
                let seconds = plan.seconds_at(&rates) + rates.run_seconds;
                if count == 1 || streamed.is_some() {
                    times.push(Predicted { gpus: count, seconds, streamed: streamed == Some(true) });
                }
            }
            Ok(Forecast { basis, times })
        };
        self.compute_as("plan", predict).await
    }

    /// The rates at which the estimate is the time that two samples of the rows point to. Two are needed to tell
    /// the work that grows with the rows from the work that does not.
    async fn corrected(
        &self,
        graph: &Graph,
        inputs: &Inputs,
        gpu: &Gpu,
        rates: Rates,
    ) -> Result<(Rates, String)> {
        let unsplit = self.plan_in_pool(graph, inputs, Target::Gpu(gpu.spec)).await?;
        let memory = self.memory_limit().unwrap_or(usize::MAX).min(gpu.memory_bytes);
        let room = memory as f64 / unsplit.arena_bytes().saturating_add(unsplit.resident_bytes()) as f64;
        let estimate = unsplit.seconds_at(&rates);
        let part = (MIN_SECONDS / estimate).clamp(MIN_PART, 1.0).min(room / 2.0);
        let (Some(small), Some(large)) =
            (self.probe(graph, inputs, part / 4.0).await?, self.probe(graph, inputs, part).await?)
        else {
            return Ok((rates, format!("the measured rates of {}", gpu.name())));
        };
        // A loop may make more trips in one than in the other.
        let growth = large.seconds - small.seconds * large.kernels / small.kernels;
        let seconds = large.seconds + growth.max(0.0) * (1.0 - part) / (0.75 * part);
        let basis = format!("runs of up to {} rows on {}", large.rows, gpu.name());
        Ok((rates.slowed((seconds - rates.run_seconds).max(seconds / 10.0) / estimate), basis))
    }

    /// The best of a few runs on the first `part` of the rows, unless those cannot be had, or cannot be solved.
    async fn probe(&self, graph: &Graph, inputs: &Inputs, part: f64) -> Result<Option<Probe>> {
        let engine = self.clone();
        let copy = graph.clone();
        let inputs = inputs.clone();
        let sample = self.compute_as("take a sample", move || engine.sample(&copy, &inputs, part)).await?;
        let Some((sample, rows)) = sample else { return Ok(None) };
        let (plan, gpu) = self.plan_to_measure(true, graph, &sample).await?;
        if plan.stray().is_some() {
            return Ok(None);
        }
        let program = Program::new(self, &Recorder::default(), plan, gpu, sample, Instant::now()).await?;
        let mut probe = Probe { rows, seconds: f64::INFINITY, kernels: 1.0 };
        for _ in 0..6 {
            let outputs = match program.run(Inputs::new()).await {
                Err(Error::Numerical { .. }) => return Ok(None),
                outputs => outputs?,
            };
            probe.seconds = probe.seconds.min(outputs.report.running.as_secs_f64());
            probe.kernels = outputs.report.kernels.max(1) as f64;
        }
        Ok(Some(probe))
    }

    /// The inputs for a `part` of the rows, and the number of those, if the graph can be cut so.
    fn sample(&self, graph: &Graph, inputs: &Inputs, part: f64) -> Result<Option<(Inputs, usize)>> {
        let Some((cuts, total_rows)) = cuts_of(graph, self.library(), &inputs.given())? else {
            return Ok(None);
        };
        let rows = 0..(total_rows as f64 * part).ceil() as usize;
        let mut sample = inputs.clone();
        for (name, cut) in cuts {
            let given = inputs.named[&name].given();
            let Some(value) = given.value else { return Ok(None) };
            let value = match cut {
                Cut::Rows(axis) => Window { axis, range: rows.clone() }.cut(&value),
                Cut::Starts => local_starts(bytemuck::cast_slice(value.bytes()), &rows),
                Cut::Whole | Cut::Groups(_) => value,
            };
            sample = if given.resident {
                sample.with(&name, &Resident::new(value))
            } else {
                sample.with(&name, value)
            };
        }
        Ok(Some((sample, rows.end)))
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Predicted time of a run, from {}:", self.basis)?;
        self.times.iter().try_for_each(|&Predicted { gpus, seconds, streamed }| {
            let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
            let (gpus, note) =
                if gpus == 1 { ("1 GPU".into(), "") } else { (format!("{gpus} GPUs"), ", simulated") };
            write!(
                f,
                "\n  {gpus:7} {time:.2?}{note}{}",
                if streamed { ", with the rows streamed" } else { "" }
            )
        })
    }
}
