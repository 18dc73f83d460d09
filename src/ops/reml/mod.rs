//! The search for the smoothing parameters, as ops that each device runs without the host.
//!
//! All that one fit's search knows is in its [`Record`], a row of the buffer `state`. Each op acts on the records that are
//! at its [`Stage`], so none takes a mask, and no fit's search depends on the others of its batch. A run may stop
//! between two trips, and a later one go on from the same records. `graphs/search.toml` puts the ops together.

mod criterion;
mod flags;
mod penalty_log_det;
mod record;
mod round;
mod step;
mod table;
mod trial;

pub use record::{Bounds, Entry, Logged, Point, Record, Runaway, Search, Settings, Slopes, Stage};
pub use round::MAX_ROUNDS;
pub use step::{LONGEST_STEP, MAX_ROUNDING, TAIL};
pub use table::Table;
pub(crate) use trial::factor_entry;

use crate::{
    device::Launch,
    graph::{Library, Shapes},
    ops::support::source,
};

pub(super) fn register(library: Library) -> Library {
    library
        .with_op("reml-flags", flags::Flags)
        .with_op("reml-trial", trial::Trial)
        .with_op("penalty-log-det", penalty_log_det::PenaltyLogDet)
        .with_op_type::<criterion::Criterion>("reml-criterion")
        .with_op("reml-step", step::Step)
        .with_op("round-judge", round::Judge)
        .with_op_type::<round::End>("round-end")
}

/// A launch with a block for each fit, whose first arguments make a `Record` of `record.cuh`. The op uses as much of
/// the record as goes with `p` coefficients and `m` penalties.
fn by_record(
    [name, text, entry]: [&'static str; 3],
    shapes: &Shapes,
    [p, m]: [usize; 2],
    threads: usize,
) -> Launch {
    let [fits, s, k] = shapes.dims(["fits", "s", "k"]);
    assert!(s >= Record::words(k, p, m), "`state` is too short for these sizes");
    source(name, text).launch(entry, [fits, 1, 1], threads).args(["state", "bounds"]).args([s, k, p, m])
}
