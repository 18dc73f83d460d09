//! Lays out the pass on a GPU. Up to 128 columns, one kernel reads X once. A wider design takes a
//! sweep for the weights and the score, and then a tiled XᵀWX.
//!
//! Either way each block leaves partial sums, which a last kernel adds in a fixed order.

use super::PirlsPass;
use crate::{
    device::GpuSpec,
    graph::{Kernels, Shapes},
    ops::common::{
        NULL, Scratch, design_source,
        gram::{Cross, PANEL, Sums},
        sweep::Sweep,
    },
};

const RESULTS: [&str; 3] = ["deviance", "score", "gram"];

pub fn kernels(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [q] = shapes.dims(["q"]);
    if q <= PANEL { fused(pass, shapes, gpu) } else { wide(pass, shapes, gpu) }
}

fn fused(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
    let side = q.div_ceil(32).max(1);
    // The link's latency is the same for a tile of any height, so tiles are as tall as will fit, and
    // where there is room two blocks hide each other's. `teams` of warps split a tile's rows, but few,
    // since they compete with the link for the float64 pipe.
    let (mut rows, teams) = (128, [4, 1, 1, 1][side - 1]);
    let warps = 4 + teams * side * (side + 1) / 2;
    let together = if side <= 2 && gpu.shared_bytes > 160 << 10 { 2 } else { 1 };
    // The kernel also has up to 5 KB of static shared memory.
    let room = gpu.shared_bytes / together - (5 << 10);
    let stage = |rows: usize| 8 * rows * (32 * side + 4);
    while 3 * stage(rows) > room {
        rows /= 2;
    }
    let stages = (room / stage(rows)).min(5);

    let blocks = (together * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(rows)).max(1);
    let source = design_source("pirls-pass", include_str!("fused.cu"), shapes.structure("x"));
    let source = pass.family.define(source).define("SIDE", side).define("ROWS", rows).define("TEAMS", teams);
    let source = source.define("STAGES", stages).define("TOGETHER", together);
    let mut scratch = Scratch::default();
    let sums = Sums::new(&mut scratch, [fits, q], blocks, blocks);
    let launch =
        source.launch("fused_pass", [blocks, 1, fits], 32 * warps).shared_bytes(stages * stage(rows));
    let launch = launch
        .args(["x", "y", "weights", "shape", "offset", "beta", "active"])
        .args([sums.grams, sums.vectors]);
    scratch.kernels([
        launch.args([n, pass.weighting as usize]),
        sums.finish("active".into(), RESULTS.map(Into::into)),
    ])
}

fn wide(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let ([fits, n, q], x) = (shapes.dims(["fits", "n", "q"]), shapes.structure("x"));
    let mut sweep = Sweep::new("pirls-pass-rows", include_str!("rows.cu"), x, fits, gpu);
    sweep.source = pass.family.define(sweep.source);

    let (mut scratch, gram) = (Scratch::default(), Cross::gram(x, fits, true, gpu));
    let (sums, row_weights) =
        (Sums::new(&mut scratch, [fits, q], gram.parts, sweep.blocks), scratch.take(fits * n));

    let weigh = sweep.launch("weigh_rows").args(["x", "y", "weights", "shape", "offset", "beta", "active"]);
    let weigh = weigh.args([row_weights, sums.vectors]).args([n, pass.weighting as usize]);
    let gram = gram.launch(["x".into(), NULL], [row_weights, NULL, NULL], ["active".into(), sums.grams], 0);
    scratch.kernels([weigh, gram, sums.finish("active".into(), RESULTS.map(Into::into))])
}
