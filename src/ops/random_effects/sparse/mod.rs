//! Arrow-Schur for a sparse matrix: blocks of columns that do not meet each other, and then a border of k, whose Schur
//! complement is dense. `docs/arrow-schur.md` describes the ports of its [`Pattern`].
//!
//! Each sum has one thread or block to make it, in the order of the pattern.

pub mod factor;
pub mod inverse;
mod pattern;
pub mod solve;
mod view;

pub use pattern::Pattern;
pub use view::{Lower, pieces};

use crate::{device::Launch, graph::Shapes, ops::support::source};

/// A launch whose first arguments make an `Arrow` of `pattern.cuh`, with so many blocks of threads for each fit.
fn launch(entry: &'static str, shapes: &Shapes, [blocks, threads]: [usize; 2]) -> Launch {
    let launch = source("sparse-arrow", include_str!("kernel.cu")).launch(
        entry,
        [blocks, 1, shapes.dims(["fits"])[0]],
        threads,
    );
    view::with_arrow(launch, shapes).args(["active"])
}
