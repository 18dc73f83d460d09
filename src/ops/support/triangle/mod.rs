//! The layout of a kernel built on `triangle.cuh`.

use super::{
    THREADS,
    feed::{Feed, Needs},
};
use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
};

const WARPS: usize = THREADS / 32;

/// Each part reads and expands every row, so beyond this many it is quicker to go by panels.
const MAX_PARTS: usize = 6;

pub struct Triangle<'a> {
    feed: Feed<'a>,
    pub parts: usize,
    teams: usize,
    /// Taller strips have fewer operands to load, and lower ones fewer to multiply by weights.
    strip: usize,
}

impl<'a> Triangle<'a> {
    /// For sums in float64. `None` if the design is too wide.
    pub fn double(x: &'a Structure, gpu: &GpuSpec) -> Option<Self> {
        Self::in_float64(x, gpu, |_| 16)
    }

    /// For a matrix that is held, beside two sets of each warp's terms for each row.
    pub fn held(x: &'a Structure, gpu: &GpuSpec) -> Option<Self> {
        Self::in_float64(x, gpu, |teams| 16 * WARPS / teams)
    }

    /// For sums in float32, from a rounded copy of each tile. A block holds about twice as many.
    pub fn single(x: &'a Structure, gpu: &GpuSpec) -> Option<Self> {
        let q = x.columns();
        let patches = patches(x.columns());
        let parts = patches.div_ceil(34 * WARPS);
        let dynamic_row_bytes = 4 * q.next_multiple_of(16);
        let needs =
            Needs { static_row_bytes: 12, dynamic_row_bytes, last_bytes: 8 * THREADS, ..Needs::default() };
        let with = |blocks_per_sm, min_rows| Feed::new(x, gpu, Needs { blocks_per_sm, min_rows, ..needs });
        let shared = (patches <= 9 * WARPS).then(|| with(2, 32)).flatten();
        let feed = shared.or_else(|| with(1, if parts == 1 { 16 } else { 24 }))?;
        let strip = (patches.div_ceil(parts * WARPS) / 13 + 2).min(4);
        (parts <= MAX_PARTS / 2).then_some(Self { feed, parts, teams: 1, strip })
    }

    /// `row_bytes` is what the kernel keeps for each row, with so many teams.
    fn in_float64(x: &'a Structure, gpu: &GpuSpec, row_bytes: impl Fn(usize) -> usize) -> Option<Self> {
        let q = x.columns();
        let patches = patches(x.columns());
        // A patch takes 8 of a thread's 255 registers. With 23 a few spill, which is worth it only to keep to one part.
        let parts = if patches <= 23 * WARPS { 1 } else { patches.div_ceil(20 * WARPS) };
        let with = |blocks_per_sm, min_rows, teams| {
            let last_bytes = if teams > 1 { 4 * q * (q + 3) } else { 0 };
            let needs = Needs {
                blocks_per_sm,
                unit: 8 * teams,
                min_rows,
                static_row_bytes: row_bytes(teams),
                last_bytes,
                ..Needs::default()
            };
            let strip = if blocks_per_sm == 1 && patches <= 20 * WARPS { 1 } else { 2 };
            Some(Self { feed: Feed::new(x, gpu, needs)?, parts, teams, strip })
        };
        // Teams have larger shares, so fewer operands to load, up to the `max_patches` that a warp has registers for.
        let in_teams = |blocks_per_sm, min_rows, max_patches: usize| {
            let mut teams = [8, 4, 2, 1]
                .into_iter()
                .filter(|&teams| teams == 1 || patches * teams <= max_patches * WARPS);
            teams.find_map(|teams| with(blocks_per_sm, min_rows, teams))
        };
        // A narrow design waits for the link, which other blocks on its multiprocessor can hide.
        let three = (patches <= 4).then(|| in_teams(3, 128, 4)).flatten();
        let shared = three.or_else(|| (patches <= 25).then(|| in_teams(2, 64, 5))?);
        shared.or_else(|| (parts <= MAX_PARTS).then(|| in_teams(1, if parts == 1 { 16 } else { 32 }, 18))?)
    }

    pub fn source(&self, name: &'static str, text: &'static str) -> Source {
        self.feed
            .source(name, text)
            .define("PARTS", self.parts)
            .define("TEAMS", self.teams)
            .define("STRIP", self.strip)
    }

    /// The blocks that split each fit's rows.
    pub fn blocks(&self, fits: usize) -> usize {
        self.feed.blocks(self.parts * fits)
    }

    pub fn launch(&self, source: &Source, entry: &'static str, fits: usize) -> Launch {
        self.feed.launch(source, entry, [self.parts, fits])
    }
}

fn patches(q: usize) -> usize {
    q.div_ceil(16) * (q.div_ceil(8) + 1 - q.div_ceil(16))
}
