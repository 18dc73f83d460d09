//! hᵢ = xᵢᵀVxᵢ for a symmetric V. With V = H⁻¹ it is a leverage, and with a covariance a variance of η.

mod cuda;

use crate::{
    design::pairs::Pairs,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{chunks::Chunks, of, of_mut, row_cost},
};

pub struct Leverage;

impl Op for Leverage {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("x", "design[n, q]")
            .reads("matrix", "f64[fits, q, q]")
            .reads("active", "u8[fits]?")
            .combines("leverage", "f64[fits, n]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, true, 0.0)
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        Chunks::new(shapes.structure("x"), 0).workspace() + Pairs::new(shapes.structure("x")).lines()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, q] = call.dims(["n", "q"]);
        let chunks = Chunks::new(call.structure("x"), 0);
        let leverage = call.write("leverage");
        let pairs = Pairs::new(call.structure("x"));
        let (workspace, lines) = call.workspace().split_at_mut(chunks.workspace());
        for fit in call.active_fits() {
            let matrix = of(call.read("matrix"), fit, q * q);
            pairs.unfold(matrix, lines);
            chunks.map(call.design("x"), workspace, of_mut(leverage, fit, n), |tile, _, forms| {
                tile.quadratic_forms(matrix, lines, forms);
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(shapes, gpu))
    }
}
