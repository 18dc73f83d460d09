//! What runs fits on a device, one batch at a time: the resident design, the programs that the next batch may
//! use again, and the account of all that has run.

use std::sync::Arc;

use faer::Mat;
use futures_util::future::join_all;
use ndarray::Array1;

use super::{
    Batch, Share,
    structure::{self, Structure},
    task::{Job, Source, Task},
};
use crate::{
    Engine, GpuMode, Inputs, Outputs, Program, Report, Resident, Result,
    engine::Path,
    fit::Options,
    graph::{Graph, Step},
    linalg::products::array,
    model::{Model, WorkingBasis},
    plan::Target,
    trace::Recorder,
};

/// The most programs kept: enough for every graph, at a few widths and with a few sets of aliased columns.
const MAX_KEPT: usize = 16;

/// A design over this many bytes may not fit its device beside a fit's other buffers.
const LARGE: usize = 1_000_000_000;

pub struct Runner {
    pub engine: Engine,
    pub report: Report,
    pub model: Model,
    pub structure: Arc<dyn Structure>,
    /// Where the search is traced. The bands of many searches at once would only hide each other.
    pub searches: Recorder,
    /// The most fits in a batch.
    pub width: usize,
    /// `x` and any `offset`.
    design: Inputs,
    /// The working basis with no column dropped, with its map and with its roots.
    basis: Option<(Arc<WorkingBasis>, Inputs, Inputs)>,
    /// The bytes that programs may take between searches.
    room: usize,
    /// The programs that are kept, the least recently used first.
    kept: Vec<Kept>,
    /// The program for fitted values, which serves every fit of the model.
    fitted: Option<Program>,
}

pub struct Kept {
    job: Job,
    program: Program,
    /// Whether it is in use or soon will be, and so is kept whatever the room.
    is_pinned: bool,
}

impl Runner {
    /// A runner for a single fit, which keeps no program longer than it uses it.
    pub fn new(engine: Engine, model: &Model) -> Self {
        let offset = model.offset().map(Resident::new);
        Self {
            searches: engine.recorder().clone(),
            engine,
            report: Report::default(),
            model: model.clone(),
            structure: structure::of(model),
            width: 1,
            design: Inputs::new()
                .with("x", &Resident::new(model.terms().design()))
                .with_optional("offset", offset.as_ref()),
            basis: None,
            room: 0,
            kept: Vec::new(),
            fitted: None,
        }
    }

    /// Another runner over the same resident design, for batches of this width.
    pub fn for_batches(&self, width: usize, room: usize) -> Self {
        Self {
            engine: self.engine.clone(),
            report: Report::default(),
            model: self.model.clone(),
            structure: self.structure.clone(),
            searches: Recorder::default(),
            width,
            design: self.design.clone(),
            basis: None,
            room,
            kept: Vec::new(),
            fitted: None,
        }
    }

    /// Whether one expansion gives the exact criterion.
    pub fn is_quadratic(&self) -> bool {
        self.model.family().has_constant_weights() && self.structure.can_expand()
    }

    pub fn covariance_task(&self, has_expansion: bool, has_counts: bool) -> Task {
        let source = if has_expansion { Source::Expansion } else { Source::Rows };
        Task::Covariance { source, has_residuals: has_counts || !self.model.family().has_known_scale() }
    }

    /// Each fit's starting value of the family's parameter, if that is estimated.
    pub fn starting_shape(&self, batch: &Batch, options: &Options) -> Option<Array1<f64>> {
        let family = self.model.family();
        let shape = options.starting(family).shape().filter(|_| family.has_free_parameters());
        shape.map(|shape| Array1::from_elem(batch.width, shape))
    }

