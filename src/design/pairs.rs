//! The CPU's sums over pairs of a row's non-zeros: XᵀWX, and xᵀVx.

use faer::{
    Accum, MatMut, MatRef, Par,
    linalg::matmul::triangular::{BlockStructure, matmul},
    traits::RealField,
};

use super::{
    BAND, Structure,
    bands::{self, Vector, line},
    tile::{ROWS, Strip, Tile},
};
use crate::linalg::simd::{Fma, add_scaled, dot, vectorised};

/// The shapes of one design's lines.
#[derive(Clone, Copy)]
pub struct Pairs {
    columns: usize,
    lines: usize,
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
        bands::add_gram(self, w, lines);
        vectorised!(|fma| for (place, single) in self.singles() {
            let mut rows = [(0, 0.0); ROWS];
            for ((slot, (row, values)), w) in rows.iter_mut().zip(single.rows()).zip(w) {
                *slot = (row * q, w * values[0]);
            }
            for (&(start, left), dense) in rows.iter().zip(self.dense.chunks_exact(d.max(1))) {
                add_scaled(&mut gram[start..][..d], left, dense);
            }
            for earlier in self.strips().take(place + 1) {
                let terms = rows.iter().zip(earlier.rows());
                if earlier.banded {
                    for (&(start, left), (column, right)) in terms {
                        let sum = gram[start + column..].first_chunk_mut().expect("it is a band");
                        *sum = fma.scaled(left, *right, *sum);
                    }
                } else {
                    terms.for_each(|(&(start, left), (column, right))| {
                        gram[start + column] += left * right[0]
                    });
                }
            }
        });
    }

    /// Writes xᵀVx for each row x, given a symmetric V and its [lines](Pairs::unfold).
    pub(crate) fn quadratic_forms(&mut self, v: &[f64], lines: &[f64], forms: &mut [f64]) {
        let x = self.dense();
        let q = self.columns();
        let d = self.width;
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
        let diagonal = Vec::from_iter(v.iter().copied().step_by(q + 1).take(d));
        forms.fill(0.0);
        vectorised!(|fma| {
            let rows = self.spare.chunks_exact_mut(d.max(1)).zip(self.dense.chunks_exact(d.max(1)));
            for (form, (image, row)) in forms.iter_mut().zip(rows) {
                image.iter_mut().zip(row).zip(&diagonal).for_each(|((image, x), v)| *image += v * x);
                *form = dot(row, image);
            }
            for (place, single) in self.singles() {
                self.add_single_forms(fma, place, single, v, forms);
            }
        });
        bands::add_forms(self, bytemuck::cast_slice(lines), forms);
    }

    /// The strips with one non-zero in each row, and their places among all.
    #[inline(always)]
    fn singles(&self) -> impl Iterator<Item = (usize, Strip<'_>)> {
        self.strips().enumerate().filter(|(_, strip)| !strip.banded)
    }

    #[inline(always)]
    fn add_single_forms(&self, fma: Fma, place: usize, down: Strip, v: &[f64], forms: &mut [f64]) {
        let q = self.columns();
        let d = self.width;
        // Each row's line of V times its earlier strips is the sum of its vector.
        let mut sums = [[0.0; BAND]; ROWS];
        for across in self.strips().take(place) {
            let terms = sums.iter_mut().zip(down.rows()).zip(across.rows());
            if across.banded {
                for ((sum, (row, _)), (column, right)) in terms {
                    *sum = fma.products(
                        *v[row * q + column..].first_chunk().expect("it is a band"),
                        *right,
                        *sum,
                    );
                }
            } else {
                terms.for_each(|((sum, (row, _)), (column, right))| {
                    *sum = fma.scaled(v[row * q + column], *right, *sum)
                });
            }
        }
        for (i, (form, (row, &[left, ..]))) in forms.iter_mut().zip(down.rows()).enumerate() {
            let earlier = sums[i].iter().sum::<f64>() + dot(&v[row * q..][..d], &self.dense[i * d..][..d]);
            *form += left * (left * v[row * q + row] + 2.0 * earlier);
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
