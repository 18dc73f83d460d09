//! The rows that a fit uses, and their response, checked against its family.

use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Error, Family, Result,
    bulk::{self, GRAIN, Sorting},
    ops::Distribution,
    ranks::Ranks,
    table::{Origins, recoding_hint},
};

/// The rows that were left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Those whose ID is not in a joined file.
    pub unmatched: usize,
    /// The others with a missing value in a column that the model uses.
    pub missing: usize,
    /// The others with a prior weight of zero.
    pub zero_weight: usize,
}

#[derive(Debug)]
pub(crate) struct Response {
    pub family: Family,
    /// Indices into the data. The columns below hold these rows only.
    pub rows: Vec<usize>,
    pub y: Vec<f64>,
    pub weights: Option<Vec<f64>>,
    pub offset: Option<Vec<f64>>,
    /// With `cbind()`, the weights as given, before they were multiplied by the trials.
    pub copies: Option<Vec<f64>>,
    /// The number of rows, and the mean of y. These and the fields below are of all ranks together.
    pub count: usize,
    pub mean: f64,
    /// The totals of 1 − y and of y, which are weighted unless the weights are sampling weights.
    pub outcomes: [f64; 2],
    /// The rarer outcome's total or, for counts and Tweedie's amounts, the rows above 0. A continuous response has no limit.
    pub events: f64,
    /// Whether every y is 0 or 1.
    is_binary: bool,
    /// Whether the weights count no trials, being fractions on a binary response.
    pub has_sampling_weights: bool,
    pub dropped: Dropped,
    pub warnings: Vec<String>,
    origins: Origins,
}

impl Response {
    /// Chooses the rows. `weights` has its column's name.
    pub(super) fn select(
        origins: Origins,
        family: Family,
        count: usize,
        is_missing: impl Fn(usize) -> bool + Sync,
        weights: Option<(&str, &[f64])>,
    ) -> Result<Self> {
        let weight = |row: usize| weights.map_or(1.0, |(_, weights)| weights[row]);
        let is_complete =
            bulk::tabulate(count, |row| origins.is_joined(row) && !is_missing(row) && !weight(row).is_nan());
        let mut rows = bulk::tabulate(count, |row| row);
        if bulk::position(&is_complete, |is_complete| !is_complete).is_some() {
            rows.retain(|&row| is_complete[row]);
        }
        let complete = rows.len();
        if let Some((_, weights)) = weights {
            rows.retain(|&row| weights[row] != 0.0);
        }
        let unmatched = (0..count).filter(|&row| !is_complete[row] && origins.is_unmatched(row)).count();
        let own = vec![unmatched, count - unmatched - complete, complete - rows.len(), rows.len()];
        let totals = origins.share.ranks.sums("the rows used", own)?;
        let [unmatched, missing, zero_weight, count] = std::array::from_fn(|i| totals[i]);
        if count == 0 {
            let problem =
                format!("has no rows to fit: {missing} have missing values, and {zero_weight} zero weight");
            return Err(Error::input("data", problem));
        }
        let mut this = Self {
            family,
            rows,
            y: vec![],
            weights: None,
            offset: None,
            copies: None,
            count,
            mean: 0.0,
            outcomes: [0.0; 2],
            events: 0.0,
            is_binary: false,
            has_sampling_weights: false,
            dropped: Dropped { unmatched, missing, zero_weight },
            warnings: vec![],
            origins,
        };
        if let Some((name, weights)) = weights {
            let weights = this.gather(name, weights)?;
            this.require(name, &weights, |weight| weight > 0.0, "a weight cannot be negative")?;
            this.weights = Some(weights);
        }
        Ok(this)
    }

    pub fn ranks(&self) -> &Ranks {
        &self.origins.share.ranks
    }

    /// A column's values in the rows used, which must be finite.
    pub(super) fn gather(&self, name: &str, column: &[f64]) -> Result<Vec<f64>> {
        let values = bulk::map(&self.rows, |&row| column[row]);
        self.require(name, &values, f64::is_finite, "values must be finite").map(|()| values)
    }

    pub(super) fn add_offset(&mut self, name: &str, column: &[f64]) -> Result<()> {
        let values = self.gather(name, column)?;
        let total = self.offset.get_or_insert_with(|| vec![0.0; values.len()]);
        total.iter_mut().zip(values).for_each(|(total, value)| *total += value);
        Ok(())
    }

