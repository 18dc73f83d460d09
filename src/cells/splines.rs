//! A sum of cubic B-splines as a table of cubics: one [`Span`] between each two knots, and an empty one
//! beyond each end.

use bytemuck::{Pod, Zeroable};

use super::panel::Cubic;

/// `row.cuh` has the same layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub left: f64,
    pub right: f64,
    /// The cubics are in x − `origin`.
    pub origin: f64,
    /// In span s, B-splines s − 4 to s − 1. Those that do not exist are zero.
    pub basis: [Cubic; 4],
    pub curve: Cubic,
}

pub fn spans(coefficients: usize) -> usize {
    coefficients + 5
}

pub fn first_bad_knot(knots: &[f64]) -> Option<usize> {
    (0..knots.len()).find(|&i| !(knots[i].is_finite() && (i == 0 || knots[i] > knots[i - 1])))
}

/// Returns a bound on the curve's absolute value, which is infinite if a coefficient is not finite.
pub fn tabulate(knots: &[f64], coefficients: &[f64], spans: &mut [Span]) -> f64 {
    for (s, span) in spans.iter_mut().enumerate() {
        let left = s.checked_sub(1).map_or(f64::NEG_INFINITY, |before| knots[before]);
        let right = knots.get(s).copied().unwrap_or(f64::INFINITY);
        *span = Span { left, right, origin: knots[s.saturating_sub(1)], ..Span::zeroed() };
        for j in s.saturating_sub(4)..s.min(coefficients.len()) {
            span.basis[j + 4 - s] = piece(&knots[j..], s - 1 - j);
        }
    }
    set_curve(coefficients, spans)
}

/// The same for a table that has its knots already.
pub fn set_curve(coefficients: &[f64], spans: &mut [Span]) -> f64 {
    for (s, span) in spans.iter_mut().enumerate() {
        let add = |curve: Cubic, j: usize| curve.plus(coefficients[j], span.basis[j + 4 - s]);
        span.curve = (s.saturating_sub(4)..s.min(coefficients.len())).fold(Cubic::default(), add);
    }
    coefficients.iter().map(|c| if c.is_nan() { f64::INFINITY } else { c.abs() }).fold(0.0, f64::max)
}

/// The B-spline on the first five knots, from knot `which` to the next, by the Cox-de Boor recurrence.
fn piece(knots: &[f64], which: usize) -> Cubic {
    let mut lower = [Cubic::default(); 4];
    let origin = knots[which];
    lower[which].0[0] = 1.0;
    for degree in 1..4 {
        for i in 0..4 - degree {
            let rise = knots[i + degree] - knots[i];
            let fall = knots[i + degree + 1] - knots[i + 1];
            let falling = lower[i + 1].times_line((knots[i + degree + 1] - origin) / fall, -1.0 / fall);
            lower[i] = lower[i].times_line((origin - knots[i]) / rise, 1.0 / rise).plus(1.0, falling);
        }
    }
    lower[0]
}

/// The span that holds x.
#[inline(always)]
pub fn locate(spans: &[Span], x: f64) -> usize {
    spans[..spans.len() - 1].partition_point(|span| span.right <= x)
}
