//! Sums over groups of rows, integrals over their effects, and the Arrow-Schur solves of the systems that they make.

mod arrow;
mod groups;
mod levels;
mod quadrature;
mod sparse;

pub(crate) use quadrature::{MAX_EFFECTS, Moments};
pub use sparse::Pattern;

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
        .with_op("sparse-forward", sparse::factor::Forward)
        .with_op("sparse-border", sparse::factor::Border)
        .with_op("sparse-reduce", sparse::solve::Reduce)
        .with_op("sparse-back", sparse::solve::Back)
        .with_op("sparse-inverse", sparse::inverse::Inverse)
        .with_op("level-predictor", levels::rows::Predictor)
        .with_op_type::<levels::rows::Leverage>("level-leverage")
        .with_op_type::<levels::sums::Sums>("level-sums")
        .with_op_type::<levels::slopes::Slopes>("level-slopes")
        .with_op_factory("group-quadrature", quadrature::Quadrature::new)
}
