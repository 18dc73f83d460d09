//! A plan as a recorder sees it, and how a run's stamps become spans.
//!
//! An executor leaves one stamp as it enters a block, and one as each task ends. A task starts when the
//! last of those before it has ended, so timing a node on a GPU takes one more launch, and not two.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::tape::Values;
use crate::{
    graph::{Access, Trips},
    plan::{Plan, Target, Task, Work, predecessors},
    trace::{self, Kind, Label, Lane, Log, Outline, Sample, Span},
};

/// A span keeps this many of its dependencies, the latest, so that its size is bounded.
const MAX_DEPENDENCIES: usize = 8;

/// `struct Stamp` in `stamp.cu` has the same layout.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(in crate::engine) struct Stamp {
    pub site: u32,
    /// A node that writes several watched buffers leaves a stamp for each. The first marks its end.
    pub nth: u16,
    /// How long the stamp itself took, which is no part of the next task.
    pub took: u16,
    pub time: u64,
    /// If the host starts tasks one by one, when it started this one.
    pub issued: u64,
    /// The largest element of the watched buffer.
    pub value: f64,
}

pub(in crate::engine) struct Script {
    pub graph: String,
    pub device: u32,
    /// By block, with the top level last, the site of its entry. Those of its tasks follow.
    entries: Vec<usize>,
    pub sites: Vec<Site>,
    /// The most stamps that a run can leave.
    pub max_stamps: usize,
}

/// A block's entry, or a task.
#[derive(Default)]
pub(in crate::engine) struct Site {
    /// The site of its block's entry.
    entry: usize,
    /// For a task, the sites that it depends on, and the sites that its stream makes it follow.
    after: Vec<usize>,
    follows: Vec<usize>,
    /// Each watched buffer that it writes, with its counter's label.
    pub watched: Vec<(usize, u32)>,
    event: Event,
}

#[derive(Default)]
enum Event {
    #[default]
    Start,
    /// Its lane is that of its stream or, on the CPU, that of the run's thread.
    Work {
        label: u32,
        lane: Option<u32>,
    },
    /// For a loop, the lane and the label of its trips, and whether they are marks.
    Enter {
        region: usize,
        ends: Vec<usize>,
        trips: Option<(u32, u32, bool)>,
    },
    Leave,
}

/// Where in a trace one run belongs.
pub(super) struct Setting {
    /// Its band.
    pub run: Option<u32>,
    /// The lane of any nodes that have no stream.
    pub thread: u32,
    /// The band whose curves it adds to.
    pub curves: Option<u32>,
    pub values: Values,
}

/// The last pass through a site.
#[derive(Clone, Default)]
struct Visit {
    /// When whatever follows could start.
    time: u64,
    /// The spans that whatever depends on this site then depends on.
    results: SmallVec<[u32; 4]>,
    /// For an entry, the band of its trip.
    band: Option<u32>,
    /// For a region that is under way, its trips and the entry of the last.
    trips: (u32, Option<usize>),
}

impl Script {
    pub fn new(plan: &Plan, device: u32, log: &mut Log) -> Self {
        let graph = plan.name.clone();
        let entries = vec![0; plan.blocks.len() + 1];
        let mut script = Self { graph, device, entries, sites: Vec::new(), max_stamps: 0 };
        let mut tasks = Vec::new();
        script.max_stamps = script.add(plan, log, &mut tasks, (plan.blocks.len(), &plan.body), None);
        log.graph(Outline { name: plan.name.clone(), device, reason: plan.placement.reason.clone(), tasks });
        script
    }

    /// The site of a block's entry or, given its position, of one of its tasks.
    pub fn site(&self, block: usize, task: Option<usize>) -> usize {
        self.entries[block] + task.map_or(0, |position| 1 + position)
    }

