//! The CUDA back end: one arena in device memory, one stream, and a host loop that reads flags.

use std::{sync::Arc, time::Instant};

use rayon::prelude::*;

use super::{
    Engine, Inputs, Outputs, Report, Resident,
    inputs::{Home, Kind},
    walk::{Backend, walk},
};
use crate::{
    Error, Result, Value,
    device::{
        Abandoned, Arg, Source,
        cuda::{Allocation, Context, Function, Gpu, Image, Memory, compile},
    },
    graph::Role,
    plan::Plan,
};

/// The compiled sources of a plan that its GPU has not loaded yet.
pub(super) struct Kernels(Vec<(Source, Image)>);

impl Kernels {
    /// Compiles on all the CPU's threads, which leaves the GPU's free to run other programs.
    pub async fn compile(engine: &Engine, gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let mut sources: Vec<Source> = plan.sources().into_iter().cloned().collect();
        let missing = gpu.run(|context, _| {
            sources.retain(|source| !context.has_loaded(source));
            Ok(sources)
        });
        let (missing, capability, emulated) = (missing.await?, gpu.spec.capability, gpu.emulated);
        let one =
            move |source: Source| Ok(compile(&source, capability, emulated).map(|image| (source, image))?);
        engine.compute(move || missing.into_par_iter().with_max_len(1).map(one).collect()).await.map(Self)
    }
}

pub(super) struct Instance {
    arena: Allocation,
    /// By node, then by launch.
    functions: Vec<Vec<Function>>,
}

struct Run<'a> {
    context: &'a Context,
    plan: &'a Plan,
    instance: &'a Instance,
    /// By buffer.
    residents: Vec<Option<Arc<Allocation>>>,
    report: Report,
}

/// Uploads the resident inputs that have no home yet: all of them or, on an error, none.
pub(super) fn settle(context: &Context, gpu: &Arc<Gpu>, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let started = Instant::now();
    let mut moved: Vec<(&Resident, Memory)> = Vec::new();
    for (name, resident) in inputs.residents() {
        match resident.home() {
            Home::Unplaced(_) if moved.iter().any(|(other, _)| other.is(resident)) => {}
            Home::Unplaced(value) => {
                let memory = context.allocate(value.layout().bytes())?;
                report.uploaded(name, upload(context, &memory, 0, &value)?);
                moved.push((resident, memory));
            }
            home => drop(on_device(name, home, gpu)?),
        }
    }
    if !moved.is_empty() {
        context.wait()?;
        report.host_syncs += 1;
        report.uploading += started.elapsed();
    }
    for (resident, memory) in moved {
        resident.settle(|_| Home::Device(Arc::new(Allocation::new(gpu.clone(), memory))));
    }
    Ok(())
}

fn on_device(name: &str, home: Home, gpu: &Arc<Gpu>) -> Result<Arc<Allocation>> {
    match home {
        Home::Device(allocation) if Arc::ptr_eq(&allocation.gpu, gpu) => Ok(allocation),
        _ => Err(Error::input(name, format!("is resident elsewhere, and this program runs on {}", gpu.name))),
    }
}

/// Returns the bytes sent.
fn upload(context: &Context, memory: &Memory, offset: usize, value: &Value) -> Result<usize> {
    let parts = value.design().map_or_else(|| vec![(0, value.bytes().into())], |design| design.parts());
    let mut parts = parts.iter().filter(|(_, bytes)| !bytes.is_empty());
    parts.try_fold(0, |sent, (start, bytes)| {
        context.upload(memory, offset + start, bytes)?;
        Ok(sent + bytes.len())
    })
}

impl Instance {
    pub fn new(context: &mut Context, gpu: &Arc<Gpu>, plan: &Plan, kernels: Kernels) -> Result<Self> {
        kernels.0.into_iter().try_for_each(|(source, image)| context.load(source, &image))?;
        let nodes = plan.nodes.iter();
        let functions =
            nodes.map(|node| node.launches.iter().map(|launch| context.function(launch)).collect());
        let functions = functions.collect::<Result<_, _>>()?;
        let arena = context.allocate(plan.arena_bytes())?;
        // All ones is a NaN, so a kernel that skips part of an output is soon found out.
        context.fill(&arena, 0xFF)?;
        Ok(Self { arena: Allocation::new(gpu.clone(), arena), functions })
    }

    pub fn run(
        &self,
        context: &Context,
        plan: &Plan,
        inputs: &Inputs,
        mut report: Report,
        abandoned: Abandoned,
    ) -> Result<Outputs> {
        let (gpu, arena) = (&self.arena.gpu, self.arena.memory());
        settle(context, gpu, inputs, &mut report)?;
        let started = Instant::now();
        let mut residents = vec![None; plan.buffers.len()];
        for (id, buffer) in plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.role == Role::Input) {
            match &inputs.0[&buffer.name].0 {
                Kind::Resident(resident) => {
                    residents[id] = Some(on_device(&buffer.name, resident.home(), gpu)?)
                }
                Kind::Host(value) => {
                    let place = buffer.place.as_ref().expect("a host input has a place");
                    report.uploaded(&buffer.name, upload(context, arena, place.start, value)?);
                }
            }
        }
        let mut run = Run { context, plan, instance: self, residents, report };
        walk(plan, &mut run, abandoned)?;

        let (mut report, mut results) = (run.report, vec![0; plan.result_bytes]);
        for buffer in plan.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Output | Role::Ledger))
        {
            report.downloaded(&buffer.name, buffer.layout.bytes());
        }
        context.download(arena, 0, &mut results)?;
        report.host_syncs += 1;
        report.running = started.elapsed();
        Outputs::collect(plan, &results, report)
    }
}

impl Run<'_> {
    /// The allocation that holds a buffer, and its offset there.
    fn locate(&self, buffer: usize) -> (&Memory, usize) {
        match (&self.residents[buffer], &self.plan.buffers[buffer].place) {
            (Some(resident), _) => (resident.memory(), 0),
            (None, place) => {
                (self.instance.arena.memory(), place.as_ref().expect("a buffer in use has a place").start)
            }
        }
    }
}

impl Backend for Run<'_> {
    fn node(&mut self, index: usize) -> Result<()> {
        let node = &self.plan.nodes[index];
        let _span = tracing::trace_span!("node", path = node.path).entered();
        let bits = |arg: &Arg| match *arg {
            Arg::Port(name) => node.ports.iter().find(|port| port.0 == name).map_or(0, |&(_, _, id)| {
                let (memory, offset) = self.locate(id);
                memory.address(offset, self.plan.buffers[id].layout.bytes())
            }),
            Arg::Workspace(offset) => {
                self.instance.arena.memory().address(node.workspace.start + 8 * offset, 0)
            }
            Arg::Int(value) => value as u64,
            Arg::Float(value) => value.to_bits(),
        };
        for (launch, &function) in node.launches.iter().zip(&self.instance.functions[index]) {
            self.context.launch(function, launch, &launch.args.iter().map(bits).collect::<Vec<_>>())?;
        }
        self.report.launches += node.launches.len() as u64;
        Ok(())
    }

    fn flag(&mut self, id: usize) -> Result<bool> {
        let ((memory, offset), buffer) = (self.locate(id), &self.plan.buffers[id]);
        let mut flags = vec![0; buffer.layout.bytes()];
        self.context.download(memory, offset, &mut flags)?;
        self.report.downloaded(&buffer.name, flags.len());
        self.report.host_syncs += 1;
        Ok(flags.iter().any(|&set| set != 0))
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
