//! Sums of the plane's radial function r² log(r) / 8π over some knots, at many points.
//!
//! The points are halved into cells. With u a point's place in its cell as a complex number, and v the cell's radius over
//! a knot's place t, a far knot's function is Re Σ (aₖ + bₖ|u|²)(vu)ᵏ / 8π, where
//!
//! ```text
//! a₀ = |t|² log|t|     a₁ = −|t|² (2 log|t| + 1)     aₖ = |t|² / k(k − 1)
//! b₀ = radius² (log|t| + 1)                          bₖ = −radius² / k(k + 1)
//! ```
//!
//! So all the far knots together make one polynomial for each cell, and only the near ones take a logarithm for each point.

use std::f64::consts::PI;

use faer::{Mat, MatRef, c64};

use crate::linalg::simd::{leave_vectors, ln, vectorised};

/// A knot is far at this many radii from a cell's centre, and so many powers then leave an error below rounding.
const FAR: f64 = 3.0;
const POWERS: usize = 27;

/// The real and imaginary parts of uᵏ and of |u|²uᵏ.
const MONOMIALS: usize = 4 * POWERS;

/// The most points in a cell. Smaller cells have fewer near knots, but each costs as much as [`MONOMIALS`] points.
const CELL: usize = 2048;

/// The points that are evaluated together.
const TILE: usize = 256;

/// A point, and where its sums go.
pub type Target<'a> = (c64, &'a mut [f64]);

/// The function from each point to each knot.
pub fn matrix(points: &[c64], knots: &[c64]) -> Mat<f64> {
    let mut matrix = Mat::zeros(points.len(), knots.len());
    vectorised!(for (j, knot) in knots.iter().enumerate() {
        for (entry, point) in matrix.col_as_slice_mut(j).iter_mut().zip(points) {
            let square = (point - knot).norm_sqr();
            *entry = square * ln(square) * (1.0 / (16.0 * PI));
        }
    });
    matrix
}

/// Writes a sum for each column of `weights`, which has a row for each knot. It reorders the targets.
pub fn sums(targets: &mut [Target], knots: &[c64], weights: MatRef<f64>) {
    let ends = |part: fn(c64) -> f64| {
        let parts = targets.iter().map(|target| part(target.0));
        parts.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], x| [low.min(x), high.max(x)])
    };
    let [[left, right], [bottom, top]] = [ends(|z| z.re), ends(|z| z.im)];
    if targets.len() > CELL {
        let along = |z: c64| if right - left > top - bottom { z.re } else { z.im };
        let middle = targets.len() / 2;
        targets.select_nth_unstable_by(middle, |a, b| along(a.0).total_cmp(&along(b.0)));
        let (first, second) = targets.split_at_mut(middle);
        rayon::join(|| sums(first, knots, weights), || sums(second, knots, weights));
        return;
    }

    let centre = c64::new(left.midpoint(right), bottom.midpoint(top));
    let radius = (0.5 * (right - left).hypot(top - bottom)).max(f64::MIN_POSITIVE);
    let is_worthwhile = targets.len() > 2 * MONOMIALS;
    let (far, near): (Vec<_>, Vec<_>) =
        (0..knots.len()).partition(|&j| is_worthwhile && (knots[j] - centre).norm() > FAR * radius);
    let polynomials = (!far.is_empty()).then(|| {
        let mut series = Mat::zeros(MONOMIALS, knots.len());
        leave_vectors();
        far.iter().for_each(|&j| expand(knots[j] - centre, radius, series.col_as_slice_mut(j)));
        series * weights
    });
    let near_knots = Vec::from_iter(near.iter().map(|&j| knots[j]));
    let near_weights = Mat::from_fn(near.len(), weights.ncols(), |i, j| weights[(near[i], j)]);

    for tile in targets.chunks_mut(TILE) {
        let points = Vec::from_iter(tile.iter().map(|target| target.0));
        let mut totals = near_weights.transpose() * matrix(&near_knots, &points);
        if let Some(polynomials) = &polynomials {
            let mut values = Mat::zeros(MONOMIALS, points.len());
            for (i, point) in points.iter().enumerate() {
                monomials((point - centre) / radius, values.col_as_slice_mut(i));
            }
            totals += polynomials.transpose() * values;
        }
        for (i, (_, line)) in tile.iter_mut().enumerate() {
            line.copy_from_slice(totals.col_as_slice(i));
        }
    }
}

/// The coefficient of each monomial in the function of a far knot at `t`.
fn expand(t: c64, radius: f64, coefficients: &mut [f64]) {
    let square = t.norm_sqr();
    let log = 0.5 * square.ln();
    let v = t.conj() * (radius / square);
    let mut power = c64::from(1.0 / (8.0 * PI));
    for (k, terms) in (0..).zip(coefficients.as_chunks_mut().0) {
        let (a, b) = match k {
            0 => (log, log + 1.0),
            1 => (-2.0 * log - 1.0, -0.5),
            _ => (f64::from(k * (k - 1)).recip(), -f64::from(k * (k + 1)).recip()),
        };
        let [a, b] = [a * square, b * radius * radius];
        *terms = [a * power.re, -a * power.im, b * power.re, -b * power.im];
        power *= v;
    }
}

fn monomials(u: c64, values: &mut [f64]) {
    let square = u.norm_sqr();
    let mut power = c64::from(1.0);
    for terms in values.as_chunks_mut().0 {
        *terms = [power.re, power.im, square * power.re, square * power.im];
        power *= u;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sums_equal_the_plain_ones_however_the_points_lie() {
        let rng = &mut fastrand::Rng::with_seed(1);
        type Layout = fn(f64, f64) -> (f64, f64);
        let layouts: [Layout; 6] = [
            |a, b| (a, b),
            |a, b| (1e-9 * a, 1e-9 * b),
            |a, b| (1e7 * a, b),
            |a, b| ((3.1 * a).tan(), (3.1 * b).tan()),
            |a, b| ((3.0 * a).round(), b.round()),
            |a, b| (a.signum() + 1e-6 * a, 1e-6 * b),
        ];
        for (layout, count) in
            layouts.into_iter().flat_map(|layout| [0, 1, 20_000].map(|count| (layout, count)))
        {
            let mut draw = |_| layout(rng.f64() - 0.5, rng.f64() - 0.5);
            let [points, knots] = [count, 150]
                .map(|count| Vec::from_iter((0..count).map(&mut draw).map(|(x, y)| c64::new(x, y))));
            let weights = Mat::from_fn(knots.len(), 3, |_, _| rng.f64() - 0.5);
            let mut got = vec![f64::NAN; 3 * count];
            sums(
                &mut Vec::from_iter(points.iter().copied().zip(got.chunks_mut(3))),
                &knots,
                weights.as_ref(),
            );

            let plain = matrix(&points, &knots);
            let want = &plain * &weights;
            for (i, got) in got.into_iter().enumerate() {
                let error = (got - want[(i / 3, i % 3)]).abs();
                assert!(error <= 2e-15 * plain.row(i / 3).norm_l1(), "{error} at {}", points[i / 3]);
            }
        }
    }
}
