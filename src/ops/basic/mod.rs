//! The glue between other ops.

pub mod combine;
mod elements;
mod expand;
mod fill;
mod map;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<fill::Fill>("fill")
        .with_op("copy", fill::Duplicate)
        .with_op_type::<map::Map>("map")
        .with_op_type::<elements::Gather>("gather")
        .with_op("slice", elements::Slice)
        .with_op("concatenate", elements::Concatenate)
        .with_op("expand-design", expand::Expand)
}
