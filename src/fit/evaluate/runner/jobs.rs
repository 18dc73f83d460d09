//! The graph for each of a fit's jobs.

use super::Runner;
use crate::{
    Input, Inputs, Result,
    fit::evaluate::{
        responses::Form,
        task::{Job, Source, Task},
    },
    fitted::{Estimates, Method},
    graph::Graph,
};

/// A step that promises less than this fall in the deviance for each row moves η by a tenth of a row's own error.
const SETTLED: f64 = 0.01;

impl Runner {
    /// Every graph that a batch of this width may run, with the shapes of its inputs.
    pub fn every_job(&self, width: usize) -> Result<Vec<(Graph, Inputs)>> {
        let terms = self.model.terms();
        let can_expand = self.structure.can_expand() && !self.model.family().has_free_parameters();
        let sources = [Source::Rows].into_iter().chain(can_expand.then_some(Source::Expansion));
        let refit = Task::Refit { roots: 2 * terms.map.ncols(), penalties: terms.penalties.len() + 1 };
        let has_risk_sets = self.model.family().has_risk_sets();
        let other =
            if self.model.family().is_scalar() || has_risk_sets { Task::ScoreVariance } else { Task::Settle };
        let tasks = [Task::FirstPass, self.structure.first_task().unwrap_or(other), refit];
        let tasks = tasks.into_iter().chain(has_risk_sets.then_some(Task::RiskReport));
        let tasks = tasks.chain(sources.map(|source| self.search_task(source, true)));
        let mut jobs =
            tasks.map(|task| self.graph(self.full_job(task, width, true))).collect::<Result<Vec<_>>>()?;

        let (name, inputs) = Estimates::zero(terms.map.ncols()).job(terms.groups());
        let inputs = inputs.with("map", terms.map()).and(&self.design).and(&self.structure.rows());
        jobs.push((self.engine.library().graph(name)?.with_family(self.model.family()), inputs));
        for form in [Form::Bytes, Form::Reals].into_iter().filter(|_| width > 1) {
            let (graph, shapes) = form.job([width, terms.design.rows()]);
            jobs.push((graph, shapes.and(&self.design.only("x"))));
        }
        Ok(jobs)
    }

    pub fn search_task(&self, source: Source, has_counts: bool) -> Task {
        let family = self.model.family();
        Task::Search {
            source,
            has_residuals: family.is_scalar() && (has_counts || !family.has_known_scale()),
        }
    }

    /// A job's graph, with the design and the shapes of its other inputs.
    pub(in crate::fit::evaluate) fn graph(&self, job: Job) -> Result<(Graph, Inputs)> {
        let library = self.engine.library();
        let has_risk_sets = self.model.family().has_risk_sets();
        let (graph, inputs) = match job.task {
            // With no ridge, a column that no risk set varies in has no information at all.
            Task::FirstPass if has_risk_sets => {
                (library.graph("cox-pass")?.set("ridge", 0.0)?, Inputs::new())
            }
            Task::ScoreVariance if has_risk_sets => (library.graph("cox-scores")?, Inputs::new()),
            Task::RiskReport => (library.graph("cox-report")?, Inputs::new()),
            Task::FirstPass => (library.graph("pass")?, Inputs::new()),
            Task::Settle => (library.graph("pirls")?, Inputs::new()),
            Task::Firth => (library.graph("firth")?, Inputs::new()),
            Task::Predictors => (library.graph("predictor")?, Inputs::new()),
            _ => self.structure.graph(library, job)?,
        };
        let graph = if has_risk_sets { graph.with_risk_sets() } else { graph };
        let graph = match job.task {
            Task::FirstPass if has_risk_sets => graph,
            Task::FirstPass | Task::Blocks => graph.set("weighting", "start")?,
            Task::Settle => {
                graph.set("weighting", "start")?.set("enough", SETTLED * self.model.response.count as f64)?
            }
            Task::Search { has_residuals, .. } => graph
                .set("residuals", i64::from(has_residuals))?
                .set("theta", i64::from(self.model.family().has_free_parameters()))?,
            // A likelihood ratio needs two decimals, and the deviance is of the order of the number of rows.
            Task::Refit { .. } => {
                graph.set("tolerance", (0.02 / self.model.response.count as f64).min(1e-6))?
            }
            Task::Firth => graph.set("residuals", i64::from(self.model.family().is_scalar()))?,
            Task::ScoreVariance | Task::RiskReport | Task::Predictors => graph,
        };
        let mut inputs = self.design.clone().and(&job.shapes(&self.model)).and(&inputs);
        if let (Task::Search { .. }, Method::Ml) = (job.task, self.method) {
            inputs = inputs.with("penalised", Input::shape::<u8>(&[job.fits, job.p]));
        }
        if let (Task::Search { source: Source::Proxy, .. }, Some(proxy)) = (job.task, &self.proxy) {
            inputs =
                inputs.with("x", &proxy.design).with("map", Input::shape::<f64>(&[proxy.map.nrows(), job.p]));
        }
        Ok((graph.with_family(self.model.family()), inputs))
    }

    /// A job with no column dropped.
    pub(in crate::fit::evaluate) fn full_job(&self, task: Task, fits: usize, has_weights: bool) -> Job {
        Job { task, fits, has_weights, p: self.model.terms().map.ncols() }
    }
}
