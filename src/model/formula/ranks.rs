//! `rank_normal()`, which takes a column to the normal quantiles of its ranks.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::stats::quantiles;

/// The most values that a saved model keeps of a column. Between those it is out by under 0.01, and usually by far less.
pub const MAX_SAVED: usize = 2000;

/// Some values in order, with their scores. Any other value is interpolated, or takes the score of the nearer end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NormalScores {
    /// The call that it is for.
    pub call: String,
    values: Vec<f64>,
    scores: Vec<f64>,
}

impl NormalScores {
    /// Blom's scores, Φ⁻¹((rank − 3/8) / (n + 1/4)), in which ties share their mean rank.
    pub fn new(call: String, mut values: Vec<f64>, max_kept: usize) -> Self {
        values.retain(|value| value.is_finite());
        values.par_sort_unstable_by(f64::total_cmp);
        let count = values.len() as f64;
        let mut below = 0.0;
        let ranks = values.chunk_by(|a, b| a == b).map(|tied| {
            below += tied.len() as f64;
            (tied[0], below - 0.5 * (tied.len() - 1) as f64)
        });
        let (values, ranks): (Vec<_>, Vec<_>) = ranks.unzip();
        let scores: Vec<_> =
            ranks.par_iter().map(|rank| quantiles::normal((rank - 0.375) / (count + 0.25))).collect();
        if values.len() <= max_kept {
            return Self { call, values, scores };
        }
        // Both ends of each of some even steps in the score, so that a tie of many rows keeps its own.
        let step = |i: usize| {
            ((scores[i] - scores[0]) / (scores[scores.len() - 1] - scores[0]) * (max_kept / 2 - 1) as f64)
                as usize
        };
        let is_kept = |&i: &usize| i == 0 || i + 1 == values.len() || step(i - 1) != step(i + 1);
        let (values, scores) = (0..values.len()).filter(is_kept).map(|i| (values[i], scores[i])).unzip();
        Self { call, values, scores }
    }

    /// Whether it can be evaluated. One from a file may not.
    pub fn is_sound(&self) -> bool {
        self.values.len() == self.scores.len() && self.values.is_sorted_by(|a, b| a < b)
    }

    pub fn at(&self, value: f64) -> f64 {
        let Self { values, scores, .. } = self;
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
