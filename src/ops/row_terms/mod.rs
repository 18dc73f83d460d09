//! Each row's score and weight at a given η, and the derivative of its observed weight. Prior weights are included.

use rayon::prelude::*;
use serde::Deserialize;

use super::{
    common::{
        LINK_FLOPS, THREADS, of, of_mut,
        response::{self, Scan},
        source,
    },
    family::{Family, Weights},
};
use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

const RESULTS: [&str; 3] = ["score", "weight", "slope"];

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowTerms {
    family: Family,
    #[serde(default)]
    weighting: Weights,
}

impl Op for RowTerms {
    fn signature(&self) -> Signature {
        let reads = response::ports(&self.family, Signature::new())
            .reads("eta", "f64[fits, n]")
            .reads("active", "u8[fits]?");
        RESULTS.iter().fold(reads, |all, port| all.combines(port, "f64[fits, n]?", Combine::PerRow))
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { dense_flops: 0.0, scattered_flops: LINK_FLOPS, bytes: 32.0 } * shapes.elements("y") as f64
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let ([n], mut outputs) =
            (call.dims(["n"]), RESULTS.map(|port| call.has(port).then(|| call.write::<f64>(port))));
        for fit in call.active_fits() {
            let (family, [y, eta]) =
                (self.family.of(&call, fit), ["y", "eta"].map(|port| of(call.read::<f64>(port), fit, n)));
            let priors = call.optional("weights").map(|weights| of(weights, fit, n));
            let mut parts =
                outputs.each_mut().map(|all| all.as_mut().map(|all| of_mut(all, fit, n).chunks_mut(GRAIN)));
            let tasks = (0..n)
                .step_by(GRAIN)
                .map(|first| (first, parts.each_mut().map(|part| part.as_mut()?.next())));
            Vec::from_iter(tasks).into_par_iter().for_each(
                |(first, [mut scores, mut weights, mut slopes])| {
                    for (i, row) in (first..n).take(GRAIN).enumerate() {
                        let prior = priors.map_or(1.0, |priors| priors[row]);
                        if scores.is_some() || weights.is_some() {
                            let [_, score, weight] = family.terms(self.weighting, y[row], prior, eta[row]);
                            scores.iter_mut().for_each(|scores| scores[i] = score);
                            weights.iter_mut().for_each(|weights| weights[i] = weight);
                        }
                        if let Some(slopes) = &mut slopes {
                            slopes[i] = if prior == 0.0 {
                                0.0
                            } else {
                                prior * family.row(y[row], prior, eta[row]).slope
                            };
                        }
                    }
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let ([fits, n], source) =
            (shapes.dims(["fits", "n"]), source("row-terms", include_str!("kernel.cu")));
        let launch = self.family.define(source).launch("row_terms", [n.div_ceil(THREADS), 1, fits], THREADS);
        let launch = launch.args(["y", "weights", "shape", "eta", "active"]).args(RESULTS);
        Some(Kernels::from(launch.args([n, self.weighting as usize])).then(response::launch(
            &self.family,
            Scan::Always,
            shapes,
            gpu,
        )))
    }
}
