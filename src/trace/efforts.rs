//! What each of many traits took, batch by batch.

use std::{cmp::Reverse, ops::Range};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Band, Recorder, Trace};

/// What one of many traits took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effort {
    /// The trait.
    pub name: String,
    /// Its part of its batches' time. The traits of a run share that in proportion to their steps in it.
    pub time: u64,
    /// Its Newton steps in log λ, with those of any restarts.
    pub steps: u32,
    /// Its searches from other starts.
    pub restarts: u32,
    /// Its fits without a term, for a likelihood ratio.
    pub refits: u32,
    /// How it ended, unless it is unfinished.
    pub outcome: Option<String>,
    /// Whether it ended with no fit, or with one that has not converged. One that was skipped has not failed.
    pub has_failed: bool,
    /// The band of its last batch.
    pub(crate) batch: Option<u32>,
}

/// A batch's band, and its traits' places in the log.
pub(crate) struct Batch(Recorder, Band, Range<usize>);

impl Recorder {
    /// Starts the band of a batch of traits. They are named at once, so that an interrupted trace has them.
    pub(crate) fn batch<'a>(&self, names: impl Iterator<Item = &'a str>) -> Batch {
        let number = self.log().map_or(0, |mut log| {
            log.batches += 1;
            log.batches
        });
        let band = self.band("batch", number);
        let places = self.add_efforts(names.map(|name| Effort {
            name: name.into(),
            batch: band.1,
            ..Effort::default()
        }));
        Batch(self.clone(), band, places)
    }

    pub(crate) fn add_efforts(&self, efforts: impl IntoIterator<Item = Effort>) -> Range<usize> {
        let Some(mut log) = self.log() else { return 0..0 };
        let (first, now) = (log.efforts.len(), self.now());
        for effort in efforts {
            if log.take_room(now) {
                log.efforts.push(effort);
            }
        }
        first..log.efforts.len()
    }
}

impl Batch {
    /// Ends it, with what each of its traits took.
    pub fn end(self, efforts: impl Iterator<Item = Effort>) {
        let Self(recorder, band, places) = self;
        if let Some(mut log) = recorder.log() {
            for (kept, effort) in log.efforts[places].iter_mut().zip(efforts) {
                *kept = Effort { name: std::mem::take(&mut kept.name), batch: band.1, ..effort };
            }
        }
    }
}

impl Effort {
    /// Adds what the same trait took later.
    pub(crate) fn add(&mut self, later: &Self) {
        self.time = self.time.saturating_add(later.time);
        self.steps = self.steps.saturating_add(later.steps);
        self.restarts = self.restarts.saturating_add(later.restarts);
        self.refits = self.refits.saturating_add(later.refits);
        (self.outcome, self.has_failed, self.batch) = (later.outcome.clone(), later.has_failed, later.batch);
    }
}

/// Each trait's total over its batches, the slowest first.
pub(super) fn totals(trace: &Trace) -> Vec<Effort> {
    let mut totals = IndexMap::<&str, Effort>::new();
    for effort in &trace.header.efforts {
        totals.entry(&effort.name).and_modify(|total| total.add(effort)).or_insert_with(|| effort.clone());
    }
    totals.sort_by_key(|_, total| Reverse(total.time));
    totals.into_values().collect()
}
