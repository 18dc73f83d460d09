//! What a Cox fit needs from the rows once its search has ended.

use std::sync::Arc;

use futures_util::future::try_join;

use super::{Batch, Covariance, Evaluator, Share, Task, Trial};
use crate::{
    Inputs, Program, Result,
    inference::survival::{self, Periods, RiskSums, RowScores, Timeline},
    linalg::products::array,
    model::{Outcome, RiskSets},
};

/// The program of `cox-report.toml` for one fit, whose run needs only `beta`, and the host's part of the same report.
pub(super) type RiskReport = (Program, Timeline);

impl Evaluator<'_> {
    /// The shapes of a report follow the risk sets, so no two fits share one.
    pub(super) fn prepare_risk_report(
        &self,
        batch: &Batch,
        outcome: Outcome,
        risk_sets: Arc<RiskSets>,
    ) -> impl Future<Output = Result<RiskReport>> + use<> {
        let job = self.runner.graph(self.runner.full_job(Task::RiskReport, 1, batch.has_weights()));
        let (engine, responses) = (self.runner.engine.clone(), batch.inputs());
        async move {
            let (graph, shapes) = job?;
            let divide = move || {
                let periods = Periods::new(&risk_sets.slots);
                Ok((survival::report_inputs(&risk_sets.slots, &periods), periods, risk_sets))
            };
            let (times, periods, risk_sets) = engine.compute_as("divide the time", divide).await?;
            try_join(
                engine.prepare(&graph, shapes.and(&responses).and(&times), 1),
                engine
                    .compute_as("order the events", move || Ok(Timeline::new(&outcome, &risk_sets, periods))),
            )
            .await
        }
    }

    /// [`covariances`](Self::covariances), for the Cox model.
    pub(super) async fn with_risk_sets(
        &mut self,
        trials: &[Trial<'_>],
        shares: Vec<Share>,
    ) -> Result<Vec<Covariance>> {
        let mut covariances = Vec::new();
        for (trial, outputs) in trials.iter().zip(shares) {
            let outcome = trial.problem.outcome.clone();
            let Some(risk_sets) = outcome.response().risk_sets.clone() else { continue };
            let live = self.batch.only([trial.place]);
            let local = self.basis.local_column(&trial.problem.widened(trial.beta));
            let beta = Inputs::new().with("beta", live.stack([Vec::from_iter(local.iter().copied())]));
            let (program, timeline) = match self.risk_report.take() {
                Some(report) => report,
                None => self.prepare_risk_report(&live, outcome.clone(), risk_sets.clone()).await?,
            };
            let reported = program.run(beta.clone()).await?;
            self.runner.report.add(program.preparation());
            self.runner.report.add(reported.report());
            let risks = live.shares(reported).pop().map(|share| (share, timeline));
            let mut scores = None;
            if trial.problem.is_robust {
                let basis = self.basis.clone();
                let shares = self.run(Task::ScoreVariance, &live, beta).await?;
                let sum = move |share: Share| {
                    let [expected, risks, means, table] =
                        ["expected", "risks", "means", "table"].map(|name| share.slice(name));
                    let parts =
                        RowScores { expected: expected?, risks: risks?, means: means?, table: table? };
                    let variance = survival::score_variance(&outcome, &risk_sets, &parts);
                    Ok(Vec::from_iter(array(&basis.mapped(variance.as_ref()))))
                };
                scores = self
                    .runner
                    .engine
                    .compute_as("sum the scores", move || shares.into_iter().next().map(sum).transpose())
                    .await?;
            }
            covariances.push(Covariance { structure: self.runner.structure.clone(), outputs, scores, risks });
        }
        Ok(covariances)
    }
}

impl Covariance {
    /// For the Cox model, its sums over the risk sets of a design with so many columns.
    pub fn risk_sums(&self, columns: usize) -> Result<Option<RiskSums<'_>>> {
        let Some((share, timeline)) = &self.risks else { return Ok(None) };
        Ok(Some(RiskSums {
            timeline,
            eta: share.slice("eta")?,
            shift: share.scalar("shift")?,
            hazards: share.slice("hazards")?,
            variances: share.slice("variances")?,
            running: share.matrix("running", columns)?,
            means: share.matrix("means", columns)?,
            timed: [share.square("timed_once")?, share.square("timed_twice")?],
        }))
    }
}
