//! One column, of either kind.

use std::iter::zip;

use rayon::prelude::*;

use super::Labels;
use crate::util::parallel::GRAIN;

#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    Labels(Labels),
}

impl Column {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Numbers(values) => values.len(),
            Self::Labels(labels) => labels.codes.len(),
        }
    }

    pub fn is_missing(&self, row: usize) -> bool {
        match self {
            Self::Numbers(values) => values[row].is_nan(),
            Self::Labels(labels) => labels.codes[row].is_none(),
        }
    }

    /// Clears the flag of each row that it lacks.
    pub fn clear_missing(&self, flags: &mut [bool]) {
        flags.par_chunks_mut(GRAIN).enumerate().for_each(|(run, flags)| match self {
            Self::Numbers(values) => {
                zip(flags, &values[run * GRAIN..]).for_each(|(flag, value)| *flag &= !value.is_nan())
            }
            Self::Labels(labels) => {
                zip(flags, &labels.codes[run * GRAIN..]).for_each(|(flag, code)| *flag &= code.is_some())
            }
        });
    }

    pub(super) fn make_missing(&mut self, rows: &[usize]) {
        match self {
            Self::Numbers(values) => rows.iter().for_each(|&row| values[row] = f64::NAN),
            Self::Labels(labels) => labels.make_missing(rows),
        }
    }

    /// Whether it has labels that are not all numbers, truth values or dates.
    pub fn lacks_numbers(&self) -> bool {
        matches!(self, Self::Labels(labels) if labels.numbers().is_none())
    }

    /// Whether it has a value in any of this rank's rows.
    pub fn has_values(&self) -> bool {
        (0..self.len()).any(|row| !self.is_missing(row))
    }
}
