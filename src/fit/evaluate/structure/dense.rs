//! One p × p matrix, factored by Cholesky's method.

use ndarray::Array1;

use super::{Job, Structure, Task};
use crate::{
    Family, Input, Inputs, Result,
    fit::evaluate::Source,
    graph::{Graph, Library},
    model::{Terms, WorkingBasis},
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
        let widths = matches!(job.task, Task::Search { .. }).then(|| Input::shape::<i64>(&[job.p]));
        Ok((graph, Inputs::new().with_optional("widths", widths)))
    }

    fn of_basis(&self, terms: &Terms, basis: &WorkingBasis) -> Inputs {
        let mut widths = Array1::zeros(basis.size());
        // A wholly penalised term has another test.
        let spans = terms.smooths.iter().map(|span| basis.working(&span.columns));
        for own in spans.filter(|own| basis.unpenalised.iter().any(|j| own.contains(j))) {
            widths[own.start] = own.len() as i64;
        }
        Inputs::new().with("widths", widths)
    }

    fn can_expand(&self) -> bool {
        true
    }
}
