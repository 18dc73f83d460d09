//! Finds the columns of a design that earlier ones explain.

use faer::Mat;

use super::simd::dot;

/// A column is dropped if those before it leave less than this part of its sum of squares.
const ALIASED: f64 = 1e-12;

/// A column that is a combination of earlier ones.
pub struct Alias {
    pub column: usize,
    /// Each earlier column that was kept, with its multiple in the combination.
    pub multiples: Vec<(usize, f64)>,
}

impl Alias {
    /// The multiples that make up more than this `share` of the column's length.
    pub fn above(&self, share: f64, gram: &Mat<f64>) -> impl Iterator<Item = (usize, f64)> {
        let threshold = share * share * gram[(self.column, self.column)];
        self.multiples
            .iter()
            .copied()
            .filter(move |&(j, multiple)| multiple * multiple * gram[(j, j)] > threshold)
    }

    /// The columns that it is chiefly made of.
    pub fn partners(&self, gram: &Mat<f64>) -> Vec<usize> {
        self.above(1e-3, gram).map(|(j, _)| j).collect()
    }
}

/// The candidates that are combinations of those before them. Only unpenalised columns can be, since a penalty pins
/// down the rest.
pub fn aliased(gram: &Mat<f64>, candidates: &[usize]) -> Vec<Alias> {
    // The rows of a Cholesky factor of the columns kept.
    let mut kept = Vec::<(usize, Vec<f64>)>::new();
    let mut dropped = Vec::new();
    for &column in candidates {
        let mut row = Vec::<f64>::with_capacity(kept.len() + 1);
        for (earlier, above) in &kept {
            row.push((gram[(*earlier, column)] - dot(&row, above)) / above[row.len()]);
        }
        let left = gram[(column, column)] - row.iter().map(|x| x * x).sum::<f64>();
        if left > ALIASED * gram[(column, column)].abs() {
            row.push(left.sqrt());
            kept.push((column, row));
        } else {
            for (i, (_, above)) in kept.iter().enumerate().rev() {
                row[i] /= above[i];
                (0..i).for_each(|j| row[j] -= row[i] * above[j]);
            }
            let multiples = kept.iter().map(|(earlier, _)| *earlier).zip(row).collect();
            dropped.push(Alias { column, multiples });
        }
    }
    dropped
}
