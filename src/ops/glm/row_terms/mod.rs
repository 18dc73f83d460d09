//! Each row's deviance, score and weight at a given η, and the derivative of its observed weight. Prior weights are included.
//!
//! With K predictors, each port but `deviance` has one more dimension before the rows, in the order of
//! [`Derivatives`](crate::likelihood::Derivatives).

use rayon::prelude::*;

use super::response::{self, DATA, Response, Scan};
use crate::{
    Family,
    device::{Arg, Cost, GpuSpec},
    expression::RUN,
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::{Columns, Likelihood, Request, Weighting},
    ops::support::{LINK_FLOPS, NULL, THREADS, of, of_mut, source},
};

const RESULTS: [&str; 4] = ["deviance", "score", "weight", "slope"];

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 4096;

pub struct RowTerms {
    family: Family,
    weighting: Weighting,
}

/// For some adjacent rows, each column of each of the [`RESULTS`]. One that is not wanted has no columns.
type Results<'a> = [Vec<&'a mut [f64]>; 4];

impl RowTerms {
    pub fn new(params: &mut Params) -> Result<Self, String> {
        Ok(Self {
            family: Family::from_params(params)?,
            weighting: params.take("weighting")?.unwrap_or_default(),
        })
    }

    fn predictors(&self) -> usize {
        self.family.description().links.len()
    }

    /// The columns of each of the [`RESULTS`].
    fn widths(&self) -> [usize; 4] {
        let k = self.predictors();
        [1, k, k * (k + 1) / 2, k * k * (k + 1) / 2]
    }

    fn fill_scalar(
        &self,
        response: &Response,
        eta: &[f64],
        first: usize,
        [mut deviances, mut scores, mut weights, mut slopes]: Results,
    ) {
        let end = eta.len().min(first + GRAIN);
        let rows = response.rows(first..end, &eta[first..end]);
        if !(scores.is_empty() && weights.is_empty()) {
            let mut unwanted = [0.0; GRAIN];
            let (scores, weights) = match (scores.pop(), weights.pop()) {
                (Some(scores), Some(weights)) => (scores, weights),
                (Some(scores), None) => (scores, &mut unwanted[..]),
                (None, weights) => (&mut unwanted[..], weights.unwrap_or_default()),
            };
            response.family.evaluate(rows, Request::Weights { weighting: self.weighting, scores, weights });
        }
        for (i, deviance) in deviances.pop().into_iter().flatten().enumerate() {
            *deviance = response
                .family
                .terms(self.weighting, rows.y[i], response.prior(first + i), rows.eta[i])
                .deviance;
        }
        slopes.pop().into_iter().for_each(|slopes| response.family.evaluate(rows, Request::Slopes(slopes)));
    }

    fn fill(&self, response: &Response, data: &[&[f64]], etas: &[f64], first: usize, mut results: Results) {
        let n = response.y.len();
        let [_, k, pairs, slopes] = self.widths();
        let likelihood = response.family.likelihood();
        let width = 1 + k + 2 * pairs + slopes;
        // Many predictors have thousands of derivatives.
        let run = if width > RUN { RUN / 8 } else { RUN };
        let mut room = vec![0.0; width * run];
        for start in (first..n.min(first + GRAIN)).step_by(run) {
            let count = run.min(n - start);
            let y = Vec::from_iter(data.iter().map(|column| &column[start..][..count]));
            let eta = Vec::from_iter(etas.chunks(n).map(|column| &column[start..][..count]));
            let priors = response.priors.map(|priors| &priors[start..][..count]);
            let wants_slopes = !results[3].is_empty();
            let rows =
                Columns { y: &y, priors, eta: &eta, parameters: response.family.values(), wants_slopes };
            let found = &mut room[..width * count];
            let mut write = |result: usize, column: usize, found: &[f64]| {
                for (to, from) in results[result].iter_mut().zip(found.chunks(count).skip(column)) {
                    for (i, (to, value)) in to[start - first..].iter_mut().zip(from).enumerate() {
                        let prior = response.prior(start + i);
                        *to = if prior == 0.0 { 0.0 } else { prior * value };
                    }
                }
            };
            if wants_slopes || self.weighting != Weighting::Start {
                likelihood.derivatives_by_column(rows, found);
            }
            write(3, 1 + k + 2 * pairs, found);
            if self.weighting == Weighting::Start {
                about_the_start(likelihood, rows, found);
            }
            write(0, 0, found);
            write(1, 1, found);
            write(2, 1 + k + if self.weighting == Weighting::Observed { 0 } else { pairs }, found);
        }
    }
}

