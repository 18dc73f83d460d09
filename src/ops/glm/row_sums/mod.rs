//! The ops that make two sums over the rows at a given η.

use rayon::prelude::*;

use super::response::{self, Response, Scan};
use crate::{
    Family,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    ops::support::{LINK_FLOPS, NULL, THREADS, of, of_mut, source},
};

/// The rows in one partial sum.
const CHUNK: usize = 8192;

pub struct RowSums {
    family: Family,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The sums behind Fletcher's scale: Pearson's Σ w (y − μ)² / V, and the unweighted Σ (y − μ) V′ / V.
    Residuals,
    /// The slope and the curvature of the REML criterion in the logarithm of the family's parameter.
    Parameter,
}

impl RowSums {
    pub fn residuals(params: &mut Params) -> Result<Self, String> {
        Ok(Self { family: response::scalar_family(params)?, kind: Kind::Residuals })
    }

    pub fn parameter(params: &mut Params) -> Result<Self, String> {
        match response::scalar_family(params)? {
            family if family.description().parameters.iter().any(|parameter| parameter.start.is_some()) => {
                Ok(Self { family, kind: Kind::Parameter })
            }
            family => Err(format!("`{family}` has no parameter to estimate")),
        }
    }
}

fn residual_terms(family: &Family, y: f64, prior: f64, eta: f64) -> [f64; 2] {
    let mean = family.mean(eta);
    let (variance, slope) = family.likelihood().variance(mean, family.values());
    // The mean of a separated row can round to the edge of its range.
    let variance = if variance < f64::MIN_POSITIVE { f64::MIN_POSITIVE } else { variance };
    [prior * ((y - mean).powi(2) / variance), (y - mean) * slope / variance]
}

impl Op for RowSums {
    fn signature(&self) -> Signature {
        let rows = response::ports(&self.family, Signature::new())
            .reads("eta", "f64[fits, n]")
            .reads("active", "u8[fits]?");
        match self.kind {
            Kind::Residuals => rows.combines("sums", "f64[fits, 2]", Combine::Sum),
            Kind::Parameter => rows
                .reads("leverage", "f64[fits, n]")
                .reads("pull", "f64[fits, n]")
                .combines("slope", "f64[fits]", Combine::Sum)
                .combines("curvature", "f64[fits]", Combine::Sum),
        }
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
        let [sums, slopes, curvatures] = ["sums", "slope", "curvature"]
            .map(|port| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let [eta, leverage, pull] = ["eta", "leverage", "pull"]
                .map(|port| if call.has(port) { of(call.read::<f64>(port), fit, n) } else { &[] });
            let terms = |row: usize| match (response.prior(row), self.kind) {
                (0.0, _) => [0.0; 2],
                (prior, Kind::Residuals) => {
                    residual_terms(&response.family, response.y[row], prior, eta[row])
                }
                (prior, Kind::Parameter) => {
                    let (slope, curvature) = response.family.parameter_terms(
                        response.y[row],
                        prior,
                        eta[row],
                        leverage[row],
                        pull[row],
                    );
                    [prior * slope, prior * curvature]
                }
            };
            partials.par_iter_mut().enumerate().for_each(|(chunk, partial)| {
                *partial = (chunk * CHUNK..n).take(CHUNK).map(terms).fold([0.0; 2], add);
            });
            let totals = partials.iter().copied().fold([0.0; 2], add);
            match self.kind {
                Kind::Residuals => of_mut(sums, fit, 2).copy_from_slice(&totals),
                Kind::Parameter => [slopes[fit], curvatures[fit]] = totals,
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let parts = n.div_ceil(CHUNK);
        let is_parameter = self.kind == Kind::Parameter;
        let source =
            source("row-sums", include_str!("kernel.cu")).define("IN_PARAMETER", is_parameter.into());
        let source = response::compiled(&self.family, source)?;
        let rows = source.launch("sum_rows", [parts, 1, fits], THREADS);
        let rows = rows.args(["y", "weights", "shape", "eta", "active"]).args([Arg::Workspace(0)]).args([n]);
        let total = source.launch("add_parts", [1, 1, fits], THREADS).args([Arg::Workspace(0)]).args([parts]);
        let launches = match self.kind {
            Kind::Residuals => [rows.args([NULL; 2]), total.args(["active", "sums"]).args([NULL])],
            Kind::Parameter => {
                [rows.args(["leverage", "pull"]), total.args(["active", "slope", "curvature"])]
            }
        };
        let kernels = Kernels::new(launches, 2 * fits * parts);
        Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
