//! Gram matrices on a GPU. Blocks leave partial sums, which a last kernel adds in a fixed order.

use super::{design_source, source};
use crate::{
    design::Structure,
    device::{Arg, GpuSpec, Launch, Source},
};

/// The columns that one block can cover: 4 × 4 warps, each with a 32 × 32 block in registers.
pub const PANEL: usize = 128;

/// The kernel for weighted cross-products of a design A, and perhaps of a second, B.
pub struct Cross {
    launch: Launch,
    rows: usize,
    /// The partial sums that it leaves for each fit, and the size of each.
    pub parts: usize,
    pub size: usize,
}

impl Cross {
    /// AᵀWA, or AᵀA.
    pub fn gram(a: &Structure, fits: usize, weighted: bool, gpu: &GpuSpec) -> Self {
        Self::new([a, &Structure::dense(a.rows(), 0)], [true, false, false], weighted.into(), fits, gpu)
    }

    /// Whichever of AᵀWA, AᵀWB and BᵀWB are `wanted`, with 0, 1 or 3 sets of `weights`.
    pub fn new(
        [a, b]: [&Structure; 2],
        wanted: [bool; 3],
        weights: usize,
        fits: usize,
        gpu: &GpuSpec,
    ) -> Self {
        let count = |side: usize| {
            let [a, b] = [a, b].map(|x| x.columns().div_ceil(side));
            [a * (a + 1) / 2, a * b, b * (b + 1) / 2]
                .iter()
                .zip(wanted)
                .map(|(count, wanted)| count * usize::from(wanted))
                .sum::<usize>()
        };
        let narrow = count(32) <= 16 && a.columns().max(b.columns()) <= PANEL;
        let (squares, blocks) =
            if narrow { (count(32).max(1), count(32).min(1)) } else { (16, count(PANEL)) };
        // Only AᵀWB can do with a square narrower than 32, and only if B is no wider than 16.
        let b_unit = if wanted[2] || b.columns() > 16 { 32 } else { 8 };
        let widths = if narrow {
            [a.columns().next_multiple_of(32), b.columns().next_multiple_of(b_unit)]
        } else {
            [PANEL; 2]
        };
        let bytes = |rows: usize| 3 * 8 * rows * (widths[0] + widths[1] + 4 + weights);
        // A warp takes 128 registers, so a multiprocessor has room for 16.
        let blocks_per_sm = if squares <= 8 && gpu.shared_bytes > 160 << 10 { 2 } else { 1 };
        let rows = [128, 64, 32, 16]
            .into_iter()
            .find(|&rows| bytes(rows) + 1024 <= gpu.shared_bytes / blocks_per_sm)
            .unwrap_or(8);
        let teams = (1 << (8 / squares).max(1).ilog2()).min(rows / 8);

        let pairs = if narrow { vec![SOLE_PAIR] } else { pairs([a.columns(), b.columns()], wanted) };
        // Enough waves of blocks that little is lost by rounding each pair's shares.
        let waves =
            (8 * blocks.saturating_sub(1) * fits).div_ceil(gpu.multiprocessors).clamp(blocks_per_sm, 6);
        let busy =
            |parts: usize| fits * pairs.iter().map(|pair| (parts * pair.work).div_ceil(16)).sum::<usize>();
        let max_parts = (a.rows() / (8 * rows).min(1024)).min(waves * gpu.multiprocessors);
        let parts = (1..=max_parts)
            .take_while(|&parts| busy(parts) <= waves * gpu.multiprocessors)
            .last()
            .unwrap_or(1);
        let defines = [
            ("B_DENSE", b.dense_columns()),
            ("B_BLOCKS", b.blocks()),
            ("B_CURVES", b.curves()),
            ("B_PRODUCTS", b.has_products().into()),
            ("B_Q", b.columns()),
            ("WANTED", (0..3).map(|kind| usize::from(wanted[kind]) << kind).sum()),
            ("WEIGHTS", weights),
            ("NARROW", narrow.into()),
            ("FIRST_WIDTH", widths[0]),
            ("SECOND_WIDTH", widths[1]),
            ("SQUARES", squares),
            ("TEAMS", teams),
            ("ROWS", rows),
            ("TOGETHER", blocks_per_sm),
        ];
        let table =
            pairs.iter().map(|Pair { kind, top, left, work }| format!("{{{{{kind},{top},{left}}},{work}}},"));
        let source = design_source("cross-products", include_str!("kernel.cu"), a);
        let source = source.define_as("PAIRS", table.collect::<String>());
        let source = defines.into_iter().fold(source, |source, (name, value)| source.define(name, value));
        let launch = source.launch("cross_products", [blocks, parts, fits], 32 * squares * teams);
        Self { launch: launch.shared_bytes(bytes(rows)), rows: a.rows(), parts, size: count(1) }
    }

    /// Each fit's A is `stride` further on.
    pub fn launch(
        self,
        designs: [Arg; 2],
        weights: [Arg; 3],
        [active, partials]: [Arg; 2],
        stride: usize,
    ) -> Launch {
        self.launch.args(designs).args(weights).args([active, partials]).args([self.rows, stride])
    }
}

/// A pair of panels in product `kind`: 0 for AᵀWA, 1 for AᵀWB and 2 for BᵀWB.
struct Pair {
    kind: usize,
    top: usize,
    left: usize,
    /// Its time, in sixteenths of the slowest pair's.
    work: usize,
}

const SOLE_PAIR: Pair = Pair { kind: 0, top: 0, left: 0, work: 16 };

fn pairs([a, b]: [usize; 2], wanted: [bool; 3]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for (kind, [height, width]) in
        [[a, a], [a, b], [b, b]].into_iter().enumerate().filter(|(i, _)| wanted[*i])
    {
        for top in (0..height).step_by(PANEL) {
            for left in (0..if kind == 1 { width } else { top + 1 }).step_by(PANEL) {
                let [down, across] = [height - top, width - left].map(|size| size.min(PANEL).div_ceil(32));
                let squares = if kind != 1 && top == left { down * (down + 1) / 2 } else { down * across };
                // However few squares it has, a tile takes its time to arrive.
                pairs.push(Pair { kind, top, left, work: squares.max(7) });
            }
        }
    }
    let slowest = pairs.iter().map(|pair| pair.work).max().unwrap_or(1);
    pairs.iter_mut().for_each(|pair| pair.work = (16 * pair.work).div_ceil(slowest));
    if pairs.is_empty() { vec![SOLE_PAIR] } else { pairs }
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
        let launch = launch.args([self.grams, self.vectors, active, scalar, vector, gram]);
        launch.args([q, gram_parts, vector_parts])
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
