//! What the tests of a finished fit's terms rest on.

mod components;
mod edf;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library.with_op("edf", edf::Edf).with_op("smooth-components", components::SmoothComponents)
}
