//! The series in the Tweedie density: Wright's function W = Σ e^(jx) / (j! Γ(ja)), over j from 1.

use libm::lgamma;

use super::polygamma;

/// What a derivative in x adds to the `orders` of [`log_wright`]. One in the shape adds 1.
pub const WRIGHT_IN_X: usize = 4;

/// The terms fall away on each side of their peak, and a few dozen are all that ever count.
const MAX_TERMS: u32 = 1000;

/// log W, or one of its derivatives up to the third. Those are cumulants of the slopes of the terms' logarithms.
pub fn log_wright(orders: usize, x: f64, shape: f64) -> f64 {
    let [in_x, in_shape] = [orders / WRIGHT_IN_X, orders % WRIGHT_IN_X];
    let peak = ((x - shape * shape.ln()) / (1.0 + shape)).exp().round().max(1.0);
    if !(peak < 1e15 && x.is_finite() && shape > 0.0) {
        return f64::NAN;
    }
    // Once the terms make a wide bell, a few of them give its area.
    let stride = (0.5 * (peak / (1.0 + shape)).sqrt()).floor().max(1.0);
    let log_term = |j: f64| j * x - lgamma(j + 1.0) - lgamma(j * shape);
    // A derivative of that in the shape, if it is needed.
    let slope = |j: f64, order: i32| match order as usize > in_shape {
        true => 0.0,
        false => -polygamma(order - 1, j * shape) * j.powi(order),
    };
    let top = log_term(peak);
    let centres = [peak, slope(peak, 1), slope(peak, 2)];
    let side = |sign: f64, first: u32| {
        let counts =
            (first..MAX_TERMS).map(move |i| peak + sign * f64::from(i) * stride).take_while(|&j| j >= 1.0);
        counts.map(|j| (j, (log_term(j) - top).exp())).take_while(|term| term.1 > 1e-17)
    };
    let terms = side(1.0, 0).chain(side(-1.0, 1));
    if orders == 0 {
        return top + (stride * terms.map(|term| term.1).sum::<f64>()).ln();
    }

    // Each term's weight, its first slopes in the variables, and its second and third in the shape.
    let described = |(j, weight): (f64, f64)| {
        let first = [j - centres[0], slope(j, 1) - centres[1]];
        (weight, [0, 1, 2].map(|k| first[usize::from(k >= in_x)]), slope(j, 2) - centres[2], slope(j, 3))
    };
    let terms = Vec::from_iter(terms.map(described));
    let total: f64 = terms.iter().map(|term| term.0).sum();
    let mean = |of: &dyn Fn([f64; 3], f64, f64) -> f64| {
        terms.iter().map(|&(weight, first, second, third)| weight * of(first, second, third)).sum::<f64>()
            / total
    };
    let means = [0, 1, 2].map(|k| mean(&|first, _, _| first[k]));
    let centred = |first: [f64; 3], count: usize| (0..count).map(|k| first[k] - means[k]).product::<f64>();
    let ways = if in_shape == 3 { 3.0 } else { 1.0 };
    match in_x + in_shape {
        1 => means[0] + centres[in_shape],
        2 => mean(&|first, second, _| centred(first, 2) + second) + centres[2],
        _ => mean(&|first, second, third| centred(first, 3) + ways * centred(first, 1) * second + third),
    }
}

#[test]
fn it_matches_the_plain_sum_and_differences() {
    for (x, shape) in [(-6.0, 1.0), (0.5, 0.2), (9.0, 0.05), (14.0, 1.5), (700.0, 60.0f64)] {
        let log_term = |j: u32| f64::from(j) * x - lgamma(f64::from(j) + 1.0) - lgamma(f64::from(j) * shape);
        let top = (1..20_000).map(log_term).fold(f64::MIN, f64::max);
        let plain = top + (1..20_000).map(|j| (log_term(j) - top).exp()).sum::<f64>().ln();
        assert!((log_wright(0, x, shape) - plain).abs() < 1e-9 * plain.abs(), "{x}, {shape}");
        for orders in [0, 1, 2, 4, 5, 8] {
            for (step, [dx, da]) in [(WRIGHT_IN_X, [1e-4, 0.0]), (1, [0.0, 1e-5 * shape.min(1.0)])] {
                let rise = log_wright(orders, x + dx, shape + da) - log_wright(orders, x - dx, shape - da);
                let want = rise / (2.0 * (dx + da));
                let got = log_wright(orders + step, x, shape);
                assert!(
                    (got - want).abs() < 1e-4 * (want.abs() + 1e-3),
                    "{orders} + {step} at {x}, {shape}: {got}, {want}"
                );
            }
        }
    }
}
