//! What a group's effects add to each of its rows.

use rayon::prelude::*;
use serde::Deserialize;

use super::{Starts, Tiles, grouped};
use crate::{
    design::tile::ROWS,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{dot, vectorised},
    ops::support::{Predictors, THREADS, chunks::Chunks, of, of_mut, row_cost},
};

/// η = zᵀb + offset, for the group's effects b.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Predictor {
    #[serde(default)]
    predictors: Predictors,
}

/// Adds 2zᵀCx + zᵀVz to a leverage, where C and V are the group's parts of an arrow-shaped inverse.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leverage {
    #[serde(default)]
    predictors: Predictors,
}

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 1 << 14;

impl Op for Predictor {
    fn signature(&self) -> Signature {
        grouped(self.predictors)
            .reads("effects", "f64[fits, g, d]")
            .reads("offset", &self.predictors.typed("f64[K?, n]?"))
            .combines("eta", &self.predictors.typed("f64[fits, K?, n]"), Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(starts) = Starts::checked(&mut call) else { return };
        let [n, g, d] = call.dims(["n", "g", "d"]);
        let z = call.read("z");
        let offset = call.optional::<f64>("offset");
        let etas = call.write::<f64>("eta");
        let Predictors(k) = self.predictors;
        for (fit, b) in call.active_fits().flat_map(|fit| (0..k).map(move |b| (fit, b))) {
            let effects = of(call.read("effects"), fit, g * d);
            of_mut(etas, fit * k + b, n).par_chunks_mut(GRAIN).enumerate().for_each(|(chunk, etas)| {
                let rows = chunk * GRAIN..chunk * GRAIN + etas.len();
                for ((eta, group), row) in etas.iter_mut().zip(starts.of(rows.clone())).zip(rows) {
                    let terms = of::<f64>(z, row * k + b, d).iter().zip(of::<f64>(effects, group, d));
                    *eta = terms
                        .fold(offset.map_or(0.0, |offset| offset[b * n + row]), |sum, (z, effect)| {
                            sum + z * effect
                        });
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let launch = Tiles::new(shapes, gpu).launch(
            "add_effects",
            [n / THREADS + 1, self.predictors.0, fits],
            self.predictors,
        );
        Some(launch.args(["effects", "offset", "eta"]).into())
    }
}

impl Op for Leverage {
    fn signature(&self) -> Signature {
        grouped(self.predictors)
            .reads("x", "design[n, q]")
            .reads("cross", &self.predictors.typed("f64[fits, g, d, q * K]"))
            .reads("blocks", "f64[fits, g, d, d]")
            .updates_rows("leverage", &self.predictors.typed("f64[fits, T?, n]"))
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 0.0) * (shapes.dims(["d"])[0] * self.predictors.0.pow(2)) as f64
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
            let Predictors(k) = self.predictors;
            let cross = of(call.read("cross"), fit, g * d * k * q);
            let blocks = of(call.read("blocks"), fit, g * d * d);
            let columns = of_mut(leverages, fit, self.predictors.pairs() * n);
            chunks.map_columns(x, workspace, columns, |tile, rows, leverages| {
                let mut groups = [0; ROWS];
                groups.iter_mut().zip(starts.of(rows.clone())).for_each(|(slot, group)| *slot = group);
                let z = |i: usize, b: usize| of(z, (rows.start + i) * k + b, d);
                for ((b, c), leverages) in self.predictors.each_pair().zip(leverages) {
                    for (i, (leverage, group)) in leverages.iter_mut().zip(groups).enumerate() {
                        *leverage += (0..d)
                            .map(|a| z(i, b)[a] * dot(of(blocks, group * d + a, d), z(i, c)))
                            .sum::<f64>();
                    }
                    let (sides, times) = if b == c { (1, 2.0) } else { (2, 1.0) };
                    for (b, c) in [(b, c), (c, b)].into_iter().take(sides) {
                        vectorised!(tile.each_run(|i, column, values| {
                            for (a, z_a) in z(i, b).iter().enumerate() {
                                leverages[i] += times
                                    * z_a
                                    * dot(values, &cross[((groups[i] * d + a) * k + c) * q + column..]);
                            }
                        }));
                    }
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits] = shapes.dims(["fits"]);
        let tiles = Tiles::new(shapes, gpu);
        let launch =
            tiles.launch("add_leverages", [tiles.blocks, self.predictors.pairs(), fits], self.predictors);
        Some(launch.args(["cross", "blocks", "leverage"]).into())
    }
}
