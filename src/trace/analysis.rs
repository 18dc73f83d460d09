//! The figures that both the page and the text show.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    Crossing, Effort, Failure, Idle, Kind, Label, Trace, critical, crossings, efforts, short,
    text::{duration, percent},
};

/// Where a trace's time went, in nanoseconds. `Display` prints it, and [`compare`](Self::compare) prints two.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// The trace's title.
    pub title: String,
    /// The trace's length.
    pub time: u64,
    /// The main cause, in a sentence or two.
    pub verdict: String,
    /// A failure, and anything that the trace lacks.
    pub warnings: Vec<String>,
    /// Where the work failed, if it did.
    pub failure: Option<Failure>,
    /// The critical path, largest part first. The parts add up to `time`.
    pub critical_path: Vec<Share>,
    /// The busy and idle time of each device that ran nodes.
    pub idle: Vec<Idle>,
    /// Every node, by its total time.
    pub kernels: Vec<Kernel>,
    /// Every copy, by its total time.
    pub transfers: Vec<Kernel>,
    /// The copies, added up by their source and destination.
    pub crossings: Vec<Crossing>,
    /// Each of many traits, the slowest first.
    pub traits: Vec<Effort>,
    /// The bands, and then the marks.
    pub iterations: Vec<Share>,
    /// By device, the most bytes that the engine held there.
    pub peak_memory: IndexMap<String, u64>,
}

/// All the spans of one name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// The spans' name or, for nodes, their op.
    pub name: String,
    /// The spans' kind. The gaps in a critical path are of kind `Wait`.
    pub kind: Kind,
    /// The number of spans.
    pub count: u64,
    /// The spans' total time.
    pub time: u64,
    /// The part of `time` that no other share counts. A band's is the time in which it was innermost, and those that are
    /// open side by side share that equally.
    pub own: u64,
}

/// All the runs of one node, or of one copy.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// Its index in the trace's labels.
    pub(super) label: u32,
    /// The node's path.
    pub name: String,
    /// Where it ran.
    pub device: String,
    /// The number of runs.
    pub count: u64,
    /// The total time.
    pub time: u64,
    /// The longest run.
    pub longest: u64,
    /// The bandwidth achieved, by the op's own count of its bytes.
    pub bytes_per_second: f64,
    /// The arithmetic rate achieved, by the op's own count of its operations.
    pub flops_per_second: f64,
    /// The bandwidth and the arithmetic rate, as parts of the device's ceiling.
    pub of_ceiling: Option<[f64; 2]>,
}

/// What a critical path's gaps are called.
const GAPS: &str = "between spans";

impl Trace {
    /// Finds where its time went.
    pub fn analyse(&self) -> Analysis {
        let header = &self.header;
        let critical_path = self.critical_shares();
        let kernels = self.kernels(Kind::Node);
        let transfers = self.kernels(Kind::Transfer);
        let idle = Idle::all(self);
        let traits = efforts::totals(self);
        let own_times = self.own_times();
        let of_kind =
            |kind| self.spans.iter().zip(&own_times).filter(move |(span, _)| self.label(span).kind == kind);
        let iterations = of_kind(Kind::Band).chain(of_kind(Kind::Mark));
        let mut peak_memory = IndexMap::<String, u64>::new();
        for sample in &self.samples {
            if let Label { kind: Kind::Memory, device, .. } = header.labels[sample.label as usize] {
                let peak = peak_memory.entry(header.devices[device as usize].name.clone()).or_default();
                *peak = (sample.value as u64).max(*peak);
            }
        }
        Analysis {
            title: header.title.clone(),
            time: header.end,
            verdict: verdict(header.end, &critical_path, &idle, &traits),
            warnings: self.warnings(),
            failure: Failure::of(self),
            iterations: shares(iterations.map(|(span, &own)| (self.label(span), 1, [span.time(), own]))),
            crossings: crossings::totals(self, &transfers),
            traits,
            critical_path,
            idle,
            kernels,
            transfers,
            peak_memory,
        }
    }

    pub(crate) fn working_devices(&self) -> impl Iterator<Item = u32> {
        let nodes =
            || self.spans.iter().map(|span| self.label(span)).filter(|label| label.kind == Kind::Node);
        (0..self.header.devices.len() as u32)
            .filter(move |&device| nodes().any(|label| label.device == device))
    }

