//! What a fit reports of each group's random effects.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{stats::quantiles, util::reals};

/// The random effects of one grouping, from all the terms that have it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RandomEffects {
    /// The number of levels.
    pub levels: usize,
    /// Each effect's standard deviation, by a name such as `(Intercept)` or `time`.
    pub sd: IndexMap<String, Component>,
    /// The correlation of each pair that has one, by a name such as `(Intercept),time`.
    pub correlation: IndexMap<String, Component>,
    /// Whether the covariance is on the boundary: some combination of the effects has no variance.
    pub is_singular: bool,
    /// Whether they were integrated out by quadrature.
    pub is_integrated: bool,
}

/// A standard deviation or a correlation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Component {
    /// The estimated value.
    #[serde(with = "reals")]
    pub estimate: f64,
    /// The standard error of its logarithm, or of its inverse hyperbolic tangent.
    #[serde(with = "reals")]
    spread: f64,
    is_correlation: bool,
}

impl RandomEffects {
    pub(crate) fn new(levels: usize) -> Self {
        Self {
            levels,
            sd: IndexMap::new(),
            correlation: IndexMap::new(),
            is_singular: false,
            is_integrated: false,
        }
    }

    /// A name that an earlier term has is followed by this one's label.
    pub(crate) fn add_sd(&mut self, name: String, label: &str, sd: Component) {
        self.sd.insert(if self.sd.contains_key(&name) { format!("{name} in {label}") } else { name }, sd);
    }
}

impl Component {
    pub(crate) fn sd(estimate: f64, spread: f64) -> Self {
        Self { estimate, spread, is_correlation: false }
    }

    pub(crate) fn correlation(estimate: f64, spread: f64) -> Self {
        Self { estimate, spread, is_correlation: true }
    }

    /// Wald's interval at a level such as 0.95, which is symmetric in the logarithm or in Fisher's z. It is NaN on the boundary.
    pub fn interval(&self, level: f64) -> [f64; 2] {
        let reach = quantiles::normal(0.5 + 0.5 * level) * self.spread;
        let moved = |by: f64| {
            if self.is_correlation { (self.estimate.atanh() + by).tanh() } else { self.estimate * by.exp() }
        };
        [moved(-reach), moved(reach)]
    }
}
