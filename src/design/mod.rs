//! A design matrix as a list of blocks, in the form that the passes read.
//!
//! The columns here are *local*: one for every level of a factor, and one for every function of a
//! spline's local basis. A small matrix, the `map` input of the shipped graphs, takes a model's
//! coefficients to them, so a formula's n × p matrix never exists.

mod bands;
mod margin;
mod packed;
pub(crate) mod pairs;
mod products;
mod proxy;
mod rows;
mod spline;
mod survey;
pub mod tile;

use ndarray::{ArcArray2, Array2};

pub use margin::Margin;
pub use packed::Structure;
pub(crate) use spline::BAND;
pub use spline::Spline;

use crate::{Error, Result};

/// Dense columns, followed by any number of blocks: indicators, splines, curves, and products of those.
///
/// The passes are fastest if [curves](Margin::curves) come first, and the other blocks from narrow to wide.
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
    dense: ArcArray2<f64>,
    blocks: Vec<Block>,
    /// Whether it takes the kernels that serve any design, even if it has only dense columns.
    is_of_formula: bool,
}

/// The row-wise Kronecker product of its margins.
#[derive(Clone, Debug)]
struct Block {
    first: usize,
    width: usize,
    margins: Vec<Margin>,
}

impl Design {
    /// A design of dense columns, of which there may be none.
    pub fn new(dense: Array2<f64>) -> Self {
        let dense = if dense.is_standard_layout() { dense } else { dense.as_standard_layout().into_owned() };
        Self::sharing(dense.into_shared())
    }

    /// A design that shares its dense columns, which must be in C order.
    pub(crate) fn sharing(dense: ArcArray2<f64>) -> Self {
        Self { dense, blocks: Vec::new(), is_of_formula: false }
    }

    /// The start of a formula's design.
    pub(crate) fn of_formula(dense: Array2<f64>) -> Self {
        Self { is_of_formula: true, ..Self::new(dense) }
    }

    /// Appends a column for each of `levels`, in which row i has a 1 at `codes[i]`.
    pub fn with_indicator(self, levels: usize, codes: Vec<u32>) -> Result<Self> {
        self.with_product(vec![Margin::indicator(levels, codes)?])
    }

    /// Appends the basis of `spline`, evaluated at `covariate`.
    pub fn with_banded(self, spline: &Spline, covariate: &[f64]) -> Result<Self> {
        self.with_product(vec![Margin::banded(spline, covariate)?])
    }

    /// Appends a column for each choice of one column from every margin, with the last margin's varying
    /// fastest. It is the product of those columns, but only the margins are kept.
    pub fn with_product(mut self, mut margins: Vec<Margin>) -> Result<Self> {
        if let Some(margin) = margins.iter().find(|margin| margin.rows != self.rows()) {
            let problem = format!("has {} rows, but the design has {}", margin.rows, self.rows());
            return Err(Error::input("margin", problem));
        }
        let width = margins.iter().fold(1usize, |width, margin| width.saturating_mul(margin.width));
        if margins.is_empty()
            || margins.iter().any(|margin| margin.height == 0)
            || width.saturating_add(self.columns()) > i32::MAX as usize
        {
            return Err(Error::input("margins", "must have from 1 to 2³¹ columns in their product"));
        }
        // A single column only scales the others, so it can go anywhere.
        margins.sort_by_key(|margin| margin.width > 1);
        self.blocks.push(Block { first: self.columns(), width, margins });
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
        (0..self.rows()).for_each(|row| self.each_in_row(row, |column, value| matrix[[row, column]] = value));
        matrix
    }

    /// Calls `visit` with the column and the value of each entry that a row stores.
    pub fn each_in_row(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        self.dense.row(row).iter().enumerate().for_each(|(column, &value)| visit(column, value));
        for block in &self.blocks {
            Margin::each_of_product(&block.margins, row, &mut |column, value| {
                visit(block.first + column, value)
            });
        }
    }

    /// The curves that follow the dense columns, which the passes evaluate as more of those, and the other blocks.
    fn split(&self) -> (&[Block], &[Block]) {
        let is_curves = |block: &&Block| matches!(&block.margins[..], [only] if only.is_curves());
        self.blocks.split_at(self.blocks.iter().take_while(is_curves).count())
    }

    /// The number of dense columns, counting the curves that follow them.
    fn full_columns(&self) -> usize {
        self.split().1.first().map_or(self.columns(), |block| block.first)
    }

    pub(crate) fn dense(&self) -> &[f64] {
        self.dense.as_slice().expect("`new` keeps the dense columns in C order")
    }
}

impl Block {
    /// The margin whose columns vary fastest, and then the others outwards from it.
    fn split(&self) -> (&Margin, impl Iterator<Item = &Margin>) {
        let (last, others) = self.margins.split_last().expect("a block has a margin");
        (last, others.iter().rev())
    }

    /// The number of its runs in each row, and whether those are bands.
    fn runs(&self) -> (usize, bool) {
        let (runs, banded) = self.split().0.runs();
        let others = self.split().1;
        (others.fold(runs, |runs, margin| runs * margin.height), banded)
    }
}
