//! An async job-graph engine for statistical fits that stay resident on the GPU.
//!
//! ```text
//! table ─ model ─▶ design ─ fit ─▶ inputs ─┐
//! graphs/*.toml or builder ─▶ Graph ─ plan ─▶ Plan ─ engine ─▶ outputs, report, trace
//! ```
//!
//! To fit a GAM, start at [`fit::fit`]. To run graphs from a loop of your own, start at [`Engine`]
//! and [`graph::Graph`]. To add an operation, implement [`graph::Op`]. To see where the time went, start at
//! [`trace::Recorder`].

mod bulk;
pub mod design;
pub mod device;
pub mod engine;
mod error;
pub mod fit;
pub mod graph;
mod limits;
pub mod model;
#[cfg(feature = "files")]
mod npy;
pub mod ops;
pub mod plan;
pub mod ranks;
mod saved;
pub mod table;
pub mod trace;
mod value;
mod whole;
mod window;

/// The version of cudarc whose streams and slices the engine accepts.
pub use cudarc;
pub use device::Precision;
pub use engine::{Engine, GpuMode, Inputs, Outputs, Program, Report, Resident, block_on};
pub use error::{Error, GpuError, Result};
pub use ops::Family;
pub use value::{DType, Element, Status, Value};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
#[cfg_attr(feature = "mpi", doc = include_str!("../docs/mpi.md"))]
struct Manual;
