//! The third derivatives of a row's loss, summed against a symmetric h: Σ h_xy ∂³loss / ∂x∂y∂z for each z.
//!
//! REML needs no more of them than that, and the sum costs about as much as the Hessian. For f, which is F or η, the
//! partial derivatives C_w = Σ ĥ_uv f_uvw are over a, b and the coefficients, with ĥ what h makes of those.

use std::f64::consts::TAU;

use pulp::Simd;

use super::{
    derivatives::{Expansion, Variable, variables},
    lanes::Lanes,
    panel::Cubic,
    row::{Local, Row},
    rules::rule,
};
use crate::{linalg::simd::dot, stats::Jet};

/// The degree of η² times three slopes of η.
const DEGREE: f64 = 15.0;

/// The variables of a panel, with ĥ among them.
struct Contraction<'a> {
    variables: &'a [Variable],
    /// ∂³η/∂a²∂x. With b in place of an a, it is z times as much.
    with_aa: [Cubic; 10],
    h: [[f64; 10]; 10],
}

impl<'a> Contraction<'a> {
    #[inline(always)]
    fn new(row: &Row, local: &Local, list: &'a mut [Variable; 10], h: impl Fn(usize, usize) -> f64) -> Self {
        let variables = variables(row, local, list);
        let span = local.spans[1];
        let link = &row.link[span];
        let first_link = row.warp.len() - 3;
        let third = Cubic([6.0 * link.curve.0[3], 0.0, 0.0, 0.0]);
        let mut this = Self { variables, with_aa: Default::default(), h: Default::default() };
        for (u, x) in variables.iter().enumerate() {
            this.with_aa[u] = match x.index {
                0 => third,
                1 => third.times_line(local.panel.middle, local.panel.half),
                index if index < first_link => Cubic::default(),
                index => {
                    let spline = link.basis[index - first_link + 4 - span].about(local.offsets[1]);
                    spline.derivative().derivative().in_units(row.b * local.panel.half)
                }
            };
            variables.iter().enumerate().for_each(|(v, y)| this.h[u][v] = h(x.index, y.index));
        }
        this
    }

    /// Gives `visit` each variable's place, with C_w of η and of Φ(η) over φ(η), at some points of the panel.
    #[inline(always)]
    fn at<S: Simd>(&self, [t, z, eta]: [Lanes<S>; 3], mut visit: impl FnMut(usize, Lanes<S>, Lanes<S>)) {
        let Self { variables, h, .. } = self;
        let zero = t * 0.0;
        let [mut slope, mut with_a, mut with_b, mut with_aa, mut pulled] = [[zero; 10]; 5];
        for (u, x) in variables.iter().enumerate() {
            slope[u] = t.polynomial(&x.slope.0);
            with_a[u] = t.polynomial(&x.with_a.0);
            with_b[u] = t.polynomial(&x.with_b.0);
            with_aa[u] = t.polynomial(&self.with_aa[u].0[..2]);
        }
        let [mut square, mut trace, mut of_link] = [zero; 3];
        let mut bent = [zero; 2];
        for u in 0..variables.len() {
            for v in 0..variables.len() {
                pulled[u] = pulled[u] + slope[v] * h[u][v];
            }
            square = square + pulled[u] * slope[u];
            trace = trace + (with_a[u] * h[0][u] + with_b[u] * h[1][u]) * if u < 2 { 1.0 } else { 2.0 };
            bent = [bent[0] + with_a[u] * pulled[u], bent[1] + with_b[u] * pulled[u]];
            if u >= 2 {
                of_link = of_link + with_aa[u] * (z * h[1][u] + h[0][u]) * 2.0;
            }
        }
        let along = z * (z * h[1][1] + 2.0 * h[0][1]) + h[0][0];
        for w in 0..variables.len() {
            let (more, bent) = match w {
                0 => (of_link, bent[0]),
                1 => (of_link * z, bent[1]),
                _ => (zero, with_a[w] * pulled[0] + with_b[w] * pulled[1]),
            };
            let third = with_aa[w] * along + more;
            visit(
                w,
                third,
                third - eta * (trace * slope[w] + bent * 2.0) + (eta * eta - 1.0) * square * slope[w],
            );
        }
    }
}

