//! The engine's own costs: `cargo bench --bench engine [planning] [placing] [host] [chain] [streams] [tracing] [timing]`.
//!
//! Only `planning` and `placing` run without a GPU. Each result is verified before it is timed, and the benchmark
//! exits 1 if one misses its target.

mod by_hand;
mod placing;
mod traces;

use std::{error::Error, time::Instant};

use fitgraph::{
    Engine, GpuMode, Inputs, Resident, block_on,
    device::{GpuSpec, Source},
    engine::Executor,
    graph::{CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
    plan::Target,
};
use ndarray::{Array1, Array2, Array3};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Adds 1.
struct Bump;

impl Op for Bump {
    fn signature(&self) -> Signature {
        Signature::new().updates("value", "f64")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        call.write::<f64>("value")[0] += 1.0;
    }

    fn cuda(&self, _: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(Source::new("bump", include_str!("bump.cu")).launch("bump", [1, 1, 1], 1).args(["value"]).into())
    }
}

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let parts = [
        ("planning", planning as fn() -> Result<bool>),
        ("placing", placing::simulation),
        ("host", placing::host_op),
        ("chain", chain),
        ("streams", streams),
        ("tracing", traces::cost),
        ("timing", traces::accuracy),
    ];
    let mut missed = Vec::new();
    for (name, part) in
        parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|own| own == name))
    {
        missed.extend((!part()?).then_some(name));
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("missed the target: {}", missed.join(", ")).into()) }
}

fn medians<const N: usize>(run: impl FnMut(usize) -> Result<()>) -> Result<[f64; N]> {
    medians_of(21, run)
}

/// The median seconds of each of several runs, which take turns so that drift hits them alike.
fn medians_of<const N: usize>(rounds: usize, mut run: impl FnMut(usize) -> Result<()>) -> Result<[f64; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for which in (0..N).cycle().take(N * (2 + rounds)) {
        let started = Instant::now();
        run(which)?;
        times[which].push(started.elapsed().as_secs_f64());
    }
    Ok(times.map(|mut times| *times[2..].select_nth_unstable_by(rounds / 2, f64::total_cmp).1))
}

fn engine(executor: Executor, streams: usize) -> Result<Engine> {
    let builder = Engine::builder(GpuMode::Required).library(Library::standard().with_op("bump", Bump));
    Ok(builder.executor(executor).streams(streams).build()?)
}

fn bumps(nodes: usize, trips: u32) -> Graph {
    let graph = Graph::new("chain")
        .output("value", "f64")
        .local("go", "u8")
        .step(Step::op("fill").writes(["to = value"]));
    let steps = vec![Step::op("bump").updates(["value"]); nodes];
    if trips == 1 {
        return steps.into_iter().fold(graph, Graph::step);
    }
    graph.step(Step::op("fill").with("value", 1).writes(["to = go"])).step(Step::repeat("go", trips, steps))
}

fn planning() -> Result<bool> {
    let (engine, gpu) = (engine(Executor::Graph, 8)?, Target::Gpu(GpuSpec::new(90, 132)));
    // Each node has a buffer of its own, and reads one of the last 50.
    let mut rng = fastrand::Rng::with_seed(1);
    let tangle = (1..=10_000).fold(Graph::new("tangle").input("b0", "f64[n]"), |graph, i: usize| {
        let (from, to) = (format!("from = b{}", rng.usize(i.saturating_sub(50)..i)), format!("to = b{i}"));
        graph.local(&format!("b{i}"), "f64[n]").step(Step::op("copy").reads([&*from]).writes([&*to]))
    });
    let jobs =
        [(bumps(10_000, 1), Inputs::new()), (tangle, Inputs::new().with("b0", Array1::<f64>::zeros(1000)))];
    let [chain, tangle] = medians(|which| Ok(engine.plan(&jobs[which].0, &jobs[which].1, gpu).map(drop)?))?;
    println!(
        "Planning 10,000 nodes: {:.1} ms as a chain, {:.1} ms with a buffer each (target: 50)",
        chain * 1e3,
        tangle * 1e3
    );
    Ok(chain.max(tangle) < 0.05)
}

