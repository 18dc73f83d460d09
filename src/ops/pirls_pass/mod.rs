//! One pass over the rows: η = Xβ + offset, then the deviance, the score and XᵀWX.

mod cpu;
mod cuda;

use serde::Deserialize;

use super::family::{Family, Weights};
use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PirlsPass {
    family: Family,
    #[serde(default)]
    weighting: Weights,
}

impl Op for PirlsPass {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("y", "f64[fits, n]")
            .reads("weights", "f64[fits, n]?")
            .reads("offset", "f64[n]?")
            .reads("beta", "f64[fits, q]")
            .reads("active", "u8[fits]?")
            .combines("deviance", "f64[fits]", Combine::Sum)
            .combines("score", "f64[fits, q]", Combine::Sum)
            .combines("gram", "f64[fits, q, q]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let ([fits, n], x) = (shapes.dims(["fits", "n"]), shapes.structure("x"));
        // The link costs about as much as 300 flops.
        let row = (x.non_zeros() as f64 + 2.0).powi(2) + 300.0;
        Cost { flops: n as f64 * row, bytes: (x.bytes() + 8 * n) as f64 } * fits as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::chunks(shapes).workspace()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(self, shapes, gpu))
    }
}
