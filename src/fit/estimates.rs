//! The coefficients and their covariance, as fitted values and predictions use them.

use faer::{ColRef, Mat, MatRef};
use ndarray::{Array2, Array3};
use serde::{Deserialize, Serialize};

use super::{one_fit, posterior::Posterior};
use crate::Inputs;

/// Of the design's centred columns. Matrices are flat, in C order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Estimates {
    pub coefficients: Vec<f64>,
    pub covariance: Vec<f64>,
    /// By group, its random effects, their covariance with the coefficients, and their own.
    pub group_effects: Vec<f64>,
    pub group_cross: Vec<f64>,
    pub group_covariance: Vec<f64>,
}

impl Estimates {
    /// `rotation` takes the working coefficients to the model's.
    pub fn new(posterior: &Posterior, rotation: &Mat<f64>) -> Self {
        let (effects, scale) = (&posterior.effects, posterior.scale);
        // Row i of each matrix in turn, and then row i + 1.
        let interleaved = |matrices: Vec<Mat<f64>>| {
            let rows = (0..matrices.first().map_or(0, Mat::nrows))
                .flat_map(|i| matrices.iter().map(move |own| own.row(i)));
            rows.flat_map(|row| row.iter()).copied().collect()
        };
        Self {
            coefficients: (rotation * ColRef::from_slice(posterior.beta)).iter().copied().collect(),
            covariance: interleaved(vec![rotation * posterior.inverse * rotation.transpose() * scale]),
            group_effects: interleaved(
                effects.iter().map(|own| ColRef::from_slice(&own.estimates).as_mat().to_owned()).collect(),
            ),
            group_cross: interleaved(
                effects.iter().map(|own| own.cross_inverse * rotation.transpose() * scale).collect(),
            ),
            group_covariance: interleaved(effects.iter().map(|own| own.block_inverse * scale).collect()),
        }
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

    /// Adds the inputs of `mixed-fitted.toml`. Groups beyond those of the fit have no effects.
    pub fn with_groups(&self, inputs: Inputs, [g, d]: [usize; 2]) -> Inputs {
        let at = |all: &[f64], i: usize| all.get(i).copied().unwrap_or(0.0);
        let padded = |all: &[f64], width: usize| {
            Array3::from_shape_fn((g, d, width), |(i, a, j)| at(all, (i * d + a) * width + j))
        };
        inputs
            .with("effects", Array2::from_shape_fn((g, d), |(i, a)| at(&self.group_effects, i * d + a)))
            .with("cross", padded(&self.group_cross, self.coefficients.len()))
            .with("blocks", padded(&self.group_covariance, d))
    }

    /// Effect `a` of `d` in a group, and its standard error.
    pub fn effect(&self, group: usize, a: usize, d: usize) -> [f64; 2] {
        let place = group * d + a;
        self.group_effects
            .get(place)
            .map_or([0.0; 2], |&effect| [effect, self.group_covariance[place * d + a].sqrt()])
    }
}
