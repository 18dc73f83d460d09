//! Passes for many fits of one design on a GPU. The active fits go in groups, each of which shares every tile that it
//! expands, and is one side of a product on the tensor cores.

mod jobs;

pub use jobs::{Jobs, Purpose};

use super::{Scratch, THREADS, can_band, design_source, source, with_design};
use crate::{
    design::Structure,
    device::{Arg, GpuSpec, Launch, Source},
    graph::Shapes,
};

/// The fits in a group. `lockstep.cuh` has the same constant.
const GROUP: usize = 64;

/// A sweep keeps a sum for every column in registers. If the layout is data, it takes a block for each `WIDTH` of them.
const MAX_COLUMNS: usize = 512;
const WIDTH: usize = 256;

/// What the kernels keep in shared memory beside their tiles and the cubics, at most.
const STATIC_BYTES: usize = 6 << 10;

pub struct Lockstep<'a> {
    x: &'a Structure,
    gpu: &'a GpuSpec,
    fits: usize,
    /// The number of active fits, and then their indices.
    pub roster: Arg,
}

impl<'a> Lockstep<'a> {
    /// `None` if the fits are better taken one by one.
    pub fn new(shapes: &'a Shapes, gpu: &'a GpuSpec, scratch: &mut Scratch) -> Option<Self> {
        let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
        let x = shapes.structure("x");
        // A group takes about as long as this many single fits, however small it is.
        let min_fits = if 2 * x.non_zeros() <= q { 5 } else { 16 };
        let suits = fits >= min_fits
            && gpu.capability >= 80
            && (1..1 << 30).contains(&n)
            && (1..=MAX_COLUMNS).contains(&q)
            && sweep_bytes(x, 16) + STATIC_BYTES <= gpu.shared_bytes;
        suits.then(|| Self { x, gpu, fits, roster: scratch.take(fits / 2 + 1) })
    }

    /// The launch that fills the roster, which must come first.
    pub fn enrol(&self) -> Launch {
        let launch = source("lockstep-roster", include_str!("roster.cu")).launch("enrol", [1, 1, 1], 32);
        launch.args(["active".into(), self.roster]).args([self.fits])
    }

    /// Room for `count` values of each fit, which are by group, by value and then by fit.
    pub fn take(&self, scratch: &mut Scratch, count: usize) -> Arg {
        scratch.take(self.groups() * count * self.fits.next_multiple_of(8).min(GROUP))
    }

    /// A source built on `lockstep_sweep.cuh`.
    pub fn sweep_source(&self, name: &'static str, text: &'static str) -> Source {
        let rows = self.sweep_rows();
        self.source(name, text, sweep_bytes(self.x, rows)).define("ROWS", rows)
    }

    /// The blocks for each group. Each keeps its own partial sums.
    pub fn sweep_blocks(&self) -> usize {
        (2 * self.gpu.multiprocessors).min(self.x.rows().div_ceil(4 * self.sweep_rows()))
    }

    /// A sweep's launch, whose first arguments are `SWEEP`.
    pub fn sweep(&self, source: &Source, entry: &'static str, is_summed: bool) -> Launch {
        let panels = if is_summed && !self.x.is_matrix() { self.x.columns().div_ceil(WIDTH) } else { 1 };
        let launch = self.launch(source, entry, [self.sweep_blocks(), panels]);
        let tile_bytes = sweep_bytes(self.x, self.sweep_rows());
        let staged = self.staged_bytes(tile_bytes);
        launch.args([usize::from(staged.is_some())]).shared_bytes(tile_bytes + staged.unwrap_or(0))
    }

    fn sweep_rows(&self) -> usize {
        let bytes = |rows: usize| sweep_bytes(self.x, rows);
        match self.gpu.shared_bytes {
            // Two blocks should share a multiprocessor.
            room if self.x.is_matrix() && 2 * (bytes(64) + 1024) <= room => 64,
            room if bytes(32) + STATIC_BYTES <= room => 32,
            _ => 16,
        }
    }

    /// Only a plain matrix has its width compiled in. The code for curves would cost a design without them a tenth.
    fn source(&self, name: &'static str, text: &'static str, tile_bytes: usize) -> Source {
        let source = if self.x.is_matrix() { design_source(name, text, self.x) } else { source(name, text) };
        source.define("TRACED", (self.x.curves() > 0 && self.staged_bytes(tile_bytes).is_some()).into())
    }

    /// The room for the cubics beside some tiles, if `bands.cuh` can fill those. It reads one piece's even for an indicator.
    fn staged_bytes(&self, tile_bytes: usize) -> Option<usize> {
        let staged = 8 * self.x.staged_cubics().max(17);
        let has_room = tile_bytes + staged + STATIC_BYTES <= self.gpu.shared_bytes;
        (!self.x.is_matrix() && can_band(self.x) && has_room).then_some(staged)
    }

    fn launch(&self, source: &Source, entry: &'static str, [across, down]: [usize; 2]) -> Launch {
        let launch = source.launch(entry, [across, down, self.groups()], THREADS);
        with_design(launch, "x".into(), self.x).args([self.roster, self.fits.into()])
    }

    fn groups(&self) -> usize {
        self.fits.div_ceil(GROUP)
    }
}

/// Two tiles, and a value for each of their rows in each fit.
fn sweep_bytes(x: &Structure, rows: usize) -> usize {
    let q = x.columns();
    let tile =
        if x.is_matrix() { rows * (q.next_multiple_of(16) + 4) } else { (rows + 4) * q.next_multiple_of(32) };
    8 * (2 * tile + GROUP * (rows + 4))
}
