//! The saturated log likelihood, as a function of the family's parameter: θ for the negative binomial, and
//! otherwise the scale φ. The rows are boiled down once, to a few weighted nodes.

use std::{collections::BTreeMap, f64::consts::TAU};

use libm::lgamma;
use statrs::function::gamma::digamma;

use crate::{Family, Result, model::Response, ops::Distribution};

pub(super) struct Saturated {
    family: Family,
    /// The part that does not depend on the parameter.
    constant: f64,
    /// What the rest depends on a row through, and the weight of the rows there.
    nodes: Vec<(f64, f64)>,
}

/// From here on, Stirling's series is exact to rounding, and the direct forms start to cancel.
const STIRLING: f64 = 30.0;

impl Saturated {
    pub fn new(response: &Response) -> Result<Self> {
        let (family, rows) = (response.family, || response.observations());
        let times_log = |count: f64, chance: f64| if count == 0.0 { 0.0 } else { count * chance.ln() };
        let term = |y: f64, weight: f64| match family.distribution() {
            Distribution::Gaussian => 0.5 * (weight / TAU).ln(),
            Distribution::Binomial if y == 0.0 || y == 1.0 => 0.0,
            Distribution::Binomial => {
                let (trials, yes) = (weight.round_ties_even(), (weight * y).round_ties_even());
                let ways = lgamma(trials + 1.0) - lgamma(yes + 1.0) - lgamma(trials - yes + 1.0);
                ways + times_log(yes, y) + times_log(trials - yes, 1.0 - y)
            }
            Distribution::Poisson | Distribution::Negbin => weight * (times_log(y, y) - y - lgamma(y + 1.0)),
            Distribution::Gamma => -y.ln(),
            Distribution::Tweedie => {
                if y == 0.0 {
                    0.0
                } else {
                    -weight * y.ln()
                }
            }
        };
        let nodes = match (family.distribution(), family.shape()) {
            (Distribution::Gaussian, _) => vec![(1.0, response.y.len() as f64)],
            (Distribution::Gamma, _) => tally(rows().map(|[_, weight, _]| (weight, 1.0))),
            (Distribution::Negbin, _) => tally(rows().map(|[y, weight, _]| (y, weight))),
            (Distribution::Tweedie, Some(power)) => {
                let positive = rows().filter(|row| row[0] > 0.0);
                let log_means =
                    positive.map(|[y, weight, _]| ((2.0 - power) * y.ln() - (2.0 - power).ln(), weight));
                // The density ripples more finely as the power nears 1.
                on_grid(log_means, ((power - 1.0) / 8.0).max(1e-3))
            }
            _ => Vec::new(),
        };
        let copies = |row: usize| response.copies.as_ref().map_or(1.0, |copies| copies[row]);
        let terms =
            rows().enumerate().map(|(row, [y, weight, _])| copies(row) * term(y, weight / copies(row)));
        let (constant, nodes) = response.ranks().reduce(
            "the saturated likelihood",
            (terms.sum::<f64>(), nodes),
            |all, more| (all.0 + more.0, merged(all.1, more.1)),
        )?;
        Ok(Self { family, constant, nodes })
    }

    /// Whether each row is all successes or all failures, and so certain under the saturated model.
    pub fn is_binary(&self) -> bool {
        self.family.distribution() == Distribution::Binomial && self.constant == 0.0
    }

    /// About how many operations it takes to fit the parameter: a few rounds of special functions at each node.
    pub fn cost(&self) -> usize {
        2000 * self.nodes.len()
    }

    /// The log likelihood, and its first two derivatives in the parameter's logarithm.
    pub fn at(&self, parameter: f64) -> [f64; 3] {
        let terms = |node: f64| match self.family.distribution() {
            Distribution::Gamma => {
                let shape = node / parameter;
                let [first, second] = remainder_slopes(shape, shape);
                [0.5 * (shape / TAU).ln() - remainder(shape), first - 0.5, -second]
            }
            Distribution::Negbin => {
                let (sum, share) = (node + parameter, node / (node + parameter));
                let ([a, b], [c, d]) =
                    (remainder_slopes(sum, parameter), remainder_slopes(parameter, parameter));
                let value = remainder(sum) - remainder(parameter) - 0.5 * (node / parameter).ln_1p();
                [value, a - c + 0.5 * share, b - d - 0.5 * share * (1.0 - share)]
            }
            Distribution::Tweedie => tweedie(node.exp() / parameter, self.family.shape().unwrap_or(f64::NAN)),
            _ => [-0.5 * parameter.ln(), -0.5, 0.0],
        };
        self.nodes.iter().fold([self.constant, 0.0, 0.0], |sums, &(node, weight)| {
            let terms = terms(node);
            std::array::from_fn(|i| sums[i] + weight * terms[i])
        })
    }
}

/// Adds up the weights of equal values, none of which is negative.
fn tally(rows: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut totals = BTreeMap::<u64, f64>::new();
    rows.for_each(|(value, weight)| *totals.entry(value.abs().to_bits()).or_default() += weight);
    totals.into_iter().map(|(bits, weight)| (f64::from_bits(bits), weight)).collect()
}

