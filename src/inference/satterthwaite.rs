//! The degrees of freedom of an estimated variance, from how it moves with the variance components.
//!
//! An effect that varies only between a few groups has an error that rests on those groups, however many rows there are.

use faer::{Col, ColRef, Mat, MatRef};
use serde::{Deserialize, Serialize};

/// What the variance of any sum of the coefficients depends on. Its matrices are symmetric, and flat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Satterthwaite {
    /// For each hyperparameter of a random effect, the slope in it of the coefficients' covariance, at a fixed scale.
    slopes: Vec<Vec<f64>>,
    /// The covariance of those hyperparameters and, last, of the logarithm of the scale.
    errors: Vec<f64>,
}

/// One of the independent sums of a term's coefficients whose squares make its F test.
pub struct Axis {
    pub sum: Col<f64>,
    pub variance: f64,
    /// Its share of a degree of freedom in the numerator.
    pub weight: f64,
}

/// The degrees of freedom to use, given the residuals' if the scale was estimated, and any of Satterthwaite's.
pub fn bounded(residual_df: Option<f64>, own: Option<f64>) -> Option<f64> {
    residual_df.map(|most| own.filter(|own| own.is_finite()).map_or(most, |own| own.max(1.0).min(most)))
}

fn flat(matrix: &Mat<f64>) -> Vec<f64> {
    matrix.col_iter().flat_map(ColRef::iter).copied().collect()
}

fn square(flat: &[f64]) -> MatRef<'_, f64> {
    MatRef::from_column_major_slice(flat, flat.len().isqrt(), flat.len().isqrt())
}

impl Satterthwaite {
    pub fn new(slopes: impl Iterator<Item = Mat<f64>>, errors: &Mat<f64>) -> Self {
        Self { slopes: slopes.map(|slope| flat(&slope)).collect(), errors: flat(errors) }
    }

    /// The same for other coefficients. `restate` gives their covariance from that of these.
    pub fn restated(&self, restate: impl Fn(MatRef<f64>) -> Mat<f64>) -> Self {
        let slopes = self.slopes().map(|slope| flat(&restate(slope))).collect();
        Self { slopes, errors: self.errors.clone() }
    }

    pub fn slopes(&self) -> impl ExactSizeIterator<Item = MatRef<'_, f64>> {
        self.slopes.iter().map(|slope| square(slope))
    }

    /// Whether it suits p coefficients. One from a file may not.
    pub fn is_sound(&self, p: usize) -> bool {
        self.errors.len() == (self.slopes.len() + 1).pow(2)
            && self.slopes.iter().all(|own| own.len() == p * p)
    }

    /// For a variance whose logarithm has these slopes in the hyperparameters.
    pub fn of_changes(&self, changes: impl Iterator<Item = f64>) -> f64 {
        let gradient = Col::from_iter(changes.chain([1.0]));
        2.0 / (gradient.transpose() * (square(&self.errors) * &gradient))
    }

    /// For a sum of the coefficients from `first` on, which has this variance.
    pub fn of_sum(&self, first: usize, sum: ColRef<f64>, variance: f64) -> f64 {
        let used = Vec::from_iter((first..).zip(sum.iter()).filter(|(_, weight)| **weight != 0.0));
        let change = |slope: MatRef<f64>| {
            let of_column = |j: usize| used.iter().map(|&(i, a)| a * slope[(i, j)]).sum::<f64>();
            used.iter().map(|&(j, b)| b * of_column(j)).sum::<f64>() / variance
        };
        self.of_changes(self.slopes().map(change))
    }

    /// For a quadratic form in the coefficients from `first` on, which has this mean.
    pub fn of_form(&self, first: usize, form: MatRef<f64>, mean: f64) -> f64 {
        let change = |slope: MatRef<f64>| {
            let own = slope.submatrix(first, first, form.nrows(), form.ncols());
            own.col_iter().zip(form.col_iter()).map(|(a, b)| a.transpose() * b).sum::<f64>() / mean
        };
        self.of_changes(self.slopes().map(change))
    }

    /// For an F test of the coefficients from `first` on, by Fai and Cornelius's rule: its mean is that of each axis's squared t.
    pub fn of_axes(&self, first: usize, axes: impl Iterator<Item = Axis>) -> f64 {
        let (mut least, mut mean, mut count) = (f64::INFINITY, 0.0, 0.0);
        for Axis { sum, variance, weight } in axes {
            let df = self.of_sum(first, sum.as_ref(), variance);
            (least, mean, count) = (least.min(df), mean + weight * df / (df - 2.0), count + weight);
        }
        if least > 2.0 { 2.0 * mean / (mean - count) } else { least }
    }
}
