//! A Cox model's baseline hazard, and the survival that it predicts.

use std::borrow::Cow;

use faer::{Col, ColRef, MatRef};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Estimates;
use crate::{
    Outputs, Result,
    design::Design,
    inference::survival::{Drift, RiskSums, marks},
    model::{RiskSets, Term},
    util::rounding,
};

/// An exported curve has from this many steps to two and a half times as many, if it has the events for them.
const ROUND_TIMES: f64 = 100.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub strata: Term,
    /// The curves are those of a row with this η, in the centred columns.
    shift: f64,
    curves: Vec<Curve>,
    pub drifts: Vec<Drift>,
}

/// One stratum's sums up to each of its event times.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Curve {
    times: Vec<f64>,
    /// The cumulative hazard, and its variance if β were known.
    hazards: Vec<f64>,
    variances: Vec<f64>,
    /// In an export, the standard deviation that the frailties, which it leaves out, add to each hazard.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spreads: Vec<f64>,
    /// At some values of the cumulative hazard, the sum of each step of it times its risk set's mean covariates.
    means: Vec<(f64, Vec<f64>)>,
    /// The last time at which anyone was at risk.
    end: f64,
    /// Whether it rises along a line to each of its times, which are then no events' own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_continuous: bool,
}

/// A cumulative hazard, and the parts of its error.
struct Hazard {
    value: f64,
    /// The part that adds up over time.
    variance: f64,
    /// As in [`Curve::spreads`]. It moves all times together.
    spread: f64,
    /// The sum of each of its steps times its risk set's mean covariates.
    sums: Col<f64>,
}

/// Restates a hazard's sums in the coefficients that an export keeps, with the standard deviation that those do not explain.
pub(super) type Restate<'a> = &'a dyn Fn(Col<f64>) -> (Vec<f64>, f64);

/// Some rows of a design in its centred columns, with their η and its variance.
pub(crate) struct Centred<'a> {
    pub design: &'a Design,
    pub map: MatRef<'a, f64>,
    pub estimates: &'a Estimates,
    pub eta: Cow<'a, [f64]>,
    pub variance: Cow<'a, [f64]>,
}

impl<'a> Centred<'a> {
    /// From the outputs of `fitted.toml`.
    pub fn new(
        design: &'a Design,
        map: MatRef<'a, f64>,
        estimates: &'a Estimates,
        outputs: &'a Outputs,
    ) -> Result<Self> {
        Ok(Self {
            design,
            map,
            estimates,
            eta: outputs.slice("eta")?.into(),
            variance: outputs.slice("variance")?.into(),
        })
    }

    /// Gives a row's variance of (x − point)ᵀβ.
    fn variance_about(&self, point: ColRef<f64>) -> impl Fn(usize) -> f64 + Sync + use<'_, 'a> {
        let pull = self.estimates.covariance() * point;
        let (constant, local) = (point.transpose() * &pull, self.map * pull);
        move |row| {
            let mut variance = self.variance[row] + constant;
            self.design.each_in_row(row, |column, value| variance -= 2.0 * value * local[column]);
            variance.max(0.0)
        }
    }

    /// η and its variance before the centring, which a model with no intercept cannot take up.
    pub fn uncentred(&self, centres: &[(usize, f64)]) -> [Vec<f64>; 2] {
        let mut origin = Col::zeros(self.map.ncols());
        centres.iter().for_each(|&(j, centre)| origin[j] = -centre);
        let shift = origin.transpose() * ColRef::from_slice(&self.estimates.coefficients);
        let variances = (0..self.eta.len()).into_par_iter().map(self.variance_about(origin.as_ref()));
        [self.eta.iter().map(|eta| eta - shift).collect(), variances.collect()]
    }
}

impl Hazard {
    /// Its variance if β were known, less that of the part by an earlier time.
    fn variance_since(&self, earlier: &Self) -> f64 {
        self.variance - earlier.variance + (self.spread - earlier.spread).powi(2)
    }
}

