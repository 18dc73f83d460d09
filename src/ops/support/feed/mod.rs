//! The tiles and the grid of a kernel built on `feed.cuh`.

use super::{THREADS, design_source};
use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
};

/// What a kernel asks of its feed.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The blocks that share a multiprocessor, and hide each other's waits.
    pub blocks_per_sm: usize,
    /// A tile's rows are a multiple of this.
    pub unit: usize,
    pub min_rows: usize,
    /// The tiles that are in use or on their way.
    pub stages: usize,
    /// The bytes that the kernel keeps for each row of a tile, in its own arrays.
    pub static_row_bytes: usize,
    /// The bytes that the kernel keeps for each row of a tile, after the feed's in dynamic memory.
    pub dynamic_row_bytes: usize,
    /// The bytes of the feed's memory that the kernel takes over at the end.
    pub last_bytes: usize,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            blocks_per_sm: 1,
            unit: 8,
            min_rows: 8,
            stages: 2,
            static_row_bytes: 0,
            dynamic_row_bytes: 0,
            last_bytes: 0,
        }
    }
}

pub struct Feed<'a> {
    x: &'a Structure,
    pub rows: usize,
    stages: usize,
    blocks_per_sm: usize,
    /// The blocks that the GPU runs at once.
    resident: usize,
    pub shared_bytes: usize,
    /// Whether there is room for β too.
    keeps_beta: bool,
}

impl<'a> Feed<'a> {
    /// A feed with the tallest tiles that fit, since the link's latency is the same for any height. `None` unless
    /// the design is dense.
    pub fn new(x: &'a Structure, gpu: &GpuSpec, needs: Needs) -> Option<Self> {
        // Each block also costs its multiprocessor 1 KB.
        let q = x.columns();
        let room = (gpu.shared_bytes + 1024) / needs.blocks_per_sm - 1024;
        let stages = needs.stages;
        let dynamic = |rows: usize| {
            let elements = stages * 4 * ((rows / 4 * q + 3) / 8 * 8 + 4);
            (8 * (elements + 18) + rows * needs.dynamic_row_bytes).max(needs.last_bytes)
        };
        let used = |rows: usize| dynamic(rows) + 512 + rows * needs.static_row_bytes;
        // Whole lines of four rows for each warp are quicker than a few more rows.
        let heights = (64..=THREADS).rev().step_by(32).chain((8..64).step_by(8).rev());
        // A short β may give way to more rows. A long one, read from global memory, would take too many registers.
        let beta_bytes = if q <= THREADS { 0 } else { 8 * q };
        let rows = heights
            .filter(|&rows| q > 0 && x.blocks() == 0 && rows % needs.unit == 0 && rows >= needs.min_rows)
            .find(|&rows| used(rows) + beta_bytes <= room)?;
        let keeps_beta = used(rows) + 8 * q <= room;
        let blocks_per_sm = needs.blocks_per_sm;
        let resident = blocks_per_sm * gpu.multiprocessors;
        Some(Self { x, rows, stages, blocks_per_sm, resident, shared_bytes: dynamic(rows), keeps_beta })
    }

    pub fn source(&self, name: &'static str, text: &'static str) -> Source {
        let source =
            design_source(name, text, self.x).define("ROWS", self.rows).define("STAGES", self.stages);
        source.define("TOGETHER", self.blocks_per_sm).define("KEEPS_BETA", self.keeps_beta.into())
    }

    /// The blocks that split the rows, if there are so many `copies` of those. One wave has them all.
    pub fn blocks(&self, copies: usize) -> usize {
        (self.resident / copies.max(1)).min(self.x.rows().div_ceil(self.rows)).max(1)
    }

    pub fn launch(&self, source: &Source, entry: &'static str, [parts, fits]: [usize; 2]) -> Launch {
        let grid = [self.blocks(parts * fits), parts, fits];
        source.launch(entry, grid, THREADS).shared_bytes(self.shared_bytes)
    }
}
