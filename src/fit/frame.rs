//! The working coefficients of a model, with the matrices that lead from them. None of it depends on the response.

use faer::Mat;
use ndarray::Array1;

use super::{
    basis::Basis,
    products::{array, times},
};
use crate::{Inputs, Resident, model::Parts};

pub(super) struct Frame {
    pub basis: Basis,
    /// To the design's columns.
    pub map: Mat<f64>,
    /// To the model's coefficients, with its columns no longer centred.
    pub to_model: Mat<f64>,
    /// The map, the roots and their owners.
    resident: [Resident; 3],
}

impl Frame {
    pub fn new(parts: &Parts, basis: Basis) -> Self {
        let (map, mut to_model) =
            (times(parts.map.as_ref(), basis.rotation.as_ref()), basis.rotation.clone());
        for &(column, centre) in &parts.centres {
            (0..to_model.ncols()).for_each(|j| to_model[(0, j)] -= centre * basis.rotation[(column, j)]);
        }
        let owners = Array1::from_iter(basis.owners.iter().map(|&j| j as i64));
        let resident =
            [Resident::new(array(&map)), Resident::new(array(&basis.roots)), Resident::new(owners)];
        Self { basis, map, to_model, resident }
    }

    pub fn with_map(&self, inputs: Inputs) -> Inputs {
        inputs.with("map", &self.resident[0])
    }

    /// Adds the map and the penalties.
    pub fn with_all(&self, inputs: Inputs) -> Inputs {
        self.with_map(inputs).with("roots", &self.resident[1]).with("owner", &self.resident[2])
    }
}
