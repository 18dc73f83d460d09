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
    /// In a split run, the device had nothing to do until another had finished.
    pub peer: u64,
    /// The host had given the device nothing.
    pub host: u64,
    /// The device that was busy for the most of `peer`.
    pub waited_for: Option<String>,
}

/// What a device's time is put down to. Where causes overlap, the first is blamed.
pub(super) const CAUSES: [&str; 7] =
    ["busy", "transfer", "compile", "start-up", "dependency", "peer", "host"];
const PEER: usize = 5;

/// A count that is kept beside the causes': another device's work is a cause only while the two share a run.
const SHARED_RUN: usize = CAUSES.len();

/// The start, the end and the cause of each stretch of a device's time.
pub(super) fn stretches(trace: &Trace, device: u32) -> Vec<(u64, u64, usize)> {
    let mut edges = vec![(trace.header.end, CAUSES.len() - 1, 0)];
    for span in &trace.spans {
        let label = trace.label(span);
        let cause = match (label.kind, label.device == device) {
            (Kind::Node, true) => 0,
            (Kind::Transfer, true) => 1,
            (Kind::Compile, _) => 2,
            (Kind::StartUp, _) => 3,
            (Kind::Wait, true) => 4,
            (Kind::Node | Kind::Transfer, false) => PEER,
            (Kind::Band, _) if label.devices.contains(&device) => SHARED_RUN,
            _ => continue,
        };
        edges.extend([(span.start, cause, 1), (span.end, cause, -1)]);
    }
    edges.sort_unstable();

    let mut stretches = Vec::<(u64, u64, usize)>::new();
    let mut open = [0, 0, 0, 0, 0, 0, 1, 0];
    let mut since = 0;
    for (time, cause, change) in edges {
        let holds = |&cause: &usize| open[cause] > 0 && (cause != PEER || open[SHARED_RUN] > 0);
        if let Some(blamed) = (0..CAUSES.len()).find(holds).filter(|_| time > since) {
            match stretches.last_mut().filter(|last| last.2 == blamed) {
                Some(last) => last.1 = time,
                None => stretches.push((since, time, blamed)),
            }
        }
        (open[cause], since) = (open[cause] + change, time);
    }
    stretches
}

/// The time that two lists of stretches have in common.
fn overlap(mut a: &[(u64, u64)], mut b: &[(u64, u64)]) -> u64 {
    let mut time = 0;
    while let ([first, ..], [second, ..]) = (a, b) {
        time += first.1.min(second.1).saturating_sub(first.0.max(second.0));
        if first.1 < second.1 { a = &a[1..] } else { b = &b[1..] }
    }
    time
}

impl Idle {
    /// One for each device that ran nodes.
    pub(super) fn all(trace: &Trace) -> Vec<Self> {
        let devices =
            Vec::from_iter(trace.working_devices().map(|device| (device, stretches(trace, device))));
        let name = |device: u32| trace.header.devices[device as usize].name.clone();
        let only = |stretches: &[(u64, u64, usize)], cause: usize| {
            Vec::from_iter(stretches.iter().filter(|own| own.2 == cause).map(|own| (own.0, own.1)))
        };
        let busy = Vec::from_iter(devices.iter().map(|(device, stretches)| (*device, only(stretches, 0))));
        let idle = |(device, stretches): &(u32, Vec<(u64, u64, usize)>)| {
            let mut times = [0; CAUSES.len()];
            stretches.iter().for_each(|(start, end, cause)| times[*cause] += end - start);
            let waits = only(stretches, PEER);
            let holders = busy.iter().map(|(other, busy)| (overlap(&waits, busy), *other));
            let waited_for = holders.max().filter(|most| most.0 > 0).map(|most| name(most.1));
            let [busy, transfer, compile, start_up, dependency, peer, host] = times;
            Self {
                device: name(*device),
                busy,
                transfer,
                compile,
                start_up,
                dependency,
                peer,
                host,
                waited_for,
            }
        };
        devices.iter().map(idle).collect()
    }

    pub(super) fn by_cause(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let times =
            [self.busy, self.transfer, self.compile, self.start_up, self.dependency, self.peer, self.host];
        CAUSES.into_iter().zip(times)
    }
}
