//! The right side of a model: each term's basis and penalties, and the design that they make together.

mod build;
pub(super) mod centre;
mod covariates;
mod curves;
mod layout;
pub(crate) mod levels;
mod parametric;
mod predictors;
mod probe;
mod random;
mod recipe;
mod smooth;
mod term;

use std::{ops::Range, sync::Arc};

pub(crate) use covariates::{Covariates, Typical};
use faer::{Col, Mat};
use indexmap::IndexSet;
pub(crate) use layout::Layout;
pub(crate) use levels::{LevelRows, Levels};
use ndarray::{Array1, Array2};
pub(crate) use probe::{Bins, Probe, Runs};
pub(crate) use random::Effect;
pub use random::Groups;
pub(crate) use recipe::Recipe;
use serde::{Deserialize, Serialize};
pub use term::Term;
pub(crate) use term::{Covariate, Evaluated, Marginal, Rows, Smooth as Curves};

use crate::{
    Error, Result, Warning,
    design::Design,
    linalg::{bits, products::array},
    table::Table,
};

/// A model's design and penalties, in the form that the shipped graphs take.
///
/// The model's n × p matrix is the [design](Self::design) times the [map](Self::map), which has q rows for each predictor.
/// Its rows are the model's
/// [rows](super::Model::rows), in the [order](Self::order) that any random effects or risk sets need.
#[derive(Debug)]
pub struct Terms {
    pub(crate) recipe: Option<Recipe>,
    pub(crate) design: Arc<Design>,
    pub(crate) map: Mat<f64>,
    pub(crate) predictors: Vec<Coefficients>,
    pub(crate) centres: Vec<(usize, f64)>,
    pub(crate) names: Vec<String>,
    /// The coefficients that a summary lists one by one.
    pub(crate) parametric: Vec<usize>,
    pub(crate) smooths: Vec<Span>,
    pub(crate) penalties: Vec<Penalty>,
    pub(crate) groups: Option<Groups>,
    pub(crate) levels: Option<Levels>,
    /// The [order](Self::order) of a Cox model's rows.
    pub(crate) time_order: Option<Vec<usize>>,
    /// The labels of the smooths and the penalties, in the order of the formula.
    pub(crate) labels: IndexSet<String>,
    pub(crate) probe: Probe,
}

/// The coefficients of one predictor.
#[derive(Clone, Debug)]
pub(crate) struct Coefficients {
    pub columns: Range<usize>,
    /// The first of them, if that is an intercept.
    pub intercept: Option<usize>,
}

/// The coefficients of one smooth.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub label: String,
    pub columns: Range<usize>,
    /// For a random effect, whose one penalty has the same label, that penalty's diagonal.
    pub precision: Option<f64>,
}

/// S = RᵀR on some of the coefficients, scaled as mgcv scales it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub(crate) label: String,
    pub(crate) columns: Vec<usize>,
    /// R, which has as many rows as S has rank.
    #[serde(with = "bits")]
    pub(crate) root: Mat<f64>,
    pub(crate) fixed: Option<f64>,
    /// The number of columns of each smooth that it is on. It has no entries between two of those.
    pub(crate) parts: Vec<usize>,
    /// Whether it is on the null space of its smooth's other penalties.
    pub(crate) selects: bool,
    /// The `id` of its smooth, with its place among that one's penalties.
    id: Option<(String, usize)>,
}

impl Terms {
    /// Whether coefficient 0 is an intercept.
    pub(crate) fn has_intercept(&self) -> bool {
        self.predictors[0].intercept.is_some()
    }

    /// The label and the coefficients of each parametric term that has several.
    pub fn wholes(&self) -> Vec<(&str, Range<usize>)> {
        let is_parametric = |term: &Term| !(term.random || term.smooth.is_some() || term.is_constant());
        let parts = Vec::from_iter(self.iter().filter(|(term, _)| is_parametric(term)));
        let wholes = parts.chunk_by(|a, b| a.0.label == b.0.label);
        let wholes = wholes.map(|own| (&*own[0].0.label, own[0].1.start..own[own.len() - 1].1.end));
        wholes.filter(|(_, columns)| columns.len() > 1).collect()
    }

