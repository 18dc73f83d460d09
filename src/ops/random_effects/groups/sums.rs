//! Each group's part of a Newton system: Zᵀs for scores s and, given weights, ZᵀWZ and ZᵀWX.

use std::ops::Range;

use rayon::prelude::*;
use serde::Deserialize;

use super::{Starts, Tiles, grouped, structure};
use crate::{
    design::{
        Design,
        tile::{ROWS, Tile},
    },
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    likelihood::pair,
    linalg::simd::{add_scaled, vectorised},
    ops::support::{Predictors, of, of_mut},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sums {
    #[serde(default)]
    predictors: Predictors,
}

/// The CPU's shares of the groups, which have about equal numbers of rows.
fn shares(shapes: &Shapes) -> usize {
    shapes.dims(["n"])[0].div_ceil(1024).clamp(1, 64)
}

/// A tile's rows of one fit, each with its group's place among a share's.
struct Run<'a> {
    rows: Range<usize>,
    places: [usize; ROWS],
    tile: Option<Tile<'a>>,
    z: &'a [f64],
    scores: &'a [f64],
    weights: Option<&'a [f64]>,
    /// n, the predictors, d and q.
    sizes: [usize; 4],
}

impl Run<'_> {
    /// Unless it is 0, `D` is d and there is one predictor, so that the shortest loops unroll.
    fn add<const D: usize>(&self, [sums, gram, cross]: [&mut [f64]; 3]) {
        let Self { rows, places, tile, z, scores, weights, sizes: [n, k, d, q] } = self;
        let sizes = || if D > 0 { [1, D] } else { [*k, *d] };
        let [k, d] = sizes();
        let lines = if gram.is_empty() { 0 } else { d };
        for (b, c) in (0..k * k).map(|bc| (bc / k, bc % k)) {
            let weights =
                weights.map_or(&[1.0; ROWS][..], |weights| &of(weights, pair(b, c), *n)[rows.clone()]);
            let z = |i: usize, b: usize| of(z, (rows.start + i) * sizes()[0] + b, sizes()[1]);
            for (i, (row, &place)) in rows.clone().zip(places).enumerate() {
                if b == c {
                    add_scaled(of_mut(sums, place, d), scores[b * n + row], z(i, b));
                }
                for (a, z_a) in z(i, b).iter().enumerate().take(lines) {
                    add_scaled(of_mut(gram, place * d + a, d), weights[i] * z_a, z(i, c));
                }
            }
            let Some(tile) = tile else { continue };
            vectorised!(tile.each_run(|i, column, values| {
                let [k, d] = sizes();
                for (a, z_a) in z(i, b).iter().enumerate() {
                    let line = &mut cross[((places[i] * d + a) * k + c) * q + column..];
                    add_scaled(line, weights[i] * z_a, values);
                }
            }));
        }
    }
}

impl Op for Sums {
    fn signature(&self) -> Signature {
        let rule = Combine::SumByGroup("starts");
        grouped(self.predictors)
            .reads("score", &self.predictors.typed("f64[fits, K?, n]"))
            .reads("weight", &self.predictors.typed("f64[fits, T?, n]?"))
            .reads("x", "design[n, q]?")
            .combines("sums", "f64[fits, g, d]", rule)
            .combines("gram", "f64[fits, g, d, d]?", rule)
            .combines("cross", &self.predictors.typed("f64[fits, g, d, q * K]?"), rule)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, g, d] = shapes.dims(["fits", "n", "g", "d"]).map(|size| size as f64);
        let x = structure(shapes);
        let bytes = x.bytes() as f64 + 8.0 * (n * (d + 2.0) + g * d * x.columns() as f64);
        Cost { dense_flops: 0.0, scattered_flops: 8.0 * n * d * (d + 1.0 + x.non_zeros() as f64), bytes }
            * (fits * self.predictors.0.pow(2) as f64)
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
        let Predictors(k) = self.predictors;
        let count = shares(&call);
        let edge = |share: usize| match share {
            _ if share == count => g,
            _ => starts.0[..g].partition_point(|&start| (start as usize) < share * n / count),
        };
        for fit in call.active_fits() {
            let scores = of(call.read::<f64>("score"), fit, k * n);
            let weights =
                call.optional::<f64>("weight").map(|buffer| of(buffer, fit, self.predictors.pairs() * n));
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
                        places
                            .iter_mut()
                            .zip(starts.of(rows.clone()))
                            .for_each(|(place, group)| *place = group - groups.start);
                        let tile = x.map(|x| Tile::load(x, rows.clone(), scratch));
                        let run = Run {
                            rows,
                            places,
                            tile,
                            z,
                            scores,
                            weights,
                            sizes: [n, k, d, x.map_or(0, Design::columns)],
                        };
                        match (k, d) {
                            (1, 1) => run.add::<1>([sums, gram, cross]),
                            (1, 2) => run.add::<2>([sums, gram, cross]),
                            _ => run.add::<0>([sums, gram, cross]),
                        }
                    }
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let tiles = Tiles::new(shapes, gpu);
        let [fits] = shapes.dims(["fits"]);
        let panels = if shapes.has("cross") { structure(shapes).columns().div_ceil(tiles.panel) } else { 0 };
        let launch =
            tiles.launch("sum_groups", [tiles.blocks, 1 + panels * self.predictors.0, fits], self.predictors);
        Some(launch.args(["score", "weight", "sums", "gram", "cross"]).into())
    }
}
