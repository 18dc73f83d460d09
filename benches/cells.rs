//! The moments of 4,000,000 typical cubic cells on the GPU, beside a fixed 384-node rule:
//! `cargo bench --bench cells [DEGREE]…`.
//!
//! The first 10,000 cells are verified against that rule. The time is the median wall time of `Program::run`
//! on resident cells, up to having the moments on the device. It exits 1 if a degree misses its target.

mod support;

use std::f64::consts::TAU;

use fitgraph::{
    DType, Engine, GpuMode, Inputs, Resident, Value,
    graph::{Graph, Step},
};
use ndarray::{Array2, ArrayView2, s};
use support::{Result, is_chosen, median_ms, peer_ms};

/// The least acceptable ratio to the fixed rule.
const TARGET: f64 = 12.0;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let degrees = Vec::from_iter([9, 24].into_iter().filter(|degree: &i64| is_chosen(&degree.to_string())));
    let (engine, folder, cells) =
        (Engine::new(GpuMode::Required)?, tempfile::tempdir()?, simulate(4_000_000));
    let (first, cells, path) =
        (cells.slice(s![..10_000, ..]).to_owned(), Value::from(cells), folder.path().join("cells.npy"));
    cells.write_npy(&path)?;
    let peers = peer_ms(
        "fixed_rule.py",
        [path.display().to_string()].into_iter().chain(degrees.iter().map(i64::to_string)),
    )?;
    let (resident, mut missed) = (Inputs::new().with("cells", &Resident::new(cells)), 0);

    println!(
        "| Degree | Error | Fixed rule, ms | fitgraph, ms | Ratio | Target |\n|---|---|---|---|---|---|"
    );
    for (&degree, peer) in degrees.iter().zip(peers) {
        let graph = engine.library().graph("cubic-cell-moments")?.set("max_degree", degree)?;
        let got = engine.run(&graph, Inputs::new().with("cells", first.view())).await?;
        let want = Value::read_npy(&folder.path().join(format!("{degree}.npy")), DType::F64)?;
        let error =
            largest_error(got.array("moments")?, want.view().ok_or("no moments")?.into_dimensionality()?)?;

        let call = Step::call("cubic-cell-moments").with("max_degree", degree).reads(["cells"]);
        let timed = Graph::new("timed").input("cells", "f64[n, 6]").step(call);
        let ours = median_ms(&engine.prepare(&timed, resident.clone(), 1).await?).await?;
        println!("| {degree} | {error:.0e} | {peer:.3} | {ours:.3} | {:.2} | {TARGET} |", peer / ours);
        missed += usize::from(peer / ours < TARGET);
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} degrees missed their target").into()) }
}

fn simulate(n: usize) -> Array2<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let cell = |_| {
        let (left, width) = (5.5 * rng.f64() - 3.0, 0.05 + 0.95 * rng.f64());
        let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        [left, left + width, normal(), 0.7 * normal(), 0.15 * normal(), 0.05 * normal()]
    };
    Vec::from_iter((0..n).map(cell)).into()
}

/// An odd moment may cancel, so it is measured against the even ones beside it.
fn largest_error(got: ArrayView2<f64>, want: ArrayView2<f64>) -> Result<f64> {
    let mut largest = 0.0f64;
    for ((i, k), got) in got.indexed_iter() {
        let (below, above) = (want[[i, k - k % 2]], want.get([i, k + k % 2]));
        let error = (got - want[[i, k]]).abs()
            / above.map_or(below.max(want[[i, k]].abs()), |above| below.sqrt() * above.sqrt());
        if error.is_nan() || error > 2e-12 {
            return Err(format!("moment {k} of cell {i} is wrong by {error:e}").into());
        }
        largest = largest.max(error);
    }
    Ok(largest)
}
