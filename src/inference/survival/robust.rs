//! Σ uuᵀ over the scores of clusters of rows, which is the middle of Lin and Wei's robust covariance.

use std::ops::Range;

use faer::{Mat, MatRef};

use crate::{
    likelihood::MIN_WEIGHT,
    linalg::simd::add_scaled,
    model::{Outcome, RiskSets},
    ops::support::of,
    util::parallel::{self, Sorting},
};

/// The clusters whose scores are held at a time.
const BLOCK: usize = 512;

/// The outputs of `graphs/cox-scores.toml`.
pub struct RowScores<'a> {
    pub expected: &'a [f64],
    pub risks: &'a [f64],
    pub means: &'a [f64],
    pub table: &'a [f64],
}

/// In the design's own columns. With no clusters, each row is one.
pub fn score_variance(outcome: &Outcome, risk_sets: &RiskSets, parts: &RowScores) -> Mat<f64> {
    let (response, design) = (outcome.response(), &outcome.terms().design);
    let q = design.columns();
    let (rows, starts) = match &response.clusters {
        Some(clusters) => {
            let (sorting, starts) = Sorting::new(&clusters.places, clusters.count);
            (sorting.apply(|row| row), starts)
        }
        None => (Vec::from_iter(0..response.y.len()), Vec::from_iter(0..=response.y.len())),
    };
    let of_block = |clusters: Range<usize>| {
        let (mut scores, mut floors) = (vec![0.0; clusters.len() * q], vec![0.0; q]);
        for (cluster, score) in clusters.clone().zip(scores.chunks_mut(q)) {
            for &row in &rows[starts[cluster]..starts[cluster + 1]] {
                let (place, event) = (outcome.place(row), response.prior(row) * response.y[row]);
                design.each_in_row(place, |j, x| {
                    score[j] += (event - parts.expected[place]) * x;
                    floors[j] += MIN_WEIGHT * x * x;
                });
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
            }
        }
        let scores = MatRef::from_row_major_slice(&scores, clusters.len(), q);
        let mut sum = scores.transpose() * scores;
        // A separated row has no score, and its coefficients must keep their huge variance.
        floors.into_iter().enumerate().for_each(|(j, floor)| sum[(j, j)] += floor);
        sum
    };
    parallel::reduce(0..starts.len() - 1, BLOCK, &of_block, &|a, b| a + b)
}
