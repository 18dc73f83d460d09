//! One column, of either kind.

use super::Labels;
use crate::util::parallel;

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

    /// Whether it has a value in any of this rank's rows.
    pub fn has_values(&self) -> bool {
        (0..self.len()).any(|row| !self.is_missing(row))
    }

    /// Whether it lacks a value in any of this rank's rows.
    pub fn has_gaps(&self) -> bool {
        match self {
            Self::Numbers(values) => parallel::position(values, |value| value.is_nan()).is_some(),
            Self::Labels(labels) => parallel::position(&labels.codes, Option::is_none).is_some(),
        }
    }
}
