//! `fitgraph._native`, which `python/fitgraph` wraps. Its types are in `_native.pyi`.

mod engine;
mod fits;
mod host;
mod tensors;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        engine::{Graph, Program, Trace},
        fits::{Design, Model, Session},
        tensors::Resident,
    };

    /// Runs the command line, and returns its exit code.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| fitgraph::cli::main(arguments))
    }
}
