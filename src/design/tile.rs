//! The CPU's products with a few hundred rows of a design: faer on the dense columns and the curves, and only
//! the non-zeros of the other blocks.

use std::{iter::repeat_n, ops::Range};

use faer::{
    Accum, ColMut, ColRef, MatMut, MatRef, Par,
    linalg::matmul::{matmul, triangular, triangular::BlockStructure},
};

use super::{BAND, Block, Design, Structure};
use crate::device::simd::vectorised;

/// Few enough rows that two blocks' bands stay in the first-level cache.
pub const ROWS: usize = 256;

/// Some adjacent rows of a design, with their splines evaluated.
pub struct Tile<'a> {
    design: &'a Design,
    rows: usize,
    /// The dense columns and the curves, which make `width` columns.
    dense: &'a [f64],
    width: usize,
    /// [`ROWS`] entries for each strip.
    firsts: &'a [u32],
    values: &'a [[f64; BAND]],
    spare: &'a mut [f64],
}

/// One run of non-zeros from each row of a tile. In any row, a later strip has later columns.
#[derive(Clone, Copy)]
struct Strip<'a> {
    banded: bool,
    firsts: &'a [u32],
    values: &'a [[f64; BAND]],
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
        structure.runs() * (ROWS * BAND + ROWS / 2) + copies * ROWS * structure.full_columns()
    }

    /// Loads at most [`ROWS`] rows.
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
        let (d, width) = (design.dense.ncols(), design.full_columns());
        let (spare, rest) = spare.split_at_mut(rows.len() * width);
        let mut dense = &design.dense()[rows.start * d..rows.end * d];
        if !curves.is_empty() {
            let full = &mut rest[..spare.len()];
            for (i, line) in full.chunks_mut(width).enumerate() {
                line[..d].copy_from_slice(&dense[i * d..][..d]);
            }
            curves.iter().for_each(|block| vectorised!(block.trace(rows.clone(), full, width)));
            dense = full;
        }
        Self { design, rows: rows.len(), dense, width, firsts, values, spare }
    }

    #[inline(always)]
    fn strips(&self) -> impl Iterator<Item = Strip<'a>> + use<'a> {
        let Self { design, rows, firsts, values, .. } = *self;
        let kinds =
            design.split().1.iter().map(Block::runs).flat_map(|(runs, banded)| repeat_n(banded, runs));
        kinds.enumerate().map(move |(b, banded)| Strip {
            banded,
            firsts: &firsts[b * ROWS..][..rows],
            values: &values[b * ROWS..][..rows],
        })
    }

    fn dense(&self) -> MatRef<'a, f64> {
        MatRef::from_row_major_slice(self.dense, self.rows, self.width)
    }

    /// The tile as a plain matrix. That is written to `room`, unless the design is dense.
    pub fn expand<'b>(&self, room: &'b mut [f64]) -> MatRef<'b, f64>
    where
        'a: 'b,
    {
        let (d, q) = (self.width, self.design.columns());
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
        let (x, sum) = (self.dense(), ColMut::from_slice_mut(eta));
        matmul(sum, Accum::Add, x, ColRef::from_slice(&beta[..x.ncols()]), 1.0, Par::Seq);
        vectorised!(for strip in self.strips() {
            by_height!(strip, H => for ((first, values), eta) in strip.rows().zip(&mut *eta) {
                *eta += dot(&values[..H], &beta[first..first + H]);
            });
        });
    }

    /// Adds Xᵀv to `sum`.
    pub fn add_transposed(&self, v: &[f64], sum: &mut [f64]) {
        let x = self.dense();
        let dense_sum = ColMut::from_slice_mut(&mut sum[..x.ncols()]);
        matmul(dense_sum, Accum::Add, x.transpose(), ColRef::from_slice(v), 1.0, Par::Seq);
        vectorised!(for strip in self.strips() {
            by_height!(strip, H => for ((first, values), &v) in strip.rows().zip(v) {
                add_scaled(&mut sum[first..first + H], v, &values[..H]);
            });
        });
    }

    /// Adds XᵀWX to the lower triangle of `gram`. What lies above the diagonal is left meaningless.
    pub fn add_gram(&mut self, w: &[f64], gram: &mut [f64]) {
        let (x, q) = (self.dense(), self.design.columns());
        let d = x.ncols();
        if d > 0 {
            // Weights can be negative, so one side takes w, not both its root.
            let rows = self.spare.chunks_exact_mut(d).zip(self.dense.chunks_exact(d));
            vectorised!(for ((scaled, row), w) in rows.zip(w) {
                scaled.iter_mut().zip(row).for_each(|(scaled, x)| *scaled = w * x);
            });
            triangular::matmul(
                MatMut::from_row_major_slice_mut(gram, q, q).submatrix_mut(0, 0, d, d),
                BlockStructure::TriangularLower,
                Accum::Add,
                MatRef::from_row_major_slice(self.spare, self.rows, d).transpose(),
                BlockStructure::Rectangular,
                x,
                BlockStructure::Rectangular,
                1.0,
                Par::Seq,
            );
        }
        let mut weighted = [[0.0; BAND]; ROWS];
        vectorised!(for (b, strip) in self.strips().enumerate() {
            for ((weighted, values), w) in weighted.iter_mut().zip(strip.values).zip(w) {
                *weighted = values.map(|value| w * value);
            }
            let down = Strip { values: &weighted[..self.rows], ..strip };
            by_height!(down, H => {
                for (i, (first, values)) in down.rows().enumerate() {
                    for (j, &value) in values[..H].iter().enumerate() {
                        add_scaled(&mut gram[(first + j) * q..][..d], value, &self.dense[i * d..][..d]);
                    }
                }
                for across in self.strips().take(b + 1) {
                    by_height!(across, W => add_outer_products::<H, W>(down, across, gram, q));
                }
            });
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

    /// Writes xᵀVx for each row x, where V is symmetric.
    pub fn quadratic_forms(&mut self, v: &[f64], forms: &mut [f64]) {
        let (x, q) = (self.dense(), self.design.columns());
        let d = x.ncols();
        // Every sum below runs over the lower triangle only, and is doubled at the end.
        triangular::matmul(
            MatMut::from_row_major_slice_mut(self.spare, self.rows, d),
            BlockStructure::Rectangular,
            Accum::Replace,
            x,
            BlockStructure::Rectangular,
            MatRef::from_row_major_slice(v, q, q).submatrix(0, 0, d, d),
            BlockStructure::StrictTriangularLower,
            1.0,
            Par::Seq,
        );
        let mut lanes = [[0.0; BAND]; ROWS];
        vectorised!({
            for (b, down) in self.strips().enumerate() {
                by_height!(down, H => {
                    for (i, (first, values)) in down.rows().enumerate() {
                        for (j, &value) in values[..H].iter().enumerate() {
                            add_scaled(&mut self.spare[i * d..][..d], value, &v[(first + j) * q..][..d]);
                        }
                    }
                    for (c, across) in self.strips().enumerate().take(b + 1) {
                        let share = if c == b { 0.5 } else { 1.0 };
                        by_height!(across, W => add_forms::<H, W>(down, across, share, v, q, &mut lanes));
                    }
                });
            }
            for (i, form) in forms.iter_mut().enumerate() {
                let terms = self.dense[i * d..][..d].iter().zip(&self.spare[i * d..]).enumerate();
                let dense: f64 = terms.map(|(j, (x, below))| x * (2.0 * below + x * v[j * q + j])).sum();
                *form = dense + 2.0 * lanes[i].iter().sum::<f64>();
            }
        });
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
        let (mut count, mut stride) = (last.runs().0, last.width);
        for run in 0..count {
            let slots = firsts[run * ROWS..].iter_mut().zip(&mut values[run * ROWS..]);
            for ((first, value), row) in slots.zip(rows.clone()) {
                let (column, own) = last.run(row, run);
                (*first, *value) = ((self.first + column) as u32, own);
            }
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
    fn rows(&self) -> impl Iterator<Item = (usize, &[f64; BAND])> {
        self.firsts.iter().map(|&first| first as usize).zip(self.values)
    }
}

#[inline(always)]
fn add_outer_products<const H: usize, const W: usize>(
    down: Strip,
    across: Strip,
    gram: &mut [f64],
    q: usize,
) {
    for ((row, left), (column, &right)) in down.rows().zip(across.rows()) {
        let square = &mut gram[row * q + column..][..(H - 1) * q + W];
        for (j, &left) in left[..H].iter().enumerate() {
            add_scaled(&mut square[j * q..][..W], left, &right[..W]);
        }
    }
}

#[inline(always)]
fn add_forms<const H: usize, const W: usize>(
    down: Strip,
    across: Strip,
    share: f64,
    v: &[f64],
    q: usize,
    lanes: &mut [[f64; BAND]],
) {
    for (((row, &left), (column, &right)), lanes) in down.rows().zip(across.rows()).zip(lanes) {
        let lines: [[f64; W]; H] =
            std::array::from_fn(|j| v[(row + j) * q + column..][..W].try_into().expect("W wide"));
        let mut sum = lines[0].map(|entry| left[0] * entry);
        (1..H).for_each(|j| add_scaled(&mut sum, left[j], &lines[j]));
        *lanes = std::array::from_fn(|j| if j < W { lanes[j] + share * sum[j] * right[j] } else { lanes[j] });
    }
}

#[inline(always)]
fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
