//! Chooses the terms whose Wald tests cannot be trusted, at a cost that does not grow with the rows.
//!
//! Taking a term out moves each row's η by some f, which Wald's statistic prices at Σ w f². The next terms of the
//! deviance's Taylor series, summed over a sample of the rows, say how wrong that is. If the sample accounts for little
//! of Σ w f², the evidence lies in rows too few to be sampled, and that is no better.

use std::ops::Range;

use faer::{Col, ColRef, Mat, MatRef, Side, linalg::solvers::Solve};
use rayon::prelude::*;

use super::{NullDistribution, Refit, testable};
use crate::{
    Family, Result,
    inference::{
        Tests,
        posterior::{Mode, Posterior},
    },
    likelihood::{MIN_WEIGHT, pair, pairs},
    linalg::{
        products::select,
        simd::{add_scaled, leave_vectors},
    },
    model::{RiskSets, Runs, Sample, Terms},
    util::parallel,
};

/// A term whose p-value is above these does not matter enough to be tested again.
const SMALL_COEFFICIENT: f64 = 0.1;
const SMALL_SMOOTH: f64 = 0.02;

/// The sampled rows that make a task.
const GRAIN: usize = 150;

/// The part of Σ w f² that the sample must account for.
const MIN_SHARE: f64 = 0.4;

/// A test is trusted if its p-value is within this factor, or if its evidence is worth this many events.
const TOLERATED: f64 = 1.5;
const MANY_EVENTS: f64 = 100.0;

/// Up to this many separated terms are all tested. Of more, only those are that could have a small p-value.
const FEW_SEPARATED: usize = 2;

/// A term, and the move in β that takes it out at the least cost if the deviance is quadratic.
struct Removal {
    term: usize,
    /// Its coefficients in the model, and its working ones.
    reported: Range<usize>,
    columns: Range<usize>,
    shift: Col<f64>,
    /// The cost of the move: the rise in the penalised deviance, if that is quadratic.
    wald: f64,
    is_separated: bool,
}

/// The terms to be tested again. Every rank must call it.
///
/// A separated term's Wald test means nothing, so until then its p-value is set to 1. Of Firth's estimates, every parametric
/// term is in doubt.
pub fn doubtful(
    posterior: &Posterior,
    tests: &mut Tests,
    is_converged: bool,
    is_firth: bool,
) -> Result<Vec<Refit>> {
    let mode = &posterior.mode;
    let terms = mode.outcome.terms();
    // A log density of continuous data has no events to be few.
    if mode.family.is_quadratic() || !(mode.family.is_scalar() || mode.family.support().has_edge()) {
        return Ok(Vec::new());
    }
    let separated = mode.separation.map_or(&[][..], |separation| &separation.coefficients);
    let of_coefficients = if is_firth { f64::INFINITY } else { SMALL_COEFFICIENT };
    let mut removals = Vec::new();
    let wholes = terms.wholes().into_iter().map(|(_, columns)| columns).take(tests.wholes.len());
    for (term, columns) in testable(terms).chain(wholes).enumerate() {
        let is_separated = separated.iter().any(|j| columns.contains(j));
        let (p, small) = match term.checked_sub(terms.parametric.len()) {
            None => (Some(&mut tests.parametric[term].p), of_coefficients),
            Some(place) if let Some(whole) = place.checked_sub(terms.smooths.len()) => {
                (Some(&mut tests.wholes[whole].p), of_coefficients)
            }
            Some(_) if is_firth => continue,
            Some(place) => {
                let smooth =
                    tests.smooths.iter_mut().find(|smooth| smooth.label == terms.smooths[place].label);
                (smooth.map(|smooth| &mut smooth.p), SMALL_SMOOTH)
            }
        };
        let Some(p) = p.filter(|p| !p.is_nan()) else { continue };
        if is_separated {
            *p = 1.0;
        }
        // That the intercept is not 0 interests no one.
        if (is_separated || *p < small)
            && is_converged
            && !(term < terms.parametric.len() && terms.is_intercept(columns.start))
        {
            removals.extend(Removal::new(term, columns, is_separated, posterior));
        }
    }
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        removals.into_iter().partition(|removal| removal.is_separated || is_firth);
    let count = chosen.len();
    chosen.retain(|removal| is_firth || count <= FEW_SEPARATED || removal.could_stand_out(count, posterior));
    let mut is_trusted = trusted(posterior, &others)?.into_iter();
    others.retain(|_| is_trusted.next() == Some(false));
    Ok(chosen.into_iter().chain(others).filter_map(|removal| removal.refit(posterior)).collect())
}

