//! What a group's effects add to each of its rows.

use rayon::prelude::*;

use super::{Starts, Tiles, grouped};
use crate::{
    design::tile::ROWS,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{dot, vectorised},
    ops::support::{THREADS, chunks::Chunks, of, of_mut, row_cost},
};

/// η = zᵀb + offset, for the group's effects b.
pub struct Predictor;

/// Adds 2zᵀCx + zᵀVz to a leverage, where C and V are the group's parts of an arrow-shaped inverse.
pub struct Leverage;

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 1 << 14;

impl Op for Predictor {
    fn signature(&self) -> Signature {
        grouped().reads("effects", "f64[fits, g, d]").reads("offset", "f64[n]?").combines(
            "eta",
            "f64[fits, n]",
            Combine::PerRow,
        )
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(starts) = Starts::checked(&mut call) else { return };
        let [n, g, d] = call.dims(["n", "g", "d"]);
        let z = call.read("z");
        let offset = call.optional::<f64>("offset");
        let etas = call.write::<f64>("eta");
        for fit in call.active_fits() {
            let effects = of(call.read("effects"), fit, g * d);
            of_mut(etas, fit, n).par_chunks_mut(GRAIN).enumerate().for_each(|(chunk, etas)| {
                let rows = chunk * GRAIN..chunk * GRAIN + etas.len();
                for ((eta, group), row) in etas.iter_mut().zip(starts.of(rows.clone())).zip(rows) {
                    let terms = of::<f64>(z, row, d).iter().zip(of::<f64>(effects, group, d));
                    *eta = terms
                        .fold(offset.map_or(0.0, |offset| offset[row]), |sum, (z, effect)| sum + z * effect);
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let launch = Tiles::new(shapes, gpu).launch("add_effects", [n / THREADS + 1, 1, fits]);
        Some(launch.args(["effects", "offset", "eta"]).into())
    }
}

impl Op for Leverage {
    fn signature(&self) -> Signature {
        grouped()
            .reads("x", "design[n, q]")
            .reads("cross", "f64[fits, g, d, q]")
            .reads("blocks", "f64[fits, g, d, d]")
            .updates_rows("leverage", "f64[fits, n]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 0.0) * shapes.dims(["d"])[0] as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        Chunks::new(shapes.structure("x"), 0).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(starts) = Starts::checked(&mut call) else { return };
        let [n, g, d, q] = call.dims(["n", "g", "d", "q"]);
        let z = call.read::<f64>("z");
        let x = call.design("x");
        let chunks = Chunks::new(call.structure("x"), 0);
        let leverages = call.write("leverage");
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let cross = of(call.read("cross"), fit, g * d * q);
            let blocks = of(call.read("blocks"), fit, g * d * d);
            chunks.map(x, workspace, of_mut(leverages, fit, n), |tile, rows, leverages| {
                let mut groups = [0; ROWS];
                let z = |i: usize| of(z, rows.start + i, d);
                for (i, group) in starts.of(rows.clone()).enumerate() {
                    groups[i] = group;
                    leverages[i] +=
                        (0..d).map(|a| z(i)[a] * dot(of(blocks, group * d + a, d), z(i))).sum::<f64>();
                }
                vectorised!(tile.each_run(|i, column, values| {
                    for (a, z_a) in z(i).iter().enumerate() {
                        leverages[i] += 2.0 * z_a * dot(values, &cross[(groups[i] * d + a) * q + column..]);
                    }
                }));
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits] = shapes.dims(["fits"]);
        let tiles = Tiles::new(shapes, gpu);
        let launch = tiles.launch("add_leverages", [tiles.blocks, 1, fits]);
        Some(launch.args(["cross", "blocks", "leverage"]).into())
    }
}
