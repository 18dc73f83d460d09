//! Lays out `banded.cu`, which finds the leverages of a design of splines and indicators without its zeros.

use crate::{
    design::Structure,
    device::{GpuSpec, Launch},
    ops::support::{Predictors, THREADS, source, with_design},
};

/// The most fours of non-zeros that a thread's registers can hold.
const MAX_FOURS: usize = 18;

/// The widest V that the kernel can load. No GPU has had the shared memory for a wider one.
const MAX_COLUMNS: usize = 256;

/// What the kernel keeps in shared memory beside V and the cubics, at most.
const STATIC_BYTES: usize = 3 << 10;

/// With fewer columns than this for each four, the tensor cores are as fast, zeros and all.
const MIN_COLUMNS_EACH: usize = 8;

/// `None` if the design does not suit it.
pub fn launch(x: &Structure, fits: usize, predictors: Predictors, gpu: &GpuSpec) -> Option<Launch> {
    let tiles = x.columns().div_ceil(4);
    let bytes = 64 * tiles * (tiles + 1) + 8 * x.staged_cubics();
    if x.blocks() == 0 || x.curves() > 0 || x.has_products() || bytes + STATIC_BYTES > gpu.shared_bytes {
        return None;
    }
    let sources = sources(x);
    let fours = sources.len() / 4;
    if fours > MAX_FOURS || !(MIN_COLUMNS_EACH * (fours - 1)..=MAX_COLUMNS).contains(&x.columns()) {
        return None;
    }
    // However few fits are active, each should fill the GPU, if it has the rows to repay each block's loading V.
    let (grids, turns) = (fits * predictors.pairs(), x.rows().div_ceil(THREADS));
    let blocks = (gpu.multiprocessors / grids.max(1)).max(turns / 8).clamp(1, gpu.multiprocessors).min(turns);
    let source = source("leverage-banded", include_str!("banded.cu"));
    let launch = with_design(source.launch("banded_forms", [blocks, 1, grids], THREADS), "x".into(), x);
    let launch = launch.table(sources).args([fours]).args(["matrix", "active", "leverage"]);
    Some(launch.args([predictors.0]).shared_bytes(bytes))
}

/// Where each non-zero comes from, as `origin_of` takes that. A spline fills a four, and the others share theirs.
fn sources(x: &Structure) -> Vec<usize> {
    let mut sources = Vec::from_iter(1..=x.dense_columns());
    for band in x.bands() {
        sources.resize(sources.len().next_multiple_of(band.height), 0);
        sources.extend(std::iter::repeat_n(1 + x.dense_columns() + band.block, band.height));
    }
    sources.resize(sources.len().next_multiple_of(4), 0);
    sources
}
