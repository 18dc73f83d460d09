//! The total penalty S = Σ λⱼSⱼ, kept as a root E with S = EᵀE.
//!
//! βᵀSβ is found as ‖Eβ‖², which does not cancel when a large λ meets a β near its null space.

use crate::{
    device::{GpuSpec, Source},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{THREADS, of, of_mut, source},
};

/// Multiplies each row of the stacked roots by √λ of the penalty that owns it, or by NaN if none does.
pub struct ScaleRoots;

/// Adds the penalty to the results of a pass.
pub struct Penalise;

/// Adds [`HELD`] to the diagonal of the penalty, for each coefficient that a fit has dropped.
pub struct HoldColumns;

/// A penalty that holds its coefficient at 0. It adds its own logarithm to log|H|, and changes nothing else.
pub const HELD: f64 = 1e100;

fn kernels() -> Source {
    source("penalty", include_str!("kernel.cu"))
}

impl Op for ScaleRoots {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("roots", "f64[r, p]")
            .reads("owner", "i64[r]")
            .reads("rho", "f64[fits, m]")
            .writes("scaled", "f64[fits, r, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [r, p, m] = call.dims(["r", "p", "m"]);
        let scaled = call.write::<f64>("scaled");
        for fit in call.active_fits() {
            for (row, &owner) in call.read::<i64>("owner").iter().enumerate() {
                let rho = of(call.read::<f64>("rho"), fit, m).get(owner as usize);
                let factor = rho.map_or(f64::NAN, |rho| (0.5 * rho).exp());
                let pairs =
                    of_mut(scaled, fit * r + row, p).iter_mut().zip(of(call.read::<f64>("roots"), row, p));
                pairs.for_each(|(scaled, root)| *scaled = factor * root);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, r, p, m] = shapes.dims(["fits", "r", "p", "m"]);
        let launch = kernels().launch("scale_roots", [r, 1, fits], THREADS);
        Some(launch.args(["roots", "owner", "rho", "scaled"]).args([p, m]).into())
    }
}

impl Op for Penalise {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("deviance", "f64[fits]")
            .reads("score", "f64[fits, p]")
            .reads("gram", "f64[fits, p, p]")
            .reads("root", "f64[fits, r, p]")
            .reads("root_beta", "f64[fits, r]")
            .reads("penalty", "f64[fits, p, p]")
            .reads("active", "u8[fits]?")
            .writes("objective", "f64[fits]")
            .writes("descent", "f64[fits, p]")
            .writes("hessian", "f64[fits, p, p]?")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [r, p] = call.dims(["r", "p"]);
        let objective = call.write("objective");
        let descents = call.write("descent");
        let mut hessians = call.has("hessian").then(|| call.write("hessian"));
        for fit in call.active_fits() {
            let root_beta = of(call.read("root_beta"), fit, r);
            let descent = of_mut::<f64>(descents, fit, p);
            objective[fit] = call.read::<f64>("deviance")[fit] + dot(root_beta, root_beta);
            descent.copy_from_slice(of(call.read("score"), fit, p));
            for (row, value) in root_beta.iter().enumerate() {
                let root = of(call.read::<f64>("root"), fit * r + row, p);
                descent.iter_mut().zip(root).for_each(|(descent, root)| *descent -= root * value);
            }
            let Some(hessians) = &mut hessians else { continue };
            let [gram, penalty] = ["gram", "penalty"].map(|port| of(call.read::<f64>(port), fit, p * p));
            let sums = of_mut(hessians, fit, p * p).iter_mut().zip(gram.iter().zip(penalty));
            sums.for_each(|(hessian, (gram, penalty))| *hessian = gram + penalty);
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, r, p] = shapes.dims(["fits", "r", "p"]);
        let launch = kernels().launch("penalise", [p + 1, 1, fits], THREADS);
        let launch = launch.args(["deviance", "score", "gram", "root", "root_beta", "penalty", "active"]);
        Some(launch.args(["objective", "descent", "hessian"]).args([r, p]).into())
    }
}

impl Op for HoldColumns {
    fn signature(&self) -> Signature {
        Signature::new().reads("held", "u8[fits, p]").updates("penalty", "f64[fits, p, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let penalty = call.write::<f64>("penalty");
        let held = call.read::<u8>("held").iter().enumerate().filter(|(_, held)| **held != 0);
        held.for_each(|(row, _)| penalty[row * p + row % p] += HELD);
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        let launch = kernels().launch("hold_columns", [(fits * p).div_ceil(THREADS), 1, 1], THREADS);
        Some(launch.args(["held", "penalty"]).args([fits * p, p]).args([HELD]).into())
    }
}
