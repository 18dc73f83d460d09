//! What the Cox model needs beyond scans and sums over lists.

mod ties;

use crate::graph::Library;

pub(super) fn register(library: Library) -> Library {
    library.with_op("cox-ties", ties::Ties)
}
