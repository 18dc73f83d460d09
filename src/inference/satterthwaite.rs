//! The degrees of freedom of an estimated variance, from how it moves with the variance components.
//!
//! An effect that varies only between a few groups has an error that rests on those groups, however many rows there are.

use std::ops::Range;

use faer::{Col, ColRef, Mat, MatRef, Side};

/// What the variance of any sum of the parametric coefficients depends on.
pub struct Satterthwaite {
    /// The working columns of those coefficients, in order.
    pub columns: Vec<usize>,
    /// For each hyperparameter of a random effect: its place, and the slope in it of that block of H⁻¹.
    pub slopes: Vec<(usize, Mat<f64>)>,
    pub errors: HyperparameterErrors,
}

/// The errors of ρ and of the scale.
pub struct HyperparameterErrors {
    pub covariance: Mat<f64>,
    /// The scale is profiled out, so its logarithm has these slopes in ρ, and this variance of its own.
    pub scale_slopes: Col<f64>,
    pub scale_variance: f64,
}

impl HyperparameterErrors {
    /// The variance of a function of ρ with this gradient, plus `power` times the logarithm of the scale.
    pub fn variance(&self, gradient: Col<f64>, power: f64) -> f64 {
        let gradient = gradient + &self.scale_slopes * power;
        gradient.transpose() * (&self.covariance * &gradient) + power * power * self.scale_variance
    }
}

impl Satterthwaite {
    /// For a sum of the working coefficients, which has only parametric ones. `inverse` is H⁻¹.
    pub fn of_sum(&self, sum: ColRef<f64>, inverse: MatRef<f64>) -> f64 {
        let used = Vec::from_iter((0..self.columns.len()).filter(|&i| sum[self.columns[i]] != 0.0));
        let form = |entry: &dyn Fn(usize, usize) -> f64| {
            let pairs = used.iter().flat_map(|&i| used.iter().map(move |&j| (i, j)));
            pairs.map(|(i, j)| sum[self.columns[i]] * entry(i, j) * sum[self.columns[j]]).sum::<f64>()
        };
        let variance = form(&|i, j| inverse[(self.columns[i], self.columns[j])]);
        self.of_changes(|slope| form(&|i, j| slope[(i, j)]) / variance)
    }

    /// For the F test of some adjacent coefficients, by Fai and Cornelius's rule: its mean is that of the squared t of each
    /// principal axis.
    pub fn of_term(&self, columns: Range<usize>, inverse: MatRef<f64>) -> f64 {
        let Ok(eigen) = inverse.get(columns.clone(), columns.clone()).self_adjoint_eigen(Side::Lower) else {
            return f64::NAN;
        };
        let (first, count) = (self.columns.partition_point(|&column| column < columns.start), columns.len());
        let of_axis = |(axis, variance): (ColRef<f64>, &f64)| {
            self.of_changes(|slope| {
                axis.transpose() * (slope.submatrix(first, first, count, count) * axis) / variance
            })
        };
        let each = Vec::from_iter(eigen.U().col_iter().zip(eigen.S().column_vector().iter()).map(of_axis));
        let least = each.iter().copied().fold(f64::INFINITY, f64::min);
        let mean = each.iter().map(|df| df / (df - 2.0)).sum::<f64>();
        if least > 2.0 { 2.0 * mean / (mean - count as f64) } else { least }
    }

    /// `change` gives the slope of a variance's logarithm from that of H⁻¹.
    fn of_changes(&self, change: impl Fn(MatRef<f64>) -> f64) -> f64 {
        let mut gradient = Col::zeros(self.errors.scale_slopes.nrows());
        self.slopes.iter().for_each(|(place, slope)| gradient[*place] += change(slope.as_ref()));
        2.0 / self.errors.variance(gradient, 1.0)
    }
}
