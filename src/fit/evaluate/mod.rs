//! All that a batch of fits needs from the rows: the criterion at some hyperparameters, and what follows the search.
//!
//! Each method runs one shipped graph, through the engine's public API, for some of the batch's fits. The rest are masked.

mod batch;
mod criterion;
mod first_pass;
mod runner;
mod structure;
mod task;

use std::sync::Arc;

pub use batch::{Batch, Share};
pub use criterion::{Point, State};
use faer::Mat;
pub use first_pass::set_up;
use futures_util::future::join_all;
use ndarray::{Array1, Array2, Axis};
pub use runner::Runner;
pub use task::{Source, Task};

use super::{Options, problem::Problem};
use crate::{
    Error, Family, Inputs, Resident, Result, Status, Value,
    fitted::{Estimates, Fitted},
    inference::{likelihood_ratio::testable, posterior::Sums},
    model::WorkingBasis,
};

/// Up to this many operations, waking another thread takes longer than the work.
const QUICK: usize = 1 << 17;

/// The log λ of a penalty that holds a term at 0, and minus that of one that leaves it alone.
const HELD: f64 = 300.0;

/// Runs the graphs for fits that keep the same columns, and so share one map and one set of penalties.
pub struct Evaluator<'a> {
    pub runner: &'a mut Runner,
    pub problems: Vec<Arc<Problem>>,
    batch: Batch,
    map: Inputs,
    /// The penalties' roots and owners.
    roots: Inputs,
    /// The roots and owners with one more penalty for each term, once a refit has needed them.
    holds: Option<(Task, Inputs)>,
    /// Where the exact criterion comes from, and what its graph is told so that it need not read the rows for that.
    exact: (Source, Inputs),
}

/// Where one fit is to be evaluated.
pub struct Trial {
    /// The fit's index among the evaluator's problems.
    pub place: usize,
    pub rho: Vec<f64>,
    /// The coefficients. The criterion takes them only as a start.
    pub beta: Vec<f64>,
}

/// The deviance as a quadratic about each fit's β.
pub struct Expansion {
    beta: Array2<f64>,
    deviance: Value,
    score: Value,
    gram: Resident,
}

/// A criterion that reads no rows, and is exact only at the β of its expansion.
pub struct Surrogate(Inputs);

/// One fit's outputs of `covariance.toml`, and of `score-variance.toml` if it has sampling weights.
pub struct Covariance {
    structure: Arc<dyn structure::Structure>,
    outputs: Share,
    scores: Option<Share>,
}

impl<'a> Evaluator<'a> {
    pub async fn new(
        runner: &'a mut Runner,
        batch: Batch,
        mut problems: Vec<Problem>,
        options: &Options,
    ) -> Result<Self> {
        let (map, roots) = runner.penalties(&problems[0].basis);
        let structure = runner.structure.clone();
        let mut known = Inputs::new();
        if let Some(task) = structure.first_task() {
            let guesses = Vec::from_iter(problems.iter().map(|problem| problem.initial.first_guess()));
            let inputs = map.clone().with("beta", batch.stack(guesses));
            let inputs = inputs.with_optional("shape", runner.starting_shape(&batch, options));
            let shares = runner.run(task, &batch, problems[0].basis.size(), inputs).await?;
            known = structure.begin(&mut problems, &shares, options)?;
        }
        let problems = problems.into_iter().map(Arc::new).collect();
        let mut evaluator =
            Self { runner, problems, batch, map, roots, holds: None, exact: (Source::Rows, known) };
        if evaluator.runner.is_quadratic() {
            let at_centre = |(place, problem): (usize, &Arc<Problem>)| Trial {
                place,
                rho: problem.hyperparameters.start(),
                beta: problem.initial.centre.clone(),
            };
            let trials = Vec::from_iter(evaluator.problems.iter().enumerate().map(at_centre));
            let (expansion, _) = evaluator.expand(&trials, None).await?;
            let flat = Array2::zeros(expansion.beta.dim());
            evaluator.exact = (Source::Expansion, expansion.with_slopes(flat));
        }
        Ok(evaluator)
    }

    /// The criterion at each trial. The outer error is no one fit's.
    pub async fn criterion(
        &mut self,
        trials: Vec<Trial>,
        surrogate: Option<&Surrogate>,
    ) -> Result<Vec<Result<Point<State>>>> {
        let (source, known) =
            surrogate.map_or((self.exact.0, &self.exact.1), |surrogate| (Source::Expansion, &surrogate.0));
        let (live, inputs) = self.at(&trials, "start", "theta");
        let shares = self.run(Task::Criterion(source), &live, inputs.and(known)).await?;
        let is_surrogate = surrogate.is_some();
        let Runner { engine, structure, .. } = &*self.runner;
        let points = trials.into_iter().zip(shares).map(|(trial, share)| {
            let problem = self.problems[trial.place].clone();
            // A few rounds of special functions at each node of the saturated likelihood fit the scale.
            let cost = trial.beta.len() * trial.rho.len()
                + problem.basis.cost()
                + 2000 * problem.totals.saturated.nodes.len();
            let structure = structure.clone();
            let work = move || criterion::assemble(&problem, &*structure, trial.rho, &share, is_surrogate);
            async move { if cost <= QUICK { work() } else { engine.compute_as("assemble REML", work).await } }
        });
        Ok(join_all(points).await)
    }