fn chain() -> Result<bool> {
    let (engines, mut met) = ([engine(Executor::Graph, 8)?, engine(Executor::Streams, 8)?], true);
    println!(
        "| Kernels × trips | By hand, µs a kernel | As a graph | Ratio (target: 1.15) | On streams |\n|---|---|---|---|---|"
    );
    for (nodes, trips) in [(1000, 1), (100, 100), (10, 1000)] {
        let (peer, count) = (by_hand::Chain::new(nodes, trips)?, nodes as f64 * f64::from(trips));
        let [as_graph, on_streams] =
            engines.each_ref().map(|engine| block_on(engine.prepare(&bumps(nodes, trips), Inputs::new(), 1)));
        let programs = [as_graph?, on_streams?];
        let [as_graph, on_streams, by_hand] = medians(|which| {
            let value = match programs.get(which) {
                Some(program) => block_on(program.run(Inputs::new()))?.slice("value")?[0],
                None => peer.run()?,
            };
            if value == count { Ok(()) } else { Err(format!("counted {value}, not {count}").into()) }
        })?
        .map(|seconds| seconds * 1e6 / count);
        println!(
            "| {nodes} × {trips} | {by_hand:.2} | {as_graph:.2} | {:.2} | {on_streams:.2} |",
            as_graph / by_hand
        );
        met &= as_graph <= 1.15 * by_hand;
    }
    Ok(met)
}

/// A system whose solution is all ones.
fn system() -> Inputs {
    let matrix = Array3::from_shape_fn((1, 256, 256), |(_, i, j)| if i == j { 257.0 } else { 1.0 });
    Inputs::new()
        .with("matrix", &Resident::new(matrix))
        .with("right", &Resident::new(Array2::from_elem((1, 256), 512.0)))
}

fn verify(outputs: &fitgraph::Outputs) -> Result<()> {
    for (name, _) in outputs.iter().filter(|(name, _)| name.starts_with("solution")) {
        if !outputs.slice::<f64>(name)?.iter().all(|x| (x - 1.0).abs() < 1e-12) {
            return Err(format!("{name} is wrong").into());
        }
    }
    Ok(())
}

/// Sixteen independent solves, each too small to fill the GPU.
fn streams() -> Result<bool> {
    let wide = (0..16).fold(
        Graph::new("wide").input("matrix", "f64[f, p, p]").input("right", "f64[f, p]"),
        |graph, i| {
            let [factor, log_det, status, solution] =
                ["factor", "log_det", "status", "solution"].map(|port| format!("{port} = {port}{i}"));
            let graph =
                graph.local(&format!("factor{i}"), "f64[f, p, p]").local(&format!("log_det{i}"), "f64[f]");
            let graph =
                graph.local(&format!("status{i}"), "status[f]").output(&format!("solution{i}"), "f64[f, p]");
            let graph =
                graph.step(Step::op("cholesky").reads(["matrix"]).writes([&*factor, &*log_det, &*status]));
            graph.step(Step::op("cholesky-solve").reads([&*factor, "right"]).writes([&*solution]))
        },
    );
    let mut met = true;
    for executor in [Executor::Graph, Executor::Streams] {
        let prepare =
            |streams| -> Result<_> { Ok(block_on(engine(executor, streams)?.prepare(&wide, system(), 1))?) };
        let programs = [prepare(1)?, prepare(8)?];
        let [one, eight] = medians(|which| verify(&block_on(programs[which].run(Inputs::new()))?))?;
        println!(
            "16 solves, {executor:?}: {:.2} ms on 1 stream, {:.2} ms on 8, {:.1}× faster",
            one * 1e3,
            eight * 1e3,
            one / eight
        );
        met &= eight < one;
    }

    let (engine, runtime) =
        (engine(Executor::Graph, 8)?, tokio::runtime::Builder::new_current_thread().build()?);
    let program = block_on(engine.prepare(&engine.library().graph("solve")?, system(), 1))?;
    let [in_turn, together] = medians(|which| {
        runtime.block_on(async {
            let mut runs = tokio::task::JoinSet::new();
            for program in vec![program.clone(); 16] {
                runs.spawn(async move { program.run(Inputs::new()).await });
                if which == 0 {
                    verify(&runs.join_next().await.ok_or("no run")???)?;
                }
            }
            runs.join_all().await.into_iter().try_for_each(|outputs| verify(&outputs?))
        })
    })?;
    println!(
        "16 runs of `solve`: {:.2} ms in turn, {:.2} ms together, {:.1}× faster",
        in_turn * 1e3,
        together * 1e3,
        in_turn / together
    );
    met &= together < in_turn;
    Ok(met)
}
