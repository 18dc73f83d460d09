//! The derivatives in ρ = log λ of the penalised deviance and of log|H|, at the β that minimises
//! the first.
//!
//! With the root E of the penalty, V = H⁻¹ and u = Eβ, each is a sum over the rows of E that
//! belong to a penalty, or to two, of terms from u, EV and EVEᵀ. Write Pⱼ for λⱼSⱼ.

use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{THREADS, of, of_mut, source},
};

pub struct RemlTraces;

impl Op for RemlTraces {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("owner", "i64[r]")
            .reads("root_beta", "f64[fits, r]")
            .reads("root_inverse", "f64[fits, r, p]")
            .reads("sandwich", "f64[fits, r, r]")
            .reads("slope", "f64[fits, p]")
            .reads("step", "f64[fits, p]")
            .reads("active", "u8[fits]?")
            // Moved along the last step, which H has not seen.
            .updates("log_det", "f64[fits]")
            // βᵀPⱼβ, tr(VPⱼ), and the change in log|H| through the weights.
            .writes("first", "f64[fits, m, 3]")
            // βᵀPⱼVPₖβ and tr(VPⱼVPₖ).
            .writes("second", "f64[fits, m, m, 2]")
            .writes("beta_slopes", "f64[fits, m, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [r, p, m] = call.dims(["r", "p", "m"]);
        let [log_det, firsts, seconds, slopes] =
            ["log_det", "first", "second", "beta_slopes"].map(|port| call.write::<f64>(port));
        let owners =
            call.read::<i64>("owner").iter().map(|&j| j as usize).enumerate().filter(|&(_, j)| j < m);
        for fit in call.active_fits() {
            let u = of(call.read::<f64>("root_beta"), fit, r);
            let slope = of(call.read("slope"), fit, p);
            let first = of_mut(firsts, fit, 3 * m);
            let second = of_mut(seconds, fit, 2 * m * m);
            let beta_slopes = of_mut(slopes, fit, m * p);
            [&mut *first, &mut *second, &mut *beta_slopes].into_iter().for_each(|sums| sums.fill(0.0));
            for (i, j) in owners.clone() {
                let sandwich = of(call.read::<f64>("sandwich"), fit * r + i, r);
                first[3 * j] += u[i] * u[i];
                first[3 * j + 1] += sandwich[i];
                for (l, k) in owners.clone() {
                    second[2 * (j * m + k)] += u[i] * sandwich[l] * u[l];
                    second[2 * (j * m + k) + 1] += sandwich[l] * sandwich[l];
                }
                let root_inverse = of(call.read::<f64>("root_inverse"), fit * r + i, p);
                let pairs = of_mut(beta_slopes, j, p).iter_mut().zip(root_inverse);
                pairs.for_each(|(sum, term)| *sum -= u[i] * term);
            }
            (0..m).for_each(|j| first[3 * j + 2] = dot(of(beta_slopes, j, p), slope));
            log_det[fit] += dot(slope, of(call.read("step"), fit, p));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, r, p, m] = shapes.dims(["fits", "r", "p", "m"]);
        let source = source("reml-traces", include_str!("kernel.cu"));
        let launch = source.launch("traces", [m + 1, m.max(1), fits], THREADS);
        let launch =
            launch.args(["owner", "root_beta", "root_inverse", "sandwich", "slope", "step", "active"]);
        Some(launch.args(["log_det", "first", "second", "beta_slopes"]).args([r, p, m]).into())
    }
}
