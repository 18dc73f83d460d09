//! Random effects over rows that are sorted by group. Group i has the rows from `starts[i]` to `starts[i + 1]`,
//! and its d effects multiply the columns of `z` there, of which each predictor has its own.
//!
//! A group is never split between tasks, so its sums need no atomics and no second stage.

pub mod rows;
pub mod split;
pub mod sums;

use std::ops::Range;

use crate::{
    design::Structure,
    device::{GpuSpec, Launch},
    graph::{CpuCall, Shapes, Signature},
    ops::support::{NULL, Predictors, THREADS, source, with_design},
};

fn grouped(predictors: Predictors) -> Signature {
    Signature::new()
        .reads("z", &predictors.typed("f64[n, K?, d]"))
        .reads_starts("starts", "i64[g + 1]")
        .reads("active", "u8[fits]?")
        .checks(
            "starts",
            "bad_start",
            "at least the one before, from 0 at the first to the number of rows at the last",
        )
}

#[derive(Clone, Copy)]
struct Starts<'a>(&'a [i64]);

impl<'a> Starts<'a> {
    /// Reads the port `starts`, and refuses it if it is malformed.
    fn checked(call: &mut CpuCall<'a>) -> Option<Self> {
        let [n, g] = call.dims(["n", "g"]).map(|size| size as i64);
        let starts = call.read::<i64>("starts");
        let bad = starts.iter().enumerate().position(|(i, &start)| {
            start > n
                || if i == 0 { start != 0 } else { start < starts[i - 1] }
                || (i as i64 == g && start != n)
        });
        call.refuse("bad_start", bad);
        bad.is_none().then_some(Self(starts))
    }

    /// The group of each of some rows.
    fn of(self, rows: Range<usize>) -> impl Iterator<Item = usize> + use<'a> {
        let mut group = self.0.partition_point(|&start| start <= rows.start as i64).saturating_sub(1);
        rows.map(move |row| {
            while self.0[group + 1] <= row as i64 {
                group += 1;
            }
            group
        })
    }
}

/// The design, which may be left out.
fn structure(shapes: &Shapes) -> Structure {
    if shapes.has("x") { shapes.structure("x").clone() } else { Structure::dense(shapes.dims(["n"])[0], 0) }
}

/// The tiles of the kernels. One of about 32 KB lets six blocks share a multiprocessor, and hide each other's waits.
struct Tiles<'a> {
    shapes: &'a Shapes,
    rows: usize,
    panel: usize,
    /// The blocks that fill the GPU, for each fit.
    blocks: usize,
}

impl<'a> Tiles<'a> {
    fn new(shapes: &'a Shapes, gpu: &GpuSpec) -> Self {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let panel = structure(shapes).columns().clamp(1, THREADS).next_multiple_of(16);
        let rows = 1 << (4096 / panel).ilog2();
        let blocks = (6 * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(rows)).max(1);
        Self { shapes, rows, panel, blocks }
    }

    /// A launch with the arguments `GROUPS`.
    fn launch(&self, entry: &'static str, grid: [usize; 3], predictors: Predictors) -> Launch {
        let Self { shapes, rows, panel, .. } = *self;
        let launch = source("groups", include_str!("kernel.cu")).launch(entry, grid, THREADS);
        let (x, bytes) = if shapes.has("x") { ("x".into(), 8 * rows * (panel + 4)) } else { (NULL, 0) };
        let launch = with_design(launch, x, &structure(shapes)).args([rows, panel]).shared_bytes(bytes);
        launch.args(["starts", "bad_start", "z", "active"]).args(shapes.dims(["g", "d"])).args([predictors.0])
    }
}
