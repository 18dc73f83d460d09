//! A likelihood with the values of its parameters, and how one is named.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Curvature, Description, Dispersion, Likelihood, ParameterDerivatives, Request, Row, Rows, Saturated,
    Scalar, Support, Taylor, Terms, Variable, Weighting, families,
    terms::{Compiled, Settings},
};
use crate::{
    Error, Result,
    graph::{Graph, Params},
};

/// A [`Likelihood`], with the values of its parameters if those are fixed. Clones share the likelihood.
///
/// A built-in one is written `binomial(probit)`, or `binomial` for the default link. θ or the power may follow the link,
/// or stand for it: `negbin(log, 2.5)`, `tweedie(1.5)`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Family {
    likelihood: Arc<dyn Compiled>,
    description: Arc<Description>,
    /// A value for each parameter, or none at all.
    values: SmallVec<[f64; 2]>,
}

impl Family {
    /// Takes a likelihood of your own. A fit estimates any of its parameters that are not then fixed.
    pub fn new(likelihood: impl Likelihood) -> Result<Self> {
        let description = likelihood.describe();
        description.check()?;
        Ok(Self {
            likelihood: Arc::new(likelihood),
            description: description.into(),
            values: SmallVec::new(),
        })
    }

    /// For an op's factory: the family that its parameter `family` names, which a graph may have
    /// [been given](Graph::with_family).
    pub fn from_params(params: &mut Params<'_>) -> Result<Self, String> {
        let name: String = params.take("family")?.ok_or("missing field `family`")?;
        params
            .attached::<Self>(&name)
            .cloned()
            .map_or_else(|| name.parse().map_err(|e: Error| e.to_string()), Ok)
    }

    /// The likelihood.
    pub fn likelihood(&self) -> &dyn Likelihood {
        &*self.likelihood
    }

    /// What its likelihood says of itself.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Such as `binomial`.
    pub fn name(&self) -> &str {
        &self.description.name
    }

    /// The link of its first predictor, such as `logit`.
    pub fn link(&self) -> &str {
        &self.description.links[0]
    }

    /// The name and the value of each parameter, if they are fixed.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, f64)> {
        self.description.parameters.iter().map(|parameter| &*parameter.name).zip(self.values.iter().copied())
    }

    /// The value of its first parameter: θ for the negative binomial, or Tweedie's power. With no θ, a fit estimates it.
    pub fn shape(&self) -> Option<f64> {
        self.values.first().copied()
    }

    /// Fixes the only parameter, such as θ or the power.
    pub fn with_shape(self, shape: f64) -> Result<Self> {
        self.with_parameters(&[shape])
    }

    /// Fixes every parameter.
    pub fn with_parameters(self, values: &[f64]) -> Result<Self> {
        let parameters = &self.description.parameters;
        if values.len() != parameters.len() {
            let problem = match parameters.len() {
                0 => "has no theta, power or other parameter".into(),
                count => format!("has {count} parameters, and was given {}", values.len()),
            };
            return Err(Error::input(self.name(), problem));
        }
        match parameters
            .iter()
            .zip(values)
            .find(|(parameter, value)| !parameter.support.range().contains(value))
        {
            Some((parameter, value)) => {
                Err(Error::input(&parameter.name, format!("is {value}, but must be {}", parameter.support)))
            }
            None => Ok(self.at(values)),
        }
    }

    /// Whether the scale φ is fixed at 1.
    pub fn has_known_scale(&self) -> bool {
        self.description.dispersion != Dispersion::Estimated
    }

    /// The mean at a linear predictor, for a family that has one.
    pub fn mean(&self, eta: f64) -> f64 {
        self.mean_and_slope(eta).0
    }

    /// This family at parameter values that have not been checked.
    pub(crate) fn at(&self, values: &[f64]) -> Self {
        Self { values: SmallVec::from_slice(values), ..self.clone() }
    }

    pub(crate) fn values(&self) -> &[f64] {
        &self.values
    }

    /// Whether it has parameters that are not fixed.
    pub(crate) fn has_free_parameters(&self) -> bool {
        self.values.len() < self.description.parameters.len()
    }

    /// The values that the first column of its data can take.
    pub(crate) fn support(&self) -> Support {
        self.description.data[0]
    }

    /// Whether its observed weights are Fisher's.
    pub(crate) fn is_canonical(&self) -> bool {
        self.description.curvature != Curvature::General
    }

    pub(crate) fn is_quadratic(&self) -> bool {
        self.description.curvature == Curvature::Constant
    }

    /// Whether its weights stay the same through a whole search.
    pub(crate) fn has_constant_weights(&self) -> bool {
        self.is_quadratic() && !self.has_free_parameters()
    }

    /// Whether it is a linear model whose scale is the residuals' variance.
    pub(crate) fn is_linear_model(&self) -> bool {
        self.is_quadratic() && !self.has_known_scale()
    }

    /// Whether it has a deviance, one predictor, one column of data, and at most one parameter.
    pub(crate) fn is_scalar(&self) -> bool {
        let Description { links, data, parameters, is_log_density, .. } = &*self.description;
        links.len() == 1 && data.len() == 1 && parameters.len() <= 1 && !is_log_density
    }

    /// Whether its weights have a floor, since they can vanish.
    pub(crate) fn is_floored(&self) -> bool {
        self.is_scalar() && self.support().has_edge()
    }

    /// The saturated log likelihood, with its derivatives in the logarithm of a variable.
    pub(crate) fn saturated_at(&self, saturated: &Saturated, scale: f64, by: Variable) -> Taylor {
        let mut sum = Taylor { value: saturated.constant, ..Taylor::default() };
        for node in &saturated.nodes {
            let term = self.likelihood.saturated_at(node.at, scale, &self.values, by);
            sum.value += node.weight * term.value;
            sum.slope += node.weight * term.slope;
            sum.curvature += node.weight * term.curvature;
        }
        sum
    }
}

