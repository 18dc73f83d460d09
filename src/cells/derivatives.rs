//! A row's η with its gradient and Hessian, by implicit differentiation of the intercept's equation.
//!
//! Variables are numbered as in the outputs: q, b, warp, link. In the sums over panels, a has q's number.

use std::f64::consts::TAU;

use pulp::Simd;

use super::{
    lanes::Lanes,
    panel::Cubic,
    row::{Local, Row},
    rules::rule,
};
use crate::stats::{Jet, log_normal_cdf};

/// The vectors of scratch that a row needs beside a square, each with an element for each variable.
pub const VECTORS: usize = 5;

/// η at a row's z, to the second order. F is the intercept's equation, and e is η with a solved for.
pub struct Expansion<'a> {
    pub eta: f64,
    pub eta_a: f64,
    pub eta_aa: f64,
    pub f_a: f64,
    pub f_aa: f64,
    pub a_x: &'a [f64],
    pub f_ax: &'a [f64],
    pub e_x: &'a [f64],
    pub eta_ax: &'a [f64],
    eta_bx: &'a [f64],
    /// A lower triangle in a square.
    f_xy: &'a [f64],
}

/// One of the at most ten variables that η depends on in a panel, with η's derivatives in it.
#[derive(Clone, Copy, Default)]
pub struct Variable {
    pub index: usize,
    pub slope: Cubic,
    pub with_a: Cubic,
    pub with_b: Cubic,
}

/// Fills the start of `list` in order of index, and returns that part.
#[inline(always)]
pub fn variables<'a>(row: &Row, local: &Local, list: &'a mut [Variable; 10]) -> &'a [Variable] {
    let middle = local.panel.middle;
    let half = local.panel.half;
    let zero = Cubic::default();
    let by_z = |cubic: Cubic| cubic.times_line(middle, half);
    let eta_ab = by_z(local.eta_aa);
    list[0] = Variable { index: 0, slope: local.eta_a, with_a: local.eta_aa, with_b: eta_ab };
    list[1] = Variable {
        index: 1,
        slope: by_z(local.eta_a).plus(1.0, local.h),
        with_a: eta_ab,
        with_b: by_z(eta_ab),
    };
    let [warps, links] = [row.warp.len() - 5, row.link.len() - 5];
    let [s, t] = local.spans;
    let mut count = 2;
    for j in s.saturating_sub(4)..s.min(warps) {
        let spline = row.warp[s].basis[j + 4 - s].about(local.offsets[0]).in_units(half);
        list[count] =
            Variable { index: 2 + j, slope: zero.plus(row.b, spline), with_a: zero, with_b: spline };
        count += 1;
    }
    for j in t.saturating_sub(4)..t.min(links) {
        let spline = row.link[t].basis[j + 4 - t].about(local.offsets[1]);
        let slope = spline.in_units(row.b * half);
        let with_a = spline.derivative().in_units(row.b * half);
        list[count] = Variable { index: 2 + warps + j, slope, with_a, with_b: by_z(with_a) };
        count += 1;
    }
    &list[..count]
}

/// The integral of a cubic, given the moments from the power that it is multiplied by.
#[inline(always)]
fn integral(cubic: Cubic, moments: &[f64]) -> f64 {
    (cubic.0[0] * moments[0] + cubic.0[1] * moments[1]) + (cubic.0[2] * moments[2] + cubic.0[3] * moments[3])
}

/// Sums Fₓ = ⟨ηₓ⟩, and the lower triangle of Fₓᵧ = ⟨ηₓᵧ − η ηₓ ηᵧ⟩.
#[inline(always)]
fn sum_panels(simd: impl Simd, row: &Row, a: f64, first: &mut [f64], second: &mut [f64]) -> Option<()> {
    let r = first.len();
    let shift = row.shift();
    let mut list = [Variable::default(); 10];
    row.each_panel(
        a,
        9.0,
        0.0,
        #[inline(always)]
        |local, nodes| {
            if nodes == 0.0 {
                return;
            }
            // The moments in t of the integrand, and of η times it.
            let panel = &local.panel;
            let mut sums = [Lanes::splat(simd, 0.0); 10];
            for [t, weight] in rule(simd, nodes) {
                let z = t.mul_add(panel.half, panel.middle);
                let eta = t.polynomial(&panel.eta.0);
                let mut term = z.mul_add(z, eta * eta).mul_add(-0.5, shift).exp() * (weight * panel.half);
                for sum in &mut sums {
                    (*sum, term) = (*sum + term, term * t);
                }
            }
            let mut moments = [0.0; 10];
            for (moment, sum) in moments.iter_mut().zip(sums) {
                *moment = sum.sum();
            }
            let with_eta: [f64; 7] = std::array::from_fn(|k| integral(panel.eta, &moments[k..]));

            let variables = variables(row, local, &mut list);
            for (count, x) in variables.iter().enumerate() {
                first[x.index] += integral(x.slope, &moments);
                let line = &mut second[x.index * r..];
                let with_x = [0, 1, 2, 3].map(|k| integral(x.slope, &with_eta[k..]));
                for y in &variables[..=count] {
                    line[y.index] -= integral(y.slope, &with_x);
                }
                line[0] += integral(x.with_a, &moments);
                line[1] += if count > 0 { integral(x.with_b, &moments) } else { 0.0 };
            }
        },
    )
}

