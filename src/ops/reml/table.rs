//! A smooth function as a piecewise quintic, so that a device can have a family's saturated likelihood with no code for it.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::likelihood::Taylor;

const KNOTS: usize = 32;

/// A function's value, slope and curvature at some multiples of a spacing. Beyond those it goes straight on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    /// The first knot, in spacings.
    first: f64,
    spacing: f64,
    knots: [[f64; 3]; KNOTS],
}

impl Table {
    /// The table about a point. Two with one spacing agree wherever both reach.
    pub fn new(centre: f64, spacing: f64, function: impl Fn(f64) -> Taylor + Sync) -> Self {
        let first = (centre / spacing).round() - (KNOTS / 2) as f64;
        let mut knots = [[0.0; 3]; KNOTS];
        knots.par_iter_mut().enumerate().for_each(|(i, knot)| {
            let Taylor { value, slope, curvature } = function((first + i as f64) * spacing);
            *knot = [value, slope, curvature];
        });
        Self { first, spacing, knots }
    }

    /// The table of a constant.
    pub fn constant(value: f64) -> Self {
        Self { first: 0.0, spacing: 1.0, knots: [[value, 0.0, 0.0]; KNOTS] }
    }

    /// Whether a point lies among the knots, or beyond an end where the function is straight.
    pub fn reaches(&self, x: f64) -> bool {
        let place = x / self.spacing - self.first;
        (place >= 0.0 || self.knots[0][2] == 0.0)
            && (place <= (KNOTS - 1) as f64 || self.knots[KNOTS - 1][2] == 0.0)
    }

    /// Hermite's interpolant.
    pub fn at(&self, x: f64) -> Taylor {
        let h = self.spacing;
        let place = x / h - self.first;
        if !(place > 0.0 && place < (KNOTS - 1) as f64) {
            let end = if place > 0.0 { KNOTS - 1 } else { 0 };
            let [value, slope, _] = self.knots[end];
            return Taylor {
                value: value + slope * (x - (self.first + end as f64) * h),
                slope,
                curvature: 0.0,
            };
        }
        let [left, right] = [0, 1].map(|i| self.knots[place as usize + i]);
        let t = x / h - (self.first + place.floor());
        let c1 = left[1] * h;
        let c2 = 0.5 * left[2] * h * h;
        // What the left knot's parabola leaves unexplained at the right.
        let value = right[0] - left[0] - c1 - c2;
        let slope = right[1] * h - c1 - 2.0 * c2;
        let bend = right[2] * h * h - 2.0 * c2;
        let c3 = 10.0 * value - 4.0 * slope + 0.5 * bend;
        let c4 = 7.0 * slope - 15.0 * value - bend;
        let c5 = 6.0 * value - 3.0 * slope + 0.5 * bend;
        Taylor {
            value: left[0] + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * c5)))),
            slope: (c1 + t * (2.0 * c2 + t * (3.0 * c3 + t * (4.0 * c4 + t * 5.0 * c5)))) / h,
            curvature: (2.0 * c2 + t * (6.0 * c3 + t * (12.0 * c4 + t * 20.0 * c5))) / (h * h),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_smooth_function_as_far_as_it_reaches() {
        let exp = |x: f64| Taylor { value: x.exp(), slope: x.exp(), curvature: x.exp() };
        let [table, shifted] = [0.1, 2.0].map(|centre| Table::new(centre, 0.25, exp));
        for x in (-39..38).map(|i| 0.1 * f64::from(i)) {
            let errors = [table.at(x).value, table.at(x).slope].map(|got| (got / x.exp() - 1.0).abs());
            assert!(table.reaches(x) && errors[0] < 1e-8 && errors[1] < 1e-7, "{errors:?} at {x}");
        }
        assert_eq!(table.at(1.23).slope, shifted.at(1.23).slope);
        assert!(!table.reaches(4.1) && !table.reaches(-4.1) && Table::constant(1.0).reaches(-700.0));
    }
}
