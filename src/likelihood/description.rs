//! What a fit needs to know of a likelihood, beyond its values.

use std::{fmt, ops::RangeInclusive};

use crate::{
    Error, Result,
    util::limits::{MAX_DATA_COLUMNS, MAX_PARAMETERS, MAX_PREDICTORS},
};

/// What a likelihood takes, and how a fit should treat it. Start from [`Description::new`], whose defaults are safe.
#[derive(Clone, Debug)]
pub struct Description {
    /// Such as `binomial`.
    pub name: String,
    /// The name of each predictor's link, such as `logit`. There are K.
    pub links: Vec<String>,
    /// The values that each column of a row's data can take.
    pub data: Vec<Support>,
    /// The parameters that all rows share, other than the scale.
    pub parameters: Vec<Parameter>,
    /// What is known of the scale φ.
    pub dispersion: Dispersion,
    /// How the weights depend on the data.
    pub curvature: Curvature,
    /// Whether no observed weight is ever negative, which a pass in single precision needs on a GPU.
    pub is_convex: bool,
    /// The values of η at which the likelihood exists.
    pub eta: Support,
    /// Whether data outside their support always make the deviance NaN or infinite, so that sound data need no check.
    pub deviance_shows_bad_data: bool,
    /// Whether what it gives as the deviance is only −2 times the log density, which may be negative.
    pub is_log_density: bool,
    /// What a summary says after the link.
    pub note: &'static str,
    /// The labels that the first column of the data counts from 0, if it is a category.
    pub levels: Vec<String>,
    /// Whether the last column of the data is no response, but the [score](crate::model::Formula::with_score).
    pub has_score: bool,
    /// Whether a formula that is given alone serves all the predictors.
    pub shares_formula: bool,
    /// The curves whose coefficients are the last of the predictors.
    pub curves: Vec<SharedCurve>,
    /// Whether its CUDA form has `summed_slopes` in place of the slopes in `derivatives`.
    pub sums_slopes: bool,
    /// The names of what it predicts, of which `mu` is the mean.
    pub predictions: Vec<String>,
    /// Whether it has quantiles.
    pub has_quantiles: bool,
    /// For the Cox model, whose rows are compared within risk sets, how it takes tied events.
    pub ties: Option<Ties>,
}

/// How a partial likelihood takes events at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    /// The tied rows leave the risk set by equal steps.
    Efron,
    /// All stay in it.
    Breslow,
}

/// A penalised curve within a likelihood, which is the same in every row. It is a sum of cubic B-splines on evenly spaced
/// knots, and is 0 beyond those.
#[derive(Clone, Debug)]
pub struct SharedCurve {
    /// Such as `warp`.
    pub label: String,
    /// What it is a function of, for a plot.
    pub axis: String,
    /// There are four more knots than coefficients.
    pub knots: Vec<f64>,
}

impl SharedCurve {
    /// The number of its coefficients.
    pub fn size(&self) -> usize {
        self.knots.len().saturating_sub(4)
    }
}

/// A set of real numbers. For a response, it also says what the numbers mean.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Support {
    /// Any finite number.
    Real,
    /// A number above 0.
    Positive,
    /// A number above the first and below the second.
    Between(f64, f64),
    /// An amount that may be exactly 0.
    NonNegative,
    /// A count. A fit warns of one that is not whole.
    Count,
    /// A case, a control, or the proportion of successes in as many trials as the prior weight.
    Proportion,
    /// One of so many categories, counted from 0.
    Category(usize),
    /// Any finite number. A fit refuses a column that is plainly not standard normal.
    StandardNormal,
}

/// A number that all rows share, such as a negative binomial's θ.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Such as `theta`.
    pub name: String,
    /// The values that it can take.
    pub support: Support,
    /// Where a fit starts to search for it, which is on a log scale unless it is `Real`. With `None`, it must be given.
    pub start: Option<f64>,
}

/// What is known of the scale φ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dispersion {
    /// The scale is 1.
    Known,
    /// The scale is taken to be 1, and a fit warns if the data vary more than that.
    Checked {
        /// A family that allows for more.
        alternative: Option<&'static str>,
    },
    /// The scale is estimated with the smoothing parameters.
    Estimated,
    /// The same, for a mean and a variance that no distribution goes with.
    Quasi,
}

/// How the observed weights depend on the data. Each case spares a fit some passes that the one before needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curvature {
    /// The observed weights may depend on the data in any way.
    General,
    /// The observed weights equal Fisher's, as under a canonical link.
    Canonical,
    /// The weights are constant, so the deviance is quadratic.
    Constant,
}

