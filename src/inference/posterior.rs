//! The matrices at the optimum that all inference rests on, in the working coefficients.

use std::{ops::Range, sync::OnceLock};

use faer::{Col, Mat, MatRef};
use indexmap::IndexMap;
use ndarray::Array2;

use super::{
    intervals::error_df,
    levels::LevelPosterior,
    satterthwaite::{Satterthwaite, bounded},
    separation::Separation,
};
use crate::{
    Family,
    linalg::{
        components::Components,
        products::{select, times},
    },
    model::{Coordinates, Outcome, PenaltyGroup, WorkingBasis},
};

/// Where a search ended.
pub struct Mode<'a> {
    pub outcome: &'a Outcome,
    pub basis: &'a WorkingBasis,
    /// The model's coefficients that were fixed at 0, each with those that it is made of.
    pub aliased: &'a IndexMap<usize, Vec<usize>>,
    pub separation: Option<&'a Separation>,
    /// The family, with any parameter that was estimated.
    pub family: &'a Family,
    /// The working coefficients, and then the groups' effects.
    pub beta: &'a [f64],
    /// log λ for each of the design's penalties, and whether that was estimated.
    pub rho: &'a [f64],
    pub is_estimated: Vec<bool>,
    /// The sum of the rows' weights in the model with only an intercept.
    pub null_weight: f64,
}

/// What a pass finds at the mode, with Fisher's weights.
pub struct Sums<'a> {
    pub deviance: f64,
    /// XᵀWX, and this part of the inverse of H.
    pub gram: MatRef<'a, f64>,
    pub inverse: MatRef<'a, f64>,
    /// Pearson's statistic, and the sum in Fletcher's correction to it.
    pub pearson: f64,
    pub skew: f64,
    /// For robust errors, Σ uuᵀ over the scores of the rows or the clusters.
    pub score_variance: Option<MatRef<'a, f64>>,
    pub inferred: Option<Inferred<'a>>,
    pub effects: Vec<Effect<'a>>,
    pub levels: Option<LevelPosterior<'a>>,
}

/// The outputs of `inference.toml`. A fit that lacks them has them found on the host.
#[derive(Clone, Copy)]
pub struct Inferred<'a> {
    pub edfs: &'a [f64],
    pub reference_dfs: &'a [f64],
    pub variances: &'a [f64],
    pub lengths: &'a [f64],
}

pub struct Posterior<'a> {
    pub mode: Mode<'a>,
    /// The working coefficients, without the groups' effects.
    pub beta: &'a [f64],
    /// XᵀWX, and this part of the inverse of H = XᵀWX + S.
    pub gram: MatRef<'a, f64>,
    pub inverse: MatRef<'a, f64>,
    /// The diagonal of the influence matrix F = H⁻¹XᵀWX.
    edfs: Vec<f64>,
    inferred: Option<Inferred<'a>>,
    /// Most of the work that follows need not wait for these.
    penalty: OnceLock<Mat<f64>>,
    reference_dfs: OnceLock<Vec<f64>>,
    /// For robust errors, what takes the place of H⁻¹ in the covariance: H⁻¹(Σ uuᵀ / φ + S)H⁻¹.
    /// Under quadrature, H⁻¹ with an allowance for the variances.
    pub sandwich: Option<Mat<f64>>,
    /// What the covariance that is reported adds to that, for the choice of the smoothing parameters. No test of a whole term has it.
    pub allowance: Option<Mat<f64>>,
    pub edf_total: f64,
    pub scale: f64,
    pub deviance: f64,
    /// Pearson's statistic and Fletcher's estimate of the scale, which are 0 unless that is unknown or the response is counts.
    pub pearson: f64,
    pub dispersion: f64,
    /// The [degrees of freedom of its errors](error_df), if the scale was estimated.
    pub residual_df: Option<f64>,
    /// With random effects, what gives a fixed term fewer than those.
    pub satterthwaite: Option<Satterthwaite>,
    /// The columns of the random effects that are in the design.
    random: Vec<usize>,
    /// The random effects that are not in the design. Those of a sparse arrow count as one, and `levels` has the rest of them.
    pub effects: Vec<Effect<'a>>,
    pub levels: Option<LevelPosterior<'a>>,
}

