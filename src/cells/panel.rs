//! A stretch of z on which η is a cubic, and the number of nodes that it needs. `panel.cuh` is its twin.

use super::rules::MAX_NODES;

/// Coefficients, the constant first.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Cubic(pub [f64; 4]);

impl Cubic {
    /// The cubic in x − `origin`.
    #[inline(always)]
    pub fn about(self, origin: f64) -> Self {
        let [c0, c1, c2, c3] = self.0;
        let first = c2 + origin * c3;
        let second = c1 + origin * first;
        Self([c0 + origin * second, second + origin * (first + origin * c3), c2 + 3.0 * origin * c3, c3])
    }

    /// [`about`](Self::about), as if in twice the precision: a steep η is a small difference of large terms.
    #[inline(always)]
    pub fn exactly_about(self, origin: f64) -> Self {
        let mut high = self.0;
        let mut low = [0.0; 4];
        for j in [2, 1, 0, 2, 1, 2] {
            let product = origin * high[j + 1];
            let sum = high[j] + product;
            let part = sum - high[j];
            let lost = origin.mul_add(high[j + 1], -product) + ((high[j] - (sum - part)) + (product - part));
            (high[j], low[j]) = (sum, low[j] + origin * low[j + 1] + lost);
        }
        Self(high).plus(1.0, Self(low))
    }

    /// The cubic in x / `unit`.
    #[inline(always)]
    pub fn in_units(self, unit: f64) -> Self {
        let [c0, c1, c2, c3] = self.0;
        Self([c0, c1 * unit, c2 * unit * unit, c3 * unit * unit * unit])
    }

    #[inline(always)]
    pub fn derivative(self) -> Self {
        Self([self.0[1], 2.0 * self.0[2], 3.0 * self.0[3], 0.0])
    }

    #[inline(always)]
    pub fn plus(self, scale: f64, other: Self) -> Self {
        let [a, b, c, d] = self.0;
        let [e, f, g, h] = other.0;
        Self([a + scale * e, b + scale * f, c + scale * g, d + scale * h])
    }

    /// Its product with a line. It must be no more than quadratic itself.
    #[inline(always)]
    pub fn times_line(self, constant: f64, slope: f64) -> Self {
        let [c0, c1, c2, _] = self.0;
        Self([constant * c0, constant * c1 + slope * c0, constant * c2 + slope * c1, slope * c2])
    }
}

/// z = `middle` + `half` t and η = `eta`(t), for t from −1 to 1.
pub struct Panel {
    pub middle: f64,
    pub half: f64,
    pub eta: Cubic,
}

impl Panel {
    /// Lower bounds of |z| and |η|, safe from rounding.
    #[inline(always)]
    pub fn lower_bounds(&self) -> [f64; 2] {
        let [e0, e1, e2, e3] = self.eta.0.map(f64::abs);
        [(self.middle.abs() - self.half).max(0.0), (e0 - (1.0 + 1e-13) * (e1 + e2 + e3)).max(0.0)]
    }

    /// Enough nodes to integrate xᵏ exp(−(z² + η²)/2), for k ≤ `degree`, to a part in exp(`digits`) of the
    /// integral of its absolute value. `share` is `half` over the largest |x|.
    ///
    /// N nodes err by about ρ⁻²ᴺ times the integrand's largest value on the ellipse with foci ±1 and
    /// semi-axes that add to ρ. The exponent's Chebyshev coefficients bound both that and the integral.
    #[inline(always)]
    pub fn nodes(&self, degree: f64, share: f64, digits: f64) -> f64 {
        let [p0, p1, p2, p3] = self.eta.0;
        let [e0, e1, e2, e3] = [p0 + 0.5 * p2, p1 + 0.75 * p3, 0.5 * p2, 0.25 * p3];
        let exponent = [
            (e0 * e1 + 0.5 * e2 * (e1 + e3)).abs() + self.middle.abs() * self.half,
            (e0 * e2 + 0.25 * e1 * e1 + 0.5 * e1 * e3).abs() + 0.25 * self.half * self.half,
            (e0 * e3 + 0.5 * e1 * e2).abs(),
            (0.25 * e2 * e2 + 0.5 * e1 * e3).abs(),
            (0.5 * e2 * e3).abs(),
            0.25 * e3 * e3,
        ];
        let mut nodes = f64::INFINITY;
        for rho in [2.0f64, 3.0, 5.0, 10.0] {
            let axis = |power: i32| 0.5 * (rho.powi(power) + rho.powi(-power));
            let mut growth = degree * (1.0 + share * (axis(1) - 1.0)).ln();
            for (j, size) in (1..=6).zip(exponent) {
                growth += size * (1.0 + axis(j));
            }
            nodes = nodes.min((digits + growth) * (0.5 / rho.ln()));
        }
        nodes
    }
}

/// The digits, as powers of e, for an error below 3 · 10⁻¹³ once the bound's constants are allowed for.
pub const DIGITS: f64 = 34.0;

/// Cuts an interval into panels from left to right, widening them where they are easy.
pub struct March {
    left: f64,
    right: f64,
    end: f64,
}

impl March {
    #[inline(always)]
    pub fn new(left: f64, end: f64) -> Self {
        Self { left, right: end, end }
    }

    /// The ends of the panel to try next.
    #[inline(always)]
    pub fn next(&self) -> Option<[f64; 2]> {
        (self.left < self.end).then_some([self.left, self.right])
    }

    /// Whether the panel from [`next`](Self::next) will do with so many nodes. `None` if float64 cannot split it.
    #[inline(always)]
    pub fn accepts(&mut self, nodes: f64) -> Option<bool> {
        let Self { left, right, end } = *self;
        if nodes <= MAX_NODES as f64 {
            let growth = if nodes <= 0.7 * MAX_NODES as f64 { 2.0 } else { 1.0 };
            (self.left, self.right) =
                (right, end.min((right + growth * (right - left)).max(right.next_up())));
            return Some(true);
        }
        self.right = left + 0.5 * (right - left);
        (left < self.right && self.right < right).then_some(false)
    }
}
