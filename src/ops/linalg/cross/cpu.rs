//! The cross-products on the CPU. The symmetric ones use a design's sparsity, and AᵀWB expands its tiles.

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};

use super::{Cross, Window};
use crate::{
    design::{
        pairs::Pairs,
        tile::{ROWS, Tile},
    },
    graph::{CpuCall, Shapes},
    ops::support::{chunks::Chunks, of, of_mut},
};

/// The pairs of columns in each symmetric product.
fn pairs(op: Cross, shapes: &Shapes) -> [Option<Pairs>; 3] {
    let [a, b] = op.structures(shapes).map(|x| Some(Pairs::new(&x)));
    [a, None, b]
}

/// The sums for each product.
fn sizes(op: Cross, shapes: &Shapes) -> [usize; 3] {
    let windows = op.windows(shapes);
    let pairs = pairs(op, shapes);
    let size =
        |i: usize, window: Window| pairs[i].map_or(window.shape[0] * window.shape[1], |pairs| pairs.sums());
    [0, 1, 2].map(|i| windows[i].map_or(0, |window| size(i, window)))
}

pub fn chunks(op: Cross, shapes: &Shapes) -> Chunks {
    let [a, b] = op.structures(shapes);
    let room = if op == Cross::Gram { 0 } else { ROWS * (a.columns() + 2 * b.columns()) + Tile::scratch(&b) };
    Chunks::new(&a, sizes(op, shapes).iter().sum()).with_room(room)
}

pub fn run(op: Cross, mut call: CpuCall<'_>) {
    let [n] = call.dims(["n"]);
    let windows = op.windows(&call);
    let chunks = chunks(op, &call);
    let [a_width, b_width] = op.structures(&call).map(|x| x.columns());
    let [aa, ab, bb] = sizes(op, &call);
    let a = call.design(op.operands()[0]);
    let b = (op == Cross::Joint).then(|| call.design("x_b"));
    let y = if op == Cross::Product { call.read::<f64>("y") } else { &[] };
    let workspace = call.workspace();
    let mut outputs = ["gram", "cross", "hessian"]
        .map(|port| (port, if call.has(port) { call.write::<f64>(port) } else { &mut [] }));

    for fit in call.active_fits() {
        let weights = windows.map(|window| window.map(|window| of(call.read::<f64>(window.weights), fit, n)));
        let totals = chunks.sum(a, workspace, |a, rows, sums| {
            let [w_aa, w_ab, w_bb] = weights.map(|weights| weights.map(|weights| &weights[rows.clone()]));
            let (sums, room) = sums.split_at_mut(aa + ab + bb);
            w_aa.inspect(|w| a.add_gram(w, &mut sums[..aa]));
            let Some(w_ab) = w_ab else { return };
            let (a_room, room) = room.split_at_mut(ROWS * a_width);
            let (weighted, room) = room.split_at_mut(ROWS * b_width);
            let (b_room, scratch) = room.split_at_mut(ROWS * b_width);
            let b = match b.zip(w_bb) {
                None => MatRef::from_row_major_slice(
                    &y[rows.start * b_width..rows.end * b_width],
                    rows.len(),
                    b_width,
                ),
                Some((b, w_bb)) => {
                    let mut b = Tile::load(b, rows.clone(), scratch);
                    b.add_gram(w_bb, &mut sums[aa + ab..]);
                    b.expand(b_room)
                }
            };
            let mut weighted =
                MatMut::from_row_major_slice_mut(&mut weighted[..rows.len() * b_width], rows.len(), b_width);
            for (i, w) in w_ab.iter().enumerate() {
                faer::zip!(weighted.as_mut().row_mut(i), b.row(i))
                    .for_each(|faer::unzip!(to, from)| *to = w * *from);
            }
            let sums = MatMut::from_row_major_slice_mut(&mut sums[aa..aa + ab], a_width, b_width);
            matmul(sums, Accum::Add, a.expand(a_room).transpose(), weighted.as_ref(), 1.0, Par::Seq);
        });
        for ((window, pairs), start) in windows.into_iter().zip(pairs(op, &call)).zip([0, aa, aa + ab]) {
            let Some(window) = window else { continue };
            let sums = match pairs {
                Some(pairs) => pairs.fold(&mut totals[start..]),
                None => &mut totals[start..],
            };
            let output =
                outputs.iter_mut().find(|(port, _)| *port == window.port).expect("a window is in an output");
            place(sums, window, of_mut(output.1, fit, window.within[0] * window.within[1]));
        }
    }
}

fn place(
    sums: &[f64],
    Window { shape: [rows, columns], within, corner, mirror, .. }: Window,
    out: &mut [f64],
) {
    for i in 0..rows {
        for j in 0..if mirror == Some(corner) { i + 1 } else { columns } {
            out[corner + i * within[1] + j] = sums[i * columns + j];
            mirror.inspect(|mirror| out[mirror + j * within[1] + i] = sums[i * columns + j]);
        }
    }
}
