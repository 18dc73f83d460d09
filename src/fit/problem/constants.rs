//! The null model of a family that is not scalar: a constant for each predictor, and the parameters. It is where the fit starts.
//!
//! Nothing is known of their sizes, and a log density need not be concave. So Newton's method takes one unknown at a time
//! wherever it fails for all at once. It goes most of the way on a sample of the rows.

use std::ops::Range;

use faer::{Col, Mat, Side, linalg::solvers::Solve};

use crate::{
    Error, Family, Result,
    expression::RUN,
    likelihood::{ParameterDerivatives, Row, pair, pairs},
    linalg::simd::{add_scaled, leave_vectors},
    model::{Outcome, Response, Sample},
    util::parallel,
};

const SAMPLED_ROWS: usize = 4096;
const MAX_STEPS: usize = 200;

/// A fall in the deviance that is not worth another look at the rows, with a sample's and with all of them.
const ROUGH: f64 = 1e-2;
const FINE: f64 = 1e-3;

/// A step is quartered at most so many times, which brings back any that did not overflow.
const MAX_QUARTERINGS: usize = 60;

/// The weight of a Cauchy prior about each parameter's start. The rows may take a parameter to a limit that the whole
/// model would not, and a search could not come back from there.
const PRIOR: f64 = 2.0;

#[derive(Clone)]
pub struct Constants {
    /// A value for each predictor, and then each parameter on the scale that it is searched on.
    values: Vec<f64>,
    predictors: usize,
    pub deviance: f64,
    /// For each parameter, about how well one row would give it.
    pub spreads: Vec<f64>,
}

/// The deviance at a point, with minus half its gradient and half its Hessian.
struct Quadratic {
    deviance: f64,
    descent: Vec<f64>,
    /// A lower triangle.
    hessian: Vec<f64>,
}

struct Search<'a> {
    response: &'a Response,
    /// The unknowns that may move.
    free: Vec<usize>,
    /// The centre of the prior on each parameter, if there is one.
    centres: Vec<f64>,
}

impl Constants {
    /// `starting` has the parameters' first values. Every rank must call it.
    pub fn new(outcome: &Outcome, starting: &Family) -> Result<Self> {
        let mut search = Search::new(outcome);
        let response = search.response;
        let k = starting.predictors();
        let parameters = starting.description().parameters.iter().zip(starting.values());
        search.centres = parameters.map(|(parameter, value)| parameter.searched(*value)).collect();
        let stride = (response.count / SAMPLED_ROWS) | 1;
        let first = [search.first_predictors(starting, stride)?, search.centres.clone()].concat();

        let rough = search.minimise(&first, stride, ROUGH)?.map_or(first.clone(), |(values, _)| values);
        // A row outside the sample may rule out where that ended.
        let found = match search.minimise(&rough, 1, FINE)? {
            None => search.minimise(&first, 1, FINE)?,
            found => found,
        };
        let Some((values, at)) = found else { return Err(search.refusal(&first)?) };
        let spread = |j: usize| (response.count as f64 / at.hessian[pair(j, j)].abs()).sqrt();
        let spreads = (k..values.len()).map(spread).collect();
        Ok(Self { deviance: at.deviance - search.prior(&values).0, values, predictors: k, spreads })
    }

    pub fn predictors(&self) -> &[f64] {
        &self.values[..self.predictors]
    }

    /// The family at its parameters.
    pub fn family(&self, family: &Family) -> Family {
        at(family, &self.values[self.predictors..])
    }

    /// Its deviance with no prior on the parameters.
    pub fn least_deviance(&self, outcome: &Outcome) -> Result<f64> {
        Ok(Search::new(outcome).minimise(&self.values, 1, FINE)?.map_or(self.deviance, |(_, at)| at.deviance))
    }
}

fn at(family: &Family, searched: &[f64]) -> Family {
    let parameters = family.description().parameters.iter().zip(searched);
    family.at(&Vec::from_iter(parameters.map(|(parameter, searched)| parameter.value(*searched))))
}

impl<'a> Search<'a> {
    fn new(outcome: &'a Outcome) -> Self {
        let response = outcome.response();
        let family = &response.family;
        let [k, parameters] = [family.predictors(), family.description().parameters.len()];
        let intercepts = (0..family.description().formulas())
            .filter(|&a| outcome.terms().predictors[a].intercept.is_some());
        let free = intercepts.chain((k..k + parameters).filter(|_| family.has_free_parameters())).collect();
        Self { response, free, centres: Vec::new() }
    }

