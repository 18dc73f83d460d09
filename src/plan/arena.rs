//! Gives every buffer and workspace its place in one allocation.
//!
//! A place is reused only when the schedule already puts every use of its last tenant before the first
//! use of the next, so reuse adds no waits. Lifetimes are counted in top-level tasks: what a region uses
//! lives throughout it, since a later trip may read it, and a masked node relies on what an earlier trip
//! left for the fits that have finished.

use std::ops::Range;

use super::{
    Buffer, Node, Task, Work,
    streams::{Clock, clocks, width},
};
use crate::graph::Role;

/// A cache line, and more than any vector load needs.
const ALIGNMENT: usize = 64;

/// In a larger heap a search covers only this many stretches, from where the last one stopped. That
/// keeps planning linear, at the price of some reuse.
const SEARCHED: usize = 128;

/// The reusable part of the arena, from `start` on.
struct Heap {
    start: usize,
    /// The end of each stretch, and the clock by which it is free.
    stretches: Vec<(usize, Clock)>,
    /// Where the last search stopped.
    resume: usize,
}

/// Moves each range from zero to its place. Returns the bytes that `exchanged` takes, and the whole size.
pub(super) fn lay_out(
    buffers: &mut [Buffer],
    exchanged: &[usize],
    nodes: &mut [Node],
    body: &[Task],
) -> (usize, usize) {
    let mut start = 0;
    for &id in exchanged {
        start = buffers[id].place.as_mut().map_or(start, |place| put(place, start));
    }

    let exchange_bytes = start;
    for buffer in buffers.iter_mut().filter(|buffer| buffer.role == Role::Kept) {
        start = buffer.place.as_mut().map_or(start, |place| put(place, start));
    }

    let mut ends = vec![None::<Clock>; buffers.len()];
    let mut births = Vec::with_capacity(buffers.len());
    let is_local = Vec::from_iter(buffers.iter().map(|buffer| buffer.role == Role::Local));
    for (position, task) in body.iter().enumerate() {
        task.work.accesses(nodes, &mut |id, _| {
            if is_local[id] {
                births.extend(ends[id].is_none().then_some((position, id)));
                ends[id].get_or_insert_default().pass(task.stream, position);
            }
        });
    }
    let unused =
        buffers.iter_mut().zip(&ends).filter(|(buffer, end)| buffer.role == Role::Local && end.is_none());
    unused.for_each(|(buffer, _)| buffer.place = None);

    let mut births = births.into_iter().peekable();
    let mut heap = Heap { start, stretches: Vec::new(), resume: 0 };
    for (position, (task, now)) in body.iter().zip(clocks(body)).enumerate() {
        while let Some((_, id)) = births.next_if(|birth| birth.0 == position) {
            if let (Some(place), Some(end)) = (&mut buffers[id].place, ends[id].take()) {
                put(place, heap.take(place.len(), &now, end));
            }
        }
        let mut end = Clock::default();
        end.pass(task.stream, position);
        let offset = heap.take(scratch_bytes(&task.work, nodes), &now, end);
        put_scratch(&task.work, nodes, offset);
    }
    (exchange_bytes, heap.stretches.last().map_or(start, |last| last.0))
}

impl Heap {
    /// The first run of stretches that are free `now` and long enough, or that ends the heap.
    fn take(&mut self, bytes: usize, now: &Clock, until: Clock) -> usize {
        if bytes == 0 {
            return 0;
        }
        let count = self.stretches.len();
        let end_from = |offset: usize| aligned(offset.saturating_add(bytes));
        let start_of = |i: usize| i.checked_sub(1).map_or(self.start, |before| self.stretches[before].0);
        let first = if count <= SEARCHED || self.resume >= count { 0 } else { self.resume };
        let mut run = first..first;
        let mut found = false;
        for (i, (end, free_by)) in self.stretches.iter().enumerate().skip(first).take(SEARCHED) {
            self.resume = i + 1;
            if !now.covers(free_by) {
                run = i + 1..i + 1;
                continue;
            }
            // A stretch that is only partly taken keeps the rest.
            let needed = end_from(start_of(run.start));
            (run.end, found) = (i + usize::from(*end <= needed), *end >= needed);
            if found {
                break;
            }
        }
        let run = if found || run.end == count { run } else { count..count };
        let offset = start_of(run.start);
        match &mut self.stretches[run.clone()] {
            [only] => *only = (end_from(offset), until),
            _ => drop(self.stretches.splice(run, [(end_from(offset), until)])),
        }
        offset
    }
}

/// In a region, each stream of a block has one stretch of scratch, which its tasks use in turn.
fn stream_bytes(tasks: &[Task], nodes: &[Node]) -> Vec<usize> {
    let mut stream_bytes = vec![0; width(tasks)];
    tasks.iter().for_each(|task| {
        stream_bytes[task.stream] = stream_bytes[task.stream].max(scratch_bytes(&task.work, nodes))
    });
    stream_bytes
}

fn scratch_bytes(work: &Work, nodes: &[Node]) -> usize {
    match work {
        Work::Node(node) => aligned(nodes[*node].workspace.len()),
        _ => work
            .blocks()
            .map(|block| stream_bytes(&block.tasks, nodes).into_iter().fold(0, usize::saturating_add))
            .fold(0, usize::max),
    }
}

fn put_scratch(work: &Work, nodes: &mut [Node], offset: usize) {
    if let Work::Node(node) = work {
        put(&mut nodes[*node].workspace, offset);
    }
    for block in work.blocks() {
        let stream_bytes = stream_bytes(&block.tasks, nodes);
        for task in &block.tasks {
            put_scratch(
                &task.work,
                nodes,
                stream_bytes[..task.stream].iter().copied().fold(offset, usize::saturating_add),
            );
        }
    }
}

/// Saturates, so that an absurd size fails as an allocation.
fn aligned(offset: usize) -> usize {
    offset.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

/// Returns the next free offset.
fn put(place: &mut Range<usize>, offset: usize) -> usize {
    *place = offset..offset.saturating_add(place.len());
    aligned(place.end)
}
