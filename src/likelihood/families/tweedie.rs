//! A positive number or an exact zero, whose variance is an unknown scale times a power of μ, with the log link.

use std::f64::consts::TAU;

use super::exponential;
use crate::{
    likelihood::{
        Derivatives, Description, Dispersion, Likelihood, Node, Observation, Observations, Parameter, Row,
        Saturated, Scalar, Support, Taylor, Variable,
    },
    stats::stirling_remainder,
};

pub struct Tweedie;

impl Likelihood for Tweedie {
    fn describe(&self) -> Description {
        Description {
            parameters: vec![Parameter {
                name: "power".into(),
                support: Support::Between(1.0, 2.0),
                start: None,
            }],
            dispersion: Dispersion::Estimated,
            is_convex: true,
            deviance_shows_bad_data: true,
            ..Description::new("tweedie", "log", Support::NonNegative)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let [y, eta] = [row.y[0], row.eta[0]];
        let [down, up] = [1.0, 2.0].map(|integer| integer - row.parameters[0]);
        // The exponential overflows where a row of 0 is nearly separated.
        let falling = if y == 0.0 { 0.0 } else { y * (down * eta).exp() };
        let rising = (up * eta).exp();
        let log_ratio = eta - y.ln();
        let half = match y {
            0.0 => rising / up,
            _ => y.powf(up) * ((up * log_ratio).exp_m1() / up - (down * log_ratio).exp_m1() / down),
        };
        out.set(Scalar {
            deviance: 2.0 * half,
            score: falling - rising,
            observed: up * rising - down * falling,
            expected: rising,
            slope: up * up * rising - down * down * falling,
        });
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta[0] = if row.y[0] == 0.0 { 0.1 } else { row.y[0] }.ln();
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        exponential(eta, gradient)
    }

    fn cuda(&self) -> Option<String> {
        Some(include_str!("tweedie.cuh").into())
    }

    fn variance(&self, mean: f64, parameters: &[f64]) -> (f64, f64) {
        (mean.powf(parameters[0]), parameters[0] * mean.powf(parameters[0] - 1.0))
    }

    /// A node is the logarithm of the mean number of gamma variables in a row, at a scale of 1.
    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let up = 2.0 - rows.parameters[0];
        let positive = || rows.iter().filter(|row| row.y > 0.0);
        let node = |row: Observation| Node { at: up * row.y.ln() - up.ln(), weight: row.prior };
        // The density ripples more finely as the power nears 1.
        let spacing = ((rows.parameters[0] - 1.0) / 8.0).max(1e-3);
        Saturated {
            constant: positive().map(|row| -row.prior * row.y.ln()).sum(),
            nodes: Node::on_grid(positive().map(node), spacing),
        }
    }

    fn saturated_at(&self, node: f64, scale: f64, parameters: &[f64], _: Variable) -> Taylor {
        log_density(node.exp() / scale, parameters[0])
    }

    fn tail(&self, depth: f64, parameters: &[f64]) -> f64 {
        depth / (2.0 - parameters[0])
    }
}

/// log(y f(y)) for a Tweedie variable at its mean y, with its derivatives in log φ. That variable is a sum of
/// gamma variables, whose number is Poisson with this `mean`.
fn log_density(mean: f64, power: f64) -> Taylor {
    let shape = (2.0 - power) / (power - 1.0);
    let log_term = |count: f64| {
        let divergence = count * ((count - mean) / mean).ln_1p() - (count - mean);
        -(1.0 + shape) * divergence - stirling_remainder(count) - stirling_remainder(count * shape)
    };
    // Once the terms make a wide bell, a few of them give its area.
    let peak = mean.round().max(1.0);
    let stride = (0.5 * (mean / (1.0 + shape)).sqrt()).floor().max(1.0);
    let top = log_term(peak);
    let mut sums = [0.0; 3];
    for (first, step) in [(peak, stride), (peak - stride, -stride)] {
        let counts = (0..100_000).map(|i| first + f64::from(i) * step).take_while(|&count| count >= 1.0);
        let terms = counts.map(|count| (count - mean, (log_term(count) - top).exp()));
        for (excess, term) in terms.take_while(|term| term.1 > 1e-17) {
            sums = [sums[0] + term, sums[1] + term * excess, sums[2] + term * excess * excess];
        }
    }
    let excess = sums[1] / sums[0];
    let variance = sums[2] / sums[0] - excess * excess;
    let value = top + (stride * sums[0] * shape.sqrt() / TAU).ln();
    Taylor {
        value,
        slope: -(1.0 + shape) * excess,
        curvature: (1.0 + shape) * ((1.0 + shape) * variance - mean),
    }
}

#[cfg(test)]
mod tests {
    use libm::lgamma;

    use super::*;

    #[test]
    fn the_tweedie_series_matches_its_plain_sum() {
        for (mean, power) in [(0.01, 1.5), (3.7, 1.05), (400.0f64, 1.3), (2000.0, 1.9)] {
            let shape = (2.0 - power) / (power - 1.0);
            let term = |count: f64| {
                let poisson = count * mean.ln() - mean - lgamma(count + 1.0);
                (poisson + count * shape * (mean * shape).ln() - mean * shape - lgamma(count * shape)).exp()
            };
            let plain = (1..5000).map(f64::from).map(term).sum::<f64>().ln();
            assert!((log_density(mean, power).value - plain).abs() < 1e-10, "{mean}, {power}");
        }
    }
}
