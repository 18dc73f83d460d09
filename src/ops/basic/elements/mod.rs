//! Takes some of each fit's elements, or joins two lists of them.

use serde::Deserialize;

use crate::{
    device::{Arg, GpuSpec, Launch},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{NULL, THREADS, of, of_mut, source},
};

/// The elements at some indices, or the rows of a matrix.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gather {
    #[serde(default)]
    rows: bool,
}

/// As many adjacent elements as its output has, from a `start`.
pub struct Slice;

pub struct Concatenate;

fn launch(entry: &'static str, shapes: &Shapes, count: usize) -> Launch {
    let grid = [count.div_ceil(THREADS).max(1), 1, shapes.dims(["fits"])[0]];
    source("elements", include_str!("kernel.cu")).launch(entry, grid, THREADS)
}

impl Gather {
    /// The sizes m and n, and the elements that each index takes.
    fn sizes(&self, shapes: &Shapes) -> [usize; 3] {
        let [m, n] = shapes.dims(["m", "n"]);
        [m, n, if self.rows { shapes.dims(["c"])[0] } else { 1 }]
    }
}

impl Op for Gather {
    fn signature(&self) -> Signature {
        let width = if self.rows { ", c" } else { "" };
        Signature::new()
            .reads("from", &format!("f64[fits, m{width}]"))
            .reads("indices", "i64[n]")
            .reads("active", "u8[fits]?")
            .checks("indices", "bad_index", "from 0 to one less than the length of `from`")
            .combines("to", &format!("f64[fits, n{width}]"), Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, n, width] = self.sizes(&call);
        let indices = call.read::<i64>("indices");
        let bad = indices.iter().position(|&index| !(0..m as i64).contains(&index));
        call.refuse("bad_index", bad);
        let to = call.write::<f64>("to");
        for fit in call.active_fits().filter(|_| bad.is_none()) {
            let from = of(call.read("from"), fit, m * width);
            for (line, &index) in of_mut(to, fit, n * width).chunks_mut(width.max(1)).zip(indices) {
                line.copy_from_slice(of(from, index as usize, width));
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let sizes @ [_, n, width] = self.sizes(shapes);
        let launch = launch("choose", shapes, n * width).args(["from", "indices"]).args([NULL]);
        Some(launch.args(["active", "to", "bad_index"]).args(sizes).into())
    }
}

impl Op for Slice {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("from", "f64[fits, m]")
            .reads("start", "i64")
            .reads("active", "u8[fits]?")
            .checks("start", "bad_start", "at least 0, and leave room in `from` for all of `to`")
            .writes("to", "f64[fits, k]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [m, k] = call.dims(["m", "k"]);
        let start = usize::try_from(call.read::<i64>("start")[0]).ok().filter(|start| start + k <= m);
        let Some(start) = start else { return call.refuse("bad_start", Some(0)) };
        let to = call.write::<f64>("to");
        for fit in call.active_fits() {
            of_mut(to, fit, k).copy_from_slice(&call.read("from")[fit * m + start..][..k]);
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [m, k] = shapes.dims(["m", "k"]);
        let launch = launch("choose", shapes, k).args([Arg::from("from"), NULL]);
        Some(launch.args(["start", "active", "to", "bad_start"]).args([m, k, 1]).into())
    }
}

impl Op for Concatenate {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("first", "f64[fits, a]")
            .reads("second", "f64[fits, b]")
            .reads("active", "u8[fits]?")
            .writes("to", "f64[fits, a + b]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [a, b] = call.dims(["a", "b"]);
        let to = call.write::<f64>("to");
        for fit in call.active_fits() {
            let (first, second) = of_mut(to, fit, a + b).split_at_mut(a);
            first.copy_from_slice(of(call.read("first"), fit, a));
            second.copy_from_slice(of(call.read("second"), fit, b));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [a, b] = shapes.dims(["a", "b"]);
        Some(
            launch("concatenate", shapes, a + b)
                .args(["first", "second", "active", "to"])
                .args([a, b])
                .into(),
        )
    }
}
