//! A design matrix as a list of blocks, in the form that the passes read.
//!
//! The columns here are *local*: one for every level of a factor, and one for every function of a
//! spline's local basis. A small matrix, the `map` input of the shipped graphs, takes a model's
//! coefficients to them, so a formula's n × p matrix never exists.

mod packed;
mod spline;
pub(crate) mod tile;

use ndarray::Array2;

pub use packed::Structure;
pub(crate) use spline::BAND;
pub use spline::Spline;

use crate::{Error, Result};

/// Dense columns, followed by any number of indicator and banded blocks.
///
/// ```
/// # use fitgraph::design::{Design, Spline};
/// let age = [41.0, 55.5, 62.0, 70.0];
/// let design = Design::new(ndarray::Array2::ones((4, 1)))
///     .with_indicator(2, vec![0, 1, 1, 0])?
///     .with_banded(&Spline::natural(&[41.0, 50.0, 60.0, 70.0])?, &age)?;
/// assert_eq!(design.columns(), 1 + 2 + 4);
/// # Ok::<(), fitgraph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Design {
    dense: Array2<f64>,
    blocks: Vec<Block>,
}

/// A block whose non-zeros in a row are adjacent: one for an indicator, [`BAND`] for a spline.
#[derive(Clone, Debug)]
struct Block {
    first: usize,
    width: usize,
    /// Each row's level, or its piece of the spline.
    index: Vec<u32>,
    /// Where each row lies in its piece. Empty for an indicator, as `pieces` is.
    position: Vec<f64>,
    pieces: Vec<spline::Piece>,
}

impl Design {
    /// A design of dense columns, of which there may be none.
    pub fn new(dense: Array2<f64>) -> Self {
        let dense = if dense.is_standard_layout() { dense } else { dense.as_standard_layout().into_owned() };
        Self { dense, blocks: Vec::new() }
    }

    /// Appends a column for each of `levels`, in which row i has a 1 at `codes[i]`.
    pub fn with_indicator(self, levels: usize, codes: Vec<u32>) -> Result<Self> {
        if let Some(row) = codes.iter().position(|&code| code as usize >= levels) {
            let problem = format!("has level {} in row {}, of only {levels} levels", codes[row], row + 1);
            return Err(Error::input("codes", problem));
        }
        let first = self.columns();
        self.with("codes", Block { first, width: levels, index: codes, position: vec![], pieces: vec![] })
    }

    /// Appends the basis of `spline`, evaluated at `covariate`.
    pub fn with_banded(self, spline: &Spline, covariate: &[f64]) -> Result<Self> {
        if let Some(row) = covariate.iter().position(|x| !x.is_finite()) {
            return Err(Error::input("covariate", format!("is not finite in row {}", row + 1)));
        }
        let (index, position) = covariate.iter().map(|&x| spline.locate(x)).unzip();
        let (first, width, pieces) = (self.columns(), spline.columns(), spline.pieces().to_vec());
        self.with("covariate", Block { first, width, index, position, pieces })
    }

    fn with(mut self, name: &str, block: Block) -> Result<Self> {
        if block.index.len() != self.rows() {
            let problem = format!("has {} rows, but the design has {}", block.index.len(), self.rows());
            return Err(Error::input(name, problem));
        }
        self.blocks.push(block);
        Ok(self)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.dense.nrows()
    }

    /// The number of local columns.
    pub fn columns(&self) -> usize {
        self.blocks.last().map_or(self.dense.ncols(), |block| block.first + block.width)
    }

    /// The whole matrix, for checks and small problems.
    pub fn to_dense(&self) -> Array2<f64> {
        let mut matrix = Array2::zeros((self.rows(), self.columns()));
        matrix.slice_mut(ndarray::s![.., ..self.dense.ncols()]).assign(&self.dense);
        for block in &self.blocks {
            for row in 0..self.rows() {
                let (first, values) = block.band(row);
                (0..block.height()).for_each(|j| matrix[[row, first + j]] = values[j]);
            }
        }
        matrix
    }

    pub(crate) fn dense(&self) -> &[f64] {
        self.dense.as_slice().expect("`new` keeps the dense columns in C order")
    }
}

impl Block {
    /// The non-zeros in a row.
    fn height(&self) -> usize {
        if self.pieces.is_empty() { 1 } else { BAND }
    }

    /// A row's first non-zero column in the design, and the values from there on.
    #[inline(always)]
    fn band(&self, row: usize) -> (usize, [f64; BAND]) {
        let index = self.index[row] as usize;
        match self.pieces.get(index) {
            Some(piece) => (self.first + piece.first as usize, piece.at(self.position[row])),
            None => (self.first + index, [1.0, 0.0, 0.0, 0.0]),
        }
    }
}
