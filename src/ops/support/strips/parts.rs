//! Cuts a triangle of products into parts that one block's registers can hold, and each part into its warps' shares.

use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
    ops::support::{THREADS, can_band, source},
};

const WARPS: usize = THREADS / 32;

/// A patch takes 8 of a thread's 255 registers. `strips.cuh` has the same constant.
const MOST: usize = 23;

/// The widest triangle that a block can hold, and the widest square.
const WIDEST_TRIANGLE: usize = 208;
const WIDEST_SQUARE: usize = 144;

/// What the kernels keep in shared memory beside their tiles, at most.
const STATIC_BYTES: usize = 13 << 10;

/// The products that are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Those of each pair of the design's columns.
    Triangle,
    /// The same, with a leading column of ones.
    WithFirstRow,
    /// Only those of the leading column.
    FirstRow,
}

pub struct Parts {
    list: Vec<Part>,
    /// The rows of a tile, and its columns with room for the rows' weights.
    pub rows: usize,
    room: usize,
    /// Each team of warps has all of a part's patches, for some of a tile's rows.
    pub teams: usize,
    is_staged: bool,
    /// Whether `bands.cuh` and `curves.cuh` can fill its tiles.
    is_banded: bool,
    has_curves: bool,
    shared_bytes: usize,
}

struct Part {
    top: usize,
    height: usize,
    left: usize,
    width: usize,
    blocks: usize,
    /// Whether its strips are taken from each end in turn. A change of strip takes as long as a few patches, and in a
    /// triangle's own order the last warp would have all the short ones.
    alternates: bool,
}

impl Part {
    /// Where each patch starts, strip by strip.
    fn patches(&self) -> impl Iterator<Item = [usize; 2]> {
        let strip = |top| {
            (if self.top == self.left { top } else { 0 }..self.width).step_by(8).map(move |left| [top, left])
        };
        let top = |i: usize| match (self.alternates, i % 2) {
            (false, _) => 16 * i,
            (true, 0) => 16 * (i / 2),
            (true, _) => self.last_strip() - 16 * (i / 2),
        };
        (0..self.height.div_ceil(16)).map(top).flat_map(strip)
    }

    fn last_strip(&self) -> usize {
        self.height.saturating_sub(1) / 16 * 16
    }

    /// Where a tile has the columns from `left` on.
    fn second(&self) -> usize {
        if self.top == self.left { 0 } else { self.height.next_multiple_of(16) }
    }

    fn columns(&self) -> usize {
        self.second() + self.width.next_multiple_of(16)
    }
}

impl Parts {
    pub fn new(x: &Structure, shape: Shape, gpu: &GpuSpec) -> Self {
        let q = x.columns() + usize::from(shape != Shape::Triangle);
        let pitch = if shape == Shape::Triangle { 20 } else { 18 };
        // Two tiles, and a patch more, since the kernels read ahead.
        let bytes = |columns: usize, rows: usize| 8 * pitch * (2 * (columns + 8) * (rows / 16) + 8);
        let available = gpu.shared_bytes - STATIC_BYTES;
        let widest = |limit: usize, panels: usize| {
            (16..=limit).rev().step_by(16).find(|&side| bytes(panels * side, 16) <= available).unwrap_or(16)
        };
        let panels = if q <= widest(WIDEST_TRIANGLE, 1) { 1 } else { q.div_ceil(widest(WIDEST_SQUARE, 2)) };
        let side = q.div_ceil(panels).next_multiple_of(16).max(16);
        let starts = |from: usize| (from..q.max(1)).step_by(side);
        let list = starts(0).take(if shape == Shape::FirstRow { 1 } else { panels }).flat_map(|top| {
            let height = if shape == Shape::FirstRow { 1 } else { side.min(q - top) };
            starts(top).map(move |left| Part {
                top,
                height,
                left,
                width: side.min(q - left),
                blocks: 1,
                alternates: top == left && shape == Shape::WithFirstRow,
            })
        });
        let list = Vec::from_iter(list);

        let columns = list.iter().map(Part::columns).max().unwrap_or(0);
        let patches = list.iter().map(|part| part.patches().count()).max().unwrap_or(0);
        // A spline's cubics are read at random, which shared memory does several times as fast.
        let cubics = 8 * x.staged_cubics();
        let is_staged = cubics > 0 && bytes(columns, 32) + cubics <= available;
        let available = available - if is_staged { cubics } else { 0 };
        let tallest =
            [256, 128, 64, 32].into_iter().find(|&rows| bytes(columns, rows) <= available).unwrap_or(16);
        let suits = |&teams: &usize| patches * teams <= MOST * WARPS && 16 * teams <= tallest;
        let teams = [8, 4, 2].into_iter().find(suits).unwrap_or(1);
        let rows = tallest.min(64 * teams);
        let shared_bytes = bytes(columns, rows) + if is_staged { cubics } else { 0 };
        let is_banded = (is_staged || cubics == 0) && can_band(x);
        Self {
            list,
            rows,
            room: columns + 8,
            teams,
            is_staged,
            is_banded,
            has_curves: x.curves() > 0,
            shared_bytes,
        }
    }

