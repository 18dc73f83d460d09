//! Each row's score in a Cox model, for Lin and Wei's robust covariance, and the events that it was expected to have.

use faer::Mat;

use super::RiskSums;
use crate::{
    inference::robust::over_clusters,
    linalg::simd::add_scaled,
    model::{Outcome, RiskSets},
    ops::support::of,
    util::parallel,
};

/// The outputs of `graphs/cox-scores.toml`.
pub struct RowScores<'a> {
    pub expected: &'a [f64],
    pub risks: &'a [f64],
    pub means: &'a [f64],
    pub table: &'a [f64],
}

/// In the design's own columns.
pub fn score_variance(outcome: &Outcome, risk_sets: &RiskSets, parts: &RowScores) -> Mat<f64> {
    let (response, design) = (outcome.response(), &outcome.terms().design);
    let q = design.columns();
    over_clusters(outcome, |row, score| {
        let (place, event) = (outcome.place(row), response.prior(row) * response.y[row]);
        design.each_in_row(place, |j, x| score[j] += (event - parts.expected[place]) * x);
        risk_sets
            .index
            .bins_of(place)
            .for_each(|bin| add_scaled(score, parts.risks[place], of(parts.table, bin, q)));
        if event > 0.0 {
            let first = risk_sets.spans[row].end as usize - 1;
            let slot = risk_sets.slots[first];
            (first..first + slot.terms.min(2) as usize)
                .for_each(|own| add_scaled(score, -event / slot.mass, of(parts.means, own, q)));
        }
    })
}

/// The cumulative hazard of each row of the response, over its time at risk.
pub fn expected_events(outcome: &Outcome, risk_sets: &RiskSets, sums: &RiskSums) -> Vec<f64> {
    // Each stratum starts afresh, since another's hazards may dwarf its own.
    let mut totals = Vec::<[f64; 2]>::new();
    for (slot, step) in sums.hazards.iter().enumerate() {
        let before = if RiskSets::is_first(&risk_sets.slots, slot) { 0.0 } else { totals[slot - 1][1] };
        totals.push([before, before + step]);
    }
    parallel::tabulate(risk_sets.spans.len(), |row| match &risk_sets.spans[row] {
        span if span.is_empty() => 0.0,
        span => {
            (totals[span.end as usize - 1][1] - totals[span.start as usize][0])
                * sums.eta[outcome.place(row)].exp()
        }
    })
}
