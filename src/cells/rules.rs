//! Gauss-Legendre rules on [−1, 1], for both kinds of device.

use std::{f64::consts::PI, sync::LazyLock};

use pulp::Simd;

use super::lanes::Lanes;

/// A panel that needs more nodes than this is split.
pub const MAX_NODES: usize = 40;

/// The nodes and weights of the smallest rule with at least `nodes` that fills whole vectors.
#[inline(always)]
pub fn rule<S: Simd>(simd: S, nodes: f64) -> impl Iterator<Item = [Lanes<S>; 2]> {
    static RULES: LazyLock<Vec<[Vec<f64>; 2]>> = LazyLock::new(|| {
        let rule = |count| [0, 1].map(|part| legendre(count).map(|pair| pair[part]).collect());
        (4..=MAX_NODES).step_by(4).map(rule).collect()
    });
    let [nodes, weights] =
        &RULES[(nodes.ceil() as usize).max(1).next_multiple_of(S::F64_LANES.max(4)) / 4 - 1];
    let pairs = S::as_simd_f64s(nodes).0.iter().zip(S::as_simd_f64s(weights).0);
    pairs.map(move |(&node, &weight)| [Lanes(simd, node), Lanes(simd, weight)])
}

/// The positive half of the rules with 4, 8, … nodes, one after another.
pub fn header() -> String {
    let halves = (4..=MAX_NODES).step_by(4).flat_map(|count| legendre(count).take(count / 2));
    let pairs: String = halves.map(|[node, weight]| format!("{{{node:e}, {weight:e}}},\n")).collect();
    format!(
        "constexpr int MAX_NODES = {MAX_NODES};\n__device__ const double2 HALF_RULES[] = {{\n{pairs}}};\n"
    )
}

/// Each node, from the largest down, with its weight: by Newton's method on the Legendre polynomial.
fn legendre(count: usize) -> impl Iterator<Item = [f64; 2]> {
    let n = count as f64;
    let with_slope = move |x: f64| {
        let step = |[previous, current]: [f64; 2], k: f64| {
            [current, ((2.0 * k + 1.0) * x * current - k * previous) / (k + 1.0)]
        };
        let [previous, current] = (0..count).map(|k| k as f64).fold([0.0, 1.0], step);
        (current, n * (previous - x * current) / ((1.0 - x) * (1.0 + x)))
    };
    (0..count).map(move |i| {
        let newton = |x: f64, _| x - with_slope(x).0 / with_slope(x).1;
        let x = (0..5).fold((PI * (i as f64 + 0.75) / (n + 0.5)).cos(), newton);
        [x, 2.0 / ((1.0 - x) * (1.0 + x) * with_slope(x).1.powi(2))]
    })
}

#[test]
fn each_rule_is_exact_to_its_degree_and_no_further() {
    for count in (4..=MAX_NODES).step_by(4) {
        let error = |power: i32| {
            let sum: f64 = legendre(count).map(|[node, weight]| weight * node.powi(power)).sum();
            (sum * f64::from(power + 1) / 2.0 - 1.0).abs()
        };
        assert!((0..count as i32).all(|half| error(2 * half) < 2e-14), "{count} nodes");
        assert!(count > 20 || error(2 * count as i32) > 1e-12, "{count} nodes");
    }
}
