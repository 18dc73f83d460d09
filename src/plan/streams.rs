//! Spreads a block's tasks over streams, and tells which tasks are then sure to precede which.

use smallvec::SmallVec;

use super::{Node, Positions, Task, Work};
use crate::device::Rates;

/// What a wait for another stream is taken to cost, so that a chain stays on one.
const WAIT_SECONDS: f64 = 2e-6;

/// For each stream, how far into the block it is known to have got: the position after a task of its
/// own, or 0.
#[derive(Default)]
pub(super) struct Clock(SmallVec<[u32; 8]>);

/// A small vector clones its elements one by one.
impl Clone for Clock {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Clock {
    pub fn pass(&mut self, stream: usize, position: usize) {
        let reached = &mut self.spanning(stream + 1)[stream];
        *reached = (*reached).max(position as u32 + 1);
    }

    /// Whether all that `other` has seen finish has finished by this clock too.
    pub fn covers(&self, other: &Self) -> bool {
        // A clock ends with a stream that has started.
        self.0.len() >= other.0.len() && self.0.iter().zip(&other.0).all(|(reached, other)| reached >= other)
    }

    fn reached(&self, stream: usize) -> usize {
        self.0.get(stream).map_or(0, |&reached| reached as usize)
    }

    fn join(&mut self, other: &Self) {
        self.spanning(other.0.len())
            .iter_mut()
            .zip(&other.0)
            .for_each(|(reached, other)| *reached = *other.max(reached));
    }

    fn spanning(&mut self, streams: usize) -> &mut [u32] {
        if self.0.len() < streams {
            self.0.resize(streams, 0);
        }
        &mut self.0
    }
}

/// List scheduling: each task in turn takes the stream on which it could start soonest.
pub(super) struct Assignment {
    /// By stream, its last task.
    last: Vec<Option<usize>>,
    ends: Vec<TaskEnd>,
}

/// Where and when a task ends.
struct TaskEnd {
    stream: usize,
    seconds: f64,
    clock: Clock,
}

impl Assignment {
    pub fn new(streams: usize, tasks: usize) -> Self {
        Self { last: vec![None; streams], ends: Vec::with_capacity(tasks) }
    }

    /// The next task's stream, and which of the tasks that it is `after` it must wait for.
    pub fn add(&mut self, after: &[usize], seconds: f64) -> (usize, Positions) {
        let start = |stream: usize| {
            let ready = |&task: &usize| {
                self.ends[task].seconds + if self.ends[task].stream == stream { 0.0 } else { WAIT_SECONDS }
            };
            after.iter().chain(&self.last[stream]).map(ready).fold(0.0, f64::max)
        };
        let starts = (0..self.last.len()).map(|stream| (stream, start(stream)));
        let (stream, start) =
            starts.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is at least one stream");

        let position = self.ends.len();
        let mut waits = Positions::new();
        let mut clock =
            self.last[stream].replace(position).map(|task| self.ends[task].clock.clone()).unwrap_or_default();
        for &task in after.iter().rev() {
            if clock.reached(self.ends[task].stream) <= task {
                clock.join(&self.ends[task].clock);
                waits.push(task);
            }
        }
        clock.pass(stream, position);
        self.ends.push(TaskEnd { stream, seconds: start + seconds, clock });
        (stream, waits)
    }
}

/// The clock at the start of each task.
pub(super) fn clocks(tasks: &[Task]) -> Vec<Clock> {
    let mut clocks: Vec<Clock> = Vec::with_capacity(tasks.len());
    for mut before in predecessors(tasks).map(Iterator::peekable) {
        let mut clock = before.peek().map_or_else(Clock::default, |&first| clocks[first].clone());
        for task in before {
            clock.join(&clocks[task]);
            clock.pass(tasks[task].stream, task);
        }
        clocks.push(clock);
    }
    clocks
}

/// An estimate of a block's time. Streams overlap their latencies, but share the device's throughput, and regions take turns.
pub(super) fn duration(tasks: &[Task], nodes: &[Node], rates: &Rates) -> f64 {
    let mut ends = Vec::<f64>::with_capacity(tasks.len());
    let mut busy = 0.0;
    for (task, before) in tasks.iter().zip(predecessors(tasks)) {
        let seconds = task.work.seconds(nodes, rates);
        ends.push(seconds + before.map(|task| ends[task]).fold(0.0, f64::max));
        busy += match task.work {
            Work::Node(node) => rates.seconds(nodes[node].cost, 0),
            Work::Copy { .. } => 0.0,
            Work::If { .. } | Work::While { .. } => seconds,
        };
    }
    ends.into_iter().fold(busy, f64::max)
}

/// For each task, the one before it on its stream and those that it waits for.
pub(crate) fn predecessors(tasks: &[Task]) -> impl Iterator<Item = impl Iterator<Item = usize>> {
    let mut last = vec![None; width(tasks)];
    tasks
        .iter()
        .enumerate()
        .map(move |(i, task)| last[task.stream].replace(i).into_iter().chain(task.waits.iter().copied()))
}

/// The number of streams that a block uses.
pub(crate) fn width(tasks: &[Task]) -> usize {
    tasks.iter().map(|task| task.stream + 1).max().unwrap_or(1)
}
