//! Each row's loss under the [marginal-slope model](crate::cells), with its gradient and its Hessian.

use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use super::cell_source;
use crate::{
    cells::{
        derivatives::{self, Expansion},
        intercept,
        row::Row,
        splines::{self, Span},
    },
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::vectorised,
    ops::support::{Scratch, mirror},
};

const KNOT_RULE: &str = "finite, and above the one before";

pub struct Rows;

/// A row's status, when that is not 0.
enum Refusal {
    BadInput = 1,
    NoRoot,
}

/// The `f64`s in the table of a spline with so many coefficients.
fn table(coefficients: usize) -> usize {
    splines::spans(coefficients) * size_of::<Span>() / 8
}

impl Op for Rows {
    fn signature(&self) -> Signature {
        let rows =
            ["q", "b", "z", "y"].into_iter().fold(Signature::new(), |rows, port| rows.reads(port, "f64[n]"));
        rows.reads("warp", "f64[j]")
            .reads("link", "f64[l]")
            .reads("warp_knots", "f64[j + 4]")
            .reads("link_knots", "f64[l + 4]")
            .checks("y", "bad_y", "0 or 1")
            .checks("warp_knots", "bad_warp_knot", KNOT_RULE)
            .checks("link_knots", "bad_link_knot", KNOT_RULE)
            .combines("intercept", "f64[n]", Combine::PerRow)
            .combines("loss", "f64[n]", Combine::PerRow)
            .combines("gradient", "f64[n, j + l + 2]", Combine::PerRow)
            .combines("hessian", "f64[n, j + l + 2, j + l + 2]", Combine::PerRow)
            .combines("status", "u8[n]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [n, j, l] = shapes.dims(["n", "j", "l"]).map(|size| size as f64);
        let cells = j + l + 12.0;
        let entries = (j + l + 2.0).powi(2);
        Cost { dense_flops: 0.0, scattered_flops: 3000.0 * cells + 20.0 * entries, bytes: 16.0 * entries } * n
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        shapes.dims(["j", "l"]).map(table).iter().sum()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [j, l] = call.dims(["j", "l"]);
        let [q, b, z, y] = ["q", "b", "z", "y"].map(|port| call.read::<f64>(port));
        call.refuse("bad_y", y.iter().position(|&y| y != 0.0 && y != 1.0));
        let (warp, link) = cast_slice_mut::<f64, Span>(call.workspace()).split_at_mut(splines::spans(j));
        let ports = [["warp", "warp_knots", "bad_warp_knot"], ["link", "link_knots", "bad_link_knot"]];
        let mut heights = [0.0; 2];
        for ((spans, height), [coefficients, knots, verdict]) in
            [&mut *warp, link].into_iter().zip(&mut heights).zip(ports)
        {
            call.refuse(verdict, splines::first_bad_knot(call.read(knots)));
            *height = splines::tabulate(call.read(knots), call.read(coefficients), spans);
        }

        let r = j + l + 2;
        let [intercept, loss, gradient, hessian] =
            ["intercept", "loss", "gradient", "hessian"].map(|port| call.write::<f64>(port));
        let rows = (
            intercept,
            loss,
            gradient.par_chunks_mut(r),
            hessian.par_chunks_mut(r * r),
            call.write::<u8>("status"),
        );
        let rows = rows.into_par_iter().with_min_len(16).enumerate();
        rows.for_each_init(
            || vec![0.0; Expansion::scratch(r)],
            |scratch, (i, (intercept, loss, gradient, hessian, status))| {
                let row = Row { q: q[i], b: b[i], warp, link };
                let solve = |reach| {
                    let a = vectorised!(simd => intercept::solve(simd, &row, reach))?;
                    let at = vectorised!(simd => Expansion::new(simd, &row, a, z[i], &mut scratch[..]))?;
                    let loss = derivatives::loss(at.eta, y[i]);
                    for x in 0..r {
                        gradient[x] = loss.first * at.e_x[x];
                        (0..=x).for_each(|y| hessian[x * r + y] = at.hessian(&loss, x, y));
                    }
                    mirror(hessian, r);
                    hessian.iter().all(|entry| entry.is_finite()).then_some((a, loss.value))
                };
                let reach = row.reach(heights).filter(|_| z[i].is_finite());
                let result =
                    reach.ok_or(Refusal::BadInput).map(solve).and_then(|found| found.ok_or(Refusal::NoRoot));
                ((*intercept, *loss), *status) = match result {
                    Ok(found) => (found, 0),
                    Err(refusal) => {
                        gradient.iter_mut().chain(hessian).for_each(|entry| *entry = f64::NAN);
                        ((f64::NAN, f64::NAN), refusal as u8)
                    }
                };
            },
        );
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [n, j, l] = shapes.dims(["n", "j", "l"]);
        let mut scratch = Scratch::default();
        let r = j + l + 2;
        let blocks = n.div_ceil(64).min(4 * gpu.multiprocessors);
        let [warp, link, heights] = [table(j), table(l), 2].map(|count| scratch.take(count));
        let sums = scratch.take(64 * blocks * (r * (r + 1) / 2 + derivatives::VECTORS * r));
        let source = cell_source("marginal-slope-rows", include_str!("kernel.cu"));
        let tabulate = source.launch("tabulate", [2, 1, 1], 32).args([warp, link, heights]).args([j, l]);
        let tabulate =
            tabulate.args(["warp", "link", "warp_knots", "link_knots", "bad_warp_knot", "bad_link_knot"]);
        let by_row = |entry, blocks| {
            let launch = source.launch(entry, [blocks, 1, 1], 64).args([warp, link]).args([j, l, n]);
            launch.args(["q", "b", "z", "y", "intercept", "status"])
        };
        let intercepts = by_row("find_intercepts", n.div_ceil(64)).args(["bad_y".into(), heights]);
        let derivatives =
            by_row("differentiate_rows", blocks).args(["loss", "gradient", "hessian"]).args([sums]);
        Some(scratch.kernels([tabulate, intercepts, derivatives]))
    }
}
