//! Response distributions with their links.

mod row;

pub(super) use row::log_normal_cdf;

use std::{fmt, str::FromStr};

pub(crate) use row::Weights;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, device::Source};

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
}

/// A distribution with a link. It is written `binomial(probit)`, or `binomial` for the default link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Family {
    distribution: Distribution,
    link: Link,
}

/// Each distribution's default link is its first. `family.cuh` numbers the pairs in this order.
const FAMILIES: [(Distribution, Link); 6] = [
    (Distribution::Gaussian, Link::Identity),
    (Distribution::Binomial, Link::Logit),
    (Distribution::Binomial, Link::Probit),
    (Distribution::Binomial, Link::Cloglog),
    (Distribution::Poisson, Link::Log),
    (Distribution::Gamma, Link::Log),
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

    /// Whether the scale φ is fixed at 1.
    pub fn has_known_scale(&self) -> bool {
        matches!(self.distribution, Distribution::Binomial | Distribution::Poisson)
    }

    fn named(name: &str, link: Option<&str>) -> Result<Self> {
        let same = |known: &dyn fmt::Display, text: &str| known.to_string().eq_ignore_ascii_case(text.trim());
        let pairs: Vec<_> = FAMILIES.into_iter().filter(|pair| same(&pair.0, name)).collect();
        if pairs.is_empty() {
            return Err(Error::input(
                name,
                "is not a supported family: use gaussian, binomial, poisson or gamma",
            ));
        }
        let pair = pairs.iter().find(|pair| link.is_none_or(|link| same(&pair.1, link)));
        pair.map(|&(distribution, link)| Self { distribution, link }).ok_or_else(|| {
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
        source.define("FAMILY", number.expect("a family is made only from the table"))
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim_end().strip_suffix(')').and_then(|text| text.split_once('('));
        parts.map_or_else(|| Self::named(text, None), |(name, link)| Self::named(name, Some(link)))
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
        write!(f, "{}({})", self.distribution, self.link)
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
