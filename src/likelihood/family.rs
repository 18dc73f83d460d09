//! A likelihood with the values of its parameters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Curvature, Description, Dispersion, Likelihood, Request, Row, Rows, Saturated, Scalar, Support, Taylor,
    Terms, Variable, Weighting, Written, families, pairs,
    terms::{Compiled, Settings},
};
use crate::{
    Error, Result,
    graph::{Graph, Params},
};

/// A [`Likelihood`], with the values of its parameters if those are fixed. Clones share the likelihood.
///
/// A built-in one is written `binomial(probit)`, or `binomial` for the default link. θ or the power may follow the link,
/// or stand for it: `negbin(log, 2.5)`, `tweedie(1.5)`. Levels and curves go there too: `ocat(low, mid, high)`,
/// `marginal-slope(warp = 8, link = 8)`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Family {
    likelihood: Arc<dyn Compiled>,
    description: Arc<Description>,
    /// A value for each parameter, or none at all.
    values: SmallVec<[f64; 2]>,
    /// The file that it was read from.
    pub(super) text: Option<Arc<str>>,
    /// Whether it is `multinom` or `ocat`, with two levels that only stand in for the data's.
    pub(super) lacks_levels: bool,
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
            text: None,
            lacks_levels: false,
        })
    }

    /// For an op's factory: the family that its parameter `family` names, which a graph may have
    /// [been given](Graph::with_family).
    pub fn from_params(params: &mut Params<'_>) -> Result<Self, String> {
        let family = Self::named_by(params)?;
        match family.has_risk_sets() {
            true => {
                Err(format!("the rows of {family} are not independent, so its pass is the graph `cox-pass`"))
            }
            false => Ok(family),
        }
    }

    fn named_by(params: &mut Params<'_>) -> Result<Self, String> {
        let name: String = params.take("family")?.ok_or("missing field `family`")?;
        params
            .attached::<Self>(&name)
            .cloned()
            .map_or_else(|| name.parse().map_err(|e: Error| e.to_string()), Ok)
    }

    /// The sizes that a graph's types can name, such as `$family.predictors`.
    pub(crate) fn sizes(params: &mut Params<'_>) -> Vec<(&'static str, usize)> {
        let Ok(family) = Self::named_by(params) else { return Vec::new() };
        let Description { links, data, parameters, .. } = family.description();
        vec![
            ("predictors", links.len()),
            ("pairs", pairs(links.len())),
            ("data", data.len()),
            ("parameters", parameters.len()),
            ("is_scalar", family.is_scalar().into()),
            ("has_risk_sets", family.has_risk_sets().into()),
        ]
    }

    /// `multinom` or `ocat` with these levels, in this order. Without them, a model takes those of its response.
    pub fn with_levels(self, levels: &[impl AsRef<str>]) -> Result<Self> {
        if !self.lacks_levels {
            return Err(Error::input(self.to_string(), "takes no levels, which are for multinom and ocat"));
        }
        families::of_levels(self.name(), &Vec::from_iter(levels.iter().map(AsRef::as_ref)))
    }

    /// Whether it needs [levels](Self::with_levels).
    pub(crate) fn lacks_levels(&self) -> bool {
        self.lacks_levels
    }

    /// The text of its likelihood file, if it has one.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// The number of its linear predictors.
    pub fn predictors(&self) -> usize {
        self.description.links.len()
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
        !matches!(self.description.dispersion, Dispersion::Estimated | Dispersion::Quasi)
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

    pub(crate) fn is_scalar(&self) -> bool {
        self.description.is_scalar()
    }

    /// Whether it is the Cox model, which has no intercept, and whose rows are not independent.
    pub(crate) fn has_risk_sets(&self) -> bool {
        self.description.ties.is_some()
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

/// For a family that [is scalar](Description::is_scalar).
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

    /// The nearest η at which the likelihood exists.
    pub(crate) fn within(&self, eta: f64) -> f64 {
        let allowed = self.description.eta.range();
        eta.clamp(*allowed.start(), *allowed.end())
    }

    /// μ and dμ/dη.
    pub(crate) fn mean_and_slope(&self, eta: f64) -> (f64, f64) {
        let mut slope = [0.0];
        (self.likelihood.mean(&[eta], &mut slope), slope[0])
    }
}

impl Graph {
    /// Sets the parameter `family`. Unlike its name alone, this also serves for a family that is not built in.
    pub fn with_family(self, family: &Family) -> Self {
        let name = family.to_string();
        self.attach(&name, family.clone()).param("family", name)
    }
}
