//! The score test that each term's effect does not change with time (Grambsch and Therneau 1994, Biometrika 81, 515–526).
//!
//! The alternative multiplies a term by 1 + γ g(t), where g is one less the Kaplan-Meier estimate. A parametric term has a γ
//! for each coefficient, and a smooth has one for its whole curve.

use std::ops::Range;

use faer::{Col, Mat, Side, linalg::solvers::Solve};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::{RiskSums, Timeline};
use crate::{
    inference::posterior::Posterior,
    linalg::simd::add_scaled,
    model::{Outcome, Response, RiskSets, Slot},
    stats::tail,
    util::{parallel, reals},
};

/// The periods that a plot has at most, and the events that each should have.
const MAX_PERIODS: usize = 10;
const EVENTS_EACH: usize = 20;

/// A parametric term with more coefficients than this is tested, but not plotted.
const MAX_PLOTTED: usize = 8;

/// The test that a term's hazard ratio is the same at all times.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProportionalHazards {
    /// Such as `sex` or `s(age)`.
    pub label: String,
    /// χ².
    #[serde(with = "reals")]
    pub statistic: f64,
    /// Its degrees of freedom.
    pub df: usize,
    /// The p-value.
    #[serde(with = "reals")]
    pub p: f64,
}

/// A coefficient in each period, or the multiple of a smooth, from the scaled Schoenfeld residuals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drift {
    pub label: String,
    /// Its value if the hazards are proportional.
    pub constant: f64,
    /// Each period's mean event time, estimate and standard error.
    pub periods: Vec<[f64; 3]>,
}

/// Runs of time with about as many events each.
pub struct Periods {
    /// For each slot, g less its mean, and then whether it is in each period.
    pub weights: Array2<f64>,
    /// Each one's share of the events, and their mean time.
    shares: Vec<[f64; 2]>,
}

impl Periods {
    pub fn new(slots: &[Slot]) -> Self {
        let total: f64 = slots.iter().map(|slot| slot.mass).sum();
        let mean = slots.iter().map(|slot| slot.mass * slot.progress).sum::<f64>() / total;
        let count = (slots.len() / EVENTS_EACH).clamp(2, MAX_PERIODS);
        let mut order = Vec::from_iter(0..slots.len());
        order.sort_by(|&a, &b| slots[a].time.total_cmp(&slots[b].time));
        let (mut weights, mut shares) = (Array2::zeros((1 + count, slots.len())), vec![[0.0; 2]; count]);
        let mut before = 0.0;
        for tied in order.chunk_by(|&a, &b| slots[a].time == slots[b].time) {
            let period = ((before * count as f64) as usize).min(count - 1);
            for &place in tied {
                let Slot { mass, time, progress, .. } = slots[place];
                weights[[0, place]] = progress - mean;
                weights[[1 + period, place]] = 1.0;
                add_scaled(&mut shares[period], mass / total, &[1.0, time]);
                before += mass / total;
            }
        }
        Self { weights, shares: shares.into_iter().map(|[share, time]| [share, time / share]).collect() }
    }

    /// Σ wx over the events, under each row of the weights.
    pub(super) fn event_sums(&self, outcome: &Outcome, risk_sets: &RiskSets) -> Mat<f64> {
        let (response, design) = (outcome.response(), &outcome.terms().design);
        let (count, q) = (self.weights.nrows(), design.columns());
        let events = parallel::positions(&response.y, |&event| event > 0.0);
        let of_events = |places: Range<usize>| {
            let mut entries = Vec::new();
            for &row in &events[places] {
                let weights = self.weights.column(risk_sets.spans[row].end as usize - 1);
                let own = weights.into_iter().enumerate().filter(|(_, weight)| **weight != 0.0);
                entries.extend(
                    own.map(|(line, weight)| (outcome.place(row), line * q, weight * response.prior(row))),
                );
            }
            let mut totals = vec![0.0; count * q];
            design.add_rows(&entries, &mut totals);
            totals
        };
        let add = |mut totals: Vec<f64>, more: Vec<f64>| {
            add_scaled(&mut totals, 1.0, &more);
            totals
        };
        let totals = parallel::reduce(0..events.len(), 1024, &of_events, &add);
        Mat::from_fn(count, q, |line, j| totals[line * q + j])
    }
}

