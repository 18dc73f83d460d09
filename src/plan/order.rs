//! Derives the edges of each block from its use of buffers, and orders the block by critical path.

use std::collections::{BTreeSet, HashMap};

use fixedbitset::FixedBitSet;
use petgraph::{Direction, graph::DiGraph, graph::NodeIndex};

use super::{Node, Task, Work};
use crate::{
    device::Rates,
    graph::{Access, Item},
};

pub(super) fn schedule(items: Vec<Item>, nodes: &[Node]) -> Vec<Task> {
    let works = items.into_iter().map(|item| match item {
        Item::Node(node) => Work::Node(node),
        Item::If { path, flag, body, otherwise } => {
            Work::If { path, flag, body: schedule(body, nodes), otherwise: schedule(otherwise, nodes) }
        }
        Item::While { path, flag, cap, at_least_once, body } => {
            Work::While { path, flag, cap, at_least_once, body: schedule(body, nodes) }
        }
    });
    let works: Vec<_> = works.collect();
    let dag = dependencies(&works, nodes);

    // The longest time from the start of each task to the end of the block. It falls along every
    // edge, so sorting by it keeps each task after those it follows.
    let mut remaining = vec![0.0; works.len()];
    for task in dag.node_indices().rev() {
        let rest = dag.neighbors(task).map(|next| remaining[next.index()]).fold(0.0, f64::max);
        remaining[task.index()] = rest + works[task.index()].seconds(nodes, &Rates::GPU).max(0.0);
    }
    let mut works: Vec<_> = works.into_iter().enumerate().collect();
    works.sort_by(|a, b| remaining[b.0].total_cmp(&remaining[a.0]));

    let mut positions = vec![0; works.len()];
    works.iter().enumerate().for_each(|(position, work)| positions[work.0] = position);
    let tasks = works.into_iter().map(|(index, work)| {
        let before = dag.neighbors_directed(NodeIndex::new(index), Direction::Incoming);
        let mut after: Vec<_> = before.map(|task| positions[task.index()]).collect();
        after.sort_unstable();
        Task { work, after }
    });
    tasks.collect()
}

/// A task follows the last writer of each buffer that it uses, and a writer also follows the readers
/// since. An edge that others imply is left out.
fn dependencies(works: &[Work], nodes: &[Node]) -> DiGraph<(), ()> {
    let mut dag = DiGraph::new();
    let mut writers = HashMap::<usize, usize>::new();
    let mut readers = HashMap::<usize, Vec<usize>>::new();
    let mut ancestors: Vec<FixedBitSet> = Vec::with_capacity(works.len());
    for work in works {
        let task = dag.add_node(());
        let mut conflicts = BTreeSet::new();
        work.accesses(nodes, &mut |buffer, access| {
            conflicts.extend(writers.get(&buffer));
            if access == Access::Read {
                readers.entry(buffer).or_default().push(task.index());
            } else {
                conflicts.extend(readers.remove(&buffer).unwrap_or_default());
                writers.insert(buffer, task.index());
            }
        });
        let mut own = FixedBitSet::with_capacity(task.index());
        for &earlier in conflicts.range(..task.index()).rev() {
            if !own.put(earlier) {
                own.union_with(&ancestors[earlier]);
                dag.add_edge(NodeIndex::new(earlier), task, ());
            }
        }
        ancestors.push(own);
    }
    dag
}
