//! The bases of a smooth's margins, as mgcv builds them.
//!
//! The design holds a local basis, which is cheap to evaluate. A small matrix takes mgcv's coefficients to it.

mod b_splines;
mod eigen;
mod plane;
mod radial;
mod sample;
mod splines;
mod thin_plate;

use std::borrow::Cow;

pub use b_splines::BSplines;
use faer::{Col, Mat, concat};
use ndarray::Array2;
pub(super) use radial::Kernel;
pub use radial::Radial;
use rayon::prelude::*;
pub(super) use sample::MAX_KNOTS;
use serde::{Deserialize, Serialize};
pub(super) use splines::quantiles;
pub use thin_plate::ThinPlate;

use super::formula::margin as spec;
use crate::{
    Error, Result,
    design::{Margin, Spline},
    linalg::bits,
    ranks::Ranks,
    util::parallel,
};

/// All that it takes to evaluate a local basis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    /// The knots of [`Spline::natural`].
    Natural(Vec<f64>),
    /// The knots of [`Spline::b_splines`].
    BSplines(Vec<f64>),
    /// The knots of [`Spline::b_splines`], with the covariate wrapped to lie between the fourth knots from each end.
    Periodic(Vec<f64>),
    /// A thin plate in one or two variables.
    ThinPlate(ThinPlate),
    /// B-splines that are not cubic.
    OfDegree(BSplines),
    /// A Gaussian process, or a thin plate of another order or of more variables.
    Radial(Radial),
}

/// A basis with mgcv's coefficients, before any scaling or constraint.
#[derive(Serialize, Deserialize)]
pub(super) struct Penalised {
    pub basis: Basis,
    /// From the coefficients to the local basis.
    #[serde(with = "bits")]
    pub map: Mat<f64>,
    /// The root of the penalty, which has as many rows as that has rank.
    #[serde(with = "bits")]
    pub root: Mat<f64>,
}

/// The quantiles that are kept of each covariate.
const QUANTILES: usize = 21;

impl Penalised {
    /// Builds a margin's basis. Also returns the local basis at this rank's rows, and each covariate's quantiles.
    ///
    /// Rank 0 gathers the covariates to place the knots. That copy is gone before the rows are evaluated.
    pub fn new(
        spec: &spec::Margin,
        covariates: &[Cow<[f64]>],
        ranks: &Ranks,
    ) -> Result<(Self, Margin, Vec<Vec<f64>>)> {
        let k = spec.k;
        let name = Vec::from_iter(spec.variables.iter().map(ToString::to_string)).join(", ");
        let gathered =
            covariates.iter().map(|x| ranks.on_first("a covariate", x)).collect::<Result<Vec<_>>>()?;
        let (mut penalised, quantiles) = ranks.lead("the knots", || Self::place(spec, &name, gathered))?;
        let margin = ranks.check("a basis", penalised.basis.at(covariates).map_err(|_| crowded(&name)))?;
        if matches!(&penalised.basis, Basis::ThinPlate(_))
            || matches!(&penalised.basis, Basis::Radial(own) if own.is_thin_plate())
        {
            let rows = covariates[0].len();
            let squares = margin.column_squares().iter().copied().collect();
            let rows = ranks.sum("a basis", rows)?;
            let squares = ranks.sums("a basis", squares)?;
            let scales = Col::from_fn(k, |j| (rows as f64 / squares[j]).sqrt());
            if !scales.is_all_finite() || scales.iter().any(|&scale| scale == 0.0) {
                return Err(crowded(&name));
            }
            penalised.transform(&Mat::from_fn(k, k, |i, j| if i == j { scales[i] } else { 0.0 }));
        }
        if spec.shrinks {
            penalised.shrink(spec.basis == spec::Basis::Cubic).ok_or_else(|| crowded(&name))?;
        }
        Ok((penalised, margin, quantiles))
    }

