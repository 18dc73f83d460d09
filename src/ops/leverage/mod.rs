//! hᵢ = xᵢᵀVxᵢ for a symmetric V. With V = H⁻¹ it is a leverage, and with a covariance a variance of η.

use super::common::{
    Scratch,
    chunks::Chunks,
    design_source,
    lockstep::{Jobs, Lockstep, Purpose},
    of, of_mut, row_cost,
};
use crate::{
    design::pairs::Pairs,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

pub struct Leverage;

fn together(n: usize, lockstep: &Lockstep, mut scratch: Scratch, gpu: &GpuSpec) -> Kernels {
    let (jobs, sums) = (Jobs::new(lockstep, Purpose::Forms, &mut scratch), lockstep.take(&mut scratch, n));
    let source = jobs.source("leverage-lockstep", include_str!("lockstep.cu"));
    let shares = (gpu.multiprocessors / jobs.chunks()).clamp(1, n.div_ceil(256));
    let launch = jobs.launch(&source, "add_forms", shares).args(["matrix".into(), sums, "leverage".into()]);
    let add = (0..jobs.count()).rev().map(|job| launch.clone().args([job]));
    scratch.kernels([lockstep.enrol(), jobs.sort()].into_iter().chain(add))
}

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
        let ([n, q], chunks) = (call.dims(["n", "q"]), Chunks::new(call.structure("x"), 0));
        let (leverage, pairs) = (call.write("leverage"), Pairs::new(call.structure("x")));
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
        let ([fits, n, q], mut scratch) = (shapes.dims(["fits", "n", "q"]), Scratch::default());
        if let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
            return Some(together(n, &lockstep, scratch, gpu));
        }
        // A warp for each 32 × 32 block of a tile.
        let side = q.div_ceil(32).clamp(1, 4);
        let rows = (32 * (8 / side)) >> usize::from(gpu.shared_bytes < 96 << 10);
        let blocks = (4 * gpu.multiprocessors).div_ceil(fits.max(1)).min(n.div_ceil(rows));
        let source = design_source("leverage", include_str!("kernel.cu"), shapes.structure("x"));
        let launch = source.define("SIDE", side).define("ROWS", rows).launch(
            "leverages",
            [blocks, 1, fits],
            rows * side,
        );
        let launch = launch.shared_bytes(8 * rows * (32 * side + 4));
        Some(launch.args(["x", "matrix", "active", "leverage"]).args([n]).into())
    }
}
