//! The sizes at which a GPU's factorisations and solves change their kernels.

use crate::{device::GpuSpec, ops::support::THREADS};

/// From this many matrices on, a solver is chosen for its throughput and not for its latency.
pub const BATCH: usize = 16;

/// Above this size, a library is worth loading for one matrix.
pub const LARGE: usize = 512;

/// Whether several matrices should share a multiprocessor.
pub fn are_small([fits, p]: [usize; 2]) -> bool {
    fits >= BATCH && p <= 80
}

/// The shared memory that `squares.cuh` takes for a matrix and so many more rows of tiles, if a block has that and tensor cores.
pub fn whole_bytes(p: usize, more_rows: usize, gpu: &GpuSpec) -> Option<usize> {
    let count = p.min(THREADS).div_ceil(16);
    let bytes = 8 * 16 * 16 * (count * (count + 1) / 2 + more_rows * count);
    (gpu.capability >= 80 && p <= THREADS && bytes + 7168 <= gpu.shared_bytes).then_some(bytes)
}
