//! The forward pass on the CPU. Blocks are dealt into chunks by the shapes alone, and the chunks' sums are
//! added in order, so the bits do not depend on the number of threads.

use faer::{
    Accum, MatMut, MatRef, Par,
    linalg::matmul::{matmul, triangular, triangular::BlockStructure},
};
use rayon::prelude::*;

use super::Forward;
use crate::{
    Status,
    graph::{CpuCall, Shapes},
    linalg::simd::{add_scaled, dot, vectorised},
    ops::{
        linalg::cholesky::{MIN_PIVOT, first_ridge_scale},
        random_effects::arrow::{check_sizes, grain, ridge, rows_in_use, solve_forward},
        support::{mirror, of, of_mut},
    },
};

/// The rows of a wide YᵀY that one thread sums.
const BAND: usize = 128;

#[derive(Clone, Copy)]
pub struct Split {
    sizes: [usize; 3],
    diagonal: bool,
    /// The blocks in a tile of Y, and in a chunk.
    tile: usize,
    chunk: usize,
}

impl Split {
    pub fn new(pass: &Forward, shapes: &Shapes) -> Self {
        let sizes @ [n, d, k] = shapes.dims(["n", "d", "k"]);
        let tile = (if pass.diagonal { 1 } else { 256usize }).div_ceil(d.max(1)).min(n.max(1));
        let split = Self { sizes, diagonal: pass.diagonal, tile, chunk: 0 };
        // A wide border has few chunks, to keep their sums within 64 MB, and is split by bands instead.
        let max_chunks = ((1 << 23) / split.stride()).clamp(1, 64);
        Self { chunk: n.div_ceil(max_chunks).max(grain(d * k)).next_multiple_of(tile), ..split }
    }

    pub fn workspace(&self) -> usize {
        let [n, d, _] = self.sizes;
        n * d + n.div_ceil(self.chunk) * self.stride()
    }

    fn gram(&self) -> usize {
        self.sizes[2].pow(if self.diagonal { 1 } else { 2 })
    }

    /// A chunk's sums and its tile, in whole cache lines.
    fn stride(&self) -> usize {
        let [_, d, k] = self.sizes;
        (self.gram() + k + self.tile * d * k + 1).next_multiple_of(8)
    }
}

pub fn run(pass: &Forward, mut call: CpuCall<'_>) {
    let split = Split::new(pass, &call);
    let used = rows_in_use(&call);
    let [n, d, k] = split.sizes;
    check_sizes(&mut call);
    let [factors, gram, reduced, log_det, ridge_used] =
        ["factors", "gram", "reduced", "log_det", "ridge_used"].map(|port| call.write::<f64>(port));
    let [block_status, status] = ["block_status", "status"].map(|port| call.write::<Status>(port));
    let (u, chunks) = call.workspace().split_at_mut(n * d);

    for fit in call.active_fits() {
        let blocks = of(call.read("d_blocks"), fit, n * d * d);
        let b = of(call.read("b_blocks"), fit, n * d * k);
        let factors = of_mut(factors, fit, n * d * d);
        let block_status = of_mut(block_status, fit, n);
        match call.optional("g_t") {
            Some(g) => u.copy_from_slice(of(g, fit, n * d)),
            None => u.fill(0.0),
        }
        ridge_used[fit] = ridge(&call, fit);
        log_det[fit] = factor_all(blocks, d, used, ridge_used[fit], factors, u, block_status);
        if log_det[fit].is_finite() {
            let tasks = chunks.par_chunks_mut(split.stride()).zip(block_status.par_chunks_mut(split.chunk));
            tasks.with_max_len(1).enumerate().for_each(|(chunk, (scratch, statuses))| {
                eliminate(split, chunk * split.chunk, [b, factors, u], used, scratch, statuses);
            });
            let gram = of_mut(gram, fit, split.gram());
            let reduced = of_mut(reduced, fit, k);
            gram.fill(0.0);
            reduced.fill(0.0);
            for sums in chunks.chunks(split.stride()) {
                add_scaled(gram, 1.0, sums);
                add_scaled(reduced, 1.0, &sums[split.gram()..]);
            }
            if !split.diagonal {
                mirror(gram, k);
            }
        }
        status[fit] = judge(block_status, blocks, d, used);
        if !status[fit].is_fine() {
            log_det[fit] = f64::NAN;
        }
    }
}

/// Replaces g with u, and returns the log determinant, which is NaN if a block failed.
fn factor_all(
    blocks: &[f64],
    d: usize,
    used: impl Fn(usize) -> usize + Sync,
    ridge: f64,
    factors: &mut [f64],
    u: &mut [f64],
    statuses: &mut [Status],
) -> f64 {
    statuses.fill(Status::FINE);
    let count = grain(d * d * d.max(16) / 4);
    let size = d.max(1);
    let chunks = (
        factors.par_chunks_mut(count * size * size),
        u.par_chunks_mut(count * size),
        statuses.par_chunks_mut(count),
    );
    let logs = chunks.into_par_iter().enumerate().map(|(chunk, (factors, u, statuses))| {
        let outputs = factors.chunks_mut(d * d).zip(u.chunks_mut(d)).zip(statuses);
        let mut logs = 0.0;
        vectorised!(for (block, ((lower, u), status)) in (chunk * count..).zip(outputs) {
            *status = factor(block, of(blocks, block, d * d), used(block), ridge, lower, u);
            logs +=
                if status.is_fine() { (0..d).map(|i| 2.0 * lower[i * d + i].ln()).sum() } else { f64::NAN };
        });
        logs
    });
    logs.collect::<Vec<_>>().iter().fold(0.0, |sum, logs| sum + logs)
}

