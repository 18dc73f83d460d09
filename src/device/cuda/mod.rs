//! A GPU, through a thin layer over the CUDA driver. All of the crate's `unsafe` is in this folder.
//!
//! Streams and graphs work on bare addresses. Whoever enqueues work keeps its memory alive, and leaves
//! pinned memory alone, until the stream is idle.

mod context;
mod graph;
mod memory;
mod nvrtc;
mod routines;
mod stream;
mod thread;

pub(crate) use context::{Context, Kernel, device_count};
use cudarc::driver::DriverError;
pub(crate) use graph::{Executable, GraphBuilder, GraphNode, Scope};
pub(crate) use memory::{Memory, Pinned, Registered};
pub(crate) use nvrtc::{Image, compile};
pub(crate) use stream::{Event, Stream};
pub(crate) use thread::{Gpu, Owned};

use crate::GpuError;

type Result<T> = std::result::Result<T, GpuError>;

/// As in reports. A card's second logical device is `cuda:0#2`.
fn name([ordinal, twin]: [usize; 2], model: &str) -> String {
    let twin = if twin == 0 { String::new() } else { format!("#{}", twin + 1) };
    format!("cuda:{ordinal}{twin} ({model})")
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map(|text| text.to_string_lossy().into_owned());
    text.unwrap_or_else(|_| format!("{:?}", error.0))
}

fn fault(doing: &str) -> impl Fn(DriverError) -> GpuError {
    move |error| GpuError::Fault { doing: doing.into(), cause: describe(error) }
}
