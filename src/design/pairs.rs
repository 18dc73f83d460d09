//! The CPU's sums over pairs of a row's non-zeros: XᵀWX, and xᵀVx.
//!
//! The bands of two rows may overlap, and a processor stalls when it reads a vector that it has just written a part
//! of. So each column where a band can start has a *line* of its own, with one aligned vector for every column up to
//! the band's last. Those lines stand for four rows of a lower triangle, and overlap only when they are folded into it.

use faer::{
    Accum, MatMut, MatRef, Par,
    linalg::matmul::triangular::{BlockStructure, matmul},
    traits::RealField,
};

use super::{
    BAND, Structure,
    tile::{ROWS, Strip, Tile, by_height},
};
use crate::linalg::simd::{add_scaled, dot, vectorised};

type Vector = [f64; BAND];

/// The shapes of one design's lines.
#[derive(Clone, Copy)]
pub struct Pairs {
    columns: usize,
    lines: usize,
}

/// The vectors that come before a line.
#[inline(always)]
fn line(first: usize) -> usize {
    first * (first + 2 * BAND - 1) / 2
}

impl Pairs {
    pub fn new(x: &Structure) -> Self {
        Self { columns: x.columns(), lines: x.banded_columns().saturating_sub(BAND - 1) }
    }

    /// The `f64`s in the lines.
    pub fn lines(&self) -> usize {
        BAND * line(self.lines)
    }

    /// The `f64`s that [`Tile::add_gram`] adds to: the lines, and then a square.
    pub fn sums(&self) -> usize {
        self.lines() + self.columns * self.columns
    }

    /// Each line with each lane of its vectors. Their sum is the row of the triangle that the lane stands for.
    fn lanes(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.lines).flat_map(|first| (0..BAND).map(move |j| (first, j)))
    }

    /// XᵀWX from the [sums](Self::sums), as a lower triangle. What lies above its diagonal is meaningless.
    pub fn fold<'a>(&self, sums: &'a mut [f64]) -> &'a mut [f64] {
        let (lines, gram) = sums[..self.sums()].split_at_mut(self.lines());
        for (first, j) in self.lanes() {
            let line = &lines.as_chunks::<BAND>().0[line(first)..];
            let row = first + j;
            gram[row * self.columns..][..=row]
                .iter_mut()
                .zip(line)
                .for_each(|(sum, vector)| *sum += vector[j]);
        }
        gram
    }

    /// Writes the lines of a symmetric matrix, for [`Tile::quadratic_forms`].
    pub fn unfold(&self, matrix: &[f64], lines: &mut [f64]) {
        for (first, j) in self.lanes() {
            let line = &mut lines.as_chunks_mut::<BAND>().0[line(first)..][..first + BAND];
            let row = first + j;
            line.iter_mut()
                .zip(&matrix[row * self.columns..])
                .for_each(|(vector, entry)| vector[j] = 2.0 * entry);
            line[row][j] *= 0.5;
            line[row + 1..].iter_mut().for_each(|vector| vector[j] = 0.0);
        }
    }
}

