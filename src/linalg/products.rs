//! The host's work on p × p matrices: copies, and products with maps and rotations, which are mostly zeros
//! outside a block for each term.

use std::ops::Range;

use faer::{Accum, Mat, MatMut, MatRef, Par, linalg::matmul::matmul};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

/// The most columns that are multiplied together, so that threads can share a large block.
const MAX_STRIP_COLUMNS: usize = 48;

/// The multiply-adds that are worth waking other threads for.
const GRAIN: usize = 1 << 24;

/// `matrix` × `blocks`. How it is split follows `blocks` alone, and so do the bits.
pub fn times(matrix: MatRef<f64>, blocks: MatRef<f64>) -> Mat<f64> {
    by_blocks(matrix, blocks, &find_blocks(blocks))
}

fn by_blocks(matrix: MatRef<f64>, blocks: MatRef<f64>, places: &[[Range<usize>; 2]]) -> Mat<f64> {
    let mut product = Mat::zeros(matrix.nrows(), blocks.ncols());
    let mut strips = Vec::new();
    let mut work = 0;
    let mut rest = product.as_mut();
    for [rows, columns] in places.iter().cloned() {
        let (strip, after) = rest.split_at_col_mut(columns.len());
        (rest, work) = (after, work + matrix.nrows() * rows.len() * columns.len());
        strips.push((strip, matrix.get(.., rows.clone()), blocks.get(rows, columns)));
    }
    let min_strips = if 4 * work < GRAIN { strips.len() } else { 1 };
    let multiply = |(product, left, right)| matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
    strips.into_par_iter().with_min_len(min_strips).for_each(multiply);
    product
}

/// `tall` × `right`, with the rows shared among threads.
pub fn tall_times(tall: MatRef<f64>, right: MatRef<f64>) -> Mat<f64> {
    const ROWS: usize = 96;
    let mut product = Mat::zeros(tall.nrows(), right.ncols());
    let mut strips = Vec::new();
    let mut rest = product.as_mut();
    for first in (0..tall.nrows()).step_by(ROWS) {
        let count = ROWS.min(tall.nrows() - first);
        let strip;
        (strip, rest) = rest.split_at_row_mut(count);
        strips.push((strip, tall.subrows(first, count)));
    }
    let min_strips = GRAIN.div_ceil(ROWS * (right.nrows() * right.ncols()).max(1) * 4);
    let multiply = |(product, left)| matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
    strips.into_par_iter().with_min_len(min_strips).for_each(multiply);
    product
}

/// The rows of a column from its first non-zero to its last.
pub fn reach(matrix: MatRef<f64>, column: usize) -> Range<usize> {
    let mut rows = 0..matrix.nrows();
    if let Some(own) = matrix.col(column).try_as_col_major() {
        // Runs of zeros are passed over several at a time.
        let is_clear = |run: &&[f64; 8]| run.iter().fold(0, |bits, value| bits | value.to_bits()) << 1 == 0;
        rows.start = 8 * own.as_slice().as_chunks().0.iter().take_while(is_clear).count();
        rows.end -= 8 * own.as_slice()[rows.start..].as_rchunks().1.iter().rev().take_while(is_clear).count();
    }
    let is_set = |&row: &usize| matrix[(row, column)] != 0.0;
    let first = rows.clone().find(is_set).unwrap_or(matrix.nrows());
    first..rows.rfind(is_set).map_or(first, |last| last + 1)
}

/// The rows and the columns of blocks that hold all the non-zeros, and between them have each column once.
fn find_blocks(matrix: MatRef<f64>) -> Vec<[Range<usize>; 2]> {
    let mut blocks = Vec::<[Range<usize>; 2]>::new();
    for (column, non_zeros) in (0..matrix.ncols()).map(|column| (column, reach(matrix, column))) {
        let joined = |rows: &Range<usize>| rows.start.min(non_zeros.start)..rows.end.max(non_zeros.end);
        match blocks.last_mut() {
            Some([rows, columns])
                if columns.len() < MAX_STRIP_COLUMNS
                    && joined(rows).len() <= 8 + 5 * non_zeros.len().min(rows.len()) / 4 =>
            {
                (*rows, columns.end) = (joined(rows), column + 1);
            }
            _ => blocks.push([non_zeros, column..column + 1]),
        }
    }
    blocks
}