impl Description {
    /// One predictor and one column of data, with no parameter and a known scale.
    pub fn new(name: &str, link: &str, response: Support) -> Self {
        Self {
            name: name.into(),
            links: vec![link.into()],
            data: vec![response],
            parameters: Vec::new(),
            dispersion: Dispersion::Known,
            curvature: Curvature::General,
            is_convex: false,
            eta: Support::Real,
            deviance_shows_bad_data: false,
            is_log_density: false,
            note: "",
            levels: Vec::new(),
            has_score: false,
            shares_formula: false,
            curves: Vec::new(),
            sums_slopes: false,
            predictions: vec!["mu".into()],
            has_quantiles: false,
            ties: None,
        }
    }

    /// The predictors that formulas are for, which are all but the coefficients of any curves.
    pub fn formulas(&self) -> usize {
        self.links.len().saturating_sub(self.curves.iter().map(SharedCurve::size).sum())
    }

    /// Whether it has a deviance, one predictor, one column of data, and at most one parameter. Only then can it have a scale.
    pub(crate) fn is_scalar(&self) -> bool {
        self.is_narrow() && !self.is_log_density
    }

    /// Whether it has one predictor, one column of data, and at most one parameter.
    pub(crate) fn is_narrow(&self) -> bool {
        self.links.len() == 1 && self.data.len() == 1 && self.parameters.len() <= 1
    }

    pub(super) fn check(&self) -> Result<()> {
        for (what, count, allowed) in [
            ("predictors", self.links.len(), 1..=MAX_PREDICTORS),
            ("columns of data", self.data.len(), 1..=MAX_DATA_COLUMNS),
            ("parameters", self.parameters.len(), 0..=MAX_PARAMETERS),
        ] {
            if !allowed.contains(&count) {
                let problem =
                    format!("has {count} {what}, and can have {} to {}", allowed.start(), allowed.end());
                return Err(Error::input(&self.name, problem));
            }
        }
        if self.formulas() == 0 || (self.has_score && self.data.len() < 2) {
            return Err(Error::input(
                &self.name,
                "needs a predictor beside its curves, and a response beside its score",
            ));
        } else if !self.is_scalar() && self.dispersion != Dispersion::Known {
            let problem =
                "can have no dispersion, unless it has a deviance, one predictor and one column of data";
            return Err(Error::input(&self.name, problem));
        }
        for parameter @ Parameter { name, support, start } in &self.parameters {
            let is_sound =
                |start: &f64| parameter.searched(*start).is_finite() && support.range().contains(start);
            if let Some(start) = start.filter(|start| !is_sound(start)) {
                let problem = format!(
                    "starts at {start}, but must be {support}, and above 0 if it cannot be any number"
                );
                return Err(Error::input(name, problem));
            }
        }
        Ok(())
    }
}

impl Parameter {
    /// A value on the scale that it is searched for on.
    pub(crate) fn searched(&self, value: f64) -> f64 {
        if self.support == Support::Real { value } else { value.ln() }
    }

    /// The reverse of [`searched`](Self::searched).
    pub(crate) fn value(&self, searched: f64) -> f64 {
        if self.support == Support::Real { searched } else { searched.exp() }
    }
}

impl Support {
    /// The range from its least member to its greatest.
    pub fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::Real | Self::StandardNormal => f64::MIN..=f64::MAX,
            Self::Category(count) => 0.0..=count as f64 - 1.0,
            Self::Positive => 0f64.next_up()..=f64::MAX,
            Self::Between(low, high) => low.next_up()..=high.next_down(),
            Self::NonNegative | Self::Count => 0.0..=f64::MAX,
            Self::Proportion => 0.0..=1.0,
        }
    }

    /// Whether it has a value, such as a count of 0, that fits ever better as η goes to infinity.
    pub(crate) fn has_edge(self) -> bool {
        match self {
            Self::Real | Self::Positive | Self::Between(..) | Self::StandardNormal => false,
            Self::NonNegative | Self::Count | Self::Proportion | Self::Category(_) => true,
        }
    }
}

/// Completes "it must be".
impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Real | Self::StandardNormal => write!(f, "finite"),
            Self::Category(count) => write!(f, "from 0 to {}", count.saturating_sub(1)),
            Self::Positive => write!(f, "finite and above 0"),
            Self::Between(low, high) => write!(f, "above {low} and below {high}"),
            Self::NonNegative | Self::Count => write!(f, "finite and at least 0"),
            Self::Proportion => write!(f, "from 0 to 1"),
        }
    }
}
