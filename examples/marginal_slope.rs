//! Fits the marginal-slope model to 200,000 simulated rows. The whole Newton loop is one run of one graph.
//!
//! z stands for a polygenic score. A row's average risk and its slope in z both depend on covariates.

use std::f64::consts::TAU;

use fitgraph::{Engine, GpuMode, Inputs, Resident, Result, block_on};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, array, s};

const ROWS: usize = 200_000;

const TRUTH: [(&str, f64); 10] = [
    ("risk: constant", -0.5),
    ("risk: age", 0.8),
    ("risk: dose", -0.6),
    ("slope: constant", 0.7),
    ("slope: age", 0.2),
    ("warp 1", 0.3),
    ("warp 2", -0.2),
    ("warp 3", 0.25),
    ("link 1", -0.3),
    ("link 2", 0.2),
];

fn main() -> Result<()> {
    let engine = Engine::new(std::env::var("FITGRAPH_GPU").map_or(Ok(GpuMode::Auto), |mode| mode.parse())?)?;
    let (mut rng, truth) = (fastrand::Rng::with_seed(1), Array1::from_iter(TRUTH.map(|(_, value)| value)));
    let x = Array2::from_shape_fn((ROWS, 3), |(_, j)| if j == 0 { 1.0 } else { 2.0 * rng.f64() - 1.0 });
    let z = Array1::from_shape_simple_fn(ROWS, || {
        (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
    });
    let shared = Inputs::new()
        .with("z", &Resident::new(z))
        .with("warp_knots", Array1::linspace(-3.0, 3.0, 7))
        .with("link_knots", array![-3.0, -2.0, -1.0, 0.0, 1.0, 2.0]);

    // The loss of y = 1 is minus the logarithm of its chance, which is all that a simulation needs.
    let rows = shared
        .clone()
        .with("q", x.dot(&truth.slice(s![..3])))
        .with("b", x.slice(s![.., ..2]).dot(&truth.slice(s![3..5])))
        .with("warp", truth.slice(s![5..8]))
        .with("link", truth.slice(s![8..]))
        .with("y", Array1::<f64>::ones(ROWS));
    let rows = block_on(engine.run(&engine.library().graph("marginal-slope-rows")?, rows))?;
    let y =
        Array1::from_iter(rows.slice::<f64>("loss")?.iter().map(|loss| f64::from(rng.f64() < (-loss).exp())));

    let inputs = shared
        .with("x_b", &Resident::new(x.slice(s![.., ..2])))
        .with("x_q", &Resident::new(x))
        .with("y", &Resident::new(y))
        .with("start", Array1::<f64>::zeros(TRUTH.len()));
    let fit = block_on(engine.run(&engine.library().graph("marginal-slope")?, inputs))?;
    assert_eq!(fit.slice::<u8>("converged")?, [1]);

    let (theta, covariance): (ArrayView1<f64>, ArrayView2<f64>) =
        (fit.array("theta")?, fit.array("covariance")?);
    println!("{:16} {:>7} {:>9} {:>7} {:>6}", "", "true", "estimate", "se", "z");
    for (((name, want), got), se) in TRUTH.iter().zip(theta).zip(covariance.diag().sqrt()) {
        println!("{name:16} {want:7.3} {got:9.4} {se:7.4} {:6.2}", (got - want) / se);
        assert!((got - want).abs() < 3.0 * se, "{name} was not recovered");
    }
    let (steps, report) = (fit.slice::<i64>("iterations")?[0], fit.report());
    println!(
        "{steps} Newton steps in {:.3?} on {}, with {} bytes read back",
        report.running, report.devices[0], report.bytes_to_host
    );
    Ok(())
}
