//! What a likelihood makes of a run of one fit's rows on the CPU, with their prior weights. `family.cuh` is its twin.
//!
//! Results are columns that lie one after another, each as long as the run.

use std::{borrow::Cow, ops::Range};

use smallvec::SmallVec;

use crate::{
    Family,
    graph::CpuCall,
    likelihood::{Columns, ParameterDerivatives, Request, Rows, Weighting, pairs},
    ops::support::{Predictors, of},
};

/// One fit's response.
pub struct Response<'a> {
    /// The family at this fit's parameters.
    pub family: Cow<'a, Family>,
    /// Each column of the data.
    pub y: &'a [f64],
    priors: Option<&'a [f64]>,
    n: usize,
}

/// The terms of a pass.
pub struct Terms<'a> {
    pub deviances: &'a [f64],
    pub scores: &'a [f64],
    pub weights: &'a [f64],
}

impl<'a> Response<'a> {
    /// A `shape` takes the place of the family's own parameters.
    pub fn new(family: &Family, call: &CpuCall<'a>, fit: usize) -> Self {
        let [n] = call.dims(["n"]);
        let count = family.description().parameters.len();
        let shapes = call.optional("shape").filter(|_| count > 0);
        Self {
            family: Cow::Owned(
                shapes.map_or_else(|| family.clone(), |shapes| family.at(of(shapes, fit, count))),
            ),
            y: of(call.read("y"), fit, family.description().data.len() * n),
            priors: call.optional("weights").map(|weights| of(weights, fit, n)),
            n,
        }
    }

    /// The same family, with other rows.
    pub fn with_rows<'b>(&'b self, y: &'b [f64], priors: &'b [f64]) -> Response<'b> {
        Response {
            family: Cow::Borrowed(&self.family),
            y,
            priors: self.priors.and(Some(priors)),
            n: priors.len(),
        }
    }

    pub fn prior(&self, row: usize) -> f64 {
        self.priors.map_or(1.0, |priors| priors[row])
    }

    /// The columns of room that [`terms`](Self::terms) needs, which will do for [`slopes`](Self::slopes).
    pub fn room(&self) -> usize {
        Self::room_for(&self.family)
    }

    pub fn room_for(family: &Family) -> usize {
        1 + family.predictors() + 2 * pairs(family.predictors())
    }

    pub fn terms<'r>(
        &self,
        weighting: Weighting,
        rows: Range<usize>,
        eta: &[&[f64]],
        wants_deviances: bool,
        room: &'r mut [f64],
    ) -> Terms<'r> {
        let count = rows.len();
        let predictors = Predictors(eta.len());
        let room = &mut room[..self.room() * count];
        if !self.family.is_scalar() {
            self.with_columns(rows.clone(), eta, |columns| {
                self.family.likelihood().derivatives_by_column(columns, room)
            });
            self.weigh(rows.clone(), room);
        }
        let (deviances, rest) = room.split_at_mut(count);
        let (scores, rest) = rest.split_at_mut(predictors.0 * count);
        let (weights, expected) = rest.split_at_mut(predictors.pairs() * count);
        if self.family.is_scalar() {
            let request = match wants_deviances {
                true => Request::Pass { weighting, deviances, scores, weights },
                false => Request::Weights { weighting, scores, weights },
            };
            self.family.evaluate(self.scalar_rows(rows, eta[0]), request);
            return Terms { deviances, scores, weights };
        }
        rows.zip(&mut *deviances)
            .filter(|(row, _)| self.prior(*row) < 0.0)
            .for_each(|(_, deviance)| *deviance = f64::NAN);
        for ((a, b), column) in
            predictors.each_pair().zip(expected.chunks_mut(count)).filter(|_| weighting == Weighting::Start)
        {
            column.iter_mut().for_each(|weight| *weight = if a == b { weight.abs() } else { 0.0 });
        }
        Terms {
            deviances,
            scores,
            weights: if weighting == Weighting::Observed { weights } else { expected },
        }
    }

    /// Σ h ∂w/∂η for each predictor. `leverages` has the columns of h for all the fit's rows, and is otherwise 1.
    pub fn slopes(&self, rows: Range<usize>, eta: &[&[f64]], leverages: Option<&[f64]>, room: &mut [f64]) {
        let slopes = &mut room[..eta.len() * rows.len()];
        if self.family.is_scalar() {
            self.family.evaluate(self.scalar_rows(rows.clone(), eta[0]), Request::Slopes(slopes));
            let Some(leverages) = leverages else { return };
            let weighted = slopes.iter_mut().zip(rows).filter(|(_, row)| self.prior(*row) != 0.0);
            return weighted.for_each(|(slope, row)| *slope *= leverages[row]);
        }
        let ones = vec![1.0; if leverages.is_some() { 0 } else { rows.len() }];
        let column = |pair: usize| leverages.map_or(&ones[..], |all| &all[pair * self.n..][rows.clone()]);
        let leverages = Vec::from_iter((0..pairs(eta.len())).map(column));
        self.with_columns(rows.clone(), eta, |columns| {
            self.family.likelihood().summed_slopes(columns, &leverages, slopes)
        });
        self.weigh(rows, slopes);
    }

    pub fn parameter_derivatives<'r>(
        &self,
        rows: Range<usize>,
        eta: &[&[f64]],
        room: &'r mut [f64],
    ) -> ParameterDerivatives<'r> {
        let [k, parameters, count] = [eta.len(), self.family.values().len(), rows.len()];
        let room = &mut room[..ParameterDerivatives::width(k, parameters) * count];
        self.with_columns(rows.clone(), eta, |columns| {
            self.family.likelihood().parameter_derivatives_by_column(columns, room)
        });
        self.weigh(rows, room);
        ParameterDerivatives::within(room, k, parameters, count)
    }

    fn scalar_rows<'b>(&'b self, rows: Range<usize>, eta: &'b [f64]) -> Rows<'b> {
        Rows { y: &self.y[rows.clone()], priors: self.priors.map(|priors| &priors[rows]), eta }
    }

    fn with_columns(&self, rows: Range<usize>, eta: &[&[f64]], work: impl FnOnce(Columns)) {
        let y = SmallVec::<[_; 4]>::from_iter(self.y.chunks(self.n).map(|column| &column[rows.clone()]));
        work(Columns {
            y: &y,
            priors: self.priors.map(|priors| &priors[rows]),
            eta,
            parameters: self.family.values(),
        });
    }

    /// A prior weight of zero drops a row, whatever its values.
    fn weigh(&self, rows: Range<usize>, columns: &mut [f64]) {
        let Some(priors) = self.priors else { return };
        for column in columns.chunks_mut(rows.len()) {
            for (value, &prior) in column.iter_mut().zip(&priors[rows.clone()]) {
                *value = if prior == 0.0 { 0.0 } else { prior * *value };
            }
        }
    }
}
