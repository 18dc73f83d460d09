//! Sums over groups of rows, and the Arrow-Schur solve of the system that they make.

mod arrow;
mod groups;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<groups::sums::Sums>("group-sums")
        .with_op_type::<groups::rows::Predictor>("group-predictor")
        .with_op_type::<groups::rows::Leverage>("group-leverage")
        .with_op("group-split", groups::split::Direction::Split)
        .with_op("group-join", groups::split::Direction::Join)
        .with_op_type::<arrow::forward::Forward>("arrow-forward")
        .with_op("arrow-border", arrow::border::Border)
        .with_op("arrow-border-diagonal", arrow::border::Diagonal)
        .with_op_type::<arrow::border::Row>("arrow-border-row")
        .with_op("arrow-back", arrow::back::Back)
        .with_op("arrow-inverse", arrow::inverse::Inverse)
}
