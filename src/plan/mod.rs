//! Graph + shapes + devices → an immutable plan.
//!
//! Planning is pure: it touches no device, so a plan for any GPU can be made and tested without one.

mod arena;
mod bind;
mod order;
mod render;
pub(crate) mod split;
mod streams;
mod view;

use std::{ops::Range, sync::Arc};

use compact_str::CompactString;
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;
pub(crate) use streams::{predecessors, width};
#[doc(hidden)]
pub use view::{Entry, Kind, Use};

use crate::{
    Result, Value,
    device::{Cost, GpuSpec, Launch, Precision, Rates, Routine, Source},
    graph::{Access, Check, Graph, Item, Ledger, Library, On, Op, Role, Shapes, Trips},
    value::Layout,
};

/// The kind of device that a plan is for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// The engine's worker threads.
    Cpu,
    /// A GPU.
    Gpu(GpuSpec),
}

impl Target {
    /// Whether both are the CPU, or both are GPUs.
    pub(crate) fn is_like(self, other: Self) -> bool {
        (self == Self::Cpu) == (other == Self::Cpu)
    }
}

/// All that is decided before a graph runs: each node's order, stream and kernels, and the place of
/// each buffer. `Display` prints it.
pub struct Plan {
    pub(crate) name: String,
    pub(crate) target: Target,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) body: Vec<Task>,
    pub(crate) ledgers: Vec<Ledger>,
    pub(crate) checks: Vec<Check>,
    /// The buffers that a run returns to the host.
    pub(crate) results: Vec<usize>,
    /// The path of each region's block. Runs count how often they enter each.
    pub(crate) blocks: Vec<String>,
    pub(crate) placement: Placement,
    /// The buffers that the host writes or reads start the arena, and take this much of it.
    pub(crate) exchange_bytes: usize,
    arena_bytes: usize,
    slashed: Vec<String>,
    /// If its rows or its nodes are split among devices, the plans that run in its place.
    pub(crate) split: Option<split::Split>,
}

/// Where a plan will run and why, and the rates behind its estimates.
#[derive(Clone)]
pub(crate) struct Placement {
    pub device: String,
    pub reason: String,
    pub rates: Rates,
}

/// What planning knows of an input, or of a caller's buffer for an output.
pub(crate) struct Given {
    pub layout: Layout,
    pub resident: bool,
    /// The data, if they are on the host. Splitting the rows needs the starts of any groups.
    pub value: Option<Value>,
}

pub(crate) struct Buffer {
    pub name: String,
    pub layout: Layout,
    pub role: Role,
    /// Its bytes in the arena. One that is used where it lies has none.
    pub place: Option<Range<usize>>,
    /// If traces plot it, under what name.
    pub counter: Option<String>,
}

pub(crate) struct Node {
    pub path: String,
    pub op_name: CompactString,
    pub op: Arc<dyn Op>,
    pub shapes: Shapes,
    pub ports: Vec<(&'static str, Access, usize)>,
    /// Its scratch bytes in the arena.
    pub workspace: Range<usize>,
    pub launches: Vec<Launch>,
    pub cost: Cost,
    pub precision: Precision,
    /// Its pin or, in a plan for a GPU, the CPU if it has no other form.
    pub on: Option<On>,
    /// In a piece of a split plan, why it is on that piece's device.
    pub reason: Option<String>,
}

/// Some tasks of a block, of which there are mostly one or two.
pub(crate) type Positions = SmallVec<[usize; 2]>;

/// A piece of work in a block. Tasks on one stream run in the block's order.
pub(crate) struct Task {
    pub work: Work,
    pub stream: usize,
    /// The earlier tasks that it depends on directly.
    pub after: Positions,
    /// The tasks in `after` that neither its stream nor another wait already puts first.
    pub waits: Positions,
    /// Whether a later task waits for this one.
    pub awaited: bool,
}

/// Nodes, buffers and flags are given by their index.
pub(crate) enum Work {
    Node(usize),
    /// One copy of adjacent buffers.
    Copy {
        to_device: bool,
        buffers: Vec<usize>,
        bytes: usize,
    },
    If {
        flag: usize,
        body: Block,
        otherwise: Block,
    },
    While {
        flag: usize,
        cap: u32,
        at_least_once: bool,
        trips: Trips,
        body: Block,
    },
}

pub(crate) struct Block {
    /// Its index in [`Plan::blocks`].
    pub id: usize,
    pub tasks: Vec<Task>,
}

/// Buffers smaller than this travel together, since a copy's cost is then mostly its latency.
const MIN_SEPARATE_COPY_BYTES: usize = 1 << 18;

impl Plan {
    pub(crate) fn new(
        graph: &Graph,
        library: &Library,
        given: &IndexMap<&str, Given>,
        kept: &[String],
        target: Target,
        streams: usize,
        has_host: bool,
    ) -> Result<Self> {
        let _span = tracing::debug_span!("plan", graph = graph.name()).entered();
        let bound = bind::bind(bind::flatten(graph, library, given, kept)?, given, kept, target, has_host)?;
        Ok(Self::schedule(graph.name(), bound, target, streams))
    }

