//! What a recorder has kept, and the room that is left.

use std::time::Duration;

use cpu_time::ProcessTime;
use indexmap::IndexSet;

use super::{
    Breakdown, Device, Effort, Header, Kind, Label, Lane, Outline, Sample, Span, Trace, file::FORMAT, short,
};

/// The system counts a thread's time only every few milliseconds, so a shorter look says little.
const CORES_NANOSECONDS: u64 = 20_000_000;

/// A recorder's contents.
#[derive(Default)]
pub(crate) struct Log {
    pub spans: Vec<Span>,
    pub lost_runs: u64,
    pub(super) efforts: Vec<Effort>,
    pub(super) breakdown: Option<Breakdown>,
    /// The strands and the batches that have begun.
    pub(super) strands: u32,
    pub(super) batches: usize,
    /// The events that there is still room for.
    room: usize,
    /// The part of `room` that waits may take. A long run's would otherwise leave none for its nodes, which come later.
    pub(super) room_for_waits: usize,
    dropped: u64,
    /// The time of the earliest event that was dropped.
    filled_at: Option<u64>,
    samples: Vec<Sample>,
    labels: IndexSet<Label>,
    lanes: IndexSet<Lane>,
    graphs: IndexSet<Outline>,
    devices: Vec<DeviceState>,
    /// The bands that callers have open, each after its strand.
    pub(super) bands: Vec<(u32, u32)>,
    /// When the process's CPU time was last read, and what it was.
    cores: (u64, Duration),
}

#[derive(Default)]
struct DeviceState {
    name: String,
    held: usize,
    /// What to add to its clock to get the recorder's.
    offset: Option<i64>,
}

impl Log {
    pub(super) fn with_room(events: usize) -> Self {
        let host = DeviceState { name: "cpu".into(), ..DeviceState::default() };
        let cores = (0, ProcessTime::now().as_duration());
        Self { room: events, room_for_waits: events / 4, devices: vec![host], cores, ..Self::default() }
    }

    /// A copy of it, whose lanes are still to be arranged.
    pub(super) fn trace(&self, now: u64) -> Trace {
        let devices = self.devices.iter().map(|state| Device { name: state.name.clone(), ceiling: None });
        let header = Header {
            format: FORMAT,
            end: self.filled_at.unwrap_or(now),
            dropped: self.dropped,
            lost_runs: self.lost_runs,
            devices: devices.collect(),
            lanes: self.lanes.iter().cloned().collect(),
            labels: self.labels.iter().cloned().collect(),
            graphs: self.graphs.iter().cloned().collect(),
            efforts: self.efforts.clone(),
            breakdown: self.breakdown.clone(),
            ..Header::default()
        };
        Trace { header, spans: self.spans.clone(), samples: self.samples.clone() }
    }

    /// The number of events that there is still room for.
    pub fn room(&self) -> usize {
        if self.filled_at.is_some() { 0 } else { self.room }
    }

    pub fn name_cpu(&mut self, name: String) {
        self.devices[0].name = name;
    }

    /// The index of the device of this name. Engines that share a recorder may each give the CPU other threads.
    pub fn device(&mut self, name: String) -> u32 {
        let known = self.devices.iter().position(|device| short(&device.name) == short(&name));
        known.unwrap_or_else(|| {
            self.devices.push(DeviceState { name, ..DeviceState::default() });
            self.devices.len() - 1
        }) as u32
    }

    /// The offset of a device's clock, given that it lies between these bounds. The upper one is the
    /// tighter, and the last estimate is kept while it still fits, which follows any drift.
    pub fn clock_offset(&mut self, device: u32, min: i64, max: i64) -> i64 {
        let offset = &mut self.devices[device as usize].offset;
        *offset.insert(offset.unwrap_or(max).max(min).min(max))
    }

    pub(super) fn change_memory(&mut self, device: u32, time: u64, change: impl FnOnce(usize) -> usize) {
        let held = &mut self.devices[device as usize].held;
        *held = change(*held);
        let bytes = *held as f64;
        self.count(Label { device, ..Label::new(Kind::Memory, "memory") }, time, bytes, None);
    }

    pub fn label(&mut self, label: Label) -> u32 {
        self.labels.insert_full(label).0 as u32
    }

    pub fn lane(&mut self, lane: Lane) -> u32 {
        self.lanes.insert_full(lane).0 as u32
    }

    /// The lane and the label of the marks of this name.
    pub fn marks(&mut self, name: &str) -> (u32, u32) {
        (self.lane(Lane { device: None, name: name.into() }), self.label(Label::new(Kind::Mark, name)))
    }

    /// A new graph takes as much room as one run of each of its tasks.
    pub fn graph(&mut self, outline: Outline) {
        let tasks = outline.tasks.len();
        if self.graphs.insert(outline) {
            self.room = self.room.saturating_sub(tasks);
        }
    }

    /// Adds a span, and returns its index unless it was dropped.
    pub fn add(&mut self, span: Span) -> Option<u32> {
        self.take_room(span.start).then(|| {
            self.spans.push(span);
            self.spans.len() as u32 - 1
        })
    }

    pub fn sample(&mut self, sample: Sample) {
        if sample.value.is_finite() && self.take_room(sample.time) {
            self.samples.push(sample);
        }
    }

    /// Counts dropped events. Nothing after `time` is kept, so that a trace is whole up to its end.
    pub fn drop_events(&mut self, events: u64, time: u64) {
        self.dropped += events;
        self.filled_at = Some(self.filled_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Samples the busy cores over the time up to `now`, if that is long enough.
    pub fn count_cores(&mut self, now: u64) {
        let (since, before) = self.cores;
        if now > since + CORES_NANOSECONDS && self.room() > 0 {
            self.cores = (now, ProcessTime::now().as_duration());
            let busy = self.cores.1.saturating_sub(before).as_nanos() as f64 / (now - since) as f64;
            self.count(Label::new(Kind::Cores, "busy cores"), since, (10.0 * busy).round() / 10.0, None);
        }
    }

    pub(super) fn count(&mut self, label: Label, time: u64, value: f64, within: Option<u32>) {
        let label = if self.room() > 0 { self.label(label) } else { 0 };
        self.sample(Sample { label, time, value, within });
    }

    pub(super) fn take_room(&mut self, time: u64) -> bool {
        let left = self.room.checked_sub(1).filter(|_| self.filled_at.is_none_or(|filled| time < filled));
        match left {
            Some(left) => self.room = left,
            None => self.drop_events(1, time),
        }
        left.is_some()
    }

    /// The innermost open band of a strand, or else of none. Two of one name are concurrent loops, and then nothing tells which.
    pub(super) fn band(&self, strand: u32) -> Option<u32> {
        let mut open = self.bands_of(0).chain(self.bands_of(strand).filter(|_| strand > 0));
        let last = open.next_back()?;
        let label = |id: u32| self.spans[id as usize].label;
        open.all(|other| label(other) != label(last)).then_some(last)
    }

    /// The band whose curves a strand now adds to.
    pub(super) fn outermost_band(&self, strand: u32) -> Option<u32> {
        self.bands_of(strand).next().filter(|_| strand > 0)
    }

    fn bands_of(&self, strand: u32) -> impl DoubleEndedIterator<Item = u32> {
        self.bands.iter().filter(move |band| band.0 == strand).map(|band| band.1)
    }
}
