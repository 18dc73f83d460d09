//! One pass over the rows: η = Xβ + offset, then the deviance, the score and XᵀWX, which has a block for each
//! pair of predictors.

mod cpu;
mod cuda;
mod panels;

use super::response;
use crate::{
    Family,
    device::{Cost, GpuSpec, Precision},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::Weighting,
    ops::support::{LINK_FLOPS, Predictors, row_cost},
};

pub struct PirlsPass {
    family: Family,
    weighting: Weighting,
    /// The precision of XᵀWX. The deviance and the score are always float64.
    precision: Precision,
}

impl PirlsPass {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self {
            family: Family::from_params(params)?,
            weighting: params.take("weighting")?.unwrap_or_default(),
            precision: params.take("precision")?.unwrap_or_default(),
        })
    }

    fn predictors(&self) -> Predictors {
        Predictors(self.family.predictors())
    }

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
        let predictors = self.predictors();
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
            .reads("offset", &predictors.typed("f64[fits?, K?, n]?"))
            .reads("beta", &predictors.typed("f64[fits, q * K]"))
            .reads("active", "u8[fits]?")
            .combines("deviance", "f64[fits]", Combine::Sum)
            .combines("score", &predictors.typed("f64[fits, q * K]"), Combine::Sum)
            .combines("gram", &predictors.typed("f64[fits, q * K, q * K]"), Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, true, LINK_FLOPS) * self.predictors().pairs() as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::chunks(self, shapes).workspace()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        cuda::single(self, shapes, gpu).or_else(|| cuda::double(self, shapes, gpu))
    }

    fn precision(&self, shapes: &Shapes, gpu: Option<&GpuSpec>) -> Precision {
        if self.is_single(shapes, gpu) { Precision::Mixed } else { Precision::Double }
    }
}
