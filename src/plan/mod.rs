//! Graph + shapes + device → an immutable plan.
//!
//! Planning is pure: it touches no device, so a plan for any GPU can be made and tested without one.

mod arena;
mod display;
mod order;

use std::{collections::HashMap, ops::Range, sync::Arc};

use indexmap::IndexMap;

use crate::{
    Error, GpuError, Result,
    device::{Arg, Cost, GpuSpec, Launch, Rates, Source},
    error::nearest,
    graph::{Access, Dim, Flat, Graph, Ledger, Library, Op, Role, Shapes},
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

/// All that is decided before a graph runs: the order of its nodes, their kernels, and the place of
/// each buffer. `Display` prints it.
pub struct Plan {
    pub(crate) name: String,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) body: Vec<Task>,
    pub(crate) ledgers: Vec<Ledger>,
    /// The outputs and ledgers start the arena, so that one copy reads them all back.
    pub(crate) result_bytes: usize,
    arena_bytes: usize,
}

/// What planning knows of an input.
pub(crate) struct Given {
    pub layout: Layout,
    pub resident: bool,
}

pub(crate) struct Buffer {
    pub name: String,
    pub layout: Layout,
    pub role: Role,
    /// Its bytes in the arena. An input that is read where it lies has none.
    pub place: Option<Range<usize>>,
}

pub(crate) struct Node {
    pub path: String,
    pub op_name: String,
    pub op: Arc<dyn Op>,
    pub shapes: Shapes,
    pub ports: Vec<(&'static str, Access, usize)>,
    /// Its scratch bytes in the arena.
    pub workspace: Range<usize>,
    pub launches: Vec<Launch>,
    cost: Cost,
}

/// A node or a region, with the earlier tasks of its block that it must follow.
pub(crate) struct Task {
    pub work: Work,
    after: Vec<usize>,
}

/// Nodes and flags are given by their index.
pub(crate) enum Work {
    Node(usize),
    If { path: String, flag: usize, body: Vec<Task>, otherwise: Vec<Task> },
    While { path: String, flag: usize, cap: u32, at_least_once: bool, body: Vec<Task> },
}

impl Plan {
    pub(crate) fn new(
        graph: &Graph,
        library: &Library,
        inputs: &IndexMap<&str, Given>,
        target: Target,
    ) -> Result<Self> {
        if let Some(name) = inputs.keys().find(|name| !graph.input_names().any(|known| known == **name)) {
            let hint = nearest(name, graph.input_names());
            return Err(Error::input(*name, format!("is not an input of graph `{}`{hint}", graph.name())));
        }
        let flat = graph.flatten(library, &inputs.keys().copied().collect())?;
        let sizes = bind_dimensions(&flat, inputs)?;
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => *size,
            Dim::Symbol(name) => sizes[name],
        };
        let buffers = flat.buffers.into_iter().map(|buffer| {
            let (layout, in_arena) = match (buffer.role, inputs.get(buffer.name.as_str())) {
                (Role::Input, Some(given)) => {
                    (given.layout.clone(), !given.resident && target != Target::Cpu)
                }
                _ => (Layout::array(buffer.dtype, &buffer.dims.iter().map(size).collect::<Vec<_>>()), true),
            };
            Buffer {
                name: buffer.name,
                role: buffer.role,
                place: in_arena.then(|| 0..layout.bytes()),
                layout,
            }
        });
        let mut buffers: Vec<_> = buffers.collect();

        let mut nodes = Vec::with_capacity(flat.nodes.len());
        for node in flat.nodes {
            let shapes = Shapes {
                symbols: node.symbols.iter().map(|(name, dim)| (name.clone(), size(dim))).collect(),
                ports: node.ports.iter().map(|&(port, _, id)| (port, buffers[id].layout.clone())).collect(),
            };
            let (mut launches, scratch) = match target {
                Target::Cpu => (Vec::new(), node.op.cpu_workspace(&shapes)),
                Target::Gpu(gpu) => {
                    let refused =
                        || GpuError::NoGpuForm { node: node.path.clone(), op: node.op_name.clone() };
                    let kernels = node.op.cuda(&shapes, &gpu).ok_or_else(refused)?;
                    (kernels.launches, kernels.workspace)
                }
            };
            launches.retain(|launch| !launch.grid.contains(&0));
            check_arguments(&node.path, &*node.op, &launches, scratch)?;
            let (cost, workspace) = (node.op.cost(&shapes), 0..scratch.saturating_mul(size_of::<f64>()));
            let (path, op_name, op, ports) = (node.path, node.op_name, node.op, node.ports);
            nodes.push(Node { path, op_name, op, shapes, ports, workspace, launches, cost });
        }

