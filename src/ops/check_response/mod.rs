//! The checks that every op with a family makes, alone, for a graph that works on `y` by other means.

use serde::Deserialize;

use super::{
    Family,
    common::response::{self, Scan},
};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckResponse {
    family: Family,
}

impl Op for CheckResponse {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new()).reads("active", "u8[fits]?")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(response::launch(&self.family, Scan::Always, shapes, gpu).into())
    }
}
