//! Cuts a row into panels on which η is a cubic.
//!
//! Every integral is taken at exp(q²/2) times its size, which makes those that matter of order 1 however
//! rare the outcome is. Polynomials are in the panel's own t: powers of z would cancel on a narrow cell.

use super::{
    panel::{Cubic, DIGITS, March, Panel},
    splines::{Span, locate},
};

/// A panel is skipped where the integrand is below exp(−CUTOFF).
const CUTOFF: f64 = 38.0;

pub struct Row<'a> {
    pub q: f64,
    pub b: f64,
    pub warp: &'a [Span],
    pub link: &'a [Span],
}

/// A panel, with the splines on it.
pub struct Local {
    pub panel: Panel,
    /// The spans of the warp and of the link.
    pub spans: [usize; 2],
    /// The panel's middle, from the origin of each span.
    pub offsets: [f64; 2],
    pub h: Cubic,
    /// ∂η/∂a and ∂²η/∂a².
    pub eta_a: Cubic,
    pub eta_aa: Cubic,
}

impl Row<'_> {
    /// A bound on |η − a − bz|, given bounds on the warp and the link. `None` if the row cannot be solved.
    pub fn reach(&self, heights: [f64; 2]) -> Option<f64> {
        let reach = self.b.abs() * heights[0] + heights[1];
        (self.q.abs() <= super::MAX_Q && (self.b * self.b + reach).is_finite()).then_some(reach)
    }

    /// The row at one z.
    #[inline(always)]
    pub fn at(&self, a: f64, z: f64) -> Local {
        self.local(a, self.spans_at(a, z), z, 0.0)
    }

    /// The logarithm of the scale at which integrals are taken.
    #[inline(always)]
    pub fn shift(&self) -> f64 {
        0.5 * self.q * self.q
    }

    #[inline(always)]
    pub fn spans_at(&self, a: f64, z: f64) -> [usize; 2] {
        [locate(self.warp, z), locate(self.link, self.b.mul_add(z, a))]
    }

    #[inline(always)]
    pub fn local(&self, a: f64, spans: [usize; 2], middle: f64, half: f64) -> Local {
        let warp = &self.warp[spans[0]];
        let link = &self.link[spans[1]];
        let u = self.b.mul_add(middle, a);
        let du = self.b * half;
        let offsets = [middle - warp.origin, u - link.origin];
        let h = warp.curve.about(offsets[0]).in_units(half);
        let g = link.curve.about(offsets[1]);
        let eta = Cubic([u, du, 0.0, 0.0]).plus(self.b, h).plus(1.0, g.in_units(du));
        let eta_a = Cubic([1.0, 0.0, 0.0, 0.0]).plus(1.0, g.derivative().in_units(du));
        let eta_aa = g.derivative().derivative().in_units(du);
        Local { panel: Panel { middle, half, eta }, spans, offsets, h, eta_a, eta_aa }
    }

    /// Calls `visit` with each panel and the nodes that it needs for polynomials of `degree`. That is none
    /// where exp(−(z² + η²)/2) is negligible. `side` is the sign of η for which φ(z) alone is integrated too.
    #[inline(always)]
    pub fn each_panel(
        &self,
        a: f64,
        degree: f64,
        side: f64,
        mut visit: impl FnMut(&Local, f64),
    ) -> Option<()> {
        // A steep η narrows the integrand, and so shrinks the integrals.
        let level = self.shift() + 0.5 * (self.b * self.b).ln_1p();
        let last = (2.0 * (level + CUTOFF)).sqrt();
        let mut z = -last;
        let mut spans = self.spans_at(a, -last);
        loop {
            let warp_cut = self.warp[spans[0]].right;
            let link = &self.link[spans[1]];
            let link_cut = if self.b == 0.0 {
                last
            } else {
                (if self.b > 0.0 { link.right } else { link.left } - a) / self.b
            };
            let end = last.min(warp_cut).min(link_cut);
            let mut march = March::new(z, end);
            while let Some([left, right]) = march.next() {
                let local = self.local(a, spans, 0.5 * (left + right), 0.5 * (right - left));
                let [min_z, min_eta] = local.panel.lower_bounds();
                let of_z = 0.5 * min_z * min_z - level;
                let of_eta = 0.5 * min_eta * min_eta;
                let smallness = if side * local.panel.eta.0[0] > 0.0 { of_z } else { of_z + of_eta };
                let skip = of_z + of_eta > CUTOFF;
                let nodes = if skip {
                    0.0
                } else {
                    local.panel.nodes(degree, 0.5, DIGITS - smallness.clamp(0.0, DIGITS - 4.0))
                };
                if march.accepts(nodes)? {
                    visit(&local, nodes);
                }
            }
            z = z.max(end);
            if end == last {
                return Some(());
            } else if end == warp_cut {
                spans[0] += 1;
            } else {
                spans[1] = if self.b > 0.0 { spans[1] + 1 } else { spans[1] - 1 };
            }
        }
    }
}
