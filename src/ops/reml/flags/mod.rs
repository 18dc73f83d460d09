//! The flags that steer the regions of a search, from each fit's stage.

use super::{Search, Stage, record::searches};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, source},
};

/// A run pauses, with no flag `expanding` or `stepping` set, once its loop has made `pause[0]` trips, or after any trip
/// that leaves no more than `pause[1]` fits going. `trips` counts the calls.
pub struct Flags;

const FLAGS: [&str; 4] = ["expanding", "sloping", "stepping", "standing"];

fn flags(search: &Search) -> [bool; 4] {
    [
        matches!(search.stage, Stage::Expanding | Stage::Closing) && !search.waits,
        search.stage == Stage::Expanding && search.wants_slope(),
        search.is_stepping(),
        search.stage == Stage::Ended && search.stands(),
    ]
}

impl Op for Flags {
    fn signature(&self) -> Signature {
        let signature = Signature::new()
            .reads("state", "i64[fits, s]")
            .reads("pause", "i64[2]?")
            .updates("trips", "i64?");
        FLAGS.into_iter().fold(signature, |signature, flag| signature.writes(flag, "u8[fits]?"))
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let all = searches(&call).map(flags);
        let going = all.clone().filter(|[expanding, _, stepping, _]| expanding | stepping).count() as i64;
        let mut is_paused = false;
        if let (Some(&[max_trips, few]), true) = (call.optional::<i64>("pause"), call.has("trips")) {
            let trips = &mut call.write::<i64>("trips")[0];
            is_paused = *trips > 0 && (*trips >= max_trips || going <= few);
            *trips += 1;
        }
        for (i, port) in FLAGS.into_iter().enumerate() {
            if call.has(port) {
                let is_allowed = !is_paused || port == "standing";
                let pairs = call.write::<u8>(port).iter_mut().zip(all.clone());
                pairs.for_each(|(flag, flags)| *flag = (flags[i] && is_allowed).into());
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, s] = shapes.dims(["fits", "s"]);
        assert!(s >= Search::WORDS, "`state` is too short for a record");
        let threads = fits.next_multiple_of(32).clamp(32, THREADS);
        let launch = source("reml-flags", include_str!("kernel.cu")).launch("set_flags", [1, 1, 1], threads);
        Some(launch.args(["state", "pause", "trips"]).args(FLAGS).args([fits, s]).into())
    }
}
