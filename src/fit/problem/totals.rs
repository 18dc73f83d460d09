//! What the host sums from the response alone, while the device makes the first pass.

use std::ops::Range;

use super::constants::Constants;
use crate::{
    Family, Result,
    likelihood::{Observations, Saturated, Terms, Weighting},
    linalg::simd::leave_vectors,
    model::{Outcome, Response},
    util::parallel,
};

pub struct Totals {
    pub saturated: Saturated,
    /// The null model, with any free parameters at their starting values.
    pub null: NullModel,
    /// The family at those values.
    pub starting: Family,
    /// All of the null model, for a family that is not scalar.
    pub constants: Option<Constants>,
    /// What a saved model is compared with another by. A trait has none.
    pub digests: Option<[String; 2]>,
}

/// The fit with only an intercept and the offset.
#[derive(Clone, Copy)]
pub struct NullModel {
    pub intercept: f64,
    pub deviance: f64,
    /// The sum of its rows' weights. For a rare binary or counted response it is about the number of events.
    pub weight: f64,
}

impl Totals {
    /// A family that is not scalar starts its parameters from the null model's, which are searched for from `starting`.
    pub fn new(outcome: &Outcome, starting: &Family) -> Result<Self> {
        let is_counted = starting.is_scalar() && counts(outcome.response()).is_some();
        let outcome = &if is_counted { outcome.clone() } else { outcome.unpacked() };
        let response = outcome.response();
        let is_saved = outcome.cohort().is_none() && outcome.terms().recipe.is_some();
        let digests = is_saved.then(|| digests(response)).transpose()?;
        if let Some(risk_sets) = &response.risk_sets {
            // The first pass is at the null model, and gives its deviance.
            let weight = risk_sets.slots.iter().map(|slot| slot.mass).sum();
            let null = NullModel { intercept: 0.0, deviance: f64::NAN, weight };
            return Ok(Self {
                saturated: Saturated::default(),
                null,
                starting: starting.clone(),
                constants: None,
                digests,
            });
        } else if !starting.is_scalar() {
            let constants = Constants::new(outcome, starting)?;
            let total =
                response.weights.as_ref().map_or(response.y.len() as f64, |weights| weights.iter().sum());
            let weight = response.ranks().sum("the weights", total)?.min(response.events.max(1.0));
            return Ok(Self {
                saturated: Saturated::default(),
                null: NullModel {
                    intercept: constants.predictors()[0],
                    deviance: constants.deviance,
                    weight,
                },
                starting: constants.family(starting),
                constants: Some(constants),
                digests,
            });
        }
        let null = NullModel::new(response, starting)?;
        Ok(Self {
            null,
            starting: starting.clone(),
            constants: None,
            digests,
            saturated: saturated(response)?,
        })
    }

    /// The null deviance at the parameters that a fit ended with or, for a family that is not scalar, at its own.
    pub fn null_deviance(&self, outcome: &Outcome, family: &Family) -> Result<f64> {
        if !outcome.response().family.has_free_parameters() {
            return Ok(self.null.deviance);
        } else if let Some(constants) = &self.constants {
            return constants.least_deviance(&outcome.unpacked());
        }
        NullModel::new(outcome.unpacked().response(), family).map(|null| null.deviance)
    }
}

impl NullModel {
    fn new(response: &Response, family: &Family) -> Result<Self> {
        let is_plain = counts(response).is_some();
        let [zeros, ones] = response.outcomes;
        let [y, weight, offset] = match is_plain {
            true => [ones, zeros + ones, 0.0],
            false => sum(response, &|row| {
                let prior = response.prior(row);
                [prior * response.y[row], prior, prior * response.offset(row)]
            })?,
        };
        // One row of means has the same intercept if there is no offset, so then one pass is enough.
        let of_means = |eta| Ok(family.terms(Weighting::Observed, y / weight, 1.0, eta));
        let start = Self::minimise(family.start(y / weight, 1.0), of_means)?.intercept - offset / weight;
        Self::minimise(start, |eta| {
            // Most rows of most traits are one of these.
            let common = [0.0, 1.0].map(|y| family.terms(Weighting::Observed, y, 1.0, eta));
            if is_plain {
                let [zero, one] = common;
                return Ok(Terms {
                    deviance: zeros * zero.deviance + ones * one.deviance,
                    score: zeros * zero.score + ones * one.score,
                    weight: zeros * zero.weight + ones * one.weight,
                });
            }
            let [deviance, score, weight] = sum(response, &|row| {
                let y = response.y[row];
                let prior = response.prior(row);
                let offset = response.offset(row);
                let terms = match (y == 0.0) | (y == 1.0) && (prior, offset) == (1.0, 0.0) {
                    true => common[usize::from(y == 1.0)],
                    false => family.terms(Weighting::Observed, y, prior, eta + offset),
                };
                [terms.deviance, terms.score, terms.weight]
            })?;
            Ok(Terms { deviance, score, weight })
        })
    }

