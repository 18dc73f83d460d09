//! Gives every buffer and workspace its place in one allocation, reusing places by lifetime.

use std::ops::Range;

use super::{Buffer, Node, Task, Work};
use crate::graph::Role;

/// A cache line, and more than any vector load needs.
const ALIGNMENT: usize = 64;

/// The first and last tick at which something is in use.
type Lifetime = (usize, usize);

struct Clock<'a> {
    nodes: &'a [Node],
    now: usize,
    buffers: Vec<Option<Lifetime>>,
    workspaces: Vec<Lifetime>,
}

/// Moves each range from zero to its place. Returns the bytes of the results, and of the whole arena.
pub(super) fn lay_out(buffers: &mut [Buffer], nodes: &mut [Node], body: &[Task]) -> (usize, usize) {
    let mut clock =
        Clock { nodes, now: 0, buffers: vec![None; buffers.len()], workspaces: vec![(0, 0); nodes.len()] };
    clock.walk(body);
    let Clock { buffers: lifetimes, workspaces, .. } = clock;

    let (mut result_bytes, mut shared) = (0, Vec::new());
    for (buffer, lifetime) in buffers.iter_mut().zip(lifetimes) {
        match (buffer.role, lifetime, &mut buffer.place) {
            (_, _, None) => {}
            (Role::Output | Role::Ledger, _, Some(place)) => result_bytes = put(place, result_bytes),
            (Role::Input, lifetime, Some(place)) => {
                shared.push(((0, lifetime.map_or(0, |life| life.1)), place))
            }
            (Role::Local, Some(lifetime), Some(place)) => shared.push((lifetime, place)),
            (Role::Local, None, place) => *place = None,
        }
    }
    shared.extend(workspaces.into_iter().zip(nodes.iter_mut().map(|node| &mut node.workspace)));
    shared.sort_by_key(|((first, _), place)| (*first, usize::MAX - place.len()));

    // First fit, among the places still in use, which are kept in order of offset.
    let (mut live, mut arena_bytes) = (Vec::<(usize, Range<usize>)>::new(), result_bytes);
    for ((first, last), place) in shared.into_iter().filter(|(_, place)| place.end > 0) {
        live.retain(|(until, _)| *until >= first);
        let (mut free, mut position) = (result_bytes, 0);
        while live
            .get(position)
            .is_some_and(|(_, next)| next.start < aligned(free).saturating_add(place.len()))
        {
            (free, position) = (live[position].1.end, position + 1);
        }
        arena_bytes = arena_bytes.max(put(place, free));
        live.insert(position, (last, place.clone()));
    }
    (result_bytes, aligned(arena_bytes))
}

/// Saturates, so that an absurd size fails as an allocation.
fn aligned(offset: usize) -> usize {
    offset.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

fn put(place: &mut Range<usize>, free: usize) -> usize {
    *place = aligned(free)..aligned(free).saturating_add(place.len());
    place.end
}

impl Clock<'_> {
    fn walk(&mut self, tasks: &[Task]) {
        for task in tasks {
            self.now += 1;
            let start = self.now;
            match &task.work {
                Work::Node(node) => self.workspaces[*node] = (start, start),
                Work::If { body, otherwise, .. } => {
                    [body, otherwise].into_iter().for_each(|block| self.walk(block))
                }
                Work::While { body, .. } => self.walk(body),
            }
            // What a region uses lives throughout it: a later trip may read it, and a masked node
            // relies on what an earlier trip left for the fits that have finished.
            task.work.accesses(self.nodes, &mut |buffer, _| {
                let first = self.buffers[buffer].map_or(start, |(first, _)| first.min(start));
                self.buffers[buffer] = Some((first, self.now));
            });
        }
    }
}
