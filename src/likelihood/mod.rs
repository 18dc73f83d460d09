//! The log likelihood of one row, and its derivatives in the linear predictors.
//!
//! A [`Likelihood`] knows nothing of penalties, of the search, or of how a Hessian is held. A [`Family`] is one with
//! the values of its parameters, and is what models and ops take. Each built-in one is a file in `families`.

mod description;
mod families;
mod family;
mod file;
mod saturated;
mod terms;

pub use description::{Curvature, Description, Dispersion, Parameter, Support};
pub use family::Family;
pub use saturated::{Node, Observation, Observations, Saturated, Taylor, Variable};
pub(crate) use terms::{MIN_WEIGHT, Request, Rows, Terms, Weighting};

/// The distribution of one row's data, given K linear predictors and some parameters.
///
/// Work from η and not from the mean, which rounds to the edge of its range long before the likelihood does.
/// `docs/likelihoods.md` has an example.
pub trait Likelihood: Send + Sync + 'static {
    /// Its name, predictors, data and parameters.
    fn describe(&self) -> Description;

    /// A row's deviance, and the derivatives of that in `row.eta`.
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>);

    /// Finite predictors at which a row fits well. It must not read `row.eta`.
    fn start(&self, row: Row<'_>, eta: &mut [f64]);

    /// What is predicted, and its gradient in the predictors.
    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64;

    /// The [`derivatives`](Self::derivatives) of many rows, for a likelihood that is quicker that way. `out` has a column for
    /// each number in [`Derivatives`], in the order of its fields.
    fn derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        let k = rows.eta.len();
        let count = rows.eta[0].len();
        let mut values = vec![0.0; out.len() / count];
        rows.each(|i, row| {
            let (score, rest) = values[1..].split_at_mut(k);
            let (observed, rest) = rest.split_at_mut(k * (k + 1) / 2);
            let (expected, slope) = rest.split_at_mut(observed.len());
            let mut found = Derivatives { deviance: 0.0, score, observed, expected, slope };
            self.derivatives(row, &mut found);
            values[0] = found.deviance;
            out[i..].iter_mut().step_by(count).zip(&values).for_each(|(slot, value)| *slot = *value);
        });
    }

    /// The same functions in CUDA C++. Without them, it runs on the CPU only.
    fn cuda(&self) -> Option<String> {
        None
    }

    /// The variance function V, and dV/dμ. It is needed unless the dispersion is [`Dispersion::Known`].
    fn variance(&self, _mean: f64, _parameters: &[f64]) -> (f64, f64) {
        (f64::NAN, f64::NAN)
    }

    /// Derivatives in the logarithm of one parameter. They are needed if a fit is to estimate that.
    fn parameter_derivatives(&self, _row: Row<'_>, _parameter: usize, out: &mut ParameterDerivatives<'_>) {
        out.deviance = f64::NAN;
    }

    /// Sums up the log likelihood that the deviance leaves out. By default that is −½ log φ for each row.
    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        Saturated { constant: 0.0, nodes: vec![Node { at: 1.0, weight: rows.y.len() as f64 }] }
    }

    /// The [`saturated`](Self::saturated) log likelihood at a node, with its derivatives in the logarithm of a
    /// variable that is estimated.
    fn saturated_at(&self, _node: f64, scale: f64, _parameters: &[f64], by: Variable) -> Taylor {
        let slope = if by == Variable::Scale { -0.5 } else { 0.0 };
        Taylor { value: -0.5 * scale.ln(), slope, curvature: 0.0 }
    }

    /// For a response with an edge, such as a count of 0: the |η| at which such a row has a weight of about e^−`depth`.
    fn tail(&self, depth: f64, _parameters: &[f64]) -> f64 {
        depth
    }

    /// What it means, if the estimated parameters are on their way to a limit. `mean` is that of the response.
    fn limit(&self, _parameters: &[f64], _mean: f64) -> Option<String> {
        None
    }
}

/// One row, at some values of its predictors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// A value for each column of [`Description::data`].
    pub y: &'a [f64],
    /// Its prior weight, which the caller multiplies the results by.
    pub prior: f64,
    /// The K linear predictors.
    pub eta: &'a [f64],
    /// A value for each of [`Description::parameters`].
    pub parameters: &'a [f64],
}

/// One or more rows, with a column for each number in a [`Row`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Columns<'a> {
    /// Each column of [`Description::data`].
    pub y: &'a [&'a [f64]],
    /// The prior weights, unless all are 1.
    pub priors: Option<&'a [f64]>,
    /// Each linear predictor.
    pub eta: &'a [&'a [f64]],
    /// A value for each of [`Description::parameters`].
    pub parameters: &'a [f64],
    /// Whether the slopes of the weights will be read.
    pub wants_slopes: bool,
}

impl Columns<'_> {
    /// Calls `visit` with each row and its index.
    pub fn each(self, mut visit: impl FnMut(usize, Row<'_>)) {
        let mut values = vec![0.0; self.y.len() + self.eta.len()];
        for i in 0..self.eta[0].len() {
            values
                .iter_mut()
                .zip(self.y.iter().chain(self.eta))
                .for_each(|(value, column)| *value = column[i]);
            let (y, eta) = values.split_at(self.y.len());
            visit(
                i,
                Row {
                    y,
                    prior: self.priors.map_or(1.0, |priors| priors[i]),
                    eta,
                    parameters: self.parameters,
                },
            );
        }
    }
}

/// Room for one row's deviance and its derivatives. A symmetric matrix is its lower triangle, row by row.
#[derive(Debug)]
#[non_exhaustive]
pub struct Derivatives<'a> {
    /// Twice the log likelihood that is lost against the best fit to this row, times the scale. It is never negative.
    pub deviance: f64,
    /// −½ of the deviance's gradient.
    pub score: &'a mut [f64],
    /// Half of the deviance's Hessian.
    pub observed: &'a mut [f64],
    /// The expectation of `observed`, which is Fisher's weight.
    pub expected: &'a mut [f64],
    /// For each element of `observed`, its K derivatives.
    pub slope: &'a mut [f64],
}

/// [`Derivatives`] in a single predictor.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the fields are those of `Derivatives`")]
pub struct Scalar {
    pub deviance: f64,
    pub score: f64,
    pub observed: f64,
    pub expected: f64,
    pub slope: f64,
}

impl Derivatives<'_> {
    /// Fills it in, for a likelihood with one predictor.
    #[inline(always)]
    pub fn set(&mut self, scalar: Scalar) {
        self.deviance = scalar.deviance;
        self.score[0] = scalar.score;
        self.observed[0] = scalar.observed;
        self.expected[0] = scalar.expected;
        self.slope[0] = scalar.slope;
    }
}

/// Room for the derivatives of some of a row's [`Derivatives`] in the logarithm of a parameter.
#[derive(Debug)]
#[non_exhaustive]
pub struct ParameterDerivatives<'a> {
    /// The first derivative of the deviance.
    pub deviance: f64,
    /// The second derivative of the deviance.
    pub curvature: f64,
    /// The first derivative of each score.
    pub score: &'a mut [f64],
    /// The first derivative of each observed weight.
    pub observed: &'a mut [f64],
}
