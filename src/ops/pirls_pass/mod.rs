//! One pass over the rows: η = Xβ + offset, then the deviance, the score and XᵀWX.

mod cpu;
mod cuda;
mod panels;

use serde::Deserialize;

use super::{
    common::{
        LINK_FLOPS,
        response::{self, Scan},
        row_cost,
    },
    family::{Family, Weights},
};
use crate::{
    device::{Cost, GpuSpec, Precision},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PirlsPass {
    family: Family,
    #[serde(default)]
    weighting: Weights,
    /// Of XᵀWX. The deviance and the score are always float64.
    #[serde(default)]
    precision: Precision,
}

impl PirlsPass {
    /// Whether to sum XᵀWX in single precision, on this GPU or else on the CPU.
    fn is_single(&self, shapes: &Shapes, gpu: Option<&GpuSpec>) -> bool {
        match gpu {
            Some(gpu) => cuda::single(self, shapes, gpu).is_some(),
            // Sums of scattered non-zeros are bound by their stores, which are no faster for being narrow.
            None => self.precision == Precision::Mixed && shapes.structure("x").full_columns() > 0,
        }
    }
}

impl Op for PirlsPass {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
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
        cpu::chunks(self, shapes).workspace()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let pass = cuda::single(self, shapes, gpu).unwrap_or_else(|| cuda::double(self, shapes, gpu));
        Some(pass.then(response::launch(&self.family, Scan::after_deviance(&self.family), shapes, gpu)))
    }

    fn precision(&self, shapes: &Shapes, gpu: Option<&GpuSpec>) -> Precision {
        if self.is_single(shapes, gpu) { Precision::Mixed } else { Precision::Double }
    }
}
