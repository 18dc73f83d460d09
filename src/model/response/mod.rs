//! The rows that a fit uses, and their response, checked against its family.

mod case_labels;
mod grades;
pub(super) mod left_side;
mod observed;
mod sample;
mod score;
mod survival;

use std::sync::Arc;

pub use case_labels::find_case;
pub(crate) use observed::Observed;
use rayon::prelude::*;
pub(crate) use sample::Sample;
use serde::{Deserialize, Serialize};
use survival::FollowUp;
pub(crate) use survival::{INDEX, Index, RiskSets, Slot};

use crate::{
    Concern, Error, Family, Message, Result, Setting, Warning,
    likelihood::{Dispersion, Observation, Observations, Support},
    message::message,
    ranks::Ranks,
    table::{Origins, recoding_hint},
    util::parallel::{self, GRAIN, Sorting},
};

/// The rows that were left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dropped {
    /// The rows whose ID is not in a joined file.
    pub unmatched: usize,
    /// The matched rows that are not in the formula's subset.
    #[serde(default)]
    pub excluded: usize,
    /// The other matched rows with a missing value in a column that the model uses.
    pub missing: usize,
    /// The complete rows with a prior weight of zero.
    pub zero_weight: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Response {
    pub family: Family,
    /// Indices into the data. The columns below hold these rows only.
    pub rows: Vec<usize>,
    /// `rows` in the order of the data, if groups or times gave them another.
    pub unsorted_rows: Option<Vec<usize>>,
    pub y: Vec<f64>,
    /// Any other columns of the family's data.
    pub beside: Vec<Vec<f64>>,
    pub weights: Option<Vec<f64>>,
    /// Each predictor's offset.
    pub offsets: Vec<Option<Vec<f64>>>,
    /// With `cbind()`, the weights as given, before they were multiplied by the trials.
    pub copies: Option<Vec<f64>>,
    /// For the Cox model, the times as they were read, and then as they are fitted.
    follow_up: Option<FollowUp>,
    pub risk_sets: Option<Arc<RiskSets>>,
    pub clusters: Option<Clusters>,
    /// The number of rows, and the mean of y. These and the fields below are of all ranks together.
    pub count: usize,
    pub mean: f64,
    /// The totals of 1 − y and of y, which are weighted unless the weights are sampling weights.
    pub outcomes: [f64; 2],
    /// The rarer outcome's total or, for counts and Tweedie's amounts, the rows above 0.
    /// A continuous response has no limit.
    pub events: f64,
    /// Whether every y is 0 or 1.
    pub is_binary: bool,
    /// Whether the weights count no trials, being fractions on a binary response.
    pub has_sampling_weights: bool,
    /// Whether it is only compared with predictions, and so may lack some outcomes.
    is_held_out: bool,
    pub dropped: Dropped,
    pub warnings: Vec<Warning>,
    pub(in crate::model) origins: Origins,
}

/// The groups of rows that may depend on each other.
#[derive(Clone, Debug)]
pub(crate) struct Clusters {
    pub places: Vec<u32>,
    pub count: usize,
}

