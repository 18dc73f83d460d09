//! How a family is named in text, and how it is stored.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Family, families};
use crate::{Error, Result};

/// A family in a file. One that has a likelihood file keeps all of that, so it needs nothing else to be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Written {
    Named(String),
    File { likelihood: String, parameters: Vec<f64> },
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, arguments) = split(text);
        families::named(name, &arguments)
    }
}

/// The name and the arguments in `name(link, 2.5)`.
fn split(text: &str) -> (&str, Vec<&str>) {
    let parts = text.trim_end().strip_suffix(')').and_then(|text| text.split_once('('));
    let (name, inside) = parts.unwrap_or((text, ""));
    (name.trim(), inside.split(',').map(str::trim).filter(|argument| !argument.is_empty()).collect())
}

/// The numbers that end some arguments, and those before them.
pub(super) fn with_values<'a>(arguments: &'a [&'a str]) -> (&'a [&'a str], Vec<f64>) {
    let mut values = Vec::from_iter(arguments.iter().rev().map_while(|argument| argument.parse().ok()));
    values.reverse();
    (&arguments[..arguments.len() - values.len()], values)
}

impl Family {
    /// The same with these values, if there are any.
    pub(super) fn with_any(self, values: &[f64]) -> Result<Self> {
        if values.is_empty() { Ok(self) } else { self.with_parameters(values) }
    }
}

impl Written {
    /// The family that it stands for, which may be this one of the caller's own.
    pub fn read(&self, own: Option<&Family>) -> Result<Family> {
        match self {
            Self::File { likelihood, parameters } => Family::from_toml(likelihood)?.with_any(parameters),
            Self::Named(text) => {
                let (name, arguments) = split(text);
                let (links, values) = with_values(&arguments);
                let own = own.filter(|own| own.name() == name && own.arguments() == links);
                own.map_or_else(|| text.parse(), |own| own.clone().with_any(&values))
            }
        }
    }
}

impl TryFrom<Written> for Family {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        written.read(None)
    }
}

impl From<Family> for Written {
    fn from(family: Family) -> Self {
        match family.text().filter(|_| !family.lacks_levels) {
            Some(text) => Self::File { likelihood: text.into(), parameters: family.values().into() },
            None => Self::Named(family.to_string()),
        }
    }
}

impl Family {
    /// What tells it from others of its name, but for the values of its parameters.
    fn arguments(&self) -> Vec<String> {
        let description = self.description();
        let curves = description.curves.iter().map(|curve| format!("{} = {}", curve.label, curve.size()));
        let ties = description.ties.map(|ties| format!("{ties:?}").to_lowercase());
        match self.is_scalar() {
            true => description.links.clone(),
            false => description
                .levels
                .iter()
                .filter(|_| !self.lacks_levels)
                .cloned()
                .chain(curves)
                .chain(ties)
                .collect(),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments().into_iter().chain(self.values().iter().map(f64::to_string));
        match Vec::from_iter(arguments).join(", ") {
            none if none.is_empty() => f.write_str(self.name()),
            arguments => write!(f, "{}({arguments})", self.name()),
        }
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Families are equal if they are written alike.
impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string() && self.text() == other.text()
    }
}
