//! Upper tails of χ² variables and of their weighted sums. Small ones keep their relative accuracy.

use std::f64::consts::PI;

use faer::c64;
use statrs::function::{beta::checked_beta_reg, gamma::checked_gamma_ur};

use crate::linalg::simd::leave_vectors;

/// The trapezoid rule's step is halved until two sums agree this well. Each halving about squares the error.
const FIRST_STEP: f64 = 0.4;
const AGREED: f64 = 1e-6;

/// P(χ² > q) on `df` degrees of freedom or, if the scale was estimated, the like for F.
pub fn tail(q: f64, df: f64, residual_df: Option<f64>) -> f64 {
    match residual_df {
        _ if q.is_nan() => f64::NAN,
        _ if q <= 0.0 => 1.0,
        _ if q.is_infinite() => 0.0,
        None => checked_gamma_ur(df / 2.0, q / 2.0).unwrap_or(f64::NAN),
        Some(residual) => {
            checked_beta_reg(residual / 2.0, df / 2.0, residual / (residual + q)).unwrap_or(f64::NAN)
        }
    }
}

/// [`tail`] for a sum of independent χ², each given as its weight and its degrees of freedom.
///
/// It inverts the moment generating function, along a hyperbola through the integrand's saddle point. There
/// the integrand seldom oscillates or lingers, so the trapezoid rule soon converges.
pub fn weighted_tail(q: f64, terms: &[(f64, f64)], residual_df: Option<f64>) -> f64 {
    let largest = terms.iter().fold(0.0, |largest, term| term.0.max(largest));
    if !(q > 1e-200 * largest && q < 1e200 * largest) {
        return if q.is_nan() || largest == 0.0 { f64::NAN } else { f64::from(q < largest) };
    }
    leave_vectors();
    // An estimated scale is one more χ², with a negative weight, in place of the constant q.
    let q = q / largest;
    let scale = residual_df.map(|df| df.round().max(1.0));
    let scaled = terms.iter().map(|&(weight, df)| (weight / largest, df));
    let terms = Vec::from_iter(scaled.clone().chain(scale.map(|df| (-q / df, df))));
    let constant = if scale.is_some() { 0.0 } else { q };
    let sum =
        |term: &dyn Fn(f64, f64) -> f64| terms.iter().map(|&(weight, df)| term(weight, df)).sum::<f64>();

    // Below the mean, the path passes left of the pole at 0, and gives the tail less 1.
    let is_upper = sum(&|weight, df| weight * df) <= constant;
    let reach = scale.unwrap_or(scaled.map(|term| term.1).sum::<f64>() + 2.0) / (2.0 * q);
    let [mut low, mut high] = if is_upper { [0.0, 0.5] } else { [-reach, 0.0] };
    while high - low > 1e-9 * (high.abs() + low.abs()) {
        let s = low.midpoint(high);
        let slope = sum(&|weight, df| df * weight / (1.0 - 2.0 * weight * s)) - constant - s.recip();
        *(if slope > 0.0 { &mut high } else { &mut low }) = s;
    }
    let saddle = if is_upper { low } else { high };
    let width = (sum(&|weight, df| 2.0 * df * (weight / (1.0 - 2.0 * weight * saddle)).powi(2))
        + saddle.powi(-2))
    .sqrt()
    .recip();

    // The integrand at a point of a path, without and with the path's slope.
    let at = |bend: f64, t: f64| {
        let growth = t.exp();
        let [cosh, sinh] = [1.0, -1.0].map(|sign| 0.5 * (growth + sign / growth));
        let s = saddle + width * c64::new(bend * (cosh - 1.0), sinh);
        let exponent: c64 = terms.iter().map(|&(weight, df)| -0.5 * df * ln(1.0 - 2.0 * weight * s)).sum();
        let height = (exponent - constant * s).exp() / s;
        (height, height * width * c64::new(bend * sinh, cosh))
    };
    // A path is given up if the integrand grows along it. On the straight one it cannot, but it may oscillate.
    let integral = |(bend, halvings): (f64, usize)| {
        let (peak, first) = at(bend, 0.0);
        let peak = peak.re.abs();
        let with_points = |mut total: f64, start: f64, spacing: f64| {
            for t in (0..100_000).map(|i| start + f64::from(i) * spacing) {
                let (height, term) = at(bend, t);
                total += term.im;
                if height.l1_norm() > 1.5 * peak && height.norm() > 1.5 * peak {
                    return None;
                } else if term.l1_norm() <= 1e-13 * total.abs() {
                    return Some(total);
                }
            }
            None
        };
        let mut step = FIRST_STEP;
        let mut total = with_points(0.5 * first.im, step, step)?;
        for _ in 0..halvings {
            let coarse = 2.0 * total;
            (total, step) = (with_points(total, 0.5 * step, step)?, 0.5 * step);
            if (total - coarse).abs() <= AGREED * total.abs() {
                return Some(total * step / PI);
            }
        }
        None
    };
    let found = [(0.5, 4), (-0.5, 4), (0.0, 9)].into_iter().find_map(integral);
    found.map_or(f64::NAN, |part| (f64::from(!is_upper) + part).clamp(0.0, 1.0))
}

/// The logarithm, with no `hypot` unless the square would be out of range.
fn ln(z: c64) -> c64 {
    let square = z.norm_sqr();
    if square.is_normal() { c64::new(0.5 * square.ln(), z.arg()) } else { z.ln() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_weights_give_the_plain_tails() {
        for (df, residual_df) in [1.0, 2.0, 7.0, 3000.0]
            .into_iter()
            .flat_map(|df| [None, Some(1.0), Some(40.0), Some(1e6)].map(|residual_df| (df, residual_df)))
        {
            for q in [1e-6, 0.5, 0.98, 1.0, 1.2, 3.0, 60.0].map(|ratio| ratio * df) {
                let got = weighted_tail(3.0 * q, &[(3.0, df)], residual_df);
                let want = tail(q, df, residual_df);
                assert!(
                    (got - want).abs() <= 1e-6 * want + 1e-290,
                    "{q} on {df} and {residual_df:?}: {got}, {want}"
                );
            }
        }
        assert!((tail(1.959964f64.powi(2), 1.0, None) - 0.05).abs() < 1e-7);
        assert!((tail(2.228139f64.powi(2), 1.0, Some(10.0)) - 0.05).abs() < 1e-7);
    }

    #[test]
    fn many_small_weights_over_an_estimated_scale_have_their_tail() {
        // From SciPy's quadrature over the two χ² above the line.
        for (weight, q, want) in [(0.005, 4.0, 0.440476906736), (0.01, 7.0, 0.493051020618)] {
            assert!((weighted_tail(q, &[(1.0, 1.0), (weight, 600.0)], Some(30.0)) - want).abs() < 1e-9);
        }
    }

    #[test]
    fn two_exponentials_have_their_known_tail() {
        for q in [0.1, 5.0, 400.0f64] {
            let want = (3.0 * (-q / 6.0).exp() - 0.01 * (-q / 0.02).exp()) / 2.99;
            assert!((weighted_tail(q, &[(3.0, 2.0), (0.01, 2.0)], None) / want - 1.0).abs() < 1e-8);
        }
    }
}
