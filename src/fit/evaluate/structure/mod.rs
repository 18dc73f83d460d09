//! How H + S is held, factored and inverted. A structure knows which graphs do that, and not which likelihood filled it.
//!
//! Each has the design's p coefficients as a dense border. It may add unknowns of its own, with their precisions.

mod arrow;
mod dense;

use std::sync::Arc;

use ndarray::Array2;

use super::{Share, Task, task::Job};
use crate::{
    Inputs, Result,
    fit::{Options, problem::Problem},
    graph::{Graph, Library},
    inference::posterior::Effect,
    model::Model,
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

    /// The inputs that give each fit's row of `precisions`.
    fn at(&self, _precisions: Array2<f64>) -> Inputs {
        Inputs::new()
    }

    /// The outputs of its search whose last dimension is the coefficients, beside the border's p × p matrices.
    fn outputs_by_column(&self) -> &'static [&'static str] {
        &[]
    }

    /// Its `unknowns` with their parts of H and of H⁻¹, from the outputs of the covariance.
    fn effects<'a>(
        &self,
        _outputs: &'a Share,
        _unknowns: &[f64],
        _precisions: &[f64],
    ) -> Result<Vec<Effect<'a>>> {
        Ok(Vec::new())
    }
}

/// The structure that suits a model.
pub fn of(model: &Model) -> Arc<dyn Structure> {
    match model.terms().groups() {
        Some(groups) => Arc::new(arrow::Arrow::new(model, groups)),
        None => Arc::new(dense::Dense { family: model.family().clone() }),
    }
}
