//! The simulated data that the examples share.

use fitgraph::{GpuMode, Result};
use ndarray::{Array1, Array2, ArrayView1, Axis};

const TRUTH: [f64; 4] = [0.5, 1.0, -0.7, 0.0];

/// From `FITGRAPH_GPU`, as on the command line.
pub fn mode() -> Result<GpuMode> {
    std::env::var("FITGRAPH_GPU").map_or(Ok(GpuMode::Auto), |mode| mode.parse())
}

/// An intercept and three covariates, and the true linear predictor.
pub fn rows(n: usize) -> (Array2<f64>, Array1<f64>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let x =
        Array2::from_shape_fn((n, TRUTH.len()), |(_, j)| if j == 0 { 1.0 } else { 2.0 * rng.f64() - 1.0 });
    let eta = x.dot(&ArrayView1::from(&TRUTH));
    (x, eta)
}

/// One fit's response, from each η and a uniform number.
pub fn draw(eta: &Array1<f64>, response: impl Fn(f64, f64) -> f64) -> Array2<f64> {
    let mut rng = fastrand::Rng::with_seed(2);
    eta.map(|&eta| response(eta, rng.f64())).insert_axis(Axis(0))
}

pub fn assert_recovered(beta: ArrayView1<f64>) {
    assert!(
        beta.iter().zip(TRUTH).all(|(got, want)| (got - want).abs() < 0.1),
        "{beta} is far from {TRUTH:?}"
    );
}