/// For a family that [is scalar](Self::is_scalar).
impl Family {
    fn settings(&self) -> Settings<'_> {
        Settings { parameters: &self.values, is_floored: self.support().has_edge() }
    }

    pub(crate) fn evaluate(&self, rows: Rows, request: Request) {
        self.likelihood.evaluate(self.settings(), rows, request);
    }

    /// A row before it is multiplied by its prior weight.
    pub(crate) fn scalar(&self, y: f64, prior: f64, eta: f64) -> Scalar {
        self.likelihood.scalar(self.settings(), y, prior, eta)
    }

    pub(crate) fn terms(&self, weighting: Weighting, y: f64, prior: f64, eta: f64) -> Terms {
        self.likelihood.terms(self.settings(), weighting, y, prior, eta)
    }

    /// An η near y, but finite.
    pub(crate) fn start(&self, y: f64, prior: f64) -> f64 {
        let mut eta = [0.0];
        self.likelihood.start(Row { y: &[y], prior, eta: &[0.0], parameters: &self.values }, &mut eta);
        eta[0]
    }

    /// μ and dμ/dη.
    pub(crate) fn mean_and_slope(&self, eta: f64) -> (f64, f64) {
        let mut slope = [0.0];
        (self.likelihood.mean(&[eta], &mut slope), slope[0])
    }

    /// A row's part of the slope and of the curvature of the REML criterion in the logarithm of the parameter, before
    /// its prior weight. `pull` is the row's product with H⁻¹ times the slope of log|H| in β.
    pub(crate) fn parameter_terms(
        &self,
        y: f64,
        prior: f64,
        eta: f64,
        leverage: f64,
        pull: f64,
    ) -> (f64, f64) {
        let [mut score, mut observed] = [[0.0]; 2];
        let mut out = ParameterDerivatives {
            deviance: 0.0,
            curvature: 0.0,
            score: &mut score,
            observed: &mut observed,
        };
        let row = Row { y: &[y], prior, eta: &[eta], parameters: &self.values };
        self.likelihood.parameter_derivatives(row, 0, &mut out);
        (0.5 * (out.deviance + leverage * out.observed[0] + pull * out.score[0]), 0.5 * out.curvature)
    }
}

impl Graph {
    /// Sets the parameter `family`. Unlike its name alone, this also serves for a family that is not built in.
    pub fn with_family(self, family: &Family) -> Self {
        let name = family.to_string();
        self.attach(&name, family.clone()).param("family", name)
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, link, shape) = split(text);
        let family = families::named(name, link)?;
        shape.into_iter().try_fold(family, Self::with_shape)
    }
}

impl Family {
    /// This family with any parameter that `text` gives, if that names it.
    pub(crate) fn as_named(&self, text: &str) -> Option<Result<Self>> {
        let (name, link, shape) = split(text);
        let is_named = name == self.name() && link == Some(self.link());
        is_named.then(|| shape.into_iter().try_fold(self.clone(), Self::with_shape))
    }
}

/// The name, the link and the parameter in `name(link, 2.5)`. Either of those in brackets may be left out.
fn split(text: &str) -> (&str, Option<&str>, Option<f64>) {
    let parts = text.trim_end().strip_suffix(')').and_then(|text| text.split_once('('));
    let (name, inside) = parts.unwrap_or((text, ""));
    let (first, last) = inside.rsplit_once(',').unwrap_or(("", inside));
    let shape = last.trim().parse().ok();
    let link = if shape.is_some() { first } else { inside };
    (name, Some(link).filter(|link| !link.trim().is_empty()), shape)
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
        write!(f, "{}({}", self.name(), self.description.links.join(", "))?;
        self.values.iter().try_for_each(|value| write!(f, ", {value}"))?;
        write!(f, ")")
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
        self.to_string() == other.to_string()
    }
}
