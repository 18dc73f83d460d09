//! A row's loss with its gradient and Hessian, by implicit differentiation of the intercept's equation.
//!
//! Variables are numbered as in the outputs: q, b, warp, link. In the sums over panels, a has q's number.

use std::f64::consts::TAU;

use pulp::Simd;

use super::cells::{Local, Row};
use crate::{
    ops::{
        marginal_slope::{lanes::Lanes, panel::Cubic, rules::rule},
        support::mirror,
    },
    stats::{Jet, log_normal_cdf},
};

/// The vectors of scratch that a row needs, each with an element for each variable.
pub const VECTORS: usize = 5;

/// One of the at most ten variables that η depends on in a panel, with η's derivatives in it.
#[derive(Clone, Copy, Default)]
struct Variable {
    index: usize,
    slope: Cubic,
    with_a: Cubic,
    with_b: Cubic,
}

/// Fills the start of `list` in order of index, and returns that part.
#[inline(always)]
fn variables<'a>(row: &Row, local: &Local, list: &'a mut [Variable; 10]) -> &'a [Variable] {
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

/// Returns the loss, unless a result is not finite.
#[inline(always)]
pub fn loss(
    simd: impl Simd,
    row: &Row,
    a: f64,
    [z, y]: [f64; 2],
    gradient: &mut [f64],
    hessian: &mut [f64],
    scratch: &mut [f64],
) -> Option<f64> {
    let r = gradient.len();
    scratch.fill(0.0);
    hessian.fill(0.0);
    let mut vectors = scratch.chunks_mut(r);
    let [a_x, f_ax, e_x, eta_ax, eta_bx] =
        [(); VECTORS].map(|()| vectors.next().expect("there is room for each"));
    sum_panels(simd, row, a, a_x, hessian)?;
    let local = row.local(a, row.spans_at(a, z), z, 0.0);
    let mut list = [Variable::default(); 10];
    for x in &variables(row, &local, &mut list)[1..] {
        (e_x[x.index], eta_ax[x.index], eta_bx[x.index]) = (x.slope.0[0], x.with_a.0[0], x.with_b.0[0]);
    }

    // q now takes the place of a. At the integrals' scale, φ(q) is √(2π).
    let f_a = a_x[0];
    let f_aa = hessian[0];
    let eta_a = local.eta_a.0[0];
    let eta_aa = local.eta_aa.0[0];
    (a_x[0], hessian[0]) = (-TAU.sqrt(), row.q * TAU.sqrt());
    for x in 0..r {
        f_ax[x] = if x > 0 { std::mem::take(&mut hessian[x * r]) } else { 0.0 };
        a_x[x] /= -f_a;
        e_x[x] += eta_a * a_x[x];
    }

    let sign = 2.0 * y - 1.0;
    let Jet { value: log_cdf, first: ratio, second: curvature, .. } =
        log_normal_cdf(sign * local.panel.eta.0[0]);
    for x in 0..r {
        gradient[x] = -sign * ratio * e_x[x];
        for y in 0..=x {
            let a_xy =
                -(hessian[x * r + y] + f_ax[x] * a_x[y] + f_ax[y] * a_x[x] + f_aa * a_x[x] * a_x[y]) / f_a;
            let direct = eta_ax[x] * a_x[y] + eta_ax[y] * a_x[x] + if y == 1 { eta_bx[x] } else { 0.0 };
            let e_xy = eta_a * a_xy + eta_aa * a_x[x] * a_x[y] + direct;
            hessian[x * r + y] = -curvature * e_x[x] * e_x[y] - sign * ratio * e_xy;
        }
    }
    mirror(hessian, r);
    hessian.iter().all(|entry| entry.is_finite()).then_some(-log_cdf)
}
