//! Table → formula → bases, penalties and a design.

mod cubic;
#[cfg(feature = "files")]
mod folder;
mod formula;
mod matrices;
mod response;
mod terms;

use std::{ops::Range, sync::Arc};

use faer::Mat;
pub use formula::Formula;
pub use matrices::Matrices;
pub use response::Dropped;
pub(crate) use response::Response;

use crate::design::Design;

/// A response, a design and penalties, ready to fit. Clones share the data.
///
/// It is made by [`from_formula`](Self::from_formula) or [`from_matrices`](Self::from_matrices).
#[derive(Clone, Debug)]
pub struct Model(pub(crate) Arc<Parts>);

#[derive(Debug)]
pub(crate) struct Parts {
    pub formula: Option<String>,
    pub response: Response,
    pub design: Arc<Design>,
    /// From the coefficients to the design's local columns.
    pub map: Mat<f64>,
    /// The mean taken from each column to keep XᵀWX well conditioned. The intercept, which is
    /// then coefficient 0, makes up for it.
    pub centres: Vec<(usize, f64)>,
    /// For each coefficient, the name of its column or of its smooth.
    pub names: Vec<String>,
    /// The number of leading coefficients that a summary lists one by one.
    pub parametric: usize,
    pub smooths: Vec<Range<usize>>,
    pub penalties: Vec<Penalty>,
}

/// S = RᵀR on some of the coefficients.
#[derive(Debug)]
pub(crate) struct Penalty {
    pub label: String,
    pub columns: Vec<usize>,
    /// R, which has as many rows as S has rank.
    pub root: Mat<f64>,
}

impl Model {
    /// The number of coefficients.
    pub fn coefficients(&self) -> usize {
        self.0.map.ncols()
    }

    /// The index in the data, from 0, of each row that is used.
    pub fn rows(&self) -> &[usize] {
        &self.0.response.rows
    }
}

/// Takes the mean from some columns, and returns those means. A column that was constant but for
/// rounding becomes exactly zero, so that it is dropped.
fn centre(x: &mut ndarray::Array2<f64>, columns: &[usize]) -> Vec<f64> {
    // Row by row, since X is in C order and may be far larger than any cache.
    let (mut means, mut varies) = (vec![0.0; columns.len()], vec![false; columns.len()]);
    for row in x.rows() {
        for (k, &j) in columns.iter().enumerate() {
            means[k] += row[j] / x.nrows() as f64;
            varies[k] |= (row[j] - x[[0, j]]).abs() > 1e-13 * row[j].abs();
        }
    }
    for mut row in x.rows_mut() {
        columns
            .iter()
            .enumerate()
            .for_each(|(k, &j)| row[j] = if varies[k] { row[j] - means[k] } else { 0.0 });
    }
    means
}