    /// One pass at each trial, with each one's outputs. The fits at the places `sloping` also get the slope of log|H|.
    pub async fn expand(
        &mut self,
        trials: &[Trial],
        sloping: Option<&[usize]>,
    ) -> Result<(Expansion, Vec<Share>)> {
        let (live, inputs) = self.at(trials, "beta", "theta");
        let mask = sloping.map(|places| self.batch.only(places.iter().copied()).mask());
        let task = Task::Expansion { has_slopes: mask.is_some() };
        let shares = self.run(task, &live, inputs.with_optional("sloping", mask)).await?;
        let outputs = &shares[0].outputs;
        let expansion = Expansion {
            beta: live.stack(trials.iter().map(|trial| &*trial.beta)),
            deviance: outputs.value("deviance")?.clone(),
            score: outputs.value("score")?.clone(),
            gram: outputs.resident("gram")?.clone(),
        };
        Ok((expansion, shares))
    }

    /// An expansion, with the slope of log|H| in β of the fits at some places. For the others it is taken to be 0.
    pub fn surrogate<'s>(
        &self,
        expansion: &Expansion,
        slopes: impl Iterator<Item = (usize, &'s [f64])>,
    ) -> Surrogate {
        let mut stacked = Array2::zeros(expansion.beta.dim());
        slopes.for_each(|(place, slope)| {
            stacked.row_mut(self.batch.slot(place)).assign(&ndarray::aview1(slope))
        });
        Surrogate(expansion.with_slopes(stacked))
    }

    /// What is reported of the fits that end at these trials. An expansion there spares a pass if its weights are Fisher's.
    pub async fn covariance(
        &mut self,
        trials: &[Trial],
        expansion: Option<&Expansion>,
    ) -> Result<Vec<Covariance>> {
        let expansion = expansion.filter(|_| self.runner.model.family().is_canonical());
        let responses = || self.problems.iter().map(|problem| problem.outcome.response());
        let task = self
            .runner
            .covariance_task(expansion.is_some(), responses().any(|response| response.has_counts()));
        let has_sampling_weights =
            |trial: &Trial| self.problems[trial.place].outcome.response().has_sampling_weights;
        let sampled = Vec::from_iter(trials.iter().map(has_sampling_weights));

        let (live, inputs) = self.at(trials, "beta", "shape");
        let shares =
            self.run(task, &live, inputs.and(&expansion.map(Expansion::sums).unwrap_or_default())).await?;
        let mut scores = Vec::new();
        if sampled.contains(&true) {
            let inputs = self.map.clone().with("beta", live.stack(trials.iter().map(|trial| &*trial.beta)));
            let inputs = inputs.with_optional("shape", self.parameters(&live, trials));
            scores = self.run(Task::ScoreVariance, &live, inputs).await?;
        }
        let mut scores = scores.into_iter();
        let covariance = |(outputs, is_sampled): (Share, bool)| Covariance {
            structure: self.runner.structure.clone(),
            outputs,
            scores: scores.next().filter(|_| is_sampled),
        };
        Ok(shares.into_iter().zip(sampled).map(covariance).collect())
    }

    /// Frees what only the searches need. The criterion must not be asked for again.
    pub fn end_searches(&mut self) {
        self.exact.1 = Inputs::new();
        self.runner.release();
    }

    /// The least penalised deviance of each trial with one of its [`testable`] terms held at 0, or NaN if that is not found.
    pub async fn refit(&mut self, trials: &[Trial], terms: &[usize]) -> Result<Vec<f64>> {
        let problem = &self.problems[0];
        let smoothing = problem.hyperparameters.smoothing();
        let count = smoothing.end + testable(problem.outcome.terms()).count();
        let (task, holds) = self.holds.get_or_insert_with(|| holds(problem)).clone();
        let rhos = Vec::from_iter(trials.iter().zip(terms).map(|(trial, term)| {
            let mut rho = trial.rho[smoothing.clone()].to_vec();
            rho.resize(count, -HELD);
            rho[smoothing.end + term] = HELD;
            rho
        }));
        let (live, inputs) = self.at(trials, "start", "shape");
        let inputs = inputs.and(&holds).with("rho", live.stack(rhos.iter().map(Vec::as_slice)));
        let objective = |share: &Share| match share.slice::<u8>("converged")?[0] {
            0 => Ok(f64::NAN),
            _ => share.scalar("objective"),
        };
        self.run(task, &live, inputs).await?.iter().map(objective).collect()
    }

