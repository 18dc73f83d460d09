//! The derivative of log|XᵀWX + S| in β, which is Xᵀ(h ∘ dw/dη) for leverages h.

use serde::Deserialize;

use super::{
    Family,
    common::{
        LINK_FLOPS, Scratch, THREADS,
        chunks::{Chunks, predict},
        gram::finish_vector,
        lockstep::Lockstep,
        of, of_mut,
        response::{self, Scan},
        row_cost,
        sweep::Sweep,
    },
};
use crate::{
    design::tile::ROWS,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogDetSlope {
    family: Family,
}

fn chunks(shapes: &Shapes) -> Chunks {
    Chunks::new(shapes.structure("x"), shapes.dims(["q"])[0])
}

impl Op for LogDetSlope {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
            .reads("offset", "f64[n]?")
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
        let ([n, q], chunks) = (call.dims(["n", "q"]), chunks(&call));
        let (offset, slope, workspace) = (call.optional("offset"), call.write("slope"), call.workspace());
        for fit in call.active_fits() {
            let family = self.family.of(&call, fit);
            let [y, leverage] = ["y", "leverage"].map(|port| of(call.read::<f64>(port), fit, n));
            let (beta, priors) =
                (of(call.read("beta"), fit, q), call.optional("weights").map(|w| of(w, fit, n)));
            let totals = chunks.sum(call.design("x"), workspace, |tile, rows, sums| {
                let values = &mut [0.0; ROWS][..rows.len()];
                predict(tile, rows.clone(), beta, offset, values);
                for (value, row) in values.iter_mut().zip(rows) {
                    *value = match priors.map_or(1.0, |priors| priors[row]) {
                        0.0 => 0.0,
                        prior => prior * leverage[row] * family.row(y[row], prior, *value).slope,
                    };
                }
                tile.add_transposed(values, &mut sums[..q]);
            });
            of_mut(slope, fit, q).copy_from_slice(totals);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let ([fits, n, q], mut scratch) = (shapes.dims(["fits", "n", "q"]), Scratch::default());
        let check = response::launch(&self.family, Scan::Always, shapes, gpu);
        if let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
            let (parts, text) = (lockstep.sweep_blocks(), include_str!("lockstep.cu"));
            let source = self.family.define(lockstep.sweep_source("log-det-slope-lockstep", text));
            let (rows, partials) = (lockstep.sweep(&source, "slope_rows"), scratch.take(fits * parts * q));
            return Some(scratch.kernels([
                lockstep.enrol(),
                rows.args(["y", "weights", "shape", "offset", "beta", "leverage"]).args([partials]),
                finish_vector([partials, "active".into(), "slope".into()], [fits, parts, q]),
                check,
            ]));
        }
        let mut sweep =
            Sweep::new("log-det-slope", include_str!("kernel.cu"), shapes.structure("x"), fits, gpu);
        sweep.source = self.family.define(sweep.source);
        let rows = sweep
            .launch("slope_rows")
            .args(["x", "y", "weights", "shape", "offset", "beta", "leverage", "active"]);
        let total = sweep.source.launch("slope_total", [q.div_ceil(32), 1, fits], 4 * THREADS);
        let total = total.args([Arg::Workspace(0)]).args(["active", "slope"]).args([sweep.blocks]);
        Some(Kernels::new([rows.args([Arg::Workspace(0)]).args([n]), total, check], fits * sweep.blocks * q))
    }
}
