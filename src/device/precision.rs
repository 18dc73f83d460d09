//! How precise the sums are that only steer a step.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Whether a Hessian that only steers a step may be summed in less than float64. Results are float64 in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// All sums are float64.
    #[default]
    Double,
    /// Some sums are float32, or TF32 on a GPU's tensor cores.
    Mixed,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Double, Self::Mixed].into_iter().find(|precision| precision.to_string() == text);
        known.ok_or_else(|| Error::input(text, "is not a precision: use double or mixed"))
    }
}