    /// Sets the response, after any offsets.
    pub(super) fn set(&mut self, name: &str, y: Vec<f64>) -> Result<()> {
        let distribution = self.family.distribution();
        let (allowed, rule): (fn(f64) -> bool, _) = match distribution {
            Distribution::Gaussian => (|_| true, ""),
            Distribution::Binomial => {
                (|y| (0.0..=1.0).contains(&y), "a binomial response is 0 or 1, or a proportion between them")
            }
            Distribution::Poisson | Distribution::Negbin => (|y| y >= 0.0, "a count cannot be negative"),
            Distribution::Tweedie => (|y| y >= 0.0, "a tweedie response cannot be negative"),
            Distribution::Gamma => (|y| y > 0.0, "a gamma response must be above 0"),
        };
        let ranks = &self.ranks().clone();
        let is_miscoded = distribution == Distribution::Binomial
            && ranks.any("the response's range", bulk::position(&y, |&y| !allowed(y)).is_some())?;
        let hint = if is_miscoded { recoding_hint(name, &y, ranks)? } else { String::new() };
        self.require(name, &y, allowed, &format!("{rule}{hint}"))?;
        let first = ranks.first("the first response", y.first().copied())?.unwrap_or_default();
        if !ranks.any("the response's spread", y.iter().any(|&value| value != first))?
            && self.offset.is_none()
        {
            return Err(Error::input(
                name,
                format!("is {first} in every row used, so there is nothing to fit"),
            ));
        }
        let fractional = |count: f64| (count - count.round()).abs() > 1e-3;
        let trials = |row: usize| self.weights.as_ref().map_or(1.0, |weights| weights[row]);
        let in_any_row = |test: &(dyn Fn(usize) -> bool + Sync)| {
            ranks.any("fractions", (0..y.len()).into_par_iter().with_min_len(GRAIN).any(test))
        };
        let is_binary = !in_any_row(&|row| y[row] != 0.0 && y[row] != 1.0)?;
        // A weight that rounds to 0 counts no trials either.
        let has_sampling_weights = distribution == Distribution::Binomial
            && is_binary
            && self.weights.is_some()
            && in_any_row(&|row| fractional(trials(row)) || trials(row) < 0.5)?;
        if distribution == Distribution::Binomial
            && !is_binary
            && in_any_row(&|row| fractional(y[row] * trials(row)))?
        {
            self.warnings
                .push(format!("`{name}` times its weight is not always a whole number of successes"));
        } else if matches!(distribution, Distribution::Poisson | Distribution::Negbin)
            && in_any_row(&|row| fractional(y[row]) && fractional(y[row] * trials(row)))?
        {
            self.warnings.push(format!("`{name}` has counts that are not whole numbers"));
        }
        let count = |row: usize| if has_sampling_weights { 1.0 } else { trials(row) };
        let outcome = |share: fn(f64) -> f64| (0..y.len()).map(|row| count(row) * share(y[row])).sum();
        let positive = y.iter().filter(|&&y| y > 0.0).count() as f64;
        let sums = ranks.sums(
            "the response",
            vec![y.iter().sum::<f64>(), outcome(|y| 1.0 - y), outcome(|y| y), positive],
        )?;
        self.events = match distribution {
            Distribution::Binomial => sums[1].min(sums[2]),
            Distribution::Poisson | Distribution::Negbin | Distribution::Tweedie => sums[3],
            Distribution::Gaussian | Distribution::Gamma => f64::INFINITY,
        };
        (self.mean, self.outcomes) = (sums[0] / self.count as f64, [sums[1], sums[2]]);
        self.y = y;
        self.is_binary = is_binary;
        self.has_sampling_weights = has_sampling_weights;
        if has_sampling_weights { self.rescale_weights() } else { Ok(()) }
    }

    /// Scales sampling weights so that, under the null model, the information equals the variance of the score. The
    /// likelihood then weighs against the penalties as that of so many independent rows would, whatever the weights' unit.
    fn rescale_weights(&mut self) -> Result<()> {
        // For the controls and for the cases, Σ w and Σ w².
        let mut sums = vec![0.0; 4];
        for [y, weight, _] in self.observations() {
            sums[y as usize] += weight;
            sums[2 + y as usize] += weight * weight;
        }
        let sums = self.ranks().sums("the sampling weights", sums)?;
        let risk = sums[1] / (sums[0] + sums[1]);
        let factor = sums[0] * risk / (sums[2] * risk.powi(2) + sums[3] * (1.0 - risk).powi(2));
        // With an offset, every row may have one outcome.
        let factor = if factor.is_normal() { factor } else { (sums[0] + sums[1]) / (sums[2] + sums[3]) };
        self.weights.iter_mut().flatten().for_each(|weight| *weight *= factor);
        Ok(())
    }

    /// Whether it counts events or successes with no room for overdispersion. A binary response cannot show any.
    pub fn has_counts(&self) -> bool {
        matches!(self.family.distribution(), Distribution::Binomial | Distribution::Poisson)
            && !self.is_binary
    }

    /// Returns the rows in their old order.
    pub(super) fn sort_rows(&mut self, sorting: &Sorting) -> Vec<usize> {
        let columns = [Some(&mut self.y), self.weights.as_mut(), self.offset.as_mut(), self.copies.as_mut()];
        columns.into_iter().flatten().for_each(|column| sorting.rearrange(column));
        let rows = sorting.apply(|i| self.rows[i]);
        std::mem::replace(&mut self.rows, rows)
    }

    /// A row's response, prior weight and offset.
    pub fn observation(&self, row: usize) -> [f64; 3] {
        let or = |column: &Option<Vec<f64>>, default| column.as_ref().map_or(default, |column| column[row]);
        [self.y[row], or(&self.weights, 1.0), or(&self.offset, 0.0)]
    }

    pub fn observations(&self) -> impl Iterator<Item = [f64; 3]> {
        (0..self.y.len()).map(|row| self.observation(row))
    }

    fn require(
        &self,
        name: &str,
        values: &[f64],
        allowed: impl Fn(f64) -> bool + Sync,
        rule: &str,
    ) -> Result<()> {
        let refusal = bulk::position(values, |&value| !allowed(value)).map(|i| {
            let place = self.origins.place(name, self.rows[i]);
            Error::input(name, format!("is {} in {place}, but {rule}", values[i]))
        });
        self.ranks().check("a column's values", refusal.map_or(Ok(()), Err))
    }
}
