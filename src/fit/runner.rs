//! One attempt at a fit: its resident rows, and the account of all that it has run.

use ndarray::ArrayView1;

use super::one_fit;
use crate::{Engine, Family, Inputs, Outputs, Program, Report, Resident, Result, graph::Graph, model::Model};

pub(super) struct Runner {
    pub engine: Engine,
    pub report: Report,
    pub x: Resident,
    pub offset: Option<Resident>,
    y: Resident,
    weights: Option<Resident>,
    pub family: Family,
    /// `z` and `starts`.
    groups: Option<[Resident; 2]>,
}

impl Runner {
    pub fn new(engine: Engine, model: &Model) -> Self {
        let response = &model.0.response;
        Self {
            engine,
            report: Report::default(),
            x: Resident::new(model.0.design.clone()),
            offset: response.offset.as_deref().map(|offset| Resident::new(ArrayView1::from(offset))),
            y: Resident::new(one_fit(&response.y)),
            weights: response.weights.as_deref().map(|weights| Resident::new(one_fit(weights))),
            family: response.family,
            groups: model
                .0
                .groups
                .as_ref()
                .map(|own| [Resident::new(own.z.view()), Resident::new(ArrayView1::from(&own.starts))]),
        }
    }

    /// The inputs that have a value for each row.
    pub fn rows(&self) -> Inputs {
        let inputs = Inputs::new().with("x", &self.x).with("y", &self.y);
        inputs.with_optional("weights", self.weights.as_ref()).with_optional("offset", self.offset.as_ref())
    }

    /// Adds any groups, and gives the name of the graph that then stands for this one.
    pub fn with_groups(&self, name: &str, inputs: Inputs) -> (String, Inputs) {
        match &self.groups {
            Some([z, starts]) => (format!("mixed-{name}"), inputs.with("z", z).with("starts", starts)),
            None => (name.into(), inputs),
        }
    }

    /// A shipped graph, set to the model's family if it has one.
    pub fn graph(&self, name: &str) -> Result<Graph> {
        Ok(self.engine.library().graph(name)?.param("family", self.family.to_string()))
    }

    pub async fn prepare(&mut self, graph: &Graph, inputs: Inputs, runs: usize) -> Result<Program> {
        let program = self.engine.prepare(graph, inputs, runs).await?;
        self.report.add(program.preparation());
        Ok(program)
    }

    pub async fn run(&mut self, program: &Program, changes: Inputs) -> Result<Outputs> {
        let outputs = program.run(changes).await?;
        self.report.add(outputs.report());
        Ok(outputs)
    }

    pub async fn run_once(&mut self, name: &str, inputs: Inputs) -> Result<Outputs> {
        let program = self.prepare(&self.graph(name)?, inputs, 1).await?;
        self.run(&program, Inputs::new()).await
    }
}
