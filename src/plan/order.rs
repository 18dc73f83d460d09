//! Derives the edges of each block from its use of buffers, and orders the block by critical path.

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashMapExt};
use petgraph::{
    Direction,
    graph::{DiGraph, NodeIndex},
};

use super::{Block, Node, Positions, Task, Work, streams};
use crate::{
    device::Rates,
    graph::{Access, Item},
};

pub(super) struct Scheduler<'a> {
    pub nodes: &'a [Node],
    pub streams: usize,
    pub blocks: Vec<String>,
}

impl Scheduler<'_> {
    /// Schedules a region's blocks.
    pub fn work(&mut self, item: Item) -> Work {
        match item {
            Item::Node(node) => Work::Node(node),
            Item::If { path, flag, body, otherwise } => Work::If {
                flag,
                otherwise: self.block(format!("{path}/else"), otherwise),
                body: self.block(path, body),
            },
            Item::While { path, flag, cap, at_least_once, trips, body } => {
                Work::While { flag, cap, at_least_once, trips, body: self.block(path, body) }
            }
        }
    }

    fn block(&mut self, path: String, items: Vec<Item>) -> Block {
        let works = items.into_iter().map(|item| self.work(item)).collect();
        self.blocks.push(path);
        Block { id: self.blocks.len() - 1, tasks: self.schedule(works) }
    }

    /// It goes by nominal rates, not measured ones, so that a graph always has the same schedule.
    pub fn schedule(&self, works: Vec<Work>) -> Vec<Task> {
        let dag = dependencies(&works, self.nodes);
        let seconds: Vec<f64> =
            works.iter().map(|work| work.seconds(self.nodes, &Rates::NOMINAL_GPU).max(0.0)).collect();

        // The longest time from the start of each task to the end of the block. It never rises along
        // an edge, so a stable sort by it keeps each task after those it follows.
        let mut remaining = seconds.clone();
        for task in dag.node_indices().rev() {
            remaining[task.index()] +=
                dag.neighbors(task).map(|next| remaining[next.index()]).fold(0.0, f64::max);
        }
        let mut order = Vec::from_iter(0..works.len());
        order.sort_by(|&a, &b| remaining[b].total_cmp(&remaining[a]));

        let mut positions = vec![0; works.len()];
        order.iter().enumerate().for_each(|(position, &index)| positions[index] = position);
        let mut streams = streams::Assignment::new(self.streams, works.len());
        let mut tasks = Vec::<Task>::with_capacity(works.len());
        let mut works = Vec::from_iter(works.into_iter().map(Some));
        for index in order {
            let before = dag.neighbors_directed(NodeIndex::new(index), Direction::Incoming);
            let mut after = Positions::from_iter(before.map(|task| positions[task.index()]));
            after.sort_unstable();
            let (stream, waits) = streams.add(&after, seconds[index]);
            waits.iter().for_each(|&earlier| tasks[earlier].awaited = true);
            let work = works[index].take().expect("each comes once");
            tasks.push(Task { work, stream, after, waits, awaited: false });
        }
        tasks
    }
}

/// A task follows the last writer of each buffer that it uses, and a writer also follows the readers
/// since. An edge that others imply is left out.
fn dependencies(works: &[Work], nodes: &[Node]) -> DiGraph<(), ()> {
    // By buffer, the last writer and the readers since.
    let mut users = HashMap::<usize, (Option<usize>, Positions)>::with_capacity(works.len());
    let mut conflicts = Vec::with_capacity(works.len());
    for (task, work) in works.iter().enumerate() {
        let mut earlier_tasks = Positions::new();
        work.accesses(nodes, &mut |buffer, access| {
            let (writer, readers) = users.entry(buffer).or_default();
            earlier_tasks.extend(*writer);
            if access == Access::Read {
                readers.push(task);
            } else {
                earlier_tasks.append(readers);
                *writer = Some(task);
            }
        });
        earlier_tasks.retain(|earlier| *earlier < task);
        earlier_tasks.sort_unstable();
        earlier_tasks.dedup();
        conflicts.push(earlier_tasks);
    }

    // A task's ancestors are kept only while a later one may ask, since all would take the square of the memory. Only a
    // choice between edges asks, so a chain keeps none.
    let mut last_needed = vec![0; works.len()];
    for (task, conflicts) in conflicts.iter().enumerate().rev() {
        if conflicts.len() > 1 || last_needed[task] > 0 {
            conflicts.iter().for_each(|&earlier| last_needed[earlier] = task.max(last_needed[earlier]));
        }
    }
    let mut dag = DiGraph::with_capacity(works.len(), works.len());
    let mut ancestors = Vec::<FixedBitSet>::with_capacity(works.len());
    for conflicts in conflicts {
        let task = dag.add_node(());
        if let (&[earlier], 0) = (&conflicts[..], last_needed[task.index()]) {
            dag.add_edge(NodeIndex::new(earlier), task, ());
            ancestors.push(FixedBitSet::new());
            continue;
        }
        let mut reached = FixedBitSet::with_capacity(conflicts.last().map_or(0, |latest| latest + 1));
        for &earlier in conflicts.iter().rev() {
            if !reached.put(earlier) {
                reached.union_with(&ancestors[earlier]);
                dag.add_edge(NodeIndex::new(earlier), task, ());
            }
            if last_needed[earlier] == task.index() {
                ancestors[earlier] = FixedBitSet::new();
            }
        }
        ancestors.push(if last_needed[task.index()] > 0 { reached } else { FixedBitSet::new() });
    }
    dag
}
