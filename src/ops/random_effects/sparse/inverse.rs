//! The inverse at the pattern's entries, by Takahashi's recursion, from that of the Schur complement.

use std::ops::Range;

use rayon::prelude::*;

use super::{factor::pair_cost, launch, pieces, view::Arrow};
use crate::{
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{THREADS, of, of_mut},
};

/// With `left` and `right`, it adds `left` `right`ᵀ, which must be symmetric. That is the part of any further dense unknowns.
pub struct Inverse;

fn rank(shapes: &Shapes) -> usize {
    if shapes.has("left") && shapes.has("right") { shapes.dims(["m"])[0] } else { 0 }
}

/// Inverts some whole blocks, into `part`.
fn invert(arrow: &Arrow, columns: Range<usize>, factor: &[f64], border: &[f64], part: &mut [f64]) {
    let Arrow { lower, local, .. } = *arrow;
    let k = lower.starts.len() - 1 - local;
    let base = lower.column(columns.start).start;
    for column in columns.rev() {
        let (own, inner) = (lower.column(column), arrow.in_block(column));
        let (root, mut form) = (factor[own.start], 0.0);
        for entry in own.start + 1..own.end {
            let row = lower.row(entry);
            let known = |other: usize| {
                lower.between(row, lower.row(other)).map_or(f64::NAN, |place| part[place - base])
            };
            let mut sum: f64 = (inner.start..if row < local { own.end } else { inner.end })
                .map(|other| known(other) * factor[other])
                .sum();
            if row >= local {
                let line = of(border, row - local, k);
                sum += gathered_dot(&lower.rows[inner.end..own.end], &factor[inner.end..own.end], |other| {
                    line[other - local]
                });
            }
            part[entry - base] = -sum / root;
            form += part[entry - base] * factor[entry];
        }
        part[own.start - base] = (1.0 / root - form) / root;
    }
}

/// Four sums at a time, so that none waits for the one before.
fn gathered_dot(rows: &[i32], values: &[f64], at: impl Fn(usize) -> f64) -> f64 {
    let ((rows, odd_rows), (values, odd_values)) = (rows.as_chunks::<4>(), values.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (rows, values) in rows.iter().zip(values) {
        (0..4).for_each(|i| sums[i] += at(rows[i] as usize) * values[i]);
    }
    odd_rows.iter().zip(odd_values).map(|(&row, value)| at(row as usize) * value).chain(sums).sum()
}

impl Op for Inverse {
    fn signature(&self) -> Signature {
        let reads = Arrow::ports().reads("factor", "f64[fits, e]").reads("border_inverse", "f64[fits, k, k]");
        reads
            .reads("left", "f64[fits, u, m]?")
            .reads("right", "f64[fits, u, m]?")
            .writes("inverse", "f64[fits, e]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        pair_cost(shapes)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(arrow @ Arrow { lower, local, .. }) = Arrow::new(&mut call) else { return };
        let ([u, e, k], m) = (call.dims(["u", "e", "k"]), rank(&call));
        let inverses = call.write::<f64>("inverse");
        let mut tasks = arrow.tasks();
        tasks.push(local..u);
        for fit in call.active_fits() {
            let (factor, border) =
                (of(call.read("factor"), fit, e), of::<f64>(call.read("border_inverse"), fit, k * k));
            let [left, right] =
                ["left", "right"].map(|port| call.optional(port).map_or(&[][..], |all| of(all, fit, u * m)));
            let parts = pieces(
                of_mut(inverses, fit, e),
                tasks.iter().map(|columns| lower.entries(columns.clone()).len()),
            );
            tasks.par_iter().zip(parts).for_each(|(columns, part)| {
                if columns.start < local {
                    invert(&arrow, columns.clone(), factor, border, part);
                }
                let places = columns
                    .clone()
                    .flat_map(|column| lower.column(column).map(move |entry| (lower.row(entry), column)));
                for ((row, column), value) in places.zip(part) {
                    if column >= local {
                        *value = border[(column - local) * k + row - local];
                    }
                    *value += dot(of(left, row, m), of(right, column, m));
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [u, e, b] = shapes.dims(["u", "e", "b"]);
        let threads = if e > 32 * u { THREADS } else { 32 };
        let finish = launch("finish_inverse", shapes, [(32 * u).div_ceil(THREADS), THREADS]);
        let launches = [
            Arrow::check(shapes),
            launch("invert_blocks", shapes, [b, threads]).args(["factor", "border_inverse", "inverse"]),
            finish.args(["border_inverse", "left", "right", "inverse"]).args([rank(shapes)]),
        ];
        Some(Kernels::new(launches, 0))
    }
}
