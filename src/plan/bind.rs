//! Binds a graph's dimensions from its inputs, and asks each op what it needs at those sizes.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{Buffer, Given, Node, Target};
use crate::{
    DType, Error, GpuError, Result,
    device::{Arg, GpuSpec, Launch},
    error::nearest,
    graph::{
        Access, Check, Dim, Flat, FlatBuffer, FlatNode, Graph, Item, Kernels, Ledger, Library, Mask, On,
        Role, Shapes, guarded,
    },
    util::limits::{MAX_ELEMENTS, is_too_large},
    value::Layout,
};

/// Places and workspaces have their sizes, but all start at zero.
pub(super) struct Bound {
    pub buffers: Vec<Buffer>,
    pub nodes: Vec<Node>,
    pub body: Vec<Item>,
    pub ledgers: Vec<Ledger>,
    pub checks: Vec<Check>,
    pub slashed: Vec<String>,
}

pub(super) type Sizes = HashMap<String, usize>;

/// Checks what is given against the graph, and expands that.
pub(super) fn flatten(
    graph: &Graph,
    library: &Library,
    given: &IndexMap<&str, Given>,
    kept: &[String],
) -> Result<(Flat, Sizes)> {
    let is_input = |name: &str| graph.inputs().any(|input| input.0 == name);
    let is_output = |name: &str| given[name].resident && graph.output_names().any(|known| known == name);
    if let Some(name) = given.keys().find(|name| !is_input(name) && !is_output(name)) {
        let hint = nearest(name, graph.inputs().map(|input| input.0));
        return Err(Error::input(*name, format!("is not an input of graph `{}`{hint}", graph.name())));
    }
    let can_keep = |name: &str| graph.output_names().any(|known| known == name) && !given.contains_key(name);
    if let Some(name) = kept.iter().find(|name| !can_keep(name)) {
        return Err(Error::input(
            name,
            format!("cannot be kept: graph `{}` returns no such output", graph.name()),
        ));
    }
    let flat =
        graph.flatten(library, &given.iter().map(|(name, given)| (*name, Some(&given.layout))).collect())?;
    if let Some(error) = flat.incomplete {
        return Err(error);
    }
    dimensions(&flat, given).map(|sizes| (flat, sizes))
}

/// With `has_host`, a plan for a GPU leaves to the host the nodes that are pinned there, or that have no GPU form.
pub(super) fn bind(
    (flat, sizes): (Flat, Sizes),
    given: &IndexMap<&str, Given>,
    kept: &[String],
    target: Target,
    has_host: bool,
) -> Result<Bound> {
    let size = |dim: &Dim| dim.size(|name| sizes.get(name).copied()).expect("inputs bind every symbol");
    let buffers = flat.buffers.into_iter().map(|buffer| {
        let (layout, in_arena) = match given_for(&buffer, given) {
            Some(given) => (given.layout.clone(), !given.resident && target != Target::Cpu),
            None => (
                Layout::array(buffer.dtype, &SmallVec::<[_; 4]>::from_iter(buffer.dims.iter().map(size))),
                true,
            ),
        };
        let role = if kept.contains(&buffer.name) { Role::Kept } else { buffer.role };
        Buffer {
            name: buffer.name,
            role,
            place: in_arena.then(|| 0..layout.bytes()),
            layout,
            counter: buffer.counter,
        }
    });
    let buffers: Vec<_> = buffers.collect();
    if let Some(Buffer { name, layout, .. }) =
        buffers.iter().find(|buffer| is_too_large(&buffer.layout.shape))
    {
        return Err(Error::input(
            name,
            format!("would be {layout}, and the limit is {MAX_ELEMENTS} elements"),
        ));
    }
    let verdicts = HashSet::from_iter(flat.checks.iter().map(|check| check.verdict));
    let mut nodes = Vec::with_capacity(flat.nodes.len());
    for node in flat.nodes {
        let ports =
            node.ports.iter().map(|&(port, _, id)| (port, view(&node, port, &buffers[id].layout))).collect();
        let mask = mask(&node, &buffers);
        let symbols = node.symbols.into_iter().map(|(name, dim)| (name, size(&dim))).collect();
        let shapes = Shapes { symbols, ports, signature: node.signature, mask };
        let FlatNode { path, op_name, op, ports, on, .. } = node;
        let (workspace, launches, cost, precision) = Default::default();
        let node = nodes.push_mut(Node {
            path,
            op_name,
            op,
            shapes,
            ports,
            workspace,
            launches,
            cost,
            precision,
            on,
            reason: None,
        });
        ask(node, target, has_host)?;
        // On a GPU a verdict stays clear from run to run, until one fails. The back end then clears it.
        if matches!(node.ports[..], [(_, Access::Write, id)] if verdicts.contains(&id)) {
            node.launches.clear();
        }
    }
    Ok(Bound {
        nodes,
        buffers,
        body: flat.body,
        ledgers: flat.ledgers,
        checks: flat.checks,
        slashed: flat.slashed,
    })
}

/// Fills in what a node's op says that it needs.
fn ask(node: &mut Node, target: Target, has_host: bool) -> Result<()> {
    let Node { op, shapes, on, .. } = &*node;
    let ask = || {
        let gpu = if let Target::Gpu(gpu) = &target { Some(gpu) } else { None };
        let (kernels, gpu) = match gpu.map(|gpu| kernels(node, gpu)) {
            Some(Err(Error::Gpu(GpuError::NoGpuForm { .. }))) if has_host && on.is_none() => (None, None),
            Some(Err(Error::Gpu(GpuError::Pinned { .. }))) if has_host => (None, None),
            kernels => (kernels.transpose()?, gpu),
        };
        let on = if kernels.is_none() && target != Target::Cpu { Some(On::Cpu) } else { *on };
        let kernels = kernels.unwrap_or_else(|| Kernels::new([], op.cpu_workspace(shapes)));
        Ok::<_, Error>((kernels, op.cost(shapes), op.precision(shapes, gpu), on))
    };
    let kernels: Kernels;
    (kernels, node.cost, node.precision, node.on) = guarded(&node.op_name, &node.path, ask)??;
    (node.launches, node.workspace) =
        (kernels.launches, 0..kernels.workspace.saturating_mul(size_of::<f64>()));
    Ok(())
}

