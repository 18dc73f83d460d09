//! Turns a batch of responses into problems, by a pass at a guess from y.

use std::sync::Arc;

use futures_util::future::{join, join_all, try_join, try_join_all};
use ndarray::Array2;

use super::{Batch, Runner, Share, Task};
use crate::{
    Inputs, Resident, Result,
    fit::{
        Options,
        problem::{FirstPass, Problem, Start, Totals},
    },
    likelihood::Support,
    model::{Outcome, WorkingBasis},
};

/// Each outcome's problem, or why it has none. Meanwhile it prepares the program of a `later` task.
pub async fn set_up(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    later: Task,
    options: &Options,
) -> Result<Vec<Result<Problem>>> {
    let engine = runner.engine.clone();
    let family = options.starting(runner.model.family());
    let totals = try_join_all(outcomes.iter().cloned().map(|outcome| {
        let family = family.clone();
        engine.compute_one_of(outcomes.len(), "sum the likelihood", move || {
            Totals::new(outcome.unpacked().response(), &family)
        })
    }));
    let starts = starts(runner, batch, outcomes, later, options);
    // The host can work while the first pass runs, but ranks must make their calls one at a time.
    let (totals, starts) = if engine.ranks().is_alone() {
        try_join(totals, starts).await?
    } else {
        (totals.await?, starts.await?)
    };
    let shared = runner.shared_basis();
    let problems =
        outcomes.iter().cloned().zip(starts).zip(totals).map(async |((outcome, start), totals)| {
            let is_slow = totals.saturated.nodes.len() > 1;
            let shared = shared.clone();
            let pose = move || Ok(Problem::new(outcome, start?, totals, shared));
            if is_slow {
                engine.compute_one_of(outcomes.len(), "sum the likelihood", pose).await
            } else {
                pose()
            }
        });
    Ok(join_all(problems).await)
}

async fn starts(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    later: Task,
    options: &Options,
) -> Result<Vec<Result<Start>>> {
    let basis = runner.full_basis();
    // The first program settles the device, if an upload has not.
    let (prepared, basis) = join(runner.prepare_first_pass(batch), basis).await;
    prepared?;
    let basis = runner.keep_basis(basis?);
    let program = runner.precompile(later, batch);
    let (starts, program) = join(from_passes(runner, batch, outcomes, &basis, options), program).await;
    runner.adopt(program?);
    starts
}

async fn from_passes(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    basis: &Arc<WorkingBasis>,
    options: &Options,
) -> Result<Vec<Result<Start>>> {
    let design = runner.model.terms().design();
    let inputs = Inputs::new()
        .with("beta", Array2::<f64>::zeros((batch.width, design.columns())))
        .with_optional("shape", runner.starting_shape(batch, options));
    let first = runner.run(Task::FirstPass, batch, 0, inputs.clone()).await?;
    let mut passes = Vec::from_iter(first.into_iter().map(|share| vec![share]));
    // The first guess may give a row an η that it cannot have, and a fit to a constant will not.
    if runner.model.family().description().eta != Support::Real {
        let means =
            batch.stack(outcomes.iter().map(|outcome| std::slice::from_ref(&outcome.response().mean)));
        let y = Array2::from_shape_fn((batch.width, design.rows()), |(slot, _)| means[[slot, 0]]);
        let flat = runner.run(Task::FirstPass, batch, 0, inputs.with("y", &Resident::new(y))).await?;
        passes.iter_mut().zip(flat).for_each(|(passes, share)| passes.push(share));
    }
    runner.release();
    let starts = outcomes.iter().cloned().zip(passes).map(|(outcome, shares)| {
        let options = options.clone();
        let basis = basis.clone();
        runner.engine.compute_one_of(outcomes.len(), "find a start", move || {
            let passes = shares.iter().map(sums).collect::<Result<Vec<_>>>()?;
            Start::new(&outcome, basis, &passes, &options)
        })
    });
    Ok(join_all(starts).await)
}

fn sums(share: &Share) -> Result<FirstPass<'_>> {
    Ok(FirstPass { gram: share.square("gram")?, score: share.slice("score")? })
}
