//! Each row's score and weight at a given η, and the derivative of its observed weight. Prior weights are included.
//!
//! With K predictors, each port has one more dimension before the rows, in the order of
//! [`Derivatives`](crate::likelihood::Derivatives).

use rayon::prelude::*;

use super::response::{self, DATA, Response, Scan};
use crate::{
    Family,
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Params, Shapes, Signature},
    likelihood::{Request, Room, Weighting},
    ops::support::{LINK_FLOPS, NULL, THREADS, of, of_mut, source},
};

const RESULTS: [&str; 3] = ["score", "weight", "slope"];

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 4096;

pub struct RowTerms {
    family: Family,
    weighting: Weighting,
}

/// For some adjacent rows, each column of each of the [`RESULTS`]. One that is not wanted has no columns.
type Columns<'a> = [Vec<&'a mut [f64]>; 3];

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
    fn widths(&self) -> [usize; 3] {
        let k = self.predictors();
        [k, k * (k + 1) / 2, k * k * (k + 1) / 2]
    }

    fn fill_scalar(
        &self,
        response: &Response,
        eta: &[f64],
        first: usize,
        [mut scores, mut weights, mut slopes]: Columns,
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
        slopes.pop().into_iter().for_each(|slopes| response.family.evaluate(rows, Request::Slopes(slopes)));
    }

    fn fill(&self, response: &Response, data: &[&[f64]], etas: &[f64], first: usize, mut columns: Columns) {
        let n = response.y.len();
        let mut room = Room::new(self.predictors());
        let mut y = vec![0.0; data.len()];
        let mut eta = vec![0.0; self.predictors()];
        for (i, row) in (first..n).take(GRAIN).enumerate() {
            let prior = response.prior(row);
            y.iter_mut().zip(data).for_each(|(y, column)| *y = column[row]);
            eta.iter_mut().zip(etas.chunks(n)).for_each(|(eta, column)| *eta = column[row]);
            let mut write = |result: usize, values: &[f64]| {
                let values = values.iter().map(|&value| if prior == 0.0 { 0.0 } else { value });
                columns[result].iter_mut().zip(values).for_each(|(column, value)| column[i] = value);
            };
            response.family.derivatives((&y, prior, &eta), self.weighting, &mut room);
            write(0, &room.score);
            write(1, &room.weight);
            if self.weighting == Weighting::Start {
                response.family.derivatives((&y, prior, &eta), Weighting::Observed, &mut room);
            }
            write(2, &room.slope);
        }
    }
}

impl Op for RowTerms {
    fn signature(&self) -> Signature {
        let of = |width: usize| {
            if self.predictors() > 1 { format!("f64[fits, {width}, n]") } else { "f64[fits, n]".into() }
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
            let mut tasks = Vec::from_iter((0..n.div_ceil(GRAIN)).map(|_| Columns::default()));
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
        let source =
            response::compiled(&self.family, source("row-terms", include_str!("kernel.cu")), shapes)?;
        let launch = source.launch("row_terms", [n.div_ceil(THREADS), 1, fits], THREADS);
        let data = DATA.map(|port| if shapes.has(port) { Arg::from(port) } else { NULL });
        let launch = launch.args(data).args(["weights", "shape", "eta", "active"]).args(RESULTS);
        let kernels = launch.args([n, self.weighting as usize]).into();
        Some(response::checked(kernels, &self.family, Scan::Always, shapes, gpu))
    }
}
