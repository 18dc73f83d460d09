//! η = Xβ + offset.

use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{
        Predictors, Scratch,
        chunks::{Chunks, predict},
        lockstep::Lockstep,
        of, of_mut, offset_of, offset_stride, row_cost,
        strips::Strips,
        sweep::Sweep,
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinearPredictor {
    #[serde(default)]
    predictors: Predictors,
}

impl Op for LinearPredictor {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("offset", &self.predictors.typed("f64[fits?, K?, n]?"))
            .reads("beta", &self.predictors.typed("f64[fits, q * K]"))
            .reads("active", "u8[fits]?")
            .combines("eta", &self.predictors.typed("f64[fits, K?, n]"), Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, 0.0) * self.predictors.0 as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        Chunks::new(shapes.structure("x"), 0).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q] = call.dims(["n", "q"]);
        let chunks = Chunks::new(call.structure("x"), 0);
        let eta = call.write("eta");
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let k = self.predictors.0;
            let beta = of(call.read("beta"), fit, k * q);
            let offset = offset_of(&call, fit, k);
            chunks.map_columns(call.design("x"), workspace, of_mut(eta, fit, k * n), |tile, rows, etas| {
                predict(tile, rows, beta, offset, etas.iter_mut().map(|eta| &mut **eta));
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let mut scratch = Scratch::default();
        let offset_stride = offset_stride(shapes);
        let is_single = self.predictors.0 == 1;
        if is_single && let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
            let source = lockstep.sweep_source("linear-predictor-lockstep", include_str!("lockstep.cu"));
            let predict = lockstep
                .sweep(&source, "predict", false)
                .args(["offset", "beta", "eta"])
                .args([offset_stride]);
            return Some(scratch.kernels([lockstep.enrol(), predict]));
        } else if !(is_single && shapes.structure("x").is_matrix()) {
            let strips = Strips::new(shapes.structure("x"), fits, gpu).with(self.predictors);
            let launches = strips.predict(shapes, "eta".into(), &mut scratch);
            return Some(scratch.kernels(launches));
        }
        let sweep =
            Sweep::new("linear-predictor", include_str!("kernel.cu"), shapes.structure("x"), fits, gpu);
        let predict = sweep.launch("predict").args(["x", "offset", "beta", "active", "eta"]);
        Some(predict.args([n, offset_stride]).into())
    }
}
