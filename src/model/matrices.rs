//! Builds a model from any dense design and any penalties.

use std::sync::Arc;

use faer::{Mat, Side};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::{Coefficients, Model, Penalty, Response, Terms, terms::centre::centre};
use crate::{
    Error, Family, Result, Setting,
    design::Design,
    message::message,
    ranks::{Ranks, Share},
    util::{limits::MAX_COEFFICIENTS, parallel},
};

/// A model given as arrays. In the rows, NaN is a missing value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matrices {
    /// The n × p design.
    pub x: Array2<f64>,
    /// The response.
    pub y: Array1<f64>,
    /// Prior weights.
    pub weights: Option<Array1<f64>>,
    /// Added to the linear predictor.
    pub offset: Option<Array1<f64>>,
    /// Positive semi-definite p × p penalties, which may overlap. They are labelled `S0`, `S1`, …
    pub penalties: Vec<Array2<f64>>,
    pub(super) share: Share,
}

impl Matrices {
    /// An unpenalised model, to which the other fields can be added.
    pub fn new(x: Array2<f64>, y: Array1<f64>) -> Self {
        Self { x, y, weights: None, offset: None, penalties: Vec::new(), share: Share::default() }
    }

    /// Makes these rows one rank's part of a whole, as [`Table::across`](crate::table::Table::across) does. The
    /// penalties are rank 0's.
    pub fn across(self, ranks: &Ranks) -> Result<Self> {
        Ok(Self { share: ranks.share(self.x.nrows())?, ..self })
    }
}

impl Model {
    /// Checks the arrays, and drops rows with a missing value or a zero weight.
    pub fn from_matrices(matrices: Matrices, family: Family) -> Result<Self> {
        let Matrices { x, y, weights, offset, penalties, share } = matrices;
        let (n, p) = x.dim();
        let ranks = &share.ranks;
        let has = |column: &Option<_>| if column.is_some() { "with" } else { "without" };
        let asked =
            format!("{family} on {p} columns, {} weights and {} an offset", has(&weights), has(&offset));
        if let Some((rank, [first, other])) = ranks.dissent("the model", asked)? {
            return Err(Error::input("model", format!("is {other} on rank {rank}, but {first} on rank 0")));
        }
        check_columns(p)?;
        if family.predictors() > 1 || family.description().data.len() > 1 {
            return Err(Error::input(
                family.name(),
                "has several predictors or columns of data, and so needs formulas",
            ));
        } else if family.has_risk_sets() {
            return Err(Error::input("cox", "needs a formula with `Surv()`, and cannot be given matrices"));
        } else if family.lacks_levels() {
            return Err(Error::input(
                family.name(),
                message!["needs the levels that y counts from 0: pass ", Setting::Levels],
            ));
        }
        let column = |name: &str, values: Array1<f64>| {
            let local = vec![values.len(), n];
            let total = ranks.sums("the rows", vec![values.len(), n])?;
            match [total, local].into_iter().find(|counts| counts[0] != counts[1]) {
                Some(counts) => {
                    Err(Error::input(name, format!("has {} rows, but X has {}", counts[0], counts[1])))
                }
                None => Ok(values.to_vec()),
            }
        };
        let y = column("y", y)?;
        let weights = weights.map(|weights| column("weights", weights)).transpose()?;
        let offset = offset.map(|offset| column("offset", offset)).transpose()?;

        // One look at X shows which rows need another.
        let is_odd =
            parallel::tabulate(n, |row| x.row(row).fold(false, |any, value| any | !value.is_finite()));
        let is_missing = |row: usize| {
            y[row].is_nan()
                || offset.as_ref().is_some_and(|offset| offset[row].is_nan())
                || (is_odd[row] && x.row(row).iter().any(|value| value.is_nan()))
        };
        let mut response = Response::select(
            share.clone().into(),
            &family,
            parallel::tabulate(n, |row| !is_missing(row)),
            0,
            weights.as_deref().map(|w| ("weights", w)),
        )?;
        let infinite = response.rows.iter().find(|&&row| is_odd[row]);
        if let Some(row) = ranks.first("the values of X", infinite.map(|row| share.first + row))? {
            return Err(Error::input("X", format!("is infinite in row {}", row + 1)));
        }
        if let Some(offset) = &offset {
            response.add_offset(0, "offset", offset)?;
        }
        response.set("y", response.gather("y", &y)?)?;

        let penalties = penalties.iter().enumerate().map(|(j, matrix)| penalty(format!("S{j}"), matrix, p));
        let penalties = ranks.lead("the penalties", || penalties.collect::<Result<Vec<_>>>())?;
        let penalty_on = |column: usize| penalties.iter().find(|penalty| penalty.columns.contains(&column));
        let name = |column| {
            penalty_on(column).map_or(format!("X[:, {column}]"), |on| format!("the columns of {}", on.label))
        };
        let mut x = only_rows(x, &response.rows);
        let has_other =
            || (0..x.nrows()).into_par_iter().with_min_len(parallel::GRAIN).any(|row| x[[row, 0]] != 1.0);
        let intercept = penalty_on(0).is_none() && !ranks.any("the intercept", has_other())?;
        let centred: Vec<_> = (1..p).filter(|&column| intercept && penalty_on(column).is_none()).collect();
        let means = centre(&mut x, &centred, &response)?;
        let terms = Terms {
            probe: Default::default(),
            recipe: None,
            groups: None,
            levels: None,
            time_order: None,
            labels: penalties.iter().map(|penalty| penalty.label.clone()).collect(),
            design: Arc::new(Design::new(x)),
            map: Mat::identity(p, p),
            predictors: vec![Coefficients { columns: 0..p, intercept: intercept.then_some(0) }],
            centres: centred.into_iter().zip(means).collect(),
            names: (0..p).map(name).collect(),
            parametric: Vec::new(),
            smooths: Vec::new(),
            penalties,
        };
        Ok(Self { terms: Arc::new(terms), response: Arc::new(response) })
    }
}

