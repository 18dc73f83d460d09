//! The part of XᵀWX and of xᵀVx in which the later of two columns is in a band.
//!
//! The bands of two rows may overlap, and a processor stalls when it reads a vector that it has just written a part
//! of. So each column where a band can start has a *line* of its own, with one aligned vector for every column up to
//! the band's last. Those lines stand for four rows of a lower triangle, and overlap only when they are folded into it.
//!
//! A row's earlier non-zeros stay in registers while they meet several bands, which spares loading them for each.

use super::{
    BAND,
    tile::{ROWS, Strip, Tile},
};
use crate::linalg::simd::{Fma, vectorised};

pub type Vector = [f64; BAND];

/// The vectors that come before a line.
#[inline(always)]
pub fn line(first: usize) -> usize {
    first * (first + 2 * BAND - 1) / 2
}

/// A strip with [`BAND`] non-zeros in each row.
struct Band<'a> {
    /// The first vector of each row's line.
    starts: [u32; ROWS],
    values: &'a [Vector; ROWS],
}

/// Up to [`BAND`] non-zeros of each row, to be multiplied by the bands that come after them.
#[repr(align(32))]
struct Scalars {
    values: [Vector; ROWS],
    /// The column of each value.
    columns: [[u32; ROWS]; BAND],
    count: usize,
}

/// What is done with the products of some scalars and some bands.
trait Products {
    /// Takes W scalars of each row with G bands.
    fn add<const W: usize, const G: usize, const ADJACENT: bool>(
        &mut self,
        fma: Fma,
        rows: usize,
        scalars: &Scalars,
        bands: &[Band; G],
    );

    /// Takes one row's dense columns, if those are many, with one band.
    fn add_dense(&mut self, fma: Fma, row: usize, dense: &[f64], band: &Band);

    /// What a row's scalars are multiplied by.
    fn weight(&self, row: usize) -> f64;
}

/// Adds to the lines of XᵀWX.
pub fn add_gram(tile: &Tile, w: &[f64], lines: &mut [Vector]) {
    each_product(tile, &mut Gram { w, lines });
}

/// Adds to each row's xᵀVx, given the lines of V.
pub fn add_forms(tile: &Tile, lines: &[Vector], forms: &mut [f64]) {
    let mut products = Forms { sums: [[0.0; BAND]; ROWS], lines };
    each_product(tile, &mut products);
    forms.iter_mut().zip(&products.sums).for_each(|(form, [a, b, c, d])| *form += (a + b) + (c + d));
}

fn each_product(tile: &Tile, products: &mut impl Products) {
    if !tile.strips().any(|strip| strip.banded) {
        return;
    }
    let d = tile.width;
    let rows = tile.rows.min(ROWS);
    let mut bands = Vec::new();
    let mut scalars = Scalars { values: [[0.0; BAND]; ROWS], columns: [[0; ROWS]; BAND], count: 0 };
    vectorised!(|fma| {
        for Strip { firsts, values, .. } in tile.strips().filter(|strip| strip.banded) {
            let band = bands.push_mut(Band { starts: *firsts, values });
            band.starts.iter_mut().for_each(|first| *first = line(*first as usize) as u32);
        }
        if d < BAND {
            for column in 0..d {
                scalars
                    .push(rows, &[column as u32; ROWS], |i| products.weight(i) * tile.dense[i * d + column]);
            }
        } else {
            for band in &bands {
                for (row, dense) in tile.dense.chunks_exact(d).enumerate() {
                    products.add_dense(fma, row, dense, band);
                }
            }
        }
        let mut later = &bands[..];
        for strip in tile.strips() {
            if scalars.count == BAND || strip.banded {
                match std::mem::take(&mut scalars.count) {
                    0 => {}
                    1 => in_groups::<1, false>(fma, rows, &scalars, later, products),
                    2 => in_groups::<2, false>(fma, rows, &scalars, later, products),
                    3 => in_groups::<3, false>(fma, rows, &scalars, later, products),
                    _ => in_groups::<BAND, false>(fma, rows, &scalars, later, products),
                }
            }
            if strip.banded {
                scalars.columns[0] = *strip.firsts;
                for i in 0..rows {
                    scalars.values[i] = fma.scaled(products.weight(i), strip.values[i], [0.0; BAND]);
                }
                in_groups::<BAND, true>(fma, rows, &scalars, later, products);
                later = &later[1..];
            } else {
                scalars.push(rows, strip.firsts, |i| products.weight(i) * strip.values[i][0]);
            }
        }
    });
}

