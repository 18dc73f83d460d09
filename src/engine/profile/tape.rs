//! One run's stamps. They reach the recorder when the tape is dropped, so however the run ends.

use std::sync::Arc;

use tokio::sync::OwnedRwLockReadGuard;

use super::script::{Script, Setting, Stamp};
use crate::trace::{Band, Kind, Label, Lane, PROGRAMS, Recorder};

/// What the runs of a program are recorded with.
#[derive(Clone)]
pub(in crate::engine) struct Traced {
    pub recorder: Recorder,
    pub script: Arc<Script>,
}

/// What a run's watched buffers hold.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Values {
    Whole,
    /// Sums over only some of the rows, which no curve should show.
    Partial,
}

pub(in crate::engine) struct Tape {
    pub recorder: Recorder,
    script: Arc<Script>,
    /// The most stamps that are worth keeping.
    room: usize,
    /// How the run ended, unless it ended well.
    pub failure: Option<&'static str>,
    stamps: Vec<Stamp>,
    dropped: u64,
    values: Values,
    band: Band,
    curves: Option<u32>,
    _in_flight: Option<OwnedRwLockReadGuard<()>>,
}

/// A band in the lane that every preparation and run shares. A split run names its `devices`.
pub(in crate::engine) fn program_band(
    recorder: &Recorder,
    doing: &str,
    graph: &str,
    devices: &[String],
) -> Band {
    let devices = devices.iter().map(|name| recorder.device(name)).collect();
    recorder.open(|| {
        let label = Label { devices, ..Label::new(Kind::Band, format!("{doing} {graph}")) };
        (Lane { device: None, name: PROGRAMS.into() }, label)
    })
}

impl Tape {
    /// Starts a tape, if the run is traced. The run must go straight to a worker, since a trace now waits for it.
    pub async fn begin(traced: Option<&Traced>, values: Values) -> Option<Self> {
        let Traced { recorder, script } = traced?;
        let _in_flight = recorder.begin_run().await;
        let band = program_band(recorder, "run", &script.graph, &[]);
        let curves = recorder.outermost_band();
        let recorder = recorder.clone();
        let script = script.clone();
        let room = traced?.room();
        let failure = Some("run failed");
        let stamps = Vec::new();
        Some(Self { recorder, script, room, failure, stamps, dropped: 0, values, band, curves, _in_flight })
    }

    /// Stamps the entry to a block, or the end of one of its tasks. `largest` gives that element of a buffer.
    pub fn stamp(&mut self, block: usize, task: Option<usize>, issued: u64, largest: impl Fn(usize) -> f64) {
        let site = self.script.site(block, task);
        let time = self.recorder.now();
        let watched = &self.script.sites[site].watched;
        for nth in 0..watched.len().max(1) {
            if self.stamps.len() < self.room {
                let value = watched.get(nth).map_or(0.0, |watched| largest(watched.0));
                self.stamps.push(Stamp { site: site as u32, nth: nth as u16, took: 0, time, issued, value });
            } else {
                self.dropped += 1;
            }
        }
    }

    /// Takes a GPU's stamps, which were all made between the two `host` times. The last was made at `last`,
    /// by the GPU's clock, and may be among those `dropped`.
    pub fn adopt(&mut self, mut stamps: Vec<Stamp>, dropped: u64, last: u64, host: [u64; 2]) {
        let first = stamps.first().map_or(last, |stamp| stamp.time);
        let [min, max] = [(host[0], first), (host[1], last)].map(|(host, gpu)| host.wrapping_sub(gpu) as i64);
        let offset = self.recorder.log().map_or(0, |mut log| log.clock_offset(self.script.device, min, max));
        stamps.iter_mut().for_each(|stamp| stamp.time = stamp.time.saturating_add_signed(offset));
        (self.stamps, self.dropped) = (stamps, dropped);
    }
}

impl Traced {
    /// The stamps that a run should make room for. Some leave no event, so this is more than the recorder's.
    pub fn room(&self) -> usize {
        self.recorder.log().map_or(0, |log| log.room().saturating_mul(2)).min(self.script.max_stamps)
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        if let Some(mut log) = self.recorder.log() {
            let thread = log.lane(Lane { device: Some(self.script.device), ..Lane::of_this_thread() });
            let setting = Setting { run: self.band.1, thread, curves: self.curves, values: self.values };
            self.script.replay(&self.stamps, setting, &mut log);
            if self.dropped > 0 {
                log.drop_events(
                    self.dropped,
                    self.stamps.last().map_or(self.recorder.now(), |last| last.time),
                );
            }
        }
        self.failure.iter().for_each(|failure| self.recorder.mark(failure));
    }
}
