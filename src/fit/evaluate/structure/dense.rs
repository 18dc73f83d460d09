//! One p × p matrix, factored by Cholesky's method.

use super::{Job, Structure, Task};
use crate::{
    Inputs, Result,
    graph::{Graph, Library},
};

pub struct Dense;

impl Structure for Dense {
    fn graph(&self, library: &Library, job: Job) -> Result<(Graph, Inputs)> {
        let name = match job.task {
            Task::Expansion { .. } => "expansion",
            Task::Criterion(_) => "reml",
            Task::Covariance { .. } => "covariance",
            Task::ScoreVariance => "score-variance",
            Task::Refit { .. } => "pirls",
            Task::FirstPass | Task::Blocks => unreachable!("a dense fit has no such task of its own"),
        };
        Ok((library.graph(name)?, Inputs::new()))
    }

    fn can_expand(&self) -> bool {
        true
    }
}