    /// A sum over every so many rows of all ranks.
    fn sum(&self, stride: usize, width: usize, of: impl Fn(&Sample) -> Vec<f64> + Sync) -> Result<Vec<f64>> {
        let run = |places: Range<usize>| {
            leave_vectors();
            if places.is_empty() {
                vec![0.0; width]
            } else {
                of(&self.response.sample(places.map(|place| place * stride)))
            }
        };
        let add = |mut sums: Vec<f64>, more: Vec<f64>| {
            add_scaled(&mut sums, 1.0, &more);
            sums
        };
        let sums = parallel::reduce(0..self.response.y.len().div_ceil(stride), 2 * RUN, &run, &add);
        self.response.ranks().sums("the null model", sums)
    }

    /// The mean of the rows' own starts, less their offsets. A predictor that cannot be a constant is 0.
    fn first_predictors(&self, family: &Family, stride: usize) -> Result<Vec<f64>> {
        let k = family.predictors();
        let sums = self.sum(stride, 2 * k, |sample| {
            let mut sums = vec![0.0; 2 * k];
            let mut start = vec![0.0; k];
            let add = |i: usize, row: Row| {
                family.likelihood().start(row, &mut start);
                for a in (0..k).filter(|&a| start[a].is_finite()) {
                    add_scaled(&mut sums[2 * a..][..2], 1.0, &[start[a] - sample.offsets[a][i], 1.0]);
                }
            };
            sample.at(|_, _| 0.0, family.values(), |rows| rows.each(add));
            sums
        })?;
        Ok((0..k)
            .map(|a| if self.free.contains(&a) { sums[2 * a] / sums[2 * a + 1].max(1.0) } else { 0.0 })
            .collect())
    }

    /// A column for each number of a [`Quadratic`], before the prior weights.
    fn columns(&self, sample: &Sample, values: &[f64]) -> Vec<f64> {
        let family = &self.response.family;
        let [k, size, count] = [family.predictors(), values.len(), sample.rows.len()];
        let family = at(family, &values[k..]);
        let mut own = vec![0.0; (1 + k + 2 * pairs(k)) * count];
        let mut others = vec![0.0; ParameterDerivatives::width(k, size - k) * count];
        sample.at(
            |a, _| values[a],
            family.values(),
            |rows| {
                family.likelihood().derivatives_by_column(rows, &mut own);
                if self.response.family.has_free_parameters() {
                    family.likelihood().parameter_derivatives_by_column(rows, &mut others);
                }
            },
        );
        let by = ParameterDerivatives::within(&mut others, k, size - k, count);
        let mut columns = own[..(1 + k) * count].to_vec();
        columns.extend(by.deviance.iter().map(|slope| -0.5 * slope));
        columns.extend(&own[(1 + k) * count..][..pairs(k) * count]);
        for j in 0..size - k {
            columns.extend(by.score[j * k * count..][..k * count].iter().map(|slope| -slope));
            columns
                .extend(by.curvature[pairs(j) * count..pairs(j + 1) * count].iter().map(|bend| 0.5 * bend));
        }
        columns
    }

    /// The prior's part of the deviance, and of each parameter's descent and curvature.
    fn prior(&self, values: &[f64]) -> (f64, Vec<[f64; 2]>) {
        let gaps = || {
            values[values.len() - self.centres.len()..]
                .iter()
                .zip(&self.centres)
                .map(|(value, centre)| value - centre)
        };
        let parts = gaps().map(|gap| [-gap, 1.0].map(|part| PRIOR * part / (1.0 + gap * gap)));
        (gaps().map(|gap| PRIOR * (gap * gap).ln_1p()).sum(), parts.collect())
    }

    /// `None` unless all of it is finite.
    fn expand(&self, values: &[f64], stride: usize) -> Result<Option<Quadratic>> {
        let size = values.len();
        let weighted = |sample: &Sample| {
            let sum =
                |column: &[f64]| column.iter().zip(&sample.priors).map(|(term, prior)| term * prior).sum();
            self.columns(sample, values).chunks(sample.rows.len()).map(sum).collect()
        };
        let mut sums = self.sum(stride, 1 + size + pairs(size), weighted)?;
        let (deviance, parts) = self.prior(values);
        for (j, [descent, curvature]) in (size - parts.len()..).zip(parts) {
            sums[1 + j] += descent;
            sums[1 + size + pair(j, j)] += curvature;
        }
        let is_finite = sums.iter().all(|sum| sum.is_finite());
        Ok(is_finite.then(|| Quadratic {
            deviance: sums[0] + deviance,
            hessian: sums.split_off(1 + size),
            descent: sums.split_off(1),
        }))
    }

