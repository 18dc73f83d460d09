//! One logistic PIRLS pass on the GPU, beside PyTorch: `cargo bench --bench pass [ROWSxCOLUMNS… | sweep]`.
//!
//! Each shape is first verified against the CPU. The time is then the median wall time of
//! `Program::run` on resident inputs, up to having the deviance, score and XᵀWX on the host or, as
//! PyTorch is timed, up to having them on the device. It exits 1 if a shape misses its target.
//!
//! The floor is the time that an H100 takes to read X, or to multiply half of XᵀX at the rate of a large GEMM.

#[expect(dead_code, reason = "the arguments are shapes, not names of cases")]
mod support;

use fitgraph::{
    Engine, GpuMode, Inputs, Outputs, Program, Resident,
    design::Design,
    graph::{Graph, Step},
};
use futures_util::future::try_join_all;
use ndarray::Array2;
use rayon::prelude::*;
use support::{Result, median_ms, peer_ms};

const BYTES_A_SECOND: f64 = 3.1e12;
const FLOPS_A_SECOND: f64 = 56e12;

/// Rows, columns, and the target for the ratio to PyTorch.
type Shape = (usize, usize, f64);

const SHAPES: [Shape; 6] = [
    (80_000, 44, 4.0),
    (4_000_000, 32, 5.3),
    (2_000_000, 64, 4.7),
    (1_000_000, 128, 4.0),
    (500_000, 256, 2.7),
    (250_000, 1024, 1.9),
];

/// Odd widths, and those on each side of a change of kernel or of its layout on an H100.
const WIDTHS: [usize; 22] =
    [8, 9, 17, 25, 47, 72, 73, 101, 129, 189, 208, 209, 273, 321, 433, 449, 513, 769, 1025, 1537, 1801, 2048];

/// No shape should be slower than PyTorch.
fn sweep() -> Vec<Shape> {
    // The peer splits the rows 250 ways.
    let wide = WIDTHS.map(|p| ((50_000_000 / p).next_multiple_of(250), p, 1.0));
    let tall = [47, 189].map(|p| [2000, 20_000, 100_000, 2_000_000].map(|n| (n, p, 1.0)));
    [&wide, tall.as_flattened()].concat()
}

fn chosen() -> Result<Vec<Shape>> {
    let mut shapes = Vec::new();
    for arg in std::env::args().skip(1).filter(|arg| !arg.starts_with("--")) {
        if let Some((n, p)) = arg.split_once('x') {
            let (n, p) = (n.parse()?, p.parse()?);
            shapes.push(SHAPES.into_iter().find(|shape| (shape.0, shape.1) == (n, p)).unwrap_or((n, p, 1.0)));
        } else if arg == "sweep" {
            shapes.extend(sweep());
        } else {
            return Err(format!("`{arg}` is neither ROWSxCOLUMNS nor `sweep`").into());
        }
    }
    Ok(if shapes.is_empty() { SHAPES.into() } else { shapes })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (shapes, gpu, cpu) = (chosen()?, Engine::new(GpuMode::Required)?, Engine::new(GpuMode::Off)?);
    let mut rows = Vec::new();
    // Several are prepared at once, so that their kernels are compiled side by side.
    for some in shapes.chunks(10) {
        let values: Vec<_> = some.par_iter().map(|&(n, p, _)| simulate(n, p)).collect();
        for (error, programs) in
            try_join_all(values.into_iter().map(|values| prepare(&gpu, &cpu, values))).await?
        {
            let mut times = Vec::new();
            for program in &programs {
                times.push(median_ms(program).await?);
            }
            rows.push((error, times));
        }
    }

    let peers = peer_ms("pirls_pass.py", shapes.iter().map(|(n, p, _)| format!("{n}x{p}")))?;
    println!(
        "| n × p | Error | Floor, ms | PyTorch | fitgraph | Ratio | Target | With XᵀWX read back | In mixed precision |"
    );
    println!("{}|", "|---".repeat(9));
    let mut missed = 0;
    for ((&(n, p, target), (error, times)), peer) in shapes.iter().zip(rows).zip(peers) {
        let [ours, with_copy, mixed] = [0, 1, 2].map(|i| times[i]);
        let floor = 1e3 * (n * p) as f64 * (8.0 / BYTES_A_SECOND).max(p as f64 / FLOPS_A_SECOND);
        println!(
            "| {n} × {p} | {error:.0e} | {floor:.3} | {peer:.3} | {ours:.3} | {:.2} | {target} | {with_copy:.3} | {mixed:.3} |",
            peer / ours
        );
        missed += usize::from(peer / ours < target);
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} shapes missed their target").into()) }
}

/// The error in float64, and the programs to time: as a fit runs the pass, with all read back, and in mixed precision.
async fn prepare(gpu: &Engine, cpu: &Engine, values: [fitgraph::Value; 3]) -> Result<(f64, Vec<Program>)> {
    let (mut resident, mut plain) = (Inputs::new(), Inputs::new());
    for (name, value) in ["x", "y", "beta"].into_iter().zip(values) {
        (resident, plain) = (resident.with(name, &Resident::new(value.clone())), plain.with(name, value));
    }
    let to_host = gpu.library().graph("pass")?.set("family", "binomial")?;
    let mixed = to_host.clone().set("precision", "mixed")?;
    let mut programs = Vec::new();
    for graph in [&on_device("double"), &to_host, &on_device("mixed")] {
        programs.push(gpu.prepare(graph, resident.clone(), 1).await?);
    }
    let want = cpu.run(&to_host, plain).await?;
    largest_error(&gpu.run(&mixed, resident).await?, &want, 1e-4)?;
    Ok((largest_error(&programs[1].run(Inputs::new()).await?, &want, 1e-12)?, programs))
}

/// The pass as a fit runs it: only the deviance is read back.
fn on_device(precision: &str) -> Graph {
    let pass = Step::call("pass").with("family", "binomial").with("precision", precision);
    let graph = Graph::new("timed")
        .input("x", "design[n, q]")
        .input("y", "f64[fits, n]")
        .input("beta", "f64[fits, q]");
    graph.output("deviance", "f64[fits]").step(pass.reads(["x", "y", "beta"]).writes(["deviance"]))
}

/// X, y and β, with X of unit variance.
fn simulate(n: usize, p: usize) -> [fitgraph::Value; 3] {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut uniform = || 12f64.sqrt() * (rng.f64() - 0.5);
    let x = Array2::from_shape_simple_fn((n, p), &mut uniform);
    let beta = Array2::from_shape_simple_fn((1, p), uniform) / (p as f64).sqrt();
    let y = Array2::from_shape_fn((1, n), |(_, i)| {
        f64::from(rng.f64() * (1.0 + (-x.row(i).dot(&beta.row(0))).exp()) < 1.0)
    });
    [Design::new(x).into(), y.into(), beta.into()]
}

/// Relative to the largest element of each output.
fn largest_error(got: &Outputs, want: &Outputs, for_gram: f64) -> Result<f64> {
    let mut largest = 0.0f64;
    for (name, allowed) in [("deviance", 1e-12), ("score", 1e-12), ("gram", for_gram)] {
        let (got, want) = (got.slice::<f64>(name)?, want.slice::<f64>(name)?);
        let size = want.iter().fold(0.0f64, |size, value| size.max(value.abs()));
        for error in got.iter().zip(want).map(|(got, want)| (got - want).abs() / size) {
            if error.is_nan() || error > allowed {
                return Err(format!("the GPU's {name} is wrong by {error:e}").into());
            }
            largest = largest.max(error);
        }
    }
    Ok(largest)
}
