//! How well predicted risks match what happened.

use serde::Serialize;

use crate::{Family, likelihood::Weighting};

const GROUPS: usize = 10;

/// The measures of a predicted risk. A number that does not exist is NaN.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// The area under the ROC curve: how often a case has a higher risk than a control.
    pub auc: f64,
    /// Its interval, from DeLong's standard error.
    pub auc_interval: [f64; 2],
    /// The mean squared error of the risk.
    pub brier: f64,
    /// Whether the predictions are of the right size, and the right spread.
    pub calibration: Option<Calibration>,
}

/// On the scale of the link, or of the logit for a risk.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Calibration {
    /// What would have to be added to every prediction. It should be 0.
    pub intercept: f64,
    /// What they would have to be multiplied by. It should be 1, and is less for a model that is overfitted.
    pub slope: f64,
    /// For each tenth of the rows, from the lowest: the mean prediction, and the mean response.
    pub groups: Vec<[f64; 2]>,
}

/// A response, with its prediction and its weight.
#[derive(Clone, Copy)]
pub struct Scored {
    pub predicted: f64,
    pub y: f64,
    pub weight: f64,
}

impl Accuracy {
    pub(super) const NONE: Self =
        Self { auc: f64::NAN, auc_interval: [f64::NAN; 2], brier: f64::NAN, calibration: None };

    /// A weight stands for so many independent trials if they `are_counts`.
    pub(super) fn of_risks(mut rows: Vec<Scored>, are_counts: bool, reach: f64) -> Self {
        rows.sort_by(|a, b| a.predicted.total_cmp(&b.predicted));
        // The weight of the controls and of the cases.
        let masses = |row: &Scored| [row.weight * (1.0 - row.y), row.weight * row.y];
        let total =
            |rows: &[Scored]| [0, 1].map(|side| rows.iter().map(|row| masses(row)[side]).sum::<f64>());
        let all = total(&rows);
        // Each row's share of the other outcome's rows that it is rightly ordered with, as a control and as a case.
        let mut below = [0.0; 2];
        let mut placements = Vec::new();
        for tied in rows.chunk_by(|a, b| a.predicted == b.predicted) {
            let own = total(tied);
            let [controls, cases] = [0, 1].map(|side| (below[side] + 0.5 * own[side]) / all[side]);
            placements.extend(tied.iter().map(|_| [1.0 - cases, controls]));
            below = [below[0] + own[0], below[1] + own[1]];
        }
        let sum = |term: &dyn Fn(&Scored, &[f64; 2]) -> f64| {
            rows.iter().zip(&placements).map(|(row, own)| term(row, own)).sum::<f64>()
        };
        let auc = sum(&|row, own| masses(row)[1] * own[1]) / all[1];
        let variance = |side: usize| {
            let squares = sum(&|row, own| {
                masses(row)[side].powi(if are_counts { 1 } else { 2 }) * (own[side] - auc).powi(2)
            });
            squares / (all[side] * (all[side] - f64::from(are_counts)))
        };
        let spread = reach * (variance(0) + variance(1)).sqrt();
        let squares = sum(&|row, _| {
            masses(row)[0] * row.predicted.powi(2) + masses(row)[1] * (1.0 - row.predicted).powi(2)
        });
        let logits = Vec::from_iter(
            rows.iter().map(|row| (row.predicted / (1.0 - row.predicted)).ln().clamp(-35.0, 35.0)),
        );
        let calibration = "binomial".parse().ok().map(|family| Calibration::new(&family, &rows, &logits));
        Self {
            auc,
            auc_interval: [auc - spread, auc + spread].map(|end| end.clamp(0.0, 1.0)),
            brier: squares / (all[0] + all[1]),
            calibration,
        }
    }
}

impl Calibration {
    /// The rows are in the order of their predictions, and have these values of η.
    pub(super) fn new(family: &Family, rows: &[Scored], etas: &[f64]) -> Self {
        let group = |j: usize| {
            let own = &rows[j * rows.len() / GROUPS..(j + 1) * rows.len() / GROUPS];
            let sum = |of: fn(&Scored) -> f64| own.iter().map(|row| row.weight * of(row)).sum::<f64>();
            [sum(|row| row.predicted), sum(|row| row.y)].map(|total| total / sum(|_| 1.0))
        };
        let groups = (0..GROUPS).map(group).filter(|means| !means[0].is_nan()).collect();
        let centre = etas.iter().sum::<f64>() / etas.len() as f64;
        // Fisher's scoring for what to add to η: a constant, and perhaps a multiple of itself.
        let refit = |has_slope: bool| {
            let (mut best, mut at, mut step) = (f64::INFINITY, [0.0; 2], [0.0; 2]);
            for _ in 0..100 {
                let trial = [at[0] + step[0], at[1] + step[1]];
                let [deviance, u, v, a, b, c] = rows.iter().zip(etas).fold([0.0; 6], |sums, (row, eta)| {
                    let x = eta - centre;
                    let own =
                        family.terms(Weighting::Fisher, row.y, row.weight, eta + trial[0] + trial[1] * x);
                    let terms = [
                        own.deviance,
                        own.score,
                        own.score * x,
                        own.weight,
                        own.weight * x,
                        own.weight * x * x,
                    ];
                    std::array::from_fn(|j| sums[j] + terms[j])
                });
                if deviance <= best {
                    (best, at) = (deviance, trial);
                    step = if has_slope {
                        [c * u - b * v, a * v - b * u].map(|part| part / (a * c - b * b))
                    } else {
                        [u / a, 0.0]
                    };
                    if u * step[0] + v * step[1] <= 1e-12 * deviance {
                        return [at[0] + step[0], at[1] + step[1]];
                    }
                } else {
                    step = step.map(|part| 0.5 * part);
                }
            }
            [f64::NAN; 2]
        };
        Self { intercept: refit(false)[0], slope: 1.0 + refit(true)[1], groups }
    }
}

/// Whether each row has had its event by a time, with the inverse of its chance not to have been censored by then as its weight.
/// A row that was censored before has none. The rows' `y` are their events, at their `exits`.
pub fn by_time(rows: &[Scored], exits: &[f64], time: f64) -> Vec<Scored> {
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by(|&a, &b| exits[a].total_cmp(&exits[b]));
    let mut at_risk: f64 = rows.iter().map(|row| row.weight).sum();
    let mut uncensored = 1.0;
    let mut known = Vec::new();
    for tied in order.chunk_by(|&a, &b| exits[a] == exits[b]) {
        let (exit, own) = (exits[tied[0]], tied.iter().map(|&row| rows[row]));
        // One who leaves at the time itself is known to have reached it.
        let outcome = |row: Scored| match (exit <= time && row.y > 0.0, exit >= time) {
            (false, false) => None,
            (is_case, _) => Some(Scored { y: is_case.into(), weight: row.weight / uncensored, ..row }),
        };
        known.extend(own.clone().filter_map(outcome));
        if exit < time {
            let [censored, events] =
                [0.0, 1.0].map(|y| own.clone().filter(|row| row.y == y).map(|row| row.weight).sum::<f64>());
            uncensored *= if censored > 0.0 { 1.0 - censored / (at_risk - events) } else { 1.0 };
            at_risk -= censored + events;
        }
    }
    known
}
