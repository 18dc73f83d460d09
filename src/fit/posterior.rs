//! The matrices at the optimum that all inference rests on, in the working coefficients.

use std::ops::Range;

use faer::{Mat, MatRef};

use super::{
    batch::Share,
    optimize::Found,
    products::{sandwich, select, times, transposed},
};
use crate::{Error, Result, Status, model::Subject};

pub(super) struct Posterior<'a> {
    pub beta: &'a [f64],
    /// XᵀWX, S, and this part of the inverse of H, their sum.
    pub gram: MatRef<'a, f64>,
    pub penalty: Mat<f64>,
    pub inverse: MatRef<'a, f64>,
    /// This part of H⁻¹XᵀWX, whose diagonal is the edf.
    pub influence: Mat<f64>,
    /// Under sampling weights, what takes its place in the covariance: H⁻¹(Σ uuᵀ + S)H⁻¹, with u each row's score.
    pub sandwich: Option<Mat<f64>>,
    pub edf_total: f64,
    pub scale: f64,
    pub deviance: f64,
    /// Pearson's statistic and Fletcher's estimate of the scale, which are 0 unless that is unknown or the response is counts.
    pub pearson: f64,
    pub dispersion: f64,
    /// If the scale was estimated.
    pub residual_df: Option<f64>,
    /// The random effects that are in the design.
    random: Vec<usize>,
    /// Those that are not.
    pub effects: Vec<Effect<'a>>,
}

/// One random effect of each group. Its matrices have a row for each group.
pub(super) struct Effect<'a> {
    pub precision: f64,
    pub estimates: Vec<f64>,
    /// Its rows of H and of H⁻¹, in the columns of the group's own effects.
    pub block: MatRef<'a, f64>,
    pub block_inverse: MatRef<'a, f64>,
    /// And in the other columns.
    pub cross: MatRef<'a, f64>,
    pub cross_inverse: MatRef<'a, f64>,
    pub edf: f64,
}

impl<'a> Posterior<'a> {
    /// From the outputs of `covariance.toml`, and of `score-variance.toml` if that was run.
    pub fn new(
        subject: &Subject,
        found: &'a Found,
        outputs: &'a Share,
        scores: Option<&Share>,
    ) -> Result<Self> {
        let (start, state) = (&found.start, &found.optimum.point.state);
        let status = outputs.slice::<Status>("status")?[0];
        if !status.is_fine() {
            return Err(Error::Numerical { node: "covariance".into(), status });
        }
        let (gram, inverse, precisions) =
            (outputs.square("gram")?, outputs.square("inverse")?, start.precisions(&state.rho));
        let ((beta, estimates), d) = (state.beta.split_at(gram.nrows()), precisions.len());
        let effect = |(a, &precision): (usize, &f64)| {
            let g = estimates.len() / d;
            let rows = |name: &str, width: usize| -> Result<MatRef<f64>> {
                Ok(MatRef::from_row_major_slice(outputs.slice(name)?, g, d * width).subcols(a * width, width))
            };
            let block_inverse = rows("block_inverse", d)?;
            Ok(Effect {
                precision,
                estimates: estimates[a..].iter().step_by(d).copied().collect(),
                block: rows("d_blocks", d)?,
                block_inverse,
                cross: rows("b_blocks", beta.len())?,
                cross_inverse: rows("cross_inverse", beta.len())?,
                edf: block_inverse.col(a).iter().map(|variance| 1.0 - precision * variance).sum(),
            })
        };
        let effects = precisions.iter().enumerate().map(effect).collect::<Result<Vec<_>>>()?;
        let influence = effects.iter().fold(times(inverse.transpose(), gram.transpose()), |sum, own| {
            sum + own.cross_inverse.transpose() * own.cross
        });
        let edf_total =
            influence.diagonal().column_vector().sum() + effects.iter().map(|own| own.edf).sum::<f64>();

        let (n, sums) = (subject.response().count as f64, outputs.slice::<f64>("sums")?);
        let residual_df = (!state.family.has_known_scale()).then_some(n - edf_total);
        let dispersion = sums[0] / (n - edf_total) / (1.0 + (sums[1] / n).max(-0.9));
        let scale = residual_df.map_or(1.0, |_| dispersion);
        let random = subject.model.0.smooths.iter().filter(|span| span.precision.is_some());
        let (random, penalty) = (
            random.flat_map(|span| start.frame.basis.working(&span.columns)).collect(),
            start.frame.basis.penalty(&state.rho),
        );
        let variance =
            scores.filter(|_| subject.response().has_sampling_weights).map(|share| share.square("variance"));
        let sandwich = variance.transpose()?.map(|variance| inverse * (variance + &penalty) * inverse);
        let (deviance, pearson) = (outputs.slice("deviance")?[0], sums[0]);
        Ok(Self {
            beta,
            gram,
            penalty,
            inverse,
            influence,
            sandwich,
            edf_total,
            scale,
            deviance,
            pearson,
            dispersion,
            residual_df,
            random,
            effects,
        })
    }

    /// The covariance of the working coefficients, over the scale.
    pub fn unscaled_covariance(&self) -> MatRef<'_, f64> {
        self.sandwich.as_ref().map_or(self.inverse, Mat::as_ref)
    }

    /// The covariance of `map` times the working coefficients.
    pub fn covariance(&self, map: &Mat<f64>) -> Mat<f64> {
        sandwich(self.unscaled_covariance(), transposed(map.as_ref()).as_ref()) * self.scale
    }

    pub fn edf(&self, columns: Range<usize>) -> f64 {
        columns.map(|j| self.influence[(j, j)]).sum()
    }

    /// The diagonal of 2F − F², where F is the whole influence matrix.
    pub fn reference_dfs(&self) -> Vec<f64> {
        let through = |own: &Effect| own.cross_inverse.transpose() * own.cross_inverse * own.precision;
        let groups = self.effects.iter().map(through).reduce(|a, b| a + b);
        let rows = transposed(self.influence.as_ref());
        let twice = |j: usize| {
            rows.col(j).transpose() * self.influence.col(j)
                + groups.as_ref().map_or(0.0, |own| own.row(j) * self.penalty.col(j))
        };
        (0..self.beta.len()).map(|j| 2.0 * self.influence[(j, j)] - twice(j)).collect()
    }

    /// The columns outside a term that are random effects, and the rest.
    pub fn others(&self, own: &Range<usize>) -> (Vec<usize>, Vec<usize>) {
        (0..self.beta.len()).filter(|j| !own.contains(j)).partition(|j| self.random.binary_search(j).is_ok())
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
        effects.fold(direct, |sum, (_, own)| sum + own.cross.transpose() * own.cross / own.precision)
    }
}
