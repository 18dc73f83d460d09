//! Likelihood-ratio tests, for the terms whose Wald tests rest on too few events.
//!
//! Wald's test takes the deviance to be quadratic. Where a few events carry a term's evidence it is far from that, and
//! the p-value can be too small by orders of magnitude. The model is then fitted again without the term, at the same
//! smoothing parameters, by a penalty that holds the term's coefficients at 0.

mod screen;

use std::ops::Range;

pub use screen::doubtful;

use super::{Test, significance::Tests};
use crate::{
    model::{Span, Terms},
    stats::tail,
};

/// A smooth keeps Wood's p-value unless the quadratic makes that too small: at all if it is below `SMALL`, and
/// otherwise by a factor of `GROSS`.
const SMALL: f64 = 1e-3;
const GROSS: f64 = 5.0;

/// A term to be tested by a fit without it.
pub struct Refit {
    /// Its place among the [`testable`] ones or, after those, among the terms that have several coefficients.
    term: usize,
    /// Its coefficients in the model.
    pub columns: Range<usize>,
    /// The β to start from.
    pub guess: Vec<f64>,
    /// The rise in the penalised deviance if that were quadratic, over the scale.
    wald: f64,
    is_separated: bool,
    /// Takes a rise in the penalised deviance to a χ² statistic, allowing for the scale and any sandwich.
    per_deviance: f64,
    null: NullDistribution,
}

/// The distribution of a term's statistic, if the term is zero.
struct NullDistribution {
    /// What twice the log of the marginal likelihood loses by the term's penalised part.
    complexity: f64,
    degrees_of_freedom: f64,
    /// The λ that were estimated. Each is infinite about half the time, and otherwise adds a degree of freedom.
    variances: usize,
    residual_df: Option<f64>,
}

/// The model's columns of each term that can be tested: the parametric coefficients, and then the smooths.
pub fn testable(terms: &Terms) -> impl Iterator<Item = Range<usize>> {
    terms.parametric.iter().map(|&j| j..j + 1).chain(terms.smooths.iter().map(|span| span.columns.clone()))
}

impl Refit {
    /// `rise` is that of the penalised deviance. If the refit failed it is NaN, and then so is the p-value.
    pub fn report(&self, rise: f64, scale: f64, terms: &Terms, tests: &mut Tests) {
        let statistic = rise * self.per_deviance;
        let p = self.null.tail(statistic);
        if let Some(coefficient) = tests.parametric.get_mut(self.term) {
            coefficient.p = p;
            coefficient.test = Test::LikelihoodRatio;
            return;
        }
        let place = self.term - terms.parametric.len();
        let Some(Span { label, .. }) = terms.smooths.get(place) else {
            let whole = &mut tests.wholes[place - terms.smooths.len()];
            return (whole.p, whole.test) = (p, Test::LikelihoodRatio);
        };
        let Some(smooth) = tests.smooths.iter_mut().find(|smooth| smooth.label == *label) else { return };
        // About the logarithm of the factor by which the quadratic makes the p-value too small.
        let error = 0.5 * (self.wald - rise / scale);
        let is_misled = error > GROSS.ln() || (smooth.p < SMALL && error > 0.0 && p > smooth.p);
        if self.is_separated || is_misled || p.is_nan() {
            smooth.p = p;
            smooth.test = Test::LikelihoodRatio;
        }
    }
}

impl NullDistribution {
    fn tail(&self, statistic: f64) -> f64 {
        let mut weight = 0.5f64.powi(self.variances as i32);
        let mut p = 0.0;
        for finite in 0..=self.variances {
            let q = statistic - self.complexity;
            let df = self.degrees_of_freedom + finite as f64;
            p += weight * if df > 0.0 { tail(q, df, self.residual_df) } else { f64::from(q <= 0.0) };
            weight *= (self.variances - finite) as f64 / (finite + 1) as f64;
        }
        p
    }
}