    /// Adds a block's sites, and its tasks to the outline. Returns the most stamps of one entry to it.
    fn add(
        &mut self,
        plan: &Plan,
        log: &mut Log,
        outline: &mut Vec<trace::Task>,
        (id, tasks): (usize, &[Task]),
        within: Option<u32>,
    ) -> usize {
        let entry = self.sites.len();
        let first = outline.len();
        let device = self.device;
        self.entries[id] = entry;
        self.sites.push(Site { entry, ..Site::default() });
        // As in a CUDA graph, regions take turns.
        let mut region = None;
        for (i, (task, before)) in tasks.iter().zip(predecessors(tasks)).enumerate() {
            let label = log.label(Label { device, ..describe(plan, &task.work, device) });
            let after = task.after.iter().map(|earlier| (first + earlier) as u32).collect();
            outline.push(trace::Task { label, stream: task.stream as u32, within, after });
            let is_region = task.work.blocks().next().is_some();
            let stream = || Lane { device: Some(device), name: format!("stream {}", task.stream) };
            let lane = (plan.target != Target::Cpu).then(|| log.lane(stream()));
            let before = before.chain(if is_region { region.replace(i) } else { None });
            self.sites.push(Site {
                entry,
                after: task.after.iter().map(|earlier| entry + 1 + earlier).collect(),
                follows: before.map(|earlier| entry + 1 + earlier).chain([entry]).collect(),
                watched: watched(plan, &task.work, log),
                event: if is_region { Event::Leave } else { Event::Work { label, lane } },
            });
        }

        let mut stamps = 1usize;
        for (i, task) in tasks.iter().enumerate() {
            stamps = stamps.saturating_add(self.sites[entry + 1 + i].watched.len().max(1));
            let (cap, trips) = match &task.work {
                Work::While { cap, trips: Trips::Bands(name), .. } => {
                    let lane = log.lane(Lane { device: None, name: name.clone() });
                    (*cap, Some((lane, log.label(Label::new(Kind::Band, name)), false)))
                }
                Work::While { cap, trips: Trips::Marks(name), .. } => {
                    let (lane, label) = log.marks(name);
                    (*cap, Some((lane, label, true)))
                }
                _ => (1, None),
            };
            for block in task.work.blocks() {
                let inner = self.add(plan, log, outline, (block.id, &block.tasks), Some((first + i) as u32));
                stamps = stamps.saturating_add(inner.saturating_mul(cap as usize));
                let inner = self.entries[block.id];
                let mut is_end = vec![true; block.tasks.len()];
                block.tasks.iter().flat_map(|task| &task.after).for_each(|&earlier| is_end[earlier] = false);
                let ends = (inner + 1..).zip(is_end).filter_map(|(site, is_end)| is_end.then_some(site));
                self.sites[inner].event = Event::Enter { region: entry + 1 + i, ends: ends.collect(), trips };
            }
        }
        stamps
    }

    /// Logs a run, whose stamps are in an order that its dependencies allow.
    pub(super) fn replay(
        &self,
        stamps: &[Stamp],
        Setting { run, thread, curves, values }: Setting,
        log: &mut Log,
    ) {
        let mut visits = vec![Visit::default(); self.sites.len()];
        for &Stamp { site: id, nth, took, time, issued, value } in stamps {
            let id = id as usize;
            let site = &self.sites[id];
            if let (Some(&(_, label)), Values::Whole) = (site.watched.get(nth as usize), values) {
                log.sample(Sample { label, time, value, within: curves });
            }
            let mut band = visits[site.entry].band;
            let results = match &site.event {
                _ if nth > 0 => continue,
                Event::Start => {
                    band = run;
                    SmallVec::new()
                }
                &Event::Work { label, lane } => {
                    let ready =
                        site.follows.iter().map(|&earlier| visits[earlier].time).fold(issued, u64::max);
                    let lane = lane.unwrap_or(thread);
                    let start = ready.min(time);
                    let after = self.needs(id, &visits);
                    let span = Span { lane, label, start, end: time, number: None, within: band, after };
                    log.add(span).into_iter().collect()
                }
                &Event::Enter { region, trips, .. } => {
                    let results = self.needs(region, &visits);
                    let number = visits[region].trips.0 + 1;
                    (visits[region].trips, band) =
                        ((number, Some(id)), visits[self.sites[region].entry].band);
                    match trips {
                        Some((lane, label, are_marks)) if !are_marks || number > 1 => {
                            let start = time;
                            let number = Some(number - u32::from(are_marks));
                            let span = Span {
                                lane,
                                label,
                                start,
                                end: time,
                                number,
                                within: band,
                                ..Span::default()
                            };
                            band = log.add(span).filter(|_| !are_marks).or(band);
                        }
                        _ => {}
                    }
                    results
                }
                Event::Leave => self.needs(id, &visits),
            };
            visits[id] = Visit { time: time + u64::from(took), results, band, trips: (0, None) };
            // A trip lasts as long as anything in it.
            while let Some(trip) = band.filter(|_| band != run) {
                let trip = &mut log.spans[trip as usize];
                (trip.end, band) = (trip.end.max(time), trip.within);
            }
        }
    }

