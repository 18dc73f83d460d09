//! The CPU's products with a few hundred rows of a design: faer on the dense columns and the curves, and only
//! the non-zeros of the other blocks.

use std::{iter::repeat_n, ops::Range};

use faer::{Accum, ColMut, ColRef, MatMut, MatRef, Par, linalg::matmul::matmul};

use rayon::prelude::*;

use super::{BAND, Block, Design, Structure};
use crate::linalg::simd::{add_scaled, leave_vectors, vectorised};

/// Few enough rows that two blocks' bands stay in the first-level cache.
pub const ROWS: usize = 256;

/// Some adjacent rows of a design, with their splines evaluated.
pub struct Tile<'a> {
    design: &'a Design,
    pub(super) rows: usize,
    /// The dense columns and the curves, which make `width` columns.
    pub(super) dense: &'a [f64],
    pub(super) width: usize,
    /// [`ROWS`] entries for each strip.
    firsts: &'a [u32],
    values: &'a [[f64; BAND]],
    /// Room for a copy of `dense`, and for a vector for each column.
    pub(super) spare: &'a mut [f64],
}

/// One run of non-zeros from each row of a tile, padded with zeros. In any row, a later strip has later columns.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub banded: bool,
    rows: usize,
    /// Their fixed length spares a loop over the rows any check of its index.
    pub firsts: &'a [u32; ROWS],
    pub values: &'a [[f64; BAND]; ROWS],
}

/// Runs `$work` with the constant `$height` set to the strip's non-zeros a row.
macro_rules! by_height {
    ($strip:expr, $height:ident => $work:expr) => {
        if $strip.banded {
            const $height: usize = BAND;
            $work
        } else {
            const $height: usize = 1;
            $work
        }
    };
}

impl<'a> Tile<'a> {
    /// The `f64`s of scratch that a tile needs.
    pub fn scratch(structure: &Structure) -> usize {
        let copies = if structure.curves() > 0 { 2 } else { 1 };
        structure.runs() * (ROWS * BAND + ROWS / 2)
            + copies * ROWS * structure.full_columns()
            + BAND * structure.columns()
    }

    /// Loads at most [`ROWS`] rows. `scratch` must have the length that [`scratch`](Self::scratch) gives.
    pub fn load(design: &'a Design, rows: Range<usize>, scratch: &'a mut [f64]) -> Self {
        let (curves, blocks) = design.split();
        let strips: usize = blocks.iter().map(|block| block.runs().0).sum();
        let (values, rest) = scratch.split_at_mut(strips * ROWS * BAND);
        let (firsts, spare) = rest.split_at_mut(strips * ROWS / 2);
        let values: &mut [[f64; BAND]] = bytemuck::cast_slice_mut(values);
        let firsts: &mut [u32] = bytemuck::cast_slice_mut(firsts);
        let mut start = 0;
        for block in blocks {
            vectorised!(block.load(rows.clone(), &mut firsts[start..], &mut values[start..]));
            start += ROWS * block.runs().0;
        }
        let d = design.dense.ncols();
        let width = design.full_columns();
        let (spare, rest) = spare.split_at_mut(ROWS * width + BAND * design.columns());
        let mut dense = &design.dense()[rows.start * d..rows.end * d];
        if !curves.is_empty() {
            let full = &mut rest[..rows.len() * width];
            for (i, line) in full.chunks_mut(width).enumerate() {
                line[..d].copy_from_slice(&dense[i * d..][..d]);
            }
            curves.iter().for_each(|block| vectorised!(block.trace(rows.clone(), full, width)));
            dense = full;
        }
        Self { design, rows: rows.len(), dense, width, firsts, values, spare }
    }

    #[inline(always)]
    pub(super) fn strips(&self) -> impl Iterator<Item = Strip<'a>> + use<'a> {
        let Self { design, rows, firsts, values, .. } = *self;
        let kinds =
            design.split().1.iter().map(Block::runs).flat_map(|(runs, banded)| repeat_n(banded, runs));
        kinds.enumerate().map(move |(b, banded)| Strip {
            banded,
            rows,
            firsts: &firsts.as_chunks().0[b],
            values: &values.as_chunks().0[b],
        })
    }

    pub(super) fn columns(&self) -> usize {
        self.design.columns()
    }

