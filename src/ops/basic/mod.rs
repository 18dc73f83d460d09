//! The glue between other ops.

pub mod combine;
mod elements;
mod expand;
mod fill;
mod map;
mod scan;
mod segments;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library
        .with_op_type::<fill::Fill>("fill")
        .with_op("copy", fill::Duplicate)
        .with_op_type::<map::Map>("map")
        .with_op_type::<elements::Gather>("gather")
        .with_op("slice", elements::Slice)
        .with_op("concatenate", elements::Concatenate)
        .with_op_type::<scan::Scan>("scan")
        .with_op_type::<segments::Sums>("segment-sums")
        .with_op("segment-rows", segments::Rows)
        .with_op("segment-dots", segments::Dots)
        .with_op("expand-design", expand::Expand)
}
