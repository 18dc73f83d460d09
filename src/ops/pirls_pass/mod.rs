//! One pass over the rows: η = Xβ + offset, then the deviance, the score and XᵀWX.

mod cpu;
mod cuda;

use serde::Deserialize;

use super::{
    common::{LINK_FLOPS, row_cost},
    family::{Family, Weights},
};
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
    /// Whether XᵀWX only steers a step, so that it may be summed in single precision.
    #[serde(default)]
    single: bool,
}

impl Op for PirlsPass {
    fn signature(&self) -> Signature {
        self.family
            .response(Signature::new().reads("x", "design[n, q]"))
            .reads("offset", "f64[n]?")
            .reads("beta", "f64[fits, q]")
            .reads("active", "u8[fits]?")
            .combines("deviance", "f64[fits]", Combine::Sum)
            .combines("score", "f64[fits, q]", Combine::Sum)
            .combines("gram", "f64[fits, q, q]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, true, LINK_FLOPS)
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