pub(super) fn check_columns(count: usize) -> Result<()> {
    match count {
        0 => Err(Error::input("X", "has no columns")),
        1..=MAX_COEFFICIENTS => Ok(()),
        _ => Err(Error::input("X", format!("has {count} columns, and a model can have {MAX_COEFFICIENTS}"))),
    }
}

/// Moves the rows that are kept up, since a copy of X could double the memory that a fit takes.
fn only_rows(mut x: Array2<f64>, rows: &[usize]) -> Array2<f64> {
    let p = x.ncols();
    let Some(values) = x.as_slice_mut() else { return x.select(Axis(0), rows) };
    for (i, &row) in rows.iter().enumerate().filter(|(i, row)| i != *row) {
        values.copy_within(row * p..(row + 1) * p, i * p);
    }
    x.slice_move(ndarray::s![..rows.len(), ..])
}

/// Finds a penalty's columns, its rank and its root.
fn penalty(label: String, matrix: &Array2<f64>, p: usize) -> Result<Penalty> {
    let refused = |problem: &str| Error::input(&label, problem);
    if matrix.dim() != (p, p) {
        return Err(refused(&format!("is {} × {}, but X has {p} columns", matrix.nrows(), matrix.ncols())));
    }
    let largest = matrix.fold(0.0f64, |largest, value| largest.max(value.abs()));
    if matrix.iter().any(|value| !value.is_finite()) || largest == 0.0 {
        return Err(refused("must be finite, and not all zero"));
    }
    if matrix.iter().zip(matrix.t()).any(|(a, b)| (a - b).abs() > 1e-6 * largest) {
        return Err(refused("is not symmetric"));
    }
    let columns: Vec<_> = (0..p).filter(|&j| matrix.row(j).iter().any(|&value| value != 0.0)).collect();
    let width = columns.len();
    let entry = |i: usize, j: usize| matrix[[columns[i], columns[j]]] / largest;
    let eigen =
        Mat::from_fn(width, width, |i, j| 0.5 * (entry(i, j) + entry(j, i))).self_adjoint_eigen(Side::Lower);
    let eigen = eigen.map_err(|_| refused("has no eigendecomposition"))?;
    let values = eigen.S().column_vector();
    let vectors = eigen.U();
    let min_value = values[0];
    let max_value = values[width - 1];
    if min_value < -1e-6 * max_value {
        return Err(refused("is not positive semi-definite"));
    }
    // A negative eigenvalue shows how much rounding the matrix has been through.
    let rounding = (4.0 * width as f64 * f64::EPSILON * max_value).max(-10.0 * min_value);
    let null = values.iter().take_while(|&&value| value <= rounding).count();
    let root = Mat::from_fn(width - null, width, |i, j| {
        (largest * values[null + i]).sqrt() * vectors[(j, null + i)]
    });
    Ok(Penalty::new(label, columns, root, None))
}
