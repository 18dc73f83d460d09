//! Forms S, factors it and solves.
//!
//! S is a difference, so a pivot is judged beside C's diagonal: its own may be all rounding error.
//! Such an entry counts as zero in the ridge's scale too.

use faer::{MatMut, MatRef, Par, dyn_stack::MemStack, linalg::cholesky::llt::solve::solve_in_place};

use super::{SYSTEM, kernels, right_hand_side, system};
use crate::{
    Status,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        HELD,
        linalg::cholesky::{self, MIN_PIVOT, first_ridge_scale},
        random_effects::arrow::ridge,
        support::{NULL, Scratch, THREADS, of, of_mut},
    },
};

pub struct Border;

impl Op for Border {
    fn signature(&self) -> Signature {
        system("f64[fits, k, k]")
            .reads("blocks_log_det", "f64[fits]")
            .writes("factor", "f64[fits, k, k]")
            .writes("delta_beta", "f64[fits, k]")
            .writes("log_det", "f64[fits]")
            .writes("status", "status[fits]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, k] = shapes.dims(["fits", "k"]).map(|size| size as f64);
        Cost { dense_flops: k.powi(3) / 3.0, scattered_flops: 24.0 * k * k, bytes: 48.0 * k * k } * fits
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [k] = call.dims(["k"]);
        let status = call.write("status");
        let [factors, steps, log_det, ridge_used] =
            ["factor", "delta_beta", "log_det", "ridge_used"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            let [c, gram] = ["c", "gram"].map(|port| of(call.read::<f64>(port), fit, k * k));
            let lower = of_mut(factors, fit, k * k);
            let step = of_mut(steps, fit, k);
            let ridge = ridge(&call, fit);
            let schur =
                |i: usize, j: usize| (c[i * k + j] - gram[i * k + j]) + if i == j { ridge } else { 0.0 };
            (0..k).for_each(|i| (0..k).for_each(|j| lower[i * k + j] = schur(i, j)));
            right_hand_side(&call, fit, step);

            let unit = |i: usize| schur(i, i).abs().max((c[i * k + i] + ridge).abs());
            // After a block has failed, its sums were never written.
            let blocks_log_det = call.read::<f64>("blocks_log_det")[fit];
            status[fit] = if !lower.iter().chain(&*step).chain([&blocks_log_det]).all(|x| x.is_finite()) {
                Status::not_finite(fit)
            } else if let Some(pivot) = cholesky::factor_in_place(lower, k, unit) {
                let diagonal = (0..k).map(|i| (schur(i, i).abs(), MIN_PIVOT * unit(i)));
                let diagonal = diagonal
                    .filter(|(entry, noise)| entry > noise && *entry < HELD)
                    .fold(0.0, |largest, (entry, _)| entry.max(largest));
                let below = (0..k).flat_map(|i| (0..i).map(move |j| schur(i, j)));
                Status::not_positive_definite(fit, pivot + 1, first_ridge_scale(diagonal, below))
            } else {
                Status::FINE
            };
            if !status[fit].is_fine() {
                (0..k).for_each(|i| lower[i * k + i] = f64::NAN);
            }
            let factor = MatRef::from_row_major_slice(lower, k, k);
            let right = MatMut::from_column_major_slice_mut(step, k, 1);
            solve_in_place(factor, right, Par::Seq, MemStack::new(&mut []));
            let logs: f64 = (0..k).map(|i| 2.0 * lower[i * k + i].ln()).sum();
            (log_det[fit], ridge_used[fit]) = (blocks_log_det + logs, ridge);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, k] = shapes.dims(["fits", "k"]);
        let mut scratch = Scratch::default();
        let schur = scratch.take(fits * k * k);
        let form = kernels().launch("form_border", [k, 1, fits], k.next_multiple_of(32).min(THREADS));
        let form = form.args(SYSTEM).args(["delta_beta".into(), schur, k.into()]);
        let panels = cholesky::cuda::factor(
            [schur, NULL, "active".into(), "factor".into()],
            [fits, k],
            false,
            &mut scratch,
            gpu,
        );
        let solve = kernels().launch("solve_border", [1, 1, fits], THREADS);
        let solve = solve.args(["c", "ridge", "bump", "blocks_log_det", "active"]);
        let solve = solve.args(["factor", "delta_beta", "log_det", "ridge_used", "status"]);
        let solve = solve.args([schur, k.into(), MIN_PIVOT.into()]);
        Some(scratch.kernels([form].into_iter().chain(panels).chain([solve])))
    }
}
