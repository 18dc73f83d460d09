//! The principal components of a curve's fitted values, found from its coefficients. The op `smooth-components` has its twin.

use faer::{Col, ColRef, Mat, MatRef, Side};

/// From the greatest variance to the least.
pub struct Components {
    pub variances: Vec<f64>,
    /// The size of the curve along each.
    pub lengths: Vec<f64>,
    /// A column for each, whose product with the coefficients is that size, but for its sign.
    pub axes: Mat<f64>,
}

impl Components {
    /// The curve is Xβ, where `gram` is XᵀX and `covariance` is that of β. `None` if they are not finite.
    pub fn new(gram: MatRef<f64>, covariance: MatRef<f64>, beta: &[f64]) -> Option<Self> {
        let root = gram.is_all_finite().then(|| pivoted_root(gram))?;
        let square = root.transpose() * covariance * &root;
        let eigen = square.is_all_finite().then(|| square.self_adjoint_eigen(Side::Lower))?.ok()?;
        let axes = root * eigen.U().reverse_cols();
        Some(Self {
            variances: eigen.S().column_vector().iter().rev().copied().collect(),
            lengths: (axes.transpose() * ColRef::from_slice(beta))
                .iter()
                .map(|length| length.abs())
                .collect(),
            axes,
        })
    }
}

/// An R with RRᵀ = `gram`, by Cholesky's method with pivots. A singular matrix leaves columns of zeros.
fn pivoted_root(gram: MatRef<f64>) -> Mat<f64> {
    let size = gram.nrows();
    let mut root = Mat::zeros(size, size);
    let mut left = Col::from_fn(size, |j| gram[(j, j)]);
    for step in 0..size {
        let share = |j: usize| if gram[(j, j)] > 0.0 { left[j] / gram[(j, j)] } else { 0.0 };
        let pivot = (1..size).fold(0, |best, j| if share(j) > share(best) { j } else { best });
        if share(pivot) <= size as f64 * f64::EPSILON {
            break;
        }
        let earlier = root.get(.., ..step);
        let column = (gram.col(pivot) - earlier * earlier.row(pivot).transpose()) / left[pivot].sqrt();
        left.iter_mut().zip(column.iter()).for_each(|(left, entry)| *left -= entry * entry);
        left[pivot] = 0.0;
        root.col_mut(step).copy_from(column);
    }
    root
}