    /// Whether the response is the natural logarithm of something.
    pub(crate) fn is_of_logarithm(&self) -> bool {
        self.recipe.as_ref().is_some_and(Recipe::is_of_logarithm)
    }

    /// The predictor that has a coefficient.
    pub(crate) fn predictor_of(&self, coefficient: usize) -> usize {
        self.predictors.partition_point(|predictor| predictor.columns.end <= coefficient)
    }

    /// The intercept in the same predictor as a coefficient.
    pub(crate) fn intercept_for(&self, coefficient: usize) -> Option<usize> {
        self.predictors[self.predictor_of(coefficient)].intercept
    }

    pub(crate) fn is_intercept(&self, coefficient: usize) -> bool {
        self.intercept_for(coefficient) == Some(coefficient)
    }

    /// The coefficients that make each predictor with an intercept a constant.
    pub(crate) fn at_constants(&self, constants: &[f64]) -> Col<f64> {
        let mut coefficients = Col::zeros(self.map.ncols());
        for (predictor, constant) in self.predictors.iter().zip(constants) {
            predictor.intercept.into_iter().for_each(|j| coefficients[j] = *constant);
        }
        coefficients
    }

    /// The design, in its q local columns.
    pub fn design(&self) -> Arc<Design> {
        self.design.clone()
    }

    /// The matrix that takes the p coefficients to the design's columns, for one predictor after another.
    pub fn map(&self) -> Array2<f64> {
        array(&self.map)
    }

    /// For each coefficient, the name of its column or of its smooth.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The coefficients whose columns had their means taken from them, with those means. That keeps XᵀWX well
    /// conditioned, and changes only the intercept.
    pub fn centres(&self) -> &[(usize, f64)] {
        &self.centres
    }

    /// Each of a formula's terms that is in the design, with its coefficients.
    pub fn iter(&self) -> impl Iterator<Item = (&Term, Range<usize>)> {
        self.recipe.iter().flat_map(Recipe::spans)
    }

    /// The penalties, in the order of their smoothing parameters.
    pub fn penalties(&self) -> &[Penalty] {
        &self.penalties
    }

    /// The inputs `roots` and `owner` of the shipped graphs: every penalty's root, stacked, and each row's penalty.
    pub fn roots(&self) -> (Array2<f64>, Array1<i64>) {
        let rows = self
            .penalties
            .iter()
            .zip(0..)
            .flat_map(|(penalty, j)| penalty.root.row_iter().map(move |row| (j, row)));
        let rows = Vec::from_iter(rows);
        let mut roots = Array2::zeros((rows.len(), self.map.ncols()));
        for (mut line, (j, row)) in roots.rows_mut().into_iter().zip(&rows) {
            let columns = &self.penalties[*j as usize].columns;
            columns.iter().zip(row.iter()).for_each(|(&column, &value)| line[column] = value);
        }
        (roots, rows.iter().map(|row| row.0).collect())
    }

    /// For each row of the design, its place among the model's [rows](super::Model::rows), unless that is the same.
    pub fn order(&self) -> Option<&[usize]> {
        let of_levels = self.levels.as_ref().map(|levels| &*levels.order);
        self.groups.as_ref().map(Groups::order).or(of_levels).or(self.time_order.as_deref())
    }

    /// Whether any random effect is outside the design.
    pub(crate) fn has_outside(&self) -> bool {
        self.groups.is_some() || self.levels.is_some()
    }

    /// Puts a value for each row of the design in the order of the model's rows.
    pub(crate) fn unsorted(&self, sorted: Vec<f64>) -> Vec<f64> {
        let Some(order) = self.order() else { return sorted };
        let mut values = sorted.clone();
        order.iter().zip(sorted).for_each(|(&row, value)| values[row] = value);
        values
    }

    /// The unknowns and the hyperparameters of the random effects that are not in the design.
    pub(crate) fn outside(&self) -> [usize; 2] {
        let of_groups = self.groups.as_ref().map(|groups| [groups.unknowns(), groups.effects.len()]);
        of_groups
            .or(self.levels.as_ref().map(|levels| [levels.pattern.unknowns(), levels.entries.len()]))
            .unwrap_or_default()
    }

