//! The ops over [cubic cells](crate::cells): their moments, and the marginal-slope model for a loop of one's own.

mod model;
mod moments;
mod rows;

use super::support::source;
use crate::{cells, device::Source, graph::Library};

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<moments::Moments>("cubic-cell-moments")
        .with_op("marginal-slope-rows", rows::Rows)
        .with_op("marginal-slope-split", model::Split)
        .with_op("marginal-slope-sums", model::Sums)
}

fn cell_source(name: &'static str, text: &'static str) -> Source {
    source(name, text).with_header("cells.cuh", cells::cuda())
}
