//! Table → formula → bases, penalties and a design.

mod basis;
mod cohort;
#[cfg(feature = "files")]
mod folder;
mod formula;
mod matrices;
mod packing;
mod response;
mod spectrum;
mod terms;
mod working_basis;

use std::sync::Arc;

pub(crate) use basis::expanded;
pub use basis::{BSplines, Basis, Radial, ThinPlate};
pub use cohort::Cohort;
pub(crate) use cohort::Outcome;
pub(crate) use formula::Variable;
pub use formula::{Formula, Integration, Template};
pub use matrices::Matrices;
use ndarray::{Array1, Array2, ArrayView1};
pub(crate) use packing::LACKING;
pub use response::{Dropped, find_case};
pub(crate) use response::{INDEX, Index, Observed, Response, RiskSets, Sample, Slot};
pub(crate) use terms::{
    Bins, Coefficients, Covariate, Curves, Evaluated, Layout, LevelRows, Levels, Marginal, Recipe, Rows,
    Runs, Span, Typical, levels,
};
pub use terms::{Groups, Penalty, Term, Terms};
pub(crate) use working_basis::{Coordinates, PenaltyGroup, WorkingBasis};

use crate::{Error, Family, Inputs, Result, Value, graph::Graph, ranks::Ranks};

/// A response, a design and penalties, ready to fit. Clones share the data.
///
/// It is made by [`from_formula`](Self::from_formula) or [`from_matrices`](Self::from_matrices).
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) terms: Arc<Terms>,
    pub(crate) response: Arc<Response>,
}

impl Model {
    /// The number of coefficients.
    pub fn coefficients(&self) -> usize {
        let outside = self.terms.recipe.iter().flat_map(|recipe| recipe.all().skip(recipe.terms.len()));
        self.terms.map.ncols() + outside.map(Term::coefficients).sum::<usize>()
    }

    /// The index in the data, from 0, of each row that is used. With several ranks, the data is this rank's part.
    pub fn rows(&self) -> &[usize] {
        self.response.unsorted_rows.as_ref().unwrap_or(&self.response.rows)
    }

    /// Its family.
    pub fn family(&self) -> &Family {
        &self.response.family
    }

    /// Its design and its penalties.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The response in each row of the design.
    pub fn y(&self) -> ArrayView1<'_, f64> {
        ArrayView1::from(&self.response.y)
    }

    /// The prior weight in each row of the design, if there are any.
    pub fn weights(&self) -> Option<ArrayView1<'_, f64>> {
        self.response.weights.as_ref().map(ArrayView1::from)
    }

    /// The first predictor's offset in each row of the design, if there is one.
    pub fn offset(&self) -> Option<ArrayView1<'_, f64>> {
        self.response.offsets[0].as_ref().map(ArrayView1::from)
    }

    /// The input `y` of the shipped graphs, for one fit: a row for each column of the family's data, if that has several.
    pub fn data(&self) -> Value {
        let Response { y, beside, .. } = &*self.response;
        by_column(&Vec::from_iter([y].into_iter().chain(beside).map(Some)), y.len())
    }

    /// Their input `offset`, if any predictor has one: a row for each predictor, if there are several.
    pub fn offsets(&self) -> Option<Value> {
        let Response { y, offsets, .. } = &*self.response;
        self.response
            .has_offset()
            .then(|| by_column(&Vec::from_iter(offsets.iter().map(Option::as_ref)), y.len()))
    }

    /// For the Cox model, the inputs that describe its risk sets, which a graph takes once it is given
    /// [`with_risk_sets`](Graph::with_risk_sets).
    pub fn risk_sets(&self) -> Option<Inputs> {
        self.response.risk_sets.as_ref().map(|risk_sets| risk_sets.index.inputs())
    }

    /// An engine with other ranks would fit a part as the whole, or count the whole several times.
    pub(crate) fn check_ranks(&self, engine: &Ranks) -> Result<()> {
        match [self.response.ranks(), engine].map(|ranks| format!("{ranks:?}")) {
            [ours, theirs] if ours == theirs => Ok(()),
            [ours, theirs] => {
                Err(Error::input("model", format!("holds the rows of {ours}, but the engine is {theirs}")))
            }
        }
    }
}

/// Some columns of n values as the rows of a matrix, or one as a vector. Any that is missing is 0.
pub(crate) fn by_column(columns: &[Option<&Vec<f64>>], n: usize) -> Value {
    match columns {
        [Some(only)] => Array1::from(only.to_vec()).into(),
        _ => Array2::from_shape_fn((columns.len(), n), |(j, i)| columns[j].map_or(0.0, |column| column[i]))
            .into(),
    }
}

impl Graph {
    /// Declares the inputs that [`Model::risk_sets`] gives, which the graphs of the Cox model inherit.
    pub fn with_risk_sets(self) -> Self {
        let is_new = |graph: &Self, name: &str| graph.inputs().all(|input| input.0 != name);
        INDEX
            .into_iter()
            .fold(self, |graph, (name, of)| if is_new(&graph, name) { graph.input(name, of) } else { graph })
    }
}