    /// Moves the rows to the device that suits so many runs of the exact criterion, and a batch's responses with them.
    pub async fn upload(&mut self, batch: Option<&Batch>, runs: usize) -> Result<()> {
        if self.engine.mode() != GpuMode::Auto && self.is_roomy() {
            return Ok(());
        }
        let job = self.full_job(Task::Criterion(Source::Rows), 1, batch.is_none_or(Batch::has_weights));
        let (graph, inputs) = self.graph(job)?;
        // The graphs that finish a fit may need a little more for each row, and the rows cannot then be moved.
        let graph = graph.output("spare", "f64[2, n]").step(Step::op("fill").writes(["to = spare"]));
        let inputs = inputs.keeping(["spare"]).and(&batch.map(Batch::inputs).unwrap_or_default());
        let report = self.engine.upload(&graph, inputs, runs).await?;
        self.report.add(&report);
        Ok(())
    }

    /// The size of the exact criterion's arena for a batch of this width, which is the largest of a fit's.
    pub fn arena_bytes(&self, width: usize, target: Target) -> Result<usize> {
        let (graph, inputs) = self.graph(self.full_job(Task::Criterion(Source::Rows), width, true))?;
        Ok(self.engine.plan(&graph, &inputs, target)?.arena_bytes())
    }

    /// The working basis with no column dropped. Give it to [`keep_basis`](Self::keep_basis).
    pub fn full_basis(&self) -> impl Future<Output = Result<Arc<WorkingBasis>>> + use<> {
        let known = self.basis.as_ref().map(|(basis, ..)| basis.clone());
        let engine = self.engine.clone();
        let terms = self.model.terms.clone();
        async move {
            match known {
                Some(basis) => Ok(basis),
                None => {
                    engine
                        .compute_as("rotate the penalties", move || WorkingBasis::new(&terms).map(Arc::new))
                        .await
                }
            }
        }
    }

    pub fn keep_basis(&mut self, basis: Arc<WorkingBasis>) -> Arc<WorkingBasis> {
        let (map, roots) = self.penalties(&basis);
        self.basis.insert((basis, map, roots)).0.clone()
    }

    /// The input `map`, and the inputs `roots` and `owner`.
    pub fn penalties(&self, basis: &Arc<WorkingBasis>) -> (Inputs, Inputs) {
        if let Some((_, map, roots)) = self.basis.as_ref().filter(|(kept, ..)| Arc::ptr_eq(kept, basis)) {
            return (map.clone(), roots.clone());
        }
        let map = Inputs::new().with("map", &Resident::new(array(&basis.map)));
        (map, root_inputs(&basis.roots, &basis.owners))
    }

    /// Runs a task for a batch with `p` working coefficients, and gives each fit's outputs.
    pub async fn run(&mut self, task: Task, batch: &Batch, p: usize, inputs: Inputs) -> Result<Vec<Share>> {
        let job = Job { task, fits: batch.width, has_weights: batch.has_weights(), p };
        let outputs = self.program(job).await?.run(batch.inputs().and(&inputs)).await?;
        self.report.add(outputs.report());
        Ok(batch.shares(outputs))
    }

    /// Runs the graph of this name for a fit's fitted values.
    pub async fn run_fitted(&mut self, name: &str, inputs: Inputs) -> Result<Outputs> {
        let program = match self.fitted.take() {
            Some(program) => program,
            None => {
                let inputs = inputs.clone().and(&self.design).and(&self.structure.rows());
                let program = self.engine.prepare(&self.engine.library().graph(name)?, inputs, 1).await?;
                self.report.add(program.preparation());
                program
            }
        };
        let outputs = program.run(inputs).await?;
        self.report.add(outputs.report());
        self.fitted = (self.room > 0).then_some(program);
        Ok(outputs)
    }

    pub async fn prepare_first_pass(&mut self, batch: &Batch) -> Result<()> {
        self.program(Job { task: Task::FirstPass, fits: batch.width, has_weights: batch.has_weights(), p: 0 })
            .await
            .map(drop)
    }

