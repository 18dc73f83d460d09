//! The two ops that a `retry` region is lowered to. Replacing them changes the ridge policy.
//!
//! The ridge starts at zero. When a factorisation is not positive definite, the ridge becomes `first`
//! times the status's scale, and after that it grows by `growth`, for at most `tries` retries.

use serde::Deserialize;

use crate::{
    Status,
    device::{GpuSpec, Launch},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, source},
};

pub struct Reset;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Escalate {
    first: f64,
    growth: f64,
    tries: usize,
}

impl Default for Escalate {
    fn default() -> Self {
        // 1024 √ε.
        Self { first: 2f64.powi(-16), growth: 10.0, tries: 16 }
    }
}

fn by_fit(entry: &'static str, shapes: &Shapes) -> Launch {
    let [fits] = shapes.dims(["fits"]);
    let launch =
        source("ridge", include_str!("kernel.cu")).launch(entry, [fits.div_ceil(THREADS), 1, 1], THREADS);
    launch.args([fits]).args(["ridge", "tries", "again"])
}

impl Op for Reset {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("active", "u8[fits]?")
            .writes("ridge", "f64[fits]")
            .writes("tries", "i64[fits]")
            .writes("again", "u8[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ridge = call.write::<f64>("ridge");
        let tries = call.write::<i64>("tries");
        let again = call.write("again");
        again.fill(0u8);
        call.active_fits().for_each(|fit| (ridge[fit], tries[fit], again[fit]) = (0.0, 0, 1));
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(by_fit("reset", shapes).args(["active"]).into())
    }
}

impl Op for Escalate {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("status", "status[fits]")
            .updates("ridge", "f64[fits]")
            .updates("tries", "i64[fits]")
            .updates("again", "u8[fits]")
            .updates("ridges", "f64[fits, 2]")
            .updates("failure", "status[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ridge = call.write::<f64>("ridge");
        let tries = call.write::<i64>("tries");
        let again = call.write::<u8>("again");
        let ridges = call.write::<f64>("ridges").as_chunks_mut().0;
        let failure = call.write::<Status>("failure");
        for (fit, status) in call.read::<Status>("status").iter().enumerate() {
            if again[fit] == 0 {
                continue;
            }
            if status.pivot().is_some() && tries[fit] < self.tries as i64 {
                ridge[fit] =
                    if tries[fit] == 0 { self.first * status.scale() } else { self.growth * ridge[fit] };
                tries[fit] += 1;
                let [count, largest] = ridges[fit];
                ridges[fit] = [count + 1.0, largest.max(ridge[fit])];
            } else {
                again[fit] = 0;
                if failure[fit].is_fine() {
                    failure[fit] = *status;
                }
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let launch = by_fit("escalate", shapes).args(["status", "ridges", "failure"]);
        Some(launch.args([self.first, self.growth]).args([self.tries]).into())
    }
}
