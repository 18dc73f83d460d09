//! Each row's deviance, scores and weights at a given η, and the slopes of its observed weights, summed against any
//! `leverage`. Prior weights are included.

use rayon::prelude::*;

use super::response::{self, Response, Scan};
use crate::{
    Family,
    device::{Cost, GpuSpec},
    expression::RUN,
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::Weighting,
    ops::support::{LINK_FLOPS, Predictors, THREADS, chunks::by_runs, of, of_mut, source},
};

const RESULTS: [(&str, &str); 4] = [
    ("deviance", "f64[fits, n]?"),
    ("score", "f64[fits, K?, n]?"),
    ("weight", "f64[fits, T?, n]?"),
    ("slope", "f64[fits, K?, n]?"),
];

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 16 * RUN;

pub struct RowTerms {
    family: Family,
    weighting: Weighting,
}

impl RowTerms {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self {
            family: Family::from_params(params)?,
            weighting: params.take("weighting")?.unwrap_or_default(),
        })
    }
}

impl Op for RowTerms {
    fn signature(&self) -> Signature {
        let predictors = Predictors(self.family.predictors());
        let reads = response::ports(&self.family, Signature::new())
            .reads("eta", &predictors.typed("f64[fits, K?, n]"))
            .reads("leverage", &predictors.typed("f64[fits, T?, n]?"))
            .reads("active", "u8[fits]?");
        RESULTS.into_iter().fold(reads, |signature, (port, of)| {
            signature.combines(port, &predictors.typed(of), Combine::PerRow)
        })
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { dense_flops: 0.0, scattered_flops: LINK_FLOPS, bytes: 32.0 } * shapes.elements("eta") as f64
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [fits, n] = call.dims(["fits", "n"]);
        let predictors @ Predictors(k) = Predictors(self.family.predictors());
        let mut outputs =
            RESULTS.map(|(port, _)| if call.has(port) { call.write::<f64>(port) } else { &mut [] });
        let wants_terms = outputs[..3].iter().any(|output| !output.is_empty());
        for fit in call.active_fits() {
            let response = Response::new(&self.family, &call, fit);
            let etas = of(call.read::<f64>("eta"), fit, k * n);
            let leverages = call.optional("leverage").map(|all| of(all, fit, predictors.pairs() * n));
            let [deviances, scores, weights, slopes] = outputs.each_mut().map(|output| {
                let size = output.len() / fits;
                by_runs(of_mut(output, fit, size), n, GRAIN)
            });
            let tasks = (deviances, scores, weights, slopes).into_par_iter().enumerate();
            tasks.for_each(|(task, (mut deviances, mut scores, mut weights, mut slopes))| {
                let mut room = vec![0.0; response.room() * RUN];
                for first in (task * GRAIN..n.min((task + 1) * GRAIN)).step_by(RUN) {
                    let rows = first..n.min(first + RUN);
                    let eta = Vec::from_iter(etas.chunks(n).map(|column| &column[rows.clone()]));
                    let put = |columns: &mut [&mut [f64]], found: &[f64]| {
                        for (column, found) in columns.iter_mut().zip(found.chunks(rows.len())) {
                            column[first % GRAIN..][..rows.len()].copy_from_slice(found);
                        }
                    };
                    if wants_terms {
                        let terms = response.terms(
                            self.weighting,
                            rows.clone(),
                            &eta,
                            !deviances.is_empty(),
                            &mut room,
                        );
                        put(&mut deviances, terms.deviances);
                        put(&mut scores, terms.scores);
                        put(&mut weights, terms.weights);
                    }
                    if !slopes.is_empty() {
                        response.slopes(rows.clone(), &eta, leverages, &mut room);
                        put(&mut slopes, &room);
                    }
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let source = response::compiled(&self.family, source("row-terms", include_str!("kernel.cu")))?;
        let launch = source.launch("row_terms", [n.div_ceil(THREADS), 1, fits], THREADS);
        let launch = launch.args(["y", "weights", "shape", "eta", "leverage", "active"]);
        let kernels = launch.args(RESULTS.map(|result| result.0)).args([n, self.weighting as usize]).into();
        Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
