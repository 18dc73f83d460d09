//! Harrell's C, by sweeps back through time. A pair counts for the product of its weights, and for half if its η are equal.

use rayon::prelude::*;

use crate::{
    linalg::simd::add_scaled,
    model::{Response, RiskSets},
    util::parallel::{self, Sorting},
};

/// The rows that make a period worth sweeping apart from the others, and the most periods.
const GRAIN: usize = 1 << 15;
const MAX_PERIODS: usize = 16;

/// Fenwick's tree of the weight at each rank.
struct Tree(Vec<f64>);

impl Tree {
    /// Each rank's weight is one place further on.
    fn new(mut nodes: Vec<f64>) -> Self {
        for node in 1..nodes.len() {
            let weight = nodes[node];
            nodes
                .get_mut(node + (node & node.wrapping_neg()))
                .into_iter()
                .for_each(|parent| *parent += weight);
        }
        Self(nodes)
    }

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

/// `eta` is that of a row of the response.
pub fn harrell(response: &Response, risk_sets: &RiskSets, eta: impl Fn(usize) -> f64 + Sync) -> f64 {
    let RiskSets { slots, spans, .. } = risk_sets;
    // Only the events' η matter as ranks, which keeps the tree in the cache. Each has an odd rank, with the rows between at even ones.
    let mut levels = parallel::map(&parallel::positions(&response.y, |&event| event > 0.0), |&row| eta(row));
    levels.par_sort_unstable_by(f64::total_cmp);
    levels.dedup();
    let ranks = parallel::tabulate(spans.len(), |row| {
        let eta = eta(row);
        let below = levels.partition_point(|&level| level < eta);
        2 * below as u32 + u32::from(levels.get(below) == Some(&eta))
    });
    // The rows by where their runs end, with events last, and those that leave before the sweep ends by where they start.
    let ranked =
        |row: usize| (ranks[row] as usize, if spans[row].is_empty() { 0.0 } else { response.prior(row) });
    let keys = parallel::tabulate(spans.len(), |row| 2 * spans[row].end + u32::from(response.y[row] > 0.0));
    let (sorting, arriving) = Sorting::new(&keys, 2 * slots.len() + 2);
    let arrivals = sorting.apply(ranked);
    let late = parallel::positions(spans, |span| span.start > 0);
    let (sorting, departing) = Sorting::new(&parallel::map(&late, |&row| spans[row].start), slots.len() + 1);
    let departures = sorting.apply(|place| ranked(late[place]));

    let arrived = |from: usize, to: usize| &arrivals[arriving[from + 2]..arriving[to + 2]];
    let departed = |from: usize, to: usize| &departures[departing[from]..departing[to]];
    let length = slots.len().div_ceil((spans.len() / GRAIN).clamp(1, MAX_PERIODS)).max(1);
    let periods =
        Vec::from_iter((0..slots.len()).step_by(length).map(|first| first..slots.len().min(first + length)));
    // What the next period adds to the weight at each rank, and then what all later ones do.
    let of_next = |period: usize| {
        let mut weights = vec![0.0; 2 * levels.len() + 2];
        if let Some(next) = periods.get(period + 1) {
            arrived(2 * next.start, 2 * next.end)
                .iter()
                .for_each(|&(rank, weight)| weights[rank + 1] += weight);
            departed(next.start, next.end).iter().for_each(|&(rank, weight)| weights[rank + 1] -= weight);
        }
        weights
    };
    let mut at_risk: Vec<_> = (0..periods.len()).into_par_iter().map(of_next).collect();
    for period in (1..periods.len()).rev() {
        let (earlier, later) = at_risk.split_at_mut(period);
        add_scaled(&mut earlier[period - 1], 1.0, &later[0]);
    }

    let sweep = |(period, weights): (std::ops::Range<usize>, Vec<f64>)| {
        let (mut tree, mut concordant, mut pairs) = (Tree::new(weights), 0.0, 0.0);
        for slot in period.rev() {
            let [censored, events] = [0, 1].map(|key| arrived(2 * slot + key, 2 * slot + key + 1));
            censored.iter().for_each(|&(rank, weight)| tree.add(rank, weight));
            for &(rank, weight) in events {
                concordant += weight * tree.below(rank).midpoint(tree.below(rank + 1));
                pairs += weight * tree.below(tree.0.len() - 1);
            }
            events.iter().for_each(|&(rank, weight)| tree.add(rank, weight));
            departed(slot, slot + 1).iter().for_each(|&(rank, weight)| tree.add(rank, -weight));
        }
        (concordant, pairs)
    };
    let (concordant, pairs): (Vec<f64>, Vec<f64>) = (periods, at_risk).into_par_iter().map(sweep).unzip();
    concordant.iter().sum::<f64>() / pairs.iter().sum::<f64>()
}
