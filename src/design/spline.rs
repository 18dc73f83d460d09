//! Cubic spline bases in local form: on each piece, four adjacent functions are not zero.

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result, util::parallel};

/// The non-zeros in one row of a cubic basis.
pub(crate) const BAND: usize = 4;

/// The polynomials of one piece, laid out as a margin keeps them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Piece {
    /// By power of the position, then by function.
    coefficients: [[f64; BAND]; 4],
    pub first: u64,
}

impl Piece {
    #[inline(always)]
    pub fn at(&self, t: f64) -> [f64; BAND] {
        let [a, b, c, d] = &self.coefficients;
        std::array::from_fn(|j| a[j] + t * (b[j] + t * (c[j] + t * d[j])))
    }
}

/// A local basis of cubic splines, which continue as straight lines beyond their outer knots.
#[derive(Clone, Debug)]
pub struct Spline {
    knots: Vec<f64>,
    /// The left tail, the intervals between knots, and the right tail.
    pieces: Vec<Piece>,
}

impl Spline {
    /// A basis of the natural cubic splines on at least three increasing knots.
    ///
    /// It has one function for each knot. With three knots, a fourth column of zeros fills the band.
    pub fn natural(knots: &[f64]) -> Result<Self> {
        let k = knots.len();
        check(knots, 3)?;
        let clamped = [&[knots[0]; 3], knots, &[knots[k - 1]; 3]].concat();
        let intervals: Vec<_> = clamped.windows(8).map(b_splines).collect();
        // Of the k + 2 B-splines, the outermost two are shared out among their neighbours, in the
        // amounts that cancel the second derivative at each end.
        let left = intervals[0].map(|cubic| cubic[2]);
        let right = intervals[k - 2].map(|cubic| cubic[2] + 3.0 * cubic[3]);
        let shares = |b: usize| match b {
            0 => vec![(0, -left[1] / left[0]), (1, -left[2] / left[0])],
            b if b == k + 1 => vec![(k - 2, -right[1] / right[3]), (k - 1, -right[2] / right[3])],
            b => vec![(b - 1, 1.0)],
        };
        let mut pieces = Vec::with_capacity(k + 1);
        for (i, cubics) in intervals.iter().enumerate() {
            let first = i.saturating_sub(1).min(k.max(BAND) - BAND);
            let mut coefficients = [[0.0; BAND]; 4];
            for (b, cubic) in cubics.iter().enumerate() {
                for (column, share) in shares(i + b) {
                    (0..4).for_each(|power| coefficients[power][column - first] += share * cubic[power]);
                }
            }
            pieces.push(Piece { coefficients, first: first as u64 });
        }
        Ok(Self::with_tails(knots, pieces))
    }

    /// The cubic B-splines on at least eight increasing knots. The three at each end only shape the outer
    /// functions, and the straight lines start at the fourth.
    pub fn b_splines(knots: &[f64]) -> Result<Self> {
        check(knots, 8)?;
        let pieces = (0..).zip(knots.windows(8).map(b_splines)).map(|(first, cubics)| Piece {
            coefficients: std::array::from_fn(|power| cubics.map(|cubic| cubic[power])),
            first,
        });
        Ok(Self::with_tails(&knots[3..knots.len() - 3], pieces.collect()))
    }

    fn with_tails(knots: &[f64], mut pieces: Vec<Piece>) -> Self {
        pieces.insert(0, tangent(&pieces[0], 0.0));
        pieces.push(tangent(&pieces[knots.len() - 1], 1.0));
        Self { knots: knots.to_vec(), pieces }
    }

    /// The number of columns that the basis adds to a design.
    pub fn columns(&self) -> usize {
        self.pieces[self.knots.len()].first as usize + BAND
    }

