//! Real numbers that may be NaN or infinite, for `#[serde(with)]`. JSON has no such numbers, so they go as text.

use indexmap::IndexMap;
use ndarray::Array2;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub fn serialize<T: Reals, S: Serializer>(reals: &T, serializer: S) -> Result<S::Ok, S::Error> {
    reals.to_wire().serialize(serializer)
}

pub fn deserialize<'de, T: Reals, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::from_wire(T::Wire::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("it is no real array"))
}

/// A number, or a collection of them.
pub trait Reals: Sized {
    type Wire: Serialize + for<'de> Deserialize<'de>;
    fn to_wire(&self) -> Self::Wire;
    fn from_wire(wire: Self::Wire) -> Option<Self>;
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Real {
    Finite(f64),
    Text(String),
}

impl Reals for f64 {
    type Wire = Real;

    fn to_wire(&self) -> Real {
        if self.is_finite() { Real::Finite(*self) } else { Real::Text(self.to_string()) }
    }

    fn from_wire(wire: Real) -> Option<Self> {
        match wire {
            Real::Finite(number) => Some(number),
            Real::Text(text) => text.parse().ok(),
        }
    }
}

impl<T: Reals> Reals for Vec<T> {
    type Wire = Vec<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Option<Self> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Reals> Reals for IndexMap<String, T> {
    type Wire = IndexMap<String, T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.iter().map(|(key, value)| (key.clone(), value.to_wire())).collect()
    }

    fn from_wire(wire: Self::Wire) -> Option<Self> {
        wire.into_iter().map(|(key, value)| Some((key, T::from_wire(value)?))).collect()
    }
}

/// A square matrix, as a list of its rows.
impl Reals for Array2<f64> {
    type Wire = Vec<Vec<Real>>;

    fn to_wire(&self) -> Self::Wire {
        self.rows().into_iter().map(|row| row.to_vec().to_wire()).collect()
    }

    fn from_wire(wire: Self::Wire) -> Option<Self> {
        let rows = Vec::<Vec<f64>>::from_wire(wire)?;
        Self::from_shape_vec((rows.len(), rows.len()), rows.concat()).ok()
    }
}