    /// Newton's method with step halving in the intercept.
    fn minimise(mut at: f64, terms: impl Fn(f64) -> Result<Terms>) -> Result<Self> {
        let mut step = 0.0;
        let mut best = Self { intercept: at, deviance: f64::INFINITY, weight: 0.0 };
        for _ in 0..100 {
            let Terms { deviance, score, weight } = terms(at + step)?;
            if deviance <= best.deviance {
                at += step;
                // Where the deviance is not convex, the step must still go downhill.
                step = score / weight.abs();
                best = Self { intercept: at, deviance, weight: weight.abs() };
                if score * step <= 1e-8 * deviance {
                    return Ok(Self { intercept: at + step, deviance: deviance - score * step, ..best });
                }
            } else {
                step *= 0.5;
            }
        }
        Ok(best)
    }
}

/// The zeros and the ones of all ranks, for a plain binary response. Those stand for its rows.
fn counts(response: &Response) -> Option<[f64; 2]> {
    (response.is_binary && response.weights.is_none() && !response.has_offset()).then_some(response.outcomes)
}

fn saturated(response: &Response) -> Result<Saturated> {
    let (likelihood, rows) = (response.family.likelihood(), response.observations());
    let Some([zeros, ones]) = counts(response) else {
        return response.ranks().reduce(
            "the saturated likelihood",
            likelihood.saturated(rows),
            Saturated::merge,
        );
    };
    let of_all = |y: f64, count: f64| likelihood.saturated(Observations { y: &[y], ..rows }).times(count);
    Ok(of_all(0.0, zeros).merge(of_all(1.0, ones)))
}

/// Three sums over the rows of all ranks.
fn sum(response: &Response, terms: &(dyn Fn(usize) -> [f64; 3] + Sync)) -> Result<[f64; 3]> {
    let add = |sums: [f64; 3], terms: [f64; 3]| std::array::from_fn(|i| sums[i] + terms[i]);
    let block = |rows: Range<usize>| {
        leave_vectors();
        rows.map(terms).fold([0.0; 3], add)
    };
    let sums = parallel::reduce(0..response.y.len(), parallel::GRAIN, &block, &add);
    response.ranks().reduce("the null deviance", sums, add)
}

/// Of the rows' numbers, and of those with their data. They are sums, so neither an order nor a split among ranks changes them.
fn digests(response: &Response) -> Result<[String; 2]> {
    // SplitMix64's finaliser. A saved digest must outlast any release of a hashing crate.
    let mix = |state: u64, word: u64| {
        let x = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    };
    let of_row = |row: usize| {
        let number = mix(0, response.number(row) as u64);
        let span = response.risk_sets.iter().map(|risk_sets| risk_sets.spans[row].len() as u64);
        // Rescaled weights differ in their last bits with the order of their sums.
        let data = [response.y[row].to_bits(), (response.prior(row) as f32).to_bits().into()];
        [number, data.into_iter().chain(span).fold(number, mix)]
    };
    let add = |a: [u64; 2], b: [u64; 2]| [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])];
    let own = parallel::reduce(
        0..response.y.len(),
        parallel::GRAIN,
        &|rows| rows.map(of_row).fold([0; 2], add),
        &add,
    );
    Ok(response.ranks().reduce("the rows' digests", own, add)?.map(|digest| format!("{digest:016x}")))
}
