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
    /// The tiles of a dense design that are in use or on their way.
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
    /// The block, the first column and the `f64`s of cubics of each band that is staged.
    bands: Vec<[usize; 3]>,
}

impl<'a> Feed<'a> {
    /// A feed with the tallest tiles that fit, since the link's latency is the same for any height.
    pub fn new(x: &'a Structure, gpu: &GpuSpec, needs: Needs) -> Option<Self> {
        // Each block also costs its multiprocessor 1 KB.
        let q = x.columns();
        let room = (gpu.shared_bytes + 1024) / needs.blocks_per_sm - 1024;
        let mut bands = Vec::new();
        let mut cubics = 0;
        for band in x.bands() {
            if 8 * (cubics + band.cubics) <= room / 3 && bands.len() < 128 {
                cubics += band.cubics;
                bands.push([band.block, band.columns.start, band.cubics]);
            }
        }
        let staged = bands.len() + x.curves();
        // A compact stage is free again as soon as it has been expanded.
        let stages = if x.blocks() == 0 { needs.stages } else { 1 };
        let skewed = |size: usize| (size + 3) / 8 * 8 + 4;
        let dynamic = |rows: usize| {
            let elements = match x.blocks() {
                0 => stages * 4 * skewed(rows / 4 * q),
                _ => rows * (x.dense_columns() + 2 * staged + skewed(q)) + cubics,
            };
            (8 * (elements + 18) + rows * needs.dynamic_row_bytes).max(needs.last_bytes)
        };
        let used = |rows: usize| dynamic(rows) + 64 * staged + 512 + rows * needs.static_row_bytes;
        // Whole lines of four rows for each warp are quicker than a few more rows.
        let heights = (64..=THREADS).rev().step_by(32).chain((8..64).step_by(8).rev());
        // A short β may give way to more rows. A long one, read from global memory, would take too many registers.
        let beta_bytes = if q <= THREADS { 0 } else { 8 * q };
        let rows = heights
            .filter(|&rows| q > 0 && rows % needs.unit == 0 && rows >= needs.min_rows)
            .find(|&rows| used(rows) + beta_bytes <= room)?;
        let keeps_beta = used(rows) + 8 * q <= room;
        let blocks_per_sm = needs.blocks_per_sm;
        let resident = blocks_per_sm * gpu.multiprocessors;
        Some(Self {
            x,
            rows,
            stages,
            blocks_per_sm,
            resident,
            shared_bytes: dynamic(rows),
            keeps_beta,
            bands,
        })
    }

    pub fn source(&self, name: &'static str, text: &'static str) -> Source {
        let mut bands = String::new();
        let mut end = 0;
        for [block, first, cubics] in &self.bands {
            bands += &format!("{{{block},{first},{end},{}}},", end + cubics);
            end += cubics;
        }
        let others = (self.x.curves()..self.x.blocks())
            .filter(|&block| self.bands.iter().all(|band| band[0] != block))
            .map(|block| format!("{block},"));
        let source =
            design_source(name, text, self.x).define("ROWS", self.rows).define("STAGES", self.stages);
        let source = source.define("TOGETHER", self.blocks_per_sm).define("CUBIC_COUNT", end);
        let source = source.define("KEEPS_BETA", self.keeps_beta.into());
        source.define_as("BANDS", bands).define_as("OTHERS", others.collect())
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
