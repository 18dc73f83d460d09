//! What a pass takes from a likelihood of one predictor: each row's terms, with its prior weight and the floor on its
//! weights. `family.cuh` is the twin of this file.

use serde::Deserialize;

use super::{Derivatives, Likelihood, Row, Scalar};

/// Weights that can vanish stop here, so that separated data leave the Hessian definite.
pub const MIN_WEIGHT: f64 = 1e-10;

/// The weights W in XᵀWX. `family.cuh` numbers them in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weighting {
    /// Newton's: half the second derivative of the deviance.
    #[default]
    Observed,
    /// The expectation of the observed weights.
    Fisher,
    /// Fisher's at an η guessed from y, with the score of a linear model about that guess. For a family that is not
    /// scalar, it is the size of each predictor's own weight at η, with none between predictors.
    Start,
}

/// One row's part of a pass, with its prior weight.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub deviance: f64,
    pub score: f64,
    pub weight: f64,
}

/// Some adjacent rows of one fit. A prior weight of zero drops a row, whatever its y.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub y: &'a [f64],
    pub priors: Option<&'a [f64]>,
    pub eta: &'a [f64],
}

/// What is wanted of some rows. Nothing else is computed.
pub enum Request<'a> {
    /// A negative prior weight makes the deviance NaN, so that the check of the response looks at the rows.
    Pass {
        weighting: Weighting,
        deviances: &'a mut [f64],
        scores: &'a mut [f64],
        weights: &'a mut [f64],
    },
    Weights {
        weighting: Weighting,
        scores: &'a mut [f64],
        weights: &'a mut [f64],
    },
    /// The derivatives of the observed weights.
    Slopes(&'a mut [f64]),
}

/// What a family adds to its likelihood.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub parameters: &'a [f64],
    pub is_floored: bool,
}

/// The loops over rows, compiled for each likelihood, so that none makes a virtual call for a row.
pub(super) trait Compiled: Likelihood {
    fn evaluate(&self, settings: Settings, rows: Rows, request: Request);

    /// A row before it is multiplied by its prior weight.
    fn scalar(&self, settings: Settings, y: f64, prior: f64, eta: f64) -> Scalar;

    fn terms(&self, settings: Settings, weighting: Weighting, y: f64, prior: f64, eta: f64) -> Terms;
}

impl<L: Likelihood> Compiled for L {
    fn evaluate(&self, settings: Settings, rows: Rows, request: Request) {
        let prior = |i: usize| rows.priors.map_or(1.0, |priors| priors[i]);
        let inputs = rows.y.iter().zip(rows.eta).enumerate();
        match request {
            Request::Pass { weighting, deviances, scores, weights } => {
                for ((((i, (&y, &eta)), deviance), score), weight) in
                    inputs.zip(deviances).zip(scores).zip(weights)
                {
                    let terms = self.terms(settings, weighting, y, prior(i), eta);
                    *deviance = if prior(i) < 0.0 { f64::NAN } else { terms.deviance };
                    *score = terms.score;
                    *weight = terms.weight;
                }
            }
            Request::Weights { weighting, scores, weights } => {
                for (((i, (&y, &eta)), score), weight) in inputs.zip(scores).zip(weights) {
                    let terms = self.terms(settings, weighting, y, prior(i), eta);
                    *score = terms.score;
                    *weight = terms.weight;
                }
            }
            Request::Slopes(slopes) => {
                for ((i, (&y, &eta)), slope) in inputs.zip(slopes) {
                    *slope = match prior(i) {
                        0.0 => 0.0,
                        prior => prior * self.scalar(settings, y, prior, eta).slope,
                    };
                }
            }
        }
    }

    #[inline(always)]
    fn scalar(&self, settings: Settings, y: f64, prior: f64, eta: f64) -> Scalar {
        let [mut score, mut observed, mut expected, mut slope] = [[0.0]; 4];
        let mut out = Derivatives {
            deviance: 0.0,
            score: &mut score,
            observed: &mut observed,
            expected: &mut expected,
            slope: &mut slope,
        };
        self.derivatives(Row { y: &[y], prior, eta: &[eta], parameters: settings.parameters }, &mut out);
        let deviance = out.deviance;
        let scalar = Scalar {
            deviance,
            score: score[0],
            observed: observed[0],
            expected: expected[0],
            slope: slope[0],
        };
        if settings.is_floored { scalar.floored(prior) } else { scalar }
    }

    #[inline(always)]
    fn terms(&self, settings: Settings, weighting: Weighting, y: f64, prior: f64, eta: f64) -> Terms {
        if prior == 0.0 {
            return Terms::default();
        }
        let mut at = [eta];
        if weighting == Weighting::Start {
            self.start(Row { y: &[y], prior, eta: &[eta], parameters: settings.parameters }, &mut at);
        }
        let row = self.scalar(settings, y, prior, at[0]);
        let weight = if weighting == Weighting::Observed { row.observed } else { row.expected };
        Terms {
            deviance: prior * row.deviance,
            score: prior
                * (row.score + if weighting == Weighting::Start { weight * (at[0] - eta) } else { 0.0 }),
            weight: prior * weight,
        }
    }
}

impl Scalar {
    #[inline(always)]
    fn floored(self, prior: f64) -> Self {
        // A tiny rate with a huge exposure as its prior weight is not separation.
        let min_weight = MIN_WEIGHT / prior.max(1.0);
        // A weight that is clearly negative is the likelihood's own, and is not vanishing.
        let vanishes = |weight: f64| weight.abs() < 2.0 * min_weight;
        if !(vanishes(self.observed) || vanishes(self.expected)) {
            return self;
        }
        // A parabola joins the floor to the weight, since a search would stall at a corner.
        let bend = |weight: f64| if vanishes(weight) { (0.5 * weight / min_weight).max(0.0) } else { 1.0 };
        let floor =
            |weight: f64| if vanishes(weight) { min_weight * (1.0 + bend(weight).powi(2)) } else { weight };
        let slope = self.slope * bend(self.observed);
        Self { observed: floor(self.observed), expected: floor(self.expected), slope, ..self }
    }
}