/// One list of nodes from two.
fn merged(mut nodes: Vec<(f64, f64)>, more: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    nodes.extend(more);
    nodes.sort_by(|a, b| a.0.total_cmp(&b.0));
    nodes.dedup_by(|later, kept| {
        let is_same = later.0 == kept.0;
        kept.1 += if is_same { later.1 } else { 0.0 };
        is_same
    });
    nodes
}

/// Shares each weight among the six nearest points of a grid, so that any quintic has the same sum.
fn on_grid(rows: impl Iterator<Item = (f64, f64)>, spacing: f64) -> Vec<(f64, f64)> {
    let mut cells = BTreeMap::<i64, [f64; 6]>::new();
    for (value, weight) in rows {
        let first = (value / spacing).floor() - 2.0;
        let place = value / spacing - first;
        for (i, total) in (0..).zip(cells.entry(first as i64).or_default()) {
            let others = (0..6).filter(|&j| j != i).map(|j| (place - f64::from(j)) / f64::from(i - j));
            *total += weight * others.product::<f64>();
        }
    }
    let mut points = BTreeMap::<i64, f64>::new();
    for (point, weight) in cells.into_iter().flat_map(|(first, weights)| (first..).zip(weights)) {
        *points.entry(point).or_default() += weight;
    }
    points.into_iter().map(|(point, weight)| (point as f64 * spacing, weight)).collect()
}

/// What Stirling's formula leaves of log Γ(a).
fn remainder(a: f64) -> f64 {
    if a < STIRLING {
        return lgamma(a) - (a - 0.5) * a.ln() + a - 0.5 * TAU.ln();
    }
    let small = a.powi(-2);
    (1.0 / 12.0 - small * (1.0 / 360.0 - small * (1.0 / 1260.0 - small / 1680.0))) / a
}

/// Its first two derivatives in the logarithm of a `part` of a.
fn remainder_slopes(a: f64, part: f64) -> [f64; 2] {
    let (mut large, mut second) = (a, 0.0);
    while large < STIRLING {
        second += 0.5 / (large * (large + 1.0)).powi(2);
        large += 1.0;
    }
    let small = large.powi(-2);
    second += small / large * (1.0 / 6.0 - small * (1.0 / 30.0 - small / 42.0));
    let series = -small * (1.0 / 12.0 - small * (1.0 / 120.0 - small * (1.0 / 252.0 - small / 240.0)));
    let first = if a < STIRLING { digamma(a) - a.ln() + 0.5 / a } else { series };
    [part * first, part * first + part * part * second]
}

/// log(y f(y)) for a Tweedie variable at its mean y, with its derivatives in log φ. That variable is a sum of
/// gamma variables, whose number is Poisson with this `mean`.
fn tweedie(mean: f64, power: f64) -> [f64; 3] {
    let shape = (2.0 - power) / (power - 1.0);
    let log_term = |count: f64| {
        let divergence = count * ((count - mean) / mean).ln_1p() - (count - mean);
        -(1.0 + shape) * divergence - remainder(count) - remainder(count * shape)
    };
    // Once the terms make a wide bell, a few of them give its area.
    let (peak, stride) = (mean.round().max(1.0), (0.5 * (mean / (1.0 + shape)).sqrt()).floor().max(1.0));
    let (top, mut sums) = (log_term(peak), [0.0; 3]);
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
    [value, -(1.0 + shape) * excess, (1.0 + shape) * ((1.0 + shape) * variance - mean)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_derivative_matches_differences() {
        for family in ["gamma", "negbin", "tweedie(1.1)", "tweedie(1.8)"] {
            let nodes = vec![(0.3, 1.0), (2.0, 0.5), (9.0, 2.0)];
            let saturated = Saturated { family: family.parse().unwrap(), constant: 0.0, nodes };
            for parameter in [0.02, 1.0, 45.0f64] {
                let [below, at, above] =
                    [-1e-4, 0.0, 1e-4f64].map(|step| saturated.at(parameter * step.exp()));
                for order in 0..2 {
                    let (got, want) = (at[order + 1], (above[order] - below[order]) / 2e-4);
                    assert!(
                        (got - want).abs() < 1e-5 * (1.0 + want.abs()),
                        "{family} {parameter}: {got}, {want}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_tweedie_series_matches_its_plain_sum() {
        for (mean, power) in [(0.01, 1.5), (3.7, 1.05), (400.0f64, 1.3), (2000.0, 1.9)] {
            let shape = (2.0 - power) / (power - 1.0);
            let term = |count: f64| {
                let poisson = count * mean.ln() - mean - lgamma(count + 1.0);
                (poisson + count * shape * (mean * shape).ln() - mean * shape - lgamma(count * shape)).exp()
            };
            let plain = (1..5000).map(f64::from).map(term).sum::<f64>().ln();
            assert!((tweedie(mean, power)[0] - plain).abs() < 1e-10, "{mean}, {power}");
        }
    }
}
