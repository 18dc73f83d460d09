//! What is inferred from a Cox fit beyond its coefficients, from the outputs of `graphs/cox-report.toml`.

mod concordance;
mod proportional;
mod robust;

pub use concordance::Sweep;
use faer::{Mat, MatRef};
use ndarray::Array1;
pub use proportional::{Drift, Periods, ProportionalHazards};
pub use robust::{RowScores, expected_events, score_variance};
use serde::{Deserialize, Serialize};

use super::posterior::Posterior;
use crate::{
    Inputs,
    model::{Outcome, RiskSets, Slot},
    util::reals,
};

/// The most times at which a model keeps its risk sets' mean covariates, unless it has so many strata.
const MAX_MARKS: usize = 400;

/// What a Cox fit reports beside its terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Survival {
    /// The rows that end in an event.
    pub events: usize,
    /// The number of strata.
    pub strata: usize,
    /// Harrell's C: how often an event has a higher η than another row of its stratum that is then at risk.
    #[serde(with = "reals")]
    pub concordance: f64,
    /// A test for each term but random effects, and last one of them all, whose label is `GLOBAL`.
    pub proportional_hazards: Vec<ProportionalHazards>,
}

/// What a report needs of the rows that does not depend on β, and so can be found while a GPU searches.
pub struct Timeline {
    periods: Periods,
    /// Σ wx over the events, under each row of the periods' weights.
    event_sums: Mat<f64>,
    sweep: Sweep,
}

impl Timeline {
    pub fn new(outcome: &Outcome, risk_sets: &RiskSets, periods: Periods) -> Self {
        let (event_sums, sweep) = rayon::join(
            || periods.event_sums(outcome, risk_sets),
            || Sweep::new(outcome.response(), risk_sets, |row| outcome.place(row)),
        );
        Self { periods, event_sums, sweep }
    }
}

/// A timeline, and the outputs of the same names. The matrices' columns are the design's.
pub struct RiskSums<'a> {
    pub timeline: &'a Timeline,
    pub eta: &'a [f64],
    pub shift: f64,
    pub hazards: &'a [f64],
    pub variances: &'a [f64],
    pub running: MatRef<'a, f64>,
    pub means: MatRef<'a, f64>,
    pub timed: [MatRef<'a, f64>; 2],
}

/// The graph's inputs that follow from the risk sets.
pub fn report_inputs(slots: &[Slot], periods: &Periods) -> Inputs {
    Inputs::new()
        .with("times", periods.weights.row(0))
        .with("periods", periods.weights.view())
        .with("strata", Array1::from_shape_fn(slots.len(), |slot| u8::from(RiskSets::is_first(slots, slot))))
        .with("marks", Array1::from_iter(marks(slots).into_iter().map(|slot| slot as i64)))
}

/// The last slots of some times, among which is each stratum's last. They are closest at the start, where few events are averaged.
pub fn marks(slots: &[Slot]) -> Vec<usize> {
    let ends = Vec::from_iter((0..slots.len()).filter(|&slot| slots[slot].terms < 2));
    let strata = || ends.chunk_by(|&a, &b| slots[a].stratum == slots[b].stratum);
    if ends.len() <= MAX_MARKS {
        return ends;
    }
    let quota = (MAX_MARKS / strata().count()).max(1);
    let spread = |ends: &[usize]| {
        Vec::from_iter((1..=quota).map(|k| ends[(ends.len() * k * k).div_ceil(quota * quota) - 1]))
    };
    let mut marks = Vec::from_iter(strata().flat_map(spread));
    marks.dedup();
    marks
}

impl Survival {
    /// It also gives each term's effect in some periods.
    pub(crate) fn new(posterior: &Posterior, risk_sets: &RiskSets, sums: &RiskSums) -> (Self, Vec<Drift>) {
        let (concordance, (proportional_hazards, drifts)) =
            rayon::join(|| sums.timeline.sweep.concordance(sums.eta), || proportional::test(posterior, sums));
        let events = posterior.mode.outcome.response().events as usize;
        (Self { events, strata: risk_sets.ends.len(), concordance, proportional_hazards }, drifts)
    }
}
