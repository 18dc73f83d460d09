//! Programs that are planned before their inputs are known, with stand-ins of the right shapes.

use futures_util::future::join_all;
use ndarray::{Array1, Array2};

use super::{
    batch::Batch,
    frame::Frame,
    optimize,
    pilot::Pilot,
    route::Route,
    runner::{Purpose, Runner},
};
use crate::{
    GpuMode, Inputs, Program, Result,
    engine::Path,
    graph::{Graph, Step},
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
    let runs = match (Route::of_all(runner), &parts.groups) {
        (Route::Quadratic, None) => 1,
        (Route::Surrogate, _) => 2,
        (Route::Exact, None) if parts.penalties.is_empty() => 2,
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
    let inputs = with_common(runner, batch, Inputs::new())
        .with("map", zeros((q, p)))
        .with("roots", zeros((r, p)))
        .with("owner", Array1::<i64>::zeros(r))
        .with("start", zeros((batch.width, runner.model.coefficients())))
        .with_optional("precision", parts.groups.as_ref().map(|own| own.effects.len()).map(|d| zeros((d, d))))
        .with_optional("theta", runner.family.lacks_shape().then(|| Array1::<f64>::ones(batch.width)));
    runner.job(Purpose::Reml, inputs)
}

/// The programs that a lone fit's rounds will ask for, unless it drops columns. Preparing them takes as long as a few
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
        && Route::of_all(runner) == Route::Surrogate;
    let jobs = is_worthwhile.then(|| of_rounds(runner, batch, frame)).into_iter().flatten().map(
        |(purpose, inputs)| {
            let (engine, job) = (runner.engine.clone(), runner.job(purpose, inputs));
            async move {
                let (graph, inputs) = job.ok()?;
                Some((purpose, engine.prepare(&graph, inputs, 1).await.ok()?))
            }
        },
    );
    let programs = join_all(jobs);
    async { programs.await.into_iter().flatten().collect() }
}

fn of_rounds(runner: &Runner, batch: &Batch, frame: &Frame) -> [(Purpose, Inputs); 3] {
    let p = runner.model.coefficients();
    let (pilot, beta) = (Pilot::stand_in(p), || Array2::<f64>::zeros((1, p)));
    let (last, known) = Pilot::for_covariance(Some(&pilot), runner.family);
    let own = [
        (Purpose::Expansion, optimize::request(beta(), false, batch.mask())),
        (Purpose::PilotReml, pilot.for_reml(beta(), beta()).with("start", beta())),
        (last, known.with("beta", beta())),
    ];
    own.map(|(purpose, inputs)| (purpose, frame.with_all(with_common(runner, batch, inputs))))
}

/// Adds the rows and ρ.
fn with_common(runner: &Runner, batch: &Batch, inputs: Inputs) -> Inputs {
    batch
        .with_rows(runner, inputs)
        .with("rho", Array2::<f64>::zeros((batch.width, runner.model.0.penalties.len())))
}
