//! Chooses a solve's kernels. What a small fit needs has its own, and cuBLAS does the rest.

use super::Triangular;
use crate::{
    device::{Arg, GpuSpec, Launch, Routine, Source},
    graph::Kernels,
    ops::{
        linalg::sizes::{BATCH, LARGE, are_small, whole_bytes},
        support::{NULL, Scratch, THREADS, source},
    },
};

fn kernels() -> Source {
    source("solve", include_str!("kernel.cu"))
}

fn by_element(entry: &'static str, count: usize, size: usize, gpu: &GpuSpec) -> Launch {
    let blocks = count.div_ceil(THREADS).min(32 * gpu.multiprocessors);
    kernels().launch(entry, [blocks, 1, 1], THREADS).args([count, size])
}

fn has_own_kernel(fits: usize, p: usize, gpu: &GpuSpec) -> bool {
    (fits < BATCH && p <= LARGE) || !gpu.libraries
}

/// Copies `right` to `solution`, or starts that as the identity, and solves with the factor twice.
fn with_factor(right: Arg, solution: Arg, [batch, p, m]: [usize; 3], gpu: &GpuSpec) -> Vec<Launch> {
    let solve = |transpose| {
        Routine::TriangularSolve { batch, sizes: [p, m], upper: false, transpose }
            .launch(["factor".into(), solution])
    };
    vec![by_element("stage", batch * p * m, p, gpu).args([right, solution]), solve(false), solve(true)]
}

pub fn solve(sizes @ [fits, p, m]: [usize; 3], masked: bool, gpu: &GpuSpec) -> Kernels {
    // While each fit has a multiprocessor to itself, a batch takes no longer than one.
    if m == 1 && has_own_kernel(if fits <= gpu.multiprocessors { 1 } else { fits }, p, gpu) {
        return kernels()
            .launch("solve", [fits, 1, 1], THREADS)
            .args(["factor", "right", "active", "solution"])
            .args([p])
            .into();
    }
    let is_own = !gpu.libraries || has_own_kernel(fits, p, gpu) && m <= LARGE;
    if !(masked || is_own) {
        return Kernels::new(with_factor("right".into(), "solution".into(), sizes, gpu), 0);
    }
    let mut scratch = Scratch::default();
    let unmasked = scratch.take(fits * p * m);
    if is_own {
        let launch = kernels().launch("solve_columns", [fits * m, 1, 1], THREADS);
        return scratch
            .kernels([launch.args(["factor", "right", "active", "solution"]).args([unmasked]).args([p, m])]);
    }
    let collect =
        by_element("collect", fits * p * m, p * m, gpu).args([unmasked]).args(["active", "solution"]);
    scratch.kernels(with_factor("right".into(), unmasked, sizes, gpu).into_iter().chain([collect]))
}

pub fn invert([fits, p]: [usize; 2], gpu: &GpuSpec) -> Kernels {
    if are_small([fits, p]) && p > 0 {
        let count = if p <= 32 { 128 / p } else { 1 };
        let launch =
            kernels().launch("invert_batch", [fits.div_ceil(count), 1, 1], (count * p).next_multiple_of(32));
        let launch = launch.shared_bytes(8 * count * p * ((p + 1) | 1));
        return launch.args(["factor", "active", "inverse"]).args([fits, p, count]).into();
    } else if let Some(bytes) = whole_bytes(p, 0, gpu).filter(|_| fits >= BATCH) {
        let launch = kernels().launch("invert_whole", [fits, 1, 1], 512);
        return launch.shared_bytes(bytes).args(["factor", "active", "inverse"]).args([p]).into();
    } else if has_own_kernel(fits, p, gpu) {
        return kernels()
            .launch("invert", [p, 1, fits], THREADS)
            .args(["factor", "active", "inverse"])
            .args([p])
            .into();
    }
    let by_tile = |entry| kernels().launch(entry, [fits * p.div_ceil(32).pow(2), 1, 1], THREADS);
    if p > Routine::MAX_CAPTURED {
        let launches = [
            by_element("begin_inverse", fits * p * p, p, gpu).args(["active", "inverse"]),
            Routine::CholeskyInverse { batch: fits, size: p }
                .launch(["factor", "inverse", "active"].map(Arg::from)),
            by_tile("mirror").args(["active", "inverse"]).args([p]),
        ];
        return Kernels::new(launches, 0);
    }
    let mut scratch = Scratch::default();
    let unmasked = scratch.take(fits * p * p);
    let collect = by_tile("collect_symmetric").args([unmasked]).args(["active", "inverse"]).args([p]);
    scratch.kernels(with_factor(NULL, unmasked, [fits, p, p], gpu).into_iter().chain([collect]))
}

pub fn triangular(op: &Triangular, [fits, p, m]: [usize; 3], gpu: &GpuSpec) -> Kernels {
    let solve =
        Routine::TriangularSolve { batch: fits, sizes: [p, m], upper: op.upper, transpose: op.transpose };
    let by_warp = |entry, shares| kernels().launch(entry, [fits.div_ceil(THREADS / 32), shares, 1], THREADS);
    let launches = [
        by_warp("judge_diagonal", 1).args(["matrix", "status"]).args([fits, p]),
        by_element("stage", fits * p * m, p, gpu).args(["right", "solution"]),
        solve.launch(["matrix".into(), "solution".into()]),
        by_element("judge_solution", fits * p * m, p * m, gpu).args(["solution", "status"]),
        by_warp("spoil_failures", (p * m / 4096).clamp(1, 256))
            .args(["solution", "status"])
            .args([fits, p * m]),
    ];
    Kernels::new(launches, 0)
}
