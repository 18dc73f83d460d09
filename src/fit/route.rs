//! Chooses how a search gets its criterion, so as to read the rows least.

use super::runner::Runner;
use crate::ops::Distribution;

/// With fewer rows than this, or than this for each coefficient, the weights change too much and passes cost little.
const LEAST_ROWS: usize = 10_000;
const LEAST_ROWS_EACH: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// The deviance is quadratic in β, so its sums are made once.
    Quadratic,
    /// A few passes, each with a search over its expansion.
    Surrogate,
    /// PIRLS at each ρ.
    Exact,
}

impl Route {
    /// For a fit of so many rows. An expansion has no part for θ or for groups.
    pub fn of(runner: &Runner, rows: usize) -> Self {
        let is_large = rows >= LEAST_ROWS.max(LEAST_ROWS_EACH * runner.model.coefficients());
        if runner.family.distribution() == Distribution::Gaussian {
            Self::Quadratic
        } else if is_large && !runner.family.lacks_shape() && runner.model.0.groups.is_none() {
            Self::Surrogate
        } else {
            Self::Exact
        }
    }

    /// For a fit of all the model's rows.
    pub fn of_all(runner: &Runner) -> Self {
        Self::of(runner, runner.model.0.response.count)
    }
}
