//! What an engine promises about the GPU.

use std::str::FromStr;

use crate::{Error, Result};

/// Whether work runs on a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GpuMode {
    /// Each program goes where it is estimated to finish first, and its report gives the reason.
    #[default]
    Auto,
    /// Every node runs on a GPU. Whatever prevents that is an [`Error::Gpu`].
    Required,
    /// The CUDA driver is never loaded.
    Off,
}

impl FromStr for GpuMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "required" | "force" => Ok(Self::Required),
            "off" => Ok(Self::Off),
            _ => Err(Error::input(text, "is not a GPU mode: use auto, required or off")),
        }
    }
}