    /// The variances among those, each of which has a smoothing parameter.
    pub(crate) fn outside_variances(&self) -> impl Iterator<Item = &Effect> {
        let entries = self.levels.iter().flat_map(|levels| &levels.entries).filter(|entry| !entry.is_free);
        self.groups.iter().flat_map(|groups| &groups.effects).chain(entries.map(|entry| &entry.effect))
    }

    /// The labels of their terms.
    pub(crate) fn outside_labels(&self) -> impl Iterator<Item = &String> {
        let of_levels = self.levels.iter().flat_map(|levels| &levels.terms).map(|term| &term.label);
        self.groups.iter().flat_map(|groups| &groups.effects).map(|effect| &effect.label).chain(of_levels)
    }

    /// The random effects of a factor with many levels, which are not in the design. A model with correlated effects, quadrature
    /// or several large factors has none: its design lacks all such terms.
    pub fn groups(&self) -> Option<&Groups> {
        self.groups.as_ref()
    }

    /// A formula's design and map at every row of another table, with the same knots, levels and centres.
    pub fn at(&self, table: &Table) -> Result<(Design, Array2<f64>)> {
        let recipe =
            self.recipe.as_ref().ok_or_else(|| Error::input("model", "was not made from a formula"))?;
        let rows = Rows { table, rows: &Vec::from_iter(0..table.rows()) };
        let evaluated = recipe.terms.iter().map(|term| term.evaluate(rows)).collect::<Result<_>>()?;
        let (design, map) = recipe.design(evaluated, table.rows(), &self.centres)?;
        Ok((design, array(&map)))
    }
}

impl Penalty {
    pub(crate) fn new(label: String, columns: Vec<usize>, root: Mat<f64>, fixed: Option<f64>) -> Self {
        Self { label, parts: vec![columns.len()], columns, root, fixed, selects: false, id: None }
    }

    /// Makes one of all those that have the same `id`, with the first one's label.
    fn linked(penalties: Vec<Self>) -> Result<Vec<Self>> {
        let mut linked = Vec::<Self>::new();
        for penalty in penalties {
            let Some(first) = linked.iter_mut().find(|first| first.id.is_some() && first.id == penalty.id)
            else {
                linked.push(penalty);
                continue;
            };
            let (rows, columns) = first.root.shape();
            first.root.resize_with(rows + penalty.root.nrows(), columns + penalty.root.ncols(), |_, _| 0.0);
            first.root.get_mut(rows.., columns..).copy_from(penalty.root);
            first.columns.extend(penalty.columns);
            first.parts.extend(penalty.parts);
        }
        let id = |penalty: &Self| penalty.id.clone().map(|(id, _)| id);
        let differs = |one: &&Self| {
            one.id.is_some() && linked.iter().any(|other| id(other) == id(one) && other.parts != one.parts)
        };
        match linked.iter().find(differs) {
            Some(penalty) => {
                Err(Error::input(&penalty.label, "shares its `id` with a smooth that has other penalties"))
            }
            None => Ok(linked),
        }
    }

    /// Such as `s(age)`, or `te(x,z)2`.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The coefficients that it is on.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The penalty matrix S, on its [columns](Self::columns).
    pub fn matrix(&self) -> Array2<f64> {
        array(&(self.root.transpose() * &self.root))
    }

    /// Its smoothing parameter, if the formula fixes that.
    pub fn fixed(&self) -> Option<f64> {
        self.fixed
    }
}

/// A term at the rows of a fit, with its coefficients counted from 0.
#[derive(Clone)]
struct Built {
    term: Term,
    evaluated: Evaluated,
    names: Vec<String>,
    spans: Vec<Span>,
    penalties: Vec<Penalty>,
    warnings: Vec<Warning>,
}

impl Built {
    fn new(term: Term) -> Self {
        let evaluated = Evaluated::default();
        Self { term, evaluated, names: vec![], spans: vec![], penalties: vec![], warnings: vec![] }
    }
}
