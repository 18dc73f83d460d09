//! `rank_normal()`, which takes a column to the normal quantiles of its ranks.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::stats::quantiles;

/// The most values that a saved model keeps of a column. Between those it is out by under 0.01, and usually by far less.
const MAX_SAVED: usize = 2000;

/// Some values in order, with their scores. Any other value is interpolated, or takes the score of the nearer end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Polyline {
    pub values: Vec<f64>,
    pub scores: Vec<f64>,
}

impl Polyline {
    /// Blom's scores, Φ⁻¹((rank − 3/8) / (n + 1/4)), in which ties share their mean rank.
    pub fn of_normal_scores(sorted: &[f64]) -> Self {
        let count = sorted.len() as f64;
        let mut below = 0.0;
        let ranks = sorted.chunk_by(|a, b| a == b).map(|tied| {
            below += tied.len() as f64;
            (tied[0], below - 0.5 * (tied.len() - 1) as f64)
        });
        let (values, ranks): (Vec<_>, Vec<_>) = ranks.unzip();
        let scores =
            ranks.par_iter().map(|rank| quantiles::normal((rank - 0.375) / (count + 0.25))).collect();
        Self { values, scores }
    }

    /// Leaves no more scores than a model saves.
    pub fn thin(&mut self) {
        let Self { values, scores } = &*self;
        if values.len() <= MAX_SAVED {
            return;
        }
        // Both ends of each of some even steps in the score, so that a tie of many rows keeps its own.
        let step = |i: usize| {
            ((scores[i] - scores[0]) / (scores[scores.len() - 1] - scores[0]) * (MAX_SAVED / 2 - 1) as f64)
                as usize
        };
        let is_kept = |&i: &usize| i == 0 || i + 1 == values.len() || step(i - 1) != step(i + 1);
        (self.values, self.scores) =
            (0..values.len()).filter(is_kept).map(|i| (values[i], scores[i])).unzip();
    }

    /// Whether it can be evaluated. One from a file may not.
    pub fn is_sound(&self) -> bool {
        self.values.len() == self.scores.len() && self.values.is_sorted_by(|a, b| a < b)
    }

    pub fn at(&self, value: f64) -> f64 {
        let Self { values, scores } = self;
        match values.partition_point(|&known| known < value) {
            _ if !value.is_finite() || values.is_empty() => f64::NAN,
            0 => scores[0],
            above if above == values.len() => scores[above - 1],
            above => {
                let share = (values[above] - value) / (values[above] - values[above - 1]);
                scores[above] - share * (scores[above] - scores[above - 1])
            }
        }
    }
}
