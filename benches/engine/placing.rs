//! Placing nodes on several devices, and on the host beside a GPU.

use fitgraph::{
    Engine, GpuMode, Input, Inputs, Resident, block_on,
    device::GpuSpec,
    engine::Path,
    graph::{CpuCall, Graph, Library, Op, Signature, Step},
    plan::Target,
};
use ndarray::{Array1, Array2};

use super::{Result, medians, medians_of};

const H100: Target = Target::Gpu(GpuSpec::new(90, 132));

fn simulated(gpus: usize) -> Result<Engine> {
    Ok(Engine::builder(GpuMode::Required).devices(vec![0; gpus]).build()?)
}

/// Sums of large arrays. Node i reads the one that `earlier` names, or else the input.
fn sums(nodes: usize, mut earlier: impl FnMut(usize) -> Option<usize>) -> Graph {
    (0..nodes).fold(Graph::new("sums").input("start", "f64[m]"), |graph, i| {
        let from = earlier(i).map_or("a = start".into(), |j| format!("a = b{j}"));
        let step = Step::op("map").with("formula", "a + 1").reads([&*from]).writes([&*format!("out = b{i}")]);
        graph.local(&format!("b{i}"), "f64[m]").step(step)
    })
}

fn start(elements: usize) -> Inputs {
    Inputs::new().with("start", Input::resident_shape::<f64>(&[elements]))
}

/// No GPU is used: the times of the plans are simulated. The bound is the longer of the critical path and an even share of the work.
pub fn simulation() -> Result<bool> {
    let mut met = true;
    println!(
        "| Simulated GPUs | 8 equal chains, over the bound (target: 1.15) | 8 of random lengths | A random tree |\n|---|---|---|---|"
    );
    for gpus in [2, 4, 8] {
        let rng = &mut fastrand::Rng::with_seed(1);
        let firsts = Vec::from_iter([0].into_iter().chain((0..7).map(|_| rng.usize(..160))));
        let shapes: [Vec<Option<usize>>; 3] = [
            (0..160usize).map(|i| i.checked_sub(8)).collect(),
            (0..160).map(|i| (!firsts.contains(&i)).then(|| i - 1)).collect(),
            (0..160).map(|i| (i > 0).then(|| rng.usize(..i))).collect(),
        ];
        let mut ratios = Vec::new();
        for earlier in shapes {
            let seconds = |gpus| -> Result<f64> {
                Ok(simulated(gpus)?.plan(&sums(160, |i| earlier[i]), &start(1 << 26), H100)?.seconds())
            };
            let depth = |last| std::iter::successors(Some(last), |&i: &usize| earlier[i]).count();
            let longest = (0..160).map(depth).max().unwrap_or(0) as f64;
            ratios.push(seconds(gpus)? / (seconds(1)? * f64::max(longest / 160.0, 1.0 / gpus as f64)));
        }
        println!("| {gpus} | {:.2} | {:.2} | {:.2} |", ratios[0], ratios[1], ratios[2]);
        met &= ratios[0] <= 1.15;
    }

    let (engine, rng) = (simulated(8)?, &mut fastrand::Rng::with_seed(1));
    let copies = |earlier: &mut dyn FnMut(usize) -> usize| {
        (1..=10_000).fold(Graph::new("copies").input("start", "f64[m]"), |graph, i| {
            let from =
                Some(earlier(i)).filter(|&j| j > 0).map_or("from = start".into(), |j| format!("from = b{j}"));
            graph
                .local(&format!("b{i}"), "f64[m]")
                .step(Step::op("copy").reads([&*from]).writes([&*format!("to = b{i}")]))
        })
    };
    let (chains, tangle) =
        (copies(&mut |i| i.saturating_sub(8)), copies(&mut |i| rng.usize(i.saturating_sub(50)..i)));
    let jobs = [(&chains, start(1 << 24)), (&tangle, start(1 << 24)), (&tangle, start(1000))];
    let times: [f64; 3] = medians(|which| Ok(engine.plan(jobs[which].0, &jobs[which].1, H100).map(drop)?))?;
    let [chains, large, small] = times.map(|seconds| seconds * 1e3);
    println!(
        "Planning 10,000 nodes on 8 devices: {chains:.0} ms as chains, {large:.0} ms as a tree, {small:.0} ms if tiny (target: 100)"
    );
    Ok(met && times.iter().all(|&seconds| seconds < 0.1))
}

/// Keeps the larger half of a vector, and has no GPU form.
struct Threshold;

impl Op for Threshold {
    fn signature(&self) -> Signature {
        Signature::new().updates("values", "f64[p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let values = call.write::<f64>("values");
        let mut sizes = Vec::from_iter(values.iter().map(|value| value.abs()));
        let median = *sizes.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1;
        let length = sizes.iter().map(|size| size * size).sum::<f64>().sqrt();
        values.iter_mut().for_each(|value| *value = if value.abs() < median { 0.0 } else { *value / length });
    }
}

/// The truncated power method, for a sparse principal component of 100,000 × 1,000 simulated values.
pub fn host_op() -> Result<bool> {
    let product =
        |indices, b, c| Step::op("product").with("indices", indices).reads(["a = x", b]).writes([c]);
    let body = [
        product("ip,p->i", "b = v", "c = scores"),
        product("ip,i->p", "b = scores", "c = v"),
        Step::op("threshold").updates(["values = v"]),
    ];
    let graph = Graph::new("component")
        .input("x", "f64[m, p]")
        .input("go", "u8")
        .output("v", "f64[p]")
        .local("scores", "f64[m]");
    let graph =
        graph.step(Step::op("fill").with("value", 1).writes(["to = v"])).step(Step::repeat("go", 20, body));
    let mut rng = fastrand::Rng::with_seed(1);
    let x = Array2::from_shape_fn((100_000, 1000), |(i, j)| {
        rng.f64() - 0.5 + ((i % 3) as f64 - 1.0) * 1e-4 * j as f64
    });
    let prepare = |mode| -> Result<_> {
        let engine =
            Engine::builder(mode).library(Library::standard().with_op("threshold", Threshold)).build()?;
        let inputs = Inputs::new().with("x", &Resident::new(x.view())).with("go", ndarray::arr0(1u8));
        Ok(block_on(engine.prepare(&graph, inputs, 1000))?)
    };
    let (programs, mut found) =
        ([prepare(GpuMode::Auto)?, prepare(GpuMode::Off)?], [Array1::zeros(0), Array1::zeros(0)]);
    let [mixed, cpu] = medians_of(5, |which| {
        found[which] =
            Array1::from(block_on(programs[which].run(Inputs::new()))?.slice::<f64>("v")?.to_vec());
        Ok(())
    })?;
    if programs[0].preparation().path != Path::Mixed
        || !(&found[0] - &found[1]).iter().all(|gap| gap.abs() < 1e-10)
    {
        return Err(format!("it went wrong, on {:?}", programs[0].preparation()).into());
    }
    println!(
        "A loop with a host-only op: {:.1} ms beside a GPU, {:.1} ms on the CPU alone, {:.1}× (target: 5)",
        mixed * 1e3,
        cpu * 1e3,
        cpu / mixed
    );
    Ok(cpu >= 5.0 * mixed)
}
