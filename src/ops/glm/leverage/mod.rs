//! hᵢ = xᵢᵀVxᵢ for a symmetric V. With V = H⁻¹ it is a leverage, and with a covariance a variance of η. Each pair of
//! predictors has its own, from their block of V.

mod banded;
mod cuda;

use serde::Deserialize;

use crate::{
    design::pairs::Pairs,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{Predictors, chunks::Chunks, of, of_mut, row_cost},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leverage {
    #[serde(default)]
    predictors: Predictors,
}

impl Leverage {
    /// For each pair, the lines of its block and then the block itself, unless that is the whole matrix.
    fn room(&self, shapes: &Shapes) -> usize {
        let pairs = Pairs::new(shapes.structure("x"));
        if self.predictors.0 == 1 { pairs.lines() } else { pairs.sums() }
    }
}

impl Op for Leverage {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("matrix", &self.predictors.typed("f64[fits, q * K, q * K]"))
            .reads("active", "u8[fits]?")
            .combines("leverage", &self.predictors.typed("f64[fits, T?, n]"), Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, true, 0.0) * self.predictors.pairs() as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        Chunks::new(shapes.structure("x"), 0).workspace() + self.predictors.pairs() * self.room(shapes)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q] = call.dims(["n", "q"]);
        let Predictors(k) = self.predictors;
        let chunks = Chunks::new(call.structure("x"), 0);
        let leverage = call.write("leverage");
        let pairs = Pairs::new(call.structure("x"));
        let room = self.room(&call);
        let (workspace, blocks) = call.workspace().split_at_mut(chunks.workspace());
        for fit in call.active_fits() {
            let matrix = of(call.read::<f64>("matrix"), fit, (k * q).pow(2));
            for (place, (a, b)) in self.predictors.each_pair().enumerate() {
                let (lines, square) = of_mut(blocks, place, room).split_at_mut(pairs.lines());
                let entry = |i: usize, j: usize| matrix[(a * q + i) * k * q + b * q + j];
                for (i, line) in square.chunks_mut(q.max(1)).enumerate() {
                    // A form sees only the symmetric part of a block.
                    let part =
                        |j: usize| if a == b { entry(i, j) } else { entry(i, j).midpoint(entry(j, i)) };
                    line.iter_mut().enumerate().for_each(|(j, slot)| *slot = part(j));
                }
                pairs.unfold(if k == 1 { matrix } else { square }, lines);
            }
            let columns = of_mut(leverage, fit, self.predictors.pairs() * n);
            chunks.map_columns(call.design("x"), workspace, columns, |tile, _, forms| {
                for (place, forms) in forms.iter_mut().enumerate() {
                    let (lines, square) = of(blocks, place, room).split_at(pairs.lines());
                    tile.quadratic_forms(if k == 1 { matrix } else { square }, lines, forms);
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(self.predictors, shapes, gpu))
    }
}
