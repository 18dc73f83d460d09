//! From each row's linear predictors to what its family predicts, with standard errors by the delta method.

use std::ops::Range;

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Centred;
use crate::{
    Family,
    expression::RUN,
    likelihood::{Columns, pair, pairs},
    linalg::simd::leave_vectors,
    util::reals,
};

/// A prediction's gradient is found over this much of each predictor's standard error, on each side.
const NUDGE: f64 = 1e-3;

/// A value for each of the model's [rows](crate::model::Model::rows).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fitted {
    /// The first linear predictor, offset included.
    #[serde(with = "reals")]
    pub eta: Vec<f64>,
    /// The standard error of the linear predictor.
    #[serde(with = "reals")]
    pub eta_se: Vec<f64>,
    /// The mean, which is NaN if the family does not say what that is.
    #[serde(with = "reals")]
    pub mu: Vec<f64>,
    /// The standard error of the mean, by the delta method.
    #[serde(with = "reals")]
    pub mu_se: Vec<f64>,
    /// Any other predictors, predictions and quantiles, such as `eta.1`, `p:high` or `q0.9`, each followed by its
    /// standard error, such as `eta.1_se`. Then come the ends of each one's interval, such as `mu_low` and `mu_high`, and last a
    /// fit's `y` and its residuals.
    #[serde(with = "reals")]
    pub others: IndexMap<String, Vec<f64>>,
}

/// Some rows' predictors, with the lower triangle of their covariance, as columns of all n rows.
struct Predicted<'a> {
    family: &'a Family,
    etas: Vec<&'a [f64]>,
    covariances: Vec<&'a [f64]>,
    score: Option<&'a [f64]>,
    probabilities: &'a [f64],
}

impl Fitted {
    /// It gives the quantiles at some `probabilities`. `arranged` puts an output's values in their rows.
    pub(crate) fn new(
        family: &Family,
        rows: &Centred,
        centres: &[(usize, f64)],
        score: Option<&[f64]>,
        probabilities: &[f64],
        arranged: impl Fn(&[f64]) -> Vec<f64>,
    ) -> Self {
        let description = family.description();
        let k = family.predictors();
        let uncentred = family.has_risk_sets().then(|| rows.uncentred(centres));
        let [etas, covariances] = uncentred
            .as_ref()
            .map_or([&*rows.eta, &rows.variance], |both| both.each_ref().map(Vec::as_slice));
        let n = etas.len() / k;
        let [etas, covariances] = [(etas, k), (covariances, pairs(k))]
            .map(|(all, count)| Vec::from_iter((0..count).map(|j| &all[j * n..][..n])));
        let predicted = Predicted { family, etas, covariances, score, probabilities };
        let mut columns = IndexMap::new();
        let mut add = |name: String, [values, errors]: [&[f64]; 2]| {
            columns.extend([(name.clone(), arranged(values)), (name + "_se", arranged(errors))]);
        };
        for a in 0..description.formulas() {
            let errors = Vec::from_iter((0..n).map(|row| predicted.error(a, row)));
            add(if a == 0 { "eta".into() } else { format!("eta.{a}") }, [predicted.etas[a], &errors]);
        }
        let runs: Vec<_> = (0..n.div_ceil(RUN))
            .into_par_iter()
            .map(|run| predicted.run(run * RUN..n.min((run + 1) * RUN)))
            .collect();
        let names =
            description.predictions.iter().cloned().chain(probabilities.iter().map(|p| format!("q{p}")));
        for (j, name) in names.enumerate() {
            let [values, errors] =
                [0, 1].map(|part| Vec::from_iter(runs.iter().flat_map(|run| &run[j]).map(|both| both[part])));
            add(name, [&values, &errors]);
        }
        let count = columns["eta"].len();
        let [eta, eta_se, mu, mu_se] = ["eta", "eta_se", "mu", "mu_se"]
            .map(|name| columns.shift_remove(name).unwrap_or_else(|| vec![f64::NAN; count]));
        Self { eta, eta_se, mu, mu_se, others: columns }
    }

    /// Adds the ends of an interval for each column that has an error. `reach` gives a row's standard errors to either side.
    pub(crate) fn add_intervals(&mut self, family: &Family, reach: impl Fn(usize) -> f64 + Sync) {
        let columns = self.columns();
        let mut added = Vec::new();
        for [(name, values), (_, errors)] in columns.as_chunks().0 {
            let band = |row: usize| match *name {
                "mu" if family.is_scalar() => {
                    let ends = [-reach(row), reach(row)]
                        .map(|by| family.mean(family.within(self.eta[row] + by * self.eta_se[row])));
                    if ends[0] > ends[1] { [ends[1], ends[0]] } else { ends }
                }
                _ => interval(family, name, [values[row], errors[row]], reach(row)),
            };
            let (low, high): (Vec<_>, Vec<_>) =
                (0..values.len()).into_par_iter().with_min_len(RUN).map(|row| band(row).into()).unzip();
            added.extend([(format!("{name}_low"), low), (format!("{name}_high"), high)]);
        }
        self.others.extend(added);
    }

