//! Lowers a plan to one CUDA graph, in which a region is a conditional node.
//!
//! Its edges are the plan's streams and waits, so memory is reused as safely as on real streams. A small
//! kernel sets each condition: before the node, and again at the end of a loop's body.

use super::instance::{Counters, Places};
use crate::{
    Result,
    device::{
        Launch, Source,
        cuda::{Context, Executable, GraphBuilder, GraphNode, Kernel, Scope},
    },
    graph::Trips,
    plan::{Block, Plan, Task, Work, predecessors},
};

/// The size of `struct State` in `graph.cu`.
pub const STATE_BYTES: usize = 32;

/// `graph.cu` numbers these in the same order.
#[derive(Clone, Copy)]
enum When {
    AnySet,
    NoneSet,
    Always,
    /// A loop's later trips, which also need room under the cap and no cancellation.
    Again,
}

/// Handing over to a copy engine and back takes 8 µs longer than one more kernel, so a kernel copies up to this many bytes.
const SMALL_COPY: usize = 16 << 10;

/// The blocks of that kernel, which are enough to fill the bus.
const COPY_BLOCKS: usize = 8;

pub fn test() -> Launch {
    source().launch("test", [1, 1, 1], 32)
}

pub fn copy() -> Launch {
    source().launch("copy", [COPY_BLOCKS, 1, 1], 256)
}

fn source() -> Source {
    Source::new("graph", include_str!("graph.cu"))
}

pub struct BuiltinKernels {
    pub test: Kernel,
    pub copy: Kernel,
}

struct Lowering<'a> {
    builder: GraphBuilder<'a>,
    plan: &'a Plan,
    kernels: &'a [Vec<Kernel>],
    builtin: &'a BuiltinKernels,
    memory: &'a Places,
    /// A copy engine works in order, so a download that waited there for a long loop would hold up those of other runs.
    downloads_by_kernel: bool,
}

pub fn build(
    context: &Context,
    plan: &Plan,
    kernels: &[Vec<Kernel>],
    builtin: &BuiltinKernels,
    memory: &Places,
) -> Result<Executable> {
    let (builder, downloads_by_kernel) = (GraphBuilder::new(context)?, iterates(&plan.body));
    let lowering = Lowering { builder, plan, kernels, builtin, memory, downloads_by_kernel };
    let top = lowering.builder.top();
    let ends = lowering.tasks(top, plan.blocks.len(), &plan.body)?;
    if let Some(log) = memory.stamps.as_ref().and_then(|stamps| stamps.copy(memory)) {
        lowering.copy(top, &ends, false, log)?;
    }
    Ok(lowering.builder.instantiate()?)
}

