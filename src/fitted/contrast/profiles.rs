//! Rows that stand for kinds of people, and what a model predicts for those as a linear function of its coefficients.

use faer::{Col, ColRef, Mat, MatRef};
use indexmap::{IndexMap, IndexSet};

use crate::{
    Error, Result, Setting, Warning,
    error::nearest,
    fitted::{Predictor, predictor::Saved, residuals::predicted, values::interval},
    inference::intervals,
    message::message,
    model::Typical,
    table::Table,
};

/// The most combinations of values.
const MAX_PROFILES: usize = 10_000;

/// A prediction's slope is found over this much of each predictor, on each side.
const NUDGE: f64 = 1e-5;

/// A value for some columns, as it was typed.
pub type Profile = IndexMap<String, String>;

/// Every combination of some columns' values. Any other column is at its mean, or at its reference level.
#[derive(Clone, Debug, Default)]
pub struct Profiles(IndexMap<String, Vec<String>>);

impl Profiles {
    /// Adds some values of a column: numbers, dates or labels.
    pub fn at(mut self, column: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.0.entry(column.into()).or_default().extend(values.into_iter().map(|value| value.to_string()));
        self
    }

    pub(in crate::fitted) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last column varies fastest.
    pub(in crate::fitted) fn each(&self) -> Result<Vec<Profile>> {
        let count = self.0.values().fold(1usize, |count, values| count.saturating_mul(values.len()));
        if !(1..=MAX_PROFILES).contains(&count) {
            return Err(Error::input(
                "profiles",
                format!("are {count}, and there can be from 1 to {MAX_PROFILES}"),
            ));
        }
        let extended = |all: Vec<Profile>, (column, values): (&String, &Vec<String>)| {
            let with = |profile: &Profile, value: &String| {
                profile.clone().into_iter().chain([(column.clone(), value.clone())]).collect()
            };
            all.iter().flat_map(|profile| values.iter().map(move |value| with(profile, value))).collect()
        };
        Ok(self.0.iter().fold(vec![Profile::new()], extended))
    }
}

/// A quantity at one profile, or a sum of multiples of those.
#[derive(Clone)]
pub struct Linear {
    pub value: f64,
    /// In the coefficients, and then in a standard normal error for each stratum's baseline hazard.
    pub gradient: Col<f64>,
    /// The profile's row of the model's matrix, for all predictors together.
    pub row: Col<f64>,
    /// For the Cox model, the first profile's stratum.
    pub stratum: usize,
}

/// What is predicted.
#[derive(Clone, Copy, PartialEq)]
pub enum Quantity<'a> {
    Predictor(usize),
    Prediction(&'a str),
    /// For the Cox model, by a time.
    Risk(f64),
}

impl Linear {
    /// `a` times itself, and `b` times another.
    pub fn combined(&self, a: f64, other: &Self, b: f64) -> Self {
        let (gradient, row) = (&self.gradient * a + &other.gradient * b, &self.row * a + &other.row * b);
        Self { value: a * self.value + b * other.value, gradient, row, stratum: self.stratum }
    }
}

impl Predictor {
    /// The model with every random effect at 0.
    pub(in crate::fitted) fn population(&self) -> Self {
        let random = self.saved.design.all().filter(|term| term.random);
        Self { excluded: random.map(|term| term.label.clone()).collect(), ..self.clone() }
    }

    pub(in crate::fitted) fn typical(&self, column: &str) -> Option<&Typical> {
        self.saved.design.covariates.as_ref()?.typical.get(column)
    }

