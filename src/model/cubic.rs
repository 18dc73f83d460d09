//! mgcv's cubic regression spline, `bs="cr"`: its knots, its scaled penalty and its constraint.
//!
//! Its coefficients are the spline's values at the knots, less one constraint. The design holds a
//! local basis of the same splines, and `map` converts.

use faer::{Col, Mat, Side, linalg::solvers::DenseSolveCore};

use crate::{Error, Result, design::Spline};

pub(super) struct Cubic {
    pub spline: Spline,
    /// From the k − 1 coefficients to the local basis.
    pub map: Mat<f64>,
    /// The root of the penalty, with k − 2 rows.
    pub root: Mat<f64>,
}

impl Cubic {
    pub fn new(name: &str, x: &[f64], k: usize) -> Result<Self> {
        let mut sorted = x.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let runs = || sorted.chunk_by(|a, b| a == b);
        let distinct: Vec<f64> = runs().map(|run| run[0]).collect();
        if distinct.len() < k {
            let advice = if distinct.len() < 3 { "enter it as a plain term" } else { "lower k" };
            let problem = format!(
                "has {} distinct values, too few for a smooth with k = {k}: {advice}",
                distinct.len()
            );
            return Err(Error::input(name, problem));
        }
        let knots: Vec<f64> = (0..k).map(|j| quantile(&distinct, j, k - 1)).collect();
        let crowded =
            || Error::input(name, "has values too close together, or too far apart, to place knots");
        let spline = Spline::natural(&knots).map_err(|_| crowded())?;

        let mut at_knots = Mat::zeros(k, spline.columns());
        for (i, (first, values)) in knots.iter().map(|&knot| spline.at(knot)).enumerate() {
            (first..).zip(values).for_each(|(column, value)| at_knots[(i, column)] = value);
        }
        let mut to_local = at_knots.subcols(0, k).partial_piv_lu().inverse();
        to_local.resize_with(spline.columns(), k, |_, _| 0.0);

        // The basis's column sums, and its largest absolute row sum.
        let (mut sums, mut norm) = (Col::<f64>::zeros(k), 0.0f64);
        for run in runs() {
            let ((first, values), mut row_sum) = (spline.at(run[0]), 0.0);
            for j in 0..k {
                let value: f64 =
                    values.iter().zip(&to_local.col_as_slice(j)[first..]).map(|(a, b)| a * b).sum();
                sums[j] += value * run.len() as f64;
                row_sum += value.abs();
            }
            norm = norm.max(row_sum);
        }

        let root = curvature_root(&knots).ok_or_else(crowded)?;
        let penalty_norm =
            (root.transpose() * &root).col_iter().map(|column| column.norm_l1()).fold(0.0, f64::max);
        let constraint = orthogonal_to(sums);
        Ok(Self {
            spline,
            map: to_local * &constraint,
            root: root * constraint * (norm / penalty_norm.sqrt()),
        })
    }
}

/// The quantile `part / whole` of sorted values, interpolated linearly.
fn quantile(sorted: &[f64], part: usize, whole: usize) -> f64 {
    let position = part * (sorted.len() - 1);
    match (position / whole, position % whole) {
        (i, 0) => sorted[i],
        (i, rest) => sorted[i] + (sorted[i + 1] - sorted[i]) * rest as f64 / whole as f64,
    }
}

/// R such that ‖Rf‖² is ∫f″², for the values f at the knots. The range is taken as 1, since the
/// penalty is rescaled anyway.
fn curvature_root(knots: &[f64]) -> Option<Mat<f64>> {
    let k = knots.len();
    let gap = |i: usize| (knots[i + 1] - knots[i]) / (knots[k - 1] - knots[0]);
    let mut differences = Mat::from_fn(k - 2, k, |i, j| match j.wrapping_sub(i) {
        0 => 1.0 / gap(i),
        1 => -1.0 / gap(i) - 1.0 / gap(i + 1),
        2 => 1.0 / gap(i + 1),
        _ => 0.0,
    });
    let overlaps = Mat::from_fn(k - 2, k - 2, |i, j| match i.abs_diff(j) {
        0 => (gap(i) + gap(i + 1)) / 3.0,
        1 => gap(i.max(j)) / 6.0,
        _ => 0.0,
    });
    overlaps.llt(Side::Lower).ok()?.L().solve_lower_triangular_in_place(&mut differences);
    differences.is_all_finite().then_some(differences)
}

/// All but the first column of the Householder reflection that takes `v` to the first axis.
fn orthogonal_to(mut v: Col<f64>) -> Mat<f64> {
    let length = v.norm_l2();
    v[0] += length.copysign(v[0]);
    let scale = 2.0 / v.squared_norm_l2();
    Mat::from_fn(v.nrows(), v.nrows() - 1, |i, j| f64::from(i == j + 1) - scale * v[i] * v[j + 1])
}
