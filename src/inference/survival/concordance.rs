//! Harrell's C, by one sweep back through time. A pair counts for the product of its weights, and for half if its η are equal.

use rayon::prelude::*;

use crate::{
    model::{Outcome, RiskSets},
    util::parallel::{self, Sorting},
};

/// Fenwick's tree of the weight at each rank.
struct Tree(Vec<f64>);

impl Tree {
    fn add(&mut self, rank: usize, weight: f64) {
        let mut node = rank + 1;
        while node < self.0.len() {
            self.0[node] += weight;
            node += node & node.wrapping_neg();
        }
    }

    fn below(&self, rank: usize) -> f64 {
        std::iter::successors(Some(rank), |&node| (node > 0).then(|| node & (node - 1)))
            .map(|node| self.0[node])
            .sum()
    }
}

/// `eta` is in the rows of the design.
pub fn harrell(outcome: &Outcome, risk_sets: &RiskSets, eta: &[f64]) -> f64 {
    let RiskSets { slots, spans, .. } = risk_sets;
    let response = outcome.response();
    let eta = |row: usize| eta[outcome.place(row)];
    // Only the events' η matter as ranks, which keeps the tree in the cache. Each has an odd rank, with the rows between at even ones.
    let mut levels = parallel::map(&parallel::positions(&response.y, |&event| event > 0.0), |&row| eta(row));
    levels.par_sort_unstable_by(f64::total_cmp);
    levels.dedup();
    let ranks = parallel::tabulate(spans.len(), |row| {
        let below = levels.partition_point(|&level| level < eta(row));
        2 * below + usize::from(levels.get(below) == Some(&eta(row)))
    });
    // The rows by where their runs end, with events last, and then by where they start.
    let [(arrivals, arriving), (departures, departing)] = [true, false].map(|is_end| {
        let key = |row: usize| {
            if is_end { 2 * spans[row].end + u32::from(response.y[row] > 0.0) } else { spans[row].start }
        };
        let (sorting, starts) = Sorting::new(&parallel::tabulate(spans.len(), key), 2 * slots.len() + 2);
        (
            sorting.apply(|row| (ranks[row], if spans[row].is_empty() { 0.0 } else { response.prior(row) })),
            starts,
        )
    });
    let mut tree = Tree(vec![0.0; 2 * levels.len() + 2]);
    let [mut concordant, mut pairs] = [0.0; 2];
    for slot in (0..slots.len()).rev() {
        let [censored, events] =
            [2, 3].map(|key| &arrivals[arriving[2 * slot + key]..arriving[2 * slot + key + 1]]);
        censored.iter().for_each(|&(rank, weight)| tree.add(rank, weight));
        for &(rank, weight) in events {
            concordant += weight * tree.below(rank).midpoint(tree.below(rank + 1));
            pairs += weight * tree.below(tree.0.len() - 1);
        }
        events.iter().for_each(|&(rank, weight)| tree.add(rank, weight));
        let leaving = &departures[departing[slot]..departing[slot + 1]];
        leaving.iter().filter(|_| slot > 0).for_each(|&(rank, weight)| tree.add(rank, -weight));
    }
    concordant / pairs
}
