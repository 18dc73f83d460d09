//! What a finished fit gives for each row: its fitted values and its residuals.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join, try_join_all};

use super::{Evaluator, Share, Task, Trial};
use crate::{
    Engine, Result,
    fit::problem::Problem,
    fitted::{Centred, Estimates, Fit, Fitted, Residual, Residuals},
    model::Terms,
};

/// The fits whose η come back together. A whole batch's would take long to pin, and would keep a GPU's thread copying.
const TOGETHER: usize = 16;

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

    /// Each fit's residual in each row of the design, in the order of the data.
    pub async fn residuals(
        &mut self,
        kind: Residual,
        trials: &[Trial<'_>],
        fits: &[Finished<'_>],
    ) -> Result<Vec<Vec<f64>>> {
        let mut residuals = Vec::new();
        let mut last = None;
        for (trials, fits) in trials.chunks(TOGETHER).zip(fits.chunks(TOGETHER)) {
            let (shares, earlier) = join(self.predictors(trials), OptionFuture::from(last.take())).await;
            residuals.extend(earlier.transpose()?.unwrap_or_default());
            last = Some(Self::residuals_from(self.runner.engine.clone(), kind, trials, fits, shares?));
        }
        residuals.extend(OptionFuture::from(last).await.transpose()?.unwrap_or_default());
        Ok(residuals)
    }

    /// Each row's η, which a Cox model's residuals do not need.
    async fn predictors(&mut self, trials: &[Trial<'_>]) -> Result<Vec<Share>> {
        if self.runner.model.family().has_risk_sets() {
            return Ok(Vec::new());
        }
        let live = self.batch.without_responses(trials.len(), TOGETHER);
        let own = |trial: &Trial<'_>| trial.problem.widened(&trial.beta[..trial.problem.basis.size()]);
        let inputs = self.map().with("beta", live.stack(trials.iter().map(own)));
        self.run(Task::Predictors, &live, inputs).await
    }

    async fn residuals_from(
        engine: Engine,
        kind: Residual,
        trials: &[Trial<'_>],
        fits: &[Finished<'_>],
        shares: Vec<Share>,
    ) -> Result<Vec<Vec<f64>>> {
        let mut shares = shares.into_iter();
        let each = trials.iter().zip(fits).map(|(trial, own)| {
            let (share, outcome, family) =
                (shares.next(), trial.problem.outcome.clone(), own.fit.family.clone());
            let (estimates, expected) = (own.estimates.clone(), own.expected.clone());
            engine.compute_one_of(trials.len(), "residuals", move || {
                let terms = outcome.terms();
                let mut etas =
                    std::borrow::Cow::from(share.as_ref().map_or(Ok(&[][..]), |share| share.slice("eta"))?);
                if terms.has_outside() {
                    let n = terms.design.rows();
                    etas.to_mut()
                        .iter_mut()
                        .enumerate()
                        .for_each(|(i, eta)| *eta += estimates.outside_at(terms, i / n, i % n));
                }
                Ok(Residuals { outcome: &outcome, family: &family, etas: &etas, expected: &expected }
                    .of(kind))
            })
        });
        try_join_all(Vec::from_iter(each)).await
    }
}