    /// A value for each row of the design, in the order of the data.
    pub async fn fitted(&mut self, place: usize, family: &Family, estimates: &Estimates) -> Result<Fitted> {
        let terms = self.runner.model.terms.clone();
        let (graph, inputs) = estimates.job(terms.groups());
        let outputs = self.runner.run_fitted(graph, inputs.with("map", terms.map())).await?;
        // A trait has fitted values for the rows that it lacks too, which its own may not identify.
        let null_space =
            self.problems[place].outcome.cohort().map(|_| estimates.null_space.clone()).unwrap_or_default();
        let arranged = move |values: &[f64]| {
            let values = null_space.mask(values, &terms.design, terms.map.as_ref());
            terms.groups().map(|groups| groups.unsorted(&values)).unwrap_or(values)
        };
        let family = family.clone();
        self.runner.engine.compute(move || Fitted::new(&family, &outputs, arranged)).await
    }

    /// The fits of some trials, with the penalties and all that the trials say. Graphs differ in what they call β and θ.
    fn at(&self, trials: &[Trial], beta: &str, theta: &str) -> (Batch, Inputs) {
        let live = self.batch.only(trials.iter().map(|trial| trial.place));
        let smoothing = self.problems[0].hyperparameters.smoothing();
        let precisions = Vec::from_iter(
            trials.iter().map(|trial| self.problems[trial.place].hyperparameters.precisions(&trial.rho)),
        );
        let inputs = self
            .runner
            .structure
            .at(live.stack(precisions.iter().map(Vec::as_slice)))
            .and(&self.map)
            .and(&self.roots)
            .with("rho", live.stack(trials.iter().map(|trial| &trial.rho[smoothing.clone()])))
            .with(beta, live.stack(trials.iter().map(|trial| &*trial.beta)))
            .with_optional(theta, self.parameters(&live, trials));
        (live, inputs)
    }

    /// Each fit's value of the family's parameter, if that is estimated.
    fn parameters(&self, live: &Batch, trials: &[Trial]) -> Option<Array1<f64>> {
        let values = |trial: &Trial| self.problems[trial.place].hyperparameters.parameter_values(&trial.rho);
        let values = live.stack(Vec::from_iter(trials.iter().map(values)).iter().map(Vec::as_slice));
        (values.ncols() > 0).then(|| values.remove_axis(Axis(1)))
    }

    async fn run(&mut self, task: Task, live: &Batch, inputs: Inputs) -> Result<Vec<Share>> {
        self.runner.run(task, live, self.problems[0].basis.size(), inputs).await
    }
}

impl Expansion {
    fn sums(&self) -> Inputs {
        Inputs::new().with("pilot_deviance", self.deviance.clone()).with("pilot_gram", &self.gram)
    }

    fn with_slopes(&self, slopes: Array2<f64>) -> Inputs {
        self.sums()
            .with("pilot_score", self.score.clone())
            .with("pilot_beta", self.beta.clone())
            .with("pilot_slope", slopes)
    }
}

impl Covariance {
    /// `state` is the fit that it was found at.
    pub fn sums(&self, problem: &Problem, state: &State) -> Result<Sums<'_>> {
        let status = self.outputs.slice::<Status>("status")?[0];
        if !status.is_fine() {
            return Err(Error::Numerical { node: "covariance".into(), status });
        }
        let residuals = self.outputs.slice::<f64>("sums")?;
        let precisions = problem.hyperparameters.precisions(&state.rho);
        Ok(Sums {
            deviance: self.outputs.scalar("deviance")?,
            gram: self.outputs.square("gram")?,
            inverse: self.outputs.square("inverse")?,
            pearson: residuals[0],
            skew: residuals[1],
            score_variance: self.scores.as_ref().map(|share| share.square("variance")).transpose()?,
            effects: self.structure.effects(
                &self.outputs,
                &state.beta[problem.basis.size()..],
                &precisions,
            )?,
        })
    }
}

/// The penalties' roots and owners, with one more penalty for each term, which is the identity on its coefficients.
fn holds(problem: &Problem) -> (Task, Inputs) {
    let basis: &WorkingBasis = &problem.basis;
    let first = problem.hyperparameters.smoothing().end;
    let terms = Vec::from_iter(testable(problem.outcome.terms()));
    let held = (first..)
        .zip(&terms)
        .flat_map(|(owner, columns)| basis.working(columns).map(move |column| (owner, column)));
    let (owners, columns): (Vec<_>, Vec<_>) = held.unzip();
    let identity = Mat::from_fn(columns.len(), basis.size(), |i, j| f64::from(columns[i] == j));
    let owners = [&basis.owners[..], &owners].concat();
    let task = Task::Refit { roots: owners.len(), penalties: first + terms.len() };
    (task, runner::root_inputs(&faer::concat![[basis.roots], [identity]], &owners))
}