    /// The minimum, or `None` if the start is not finite.
    fn minimise(
        &self,
        start: &[f64],
        stride: usize,
        tolerance: f64,
    ) -> Result<Option<(Vec<f64>, Quadratic)>> {
        let Some(at) = self.expand(start, stride)? else { return Ok(None) };
        let mut best = (start.to_vec(), at);
        for _ in 0..MAX_STEPS {
            let before = best.1.deviance;
            let step = best.1.newton(&self.free);
            let fall = step.iter().flatten().map(|&(j, length)| length * best.1.descent[j]).sum::<f64>();
            // One more look at many rows would only confirm a short step, whose error is of the third order.
            if step.is_some()
                && (fall < tolerance || fall.powi(3) < tolerance.powi(2) * self.information(stride))
            {
                step.into_iter().flatten().for_each(|(j, length)| best.0[j] += length);
                best.1.deviance -= fall;
                break;
            }
            if !step.map_or(Ok(false), |step| self.descend(&mut best, &step, stride, 2))? {
                for &j in &self.free {
                    let descent = best.1.descent[j];
                    let length = descent / best.1.hessian[pair(j, j)].abs().max(1e-30 * descent.abs());
                    if length * descent > 0.1 * tolerance {
                        self.descend(&mut best, &[(j, length)], stride, MAX_QUARTERINGS)?;
                    }
                }
            }
            if before - best.1.deviance < tolerance {
                break;
            }
        }
        Ok(Some(best))
    }

    /// About the number of rows that the deviance's curvature rests on.
    fn information(&self, stride: usize) -> f64 {
        self.response.events.min(self.response.count as f64) / stride as f64
    }

    /// Moves along a step, or a part of it, if that lowers the deviance.
    fn descend(
        &self,
        best: &mut (Vec<f64>, Quadratic),
        step: &[(usize, f64)],
        stride: usize,
        tries: usize,
    ) -> Result<bool> {
        for share in std::iter::successors(Some(1.0), |share| Some(0.25 * share)).take(tries) {
            let mut values = best.0.clone();
            step.iter().for_each(|&(j, length)| values[j] += share * length);
            if let Some(at) = self.expand(&values, stride)?.filter(|at| at.deviance < best.1.deviance) {
                *best = (values, at);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The error that names the first row that is not finite at the start.
    fn refusal(&self, start: &[f64]) -> Result<Error> {
        let response = self.response;
        let in_run = |first: usize| {
            let sample = response.sample(first..response.y.len().min(first + RUN));
            let columns = self.columns(&sample, start);
            let count = sample.rows.len();
            let row =
                (0..count).find(|&i| columns[i..].iter().step_by(count).any(|value| !value.is_finite()))?;
            Some((response.place(first + row), !columns[row].is_finite()))
        };
        let found =
            response.ranks().first("the start", (0..response.y.len()).step_by(RUN).find_map(in_run))?;
        let (place, is_value) = found.unwrap_or(("the sum of the rows".into(), true));
        let links = &response.family.description().links;
        let values =
            Vec::from_iter(links.iter().zip(start).map(|(name, value)| format!("{name} = {value:.4}")));
        let what = if is_value { "log density" } else { "derivative" };
        let problem = format!(
            "has a {what} that is not finite in {place}, where the fit starts at {}: mend that row, or give the likelihood a `start`",
            values.join(" and ")
        );
        Ok(Error::input(response.family.name(), problem))
    }
}

impl Quadratic {
    /// Newton's step in some unknowns, if the deviance is convex in those.
    fn newton(&self, free: &[usize]) -> Option<Vec<(usize, f64)>> {
        let hessian = Mat::from_fn(free.len(), free.len(), |i, j| self.hessian[pair(free[i], free[j])]);
        let step = hessian.llt(Side::Lower).ok()?.solve(Col::from_fn(free.len(), |i| self.descent[free[i]]));
        Some(free.iter().copied().zip(step.iter().copied()).collect())
    }
}
