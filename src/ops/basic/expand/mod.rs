//! A design as a plain matrix. The planner adds this node where a design with compact blocks meets a port for a matrix.

use rayon::prelude::*;

use crate::{
    device::GpuSpec,
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::Sweep,
};

pub struct Expand;

impl Op for Expand {
    fn signature(&self) -> Signature {
        Signature::new().reads("x", "design[n, q]").combines("matrix", "f64[n, q]", Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let design = call.design("x");
        let lines = call.write::<f64>("matrix").par_chunks_mut(design.columns().max(1));
        lines.enumerate().with_min_len(256).for_each(|(row, line)| {
            line.fill(0.0);
            design.each_in_row(row, |column, value| line[column] = value);
        });
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let sweep =
            Sweep::by_panels("expand-design", include_str!("kernel.cu"), shapes.structure("x"), 1, gpu);
        Some(sweep.launch("expand_design").args(["x", "matrix"]).args(shapes.dims(["n"])).into())
    }
}
