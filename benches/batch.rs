//! Many logistic fits of one design on the GPU: `cargo bench --bench batch [newton] [cr] [tp]`.
//!
//! `newton` is one Newton step of 1,024 fits of a dense design, beside PyTorch, and exits 1 if it misses its target.
//! `cr` and `tp` time the ops of a REML fit on designs of those smooths, and have no peer. Times are the median wall time
//! of `Program::run` on resident inputs, after fits from all over the batch have been verified against the CPU.

mod support;

use fastrand::Rng;
use fitgraph::{
    Engine, GpuMode, Inputs, Resident, Value,
    design::{Design, Margin, Spline},
    graph::{Graph, Step},
};
use ndarray::{Array1, Array2, Array3};
use support::{Result, is_chosen, median_ms, peer_ms};

const ROWS: usize = 500_000;
const TARGET: f64 = 1.5;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (engines, rng) =
        ([Engine::new(GpuMode::Required)?, Engine::new(GpuMode::Off)?], &mut Rng::with_seed(1));
    for basis in ["cr", "tp"].into_iter().filter(|basis| is_chosen(basis)) {
        println!(
            "| `{basis}`: fits | Active | Error | `pirls-pass`, ms a fit | `leverage` and `log-det-slope` |"
        );
        println!("|---|---|---|---|---|");
        let x = cohort(rng, basis)?;
        for (fits, active) in [(1, 1), (8, 8), (128, 128), (128, 32), (128, 1)] {
            let values = simulate(rng, x.clone(), fits);
            let (pass_error, pass) = measure(&engines, &pass(), "total", &values, [fits, active]).await?;
            let (error, slope) = measure(&engines, &slope(), "slope", &values, [fits, active]).await?;
            let [pass, slope] = [pass, slope].map(|ms| ms / active as f64);
            println!("| {fits} | {active} | {:.0e} | {pass:.3} | {slope:.3} |", error.max(pass_error));
        }
        println!();
    }
    if is_chosen("newton") {
        let (p, fits) = (48, 1024);
        let x = Design::new(Array2::from_shape_simple_fn((ROWS, p), || uniform(rng)));
        let (error, ours) = measure(&engines, &newton(), "step", &simulate(rng, x, fits), [fits; 2]).await?;
        let peer = peer_ms("newton_batch.py", [ROWS, p, fits].map(|size| size.to_string()))?[0];
        println!(
            "| n × p × fits | Error | PyTorch, ms | fitgraph, ms | Ratio | Target |\n|---|---|---|---|---|---|"
        );
        println!(
            "| {ROWS} × {p} × {fits} | {error:.0e} | {peer:.1} | {ours:.1} | {:.2} | {TARGET} |",
            peer / ours
        );
        if peer / ours < TARGET {
            return Err("the Newton step missed its target".into());
        }
    }
    Ok(())
}

/// The largest error in a fit's `output`, relative to its largest element, and the time.
async fn measure(
    [gpu, cpu]: &[Engine; 2],
    graph: &Graph,
    output: &str,
    values: &[(&str, Value)],
    [fits, active]: [usize; 2],
) -> Result<(f64, f64)> {
    let is_checked = |fit: usize| fit < active && (fit.is_multiple_of(61) || fit + 1 == active);
    let (mut resident, mut plain) = (Inputs::new(), Inputs::new());
    for (name, value) in values {
        (resident, plain) =
            (resident.with(name, &Resident::new(value.clone())), plain.with(name, value.clone()));
    }
    let mask = Array1::from_shape_fn(fits, |fit| u8::from(fit < active));
    let program = gpu.prepare(graph, resident.with("active", mask), 1).await?;
    let mask = Array1::from_shape_fn(fits, |fit| u8::from(is_checked(fit)));
    let (got, want) = (program.run(Inputs::new()).await?, cpu.run(graph, plain.with("active", mask)).await?);
    let (got, want, mut largest) = (got.slice::<f64>(output)?, want.slice::<f64>(output)?, 0.0f64);
    for fit in (0..fits).filter(|&fit| is_checked(fit)) {
        let [got, want] = [got, want].map(|all| &all[fit * all.len() / fits..][..all.len() / fits]);
        let size = want.iter().fold(0.0f64, |size, value| size.max(value.abs()));
        for error in got.iter().zip(want).map(|(got, want)| (got - want).abs() / size) {
            if error.is_nan() || error > 1e-12 {
                return Err(format!("the GPU's {output} of fit {fit} is wrong by {error:e}").into());
            }
            largest = largest.max(error);
        }
    }
    Ok((largest, median_ms(&program).await?))
}

