//! Σ uuᵀ over the scores of clusters of rows, which is the middle of a robust covariance.

use std::ops::Range;

use faer::{Col, ColRef, Mat, MatRef};

use super::scores::Scores;
use crate::{
    Family,
    likelihood::MIN_WEIGHT,
    model::Outcome,
    util::parallel::{self, Sorting},
};

/// The clusters whose scores are held at a time.
const BLOCK: usize = 512;

/// In the design's own columns, for each predictor. `add` adds a row's score to its cluster's. With no clusters, each row is one.
pub fn over_clusters(outcome: &Outcome, add: impl Fn(usize, &mut [f64]) + Sync) -> Mat<f64> {
    let (response, design) = (outcome.response(), &outcome.terms().design);
    let width = outcome.terms().map.nrows();
    let (rows, starts) = match &response.clusters {
        Some(clusters) => {
            let (sorting, starts) = Sorting::new(&clusters.places, clusters.count);
            (sorting.apply(|row| row), starts)
        }
        None => (Vec::from_iter(0..response.y.len()), Vec::from_iter(0..=response.y.len())),
    };
    let of_block = |clusters: Range<usize>| {
        let (mut scores, mut floors) = (vec![0.0; clusters.len() * width], vec![0.0; design.columns()]);
        for (cluster, score) in clusters.clone().zip(scores.chunks_mut(width)) {
            for &row in &rows[starts[cluster]..starts[cluster + 1]] {
                add(row, score);
                if response.family.support().has_edge() {
                    design.each_in_row(outcome.place(row), |j, x| floors[j] += MIN_WEIGHT * x * x);
                }
            }
        }
        let scores = MatRef::from_row_major_slice(&scores, clusters.len(), width);
        let mut sum = scores.transpose() * scores;
        // A separated row has no score, and its coefficients must keep their huge variance.
        (0..width).zip(floors.iter().cycle()).for_each(|(j, floor)| sum[(j, j)] += floor);
        sum
    };
    parallel::reduce(0..starts.len() - 1, BLOCK, &of_block, &|a, b| a + b)
}

/// For a family whose rows are independent, at some coefficients of the design's columns. The outcome must be unpacked.
pub fn score_variance(outcome: &Outcome, family: &Family, local: &Col<f64>) -> Mat<f64> {
    let (response, design) = (outcome.response(), &outcome.terms().design);
    let eta = |a: usize| {
        parallel::tabulate(response.y.len(), |row| predictor(outcome, local.as_ref(), a, outcome.place(row)))
    };
    let scores = Scores::of(response, family, &Vec::from_iter((0..family.predictors()).map(eta))).scores;
    let sum = over_clusters(outcome, |row, sums| {
        for (sums, scores) in sums.chunks_mut(design.columns()).zip(&scores) {
            design.each_in_row(outcome.place(row), |j, x| sums[j] += scores[row] * x);
        }
    });
    sum * response
        .clusters
        .as_ref()
        .map_or(1.0, |clusters| clusters.count as f64 / (clusters.count - 1) as f64)
}

/// One predictor in one row of the design, with its offset but without any random effects outside the design.
fn predictor(outcome: &Outcome, local: ColRef<f64>, a: usize, place: usize) -> f64 {
    let design = &outcome.terms().design;
    let first = a * design.columns();
    let mut eta = outcome.model.response.offsets[a].as_ref().map_or(0.0, |offset| offset[place]);
    design.each_in_row(place, |j, x| eta += x * local[first + j]);
    eta
}
