//! A saved model against some rows' responses: checks of the fit's own rows, and metrics of others.

mod concurvity;
mod metrics;
mod panels;
mod risks;

use std::{fmt, sync::Arc};

pub use concurvity::Concurvity;
use futures_util::future::BoxFuture;
pub use metrics::Metrics;
pub use risks::{Accuracy, Calibration};
use serde::Serialize;

use super::{
    Figure, Fitted, Predictor, Wanted,
    summary::{fixed, line, row, table},
};
use crate::{
    Engine, Report, Result, Warning,
    inference::{BasisTest, Test, scores::Scores},
    model::{Bins, Response, Rows},
    table::Table,
};

/// A basis is doubted if its p-value is below this, over the number of smooths.
const DOUBTFUL: f64 = 0.01;

/// What a model's residuals and columns show. `Display` prints it.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The rows that were checked.
    pub n: usize,
    /// Pearson's statistic over its degrees of freedom, for a family that has a deviance.
    pub dispersion: f64,
    /// The test of each smooth's basis.
    pub bases: Vec<BasisTest>,
    /// How much of each smooth the other terms could stand for.
    pub concurvity: Vec<Concurvity>,
    /// Plots of the residuals.
    #[serde(skip)]
    pub figure: Figure,
    /// What the user should know.
    #[serde(skip)]
    pub warnings: Vec<Warning>,
    /// What ran, where, and why.
    pub execution: Report,
}

/// The rows that have both a response and a prediction.
struct Compared {
    response: Response,
    /// By predictor.
    etas: Vec<Vec<f64>>,
    scores: Scores,
}

impl Compared {
    /// A column of the table's, in its own rows.
    fn own(&self, column: &[f64]) -> Vec<f64> {
        self.response.rows.iter().map(|&row| column[row]).collect()
    }
}

impl Predictor {
    /// Checks it against the table that it was fitted to.
    pub fn check<'a>(&'a self, engine: &'a Engine, table: Arc<Table>) -> BoxFuture<'a, Result<Check>> {
        Box::pin(async move {
            let (this, all) = (self.clone(), table.clone());
            // Rows outside a subset may have levels that the fit never saw.
            let select =
                move || this.observed()?.subset_of(&all).map(|own| own.map_or(all.clone(), Arc::new));
            let table = engine.compute(select).await?;
            let prediction = self.predict(engine, table.clone(), &Wanted::default()).await?;
            let this = self.clone();
            let checking = move || {
                let compared = this.compared(&table, &prediction.fitted)?;
                let rows = Rows { table: &table, rows: &compared.response.rows };
                let recipe = &this.saved.design;
                let terms =
                    recipe.terms.iter().map(|term| term.evaluate(rows)).collect::<Result<Vec<_>>>()?;
                let places = Vec::from_iter(0..rows.rows.len());
                let bins =
                    recipe.terms.iter().zip(&terms).map(|(term, own)| Bins::of(term, own, &places, rows));
                let bins = Vec::from_iter(bins.collect::<Result<Vec<_>>>()?.into_iter().flatten());
                let mut check = this.judge(&compared, &bins)?;
                (check.execution, check.warnings) =
                    (prediction.execution, [table.warnings(), &check.warnings].concat());
                Ok((check, recipe.design(terms, places.len(), &this.saved.centres)?))
            };
            let (mut check, (design, map)) = engine.compute_as("check the residuals", checking).await?;
            check.concurvity = self.concurvity(engine, design, map, &mut check.execution).await?;
            check.warnings.extend(check.concurvity.iter().filter_map(Concurvity::warning));
            Ok(check)
        })
    }

    fn judge(&self, compared: &Compared, bins: &[Bins]) -> Result<Check> {
        let Compared { response, scores, .. } = compared;
        let edf = self.saved.criteria.as_ref().map_or(0.0, |criteria| criteria.edf);
        let pearson: f64 = scores.scores[0]
            .iter()
            .zip(&scores.weights[0])
            .map(|(score, weight)| score * score / weight)
            .sum();
        let dispersion =
            if self.family.is_scalar() { pearson / (response.count as f64 - edf) } else { f64::NAN };
        let scale = if self.family.has_known_scale() { 1.0 } else { dispersion };
        let test = |bins: &Bins| {
            BasisTest::new(
                bins,
                scores,
                scale,
                self.saved.edf.get(&bins.label).copied().unwrap_or(0.0),
                response.ranks(),
            )
        };
        let bases = bins.iter().map(test).collect::<Result<Vec<_>>>()?;
        let warnings = bases
            .iter()
            .filter(|test| test.p < DOUBTFUL / bases.len() as f64)
            .map(BasisTest::warning)
            .collect();
        let figure = self.residual_plots(compared, bins, scale);
        Ok(Check {
            n: response.count,
            dispersion,
            bases,
            concurvity: Vec::new(),
            figure,
            warnings,
            execution: Report::default(),
        })
    }

    fn compared(&self, table: &Table, fitted: &Fitted) -> Result<Compared> {
        let (recipe, estimates) = (&self.saved.design, &self.saved.estimates);
        let wanted = Vec::from_iter(fitted.eta.iter().map(|eta| eta.is_finite()));
        let response = self.observed()?.read(table, &self.family, recipe.score.as_ref(), &wanted)?;
        let own = |column: &[f64]| Vec::from_iter(response.rows.iter().map(|&row| column[row]));
        let eta = |(a, predictor): (usize, crate::model::Coefficients)| match a {
            0 => own(&fitted.eta),
            _ if a < self.family.description().formulas() => own(&fitted.others[&format!("eta.{a}")]),
            _ => vec![estimates.coefficients[predictor.columns.start]; response.rows.len()],
        };
        let etas = Vec::from_iter(recipe.predictors().into_iter().enumerate().map(eta));
        let scores = match self.saved.baseline.as_ref().zip(response.times()) {
            Some((baseline, (entries, exits))) => {
                let strata = baseline.strata.evaluate(Rows { table, rows: &response.rows })?.places;
                let centring: f64 =
                    self.saved.centres.iter().map(|&(j, centre)| centre * estimates.coefficients[j]).sum();
                let of_row = |row: usize| {
                    let times = [entries.map_or(f64::MIN, |entries| entries[row]), exits[row]];
                    let expected = baseline.expected(
                        strata.get(row).copied().unwrap_or(0),
                        times,
                        etas[0][row] - centring,
                    );
                    [response.y[row], expected, response.prior(row)]
                };
                Scores::of_events(Vec::from_iter((0..exits.len()).map(of_row)).into_iter())
            }
            None => Scores::of(&response, &self.family, &etas),
        };
        Ok(Compared { response, etas, scores })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.bases.iter().map(|own| {
            row(
                &own.label,
                [own.size.to_string(), fixed(own.edf, 2), fixed(own.statistic, 1), fixed(own.df, 1)],
                own.p,
                Test::Wald,
            )
        });
        table(
            f,
            "Residuals against each basis",
            &["Size", "edf", "Chi.sq", "df", "p-value"],
            rows.collect(),
        )?;
        let rows = self.concurvity.iter().map(|own| {
            line(&own.label, [own.worst, own.observed, own.estimate].map(|share| fixed(share, 3)))
        });
        table(f, "Concurvity", &["Worst", "Observed", "Estimate"], rows.collect())?;
        write!(f, "Dispersion = {}   n = {}", fixed(self.dispersion, 4), self.n)
    }
}
