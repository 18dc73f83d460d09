//! The coefficients and their covariance, as fitted values and predictions use them.

use std::ops::Range;

use faer::{ColRef, MatMut, MatRef};
use ndarray::{Array2, Array3};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Inputs,
    inference::{
        estimability::NullSpace, levels::FactorEffects, posterior::Posterior, satterthwaite::Satterthwaite,
    },
    linalg::products::{one_fit, sandwich, transposed},
    model::Coordinates,
    model::{Groups, Terms},
};

/// The estimates for the design's centred columns. Matrices are flat, in C order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Estimates {
    pub coefficients: Vec<f64>,
    pub covariance: Vec<f64>,
    /// By group: its random effects, their covariance with the coefficients, and their covariance with each other.
    pub group_effects: Vec<f64>,
    pub group_cross: Vec<f64>,
    pub group_covariance: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<FactorEffects>,
    #[serde(default, skip_serializing_if = "NullSpace::is_empty")]
    pub null_space: NullSpace,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub satterthwaite: Option<Satterthwaite>,
}

impl Estimates {
    pub fn new(posterior: &Posterior, null_space: &NullSpace) -> Self {
        let rotation = &posterior.mode.basis.rotation;
        let effects = if posterior.levels.is_some() { &[][..] } else { &posterior.effects };
        let scale = posterior.scale;
        let d = effects.len();
        let g = effects.first().map_or(0, |effect| effect.estimates.len());
        let p = rotation.nrows();
        Self {
            coefficients: (rotation * ColRef::from_slice(posterior.beta)).iter().copied().collect(),
            covariance: posterior.covariance(Coordinates::Model).into_raw_vec_and_offset().0,
            group_effects: interleaved([g, d, 1], |a, groups, mut rows| {
                rows.copy_from(ColRef::from_slice(&effects[a].estimates[groups]).as_mat());
            }),
            group_cross: interleaved([g, d, p], |a, groups, mut rows| {
                rows.copy_from(effects[a].cross_inverse.get(groups, ..) * rotation.transpose() * scale);
            }),
            group_covariance: interleaved([g, d, d], |a, groups, mut rows| {
                rows.copy_from(effects[a].block_inverse.get(groups, ..) * scale);
            }),
            levels: posterior
                .levels
                .iter()
                .flat_map(|levels| levels.effects(rotation.as_ref(), scale))
                .collect(),
            null_space: null_space.clone(),
            satterthwaite: posterior.satterthwaite.as_ref().map(|own| {
                let back = transposed(rotation.as_ref());
                own.restated(|slope| sandwich(slope, back.as_ref()))
            }),
        }
    }

    /// Those of a model of p coefficients that has not been fitted, which serve to plan with.
    pub fn zero(p: usize) -> Self {
        Self { coefficients: vec![0.0; p], covariance: vec![0.0; p * p], ..Self::default() }
    }

    /// Whether a parametric coefficient was fixed at 0, for being collinear with earlier ones.
    pub fn is_dropped(&self, j: usize) -> bool {
        // An exact fit leaves no coefficient a variance.
        let is_fixed = |j: usize| self.covariance()[(j, j)] == 0.0;
        self.coefficients[j] == 0.0 && is_fixed(j) && !(0..self.coefficients.len()).all(is_fixed)
    }

    pub fn covariance(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.covariance, self.coefficients.len(), self.coefficients.len())
    }

    /// Some of the coefficients, as inputs of `fitted.toml`.
    pub fn inputs(&self, first: usize, count: usize) -> Inputs {
        let covariance =
            Array3::from_shape_fn((1, count, count), |(_, i, j)| self.covariance()[(first + i, first + j)]);
        Inputs::new()
            .with("beta", one_fit(&self.coefficients[first..][..count]))
            .with("covariance", covariance)
    }

    /// The graph that gives fitted values, and its inputs but for those that have a value for each row.
    pub fn job(&self, groups: Option<&Groups>) -> (&'static str, Inputs) {
        let inputs = self.inputs(0, self.coefficients.len());
        match groups {
            Some(groups) => ("mixed-fitted", self.with_groups(inputs, groups.count(), groups.z.ncols())),
            None => ("fitted", inputs),
        }
    }

    /// Groups beyond those of the fit have no effects.
    fn with_groups(&self, inputs: Inputs, g: usize, d: usize) -> Inputs {
        let at = |values: &[f64], i: usize| values.get(i).copied().unwrap_or(0.0);
        let padded = |values: &[f64], width: usize| {
            Array3::from_shape_fn((g, d, width), |(i, a, j)| at(values, (i * d + a) * width + j))
        };
        inputs
            .with("effects", Array2::from_shape_fn((g, d), |(i, a)| at(&self.group_effects, i * d + a)))
            .with("cross", padded(&self.group_cross, self.coefficients.len()))
            .with("blocks", padded(&self.group_covariance, d))
    }

    /// What the random effects outside a fit's design add to one predictor, in one of its rows.
    pub fn outside_at(&self, terms: &Terms, predictor: usize, row: usize) -> f64 {
        let of_groups = terms.groups.iter().flat_map(|groups| {
            let (group, d) =
                (groups.starts.partition_point(|&start| start <= row as i64) - 1, groups.effects.len());
            let own = (0..d).filter(move |&a| groups.effects[a].predictor == predictor);
            own.map(move |a| groups.z[[row, a]] * self.group_effects[group * d + a])
        });
        let of_levels = terms.levels.iter().flat_map(|levels| {
            let effects = self.levels.iter().zip(&levels.rows.levels);
            let effects = effects
                .flat_map(|(own, levels)| &own.effects[levels[row] as usize * own.width..][..own.width]);
            effects.zip(levels.rows.z.row(row)).map(|(effect, z)| effect * z)
        });
        of_groups.chain(of_levels).sum()
    }

    /// Effect `a` of `d` in a group, and its standard error.
    pub fn effect(&self, group: usize, a: usize, d: usize) -> [f64; 2] {
        let place = group * d + a;
        self.group_effects
            .get(place)
            .map_or([0.0; 2], |&effect| [effect, self.group_covariance[place * d + a].sqrt()])
    }
}

/// For each of g groups, a row of this width for each of its d effects. `fill` writes one effect's for some groups.
fn interleaved(
    [g, d, width]: [usize; 3],
    fill: impl Fn(usize, Range<usize>, MatMut<f64>) + Sync,
) -> Vec<f64> {
    const BLOCK: usize = 1024;
    let mut table = vec![0.0; g * d * width];
    table.par_chunks_mut((BLOCK * d * width).max(1)).enumerate().for_each(|(block, values)| {
        let groups = block * BLOCK..g.min((block + 1) * BLOCK);
        let mut rows = MatMut::from_row_major_slice_mut(values, groups.len(), d * width);
        (0..d).for_each(|a| fill(a, groups.clone(), rows.as_mut().subcols_mut(a * width, width)));
    });
    table
}
