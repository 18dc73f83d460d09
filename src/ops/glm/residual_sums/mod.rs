//! The sums behind Fletcher's scale: Pearson's Σ w (y − μ)² / V, and the unweighted Σ (y − μ) V′ / V.

use rayon::prelude::*;

use super::response::{self, Response, Scan};
use crate::{
    Family,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    ops::support::{LINK_FLOPS, THREADS, of, of_mut, source},
};

/// The rows in one partial sum.
const CHUNK: usize = 8192;

pub struct ResidualSums {
    family: Family,
}

impl ResidualSums {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self { family: response::scalar_family(params)? })
    }
}

fn residual_terms(family: &Family, y: f64, prior: f64, eta: f64) -> [f64; 2] {
    let mean = family.mean(eta);
    let (variance, slope) = family.likelihood().variance(mean, family.values());
    // The mean of a separated row can round to the edge of its range.
    let variance = if variance < f64::MIN_POSITIVE { f64::MIN_POSITIVE } else { variance };
    [prior * ((y - mean).powi(2) / variance), (y - mean) * slope / variance]
}

impl Op for ResidualSums {
    fn signature(&self) -> Signature {
        response::ports(&self.family, Signature::new())
            .reads("eta", "f64[fits, n]")
            .reads("active", "u8[fits]?")
            .combines("sums", "f64[fits, 2]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { dense_flops: 0.0, scattered_flops: LINK_FLOPS, bytes: 32.0 } * shapes.elements("y") as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        2 * shapes.dims(["n"])[0].div_ceil(CHUNK)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [n] = call.dims(["n"]);
        let partials = call.workspace().as_chunks_mut().0;
        let sums = call.write::<f64>("sums");
        let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let eta = of(call.read::<f64>("eta"), fit, n);
            let terms = |row: usize| match response.prior(row) {
                0.0 => [0.0; 2],
                prior => residual_terms(&response.family, response.y[row], prior, eta[row]),
            };
            partials.par_iter_mut().enumerate().for_each(|(chunk, partial)| {
                *partial = (chunk * CHUNK..n).take(CHUNK).map(terms).fold([0.0; 2], add);
            });
            of_mut(sums, fit, 2).copy_from_slice(&partials.iter().copied().fold([0.0; 2], add));
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let parts = n.div_ceil(CHUNK);
        let source = response::compiled(&self.family, source("residual-sums", include_str!("kernel.cu")))?;
        let rows = source.launch("sum_rows", [parts, 1, fits], THREADS);
        let rows = rows.args(["y", "weights", "shape", "eta", "active"]).args([Arg::Workspace(0)]).args([n]);
        let total = source.launch("add_parts", [1, 1, fits], THREADS).args([Arg::Workspace(0)]);
        let kernels = Kernels::new([rows, total.args(["active", "sums"]).args([parts])], 2 * fits * parts);
        Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
