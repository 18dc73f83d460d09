//! A GPU: the thread that owns it, over a thin layer of driver calls.
//!
//! Streams and graphs work on bare addresses. Whoever enqueues work keeps its memory alive, and leaves
//! pinned memory alone, until the stream is idle.

// Unit tests get a device in host memory, whose calls can be made to fail.
#[cfg_attr(test, path = "test_device/mod.rs")]
mod driver;
mod image;
mod thread;

#[cfg(test)]
pub(crate) use driver::{Body, Call, Card, Fault};
pub(crate) use driver::{
    Context, Event, Executable, GraphBuilder, GraphNode, Kernel, Memory, Pinned, Registered, Scope, Stream,
    compile, device_count,
};
pub(crate) use image::Image;
pub(crate) use thread::{Gpu, Owned};

type Result<T> = std::result::Result<T, crate::GpuError>;

/// A GPU's name in reports. A card's second logical device is `cuda:0#2`.
fn name([ordinal, twin]: [usize; 2], model: &str) -> String {
    let twin = if twin == 0 { String::new() } else { format!("#{}", twin + 1) };
    format!("cuda:{ordinal}{twin} ({model})")
}
