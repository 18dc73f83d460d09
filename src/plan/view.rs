//! A plan's schedule as plain data, for printing it. It is public only for the tests, which check it for races.

use std::ops::Range;

use super::{
    Plan, Task, Work,
    split::{Phase, Piece, Split, Turn},
};
use crate::graph::Access;

/// One task of a block. It starts after the entry before it on its stream, and after its `waits`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// The path of a node or a region, or the buffers of a copy.
    pub name: String,
    /// What it does.
    pub kind: Kind,
    /// The device that it runs on, or that it copies to.
    pub device: String,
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
    /// Copies from the device of this name.
    Transfer(String),
    /// Runs its block as one program.
    Segment,
    /// Runs its block on each tile of the rows.
    Rows,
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
        match self.split.as_ref().filter(|split| split.is_placed()) {
            Some(split) => self.phases(split, &split.phases.body),
            None => self.body.iter().map(|task| self.entry(task)).collect(),
        }
    }

    /// A phase has no stream, so it waits for all that it is after.
    fn phases(&self, split: &Split, phases: &[Phase]) -> Vec<Entry> {
        let inner = |piece: Option<&Piece>| Vec::from_iter(piece.map(|piece| piece.plan.entries()));
        let entry = |Phase { work, after }: &Phase| {
            let (name, kind, site, blocks) = match work {
                &Turn::Segment(i) => (
                    self.name.clone(),
                    Kind::Segment,
                    split.phases.segments[i].site,
                    inner(split.segments.get(i)),
                ),
                &Turn::Stage(i) => {
                    (self.name.clone(), Kind::Rows, 0, inner(split.tiled.get(&split.key(i, 0))))
                }
                Turn::Transfer { buffers, from, to } => {
                    let kind =
                        from.map_or(Kind::Upload, |from| Kind::Transfer(split.sites[from].name.clone()));
                    (self.names(buffers), kind, *to, Vec::new())
                }
                Turn::Open { region, site, blocks } => {
                    let (kind, count) =
                        region.looping.as_ref().map_or((Kind::If, 2), |looping| (Kind::While(looping.0), 1));
                    (
                        region.path.clone(),
                        kind,
                        *site,
                        blocks[..count].iter().map(|block| self.phases(split, block)).collect(),
                    )
                }
            };
            let (device, seconds) =
                (split.sites[site].name.clone(), split.turn_seconds(work, &self.placement.rates));
            Entry {
                name,
                kind,
                device,
                stream: 0,
                after: after.clone(),
                waits: after.clone(),
                seconds,
                uses: Vec::new(),
                blocks,
            }
        };
        phases.iter().map(entry).collect()
    }

    fn names(&self, buffers: &[usize]) -> String {
        Vec::from_iter(buffers.iter().map(|&id| self.buffers[id].name.as_str())).join(", ")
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
                (node.path.clone(), Kind::Op(node.op_name.to_string()))
            }
            Work::Copy { to_device, buffers, .. } => {
                (self.names(buffers), if *to_device { Kind::Upload } else { Kind::Download })
            }
            Work::If { body, .. } => (self.blocks[body.id].clone(), Kind::If),
            Work::While { body, cap, .. } => (self.blocks[body.id].clone(), Kind::While(*cap)),
        };
        Entry {
            name,
            kind,
            device: self.placement.device.clone(),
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
