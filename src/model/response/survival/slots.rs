//! The event times of each stratum as slots, and the run of those in which each row is at risk.

use std::ops::Range;

use rayon::prelude::*;

use super::{FollowUp, Index};
use crate::{
    likelihood::Ties,
    model::{Response, Term},
    util::parallel,
};

#[derive(Debug)]
pub(crate) struct RiskSets {
    /// By stratum, and then by time.
    pub slots: Vec<Slot>,
    /// For each row of the response. An event is in the last slot of its row's.
    pub spans: Vec<Range<u32>>,
    pub strata: Term,
    /// Each stratum's last time.
    pub ends: Vec<f64>,
    pub index: Index,
}

/// An event time in one stratum. Under Efron's method, one with ties is followed by a second, which lacks the tied rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub stratum: u32,
    pub time: f64,
    /// The terms that it has in the partial likelihood, and their total weight. A second slot has none.
    pub terms: i32,
    pub mass: f64,
    /// One less the Kaplan-Meier estimate of all rows together, just before its time.
    pub progress: f64,
}

impl RiskSets {
    pub(super) fn new(
        response: &Response,
        follow_up: FollowUp,
        place: &(dyn Fn(usize) -> usize + Sync),
        count: usize,
    ) -> Self {
        let FollowUp { entries, exits, resolution, strata, places } = follow_up;
        let stratum = |row: usize| places.get(row).copied().unwrap_or(0);
        let events = parallel::positions(&response.y, |&event| event > 0.0);
        let mut times = parallel::map(&events, |&row| exits[row]);
        times.par_sort_unstable_by(f64::total_cmp);
        times = Vec::from_iter(times.chunk_by(|a, b| b - a <= resolution).map(|tied| tied[0]));

        // How many of the times each row has passed at its entry and at its exit.
        let passed = |time: f64| times.partition_point(|&event| event <= time + resolution) as u32;
        let passed = parallel::tabulate(exits.len(), |row| {
            [entries.as_ref().map_or(0, |entries| passed(entries[row])), passed(exits[row])]
        });
        let progress = kaplan_meier(times.len(), &passed, &events);

        let mut keyed = parallel::map(&events, |&row| (stratum(row), passed[row][1] - 1, row));
        keyed.par_sort_unstable();
        let (mut slots, mut keys) = (Vec::new(), Vec::new());
        for tied in keyed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (stratum, time, _) = tied[0];
            let terms =
                if response.family.description().ties == Some(Ties::Efron) { tied.len() as i32 } else { 1 };
            let mass = tied.iter().map(|event| response.prior(event.2)).sum();
            let slot =
                Slot { stratum, time: times[time as usize], terms, mass, progress: progress[time as usize] };
            slots.extend([slot].into_iter().chain((terms > 1).then_some(Slot {
                terms: 0,
                mass: 0.0,
                ..slot
            })));
            keys.resize(slots.len(), (stratum, time));
        }
        let span = |row: usize| {
            let [start, end] =
                passed[row].map(|time| keys.partition_point(|&key| key < (stratum(row), time)));
            let end = end - usize::from(response.y[row] > 0.0 && slots[end - 1].terms == 0);
            start as u32..end as u32
        };
        let spans: Vec<_> =
            (0..exits.len()).into_par_iter().with_min_len(parallel::GRAIN).map(span).collect();
        let mut ends = vec![f64::MIN; strata.cells.len()];
        exits.iter().enumerate().for_each(|(row, &exit)| {
            let end = &mut ends[stratum(row) as usize];
            *end = end.max(exit + resolution);
        });
        Self { index: Index::new(&slots, &spans, place, count), slots, spans, strata, ends }
    }

    /// Whether a slot is the first of its stratum.
    pub fn is_first(slots: &[Slot], slot: usize) -> bool {
        slot == 0 || slots[slot - 1].stratum != slots[slot].stratum
    }
}

/// One less the estimate just before each of some times.
fn kaplan_meier(times: usize, passed: &[[u32; 2]], events: &[usize]) -> Vec<f64> {
    let (mut arrivals, mut deaths) = (vec![0.0; times + 1], vec![0.0; times + 1]);
    for &[entry, exit] in passed {
        arrivals[entry as usize] += 1.0;
        arrivals[exit as usize] -= 1.0;
    }
    events.iter().for_each(|&row| deaths[passed[row][1] as usize - 1] += 1.0);
    let (mut at_risk, mut survival) = (0.0, 1.0);
    let before = |time: usize| {
        let progress = 1.0 - survival;
        at_risk += arrivals[time];
        survival *= 1.0 - deaths[time] / at_risk;
        progress
    };
    (0..times).map(before).collect()
}
