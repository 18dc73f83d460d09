//! Xᵀv for a design, with a v for each predictor.

use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{Chunks, Predictors, Scratch, of, of_mut, row_cost, strips::Strips},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TransposedProduct {
    #[serde(default)]
    predictors: Predictors,
}

impl TransposedProduct {
    fn chunks(&self, shapes: &Shapes) -> Chunks {
        Chunks::new(shapes.structure("x"), self.predictors.0 * shapes.dims(["q"])[0])
    }
}

impl Op for TransposedProduct {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("values", &self.predictors.typed("f64[fits, K?, n]"))
            .reads("active", "u8[fits]?")
            .combines("product", &self.predictors.typed("f64[fits, q * K]"), Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 0.0) * self.predictors.0 as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        self.chunks(shapes).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q] = call.dims(["n", "q"]);
        let Predictors(k) = self.predictors;
        let chunks = self.chunks(&call);
        let product = call.write("product");
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let values = of(call.read::<f64>("values"), fit, k * n);
            let totals = chunks.sum(call.design("x"), workspace, |tile, rows, sums| {
                (0..k).for_each(|a| tile.add_transposed(&of(values, a, n)[rows.clone()], of_mut(sums, a, q)));
            });
            of_mut(product, fit, k * q).copy_from_slice(totals);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let strips = Strips::new(shapes.structure("x"), shapes.dims(["fits"])[0], gpu).with(self.predictors);
        let mut scratch = Scratch::default();
        let launches = strips.transposed("values".into(), "product".into(), &mut scratch);
        Some(scratch.kernels(launches))
    }
}
