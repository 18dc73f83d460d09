//! Lays out terms as a design, for a fit and for a prediction alike.

use faer::Mat;
use ndarray::Array2;
use rayon::prelude::*;

use super::term::{Evaluated, Term};
use crate::{
    Error, Result,
    design::{Design, Margin},
    util::limits::MAX_LOCAL_COLUMNS,
};

/// A term with at most this many cells is kept dense, which is then the cheaper form.
const FEW_CELLS: usize = 2;

/// The rows of the dense columns that are filled together, a term at a time.
const BLOCK: usize = 512;

pub(crate) struct Layout {
    pub dense: Array2<f64>,
    /// The dense column of each parametric coefficient that has one.
    pub columns: Vec<(usize, usize)>,
    /// From the coefficients to the design's columns.
    map: Mat<f64>,
    blocks: Vec<Vec<Margin>>,
}

fn width(margins: &[Margin]) -> usize {
    margins.iter().map(Margin::width).product()
}

/// The first so many columns of each product. Any others are a spare cell's.
fn side_by_side(products: &[(&[Margin], usize)], rows: usize) -> Array2<f64> {
    let total_width = products.iter().map(|product| product.1).sum();
    let mut matrix = Array2::zeros((rows, total_width));
    let blocks = matrix.as_slice_mut().expect("it is new").par_chunks_mut(BLOCK * total_width.max(1));
    blocks.enumerate().for_each(|(block, lines)| {
        let mut first = 0;
        for &(margins, width) in products {
            for (row, line) in (block * BLOCK..).zip(lines.chunks_exact_mut(total_width)) {
                let entries = &mut line[first..][..width];
                let mut set = |column: usize, value| {
                    entries.get_mut(column).into_iter().for_each(|entry| *entry = value)
                };
                // The general product is recursive, and so is not inlined.
                match margins {
                    [] => set(0, 1.0),
                    [only] => only.each(row, set),
                    _ => Margin::each_of_product(margins, row, &mut set),
                }
            }
            first += width;
        }
    });
    matrix
}

impl Layout {
    pub fn new<'a>(terms: impl IntoIterator<Item = (&'a Term, Evaluated)>, rows: usize) -> Result<Self> {
        let mut parts = Vec::new();
        let mut p = 0;
        for (term, evaluated) in terms {
            parts.push((term, p, evaluated.into_margins(term)?));
            p += term.coefficients();
        }
        // The design wants its dense columns first, then its curves, and then its other blocks from narrow to wide.
        let (dense, mut compact): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|(term, ..)| match &term.smooth {
                Some(smooth) => {
                    term.factors.is_empty()
                        && matches!(&smooth.margins[..], [only] if only.covariates.len() > 1)
                }
                None => term.cells.len() <= FEW_CELLS,
            });
        compact.sort_by_key(|(.., margins)| {
            (!matches!(&margins[..], [only] if only.is_curves()), margins.len() == 1, width(margins))
        });
        let maps = Vec::from_iter(
            dense
                .iter()
                .chain(&compact)
                .map(|(term, ..)| term.smooth.as_ref().map_or(Mat::identity(1, 1), |smooth| smooth.map())),
        );
        let mut widths =
            Vec::from_iter(dense.iter().zip(&maps).map(|((term, ..), map)| term.cells.len() * map.nrows()));
        let dense_width = widths.iter().sum();
        widths.extend(compact.iter().map(|(.., margins)| width(margins)));

        let local = widths.iter().sum();
        if local > MAX_LOCAL_COLUMNS {
            let problem =
                format!("needs {local} columns in its design, and the limit is {MAX_LOCAL_COLUMNS}");
            return Err(Error::input("formula", problem));
        }
        let mut map = Mat::zeros(local, p);
        let mut first = 0;
        let mut columns = Vec::new();
        for (((term, start, _), term_map), width) in dense.iter().chain(&compact).zip(&maps).zip(&widths) {
            for cell in 0..term.cells.len() {
                let (height, count) = term_map.shape();
                map.submatrix_mut(first + cell * height, start + cell * count, height, count)
                    .copy_from(term_map);
                columns.extend(
                    (first < dense_width && term.smooth.is_none() && !term.random)
                        .then_some((start + cell, first + cell)),
                );
            }
            first += width;
        }
        let dense =
            Vec::from_iter(dense.iter().zip(widths).map(|((.., margins), width)| (&margins[..], width)));
        Ok(Self {
            dense: side_by_side(&dense, rows),
            columns,
            map,
            blocks: compact.into_iter().map(|(.., margins)| margins).collect(),
        })
    }

    /// The design, and the map to its columns.
    pub fn finish(self) -> Result<(Design, Mat<f64>)> {
        Ok((
            self.blocks.into_iter().try_fold(Design::of_formula(self.dense), Design::with_product)?,
            self.map,
        ))
    }
}
