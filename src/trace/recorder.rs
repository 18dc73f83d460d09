//! Collects events from every thread and device, up to a limit.

use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use cpu_time::ProcessTime;
use indexmap::IndexSet;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::{Device, Header, Kind, Label, Lane, Outline, Sample, Span, Trace, file::FORMAT};

/// The system counts a thread's time only every few milliseconds, so a shorter look says little.
const CORES_NANOSECONDS: u64 = 20_000_000;

/// Records what an engine does, with any bands, marks and counters of yours. Clones share it.
///
/// The default one is off: its methods do nothing, so they can stay in your code.
///
/// ```
/// use fitgraph::{Engine, GpuMode, Inputs, graph::{Graph, Step}, trace::Recorder};
///
/// # #[tokio::main] async fn main() -> fitgraph::Result<()> {
/// let engine = Engine::builder(GpuMode::Off).recorder(Recorder::new()).build()?;
/// let graph = Graph::new("clear").output("out", "f64[9]").step(Step::op("fill").writes(["to = out"]));
/// for epoch in 1..=3 {
///     let _band = engine.recorder().band("epoch", epoch);
///     engine.run(&graph, Inputs::new()).await?;
/// }
/// assert_eq!(engine.trace().await.analyse().kernels[0].count, 3);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Recorder(Option<Arc<Shared>>);

struct Shared {
    epoch: Instant,
    log: Mutex<Log>,
    /// A run hands in its nodes when it ends, and holds this for reading until then.
    runs: Arc<RwLock<()>>,
}

