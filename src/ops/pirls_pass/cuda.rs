//! Lays out the pass on a GPU. Up to 128 columns, one kernel reads X once. A wider design takes a
//! sweep for the weights and the score, and then a tiled XᵀWX.
//!
//! Either way each block leaves partial sums, which a last kernel adds in a fixed order.

use super::PirlsPass;
use crate::{
    device::{Arg, GpuSpec, Launch},
    graph::{Kernels, Shapes},
    ops::common::{design_source, source, sweep::Sweep},
};

/// The columns that one block can cover: 4 × 4 warps, each with a 32 × 32 block in registers.
const PANEL: usize = 128;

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
    let sums = Sums::new(shapes, blocks, blocks);
    let launch =
        source.launch("fused_pass", [blocks, 1, fits], 32 * warps).shared_bytes(stages * stage(rows));
    let launch =
        launch.args(["x", "y", "weights", "offset", "beta", "active"]).args([sums.grams, sums.vectors]);
    Kernels::new([launch.args([n, pass.weighting as usize]), sums.finish], sums.end)
}

fn wide(pass: &PirlsPass, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let ([fits, n, q], x) = (shapes.dims(["fits", "n", "q"]), shapes.structure("x"));
    let mut sweep = Sweep::new("pirls-pass-rows", include_str!("rows.cu"), x, fits, gpu);
    sweep.source = pass.family.define(sweep.source);

    let stage = |rows: usize| 8 * (2 * rows * (PANEL + 4) + rows);
    let rows = [32, 16].into_iter().find(|&rows| 3 * stage(rows) <= gpu.shared_bytes).unwrap_or(8);
    let panels = q.div_ceil(PANEL);
    let pairs = panels * (panels + 1) / 2;
    // Several waves even out the lighter blocks on the diagonal.
    let splits = (6 * gpu.multiprocessors / (pairs * fits.max(1))).min(n / 1024).max(1);
    let sums = Sums::new(shapes, splits, sweep.blocks);
    let row_weights = Arg::Workspace(sums.end);

    let weigh = sweep.launch("weigh_rows").args(["x", "y", "weights", "offset", "beta", "active"]);
    let weigh = weigh.args([row_weights, sums.vectors]).args([n, pass.weighting as usize]);
    let gram = design_source("pirls-pass-gram", include_str!("gram.cu"), x).define("ROWS", rows);
    let gram = gram.launch("weighted_gram", [pairs, splits, fits], 512).shared_bytes(3 * stage(rows));
    let gram = gram.args(["x", "active"]).args([row_weights, sums.grams]).args([n]);
    Kernels::new([weigh, gram, sums.finish], sums.end + fits * n)
}

/// The partial sums that start the workspace.
struct Sums {
    /// Packed lower triangles.
    grams: Arg,
    /// The score, and then the deviance.
    vectors: Arg,
    end: usize,
    finish: Launch,
}

impl Sums {
    fn new(shapes: &Shapes, gram_parts: usize, vector_parts: usize) -> Self {
        let [fits, q] = shapes.dims(["fits", "q"]);
        let triangle = q * (q + 1) / 2;
        let middle = fits * gram_parts * triangle;
        let (grams, vectors) = (Arg::Workspace(0), Arg::Workspace(middle));
        let grid = [triangle.div_ceil(32) + (q + 1).div_ceil(32), 1, fits];
        let threads = 32 * (gram_parts / 4).clamp(2, 32);
        let finish =
            source("pirls-pass-finish", include_str!("finish.cu")).launch("finish_pass", grid, threads);
        let finish = finish.args([grams, vectors]).args(["active", "deviance", "score", "gram"]);
        let end = middle + fits * vector_parts * (q + 1);
        Self { grams, vectors, end, finish: finish.args([q, gram_parts, vector_parts]) }
    }
}
