//! Passes on a GPU whose kernels take a design's layout as data, so that no formula needs a kernel of its own.
//!
//! A likelihood's kernel sees only η and the response. These give it η, and then take its weights and scores to XᵀWX and
//! Xᵀv. `strips.cuh` describes the tables that are planned here.

mod parts;

use parts::{Parts, Shape};

use super::{NULL, Predictors, Scratch, THREADS, can_band, source, with_design};
use crate::{
    design::Structure,
    device::{Arg, GpuSpec, Launch},
    graph::Shapes,
};

/// The most that a block of `vector.cu` may keep. With more, too few would share a multiprocessor.
const MAX_SUMS_BYTES: usize = 96 << 10;

/// The passes of some fits over one design. Each fit reads it for itself, and for each predictor or pair of them.
pub struct Strips<'a> {
    pub x: &'a Structure,
    /// The design's bytes, and how much further on each fit has its own.
    pub data: (Arg, usize),
    pub fits: usize,
    pub predictors: Predictors,
    pub active: Arg,
    pub gpu: &'a GpuSpec,
}

/// What one pass sums. Any may be [`NULL`].
#[derive(Clone, Copy)]
pub struct Products {
    /// Each row's w, which is otherwise 1, and where XᵀWX goes.
    pub weights: Arg,
    pub gram: Arg,
    /// Each row's v, and where Xᵀv goes.
    pub values: Arg,
    pub vector: Arg,
    /// So many terms for each fit, and where their sum goes.
    pub terms: (Arg, usize),
    pub scalar: Arg,
}

impl Products {
    pub const NONE: Self =
        Self { weights: NULL, gram: NULL, values: NULL, vector: NULL, terms: (NULL, 0), scalar: NULL };
}

impl<'a> Strips<'a> {
    /// For an op with the ports `x` and `active`.
    pub fn new(x: &'a Structure, fits: usize, gpu: &'a GpuSpec) -> Self {
        Self { x, data: ("x".into(), 0), fits, predictors: Predictors(1), active: "active".into(), gpu }
    }

    pub fn with(self, predictors: Predictors) -> Self {
        Self { predictors, ..self }
    }

    /// η = Xβ + offset, from the ports `beta` and `offset`.
    pub fn predict(&self, shapes: &Shapes, eta: Arg, scratch: &mut Scratch) -> [Launch; 2] {
        let Self { x, predictors: Predictors(k), active, .. } = *self;
        let fits = self.fits * k;
        let offsets = if shapes.has("offset") { shapes.elements("offset") / x.rows().max(1) } else { 1 };
        let pieces = x.folded_pieces();
        let folded = scratch.take(4 * fits * pieces);
        let source =
            source("strips-predict", include_str!("predict.cu")).define("ALIGNMENT", Structure::ALIGNED);
        let launch = |entry, grid| {
            with_design(source.launch(entry, grid, THREADS), self.data.0, x)
                .args(["beta".into(), active, folded])
                .args([pieces, k])
        };
        let blocks = x.blocks().min(1024);
        [
            launch("fold_cubics", [(4 * pieces).div_ceil(THREADS * blocks.max(1)), blocks, fits]),
            launch("predict", [x.rows().div_ceil(THREADS), 1, fits]).args([
                "offset".into(),
                offsets.into(),
                eta,
            ]),
        ]
    }

    /// Xᵀv alone.
    pub fn transposed(&self, values: Arg, vector: Arg, scratch: &mut Scratch) -> [Launch; 2] {
        let Self { x, predictors: Predictors(k), active, gpu, .. } = *self;
        let each = x.bands().map(|band| band.columns.len() * THREADS + band.cubics);
        let bytes = 8 * each.fold(4 * THREADS, usize::max);
        if x.curves() > 0 || !can_band(x) || bytes > MAX_SUMS_BYTES.min(gpu.shared_bytes) {
            return self.sum(Products { values, vector, ..Products::NONE }, scratch);
        }
        let (fits, q, bands) = (self.fits * k, x.columns(), x.blocks() + x.dense_columns().div_ceil(4));
        let together = (gpu.shared_bytes / (bytes + 1024)).clamp(1, 4);
        let parts =
            (together * gpu.multiprocessors / bands.max(1)).min(x.rows().div_ceil(16 * THREADS)).max(1);
        let partials = scratch.take(fits * parts * q);
        let source = source("strips-vector", include_str!("vector.cu"));
        let sum = with_design(source.launch("sum_columns", [parts, bands, fits], THREADS), self.data.0, x);
        let finish = source.launch("finish_columns", [q.div_ceil(32), 1, fits], THREADS);
        [
            sum.args([values, active, partials, k.into()]).shared_bytes(bytes),
            finish.args([partials, active, vector]).args([parts, q, k]),
        ]
    }

    pub fn sum(&self, products: Products, scratch: &mut Scratch) -> [Launch; 2] {
        let Self { x, predictors, active, gpu, data, .. } = *self;
        let Products { weights, gram, values, vector, terms, scalar } = products;
        let copies = if gram == NULL { predictors.0 } else { predictors.pairs() };
        let fits = self.fits * copies;
        let mut parts = Parts::new(x, if gram == NULL { Shape::FirstRow } else { Shape::WithFirstRow }, gpu);
        let blocks = parts.deal(x.rows(), fits, gpu);
        let most = parts.most_patches();
        let partials = scratch.take(fits * blocks * THREADS * 4 * most);
        let source = parts.source("strips-gram", include_str!("gram.cu"));
        let sum =
            parts.tiled(with_design(source.launch("sum_products", [blocks, 1, fits], THREADS), data.0, x));
        let grid = [4 * most * parts.shares() + 1, parts.count(), fits];
        let finish = source.launch(
            "finish_products",
            grid,
            32 * (blocks * parts.teams / parts.count() / 4).clamp(2, 32),
        );
        let finish = finish.table(parts.table()).args([partials, terms.0, active, gram, vector, scalar]);
        [
            sum.args([most, data.1, copies, predictors.0]).args([weights, values, active, partials]),
            finish.args([x.columns(), blocks, parts.teams, most, terms.1, copies, predictors.0]),
        ]
    }

    /// xᵀVx for each row.
    pub fn forms(&self, matrix: Arg, forms: Arg) -> Launch {
        let Self { x, predictors, active, gpu, data, .. } = *self;
        let fits = self.fits * predictors.pairs();
        let parts = Parts::new(x, Shape::Triangle, gpu);
        // However few fits are active, each should fill the GPU, if it has the rows to repay each block's loading V.
        let tiles = x.rows().div_ceil(parts.rows);
        let blocks =
            (gpu.multiprocessors / fits.max(1)).max(tiles / 32).clamp(1, gpu.multiprocessors).min(tiles);
        let launch = parts.source("strips-forms", include_str!("forms.cu")).launch(
            "add_forms",
            [blocks, 1, fits],
            THREADS,
        );
        parts.tiled(with_design(launch, data.0, x)).args([
            parts.count().into(),
            matrix,
            active,
            forms,
            predictors.0.into(),
        ])
    }
}