/// Whether the deviance is near enough to quadratic along each removal.
fn trusted(posterior: &Posterior, removals: &[Removal]) -> Result<Vec<bool>> {
    if removals.is_empty() {
        return Ok(Vec::new());
    }
    let mode @ &Mode { outcome, family, basis, .. } = &posterior.mode;
    let response = outcome.response();
    // A column for each removal, and then β.
    let width = removals.len() + 1;
    let working = Mat::from_fn(posterior.beta.len(), width, |j, k| {
        removals.get(k).map_or(posterior.beta[j], |removal| removal.shift[j])
    });
    let Runs { stride, rows } = Runs::new(outcome.rows(), response.count);
    let ((sample, places), local) = (outcome.sample(rows), basis.local(working.as_ref()));
    let Terms { design, probe, .. } = outcome.terms();
    // By row and then by predictor, each removal's f and then η.
    let by_predictor = Mat::from_fn(family.predictors() * width, design.columns(), |i, j| {
        local[(i / width * design.columns() + j, i % width)]
    });
    let gathered = probe.gathered(&places);
    let products = |rows: Range<usize>| match gathered {
        Some(gathered) => gathered.times_range(by_predictor.as_ref(), rows),
        None => design.times_rows(by_predictor.as_ref(), &places[rows]),
    };
    let all = 0..places.len();
    let moments = || {
        if let Some(risk_sets) = &response.risk_sets {
            risk_moments(risk_sets, &sample, &products(all), width, mode.null_weight / stride as f64)
        } else if family.is_scalar() {
            let of_rows =
                |rows: Range<usize>| expected_moments(family, &sample, rows.start, &products(rows), width);
            parallel::reduce(all, GRAIN, &of_rows, &|a, b| a.iter().zip(b).map(|(a, b)| a + b).collect())
        } else {
            observed_moments(family, &sample, &products(all), width)
        }
    };
    let (moments, exact) = rayon::join(moments, || posterior.gram.transpose() * &working);
    let sums = response.ranks().sums("the sampled moments", moments)?;
    let is_trusted = |(k, (removal, sums)): (usize, (&Removal, &[f64]))| {
        let share = stride as f64 * sums[0] / (exact.col(k).transpose() * working.col(k));
        let [cubic, quartic] = [sums[1].abs() / sums[0], sums[2] / sums[0]];
        let statistic = removal.wald / posterior.scale;
        let log_error = 0.5 * statistic * (cubic / 3.0 + quartic / 12.0);
        // So many events, each moved by the same f, would give that statistic and those terms.
        let events = statistic / cubic.powi(2).max(0.5 * quartic);
        share > MIN_SHARE && (log_error < TOLERATED.ln() || events > MANY_EVENTS)
    };
    Ok(removals.iter().zip(sums.chunks(3)).enumerate().map(is_trusted).collect())
}

/// For each removal: Σ w f², Σ w′f³ and Σ |w″|f⁴, with each y at its mean, which takes the noise out of them.
/// The `products` are those of the sample's rows from the `first` on.
fn expected_moments(
    family: &Family,
    sample: &Sample,
    first: usize,
    products: &[f64],
    width: usize,
) -> Vec<f64> {
    let mut sums = vec![[0.0; 3]; width - 1];
    for (row, products) in (first..).zip(products.chunks(width)) {
        let (eta, prior) = (products[width - 1] + sample.offsets[0][row], sample.priors[row]);
        let nudge = 1e-6 * eta.abs().max(1e-6);
        let mean = family.mean(eta);
        let [at, beside] = [eta, eta + nudge].map(|eta| family.scalar(mean, prior, eta));
        let curvature = (beside.slope - at.slope) / nudge;
        for (sums, f) in sums.iter_mut().zip(products) {
            add_scaled(sums, prior * f * f, &[at.expected, at.slope * f, curvature.abs() * f * f]);
        }
    }
    sums.into_flattened()
}

/// The same for the Cox model, as if the sample were one risk set with so many `events`, in which a row counts for as long
/// as it is at risk.
fn risk_moments(
    risk_sets: &RiskSets,
    sample: &Sample,
    products: &[f64],
    width: usize,
    events: f64,
) -> Vec<f64> {
    let eta = |i: usize| products[i * width + width - 1] + sample.offsets[0][i];
    let greatest = (0..sample.rows.len()).map(eta).fold(f64::MIN, f64::max);
    let risk = |(i, &row): (usize, &usize)| {
        sample.priors[i] * risk_sets.spans[row].len() as f64 * (eta(i) - greatest).exp()
    };
    let risks = Vec::from_iter(sample.rows.iter().enumerate().map(risk));
    let total: f64 = risks.iter().sum();
    let moments = |removal: usize| {
        let moment = |centre: f64, power: i32| {
            risks
                .iter()
                .zip(products.chunks(width))
                .map(|(risk, own)| risk * (own[removal] - centre).powi(power))
                .sum::<f64>()
                / total
        };
        [2, 3, 4].map(|power| events * moment(moment(0.0, 1), power))
    };
    (0..width - 1).into_par_iter().flat_map_iter(moments).collect()
}

