//! Fits that go through the graphs together, each in a slot of the `fits` dimension.

use std::sync::Arc;

use faer::MatRef;
use ndarray::{Array1, Array2, Axis, aview1};

use crate::{Element, Inputs, Outputs, Resident, Result};

/// The responses of some fits. Clones share them.
#[derive(Clone)]
pub struct Batch {
    /// The slot of each fit. Any others are masked.
    slots: Vec<usize>,
    pub width: usize,
    y: Option<Resident>,
    weights: Option<Resident>,
    /// Those of a Cox fit, which is alone in its batch.
    pub(super) risk_sets: Inputs,
}

/// One fit's part of the outputs of a run.
pub struct Share {
    pub outputs: Arc<Outputs>,
    slot: usize,
    width: usize,
    /// The outputs that have been [replaced](Self::replace).
    replaced: Vec<(&'static str, Vec<f64>)>,
}

impl Batch {
    /// So many fits, whose responses are in the first of `width` slots.
    pub(super) fn new(count: usize, width: usize, y: Resident, weights: Option<Resident>) -> Self {
        Self { slots: (0..count).collect(), width, y: Some(y), weights, risk_sets: Inputs::new() }
    }

    /// The fits at some places, with the rest masked.
    pub fn only(&self, places: impl IntoIterator<Item = usize>) -> Self {
        Self { slots: places.into_iter().map(|place| self.slots[place]).collect(), ..self.clone() }
    }

    /// Slots for so many fits, for a graph that reads no responses.
    pub fn without_responses(count: usize, width: usize) -> Self {
        Self { slots: (0..count).collect(), width, y: None, weights: None, risk_sets: Inputs::new() }
    }

    /// The number of its fits.
    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    /// The responses.
    pub fn inputs(&self) -> Inputs {
        self.risk_sets
            .clone()
            .with_optional("y", self.y.as_ref())
            .with_optional("weights", self.weights.as_ref())
    }

    /// The mask, unless there is only one slot.
    pub fn mask(&self) -> Option<Array1<u8>> {
        (self.width > 1).then(|| self.stack_among_zeros(self.slots.iter().map(|_| [1])).remove_axis(Axis(1)))
    }

    /// Puts some values of each fit in its slot. Masked slots repeat the first fit's, so that they are sound.
    pub fn stack<T: Element>(&self, values: impl IntoIterator<Item = impl AsRef<[T]>>) -> Array2<T> {
        let mut stacked = self.stack_among_zeros(values);
        let first = stacked.row(self.slots[0]).to_owned();
        (0..self.width)
            .filter(|slot| !self.slots.contains(slot))
            .for_each(|slot| stacked.row_mut(slot).assign(&first));
        stacked
    }

    pub fn stack_among_zeros<T: Element>(
        &self,
        values: impl IntoIterator<Item = impl AsRef<[T]>>,
    ) -> Array2<T> {
        let values = Vec::from_iter(values);
        let mut stacked = Array2::from_elem((self.width, values[0].as_ref().len()), T::zeroed());
        self.slots
            .iter()
            .zip(&values)
            .for_each(|(&slot, row)| stacked.row_mut(slot).assign(&aview1(row.as_ref())));
        stacked
    }

    pub fn shares(&self, outputs: Outputs) -> Vec<Share> {
        let outputs = Arc::new(outputs);
        self.slots
            .iter()
            .map(|&slot| Share { outputs: outputs.clone(), slot, width: self.width, replaced: Vec::new() })
            .collect()
    }
}

impl Share {
    pub fn slice<T: Element>(&self, name: &str) -> Result<&[T]> {
        if let Some((_, values)) = self.replaced.iter().find(|(known, _)| *known == name) {
            return Ok(bytemuck::cast_slice(values));
        }
        let values = self.outputs.slice(name)?;
        let per_fit = values.len() / self.width;
        Ok(&values[self.slot * per_fit..][..per_fit])
    }

    /// Puts a function of an output in its place.
    pub fn replace(&mut self, name: &'static str, change: impl FnOnce(&[f64]) -> Vec<f64>) -> Result<()> {
        let values = change(self.slice(name)?);
        self.replaced.insert(0, (name, values));
        Ok(())
    }

    /// The objective that a Newton loop reached, or NaN if it did not converge.
    pub fn minimum(&self) -> Result<f64> {
        if self.slice::<u8>("converged")?[0] == 0 { Ok(f64::NAN) } else { self.scalar("objective") }
    }

    /// An output with so many columns.
    pub fn matrix(&self, name: &str, columns: usize) -> Result<MatRef<'_, f64>> {
        let values = self.slice(name)?;
        Ok(MatRef::from_row_major_slice(values, values.len() / columns.max(1), columns))
    }

    pub fn scalar(&self, name: &str) -> Result<f64> {
        self.slice(name).map(|values| values[0])
    }

    pub fn square(&self, name: &str) -> Result<MatRef<'_, f64>> {
        let values = self.slice(name)?;
        Ok(MatRef::from_row_major_slice(values, values.len().isqrt(), values.len().isqrt()))
    }
}
