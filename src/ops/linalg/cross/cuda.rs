//! Lays out the cross-products on a GPU.

use super::{Cross, Window};
use crate::{
    device::{Arg, GpuSpec, Source},
    graph::{Kernels, Shapes},
    ops::{
        linalg::product::Matmul,
        support::{
            NULL, Scratch, THREADS, gram, source,
            strips::{Products, Strips},
        },
    },
};

fn extras() -> Source {
    source("cross", include_str!("kernel.cu"))
}

pub fn kernels(op: Cross, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let [fits, n] = shapes.dims(["fits", "n"]);
    let [a, b] = op.structures(shapes);
    let mut windows = op.windows(shapes);
    let mut scratch = Scratch::default();
    let mut launches = Vec::new();
    let [q, m] = [a.columns(), b.columns()];
    if op == Cross::Gram && !a.is_matrix() {
        let products = Products { weights: "weights".into(), gram: "gram".into(), ..Products::NONE };
        let launches = Strips::new(&a, fits, gpu).sum(products, &mut scratch);
        return scratch.kernels(launches);
    }

    // A wide XᵀWY has no symmetry to save work by, so cuBLAS is the faster, even after a pass to weigh Y.
    let is_plain = op == Cross::Product && fits == 1 && a.blocks() == 0 && !shapes.has("active");
    if is_plain && gpu.libraries && q.min(m) > gram::PANEL {
        let weighted = scratch.take(n * m);
        let matmul = Matmul::new([1, q, m, n], [[0, 1, 0, q], [0, 0, 1, m], [0, m, 1, 0]]);
        let weigh = extras().launch("weigh_rows", [n.div_ceil(THREADS / 32), 1, 1], THREADS);
        launches.push(weigh.args(["y", "weights"]).args([weighted]).args([n, m]));
        launches.extend(matmul.launches(["x".into(), weighted, "cross".into()], &mut scratch, gpu));
        windows[1] = None;
    }

    let (sets, weights) = match op {
        Cross::Joint => (3, ["w_aa", "w_ab", "w_bb"].map(Into::into)),
        _ => (1, ["weights".into(), NULL, NULL]),
    };
    let cross = gram::Cross::new([&a, &b], windows.map(|window| window.is_some()), sets, fits, gpu);
    let parts = cross.parts;
    let size = cross.size;
    let partials = scratch.take(fits * cross.parts * cross.size);
    let [first, second] = op.operands().map(Arg::from);
    launches.push(cross.launch(
        [first, if op == Cross::Gram { NULL } else { second }],
        weights,
        ["active".into(), partials],
        0,
    ));

    let mut start = 0;
    for (kind, window) in windows.into_iter().enumerate() {
        let Some(Window { port, shape: [rows, columns], within, corner, mirror, .. }) = window else {
            continue;
        };
        let packed = kind != 1;
        let mirror = Arg::Int(mirror.map_or(-1, |mirror| mirror as i64));
        let count = if packed { rows * (rows + 1) / 2 } else { rows * columns };
        let finish =
            extras().launch("finish_product", [count.div_ceil(32), 1, fits], 32 * (parts / 4).clamp(2, 32));
        let finish = finish.args([partials]).args(["active", port]);
        let finish = finish.args([parts, size, start, count, columns, packed.into()]);
        launches.push(finish.args([within[0] * within[1], within[1], corner]).args([mirror]));
        start += count;
    }
    scratch.kernels(launches)
}
