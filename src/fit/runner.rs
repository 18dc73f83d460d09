//! What runs fits on a device, one batch at a time: the resident design, the programs that the next batch may
//! use again, and the account of all that has run.

use ndarray::ArrayView1;

use super::batch::Batch;
use crate::{
    Engine, Family, Inputs, Outputs, Program, Report, Resident, Result, graph::Graph, model::Model,
    ops::Distribution, trace::Recorder,
};

/// Enough for every graph, at a few widths and with a few sets of aliased columns.
const MOST_KEPT: usize = 16;

/// What a program is for. Those of one purpose have the same graph and the same inputs' names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Start,
    Blocks,
    Expansion,
    PilotReml,
    Reml,
    PilotCovariance,
    Covariance,
    ScoreVariance,
    Refit,
    Fitted,
}

pub(super) struct Runner {
    pub engine: Engine,
    pub report: Report,
    pub model: Model,
    pub family: Family,
    /// Where the search is traced. The bands of many searches at once would only hide each other.
    pub searches: Recorder,
    /// The most fits in a batch.
    pub width: usize,
    /// Whether the responses are counts, which are checked for overdispersion.
    pub has_counts: bool,
    x: Resident,
    offset: Option<Resident>,
    /// `z` and `starts`.
    groups: Option<[Resident; 2]>,
    /// The bytes that `kept` may take.
    room: usize,
    /// From the least recently used.
    kept: Vec<Kept>,
    /// Prepared ahead for a single fit, with every coefficient.
    foreseen: Vec<(Purpose, Program)>,
}

struct Kept {
    /// Its purpose, the batch's width and whether that has weights, and the number of coefficients.
    key: (Purpose, usize, bool, usize),
    program: Program,
    bytes: usize,
}

impl Runner {
    /// For a single fit, which keeps no program longer than it uses it.
    pub fn new(engine: Engine, model: &Model) -> Self {
        let response = &model.0.response;
        Self {
            searches: engine.recorder().clone(),
            engine,
            report: Report::default(),
            model: model.clone(),
            family: response.family,
            width: 1,
            has_counts: false,
            x: Resident::new(model.0.design.clone()),
            offset: response.offset.as_deref().map(|offset| Resident::new(ArrayView1::from(offset))),
            groups: model
                .0
                .groups
                .as_ref()
                .map(|own| [Resident::new(own.z.view()), Resident::new(ArrayView1::from(&own.starts))]),
            room: 0,
            foreseen: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// Another over the same resident design, for batches of this width.
    pub fn lane(&self, width: usize, room: usize) -> Self {
        Self {
            engine: self.engine.clone(),
            report: Report::default(),
            model: self.model.clone(),
            family: self.family,
            searches: Recorder::default(),
            width,
            has_counts: self.has_counts,
            x: self.x.clone(),
            offset: self.offset.clone(),
            groups: self.groups.clone(),
            room,
            foreseen: Vec::new(),
            kept: Vec::new(),
        }
    }

    pub fn is_for_one_fit(&self) -> bool {
        self.width == 1 && self.room == 0
    }

    pub fn adopt(&mut self, foreseen: Vec<(Purpose, Program)>) {
        foreseen.iter().for_each(|(_, program)| self.report.add(program.preparation()));
        self.foreseen = foreseen;
    }

    /// Adds the inputs that have a value for each row, and that all fits share.
    pub fn with_design(&self, inputs: Inputs) -> Inputs {
        inputs.with("x", &self.x).with_optional("offset", self.offset.as_ref())
    }

    /// The shipped graph for a purpose, set to the model's family, and its inputs with any groups that it reads.
    pub fn job(&self, purpose: Purpose, mut inputs: Inputs) -> Result<(Graph, Inputs)> {
        let mut name = String::from(match purpose {
            Purpose::Start => "pass",
            Purpose::Blocks => "blocks",
            Purpose::Expansion => "expansion",
            Purpose::PilotReml | Purpose::Reml => "reml",
            Purpose::PilotCovariance | Purpose::Covariance => "covariance",
            Purpose::ScoreVariance => "score-variance",
            Purpose::Refit => "pirls",
            Purpose::Fitted => "fitted",
        });
        if let Some([z, starts]) = self.groups.as_ref().filter(|_| purpose != Purpose::Start) {
            (name, inputs) = (format!("mixed-{name}"), inputs.with("z", z).with("starts", starts));
        }
        let graph = self.engine.library().graph(&name)?.param("family", self.family.to_string());
        let graph = graph.param("residuals", i64::from(self.has_counts || !self.family.has_known_scale()));
        let graph = match (purpose, self.family.distribution()) {
            (Purpose::Start | Purpose::Blocks, _) => graph.set("weighting", "start")?,
            // A Gaussian step is exact, so it needs no second look unless it cancels most of the objective.
            (Purpose::Reml, Distribution::Gaussian) if self.groups.is_some() => {
                graph.set("tolerance", 0.9)?
            }
            // A likelihood ratio needs two decimals, and the deviance is of the order of the number of rows.
            (Purpose::Refit, _) => {
                graph.set("tolerance", (0.02 / self.model.0.response.count as f64).min(1e-6))?
            }
            _ => graph,
        };
        Ok((graph, inputs))
    }

    pub async fn prepare(&mut self, graph: &Graph, inputs: Inputs, runs: usize) -> Result<Program> {
        let program = self.engine.prepare(graph, inputs, runs).await?;
        self.report.add(program.preparation());
        Ok(program)
    }

    /// The program that last served this purpose for a batch of this shape with `p` coefficients, or else a new one.
    pub async fn program(
        &mut self,
        (purpose, batch, p): (Purpose, &Batch, usize),
        inputs: &Inputs,
    ) -> Result<Program> {
        let is_foreseen = |(own, _): &(Purpose, _)| *own == purpose && p == self.model.coefficients();
        if let Some(place) = self.foreseen.iter().position(is_foreseen) {
            return Ok(self.foreseen[place].1.clone());
        }
        let key = (purpose, batch.width, batch.has_weights(), p);
        let kept = match self.kept.iter().position(|kept| kept.key == key) {
            Some(place) => self.kept.remove(place),
            None => {
                let (graph, inputs) = self.job(purpose, inputs.clone())?;
                let program = self.prepare(&graph, inputs, 1).await?;
                // It holds on to the responses that it was prepared with.
                Kept { key, bytes: program.plan().arena_bytes() + batch.bytes(), program }
            }
        };
        let program = kept.program.clone();
        self.kept.push(kept);
        while self.kept.len() > MOST_KEPT
            || self.kept.iter().map(|kept| kept.bytes).sum::<usize>() > self.room
        {
            self.kept.remove(0);
        }
        Ok(program)
    }

    pub async fn run(&mut self, program: &Program, changes: Inputs) -> Result<Outputs> {
        let outputs = program.run(changes).await?;
        self.report.add(outputs.report());
        Ok(outputs)
    }

    /// Runs a graph once for a batch, by the [`program`](Self::program) for that.
    pub async fn run_for(&mut self, key: (Purpose, &Batch, usize), inputs: Inputs) -> Result<Outputs> {
        let program = self.program(key, &inputs).await?;
        self.run(&program, inputs).await
    }
}
