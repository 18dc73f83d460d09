//! Lays out the sparse products on a GPU.

use super::Sparse;
use crate::{
    device::GpuSpec,
    graph::{Kernels, Shapes},
    ops::support::{NULL, Scratch, THREADS, source},
};

/// The 64-bit words of a fixed-point sum.
const LIMBS: usize = 4;

/// The longest vector that is worth each block's while to copy.
const SHORT: usize = 1280;

pub fn kernels(op: Sparse, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, n, p, entries] = shapes.dims(["fits", "n", "p", "entries"]);
    let [vector, result] = op.ports();
    let source = source("sparse", include_str!("kernel.cu")).define("SHORT", (p <= SHORT).into());
    let over_matrix = |entry, blocks| {
        let launch = source.launch(entry, [blocks, 1, fits], THREADS);
        let launch = launch.args(["offsets", "columns", "values", "bad_offset", "bad_column"]);
        launch.args([n, p, entries]).args(["active", vector])
    };
    if op == Sparse::Product {
        // A block's rows then have about one run of entries between them.
        let lanes = (entries / n.max(1)).div_ceil(8).next_power_of_two().min(32);
        let launch =
            over_matrix("multiply", ((n + 1) * lanes).div_ceil(THREADS)).args([result]).args([lanes]);
        return launch.shared_bytes(if p <= SHORT { 8 * p } else { 0 }).into();
    }

    let gram = op == Sparse::Gram;
    let mut scratch = Scratch::default();
    let (size, run) = if gram { (p * (p + 1) / 2, 32) } else { (p, 256) };
    // Additions to one sum take turns, so a few sums are kept in several copies.
    let copies = ((1 << 17) / size.max(1)).min(entries / run).clamp(1, 64);
    let words = copies * size * LIMBS;
    let max_blocks = 8 * gpu.multiprocessors;
    let largest = scratch.take(3 * fits);
    let sums = scratch.take(fits * words);
    let clear = |from, words: usize, fits, again| {
        let launch =
            source.launch("clear_words", [words.div_ceil(THREADS).min(max_blocks), 1, fits], THREADS);
        launch.args([from, words.into(), again])
    };
    let scatter = |again: bool| {
        // The second try is seldom needed, and a small grid is quick to find that out.
        let blocks =
            entries.div_ceil(run * THREADS / 32).min(if again { max_blocks / 2 } else { usize::MAX });
        let launch = over_matrix("scatter", blocks).args([largest, sums]);
        launch.args([size, copies, run, gram.into(), again.into()])
    };
    let finish = source
        .launch("finish_sums", [(size * LIMBS).div_ceil(THREADS), 1, fits], THREADS)
        .args(["active", result]);
    scratch.kernels([
        clear(largest, (3 * fits).next_multiple_of(8) + fits * words, 1, NULL),
        over_matrix("measure", (entries / 61 + n + 1).div_ceil(4 * THREADS).min(max_blocks)).args([largest]),
        scatter(false),
        clear(sums, words, fits, largest),
        scatter(true),
        finish.args([largest, sums]).args([size, copies, p, gram.into()]),
    ])
}
