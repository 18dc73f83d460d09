//! One logistic PIRLS pass on the GPU, beside PyTorch: `cargo bench --bench pass [ROWSxCOLUMNS]…`.
//!
//! Each shape is first verified against the CPU. The time is then the median wall time of
//! `Program::run` on resident inputs, up to having the deviance, score and XᵀWX on the host or, as
//! PyTorch is timed, up to having them on the device. It exits 1 if a shape misses its floor.

mod support;

use fitgraph::{
    Engine, GpuMode, Inputs, Outputs, Resident,
    design::Design,
    graph::{Graph, Step},
};
use ndarray::Array2;
use support::{Result, is_chosen, median_ms, peer_ms};

/// Rows, columns, and the least acceptable ratio to PyTorch.
const SHAPES: [(usize, usize, f64); 6] = [
    (80_000, 44, 2.0),
    (4_000_000, 32, 4.0),
    (2_000_000, 64, 3.0),
    (1_000_000, 128, 2.0),
    (500_000, 256, 1.3),
    (250_000, 1024, 1.1),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = |&(n, p, _): &(usize, usize, f64)| format!("{n}x{p}");
    let shapes = Vec::from_iter(SHAPES.into_iter().filter(|shape| is_chosen(&name(shape))));
    let (gpu, cpu) = (Engine::new(GpuMode::Required)?, Engine::new(GpuMode::Off)?);
    let to_host = gpu.library().graph("pass")?.set("family", "binomial")?;

    let mut rows = Vec::new();
    for &(n, p, _) in &shapes {
        let values = simulate(n, p);
        let inputs = |wrap: fn(fitgraph::Value) -> fitgraph::engine::Input| {
            ["x", "y", "beta"]
                .iter()
                .zip(values.clone())
                .fold(Inputs::new(), |inputs, (name, value)| inputs.with(name, wrap(value)))
        };
        let resident = inputs(|value| (&Resident::new(value)).into());
        let programs = [
            gpu.prepare(&on_device(), resident.clone(), 1).await?,
            gpu.prepare(&to_host, resident, 1).await?,
        ];
        let error = largest_error(
            &programs[1].run(Inputs::new()).await?,
            &cpu.run(&to_host, inputs(Into::into)).await?,
        )?;
        rows.push((error, median_ms(&programs[0]).await?, median_ms(&programs[1]).await?));
    }

    println!(
        "| n × p | Error | PyTorch, ms | fitgraph, ms | Ratio | Floor | With XᵀWX read back, ms |\n|---|---|---|---|---|---|---|"
    );
    let mut missed = 0;
    for (((n, p, floor), (error, ours, with_copy)), peer) in
        shapes.iter().zip(rows).zip(peer_ms("pirls_pass.py", shapes.iter().map(name))?)
    {
        println!(
            "| {n} × {p} | {error:.0e} | {peer:.3} | {ours:.3} | {:.2} | {floor} | {with_copy:.3} |",
            peer / ours
        );
        missed += usize::from(peer / ours < *floor);
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} shapes missed their floor").into()) }
}

/// The pass as a fit runs it: only the deviance is read back.
fn on_device() -> Graph {
    let pass = Step::call("pass").with("family", "binomial").reads(["x", "y", "beta"]).writes(["deviance"]);
    let graph = Graph::new("timed")
        .input("x", "design[n, q]")
        .input("y", "f64[fits, n]")
        .input("beta", "f64[fits, q]");
    graph.output("deviance", "f64[fits]").step(pass)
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
fn largest_error(got: &Outputs, want: &Outputs) -> Result<f64> {
    let mut largest = 0.0f64;
    for name in ["deviance", "score", "gram"] {
        let (got, want) = (got.slice::<f64>(name)?, want.slice::<f64>(name)?);
        let size = want.iter().fold(0.0f64, |size, value| size.max(value.abs()));
        for error in got.iter().zip(want).map(|(got, want)| (got - want).abs() / size) {
            if error.is_nan() || error > 1e-12 {
                return Err(format!("the GPU's {name} is wrong by {error:e}").into());
            }
            largest = largest.max(error);
        }
    }
    Ok(largest)
}