    fn critical_shares(&self) -> Vec<Share> {
        let path = critical::path(self);
        let mut seen = vec![false; self.spans.len()];
        let mut shares = shares(path.iter().map(|piece| {
            let is_new = !std::mem::replace(&mut seen[piece.span], true);
            (self.label(&self.spans[piece.span]), is_new.into(), [piece.end - piece.start; 2])
        }));
        let time = self.header.end - shares.iter().map(|share| share.time).sum::<u64>();
        shares.push(Share { name: GAPS.into(), kind: Kind::Wait, count: 0, time, own: time });
        shares.sort_by_key(|share| Reverse(share.time));
        shares
    }

    fn kernels(&self, kind: Kind) -> Vec<Kernel> {
        let mut totals = IndexMap::<u32, (u64, u64, u64)>::new();
        for span in self.spans.iter().filter(|span| self.label(span).kind == kind) {
            let (count, time, longest) = totals.entry(span.label).or_default();
            (*count, *time, *longest) =
                (*count + 1, time.saturating_add(span.time()), span.time().max(*longest));
        }
        totals.sort_by_cached_key(|_, total| Reverse(total.1));
        let kernel = |(id, (count, time, longest)): (u32, (u64, u64, u64))| {
            let label = &self.header.labels[id as usize];
            let device = &self.header.devices[label.device as usize];
            let [bytes, flops] = [label.bytes, label.flops]
                .map(|per_run| per_run as f64 * count as f64 * 1e9 / time.max(1) as f64);
            let ceiling = device.ceiling.filter(|_| kind == Kind::Node);
            Kernel {
                label: id,
                name: label.path.as_ref().unwrap_or(&label.name).clone(),
                device: device.name.clone(),
                count,
                time,
                longest,
                bytes_per_second: bytes,
                flops_per_second: flops,
                of_ceiling: ceiling.map(|peak| [bytes / peak.bytes, flops / peak.flops]),
            }
        };
        totals.into_iter().map(kernel).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let end = duration(self.header.end);
        let dropped = self.header.dropped;
        let lost = self.header.lost_runs;
        let warnings = [
            self.header.failure.as_ref().map(|failure| format!("The run did not succeed: {failure}.")),
            (dropped > 0).then(|| {
                format!("The recorder filled at {end} and dropped {dropped} later events, so this covers only the start.")
            }),
            (lost > 0).then(|| format!("The GPU failed, and took with it the node times of {lost} run(s).")),
        ];
        warnings.into_iter().flatten().collect()
    }
}

/// Adds up counts and times by name, in order of first appearance.
fn shares<'a>(spans: impl Iterator<Item = (&'a Label, u64, [u64; 2])>) -> Vec<Share> {
    let mut shares = IndexMap::<_, Share>::new();
    for (label, count, [time, own]) in spans {
        let name = label.op.as_ref().unwrap_or(&label.name);
        let kind = label.kind;
        let share = shares.entry((name, kind)).or_insert_with(|| Share {
            name: name.clone(),
            kind,
            count: 0,
            time: 0,
            own: 0,
        });
        share.count += count;
        (share.time, share.own) = (share.time.saturating_add(time), share.own.saturating_add(own));
    }
    shares.into_values().collect()
}

fn verdict(time: u64, path: &[Share], idle: &[Idle], traits: &[Effort]) -> String {
    let part = |share: &Share| {
        let name = match (share.kind, share.count) {
            (Kind::Node, 2..) => format!("{} runs of {}", share.count, share.name),
            (Kind::Wait, _) => format!("gaps {GAPS}"),
            _ => format!("“{}”", share.name),
        };
        format!("{} to {name}", percent(share.time, time))
    };
    let large =
        path.iter().enumerate().take_while(|(i, share)| *i == 0 || (*i < 3 && share.time >= time / 10));
    let parts: Vec<_> = large.map(|(_, share)| part(share)).collect();
    let mut verdict =
        format!("Of {}, {}.", duration(time), parts.join(", ").replacen(" to ", " went to ", 1));
    let waiter =
        idle.iter().filter_map(|own| Some((own, own.waited_for.as_ref()?))).max_by_key(|own| own.0.peer);
    if let Some((Idle { device, peer, .. }, holder)) = waiter {
        verdict += &format!(
            " {} spent {} of it waiting for {}.",
            short(device),
            percent(*peer, time),
            short(holder)
        );
    }
    for Idle { device, busy, .. } in idle.iter().filter(|device| waiter.is_none() && device.busy < time / 2) {
        verdict += &format!(" {} ran nodes for only {} of it.", short(device), percent(*busy, time));
    }
    if let [slowest, _, ..] = traits {
        let (own, median) = (duration(slowest.time), duration(traits[traits.len() / 2].time));
        verdict +=
            &format!(" The slowest trait, “{}”, took {own}, against a median of {median}.", slowest.name);
    }
    verdict
}
