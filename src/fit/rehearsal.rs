//! Programs that are planned before their inputs are known, with stand-ins of the right shapes.

use futures_util::future::join_all;
use ndarray::{Array1, Array2, Array3, arr0};

use super::{
    approach,
    batch::Batch,
    frame::Frame,
    runner::{Purpose, Runner},
};
use crate::{
    GpuMode, Inputs, Program, Resident, Result,
    engine::Path,
    graph::{Graph, Step},
    ops::Distribution,
};

/// A design over this many bytes may not fit its device beside a fit's other buffers.
const LARGE: usize = 1_000_000_000;

/// Whether the rows surely lie whole on one device, with room to spare.
fn is_roomy(runner: &Runner) -> bool {
    let (engine, bytes) = (&runner.engine, runner.model.0.design.structure().bytes());
    engine.each_device().len() == 1 && engine.memory_limit().is_none() && bytes <= LARGE
}

/// The first program to use the rows decides where they live. So that the whole of these many fits is weighed,
/// and not just a first pass, that program is `reml.toml`.
pub(super) async fn place_rows(runner: &mut Runner, batch: &Batch, fits: usize) -> Result<()> {
    if runner.engine.mode() != GpuMode::Auto && is_roomy(runner) {
        return Ok(());
    }
    let parts = &runner.model.0;
    // An estimate takes each run to make four passes. A typical fit makes about this many times that.
    let runs = match (runner.family.distribution(), parts.penalties.len(), &parts.groups) {
        (Distribution::Gaussian, _, None) => 1,
        (_, 0, None) => 2,
        _ if approach::suits(runner, runner.model.0.response.count) => 2,
        _ => 6,
    };
    let (graph, inputs) = reml(runner, batch)?;
    // The graphs that finish a fit may need a little more for each row, and the rows cannot then be moved.
    let graph = graph.output("spare", "f64[2, n]").step(Step::op("fill").writes(["to = spare"]));
    runner.prepare(&graph, inputs.keeping(["spare"]), runs * fits.div_ceil(batch.width)).await.map(drop)
}

/// `reml.toml` for a batch.
pub(super) fn reml(runner: &Runner, batch: &Batch) -> Result<(Graph, Inputs)> {
    let (parts, zeros) = (&runner.model.0, Array2::<f64>::zeros);
    let ((q, p), r) = (parts.map.shape(), parts.penalties.iter().map(|penalty| penalty.root.nrows()).sum());
    let inputs = common(runner, batch)
        .with("map", zeros((q, p)))
        .with("roots", zeros((r, p)))
        .with("owner", Array1::<i64>::zeros(r))
        .with("start", zeros((batch.width, runner.model.coefficients())))
        .with_optional("precision", parts.groups.as_ref().map(|own| own.effects.len()).map(|d| zeros((d, d))))
        .with_optional("theta", runner.family.lacks_shape().then(|| Array1::<f64>::ones(batch.width)));
    let (name, inputs) = runner.with_groups("reml", inputs);
    Ok((runner.graph(&name)?, inputs))
}

/// The programs that a lone fit's approach will ask for, unless it drops columns. Preparing them takes as long as a few
/// passes on a GPU, and can overlap the start. Any that fails is left to fail again when it is needed.
pub(super) fn foresee(
    runner: &Runner,
    batch: &Batch,
    frame: &Frame,
) -> impl Future<Output = Vec<(Purpose, Program)>> + use<> {
    let is_worthwhile = runner.report.path == Path::Gpu
        && runner.is_for_one_fit()
        && runner.engine.ranks().is_alone()
        && is_roomy(runner)
        && approach::suits(runner, runner.model.0.response.count);
    let jobs = is_worthwhile.then(|| of_approach(runner, batch, frame)).into_iter().flatten().map(
        |(purpose, name, inputs)| {
            let (engine, graph) = (runner.engine.clone(), runner.graph(name));
            async move { Some((purpose, engine.prepare(&graph.ok()?, inputs, 1).await.ok()?)) }
        },
    );
    let programs = join_all(jobs);
    async { programs.await.into_iter().flatten().collect() }
}

fn of_approach(runner: &Runner, batch: &Batch, frame: &Frame) -> [(Purpose, &'static str, Inputs); 3] {
    let (inputs, p) = (frame.with_all(common(runner, batch)), runner.model.coefficients());
    let with_vectors = |inputs: &Inputs, names: &[&str]| {
        names.iter().fold(inputs.clone(), |inputs, name| inputs.with(name, Array2::<f64>::zeros((1, p))))
    };
    let gram = Resident::new(Array3::<f64>::zeros((1, p, p)));
    let piloted = inputs.clone().with("pilot_deviance", Array1::<f64>::zeros(1)).with("pilot_gram", &gram);
    let flagged = inputs.clone().with("steering", arr0(0u8)).with("sloping", Array1::<u8>::zeros(1));
    let (last, known) = if runner.family.is_canonical() {
        (Purpose::PilotCovariance, &piloted)
    } else {
        (Purpose::Covariance, &inputs)
    };
    [
        (Purpose::Expansion, "expansion", with_vectors(&flagged, &["beta"]).keeping(["gram"])),
        (
            Purpose::PilotReml,
            "reml",
            with_vectors(&piloted, &["start", "pilot_beta", "pilot_score", "pilot_slope"]),
        ),
        (last, "covariance", with_vectors(known, &["beta"])),
    ]
}

/// The rows and ρ.
fn common(runner: &Runner, batch: &Batch) -> Inputs {
    batch
        .with_rows(runner, Inputs::new())
        .with("rho", Array2::<f64>::zeros((batch.width, runner.model.0.penalties.len())))
}
