//! Where the time went: recording a timeline, analysing it, and its file formats.
//!
//! Give a [`Recorder`] to an engine, and [`Engine::trace`](crate::Engine::trace) returns the [`Trace`] so
//! far. Every time is in nanoseconds since the recorder was made. A trace holds names, shapes, times and
//! counters, and no value of any row.

// A trace's parts refer to each other by index. Those that are hidden are public only for the command and the tests.

mod analysis;
mod bands;
mod chrome;
mod compare;
mod critical;
mod crossings;
mod efforts;
mod failure;
mod file;
mod idle;
mod lanes;
mod log;
mod page;
mod recorder;
mod text;

pub use analysis::{Analysis, Kernel, Share};
pub use crossings::Crossing;
pub use efforts::Effort;
pub use failure::Failure;
#[doc(hidden)]
pub use file::Format;
pub use idle::Idle;
pub(crate) use log::Log;
pub(crate) use recorder::Held;
pub use recorder::{Band, Recorder, Work};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
pub(crate) use text::duration;

/// The lane of every preparation and run.
pub(crate) const PROGRAMS: &str = "programs";

/// All that a [`Recorder`] has kept, to be [analysed](Self::analyse) or [written](Self::write).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// What is true of the whole trace.
    pub header: Header,
    /// The spans. Each comes after those that it depends on, and after the band that it is within.
    #[doc(hidden)]
    pub spans: Vec<Span>,
    /// The counters' samples, in order of time.
    #[doc(hidden)]
    pub samples: Vec<Sample>,
}

/// All of a [`Trace`] but its spans and samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// The version of the file format.
    format: u32,
    /// What was traced, such as a command line. It is yours to set.
    pub title: String,
    /// Why the traced work failed, if it did. It is yours to set.
    pub failure: Option<String>,
    /// When the trace was taken or, if it has dropped events, when the recorder filled.
    pub end: u64,
    /// The events that came after the recorder had filled.
    pub dropped: u64,
    /// The runs whose nodes are missing, because their GPU failed.
    pub(crate) lost_runs: u64,
    /// The CPU, and then each GPU and each further logical device.
    pub(crate) devices: Vec<Device>,
    /// The lanes, in the order in which they are drawn.
    pub(crate) lanes: Vec<Lane>,
    /// What spans, samples and tasks stand for.
    #[doc(hidden)]
    pub labels: Vec<Label>,
    /// Each plan that was prepared.
    #[doc(hidden)]
    pub graphs: Vec<Outline>,
    /// What each trait took in each of its batches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) efforts: Vec<Effort>,
    /// The last time that a node broke down. The work may have got over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) breakdown: Option<Breakdown>,
}

/// A node that failed, or a `retry` that gave up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Breakdown {
    pub path: String,
    pub problem: String,
    /// When it was found, which may be at the end of its run.
    pub time: u64,
}

/// A CPU or a GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Device {
    /// Its name, as in reports.
    pub name: String,
    /// Its peak rates, unless they could not be measured.
    pub ceiling: Option<Ceiling>,
}

/// The most that a device was measured to do in a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ceiling {
    /// Floating-point operations, in a large matrix product.
    pub flops: f64,
    /// Bytes, in reading a large matrix.
    pub bytes: f64,
}

/// A row of the timeline, in which no two spans overlap.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Lane {
    /// Its device. Bands and marks belong to none.
    pub device: Option<u32>,
    /// A stream, a thread or a band. Spans that overlap there have further lanes of the same name.
    pub name: String,
}

/// What all the spans of one node, or of one piece of host work, have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Label {
    /// What it is called.
    pub name: String,
    /// For a task of a plan, its path, which ends in `name`.
    pub path: Option<String>,
    /// What sort of thing it is.
    pub kind: Kind,
    /// For a node, its op. Spans that have one are added up under it.
    pub op: Option<String>,
    /// The device that does the work, or that is waited for.
    pub device: u32,
    /// For a copy, its source and its destination. For a split run, all the devices that take part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<u32>,
    /// The floating-point operations in one span, by the op's own count.
    pub flops: u64,
    /// The bytes that one span reads and writes, or copies.
    pub bytes: u64,
    /// Facts to show, such as shapes and buffers.
    pub details: Vec<(String, String)>,
}