    /// Each column, with its name.
    pub fn columns(&self) -> Vec<(&str, &[f64])> {
        let first = [("eta", &self.eta), ("eta_se", &self.eta_se), ("mu", &self.mu), ("mu_se", &self.mu_se)];
        let others = self.others.iter().map(|(name, values)| (&**name, values));
        first.into_iter().chain(others).map(|(name, values)| (name, &**values)).collect()
    }
}

/// By the delta method, on a scale that keeps a probability between 0 and 1, and an amount above 0.
pub(super) fn interval(family: &Family, name: &str, [value, se]: [f64; 2], reach: f64) -> [f64; 2] {
    let range = family.support().range();
    let is_of_response = name == "mu" || name.starts_with("q0.");
    let is_share = ["p:", "p_", "risk"].iter().any(|start| name.starts_with(start))
        || is_of_response && *range.end() <= 1.0;
    let is_amount = name == "sd" || is_of_response && *range.start() >= 0.0;
    [-reach * se, reach * se].map(|by| match value {
        _ if is_share && 0.0 < value && value < 1.0 => {
            1.0 / (1.0 + (1.0 / value - 1.0) * (-by / (value * (1.0 - value))).exp())
        }
        _ if is_amount && value > 0.0 => value * (by / value).exp(),
        _ => value + by,
    })
}

impl Predicted<'_> {
    /// Rounding can take a variance of zero just below it.
    fn error(&self, predictor: usize, row: usize) -> f64 {
        self.covariances[pair(predictor, predictor)][row].abs().sqrt()
    }

    /// For each prediction and then each quantile, each row's value and standard error.
    fn run(&self, rows: Range<usize>) -> Vec<Vec<[f64; 2]>> {
        leave_vectors();
        let Self { family, etas, covariances, .. } = self;
        let description = family.description();
        if family.is_scalar() && description.predictions == ["mu"] && self.probabilities.is_empty() {
            let mean = |row: usize| {
                let (mean, slope) = family.mean_and_slope(etas[0][row]);
                [mean, slope.abs() * self.error(0, row)]
            };
            return vec![rows.map(mean).collect()];
        }
        let count = rows.len();
        let unknown = vec![f64::NAN; count];
        let mut y = vec![&unknown[..]; description.data.len()];
        self.score.into_iter().zip(y.last_mut()).for_each(|(score, last)| *last = &score[rows.clone()]);
        let own = description.predictions.len() * count;
        let at = |moved: Option<(usize, &[f64])>| {
            let mut eta = Vec::from_iter(etas.iter().map(|column| &column[rows.clone()]));
            moved.into_iter().for_each(|(a, column)| eta[a] = column);
            let columns = Columns { y: &y, priors: None, eta: &eta, parameters: family.values() };
            let mut values = vec![0.0; own + self.probabilities.len() * count];
            family.likelihood().predict(columns, &mut values[..own]);
            for (out, &p) in values[own..].chunks_mut(count).zip(self.probabilities) {
                family.likelihood().quantile(columns, p, out);
            }
            values
        };
        let slopes = |a: usize| {
            let nudged = |sign: f64| {
                let step = |row: usize| {
                    NUDGE * self.error(a, row).min(1.0f64.max(etas[a][row].abs()))
                        + 1e-9 * etas[a][row].abs()
                        + f64::MIN_POSITIVE
                };
                Vec::from_iter(rows.clone().map(|row| etas[a][row] + sign * step(row)))
            };
            let [below, above] = [-1.0, 1.0].map(nudged);
            let rises = at(Some((a, &above))).into_iter().zip(at(Some((a, &below)))).enumerate();
            Vec::from_iter(rises.map(|(i, (high, low))| (high - low) / (above[i % count] - below[i % count])))
        };
        let slopes = Vec::from_iter((0..etas.len()).map(slopes));
        let both = |(i, value): (usize, f64)| {
            let pairs = (0..etas.len()).flat_map(|a| (0..etas.len()).map(move |b| (a, b)));
            let variance: f64 = pairs
                .map(|(a, b)| slopes[a][i] * slopes[b][i] * covariances[pair(a, b)][rows.start + i % count])
                .sum();
            [value, variance.abs().sqrt()]
        };
        Vec::from_iter(at(None).into_iter().enumerate().map(both)).chunks(count).map(<[_]>::to_vec).collect()
    }
}
