//! The Cholesky factor of the blocks' columns, and the Schur complement that they leave.

use std::ops::Range;

use rayon::prelude::*;

use super::{launch, pieces, view::Arrow};
use crate::{
    Status,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        linalg::cholesky::{MIN_PIVOT, first_ridge_scale},
        support::{Scratch, THREADS, of, of_mut},
    },
};

/// Factors the blocks, with `ridge` and `bump` added to their diagonal. The border's columns are copied.
pub struct Forward;

/// The lower triangle of the Schur complement. Its `bump` is a part of the border's largest diagonal entry.
pub struct Border;

fn with_ridges(signature: Signature) -> Signature {
    signature.reads("ridge", "f64[fits]?").reads("bump", "f64[fits]?").writes("ridge_used", "f64[fits]")
}

fn ridges(call: &CpuCall, fit: usize) -> [f64; 2] {
    ["ridge", "bump"].map(|port| call.optional::<f64>(port).map_or(0.0, |values| values[fit]))
}

/// The work of meeting each entry of a block's column with each other, if the columns were all as long.
pub(super) fn pair_cost(shapes: &Shapes) -> Cost {
    let [fits, u, e] = shapes.dims(["fits", "u", "e"]).map(|size| size as f64);
    let pairs = e * e / u.max(1.0);
    Cost { dense_flops: 0.0, scattered_flops: 4.0 * pairs, bytes: 16.0 * pairs } * fits
}

/// Factors some whole blocks in `part`, which holds their `values`. Returns their log determinant and their status, or
/// else a column whose fill the pattern lacks.
fn eliminate(
    arrow: &Arrow,
    columns: Range<usize>,
    values: &[f64],
    ridge: f64,
    part: &mut [f64],
) -> Result<(f64, Status), usize> {
    let lower = arrow.lower;
    let base = lower.column(columns.start).start;
    let block_of = |column: usize| arrow.blocks.partition_point(|&first| first as usize <= column) - 1;
    let (mut log_det, mut status) = (0.0, Status::FINE);
    for column in columns {
        let own = lower.column(column);
        let pivot = part[own.start - base] + ridge;
        let is_sound = pivot > MIN_PIVOT * (values[own.start] + ridge).abs();
        if !values[own.clone()].iter().all(|value| value.is_finite()) {
            status = status.or_worse(Status::not_finite(block_of(column)));
        } else if !is_sound && status.is_fine() {
            let (block, scale) =
                (block_of(column), first_ridge_scale(0.0, values[own.clone()].iter().copied()));
            status = Status::not_positive_definite(block, column + 1 - arrow.blocks[block] as usize, scale);
        }
        let root = if is_sound { pivot.sqrt() } else { f64::NAN };
        log_det += 2.0 * root.ln();
        part[own.start - base] = root;
        part[own.start + 1 - base..own.end - base].iter_mut().for_each(|value| *value /= root);
        for first in arrow.in_block(column) {
            for entry in first..own.end {
                let target = lower.between(lower.row(first), lower.row(entry)).ok_or(column)?;
                part[target - base] -= part[entry - base] * part[first - base];
            }
        }
    }
    Ok((log_det, status))
}

impl Op for Forward {
    fn signature(&self) -> Signature {
        with_ridges(Arrow::ports().reads("values", "f64[fits, e]"))
            .writes("factor", "f64[fits, e]")
            .writes("log_det", "f64[fits]")
            .writes("status", "status[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(arrow) = Arrow::new(&mut call) else { return };
        let [e] = call.dims(["e"]);
        let [factors, log_dets, used] =
            ["factor", "log_det", "ridge_used"].map(|port| call.write::<f64>(port));
        let (statuses, tasks) = (call.write::<Status>("status"), arrow.tasks());
        for fit in call.active_fits() {
            let (values, factor) = (of(call.read("values"), fit, e), of_mut(factors, fit, e));
            factor.copy_from_slice(values);
            used[fit] = ridges(&call, fit).into_iter().sum();
            let parts =
                pieces(factor, tasks.iter().map(|columns| arrow.lower.entries(columns.clone()).len()));
            let found = tasks
                .par_iter()
                .zip(parts)
                .map(|(columns, part)| eliminate(&arrow, columns.clone(), values, used[fit], part));
            let add = |(sum, status): (f64, Status), task: Result<(f64, Status), usize>| {
                task.map(|own| (sum + own.0, status.or_worse(own.1)))
            };
            match found.collect::<Vec<_>>().into_iter().try_fold((0.0, Status::FINE), add) {
                Ok(all) => (log_dets[fit], statuses[fit]) = all,
                Err(column) => return call.refuse("bad_column", Some(column)),
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, e, b] = shapes.dims(["fits", "e", "b"]);
        let mut scratch = Scratch::default();
        let by_block = [1, 3].map(|words| scratch.take(words * fits * b));
        let copy = launch("copy_values", shapes, [e.max(1).div_ceil(THREADS), THREADS]);
        let eliminate = launch("eliminate", shapes, [(32 * b).div_ceil(THREADS), THREADS]);
        Some(scratch.kernels([
            Arrow::check(shapes),
            copy.args(["values", "ridge", "bump", "factor", "ridge_used"]),
            eliminate.args(["values", "ridge_used", "factor"]).args(by_block).args([MIN_PIVOT]),
            launch("judge_blocks", shapes, [1, 1024]).args(by_block).args(["log_det", "status"]),
        ]))
    }
}

impl Op for Border {
    fn signature(&self) -> Signature {
        with_ridges(Arrow::ports().reads("factor", "f64[fits, e]")).writes("complement", "f64[fits, k, k]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        pair_cost(shapes) * 0.5
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(arrow @ Arrow { lower, local, .. }) = Arrow::new(&mut call) else { return };
        let [e, k] = call.dims(["e", "k"]);
        let [complements, used] = ["complement", "ridge_used"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            let (factor, complement) =
                (of::<f64>(call.read("factor"), fit, e), of_mut(complements, fit, k * k));
            let [ridge, bump] = ridges(&call, fit);
            used[fit] = ridge
                + bump * first_ridge_scale(0.0, (local..local + k).map(|j| factor[lower.column(j).start]));
            let lines = complement.par_chunks_mut(k.max(1)).enumerate().map(|(row, line)| {
                line.fill(0.0);
                line[row] = used[fit];
                for [last, column] in arrow.in_row(row) {
                    if lower.row(last) != local + row {
                        return Some(column);
                    }
                    let (entries, scale) = (arrow.in_block(column).end..last + 1, factor[last]);
                    let pairs = lower.rows[entries.clone()].iter().zip(&factor[entries]);
                    pairs.for_each(|(&other, value)| line[other as usize - local] -= scale * value);
                }
                None
            });
            call.refuse("bad_column", lines.flatten().min());
            for column in 0..k {
                lower
                    .column(local + column)
                    .for_each(|entry| complement[(lower.row(entry) - local) * k + column] += factor[entry]);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [k] = shapes.dims(["k"]);
        let launches = [
            Arrow::check(shapes),
            launch("choose_ridge", shapes, [1, THREADS]).args(["factor", "ridge", "bump", "ridge_used"]),
            launch("subtract_blocks", shapes, [k, THREADS]).args(["factor", "ridge_used", "complement"]),
            launch("add_border", shapes, [k, 32]).args(["factor", "complement"]),
        ];
        Some(Kernels::new(launches, 0))
    }
}
