//! What a likelihood is given of some rows, and the room for its results.

/// The elements in the lower triangle of a matrix of this size.
pub fn pairs(size: usize) -> usize {
    size * (size + 1) / 2
}

/// The place of an element of a symmetric matrix in that triangle.
pub fn pair(a: usize, b: usize) -> usize {
    pairs(a.max(b)) + a.min(b)
}

/// One row, at some values of its predictors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// A value for each column of [`Description::data`](super::Description::data).
    pub y: &'a [f64],
    /// Its prior weight, which the caller multiplies the results by.
    pub prior: f64,
    /// The K linear predictors.
    pub eta: &'a [f64],
    /// A value for each of [`Description::parameters`](super::Description::parameters).
    pub parameters: &'a [f64],
}

/// One or more rows, with a column for each number in a [`Row`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Columns<'a> {
    /// Each column of [`Description::data`](super::Description::data).
    pub y: &'a [&'a [f64]],
    /// The prior weights, unless all are 1.
    pub priors: Option<&'a [f64]>,
    /// Each linear predictor.
    pub eta: &'a [&'a [f64]],
    /// A value for each of [`Description::parameters`](super::Description::parameters).
    pub parameters: &'a [f64],
}

impl Columns<'_> {
    /// The number of rows.
    pub fn count(&self) -> usize {
        self.eta[0].len()
    }

    /// Has `find` write `width` values for each row, and puts those that there is room for in the columns of `out`.
    pub fn by_row(self, width: usize, out: &mut [f64], mut find: impl FnMut(usize, Row<'_>, &mut [f64])) {
        let mut values = vec![0.0; width];
        self.each(|i, row| {
            find(i, row, &mut values);
            out[i..].iter_mut().step_by(self.count()).zip(&values).for_each(|(slot, value)| *slot = *value);
        });
    }

    /// Calls `visit` with each row and its index.
    pub fn each(self, mut visit: impl FnMut(usize, Row<'_>)) {
        let mut values = vec![0.0; self.y.len() + self.eta.len()];
        for i in 0..self.count() {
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
    /// Twice the log likelihood that is lost against the best fit to this row, times the scale. It is never negative,
    /// unless the description says [`is_log_density`](super::Description::is_log_density).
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

impl<'a> Derivatives<'a> {
    /// The numbers in one for K predictors.
    pub(super) fn width(k: usize) -> usize {
        1 + k + (2 + k) * pairs(k)
    }

    /// Has `find` fill one in that lies in `values`, field after field.
    pub(super) fn within(values: &'a mut [f64], k: usize, find: impl FnOnce(&mut Self)) {
        let (deviance, rest) = values.split_at_mut(1);
        let (score, rest) = rest.split_at_mut(k);
        let (observed, rest) = rest.split_at_mut(pairs(k));
        let (expected, slope) = rest.split_at_mut(pairs(k));
        let mut found = Self { deviance: 0.0, score, observed, expected, slope };
        find(&mut found);
        deviance[0] = found.deviance;
    }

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

/// Room for the derivatives of some of a row's [`Derivatives`] in the parameters. They are in the logarithm of each whose
/// support is not [`Real`](super::Support::Real).
#[derive(Debug)]
#[non_exhaustive]
pub struct ParameterDerivatives<'a> {
    /// The gradient of the deviance.
    pub deviance: &'a mut [f64],
    /// The Hessian of the deviance, as a lower triangle.
    pub curvature: &'a mut [f64],
    /// For each parameter, the derivative of each score.
    pub score: &'a mut [f64],
    /// For each parameter, the derivative of each observed weight.
    pub observed: &'a mut [f64],
}

impl<'a> ParameterDerivatives<'a> {
    /// The numbers in one for K predictors and so many parameters.
    pub(crate) fn width(k: usize, parameters: usize) -> usize {
        pairs(parameters) + parameters * (1 + k + pairs(k))
    }

    /// One that lies in `values`, field after field, with `count` values for each number.
    pub(crate) fn within(values: &'a mut [f64], k: usize, parameters: usize, count: usize) -> Self {
        let (deviance, rest) = values.split_at_mut(parameters * count);
        let (curvature, rest) = rest.split_at_mut(pairs(parameters) * count);
        let (score, observed) = rest.split_at_mut(parameters * k * count);
        Self { deviance, curvature, score, observed }
    }
}