/// What a part of a trace stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// One run of an op, with all of its kernels.
    Node,
    /// A copy to or from a GPU.
    Transfer,
    /// Compiling kernels, or loading them.
    Compile,
    /// Starting, measuring or stopping a device.
    StartUp,
    /// The host waiting for a GPU.
    Wait,
    /// Any other work of the host's.
    Host,
    /// An iteration, or a program's preparation or run.
    Band,
    /// An instant, such as a step halving.
    Mark,
    /// A loop or a branch of a graph.
    Region,
    /// A number whose samples show how a fit converges.
    Counter,
    /// The bytes that the engine holds on a device.
    Memory,
    /// The number of cores that the process keeps busy.
    Cores,
}

/// A stretch of time in one lane. It is stored as an array, since there are so many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
#[non_exhaustive]
#[doc(hidden)]
pub struct Span {
    /// Where it is drawn.
    pub lane: u32,
    /// What it is.
    pub label: u32,
    /// When it began.
    pub start: u64,
    /// When it ended. For a mark, that is when it began.
    pub end: u64,
    /// For an iteration, its number.
    pub number: Option<u32>,
    /// The innermost band that it belongs to.
    pub within: Option<u32>,
    /// The spans whose results it needed.
    pub after: SmallVec<[u32; 4]>,
}

type Packed = (u32, u32, u64, u64, Option<u32>, Option<u32>, Vec<u32>);

/// A counter's value from one time on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Sample {
    /// The counter.
    pub label: u32,
    /// When it took the value.
    pub time: u64,
    /// The value, which is always finite.
    pub value: f64,
    /// In a [strand](crate::Engine::strand), the outermost band of that. Each has a curve of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<u32>,
}

/// A plan, as much as is needed to draw it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Outline {
    /// The graph's name.
    pub name: String,
    /// Where it was placed.
    pub device: u32,
    /// The reason for its placement.
    pub reason: String,
    /// The tasks. Each comes after its region, and after those that it depends on.
    pub tasks: Vec<Task>,
}

/// A node, a copy or a region of an [`Outline`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Task {
    /// What it is.
    pub label: u32,
    /// Its stream.
    pub stream: u32,
    /// The region that it is in.
    pub within: Option<u32>,
    /// The tasks of its region that it depends on directly.
    pub after: Vec<u32>,
}

impl Trace {
    /// What a span stands for.
    #[doc(hidden)]
    pub fn label(&self, span: &Span) -> &Label {
        &self.header.labels[span.label as usize]
    }

    /// A span's name, with any number.
    fn name(&self, span: &Span) -> String {
        let name = &self.label(span).name;
        span.number.map_or(name.clone(), |number| format!("{name} {number}"))
    }
}

impl Device {
    pub fn is_gpu(&self) -> bool {
        !self.name.starts_with("cpu")
    }

    /// The name of the card or the CPU that it is a logical device of.
    pub fn hardware(&self) -> String {
        match self.name.split_once('#') {
            Some((kind, rest)) => kind.to_owned() + rest.trim_start_matches(|c: char| c.is_ascii_digit()),
            None => self.name.clone(),
        }
    }
}

/// A device's name without its model.
pub(crate) fn short(device: &str) -> &str {
    device.split(" (").next().unwrap_or_default()
}

impl Label {
    /// A label for the CPU, with no cost.
    pub(crate) fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            path: None,
            kind,
            op: None,
            device: 0,
            devices: Vec::new(),
            flops: 0,
            bytes: 0,
            details: Vec::new(),
        }
    }
}

impl Span {
    /// Its length in nanoseconds.
    pub fn time(&self) -> u64 {
        self.end - self.start
    }
}

impl From<Span> for Packed {
    fn from(span: Span) -> Self {
        (span.lane, span.label, span.start, span.time(), span.number, span.within, span.after.into_vec())
    }
}

impl From<Packed> for Span {
    fn from((lane, label, start, time, number, within, after): Packed) -> Self {
        Self { lane, label, start, end: start.saturating_add(time), number, within, after: after.into() }
    }
}