/// The derivatives at each row's start, with the score of a linear model about that.
fn about_the_start(likelihood: &dyn Likelihood, rows: Columns, found: &mut [f64]) {
    let k = rows.eta.len();
    let count = rows.eta[0].len();
    let mut starts = vec![vec![0.0; count]; k];
    let mut start = vec![0.0; k];
    rows.each(|i, row| {
        likelihood.start(row, &mut start);
        starts.iter_mut().zip(&start).for_each(|(column, start)| column[i] = *start);
    });
    let eta = Vec::from_iter(starts.iter().map(Vec::as_slice));
    likelihood.derivatives_by_column(Columns { eta: &eta, wants_slopes: false, ..rows }, found);
    for (a, b) in (0..k).flat_map(|a| (0..k).map(move |b| (a, b))) {
        let expected = 1 + k + k * (k + 1) / 2 + a.max(b) * (a.max(b) + 1) / 2 + a.min(b);
        for i in 0..count {
            found[(1 + a) * count + i] += found[expected * count + i] * (eta[b][i] - rows.eta[b][i]);
        }
    }
}

impl Op for RowTerms {
    fn signature(&self) -> Signature {
        let of = |width: usize| {
            if width > 1 { format!("f64[fits, {width}, n]") } else { "f64[fits, n]".into() }
        };
        let reads = response::ports(&self.family, Signature::new())
            .reads("eta", &of(self.predictors()))
            .reads("active", "u8[fits]?");
        let results = RESULTS.into_iter().zip(self.widths());
        results.fold(reads, |signature, (port, width)| {
            signature.combines(port, &(of(width) + "?"), Combine::PerRow)
        })
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { dense_flops: 0.0, scattered_flops: LINK_FLOPS, bytes: 32.0 } * shapes.elements("eta") as f64
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        response::check(&self.family, &mut call);
        let [n] = call.dims(["n"]);
        let widths = self.widths();
        let mut outputs = RESULTS.map(|port| call.has(port).then(|| call.write::<f64>(port)));
        for fit in call.active_fits().filter(|_| n > 0) {
            let response = Response::new(&self.family, &call, fit);
            let eta = of(call.read::<f64>("eta"), fit, self.predictors() * n);
            let ports = &DATA[..self.family.description().data.len()];
            let data = Vec::from_iter(ports.iter().map(|port| of(call.read::<f64>(port), fit, n)));
            let mut tasks = Vec::from_iter((0..n.div_ceil(GRAIN)).map(|_| Results::default()));
            for (result, output) in outputs.iter_mut().enumerate() {
                let columns = output
                    .iter_mut()
                    .flat_map(|buffer| of_mut(buffer, fit, widths[result] * n).chunks_mut(n));
                for column in columns {
                    tasks
                        .iter_mut()
                        .zip(column.chunks_mut(GRAIN))
                        .for_each(|(task, part)| task[result].push(part));
                }
            }
            tasks.into_par_iter().enumerate().for_each(|(task, columns)| match self.family.is_scalar() {
                true => self.fill_scalar(&response, eta, task * GRAIN, columns),
                false => self.fill(&response, &data, eta, task * GRAIN, columns),
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n] = shapes.dims(["fits", "n"]);
        let source = response::compiled(&self.family, source("row-terms", include_str!("kernel.cu")))?;
        let launch = source.launch("row_terms", [n.div_ceil(THREADS), 1, fits], THREADS);
        let data = DATA.map(|port| if shapes.has(port) { Arg::from(port) } else { NULL });
        let launch = launch.args(data).args(["weights", "shape", "eta", "active"]).args(RESULTS);
        let kernels = launch.args([n, self.weighting as usize]).into();
        Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
