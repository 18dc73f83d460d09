//! The residuals of finished fits. They need nothing of the fits' batch, and so can be found while the next one runs.

use std::{borrow::Cow, sync::Arc};

use futures_util::future::{OptionFuture, join, try_join_all};

use super::{Batch, Evaluator, Finished, Runner, Share, Task, Trial};
use crate::{
    Engine, Family, Inputs, Result,
    fitted::{Estimates, Residual, Residuals},
    linalg::products::array,
    model::{Outcome, WorkingBasis},
};

/// The fits whose η come back together. A whole batch's would take long to pin, and would keep a GPU's thread copying.
const TOGETHER: usize = 16;

/// What one fit's residuals are to be made from.
pub struct Due {
    kind: Residual,
    outcome: Outcome,
    family: Family,
    basis: Arc<WorkingBasis>,
    beta: Vec<f64>,
    estimates: Arc<Estimates>,
    expected: Arc<[f64]>,
}

impl Evaluator<'_> {
    pub fn due(&self, kind: Residual, Trial { problem, beta, .. }: Trial, finished: Finished) -> Due {
        Due {
            kind,
            outcome: problem.outcome.clone(),
            family: finished.fit.family.clone(),
            basis: self.basis.clone(),
            beta: problem.widened(&beta[..problem.basis.size()]),
            estimates: finished.estimates.clone(),
            expected: finished.expected.clone(),
        }
    }
}

impl Runner {
    /// Hands over, in turn, the residuals of some fits of one batch: one for each row of the design, in the order of the data.
    pub async fn residuals(
        &mut self,
        due: Vec<Due>,
        mut take: impl FnMut(Vec<f64>) -> Result<()> + Send,
    ) -> Result<()> {
        let (mut due, mut last) = (due.into_iter(), None);
        while due.len() > 0 || last.is_some() {
            let some = Vec::from_iter(due.by_ref().take(TOGETHER));
            let (shares, earlier) = join(self.predictors(&some), OptionFuture::from(last.take())).await;
            earlier.transpose()?.into_iter().flatten().try_for_each(&mut take)?;
            let shares = shares?;
            last = (!some.is_empty()).then(|| from_predictors(self.engine.clone(), some, shares));
        }
        Ok(())
    }

    /// Each row's η, which a Cox model's residuals do not need.
    async fn predictors(&mut self, due: &[Due]) -> Result<Vec<Share>> {
        let Some(Due { basis, .. }) = due.first().filter(|first| !first.family.has_risk_sets()) else {
            return Ok(Vec::new());
        };
        let live = Batch::without_responses(due.len(), TOGETHER.min(self.width));
        let betas = live.stack(due.iter().map(|own| &own.beta));
        let inputs = Inputs::new().with("map", array(&basis.map)).with("beta", betas);
        self.run(Task::Predictors, &live, basis.size(), inputs).await
    }
}

async fn from_predictors(engine: Engine, due: Vec<Due>, shares: Vec<Share>) -> Result<Vec<Vec<f64>>> {
    let (count, mut shares) = (due.len(), shares.into_iter());
    let each = due.into_iter().map(|Due { kind, outcome, family, estimates, expected, .. }| {
        let share = shares.next();
        engine.compute_one_of(count, "residuals", move || {
            let terms = outcome.terms();
            let mut etas = Cow::from(share.as_ref().map_or(Ok(&[][..]), |share| share.slice("eta"))?);
            if terms.has_outside() {
                let n = terms.design.rows();
                for (i, eta) in etas.to_mut().iter_mut().enumerate() {
                    *eta += estimates.outside_at(terms, i / n, i % n);
                }
            }
            Ok(Residuals { outcome: &outcome, family: &family, etas: &etas, expected: &expected }.of(kind))
        })
    });
    try_join_all(Vec::from_iter(each)).await
}
