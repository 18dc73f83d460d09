//! The saturated log likelihood: the part that the deviance leaves out, which depends on the scale and the parameters
//! but not on η. The rows are summed up once, as a few weighted nodes, so that a search need not read them for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A constant, plus [`saturated_at`](super::Likelihood::saturated_at) each node times that node's weight.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saturated {
    /// The part that depends on neither the scale nor an estimated parameter.
    pub constant: f64,
    /// The nodes that carry the part that depends on the scale or an estimated parameter.
    pub nodes: Vec<Node>,
}

/// A value through which the saturated log likelihood depends on a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Such as a count, or a prior weight.
    pub at: f64,
    /// The total weight of the rows there.
    pub weight: f64,
}

/// What a derivative is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    /// The scale φ.
    Scale,
    /// The parameter at this place.
    Parameter(usize),
}

/// A function at a point.
#[derive(Clone, Copy, Debug, Default)]
pub struct Taylor {
    /// The function's value.
    pub value: f64,
    /// The first derivative.
    pub slope: f64,
    /// The second derivative.
    pub curvature: f64,
}

/// The response of a fit.
#[derive(Clone, Copy, Debug)]
pub struct Observations<'a> {
    pub(crate) y: &'a [f64],
    pub(crate) priors: Option<&'a [f64]>,
    pub(crate) copies: Option<&'a [f64]>,
    /// The parameters' values, or nothing if they are to be estimated.
    pub parameters: &'a [f64],
}

/// One row of a response.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// The response's value.
    pub y: f64,
    /// The row's prior weight.
    pub prior: f64,
    /// For a proportion, the rows that it stands for. Its prior weight is that times the number of trials.
    pub copies: f64,
}

impl<'a> Observations<'a> {
    /// Each row.
    pub fn iter(self) -> impl Iterator<Item = Observation> + use<'a> {
        let or_one = |column: Option<&[f64]>, row: usize| column.map_or(1.0, |column| column[row]);
        let observation = move |(row, &y)| Observation {
            y,
            prior: or_one(self.priors, row),
            copies: or_one(self.copies, row),
        };
        self.y.iter().enumerate().map(observation)
    }
}

impl Node {
    /// Adds up the weights of nodes at equal values, none of which is negative.
    pub fn tally(nodes: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut totals = BTreeMap::<u64, f64>::new();
        nodes.for_each(|node| *totals.entry(node.at.abs().to_bits()).or_default() += node.weight);
        totals.into_iter().map(|(bits, weight)| Self { at: f64::from_bits(bits), weight }).collect()
    }

    /// Shares each weight among the six nearest points of a grid, so that any quintic has the same sum.
    pub fn on_grid(nodes: impl Iterator<Item = Self>, spacing: f64) -> Vec<Self> {
        let mut cells = BTreeMap::<i64, [f64; 6]>::new();
        for node in nodes {
            let first = (node.at / spacing).floor() - 2.0;
            let place = node.at / spacing - first;
            for (i, total) in (0..).zip(cells.entry(first as i64).or_default()) {
                let others = (0..6).filter(|&j| j != i).map(|j| (place - f64::from(j)) / f64::from(i - j));
                *total += node.weight * others.product::<f64>();
            }
        }
        let mut points = BTreeMap::<i64, f64>::new();
        for (point, weight) in cells.into_iter().flat_map(|(first, weights)| (first..).zip(weights)) {
            *points.entry(point).or_default() += weight;
        }
        points.into_iter().map(|(point, weight)| Self { at: point as f64 * spacing, weight }).collect()
    }
}

impl Saturated {
    /// The sum over so many copies of these rows.
    pub(crate) fn times(mut self, copies: f64) -> Self {
        self.constant *= copies;
        self.nodes.iter_mut().for_each(|node| node.weight *= copies);
        self
    }

    /// The sum over these rows and some others.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.constant += other.constant;
        self.nodes.extend(other.nodes);
        self.nodes.sort_by(|a, b| a.at.total_cmp(&b.at));
        self.nodes.dedup_by(|later, kept| {
            let is_same = later.at == kept.at;
            kept.weight += if is_same { later.weight } else { 0.0 };
            is_same
        });
        self
    }
}
