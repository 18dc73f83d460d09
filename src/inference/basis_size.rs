//! Tests whether residuals still follow a smooth's covariates, as they do if its basis is too small.
//!
//! The scores are summed in bins that hold about as many rows each, and that are several times as many as the coefficients. Each
//! sum is set against the larger of its two variances, the model's and its own, so that neither rare events nor a wrong
//! variance makes a false alarm.

use serde::Serialize;

use super::scores::Scores;
use crate::{Concern, Result, Warning, model::Bins, ranks::Ranks, stats::tail};

/// The test of one smooth's basis against the residuals.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BasisTest {
    /// Such as `s(age)`.
    pub label: String,
    /// The number of its coefficients, which is the most edf that it can have.
    pub size: usize,
    /// Its effective degrees of freedom.
    pub edf: f64,
    /// The χ² of the residuals' sums in bins.
    pub statistic: f64,
    /// The degrees of freedom of that.
    pub df: f64,
    /// A small one says that the smooth has missed something.
    pub p: f64,
}

impl BasisTest {
    pub(crate) fn warning(&self) -> Warning {
        let Self { label, p, .. } = self;
        let text = format!(
            "the residuals still follow the variables of `{label}` (p = {p:.0e}), so its basis may be too small: try a much larger k"
        );
        Warning::new(Concern::SmallBasis, [label], text)
    }

    /// Every rank must call it.
    pub(crate) fn new(bins: &Bins, scores: &Scores, scale: f64, edf: f64, ranks: &Ranks) -> Result<Self> {
        let mut best = Self {
            label: bins.label.clone(),
            size: bins.width,
            edf,
            statistic: f64::NAN,
            df: f64::NAN,
            p: f64::NAN,
        };
        let [own_scores, weights] = [&scores.scores, &scores.weights].map(|all| &all[bins.predictor][..]);
        let mut sums = bins.counts.map(|count| vec![[0.0; 3]; count]);
        for member in &bins.members {
            let score = own_scores[member.place] * member.scale;
            let terms = [score, score * score, scale * weights[member.place] * member.scale.powi(2)];
            for (sums, bin) in sums.iter_mut().zip(member.bins) {
                let sum = &mut sums[bin as usize];
                *sum = std::array::from_fn(|i| sum[i] + terms[i]);
            }
        }
        for sums in sums {
            let sums = ranks.sums("the residuals in bins", sums.into_flattened())?;
            let filled = sums.chunks(3).filter(|sums| sums[1] > 0.0);
            let statistic = filled.clone().map(|sums| sums[0] * sums[0] / sums[1].max(sums[2])).sum();
            let df = filled.count() as f64 - edf - 1.0;
            let p = (bins.counts.len() as f64 * tail(statistic, df.max(1.0), None)).clamp(0.0, 1.0);
            if df >= 1.0 && (p < best.p || best.p.is_nan()) {
                best = Self { statistic, df, p, ..best };
            }
        }
        Ok(best)
    }
}
