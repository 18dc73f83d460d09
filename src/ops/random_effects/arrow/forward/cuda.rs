//! Lays out the forward pass on a GPU.
//!
//! One kernel factors the blocks. With small blocks and a narrow border, a second sums YᵀY as it finds Y,
//! since storing Y would double the traffic. Otherwise Y is stored, and its Gram matrix is that of a design.

use super::Forward;
use crate::{
    design::Structure,
    device::{Arg, GpuSpec, Launch},
    graph::{Kernels, Shapes},
    ops::{
        linalg::cholesky::MIN_PIVOT,
        random_effects::arrow::{SMALL, block_source},
        support::{
            NULL, Scratch,
            gram::{Cross, PANEL, Sums, finish_vector},
            strips::{Products, Strips},
        },
    },
};

/// What the kernels after the first read and update.
const SWEPT: [&str; 5] = ["b_blocks", "sizes", "factors", "block_status", "active"];

struct Layout<'a> {
    sizes: [usize; 4],
    gpu: &'a GpuSpec,
    scratch: Scratch,
    u: Arg,
    /// The partial log determinants, of which each fit has `log_det_parts`.
    log_dets: Arg,
    log_det_parts: usize,
    /// A mask of the fits whose blocks are all sound.
    sound: Arg,
}

pub fn kernels(pass: &Forward, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let sizes @ [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]);
    let small = (1..=SMALL).contains(&d);
    let mut scratch = Scratch::default();
    let at_once = if small { 128 / d.next_power_of_two() } else { 1 };
    let parts = (16 * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(at_once));
    let [u, log_dets, sound] = [fits * n * d, fits * parts, fits].map(|count| scratch.take(count));
    let mut layout = Layout { sizes, gpu, scratch, u, log_dets, log_det_parts: parts, sound };

    let source = block_source("arrow-factor", include_str!("factor.cu"), d);
    let room = Some(8 * d * (d | 1)).filter(|&bytes| !small && bytes + 1024 <= gpu.shared_bytes).unwrap_or(0);
    let threads = if small { 128 } else { (d + 1).next_multiple_of(32).min(256) };
    let factor = source.launch("factor_blocks", [parts, 1, fits], threads).shared_bytes(room);
    let factor = factor.args(["d_blocks", "g_t", "sizes", "bad_size", "ridge", "bump", "active"]);
    let factor = factor.args(["factors", "block_status"]).args([u, log_dets]);
    let factor = factor.args([n, d]).args([MIN_PIVOT]).args([room]);
    let judge = source.launch("judge_blocks", [1, 1, fits], n.next_multiple_of(32).clamp(32, 1024));
    let judge = judge.args(["d_blocks", "sizes", "ridge", "bump", "active", "block_status"]);
    let judge = judge.args(["status", "log_det", "ridge_used"]).args([log_dets, sound]).args([n, d, parts]);

    let (sweep, sums) = if pass.diagonal {
        layout.diagonal()
    } else if pass.any_border {
        layout.by_strips()
    } else if small && (1..=PANEL).contains(&k) {
        layout.narrow(shapes.has("sizes"))
    } else {
        layout.wide()
    };
    layout.scratch.kernels([factor, sweep, judge].into_iter().chain(sums))
}

