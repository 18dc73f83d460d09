//! Sums over short lists of indices. List i is `indices[starts[i]..starts[i + 1]]`, and is summed in that order.

use rayon::prelude::*;
use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec, Launch},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{Chunks, THREADS, grain, of, of_mut, row_cost, source, with_design},
};

/// Each list's sum of elements, or of the rows of a matrix.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sums {
    #[serde(default)]
    rows: bool,
}

/// Each list's sum of a design's rows, each times its value.
pub struct Rows;

/// The transpose of [`Rows`]: each row's product with the sum of the vectors on its own list.
pub struct Dots;

fn with_lists(signature: Signature, count: &str) -> Signature {
    signature
        .reads("indices", "i64[e]")
        .reads("starts", &format!("i64[{count} + 1]"))
        .reads("active", "u8[fits]?")
        .checks("indices", "bad_index", "from 0 to one less than the length of what it indexes")
        .checks("starts", "bad_start", "in order, and from 0 to the length of `indices`")
}

/// The lists, unless they are unsound or have an index that is not below `bound`.
fn lists<'a>(call: &mut CpuCall<'a>, bound: usize) -> Option<impl Fn(usize) -> &'a [i64] + Sync + use<'a>> {
    let [indices, starts] = ["indices", "starts"].map(|port| call.read::<i64>(port));
    let bad_index = indices.iter().position(|&index| index as u64 >= bound as u64);
    let is_bad = |i: usize| starts[i] as u64 > indices.len() as u64 || (i > 0 && starts[i] < starts[i - 1]);
    let bad_start = (0..starts.len()).position(is_bad);
    call.refuse("bad_index", bad_index);
    call.refuse("bad_start", bad_start);
    bad_index
        .or(bad_start)
        .is_none()
        .then_some(move |i: usize| &indices[starts[i] as usize..starts[i + 1] as usize])
}

fn launch(entry: &'static str, shapes: &Shapes, threads: usize, bound: usize) -> Launch {
    let [fits, e] = shapes.dims(["fits", "e"]);
    let launch = source("segments", include_str!("kernel.cu")).launch(
        entry,
        [threads.div_ceil(THREADS), 1, fits],
        THREADS,
    );
    launch.args(["indices", "starts", "bad_index", "bad_start", "active"]).args([e, bound])
}

impl Sums {
    fn sizes(&self, shapes: &Shapes) -> [usize; 3] {
        let [m, g] = shapes.dims(["m", "g"]);
        [m, g, if self.rows { shapes.dims(["c"])[0] } else { 1 }]
    }
}

impl Op for Sums {
    fn signature(&self) -> Signature {
        let width = if self.rows { ", c" } else { "" };
        with_lists(Signature::new().reads("from", &format!("f64[fits, m{width}]")), "g")
            .writes("to", &format!("f64[fits, g{width}]"))
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, g, width] = self.sizes(&call);
        let Some(list) = lists(&mut call, m) else { return };
        let to = call.write::<f64>("to");
        for fit in call.active_fits().filter(|_| width > 0) {
            let from = of::<f64>(call.read("from"), fit, m * width);
            let lines = of_mut(to, fit, g * width).par_chunks_mut(width).with_min_len(grain(width));
            lines.enumerate().for_each(|(i, sums)| {
                sums.fill(0.0);
                for &index in list(i) {
                    sums.iter_mut()
                        .zip(of(from, index as usize, width))
                        .for_each(|(sum, value)| *sum += value);
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [m, g, width] = self.sizes(shapes);
        Some(launch("sum_elements", shapes, g * width, m).args(["from", "to"]).args([g, width]).into())
    }
}

impl Op for Rows {
    fn signature(&self) -> Signature {
        with_lists(Signature::new().reads("x", "design[n, q]").reads("values", "f64[fits, n]"), "g")
            .writes("sums", "f64[fits, g, q]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [n, e] = shapes.dims(["n", "e"]);
        // Each row is found out of order, so a whole line of the cache is read for a few bytes.
        row_cost(shapes, false, 0.0) * (4.0 * e as f64 / n.max(1) as f64)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q, g] = call.dims(["n", "q", "g"]);
        let Some(list) = lists(&mut call, n) else { return };
        let x = call.design("x");
        let sums = call.write::<f64>("sums");
        for fit in call.active_fits().filter(|_| q > 0) {
            let values = of::<f64>(call.read("values"), fit, n);
            // Enough lists at a time that each block's part of their rows is a long loop, and their sums stay in the cache.
            let lists = ((1 << 12) / q).max(16);
            of_mut(sums, fit, g * q).par_chunks_mut(lists * q).enumerate().for_each(|(task, sums)| {
                let rows = |place: usize| {
                    list(task * lists + place)
                        .iter()
                        .map(move |&row| (row as usize, place * q, values[row as usize]))
                };
                let mut entries = Vec::new();
                (0..sums.len() / q).for_each(|place| entries.extend(rows(place)));
                sums.fill(0.0);
                x.add_rows(&entries, sums);
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [n, q, g] = shapes.dims(["n", "q", "g"]);
        let bytes = Some(THREADS / 32 * 8 * q).filter(|&bytes| bytes <= 48 << 10);
        let launch = with_design(launch("sum_rows", shapes, 32 * g, n), "x".into(), shapes.structure("x"));
        Some(
            launch
                .shared_bytes(bytes.unwrap_or(0))
                .args(["values", "sums"])
                .args([g, bytes.is_some().into()])
                .into(),
        )
    }
}

impl Op for Dots {
    fn signature(&self) -> Signature {
        with_lists(Signature::new().reads("x", "design[n, q]").reads("vectors", "f64[fits, g, q]"), "n")
            .writes("dots", "f64[fits, n]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 0.0) * 4.0
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        Chunks::new(shapes.structure("x"), 0).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q, g] = call.dims(["n", "q", "g"]);
        let Some(list) = lists(&mut call, g) else { return };
        let chunks = Chunks::new(call.structure("x"), 0);
        let (dots, workspace) = (call.write::<f64>("dots"), call.workspace());
        for fit in call.active_fits() {
            let vectors = of::<f64>(call.read("vectors"), fit, g * q);
            chunks.map(call.design("x"), workspace, of_mut(dots, fit, n), |tile, rows, dots| {
                dots.fill(0.0);
                tile.each_run(|i, first, run| {
                    for &index in list(rows.start + i) {
                        dots[i] += dot(run, &vectors[index as usize * q + first..][..run.len()]);
                    }
                });
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [n, g] = shapes.dims(["n", "g"]);
        let launch = with_design(launch("dot_rows", shapes, n, g), "x".into(), shapes.structure("x"));
        Some(launch.args(["vectors", "dots"]).into())
    }
}
