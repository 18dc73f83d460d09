//! The deviance, plus βᵀSβ if there is a penalty S, of many coefficient vectors in one pass over the rows.

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};

use super::{TILE, scoring, scoring_source};
use crate::{
    Family,
    design::tile::ROWS,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::Weighting,
    linalg::simd::dot,
    ops::{
        glm::response::{self, Response, Scan},
        support::{LINK_FLOPS, Scratch, THREADS, chunks::Chunks, of, of_mut},
    },
};

/// The objective at each row of `candidates`.
pub type Candidates = Objective<false>;

/// The objective at `beta` plus each of `lengths` times `step`.
pub type Steps = Objective<true>;

pub struct Objective<const STEPS: bool> {
    family: Family,
}

impl<const STEPS: bool> Objective<STEPS> {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self { family: response::scalar_family(params)? })
    }
}

/// The candidates whose η the CPU holds at once.
const GROUP: usize = 64;

fn chunks(shapes: &Shapes) -> Chunks {
    let [q, c] = shapes.dims(["q", "c"]);
    Chunks::new(shapes.structure("x"), c).with_room(ROWS * (q + GROUP))
}

impl<const STEPS: bool> Op for Objective<STEPS> {
    fn signature(&self) -> Signature {
        let rows = response::ports(&self.family, Signature::new().reads("x", "design[n, q]"))
            .reads("offset", "f64[n]?")
            .reads_once("penalty", "f64[fits, q, q]?")
            .reads("active", "u8[fits]?");
        let tried = match STEPS {
            true => {
                rows.reads("beta", "f64[fits, q]").reads("step", "f64[fits, q]").reads("lengths", "f64[c]")
            }
            false => rows.reads("candidates", "f64[fits, c, q]"),
        };
        tried.combines("objective", "f64[fits, c]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, q, c] = shapes.dims(["fits", "n", "q", "c"]).map(|size| size as f64);
        Cost {
            dense_flops: 2.0 * n * q * c,
            scattered_flops: LINK_FLOPS * n * c,
            bytes: shapes.bytes("x") as f64,
        } * fits
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        chunks(shapes).workspace() + shapes.dims(["q", "c"]).iter().product::<usize>()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [q, c] = call.dims(["q", "c"]);
        let x = call.design("x");
        let chunks = chunks(&call);
        let objectives = call.write::<f64>("objective");
        let offset = call.optional::<f64>("offset");
        let (workspace, candidates) = call.workspace().split_at_mut(chunks.workspace());
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            if STEPS {
                let [beta, step] = ["beta", "step"].map(|port| of(call.read::<f64>(port), fit, q));
                let lengths = call.read::<f64>("lengths");
                (0..c * q).for_each(|i| candidates[i] = beta[i % q] + lengths[i / q] * step[i % q]);
            } else {
                candidates.copy_from_slice(of(call.read("candidates"), fit, c * q));
            }

            let deviances = chunks.sum(x, workspace, |tile, rows, sums| {
                let (sums, room) = sums.split_at_mut(c);
                let (etas, room) = room.split_at_mut(ROWS * GROUP);
                let x = tile.expand(room);
                for (first, sums) in (0..c).step_by(GROUP).zip(sums.chunks_mut(GROUP)) {
                    let betas = &candidates[first * q..][..sums.len() * q];
                    let etas = &mut etas[..sums.len() * rows.len()];
                    let products = MatMut::from_row_major_slice_mut(etas, sums.len(), rows.len());
                    matmul(
                        products,
                        Accum::Replace,
                        MatRef::from_row_major_slice(betas, sums.len(), q),
                        x.transpose(),
                        1.0,
                        Par::Seq,
                    );
                    for (sum, etas) in sums.iter_mut().zip(etas.chunks(rows.len())) {
                        let deviance = |(row, eta): (usize, &f64)| {
                            let eta = eta + offset.map_or(0.0, |offset| offset[row]);
                            response
                                .family
                                .terms(Weighting::Observed, response.y[row], response.prior(row), eta)
                                .deviance
                        };
                        *sum += rows.clone().zip(etas).map(deviance).sum::<f64>();
                    }
                }
            });
            let penalty = call.optional::<f64>("penalty").map_or(&[][..], |penalty| of(penalty, fit, q * q));
            for (i, objective) in of_mut(objectives, fit, c).iter_mut().enumerate() {
                let beta = of(candidates, i, q);
                *objective = penalty
                    .chunks(q.max(1))
                    .zip(beta)
                    .fold(deviances[i], |sum, (row, coefficient)| sum + coefficient * dot(row, beta));
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, q, c] = shapes.dims(["fits", "n", "q", "c"]);
        let mut scratch = Scratch::default();
        let width = c.next_power_of_two().clamp(8, 32);
        let source =
            scoring_source("screen-objective", include_str!("objective.cu"), shapes.structure("x"), width);
        let source = response::compiled_with_offset(&self.family, source, shapes)?;
        // One wave of blocks. The widest take so many registers that only three share a multiprocessor.
        let together = if width == 32 { 3 } else { 4 };
        let parts =
            (together * gpu.multiprocessors / (c.div_ceil(width) * fits).max(1)).min(n.div_ceil(TILE)).max(1);
        let candidates = if STEPS { scratch.take(fits * c * q) } else { "candidates".into() };
        let partials = scratch.take(fits * c * parts);

        let lay_out_blocks = if STEPS { (c * q).div_ceil(THREADS) } else { 0 };
        let lay_out = source.launch("lay_out_steps", [lay_out_blocks, 1, fits], THREADS);
        let finish = source.launch("finish_objectives", [c, 1, fits], THREADS);
        let finish = finish.args(["penalty", "active", "objective"]);
        let sum = scoring(source, "sum_deviances", [c.div_ceil(width), parts, fits], width);
        let kernels = scratch.kernels([
            lay_out.args(["beta", "step", "lengths"]).args([candidates, c.into()]),
            sum.args(["x", "y", "weights", "shape", "offset", "active"])
                .args([candidates, partials])
                .args([n, c])
                .args(response::rules(&self.family, 0)),
            finish.args([candidates, partials, parts.into()]),
        ]);
        // With no candidates, there is no deviance to give cause.
        let checked = if c > 0 { response::self_checked } else { response::checked };
        Some(checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
