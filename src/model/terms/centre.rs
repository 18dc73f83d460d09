//! Centres columns of a design, which keeps XᵀWX well conditioned.

use std::ops::Range;

use ndarray::{Array2, Axis, s};
use rayon::prelude::*;

use crate::{Result, model::Response, util::parallel};

/// The rows in a task. It goes row by row, since X is in C order and may be far larger than any cache.
const BLOCK: usize = 1 << 12;

/// Takes the mean from some columns, and returns those means. A column that was constant but for
/// rounding becomes exactly zero, so that it is dropped.
pub(in crate::model) fn centre(
    x: &mut Array2<f64>,
    columns: &[usize],
    response: &Response,
) -> Result<Vec<f64>> {
    let ranks = response.ranks();
    let topic = "the centres";
    let share = (response.count as f64).recip();
    let first = x.rows().into_iter().next().map(|row| Vec::from_iter(columns.iter().map(|&j| row[j])));
    let first = ranks.first(topic, first)?.unwrap_or_default();
    let survey = |rows: Range<usize>| {
        let block = x.slice(s![rows, ..]);
        let mut found = vec![(0.0, false); columns.len()];
        for row in block.rows() {
            for (((mean, varies), &j), first) in found.iter_mut().zip(columns).zip(&first) {
                *mean += row[j] * share;
                *varies |= (row[j] - first).abs() > 1e-13 * row[j].abs();
            }
        }
        found
    };
    let add = |a: Vec<(f64, bool)>, b: Vec<(f64, bool)>| {
        a.into_iter().zip(b).map(|(a, b)| (a.0 + b.0, a.1 | b.1)).collect()
    };
    let found = ranks.reduce(topic, parallel::reduce(0..x.nrows(), BLOCK, &survey, &add), add)?;
    Vec::from_iter(x.axis_chunks_iter_mut(Axis(0), BLOCK)).into_par_iter().for_each(|mut block| {
        for mut row in block.rows_mut() {
            for (&j, &(mean, varies)) in columns.iter().zip(&found) {
                row[j] = if varies { row[j] - mean } else { 0.0 };
            }
        }
    });
    Ok(found.into_iter().map(|(mean, _)| mean).collect())
}