    /// The spans that a task depends on. Once a region is under way, those are the ends of its last trip.
    fn needs(&self, task: usize, visits: &[Visit]) -> SmallVec<[u32; 4]> {
        let (sites, entry) = match visits[task].trips.1.map(|entry| (entry, &self.sites[entry].event)) {
            Some((entry, Event::Enter { ends, .. })) => (ends, entry),
            _ => (&self.sites[task].after, self.sites[task].entry),
        };
        let sites = sites.iter().copied().chain(sites.is_empty().then_some(entry));
        let mut spans: SmallVec<[u32; 4]> =
            sites.flat_map(|site| visits[site].results.iter().copied()).collect();
        spans.sort_unstable();
        spans.dedup();
        SmallVec::from_slice(&spans[spans.len().saturating_sub(MAX_DEPENDENCIES)..])
    }
}

fn watched(plan: &Plan, work: &Work, log: &mut Log) -> Vec<(usize, u32)> {
    let &Work::Node(node) = work else { return Vec::new() };
    let written = plan.nodes[node].ports.iter().filter(|port| port.1 != Access::Read);
    let named = written.filter_map(|&(.., id)| Some((id, plan.buffers[id].counter.as_ref()?)));
    named.map(|(id, name)| (id, log.label(Label::new(Kind::Counter, name)))).collect()
}

fn describe(plan: &Plan, work: &Work, device: u32) -> Label {
    let detail =
        |key: &str, items: Vec<String>| (!items.is_empty()).then(|| (key.to_owned(), items.join("\n")));
    let buffer = |id: usize| {
        let buffer = &plan.buffers[id];
        format!("{}: {}", plan.short_name(&buffer.name), buffer.layout)
    };
    let step =
        |kind, path: &str| Label { path: Some(path.into()), ..Label::new(kind, plan.short_name(path)) };
    let region = |block: usize, action: String| Label {
        details: vec![("Runs".into(), action)],
        ..step(Kind::Region, &plan.blocks[block])
    };
    match work {
        &Work::Node(node) => {
            let node = &plan.nodes[node];
            let ports = |reads: bool| {
                let ports = node.ports.iter().filter(|port| (port.1 == Access::Read) == reads);
                ports.map(|port| buffer(port.2)).collect()
            };
            let kernels = node.launches.iter().map(|launch| launch.entry.into()).collect();
            let details = [
                detail("Placed", Vec::from_iter(node.reason.clone())),
                detail("Kernels", kernels),
                detail("Reads", ports(true)),
                detail("Writes", ports(false)),
            ];
            Label {
                op: Some(node.op_name.to_string()),
                flops: (node.cost.dense_flops + node.cost.scattered_flops) as u64,
                bytes: node.cost.bytes as u64,
                details: details.into_iter().flatten().collect(),
                ..step(Kind::Node, &node.path)
            }
        }
        Work::Copy { to_device, buffers, bytes } => {
            let (verb, group) = if *to_device { ("upload", "inputs") } else { ("download", "results") };
            let what = if let [only] = buffers[..] { &plan.buffers[only].name } else { group };
            let name = format!("{verb} {what}");
            let details = detail("Buffers", buffers.iter().map(|&id| buffer(id)).collect());
            Label {
                path: Some(format!("{}/{name}", plan.name)),
                bytes: *bytes as u64,
                devices: if *to_device { vec![0, device] } else { vec![device, 0] },
                details: Vec::from_iter(details),
                ..Label::new(Kind::Transfer, name)
            }
        }
        Work::If { body, .. } => region(body.id, "if its flag is set".into()),
        Work::While { body, cap, .. } => region(body.id, format!("at most {cap} times")),
    }
}
