//! Each group's part of a Newton system: Zᵀs for scores s and, given weights, ZᵀWZ and ZᵀWX.

use rayon::prelude::*;

use super::{Starts, Tiles, grouped, structure};
use crate::{
    design::tile::{ROWS, Tile},
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{add_scaled, vectorised},
    ops::support::{of, of_mut},
};

pub struct Sums;

/// The CPU's shares of the groups, which have about equal numbers of rows.
fn shares(shapes: &Shapes) -> usize {
    shapes.dims(["n"])[0].div_ceil(1024).clamp(1, 64)
}

impl Op for Sums {
    fn signature(&self) -> Signature {
        let rule = Combine::SumByGroup("starts");
        grouped()
            .reads("score", "f64[fits, n]")
            .reads("weight", "f64[fits, n]?")
            .reads("x", "design[n, q]?")
            .combines("sums", "f64[fits, g, d]", rule)
            .combines("gram", "f64[fits, g, d, d]?", rule)
            .combines("cross", "f64[fits, g, d, q]?", rule)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, g, d] = shapes.dims(["fits", "n", "g", "d"]).map(|size| size as f64);
        let x = structure(shapes);
        let bytes = x.bytes() as f64 + 8.0 * (n * (d + 2.0) + g * d * x.columns() as f64);
        Cost { dense_flops: 0.0, scattered_flops: 8.0 * n * d * (d + 1.0 + x.non_zeros() as f64), bytes }
            * fits
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        shares(shapes) * (Tile::scratch(&structure(shapes)) + 1)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(starts) = Starts::checked(&mut call) else { return };
        let [fits, n, g, d] = call.dims(["fits", "n", "g", "d"]);
        let z = call.read::<f64>("z");
        let workspace = call.workspace();
        let x = (call.has("x") && call.has("cross")).then(|| call.design("x"));
        let mut outputs = ["sums", "gram", "cross"]
            .map(|port| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        let sizes = outputs.each_ref().map(|output| output.len() / (fits * g).max(1));
        let count = shares(&call);
        let edge = |share: usize| match share {
            _ if share == count => g,
            _ => starts.0[..g].partition_point(|&start| (start as usize) < share * n / count),
        };
        for fit in call.active_fits() {
            let scores = of(call.read::<f64>("score"), fit, n);
            let weights = call.optional::<f64>("weight").map(|buffer| of(buffer, fit, n));
            let mut rests = Vec::from_iter(
                outputs.iter_mut().zip(sizes).map(|(buffer, size)| of_mut(buffer, fit, g * size)),
            );
            let shares = (0..count).map(|share| edge(share)..edge(share + 1)).map(|groups| {
                let parts = [0, 1, 2]
                    .map(|i| rests[i].split_off_mut(..groups.len() * sizes[i]).expect("they fill it"));
                (groups, parts)
            });
            let scratch = workspace.par_chunks_mut(workspace.len() / count);
            Vec::from_iter(shares).into_par_iter().zip(scratch).for_each(
                |((groups, [sums, gram, cross]), scratch)| {
                    [&mut *sums, &mut *gram, &mut *cross].into_iter().for_each(|output| output.fill(0.0));
                    let [first, end] = [groups.start, groups.end].map(|group| starts.0[group] as usize);
                    for rows in (first..end).step_by(ROWS).map(|start| start..end.min(start + ROWS)) {
                        let mut places = [0; ROWS];
                        let mut tile_weights = [0.0; ROWS];
                        for (i, (row, group)) in rows.clone().zip(starts.of(rows.clone())).enumerate() {
                            let z = of(z, row, d);
                            let place = group - groups.start;
                            (places[i], tile_weights[i]) =
                                (place, weights.map_or(1.0, |weights| weights[row]));
                            add_scaled(of_mut(sums, place, d), scores[row], z);
                            for (line, z_a) in of_mut(gram, place, sizes[1]).chunks_mut(d.max(1)).zip(z) {
                                add_scaled(line, tile_weights[i] * z_a, z);
                            }
                        }
                        let Some(x) = x else { continue };
                        let tile = Tile::load(x, rows.clone(), scratch);
                        let q = x.columns();
                        vectorised!(tile.each_run(|i, column, values| {
                            for (a, z_a) in of(z, rows.start + i, d).iter().enumerate() {
                                add_scaled(
                                    &mut cross[(places[i] * d + a) * q + column..],
                                    tile_weights[i] * z_a,
                                    values,
                                );
                            }
                        }));
                    }
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let tiles = Tiles::new(shapes, gpu);
        let [fits] = shapes.dims(["fits"]);
        let panels = if shapes.has("cross") { structure(shapes).columns().div_ceil(tiles.panel) } else { 0 };
        let launch = tiles.launch("sum_groups", [tiles.blocks, 1 + panels, fits]);
        Some(launch.args(["score", "weight", "sums", "gram", "cross"]).into())
    }
}