impl Tile<'_> {
    /// Adds XᵀWX to some [sums](Pairs::sums).
    pub(crate) fn add_gram(&mut self, w: &[f64], sums: &mut [f64]) {
        let q = self.columns();
        let d = self.width;
        let (lines, gram) = sums.split_at_mut(sums.len() - q * q);
        let scaled = &mut self.spare[..self.dense.len()];
        // Weights can be negative, so one side takes w, not both its root.
        let rows = scaled.chunks_exact_mut(d.max(1)).zip(self.dense.chunks_exact(d.max(1)));
        vectorised!(for ((scaled, row), w) in rows.zip(w) {
            scaled.iter_mut().zip(row).for_each(|(scaled, x)| *scaled = w * x);
        });
        let corner = MatMut::from_row_major_slice_mut(gram, q, q).submatrix_mut(0, 0, d, d);
        lower_product(corner, Accum::Add, [scaled, self.dense], self.rows);
        self.add_strips(w, bytemuck::cast_slice_mut(lines), gram);
    }

    /// [`Self::add_gram`], with the dense columns' products in single precision. `room` must hold their square in `f32`.
    pub(crate) fn add_single_gram(&mut self, w: &[f64], sums: &mut [f64], room: &mut [f64]) {
        let q = self.columns();
        let d = self.width;
        let (lines, gram) = sums.split_at_mut(sums.len() - q * q);
        let both: &mut [f32] = bytemuck::cast_slice_mut(&mut self.spare[..self.dense.len()]);
        let (scaled, plain) = both.split_at_mut(self.dense.len());
        let rows = scaled.chunks_exact_mut(d).zip(plain.chunks_exact_mut(d)).zip(self.dense.chunks_exact(d));
        vectorised!(for (((scaled, plain), row), w) in rows.zip(w) {
            for ((scaled, plain), &x) in scaled.iter_mut().zip(plain).zip(row) {
                (*scaled, *plain) = ((w * x) as f32, x as f32);
            }
        });
        let square: &mut [f32] = &mut bytemuck::cast_slice_mut(room)[..d * d];
        let product = MatMut::from_row_major_slice_mut(square, d, d);
        lower_product(product, Accum::Replace, [scaled, plain], self.rows);
        vectorised!(for (i, (sums, terms)) in gram.chunks_mut(q).zip(square.chunks(d)).enumerate() {
            sums.iter_mut().zip(&terms[..=i]).for_each(|(sum, &term)| *sum += f64::from(term));
        });
        self.add_strips(w, bytemuck::cast_slice_mut(lines), gram);
    }

    /// Adds the products of each strip with the dense columns, with the strips before it and with itself.
    fn add_strips(&self, w: &[f64], lines: &mut [Vector], gram: &mut [f64]) {
        let q = self.columns();
        let d = self.width;
        let mut weighted = [[0.0; BAND]; ROWS];
        let mut starts = [0; ROWS];
        vectorised!(for (b, down) in self.strips().enumerate() {
            for (((weighted, start), (first, values)), w) in
                weighted.iter_mut().zip(&mut starts).zip(down.rows()).zip(w)
            {
                (*weighted, *start) =
                    (values.map(|value| w * value), if down.banded { line(first) } else { first * q });
            }
            let rows = || starts.iter().copied().zip(weighted.iter().copied());
            for ((start, left), dense) in rows().zip(self.dense.chunks_exact(d.max(1))) {
                match down.banded {
                    true => add_products(&mut lines[start..][..d], left, dense),
                    false => add_scaled(&mut gram[start..][..d], left[0], dense),
                }
            }
            for across in self.strips().take(b + 1) {
                by_height!(across, W => if down.banded {
                    for ((start, left), (column, &right)) in rows().zip(across.rows()) {
                        add_products(&mut lines[start + column..start + column + W], left, &right[..W]);
                    }
                } else {
                    for ((start, left), (column, &right)) in rows().zip(across.rows()) {
                        add_scaled(&mut gram[start + column..start + column + W], left[0], &right[..W]);
                    }
                });
            }
        });
    }

    /// Writes xᵀVx for each row x, given a symmetric V and its [lines](Pairs::unfold).
    pub(crate) fn quadratic_forms(&mut self, v: &[f64], lines: &[f64], forms: &mut [f64]) {
        let x = self.dense();
        let q = self.columns();
        let d = self.width;
        let lines = bytemuck::cast_slice(lines);
        let below = &mut self.spare[..self.dense.len()];
        matmul(
            MatMut::from_row_major_slice_mut(below, self.rows, d),
            BlockStructure::Rectangular,
            Accum::Replace,
            x,
            BlockStructure::Rectangular,
            MatRef::from_row_major_slice(v, q, q).submatrix(0, 0, d, d),
            BlockStructure::StrictTriangularLower,
            2.0,
            Par::Seq,
        );
        vectorised!({
            for (j, diagonal) in v.iter().step_by(q + 1).take(d).enumerate() {
                (j..self.dense.len()).step_by(d).for_each(|i| self.spare[i] += diagonal * self.dense[i]);
            }
            for (i, form) in forms.iter_mut().enumerate() {
                *form = dot(&self.dense[i * d..][..d], &self.spare[i * d..][..d]);
            }
            for (b, down) in self.strips().enumerate() {
                match down.banded {
                    true => self.add_band_forms(b, down, lines, forms),
                    false => self.add_single_forms(b, down, v, forms),
                }
            }
        });
    }

    #[inline(always)]
    fn add_band_forms(&self, place: usize, down: Strip, lines: &[Vector], forms: &mut [f64]) {
        let mut sums = [[0.0; BAND]; ROWS];
        let mut starts = [0; ROWS];
        let d = self.width;
        starts.iter_mut().zip(down.rows()).for_each(|(start, (first, _))| *start = line(first));
        for ((sum, &start), dense) in sums.iter_mut().zip(&starts).zip(self.dense.chunks_exact(d.max(1))) {
            for (lines, dense) in lines[start..][..d].chunks(BAND).zip(dense.chunks(BAND)) {
                add_combination(sum, lines, dense);
            }
        }
        for across in self.strips().take(place + 1) {
            by_height!(across, W => for ((sum, start), (column, right)) in sums.iter_mut().zip(&starts).zip(across.rows()) {
                add_combination(sum, &lines[start + column..start + column + W], &right[..W]);
            });
        }
        for ((form, sum), (_, left)) in forms.iter_mut().zip(&sums).zip(down.rows()) {
            *form += dot(sum, left);
        }
    }

    #[inline(always)]
    fn add_single_forms(&self, place: usize, down: Strip, v: &[f64], forms: &mut [f64]) {
        let q = self.columns();
        let d = self.width;
        for (i, (form, (row, &[left, ..]))) in forms.iter_mut().zip(down.rows()).enumerate() {
            *form +=
                left * (left * v[row * q + row] + 2.0 * dot(&v[row * q..][..d], &self.dense[i * d..][..d]));
        }
        for across in self.strips().take(place) {
            by_height!(across, W => for ((form, (row, left)), (column, right)) in forms.iter_mut().zip(down.rows()).zip(across.rows()) {
                *form += 2.0 * left[0] * dot(&v[row * q + column..][..W], &right[..W]);
            });
        }
    }
}

/// The lower triangle of aᵀb, for two matrices of so many rows.
fn lower_product<T: RealField>(product: MatMut<T>, accumulation: Accum, operands: [&[T]; 2], rows: usize) {
    let [a, b] = operands.map(|operand| MatRef::from_row_major_slice(operand, rows, product.nrows()));
    let lower = BlockStructure::TriangularLower;
    let full = BlockStructure::Rectangular;
    matmul(product, lower, accumulation, a.transpose(), full, b, full, T::one_impl(), Par::Seq);
}

#[inline(always)]
fn add_products(sums: &mut [Vector], left: Vector, right: &[f64]) {
    for (sum, right) in sums.iter_mut().zip(right) {
        *sum = std::array::from_fn(|j| sum[j] + right * left[j]);
    }
}

#[inline(always)]
fn add_combination(sum: &mut Vector, vectors: &[Vector], factors: &[f64]) {
    let mut total = vectors[0].map(|entry| factors[0] * entry);
    vectors.iter().zip(factors).skip(1).for_each(|(vector, &factor)| add_scaled(&mut total, factor, vector));
    *sum = std::array::from_fn(|j| sum[j] + total[j]);
}