impl Layout<'_> {
    fn narrow(&mut self, ragged: bool) -> (Launch, Vec<Launch>) {
        let [fits, n, d, k] = self.sizes;
        let gpu = self.gpu;
        let side = k.div_ceil(32);
        let square = if k <= 16 { 16 } else { 32 };
        let teams = [4, 2, 1, 1][side - 1];
        let threads = 32 * teams * side * (side + 1) / 2;
        let bytes = |count: usize| {
            let tile = (count * d).next_multiple_of(8) * (side * square + 4) + count * (d * d + 2 + d);
            // The tile also holds the sums at the end.
            8 * tile.max(threads).max(if teams > 1 { k * (k + 1) / 2 } else { 0 })
        };
        // A column takes 2d registers, a square up to 64, and the rest about 48.
        let by_registers = (65536 / (threads * (2 * d + square * square / 16 + 48))).clamp(1, 5);
        // Every thread should have a column if that fits, and then as many as leave room for other blocks.
        let groups = threads / k;
        let room = |blocks_per_sm: usize| gpu.shared_bytes / blocks_per_sm - 1024;
        let max_count = |blocks_per_sm| {
            (1..).take_while(|&count| bytes(count) <= room(blocks_per_sm)).last().unwrap_or(1)
        };
        let count = match max_count(by_registers) {
            count if count >= groups => count - count % groups,
            _ => groups.min(max_count(by_registers.min(3))),
        };
        let blocks_per_sm = (gpu.shared_bytes / (bytes(count) + 1024)).clamp(1, by_registers);

        let parts = (blocks_per_sm * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(count)).max(1);
        let sums = Sums::new(&mut self.scratch, [fits, k], parts, parts);
        let defines = [
            ("K", k),
            ("SIDE", side),
            ("SQUARE", square),
            ("TEAMS", teams),
            ("TILE", count),
            ("TOGETHER", blocks_per_sm),
            ("RAGGED", ragged.into()),
        ];
        let source = block_source("arrow-narrow", include_str!("narrow.cu"), d);
        let source = defines.into_iter().fold(source, |source, (name, value)| source.define(name, value));
        let launch =
            source.launch("eliminate", [parts, 1, fits], threads).shared_bytes(bytes(count)).args(SWEPT);
        let launch =
            launch.args([self.u, self.log_dets, sums.grams, sums.vectors]).args([n, self.log_det_parts]);
        (launch, vec![self.finish(&sums)])
    }

    fn wide(&mut self) -> (Launch, Vec<Launch>) {
        let [fits, n, d, k] = self.sizes;
        let gram = Cross::gram(&Structure::dense(n * d, k), fits, false, self.gpu);
        let whitened = self.scratch.take(fits * n * d * k);
        let parts = self.whitening_grid().1;
        let sums = Sums::new(&mut self.scratch, [fits, k], gram.parts, parts);
        let gram = gram.launch([whitened, NULL], [NULL; 3], [self.sound, sums.grams], n * d * k);
        (self.whiten([whitened, sums.vectors, NULL]), vec![gram, self.finish(&sums)])
    }

    fn by_strips(&mut self) -> (Launch, Vec<Launch>) {
        let [fits, n, d, k] = self.sizes;
        let parts = self.whitening_grid().1;
        let [whitened, vectors] = [n * d, parts].map(|rows| self.scratch.take(fits * rows * k));
        let x = &Structure::dense(n * d, k);
        let strips =
            Strips { data: (whitened, n * d * k), active: self.sound, ..Strips::new(x, fits, self.gpu) };
        let mut sums =
            Vec::from(strips.sum(Products { gram: "gram".into(), ..Products::NONE }, &mut self.scratch));
        sums.push(finish_vector([vectors, self.sound, "reduced".into()], [fits, parts, k]));
        (self.whiten([whitened, vectors, NULL]), sums)
    }

    fn diagonal(&mut self) -> (Launch, Vec<Launch>) {
        let [fits, _, d, k] = self.sizes;
        let parts = self.whitening_grid().1;
        let columns = self.scratch.take(if d <= SMALL { 0 } else { fits * parts * d * k });
        let [vectors, squares] = [(); 2].map(|()| self.scratch.take(fits * parts * k));
        let finish = |partials, port: &'static str| {
            finish_vector([partials, self.sound, port.into()], [fits, parts, k])
        };
        (self.whiten([columns, vectors, squares]), vec![finish(vectors, "reduced"), finish(squares, "gram")])
    }

    /// The grid of `whiten`, and the number of shares that it deals the blocks into.
    fn whitening_grid(&self) -> ([usize; 3], usize) {
        let [fits, n, _, k] = self.sizes;
        let across = k.div_ceil(128);
        let shares = 128 / k.clamp(1, 128);
        let down = (16 * self.gpu.multiprocessors / (across * fits).max(1)).min(n.div_ceil(shares)).max(1);
        ([across, down, fits], down * shares)
    }

    fn whiten(&self, results: [Arg; 3]) -> Launch {
        let [_, n, d, k] = self.sizes;
        let (grid, parts) = self.whitening_grid();
        let launch =
            block_source("arrow-wide", include_str!("wide.cu"), d).launch("whiten", grid, 128).args(SWEPT);
        launch.args([self.u, self.log_dets]).args(results).args([n, d, k, parts, self.log_det_parts])
    }

    fn finish(&self, sums: &Sums) -> Launch {
        sums.finish(self.sound, [NULL, "reduced".into(), "gram".into()])
    }
}
