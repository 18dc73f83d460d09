//! The checks that every op with a family makes, alone, for a graph that works on `y` by other means.

use super::response::{self, Scan};
use crate::{
    Family,
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Params, Shapes, Signature},
};

pub struct CheckResponse(Family);

impl CheckResponse {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Family::from_params(params).map(Self)
    }
}

impl Op for CheckResponse {
    fn signature(&self) -> Signature {
        response::ports(&self.0, Signature::new()).reads("active", "u8[fits]?")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.0, &mut call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(response::checked(Kernels::default(), &self.0, Scan::Always, shapes, gpu))
    }
}
