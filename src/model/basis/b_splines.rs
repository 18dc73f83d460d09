//! B-splines of any degree, by the recurrence of Cox and de Boor.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// The values of the functions that are not zero at a point.
type Band = SmallVec<[f64; 8]>;

/// B-splines of any degree. The outer knots, as many at each end as the degree, only shape the outer functions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BSplines {
    pub(in crate::model) degree: usize,
    /// In order. They may repeat.
    pub(in crate::model) knots: Vec<f64>,
    /// Whether they go on beyond their range as lines, and not as polynomials.
    pub(in crate::model) has_straight_tails: bool,
}

impl BSplines {
    /// Whether it can be evaluated. One from a file may not.
    pub(in crate::model) fn is_sound(&self) -> bool {
        let Self { degree, knots, .. } = self;
        knots.len() / 2 > *degree
            && knots.is_sorted()
            && [*degree, self.count() - 1].into_iter().all(|piece| knots[piece] < knots[piece + 1])
    }

    pub(in crate::model) fn count(&self) -> usize {
        self.knots.len() - self.degree - 1
    }

    /// The first function that is not zero at a point, and the values from there on.
    pub(in crate::model) fn at(&self, x: f64) -> (usize, Band) {
        let inside = x.clamp(self.knots[self.degree], self.knots[self.count()]);
        if inside == x || !self.has_straight_tails {
            return self.derivatives(x, 0);
        }
        let [(first, values), (_, slopes)] = [0, 1].map(|order| self.derivatives(inside, order));
        (first, values.iter().zip(slopes).map(|(value, slope)| value + slope * (x - inside)).collect())
    }

    /// The same for a derivative of the polynomials of the nearest piece.
    pub(in crate::model) fn derivatives(&self, x: f64, order: usize) -> (usize, Band) {
        let Self { degree, knots, .. } = self;
        let piece = knots.partition_point(|&knot| knot <= x).clamp(degree + 1, self.count()) - 1;
        let mut values: Band = smallvec![1.0];
        for d in 1..=*degree {
            let mut carried = 0.0;
            for (j, value) in values.iter_mut().enumerate() {
                let [left, right] = [knots[piece + j + 1 - d], knots[piece + j + 1]];
                let share = *value / (right - left);
                let [falling, rising] =
                    if d + order > *degree { [-(d as f64), d as f64] } else { [right - x, x - left] };
                *value = std::mem::replace(&mut carried, rising * share) + falling * share;
            }
            values.push(carried);
        }
        (piece - degree, values)
    }
}