/// Writes the sums for the loss at a row's z. `h` is a square.
#[inline(always)]
pub fn contract<S: Simd>(
    simd: S,
    row: &Row,
    [a, z]: [f64; 2],
    (at, loss): (&Expansion, &Jet),
    h: &[f64],
    sums: &mut [f64],
) -> Option<()> {
    let r = sums.len();
    let times =
        |matrix: &[f64], vector: &[f64]| Vec::from_iter(matrix.chunks(r).map(|line| dot(line, vector)));
    let h_a = times(h, at.a_x);
    let h_aa = dot(&h_a, at.a_x);
    let lifted = |u: usize, v: usize| match (u, v) {
        (0, 0) => h_aa,
        (0, other) | (other, 0) => h_a[other],
        _ => h[u * r + v],
    };

    let [mut of_f, mut of_eta] = [(); 2].map(|()| vec![0.0; r]);
    let mut list = [Variable::default(); 10];
    row.each_panel(
        a,
        DEGREE,
        0.0,
        #[inline(always)]
        |local, nodes| {
            if nodes == 0.0 {
                return;
            }
            let panel = &local.panel;
            let contraction = Contraction::new(row, local, &mut list, lifted);
            let mut totals = [Lanes::splat(simd, 0.0); 10];
            for [t, weight] in rule(simd, nodes) {
                let z = t.mul_add(panel.half, panel.middle);
                let eta = t.polynomial(&panel.eta.0);
                let density =
                    z.mul_add(z, eta * eta).mul_add(-0.5, row.shift()).exp() * (weight * panel.half);
                contraction.at(
                    [t, z, eta],
                    #[inline(always)]
                    |w, _, term| totals[w] = totals[w] + density * term,
                );
            }
            for (x, total) in contraction.variables.iter().zip(totals) {
                of_f[x.index] += total.sum();
            }
        },
    )?;
    let point = Contraction::new(row, &row.at(a, z), &mut list, lifted);
    point.at([0.0, z, at.eta].map(|value| Lanes::splat(simd, value)), |w, third, _| {
        of_eta[point.variables[w].index] = third.sum() / S::F64_LANES as f64;
    });

    let second = |which: usize| {
        Vec::from_iter((0..r * r).map(|i| at.second((i / r).max(i % r), (i / r).min(i % r))[which]))
    };
    let [a_xy, e_xy] = [0, 1].map(second);
    // With m the total slope of a derivative, its products with a Hessian in the three orders.
    let mixed = |hessian: &[f64], m: &[f64]| {
        let trace = dot(h, hessian);
        Vec::from_iter(
            times(hessian, &times(h, m)).into_iter().zip(m).map(|(bent, m)| trace * m + 2.0 * bent),
        )
    };
    // Σ h_xy f_xyz in total, but for its term in the third derivatives of a.
    let total = |mut partial: Vec<f64>, in_q: f64, f_aa: f64, f_ax: &[f64]| {
        let in_a = std::mem::replace(&mut partial[0], in_q);
        let m = Vec::from_iter(at.a_x.iter().zip(f_ax).map(|(a_x, f_ax)| f_aa * a_x + f_ax));
        let mixed = mixed(&a_xy, &m);
        Vec::from_iter((0..r).map(|x| in_a * at.a_x[x] + partial[x] + mixed[x]))
    };
    let of_f = total(of_f, h[0] * (1.0 - row.q * row.q) * TAU.sqrt(), at.f_aa, at.f_ax);
    let of_eta = total(of_eta, 0.0, at.eta_aa, at.eta_ax);
    let square = dot(&times(h, at.e_x), at.e_x);
    let mixed = mixed(&e_xy, at.e_x);
    for (x, sum) in sums.iter_mut().enumerate() {
        let e_xyz = of_eta[x] - at.eta_a * of_f[x] / at.f_a;
        *sum = loss.third * square * at.e_x[x] + loss.second * mixed[x] + loss.first * e_xyz;
    }
    Some(())
}
