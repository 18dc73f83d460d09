//! Response distributions with their links.

mod row;

pub(super) use row::log_normal_cdf;

use std::{fmt, str::FromStr};

pub(crate) use row::{LEAST_WEIGHT, Weights};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    device::Source,
    graph::{CpuCall, Signature},
};

/// The distribution of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Any real number, with an unknown variance.
    Gaussian,
    /// A proportion, whose prior weight is the number of trials.
    Binomial,
    /// A count.
    Poisson,
    /// A positive number, with an unknown scale.
    Gamma,
    /// A count whose variance is μ + μ²/θ.
    Negbin,
    /// A positive number or an exact zero, whose variance is an unknown scale times a power of μ.
    Tweedie,
}

/// The function that takes the mean μ to the linear predictor η.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// μ
    Identity,
    /// log μ
    Log,
    /// log(μ / (1 − μ))
    Logit,
    /// Φ⁻¹(μ)
    Probit,
    /// log(−log(1 − μ))
    Cloglog,
    /// 1 / μ
    Inverse,
}

/// A distribution with a link. It is written `binomial(probit)`, or `binomial` for the default link.
///
/// θ or the power may follow the link, or stand for it: `negbin(log, 2.5)`, `tweedie(1.5)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Family {
    distribution: Distribution,
    link: Link,
    shape: Option<f64>,
}

/// Each distribution's default link is its first. `family.cuh` numbers the pairs in this order.
const FAMILIES: [(Distribution, Link); 9] = [
    (Distribution::Gaussian, Link::Identity),
    (Distribution::Binomial, Link::Logit),
    (Distribution::Binomial, Link::Probit),
    (Distribution::Binomial, Link::Cloglog),
    (Distribution::Poisson, Link::Log),
    (Distribution::Gamma, Link::Log),
    (Distribution::Gamma, Link::Inverse),
    (Distribution::Negbin, Link::Log),
    (Distribution::Tweedie, Link::Log),
];

impl Family {
    /// Pairs a distribution with a link, or with its default: identity, logit, and log for the rest.
    pub fn new(distribution: Distribution, link: Option<Link>) -> Result<Self> {
        Self::named(&distribution.to_string(), link.map(|link| link.to_string()).as_deref())
    }

    /// The distribution.
    pub fn distribution(&self) -> Distribution {
        self.distribution
    }

    /// The link.
    pub fn link(&self) -> Link {
        self.link
    }

    /// θ for the negative binomial, or Tweedie's power. With no θ, a fit estimates it.
    pub fn shape(&self) -> Option<f64> {
        self.shape
    }

    /// Fixes θ or the power.
    pub fn with_shape(self, shape: f64) -> Result<Self> {
        match self.distribution {
            Distribution::Negbin if !(shape > 0.0 && shape.is_finite()) => {
                Err(Error::input("theta", format!("is {shape}, but must be a positive number")))
            }
            Distribution::Tweedie if !(shape > 1.0 && shape < 2.0) => {
                Err(Error::input("power", format!("is {shape}, but must be above 1 and below 2")))
            }
            Distribution::Negbin | Distribution::Tweedie => Ok(Self { shape: Some(shape), ..self }),
            other => Err(Error::input(other.to_string(), "has no theta or power")),
        }
    }

    /// Whether its observed weights are Fisher's.
    pub(crate) fn is_canonical(&self) -> bool {
        matches!(self.link, Link::Identity | Link::Logit | Link::Inverse)
            || self.distribution == Distribution::Poisson
    }

    /// Whether the scale φ is fixed at 1.
    pub fn has_known_scale(&self) -> bool {
        matches!(self.distribution, Distribution::Binomial | Distribution::Poisson | Distribution::Negbin)
    }

    /// Whether θ or the power is wanted, but not fixed.
    pub(crate) fn lacks_shape(&self) -> bool {
        self.shape.is_none() && matches!(self.distribution, Distribution::Negbin | Distribution::Tweedie)
    }

    fn named(name: &str, link: Option<&str>) -> Result<Self> {
        let same = |known: &dyn fmt::Display, text: &str| known.to_string().eq_ignore_ascii_case(text.trim());
        let name = if name.trim() == "nb" { "negbin" } else { name };
        let pairs: Vec<_> = FAMILIES.into_iter().filter(|pair| same(&pair.0, name)).collect();
        if pairs.is_empty() {
            return Err(Error::input(
                name,
                "is not a supported family: use gaussian, binomial, poisson, gamma, negbin or tweedie",
            ));
        }
        let pair = pairs.iter().find(|pair| link.is_none_or(|link| same(&pair.1, link)));
        pair.map(|&(distribution, link)| Self { distribution, link, shape: None }).ok_or_else(|| {
            let links = pairs.iter().map(|pair| pair.1.to_string()).collect::<Vec<_>>().join(", ");
            Error::input(
                link.unwrap_or_default(),
                format!("is not a supported link for {name}, which has: {links}"),
            )
        })
    }

    /// Readies a source that includes `family.cuh`.
    pub(super) fn define(&self, source: Source) -> Source {
        let number = FAMILIES.iter().position(|&pair| pair == (self.distribution, self.link));
        let source = source.define("FAMILY", number.expect("a family is made only from the table"));
        source.define_as("FIXED_SHAPE", format!("{:e}", self.shape.unwrap_or(0.0)))
    }

    /// Adds the ports of the response. A `shape` takes the place of the family's own.
    pub(super) fn response(&self, signature: Signature) -> Signature {
        let shape = if self.lacks_shape() { "f64[fits]" } else { "f64[fits]?" };
        signature.reads("y", "f64[fits, n]").reads("weights", "f64[fits, n]?").reads("shape", shape)
    }

    /// The family of one fit.
    pub(super) fn of(&self, call: &CpuCall<'_>, fit: usize) -> Self {
        Self { shape: call.optional("shape").map(|shapes| shapes[fit]).or(self.shape), ..*self }
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim_end().strip_suffix(')').and_then(|text| text.split_once('('));
        let (name, inside) = parts.unwrap_or((text, ""));
        let (link, last) = inside.rsplit_once(',').unwrap_or(("", inside));
        let named = |link: &str| Self::named(name, Some(link).filter(|link| !link.trim().is_empty()));
        last.trim().parse().map_or_else(|_| named(inside), |shape| named(link)?.with_shape(shape))
    }
}

impl TryFrom<String> for Family {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Family> for String {
    fn from(family: Family) -> Self {
        family.to_string()
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape.map_or(String::new(), |shape| format!(", {shape}"));
        write!(f, "{}({}{shape})", self.distribution, self.link)
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