#[inline(always)]
fn factor(block: usize, matrix: &[f64], used: usize, ridge: f64, lower: &mut [f64], u: &mut [f64]) -> Status {
    let d = u.len();
    let mut finite = true;
    let mut failed = None;
    let mut scale = 0.0f64;
    lower.fill(0.0);
    for i in 0..used {
        let (known, row) = lower.split_at_mut(i * d);
        let diagonal = matrix[i * d + i] + ridge;
        finite &= matrix[i * d..][..used]
            .iter()
            .fold(diagonal.is_finite() && u[i].is_finite(), |finite, x| finite & x.is_finite());
        for j in 0..i {
            row[j] = (matrix[i * d + j] - dot(&row[..j], &known[j * d..])) / known[j * d + j];
        }
        let pivot = diagonal - dot(&row[..i], row);
        let sound = pivot > MIN_PIVOT * diagonal.abs();
        row[i] = if sound { pivot.sqrt() } else { f64::NAN };
        u[i] = (u[i] - dot(&row[..i], u)) / row[i];
        (failed, scale) = (failed.or((!sound).then_some(i + 1)), scale.max(diagonal.abs()));
    }
    (used..d).for_each(|i| (lower[i * d + i], u[i]) = (1.0, 0.0));
    match failed {
        _ if !finite => Status::not_finite(block),
        Some(pivot) => Status::not_positive_definite(block, pivot, scale),
        None => Status::FINE,
    }
}

/// Sums YᵀY and Yᵀu over the chunk that starts at block `first`.
fn eliminate(
    split: Split,
    first: usize,
    [b, factors, u]: [&[f64]; 3],
    used: impl Fn(usize) -> usize,
    scratch: &mut [f64],
    statuses: &mut [Status],
) {
    let [_, d, k] = split.sizes;
    let (sums, tile) = scratch.split_at_mut(split.gram() + k);
    sums.fill(0.0);
    let (gram, reduced) = sums.split_at_mut(split.gram());
    for (first, statuses) in (first..).step_by(split.tile).zip(statuses.chunks_mut(split.tile)) {
        let y = &mut tile[..statuses.len() * d * k];
        y.copy_from_slice(&b[first * d * k..][..y.len()]);
        vectorised!(for (block, (y, status)) in (first..).zip(y.chunks_mut((d * k).max(1)).zip(statuses)) {
            solve_forward(of(factors, block, d * d), d, used(block), y, k);
            if !y.iter().fold(true, |finite, x| finite & x.is_finite()) {
                *status = Status::not_finite(block);
            }
            for (row, &u) in y.chunks(k).zip(of(u, block, d)) {
                add_scaled(reduced, u, row);
                if split.diagonal {
                    gram.iter_mut().zip(row).for_each(|(sum, y)| *sum += y * y);
                }
            }
        });
        if !split.diagonal && !y.is_empty() {
            add_gram(MatRef::from_row_major_slice(y, y.len() / k, k), gram);
        }
    }
}

/// Adds the lower triangle of YᵀY.
fn add_gram(y: MatRef<f64>, gram: &mut [f64]) {
    let k = y.ncols();
    gram.par_chunks_mut(BAND * k).with_max_len(1).enumerate().for_each(|(band, rows)| {
        let top = band * BAND;
        let height = rows.len() / k;
        let full = BlockStructure::Rectangular;
        let (left, square) = MatMut::from_row_major_slice_mut(rows, height, k).split_at_col_mut(top);
        let columns = y.subcols(top, height);
        let square = square.subcols_mut(0, height);
        matmul(left, Accum::Add, columns.transpose(), y.subcols(0, top), 1.0, Par::Seq);
        triangular::matmul(
            square,
            BlockStructure::TriangularLower,
            Accum::Add,
            columns.transpose(),
            full,
            columns,
            full,
            1.0,
            Par::Seq,
        );
    });
}

fn judge(statuses: &[Status], blocks: &[f64], d: usize, used: impl Fn(usize) -> usize) -> Status {
    let failures = || statuses.iter().enumerate().filter(|(_, status)| !status.is_fine());
    let Some((block, first)) = failures().min_by_key(|(_, status)| status.pivot().is_some()) else {
        return Status::FINE;
    };
    let Some(pivot) = first.pivot() else { return *first };
    let diagonal = failures().map(|(_, status)| status.scale()).fold(0.0, f64::max);
    let rows =
        failures().flat_map(|(block, _)| (0..used(block)).map(move |i| &blocks[(block * d + i) * d..][..i]));
    Status::not_positive_definite(block, pivot, first_ridge_scale(diagonal, rows.flatten().copied()))
}
