//! One factor of a block. A row's non-zeros in it are adjacent.

use std::{ops::Range, sync::Arc};

use bytemuck::cast_slice;
use ndarray::{Array2, ArrayView3};

use super::{BAND, Spline, spline::Piece};
use crate::{
    Error, Result,
    linalg::simd::{prefetch, vectorised},
    util::parallel,
};

/// Some columns of a design, to be [multiplied](super::Design::with_product) row by row with others.
#[derive(Clone, Debug)]
pub struct Margin {
    pub(super) rows: usize,
    pub(super) width: usize,
    /// The non-zeros in a row.
    pub(super) height: usize,
    /// Each row's level, or its piece of the spline.
    pub(super) index: Vec<u32>,
    /// Where each row lies in its piece, or else its non-zeros. An indicator has none.
    pub(super) values: Vec<f64>,
    /// For each piece, its cubics by power and then by function, and the bits of its first column.
    pub(super) pieces: Arc<[f64]>,
    /// For curves, where each piece but the first starts.
    pub(super) knots: Arc<[f64]>,
}

impl Margin {
    /// A column for each of `levels`, in which row i has a 1 at `codes[i]`.
    pub fn indicator(levels: usize, codes: Vec<u32>) -> Result<Self> {
        if let Some(row) = parallel::position(&codes, |&code| code as usize >= levels) {
            let problem = format!("has level {} in row {}, of only {levels} levels", codes[row], row + 1);
            return Err(Error::input("codes", problem));
        }
        Ok(Self {
            rows: codes.len(),
            width: levels,
            height: 1,
            index: codes,
            values: vec![],
            pieces: [].into(),
            knots: [].into(),
        })
    }

    /// The basis of `spline`, evaluated at `covariate`.
    pub fn banded(spline: &Spline, covariate: &[f64]) -> Result<Self> {
        check(covariate)?;
        let (index, values) = spline.locate(covariate);
        let width = spline.columns();
        let pieces = cast_slice(spline.pieces()).into();
        Ok(Self { rows: covariate.len(), width, height: BAND, index, values, pieces, knots: [].into() })
    }

    /// Functions that are cubic between some increasing `knots`, evaluated at `covariate`. Each row keeps only its
    /// place among the knots.
    ///
    /// `cubics` is by piece, by power and by function. A piece's variable is the distance from the knot that starts
    /// it. The first piece lies before every knot, and measures from the first.
    pub fn curves(knots: &[f64], cubics: ArrayView3<f64>, covariate: &[f64]) -> Result<Self> {
        check(covariate)?;
        if knots.is_empty() || !knots.is_sorted() || knots.iter().any(|knot| !knot.is_finite()) {
            return Err(Error::input("knots", "must be one or more finite, increasing numbers"));
        }
        let (count, powers, width) = cubics.dim();
        if [count, powers] != [knots.len() + 1, 4] {
            return Err(Error::input(
                "cubics",
                "must have four powers for each piece, and one more piece than knots",
            ));
        }
        let (index, values) = parallel::locate(knots, covariate, |piece, x| x - knots[piece.max(1) - 1]);
        let pieces = cubics.outer_iter().flat_map(|piece| piece.into_iter().copied().chain([0.0])).collect();
        Ok(Self { rows: covariate.len(), width, height: width, index, values, pieces, knots: knots.into() })
    }

