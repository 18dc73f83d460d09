//! Turns a batch of responses into problems, by a pass at a guess from y.

use std::{
    pin::{Pin, pin},
    sync::Arc,
};

use faer::Col;
use futures_util::future::{Either, MaybeDone, OptionFuture, join, join_all, maybe_done, select};
use ndarray::Array2;

use super::{Batch, Runner, Share, Task, parameters};
use crate::{
    Family, Inputs, Resident, Result,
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
    let totals = join_all(outcomes.iter().cloned().map(|outcome| {
        let family = family.clone();
        engine.compute_one_of(outcomes.len(), "sum the likelihood", move || Totals::new(&outcome, &family))
    }));
    // The host sums while the device works, but ranks must make their calls one at a time.
    let mut totals = Box::pin(maybe_done(totals));
    if !engine.ranks().is_alone() {
        totals.as_mut().await;
    }
    let basis = runner.full_basis();
    // The first program settles the device, if an upload has not. The later one is planned while that moves the rows.
    let mut program = Box::pin(maybe_done(runner.precompile(later, batch)));
    let first = beside(totals.as_mut(), join(runner.prepare_first_pass(batch), basis));
    let (prepared, basis) = beside(program.as_mut(), first).await;
    prepared?;
    let basis = runner.keep_basis(basis?);
    let likely = batch.inputs().and(&runner.penalties(&basis).only("roots"));
    // A search on a proxy has a map of its own.
    let likely =
        if runner.proxy.is_some() { likely } else { likely.and(&runner.penalties(&basis).only("map")) };
    let pose = async {
        // A family that is not scalar makes its first pass at the null model.
        if !family.is_scalar() {
            totals.as_mut().await;
        }
        let inputs =
            first_inputs(runner, batch, &family, totals.as_mut().output_mut().map(|totals| &**totals));
        let ((), passes) = join(totals.as_mut(), passes(runner, batch, outcomes, inputs)).await;
        let totals = totals.as_mut().take_output().expect("they were waited for");
        Ok(problems(runner, outcomes, &basis, passes?, totals, options).await)
    };
    // The first pass is launched first, and the later one is readied while that runs.
    let ready = async {
        program.as_mut().await;
        let program = program.as_mut().take_output().expect("it was waited for")?;
        OptionFuture::from(program.map(|program| program.bound_to(likely))).await.transpose()
    };
    let (problems, program): (Result<_>, _) = join(pose, ready).await;
    runner.adopt(program?);
    problems
}

/// Waits for some work, and meanwhile keeps some other work going, which it polls second.
async fn beside<T, F: Future>(other: Pin<&mut MaybeDone<F>>, work: impl Future<Output = T>) -> T {
    match select(pin!(work), other).await {
        Either::Left((done, _)) => done,
        Either::Right(((), work)) => work.await,
    }
}

/// Each fit's β and parameters.
fn first_inputs(
    runner: &Runner,
    batch: &Batch,
    family: &Family,
    totals: Option<&[Result<Totals>]>,
) -> Inputs {
    let terms = runner.model.terms();
    let own = |place: usize| totals.and_then(|totals| totals[place].as_ref().ok());
    let beta = |place: usize| {
        let constants = own(place).and_then(|totals| totals.constants.as_ref());
        let local = constants.map(|constants| &terms.map * terms.at_constants(constants.predictors()));
        Vec::from_iter(local.unwrap_or_else(|| Col::zeros(terms.map.nrows())).iter().copied())
    };
    let values = |place: usize| own(place).map_or(family, |totals| &totals.starting).values().to_vec();
    let shape = parameters(batch, (0..batch.count()).map(values))
        .filter(|_| runner.model.family().has_free_parameters());
    Inputs::new().with("beta", batch.stack((0..batch.count()).map(beta))).with_optional("shape", shape)
}

async fn passes(
    runner: &mut Runner,
    batch: &Batch,
    outcomes: &[Outcome],
    inputs: Inputs,
) -> Result<Vec<Vec<Share>>> {
    let first = runner.run(Task::FirstPass, batch, 0, inputs.clone()).await?;
    let mut passes = Vec::from_iter(first.into_iter().map(|share| vec![share]));
    // The first guess may give a row an η that it cannot have, and a fit to a constant will not.
    let family = runner.model.family();
    if family.is_scalar() && family.description().eta != Support::Real {
        let means =
            batch.stack(outcomes.iter().map(|outcome| std::slice::from_ref(&outcome.response().mean)));
        let y = Array2::from_shape_fn((batch.width, runner.model.terms().design.rows()), |(slot, _)| {
            means[[slot, 0]]
        });
        let flat = runner.run(Task::FirstPass, batch, 0, inputs.with("y", &Resident::new(y))).await?;
        passes.iter_mut().zip(flat).for_each(|(passes, share)| passes.push(share));
    }
    runner.release();
    Ok(passes)
}

async fn problems(
    runner: &Runner,
    outcomes: &[Outcome],
    basis: &Arc<WorkingBasis>,
    passes: Vec<Vec<Share>>,
    totals: Vec<Result<Totals>>,
    options: &Options,
) -> Vec<Result<Problem>> {
    let problems = outcomes.iter().cloned().zip(passes).zip(totals).map(|((outcome, shares), totals)| {
        let options = options.clone();
        let basis = basis.clone();
        let shared = runner.shared_basis();
        runner.engine.compute_one_of(outcomes.len(), "find a start", move || {
            let mut totals = totals?;
            if outcome.response().family.has_risk_sets() {
                totals.null.deviance = shares[0].scalar("deviance")?;
            }
            let passes = shares.iter().map(sums).collect::<Result<Vec<_>>>()?;
            let start = Start::new(&outcome, basis, &passes, &totals, &options)?;
            Ok(Problem::new(outcome, start, totals, shared, &options))
        })
    });
    join_all(problems).await
}

fn sums(share: &Share) -> Result<FirstPass<'_>> {
    Ok(FirstPass {
        gram: share.square("gram")?,
        score: share.slice("score")?,
        uncentred: share.square("uncentred").ok(),
    })
}
