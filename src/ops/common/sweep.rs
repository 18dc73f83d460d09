//! The grid of a kernel built on `sweep.cuh`.

use super::{THREADS, design_source};
use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
};

pub struct Sweep {
    pub source: Source,
    /// The blocks for each fit. Each keeps its own partial sums.
    pub blocks: usize,
    /// The columns of a tile.
    pub panel: usize,
    fits: usize,
}

impl Sweep {
    pub fn new(name: &'static str, text: &'static str, x: &Structure, fits: usize, gpu: &GpuSpec) -> Self {
        // A tile of about 32 KB lets six blocks share a multiprocessor, and hide each other's waits.
        let panel = x.columns().clamp(1, THREADS).next_multiple_of(16);
        let rows = 1 << (4096 / panel).ilog2();
        let source = design_source(name, text, x).define("SWEEP_PANEL", panel).define("SWEEP_ROWS", rows);
        let blocks = (6 * gpu.multiprocessors).div_ceil(fits.max(1)).min(x.rows().div_ceil(rows)).max(1);
        Self { source, blocks, panel, fits }
    }

    pub fn launch(&self, entry: &'static str) -> Launch {
        self.source.launch(entry, [self.blocks, 1, self.fits], THREADS)
    }
}
