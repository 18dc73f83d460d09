//! The search for the hyperparameters: from the problems of a batch to their optima, by the strategy that reads the rows least.

mod newton;
mod optimizer;
mod profile;
pub mod restart;
mod search;
mod surrogate;

pub use newton::MAX_ROUNDING;
pub use search::{Found, Search};

use super::{
    Options,
    evaluate::{Evaluator, Expansion, Runner, Source, State, Task},
};
use crate::Result;

/// With fewer rows than this, or than this for each coefficient, the weights change too much and passes cost little.
const MIN_ROWS: usize = 10_000;
const MIN_ROWS_EACH: usize = 20;

/// Where a search ended.
type Optimum = newton::Optimum<State>;

/// What the optimizer's steps are taken on.
#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    /// The criterion itself: PIRLS at each ρ or, if the deviance is quadratic, one expansion for all.
    Exact,
    /// A few passes, each with a search over its expansion.
    Surrogate,
}

/// Where some searches ended.
pub struct Ends {
    /// Where each search ended, or why it failed.
    pub optima: Vec<Result<Optimum>>,
    /// The last expansion, if it was made at every search's optimum.
    pub expansion: Option<Expansion>,
}

impl Strategy {
    /// The strategy for a fit of so many rows. An expansion has no part for a family's parameter.
    pub fn of(runner: &Runner, rows: usize) -> Self {
        let family = runner.model.family();
        let is_large = rows >= MIN_ROWS.max(MIN_ROWS_EACH * runner.model.coefficients());
        let suits = is_large
            && runner.structure.can_expand()
            && !family.is_quadratic()
            && !family.has_free_parameters();
        if suits { Self::Surrogate } else { Self::Exact }
    }

    fn of_all_rows(runner: &Runner) -> Self {
        Self::of(runner, runner.model.response.count)
    }

    /// About how many runs of the exact criterion a fit is worth. An estimate takes each run to make four passes.
    pub fn expected_runs(runner: &Runner) -> usize {
        let terms = runner.model.terms();
        let is_unpenalised = terms.penalties.is_empty() && terms.groups().is_none();
        match Self::of_all_rows(runner) {
            Self::Exact if runner.is_quadratic() => 1,
            Self::Exact if !is_unpenalised => 6,
            Self::Exact | Self::Surrogate => 2,
        }
    }

    /// The tasks of a fit, if it has so few passes that preparing them is much of its time.
    pub fn tasks_to_precompile(runner: &Runner) -> Vec<Task> {
        let covariance =
            runner.covariance_task(runner.model.family().is_canonical(), runner.model.response.has_counts());
        match Self::of_all_rows(runner) {
            Self::Exact => Vec::new(),
            Self::Surrogate => {
                vec![Task::Expansion { has_slopes: true }, Task::Criterion(Source::Expansion), covariance]
            }
        }
    }
}

/// Takes each search to its end. The exact strategy goes on with any that the surrogate leaves. The error is no one fit's.
pub async fn minimise(
    evaluator: &mut Evaluator<'_>,
    mut searches: Vec<Search>,
    options: &Options,
) -> Result<Ends> {
    let surrogate::Arrivals { optima, expansion } =
        surrogate::minimise(evaluator, &mut searches, options).await?;
    let left =
        searches.iter().zip(&optima).filter(|(_, optimum)| optimum.is_none()).map(|(search, _)| search);
    let mut ends = optimizer::minimise(evaluator, &Vec::from_iter(left), None, options).await?.into_iter();
    let end = |optimum: Option<_>| optimum.map(Ok).or_else(|| ends.next());
    Ok(Ends { optima: optima.into_iter().filter_map(end).collect(), expansion })
}
