//! What the moves of G add to the covariance of z.
//!
//! Write A for the penalties' stacked roots times G, and Aⱼ for the rows of penalty j. The slope of G in ρⱼ is −GTⱼ, where Tⱼ is
//! the upper triangle of AⱼᵀAⱼ with half its diagonal. With C the covariance of ρ, those add Σ CⱼₖTⱼTₖᵀ.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use faer::{
    Accum, ColRef, Mat, MatRef, Par,
    linalg::matmul::triangular::{
        BlockStructure::{Rectangular, TriangularLower, TriangularUpper},
        matmul,
    },
};
use pulp::Simd;

use crate::{
    linalg::{
        products::{mirror, reach},
        simd::{dot, vectorised},
    },
    util::parallel,
};

/// An element for each of the rows of A that are taken together.
type Lanes<S> = [<S as Simd>::f64s; 2];

/// The rows that make a run. Any processor's lanes divide it.
const RUN: usize = 16;

/// The multiply-adds that make a task.
const GRAIN: usize = 1 << 19;

pub struct Turns {
    /// A.
    pub roots: Mat<f64>,
    /// The rows of each penalty.
    pub penalties: Vec<Range<usize>>,
    /// C is its transpose times itself.
    pub spread_root: Mat<f64>,
}

impl Turns {
    /// The sum itself.
    pub fn covariance(&self) -> Mat<f64> {
        let p = self.roots.ncols();
        // With a triangular root of C, each direction leaves the earlier penalties alone, and so G's earlier columns.
        let directions = self.spread_root.qr().thin_R().to_owned();
        let add_square = |mut sum: Mat<f64>, a: usize| {
            let each = self.penalties.iter().enumerate().skip(a);
            let weights = Vec::from_iter(each.flat_map(|(j, rows)| vec![directions[(a, j)]; rows.len()]));
            let roots = self.roots.get(self.penalties[a].start.., ..);
            let first = (0..p).find(|&column| !reach(roots, column).is_empty()).unwrap_or(p);
            let turn = upper_half(roots.get(.., first..), &weights);
            let (corner, upper, lower) = (sum.get_mut(first.., first..), TriangularUpper, TriangularLower);
            matmul(corner, lower, Accum::Add, &turn, upper, turn.transpose(), lower, 1.0, Par::Seq);
            sum
        };
        let of_some = |some: Range<usize>| some.fold(Mat::zeros(p, p), add_square);
        let mut sum = parallel::reduce(0..directions.nrows(), 2, &of_some, &|a, b| a + b);
        mirror(sum.as_mut());
        sum
    }

    /// The trace of its product with I − AᵀA, which is GᵀXᵀWXG. That takes about p³ operations however many the penalties are,
    /// since column c of ATⱼ needs only the sum of aaᵀ over the columns a of A up to c.
    pub fn edf(&self) -> f64 {
        let Self { roots, penalties, spread_root } = self;
        let (r, p) = roots.shape();
        let spread = spread_root.transpose() * spread_root;
        // Twice the diagonal of each T, by columns of A.
        let diagonals = Mat::from_fn(penalties.len(), p, |j, c| {
            let own = &roots.col_as_slice(c)[penalties[j].clone()];
            dot(own, own)
        });
        let of_diagonals = (spread_root * &diagonals).squared_norm_l2();
        // G is nearly triangular, so A's earlier columns have only the earlier penalties.
        let ends = Vec::from_iter((0..p).scan(0, |end, c| {
            *end = reach(roots.as_ref(), c).end.max(*end);
            Some(*end)
        }));
        let of_run = |run: usize| {
            let rows = run * RUN..r.min((run + 1) * RUN);
            vectorised!(simd => self.of_rows(simd, rows, &spread, &diagonals, &ends))
        };
        let of_runs = |runs: Range<usize>| runs.map(of_run).sum::<f64>();
        let grain = GRAIN.div_ceil((RUN * r * p).max(1));
        parallel::reduce(0..r.div_ceil(RUN), grain, &of_runs, &|a, b| a + b) - 0.25 * of_diagonals
    }