/// `blocks`ᵀ × `symmetric` × `blocks`.
pub fn sandwich(symmetric: MatRef<f64>, blocks: MatRef<f64>) -> Mat<f64> {
    // Matrices that lie by columns are the faster to read.
    let symmetric = if symmetric.row_stride() == 1 { symmetric } else { symmetric.transpose() };
    let places = find_blocks(blocks);
    by_blocks(transposed(by_blocks(symmetric, blocks, &places).as_ref()).as_ref(), blocks, &places)
}

/// A copy of the transpose, that lies by columns.
pub fn transposed(matrix: MatRef<f64>) -> Mat<f64> {
    let mut copy = Mat::zeros(matrix.ncols(), matrix.nrows());
    copy_across(matrix.transpose(), copy.as_mut());
    copy
}

/// A copy of some rows and columns.
pub fn select(matrix: MatRef<f64>, rows: &[usize], columns: &[usize]) -> Mat<f64> {
    Mat::from_fn(rows.len(), columns.len(), |i, j| matrix[(rows[i], columns[j])])
}

/// A copy in C order.
pub fn array(matrix: &Mat<f64>) -> Array2<f64> {
    let mut copy = Array2::zeros(matrix.shape());
    let elements = copy.as_slice_mut().expect("it is new");
    copy_across(matrix.as_ref(), MatMut::from_row_major_slice_mut(elements, matrix.nrows(), matrix.ncols()));
    copy
}

/// The state of the only fit, along a leading `fits` dimension.
pub fn one_fit(values: &[f64]) -> ArrayView2<'_, f64> {
    ArrayView1::from(values).insert_axis(Axis(0))
}

/// Copies a matrix from one memory order to the other. It halves the matrix until the parts stay in the cache.
fn copy_across(from: MatRef<f64>, to: MatMut<f64>) {
    let (rows, columns) = from.shape();
    if rows.max(columns) <= 256 {
        if to.row_stride() == 1 {
            copy_rows(from, to)
        } else {
            copy_rows(from.transpose(), to.transpose_mut())
        }
    } else if columns > rows {
        copy_across(from.transpose(), to.transpose_mut());
    } else {
        let (top, bottom) = from.split_at_row(rows / 2);
        let (upper, lower) = to.split_at_row_mut(rows / 2);
        if rows * columns < 1 << 17 {
            (copy_across(top, upper), copy_across(bottom, lower))
        } else {
            rayon::join(|| copy_across(top, upper), || copy_across(bottom, lower))
        };
    }
}

/// Copies eight rows at a time, which fill a line of the cache in each column.
fn copy_rows(from: MatRef<f64>, mut to: MatMut<f64>) {
    let mut done = 0;
    if let (Some(from), Some(mut to)) = (from.try_as_row_major(), to.as_mut().try_as_col_major_mut()) {
        while done + 8 <= from.nrows() {
            let rows: [&[f64]; 8] = std::array::from_fn(|i| from.row(done + i).as_slice());
            for j in 0..from.ncols() {
                to.as_mut().col_mut(j).as_slice_mut()[done..][..8].copy_from_slice(&rows.map(|row| row[j]));
            }
            done += 8;
        }
    }
    to.get_mut(done.., ..).copy_from(from.get(done.., ..));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_zeros_changes_no_product() {
        for (rows, columns) in [(0, 0), (1, 1), (40, 33), (150, 131)] {
            let full = Mat::from_fn(rows, rows, |i, j| ((i * j + i + j) as f64).sin());
            let is_set = |i: usize, j: usize| i / 20 == j / 17 && !(32..64).contains(&j);
            let blocks =
                Mat::from_fn(rows, columns, |i, j| f64::from(is_set(i, j)) * ((i + 3 * j) as f64).cos());
            let want = blocks.transpose() * &full * &blocks;
            assert_eq!(array(&blocks), Array2::from_shape_fn(blocks.shape(), |index| blocks[index]));
            assert!((sandwich(full.as_ref(), blocks.as_ref()) - want).norm_max() < 1e-12);
        }
    }
}