/// A buffer as a port sees it. A matrix and a design with no compact blocks have the same bytes.
fn view(node: &FlatNode, port: &str, layout: &Layout) -> Layout {
    match (layout.dtype, &layout.shape[..]) {
        (DType::F64, &[rows, columns]) if node.signature.takes_design(port) => {
            Layout::dense_design(rows, columns)
        }
        (DType::Design, shape) if !node.signature.takes_design(port) => Layout::array(DType::F64, shape),
        // A small vector clones its elements one by one.
        (dtype, shape) => Layout { structure: layout.structure.clone(), ..Layout::array(dtype, shape) },
    }
}

fn kernels(node: &Node, gpu: &GpuSpec) -> Result<Kernels> {
    if node.on == Some(On::Cpu) {
        return Err(GpuError::Pinned { node: node.path.clone() }.into());
    }
    let refused = || GpuError::NoGpuForm { node: node.path.clone(), op: node.op_name.to_string() };
    let mut kernels = node.op.cuda(&node.shapes, gpu).ok_or_else(refused)?;
    kernels.launches.retain(|launch| !launch.grid.contains(&0));
    kernels.launches.iter().try_for_each(|launch| check(node, launch, kernels.workspace, gpu))?;
    Ok(kernels)
}

fn mask(node: &FlatNode, buffers: &[Buffer]) -> Option<Mask> {
    let masking = node.masking?;
    let layout = |name: &str| Some(&buffers[node.ports.iter().find(|port| port.0 == name)?.2].layout);
    let stride = node.fit_stride(masking.masked, &layout(masking.masked)?.shape)?;
    Some(Mask { flags: masking.flags, fits: layout(masking.flags)?.bytes(), stride })
}

/// Nothing can be given for a local, and to say so is cheaper than to look up its name.
fn given_for<'a>(buffer: &FlatBuffer, given: &'a IndexMap<&str, Given>) -> Option<&'a Given> {
    (buffer.role != Role::Local).then(|| given.get(buffer.name.as_str()))?
}

/// Finds the size of each symbol from what is given, which must agree with its declarations.
fn dimensions(flat: &Flat, given: &IndexMap<&str, Given>) -> Result<Sizes> {
    let mut sizes = HashMap::<&str, (usize, &str)>::default();
    let given = || flat.buffers.iter().filter_map(|buffer| Some((buffer, &given_for(buffer, given)?.layout)));
    for (buffer, layout) in given().filter(|(buffer, layout)| layout.shape.len() == buffer.dims.len()) {
        for (dim, &size) in buffer.dims.iter().zip(&layout.shape) {
            if let Some((name, added)) = dim.sole_symbol() {
                sizes.entry(name).or_insert((size.saturating_sub(added), &buffer.name));
            }
        }
    }
    for (buffer, layout) in given() {
        let refused = |detail: String| {
            let dims = buffer.dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ");
            Error::input(&buffer.name, format!("is {layout}, but must be {}[{dims}]{detail}", buffer.dtype))
        };
        if layout.dtype != buffer.dtype || layout.shape.len() != buffer.dims.len() {
            return Err(refused(String::new()));
        }
        for (dim, &size) in buffer.dims.iter().zip(&layout.shape) {
            // A symbol with no size is that of an input with the wrong rank, which is refused in its turn.
            if dim.size(|name| Some(sizes.get(name)?.0)).is_some_and(|wanted| wanted != size) {
                let origin = |name: &CompactString| {
                    format!(", where `{1}` has {name} = {0}", sizes[&**name].0, sizes[&**name].1)
                };
                return Err(refused(dim.symbols().iter().map(origin).collect()));
            }
        }
    }
    Ok(sizes.into_iter().map(|(name, (size, _))| (name.into(), size)).collect())
}

/// Finds now, while the CPU can still be chosen, what the driver would refuse later. And a misspelt port
/// would reach its kernel as a null pointer.
fn check(node: &Node, launch: &Launch, scratch: usize, gpu: &GpuSpec) -> Result<()> {
    let Launch { entry, grid, threads, shared_bytes, .. } = launch;
    if grid[0] >= 1 << 31
        || grid[1].max(grid[2]) >= 1 << 16
        || *threads > 1024
        || *shared_bytes > gpu.shared_bytes
    {
        let launch = format!(
            "`{entry}` on a grid of {grid:?}, with {threads} threads and {shared_bytes} shared bytes"
        );
        return Err(GpuError::TooLarge { node: node.path.clone(), launch }.into());
    }
    let stray = launch.args.iter().find(|arg| match **arg {
        Arg::Port(port) => !node.shapes.signature.has_port(port),
        Arg::Workspace(offset) => offset > scratch,
        Arg::Table(offset) => offset > launch.table.len(),
        Arg::Int(_) | Arg::Float(_) => false,
    });
    stray.map_or(Ok(()), |arg| {
        Err(Error::graph(
            &node.path,
            format!("kernel `{}` is given {arg:?}, which its op lacks", launch.entry),
        ))
    })
}
