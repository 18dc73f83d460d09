//! The forward pass: LᵢLᵢᵀ = Dᵢ + ρI, Yᵢ = Lᵢ⁻¹Bᵢ and uᵢ = Lᵢ⁻¹gᵢ, and the sums of YᵢᵀYᵢ and Yᵢᵀuᵢ.
//!
//! Each block has its own status. The pass's is that of the first block that is not finite or else the
//! first that failed, with the scale of all that failed. After a failure the sums are arbitrary.

mod cpu;
mod cuda;

use serde::Deserialize;

use super::{SIZE_RULE, coupled};
use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Forward {
    /// Whether to sum only the diagonal of YᵀY, for a border too wide to form.
    diagonal: bool,
    /// Whether to use kernels that serve a border of any width, and not faster ones that are compiled for this.
    any_border: bool,
}

impl Op for Forward {
    fn signature(&self) -> Signature {
        coupled()
            .reads("d_blocks", "f64[fits, n, d, d]")
            .reads("g_t", "f64[fits, n, d]?")
            .reads("ridge", "f64[fits]?")
            .reads("bump", "f64[fits]?")
            .checks("sizes", "bad_size", SIZE_RULE)
            .combines("factors", "f64[fits, n, d, d]", Combine::PerRow)
            .combines("block_status", "status[fits, n]", Combine::PerRow)
            .combines("gram", if self.diagonal { "f64[fits, k]" } else { "f64[fits, k, k]" }, Combine::Sum)
            .combines("reduced", "f64[fits, k]", Combine::Sum)
            .combines("log_det", "f64[fits]", Combine::Sum)
            .combines("ridge_used", "f64[fits]", Combine::Max)
            .combines("status", "status[fits]", Combine::FirstFailure)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]).map(|size| size as f64);
        let dense_flops = if self.diagonal { 0.0 } else { d * k * k };
        let scattered_flops = d * d * (d / 3.0 + k) + 60.0 * d;
        Cost { dense_flops, scattered_flops, bytes: 8.0 * d * (3.0 * d + k) } * (fits * n)
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::Split::new(self, shapes).workspace()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(self, shapes, gpu))
    }
}