impl Curve {
    /// The cumulative hazard at a time. Its sums are a line between those that are kept.
    fn at(&self, time: f64, coefficients: usize) -> Hazard {
        let last = self.times.partition_point(|&event| event <= time + 1e-12 * time.abs()).checked_sub(1);
        let Some(last) = last else {
            return Hazard { value: 0.0, variance: 0.0, spread: 0.0, sums: Col::zeros(coefficients) };
        };
        let (next, share) = match self.times.get(last + 1).filter(|_| self.is_continuous) {
            Some(next) => (last + 1, (time - self.times[last]) / (next - self.times[last])),
            None => (last, 0.0),
        };
        let [hazard, variance, spread] = [&self.hazards, &self.variances, &self.spreads]
            .map(|sums| sums.get(last).map_or(0.0, |before| before + share * (sums[next] - before)));
        let next = self.means.partition_point(|mean| mean.0 < hazard).min(self.means.len() - 1);
        let (before, (end, above)) = (next.checked_sub(1).map(|place| &self.means[place]), &self.means[next]);
        let start = before.map_or(0.0, |mean| mean.0);
        let share = (hazard - start) / (end - start);
        let sums = Col::from_fn(coefficients, |j| {
            share * above[j] + before.map_or(0.0, |mean| (1.0 - share) * mean.1[j])
        });
        Hazard { value: hazard, variance, spread, sums }
    }

    /// The same at round times, with at least so many events between two.
    fn rounded(&self, min_events: f64, coefficients: usize, restate: Restate) -> Self {
        let mut curve = Self { end: f64::MIN, is_continuous: true, ..Self::default() };
        let Some(&first) = self.times.first().filter(|&&first| first < self.end) else { return curve };
        let step = rounding::step_below((self.end - first) / ROUND_TIMES);
        let start = (first / step).ceil() - 1.0;
        for time in (0..)
            .map(|i| rounding::multiple(start + f64::from(i), step))
            .take_while(|&time| time <= self.end)
            .take(1000)
        {
            let Hazard { value: hazard, variance, spread, sums } = self.at(time, coefficients);
            // A step's square over its variance is its number of events, if those weigh the same.
            let is_ample = |(before, spread): (&f64, &f64)| {
                (hazard - before).powi(2) > (min_events - 1e-6) * (variance - spread)
            };
            if curve.hazards.last().zip(curve.variances.last()).is_none_or(is_ample) {
                curve.times.push(time);
                curve.hazards.push(hazard);
                curve.variances.push(variance);
                let (sums, unexplained) = restate(sums);
                curve.spreads.push(spread.hypot(unexplained));
                curve.means.extend((hazard > 0.0).then_some((hazard, sums)));
                curve.end = time;
            }
        }
        if curve.means.is_empty() { Self { end: f64::MIN, ..Self::default() } } else { curve }
    }
}

impl Baseline {
    /// `map` takes the model's coefficients to the design's columns.
    pub fn new(risk_sets: &RiskSets, sums: &RiskSums, map: MatRef<f64>, drifts: Vec<Drift>) -> Self {
        let mut curves = Vec::from_iter(risk_sets.ends.iter().map(|&end| Curve { end, ..Curve::default() }));
        let running = sums.running * map;
        let mut marks = marks(&risk_sets.slots).into_iter().zip(running.row_iter()).peekable();
        for (place, slot) in risk_sets.slots.iter().enumerate() {
            let curve = &mut curves[slot.stratum as usize];
            curve.times.extend((slot.terms > 0).then_some(slot.time));
            for (totals, steps) in
                [(&mut curve.hazards, sums.hazards), (&mut curve.variances, sums.variances)]
            {
                totals.resize(curve.times.len(), totals.last().copied().unwrap_or(0.0));
                totals[curve.times.len() - 1] += steps[place];
            }
            if let Some((_, mean)) = marks.next_if(|mark| mark.0 == place) {
                curve.means.push((curve.hazards[curve.times.len() - 1], mean.iter().copied().collect()));
            }
        }
        Self { strata: risk_sets.strata.clone(), shift: sums.shift, curves, drifts }
    }

    /// One that holds no row's time, or `None` if a stratum has too few events for that.
    pub(super) fn rounded(&self, min_events: usize, coefficients: usize, restate: Restate) -> Option<Self> {
        let curves = Vec::from_iter(
            self.curves.iter().map(|curve| curve.rounded(min_events as f64, coefficients, restate)),
        );
        // That η is one row's own.
        let shift = self.shift.round();
        let factor = (shift - self.shift).exp();
        let moved = |mut curve: Curve| {
            let means = curve.means.iter_mut().flat_map(|(hazard, sums)| sums.iter_mut().chain([hazard]));
            curve
                .hazards
                .iter_mut()
                .chain(&mut curve.spreads)
                .chain(means)
                .for_each(|value| *value *= factor);
            curve.variances.iter_mut().for_each(|value| *value *= factor * factor);
            curve
        };
        let is_ample = curves.iter().all(|curve| !curve.times.is_empty());
        is_ample.then(|| Self {
            strata: self.strata.clone(),
            shift,
            curves: curves.into_iter().map(moved).collect(),
            drifts: Vec::new(),
        })
    }

