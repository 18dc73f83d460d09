//! What Stirling's formula leaves of log Γ. Differences of log Γ cancel for large arguments, and those of this do not.

use std::f64::consts::TAU;

use libm::lgamma;
use statrs::function::gamma::digamma;

/// From here on, Stirling's series is exact to rounding, and the direct forms start to cancel.
const STIRLING: f64 = 30.0;

/// log Γ(a) − (a − ½) log a + a − ½ log 2π.
pub fn stirling_remainder(a: f64) -> f64 {
    if a < STIRLING {
        return lgamma(a) - (a - 0.5) * a.ln() + a - 0.5 * TAU.ln();
    }
    let small = a.powi(-2);
    (1.0 / 12.0 - small * (1.0 / 360.0 - small * (1.0 / 1260.0 - small / 1680.0))) / a
}

/// The first two derivatives of [`stirling_remainder`] in the logarithm of a `part` of a.
pub fn stirling_remainder_slopes(a: f64, part: f64) -> (f64, f64) {
    let mut large = a;
    let mut second = 0.0;
    while large < STIRLING {
        second += 0.5 / (large * (large + 1.0)).powi(2);
        large += 1.0;
    }
    let small = large.powi(-2);
    second += small / large * (1.0 / 6.0 - small * (1.0 / 30.0 - small / 42.0));
    let series = -small * (1.0 / 12.0 - small * (1.0 / 120.0 - small * (1.0 / 252.0 - small / 240.0)));
    let first = if a < STIRLING { digamma(a) - a.ln() + 0.5 / a } else { series };
    (part * first, part * first + part * part * second)
}
