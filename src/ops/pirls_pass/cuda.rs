//! Lays out the pass on a GPU. Up to 128 columns, one kernel reads X once. A wider design takes a
//! sweep for the weights and the score, and then a tiled XᵀWX. Many fits take the same two halves together.
//!
//! Each block leaves partial sums, which a last kernel adds in a fixed order.

use super::PirlsPass;
use crate::{
    device::GpuSpec,
    graph::{Kernels, Shapes},
    ops::common::{
        NULL, Scratch, THREADS, design_source,
        gram::{Cross, PANEL, Sums},
        lockstep::{Jobs, Lockstep, Purpose},
        sweep::Sweep,
    },
};

const RESULTS: [&str; 3] = ["deviance", "score", "gram"];

pub fn kernels(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let ([q], mut scratch) = (shapes.dims(["q"]), Scratch::default());
    match Lockstep::new(shapes, gpu, &mut scratch) {
        Some(lockstep) => together(pass, shapes, &lockstep, scratch),
        None if q <= PANEL => fused(pass, shapes, gpu),
        None => wide(pass, shapes, gpu),
    }
}

fn together(pass: &PirlsPass, shapes: &Shapes, lockstep: &Lockstep, mut scratch: Scratch) -> Kernels {
    let ([fits, n, q], parts) = (shapes.dims(["fits", "n", "q"]), lockstep.sweep_blocks());
    let jobs = Jobs::new(lockstep, Purpose::Gram, &mut scratch);
    let [row_weights, partials] = [n, jobs.partials()].map(|count| lockstep.take(&mut scratch, count));
    let vectors = scratch.take(fits * parts * (q + 1));

    let rows = lockstep.sweep_source("pirls-pass-lockstep-rows", include_str!("lockstep_rows.cu"));
    let weigh = lockstep.sweep(&pass.family.define(rows), "weigh_rows");
    let weigh = weigh.args(["y", "weights", "shape", "offset", "beta"]).args([row_weights, vectors]);
    let gram = jobs.source("pirls-pass-lockstep-gram", include_str!("lockstep_gram.cu"));
    let scores = gram.launch("finish_scores", [(q + 1).div_ceil(32), 1, fits], THREADS);
    scratch.kernels([
        lockstep.enrol(),
        weigh.args([pass.weighting as usize]),
        scores.args([vectors]).args(["active", "deviance", "score"]).args([parts]),
        jobs.sort(),
        jobs.launch(&gram, "sum_products", jobs.tasks()).args([row_weights, partials]),
        jobs.by_column(&gram, "finish_grams")
            .args([partials, "gram".into()])
            .args([jobs.chunks(), jobs.tasks()]),
    ])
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