/// −log P(y) and its derivatives in η, for a proportion y.
pub fn loss(eta: f64, y: f64) -> Jet {
    let mut sum = Jet { value: 0.0, first: 0.0, second: 0.0, third: 0.0 };
    for (share, sign) in [(y, 1.0), (1.0 - y, -1.0)].into_iter().filter(|side| side.0 != 0.0) {
        let side = log_normal_cdf(sign * eta);
        sum.value -= share * side.value;
        sum.first -= share * sign * side.first;
        sum.second -= share * side.second;
        sum.third -= share * sign * side.third;
    }
    sum
}

impl<'a> Expansion<'a> {
    /// The `f64`s of scratch for r variables.
    pub fn scratch(r: usize) -> usize {
        (VECTORS + r) * r
    }

    #[inline(always)]
    pub fn new(simd: impl Simd, row: &Row, a: f64, z: f64, scratch: &'a mut [f64]) -> Option<Self> {
        let r = row.warp.len() + row.link.len() - 8;
        scratch.fill(0.0);
        let (vectors, f_xy) = scratch.split_at_mut(VECTORS * r);
        let mut vectors = vectors.chunks_mut(r);
        let [a_x, f_ax, e_x, eta_ax, eta_bx] =
            [(); VECTORS].map(|()| vectors.next().expect("there is room for each"));
        sum_panels(simd, row, a, a_x, f_xy)?;
        let local = row.at(a, z);
        let mut list = [Variable::default(); 10];
        for x in &variables(row, &local, &mut list)[1..] {
            (e_x[x.index], eta_ax[x.index], eta_bx[x.index]) = (x.slope.0[0], x.with_a.0[0], x.with_b.0[0]);
        }

        // q now takes the place of a. At the integrals' scale, φ(q) is √(2π).
        let f_a = a_x[0];
        let f_aa = f_xy[0];
        let [eta, eta_a, eta_aa] = [local.panel.eta, local.eta_a, local.eta_aa].map(|cubic| cubic.0[0]);
        (a_x[0], f_xy[0]) = (-TAU.sqrt(), row.q * TAU.sqrt());
        for x in 0..r {
            f_ax[x] = if x > 0 { std::mem::take(&mut f_xy[x * r]) } else { 0.0 };
            a_x[x] /= -f_a;
            e_x[x] += eta_a * a_x[x];
        }
        Some(Self { eta, eta_a, eta_aa, f_a, f_aa, a_x, f_ax, e_x, eta_ax, eta_bx, f_xy })
    }

    /// The second derivatives of a and of e, where y ≤ x.
    #[inline(always)]
    pub fn second(&self, x: usize, y: usize) -> [f64; 2] {
        let Self { a_x, f_ax, eta_ax, .. } = self;
        let both = a_x[x] * a_x[y];
        let a_xy = -(self.f_xy[x * a_x.len() + y] + f_ax[x] * a_x[y] + f_ax[y] * a_x[x] + self.f_aa * both)
            / self.f_a;
        let direct = eta_ax[x] * a_x[y] + eta_ax[y] * a_x[x] + if y == 1 { self.eta_bx[x] } else { 0.0 };
        [a_xy, self.eta_a * a_xy + self.eta_aa * both + direct]
    }

    /// An element of the Hessian of a loss, where y ≤ x.
    #[inline(always)]
    pub fn hessian(&self, loss: &Jet, x: usize, y: usize) -> f64 {
        loss.second * self.e_x[x] * self.e_x[y] + loss.first * self.second(x, y)[1]
    }
}
