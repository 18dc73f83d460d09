//! Fits that go through the graphs together, each in a slot of the `fits` dimension.

use std::sync::Arc;

use faer::MatRef;
use ndarray::{Array1, Array2, ArrayView1};
use rayon::prelude::*;

use crate::{Element, Engine, Inputs, Outputs, Resident, Result, model::Outcome};

/// The responses of some fits. Clones share them.
#[derive(Clone)]
pub struct Batch {
    /// The slot of each fit. Any others are masked.
    slots: Vec<usize>,
    pub width: usize,
    y: Resident,
    weights: Option<Resident>,
}

/// One fit's part of the outputs of a run.
pub struct Share {
    pub outputs: Arc<Outputs>,
    slot: usize,
    width: usize,
}

impl Batch {
    /// Gathers the responses into at most `widest` slots.
    pub async fn new(engine: &Engine, outcomes: &[Outcome], widest: usize) -> Result<Self> {
        let width = Self::width_for(outcomes.len(), widest);
        let outcomes = outcomes.to_vec();
        let gather = move || {
            let rows = outcomes[0].terms().design.rows();
            let stack = |write: fn(&Outcome, &mut [f64])| {
                let mut flat = vec![0.0; width * rows];
                flat.par_chunks_mut(rows.max(1))
                    .zip(&outcomes)
                    .for_each(|(row, outcome)| write(outcome, row));
                Resident::new(Array2::from_shape_vec((width, rows), flat).expect("it has that many elements"))
            };
            let weights = outcomes.iter().any(Outcome::has_weights).then(|| stack(Outcome::write_weights));
            Ok(Self { slots: (0..outcomes.len()).collect(), width, y: stack(Outcome::write_y), weights })
        };
        engine.compute_as("gather the responses", gather).await
    }

    /// The width of a batch of so many fits. Each width has programs of its own, so there are few widths.
    pub fn width_for(fits: usize, widest: usize) -> usize {
        let narrower = std::iter::successors(Some(widest), |&width| (width > 1).then(|| width.div_ceil(4)));
        narrower.take_while(|&width| width >= fits).last().unwrap_or(fits)
    }

    /// The fits at some places, with the rest masked.
    pub fn only(&self, places: impl IntoIterator<Item = usize>) -> Self {
        Self { slots: places.into_iter().map(|place| self.slots[place]).collect(), ..self.clone() }
    }

    pub fn slot(&self, place: usize) -> usize {
        self.slots[place]
    }

    pub fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    /// The responses, and the mask.
    pub fn inputs(&self) -> Inputs {
        Inputs::new()
            .with("y", &self.y)
            .with_optional("weights", self.weights.as_ref())
            .with_optional("active", (self.width > 1).then(|| self.mask()))
    }

    pub fn mask(&self) -> Array1<u8> {
        Array1::from_shape_fn(self.width, |slot| u8::from(self.slots.contains(&slot)))
    }

    /// Puts some values of each fit in its slot. Masked slots repeat the first fit's, so that they are sound.
    pub fn stack<'a>(&self, values: impl IntoIterator<Item = &'a [f64]>) -> Array2<f64> {
        let values = Vec::from_iter(values.into_iter().map(ArrayView1::from));
        let mut stacked = Array2::from_shape_fn((self.width, values[0].len()), |(_, j)| values[0][j]);
        self.slots.iter().zip(&values).for_each(|(&slot, row)| stacked.row_mut(slot).assign(row));
        stacked
    }

    pub fn shares(&self, outputs: Outputs) -> Vec<Share> {
        let outputs = Arc::new(outputs);
        self.slots.iter().map(|&slot| Share { outputs: outputs.clone(), slot, width: self.width }).collect()
    }
}

impl Share {
    pub fn slice<T: Element>(&self, name: &str) -> Result<&[T]> {
        let values = self.outputs.slice(name)?;
        let per_fit = values.len() / self.width;
        Ok(&values[self.slot * per_fit..][..per_fit])
    }

    pub fn scalar(&self, name: &str) -> Result<f64> {
        self.slice(name).map(|values| values[0])
    }

    pub fn square(&self, name: &str) -> Result<MatRef<'_, f64>> {
        let values = self.slice(name)?;
        Ok(MatRef::from_row_major_slice(values, values.len().isqrt(), values.len().isqrt()))
    }
}
