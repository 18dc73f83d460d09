//! The steps of Newton's method, in the coefficients, and the traces that the criterion needs. None reads a row.

mod penalty;
mod quadratic_pass;
mod reml_traces;
mod ridge;
mod search;

pub use penalty::HELD;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op("ridge-reset", ridge::Reset)
        .with_op_type::<ridge::Escalate>("ridge-escalate")
        .with_op("quadratic-pass", quadratic_pass::QuadraticPass)
        .with_op("scale-roots", penalty::ScaleRoots)
        .with_op("hold-columns", penalty::HoldColumns)
        .with_op("penalise", penalty::Penalise)
        .with_op("search-begin", search::Begin)
        .with_op("search-try", search::Try)
        .with_op_type::<search::Judge>("search-judge")
        .with_op_type::<search::NewtonTest>("newton-test")
        .with_op("reml-traces", reml_traces::RemlTraces)
}