    /// For a single fit on a GPU, prepares the programs of some tasks side by side, for [`adopt`](Self::adopt). That takes
    /// as long as a few passes. Any that fails is left to fail again when it is needed.
    pub fn precompile(&self, tasks: &[Task], batch: &Batch) -> impl Future<Output = Vec<Kept>> + use<> {
        let is_single = self.width == 1 && self.room == 0;
        let is_worthwhile =
            self.report.path == Path::Gpu && is_single && self.engine.ranks().is_alone() && self.is_roomy();
        let jobs = tasks.iter().filter(|_| is_worthwhile).map(|&task| {
            let job = self.full_job(task, 1, batch.has_weights());
            let engine = self.engine.clone();
            let graph = self.graph(job);
            async move {
                let (graph, inputs) = graph.ok()?;
                Some(Kept { job, program: engine.prepare(&graph, inputs, 1).await.ok()?, is_pinned: true })
            }
        });
        let programs = join_all(jobs);
        async { programs.await.into_iter().flatten().collect() }
    }

    pub fn adopt(&mut self, programs: Vec<Kept>) {
        programs.iter().for_each(|kept| self.report.add(kept.program.preparation()));
        self.kept.extend(programs);
    }

    /// Lets go of the programs of a search, so far as there is no room for them.
    pub fn release(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.is_pinned = false);
        self.trim();
    }

    async fn program(&mut self, job: Job) -> Result<Program> {
        let kept = match self.kept.iter().position(|kept| kept.job == job) {
            Some(place) => self.kept.remove(place),
            None => {
                let (graph, inputs) = self.graph(job)?;
                let program = self.engine.prepare(&graph, inputs, 1).await?;
                self.report.add(program.preparation());
                Kept { job, program, is_pinned: false }
            }
        };
        let program = kept.program.clone();
        self.kept.push(Kept { is_pinned: kept.is_pinned || job.task.is_repeated(), ..kept });
        self.trim();
        Ok(program)
    }

    fn trim(&mut self) {
        let bytes = |kept: &[Kept]| kept.iter().map(|kept| kept.program.plan().arena_bytes()).sum::<usize>();
        while (self.kept.len() > MAX_KEPT || bytes(&self.kept) >= self.room)
            && let Some(place) = self.kept.iter().position(|kept| !kept.is_pinned)
        {
            self.kept.remove(place);
        }
    }

    /// A job's graph, with the design and the shapes of its other inputs.
    fn graph(&self, job: Job) -> Result<(Graph, Inputs)> {
        let library = self.engine.library();
        let (graph, inputs) = match job.task {
            Task::FirstPass => (library.graph("pass")?, Inputs::new()),
            _ => self.structure.graph(library, job)?,
        };
        let graph = match job.task {
            Task::FirstPass | Task::Blocks => graph.set("weighting", "start")?,
            Task::Covariance { has_residuals, .. } => graph.set("residuals", i64::from(has_residuals))?,
            // A likelihood ratio needs two decimals, and the deviance is of the order of the number of rows.
            Task::Refit { .. } => {
                graph.set("tolerance", (0.02 / self.model.response.count as f64).min(1e-6))?
            }
            Task::Expansion { .. } | Task::Criterion(_) | Task::ScoreVariance => graph,
        };
        Ok((
            graph.with_family(self.model.family()),
            self.design.clone().and(&job.shapes(&self.model)).and(&inputs),
        ))
    }

    /// A job with no column dropped.
    fn full_job(&self, task: Task, fits: usize, has_weights: bool) -> Job {
        Job { task, fits, has_weights, p: self.model.terms().map.ncols() }
    }

    /// Whether the rows surely lie whole on one device, with room to spare.
    fn is_roomy(&self) -> bool {
        let bytes = self.model.terms().design.structure().bytes();
        self.engine.each_device().len() == 1 && self.engine.memory_limit().is_none() && bytes <= LARGE
    }
}

/// The resident inputs `roots` and `owner`.
pub fn root_inputs(roots: &Mat<f64>, owners: &[usize]) -> Inputs {
    let owners = Array1::from_iter(owners.iter().map(|&owner| owner as i64));
    Inputs::new().with("roots", &Resident::new(array(roots))).with("owner", &Resident::new(owners))
}
