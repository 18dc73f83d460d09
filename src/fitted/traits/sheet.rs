//! One trait's row of results, as numbers and words.

use foldhash::HashMap;

use super::columns::{self, Column, DERIVED, Reported};
use crate::{Error, Message, Result, fitted::Fit, inference::Test, model::Cohort};

/// How a trait's fit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It has a fit.
    Converged,
    /// It has a fit that is not to be trusted.
    NotConverged,
    /// It has no fit.
    Failed,
    /// It had too few cases to be fitted.
    Skipped,
}

impl Verdict {
    pub(super) const ALL: [Self; 4] = [Self::Converged, Self::NotConverged, Self::Failed, Self::Skipped];

    /// That of a result, with its reason.
    pub fn of(result: &Result<Fit>) -> (Self, Message) {
        match result {
            Ok(fit) if fit.converged => (Self::Converged, Message::default()),
            Ok(_) => (Self::NotConverged, "the fit did not converge".into()),
            Err(error @ Error::TooFewCases { .. }) => (Self::Skipped, error.message()),
            Err(error) => (Self::Failed, error.message()),
        }
    }

    /// What the column `status` has for it.
    pub fn word(self) -> &'static str {
        ["converged", "not_converged", "failed", "skipped"][self as usize]
    }
}

/// The columns of numbers and of tests that a cohort's traits have.
pub struct Sheet {
    columns: Vec<Column>,
    places: HashMap<String, usize>,
    /// The parametric coefficients.
    pub(super) coefficients: Vec<String>,
    pub(super) level: f64,
    has_known_scale: bool,
    /// The terms that have a p-value.
    tested: Vec<String>,
}

impl Sheet {
    /// The columns for a cohort.
    pub fn new(cohort: &Cohort, reported: Reported) -> Self {
        let (terms, columns) = (cohort.terms(), columns::columns(cohort, reported));
        Self {
            places: columns.iter().map(|(name, _)| name.clone()).zip(0..).collect(),
            columns,
            coefficients: terms.parametric.iter().map(|&j| terms.names[j].clone()).collect(),
            level: reported.level,
            has_known_scale: cohort.model().family().has_known_scale(),
            tested: columns::tested(terms, reported),
        }
    }

    /// The headings of the numbers, and those of the tests.
    pub fn headings(&self) -> [Vec<String>; 2] {
        let tests = self.tested.iter().map(|term| format!("{term}_test"));
        [self.columns.iter().map(|(name, _)| name.clone()).collect(), tests.collect()]
    }

    /// The values under those.
    pub fn row(&self, fit: Option<&Fit>) -> (Vec<f64>, Vec<Option<Test>>) {
        let mut numbers = Vec::from_iter(self.columns.iter().map(|(_, of)| fit.map_or(f64::NAN, of)));
        self.derive(&mut numbers);
        (numbers, fit.map_or_else(|| vec![None; self.tested.len()], columns::tests))
    }

    /// Fills in the level, the intervals and the ratios, from a row's other numbers.
    pub(super) fn derive(&self, numbers: &mut [f64]) {
        numbers[self.places["level"]] = self.level;
        for name in &self.coefficients {
            let number = |heading: &str| self.places.get(heading).map_or(f64::NAN, |&place| numbers[place]);
            for (part, value) in
                DERIVED.into_iter().zip(columns::derived(name, self.level, self.has_known_scale, number))
            {
                self.places
                    .get(&format!("{name}_{part}"))
                    .into_iter()
                    .for_each(|&place| numbers[place] = value);
            }
        }
    }
}
