//! A pass that reads no rows. A Gaussian deviance is quadratic in β, so one real pass, at a
//! pilot fit, gives it everywhere. Sums of y itself would lose it when y's mean is large.

use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{of, of_mut, source},
};

pub struct QuadraticPass;

impl Op for QuadraticPass {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("pilot_beta", "f64[fits, q]")
            .reads("pilot_deviance", "f64[fits]")
            .reads("pilot_score", "f64[fits, q]")
            .reads("pilot_gram", "f64[fits, q, q]")
            .reads("beta", "f64[fits, q]")
            .reads("active", "u8[fits]?")
            .writes("deviance", "f64[fits]")
            .writes("score", "f64[fits, q]")
            // From the pilot, and its square by XᵀWX.
            .writes("shift", "f64[fits, q]")
            .writes("distance", "f64[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [q] = call.dims(["q"]);
        let [deviance, scores, shifts, distance] =
            ["deviance", "score", "shift", "distance"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            let [from, to, pilot_score] =
                ["pilot_beta", "beta", "pilot_score"].map(|port| of(call.read(port), fit, q));
            let gram = of(call.read("pilot_gram"), fit, q * q);
            let score = of_mut(scores, fit, q);
            let shift = of_mut(shifts, fit, q);
            (0..q).for_each(|i| shift[i] = to[i] - from[i]);
            (0..q).for_each(|i| score[i] = dot(of(gram, i, q), shift));
            distance[fit] = dot(shift, score);
            (0..q).for_each(|i| score[i] = pilot_score[i] - score[i]);
            let value =
                call.read::<f64>("pilot_deviance")[fit] - 2.0 * dot(shift, pilot_score) + distance[fit];
            deviance[fit] = if value < 0.0 { 0.0 } else { value };
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, q] = shapes.dims(["fits", "q"]);
        let launch =
            source("quadratic-pass", include_str!("kernel.cu")).launch("quadratic", [1, 1, fits], 1024);
        let launch =
            launch.args(["pilot_beta", "pilot_deviance", "pilot_score", "pilot_gram", "beta", "active"]);
        Some(launch.args(["deviance", "score", "shift", "distance"]).args([q]).into())
    }
}
