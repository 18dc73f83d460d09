//! The parameter `predictors` of the ops over a design, which is K.
//!
//! Each predictor has its own coefficients of the design's q columns, one predictor after another. A port with a value for
//! each row has one more dimension before the rows, for the predictors or for the lower triangle of their pairs.

use serde::Deserialize;

use crate::{likelihood::pairs, util::limits::MAX_PREDICTORS};

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub struct Predictors(pub usize);

impl Default for Predictors {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<usize> for Predictors {
    type Error = String;

    fn try_from(count: usize) -> Result<Self, String> {
        let refused = || format!("there can be 1 to {MAX_PREDICTORS} predictors, and not {count}");
        (1..=MAX_PREDICTORS).contains(&count).then_some(Self(count)).ok_or_else(refused)
    }
}

impl Predictors {
    pub fn pairs(self) -> usize {
        pairs(self.0)
    }

    /// The lower triangle, row by row.
    pub fn each_pair(self) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.0).flat_map(|a| (0..=a).map(move |b| (a, b)))
    }

    /// A type in which `K` and `T` stand for the numbers of predictors and of pairs.
    pub fn typed(self, text: &str) -> String {
        text.replace('K', &self.0.to_string()).replace('T', &self.pairs().to_string())
    }
}
