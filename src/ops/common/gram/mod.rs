//! Gram matrices on a GPU. Blocks leave partial sums, which a last kernel adds in a fixed order.

use super::{design_source, source};
use crate::{
    design::Structure,
    device::{Arg, GpuSpec, Launch, Source},
};

/// The columns that one block can cover: 4 × 4 warps, each with a 32 × 32 block in registers.
pub const PANEL: usize = 128;

/// The tiled XᵀWX for any number of columns.
pub struct Wide {
    launch: Launch,
    rows: usize,
    /// The partial sums that it leaves for each fit.
    pub parts: usize,
}

impl Wide {
    pub fn new(x: &Structure, fits: usize, weighted: bool, gpu: &GpuSpec) -> Self {
        let stage = |rows: usize| 8 * (2 * rows * (PANEL + 4) + rows);
        let rows = [32, 16].into_iter().find(|&rows| 3 * stage(rows) <= gpu.shared_bytes).unwrap_or(8);
        let panels = x.columns().div_ceil(PANEL);
        let pairs = panels * (panels + 1) / 2;
        // Several waves even out the lighter blocks on the diagonal.
        let parts = (6 * gpu.multiprocessors / (pairs * fits).max(1)).min(x.rows() / 1024).max(1);
        let source = design_source("gram", include_str!("kernel.cu"), x).define("ROWS", rows);
        let launch =
            source.define("WEIGHTED", weighted.into()).launch("weighted_gram", [pairs, parts, fits], 512);
        Self { launch: launch.shared_bytes(3 * stage(rows)), rows: x.rows(), parts }
    }

    /// Each fit's X is `stride` further on.
    pub fn launch(self, [x, active, weights]: [Arg; 3], stride: usize, sums: &Sums) -> Launch {
        self.launch.args([x, active, weights, sums.grams]).args([self.rows, stride])
    }
}

/// Partial sums of a matrix and of a vector beside it.
pub struct Sums {
    /// Packed lower triangles.
    pub grams: Arg,
    pub vectors: Arg,
    sizes: [usize; 4],
}

impl Sums {
    /// Each vector has room for one more element, for a scalar.
    pub fn new(
        scratch: &mut super::Scratch,
        [fits, q]: [usize; 2],
        gram_parts: usize,
        vector_parts: usize,
    ) -> Self {
        let grams = scratch.take(fits * gram_parts * (q * (q + 1) / 2));
        let vectors = scratch.take(fits * vector_parts * (q + 1));
        Self { grams, vectors, sizes: [fits, q, gram_parts, vector_parts] }
    }

    /// With no `scalar`, the vectors are taken to have no element for it.
    pub fn finish(&self, active: Arg, [scalar, vector, gram]: [Arg; 3]) -> Launch {
        let [fits, q, gram_parts, vector_parts] = self.sizes;
        let grid = [(q * (q + 1) / 2).div_ceil(32) + (q + 1).div_ceil(32), 1, fits];
        let launch = finishing().launch("finish_gram", grid, 32 * (gram_parts / 4).clamp(2, 32));
        launch.args([self.grams, self.vectors, active, scalar, vector, gram]).args([
            q,
            gram_parts,
            vector_parts,
        ])
    }
}

/// Adds `parts` vectors of `size` for each fit.
pub fn finish_vector([partials, active, total]: [Arg; 3], [fits, parts, size]: [usize; 3]) -> Launch {
    let launch =
        finishing().launch("finish_vector", [size.div_ceil(32), 1, fits], 32 * (parts / 4).clamp(2, 32));
    launch.args([partials, active, total]).args([parts, size])
}

fn finishing() -> Source {
    source("gram-finish", include_str!("finish.cu"))
}
