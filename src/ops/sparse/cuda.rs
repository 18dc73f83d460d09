//! Lays out the sparse products on a GPU.

use super::Sparse;
use crate::{
    device::GpuSpec,
    graph::{Kernels, Shapes},
    ops::common::{Scratch, THREADS, source},
};

/// The 64-bit words of a fixed-point sum.
const LIMBS: usize = 4;

pub fn kernels(op: Sparse, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let ([fits, n, p, entries], [vector, result]) = (shapes.dims(["fits", "n", "p", "entries"]), op.ports());
    let source = source("sparse", include_str!("kernel.cu"));
    let over_matrix = |entry, blocks| {
        let launch = source.launch(entry, [blocks, 1, fits], THREADS).args([
            "offsets",
            "columns",
            "values",
            "bad_offset",
            "bad_column",
        ]);
        launch.args([n, p, entries]).args(["active", vector])
    };
    if op == Sparse::Product {
        // A block's rows then have about one run of entries between them.
        let lanes = (entries / n.max(1)).div_ceil(8).next_power_of_two().min(32);
        return over_matrix("multiply", ((n + 1) * lanes).div_ceil(THREADS))
            .args([result])
            .args([lanes])
            .into();
    }

    let (gram, mut scratch) = (op == Sparse::Gram, Scratch::default());
    let (size, run) = if gram { (p * (p + 1) / 2, 32) } else { (p, 256) };
    // Additions to one sum take turns, so a few sums are kept in several copies.
    let copies = ((1 << 17) / size.max(1)).min(entries / run).clamp(1, 64);
    let words = fits * copies * size * LIMBS;
    let (largest, sums) = (scratch.take(2 * fits), scratch.take(words));
    let (most, words) = (8 * gpu.multiprocessors, (2 * fits).next_multiple_of(8) + words);
    let finish = source
        .launch("finish_sums", [(size * LIMBS).div_ceil(THREADS), 1, fits], THREADS)
        .args(["active", result]);
    scratch.kernels([
        source
            .launch("clear_words", [words.div_ceil(THREADS).min(most), 1, 1], THREADS)
            .args([largest, words.into()]),
        over_matrix("measure", (entries + n + 1).div_ceil(8 * THREADS).min(most)).args([largest]),
        over_matrix("scatter", entries.div_ceil(run * THREADS / 32)).args([largest, sums]).args([
            size,
            copies,
            run,
            gram.into(),
        ]),
        finish.args([largest, sums]).args([size, copies, p, gram.into()]),
    ])
}
