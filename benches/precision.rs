//! Whole logistic fits of dense designs, steered in mixed precision and in float64: `cargo bench --bench precision [cpu]`.
//!
//! It exits 1 if the two disagree.

#[path = "support/fits.rs"]
mod fits;

use std::error::Error;

use fitgraph::{
    Engine, GpuMode, Precision,
    model::{Matrices, Model},
};
use fits::warm_ms;
use ndarray::{Array1, Array2};

const COLUMNS: [usize; 5] = [64, 128, 256, 512, 1024];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let on_cpu = std::env::args().any(|arg| arg == "cpu");
    let (mode, rows) = if on_cpu { (GpuMode::Off, 25_000) } else { (GpuMode::Required, 200_000) };
    let engine = |precision| Engine::builder(mode).precision(precision).build();
    let [double, mixed] = [engine(Precision::Double)?, engine(Precision::Mixed)?];

    println!("| n × p | Float64, ms | Mixed, ms | Ratio | Largest difference in β |\n|---|---|---|---|---|");
    for p in COLUMNS {
        let model = simulate(rows, p)?;
        let ((slow, want), (fast, got)) =
            (warm_ms(&double, &model, 3).await?, warm_ms(&mixed, &model, 3).await?);
        let gap = got.beta.iter().zip(&want.beta).map(|(got, want)| (got - want).abs()).fold(0.0, f64::max);
        if !(got.converged && want.converged && gap < 1e-8) {
            return Err(format!("with {p} columns the fits differ by {gap:e}").into());
        }
        println!("| {rows} × {p} | {slow:.1} | {fast:.1} | {:.2} | {gap:.0e} |", slow / fast);
    }
    Ok(())
}

/// Half of the columns have a ridge penalty.
fn simulate(n: usize, p: usize) -> fitgraph::Result<Model> {
    let mut rng = fastrand::Rng::with_seed(1);
    let x = Array2::from_shape_simple_fn((n, p), || 2.0 * rng.f64() - 1.0);
    let beta = Array1::from_shape_simple_fn(p, || (6.0 * rng.f64() - 3.0) / (p as f64).sqrt());
    let y = x.dot(&beta).mapv(|eta| f64::from(rng.f64() * (1.0 + (-eta).exp()) < 1.0));
    let mut matrices = Matrices::new(x, y);
    matrices.penalties.push(Array2::from_shape_fn((p, p), |(i, j)| f64::from(i == j && 2 * i >= p)));
    Model::from_matrices(matrices, "binomial".parse()?)
}
