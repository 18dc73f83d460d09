//! Fits that go through the graphs together, each in a slot of the `fits` dimension.

use std::sync::Arc;

use faer::MatRef;
use ndarray::{Array1, Array2, ArrayView1};
use rayon::prelude::*;

use super::runner::Runner;
use crate::{Element, Inputs, Outputs, Resident, Result, model::Subject};

/// Clones share the resident responses.
#[derive(Clone)]
pub(super) struct Batch {
    pub subjects: Vec<Subject>,
    /// That of each subject. Any others are masked.
    slots: Vec<usize>,
    pub width: usize,
    rows: usize,
    y: Resident,
    weights: Option<Resident>,
}

/// One fit's part of the outputs of a run.
pub(super) struct Share {
    pub all: Arc<Outputs>,
    slot: usize,
    width: usize,
}

impl Batch {
    pub async fn new(runner: &Runner, subjects: Vec<Subject>) -> Result<Self> {
        let (width, rows) = (width_for(runner, subjects.len()), runner.model.0.design.rows());
        let gather = move || {
            let each = |write: fn(&Subject, &mut [f64])| {
                let mut all = vec![0.0; width * rows];
                all.par_chunks_mut(rows.max(1)).zip(&subjects).for_each(|(row, subject)| write(subject, row));
                Resident::new(Array2::from_shape_vec((width, rows), all).expect("it has that many elements"))
            };
            let weights = subjects.iter().any(Subject::has_weights).then(|| each(Subject::write_weights));
            let (y, slots) = (each(Subject::write_y), (0..subjects.len()).collect());
            Ok(Self { subjects, slots, width, rows, y, weights })
        };
        runner.engine.compute_as("gather the responses", gather).await
    }

    /// One of no fits, that is only good for its shapes.
    pub fn stand_in(width: usize, rows: usize) -> Self {
        let zeros = || Resident::new(Array2::<f64>::zeros((width, rows)));
        Self { subjects: Vec::new(), slots: Vec::new(), width, rows, y: zeros(), weights: Some(zeros()) }
    }

    /// Some of the fits, by their places in `subjects`, with the rest masked.
    pub fn only(&self, places: impl IntoIterator<Item = usize>) -> Self {
        let (subjects, slots) = places.into_iter().map(|i| (self.subjects[i].clone(), self.slots[i])).unzip();
        Self { subjects, slots, y: self.y.clone(), weights: self.weights.clone(), ..*self }
    }

    /// The same fits, in fewer slots if most are masked.
    pub async fn compacted(self, runner: &Runner) -> Result<Self> {
        if width_for(runner, self.subjects.len()) < self.width {
            Self::new(runner, self.subjects).await
        } else {
            Ok(self)
        }
    }

    pub fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    pub fn bytes(&self) -> usize {
        size_of::<f64>() * self.width * self.rows * (1 + usize::from(self.has_weights()))
    }

    /// Adds the inputs that have a value for each row, and the mask.
    pub fn with_rows(&self, runner: &Runner, inputs: Inputs) -> Inputs {
        let inputs = runner.with_design(inputs).with("y", &self.y);
        inputs
            .with_optional("weights", self.weights.as_ref())
            .with_optional("active", (self.width > 1).then(|| self.mask()))
    }

    pub fn mask(&self) -> Array1<u8> {
        Array1::from_shape_fn(self.width, |slot| u8::from(self.slots.contains(&slot)))
    }

    /// Puts some values of each fit in its slot. Masked slots repeat the first fit's, so that they are sound.
    pub fn stack<'a>(&self, values: impl IntoIterator<Item = &'a [f64]>) -> Array2<f64> {
        let values = Vec::from_iter(values.into_iter().map(ArrayView1::from));
        let mut all = Array2::from_shape_fn((self.width, values[0].len()), |(_, j)| values[0][j]);
        self.slots.iter().zip(&values).for_each(|(&slot, own)| all.row_mut(slot).assign(own));
        all
    }

    pub fn shares(&self, outputs: Outputs) -> Vec<Share> {
        let all = Arc::new(outputs);
        self.slots.iter().map(|&slot| Share { all: all.clone(), slot, width: self.width }).collect()
    }
}

/// Each width has programs of its own, so there are few.
fn width_for(runner: &Runner, fits: usize) -> usize {
    let narrower = std::iter::successors(Some(runner.width), |&width| (width > 1).then(|| width.div_ceil(4)));
    narrower.take_while(|&width| width >= fits).last().unwrap_or(fits)
}

impl Share {
    pub fn slice<T: Element>(&self, name: &str) -> Result<&[T]> {
        let all = self.all.slice(name)?;
        let each = all.len() / self.width;
        Ok(&all[self.slot * each..][..each])
    }

    pub fn square(&self, name: &str) -> Result<MatRef<'_, f64>> {
        let values = self.slice(name)?;
        Ok(MatRef::from_row_major_slice(values, values.len().isqrt(), values.len().isqrt()))
    }
}
