//! What tracing costs, and whether the times that it gives are right.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fitgraph::{
    Engine, GpuMode, Inputs, Resident, block_on,
    design::Design,
    engine::Executor,
    fit::{Options, fit},
    graph::{Graph, Step},
    model::Model,
    table::Table,
    trace::{Kind, Recorder},
};
use ndarray::{Array2, Array3};
use tracing_subscriber::{Layer, filter::dynamic_filter_fn, fmt::format::FmtSpan, layer::SubscriberExt};

use crate::{Result, medians, medians_of};

/// Two that record nothing, and one that does. Each thing that is timed has its own, so that all find their
/// threads equally fast asleep.
fn engines(executor: Executor) -> Result<[Engine; 3]> {
    let builder = Engine::builder(GpuMode::Required).executor(executor);
    Ok([builder.clone().build()?, builder.clone().build()?, builder.recorder(Recorder::new()).build()?])
}

/// A whole fit as it is, with every `tracing` span and event formatted, and with a recorder.
pub fn cost() -> Result<bool> {
    static ON: AtomicBool = AtomicBool::new(false);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::sink).with_span_events(FmtSpan::CLOSE);
    let layer = format.with_filter(dynamic_filter_fn(|_, _| ON.load(Relaxed)));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;

    let (mut rng, n) = (fastrand::Rng::with_seed(1), 500_000);
    let x = Array2::from_shape_simple_fn((14, n), || rng.f64());
    let y = (0..n).map(|i| f64::from(rng.f64() < 0.3 + 0.2 * (6.0 * x[[0, i]]).sin() * x[[1, i]]));
    let table = (0..14).try_fold(Table::new().with_numbers("y", y)?, |table, j| {
        table.with_numbers(&format!("x{j}"), x.row(j).to_vec())
    })?;
    let formula =
        (0..14).fold("y ~ 1".to_owned(), |formula, j| format!("{formula} + s(x{j}, bs='cr', k=14)"));
    let model = Model::from_formula(&table, &formula.parse()?, "binomial".parse()?, None)?;
    let mut met = true;
    for executor in [Executor::Graph, Executor::Streams] {
        let (engines, mut first) = (engines(executor)?, None);
        let [plain, logged, recorded] = medians_of(61, |which| {
            ON.store(which == 1, Relaxed);
            let fit = block_on(fit(&engines[which], &model, &Options::default()))?;
            let is_same = fit.converged && *first.get_or_insert(fit.reml) == fit.reml;
            if is_same { Ok(()) } else { Err("the fit did not converge, or tracing changed it".into()) }
        })?;
        if block_on(engines[2].trace()).header.dropped > 0 {
            return Err("the recorder filled, so it did not do all of its work".into());
        }
        let [recorder, spans] = [recorded, logged].map(|seconds| 100.0 * (seconds / plain - 1.0));
        println!(
            "A fit of 500,000 rows, {executor:?}: {:.1} ms, {recorder:+.1}% with a recorder, {spans:+.1}% with spans (target: 3)",
            plain * 1e3
        );
        met &= recorder.max(spans) < 3.0;
    }
    Ok(met)
}

/// The other timing uses no stamp and no clock of the GPU's: it is the wall time that further copies of a
/// node add to a run that is not traced.
pub fn accuracy() -> Result<bool> {
    const COPIES: usize = 100;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pass = |n: usize, q: usize| {
        let x = Resident::new(Design::new(Array2::from_shape_simple_fn((n, q), || rng.f64() - 0.5)));
        let y = Resident::new(Array2::from_shape_simple_fn((1, n), || rng.f64().round()));
        let graph =
            Graph::new("g").input("x", "design[n, q]").input("y", "f64[1, n]").input("beta", "f64[1, q]");
        let graph =
            graph.local("deviance", "f64[1]").local("score", "f64[1, q]").local("gram", "f64[1, q, q]");
        let step = Step::op("pirls-pass").with("family", "binomial").reads(["x", "y", "beta"]);
        let inputs = Inputs::new().with("x", &x).with("y", &y).with("beta", Array2::from_elem((1, q), 0.1));
        (format!("pirls-pass, {n} × {q}"), graph, step.writes(["deviance", "score", "gram"]), inputs)
    };
    let matrix = Array3::from_shape_fn((1, 189, 189), |(_, i, j)| if i == j { 190.0 } else { 1.0 });
    let graph = Graph::new("g").input("matrix", "f64[1, p, p]").local("factor", "f64[1, p, p]");
    let cholesky = (
        "cholesky, 189".into(),
        graph.local("log_det", "f64[1]").local("status", "status[1]"),
        Step::op("cholesky").reads(["matrix"]).writes(["factor", "log_det", "status"]),
        Inputs::new().with("matrix", matrix),
    );

    let mut met = true;
    println!("| Node | Executor | Untraced, µs | Traced | Difference (target: 5%) |\n|---|---|---|---|---|");
    for (name, graph, step, inputs) in [pass(200_000, 189), pass(1_000_000, 64), pass(200_000, 64), cholesky]
    {
        for executor in [Executor::Graph, Executor::Streams] {
            let [short, long, traced] = engines(executor)?;
            let prepare = |engine: &Engine, copies| {
                let graph = vec![step.clone(); copies].into_iter().fold(graph.clone(), Graph::step);
                block_on(engine.prepare(&graph, inputs.clone(), 1))
            };
            let programs = [prepare(&short, 1)?, prepare(&long, 1 + COPIES)?, prepare(&traced, 1 + COPIES)?];
            let [one, many, _] =
                medians(|which| Ok(block_on(programs[which].run(Inputs::new())).map(drop)?))?;
            let trace = block_on(traced.trace());
            let nodes = trace.spans.iter().filter(|span| trace.label(span).kind == Kind::Node);
            let mut times: Vec<u64> = nodes.map(|span| span.time()).collect();
            times.sort_unstable();
            let (untraced, traced) =
                ((many - one) * 1e6 / COPIES as f64, times[times.len() / 2] as f64 / 1e3);
            let difference = 100.0 * (traced / untraced - 1.0);
            println!("| {name} | {executor:?} | {untraced:.1} | {traced:.1} | {difference:+.1}% |");
            met &= difference.abs() < 5.0;
        }
    }
    Ok(met)
}