/// The same for any family, at the rows' own data, by differences along each removal.
fn observed_moments(family: &Family, sample: &Sample, products: &[f64], width: usize) -> Vec<f64> {
    const NUDGE: f64 = 0.01;
    let [k, count] = [family.predictors(), sample.rows.len()];
    let product = |column: usize, a: usize, i: usize| products[(i * k + a) * width + column];
    let forms = |removal: usize, along: f64| {
        let mut found = vec![0.0; (1 + k + 2 * pairs(k)) * count];
        let eta = |a: usize, i: usize| product(width - 1, a, i) + along * product(removal, a, i);
        sample.at(eta, family.values(), |rows| family.likelihood().derivatives_by_column(rows, &mut found));
        let term = |i: usize, a: usize, b: usize| {
            found[(1 + k + pair(a, b)) * count + i] * product(removal, a, i) * product(removal, b, i)
        };
        Vec::from_iter(
            (0..count).map(|i| sample.priors[i] * (0..k * k).map(|ab| term(i, ab / k, ab % k)).sum::<f64>()),
        )
    };
    let mut sums = vec![0.0; 3 * (width - 1)];
    sums.par_chunks_mut(3).enumerate().filter(|_| count > 0).for_each(|(removal, sums)| {
        leave_vectors();
        let [below, at, above] = [-NUDGE, 0.0, NUDGE].map(|along| forms(removal, along));
        for ((below, at), above) in below.into_iter().zip(at).zip(above) {
            add_scaled(
                sums,
                1.0,
                &[at, (above - below) / (2.0 * NUDGE), (above + below - 2.0 * at).abs() / (NUDGE * NUDGE)],
            );
        }
    });
    sums
}

impl Removal {
    fn new(term: usize, reported: Range<usize>, is_separated: bool, posterior: &Posterior) -> Option<Self> {
        let columns = posterior.mode.basis.working(&reported);
        let beta = ColRef::from_slice(&posterior.beta[columns.clone()]);
        let pull = solve(posterior.inverse.get(columns.clone(), columns.clone()), beta)?;
        let shift = posterior.inverse.get(.., columns.clone()) * &pull;
        Some(Self { term, reported, columns, shift, wald: beta.transpose() * pull, is_separated })
    }

    /// Whether a separated term could have a p-value that is small for one of `count`.
    ///
    /// Separated rows all have the least weight, and are all at least as deep, so Wald's statistic counts them. Rows
    /// with no events each add about twice their weight under the null model to the likelihood ratio.
    fn could_stand_out(&self, count: usize, Posterior { mode, scale, .. }: &Posterior) -> bool {
        let Some(separation) = mode.separation else { return false };
        let rows = self.wald / (MIN_WEIGHT * separation.depth.powi(2));
        let per_row = 3.0 * mode.null_weight / mode.outcome.response().count as f64 / scale;
        separation.has_cases || rows * per_row > 2.0 * (count as f64).ln()
    }

    fn refit(self, posterior: &Posterior) -> Option<Refit> {
        let mut guess = posterior.mode.beta.to_vec();
        guess.iter_mut().zip(self.shift.iter()).for_each(|(beta, shift)| *beta -= shift);
        guess[self.columns.clone()].fill(0.0);

        let basis = posterior.mode.basis;
        let groups = Vec::from_iter(
            basis
                .groups
                .iter()
                .filter(|group| basis.penalised(group).iter().any(|j| self.columns.contains(j))),
        );
        let penalised = Vec::from_iter(
            groups.iter().flat_map(|group| basis.penalised(group)).filter(|j| self.columns.contains(j)),
        );
        let variances = groups
            .iter()
            .flat_map(|group| &group.penalties)
            .filter(|&&j| posterior.mode.is_estimated[j])
            .count();
        let log_det = |matrix: MatRef<f64>| {
            let factor = select(matrix, &penalised, &penalised).llt(Side::Lower).ok()?;
            Some(2.0 * factor.L().diagonal().column_vector().iter().map(|pivot| pivot.ln()).sum::<f64>())
        };
        let (complexity, degrees_of_freedom) = match variances {
            0 if !penalised.is_empty() => (0.0, posterior.edf(self.columns.clone())),
            0 => (0.0, self.columns.len() as f64),
            _ => {
                let complexity = -log_det(posterior.inverse)? - log_det(posterior.penalty().as_ref())?;
                (complexity, (self.columns.len() - penalised.len()) as f64)
            }
        };

        // With robust errors the ratio is scaled as Wald's statistic is by the sandwich (Rao and Scott's correction).
        let mut per_deviance = posterior.scale.recip();
        if posterior.sandwich.is_some() && !self.is_separated {
            let beta = ColRef::from_slice(&posterior.beta[self.columns.clone()]);
            let covariance = posterior.unscaled_covariance().get(self.columns.clone(), self.columns.clone());
            per_deviance *= beta.transpose() * solve(covariance, beta)? / self.wald;
        }
        let null = NullDistribution {
            complexity,
            degrees_of_freedom,
            variances,
            residual_df: posterior.residual_df,
        };
        let wald = self.wald / posterior.scale;
        Some(Refit {
            term: self.term,
            columns: self.reported,
            guess,
            wald,
            is_separated: self.is_separated,
            per_deviance,
            null,
        })
    }
}

fn solve(matrix: MatRef<f64>, right: ColRef<f64>) -> Option<Col<f64>> {
    Some(matrix.llt(Side::Lower).ok()?.solve(right))
}