fn over_rows() -> Graph {
    let inputs = [
        ("x", "design[n, q]"),
        ("y", "f64[fits, n]"),
        ("beta", "f64[fits, q]"),
        ("matrix", "f64[fits, q, q]"),
        ("active", "u8[fits]"),
    ];
    inputs.into_iter().fold(Graph::new("timed"), |graph, (name, of)| graph.input(name, of))
}

fn with_pass() -> Graph {
    let pass = Step::op("pirls-pass").with("family", "binomial").reads(["x", "y", "beta", "active"]);
    let graph = over_rows().output("deviance", "f64[fits]").local("score", "f64[fits, q]");
    graph.local("gram", "f64[fits, q, q]").step(pass.writes(["deviance", "score", "gram"]))
}

/// XᵀWX times the score, which checks both without reading a matrix back.
fn pass() -> Graph {
    let product = Step::op("product").with("indices", "fij,fj->fi").reads(["a = gram", "b = score"]);
    with_pass().output("total", "f64[fits, q]").step(product.writes(["c = total"]))
}

fn newton() -> Graph {
    let solve = Step::call("solve").reads(["matrix = gram", "right = score", "active"]);
    with_pass().output("step", "f64[fits, q]").step(solve.writes(["solution = step"]))
}

fn slope() -> Graph {
    let leverage = Step::op("leverage").reads(["x", "matrix", "active"]).writes(["leverage"]);
    let slope = Step::op("log-det-slope").with("family", "binomial").writes(["slope"]);
    let graph = over_rows().local("leverage", "f64[fits, n]").output("slope", "f64[fits, q]");
    graph.step(leverage).step(slope.reads(["x", "y", "beta", "leverage", "active"]))
}

/// Of unit variance.
fn uniform(rng: &mut Rng) -> f64 {
    12f64.sqrt() * (rng.f64() - 0.5)
}

/// The blocks of the cohort model: two plain columns, 14 smooths and a factor.
fn cohort(rng: &mut Rng, basis: &str) -> Result<Design> {
    let mut x = Design::new(Array2::from_shape_simple_fn((ROWS, 2), || uniform(rng)));
    for k in [[10; 10].as_slice(), &[20; 4]].concat() {
        let covariate = Vec::from_iter((0..ROWS).map(|_| rng.f64()));
        let knots = |count: usize| Array1::linspace(0.0, 1.0, count).to_vec();
        let margin = if basis == "cr" {
            Margin::banded(&Spline::natural(&knots(k))?, &covariate)?
        } else {
            let cubics = Array3::from_shape_simple_fn((2001, 4, k), || uniform(rng));
            Margin::curves(&knots(2000), cubics.view(), &covariate)?
        };
        x = x.with_product(vec![margin])?;
    }
    Ok(x.with_indicator(22, (0..ROWS).map(|_| rng.u32(..22)).collect())?)
}

/// As for the peer, a tenth of the rows are cases.
fn simulate(rng: &mut Rng, x: Design, fits: usize) -> [(&'static str, Value); 4] {
    let q = x.columns();
    let y = Array2::from_shape_simple_fn((fits, ROWS), || f64::from(rng.f64() < 0.1));
    let beta = Array2::from_shape_simple_fn((fits, q), || uniform(rng) / q as f64);
    let half = Array3::from_shape_simple_fn((fits, q, q), || rng.f64());
    let matrix = &half + &half.view().permuted_axes([0, 2, 1]);
    [("x", x.into()), ("y", y.into()), ("beta", beta.into()), ("matrix", matrix.into())]
}
