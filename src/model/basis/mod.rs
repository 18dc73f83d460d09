//! The bases of a smooth's margins, as mgcv builds them.
//!
//! The design holds a local basis, which is cheap to evaluate. A small matrix takes mgcv's coefficients to it.

mod eigen;
mod radial;
mod sample;
mod splines;
mod thin_plate;

use std::borrow::Cow;

use faer::{Col, Mat};
use rayon::prelude::*;
pub(super) use sample::MAX_KNOTS;
use serde::{Deserialize, Serialize};
pub(super) use splines::quantiles;
pub use thin_plate::ThinPlate;

use super::formula::smooth;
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
        spec: &smooth::Margin,
        covariates: &[Cow<[f64]>],
        ranks: &Ranks,
    ) -> Result<(Self, Margin, Vec<Vec<f64>>)> {
        let k = spec.k;
        let name = Vec::from_iter(spec.variables.iter().map(ToString::to_string)).join(", ");
        let gathered =
            covariates.iter().map(|x| ranks.on_first("a covariate", x)).collect::<Result<Vec<_>>>()?;
        let (mut penalised, quantiles) = ranks.lead("the knots", || Self::place(spec, &name, gathered))?;
        let margin = ranks.check("a basis", penalised.basis.at(covariates).map_err(|_| crowded(&name)))?;
        if let Basis::ThinPlate(_) = penalised.basis {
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
        Ok((penalised, margin, quantiles))
    }

    /// Places the knots. It sorts the covariates first, so nothing depends on the order of the rows.
    fn place(
        spec: &smooth::Margin,
        name: &str,
        covariates: Vec<Cow<[f64]>>,
    ) -> Result<(Self, Vec<Vec<f64>>)> {
        let pairs = covariates.get(1).map(|second| {
            let mut pairs =
                Vec::from_iter(covariates[0].iter().zip(&**second).map(|(a, b)| (a + 0.0, b + 0.0)));
            pairs.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            pairs.dedup();
            pairs
        });
        let mut distinct = Vec::from_iter(covariates.into_iter().map(|x| parallel::sorted(&x)));
        let k = spec.k;
        let kept = distinct.iter().map(|x| quantiles(x, QUANTILES)).collect();
        let centre = distinct.iter().map(|x| x.iter().sum::<f64>() / x.len() as f64).collect();
        match pairs {
            Some(pairs) => {
                distinct.clear();
                distinct.extend(<[_; 2]>::from(pairs.into_iter().unzip()));
            }
            None => parallel::dedup(&mut distinct[0]),
        }
        let count = distinct[0].len();
        if count < if spec.basis == smooth::Basis::PSpline { 3 } else { k } {
            let advice = if count < 3 { "enter it as a plain term" } else { "lower k" };
            return Err(Error::input(
                name,
                format!("has {count} distinct values, too few for a smooth with k = {k}: {advice}"),
            ));
        }
        let penalised = match spec.basis {
            smooth::Basis::Cubic => splines::cubic(&distinct[0], k),
            smooth::Basis::Cyclic => splines::cyclic(&distinct[0], k),
            smooth::Basis::PSpline => Some(splines::p_spline(&distinct[0], k)),
            smooth::Basis::ThinPlate | smooth::Basis::EachLevel => ThinPlate::penalised(centre, &distinct, k),
            smooth::Basis::Random => unreachable!("a random effect is built as a factor"),
        };
        let penalised =
            penalised.filter(|penalised| penalised.root.is_all_finite() && penalised.map.is_all_finite());
        Ok((penalised.ok_or_else(|| crowded(name))?, kept))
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
            (Self::Natural(_) | Self::BSplines(_) | Self::Periodic(_) | Self::ThinPlate(_), _) => {
                Err(Error::input("basis", "does not suit its variables"))
            }
        }
    }
}

fn crowded(name: &str) -> Error {
    Error::input(name, "has values too close together, or too far apart, to place knots")
}

/// A margin's rows as a plain matrix.
pub(super) fn expanded(margin: &Margin, rows: usize) -> Mat<f64> {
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