    fn schedule(name: &str, bound: bind::Bound, target: Target, streams: usize) -> Self {
        let bind::Bound { mut buffers, mut nodes, body, ledgers, checks, slashed } = bound;
        let (device, rates, streams) = match target {
            Target::Cpu => ("cpu".into(), Rates::nominal_cpu(1), 1),
            Target::Gpu(gpu) => (format!("a simulated sm_{}", gpu.capability), Rates::NOMINAL_GPU, streams),
        };
        let mut scheduler = order::Scheduler { nodes: &nodes, streams, blocks: Vec::new() };
        let [uploads, downloads] = [true, false].map(|to_device| copies(&buffers, to_device));
        let exchanged: Vec<usize> = uploads.iter().chain(&downloads).flatten().copied().collect();
        let results = downloads.concat();
        let copy = |to_device: bool, groups: Vec<Vec<usize>>| {
            let size = |group: &[usize]| {
                group.iter().fold(0, |sum, &id| buffers[id].layout.bytes().saturating_add(sum))
            };
            let groups = groups.into_iter().filter(move |_| target != Target::Cpu);
            groups.map(move |buffers| Work::Copy { to_device, bytes: size(&buffers), buffers })
        };
        let works: Vec<_> = body.into_iter().map(|item: Item| scheduler.work(item)).collect();
        let body =
            scheduler.schedule(copy(true, uploads).chain(works).chain(copy(false, downloads)).collect());

        let blocks = scheduler.blocks;
        let (exchange_bytes, arena_bytes) = arena::lay_out(&mut buffers, &exchanged, &mut nodes, &body);
        let name = name.into();
        let placement = Placement { device, reason: "as asked".into(), rates };
        Self {
            name,
            target,
            buffers,
            nodes,
            body,
            ledgers,
            checks,
            results,
            blocks,
            placement,
            exchange_bytes,
            arena_bytes,
            slashed,
            split: None,
        }
    }

    /// The kind of device that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The memory that one run needs, beside its resident data. On several devices, it is their sum.
    pub fn arena_bytes(&self) -> usize {
        self.split
            .as_ref()
            .map_or(self.arena_bytes, |split| split.memory.iter().map(|memory| memory.arena).sum())
    }

    /// The memory of its resident data.
    pub fn resident_bytes(&self) -> usize {
        if let Some(split) = &self.split {
            return split.memory.iter().map(|memory| memory.resident).sum();
        }
        let outside =
            self.buffers.iter().filter(|buffer| buffer.place.is_none() && buffer.role != Role::Local);
        outside.fold(0, |sum, buffer| sum.saturating_add(buffer.layout.bytes()))
    }

    /// An estimate of one run's time, in which each loop makes two trips.
    pub fn seconds(&self) -> f64 {
        self.seconds_at(&self.placement.rates)
    }

    pub(crate) fn seconds_at(&self, rates: &Rates) -> f64 {
        self.seconds_with(self.split.as_ref(), rates)
    }

    fn seconds_with(&self, split: Option<&split::Split>, rates: &Rates) -> f64 {
        let Some(split) = split else { return streams::duration(&self.body, &self.nodes, rates) };
        let copies = self.body.iter().filter(|task| matches!(task.work, Work::Copy { .. }));
        split.seconds(rates) + copies.map(|task| task.work.seconds(&self.nodes, rates)).sum::<f64>()
    }

    /// Each distinct CUDA source that its nodes launch.
    #[doc(hidden)]
    pub fn sources(&self) -> Vec<&Source> {
        let sources = self.launches().filter_map(Launch::source);
        sources.collect::<IndexSet<_>>().into_iter().collect()
    }

    /// The CUDA libraries that it calls, beside NVRTC.
    #[doc(hidden)]
    pub fn libraries(&self) -> Vec<&'static str> {
        self.routines().map(Routine::library).collect::<IndexSet<_>>().into_iter().collect()
    }

    pub(crate) fn routines(&self) -> impl Iterator<Item = Routine> {
        self.launches().filter_map(Launch::routine)
    }

    fn launches(&self) -> impl Iterator<Item = &Launch> {
        let pieces = self.split.iter().flat_map(|split| split.pieces()).map(|piece| &*piece.plan);
        pieces
            .chain(self.split.is_none().then_some(self))
            .flat_map(|plan| &plan.nodes)
            .flat_map(|node| &node.launches)
    }

