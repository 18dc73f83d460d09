//! The two sums behind Fletcher's scale: Pearson's Σ w (y − μ)² / V, and the unweighted
//! Σ (y − μ) V′ / V over the rows with a weight.

use rayon::prelude::*;
use serde::Deserialize;

use super::{
    Family,
    common::{
        THREADS, of, of_mut,
        response::{self, Scan},
        source,
    },
};
use crate::{
    device::{Arg, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

/// The rows in one partial sum.
const CHUNK: usize = 8192;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResidualSums {
    family: Family,
}

impl Op for ResidualSums {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new())
            .reads("eta", "f64[fits, n]")
            .reads("active", "u8[fits]?")
            .combines("sums", "f64[fits, 2]", Combine::Sum)
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        2 * shapes.dims(["n"])[0].div_ceil(CHUNK)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let ([n], sums, partials) =
            (call.dims(["n"]), call.write("sums"), call.workspace().as_chunks_mut().0);
        let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
        for fit in call.active_fits() {
            let family = self.family.of(&call, fit);
            let [y, eta] = ["y", "eta"].map(|port| of(call.read::<f64>(port), fit, n));
            let priors = call.optional("weights").map(|weights| of(weights, fit, n));
            let terms = |row: usize| match priors.map_or(1.0, |priors| priors[row]) {
                0.0 => [0.0; 2],
                prior => {
                    let [pearson, skew] = family.residuals(y[row], eta[row]);
                    [prior * pearson, skew]
                }
            };
            partials.par_iter_mut().enumerate().for_each(|(chunk, partial)| {
                *partial = (chunk * CHUNK..n).take(CHUNK).map(terms).fold([0.0; 2], add);
            });
            of_mut(sums, fit, 2).copy_from_slice(&partials.iter().copied().fold([0.0; 2], add));
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let (source, parts) =
            (self.family.define(source("residual-sums", include_str!("kernel.cu"))), n.div_ceil(CHUNK));
        let rows = source
            .launch("residual_rows", [parts, 1, fits], THREADS)
            .args(["y", "weights", "shape", "eta", "active"]);
        let total = source.launch("residual_total", [1, 1, fits], THREADS).args([Arg::Workspace(0)]);
        let launches =
            [rows.args([Arg::Workspace(0)]).args([n]), total.args(["active", "sums"]).args([parts])];
        Some(Kernels::new(launches, 2 * fits * parts).then(response::launch(
            &self.family,
            Scan::Always,
            shapes,
            gpu,
        )))
    }
}
