//! The log likelihood of one row, and its derivatives in the linear predictors.
//!
//! A [`Likelihood`] knows nothing of penalties, of the search, or of how a Hessian is held. A [`Family`] is one with
//! the values of its parameters, and is what models and ops take. Each built-in one is a file in `families`
//! here or, if it is written as a log density, in the `families` at the top of the project.

mod description;
mod families;
mod family;
mod file;
mod rows;
mod saturated;
mod terms;
mod written;

pub use description::{Curvature, Description, Dispersion, Parameter, SharedCurve, Support, Ties};
pub use family::Family;
pub use rows::{Columns, Derivatives, ParameterDerivatives, Row, Scalar};
pub(crate) use rows::{pair, pairs};
pub use saturated::{Node, Observation, Observations, Saturated, Taylor, Variable};
pub(crate) use terms::{MIN_WEIGHT, Request, Rows, Terms, Weighting};
pub(crate) use written::Written;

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

    /// The mean, and its gradient in the predictors. It is needed unless there is a [`predict`](Self::predict).
    fn mean(&self, _eta: &[f64], _gradient: &mut [f64]) -> f64 {
        f64::NAN
    }

    /// The [`derivatives`](Self::derivatives) of many rows, for a likelihood that is quicker that way. `out` has a column for
    /// each number in [`Derivatives`] but the slopes, in the order of its fields.
    fn derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        let k = rows.eta.len();
        rows.by_row(Derivatives::width(k), out, |_, row, values| {
            Derivatives::within(values, k, |found| self.derivatives(row, found));
        });
    }

    /// Σ h ∂w/∂η over a row's K × K observed weights w, in a column for each predictor. `leverages` has a column for each
    /// element of the lower triangle of h. It is all that a fit needs of the slopes.
    fn summed_slopes(&self, rows: Columns<'_>, leverages: &[&[f64]], out: &mut [f64]) {
        let k = rows.eta.len();
        let mut values = vec![0.0; Derivatives::width(k)];
        rows.by_row(k, out, |i, row, sums| {
            Derivatives::within(&mut values, k, |found| {
                self.derivatives(row, found);
                for (c, sum) in sums.iter_mut().enumerate() {
                    let places = (0..k * k).map(|ab| pair(ab / k, ab % k));
                    *sum = places.map(|place| leverages[place][i] * found.slope[place * k + c]).sum();
                }
            });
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

    /// Derivatives in the parameters. They are needed if a fit is to estimate those.
    fn parameter_derivatives(&self, _row: Row<'_>, out: &mut ParameterDerivatives<'_>) {
        out.deviance.fill(f64::NAN);
    }

    /// Those of many rows, with a column for each number in [`ParameterDerivatives`].
    fn parameter_derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        let [k, count] = [rows.eta.len(), rows.parameters.len()];
        rows.by_row(ParameterDerivatives::width(k, count), out, |_, row, values| {
            self.parameter_derivatives(row, &mut ParameterDerivatives::within(values, k, count, 1));
        });
    }

    /// A column for each of [`Description::predictions`]. Of the data, it may read only a score. By default that is the mean.
    fn predict(&self, rows: Columns<'_>, out: &mut [f64]) {
        let mut gradient = vec![0.0; rows.eta.len()];
        rows.each(|i, row| out[i] = self.mean(row.eta, &mut gradient));
    }

    /// Each row's quantile at a probability, if the description says that there are any.
    fn quantile(&self, _rows: Columns<'_>, _probability: f64, out: &mut [f64]) {
        out.fill(f64::NAN);
    }

    /// What a summary says of the parameters. By default that is each one's name and value.
    fn report(&self, parameters: &[f64]) -> Vec<(String, f64)> {
        self.describe()
            .parameters
            .into_iter()
            .map(|parameter| parameter.name)
            .zip(parameters.iter().copied())
            .collect()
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
