//! Differences and ratios between profiles, and slopes, with their intervals. They are of the population: each random effect is 0.

pub(super) mod profiles;

use std::fmt;

use indexmap::IndexMap;
pub use profiles::Profiles;
use profiles::{Linear, Profile, Quantity, described, number_in};
use serde::Serialize;

use super::{
    Predictor,
    summary::{ends, line, number, table, titled},
};
use crate::{
    Error, Result, Warning,
    inference::intervals::{self, USUAL_LEVEL},
    model::Typical,
    stats::tail,
};

/// A slope is found over this share of its column's range, on each side.
const STEP: f64 = 1e-5;

/// What to estimate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contrast {
    /// The profiles.
    pub at: Profiles,
    /// If there are any, each profile is compared with itself at these values.
    pub against: Profiles,
    /// A column, to estimate the slope in that and not the quantity itself.
    pub slope: Option<String>,
    /// The quantity, by its name in a prediction, such as `eta`, `mu`, `p:high` or `risk:10`. The default is `eta`.
    pub of: String,
    /// Whether to give the exponential of a difference or a slope in a predictor. A difference in any other has its ratio anyway.
    pub exponentiate: bool,
    /// The level of the intervals. The default is 0.95.
    pub level: f64,
}

/// The answers to a [`Contrast`]. `Display` prints them as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Contrasts {
    /// Such as `difference in eta` or `slope of mu in age`.
    pub quantity: String,
    /// What any ratios are, such as `odds_ratio`.
    pub ratio: Option<&'static str>,
    /// The level of the intervals.
    pub level: f64,
    /// The value of each column that no profile gives.
    pub held: IndexMap<String, String>,
    /// One for each profile, and each that it is compared with.
    pub estimates: Vec<Estimate>,
    /// What the user should know, such as that a profile is beyond the data.
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

/// One of [`Contrasts`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The profile.
    pub at: IndexMap<String, String>,
    /// The values that differ in the one that it is compared with.
    pub against: IndexMap<String, String>,
    /// The estimated value.
    pub estimate: f64,
    /// Its standard error, by the delta method.
    pub se: f64,
    /// If the scale was estimated, the degrees of freedom of that.
    pub df: Option<f64>,
    /// The lower end of its interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
    /// Wald's test that a difference or a slope is 0.
    pub p: f64,
    /// Any ratio, and the ends of its interval.
    pub ratio: Option<[f64; 3]>,
}

impl Default for Contrast {
    fn default() -> Self {
        let (at, against) = Default::default();
        Self { at, against, slope: None, of: "eta".into(), exponentiate: false, level: USUAL_LEVEL }
    }
}

impl Predictor {
    /// Estimates a quantity, or its slope, at some profiles or between pairs of them.
    pub fn contrast(&self, contrast: &Contrast) -> Result<Contrasts> {
        let model = self.population();
        let (quantity, level) = (model.quantity(&contrast.of)?, contrast.level);
        intervals::check_level(level)?;
        let (is_compared, is_slope) = (!contrast.against.is_empty(), contrast.slope.is_some());
        let ratio = match quantity {
            Quantity::Predictor(a) if contrast.exponentiate => Some(model.ratio_name(a)?),
            Quantity::Predictor(_) => None,
            _ if is_compared && !is_slope => Some("ratio"),
            _ if contrast.exponentiate => {
                return Err(Error::input(
                    "exponentiate",
                    format!("is for a predictor, and not for `{}`", contrast.of),
                ));
            }
            _ => None,
        };
        let (profiles, others) = (contrast.at.each()?, contrast.against.each()?);
        let pairs = Vec::from_iter(
            profiles.iter().flat_map(|at| others.iter().map(move |against| (at, against))).take(100_000),
        );
        let held = model.held(&profiles[0])?;
        let changed = |at: &Profile, against: &Profile| {
            Profile::from_iter(held.clone().into_iter().chain(at.clone()).chain(against.clone()))
        };
        if let Some(column) = others[0].keys().find(|column| !profiles[0].contains_key(*column)) {
            model.held(&others[0])?;
            return Err(Error::input(column, "has a value to compare with, but none in the profile"));
        }
        let (firsts, mut warnings) = model
            .evaluated(Vec::from_iter(pairs.iter().map(|pair| changed(pair.0, &Profile::new()))), contrast)?;
        let (seconds, more) =
            model.evaluated(Vec::from_iter(pairs.iter().map(|pair| changed(pair.0, pair.1))), contrast)?;
        warnings.extend(more.into_iter().filter(|warning| !warnings.contains(warning)).collect::<Vec<_>>());

        let estimate = |(((at, against), first), second): (((&Profile, &Profile), Linear), Linear)| {
            let own = if is_compared { first.combined(1.0, &second, -1.0) } else { first.clone() };
            let is_identified = match quantity {
                Quantity::Predictor(_) => model.identifies(&own, is_compared || is_slope),
                _ => [&first, &second].iter().all(|one| model.identifies(one, is_slope)),
            };
            if first.stratum != second.stratum && !is_slope && !matches!(quantity, Quantity::Risk(_)) {
                return Err(Error::input(
                    described(against),
                    "is another stratum, whose baseline hazard is its own, so only `risk:TIME` can be compared with it",
                ));
            } else if !is_identified {
                return Err(Error::input(
                    described(&changed(at, against)),
                    "cannot be estimated, since the fit's data had no such combination of values",
                ));
            }
            let (estimate, se) = (own.value, model.error_of(&own));
            let (df, is_difference) = (model.df_at(&own, se), is_compared || is_slope);
            let reach = intervals::reach(level, df);
            let [low, high] = if is_difference {
                [estimate - reach * se, estimate + reach * se]
            } else {
                model.band(&own, quantity, level)
            };
            let ratio = ratio.map(|_| match quantity {
                Quantity::Predictor(_) => [estimate, low, high].map(f64::exp),
                _ => {
                    let logarithm = first.combined(first.value.recip(), &second, -second.value.recip());
                    let spread = model.error_of(&logarithm);
                    let reach = intervals::reach(level, model.df_at(&logarithm, spread));
                    [0.0, -reach, reach].map(|by| ((first.value / second.value).ln() + by * spread).exp())
                }
            });
            let p = if is_difference && se > 0.0 { tail((estimate / se).powi(2), 1.0, df) } else { f64::NAN };
            Ok(Estimate { at: at.clone(), against: against.clone(), estimate, se, df, low, high, p, ratio })
        };
        let estimates = pairs.into_iter().zip(firsts).zip(seconds).map(estimate).collect::<Result<_>>()?;
        let name = contrast
            .slope
            .as_ref()
            .map_or(contrast.of.clone(), |column| format!("slope of {} in {column}", contrast.of));
        let quantity = if is_compared { format!("difference in {name}") } else { name };
        Ok(Contrasts { quantity, ratio, level, held, estimates, warnings })
    }

