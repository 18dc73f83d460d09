//! The form and the grid of a kernel built on `sweep.cuh`.

use super::{
    THREADS, design_source,
    feed::{Feed, Needs},
};
use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
};

/// A kernel that passes over a design with `sweep`, which `sweep.cuh` describes.
pub struct Sweep {
    /// The kernel's text, compiled for this design.
    pub source: Source,
    /// The blocks for each fit. Each keeps its own partial sums.
    pub blocks: usize,
    /// The rows of a tile.
    pub(crate) rows: usize,
    fits: usize,
    shared_bytes: usize,
}

impl Sweep {
    /// `text` is CUDA C++ that includes `sweep.cuh`. A fit is `blockIdx.z`.
    pub fn new(name: &'static str, text: &'static str, x: &Structure, fits: usize, gpu: &GpuSpec) -> Self {
        Self::fed(name, text, x, fits, gpu).unwrap_or_else(|| Self::by_panels(name, text, x, fits, gpu))
    }

    /// `None` unless the design is dense, and whole rows fit in shared memory.
    pub(crate) fn fed(
        name: &'static str,
        text: &'static str,
        x: &Structure,
        fits: usize,
        gpu: &GpuSpec,
    ) -> Option<Self> {
        let needs = Needs { static_row_bytes: 12, last_bytes: 8 * THREADS, ..Needs::default() };
        let choices = [
            Needs { blocks_per_sm: 3, min_rows: 128, ..needs },
            Needs { blocks_per_sm: 2, min_rows: 48, ..needs },
            needs,
            Needs { stages: 1, ..needs },
        ];
        let feed = choices.into_iter().find_map(|needs| Feed::new(x, gpu, needs))?;
        let source = feed.source(name, text);
        let blocks = feed.blocks(fits);
        let shared_bytes = feed.shared_bytes;
        Some(Self { source, blocks, rows: feed.rows, fits, shared_bytes })
    }

    pub(crate) fn by_panels(
        name: &'static str,
        text: &'static str,
        x: &Structure,
        fits: usize,
        gpu: &GpuSpec,
    ) -> Self {
        // A tile of about 32 KB lets six blocks share a multiprocessor, and hide each other's waits.
        let panel = x.columns().clamp(1, THREADS).next_multiple_of(16);
        let rows = 1 << (4096 / panel).ilog2();
        let source = design_source(name, text, x).define("SWEEP_PANEL", panel).define("SWEEP_ROWS", rows);
        let blocks = (6 * gpu.multiprocessors).div_ceil(fits.max(1)).min(x.rows().div_ceil(rows)).max(1);
        Self { source: source.define("TOGETHER", 3), blocks, rows, fits, shared_bytes: 0 }
    }

    /// Starts a launch of one of its kernels.
    pub fn launch(&self, entry: &'static str) -> Launch {
        self.source.launch(entry, [self.blocks, 1, self.fits], THREADS).shared_bytes(self.shared_bytes)
    }
}
