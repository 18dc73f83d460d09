//! An async job-graph engine for statistical fits that stay resident on the GPU.
//!
//! ```text
//! table ─ model ─▶ design ─ fit ─▶ inputs ─┐
//! graphs/*.toml or builder ─▶ Graph ─ plan ─▶ Plan ─ engine ─▶ outputs, report, trace
//! ```
//!
//! To fit a GAM, start at [`fit::fit`]. To run graphs from a loop of your own, start at [`Engine`]
//! and [`graph::Graph`]. To add an operation, implement [`graph::Op`], and to add a family,
//! [`likelihood::Likelihood`]. To see where the time went, start at
//! [`trace::Recorder`].

// The command line names the library as any other program does.
#[cfg(feature = "cli")]
extern crate self as fitgraph;

mod cells;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod design;
pub mod device;
pub mod engine;
mod error;
mod expression;
pub mod fit;
mod fitted;
pub mod graph;
mod inference;
pub mod likelihood;
mod linalg;
mod message;
pub mod model;
pub mod ops;
pub mod plan;
pub mod ranks;
mod stats;
mod status;
pub mod table;
pub mod trace;
mod util;
mod value;

/// The version of cudarc whose streams and slices the engine accepts.
pub use cudarc;
pub use device::Precision;
pub use engine::{Engine, GpuMode, Input, Inputs, Outputs, Program, Report, Resident, block_on};
pub use error::{Error, GpuError, Result};
pub use likelihood::Family;
pub use message::{Concern, Message, Remedy, Setting, Warning};
pub use status::Status;
pub use value::{DType, Element, Value};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/likelihoods.md")]
#[cfg_attr(feature = "mpi", doc = include_str!("../docs/mpi.md"))]
struct Manual;