    /// Plain columns.
    pub fn dense(columns: Array2<f64>) -> Self {
        let (rows, width) = columns.dim();
        let values = match columns.is_standard_layout() {
            true => {
                let (mut values, first) = columns.into_raw_vec_and_offset();
                values.drain(..first.unwrap_or(0));
                values.truncate(rows * width);
                values
            }
            false => columns.into_iter().collect(),
        };
        Self { rows, width, height: width, index: vec![], values, pieces: [].into(), knots: [].into() }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn height(&self) -> usize {
        self.height
    }

    /// Whether it is evaluated from cubics, and has no zeros to skip.
    pub(crate) fn is_curves(&self) -> bool {
        !self.pieces.is_empty() && self.height == self.width
    }

    #[inline(always)]
    fn piece(&self, row: usize) -> &[f64] {
        let size = 4 * self.height + 1;
        &self.pieces[self.index[row] as usize * size..][..size]
    }

    /// A row's cubics, by power, and its place in them.
    #[inline(always)]
    fn cubics(&self, row: usize) -> ([&[f64]; 4], f64) {
        // The cubics overflow the nearer caches, and the processor cannot guess which come next.
        self.piece((row + 8).min(self.rows - 1)).chunks(8).for_each(|line| prefetch(line, 0));
        let piece = self.piece(row);
        (std::array::from_fn(|power| &piece[power * self.height..][..self.height]), self.values[row])
    }

    /// One row of curves.
    #[inline(always)]
    fn evaluate(&self, row: usize) -> impl Iterator<Item = f64> {
        let ([a, b, c, d], t) = self.cubics(row);
        a.iter().zip(b).zip(c).zip(d).map(move |(((a, b), c), d)| a + t * (b + t * (c + t * d)))
    }

    /// Writes one row of curves to the start of `line`. It goes by whole vectors, of which the last may overlap
    /// the one before, since the compiler leaves a loop this short to scalar code.
    #[inline(always)]
    pub(super) fn trace(&self, row: usize, line: &mut [f64]) {
        let Some(last) = self.height.checked_sub(BAND) else {
            return line.iter_mut().zip(self.evaluate(row)).for_each(|(to, value)| *to = value);
        };
        let (cubics, t) = self.cubics(row);
        for run in 0..self.height.div_ceil(BAND) {
            let first = (BAND * run).min(last);
            let part = |power: usize| -> [f64; BAND] {
                cubics[power][first..][..BAND].try_into().expect("it is a band")
            };
            let a = part(0);
            let b = part(1);
            let c = part(2);
            let d = part(3);
            let values: [f64; BAND] = std::array::from_fn(|j| a[j] + t * (b[j] + t * (c[j] + t * d[j])));
            line[first..][..BAND].copy_from_slice(&values);
        }
    }

    /// The column and value of one of a row's non-zeros.
    #[inline(always)]
    pub(crate) fn entry(&self, row: usize, j: usize) -> (usize, f64) {
        if self.pieces.is_empty() {
            let index = self.index.get(row).map_or(0, |&index| index as usize);
            return (index + j, self.values.get(row * self.height + j).copied().unwrap_or(1.0));
        }
        let piece = self.piece(row);
        let t = self.values[row];
        let first = piece[4 * self.height].to_bits();
        let cubic = |power: usize| piece[power * self.height + j];
        (first as usize + j, cubic(0) + t * (cubic(1) + t * (cubic(2) + t * cubic(3))))
    }

    /// Calls `visit` with the column and value of each of a row's non-zeros.
    #[inline(always)]
    pub(crate) fn each(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        if self.is_curves() {
            self.evaluate(row).enumerate().for_each(|(column, value)| visit(column, value));
        } else if self.index.is_empty() {
            let line = &self.values[row * self.height..][..self.height];
            line.iter().enumerate().for_each(|(column, &value)| visit(column, value));
        } else {
            (0..self.height).map(|j| self.entry(row, j)).for_each(|(column, value)| visit(column, value));
        }
    }

    /// Its part of [`Design::add_rows`](super::Design::add_rows).
    pub(super) fn add_rows(&self, entries: &[(usize, usize, f64)], sums: &mut [f64]) {
        vectorised!(if !self.pieces.is_empty() && self.height == BAND {
            let pieces: &[Piece] = cast_slice(&self.pieces);
            for &(row, place, weight) in entries {
                let piece = &pieces[self.index[row] as usize];
                let values = piece.at(self.values[row]);
                let band: &mut [f64; BAND] =
                    sums[place + piece.first as usize..].first_chunk_mut().expect("it is a band");
                *band = std::array::from_fn(|j| band[j] + weight * values[j]);
            }
        } else if self.is_curves() {
            let mut line = vec![0.0; self.height];
            for &(row, place, weight) in entries {
                self.trace(row, &mut line);
                sums[place..].iter_mut().zip(&line).for_each(|(sum, value)| *sum += weight * value);
            }
        } else {
            for &(row, place, weight) in entries {
                for j in 0..self.height {
                    let (column, value) = self.entry(row, j);
                    sums[place + column] += weight * value;
                }
            }
        })
    }

    /// Calls `visit` with the column and value of each of a row's non-zeros in a product, whose last margin varies
    /// fastest.
    #[inline]
    pub(crate) fn each_of_product(margins: &[Self], row: usize, visit: &mut impl FnMut(usize, f64)) {
        fn within(
            margins: &[Margin],
            row: usize,
            (column, product): (usize, f64),
            visit: &mut impl FnMut(usize, f64),
        ) {
            let Some((margin, rest)) = margins.split_first() else { return visit(column, product) };
            margin.each(row, |local, value| {
                let column = column * margin.width + local;
                let product = product * value;
                if rest.is_empty() {
                    visit(column, product)
                } else {
                    within(rest, row, (column, product), visit)
                }
            });
        }
        within(margins, row, (0, 1.0), visit);
    }

    /// The CPU takes a row's non-zeros in runs: this many, and whether each has [`BAND`] of them or one.
    pub(super) fn runs(&self) -> (usize, bool) {
        if self.height < BAND { (self.height, false) } else { (self.height.div_ceil(BAND), true) }
    }

    /// Calls `put` with a slot, and with the first column and the values of one run, for each of some rows.
    #[inline(always)]
    pub(super) fn each_run<T>(
        &self,
        rows: Range<usize>,
        run: usize,
        slots: impl Iterator<Item = T>,
        put: impl Fn(T, usize, [f64; BAND]),
    ) {
        if !self.pieces.is_empty() && self.height == BAND {
            let pieces: &[Piece] = cast_slice(&self.pieces);
            let (indices, places) = (&self.index[rows.clone()], &self.values[rows]);
            for (i, (slot, (&index, &t))) in slots.zip(indices.iter().zip(places)).enumerate() {
                // A tile reads too little of each of too many columns for the processor to fetch the next by itself.
                prefetch(indices, indices.len() + i);
                prefetch(places, indices.len() + i);
                let piece = &pieces[index as usize];
                put(slot, piece.first as usize, piece.at(t));
            }
        } else if self.values.is_empty() {
            slots
                .zip(&self.index[rows])
                .for_each(|(slot, &level)| put(slot, level as usize, [1.0, 0.0, 0.0, 0.0]));
        } else {
            for (slot, row) in slots.zip(rows) {
                let (first, values) = self.run(row, run);
                put(slot, first, values);
            }
        }
    }

    /// The first column and the values of one of a row's runs. The last run may start early, with zeros.
    #[inline(always)]
    fn run(&self, row: usize, run: usize) -> (usize, [f64; BAND]) {
        if self.height < BAND {
            let (column, value) = self.entry(row, run);
            (column, [value, 0.0, 0.0, 0.0])
        } else {
            let first = (BAND * run).min(self.height - BAND);
            let values: [f64; BAND] = match self.pieces.is_empty() {
                true => self.values[row * self.height + first..][..BAND].try_into().expect("it is a band"),
                false => std::array::from_fn(|j| self.entry(row, first + j).1),
            };
            (first, std::array::from_fn(|j| if first + j < BAND * run { 0.0 } else { values[j] }))
        }
    }
}

fn check(covariate: &[f64]) -> Result<()> {
    match parallel::position(covariate, |x| !x.is_finite()) {
        Some(row) => Err(Error::input("covariate", format!("is not finite in row {}", row + 1))),
        None => Ok(()),
    }
}
