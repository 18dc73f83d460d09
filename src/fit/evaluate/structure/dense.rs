//! One p × p matrix, factored by Cholesky's method.

use super::{Job, Structure, Task};
use crate::{
    Family, Inputs, Result,
    fit::evaluate::Source,
    graph::{Graph, Library},
};

pub struct Dense {
    pub family: Family,
}

impl Structure for Dense {
    fn graph(&self, library: &Library, job: Job) -> Result<(Graph, Inputs)> {
        let graph = match job.task {
            Task::Search { source, .. } => library
                .graph("search")?
                .set("rounds", i64::from(source != Source::Rows))?
                .set("slopes", i64::from(!self.family.has_constant_weights()))?
                .set("canonical", i64::from(self.family.is_canonical()))?,
            Task::ScoreVariance => {
                library.graph("score-variance")?.set("floored", i64::from(self.family.is_floored()))?
            }
            Task::Refit { .. } => library.graph("pirls")?,
            Task::FirstPass
            | Task::Firth
            | Task::Predictors
            | Task::Settle
            | Task::RiskReport
            | Task::Blocks => {
                unreachable!("a dense fit has no such task of its own")
            }
        };
        Ok((graph, Inputs::new()))
    }

    fn can_expand(&self) -> bool {
        true
    }
}