    /// Places the knots. It sorts the covariates first, so nothing depends on the order of the rows.
    fn place(spec: &spec::Margin, name: &str, covariates: Vec<Cow<[f64]>>) -> Result<(Self, Vec<Vec<f64>>)> {
        let points = (covariates.len() > 1).then(|| distinct_points(&covariates));
        let mut distinct = Vec::from_iter(covariates.into_iter().map(|x| parallel::sorted(&x)));
        let k = spec.k;
        let kept = distinct.iter().map(|x| quantiles(x, QUANTILES)).collect();
        let centre = distinct.iter().map(|x| x.iter().sum::<f64>() / x.len() as f64).collect();
        match points {
            Some(points) => distinct = points,
            None => parallel::dedup(&mut distinct[0]),
        }
        let count = distinct[0].len();
        if count
            < if matches!(spec.basis, spec::Basis::PSpline { .. }) || !spec.knots.is_empty() { 3 } else { k }
        {
            let advice = if count < 3 { "enter it as a plain term" } else { "lower k" };
            return Err(Error::input(
                name,
                format!("has {count} distinct values, too few for a smooth with k = {k}: {advice}"),
            ));
        }
        let given = spec.knots.first().map_or(&[][..], Vec::as_slice);
        let range = [distinct[0][0], distinct[0][count - 1]];
        let check_within = |low: f64, high: f64| match low <= range[0] && range[1] <= high {
            true => Ok(()),
            false => Err(Error::input(
                name,
                format!("goes from {} to {}, beyond its knots at {low} and {high}", range[0], range[1]),
            )),
        };
        let penalised = match (spec.basis, given) {
            (spec::Basis::Cubic, []) => splines::cubic(quantiles(&distinct[0], k)),
            (spec::Basis::Cubic, _) => splines::cubic(given.into()),
            (spec::Basis::Cyclic, []) => splines::cyclic(quantiles(&distinct[0], k)),
            (spec::Basis::Cyclic, &[low, high]) => {
                check_within(low, high)?;
                let mut all = [&[low], &distinct[0][..], &[high]].concat();
                all.dedup();
                splines::cyclic(quantiles(&all, k))
            }
            (spec::Basis::Cyclic, _) => splines::cyclic(given.into()),
            (spec::Basis::PSpline { degree, differences }, _) => {
                let knots = match *given {
                    [] => splines::even_knots(range, k, degree),
                    [low, high] => splines::even_knots([low, high], k, degree),
                    _ => given.into(),
                };
                check_within(knots[degree], knots[k])?;
                Some(splines::p_spline(knots, degree, differences))
            }
            (spec::Basis::Radial(kernel) | spec::Basis::EachLevel(kernel), _) => {
                let points = if given.is_empty() { distinct } else { distinct_points(&spec.knots) };
                match kernel {
                    _ if points[0].len() < k => None,
                    Kernel::ThinPlate(2) if points.len() < 3 => ThinPlate::penalised(centre, &points, k),
                    _ => Radial::penalised(kernel, centre, &points, k),
                }
            }
            (spec::Basis::Random, _) => unreachable!("a random effect is built as a factor"),
        };
        let penalised =
            penalised.filter(|penalised| penalised.root.is_all_finite() && penalised.map.is_all_finite());
        Ok((penalised.ok_or_else(|| crowded(name))?, kept))
    }

    /// Gives its null space a tenth of the penalty's least eigenvalue. That of a cubic spline's constant is a tenth of that again.
    fn shrink(&mut self, is_cubic: bool) -> Option<()> {
        let (svd, rank) = (self.root.svd().ok()?, self.root.nrows());
        let mut null = svd.V().get(.., rank..).to_owned();
        if is_cubic {
            let constant = null.transpose() * Col::full(null.nrows(), (null.nrows() as f64).sqrt().recip());
            null = concat![[
                &null * orthogonal_to(constant.clone(), 0),
                (&null * constant * 0.1f64.sqrt()).as_mat()
            ]];
        }
        self.root = concat![[self.root], [null.transpose() * (0.1f64.sqrt() * svd.S()[rank - 1])]];
        Some(())
    }