/// A recorder's contents.
#[derive(Default)]
pub(crate) struct Log {
    pub spans: Vec<Span>,
    pub lost_runs: u64,
    /// The events that there is still room for.
    room: usize,
    /// The part of `room` that waits may take. A long run's would otherwise leave none for its nodes, which come later.
    room_for_waits: usize,
    dropped: u64,
    /// The time of the earliest event that was dropped.
    filled_at: Option<u64>,
    samples: Vec<Sample>,
    labels: IndexSet<Label>,
    lanes: IndexSet<Lane>,
    graphs: IndexSet<Outline>,
    devices: Vec<DeviceState>,
    /// The bands that callers have open.
    bands: Vec<u32>,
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

/// A band of the timeline, which ends when this is dropped.
#[must_use = "the band ends when this is dropped"]
pub struct Band(Recorder, pub(crate) Option<u32>);

/// Work on this thread, which ends when this is dropped. It should not be held across an `await`.
#[must_use = "the work ends when this is dropped"]
pub struct Work(#[expect(dead_code, reason = "it is only dropped")] Band, PhantomData<*const ()>);

/// Memory that counts towards a device's total until this is dropped.
#[derive(Default)]
pub(crate) struct Held(Recorder, u32, usize);

impl Recorder {
    /// Starts the clock. It keeps the first 250,000 events, which take about 15 MB.
    pub fn new() -> Self {
        Self::with_limit(250_000)
    }

    /// Starts the clock. It keeps this many spans and samples, and counts those that come later.
    pub fn with_limit(events: usize) -> Self {
        let host = DeviceState { name: "cpu".into(), ..DeviceState::default() };
        let cores = (0, ProcessTime::now().as_duration());
        let log = Mutex::new(Log {
            room: events,
            room_for_waits: events / 4,
            devices: vec![host],
            cores,
            ..Log::default()
        });
        Self(Some(Arc::new(Shared { epoch: Instant::now(), log, runs: Arc::default() })))
    }

    /// Starts an iteration of a loop of yours, such as `band("REML", 3)`. Each name has its own lane.
    pub fn band(&self, name: &str, number: usize) -> Band {
        let band = self.open(|| (Lane { device: None, name: name.into() }, Label::new(Kind::Band, name)));
        if let (Some(mut log), Some(id)) = (self.log(), band.1) {
            log.spans[id as usize].number = number.try_into().ok();
            log.bands.push(id);
        }
        band
    }

    /// Starts a piece of host work, in this thread's lane.
    pub fn work(&self, name: &str) -> Work {
        self.on_thread(|| Label::new(Kind::Host, name))
    }

    /// Marks this instant.
    pub fn mark(&self, name: &str) {
        let Some(mut log) = self.log() else { return };
        let now = self.now();
        if log.room() == 0 {
            return log.drop_events(1, now);
        }
        let (lane, label) = log.marks(name);
        let within = log.band();
        log.add(Span { lane, label, start: now, end: now, within, ..Span::default() });
    }

    /// Adds a point to a convergence curve. One that is not finite is left out.
    pub fn count(&self, name: &str, value: f64) {
        self.log().iter_mut().for_each(|log| log.count(Label::new(Kind::Counter, name), self.now(), value));
    }

    pub(crate) fn log(&self) -> Option<MutexGuard<'_, Log>> {
        self.0.as_ref().map(|shared| shared.log.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn now(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.epoch.elapsed().as_nanos() as u64)
    }

    pub(crate) fn on_thread(&self, label: impl FnOnce() -> Label) -> Work {
        Work(self.open(|| (Lane::of_this_thread(), label())), PhantomData)
    }

    /// Starts a span. It is logged at once, so that a trace taken before it ends still has it.
    pub(crate) fn open(&self, describe: impl FnOnce() -> (Lane, Label)) -> Band {
        let Some(mut log) = self.log() else { return Band(Self(None), None) };
        let start = self.now();
        log.count_cores(start);
        let described = (log.room() > 0).then(describe);
        let Some((lane, label)) =
            described.filter(|(_, label)| label.kind != Kind::Wait || log.room_for_waits > 0)
        else {
            log.drop_events(1, start);
            return Band(Self(None), None);
        };
        log.room_for_waits -= usize::from(label.kind == Kind::Wait);
        let lane = log.lane(lane);
        let label = log.label(label);
        let within = log.band();
        Band(self.clone(), log.add(Span { lane, label, start, end: u64::MAX, within, ..Span::default() }))
    }

    pub(crate) fn hold(&self, device: u32, bytes: usize) -> Held {
        self.change_memory(device, |held| held + bytes);
        Held(self.clone(), device, bytes)
    }

    fn change_memory(&self, device: u32, change: impl FnOnce(usize) -> usize) {
        let Some(mut log) = self.log() else { return };
        let held = change(log.devices[device as usize].held);
        log.devices[device as usize].held = held;
        log.count(Label { device, ..Label::new(Kind::Memory, "memory") }, self.now(), held as f64);
    }

    /// Holds back [`runs_have_ended`](Self::runs_have_ended) until the guard is dropped.
    pub(crate) async fn begin_run(&self) -> Option<OwnedRwLockReadGuard<()>> {
        Some(self.0.as_ref()?.runs.clone().read_owned().await)
    }

    pub(crate) async fn runs_have_ended(&self) {
        if let Some(shared) = &self.0 {
            drop(shared.runs.write().await);
        }
    }

    /// Copies what has been recorded, at once. Unlike [`Engine::trace`](crate::Engine::trace), it lacks the nodes of
    /// runs in flight, and the devices' ceilings.
    pub fn trace(&self) -> Trace {
        let mut trace = Trace::default();
        trace.header.format = FORMAT;
        if let Some(log) = self.log() {
            let devices = log.devices.iter().map(|state| Device { name: state.name.clone(), ceiling: None });
            trace.header = Header {
                end: log.filled_at.unwrap_or(self.now()),
                dropped: log.dropped,
                lost_runs: log.lost_runs,
                devices: devices.collect(),
                lanes: log.lanes.iter().cloned().collect(),
                labels: log.labels.iter().cloned().collect(),
                graphs: log.graphs.iter().cloned().collect(),
                ..trace.header
            };
            (trace.spans, trace.samples) = (log.spans.clone(), log.samples.clone());
        }
        trace.arranged()
    }
}

impl Log {
    /// The number of events that there is still room for.
    pub fn room(&self) -> usize {
        if self.filled_at.is_some() { 0 } else { self.room }
    }

    pub fn name_cpu(&mut self, name: String) {
        self.devices[0].name = name;
    }

    pub fn gpu(&mut self, name: String) -> u32 {
        let known = self.devices.iter().position(|device| device.name == name);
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

    pub fn sample(&mut self, label: u32, time: u64, value: f64) {
        if value.is_finite() && self.take_room(time) {
            self.samples.push(Sample { label, time, value });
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
            self.count(Label::new(Kind::Cores, "busy cores"), since, (10.0 * busy).round() / 10.0);
        }
    }

    fn count(&mut self, label: Label, time: u64, value: f64) {
        let label = if self.room() > 0 { self.label(label) } else { 0 };
        self.sample(label, time, value);
    }

    fn take_room(&mut self, time: u64) -> bool {
        let left = self.room.checked_sub(1).filter(|_| self.filled_at.is_none_or(|filled| time < filled));
        match left {
            Some(left) => self.room = left,
            None => self.drop_events(1, time),
        }
        left.is_some()
    }

    /// The innermost open band. Two of one name are concurrent loops, and then nothing tells which.
    fn band(&self) -> Option<u32> {
        let (&last, others) = self.bands.split_last()?;
        let label = |id: u32| self.spans[id as usize].label;
        others.iter().all(|&other| label(other) != label(last)).then_some(last)
    }
}

impl Lane {
    pub(crate) fn of_this_thread() -> Self {
        let thread = thread::current();
        let name = thread.name().map_or_else(|| format!("{:?}", thread.id()), Into::into);
        Self {
            device: Some(0),
            name: name.replace("fitgraph-cuda-", "driver of cuda:").replace("fitgraph-", "worker "),
        }
    }
}

impl Drop for Band {
    fn drop(&mut self) {
        if let (Some(mut log), Some(id)) = (self.0.log(), self.1) {
            let now = self.0.now();
            log.spans[id as usize].end = now;
            log.bands.retain(|&open| open != id);
            log.count_cores(now);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.change_memory(self.1, |held| held - self.2);
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Recorder(on)" } else { "Recorder(off)" })
    }
}
