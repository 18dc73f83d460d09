//! Each row's residuals.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Family, Result,
    expression::RUN,
    inference::scores::Scores,
    likelihood::{Columns, Support},
    linalg::simd::leave_vectors,
    model::{LACKING, Outcome},
    util::parallel,
};

/// A kind of residual. It is written `response`, `pearson` or `deviance`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Residual {
    /// The response less its mean. For the Cox model it is the martingale residual.
    Response,
    /// That over its standard deviation at a scale of 1.
    Pearson,
    /// The root of the row's deviance, with the sign of the first.
    Deviance,
}

const KINDS: [(Residual, &str); 3] =
    [(Residual::Response, "response"), (Residual::Pearson, "pearson"), (Residual::Deviance, "deviance")];

impl Residual {
    /// Whether a family has it.
    pub(crate) fn suits(self, family: &Family) -> bool {
        match self {
            _ if family.is_scalar() => true,
            _ if matches!(family.support(), Support::Category(_)) => false,
            Self::Response => family.description().predictions.iter().any(|name| name == "mu"),
            Self::Pearson => false,
            Self::Deviance => family.has_risk_sets(),
        }
    }

    /// For a family that is scalar.
    pub(crate) fn of_row(self, family: &Family, y: f64, prior: f64, eta: f64) -> f64 {
        let (mean, slope) = family.mean_and_slope(eta);
        match self {
            Self::Response => y - mean,
            Self::Pearson => {
                (y - mean) * (prior * family.scalar(y, prior, eta).expected).sqrt() / slope.abs()
            }
            Self::Deviance => {
                (prior * family.scalar(y, prior, eta).deviance).max(0.0).sqrt().copysign(y - mean)
            }
        }
    }
}

/// A response at some predictors.
pub(crate) struct Residuals<'a> {
    pub outcome: &'a Outcome,
    pub family: &'a Family,
    /// Each predictor in each row of the design.
    pub etas: &'a [f64],
    /// For the Cox model, the cumulative hazard of each row of the response.
    pub expected: &'a [f64],
}

impl Residuals<'_> {
    /// y, and each kind that the family has.
    pub fn columns(&self) -> Vec<(String, Vec<f64>)> {
        let whole = self.outcome.unpacked();
        let kinds = KINDS.into_iter().filter(|(kind, _)| kind.suits(self.family));
        let name = |kind, name| {
            if kind == Residual::Response { "residual".into() } else { format!("residual_{name}") }
        };
        let y = ("y".into(), arranged(&whole, |row| whole.response().y[row]));
        [y].into_iter().chain(kinds.map(|(kind, word)| (name(kind, word), self.of(kind)))).collect()
    }

    /// A value for each row of the design, in the order of the data. It is NaN in the rows that a trait lacks.
    pub fn of(&self, kind: Residual) -> Vec<f64> {
        let Self { outcome, family, etas, expected } = *self;
        leave_vectors();
        if let Some(packed) = outcome.packed().filter(|_| family.is_scalar()) {
            let at = |(&y, &eta): (&u8, &f64)| {
                if y == LACKING { f64::NAN } else { kind.of_row(family, y.into(), 1.0, eta) }
            };
            return outcome.terms().unsorted(packed.iter().zip(etas).map(at).collect());
        }
        let whole = outcome.unpacked();
        let response = whole.response();
        let y = &response.y;
        if family.is_scalar() {
            return arranged(&whole, |row| {
                kind.of_row(family, y[row], response.prior(row), etas[whole.place(row)])
            });
        } else if family.has_risk_sets() {
            let Scores { deviances, scores, .. } =
                Scores::of_events((0..y.len()).map(|row| [y[row], expected[row], 1.0]));
            let signed = |row: usize| deviances[row].max(0.0).sqrt().copysign(scores[0][row]);
            return arranged(
                &whole,
                |row| if kind == Residual::Deviance { signed(row) } else { scores[0][row] },
            );
        }
        let own = |column: &[f64]| parallel::tabulate(y.len(), |row| column[whole.place(row)]);
        let etas = Vec::from_iter(etas.chunks(outcome.terms().design.rows().max(1)).map(own));
        let data = Vec::from_iter([y].into_iter().chain(&response.beside).map(Vec::as_slice));
        let means = predicted(family, &data, &etas, "mu");
        arranged(&whole, |row| y[row] - means[row])
    }
}

fn arranged(outcome: &Outcome, value: impl Fn(usize) -> f64 + Sync) -> Vec<f64> {
    let mut column = vec![0.0; outcome.terms().design.rows()];
    outcome.write(&mut column, f64::NAN, value);
    outcome.terms().unsorted(column)
}

/// One of a family's predictions in each row, or NaN if it has none of that name.
pub(super) fn predicted(family: &Family, data: &[&[f64]], etas: &[Vec<f64>], name: &str) -> Vec<f64> {
    let (names, n) = (&family.description().predictions, etas.first().map_or(0, Vec::len));
    let Some(place) = names.iter().position(|known| known == name) else { return vec![f64::NAN; n] };
    let run = |first: usize| {
        let rows = first..n.min(first + RUN);
        let y = Vec::from_iter(data.iter().map(|column| &column[rows.clone()]));
        let eta = Vec::from_iter(etas.iter().map(|column| &column[rows.clone()]));
        let mut out = vec![0.0; names.len() * rows.len()];
        family
            .likelihood()
            .predict(Columns { y: &y, priors: None, eta: &eta, parameters: family.values() }, &mut out);
        out[place * rows.len()..][..rows.len()].to_vec()
    };
    (0..n).step_by(RUN).flat_map(run).collect()
}

impl fmt::Display for Residual {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[*self as usize].1)
    }
}

impl FromStr for Residual {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = KINDS.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known
            .map(|(kind, _)| kind)
            .ok_or_else(|| Error::input(text, "is not a residual: use response, pearson or deviance"))
    }
}
