//! Harrell's C, by sweeps back through time. A pair counts for the product of its weights, and for half if its η are equal.

use std::ops::Range;

use rayon::prelude::*;

use crate::{
    linalg::simd::add_scaled,
    model::{Response, RiskSets},
    util::parallel::{self, Sorting},
};

/// The rows that make a period worth sweeping apart from the others, and the most periods.
const GRAIN: usize = 1 << 16;
const MAX_PERIODS: usize = 16;

/// The children of each node of a [`Tree`]. Most rows are only added, which takes a step for each level.
const FAN: usize = 32;

/// The weight at each rank, and then in each run of [`FAN`] of the level before, up to the total.
struct Tree(Vec<Vec<f64>>);

impl Tree {
    fn new(weights: Vec<f64>) -> Self {
        let above = |level: &Vec<f64>| {
            (level.len() > 1).then(|| level.chunks(FAN).map(|run| run.iter().sum()).collect())
        };
        Self(std::iter::successors(Some(weights), above).collect())
    }

    fn add(&mut self, mut rank: usize, weight: f64) {
        for level in &mut self.0 {
            level[rank] += weight;
            rank /= FAN;
        }
    }

    /// The weight below a rank, with half of that at it.
    fn below(&self, mut rank: usize) -> f64 {
        let mut sum = self.0[0][rank] / 2.0;
        for level in &self.0 {
            sum += level[rank - rank % FAN..rank].iter().sum::<f64>();
            rank /= FAN;
        }
        sum
    }

    fn total(&self) -> f64 {
        self.0[self.0.len() - 1][0]
    }
}

/// A row's place among the η, and its weight.
type Member = (usize, f64);

/// The order in which a sweep meets the rows, which does not depend on η.
pub struct Sweep {
    slots: usize,
    /// By where their runs end, with events last.
    arrivals: (Vec<Member>, Vec<usize>),
    /// Those that leave before the sweep ends, by where their runs start.
    departures: (Vec<Member>, Vec<usize>),
    events: Vec<usize>,
}

impl Sweep {
    /// `place` takes a row of the response to its η.
    pub fn new(response: &Response, risk_sets: &RiskSets, place: impl Fn(usize) -> usize + Sync) -> Self {
        let RiskSets { slots, spans, .. } = risk_sets;
        let member = |row: usize| (place(row), if spans[row].is_empty() { 0.0 } else { response.prior(row) });
        let keys =
            parallel::tabulate(spans.len(), |row| 2 * spans[row].end + u32::from(response.y[row] > 0.0));
        let (sorting, arriving) = Sorting::new(&keys, 2 * slots.len() + 2);
        let arrivals = (sorting.apply(member), arriving);
        let late = parallel::positions(spans, |span| span.start > 0);
        let (sorting, departing) =
            Sorting::new(&parallel::map(&late, |&row| spans[row].start), slots.len() + 1);
        let departures = (sorting.apply(|own| member(late[own])), departing);
        let events =
            parallel::map(&parallel::positions(&response.y, |&event| event > 0.0), |&row| place(row));
        Self { slots: slots.len(), arrivals, departures, events }
    }

    /// Each slot has two keys: for the rows that are censored in it, and for its events.
    fn arrived(&self, keys: Range<usize>) -> &[Member] {
        let (members, starts) = &self.arrivals;
        &members[starts[keys.start + 2]..starts[keys.end + 2]]
    }

    fn departed(&self, slots: Range<usize>) -> &[Member] {
        let (members, starts) = &self.departures;
        &members[starts[slots.start]..starts[slots.end]]
    }

    pub fn concordance(&self, eta: &[f64]) -> f64 {
        // Only the events' η matter as ranks, which keeps the tree in the cache. Each has an odd rank, with the rows between at even ones.
        let mut levels = parallel::sorted(&parallel::map(&self.events, |&place| eta[place]));
        parallel::dedup(&mut levels);
        let (_, ranks) = parallel::locate(&levels, eta, |passed, eta| {
            2 * passed as u32 - u32::from(passed > 0 && levels[passed - 1] == eta)
        });
        let rank = |place: usize| ranks[place] as usize;

        let length = self.slots.div_ceil((self.arrivals.0.len() / GRAIN).clamp(1, MAX_PERIODS)).max(1);
        let periods = Vec::from_iter(
            (0..self.slots).step_by(length).map(|first| first..self.slots.min(first + length)),
        );
        // What the next period adds to the weight at each rank, and then what all later ones do.
        let of_next = |period: usize| {
            let mut weights = vec![0.0; 2 * levels.len() + 1];
            if let Some(next) = periods.get(period + 1) {
                let arrived = self.arrived(2 * next.start..2 * next.end);
                arrived.iter().for_each(|&(place, weight)| weights[rank(place)] += weight);
                self.departed(next.clone())
                    .iter()
                    .for_each(|&(place, weight)| weights[rank(place)] -= weight);
            }
            weights
        };
        let mut at_risk: Vec<_> = (0..periods.len()).into_par_iter().map(of_next).collect();
        for period in (1..periods.len()).rev() {
            let (earlier, later) = at_risk.split_at_mut(period);
            add_scaled(&mut earlier[period - 1], 1.0, &later[0]);
        }

        let sweep = |(period, weights): (Range<usize>, Vec<f64>)| {
            let (mut tree, mut concordant, mut pairs) = (Tree::new(weights), 0.0, 0.0);
            for slot in period.rev() {
                let [censored, events] = [2 * slot, 2 * slot + 1].map(|key| self.arrived(key..key + 1));
                censored.iter().for_each(|&(place, weight)| tree.add(rank(place), weight));
                for &(place, weight) in events {
                    concordant += weight * tree.below(rank(place));
                    pairs += weight * tree.total();
                }
                events.iter().for_each(|&(place, weight)| tree.add(rank(place), weight));
                self.departed(slot..slot + 1)
                    .iter()
                    .for_each(|&(place, weight)| tree.add(rank(place), -weight));
            }
            (concordant, pairs)
        };
        let (concordant, pairs): (Vec<f64>, Vec<f64>) = (periods, at_risk).into_par_iter().map(sweep).unzip();
        concordant.iter().sum::<f64>() / pairs.iter().sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_gives_the_running_sums() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [1, 2, FAN, FAN + 1, FAN * FAN, 3 * FAN * FAN + 5] {
            let mut weights = Vec::from_iter((0..count).map(|_| f64::from(rng.u8(..))));
            let mut tree = Tree::new(weights.clone());
            for _ in 0..50 {
                let (rank, weight) = (rng.usize(..count), f64::from(rng.i8(..)));
                weights[rank] += weight;
                tree.add(rank, weight);
            }
            let mut below = 0.0;
            for (rank, weight) in weights.into_iter().enumerate() {
                assert_eq!(tree.below(rank), below + weight / 2.0);
                below += weight;
            }
            assert_eq!(tree.total(), below);
        }
    }
}
