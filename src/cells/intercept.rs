//! Finds the intercept, by Halley's method inside a bracket.
//!
//! It solves for the logarithm of whichever of P(y = 1) and P(y = 0) is the smaller. That is close to a
//! parabola in a, and keeps its relative precision in the tails.

use std::f64::consts::TAU;

use pulp::Simd;

use super::{
    lanes::{Lanes, tail_ratio},
    row::Row,
    rules::rule,
};

/// A step this small leaves an error near its cube.
const LAST_STEP: f64 = 1e-6;

const MAX_STEPS: usize = 100;

/// `reach` bounds |η − a − bz|, and so the root's distance from that of the model with no splines.
#[inline(always)]
pub fn solve(simd: impl Simd, row: &Row, reach: f64) -> Option<f64> {
    let unit = row.b.hypot(1.0);
    let side = if row.q > 0.0 { -1.0 } else { 1.0 };
    let target = TAU.sqrt() * tail_ratio(row.q.abs());
    let mut a = row.q * unit;
    let mut low = a - reach - unit;
    let mut high = a + reach + unit;
    let mut last = f64::INFINITY;
    for _ in 0..MAX_STEPS {
        let [mass, first, second] = averages(simd, row, a, side)?;
        let miss = side * (mass.max(0.0) / target).ln();
        let slope = first / mass;
        let correction = 1.0 - 0.5 * miss * (second / mass - side * slope * slope) / (slope * slope);
        let step = -miss / slope / correction.clamp(0.5, 2.0);
        if miss.abs() < LAST_STEP && step.abs() < LAST_STEP * unit {
            return Some(a + step);
        }
        *(if miss > 0.0 { &mut high } else { &mut low }) = a;
        let next = if low < a + step && a + step < high && step.abs() < 0.5 * last {
            a + step
        } else {
            0.5 * (low + high)
        };
        (a, last) = (next, (next - a).abs());
    }
    None
}

/// √(2π) ∫ φ(z) Φ(side η) dz, and the first two derivatives in a of the same with Φ(η).
#[inline(always)]
fn averages(simd: impl Simd, row: &Row, a: f64, side: f64) -> Option<[f64; 3]> {
    let shift = row.shift();
    let mut sums = [Lanes::splat(simd, 0.0); 3];
    let mut certain = 0.0;
    row.each_panel(
        a,
        2.0,
        side,
        #[inline(always)]
        |local, nodes| {
            let panel = &local.panel;
            if nodes == 0.0 {
                if side * panel.eta.0[0] > 0.0 {
                    certain += normal_mass(panel.middle - panel.half, panel.middle + panel.half, shift);
                }
                return;
            }
            for [t, weight] in rule(simd, nodes) {
                let z = t.mul_add(panel.half, panel.middle);
                let eta = t.polynomial(&panel.eta.0);
                let weight = weight * panel.half;
                let of_z = (z * -0.5).mul_add(z, shift);
                let density = (eta * -0.5).mul_add(eta, of_z).exp() * weight;
                let tail = density * eta.tail_ratio();
                let eta_a = t.polynomial(&local.eta_a.0[..3]);
                sums[0] = sums[0] + (eta * side).choose(of_z.exp() * weight - tail, tail);
                sums[1] = density.mul_add(eta_a, sums[1]);
                sums[2] = density.mul_add(t.polynomial(&local.eta_aa.0[..2]) - eta * eta_a * eta_a, sums[2]);
            }
        },
    )?;
    Some([sums[0].sum() + certain, sums[1].sum() / TAU.sqrt(), sums[2].sum() / TAU.sqrt()])
}

/// ∫ exp(shift − z²/2) dz, from whichever tails are small.
fn normal_mass(left: f64, right: f64, shift: f64) -> f64 {
    let tail = |z: f64| tail_ratio(z.abs()) * (shift - 0.5 * z * z).exp();
    let mass = if left < 0.0 && right > 0.0 {
        shift.exp() - tail(left) - tail(right)
    } else {
        (tail(left) - tail(right)).abs()
    };
    TAU.sqrt() * mass
}
