//! The derivative of log|XᵀWX + S| in β, which is Xᵀ(h ∘ dw/dη) for leverages h.

use smallvec::SmallVec;

use super::{
    response::{self, Response, Scan},
    weigh::Weighing,
};
use crate::{
    Family,
    design::tile::ROWS,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    ops::support::{
        LINK_FLOPS, Predictors, Scratch, THREADS,
        chunks::{Chunks, predict},
        gram::finish_vector,
        lockstep::Lockstep,
        of, of_mut, offset_of, offset_stride, row_cost,
        strips::Strips,
        sweep::Sweep,
    },
};

pub struct LogDetSlope {
    family: Family,
}

impl LogDetSlope {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self { family: Family::from_params(params)? })
    }

    fn chunks(&self, shapes: &Shapes) -> Chunks {
        let k = self.family.predictors();
        Chunks::new(shapes.structure("x"), k * shapes.dims(["q"])[0]).with_room(2 * k * ROWS)
    }
}

impl Op for LogDetSlope {
    fn signature(&self) -> Signature {
        let predictors = Predictors(self.family.predictors());
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
            .reads("offset", &predictors.typed("f64[fits?, K?, n]?"))
            .reads("beta", &predictors.typed("f64[fits, q * K]"))
            .reads("leverage", &predictors.typed("f64[fits, T?, n]"))
            .reads("active", "u8[fits]?")
            .combines("slope", &predictors.typed("f64[fits, q * K]"), Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        row_cost(shapes, false, LINK_FLOPS) * self.family.predictors() as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        self.chunks(shapes).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [n, q] = call.dims(["n", "q"]);
        let predictors @ Predictors(k) = Predictors(self.family.predictors());
        let chunks = self.chunks(&call);
        let slope = call.write("slope");
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let leverages = of(call.read::<f64>("leverage"), fit, predictors.pairs() * n);
            let beta = of(call.read("beta"), fit, k * q);
            let offset = offset_of(&call, fit, k);
            let totals = chunks.sum(call.design("x"), workspace, |tile, rows, sums| {
                let count = rows.len();
                let (sums, rest) = sums.split_at_mut(k * q);
                let (etas, values) = rest.split_at_mut(k * count);
                predict(tile, rows.clone(), beta, offset, etas.chunks_mut(count));
                response.slopes(
                    rows,
                    &SmallVec::<[_; 4]>::from_iter(etas.chunks(count)),
                    Some(leverages),
                    values,
                );
                (0..k).for_each(|a| tile.add_transposed(of(values, a, count), of_mut(sums, a, q)));
            });
            of_mut(slope, fit, k * q).copy_from_slice(totals);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, q] = shapes.dims(["fits", "n", "q"]);
        let mut scratch = Scratch::default();
        let checked = |kernels| Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu));
        let is_narrow = self.family.description().is_narrow();
        if is_narrow && let Some(lockstep) = Lockstep::new(shapes, gpu, &mut scratch) {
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
        } else if !(is_narrow && shapes.structure("x").is_matrix()) {
            let strips =
                Strips::new(shapes.structure("x"), fits, gpu).with(Predictors(self.family.predictors()));
            let Weighing { predict, rows, values, .. } =
                Weighing::new(&self.family, "slope_rows", shapes, &strips, &mut scratch)?;
            let sums = strips.transposed(values, "slope".into(), &mut scratch);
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