/// One random effect of each group. Its matrices have a row for each group.
pub struct Effect<'a> {
    pub precision: f64,
    pub estimates: Vec<f64>,
    /// Its rows of H and of H⁻¹, in the columns of the group's own effects.
    pub block: MatRef<'a, f64>,
    pub block_inverse: MatRef<'a, f64>,
    /// Its rows of H and of H⁻¹, in the columns of the working coefficients.
    pub cross: MatRef<'a, f64>,
    pub cross_inverse: MatRef<'a, f64>,
    pub edf: f64,
}

impl<'a> Posterior<'a> {
    pub fn new(mode: Mode<'a>, sums: Sums<'a>) -> Self {
        let Sums { deviance, gram, inverse, pearson, skew, score_variance, inferred, effects, levels } = sums;
        let edf = |j: usize| {
            let through =
                effects.iter().map(|effect| effect.cross_inverse.col(j).transpose() * effect.cross.col(j));
            inverse.row(j) * gram.row(j).transpose() + through.sum::<f64>()
        };
        let edfs: Vec<_> =
            inferred.map_or_else(|| (0..gram.nrows()).map(edf).collect(), |own| own.edfs.into());
        let edf_total = edfs.iter().sum::<f64>() + effects.iter().map(|effect| effect.edf).sum::<f64>();
        let n = mode.outcome.response().count as f64;
        let clusters = mode.outcome.response().clusters.as_ref().map(|clusters| clusters.count);
        let residual_df = error_df(mode.family, n - edf_total, clusters);
        let dispersion = pearson / (n - edf_total) / (1.0 + (skew / n).max(-0.9));
        let random = mode.outcome.terms().smooths.iter().filter(|span| span.precision.is_some());
        let scale = residual_df.map_or(1.0, |_| dispersion);
        let penalty = OnceLock::new();
        let sandwich = score_variance.map(|variance| {
            let penalty = penalty.get_or_init(|| mode.basis.penalty(mode.rho));
            inverse * (variance / scale.max(f64::MIN_POSITIVE) + penalty) * inverse
        });
        Self {
            allowance: None,
            beta: &mode.beta[..gram.nrows()],
            gram,
            inverse,
            reference_dfs: OnceLock::new(),
            edfs,
            inferred,
            sandwich,
            penalty,
            edf_total,
            scale,
            deviance,
            pearson,
            dispersion,
            residual_df,
            satterthwaite: None,
            random: random.flat_map(|span| mode.basis.working(&span.columns)).collect(),
            effects,
            levels,
            mode,
        }
    }

