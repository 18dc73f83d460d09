//! The derivative of log|XᵀWX + S| in β, which is Xᵀ(h ∘ dw/dη) for leverages h.

use super::{
    response::{self, Response, Scan},
    weigh::Weighing,
};
use crate::{
    Family,
    design::tile::ROWS,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::Request,
    ops::support::{
        LINK_FLOPS, Scratch, THREADS,
        chunks::{Chunks, predict},
        gram::finish_vector,
        lockstep::Lockstep,
        of, of_mut, offset_of, offset_stride, row_cost,
        strips::{Products, Strips},
        sweep::Sweep,
    },
};

pub struct LogDetSlope {
    family: Family,
}

impl LogDetSlope {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self { family: response::scalar_family(params)? })
    }
}

fn chunks(shapes: &Shapes) -> Chunks {
    Chunks::new(shapes.structure("x"), shapes.dims(["q"])[0])
}

impl Op for LogDetSlope {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
            .reads("offset", "f64[fits?, n]?")
            .reads("beta", "f64[fits, q]")
            .reads("leverage", "f64[fits, n]")
            .reads("active", "u8[fits]?")
            .combines("slope", "f64[fits, q]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, LINK_FLOPS)
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        chunks(shapes).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [n, q] = call.dims(["n", "q"]);
        let chunks = chunks(&call);
        let slope = call.write("slope");
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let leverage = of(call.read::<f64>("leverage"), fit, n);
            let beta = of(call.read("beta"), fit, q);
            let offset = offset_of(&call, fit);
            let totals = chunks.sum(call.design("x"), workspace, |tile, rows, sums| {
                let eta = &mut [0.0; ROWS][..rows.len()];
                let values = &mut [0.0; ROWS][..rows.len()];
                predict(tile, rows.clone(), beta, offset, eta);
                response.family.evaluate(response.rows(rows.clone(), eta), Request::Slopes(values));
                let weighted = values.iter_mut().zip(rows).filter(|(_, row)| response.prior(*row) != 0.0);
                weighted.for_each(|(value, row)| *value *= leverage[row]);
                tile.add_transposed(values, &mut sums[..q]);
            });
            of_mut(slope, fit, q).copy_from_slice(totals);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
        let mut scratch = Scratch::default();
        let checked = |kernels| Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu));
        if let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
            let parts = lockstep.sweep_blocks();
            let text = include_str!("lockstep.cu");
            let source =
                response::compiled(&self.family, lockstep.sweep_source("log-det-slope-lockstep", text))?;
            let rows = lockstep.sweep(&source, "slope_rows", true);
            let partials = scratch.take(fits * parts * q);
            return checked(
                scratch.kernels([
                    lockstep.enrol(),
                    rows.args(["y", "weights", "shape", "offset", "beta", "leverage"])
                        .args([partials, offset_stride(shapes).into()]),
                    finish_vector([partials, "active".into(), "slope".into()], [fits, parts, q]),
                ]),
            );
        } else if !shapes.structure("x").is_matrix() {
            let strips = Strips::new(shapes.structure("x"), fits, gpu);
            let Weighing { predict, rows, values, .. } =
                Weighing::new(&self.family, "slope_rows", shapes, &strips, &mut scratch)?;
            let sums =
                strips.sum(Products { values, vector: "slope".into(), ..Products::NONE }, &mut scratch);
            return checked(
                scratch.kernels(predict.into_iter().chain([rows.args(["leverage"])]).chain(sums)),
            );
        }
        let mut sweep =
            Sweep::new("log-det-slope", include_str!("kernel.cu"), shapes.structure("x"), fits, gpu);
        sweep.source = response::compiled_with_offset(&self.family, sweep.source, shapes)?;
        let rows = sweep
            .launch("slope_rows")
            .args(["x", "y", "weights", "shape", "offset", "beta", "leverage", "active"]);
        let total = sweep.source.launch("slope_total", [q.div_ceil(32), 1, fits], 4 * THREADS);
        let total = total.args([Arg::Workspace(0)]).args(["active", "slope"]).args([sweep.blocks]);
        checked(Kernels::new([rows.args([Arg::Workspace(0)]).args([n]), total], fits * sweep.blocks * q))
    }
}