impl Lowering<'_> {
    /// Adds a block, and returns the nodes that end it.
    fn tasks(&self, scope: Scope, block: usize, tasks: &[Task]) -> Result<Vec<GraphNode>> {
        let entry = self.stamp(scope, Vec::new(), block, None)?;
        // A task with nothing to run hands on the nodes before it.
        let mut ends: Vec<Vec<GraphNode>> = Vec::with_capacity(tasks.len());
        let mut is_last = vec![true; tasks.len()];
        // Regions take turns. With nested ones side by side, driver 580 can launch a graph that never ends.
        let mut region = None;
        for (i, (task, before)) in tasks.iter().zip(predecessors(tasks)).enumerate() {
            let before = before.chain(task.work.blocks().next().and_then(|_| region.replace(i)));
            let after = distinct(
                before.inspect(|&earlier| is_last[earlier] = false).flat_map(|earlier| &ends[earlier]),
            );
            let after = self.work(scope, if after.is_empty() { entry.clone() } else { after }, &task.work)?;
            ends.push(self.stamp(scope, after, block, Some(i))?);
        }
        if tasks.is_empty() {
            return Ok(entry);
        }
        Ok(distinct(ends.iter().zip(is_last).filter(|(_, last)| *last).flat_map(|(nodes, _)| nodes)))
    }

    /// Adds the kernels of a stamp. Unless the run is traced, it only hands on the nodes before it.
    fn stamp(
        &self,
        scope: Scope,
        after: Vec<GraphNode>,
        block: usize,
        task: Option<usize>,
    ) -> Result<Vec<GraphNode>> {
        let mut kernels = self.memory.stamps(self.plan, block, task, 0);
        kernels.try_fold(after, |after, kernel| Ok(vec![self.builder.kernel(scope, &after, &kernel)?]))
    }

    fn work(&self, scope: Scope, mut after: Vec<GraphNode>, work: &Work) -> Result<Vec<GraphNode>> {
        let builder = &self.builder;
        match work {
            Work::Node(index) => {
                for kernel in &self.kernels[*index] {
                    after = vec![builder.kernel(scope, &after, kernel)?];
                }
            }
            Work::Copy { bytes: 0, .. } => {}
            Work::Copy { to_device, buffers, .. } => {
                let places = self.memory.copy(self.plan, *to_device, buffers);
                after = vec![self.copy(scope, &after, *to_device, places)?];
            }
            Work::If { flag, body, otherwise } => {
                // Both sides are decided before either runs, since one may change the flag.
                let mut sides = Vec::new();
                for (block, when) in [(body, When::AnySet), (otherwise, When::NoneSet)] {
                    if !block.tasks.is_empty() {
                        let condition = builder.condition()?;
                        after = vec![builder.kernel(
                            scope,
                            &after,
                            &self.test(condition, *flag, block, when, 1),
                        )?];
                        sides.push((block, condition));
                    }
                }
                for (block, condition) in sides {
                    let (node, inside) = builder.conditional(scope, &after, condition, false)?;
                    self.tasks(inside, block.id, &block.tasks)?;
                    after = vec![node];
                }
            }
            Work::While { flag, cap, at_least_once, body, .. } => {
                let condition = builder.condition()?;
                let when = if *at_least_once { When::Always } else { When::AnySet };
                let first = builder.kernel(scope, &after, &self.test(condition, *flag, body, when, *cap))?;
                let (node, inside) = builder.conditional(scope, &[first], condition, true)?;
                let ends = self.tasks(inside, body.id, &body.tasks)?;
                builder.kernel(inside, &ends, &self.test(condition, *flag, body, When::Again, *cap))?;
                after = vec![node];
            }
        }
        Ok(after)
    }

    fn copy(
        &self,
        scope: Scope,
        after: &[GraphNode],
        to_device: bool,
        (to, from, bytes): (u64, u64, usize),
    ) -> Result<GraphNode> {
        if bytes > SMALL_COPY && (to_device || !self.downloads_by_kernel) {
            return Ok(self.builder.copy(scope, after, to, from, bytes)?);
        }
        let mut kernel = self.builtin.copy.clone();
        kernel.args = vec![to, from, bytes as u64];
        Ok(self.builder.kernel(scope, after, &kernel)?)
    }

    fn test(&self, condition: u64, flag: usize, block: &Block, when: When, cap: u32) -> Kernel {
        let start = self.plan.arena_bytes() + block.id * STATE_BYTES;
        let state = self.memory.arena.address(start..start + STATE_BYTES);
        let Counters { entries, capped } = self.memory.counters(block.id);
        let [entries, capped, cancelled] =
            [entries, capped, &self.memory.pinned.signals()[0]].map(|signal| signal.as_ptr() as u64);
        let flags = self.memory.addresses[flag];
        let count = self.plan.buffers[flag].layout.bytes() as u64;
        let mut kernel = self.builtin.test.clone();
        kernel.args =
            vec![condition, when as u64, flags, count, cap.into(), state, entries, capped, cancelled];
        kernel
    }
}

/// Whether some tasks have a loop that is more than a retry.
fn iterates(tasks: &[Task]) -> bool {
    tasks.iter().any(|task| {
        matches!(task.work, Work::While { trips: Trips::Bands(_), .. })
            || task.work.blocks().any(|block| iterates(&block.tasks))
    })
}

/// The driver refuses an edge that is given twice.
fn distinct<'a>(nodes: impl Iterator<Item = &'a GraphNode>) -> Vec<GraphNode> {
    let mut nodes: Vec<_> = nodes.copied().collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
