//! All that a batch of fits needs from the rows: their searches, and what follows those.
//!
//! Each method runs one shipped graph, through the engine's public API, for some of the batch's fits. The rest are masked.

mod batch;
mod first_pass;
mod firth;
mod fitted;
mod proxy;
mod residuals;
mod responses;
mod risk_sets;
mod runner;
mod structure;
mod task;

use std::{ops::Range, sync::Arc};

pub use batch::{Batch, Share};
use bytemuck::cast_slice;
use faer::{Mat, MatRef};
pub use first_pass::set_up;
pub use fitted::Finished;
use futures_util::future::{OptionFuture, join, try_join_all};
use ndarray::{Array1, Array2, Array3, array};
pub use proxy::Proxy;
pub use residuals::Due;
pub use responses::Form;
pub use runner::Runner;
pub use task::{SPARE_GUESSES, Source, Task};

use super::{Options, problem::Problem};
use crate::{
    Error, Inputs, Result, Status, Value,
    fitted::Method,
    inference::{
        likelihood_ratio::testable,
        posterior::{Inferred, Sums},
        robust,
        survival::Timeline,
    },
    linalg::products::{array, times},
    model::WorkingBasis,
};

/// The log λ of a penalty that holds a term at 0, and minus that of one that leaves it alone.
const HELD: f64 = 300.0;

/// Runs the graphs for one batch.
pub struct Evaluator<'a> {
    pub runner: &'a mut Runner,
    batch: &'a Batch,
    /// The basis that the graphs work in, with its map and its penalties.
    basis: Arc<WorkingBasis>,
    penalties: Inputs,
    /// What the structure's searches are told, so that they need not read the rows for it.
    known: Inputs,
    /// A Cox fit's report, if that was prepared during its search.
    risk_report: Option<risk_sets::RiskReport>,
}

/// One of a batch's fits, at some ρ and some β in the columns that it keeps.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub place: usize,
    pub problem: &'a Problem,
    pub rho: &'a [f64],
    pub beta: &'a [f64],
}

/// One of a batch's searches, in the form that `search.toml` takes. Its vectors have all the graphs' columns.
pub struct Resumed<'a> {
    pub place: usize,
    pub problem: &'a Problem,
    pub state: &'a [i64],
    pub beta: &'a [f64],
    /// [`SPARE_GUESSES`] vectors, one after another.
    pub guesses: &'a [f64],
}

/// When a run of some searches is to stop, with those that are left to be resumed.
#[derive(Clone, Copy)]
pub struct Pause {
    /// After so many rounds or, if there are none, so many steps.
    pub after_trips: usize,
    /// Once no more than so many are going.
    pub at_few: usize,
}

/// One fit's covariance from `search.toml`.
pub struct Covariance {
    structure: Arc<dyn structure::Structure>,
    outputs: Share,
    /// For robust errors, Σ uuᵀ in C order.
    scores: Option<Vec<f64>>,
    /// For the Cox model, the outputs of `cox-report.toml` and what goes with them.
    risks: Option<(Share, Timeline)>,
}

impl<'a> Evaluator<'a> {
    /// `new` are the problems that have just been posed, which the structure completes, and `carried` the others.
    pub async fn new(
        runner: &'a mut Runner,
        batch: &'a Batch,
        new: &mut [(usize, Problem)],
        carried: &[(usize, Arc<Problem>)],
        options: &Options,
    ) -> Result<Self> {
        let basis = new.first().map_or_else(|| &*carried[0].1, |(_, problem)| problem).solved.clone();
        let mut evaluator = Self {
            risk_report: None,
            penalties: runner.penalties(&basis),
            runner,
            batch,
            basis,
            known: Inputs::new(),
        };
        evaluator.settle(new).await?;
        let structure = evaluator.runner.structure.clone();
        if let Some(task) = structure.first_task() {
            let carried = carried.iter().map(|(place, problem)| (*place, &**problem));
            let all = Vec::from_iter(new.iter().map(|(place, problem)| (*place, problem)).chain(carried));
            let live = batch.only(all.iter().map(|(place, _)| *place));
            let guesses = all.iter().map(|(_, problem)| problem.widened(problem.first_guess()));
            let inputs = evaluator.map().with("beta", live.stack(guesses));
            let inputs = inputs
                .with_optional("shape", starting_parameters(&live, all.iter().map(|(_, problem)| *problem)));
            let shares = evaluator.run(task, &live, inputs).await?;
            evaluator.known = structure.begin(new, &shares, options)?;
        }
        Ok(evaluator)
    }

