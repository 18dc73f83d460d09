//! One Arrow-Schur solve on the GPU, beside PyTorch and JAX: `cargo bench --bench arrow [NxDxK]…`.
//!
//! Each step is first verified by its residual. The time is then the median wall time of `Program::run` on
//! resident inputs, up to having δβ on the host and δt on the device. It exits 1 if a shape misses its target.

mod support;

use fitgraph::{
    Engine, GpuMode, Inputs, Resident, Value,
    graph::{Graph, Step},
};
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2};
use support::{Result, is_chosen, median_ms, peer_ms};

/// n, d and k, and the least acceptable ratio to the faster peer.
const SHAPES: [([usize; 3], f64); 8] = [
    ([5_000, 16, 6], 6.0),
    ([1_000_000, 2, 32], 10.0),
    ([500_000, 4, 16], 8.0),
    ([200_000, 16, 16], 4.5),
    ([50_000, 32, 32], 4.0),
    ([50_000, 8, 256], 2.5),
    ([100_000, 2, 2000], 2.3),
    // By conjugate gradients, while the peers form and factor the border.
    ([5_000, 2, 20_000], 1.0),
];

const INPUTS: [(&str, &str); 7] = [
    ("d_blocks", "f64[n, d, d]"),
    ("b_blocks", "f64[n, d, k]"),
    ("g_t", "f64[n, d]"),
    ("c", "f64[k, k]"),
    ("g_beta", "f64[k]"),
    ("ridge_t", "f64"),
    ("ridge_beta", "f64"),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = |&([n, d, k], _): &([usize; 3], f64)| format!("{n}x{d}x{k}");
    let shapes = Vec::from_iter(SHAPES.into_iter().filter(|shape| is_chosen(&name(shape))));
    let engine = Engine::new(GpuMode::Required)?;
    let call = Step::call("arrow-schur").reads(INPUTS.map(|(name, _)| name)).writes(["delta_beta"]);
    let timed = INPUTS.iter().fold(Graph::new("timed"), |graph, (name, of)| graph.input(name, of));
    let timed = timed.output("delta_beta", "f64[k]").step(call);

    let mut rows = Vec::new();
    for &(shape, _) in &shapes {
        let system = simulate(shape);
        let inputs = INPUTS.iter().zip(&system);
        let inputs = inputs.fold(Inputs::new(), |inputs, ((name, _), value)| {
            inputs.with(name, &Resident::new(value.clone()))
        });
        let outputs = engine.run(&engine.library().graph("arrow-schur")?, inputs.clone()).await?;
        let residual = residual(&system, outputs.array("delta_t")?, outputs.array("delta_beta")?)?;
        if residual.is_nan() || residual > 1e-11 || !outputs.report().ridges.is_empty() {
            return Err(format!(
                "{shape:?} leaves a residual of {residual:e}, with ridges {:?}",
                outputs.report().ridges
            )
            .into());
        }
        let ours = median_ms(&engine.prepare(&timed, inputs, 1).await?).await?;
        rows.push((residual, outputs.slice::<i64>("iterations")?[0], ours));
    }

    println!(
        "| n, d, k | Residual | CG iterations | Peer, ms | fitgraph, ms | Ratio | Target |\n|---|---|---|---|---|---|---|"
    );
    let (peers, mut missed) = (peer_ms("arrow_schur.py", shapes.iter().map(name))?, 0);
    for ((([n, d, k], target), (residual, iterations, ours)), peer) in shapes.iter().zip(rows).zip(peers) {
        println!(
            "| {n}, {d}, {k} | {residual:.0e} | {iterations} | {peer:.3} | {ours:.3} | {:.2} | {target} |",
            peer / ours
        );
        missed += usize::from(peer / ours < *target);
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} shapes missed their target").into()) }
}

/// The inputs in order. C is a tenth above a bound on YᵀY, so that eliminating the blocks matters.
fn simulate([n, d, k]: [usize; 3]) -> [Value; 7] {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut uniform = || 12f64.sqrt() * (rng.f64() - 0.5);
    let mut blocks = Array3::zeros((n, d, d));
    for mut block in blocks.outer_iter_mut() {
        let root = Array2::from_shape_simple_fn((d, d), &mut uniform);
        block.assign(&(root.dot(&root.t()) + d as f64 * Array2::eye(d)));
    }
    let c = Array2::from_diag_elem(k, 1.1 * (((n * d) as f64).sqrt() + (k as f64).sqrt()).powi(2) / d as f64);
    let (b, g_t) = (
        Array3::from_shape_simple_fn((n, d, k), &mut uniform),
        Array2::from_shape_simple_fn((n, d), &mut uniform),
    );
    [
        blocks.into(),
        b.into(),
        g_t.into(),
        c.into(),
        Array1::from_shape_simple_fn(k, uniform).into(),
        0.0.into(),
        0.0.into(),
    ]
}

/// The norm of the whole system's residual, over that of its gradient.
fn residual(system: &[Value; 7], local: ArrayView2<f64>, border: ArrayView1<f64>) -> Result<f64> {
    let [blocks, b, g_t, c, g_beta, ..] =
        system.each_ref().map(|value| value.view::<f64>().expect("all are f64"));
    let ((n, d), k) = (local.dim(), border.len());
    let (blocks, b) = (blocks.to_shape((n * d, d))?, b.to_shape((n * d, k))?);
    let (mut squares, mut bottom) = (0.0, c.to_shape((k, k))?.dot(&border) + g_beta.to_shape(k)?);
    for (row, (g, t)) in g_t.iter().zip(local).enumerate() {
        squares += (blocks.row(row).dot(&local.row(row / d)) + b.row(row).dot(&border) + g).powi(2);
        bottom.scaled_add(*t, &b.row(row));
    }
    Ok(((squares + bottom.pow2().sum()) / (g_t.pow2().sum() + g_beta.pow2().sum())).sqrt())
}
