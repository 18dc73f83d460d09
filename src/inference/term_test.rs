//! Tests of all of a parametric term's coefficients at once, and of the part of a smooth that is not linear.

use std::ops::Range;

use faer::{ColRef, Side, linalg::solvers::Solve};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    Test,
    posterior::Posterior,
    satterthwaite::Axis,
    wald::{Verdict, WeightedSum, penalised_test},
};
use crate::{model::Terms, stats::tail, util::reals};

/// The test that several coefficients are all zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TermTest {
    /// Such as `centre`, `sex:centre` or `non-linear s(age)`.
    pub label: String,
    /// Its degrees of freedom.
    #[serde(with = "reals")]
    pub df: f64,
    /// Wald's χ² if the scale is known, and his F if not.
    #[serde(with = "reals")]
    pub statistic: f64,
    /// The p-value.
    #[serde(with = "reals")]
    pub p: f64,
    /// The test that gave the p-value.
    pub test: Test,
}

impl TermTest {
    /// Those of each term that has several coefficients, and then of each smooth's penalised part. A smooth that has no other
    /// part has no such test.
    pub(crate) fn labels(terms: &Terms) -> Vec<String> {
        let curves = terms.smooths.iter().filter(|span| span.precision.is_none());
        let curves = curves.map(|span| format!("non-linear {}", span.label));
        terms.wholes().into_iter().map(|whole| whole.0.to_owned()).chain(curves).collect()
    }

    pub(crate) fn all(posterior: &Posterior) -> Vec<Self> {
        let (terms, basis) = (posterior.mode.outcome.terms(), posterior.mode.basis);
        let wholes = terms.wholes().into_iter().map(|(_, columns)| {
            let own = basis.working(&columns);
            let beta = ColRef::from_slice(&posterior.beta[own.clone()]);
            let factor =
                posterior.unscaled_covariance().get(own.clone(), own.clone()).llt(Side::Lower).ok()?;
            let (df, statistic) = (own.len() as f64, beta.transpose() * factor.solve(beta) / posterior.scale);
            (df > 0.0).then(|| {
                let below =
                    posterior.df_by(|degrees| degrees.of_axes(own.start, principal_axes(posterior, &own)));
                Verdict::new(df, statistic, tail(statistic, df, below), below)
            })
        });
        let curves = terms.smooths.par_iter().filter(|span| span.precision.is_none()).map(|span| {
            let own = basis.working(&span.columns);
            let end = own.clone().find(|j| basis.unpenalised.contains(j));
            // A linear part that another term has made needless is no longer among its columns.
            let end =
                end.or((own.len() < span.columns.len()).then_some(own.end)).filter(|&end| end > own.start)?;
            penalised_test(posterior, own.start..end).map(WeightedSum::matched)
        });
        let none = || Verdict { reference_df: f64::NAN, statistic: f64::NAN, p: f64::NAN };
        let verdicts = wholes.chain(curves.collect::<Vec<_>>()).map(|verdict| verdict.unwrap_or_else(none));
        let test = |(label, Verdict { reference_df: df, statistic, p })| Self {
            label,
            df,
            statistic,
            p,
            test: Test::Wald,
        };
        Self::labels(terms).into_iter().zip(verdicts).map(test).collect()
    }
}

/// Those of the covariance of a term's coefficients.
fn principal_axes(posterior: &Posterior, term: &Range<usize>) -> impl Iterator<Item = Axis> {
    let eigen = posterior.inverse.get(term.clone(), term.clone()).self_adjoint_eigen(Side::Lower);
    let (size, scale) = (term.len(), posterior.scale);
    eigen.into_iter().flat_map(move |eigen| {
        (0..size).map(move |j| Axis {
            sum: eigen.U().col(j).to_owned(),
            variance: scale * eigen.S()[j],
            weight: 1.0,
        })
    })
}