    /// The covariance of the working coefficients, over the scale.
    pub fn unscaled_covariance(&self) -> MatRef<'_, f64> {
        self.sandwich.as_ref().map_or(self.inverse, Mat::as_ref)
    }

    /// The denominator's degrees of freedom in a test of a fixed term, if the scale was estimated.
    pub fn df_by(&self, find: impl FnOnce(&Satterthwaite) -> f64) -> Option<f64> {
        bounded(self.residual_df, self.satterthwaite.as_ref().map(find))
    }

    pub fn covariance(&self, of: Coordinates) -> Array2<f64> {
        let widened = self.allowance.as_ref().map(|allowance| allowance + self.unscaled_covariance());
        self.mode.basis.covariance(
            of,
            widened.as_ref().map_or(self.unscaled_covariance(), Mat::as_ref),
            self.scale,
        )
    }

    /// S.
    pub fn penalty(&self) -> &Mat<f64> {
        once(&self.penalty, || self.mode.basis.penalty(self.mode.rho))
    }

    /// The diagonal of 2F − F².
    pub fn reference_dfs(&self) -> &[f64] {
        self.inferred
            .map_or_else(|| &once(&self.reference_dfs, || reference_dfs(self))[..], |own| own.reference_dfs)
    }

    /// Those of a smooth, at a scale of 1. They may lack their axes, unless those are needed for Satterthwaite's method.
    pub fn components(&self, term: Range<usize>) -> Option<Components> {
        let is_plain = self.sandwich.is_none() && self.satterthwaite.is_none();
        let is_found = |own: &Inferred| {
            is_plain && own.variances[term.clone()].iter().all(|variance| !variance.is_nan())
        };
        if let Some(own) = self.inferred.filter(is_found) {
            let [variances, lengths] = [own.variances, own.lengths].map(|all| all[term.clone()].into());
            return Some(Components { variances, lengths, axes: Mat::new() });
        }
        let [gram, covariance] =
            [self.gram, self.unscaled_covariance()].map(|matrix| matrix.get(term.clone(), term.clone()));
        Components::new(gram, covariance, &self.beta[term])
    }

    pub fn edf(&self, columns: Range<usize>) -> f64 {
        self.edfs[columns].iter().sum()
    }

    /// The block of the influence matrix for some columns.
    pub fn influence(&self, columns: &[usize]) -> Mat<f64> {
        let product = |left, right| columns_of(left, columns).transpose() * columns_of(right, columns);
        let of_design = product(self.inverse.transpose(), self.gram.transpose());
        self.effects.iter().fold(of_design, |sum, effect| sum + product(effect.cross_inverse, effect.cross))
    }

    /// Whether a column is one of a random effect.
    pub fn is_random(&self, column: usize) -> bool {
        self.random.binary_search(&column).is_ok()
    }

    /// The columns outside a term that are random effects, and the rest.
    pub fn others(&self, term: &Range<usize>) -> (Vec<usize>, Vec<usize>) {
        (0..self.beta.len()).filter(|j| !term.contains(j)).partition(|&j| self.is_random(j))
    }

    /// Some `random` columns of a matrix, each over its precision.
    pub fn times_variances(&self, matrix: MatRef<f64>, random: &[usize]) -> Mat<f64> {
        Mat::from_fn(matrix.nrows(), random.len(), |i, j| {
            matrix[(i, random[j])] / self.penalty()[(random[j], random[j])]
        })
    }

    /// The score's covariance, with the noise of some `random` columns and of all the groups' effects but one.
    pub fn with_noise(&self, random: &[usize], but: Option<usize>) -> Mat<f64> {
        let rows = select(self.gram, random, &Vec::from_iter(0..self.beta.len()));
        let effects = self.effects.iter().enumerate().filter(|(a, _)| Some(*a) != but);
        let direct = self.gram + self.times_variances(self.gram, random) * rows;
        effects
            .fold(direct, |sum, (_, effect)| sum + effect.cross.transpose() * effect.cross / effect.precision)
    }
}

/// As `get_or_init`, but no thread waits for another. One that is waiting for a part of `make` may take up a job that asks too.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

/// 2F − F² is I − (H⁻¹S)², and S has only a block for each group of penalties. So this takes no product of full matrices.
/// Where a term's λ are far apart, only its sum is as accurate as its edf.
fn reference_dfs(posterior: &Posterior) -> Vec<f64> {
    let Posterior { mode: Mode { basis, rho, .. }, inverse, effects, .. } = posterior;
    // For each group, its columns and those columns of H⁻¹S.
    let of_group = |group: &PenaltyGroup| {
        let (columns, penalty) = (basis.penalised(group), group.penalty(rho, |_| true));
        let shrunk = |matrix: MatRef<f64>| times(columns_of(matrix, &columns).as_ref(), penalty.as_ref());
        let outside = |effect: &Effect| {
            let (plain, shrunk) = (columns_of(effect.cross_inverse, &columns), shrunk(effect.cross_inverse));
            Col::from_fn(columns.len(), |j| effect.precision * (plain.col(j).transpose() * shrunk.col(j)))
        };
        let outside = effects.iter().map(outside).fold(Col::zeros(columns.len()), |sum, own| sum + own);
        (shrunk(inverse.transpose()), outside, columns)
    };
    let groups = Vec::from_iter(basis.groups.iter().map(of_group));
    let mut dfs = vec![1.0; basis.size()];
    for (own, outside, columns) in &groups {
        columns.iter().zip(outside.iter()).for_each(|(&j, outside)| dfs[j] -= outside);
        for (other, _, rows) in &groups {
            for (place, &j) in columns.iter().enumerate() {
                let own = own.col_as_slice(place);
                dfs[j] -= rows.iter().enumerate().map(|(k, &row)| other[(j, k)] * own[row]).sum::<f64>();
            }
        }
    }
    dfs
}

fn columns_of(matrix: MatRef<f64>, columns: &[usize]) -> Mat<f64> {
    let mut copy = Mat::zeros(matrix.nrows(), columns.len());
    copy.col_iter_mut().zip(columns).for_each(|(mut copy, &j)| copy.copy_from(matrix.col(j)));
    copy
}