#[inline(always)]
fn in_groups<const W: usize, const ADJACENT: bool>(
    fma: Fma,
    rows: usize,
    scalars: &Scalars,
    bands: &[Band],
    products: &mut impl Products,
) {
    let (fours, rest) = bands.as_chunks::<4>();
    let (twos, rest) = rest.as_chunks::<2>();
    for group in fours {
        products.add::<W, 4, ADJACENT>(fma, rows, scalars, group);
    }
    for group in twos {
        products.add::<W, 2, ADJACENT>(fma, rows, scalars, group);
    }
    for group in rest.as_chunks().0 {
        products.add::<W, 1, ADJACENT>(fma, rows, scalars, group);
    }
}

impl Scalars {
    #[inline(always)]
    fn push(&mut self, rows: usize, columns: &[u32; ROWS], value: impl Fn(usize) -> f64) {
        self.columns[self.count] = *columns;
        for i in 0..rows {
            self.values[i][self.count] = value(i);
        }
        self.count += 1;
    }

    /// The column of each of a row's values. If they are `ADJACENT`, only the first is stored.
    #[inline(always)]
    fn columns<const W: usize, const ADJACENT: bool>(&self, row: usize) -> [usize; W] {
        std::array::from_fn(|j| {
            if ADJACENT { self.columns[0][row] as usize + j } else { self.columns[j][row] as usize }
        })
    }
}

struct Gram<'a> {
    w: &'a [f64],
    lines: &'a mut [Vector],
}

impl Products for Gram<'_> {
    #[inline(always)]
    fn add<const W: usize, const G: usize, const ADJACENT: bool>(
        &mut self,
        fma: Fma,
        rows: usize,
        scalars: &Scalars,
        bands: &[Band; G],
    ) {
        let lines = &mut *self.lines;
        let values: [_; G] = std::array::from_fn(|g| bands[g].values);
        for i in 0..rows {
            let factors = scalars.values[i];
            let columns = scalars.columns::<W, ADJACENT>(i);
            for g in 0..G {
                let start = bands[g].starts[i] as usize;
                let values = values[g][i];
                // From the last, so that its check of the bounds serves for those adjacent to it.
                for j in (0..W).rev() {
                    let sum = &mut lines[start + columns[j]];
                    *sum = fma.scaled(factors[j], values, *sum);
                }
            }
        }
    }

    #[inline(always)]
    fn add_dense(&mut self, fma: Fma, row: usize, dense: &[f64], band: &Band) {
        let weighted = fma.scaled(self.w[row], band.values[row], [0.0; BAND]);
        for (sum, &x) in self.lines[band.starts[row] as usize..].iter_mut().zip(dense) {
            *sum = fma.scaled(x, weighted, *sum);
        }
    }

    #[inline(always)]
    fn weight(&self, row: usize) -> f64 {
        self.w[row]
    }
}

#[repr(align(32))]
struct Forms<'a> {
    /// Each row's form so far is the sum of its vector.
    sums: [Vector; ROWS],
    lines: &'a [Vector],
}

impl Products for Forms<'_> {
    #[inline(always)]
    fn add<const W: usize, const G: usize, const ADJACENT: bool>(
        &mut self,
        fma: Fma,
        rows: usize,
        scalars: &Scalars,
        bands: &[Band; G],
    ) {
        let lines = self.lines;
        let values: [_; G] = std::array::from_fn(|g| bands[g].values);
        for (i, sum) in self.sums[..rows].iter_mut().enumerate() {
            let columns = scalars.columns::<W, ADJACENT>(i);
            let mut totals = [[0.0; BAND]; W];
            for g in 0..G {
                let start = bands[g].starts[i] as usize;
                for j in (0..W).rev() {
                    totals[j] = fma.products(lines[start + columns[j]], values[g][i], totals[j]);
                }
            }
            let terms = scalars.values[i].into_iter().zip(totals);
            *sum = terms.fold(*sum, |sum, (factor, total)| fma.scaled(factor, total, sum));
        }
    }

    #[inline(always)]
    fn add_dense(&mut self, fma: Fma, row: usize, dense: &[f64], band: &Band) {
        // Short sums, which do not wait for each other.
        for (lines, dense) in self.lines[band.starts[row] as usize..].chunks(BAND).zip(dense.chunks(BAND)) {
            let mut total = [0.0; BAND];
            for (line, &x) in lines.iter().zip(dense) {
                total = fma.scaled(x, *line, total);
            }
            self.sums[row] = fma.products(total, band.values[row], self.sums[row]);
        }
    }

    #[inline(always)]
    fn weight(&self, _: usize) -> f64 {
        1.0
    }
}