    /// The first node that cannot run on the plan's own device.
    pub(crate) fn stray(&self) -> Option<&Node> {
        let is_own = |on: On| on == On::Device(0) || on == On::Cpu && self.target == Target::Cpu;
        self.nodes.iter().find(|node| !node.on.is_none_or(is_own))
    }

    /// The path of the node whose result the first node of an op reads at a port.
    pub(crate) fn source(&self, op: &str, port: &str) -> Option<&str> {
        let reader = self.nodes.iter().position(|node| node.op_name == op)?;
        let &(.., buffer) = self.nodes[reader].ports.iter().find(|own| own.0 == port)?;
        let writes = |node: &&Node| node.ports.iter().any(|own| own.2 == buffer && own.1 != Access::Read);
        Some(&self.nodes[..reader].iter().rfind(writes)?.path)
    }

    pub(crate) fn writes(&self, buffer: usize) -> bool {
        self.nodes.iter().flat_map(|node| &node.ports).any(|port| port.2 == buffer && port.1 != Access::Read)
    }

    /// The outputs that stay on the device, with their places.
    pub(crate) fn kept(&self) -> impl Iterator<Item = (&Buffer, Range<usize>)> {
        let outer = self.buffers.iter().take_while(|buffer| buffer.role != Role::Local);
        outer
            .filter(|buffer| buffer.role == Role::Kept)
            .filter_map(|buffer| Some((buffer, buffer.place.clone()?)))
    }

    /// The last name in the path of a step or a buffer.
    pub(crate) fn short_name<'a>(&self, path: &'a str) -> &'a str {
        let parent = self.slashed.iter().find_map(|name| path.strip_suffix(name.as_str()));
        &path[parent.map_or_else(|| path.rfind('/').map_or(0, |slash| slash + 1), str::len)..]
    }

    /// The bytes of the arena that a copy moves.
    pub(crate) fn span(&self, buffers: &[usize]) -> Range<usize> {
        let places = buffers.iter().filter_map(|&id| self.buffers[id].place.clone());
        places.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }
}

/// The trips that an estimate gives a loop, since nothing tells how long it will run.
fn usual_trips(cap: u32) -> f64 {
    cap.min(2).into()
}

/// The host's inputs or the results, grouped into copies.
fn copies(buffers: &[Buffer], to_device: bool) -> Vec<Vec<usize>> {
    let roles: &[Role] = if to_device { &[Role::Input] } else { &[Role::Output, Role::Ledger] };
    let moved =
        (0..buffers.len()).filter(|&id| buffers[id].place.is_some() && roles.contains(&buffers[id].role));
    let (small, large): (Vec<_>, Vec<_>) =
        moved.partition(|&id| buffers[id].layout.bytes() < MIN_SEPARATE_COPY_BYTES);
    [small]
        .into_iter()
        .filter(|small| !small.is_empty())
        .chain(large.into_iter().map(|id| vec![id]))
        .collect()
}

impl Work {
    /// A region's blocks.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = match self {
            Self::Node(_) | Self::Copy { .. } => [None, None],
            Self::If { body, otherwise, .. } => [Some(body), Some(otherwise)],
            Self::While { body, .. } => [Some(body), None],
        };
        blocks.into_iter().flatten()
    }

    fn seconds(&self, nodes: &[Node], rates: &Rates) -> f64 {
        let longest =
            self.blocks().map(|block| streams::duration(&block.tasks, nodes, rates)).fold(0.0, f64::max);
        match self {
            Self::Node(node) => rates.seconds(nodes[*node].cost, nodes[*node].launches.len().max(1)),
            Self::Copy { bytes, .. } => rates.copy_seconds(*bytes),
            Self::If { .. } => longest,
            Self::While { cap, .. } => usual_trips(*cap) * longest,
        }
    }

    /// Calls `visit` with each access to a buffer, in a region's blocks too.
    fn accesses(&self, nodes: &[Node], visit: &mut impl FnMut(usize, Access)) {
        match self {
            Self::Node(node) => nodes[*node].ports.iter().for_each(|&(_, access, id)| visit(id, access)),
            Self::Copy { to_device, buffers, .. } => {
                buffers
                    .iter()
                    .for_each(|&id| visit(id, if *to_device { Access::Write } else { Access::Read }));
            }
            Self::If { flag, .. } | Self::While { flag, .. } => visit(*flag, Access::Read),
        }
        self.blocks().flat_map(|block| &block.tasks).for_each(|task| task.work.accesses(nodes, visit));
    }
}
