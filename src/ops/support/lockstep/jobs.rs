//! Splits the products of pairs of columns into jobs, so that most of the zeros are never multiplied.
//!
//! The rows are sorted by where their non-zeros start in one spline or factor. Within such a *cell*, that block has only
//! one or four columns, and those times all earlier columns are a dense product. A pair of blocks therefore costs the
//! later one's height times the earlier one's width. Other columns take the rows in their own order.

use std::ops::Range;

use super::{GROUP, Lockstep, STATIC_BYTES};
use crate::{
    design::Structure,
    device::{Arg, Launch, Source},
    ops::support::{Scratch, source, with_design},
};

/// The products that a block of threads can keep for each fit, and the columns that they can be made of.
const PRODUCTS: usize = 256;
const COLUMNS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Sums over the rows, for which each block leaves partial sums.
    Gram,
    /// Sums over the products, which take the columns four at a time.
    Forms,
}

/// The twin of `Job` in `jobs.cuh`, which describes the fields.
#[derive(Clone, Copy, Default)]
struct Job {
    sort: Option<usize>,
    left: usize,
    height: usize,
    right: usize,
    width: usize,
    own: bool,
    skip: usize,
    cells: usize,
}

pub struct Jobs<'a> {
    lockstep: &'a Lockstep<'a>,
    list: Vec<Job>,
    /// The blocks that the rows are sorted by.
    sorted: Vec<usize>,
    /// Runs of rows that are sorted apart, so that the jobs find each other's rows in the cache.
    pub chunks: usize,
    /// The sorted rows, and where each cell starts among them.
    order: [Arg; 2],
}

impl<'a> Jobs<'a> {
    pub fn new(lockstep: &'a Lockstep, purpose: Purpose, scratch: &mut Scratch) -> Self {
        let x = lockstep.x;
        let multiprocessors = lockstep.gpu.multiprocessors;
        let (mut list, sorted) = plan(x, purpose);
        let cells = list.iter().map(|job| job.cells).sum::<usize>().div_ceil(list.len());
        let chunks = (x.rows() / (1024 * cells)).clamp(1, 12);
        // One group alone should fill the GPU, and no block should be much longer than the rest.
        let shares =
            (3 * multiprocessors / (list.len() * chunks)).max(cells).min(x.rows().div_ceil(1024 * chunks));
        list.iter_mut().filter(|job| job.sort.is_none()).for_each(|job| job.cells = shares);
        let order = [x.rows(), chunks * (x.columns() + 1)]
            .map(|size| scratch.take((sorted.len() * size).div_ceil(2)));
        Self { lockstep, list, sorted, chunks, order }
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// A task is a job in one of its cells.
    pub fn tasks(&self) -> usize {
        self.list.iter().map(|job| job.cells).sum()
    }

    /// The partial sums of a Gram matrix.
    pub fn partials(&self) -> usize {
        self.chunks * self.tasks() * PRODUCTS
    }

    /// The launch that sorts the rows.
    pub fn sort(&self) -> Launch {
        let Lockstep { x, roster, .. } = *self.lockstep;
        let grid = [self.chunks, self.sorted.len(), 1];
        let launch = source("lockstep-sort", include_str!("sort.cu")).launch("sort_rows", grid, 512);
        with_design(launch, "x".into(), x).args([roster]).args(self.order).table(self.sorted.iter().copied())
    }

    /// A source built on `jobs.cuh`.
    pub fn source(&self, name: &'static str, text: &'static str) -> Source {
        self.lockstep
            .source(name, text, bytes(self.rows()))
            .define("ROWS", self.rows())
            .define("BANDS", self.staged_bytes().is_some().into())
    }

    /// A launch of `across` blocks a chunk, with the arguments `JOBS`, the sorted rows and the cells' starts.
    pub fn launch(&self, source: &Source, entry: &'static str, across: usize) -> Launch {
        let launch = self.with_table(self.lockstep.launch(source, entry, [across, self.chunks]));
        launch.args(self.order).shared_bytes(bytes(self.rows()) + self.staged_bytes().unwrap_or(0))
    }

    /// A launch with some blocks for each column of each group, and the arguments `JOBS`.
    pub fn by_column(&self, source: &Source, entry: &'static str) -> Launch {
        self.with_table(self.lockstep.launch(source, entry, [self.lockstep.x.columns(), 8]))
    }

    fn with_table(&self, launch: Launch) -> Launch {
        let mut task = 0;
        let table =
            self.list.iter().flat_map(|&Job { sort, left, height, right, width, own, skip, cells }| {
                task += cells;
                [
                    sort.map_or(0, |sort| sort + 1),
                    left,
                    height,
                    right,
                    width,
                    own.into(),
                    skip,
                    cells,
                    task - cells,
                ]
            });
        launch.table(table).args([self.list.len()])
    }

    fn staged_bytes(&self) -> Option<usize> {
        self.lockstep.staged_bytes(bytes(self.rows()))
    }

    fn rows(&self) -> usize {
        if bytes(64) + STATIC_BYTES <= self.lockstep.gpu.shared_bytes { 64 } else { 32 }
    }
}

/// Two tiles, each with a value for every row of every fit.
fn bytes(rows: usize) -> usize {
    2 * 8 * rows * (COLUMNS + 4 + GROUP + 4)
}

/// The jobs, in the order of their left columns, and the blocks to sort by.
fn plan(x: &Structure, purpose: Purpose) -> (Vec<Job>, Vec<usize>) {
    let mut list = Vec::new();
    let mut sorted = Vec::new();
    let mut done = 0;
    // A block with few zeros is not worth sorting.
    for band in x.bands().filter(|band| band.columns.len() >= band.height + 4) {
        add_unsorted(&mut list, done..band.columns.start, purpose);
        let left = band.columns.start;
        let height = band.height;
        let cells = band.columns.len() + 1 - band.height;
        add(&mut list, Job { sort: Some(sorted.len()), left, height, cells, ..Job::default() });
        sorted.push(band.block);
        done = band.columns.end;
    }
    add_unsorted(&mut list, done..x.columns(), purpose);
    (list, sorted)
}

fn add_unsorted(list: &mut Vec<Job>, columns: Range<usize>, purpose: Purpose) {
    // A square of products is made of the fewest columns, but a small triangle needs no padding.
    let step = match purpose {
        Purpose::Forms => 4,
        Purpose::Gram if columns.end <= COLUMNS && columns.start == 0 => COLUMNS,
        Purpose::Gram => PRODUCTS.isqrt(),
    };
    for left in columns.clone().step_by(step) {
        add(list, Job { left, height: step.min(columns.end - left), cells: 1, ..Job::default() });
    }
}

/// Adds the jobs that pair some left columns with all before them, and with each other.
fn add(list: &mut Vec<Job>, job: Job) {
    let max_width = (PRODUCTS / job.height).min(COLUMNS).min(COLUMNS + 4 - job.height);
    let windows = (0..job.left).step_by(max_width).map(|right| Job {
        right,
        width: max_width.min(job.left - right),
        ..job
    });
    list.extend(windows);
    match list.last_mut() {
        Some(last) if job.left > 0 && last.width + job.height <= max_width => last.own = true,
        _ => {
            let skips = (0..job.height * (job.height + 1) / 2).step_by(PRODUCTS);
            list.extend(skips.map(|skip| Job { own: true, skip, ..job }));
        }
    }
}
