//! The logarithm of the normal distribution function. `normal.cuh` is its twin.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

/// A function's value and its first three derivatives.
#[derive(Clone, Copy)]
pub struct Jet {
    pub value: f64,
    pub first: f64,
    pub second: f64,
    pub third: f64,
}

/// log Φ(x), and its first three derivatives.
pub fn log_normal_cdf(x: f64) -> Jet {
    let log_density = -0.5 * (x * x + TAU.ln());
    // `ratio` is φ/Φ. Far below zero it nears −x, so a continued fraction gives their difference.
    let (value, ratio, excess) = if x < -8.0 {
        let excess = (1..=20).rev().fold(0.0, |rest, k| f64::from(k) / (rest - x));
        (log_density - (excess - x).ln(), excess - x, excess)
    } else {
        let tail = 0.5 * libm::erfc(x.abs() * FRAC_1_SQRT_2);
        let (cdf, value) = if x > 0.0 { (1.0 - tail, (-tail).ln_1p()) } else { (tail, tail.ln()) };
        let ratio = log_density.exp() / cdf;
        (value, ratio, x + ratio)
    };
    Jet { value, first: ratio, second: -ratio * excess, third: ratio * (excess * (excess + ratio) - 1.0) }
}
