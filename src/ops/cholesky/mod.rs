//! Cholesky factors, out of place, with a status.
//!
//! The ridge and the test of a pivot are both relative to the diagonal, which is the same as
//! factoring the matrix scaled to a unit diagonal. So neither depends on the columns' units.

use faer::{
    MatMut, Par,
    dyn_stack::{MemBuffer, MemStack},
    linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch},
};

use super::common::{THREADS, of, of_mut, source};
use crate::{
    Status,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
};

/// A squared pivot this small beside its diagonal entry is rounding error.
const LEAST_PIVOT: f64 = 1e-14;

pub struct Cholesky;

impl Op for Cholesky {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("matrix", "f64[fits, p, p]")
            .reads("ridge", "f64[fits]?")
            .reads("active", "u8[fits]?")
            .writes("factor", "f64[fits, p, p]")
            .writes("log_det", "f64[fits]")
            .writes("status", "status[fits]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        Cost { dense_flops: p.powi(3) / 3.0, scattered_flops: 20.0 * p * p, bytes: 16.0 * p * p } * fits
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let (factors, log_det, status) = (call.write("factor"), call.write("log_det"), call.write("status"));
        for fit in call.active_fits() {
            let (matrix, lower) = (of(call.read::<f64>("matrix"), fit, p * p), of_mut(factors, fit, p * p));
            let ridge = call.optional("ridge").map_or(0.0, |ridge| ridge[fit]);
            status[fit] = match factor(matrix, p, ridge, lower) {
                None => Status::FINE,
                Some(pivot) => {
                    lower.fill(f64::NAN);
                    let finite = (0..p).all(|i| matrix[i * p..][..=i].iter().all(|x| x.is_finite()));
                    if finite {
                        Status::not_positive_definite(fit, pivot + 1, 1.0)
                    } else {
                        Status::not_finite(fit)
                    }
                }
            };
            log_det[fit] = (0..p).map(|i| 2.0 * lower[i * p + i].ln()).sum::<f64>();
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let ([fits, p], source) = (shapes.dims(["fits", "p"]), source("cholesky", include_str!("kernel.cu")));
        let panels = (0..p).step_by(32).map(|first| {
            let launch = source.launch("factor_panel", [(p - first).div_ceil(32), 1, fits], THREADS);
            launch.args(["matrix", "ridge", "active", "factor"]).args([p, first]).args([LEAST_PIVOT])
        });
        let judge = source.launch("judge_factor", [1, 1, fits], THREADS);
        let judge = judge.args(["matrix", "factor", "active", "log_det", "status"]).args([p]);
        Some(Kernels::new(panels.chain([judge]).collect::<Vec<_>>(), 0))
    }
}

/// Returns the pivot that failed, if one did.
fn factor(matrix: &[f64], p: usize, ridge: f64, lower: &mut [f64]) -> Option<usize> {
    let unit = |i: usize| if matrix[i * p + i] == 0.0 { 1.0 } else { matrix[i * p + i].abs() };
    lower.fill(0.0);
    for i in 0..p {
        lower[i * p..][..=i].copy_from_slice(&matrix[i * p..][..=i]);
        lower[i * p + i] += ridge * unit(i);
    }
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f64>(p, Par::Seq, Default::default()));
    let (view, stack) = (MatMut::from_row_major_slice_mut(lower, p, p), MemStack::new(&mut scratch));
    if let Err(LltError::NonPositivePivot { index }) =
        cholesky_in_place(view, Default::default(), Par::Seq, stack, Default::default())
    {
        return Some(index);
    }
    (0..p).for_each(|i| lower[i * p + i + 1..(i + 1) * p].fill(0.0));
    // faer accepts any positive pivot. Written this way round, the test fails NaN too.
    (0..p).map(|i| lower[i * p + i].powi(2) > LEAST_PIVOT * unit(i)).position(|sound| !sound)
}
