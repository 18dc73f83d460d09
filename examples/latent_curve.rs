//! Finds a curve through a cloud of points by Levenberg-Marquardt, with an Arrow-Schur solve for each step.
//!
//! Point i is f(tᵢ) plus noise. Each tᵢ is unknown and is a local block. The border is the coefficients of
//! f, a Fourier series for each coordinate. The damping is the two ridges.

use std::f64::consts::TAU;

use fitgraph::{Engine, GpuMode, Inputs, Result, block_on};
use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis, array, s};

const POINTS: usize = 5000;
const TERMS: usize = 9;
const NOISE: f64 = 0.05;

/// The simulated curve: a ring with three lobes, bent like a saddle.
fn truth(t: f64) -> Array1<f64> {
    let radius = 1.0 + 0.2 * (3.0 * t).cos();
    array![radius * t.cos(), radius * t.sin(), 0.5 * (2.0 * t).sin()]
}

/// The series' terms at t, and their slopes.
fn basis(t: f64) -> [Array1<f64>; 2] {
    let wave = |j: usize| (j.div_ceil(2) as f64, j.div_ceil(2) as f64 * t + (j % 2) as f64 * TAU / 4.0);
    [
        Array1::from_shape_fn(TERMS, |j| wave(j).1.cos()),
        Array1::from_shape_fn(TERMS, |j| -wave(j).0 * wave(j).1.sin()),
    ]
}

/// Half the sum of squares, and its Gauss-Newton system.
fn linearise(points: &Array2<f64>, t: &Array2<f64>, beta: &Array2<f64>) -> (f64, Inputs) {
    let (mut d, mut b, mut g_t) =
        (Array3::zeros((POINTS, 1, 1)), Array3::zeros((POINTS, 1, 3 * TERMS)), Array2::zeros((POINTS, 1)));
    let (mut terms, mut residuals) = (Array2::zeros((POINTS, TERMS)), -points);
    for (i, mut residual) in residuals.rows_mut().into_iter().enumerate() {
        let [values, slopes] = basis(t[[i, 0]]);
        let tangent = beta.dot(&slopes);
        residual += &beta.dot(&values);
        (d[[i, 0, 0]], g_t[[i, 0]]) = (tangent.dot(&tangent), tangent.dot(&residual));
        (0..3 * TERMS).for_each(|j| b[[i, 0, j]] = tangent[j / TERMS] * values[j % TERMS]);
        terms.row_mut(i).assign(&values);
    }
    let c = ndarray::linalg::kron(&Array2::eye(3), &terms.t().dot(&terms));
    let system = Inputs::new().with("d_blocks", d).with("b_blocks", b).with("g_t", g_t).with("c", c);
    (0.5 * residuals.pow2().sum(), system.with("g_beta", Array1::from_iter(residuals.t().dot(&terms))))
}

fn main() -> Result<()> {
    let engine = Engine::new(std::env::var("FITGRAPH_GPU").map_or(Ok(GpuMode::Auto), |mode| mode.parse())?)?;
    let (mut rng, mut points) = (fastrand::Rng::with_seed(1), Array2::zeros((POINTS, 3)));
    for mut point in points.rows_mut() {
        let noise = Array1::from_shape_simple_fn(3, || NOISE * 12f64.sqrt() * (rng.f64() - 0.5));
        point.assign(&(truth(TAU * rng.f64()) + noise));
    }

    // Start from a flat circle, with each point at its own bearing.
    let mut t = points.map_axis(Axis(1), |point| point[1].atan2(point[0])).insert_axis(Axis(1));
    let mut beta = Array2::zeros((3, TERMS));
    beta.slice_mut(s![..2, 1..3]).assign(&array![[0.0, 1.0], [-1.0, 0.0]]);
    let damped = |system: &Inputs, damping: f64| {
        system.clone().with("ridge_t", damping).with("ridge_beta", damping * POINTS as f64)
    };
    let ((mut cost, mut system), mut damping) = (linearise(&points, &t, &beta), 1.0);
    let solver =
        block_on(engine.prepare(&engine.library().graph("arrow-schur")?, damped(&system, damping), 20))?;

    for iteration in 1..=100 {
        let step = block_on(solver.run(damped(&system, damping)))?;
        let (delta_t, delta_beta): (ArrayView2<f64>, ArrayView1<f64>) =
            (step.array("delta_t")?, step.array("delta_beta")?);
        let trial =
            (&t + &delta_t, &beta + &delta_beta.to_shape((3, TERMS)).expect("a series for each coordinate"));
        let (new_cost, new_system) = linearise(&points, &trial.0, &trial.1);
        println!("{iteration}: damping {damping:.1e}, cost {new_cost:.5}");
        let settled = (cost - new_cost).abs() < 1e-5 * cost;
        if new_cost < cost {
            ((t, beta), cost, system, damping) = (trial, new_cost, new_system, damping / 5.0);
        } else {
            damping *= 10.0;
        }
        if settled {
            break;
        }
    }

    // Any other speed along the curve fits as well, so the curves are compared as sets of points.
    let along = |count: u32| (0..count).map(move |i| TAU * f64::from(i) / f64::from(count));
    let fitted = Vec::from_iter(along(5000).map(|t| beta.dot(&basis(t)[0])));
    let distance = |point: Array1<f64>| {
        fitted.iter().map(|other| (other - &point).pow2().sum().sqrt()).fold(f64::MAX, f64::min)
    };
    let furthest = along(200).map(truth).map(distance).fold(0.0, f64::max);
    println!(
        "On {}, the true curve is within {furthest:.4} of the fitted one. The noise is {NOISE}.",
        solver.preparation().devices[0]
    );
    assert!(furthest < NOISE / 4.0, "the curve was not recovered");
    Ok(())
}