        let body = order::schedule(flat.body, &nodes);
        let (result_bytes, arena_bytes) = arena::lay_out(&mut buffers, &mut nodes, &body);
        Ok(Self {
            name: graph.name().into(),
            buffers,
            nodes,
            body,
            ledgers: flat.ledgers,
            result_bytes,
            arena_bytes,
        })
    }

    /// The memory that one run needs, beside its resident inputs.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// Each distinct CUDA source that the plan launches.
    pub fn sources(&self) -> Vec<&Source> {
        let sources = self.nodes.iter().flat_map(|node| &node.launches).map(|launch| &launch.source);
        sources.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// An estimate of one run's time.
    pub(crate) fn seconds(&self, rates: &Rates) -> f64 {
        self.body.iter().map(|task| task.work.seconds(&self.nodes, rates)).sum()
    }
}

impl Work {
    /// Nothing tells how long a loop will run, so each is taken to make two trips.
    fn seconds(&self, nodes: &[Node], rates: &Rates) -> f64 {
        let total = |tasks: &[Task]| tasks.iter().map(|task| task.work.seconds(nodes, rates)).sum::<f64>();
        match self {
            Self::Node(node) => rates.seconds(nodes[*node].cost),
            Self::If { body, otherwise, .. } => total(body).max(total(otherwise)),
            Self::While { body, cap, .. } => f64::from(*cap.min(&2)) * total(body),
        }
    }

    /// Calls `visit` with each access inside, in the order of execution.
    fn accesses(&self, nodes: &[Node], visit: &mut impl FnMut(usize, Access)) {
        let (flag, blocks): (_, [&[Task]; 2]) = match self {
            Self::Node(node) => {
                return nodes[*node].ports.iter().for_each(|&(_, access, id)| visit(id, access));
            }
            Self::If { flag, body, otherwise, .. } => (flag, [body, otherwise]),
            Self::While { flag, body, .. } => (flag, [body, &[]]),
        };
        visit(*flag, Access::Read);
        blocks.into_iter().flatten().for_each(|task| task.work.accesses(nodes, visit));
    }
}

/// Finds the size of each symbol from the inputs, which must agree with their declarations.
fn bind_dimensions(flat: &Flat, inputs: &IndexMap<&str, Given>) -> Result<HashMap<String, usize>> {
    let mut sizes = HashMap::<&str, (usize, &str)>::new();
    for buffer in flat.buffers.iter().filter(|buffer| buffer.role == Role::Input) {
        let layout = &inputs[buffer.name.as_str()].layout;
        let refused = |detail: String| {
            let dims = buffer.dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ");
            Error::input(&buffer.name, format!("is {layout}, but must be {}[{dims}]{detail}", buffer.dtype))
        };
        if layout.dtype != buffer.dtype || layout.shape.len() != buffer.dims.len() {
            return Err(refused(String::new()));
        }
        for (dim, &size) in buffer.dims.iter().zip(&layout.shape) {
            match dim {
                Dim::Fixed(fixed) if *fixed == size => {}
                Dim::Fixed(_) => return Err(refused(String::new())),
                Dim::Symbol(name) => {
                    let (known, source) = *sizes.entry(name).or_insert((size, &buffer.name));
                    if known != size {
                        return Err(refused(format!(", where `{source}` has {name} = {known}")));
                    }
                }
            }
        }
    }
    Ok(sizes.into_iter().map(|(name, (size, _))| (name.into(), size)).collect())
}

/// A misspelt port would otherwise reach its kernel as a null pointer.
fn check_arguments(path: &str, op: &dyn Op, launches: &[Launch], scratch: usize) -> Result<()> {
    let signature = op.signature();
    for launch in launches {
        let stray = launch.args.iter().find(|arg| match **arg {
            Arg::Port(port) => !signature.has_port(port),
            Arg::Workspace(offset) => offset > scratch,
            Arg::Int(_) | Arg::Float(_) => false,
        });
        if let Some(arg) = stray {
            return Err(Error::graph(
                path,
                format!("kernel `{}` is given {arg:?}, which its op lacks", launch.entry),
            ));
        }
    }
    Ok(())
}