    /// The first function that is not zero at `x`, and the values from there on.
    #[cfg(test)]
    fn at(&self, x: f64) -> (usize, [f64; BAND]) {
        let (index, position) = self.locate(&[x]);
        let piece = &self.pieces[index[0] as usize];
        (piece.first as usize, piece.at(position[0]))
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// The piece that holds each value, and the position in it. A tail shares its neighbour's coordinate.
    pub(super) fn locate(&self, covariate: &[f64]) -> (Vec<u32>, Vec<f64>) {
        let frames = Vec::from_iter((0..self.pieces.len()).map(|piece| {
            let i = piece.clamp(1, self.knots.len() - 1) - 1;
            (self.knots[i], self.knots[i + 1] - self.knots[i])
        }));
        parallel::locate(&self.knots, covariate, |piece, x| (x - frames[piece].0) / frames[piece].1)
    }
}

fn check(knots: &[f64], min_count: usize) -> Result<()> {
    let increase = knots.windows(2).all(|pair| pair[0] < pair[1] && (pair[1] - pair[0]).is_finite());
    let refused = || Error::input("knots", format!("must be {min_count} or more finite, increasing numbers"));
    (increase && knots.len() >= min_count).then_some(()).ok_or_else(refused)
}

/// The four B-splines alive between the middle two of eight knots, as cubics in the position there, by the
/// Cox-de Boor recurrence.
fn b_splines(knots: &[f64]) -> [[f64; 4]; BAND] {
    let knot = |step: isize| (knots[(3 + step) as usize] - knots[3]) / (knots[4] - knots[3]);
    let mut cubics = [[0.0; 4]; BAND];
    cubics[0][0] = 1.0;
    for degree in 1..4 {
        let mut next = [[0.0; 4]; BAND];
        for (j, cubic) in cubics.iter().enumerate().take(degree) {
            let low = knot((j + 1) as isize - degree as isize);
            let high = knot(j as isize + 1);
            for power in 0..degree {
                let term = cubic[power] / (high - low);
                next[j][power] += high * term;
                next[j][power + 1] -= term;
                next[j + 1][power] -= low * term;
                next[j + 1][power + 1] += term;
            }
        }
        cubics = next;
    }
    cubics
}

fn tangent(piece: &Piece, t: f64) -> Piece {
    let [_, b, c, d] = &piece.coefficients;
    let slope: [f64; BAND] = std::array::from_fn(|j| b[j] + t * (2.0 * c[j] + 3.0 * t * d[j]));
    let value = piece.at(t);
    let intercept = std::array::from_fn(|j| value[j] - t * slope[j]);
    Piece { coefficients: [intercept, slope, [0.0; BAND], [0.0; BAND]], first: piece.first }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(spline: &Spline, j: usize, x: f64) -> f64 {
        let (first, values) = spline.at(x);
        j.checked_sub(first).and_then(|j| values.get(j).copied()).unwrap_or(0.0)
    }

    #[test]
    fn functions_are_smooth_natural_and_sum_to_one() {
        for k in 3..=8 {
            let knots = &[0.0, 0.4, 1.9, 2.2, 4.0, 4.5, 7.0, 7.3][..k];
            let spline = Spline::natural(knots).unwrap();
            let curvature = |j, x: f64| {
                let f = |step: f64| function(&spline, j, x + step * 1e-4);
                (f(1.0) - 2.0 * f(0.0) + f(-1.0)) / 1e-8
            };
            for &knot in knots {
                for j in 0..k {
                    // A jump in value or slope would show here too, magnified.
                    assert!((curvature(j, knot - 2e-4) - curvature(j, knot)).abs() < 0.02);
                    assert!((curvature(j, knot + 2e-4) - curvature(j, knot)).abs() < 0.02);
                }
                assert!((spline.at(knot + 0.1).1.iter().sum::<f64>() - 1.0).abs() < 1e-13);
            }
            for j in 0..k {
                assert!(curvature(j, -3.0).abs() < 1e-5 && curvature(j, 11.0).abs() < 1e-5);
            }
        }
    }

    #[test]
    fn bad_knots_are_refused() {
        for knots in [&[0.0, 1.0][..], &[0.0, 1.0, 1.0], &[0.0, f64::NAN, 2.0], &[0.0, 1.0, f64::INFINITY]] {
            assert!(Spline::natural(knots).is_err());
        }
    }
}