    /// From a column's name in a table of predictions, such as `eta.1`, `mu` or `risk:10`.
    pub(in crate::fitted) fn quantity<'a>(&self, name: &'a str) -> Result<Quantity<'a>> {
        let description = self.family.description();
        let etas = Vec::from_iter(
            (0..description.formulas()).map(|a| if a == 0 { "eta".into() } else { format!("eta.{a}") }),
        );
        let time = name
            .strip_prefix("risk:")
            .and_then(|time| time.parse().ok())
            .filter(|_| self.family.has_risk_sets());
        if let Some(a) = etas.iter().position(|eta| eta == name) {
            Ok(Quantity::Predictor(a))
        } else if description.predictions.iter().any(|known| known == name) {
            Ok(Quantity::Prediction(name))
        } else {
            let known = [etas, description.predictions.clone()].concat().join("`, `");
            let more = if self.family.has_risk_sets() { ", and `risk:TIME`" } else { "" };
            time.map(Quantity::Risk).ok_or_else(|| {
                Error::input(name, format!("is not among what this model predicts: `{known}`{more}"))
            })
        }
    }

    /// The value of each column that a profile leaves out.
    pub(in crate::fitted) fn held(&self, profile: &Profile) -> Result<Profile> {
        let columns = IndexSet::<_>::from_iter(self.columns());
        if let Some(name) = profile.keys().find(|name| !columns.contains(name.as_str())) {
            let known = Vec::from_iter(columns.iter().copied()).join("`, `");
            let hint = nearest(name, columns.iter().copied());
            return Err(Error::input(
                name,
                format!("is not a column of the model's fixed terms, `{known}`{hint}"),
            ));
        }
        let value = |name: &str| match self.typical(name) {
            Some(Typical::Numbers { mean, .. }) => Ok((name.into(), mean.to_string())),
            Some(Typical::Levels { levels, .. }) if let Some(first) = levels.first() => {
                Ok((name.into(), first.clone()))
            }
            _ => Err(Error::input(
                name,
                message![
                    "has no usual value in this model: give one, as in ",
                    Setting::Profile.of(name, "VALUE")
                ],
            )),
        };
        columns.into_iter().filter(|name| !profile.contains_key(*name)).map(value).collect()
    }

    /// Each profile must have the same columns.
    pub(in crate::fitted) fn table_of(&self, profiles: &[Profile]) -> Result<Table> {
        let held = self.held(&profiles[0])?;
        // A model with only an intercept still needs its rows.
        let rows = Table::new().with_numbers("", vec![0.0; profiles.len()])?;
        self.columns().try_fold(rows, |table, name| {
            let texts = Vec::from_iter(
                profiles.iter().map(|profile| profile.get(name).or(held.get(name)).map(|text| text.trim())),
            );
            let is_text = self
                .terms()
                .chain(self.strata())
                .flat_map(|term| &term.factors)
                .any(|own| own.text && own.variable.column() == Some(name));
            match self.typical(name) {
                Some(Typical::Levels { are_labels: true, .. }) => table.with_labels(name, texts),
                None if is_text => table.with_labels(name, texts),
                _ => table.with_numbers(
                    name,
                    texts
                        .into_iter()
                        .flatten()
                        .map(|text| number_in(name, text))
                        .collect::<Result<Vec<_>>>()?,
                ),
            }
        })
    }

    /// The model must be a [population](Self::population). It also gives any warnings of values beyond the fit's.
    pub(in crate::fitted) fn linearise(
        &self,
        profiles: &[Profile],
        quantity: Quantity,
    ) -> Result<(Vec<Linear>, Vec<Warning>)> {
        let Saved { design: recipe, estimates, centres, baseline, .. } = &*self.saved;
        let (new, prediction) = self.evaluate(&self.table_of(profiles)?)?;
        let (n, p) = (profiles.len(), estimates.coefficients.len());
        if let Some(row) = (0..n).find(|&row| new.rows.get(row) != Some(&row)) {
            return Err(Error::input(
                described(&profiles[row]),
                "gives one of the model's variables no value",
            ));
        }
        let (design, map) = recipe.design(new.terms.clone(), n, centres)?;
        let (local, q) = (Vec::from_iter(design.to_dense()), design.columns());
        let of_predictor = |a: usize| MatRef::from_row_major_slice(&local, n, q) * map.subrows(a * q, q);
        let xs = Vec::from_iter((0..self.family.predictors()).map(of_predictor));
        let beta = ColRef::from_slice(&estimates.coefficients);
        // With no intercept to take it up, the centring is undone.
        let mut origin = Col::<f64>::zeros(p);
        centres.iter().filter(|_| baseline.is_some()).for_each(|&(j, centre)| origin[j] = centre);
        let eta = |(x, offset): (&Mat<f64>, &Option<Vec<f64>>)| {
            Vec::from_iter((0..n).map(|i| {
                (x.row(i) + origin.transpose()) * beta + offset.as_ref().map_or(0.0, |offset| offset[i])
            }))
        };
        let etas = Vec::from_iter(xs.iter().zip(&new.offsets).map(eta));
        let (values, slopes) = self.with_slopes(&etas, new.score.as_deref(), quantity);
        let strata = self.strata().map_or(0, |strata| strata.cells.len());
        let linear = |i: usize| {
            let (mut gradient, mut value) = (Col::<f64>::zeros(p + strata), values[i]);
            let row = xs.iter().fold(Col::zeros(p), |sum, x| sum + x.row(i).transpose());
            let mut own = xs
                .iter()
                .zip(&slopes)
                .fold(Col::zeros(p), |sum, (x, slopes)| sum + (x.row(i).transpose() + &origin) * slopes[i]);
            let stratum = new.strata.get(i).map_or(0, |&stratum| stratum as usize);
            if let (Quantity::Risk(time), Some(baseline)) = (quantity, baseline) {
                let unfollowed = || {
                    Error::input(
                        format!("risk:{time}"),
                        "is before the first event, or later than anyone was followed",
                    )
                };
                let (log_hazard, spread, mean) =
                    baseline.log_hazard(stratum, time, p).ok_or_else(unfollowed)?;
                let hazard = (log_hazard + value - origin.transpose() * beta).exp();
                let slope = hazard * (-hazard).exp();
                (value, own, gradient[p + stratum]) =
                    (-(-hazard).exp_m1(), (&row - mean) * slope, spread * slope);
            }
            gradient.subrows_mut(0, p).copy_from(own);
            Ok(Linear { value, gradient, row, stratum })
        };
        Ok(((0..n).map(linear).collect::<Result<_>>()?, prediction.warnings))
    }

    /// A quantity in each row, and its slope in each predictor. A risk stands for its η.
    fn with_slopes(
        &self,
        etas: &[Vec<f64>],
        score: Option<&[f64]>,
        quantity: Quantity,
    ) -> (Vec<f64>, Vec<Vec<f64>>) {
        let n = etas[0].len();
        let name = match quantity {
            Quantity::Prediction(name) => name,
            Quantity::Predictor(own) => {
                return (etas[own].clone(), (0..etas.len()).map(|a| vec![f64::from(a == own); n]).collect());
            }
            Quantity::Risk(_) => return (etas[0].clone(), Vec::new()),
        };
        let unknown = vec![f64::NAN; n];
        let mut data = vec![&unknown[..]; self.family.description().data.len()];
        score.into_iter().zip(data.last_mut()).for_each(|(score, last)| *last = score);
        let slopes = |a: usize| {
            let step = |eta: f64| {
                NUDGE * if self.family.within(-1.0) > -1.0 { eta.abs() } else { eta.abs().max(1.0) }
            };
            let [below, above] = [-1.0, 1.0].map(|sign| {
                let mut moved = etas.to_vec();
                moved[a].iter_mut().for_each(|eta| *eta += sign * step(*eta));
                predicted(&self.family, &data, &moved, name)
            });
            (0..n).map(|i| (above[i] - below[i]) / (2.0 * step(etas[a][i]))).collect()
        };
        (predicted(&self.family, &data, etas, name), (0..etas.len()).map(slopes).collect())
    }

    pub(in crate::fitted) fn error_of(&self, linear: &Linear) -> f64 {
        let (own, baseline) = linear.gradient.as_ref().split_at_row(self.saved.estimates.coefficients.len());
        (f64::abs(own.transpose() * (self.saved.estimates.covariance() * own)) + baseline.squared_norm_l2())
            .sqrt()
    }

    /// The degrees of freedom of that error, if the scale was estimated.
    pub(in crate::fitted) fn df_at(&self, linear: &Linear, se: f64) -> Option<f64> {
        self.df_of(0, linear.gradient.subrows(0, self.saved.estimates.coefficients.len()), se)
    }

    /// Whether the fit's data identify a row, or a difference between rows.
    pub(in crate::fitted) fn identifies(&self, linear: &Linear, is_difference: bool) -> bool {
        self.null_space().0.0.iter().all(|vector| {
            let product: f64 = vector.entries.iter().map(|&(j, entry)| entry * linear.row[j]).sum();
            let [low, high] = vector.range.filter(|_| !is_difference).unwrap_or_default();
            (product - high).max(low - product) <= vector.tolerance + 1e-9 * linear.row.norm_max()
        })
    }

    /// The interval of a quantity at one profile, as `predict` gives it.
    pub(in crate::fitted) fn band(&self, linear: &Linear, quantity: Quantity, level: f64) -> [f64; 2] {
        let (value, se) = (linear.value, self.error_of(linear));
        let reach = intervals::reach(level, self.df_at(linear, se));
        match quantity {
            Quantity::Predictor(_) => [value - reach * se, value + reach * se],
            Quantity::Risk(_) => {
                let hazard = -(-value).ln_1p();
                [-reach, reach].map(|by| -(-hazard * (by * se / (hazard * (1.0 - value))).exp()).exp_m1())
            }
            Quantity::Prediction(name) => interval(&self.family, name, [value, se], reach),
        }
    }
}

/// A number, a truth value or a date.
pub fn number_in(column: &str, text: &str) -> Result<f64> {
    let table = Table::new().with_labels(column, [text.trim()])?;
    let value = table.numbers(column).ok().map(|values| values[0]).filter(|value| value.is_finite());
    value.ok_or_else(|| Error::input(column, format!("is given as `{text}`, but must be a number")))
}

/// Such as `sex = male, age = 60`.
pub fn described(profile: &Profile) -> String {
    Vec::from_iter(profile.iter().map(|(column, value)| format!("{column} = {value}"))).join(", ")
}
