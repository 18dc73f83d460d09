//! What a finished fit gives for each row: its fitted values, with every kind of residual.

use std::sync::Arc;

use super::Evaluator;
use crate::{
    Result,
    fit::problem::Problem,
    fitted::{Centred, Estimates, Fit, Fitted, Residuals},
    model::Terms,
};

/// A fit at its best end, with the events that each row was expected to have if it is of a Cox model.
#[derive(Clone, Copy)]
pub struct Finished<'a> {
    pub fit: &'a Fit,
    pub estimates: &'a Arc<Estimates>,
    pub expected: &'a Arc<[f64]>,
}

impl Evaluator<'_> {
    /// A value for each row of the design, in the order of the data.
    pub async fn fitted(
        &mut self,
        problem: &Problem,
        Finished { fit, estimates, expected }: Finished<'_>,
    ) -> Result<Fitted> {
        let terms = self.runner.model.terms.clone();
        let (graph, inputs) = estimates.job(terms.groups());
        let outputs = self.runner.run_fitted(graph, inputs.with("map", terms.map())).await?;
        // A trait has fitted values for the rows that it lacks too, which its own may not identify.
        let null_space = problem.outcome.cohort().map(|_| estimates.null_space.clone()).unwrap_or_default();
        let (outcome, estimates, expected) = (problem.outcome.clone(), estimates.clone(), expected.clone());
        let (family, reach) = (fit.family.clone(), fit.reach());
        let finish = move || {
            let Terms { design, map, centres, levels, .. } = &*terms;
            let arranged = |values: &[f64]| terms.unsorted(null_space.mask(values, design, map.as_ref()));
            let rows = Centred::new(design, map.as_ref(), &estimates, &outputs)?;
            let rows = levels.iter().fold(rows, |rows, levels| rows.with_levels(&levels.rows));
            let score = outcome.model.response.beside.last().filter(|_| family.description().has_score);
            let mut fitted = Fitted::new(&family, &rows, centres, score.map(Vec::as_slice), &[], arranged);
            fitted.add_intervals(&family, |_| reach);
            let residuals =
                Residuals { outcome: &outcome, family: &family, etas: &rows.eta, expected: &expected };
            fitted.others.extend(residuals.columns());
            Ok(fitted)
        };
        self.runner.engine.compute(finish).await
    }
}