    pub(super) fn dense(&self) -> MatRef<'a, f64> {
        MatRef::from_row_major_slice(self.dense, self.rows, self.width)
    }

    /// The tile as a plain matrix. That is written to `room`, unless the design is dense.
    pub fn expand<'b>(&self, room: &'b mut [f64]) -> MatRef<'b, f64>
    where
        'a: 'b,
    {
        let d = self.width;
        let q = self.design.columns();
        if d == q {
            return self.dense();
        }
        let room = &mut room[..self.rows * q];
        room.fill(0.0);
        room.chunks_mut(q)
            .enumerate()
            .for_each(|(i, row)| row[..d].copy_from_slice(&self.dense[i * d..][..d]));
        for strip in self.strips() {
            by_height!(strip, H => for ((first, values), row) in strip.rows().zip(room.chunks_mut(q)) {
                add_scaled(&mut row[first..first + H], 1.0, &values[..H]);
            });
        }
        MatRef::from_row_major_slice(room, self.rows, q)
    }

    /// Adds Xβ to `eta`.
    pub fn add_product(&self, beta: &[f64], eta: &mut [f64]) {
        let x = self.dense();
        let sum = ColMut::from_slice_mut(eta);
        matmul(sum, Accum::Add, x, ColRef::from_slice(&beta[..x.ncols()]), 1.0, Par::Seq);
        if self.firsts.is_empty() {
            return;
        }
        let mut lanes = [[0.0; BAND]; ROWS];
        vectorised!({
            for strip in self.strips() {
                by_height!(strip, H => for ((first, values), lanes) in strip.rows().zip(&mut lanes) {
                    let run = &beta[first..first + H];
                    let mut padded = [0.0; BAND];
                    padded[..H].copy_from_slice(run);
                    *lanes = std::array::from_fn(|j| lanes[j] + values[j] * padded[j]);
                });
            }
            eta.iter_mut().zip(&lanes).for_each(|(eta, [a, b, c, d])| *eta += (a + b) + (c + d));
        });
    }

    /// Writes a matrix's product with each row. Its `columns`, and the `products`, lie one after another and are equally long.
    pub(super) fn multiply(&self, columns: &[[f64; BAND]], products: &mut [[f64; BAND]]) {
        let runs = products.len() / self.rows;
        let matrix = MatRef::from_column_major_slice(
            columns[..runs * self.width].as_flattened(),
            runs * BAND,
            self.width,
        );
        let all = MatMut::from_column_major_slice_mut(products.as_flattened_mut(), runs * BAND, self.rows);
        matmul(all, Accum::Replace, matrix, self.dense().transpose(), 1.0, Par::Seq);
        vectorised!(|fma| for strip in self.strips() {
            by_height!(strip, H => for ((first, values), sums) in strip.rows().zip(products.chunks_mut(runs)) {
                let own: [_; H] = std::array::from_fn(|j| &columns[(first + j) * runs..][..sums.len()]);
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = (0..H).fold(*sum, |sum, j| fma.scaled(values[j], own[j][i], sum));
                }
            });
        });
    }

    /// Adds Xᵀv to `sum`.
    pub fn add_transposed(&mut self, v: &[f64], sum: &mut [f64]) {
        let x = self.dense();
        let dense_sum = ColMut::from_slice_mut(&mut sum[..x.ncols()]);
        matmul(dense_sum, Accum::Add, x.transpose(), ColRef::from_slice(v), 1.0, Par::Seq);
        // By first column, since sums of overlapping bands would wait for each other.
        let strips = self.strips();
        let d = self.width;
        let runs = &mut self.spare.as_chunks_mut::<BAND>().0[..sum.len() - d];
        vectorised!({
            runs.fill([0.0; BAND]);
            for strip in strips {
                for ((first, values), v) in strip.rows().zip(v) {
                    let run = &mut runs[first - d];
                    *run = std::array::from_fn(|j| run[j] + v * values[j]);
                }
            }
            for j in 0..BAND.min(runs.len()) {
                sum[d + j..].iter_mut().zip(&*runs).for_each(|(sum, run)| *sum += run[j]);
            }
        });
    }

    /// Calls `visit` with the row in the tile, the first column and the values of each run of non-zeros.
    #[inline(always)]
    pub fn each_run(&self, mut visit: impl FnMut(usize, usize, &[f64])) {
        self.dense.chunks(self.width.max(1)).enumerate().for_each(|(i, row)| visit(i, 0, row));
        for strip in self.strips() {
            by_height!(strip, H => for (i, (first, values)) in strip.rows().enumerate() {
                visit(i, first, &values[..H]);
            });
        }
    }
}

impl Design {
    /// Xβ, on the host.
    pub(crate) fn times(&self, beta: &[f64]) -> Vec<f64> {
        let (mut product, room) = (vec![0.0; self.rows()], Tile::scratch(&self.structure()));
        let tiles = product.par_chunks_mut(ROWS).with_min_len(2).enumerate();
        tiles.for_each_init(
            || vec![0.0; room],
            |scratch, (tile, part)| {
                Tile::load(self, tile * ROWS..tile * ROWS + part.len(), scratch).add_product(beta, part);
                leave_vectors();
            },
        );
        product
    }
}

impl Block {
    /// Evaluates curves into their columns of some lines.
    #[inline(always)]
    fn trace(&self, rows: Range<usize>, lines: &mut [f64], width: usize) {
        for (line, row) in lines.chunks_mut(width).zip(rows) {
            self.margins[0].trace(row, &mut line[self.first..]);
        }
    }

    /// Writes the last margin's runs, and then copies them for each non-zero of each other margin.
    #[inline(always)]
    fn load(&self, rows: Range<usize>, firsts: &mut [u32], values: &mut [[f64; BAND]]) {
        let (last, others) = self.split();
        let mut count = last.runs().0;
        let mut stride = last.width;
        for run in 0..count {
            let slots = firsts[run * ROWS..].iter_mut().zip(&mut values[run * ROWS..]);
            last.each_run(rows.clone(), run, slots, |(first, value), column, band| {
                (*first, *value) = ((self.first + column) as u32, band);
            });
        }
        for margin in others {
            // Backwards, so that the originals are the last to be overwritten.
            for j in (0..margin.height).rev() {
                for (i, row) in rows.clone().enumerate() {
                    let (column, factor) = margin.entry(row, j);
                    for from in (0..count).map(|run| run * ROWS + i) {
                        firsts[from + j * count * ROWS] = firsts[from] + (column * stride) as u32;
                        values[from + j * count * ROWS] = values[from].map(|value| factor * value);
                    }
                }
            }
            (count, stride) = (count * margin.height, stride * margin.width);
        }
    }
}

impl Strip<'_> {
    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = (usize, &[f64; BAND])> {
        self.firsts[..self.rows].iter().map(|&first| first as usize).zip(self.values)
    }
}