    /// Changes to the coefficients that `to_old` takes to the present ones.
    pub fn transform(&mut self, to_old: &Mat<f64>) {
        (self.map, self.root) = (&self.map * to_old, &self.root * to_old);
    }
}

impl Basis {
    /// Its local functions at some rows. There must be as many covariates as it has dimensions.
    pub fn at(&self, covariates: &[impl AsRef<[f64]>]) -> Result<Margin> {
        let covariates = Vec::from_iter(covariates.iter().map(AsRef::as_ref));
        match (self, &covariates[..]) {
            (Self::Natural(knots), [x]) => Margin::banded(&Spline::natural(knots)?, x),
            (Self::BSplines(knots), [x]) => Margin::banded(&Spline::b_splines(knots)?, x),
            (Self::Periodic(knots), [x]) => {
                let spline = Spline::b_splines(knots)?;
                let low = knots[3];
                let high = knots[knots.len() - 4];
                let wrap = |&x: &f64| {
                    if (low..=high).contains(&x) { x } else { low + (x - low).rem_euclid(high - low) }
                };
                Margin::banded(&spline, &parallel::map(x, wrap))
            }
            (Self::ThinPlate(plate), _) if plate.takes(covariates.len()) => plate.at(&covariates),
            (Self::Radial(radial), _) if radial.takes(covariates.len()) => Ok(radial.at(&covariates)),
            (Self::OfDegree(splines), [x]) if splines.is_sound() => {
                let mut basis = Array2::zeros((x.len(), splines.count()));
                let lines = basis.as_slice_mut().expect("it is new").par_chunks_mut(splines.count());
                lines.zip(*x).with_min_len(parallel::GRAIN).for_each(|(line, &x)| {
                    let (first, values) = splines.at(x);
                    line[first..][..values.len()].copy_from_slice(&values);
                });
                Ok(Margin::dense(basis))
            }
            (
                Self::Natural(_)
                | Self::BSplines(_)
                | Self::Periodic(_)
                | Self::ThinPlate(_)
                | Self::Radial(_)
                | Self::OfDegree(_),
                _,
            ) => Err(Error::input("basis", "does not suit its variables")),
        }
    }
}

/// By covariate, each distinct point's value, in order.
fn distinct_points(covariates: &[impl AsRef<[f64]>]) -> Vec<Vec<f64>> {
    let point = |row: usize| -> [f64; spec::MAX_DIMENSIONS] {
        std::array::from_fn(|j| covariates.get(j).map_or(0.0, |x| x.as_ref()[row] + 0.0))
    };
    let mut points = Vec::from_iter((0..covariates[0].as_ref().len()).map(point));
    points.par_sort_unstable_by(|a, b| a.partial_cmp(b).expect("the covariates are finite"));
    points.dedup();
    (0..covariates.len()).map(|j| points.iter().map(|point| point[j]).collect()).collect()
}

fn crowded(name: &str) -> Error {
    Error::input(name, "has values too close together, or too far apart, to place knots")
}

/// A margin's rows as a plain matrix.
pub(crate) fn expanded(margin: &Margin, rows: usize) -> Mat<f64> {
    let mut matrix = Mat::zeros(rows, margin.width());
    for (row, j) in (0..rows).flat_map(|row| (0..margin.height()).map(move |j| (row, j))) {
        let (column, value) = margin.entry(row, j);
        matrix[(row, column)] = value;
    }
    matrix
}

/// The Householder reflection that takes `v` to an axis, without that axis's column.
pub(super) fn orthogonal_to(mut v: Col<f64>, axis: usize) -> Mat<f64> {
    let length = v.norm_l2();
    v[axis] += length.copysign(v[axis]);
    let scale = 2.0 / v.squared_norm_l2();
    let column = |j: usize| j + usize::from(j >= axis);
    Mat::from_fn(v.nrows(), v.nrows() - 1, |i, j| f64::from(i == column(j)) - scale * v[i] * v[column(j)])
}