    /// Brings each fit that starts far off near enough for Newton's method, by steps in each predictor with the others held.
    async fn settle(&mut self, problems: &mut [(usize, Problem)]) -> Result<()> {
        let far = Vec::from_iter(problems.iter_mut().filter(|(_, problem)| problem.initial.is_far));
        if far.is_empty() {
            return Ok(());
        }
        let live = self.batch.only(far.iter().map(|(place, _)| *place));
        let problems = || far.iter().map(|(_, problem)| problem);
        let rho =
            |problem: &Problem| problem.hyperparameters.start()[problem.hyperparameters.smoothing()].to_vec();
        let inputs = self
            .roots()
            .with_optional("held", held(&live, problems()))
            .with("rho", live.stack(problems().map(rho)))
            .with("start", live.stack(problems().map(|problem| problem.widened(problem.first_guess()))))
            .with_optional("shape", starting_parameters(&live, problems()));
        let shares = self.run(Task::Settle, &live, inputs).await?;
        for ((_, problem), share) in far.into_iter().zip(shares) {
            problem.settle(problem.narrowed(share.slice("beta")?));
        }
        Ok(())
    }

    /// Goes on with some searches, and gives each one's outputs.
    pub async fn search(
        &mut self,
        source: Source,
        searches: &[Resumed<'_>],
        pause: Pause,
    ) -> Result<Vec<Share>> {
        let live = self.batch.only(searches.iter().map(|search| search.place));
        let has_counts = searches.iter().any(|search| search.problem.outcome.response().has_counts());
        let bounds =
            searches.iter().map(|search| cast_slice(&search.problem.hyperparameters.bounds()).to_vec());
        let guesses = live.stack(searches.iter().map(|search| search.guesses));
        let limits = [pause.after_trips, pause.at_few].map(|limit| i64::try_from(limit).unwrap_or(i64::MAX));
        let inputs = self
            .penalised(&live, searches.iter().map(|search| search.problem))
            .and(&self.known)
            .and(&self.runner.structure.of_basis(self.runner.model.terms(), &self.basis))
            .with("bounds", folded::<f64>(live.stack(bounds), [searches[0].problem.hyperparameters.len(), 2]))
            .with("guesses", folded(guesses, [SPARE_GUESSES, self.basis.size()]))
            .with("resumed", live.stack_among_zeros(searches.iter().map(|search| search.state)))
            .with("start", live.stack(searches.iter().map(|search| search.beta)))
            .with("pause", array![limits[0], limits[1]]);
        let penalised = (searches[0].problem.method == Method::Ml).then(|| {
            let mut mask = Array2::<u8>::ones((live.width, self.basis.size()));
            self.basis.unpenalised.iter().for_each(|&j| mask.column_mut(j).fill(0));
            mask
        });
        let inputs = inputs.with_optional("penalised", penalised);
        let proxy = self.runner.proxy.as_ref().filter(|_| source == Source::Proxy);
        let inputs = inputs.with_optional(
            "map",
            proxy.map(|proxy| array(&times(proxy.map.as_ref(), self.basis.map.as_ref()))),
        );
        let outcome = &searches[0].problem.outcome;
        let risk_sets = outcome.response().risk_sets.clone();
        let risk_sets = risk_sets.filter(|_| self.risk_report.is_none() && self.runner.can_prepare_ahead());
        let ahead = OptionFuture::from(
            risk_sets.map(|risk_sets| self.prepare_risk_report(&live, outcome.clone(), risk_sets)),
        );
        let (shares, ahead) =
            join(self.run(self.runner.search_task(source, has_counts), &live, inputs), ahead).await;
        // One that could not be prepared is tried again when it is needed.
        self.risk_report = self.risk_report.take().or(ahead.and_then(Result::ok));
        shares
    }

    /// What is reported of the searches that ended at these trials, given their outputs.
    pub async fn covariances(&mut self, trials: &[Trial<'_>], shares: Vec<Share>) -> Result<Vec<Covariance>> {
        if self.runner.model.family().has_risk_sets() {
            return self.with_risk_sets(trials, shares).await;
        }
        let robust = Vec::from_iter(trials.iter().copied().filter(|trial| trial.problem.is_robust));
        let mut scores = self.score_variances(&robust).await?.into_iter();
        let covariance = |(trial, outputs): (&Trial, Share)| Covariance {
            structure: self.runner.structure.clone(),
            outputs,
            scores: trial.problem.is_robust.then(|| scores.next()).flatten(),
            risks: None,
        };
        Ok(trials.iter().zip(shares).map(covariance).collect())
    }

    /// The device sums over single rows of one predictor, and the host over clusters or several predictors.
    async fn score_variances(&mut self, trials: &[Trial<'_>]) -> Result<Vec<Vec<f64>>> {
        let Some(response) = trials.first().map(|trial| trial.problem.outcome.response()) else {
            return Ok(Vec::new());
        };
        if response.family.is_scalar() && response.clusters.is_none() {
            let live = self.batch.only(trials.iter().map(|trial| trial.place));
            let inputs = self
                .map()
                .with("beta", betas(&live, trials))
                .with_optional("shape", trial_parameters(&live, trials));
            let shares = self.run(Task::ScoreVariance, &live, inputs).await?;
            return shares.iter().map(|share| share.slice("variance").map(<[f64]>::to_vec)).collect();
        }
        let each = trials.iter().map(|trial| {
            let (outcome, basis, family) =
                (trial.problem.outcome.clone(), self.basis.clone(), trial.problem.family_at(trial.rho));
            let local = basis.local_column(&trial.problem.widened(trial.beta));
            self.runner.engine.compute_one_of(trials.len(), "sum the scores", move || {
                let variance = robust::score_variance(&outcome.unpacked(), &family, &local);
                let own = array(&basis.mapped(variance.as_ref())).into_iter().collect();
                outcome.response().ranks().sums("the scores", own)
            })
        });
        try_join_all(each).await
    }

    /// Frees what only the searches need. None may be asked for again.
    pub fn end_searches(&mut self) {
        self.known = Inputs::new();
        self.runner.release();
    }

    /// The least penalised deviance of each trial with some [`testable`] terms held at 0, which have these of the model's
    /// coefficients. The outputs are those of `pirls.toml`.
    pub async fn refit(&mut self, trials: &[Trial<'_>], fixed: &[Range<usize>]) -> Result<Vec<Share>> {
        let smoothing = trials[0].problem.hyperparameters.smoothing();
        let (roots, owners) = holds(&self.basis, trials[0].problem);
        let penalties = smoothing.end + testable(self.runner.model.terms()).count();
        let rhos = trials.iter().zip(fixed).map(|(trial, columns)| {
            let holds = testable(trial.problem.outcome.terms())
                .map(|own| if columns.contains(&own.start) { HELD } else { -HELD });
            Vec::from_iter(trial.rho[smoothing.clone()].iter().copied().chain(holds))
        });
        let live = self.batch.only(trials.iter().map(|trial| trial.place));
        let task = Task::Refit { roots: owners.len(), penalties };
        let inputs = self
            .map()
            .and(&self.runner.structure.at(&live, trials))
            .with_optional("held", held(&live, trials.iter().map(|trial| trial.problem)))
            .with("roots", roots)
            .with("owner", owners)
            .with("rho", live.stack(rhos))
            .with("start", betas(&live, trials))
            .with_optional("shape", trial_parameters(&live, trials));
        self.run(task, &live, inputs).await
    }

    fn map(&self) -> Inputs {
        self.penalties.only("map")
    }

    fn roots(&self) -> Inputs {
        self.map().and(&self.penalties.only("roots")).and(&self.penalties.only("owner"))
    }

    fn penalised<'p>(&self, live: &Batch, problems: impl Iterator<Item = &'p Problem>) -> Inputs {
        self.penalties.clone().with_optional("held", held(live, problems))
    }

    async fn run(&mut self, task: Task, live: &Batch, inputs: Inputs) -> Result<Vec<Share>> {
        self.runner.run(task, live, self.basis.size(), inputs).await
    }
}

impl Covariance {
    /// Leaves out the columns that the fit dropped.
    pub fn narrowed(mut self, problem: &Problem) -> Result<Self> {
        if problem.has_held_columns() {
            for name in ["gram", "inverse"] {
                self.outputs.replace(name, |matrix| problem.narrowed_square(matrix))?;
            }
            for name in self.structure.outputs_by_column() {
                self.outputs.replace(name, |rows| problem.narrowed_rows(rows))?;
            }
            self.scores = self.scores.map(|matrix| problem.narrowed_square(&matrix));
        }
        Ok(self)
    }

    /// The outputs of `inference.toml`, if its graph has them.
    fn inferred(&self) -> Option<Inferred<'_>> {
        let of = |name| self.outputs.slice(name).ok();
        Some(Inferred {
            edfs: of("edf")?,
            reference_dfs: of("reference_df")?,
            variances: of("variances")?,
            lengths: of("lengths")?,
        })
    }

    /// `trial` is where it was found.
    pub fn sums<'a>(&'a self, trial: Trial<'a>) -> Result<Sums<'a>> {
        let status = self.outputs.slice::<Status>("status")?[0];
        if !status.is_fine() {
            return Err(Error::Numerical { node: "covariance".into(), status });
        }
        let residuals = self.outputs.slice::<f64>("sums")?;
        let mut sums = Sums {
            deviance: self.outputs.scalar("deviance")?,
            gram: self.outputs.square("gram")?,
            inverse: self.outputs.square("inverse")?,
            pearson: residuals[0],
            skew: residuals[1],
            score_variance: self
                .scores
                .as_ref()
                .map(|all| MatRef::from_row_major_slice(all, all.len().isqrt(), all.len().isqrt())),
            inferred: self.inferred().filter(|_| !trial.problem.has_held_columns()),
            effects: Vec::new(),
            levels: None,
        };
        self.structure.complete(&mut sums, &self.outputs, trial).map(|()| sums)
    }
}

/// Each fit's row as a matrix.
fn folded<T>(rows: Array2<T>, [height, width]: [usize; 2]) -> Array3<T> {
    let fits = rows.nrows();
    rows.into_shape_with_order((fits, height, width)).expect("each row has that many elements")
}

fn betas(live: &Batch, trials: &[Trial]) -> Array2<f64> {
    live.stack(trials.iter().map(|trial| trial.problem.widened(trial.beta)))
}

/// The input `shape`, from each fit's values of the parameters that are estimated, if there are any.
fn parameters(live: &Batch, values: impl Iterator<Item = Vec<f64>>) -> Option<Value> {
    let values = live.stack(values);
    match values.ncols() {
        0 => None,
        1 => Some(values.column(0).into()),
        _ => Some(values.into()),
    }
}

fn trial_parameters(live: &Batch, trials: &[Trial]) -> Option<Value> {
    parameters(live, trials.iter().map(|trial| trial.problem.hyperparameters.parameter_values(trial.rho)))
}

fn starting_parameters<'p>(live: &Batch, problems: impl Iterator<Item = &'p Problem>) -> Option<Value> {
    parameters(
        live,
        problems.map(|problem| problem.hyperparameters.parameter_values(&problem.hyperparameters.start())),
    )
}

/// The columns that each fit has dropped. A fit that is alone in its batch has a basis without them.
fn held<'p>(live: &Batch, problems: impl Iterator<Item = &'p Problem>) -> Option<Array2<u8>> {
    (live.width > 1).then(|| live.stack(problems.map(Problem::held)))
}

/// The penalties' roots and owners, with one more penalty for each term, which is the identity on its coefficients.
fn holds(basis: &WorkingBasis, problem: &Problem) -> (Array2<f64>, Array1<i64>) {
    let terms = (problem.hyperparameters.smoothing().end..).zip(testable(problem.outcome.terms()));
    let held = terms.flat_map(|(owner, columns)| basis.working(&columns).map(move |column| (owner, column)));
    let (owners, columns): (Vec<_>, Vec<_>) = held.unzip();
    let identity = Mat::from_fn(columns.len(), basis.size(), |i, j| f64::from(columns[i] == j));
    let owners = basis.owners.iter().chain(&owners).map(|&owner| owner as i64);
    (array(&faer::concat![[basis.roots], [identity]]), owners.collect())
}