/// How many times a score's variance is its information. Only sampling weights make that other than 1.
fn inflation(response: &Response) -> f64 {
    let events = || (0..response.y.len()).filter(|&row| response.y[row] > 0.0).map(|row| response.prior(row));
    if response.has_sampling_weights {
        events().map(|weight| weight * weight).sum::<f64>() / events().sum::<f64>()
    } else {
        1.0
    }
}

pub fn test(posterior: &Posterior, sums: &RiskSums) -> (Vec<ProportionalHazards>, Vec<Drift>) {
    let (basis, terms) = (posterior.mode.basis, posterior.mode.outcome.terms());
    let Timeline { periods, event_sums, .. } = sums.timeline;
    // The sums of the Schoenfeld residuals under each row of the periods' weights, in the working coefficients.
    let residuals = (event_sums - sums.means) * &basis.map;
    let inflation = inflation(posterior.mode.outcome.response());
    let moves = &residuals * posterior.inverse;
    let separated = posterior.mode.separation.map_or(&[][..], |separation| &separation.coefficients);
    let (mut directions, mut tested, mut drifts) = (Vec::new(), Vec::new(), Vec::new());
    for (term, columns) in terms.iter().filter(|(term, _)| !term.is_random()) {
        let working = basis.working(&columns);
        if working.is_empty() || separated.iter().any(|j| columns.contains(j)) {
            continue;
        }
        let along = |value: &dyn Fn(usize) -> f64| {
            Col::from_fn(basis.size(), |j| if working.contains(&j) { value(j) } else { 0.0 })
        };
        let mut add_drift = |label: &str, constant: f64, reading: &Col<f64>| {
            let variance = inflation * (reading.transpose() * (posterior.inverse * reading));
            let period = |(line, &[share, time]): (usize, &[f64; 2])| {
                [time, constant + moves.row(1 + line) * reading / share, (variance / share).sqrt()]
            };
            let periods =
                periods.shares.iter().enumerate().map(period).filter(|own| own.iter().all(|x| x.is_finite()));
            drifts.push(Drift { label: label.into(), constant, periods: periods.collect() });
        };
        let first = directions.len();
        if term.smooth.is_some() {
            let curve = along(&|j| posterior.beta[j]);
            let pull = posterior.gram * &curve;
            add_drift(&term.label, 1.0, &(along(&|j| pull[j]) / (curve.transpose() * &pull)));
            directions.push(curve);
        } else {
            for j in working.clone() {
                directions.push(along(&|other| f64::from(other == j)));
                if working.len() <= MAX_PLOTTED {
                    add_drift(
                        &terms.names[basis.origins[j]],
                        posterior.beta[j],
                        &directions[directions.len() - 1],
                    );
                }
            }
        }
        tested.push((term.label.clone(), first..directions.len()));
    }
    tested.extend((!tested.is_empty()).then(|| ("GLOBAL".into(), 0..directions.len())));

    let directions = Mat::from_fn(basis.size(), directions.len(), |j, k| directions[k][j]);
    let [once, twice] = sums.timed.map(|timed| basis.mapped(timed) * &directions);
    let information = directions.transpose() * twice - once.transpose() * (posterior.inverse * &once);
    let scores = directions.transpose() * residuals.row(0).transpose();
    let verdict = |(label, own): (String, Range<usize>)| {
        let score = scores.get(own.clone());
        let factor = information.get(own.clone(), own.clone()).llt(Side::Lower);
        let statistic = factor.map_or(f64::NAN, |factor| score.transpose() * factor.solve(score) / inflation);
        ProportionalHazards { label, statistic, df: own.len(), p: tail(statistic, own.len() as f64, None) }
    };
    (tested.into_iter().map(verdict).collect(), drifts)
}
