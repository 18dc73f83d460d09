//! The matrices at the optimum that all inference rests on, in the working coefficients.

use std::ops::Range;

use faer::{Mat, MatRef};
use indexmap::IndexMap;

use super::{
    intervals::error_df,
    levels::LevelPosterior,
    satterthwaite::{Satterthwaite, bounded},
    separation::Separation,
};
use crate::{
    Family,
    linalg::products::{sandwich, select, times, transposed},
    model::{Outcome, WorkingBasis},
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
    pub effects: Vec<Effect<'a>>,
    pub levels: Option<LevelPosterior<'a>>,
}

pub struct Posterior<'a> {
    pub mode: Mode<'a>,
    /// The working coefficients, without the groups' effects.
    pub beta: &'a [f64],
    /// XᵀWX, S, and this part of the inverse of H, their sum.
    pub gram: MatRef<'a, f64>,
    pub penalty: Mat<f64>,
    pub inverse: MatRef<'a, f64>,
    /// This part of H⁻¹XᵀWX, whose diagonal is the edf.
    pub influence: Mat<f64>,
    /// The diagonal of 2F − F², where F is the whole influence matrix.
    pub reference_dfs: Vec<f64>,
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
        let Sums { deviance, gram, inverse, pearson, skew, score_variance, effects, levels } = sums;
        let of_design = || times(inverse.transpose(), gram.transpose());
        let (influence, penalty) = rayon::join(of_design, || mode.basis.penalty(mode.rho));
        let influence = effects
            .iter()
            .fold(influence, |sum, effect| sum + effect.cross_inverse.transpose() * effect.cross);
        let edf_total =
            influence.diagonal().column_vector().sum() + effects.iter().map(|effect| effect.edf).sum::<f64>();
        let n = mode.outcome.response().count as f64;
        let clusters = mode.outcome.response().clusters.as_ref().map(|clusters| clusters.count);
        let residual_df = error_df(mode.family, n - edf_total, clusters);
        let dispersion = pearson / (n - edf_total) / (1.0 + (skew / n).max(-0.9));
        let random = mode.outcome.terms().smooths.iter().filter(|span| span.precision.is_some());
        let scale = residual_df.map_or(1.0, |_| dispersion);
        Self {
            allowance: None,
            beta: &mode.beta[..gram.nrows()],
            gram,
            inverse,
            reference_dfs: reference_dfs(&influence, &penalty, &effects),
            influence,
            sandwich: score_variance
                .map(|variance| inverse * (variance / scale.max(f64::MIN_POSITIVE) + &penalty) * inverse),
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

    /// The covariance of `map` times the working coefficients.
    pub fn covariance(&self, map: &Mat<f64>) -> Mat<f64> {
        let widened = self.allowance.as_ref().map(|allowance| allowance + self.unscaled_covariance());
        sandwich(
            widened.as_ref().map_or(self.unscaled_covariance(), Mat::as_ref),
            transposed(map.as_ref()).as_ref(),
        ) * self.scale
    }

    pub fn edf(&self, columns: Range<usize>) -> f64 {
        columns.map(|j| self.influence[(j, j)]).sum()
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
            matrix[(i, random[j])] / self.penalty[(random[j], random[j])]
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

fn reference_dfs(influence: &Mat<f64>, penalty: &Mat<f64>, effects: &[Effect]) -> Vec<f64> {
    let through =
        |effect: &Effect| effect.cross_inverse.transpose() * effect.cross_inverse * effect.precision;
    let groups = effects.iter().map(through).reduce(|a, b| a + b);
    let rows = transposed(influence.as_ref());
    let twice = |j: usize| {
        rows.col(j).transpose() * influence.col(j)
            + groups.as_ref().map_or(0.0, |groups| groups.row(j) * penalty.col(j))
    };
    (0..influence.ncols()).map(|j| 2.0 * influence[(j, j)] - twice(j)).collect()
}
