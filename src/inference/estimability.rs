//! What the data can identify.
//!
//! Each column that a fit drops gives a null vector: a change in the coefficients that alters neither a fitted value
//! nor a penalty. A linear function of the coefficients is estimable only if it is 0 at every null vector. Any other
//! has a value that depends on which column happened to be dropped.

use faer::{Col, Mat, MatRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Family,
    design::Design,
    likelihood::Weighting,
    linalg::aliasing::Alias,
    model::{Outcome, WorkingBasis},
};

/// A multiple below this share of the dropped column's length is rounding error, and is not stored.
pub const ROUNDING: f64 = 1e-9;

/// A coefficient takes part in a null vector if it makes up this share of the dropped column's length. That is less
/// than one row's share of a billion, and more than a column that counts as collinear can be off by.
pub const TAKES_PART: f64 = 1e-5;

/// A row keeps a relation among columns if it is off by less than this share of the dropped column's typical size.
pub const KEEPS_RELATION: f64 = 1e-4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NullSpace(pub Vec<NullVector>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NullVector {
    /// The coefficient that was fixed at 0. For a part of a smooth, here and in `confounded`, any of that smooth's.
    pub dropped: usize,
    /// Its non-zeros, by coefficient of the centred columns.
    pub entries: Vec<(usize, f64)>,
    /// The largest product with a row that still counts as 0.
    pub tolerance: f64,
    /// With no intercept to take up a constant, as in the Cox model, the least and the greatest product with a row that was fitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
    /// The coefficients, as they are reported, that it changes.
    pub confounded: Vec<usize>,
}

impl NullSpace {
    /// `gram` is XᵀWX at the starting weights, in the coefficients of `basis`, which still has the aliased columns.
    pub fn new(
        outcome: &Outcome,
        family: &Family,
        basis: &WorkingBasis,
        gram: &Mat<f64>,
        aliases: &[Alias],
    ) -> Self {
        let terms = outcome.terms();
        let response = outcome.response();
        let vector = |alias: &Alias| {
            let intercept = terms.intercept_for(basis.origins[alias.column]);
            let total_weight = match intercept {
                Some(intercept) => gram[(intercept, intercept)],
                None if family.is_scalar() => {
                    family.terms(Weighting::Start, response.mean, response.outcomes.iter().sum(), 0.0).weight
                }
                None => response.count as f64,
            };
            let mut direction: Col<f64> = basis.rotation.col(alias.column).to_owned();
            for (j, multiple) in alias.above(ROUNDING, gram) {
                direction -= basis.rotation.col(j) * multiple;
            }
            let size = (gram[(alias.column, alias.column)].abs() / total_weight).sqrt();
            let shifts = Vec::from_iter(terms.centres.iter().map(|&(j, centre)| centre * direction[j]));
            let centring_error = 1e-11 * shifts.iter().map(|shift| shift.abs()).sum::<f64>();

            // The intercept that is reported is that of the columns before they were centred.
            let columns = alias.above(TAKES_PART, gram).map(|(j, _)| j).chain([alias.column]);
            let others = columns.map(|j| basis.origins[j]).filter(|&j| Some(j) != intercept);
            let moves = |&j: &usize| {
                (direction[j] - shifts.iter().sum::<f64>()).abs() > TAKES_PART * size + centring_error
            };
            let range = family.has_risk_sets().then(|| {
                let local = &terms.map * &direction;
                let product = |row: usize| {
                    let mut sum = 0.0;
                    terms
                        .design
                        .each_in_row(outcome.place(row), |column, value| sum += value * local[column]);
                    [sum; 2]
                };
                let products = (0..response.y.len()).into_par_iter().map(product);
                products.reduce(|| [f64::MAX, f64::MIN], |a, b| [a[0].min(b[0]), a[1].max(b[1])])
            });
            NullVector {
                range,
                dropped: basis.origins[alias.column],
                entries: direction.iter().copied().enumerate().filter(|entry| entry.1 != 0.0).collect(),
                tolerance: KEEPS_RELATION * size + centring_error,
                confounded: intercept.filter(moves).into_iter().chain(others).collect(),
            }
        };
        Self(aliases.iter().map(vector).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it suits a model with this many coefficients. One from a file may not.
    pub fn is_sound(&self, coefficients: usize) -> bool {
        self.0.iter().all(|vector| {
            let entries = vector.entries.iter().map(|entry| &entry.0);
            entries.chain(&vector.confounded).chain([&vector.dropped]).all(|&j| j < coefficients)
        })
    }

    /// Each set of coefficients that the data cannot tell apart.
    pub fn confounded(&self) -> impl Iterator<Item = &[usize]> {
        self.0.iter().map(|vector| &*vector.confounded)
    }

    /// A value for each row, with NaN in the [unidentified](Self::unidentified_rows) ones.
    pub fn mask(&self, values: &[f64], design: &Design, map: MatRef<f64>) -> Vec<f64> {
        let mut values = values.to_vec();
        self.unidentified_rows(design, map).into_iter().for_each(|(row, _)| values[row] = f64::NAN);
        values
    }

    /// The rows whose linear predictor is not estimable, each with a dropped coefficient that it would need. `map`
    /// takes the coefficients to the design's columns.
    pub fn unidentified_rows(&self, design: &Design, map: MatRef<f64>) -> Vec<(usize, usize)> {
        if self.is_empty() {
            return Vec::new();
        }
        // For each of the design's columns, the null vectors that reach it, with their values there. Each lies within one
        // predictor.
        let mut by_column = vec![Vec::new(); design.columns()];
        for (k, vector) in self.0.iter().enumerate() {
            let local =
                vector.entries.iter().fold(Col::zeros(map.nrows()), |sum, &(j, v)| sum + map.col(j) * v);
            for (column, &value) in local.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                by_column[column % design.columns()].push((k, value));
            }
        }
        let test = |products: &mut Vec<Product>, row: usize| {
            products.fill(Product::default());
            design.each_in_row(row, |column, x| {
                for &(k, value) in &by_column[column] {
                    products[k].sum += x * value;
                    products[k].magnitude += (x * value).abs();
                }
            });
            let breaks = |(product, vector): &(&Product, &NullVector)| {
                let [low, high] = vector.range.unwrap_or_default();
                (product.sum - high).max(low - product.sum) > vector.tolerance + ROUNDING * product.magnitude
            };
            products.iter().zip(&self.0).find(breaks).map(|(_, vector)| (row, vector.dropped))
        };
        let scratch = || vec![Product::default(); self.0.len()];
        (0..design.rows()).into_par_iter().map_init(scratch, test).flatten_iter().collect()
    }
}

/// A row times a null vector, with the sum of the terms' absolute values, which bounds its rounding error.
#[derive(Clone, Copy, Default)]
struct Product {
    sum: f64,
    magnitude: f64,
}
