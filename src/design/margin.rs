//! One factor of a block. A row's non-zeros in it are adjacent.

use ndarray::Array2;

use super::{BAND, Spline, spline::Piece};
use crate::{Error, Result};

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
    pub(super) pieces: Vec<Piece>,
}

impl Margin {
    /// A column for each of `levels`, in which row i has a 1 at `codes[i]`.
    pub fn indicator(levels: usize, codes: Vec<u32>) -> Result<Self> {
        if let Some(row) = codes.iter().position(|&code| code as usize >= levels) {
            let problem = format!("has level {} in row {}, of only {levels} levels", codes[row], row + 1);
            return Err(Error::input("codes", problem));
        }
        Ok(Self { rows: codes.len(), width: levels, height: 1, index: codes, values: vec![], pieces: vec![] })
    }

    /// The basis of `spline`, evaluated at `covariate`.
    pub fn banded(spline: &Spline, covariate: &[f64]) -> Result<Self> {
        if let Some(row) = covariate.iter().position(|x| !x.is_finite()) {
            return Err(Error::input("covariate", format!("is not finite in row {}", row + 1)));
        }
        let (index, values) = covariate.iter().map(|&x| spline.locate(x)).unzip();
        let (width, pieces) = (spline.columns(), spline.pieces().to_vec());
        Ok(Self { rows: covariate.len(), width, height: BAND, index, values, pieces })
    }

    /// Plain columns.
    pub fn dense(columns: Array2<f64>) -> Self {
        let (rows, width) = columns.dim();
        Self {
            rows,
            width,
            height: width,
            index: vec![],
            values: columns.into_iter().collect(),
            pieces: vec![],
        }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn height(&self) -> usize {
        self.height
    }

    /// The column and value of one of a row's non-zeros.
    #[inline(always)]
    pub(crate) fn entry(&self, row: usize, j: usize) -> (usize, f64) {
        let index = self.index.get(row).map_or(0, |&index| index as usize);
        match self.pieces.get(index) {
            Some(piece) => (piece.first as usize + j, piece.at(self.values[row])[j]),
            None => (index + j, self.values.get(row * self.height + j).copied().unwrap_or(1.0)),
        }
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
            for (own, value) in (0..margin.height).map(|j| margin.entry(row, j)) {
                let (column, product) = (column * margin.width + own, product * value);
                if rest.is_empty() {
                    visit(column, product)
                } else {
                    within(rest, row, (column, product), visit)
                }
            }
        }
        within(margins, row, (0, 1.0), visit);
    }

    /// The CPU takes a row's non-zeros in runs: this many, and whether each has [`BAND`] of them or one.
    pub(super) fn runs(&self) -> (usize, bool) {
        if self.height < BAND { (self.height, false) } else { (self.height.div_ceil(BAND), true) }
    }

    /// A run's first column and its values. The last run may start early, with zeros.
    #[inline(always)]
    pub(super) fn run(&self, row: usize, run: usize) -> (usize, [f64; BAND]) {
        if !self.pieces.is_empty() {
            let piece = &self.pieces[self.index[row] as usize];
            (piece.first as usize, piece.at(self.values[row]))
        } else if self.height < BAND {
            let (column, value) = self.entry(row, run);
            (column, [value, 0.0, 0.0, 0.0])
        } else {
            let first = (BAND * run).min(self.height - BAND);
            let values = &self.values[row * self.height + first..][..BAND];
            (first, std::array::from_fn(|j| if first + j < BAND * run { 0.0 } else { values[j] }))
        }
    }
}
