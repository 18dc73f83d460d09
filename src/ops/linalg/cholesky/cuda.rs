//! Chooses a factorisation's kernels: one launch if a matrix fits in shared memory, cuSOLVER for a few large ones,
//! and otherwise a launch for each panel, which saves a small fit from loading cuSOLVER.

use super::{Cholesky, MIN_PIVOT};
use crate::{
    device::{Arg, GpuSpec, Launch, Routine, Source},
    graph::{Kernels, Shapes},
    ops::support::{NULL, Scratch, THREADS, source},
};

/// From this many matrices on, a solver is chosen for its throughput and not for its latency.
pub const BATCH: usize = 16;

/// With more small matrices than this, a kernel for their size is worth compiling.
const LARGE_BATCH: usize = 512;

/// Above this size, a library is worth loading for one matrix.
pub const LARGE: usize = 256;

fn kernels() -> Source {
    source("cholesky", include_str!("kernel.cu"))
}

/// The shared memory that `squares.cuh` takes for a matrix, if a block has that and tensor cores.
pub fn whole_bytes(p: usize, gpu: &GpuSpec) -> Option<usize> {
    let bytes = 8 * 16 * 16 * (1..=p.min(THREADS).div_ceil(16)).sum::<usize>();
    (gpu.capability >= 80 && p <= THREADS && bytes + 4096 <= gpu.shared_bytes).then_some(bytes)
}

pub fn launches(op: &Cholesky, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, p] = shapes.dims(["fits", "p"]);
    let ports = ["matrix", "ridge", "active", "factor"];
    if fits >= BATCH && p <= 80 && !op.uniform {
        let small = (1..=32).contains(&p) && fits > LARGE_BATCH;
        let source =
            source("cholesky-batch", include_str!("batch.cu")).define("D", if small { p } else { 0 });
        let launch = match small {
            true => source.launch("factor_batch", [(fits * p.next_power_of_two()).div_ceil(128), 1, 1], 128),
            false => source
                .launch("factor_batch", [fits, 1, 1], p.next_multiple_of(32).max(32))
                .shared_bytes(8 * p * (p | 1)),
        };
        return launch.args(ports).args(["log_det", "status"]).args([fits, p]).args([MIN_PIVOT]).into();
    }
    if let Some(bytes) = whole_bytes(p, gpu).filter(|_| !op.uniform) {
        let launch =
            source("cholesky-whole", include_str!("whole.cu")).launch("factor_whole", [fits, 1, 1], 512);
        let launch = launch.shared_bytes(bytes).args(ports).args(["log_det", "status"]);
        return launch.args([p]).args([MIN_PIVOT]).into();
    }
    let mut scratch = Scratch::default();
    let factor = factor(ports.map(Into::into), [fits, p], op.uniform, &mut scratch, gpu);
    let judge = kernels().launch("judge_factor", [1, 1, fits], THREADS);
    scratch.kernels(
        factor.into_iter().chain([judge.args(["matrix", "factor", "active", "log_det", "status"]).args([p])]),
    )
}

/// The launches that factor. A pivot that fails is left NaN.
pub fn factor(
    args @ [matrix, ridge, active, factor]: [Arg; 4],
    [fits, p]: [usize; 2],
    uniform: bool,
    scratch: &mut Scratch,
    gpu: &GpuSpec,
) -> Vec<Launch> {
    // cuSOLVER takes the matrices one at a time.
    if gpu.libraries && p > LARGE && p > 64 * fits {
        // A matrix that it can skip needs no copy to protect its factor.
        let can_skip = p > Routine::MAX_CAPTURED;
        let upper = if can_skip { factor } else { scratch.take(fits * p * p) };
        let failed = scratch.take(fits);
        let by_tile = |entry| kernels().launch(entry, [fits * p.div_ceil(32).pow(2), 1, 1], THREADS);
        return vec![
            by_tile("stage_matrix").args([matrix, ridge, active, upper]).args([
                p,
                uniform.into(),
                can_skip.into(),
            ]),
            Routine::Cholesky { batch: fits, size: p }.launch([
                upper,
                failed,
                if can_skip { active } else { NULL },
            ]),
            by_tile("collect_factor")
                .args([matrix, active, factor, upper, failed])
                .args([p])
                .args([MIN_PIVOT]),
        ];
    }
    let panel = |first: usize| {
        let launch = kernels().launch("factor_panel", [(p - first).div_ceil(32), 1, fits], THREADS);
        launch.args(args).args([p, first, uniform.into()]).args([MIN_PIVOT])
    };
    (0..p).step_by(32).map(panel).collect()
}
