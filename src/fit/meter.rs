//! Shares a batch's time among its fits, for a trace.

use std::time::{Duration, Instant};

use super::solve::Slot;
use crate::{Report, trace::Effort};

pub struct Meter {
    /// By place, what its fit has taken in this batch.
    pub efforts: Vec<Effort>,
    /// By place, its fit's steps, restarts and refits when they were last read.
    counts: Vec<[usize; 3]>,
    /// When time was last charged, and how much had by then gone into preparing programs.
    since: Instant,
    setup: Duration,
}

impl Meter {
    pub fn start(slots: &[Slot], report: &Report) -> Self {
        Self {
            efforts: vec![Effort::default(); slots.len()],
            counts: slots.iter().map(|slot| counts(slot).unwrap_or_default()).collect(),
            since: Instant::now(),
            setup: report.starting + report.uploading,
        }
    }

    /// Charges the time since the last call to the fits at some places, by their steps. Programs are prepared for later
    /// batches too, so that is left out.
    pub fn charge(&mut self, slots: &[Slot], places: &[usize], report: &Report) {
        let setup = report.starting + report.uploading;
        let time = self.since.elapsed().saturating_sub(setup.saturating_sub(self.setup));
        (self.since, self.setup) = (Instant::now(), setup);
        let rises = Vec::from_iter(places.iter().map(|&place| {
            let before = self.counts[place];
            self.counts[place] = counts(&slots[place]).unwrap_or(before);
            [0, 1, 2].map(|j| (self.counts[place][j] - before[j]) as u32)
        }));
        // Even a search that takes no step is evaluated once.
        let evaluations: u32 = rises.iter().map(|[steps, ..]| steps + 1).sum();
        for (&place, [steps, restarts, refits]) in places.iter().zip(rises) {
            let time = (time * (steps + 1) / evaluations).as_nanos() as u64;
            self.efforts[place].add(&Effort { time, steps, restarts, refits, ..Effort::default() });
        }
    }
}

fn counts(slot: &Slot) -> Option<[usize; 3]> {
    if let Slot::Going(fitting) = slot {
        Some([fitting.steps, fitting.restarts, fitting.refits])
    } else {
        None
    }
}
