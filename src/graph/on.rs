//! Where a step is pinned.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a step's nodes must run. A file has `on = 1` or `on = "cpu"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub enum On {
    /// The engine's [device](crate::engine::Builder::devices) at this position, from 0.
    Device(usize),
    /// The host.
    Cpu,
}

impl From<usize> for On {
    fn from(position: usize) -> Self {
        Self::Device(position)
    }
}

impl TryFrom<toml::Value> for On {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let position = value.as_integer().and_then(|position| position.try_into().ok());
        let on = position.map(Self::Device).or((value.as_str() == Some("cpu")).then_some(Self::Cpu));
        on.ok_or_else(|| format!("`on` is {value}, and must be \"cpu\" or a device's position, from 0"))
    }
}

impl From<On> for toml::Value {
    fn from(on: On) -> Self {
        match on {
            On::Device(position) => position.try_into().unwrap_or(i64::MAX).into(),
            On::Cpu => "cpu".into(),
        }
    }
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(position) => write!(f, "device {position}"),
            Self::Cpu => f.write_str("the CPU"),
        }
    }
}
