//! Table → formula → bases, penalties and a design.

mod basis;
mod bits;
mod build;
mod case_labels;
mod centre;
#[cfg(feature = "files")]
mod folder;
mod formula;
mod layout;
mod matrices;
mod outcome;
mod parametric;
mod random;
mod response;
mod smooth;
mod term;
mod traits;

use std::{ops::Range, sync::Arc};

pub(crate) use basis::Basis;
use centre::centre;
use faer::Mat;
pub(crate) use formula::Variable;
pub use formula::{Formula, Template};
use indexmap::{IndexMap, IndexSet};
pub(crate) use layout::Layout;
pub use matrices::Matrices;
pub(crate) use random::Groups;
pub use response::Dropped;
pub(crate) use response::Response;
use serde::{Deserialize, Serialize};
pub(crate) use term::{Evaluated, Rows, Term};
pub use traits::Cohort;
pub(crate) use traits::Subject;

use crate::{
    Error, Result,
    design::Design,
    ranks::Ranks,
    table::{Codes, Profile},
};

/// A response, a design and penalties, ready to fit. Clones share the data.
///
/// It is made by [`from_formula`](Self::from_formula) or [`from_matrices`](Self::from_matrices).
#[derive(Clone, Debug)]
pub struct Model(pub(crate) Arc<Parts>);

#[derive(Debug)]
pub(crate) struct Parts {
    pub recipe: Option<Recipe>,
    /// The rows used, in the order of the data, if `groups` gave the response another.
    pub unsorted_rows: Option<Vec<usize>>,
    pub response: Response,
    pub design: Arc<Design>,
    /// From the coefficients to the design's local columns.
    pub map: Mat<f64>,
    /// Whether coefficient 0 is an intercept.
    pub has_intercept: bool,
    /// The mean taken from each column to keep XᵀWX well conditioned. The intercept makes up for it.
    pub centres: Vec<(usize, f64)>,
    /// For each coefficient, the name of its column or of its smooth.
    pub names: Vec<String>,
    /// The number of leading coefficients that a summary lists one by one.
    pub parametric: usize,
    pub smooths: Vec<Span>,
    pub penalties: Vec<Penalty>,
    /// Random effects that are not in the design. Everything else has its rows in their order.
    pub groups: Option<Groups>,
    /// Those of the smooths and the penalties, in the order of the formula.
    pub labels: IndexSet<String>,
}

/// How a formula's columns were made, so that they can be made again for other rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub formula: String,
    pub terms: Vec<Term>,
    /// The terms of the [`Groups`], which all have the same cells.
    pub grouped: Vec<Term>,
    pub offsets: Vec<Variable>,
    pub codes: IndexMap<String, Codes>,
    /// None in a model of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

/// The coefficients of one smooth.
#[derive(Debug)]
pub(crate) struct Span {
    pub label: String,
    pub columns: Range<usize>,
    /// For a random effect, whose one penalty has the same label, that penalty's diagonal.
    pub precision: Option<f64>,
}

/// A term at the rows of a fit, with its coefficients counted from 0.
struct Built {
    term: Term,
    evaluated: Evaluated,
    names: Vec<String>,
    spans: Vec<Span>,
    penalties: Vec<Penalty>,
    warnings: Vec<String>,
}

impl Built {
    fn new(term: Term) -> Self {
        let (evaluated, names, spans, penalties, warnings) = Default::default();
        Self { term, evaluated, names, spans, penalties, warnings }
    }
}

/// S = RᵀR on some of the coefficients.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Penalty {
    pub label: String,
    pub columns: Vec<usize>,
    /// R, which has as many rows as S has rank.
    #[serde(with = "bits")]
    pub root: Mat<f64>,
    /// Its smoothing parameter, if the formula fixes that.
    pub fixed: Option<f64>,
}

impl Model {
    /// The number of coefficients.
    pub fn coefficients(&self) -> usize {
        self.0.map.ncols() + self.0.groups.as_ref().map_or(0, |groups| groups.count() * groups.effects.len())
    }

    /// The index in the data, from 0, of each row that is used. With several ranks, the data is this rank's part.
    pub fn rows(&self) -> &[usize] {
        self.0.unsorted_rows.as_ref().unwrap_or(&self.0.response.rows)
    }

    /// An engine with other ranks would fit a part as the whole, or count the whole several times.
    pub(crate) fn check_ranks(&self, engine: &Ranks) -> Result<()> {
        match [self.0.response.ranks(), engine].map(|ranks| format!("{ranks:?}")) {
            [own, other] if own == other => Ok(()),
            [own, other] => {
                Err(Error::input("model", format!("holds the rows of {own}, but the engine is {other}")))
            }
        }
    }
}
