//! How well a model predicts rows that it was not fitted to.

use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    Accuracy, Calibration,
    risks::{Scored, by_time},
};
use crate::{
    Error, Result,
    fitted::{
        Prediction, Predictor, Wanted,
        summary::{line, number, table},
    },
    inference::{
        intervals::{self, USUAL_LEVEL},
        survival::Sweep,
    },
    likelihood::Support,
    table::Table,
};

/// A number that the family lacks is NaN. `Display` prints the others.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The rows that have both a response and a prediction.
    pub n: usize,
    /// Their deviance or, for a log density, −2 times their log likelihood.
    pub deviance: f64,
    /// That over the rows.
    pub mean_deviance: f64,
    /// The root of the mean squared error of the mean.
    pub rmse: f64,
    /// Its mean absolute error.
    pub mae: f64,
    /// The share of the response's variance that it explains.
    pub r_squared: f64,
    /// For the Cox model, Harrell's C.
    pub concordance: f64,
    /// For cases and controls, all of these. Categories have a Brier score, and other families with a deviance a calibration.
    #[serde(flatten)]
    pub accuracy: Accuracy,
    /// For the Cox model, the same for the risk by each of the times that were wanted.
    pub times: IndexMap<String, Accuracy>,
}

impl Predictor {
    /// Sets a prediction against the responses in its table, with any weights that the fit had.
    pub fn metrics(&self, table: &Table, prediction: &Prediction, wanted: &Wanted) -> Result<Metrics> {
        let compared = self.compared(table, &prediction.fitted)?;
        let (response, eta) = (&compared.response, &compared.etas[0]);
        let reach = intervals::reach(wanted.level.unwrap_or(USUAL_LEVEL), None);
        let scored = |column: &[f64]| {
            let each = compared.own(column).into_iter().enumerate();
            Vec::from_iter(each.map(|(row, predicted)| Scored {
                predicted,
                y: response.y[row],
                weight: response.prior(row),
            }))
        };
        let rows = scored(&prediction.fitted.mu);
        let total: f64 = rows.iter().map(|row| row.weight).sum();
        let mean =
            |of: &dyn Fn(&Scored) -> f64| rows.iter().map(|row| row.weight * of(row)).sum::<f64>() / total;
        let deviance: f64 = compared.scores.deviances.iter().sum();
        let mut metrics = Metrics {
            n: rows.len(),
            deviance,
            mean_deviance: deviance / rows.len() as f64,
            rmse: f64::NAN,
            mae: f64::NAN,
            r_squared: f64::NAN,
            concordance: f64::NAN,
            accuracy: Accuracy::NONE,
            times: IndexMap::new(),
        };
        if let Some((risk_sets, (entries, exits))) = response.risk_sets.as_ref().zip(response.times()) {
            (metrics.deviance, metrics.mean_deviance) = (f64::NAN, f64::NAN);
            metrics.concordance = Sweep::new(response, risk_sets, |row| row).concordance(eta);
            if !wanted.times.is_empty() && (entries.is_some() || wanted.from.is_some()) {
                return Err(Error::input(
                    "times",
                    "have no metrics unless everyone is followed from the start",
                ));
            }
            for time in &wanted.times {
                let mut known =
                    by_time(&scored(&prediction.fitted.others[&format!("risk:{time}")]), exits, *time);
                known.retain(|row| !row.predicted.is_nan());
                metrics.times.insert(time.to_string(), Accuracy::of_risks(known, false, reach));
            }
        } else if let Support::Category(_) = self.family.support() {
            let shares =
                prediction.fitted.others.iter().filter(|(name, _)| name.starts_with("p:")).step_by(2);
            let squares = |(level, (_, shares)): (usize, (_, &Vec<f64>))| {
                scored(shares)
                    .iter()
                    .map(|row| row.weight * (row.predicted - f64::from(row.y == level as f64)).powi(2))
                    .sum::<f64>()
            };
            metrics.accuracy.brier =
                shares.take(self.family.description().levels.len()).enumerate().map(squares).sum::<f64>()
                    / total;
        } else {
            let (centre, squares) = (mean(&|row| row.y), mean(&|row| (row.y - row.predicted).powi(2)));
            (metrics.rmse, metrics.mae) = (squares.sqrt(), mean(&|row| (row.y - row.predicted).abs()));
            metrics.r_squared = 1.0 - squares / mean(&|row| (row.y - centre).powi(2));
            if self.family.support() == Support::Proportion {
                metrics.accuracy = Accuracy::of_risks(rows, !response.has_sampling_weights, reach);
            } else if self.family.is_scalar() {
                let mut pairs = Vec::from_iter(rows.into_iter().zip(eta.iter().copied()));
                pairs.sort_by(|a, b| a.0.predicted.total_cmp(&b.0.predicted));
                let (rows, etas): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
                metrics.accuracy.calibration = Some(Calibration::new(&self.family, &rows, &etas));
            }
        }
        Ok(metrics)
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = [
            ("Deviance", self.deviance),
            ("Mean deviance", self.mean_deviance),
            ("Root mean squared error", self.rmse),
            ("Mean absolute error", self.mae),
            ("R squared", self.r_squared),
            ("Concordance", self.concordance),
        ];
        let lines = |figures: &[(&str, f64)]| {
            Vec::from_iter(
                figures
                    .iter()
                    .filter(|(_, value)| !value.is_nan())
                    .map(|(name, value)| line(name, [number(*value, 5)])),
            )
        };
        table(f, &format!("On {} rows", self.n), &["Value"], lines(&own))?;
        let timed = self.times.iter().map(|(time, accuracy)| (format!(" by time {time}"), accuracy));
        for (when, Accuracy { auc, auc_interval: [low, high], brier, calibration }) in
            [(String::new(), &self.accuracy)].into_iter().chain(timed)
        {
            let mut figures =
                vec![("AUC", *auc), ("AUC, low", *low), ("AUC, high", *high), ("Brier score", *brier)];
            figures.extend(calibration.iter().flat_map(|own| {
                [("Calibration intercept", own.intercept), ("Calibration slope", own.slope)]
            }));
            table(f, &format!("Accuracy{when}"), &["Value"], lines(&figures))?;
            let groups = calibration.iter().flat_map(|own| own.groups.iter().zip(1usize..));
            let rows =
                groups.map(|(means, tenth)| line(&tenth.to_string(), means.map(|mean| number(mean, 4))));
            table(f, &format!("Calibration{when}, in tenths"), &["Predicted", "Observed"], rows.collect())?;
        }
        Ok(())
    }
}
