//! How a formula's columns were made, so that they can be made again for other rows.

use std::ops::Range;

use faer::Mat;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Coefficients, Covariates, Evaluated, Layout, Term};
use crate::{
    Result,
    design::Design,
    model::{Observed, Variable, formula::is_of_logarithm},
    table::{Codes, Profile},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub formula: String,
    /// In the order of their predictors, each of which has at least one here or in `grouped`.
    pub terms: Vec<Term>,
    /// The terms of the [`Groups`](super::Groups), which all have the same cells.
    pub grouped: Vec<Term>,
    /// The terms of each factor of a sparse arrow.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<Vec<Term>>,
    /// The first predictor's offsets, and those of each of the others.
    pub offsets: Vec<Variable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_offsets: Vec<Vec<Variable>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<Variable>,
    pub codes: IndexMap<String, Codes>,
    /// How the table was read. A model file of release 0.1.0 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// The left side. A model of a trait, an exported one, and one of that release have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// One of that release has none of these either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covariates: Option<Covariates>,
}

impl Recipe {
    /// Every term: the design's, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().chain(&self.grouped).chain(self.levels.iter().flatten())
    }

    /// Each term of the design, with its coefficients.
    pub fn spans(&self) -> impl Iterator<Item = (&Term, Range<usize>)> {
        self.terms.iter().scan(0, |next, term| {
            let columns = *next..*next + term.coefficients();
            *next = columns.end;
            Some((term, columns))
        })
    }

    /// Whether the response is the natural logarithm of something.
    pub fn is_of_logarithm(&self) -> bool {
        is_of_logarithm(&self.formula)
    }

    pub fn each_offsets(&self) -> impl Iterator<Item = &Vec<Variable>> {
        [&self.offsets].into_iter().chain(&self.further_offsets)
    }

    pub fn predictors(&self) -> Vec<Coefficients> {
        let count = self.terms.iter().chain(&self.grouped).map(|term| term.predictor + 1).max().unwrap_or(1);
        let coefficients = |a: usize| {
            let before =
                |a: usize| self.terms.iter().filter(|term| term.predictor < a).map(Term::coefficients).sum();
            let first = self.terms.iter().find(|term| term.predictor == a);
            Coefficients {
                columns: before(a)..before(a + 1),
                intercept: first.filter(|term| term.is_constant()).map(|_| before(a)),
            }
        };
        (0..count).map(coefficients).collect()
    }

    /// Whether its terms can be laid out for so many predictors. One from a file may not.
    pub fn suits(&self, predictors: usize) -> bool {
        let shares_soundly = |(place, term): (usize, &Term)| {
            let is_source =
                |source: &Term| source.shares.is_none() && source.coefficients() == term.coefficients();
            term.shares.is_none_or(|source| self.terms[..place].get(source).is_some_and(is_source))
        };
        self.all().all(|term| term.predictor < predictors)
            && self.predictors().len() == predictors
            && self.further_offsets.len() < predictors
            && self.terms.is_sorted_by_key(|term| term.predictor)
            && self.terms.iter().enumerate().all(shares_soundly)
    }

    /// Lays out each term that has columns of its own, and gives the layout's coefficient for each of the model's.
    pub(super) fn lay_out(&self, evaluated: Vec<Evaluated>, rows: usize) -> Result<(Layout, Vec<usize>)> {
        let mut firsts = Vec::<usize>::new();
        let mut next = 0;
        for term in &self.terms {
            firsts.push(term.shares.map_or(next, |source| firsts[source]));
            next += if term.shares.is_none() { term.coefficients() } else { 0 };
        }
        let sources =
            self.terms.iter().zip(firsts).flat_map(|(term, first)| first..first + term.coefficients());
        let own = self.terms.iter().zip(evaluated).filter(|(term, _)| term.shares.is_none());
        Ok((Layout::new(own, rows)?, sources.collect()))
    }

    /// The design, and the map from the model's coefficients to each predictor's of its columns.
    pub(super) fn finish(&self, layout: Layout, sources: &[usize]) -> Result<(Design, Mat<f64>)> {
        let (design, map) = layout.finish()?;
        let predictors = self.predictors();
        if predictors.len() == 1 {
            return Ok((design, map));
        }
        let q = design.columns();
        let mut whole = Mat::zeros(predictors.len() * q, sources.len());
        for (a, predictor) in predictors.into_iter().enumerate() {
            predictor
                .columns
                .for_each(|j| whole.col_mut(j).subrows_mut(a * q, q).copy_from(map.col(sources[j])));
        }
        Ok((design, whole))
    }

    /// The design of its terms at some new rows, centred as the fit's was, and the map to its columns.
    pub fn design(
        &self,
        evaluated: Vec<Evaluated>,
        rows: usize,
        centres: &[(usize, f64)],
    ) -> Result<(Design, Mat<f64>)> {
        let (mut layout, sources) = self.lay_out(evaluated, rows)?;
        for (source, column) in layout.columns.clone() {
            if let Some((_, centre)) = centres.iter().find(|(coefficient, _)| sources[*coefficient] == source)
            {
                layout.dense.column_mut(column).map_inplace(|value| *value -= centre);
            }
        }
        self.finish(layout, &sources)
    }
}
