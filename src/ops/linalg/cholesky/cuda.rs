//! Chooses a factorisation's kernels: one launch if a matrix fits in shared memory, cuSOLVER for a few large ones,
//! and otherwise a launch for each panel, which saves a small fit from loading cuSOLVER.

use super::{Cholesky, MIN_PIVOT};
use crate::{
    device::{Arg, GpuSpec, Launch, Routine, Source},
    graph::{Kernels, Shapes},
    ops::{
        linalg::{
            sizes::{LARGE, are_small, whole_bytes},
            solve,
        },
        support::{NULL, Scratch, THREADS, source},
    },
};

/// With more small matrices than this, a kernel for their size is worth compiling.
const LARGE_BATCH: usize = 512;

fn kernels() -> Source {
    source("cholesky", include_str!("kernel.cu"))
}

const PORTS: [&str; 4] = ["matrix", "ridge", "active", "factor"];

pub fn launches(op: &Cholesky, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let sizes @ [fits, p] = shapes.dims(["fits", "p"]);
    if !shapes.has("inverse") {
        return alone(op, sizes, gpu);
    } else if let Some(bytes) = whole_bytes(p, 1, gpu).filter(|_| !op.uniform && !are_small(sizes)) {
        let columns = Some(p.div_ceil(16).max(1)).filter(|columns| fits * columns <= gpu.multiprocessors);
        return whole("factor_and_invert", sizes, columns.unwrap_or(1), bytes).args(["inverse"]).into();
    }
    let (factor, invert) = (alone(op, sizes, gpu), solve::cuda::invert(sizes, gpu));
    Kernels::new([factor.launches, invert.launches].concat(), factor.workspace.max(invert.workspace))
}

fn whole(entry: &'static str, [fits, p]: [usize; 2], blocks: usize, bytes: usize) -> Launch {
    let launch = source("cholesky-whole", include_str!("whole.cu")).launch(entry, [fits, blocks, 1], 512);
    launch.shared_bytes(bytes).args(PORTS).args(["log_det", "status"]).args([p]).args([MIN_PIVOT])
}

fn alone(op: &Cholesky, sizes @ [fits, p]: [usize; 2], gpu: &GpuSpec) -> Kernels {
    if are_small(sizes) && !op.uniform {
        let small = (1..=32).contains(&p) && fits > LARGE_BATCH;
        let source =
            source("cholesky-batch", include_str!("batch.cu")).define("D", if small { p } else { 0 });
        let launch = match small {
            true => source.launch("factor_batch", [(fits * p.next_power_of_two()).div_ceil(128), 1, 1], 128),
            false => source
                .launch("factor_batch", [fits, 1, 1], p.next_multiple_of(32).max(32))
                .shared_bytes(8 * p * (p | 1)),
        };
        return launch.args(PORTS).args(["log_det", "status"]).args([fits, p]).args([MIN_PIVOT]).into();
    }
    if let Some(bytes) = whole_bytes(p, 0, gpu).filter(|_| !op.uniform) {
        return whole("factor_alone", sizes, 1, bytes).into();
    }
    let mut scratch = Scratch::default();
    let factor = factor(PORTS.map(Into::into), sizes, op.uniform, &mut scratch, gpu);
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