    /// A source built on `strips.cuh`.
    pub fn source(&self, name: &'static str, text: &'static str) -> Source {
        let is_curved = self.is_banded && self.has_curves;
        source(name, text).define("BANDS", self.is_banded.into()).define("TRACED", is_curved.into())
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn shares(&self) -> usize {
        WARPS / self.teams
    }

    pub fn most_patches(&self) -> usize {
        self.list.iter().map(|part| part.patches().count().div_ceil(self.shares())).max().unwrap_or(0)
    }

    /// Gives each part blocks of threads in proportion to its work, to fill whole waves. Returns a fit's blocks.
    pub fn deal(&mut self, rows: usize, fits: usize, gpu: &GpuSpec) -> usize {
        let waves =
            if self.count() == 1 { 1 } else { (2 * self.count() * fits).div_ceil(gpu.multiprocessors) };
        let blocks = waves * gpu.multiprocessors / fits.max(1);
        // However few patches a part has, its tiles take their time to fill.
        let work = |part: &Part| part.patches().count().max(part.columns() / 2).max(1);
        let total: usize = self.list.iter().map(work).sum();
        let tiles = rows.div_ceil(self.rows);
        self.list.iter_mut().for_each(|part| part.blocks = (blocks * work(part) / total).min(tiles).max(1));
        self.list.iter().map(|part| part.blocks).sum()
    }

    /// Adds the arguments `TILING` and the parts.
    pub fn tiled(&self, launch: Launch) -> Launch {
        let launch = launch.args([self.rows, self.room, self.teams, self.is_staged.into()]);
        launch.table(self.table()).shared_bytes(self.shared_bytes)
    }

    /// Each `Part` of `strips.cuh`.
    pub fn table(&self) -> Vec<usize> {
        let mut table = Vec::new();
        let mut first_block = 0;
        for part in &self.list {
            table.extend([
                part.top,
                part.height,
                part.left,
                part.width,
                first_block,
                part.blocks,
                part.second(),
                if part.alternates { part.last_strip() } else { 0 },
            ]);
            first_block += part.blocks;
            let patches = Vec::from_iter(part.patches());
            // The first shares are the larger ones, and so fall to different tensor cores.
            let shares = self.shares();
            let start = |share: usize| {
                (share * (patches.len() / shares) + share.min(patches.len() % shares)).min(patches.len())
            };
            for own in (0..WARPS).map(|share| &patches[start(share)..start(share + 1)]) {
                let turns = (1..own.len()).filter(|&i| own[i][0] != own[i - 1][0]).chain([own.len()]);
                let turns = turns.map(|i| 1 << i).sum();
                table.extend(own.first().copied().unwrap_or_default());
                table.extend([own.len(), turns]);
            }
        }
        table
    }
}
