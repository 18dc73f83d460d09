//! Finds the columns of a design that earlier ones explain.

use faer::Mat;

use crate::device::simd::dot;

/// A column is dropped if those before it leave less than this part of its sum of squares.
const ALIASED: f64 = 1e-12;

/// The candidates that are combinations of those before them, with those. Only unpenalised columns
/// can be, since a penalty pins down the rest.
pub(super) fn aliased(gram: &Mat<f64>, candidates: &[usize]) -> Vec<(usize, Vec<usize>)> {
    // The rows of a Cholesky factor of the columns kept.
    let (mut kept, mut dropped) = (Vec::<(usize, Vec<f64>)>::new(), Vec::new());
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
            let takes_part = |(own, share): &(usize, f64)| {
                share * share * gram[(*own, *own)] > 1e-6 * gram[(column, column)]
            };
            dropped.push((
                column,
                kept.iter().map(|own| own.0).zip(row).filter(takes_part).map(|own| own.0).collect(),
            ));
        }
    }
    dropped
}
