//! When a device ran no node, and why not.

use serde::Serialize;

use super::{Kind, Trace};

/// How one device spent the whole trace, in nanoseconds. The parts add up to its length.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Idle {
    /// The device's name.
    pub device: String,
    /// The device ran at least one node.
    pub busy: u64,
    /// The device waited for a copy.
    pub transfer: u64,
    /// Kernels were being compiled or loaded.
    pub compile: u64,
    /// A device was being started or measured.
    pub start_up: u64,
    /// The device had been given work, and was between one node and the next: deciding a loop, or launching.
    pub dependency: u64,
    /// The host had given the device nothing.
    pub host: u64,
}

/// What a device's time is put down to. Where causes overlap, the first is blamed.
pub(super) const CAUSES: [&str; 6] = ["busy", "transfer", "compile", "start-up", "dependency", "host"];

/// The start, the end and the cause of each stretch of a device's time.
pub(super) fn stretches(trace: &Trace, device: u32) -> Vec<(u64, u64, usize)> {
    let mut edges = vec![(trace.header.end, CAUSES.len() - 1, 0)];
    for span in &trace.spans {
        let cause = match (trace.label(span).kind, trace.label(span).device == device) {
            (Kind::Node, true) => 0,
            (Kind::Transfer, true) => 1,
            (Kind::Compile, _) => 2,
            (Kind::StartUp, _) => 3,
            (Kind::Wait, true) => 4,
            _ => continue,
        };
        edges.extend([(span.start, cause, 1), (span.end, cause, -1)]);
    }
    edges.sort_unstable();

    let mut stretches = Vec::<(u64, u64, usize)>::new();
    let mut open = [0, 0, 0, 0, 0, 1];
    let mut since = 0;
    for (time, cause, change) in edges {
        if let Some(blamed) = open.iter().position(|&spans| spans > 0).filter(|_| time > since) {
            match stretches.last_mut().filter(|last| last.2 == blamed) {
                Some(last) => last.1 = time,
                None => stretches.push((since, time, blamed)),
            }
        }
        (open[cause], since) = (open[cause] + change, time);
    }
    stretches
}

impl Idle {
    pub(super) fn new(trace: &Trace, device: u32) -> Self {
        let mut times = [0; CAUSES.len()];
        stretches(trace, device).into_iter().for_each(|(start, end, cause)| times[cause] += end - start);
        let [busy, transfer, compile, start_up, dependency, host] = times;
        let device = trace.header.devices[device as usize].name.clone();
        Self { device, busy, transfer, compile, start_up, dependency, host }
    }

    pub(super) fn by_cause(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let times = [self.busy, self.transfer, self.compile, self.start_up, self.dependency, self.host];
        CAUSES.into_iter().zip(times)
    }
}
