//! The grid of a kernel built on `panels.cuh`.

use crate::{
    design::Structure,
    device::{GpuSpec, Launch, Source},
    ops::support::{THREADS, source},
};

const PANEL: usize = 128;
const STAGES: usize = 6;

pub struct Panels {
    pub launch: Launch,
    /// The partial sums that it leaves for each fit.
    pub shares: usize,
}

/// What a tile holds and costs.
struct Tiles {
    rows: usize,
    bytes: usize,
    /// The cycles for one row of a whole pair.
    cycles: usize,
    /// However few patches a pair has, its tiles take these sixteenths of that time to arrive, off the diagonal and on it.
    min_sixteenths: [usize; 2],
}

impl Panels {
    /// The height of the tiles of a rounded copy.
    pub const SINGLE_ROWS: usize = 32;

    pub fn double(x: &Structure, fits: usize, gpu: &GpuSpec) -> Option<Self> {
        let tiles = Tiles { rows: 16, bytes: 8 * 16 * (2 * PANEL + 7), cycles: 150, min_sixteenths: [10, 6] };
        let source = source("pirls-pass-panels", include_str!("panels.cu"));
        let suits = x.columns() > PANEL;
        suits.then(|| Self::new(source, &tiles, [fits, x.rows(), x.columns()], gpu))?
    }

    pub fn single([n, q]: [usize; 2], gpu: &GpuSpec) -> Option<Self> {
        let rows = Self::SINGLE_ROWS;
        let tiles = Tiles { rows, bytes: 4 * rows * 2 * PANEL, cycles: 60, min_sixteenths: [16, 10] };
        let source = source("pirls-pass-panels-single", include_str!("panels_single.cu"));
        Self::new(source, &tiles, [1, n, q], gpu)
    }

    pub fn copied_bytes([n, q]: [usize; 2]) -> usize {
        n.next_multiple_of(Self::SINGLE_ROWS).saturating_mul(4 * q.next_multiple_of(PANEL))
    }

    fn new(source: Source, tiles: &Tiles, [fits, n, q]: [usize; 3], gpu: &GpuSpec) -> Option<Self> {
        if gpu.capability < 90 || STAGES * tiles.bytes + 1024 > gpu.shared_bytes {
            return None;
        }
        // A warp's patches in a pair, by whether that has the last panel and whether it is on the diagonal.
        let before = (q - 1) / PANEL;
        let last = ((q - 1) % PANEL + 1).div_ceil(32);
        let [[a, b], [c, d]] = [4, last].map(|across| {
            [
                (4 * across).max(tiles.min_sixteenths[0]),
                (across * (across + 1) / 2).max(tiles.min_sixteenths[1]),
            ]
        });
        let kinds = [(before * before.saturating_sub(1) / 2, a), (before, b), (before, c), (1, d)];
        // More shares fill the last wave of blocks better, but each has its own sums to write and to add up.
        let cycles = |&shares: &usize| {
            let blocks: usize = kinds.iter().map(|(pairs, work)| pairs * (shares * work).div_ceil(16)).sum();
            let waves = (fits * blocks).div_ceil(gpu.multiprocessors);
            waves * (n.div_ceil(shares) * tiles.cycles + 10_000) + fits * shares * q * q / 128
        };
        let shares = (1..=64).min_by_key(cycles)?;
        let source = source.define("Q", q).define("ROWS", tiles.rows).define("STAGES", STAGES);
        let source = source.define_as("SIXTEENTHS", format!("{{{a},{b}}},{{{c},{d}}}"));
        let launch = source.launch("sum_products", [(before + 1) * (before + 2) / 2, shares, fits], THREADS);
        Some(Self { launch: launch.shared_bytes(STAGES * tiles.bytes), shares })
    }
}
