//! The slope of the REML criterion in each of a family's parameters θ, and half the curvature of the deviance.
//!
//! `pull` is each row's product with H⁻¹ times the slope of log|H| in β. `pushes` is Xᵀ ∂score/∂θ, and needs `x`.

use ndarray::Array2;
use smallvec::SmallVec;

use super::response::{self, Response, Scan};
use crate::{
    Family,
    design::{Design, Structure, tile::ROWS},
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::{ParameterDerivatives, pair, pairs},
    ops::support::{
        Chunks, LINK_FLOPS, NULL, Predictors, Scratch, THREADS, of, of_mut, source, strips::Strips,
    },
};

pub struct ParameterSlope {
    family: Family,
}

impl ParameterSlope {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        let family = Family::from_params(params)?;
        let can_estimate = family.description().parameters.iter().any(|parameter| parameter.start.is_some());
        if can_estimate {
            Ok(Self { family })
        } else {
            Err(format!("`{family}` has no parameter to estimate"))
        }
    }

    /// The predictors, the parameters, and the design's columns if `pushes` is wanted.
    fn sizes(&self, shapes: &Shapes) -> [usize; 3] {
        let q = if shapes.has("pushes") { shapes.structure("x").columns() } else { 0 };
        [self.family.predictors(), self.family.description().parameters.len(), q]
    }

    fn chunks(&self, shapes: &Shapes) -> Chunks {
        let [k, parameters, q] = self.sizes(shapes);
        let none = Structure::dense(shapes.dims(["n"])[0], 0);
        let sums = parameters + pairs(parameters) + parameters * k * q;
        Chunks::new(if q > 0 { shapes.structure("x") } else { &none }, sums)
            .with_room(ROWS * ParameterDerivatives::width(k, parameters))
    }
}

impl Op for ParameterSlope {
    fn signature(&self) -> Signature {
        let parameters = self.family.description().parameters.len().to_string();
        let typed = |text: &str| Predictors(self.family.predictors()).typed(text).replace('P', &parameters);
        response::ports(&self.family, Signature::new().reads("x", "design[n, q]?"))
            .reads("eta", &typed("f64[fits, K?, n]"))
            .reads("leverage", &typed("f64[fits, T?, n]"))
            .reads("pull", &typed("f64[fits, K?, n]"))
            .reads("active", "u8[fits]?")
            .combines("slope", &typed("f64[fits, P?]"), Combine::Sum)
            .combines("curvature", &typed("f64[fits, P?, P?]"), Combine::Sum)
            .combines("pushes", &typed("f64[fits, P, q * K]?"), Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { dense_flops: 0.0, scattered_flops: LINK_FLOPS, bytes: 32.0 }
            * shapes.elements("leverage") as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        self.chunks(shapes).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [n] = call.dims(["n"]);
        let [k, parameters, q] = self.sizes(&call);
        let predictors = Predictors(k);
        let chunks = self.chunks(&call);
        let none = Design::new(Array2::zeros((n, 0)));
        let x = if q > 0 { call.design("x") } else { &none };
        let [slopes, curvatures, pushes] = ["slope", "curvature", "pushes"]
            .map(|port| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        let workspace = call.workspace();
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let [etas, leverages, pulls] = [("eta", k), ("leverage", pairs(k)), ("pull", k)]
                .map(|(port, width)| of(call.read::<f64>(port), fit, width * n));
            let totals = chunks.sum(x, workspace, |tile, rows, sums| {
                let count = rows.len();
                let (slopes, rest) = sums.split_at_mut(parameters);
                let (curvatures, rest) = rest.split_at_mut(pairs(parameters));
                let (pushes, room) = rest.split_at_mut(parameters * k * q);
                let eta = SmallVec::<[_; 4]>::from_iter(etas.chunks(n).map(|column| &column[rows.clone()]));
                let by = response.parameter_derivatives(rows.clone(), &eta, room);
                // A row with no weight may have any leverage.
                let dot = |terms: &[f64], column: &[f64]| -> f64 {
                    terms
                        .iter()
                        .zip(&column[rows.clone()])
                        .filter(|(term, _)| **term != 0.0)
                        .map(|(a, b)| a * b)
                        .sum()
                };
                for (j, slope) in slopes.iter_mut().enumerate() {
                    *slope += of(by.deviance, j, count).iter().sum::<f64>();
                    for (place, (a, b)) in predictors.each_pair().enumerate() {
                        let trace =
                            dot(of(by.observed, j * pairs(k) + place, count), of(leverages, place, n));
                        *slope += if a == b {
                            trace + dot(of(by.score, j * k + a, count), of(pulls, a, n))
                        } else {
                            2.0 * trace
                        };
                    }
                }
                curvatures
                    .iter_mut()
                    .zip(by.curvature.chunks(count))
                    .for_each(|(sum, terms)| *sum += terms.iter().sum::<f64>());
                pushes
                    .chunks_mut(q.max(1))
                    .zip(by.score.chunks(count))
                    .for_each(|(sums, terms)| tile.add_transposed(terms, sums));
            });
            for i in 0..parameters {
                slopes[fit * parameters + i] = 0.5 * totals[i];
                let line = of_mut(curvatures, fit * parameters + i, parameters).iter_mut().enumerate();
                line.for_each(|(j, entry)| *entry = 0.5 * totals[parameters + pair(i, j)]);
            }
            of_mut(pushes, fit, parameters * k * q)
                .copy_from_slice(&totals[parameters + pairs(parameters)..]);
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let [k, parameters, q] = self.sizes(shapes);
        let mut scratch = Scratch::default();
        let parts = n.div_ceil(4 * THREADS).min(8 * gpu.multiprocessors);
        let sums = parameters + pairs(parameters);
        let partials = scratch.take(fits * parts * sums);
        let values = if q > 0 { scratch.take(fits * parameters * k * n) } else { NULL };
        let source = response::compiled(&self.family, source("parameter-slope", include_str!("kernel.cu")))?;
        let rows = source.launch("sum_rows", [parts, 1, fits], THREADS);
        let rows = rows
            .args(["y", "weights", "shape", "eta", "leverage", "pull", "active"])
            .args([partials, values]);
        let total = source.launch("add_parts", [sums.div_ceil(32), 1, fits], THREADS).args([partials]);
        let mut launches = vec![rows.args([n]), total.args(["active", "slope", "curvature"]).args([parts])];
        if q > 0 {
            let strips = Strips::new(shapes.structure("x"), fits, gpu).with(Predictors(parameters * k));
            launches.extend(strips.transposed(values, "pushes".into(), &mut scratch));
        }
        Some(response::checked(scratch.kernels(launches), &self.family, Scan::Always, shapes, gpu))
    }
}
