//! The decisions of Newton's method with step halving, made where the data are.
//!
//! A trial is accepted unless the objective rises by more than rounding and a `slack`; NaN counts as a rise. A fit
//! has converged when the fall that Newton's step predicts is a `tolerance` part of the objective,
//! or is lost in rounding. That last step is then taken without another pass. A fit stops
//! unconverged when its step is not finite, or when no halving was accepted.

use serde::Deserialize;

use crate::{
    device::{GpuSpec, Launch},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{THREADS, of, of_mut, source},
};

/// The relative rise in the objective that rounding can explain.
const ROUNDING: f64 = 1e-12;

pub struct Begin;

pub struct Try;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    /// The rise that errors in the objective itself can explain.
    slack: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewtonTest {
    tolerance: f64,
    /// A fall that is small enough, whatever the objective.
    #[serde(default)]
    enough: f64,
}

fn by_fit<const N: usize>(entry: &'static str, shapes: &Shapes, ports: [&'static str; N]) -> Launch {
    let [fits, p] = shapes.dims(["fits", "p"]);
    source("search", include_str!("kernel.cu")).launch(entry, [1, 1, fits], THREADS).args([p]).args(ports)
}

impl Op for Begin {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("start", "f64[fits, p]")
            .reads("active", "u8[fits]?")
            .writes("beta", "f64[fits, p]")
            .writes("step", "f64[fits, p]")
            .writes("best", "f64[fits]")
            .writes("searching", "u8[fits]")
            .writes("halving", "u8[fits]")
            .writes("converged", "u8[fits]")
            .writes("iterations", "i64[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let [beta, step, best] = ["beta", "step", "best"].map(|port| call.write::<f64>(port));
        let [searching, halving, converged] =
            ["searching", "halving", "converged"].map(|port| call.write::<u8>(port));
        let iterations = call.write::<i64>("iterations");
        searching.fill(0);
        for fit in call.active_fits() {
            of_mut(beta, fit, p).copy_from_slice(of(call.read("start"), fit, p));
            of_mut(step, fit, p).fill(0.0);
            (best[fit], searching[fit], converged[fit], iterations[fit]) = (f64::INFINITY, 1, 0, 0);
        }
        halving.copy_from_slice(searching);
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let ports =
            ["start", "active", "beta", "step", "best", "searching", "halving", "converged", "iterations"];
        Some(by_fit("begin", shapes, ports).into())
    }
}

impl Op for Try {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("beta", "f64[fits, p]")
            .reads("step", "f64[fits, p]")
            .reads("active", "u8[fits]?")
            .writes("trial", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let trial = call.write("trial");
        let [beta, step] = ["beta", "step"].map(|port| call.read::<f64>(port));
        call.active_fits().flat_map(|fit| fit * p..(fit + 1) * p).for_each(|i| trial[i] = beta[i] + step[i]);
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(by_fit("try_step", shapes, ["beta", "step", "active", "trial"]).into())
    }
}

impl Op for Judge {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("trial", "f64[fits, p]")
            .reads("objective", "f64[fits]")
            .updates("beta", "f64[fits, p]")
            .updates("step", "f64[fits, p]")
            .updates("best", "f64[fits]")
            .updates("halving", "u8[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let halving = call.write::<u8>("halving");
        let [beta, step, best] = ["beta", "step", "best"].map(|port| call.write::<f64>(port));
        for (fit, halving) in halving.iter_mut().enumerate().filter(|(_, halving)| **halving != 0) {
            let objective = call.read::<f64>("objective")[fit];
            // The start has nothing to be compared with, and no step to halve.
            if best[fit] == f64::INFINITY || objective <= best[fit] + ROUNDING * best[fit].abs() + self.slack
            {
                of_mut(beta, fit, p).copy_from_slice(of(call.read("trial"), fit, p));
                (best[fit], *halving) = (objective, 0);
            } else {
                of_mut(step, fit, p).iter_mut().for_each(|step| *step *= 0.5);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(
            by_fit("judge", shapes, ["trial", "objective", "beta", "step", "best", "halving"])
                .args([ROUNDING, self.slack])
                .into(),
        )
    }
}

impl Op for NewtonTest {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("descent", "f64[fits, p]")
            // Only to judge rounding by, so that of the first k unknowns will do.
            .reads("hessian", "f64[fits, k, k]")
            .reads("step", "f64[fits, p]")
            .updates("beta", "f64[fits, p]")
            .updates("best", "f64[fits]")
            .updates("searching", "u8[fits]")
            .updates("halving", "u8[fits]")
            .updates("converged", "u8[fits]")
            .updates("iterations", "i64[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p, k] = call.dims(["p", "k"]);
        let iterations = call.write::<i64>("iterations");
        let [betas, best] = ["beta", "best"].map(|port| call.write::<f64>(port));
        let [searching, halving, converged] =
            ["searching", "halving", "converged"].map(|port| call.write::<u8>(port));
        for (fit, searching) in searching.iter_mut().enumerate().filter(|(_, searching)| **searching != 0) {
            let beta = of_mut(betas, fit, p);
            let step = of(call.read("step"), fit, p);
            let hessian = of(call.read::<f64>("hessian"), fit, k * k);
            let size = best[fit].abs();
            let fall = dot(of(call.read("descent"), fit, p), step);
            // What an error of a few ulps in β does to the objective.
            let rounding: f64 = (0..k.min(p))
                .map(|i| hessian[i * k + i].abs() * (4.0 * f64::EPSILON * beta[i]).powi(2))
                .sum();
            let sound = halving[fit] == 0 && (fall + size).is_finite();
            let done =
                sound && fall <= self.tolerance * size + self.enough + rounding + (rounding * size).sqrt();
            if done {
                beta.iter_mut().zip(step).for_each(|(beta, step)| *beta += step);
                best[fit] -= fall;
            }
            let more = u8::from(sound && !done);
            (*searching, halving[fit], converged[fit]) = (more, more, done.into());
            iterations[fit] += 1;
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let ports =
            ["descent", "hessian", "step", "beta", "best", "searching", "halving", "converged", "iterations"];
        Some(
            by_fit("newton_test", shapes, ports)
                .args([self.tolerance, self.enough])
                .args(shapes.dims(["k"]))
                .into(),
        )
    }
}
