//! Mₖ = ∫ zᵏ exp(−(z² + η²)/2) dz over each cell, to 10⁻¹² of the integral of its absolute value.
//!
//! Every cell is done by quadrature, tails too, since the recurrence for affine cells is unstable on many.
//! Each side of zero is marched outwards. A later panel then matters most to the highest moment, so that
//! moment alone decides whether the panel is negligible.

use pulp::Simd;
use rayon::prelude::*;
use serde::Deserialize;

use super::cell_source;
use crate::{
    cells::{
        lanes::Lanes,
        panel::{Cubic, DIGITS, March, Panel},
        rules::rule,
    },
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::vectorised,
};

const MAX_DEGREE: usize = 24;

/// Beyond this |z|, even z²⁴ exp(−z²/2) underflows.
const REACH: f64 = 42.0;

/// A tail's c₂ and c₃ count as zero up to this size.
const FLAT: f64 = 1e-10;

/// Sums are kept at LIFT² times their size, since zᵏ can bring back what the exponential alone would lose.
const LIFT: f64 = (1u128 << 127) as f64 * 2.0;

/// The part of the highest moment below which a panel is skipped.
const NEGLIGIBLE: f64 = 1e-16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Moments {
    max_degree: Degree,
}

#[derive(Deserialize)]
#[serde(try_from = "i64")]
struct Degree(usize);

impl TryFrom<i64> for Degree {
    type Error = String;

    fn try_from(degree: i64) -> Result<Self, String> {
        let sound = usize::try_from(degree).ok().filter(|&degree| degree <= MAX_DEGREE);
        sound.map(Self).ok_or_else(|| format!("the degree must be from 0 to {MAX_DEGREE}, but is {degree}"))
    }
}

/// A cell's status, when that is not 0.
enum Refusal {
    BadBounds = 1,
    CurvedTail,
    BadCoefficient,
    Overflow,
}

impl Op for Moments {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("cells", "f64[n, 6]")
            .combines("moments", &format!("f64[n, {}]", self.max_degree.0 + 1), Combine::PerRow)
            .combines("status", "u8[n]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let n = shapes.dims(["n"])[0] as f64;
        let count = (self.max_degree.0 + 1) as f64;
        Cost { dense_flops: 0.0, scattered_flops: 500.0 + 20.0 * count, bytes: 8.0 * (6.0 + count) } * n
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let cells = call.read::<f64>("cells").as_chunks().0;
        let rows = (
            cells,
            call.write::<f64>("moments").par_chunks_mut(self.max_degree.0 + 1),
            call.write::<u8>("status"),
        );
        rows.into_par_iter().with_min_len(256).for_each(|(&cell, moments, status)| {
            *status = vectorised!(simd => integrate(simd, cell, moments))
                .map_or_else(|refusal| refusal as u8, |()| 0);
            if *status != 0 {
                moments.fill(0.0);
            }
        });
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [n] = shapes.dims(["n"]);
        let source =
            cell_source("cubic-cell-moments", include_str!("kernel.cu")).define("DEGREE", self.max_degree.0);
        let launch = |entry, span: usize| {
            source.launch(entry, [n.div_ceil(span), 1, 1], 128).args(["cells", "moments", "status"]).args([n])
        };
        let span = (n / (8 * gpu.multiprocessors)).clamp(128, 4096);
        Some(Kernels::new(
            [launch("easy_cells", 128), launch("hard_cells", span).args([span]).shared_bytes(4 * span)],
            0,
        ))
    }
}

#[inline(always)]
fn integrate(
    simd: impl Simd,
    [left, right, c0, c1, c2, c3]: [f64; 6],
    moments: &mut [f64],
) -> Result<(), Refusal> {
    let tail = left.is_infinite() || right.is_infinite();
    if ![c0, c1, c2, c3].iter().all(|c| c.is_finite()) {
        return Err(Refusal::BadCoefficient);
    } else if left.is_nan() || right.is_nan() || right <= left {
        return Err(Refusal::BadBounds);
    } else if tail && c2.abs().max(c3.abs()) > FLAT {
        return Err(Refusal::CurvedTail);
    }
    let eta = Cubic(if tail { [c0, c1, 0.0, 0.0] } else { [c0, c1, c2, c3] });
    let [left, right] = [left, right].map(|z| if z.is_finite() { z } else { REACH.copysign(z) });
    if ![left, right].iter().all(|&z| (z * z + eta.about(z).0[0].powi(2)).is_finite()) {
        return Err(Refusal::Overflow);
    }

    let sums = &mut [Lanes::splat(simd, 0.0); MAX_DEGREE + 1][..moments.len()];
    for (side, near, far) in [(-1.0, -right, -left), (1.0, left, right)] {
        add_side(eta.in_units(side), side, March::new(near.max(0.0), far.min(REACH)), sums)
            .ok_or(Refusal::Overflow)?;
    }
    for (moment, sum) in moments.iter_mut().zip(sums) {
        *moment = sum.sum() / (LIFT * LIFT);
    }
    Ok(())
}

/// Marches over |z|, on the `side` that has this sign.
#[inline(always)]
fn add_side<S: Simd>(mirrored: Cubic, side: f64, mut march: March, sums: &mut [Lanes<S>]) -> Option<()> {
    let simd = sums[0].0;
    let degree = sums.len() - 1;
    let before = sums[degree].sum();
    while let Some([left, right]) = march.next() {
        let half = 0.5 * (right - left);
        let panel =
            Panel { middle: left + half, half, eta: mirrored.exactly_about(left).in_units(half).about(1.0) };
        let min_exponent = 0.5 * (left * left + panel.lower_bounds()[1].powi(2));
        let scale = (LIFT * (-0.5 * min_exponent).exp()).powi(2) * half;
        let so_far = (sums[degree].sum() - before).abs();
        let skip =
            scale == 0.0 || (so_far > 0.0 && 2.0 * scale * right.powi(degree as i32) < NEGLIGIBLE * so_far);
        let nodes = if skip { 0.0 } else { panel.nodes(degree as f64, half / right, DIGITS) };
        if !march.accepts(nodes)? || skip {
            continue;
        }
        for [t, weight] in rule(simd, nodes) {
            let z = t.mul_add(half, panel.middle) * side;
            let eta = t.polynomial(&panel.eta.0);
            let mut term = z.mul_add(z, eta * eta).mul_add(-0.5, min_exponent).exp() * (weight * scale);
            for sum in sums.iter_mut() {
                (*sum, term) = (*sum + term, term * z);
            }
        }
    }
    Some(())
}
