//! One fit, as a batch of one, which starts again on the CPU if its GPU fails.

use std::time::Instant;

use futures_util::future::{BoxFuture, join};
use tracing::Instrument;

use super::{
    Options,
    compile::{self, Kind},
    evaluate::Runner,
    optimize,
    solve::{self, Slot},
    summarise,
};
use crate::{Error, GpuMode, Report, Result, fitted::Fit, model::Outcome};

pub fn fit(mut runner: Runner, outcome: Outcome, options: &Options) -> BoxFuture<'_, Result<Fit>> {
    Box::pin(async move {
        let (started, engine, model) = (Instant::now(), runner.engine.clone(), &outcome.model);
        let first = attempt(&mut runner, &outcome, options).instrument(tracing::info_span!("fit"));
        let (mut result, compiled) = compile::completing(&engine, model, &[Kind::Single], first).await;
        runner.report.add(&compiled);
        if let (Err(Error::Gpu(error)), GpuMode::Auto) = (&result, engine.mode())
            && engine.ranks().is_alone()
        {
            let reason = summarise::started_again(error);
            let lost = runner.report;
            runner = Runner::new(engine.without_gpu()?, model, options.method);
            result = attempt(&mut runner, &outcome, options)
                .await
                .map(|fit| summarise::after_fallback(fit, &reason));
            let on_cpu = std::mem::replace(&mut runner.report, lost);
            runner.report.add(&Report { reason, ..on_cpu });
        }
        result.map(|fit| Fit { execution: runner.report, elapsed: started.elapsed(), ..fit })
    })
}

async fn attempt(runner: &mut Runner, outcome: &Outcome, options: &Options) -> Result<Fit> {
    let (sent, fit) = join(runner.send_design(), fit_alone(runner, outcome, options)).await;
    runner.report.add(&sent?);
    fit
}

async fn fit_alone(runner: &mut Runner, outcome: &Outcome, options: &Options) -> Result<Fit> {
    let outcomes = std::slice::from_ref(outcome);
    let batch = runner.batch(outcomes).await?;
    let task = optimize::usual_task(runner, &runner.model.response);
    runner.upload(Some(&batch), task, optimize::expected_runs(runner)).await?;
    runner.make_proxy(1).await?;
    let mut slots = [Slot::New];
    solve::advance(runner, &batch, outcomes, &mut slots, 0, options).await?;
    let [Slot::Finished(result, due)] = slots else { unreachable!("no fit was to be left for later") };
    let mut fit = (*result)?;
    let keep = |residuals| {
        fit.residuals = residuals;
        Ok(())
    };
    runner.residuals(Vec::from_iter(due), keep).await?;
    Ok(fit)
}
