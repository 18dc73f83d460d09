//! A plan's schedule as plain data, for printing it. It is public only for the tests, which check it for races.

use std::ops::Range;

use super::{Plan, Task, Work};
use crate::graph::Access;

/// One task of a block. It starts after the entry before it on its stream, and after its `waits`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// The path of a node or a region, or the buffers of a copy.
    pub name: String,
    /// What it does.
    pub kind: Kind,
    /// Its stream within the block. A region starts and ends all of its own streams.
    pub stream: usize,
    /// The earlier entries of its block that it depends on directly.
    pub after: Vec<usize>,
    /// The entries in `after` that it has to wait for, on other streams.
    pub waits: Vec<usize>,
    /// An estimate of its time.
    pub seconds: f64,
    /// The memory that it uses itself. For a region, that is its flag.
    pub uses: Vec<Use>,
    /// The body of a loop, or the two sides of a branch.
    pub blocks: Vec<Vec<Entry>>,
}

/// What an [`Entry`] does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// Runs the op of this name.
    Op(String),
    /// Copies to the device.
    Upload,
    /// Copies to the host.
    Download,
    /// Runs one of its two blocks.
    If,
    /// Runs its block at most this many times.
    While(u32),
}

/// One buffer or workspace that an [`Entry`] uses.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Use {
    /// The buffer, or `None` for scratch.
    pub buffer: Option<String>,
    /// Its bytes in the arena, unless it lies elsewhere.
    pub place: Option<Range<usize>>,
    /// Whether it may be written.
    pub writes: bool,
}

impl Plan {
    /// The top-level block.
    #[doc(hidden)]
    pub fn entries(&self) -> Vec<Entry> {
        self.body.iter().map(|task| self.entry(task)).collect()
    }

    fn entry(&self, task: &Task) -> Entry {
        let mut uses = Vec::new();
        let mut add = |id: usize, access: Access| {
            let buffer = &self.buffers[id];
            uses.push(Use {
                buffer: Some(buffer.name.clone()),
                place: buffer.place.clone(),
                writes: access != Access::Read,
            });
        };
        match &task.work {
            Work::If { flag, .. } | Work::While { flag, .. } => add(*flag, Access::Read),
            work => work.accesses(&self.nodes, &mut add),
        }
        let (name, kind) = match &task.work {
            Work::Node(index) => {
                let node = &self.nodes[*index];
                let scratch = Use { buffer: None, place: Some(node.workspace.clone()), writes: true };
                uses.extend((!node.workspace.is_empty()).then_some(scratch));
                (node.path.clone(), Kind::Op(node.op_name.clone()))
            }
            Work::Copy { to_device, buffers, .. } => {
                let names: Vec<_> = buffers.iter().map(|&id| self.buffers[id].name.as_str()).collect();
                (names.join(", "), if *to_device { Kind::Upload } else { Kind::Download })
            }
            Work::If { body, .. } => (self.blocks[body.id].clone(), Kind::If),
            Work::While { body, cap, .. } => (self.blocks[body.id].clone(), Kind::While(*cap)),
        };
        Entry {
            name,
            kind,
            stream: task.stream,
            after: task.after.to_vec(),
            waits: task.waits.to_vec(),
            seconds: task.work.seconds(&self.nodes, &self.placement.rates),
            uses,
            blocks: task
                .work
                .blocks()
                .map(|block| block.tasks.iter().map(|task| self.entry(task)).collect())
                .collect(),
        }
    }
}
