//! How H + S is held, factored and inverted. A structure knows which graphs do that, and not which likelihood filled it.
//!
//! Each has the design's p coefficients as a dense border. It may add unknowns of its own, with their precisions.

mod arrow;
mod dense;
mod sparse;

use std::sync::Arc;

use super::{Batch, Share, Task, Trial, task::Job};
use crate::{
    Inputs, Result,
    fit::{Options, problem::Problem},
    graph::{Graph, Library},
    inference::posterior::Sums,
    model::{Model, Terms, WorkingBasis},
};

/// A form of H + S. The default methods suit one with no unknowns of its own.
pub trait Structure: Send + Sync {
    /// The graph for a job, with the inputs that the structure adds. Those that change from run to run are shapes.
    fn graph(&self, library: &Library, job: Job) -> Result<(Graph, Inputs)>;

    /// Whether its search can go by expansions, and so need not read the rows at each step.
    fn can_expand(&self) -> bool;

    /// Its inputs that have a value for each row.
    fn rows(&self) -> Inputs {
        Inputs::new()
    }

    /// The inputs that it adds to a search in this basis.
    fn of_basis(&self, _terms: &Terms, _basis: &WorkingBasis) -> Inputs {
        Inputs::new()
    }

    /// What the host holds for each fit of a batch, beyond the rows and p × p matrices.
    fn host_bytes(&self) -> usize {
        0
    }

    /// A task to run at each fit's first guess, for [`begin`](Self::begin).
    fn first_task(&self) -> Option<Task> {
        None
    }

    /// Adds its unknowns and its hyperparameters to each new problem. Returns inputs that every search is to be given.
    fn begin(
        &self,
        _problems: &mut [(usize, Problem)],
        _outputs: &[Share],
        _options: &Options,
    ) -> Result<Inputs> {
        Ok(Inputs::new())
    }

    /// The inputs that give its penalties at some trials.
    fn at(&self, _live: &Batch, _trials: &[Trial]) -> Inputs {
        Inputs::new()
    }

    /// The outputs of its search whose last dimension is the coefficients, beside the border's p × p matrices.
    fn outputs_by_column(&self) -> &'static [&'static str] {
        &[]
    }

    /// Adds its unknowns to some sums, with their parts of H and of H⁻¹, from the outputs of the covariance at a trial.
    fn complete<'a>(&self, _sums: &mut Sums<'a>, _outputs: &'a Share, _trial: Trial<'a>) -> Result<()> {
        Ok(())
    }
}

/// The structure that suits a model.
pub fn of(model: &Model) -> Arc<dyn Structure> {
    match (model.terms().groups(), &model.terms().levels) {
        (Some(groups), _) => Arc::new(arrow::Arrow::new(model, groups)),
        (None, Some(levels)) => Arc::new(sparse::Sparse::new(model, levels)),
        (None, None) => Arc::new(dense::Dense { family: model.family().clone() }),
    }
}