    /// By a time that has had events, and that someone was followed to: the logarithm of a stratum's cumulative hazard at an η of 0, its
    /// standard error if β were known, and the mean covariates that it moves with.
    pub fn log_hazard(&self, stratum: usize, time: f64, coefficients: usize) -> Option<(f64, f64, Col<f64>)> {
        let Hazard { value, variance, spread, sums } =
            self.curves.get(stratum).filter(|curve| time <= curve.end)?.at(time, coefficients);
        (value > 0.0).then(|| (value.ln() - self.shift, variance.sqrt().hypot(spread) / value, sums / value))
    }

    /// The events that a row is expected to have between two times. Its η is that of the centred columns.
    pub fn expected(&self, stratum: u32, [entry, exit]: [f64; 2], eta: f64) -> f64 {
        let between = |curve: &Curve| curve.at(exit, 0).value - curve.at(entry, 0).value;
        self.curves.get(stratum as usize).map_or(f64::NAN, between) * (eta - self.shift).exp()
    }

    /// Whether it suits a model with this many coefficients. One from a file may not.
    pub fn is_sound(&self, coefficients: usize) -> bool {
        let is_sound = |curve: &Curve| {
            [curve.hazards.len(), curve.variances.len()] == [curve.times.len(); 2]
                && [0, curve.times.len()].contains(&curve.spreads.len())
                && curve.means.is_empty() == curve.times.is_empty()
                && curve.means.iter().all(|mean| mean.1.len() == coefficients)
        };
        self.strata.is_sound()
            && self.strata.cells.len() == self.curves.len()
            && self.curves.iter().all(is_sound)
    }

    /// For rows in some strata with no event by the time `from`: survival to each of some times, and the risk of an event by
    /// then, each with an interval that has some `reach` in log(−log survival). They are NaN beyond the stratum's last time.
    pub fn predict(
        &self,
        rows: &Centred,
        strata: &[u32],
        from: f64,
        times: &[f64],
        reach: f64,
    ) -> IndexMap<String, Vec<f64>> {
        let mut members = vec![Vec::new(); self.curves.len() + 1];
        (0..rows.eta.len())
            .for_each(|row| members[strata.get(row).map_or(0, |&place| place as usize)].push(row));
        let mut columns = IndexMap::new();
        for &time in times {
            // Each row's cumulative hazard, and the standard error of its logarithm.
            let mut found = vec![[f64::NAN; 2]; rows.eta.len()];
            for (curve, members) in self
                .curves
                .iter()
                .zip(&members)
                .filter(|(curve, members)| time <= curve.end && !members.is_empty())
            {
                let [start, end] = [from, time].map(|time| curve.at(time, rows.map.ncols()));
                let hazard = end.value - start.value;
                let variance = rows.variance_about(((&end.sums - &start.sums) / hazard).as_ref());
                let of_row = |&row: &usize| match hazard > 0.0 {
                    true => [
                        (hazard.ln() + rows.eta[row] - self.shift).exp(),
                        (end.variance_since(&start) / hazard / hazard + variance(row)).sqrt(),
                    ],
                    false => [0.0; 2],
                };
                let values: Vec<_> = members.par_iter().map(of_row).collect();
                members.iter().zip(values).for_each(|(&row, value)| found[row] = value);
            }
            type OfHazard = fn(f64) -> f64;
            let kinds: [(_, OfHazard, _); 2] = [
                ("survival", |hazard| (-hazard).exp(), -reach),
                ("risk", |hazard| -(-hazard).exp_m1(), reach),
            ];
            for (kind, of, reach) in kinds {
                let moved =
                    |by: f64| Vec::from_iter(found.iter().map(|[hazard, se]| of(hazard * (by * se).exp())));
                let errors = found.iter().map(|[hazard, se]| (-hazard).exp() * hazard * se).collect();
                let parts =
                    [("", moved(0.0)), ("_se", errors), ("_low", moved(-reach)), ("_high", moved(reach))];
                columns.extend(parts.map(|(part, values)| (format!("{kind}:{time}{part}"), values)));
            }
        }
        columns
    }
}
