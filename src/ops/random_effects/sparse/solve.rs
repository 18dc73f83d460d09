//! The two halves of a solve, between which the border is solved. Each column of a right-hand side is one system.

use rayon::prelude::*;

use super::{launch, pieces, view::Arrow};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::add_scaled,
    ops::support::{THREADS, of, of_mut},
};

/// Substitutes forwards. `half` has L⁻¹ of the blocks' rows, and `reduced` is the right-hand side of the Schur complement.
pub struct Reduce;

/// Substitutes back, from `half` and the solution in the border.
pub struct Back;

fn by_column(entry: &'static str, shapes: &Shapes, count: &str) -> crate::device::Launch {
    let [count, m] = shapes.dims([count, "m"]);
    launch(entry, shapes, [(count * m).div_ceil(THREADS), THREADS]).args([m]).args(["factor"])
}

impl Op for Reduce {
    fn signature(&self) -> Signature {
        let reads = Arrow::ports().reads("factor", "f64[fits, e]").reads("right", "f64[fits, u, m]");
        reads.writes("half", "f64[fits, u, m]").writes("reduced", "f64[fits, k, m]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(arrow @ Arrow { lower, local, .. }) = Arrow::new(&mut call) else { return };
        let [u, e, k, m] = call.dims(["u", "e", "k", "m"]);
        let ([halves, reduced], tasks) =
            (["half", "reduced"].map(|port| call.write::<f64>(port)), arrow.tasks());
        for fit in call.active_fits().filter(|_| m > 0) {
            let (factor, half) = (of::<f64>(call.read("factor"), fit, e), of_mut(halves, fit, u * m));
            half.copy_from_slice(of(call.read("right"), fit, u * m));
            tasks.par_iter().zip(pieces(half, tasks.iter().map(|columns| columns.len() * m))).for_each(
                |(columns, mut rest)| {
                    for column in columns.clone() {
                        let line = rest.split_off_mut(..m).expect("each column has a line");
                        line.iter_mut().for_each(|value| *value /= factor[lower.column(column).start]);
                        for entry in arrow.in_block(column) {
                            add_scaled(of_mut(rest, lower.row(entry) - column - 1, m), -factor[entry], line);
                        }
                    }
                },
            );
            of_mut(reduced, fit, k * m).par_chunks_mut(m).enumerate().for_each(|(row, line)| {
                line.copy_from_slice(of(half, local + row, m));
                arrow
                    .in_row(row)
                    .for_each(|[entry, column]| add_scaled(line, -factor[entry], of(half, column, m)));
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [k, m] = shapes.dims(["k", "m"]);
        let border = launch("reduce_border", shapes, [(32 * k * m).div_ceil(THREADS), THREADS]).args([m]);
        let launches = [
            Arrow::check(shapes),
            by_column("substitute_forward", shapes, "b").args(["right", "half"]),
            border.args(["factor", "right", "half", "reduced"]),
        ];
        Some(Kernels::new(launches, 0))
    }
}

impl Op for Back {
    fn signature(&self) -> Signature {
        let reads = Arrow::ports().reads("factor", "f64[fits, e]").reads("half", "f64[fits, u, m]");
        reads.reads("border", "f64[fits, k, m]").writes("solution", "f64[fits, u, m]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(arrow @ Arrow { lower, local, .. }) = Arrow::new(&mut call) else { return };
        let [u, e, k, m] = call.dims(["u", "e", "k", "m"]);
        let (solutions, tasks) = (call.write::<f64>("solution"), arrow.tasks());
        for fit in call.active_fits() {
            let [factor, half, border] = [("factor", e), ("half", u * m), ("border", k * m)]
                .map(|(port, size)| of::<f64>(call.read(port), fit, size));
            let (blocks, rest) = of_mut(solutions, fit, u * m).split_at_mut(local * m);
            rest.copy_from_slice(border);
            tasks.par_iter().zip(pieces(blocks, tasks.iter().map(|columns| columns.len() * m))).for_each(
                |(columns, part)| {
                    for column in columns.clone().rev() {
                        let (line, later) = part[(column - columns.start) * m..].split_at_mut(m);
                        line.copy_from_slice(of(half, column, m));
                        for entry in lower.column(column).skip(1) {
                            let row = lower.row(entry);
                            let known = if row < local {
                                of(later, row - column - 1, m)
                            } else {
                                of(border, row - local, m)
                            };
                            add_scaled(line, -factor[entry], known);
                        }
                        line.iter_mut().for_each(|value| *value /= factor[lower.column(column).start]);
                    }
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let launches = [
            Arrow::check(shapes),
            by_column("copy_border", shapes, "k").args(["border", "solution"]),
            by_column("substitute_back", shapes, "b").args(["half", "solution"]),
        ];
        Some(Kernels::new(launches, 0))
    }
}
