//! What `fitgraph plan` predicts, against the time that one GPU then takes.

use fitgraph::{Engine, GpuMode, Inputs, Program, Value, design::Design};
use ndarray::{Array1, Array2, Array3, s};

use crate::{pass, random, resident, stream::splines, support::Result};

const MOST_ERROR: f64 = 0.25;

pub async fn compare() -> Result<usize> {
    let (engine, twins) =
        (Engine::new(GpuMode::Required)?, Engine::builder(GpuMode::Required).devices([0, 0]).build()?);
    println!(
        "| Graph | Size | Measured, ms | Predicted | Error | 2 GPUs | 4 | 8 | Measured as 2 logical devices |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let cases: [(_, _, fn() -> Result<_>); 6] = [
        ("pass", "16,000,000 × 64", || Ok(pass(Design::new(random(1, (16_000_000, 64)))))),
        ("pass", "2,000,000 × 512", || Ok(pass(Design::new(random(1, (2_000_000, 512)))))),
        ("pass", "10,000,000 rows of 14 splines", || Ok(pass(splines(10_000_000)?))),
        ("pirls", "8,000,000 × 100", || Ok(pirls(8_000_000, 100))),
        ("arrow-schur", "2,000,000, 4, 128", || Ok(arrow([2_000_000, 4, 128]))),
        ("cubic-cell-moments", "4,000,000", || Ok(cells(4_000_000))),
    ];
    let mut missed = 0;
    for (name, size, values) in cases {
        let (graph, values) = (engine.library().graph(name)?.param("family", "binomial"), values()?);
        let inputs = || resident(&values);
        let forecast = engine.forecast(&graph, &inputs(), &[1, 2, 4, 8], None).await?;
        let measured = running_ms(&engine.prepare(&graph, inputs(), 1).await?).await?;
        let split = running_ms(&twins.prepare(&graph, inputs(), 1).await?).await?;
        let [one, two, four, eight] = std::array::from_fn(|i| 1e3 * forecast.times[i].seconds);
        let error = one / measured - 1.0;
        println!(
            "| `{name}` | {size} | {measured:.2} | {one:.2} | {:+.0}% | {two:.2} | {four:.2} | {eight:.2} | {split:.2} |",
            100.0 * error
        );
        missed += usize::from(error.abs() > MOST_ERROR);
    }
    Ok(missed)
}

/// The median of five reports, after one to warm up.
async fn running_ms(program: &Program) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..6 {
        times.push(1e3 * program.run(Inputs::new()).await?.report().running.as_secs_f64());
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[3])
}

fn pirls(n: usize, p: usize) -> Vec<(&'static str, Value)> {
    let (mut values, identity) = (pass(Design::new(random(1, (n, p)))), Value::from(Array2::<f64>::eye(p)));
    values[2].0 = "start";
    let (owner, rho) = (Array1::<i64>::zeros(p), Array2::<f64>::zeros((1, 1)));
    values.extend([
        ("map", identity.clone()),
        ("roots", identity),
        ("owner", owner.into()),
        ("rho", rho.into()),
    ]);
    values
}

fn arrow([n, d, k]: [usize; 3]) -> Vec<(&'static str, Value)> {
    let blocks = Array3::from_shape_fn((n, d, d), |(_, i, j)| if i == j { 2.0 } else { 0.3 });
    let b = random(1, (n * d, k)).into_shape_with_order((n, d, k)).expect("it has that many");
    let (c, g_beta) = (Array2::from_diag_elem(k, (n * d) as f64), Array1::<f64>::ones(k));
    let ridges = [("ridge_t", 0.0.into()), ("ridge_beta", 0.0.into())];
    let blocks = [("d_blocks", blocks.into()), ("b_blocks", b.into()), ("g_t", random(2, (n, d)).into())];
    blocks.into_iter().chain([("c", c.into()), ("g_beta", g_beta.into())]).chain(ridges).collect()
}

fn cells(n: usize) -> Vec<(&'static str, Value)> {
    let mut cells = 0.5 * random(1, (n, 6));
    cells.slice_mut(s![.., 1]).mapv_inplace(|right| right + 1.0);
    vec![("cells", cells.into())]
}