impl Response {
    /// Chooses among the rows, of which some `are_complete` in the model's columns. Of the others, so many are `excluded` by a
    /// subset. `weights` has its column's name.
    pub(in crate::model) fn select(
        origins: Origins,
        family: &Family,
        mut are_complete: Vec<bool>,
        excluded: usize,
        weights: Option<(&str, &[f64])>,
    ) -> Result<Self> {
        let count = are_complete.len();
        let mut unmatched = 0;
        if origins.has_joins() {
            for (row, is_complete) in are_complete.iter_mut().enumerate() {
                *is_complete &= origins.is_joined(row);
                unmatched += usize::from(origins.is_unmatched(row));
            }
        }
        if let Some((_, weights)) = weights {
            are_complete
                .iter_mut()
                .zip(weights)
                .for_each(|(is_complete, weight)| *is_complete &= !weight.is_nan());
        }
        let mut rows = parallel::positions(&are_complete, |&is_complete| is_complete);
        let complete = rows.len();
        if let Some((_, weights)) = weights {
            rows.retain(|&row| weights[row] != 0.0);
        }
        let counts = vec![
            unmatched,
            excluded,
            count - unmatched - excluded - complete,
            complete - rows.len(),
            rows.len(),
        ];
        let totals = origins.share.ranks.sums("the rows used", counts)?;
        let [unmatched, excluded, missing, zero_weight, count] = std::array::from_fn(|i| totals[i]);
        if count == 0 {
            let problem =
                format!("has no rows to fit: {missing} have missing values, and {zero_weight} zero weight");
            return Err(Error::input("data", problem));
        }
        let mut this = Self {
            family: family.clone(),
            rows,
            unsorted_rows: None,
            y: vec![],
            weights: None,
            beside: Vec::new(),
            offsets: vec![None; family.predictors()],
            copies: None,
            follow_up: None,
            risk_sets: None,
            clusters: None,
            count,
            mean: 0.0,
            outcomes: [0.0; 2],
            events: 0.0,
            is_binary: false,
            has_sampling_weights: false,
            dropped: Dropped { unmatched, excluded, missing, zero_weight },
            is_held_out: false,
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
    pub(in crate::model) fn gather(&self, name: &str, column: &[f64]) -> Result<Vec<f64>> {
        let values = parallel::map(&self.rows, |&row| column[row]);
        self.require(name, &values, f64::is_finite, "values must be finite").map(|()| values)
    }

    pub(in crate::model) fn add_offset(
        &mut self,
        predictor: usize,
        name: &str,
        column: &[f64],
    ) -> Result<()> {
        let values = self.gather(name, column)?;
        let total = self.offsets[predictor].get_or_insert_with(|| vec![0.0; values.len()]);
        total.iter_mut().zip(values).for_each(|(total, value)| *total += value);
        Ok(())
    }

    /// Adds the next column of the family's data after the first.
    pub(in crate::model) fn add_column(
        &mut self,
        name: &str,
        column: &[f64],
        support: Support,
    ) -> Result<()> {
        let values = self.gather(name, column)?;
        let rule = format!("this column of the data of {} must be {support}", self.family.name());
        self.require(name, &values, |value| support.range().contains(&value), rule)?;
        if support == Support::StandardNormal && !self.is_held_out {
            score::check_normal(name, &values, self.ranks())?;
        }
        self.beside.push(values);
        Ok(())
    }

    /// Sets the response, after any offsets and other columns.
    pub(in crate::model) fn set(&mut self, name: &str, y: Vec<f64>) -> Result<()> {
        let support = self.family.support();
        let family = self.family.name();
        let rule = match support {
            Support::Proportion => format!("a {family} response is 0 or 1, or a proportion between them"),
            Support::Count => "a count cannot be negative".into(),
            Support::NonNegative => format!("a {family} response cannot be negative"),
            Support::Positive => format!("a {family} response must be above 0"),
            Support::Category(_) => format!("a {family} response must be a whole number {support}"),
            Support::Real | Support::Between(..) | Support::StandardNormal => {
                format!("a {family} response must be {support}")
            }
        };
        let range = support.range();
        let is_category = matches!(support, Support::Category(_));
        let allowed = |y: f64| range.contains(&y) && (!is_category || y.fract() == 0.0);
        let ranks = &self.ranks().clone();
        let is_binary =
            !ranks.any("fractions", parallel::position(&y, |&y| (y != 0.0) & (y != 1.0)).is_some())?;
        if !(is_binary && allowed(0.0) && allowed(1.0)) {
            let is_miscoded = support == Support::Proportion
                && ranks.any("the response's range", parallel::position(&y, |&y| !allowed(y)).is_some())?;
            let hint = if is_miscoded { recoding_hint(name, &y, ranks)? } else { Message::default() };
            self.require(name, &y, allowed, message![rule, hint])?;
        }
        let first = ranks.first("the first response", y.first().copied())?.unwrap_or_default();
        if !ranks.any("the response's spread", y.iter().any(|&value| value != first))?
            && !self.has_offset()
            && !self.is_held_out
            && !self.family.has_risk_sets()
            && self.beside.len() <= usize::from(self.family.description().has_score)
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
        // A weight that rounds to 0 counts no trials either.
        let has_sampling_weights = (support == Support::Proportion || self.family.has_risk_sets())
            && is_binary
            && self.weights.is_some()
            && in_any_row(&|row| fractional(trials(row)) || trials(row) < 0.5)?;
        let is_quasi = self.family.description().dispersion == Dispersion::Quasi;
        let is_plain = self.family.is_scalar() && !is_quasi;
        let are_labels = is_category || (support == Support::Proportion && is_binary);
        if !is_plain
            && are_labels
            && self.weights.is_some()
            && in_any_row(&|row| fractional(trials(row)) || trials(row) < 0.5)?
        {
            let problem = message![
                format!(
                    "has weights that are not whole numbers, and so are sampling weights, which {family} cannot take: only "
                ),
                Setting::Family.to("binomial"),
                " can"
            ];
            return Err(Error::input(name, problem));
        } else if !is_quasi
            && support == Support::Proportion
            && !is_binary
            && in_any_row(&|row| fractional(y[row] * trials(row)))?
        {
            let text = format!("`{name}` times its weight is not always a whole number of successes");
            self.warnings.push(Warning::new(Concern::FractionalCounts, [name], text));
        } else if !is_quasi
            && support == Support::Count
            && in_any_row(&|row| fractional(y[row]) && fractional(y[row] * trials(row)))?
        {
            let text = format!("`{name}` has counts that are not whole numbers");
            self.warnings.push(Warning::new(Concern::FractionalCounts, [name], text));
        }
        let count = |row: usize| if has_sampling_weights { 1.0 } else { trials(row) };
        let add = |sums: [f64; 4], terms: [f64; 4]| std::array::from_fn(|i| sums[i] + terms[i]);
        let terms =
            |(row, &y): (usize, &f64)| [y, count(row) * (1.0 - y), count(row) * y, f64::from(y > 0.0)];
        let sums =
            ranks.sums("the response", y.iter().enumerate().map(terms).fold([0.0; 4], add).to_vec())?;
        self.events = match support {
            Support::Proportion => sums[1].min(sums[2]),
            Support::Count | Support::NonNegative => sums[3],
            Support::Category(count) => {
                let mut totals = vec![0.0; count];
                y.iter().enumerate().for_each(|(row, &y)| totals[y as usize] += trials(row));
                self.check_levels(name, &ranks.sums("the levels", totals)?)?
            }
            Support::Real | Support::Positive | Support::Between(..) | Support::StandardNormal => {
                f64::INFINITY
            }
        };
        (self.mean, self.outcomes) = (sums[0] / self.count as f64, [sums[1], sums[2]]);
        self.y = y;
        self.is_binary = is_binary;
        self.has_sampling_weights = has_sampling_weights;
        if has_sampling_weights && !self.family.has_risk_sets() { self.rescale_weights() } else { Ok(()) }
    }

    /// Makes the response of one 0 and one 1, with nothing else to a row, that of so many of each. It keeps no rows.
    pub(in crate::model) fn stand_for(&mut self, [zeros, ones]: [usize; 2]) {
        self.dropped.missing -= zeros + ones - self.count;
        self.count = zeros + ones;
        self.outcomes = [zeros as f64, ones as f64];
        self.mean = ones as f64 / self.count as f64;
        self.events =
            if self.family.support() == Support::Proportion { zeros.min(ones) } else { ones } as f64;
        (self.rows, self.y) = Default::default();
    }

    /// The total of the rarest level, unless one has no rows.
    fn check_levels(&self, name: &str, totals: &[f64]) -> Result<f64> {
        match totals.iter().position(|&total| total == 0.0 && !self.is_held_out) {
            Some(empty) => {
                let level =
                    self.family.description().levels.get(empty).map_or(empty.to_string(), Clone::clone);
                Err(Error::input(
                    name,
                    format!("is never `{level}` in the rows used, and each level needs a row"),
                ))
            }
            None => Ok(totals.iter().copied().fold(f64::INFINITY, f64::min)),
        }
    }

    /// Scales sampling weights so that, under the null model, the information equals the variance of the score. The
    /// likelihood then weighs against the penalties as that of so many independent rows would, whatever the weights' unit.
    fn rescale_weights(&mut self) -> Result<()> {
        // For the controls and for the cases, Σ w and Σ w².
        let mut sums = vec![0.0; 4];
        for Observation { y, prior: weight, .. } in self.observations().iter() {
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

    /// The same for the Cox model, whose information is nearly all in its events.
    fn rescale_event_weights(&mut self) {
        let weights = self.observations().iter().filter(|row| row.y > 0.0).map(|row| row.prior);
        let [sum, squares] =
            weights.fold([0.0; 2], |[sum, squares], weight| [sum + weight, squares + weight * weight]);
        self.weights.iter_mut().flatten().for_each(|weight| *weight *= sum / squares);
    }

    /// Whether its covariance is a sandwich.
    pub fn is_robust(&self) -> bool {
        self.has_sampling_weights || self.clusters.is_some()
    }

    /// Whether it counts events or successes with no room for overdispersion. A binary response cannot show any.
    pub fn has_counts(&self) -> bool {
        matches!(self.family.description().dispersion, Dispersion::Checked { .. }) && !self.is_binary
    }

    /// Whether each row is one draw of a category, whose spread no effect of its own can add to.
    pub(in crate::model) fn has_latent_residual(&self) -> bool {
        let is_category = !self.family.description().levels.is_empty();
        self.weights.is_none()
            && (is_category || self.is_binary && self.family.description().data[0] == Support::Proportion)
    }

    pub(in crate::model) fn sort_rows(&mut self, sorting: &Sorting) {
        let columns = [Some(&mut self.y), self.weights.as_mut(), self.copies.as_mut()].into_iter().flatten();
        columns
            .chain(&mut self.beside)
            .chain(self.offsets.iter_mut().flatten())
            .for_each(|column| sorting.rearrange(column));
        self.follow_up.iter_mut().for_each(|follow_up| follow_up.sort_rows(sorting));
        self.clusters.iter_mut().for_each(|clusters| sorting.rearrange(&mut clusters.places));
        let rows = sorting.apply(|i| self.rows[i]);
        self.unsorted_rows = Some(std::mem::replace(&mut self.rows, rows));
    }

    pub fn prior(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }

    pub fn has_offset(&self) -> bool {
        self.offsets.iter().any(Option::is_some)
    }

    /// The first predictor's.
    pub fn offset(&self, row: usize) -> f64 {
        self.offsets[0].as_ref().map_or(0.0, |offset| offset[row])
    }

    /// A row's index in the data of all ranks.
    pub fn number(&self, row: usize) -> usize {
        self.origins.share.first + self.rows[row]
    }

    /// The line or the row of its file that a row came from.
    pub fn place(&self, row: usize) -> String {
        self.origins.place("", self.rows[row])
    }

    pub fn observations(&self) -> Observations<'_> {
        Observations {
            y: &self.y,
            priors: self.weights.as_deref(),
            copies: self.copies.as_deref(),
            parameters: self.family.values(),
        }
    }

    fn require(
        &self,
        name: &str,
        values: &[f64],
        allowed: impl Fn(f64) -> bool + Sync,
        rule: impl Into<Message>,
    ) -> Result<()> {
        let refusal = parallel::position(values, |&value| !allowed(value)).map(|i| {
            let place = self.origins.place(name, self.rows[i]);
            Error::input(name, message![format!("is {} in {place}, but ", values[i]), rule])
        });
        self.ranks().check("a column's values", refusal.map_or(Ok(()), Err))
    }
}