    /// What some rows of A give: their part of ½ Σ Cⱼₖ‖AⱼAₖᵀ‖², less that of Σ Cⱼₖ⟨ATⱼ, ATₖ⟩.
    #[inline(always)]
    fn of_rows<S: Simd>(
        &self,
        simd: S,
        all: Range<usize>,
        spread: &Mat<f64>,
        diagonals: &Mat<f64>,
        ends: &[usize],
    ) -> f64 {
        let Self { roots, penalties, .. } = self;
        let (zero, mut total) = ([simd.splat_f64s(0.0); 2], 0.0);
        for first in all.clone().step_by(elements::<S>(&zero).len()) {
            // Those rows of the running sum of aaᵀ, and of the column of each ATⱼ.
            let (mut sums, mut turned) = (vec![zero; roots.nrows()], vec![zero; penalties.len()]);
            let mut squares = zero;
            for (c, &end) in ends.iter().enumerate().filter(|(_, end)| **end > first) {
                let (column, mut own) = (roots.col_as_slice(c), zero);
                cast_slice_mut(&mut own)
                    .iter_mut()
                    .zip(&column[first..all.end])
                    .for_each(|(lane, value)| *lane = *value);
                for (j, rows) in penalties.iter().enumerate().take_while(|(_, rows)| rows.start < end) {
                    let mut found = scaled(simd, -0.5 * diagonals[(j, c)], own, zero);
                    for (sum, &value) in sums[rows.clone()].iter_mut().zip(&column[rows.clone()]) {
                        *sum = scaled(simd, value, own, *sum);
                        found = scaled(simd, value, *sum, found);
                    }
                    turned[j] = found;
                    let mut half = scaled(simd, 0.5 * spread[(j, j)], found, zero);
                    for (&weight, &earlier) in spread.col_as_slice(j).iter().zip(&turned[..j]) {
                        half = scaled(simd, weight, earlier, half);
                    }
                    squares = products(simd, half, found, squares);
                }
            }
            for (rows, weights) in penalties.iter().zip(spread.col_iter()) {
                let mut own = zero;
                for &sum in &sums[rows.clone()] {
                    own = products(simd, sum, sum, own);
                }
                let owner = |row: usize| penalties.partition_point(|rows| rows.end <= row);
                let each = elements::<S>(&own).iter().zip(first..all.end);
                total += 0.5 * each.map(|(square, row)| weights[owner(row)] * square).sum::<f64>();
            }
            total -= 2.0 * elements::<S>(&squares).iter().sum::<f64>();
        }
        total
    }
}

#[inline(always)]
fn elements<S: Simd>(lanes: &Lanes<S>) -> &[f64] {
    cast_slice(lanes)
}

/// a·b + c in each lane.
#[inline(always)]
fn products<S: Simd>(simd: S, a: Lanes<S>, b: Lanes<S>, c: Lanes<S>) -> Lanes<S> {
    [simd.mul_add_e_f64s(a[0], b[0], c[0]), simd.mul_add_e_f64s(a[1], b[1], c[1])]
}

/// `factor` times some lanes, plus others.
#[inline(always)]
fn scaled<S: Simd>(simd: S, factor: f64, lanes: Lanes<S>, sum: Lanes<S>) -> Lanes<S> {
    products(simd, [simd.splat_f64s(factor); 2], lanes, sum)
}

/// The upper triangle of `roots`ᵀ diag(`weights`) `roots`, with half its diagonal.
fn upper_half(roots: MatRef<f64>, weights: &[f64]) -> Mat<f64> {
    let weighted = ColRef::from_slice(weights).as_diagonal() * roots;
    let (mut turn, full) = (Mat::zeros(roots.ncols(), roots.ncols()), Rectangular);
    matmul(
        &mut turn,
        TriangularUpper,
        Accum::Replace,
        roots.transpose(),
        full,
        weighted,
        full,
        1.0,
        Par::Seq,
    );
    (0..turn.nrows()).for_each(|j| turn[(j, j)] *= 0.5);
    turn
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_and_its_trace_are_those_of_their_definition() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (penalties, p, is_banded) in
            [(vec![0..3, 3..4], 2, false), (vec![0..19, 19..21, 21..50], 61, true)]
        {
            let (r, m) = (penalties[penalties.len() - 1].end, penalties.len());
            let roots = Mat::from_fn(r, p, |i, j| f64::from(!is_banded || i < j) * (rng.f64() - 0.5));
            let spread_root = Mat::from_fn(m + 1, m, |_, _| rng.f64() - 0.5);
            let spread = spread_root.transpose() * &spread_root;
            let turn = |j: usize| {
                let own = roots.get(penalties[j].clone(), ..);
                let square = own.transpose() * own;
                Mat::from_fn(p, p, |a, b| square[(a, b)] * 0.5 * (f64::from(a < b) + f64::from(a <= b)))
            };
            let pairs = (0..m).flat_map(|j| (0..m).map(move |k| (j, k)));
            let want = pairs
                .fold(Mat::zeros(p, p), |sum, (j, k)| sum + turn(j) * turn(k).transpose() * spread[(j, k)]);
            let product = (Mat::<f64>::identity(p, p) - roots.transpose() * &roots) * &want;
            let turns = Turns { roots, penalties, spread_root };
            assert!((turns.covariance() - &want).norm_max() < 1e-12 * want.norm_max());
            assert!((turns.edf() / product.diagonal().column_vector().sum() - 1.0).abs() < 1e-12);
        }
    }
}