    /// The quantity or its slope, at some profiles that have every column.
    fn evaluated(&self, profiles: Vec<Profile>, contrast: &Contrast) -> Result<(Vec<Linear>, Vec<Warning>)> {
        let quantity = self.quantity(&contrast.of)?;
        let at = self.linearise(&profiles, quantity)?;
        let Some(column) = &contrast.slope else { return Ok(at) };
        self.held(&[(column.clone(), String::new())].into())?;
        let step = match self.typical(column) {
            Some(Typical::Numbers { range: [low, high], .. }) => STEP * (high - low),
            Some(Typical::Levels { .. }) => {
                return Err(Error::input(column, "has levels, and so no slope: compare two of them"));
            }
            None => STEP * number_in(column, &profiles[0][column])?.abs().max(1.0),
        };
        let [below, above] = [-step, step].map(|by| {
            let mut moved = profiles.clone();
            for profile in &mut moved {
                profile[column] = (number_in(column, &profile[column])? + by).to_string();
            }
            self.linearise(&moved, quantity).map(|(all, _)| all)
        });
        Ok((
            above?
                .iter()
                .zip(&below?)
                .map(|(above, below)| above.combined(0.5 / step, below, -0.5 / step))
                .collect(),
            at.1,
        ))
    }
}

impl Contrasts {
    /// Writes them as CSV, with a column for each of the profiles'. A file that is there already is replaced only by a whole one.
    #[cfg(feature = "files")]
    pub fn write(&self, path: &std::path::Path) -> std::io::Result<()> {
        use crate::table::{number_field, write_records};

        let first = &self.estimates[0];
        let names =
            first.at.keys().cloned().chain(first.against.keys().map(|column| format!("against:{column}")));
        let ratios =
            self.ratio.iter().flat_map(|name| ["", "_low", "_high"].map(|end| format!("{name}{end}")));
        let header = names.chain(["estimate", "se", "low", "high", "p"].map(String::from)).chain(ratios);
        let record = |own: &Estimate| {
            let numbers = [own.estimate, own.se, own.low, own.high, own.p]
                .into_iter()
                .chain(own.ratio.into_iter().flatten());
            own.at.values().chain(own.against.values()).cloned().chain(numbers.map(number_field)).collect()
        };
        write_records(path, [header.collect()].into_iter().chain(self.estimates.iter().map(record)))
    }
}

impl fmt::Display for Contrasts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = &ends(self.level);
        let ratio = self.ratio.map(titled);
        let of_ratio = ratio.iter().flat_map(|name| [&**name, low, high]);
        let headings =
            Vec::from_iter(["Estimate", "Std. Error", low, high, "p-value"].into_iter().chain(of_ratio));
        let row = |own: &Estimate| {
            let against = if own.against.is_empty() {
                String::new()
            } else {
                format!(" against {}", described(&own.against))
            };
            let numbers = [own.estimate, own.se, own.low, own.high, own.p]
                .into_iter()
                .chain(own.ratio.into_iter().flatten());
            line(&(described(&own.at) + &against), numbers.map(|value| number(value, 4)))
        };
        table(
            f,
            &format!("Estimated {}", self.quantity),
            &headings,
            self.estimates.iter().map(row).collect(),
        )?;
        write!(f, "{}", with_others(&self.held))
    }
}

/// Says where some columns are held, to a few digits.
pub(super) fn with_others(held: &Profile) -> String {
    let short = |value: &String| {
        value.parse().ok().filter(|_| value.len() > 8).map_or(value.clone(), |value| number(value, 4))
    };
    let held = described(&held.iter().map(|(column, value)| (column.clone(), short(value))).collect());
    if held.is_empty() {
        "Any random effects are 0".into()
    } else {
        format!("With {held}, and any random effects at 0")
    }
}
