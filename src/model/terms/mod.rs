//! The right side of a model: each term's basis and penalties, and the design that they make together.

mod build;
pub(super) mod centre;
mod layout;
mod parametric;
mod random;
mod smooth;
mod term;

use std::{ops::Range, sync::Arc};

use faer::Mat;
use indexmap::{IndexMap, IndexSet};
pub(crate) use layout::Layout;
use ndarray::{Array1, Array2};
pub use random::Groups;
use serde::{Deserialize, Serialize};
pub use term::Term;
pub(crate) use term::{Evaluated, Rows};

use super::Variable;
use crate::{
    Error, Result, Warning,
    design::Design,
    linalg::{bits, products::array},
    table::{Codes, Profile, Table},
};

/// A model's design and penalties, in the form that the shipped graphs take.
///
/// The model's n × p matrix is the [design](Self::design) times the [map](Self::map). Its rows are the model's
/// [rows](super::Model::rows), sorted by any [groups](Self::groups).
#[derive(Debug)]
pub struct Terms {
    pub(crate) recipe: Option<Recipe>,
    pub(crate) design: Arc<Design>,
    pub(crate) map: Mat<f64>,
    /// Whether coefficient 0 is an intercept.
    pub(crate) has_intercept: bool,
    pub(crate) centres: Vec<(usize, f64)>,
    pub(crate) names: Vec<String>,
    /// The number of leading coefficients that a summary lists one by one.
    pub(crate) parametric: usize,
    pub(crate) smooths: Vec<Span>,
    pub(crate) penalties: Vec<Penalty>,
    pub(crate) groups: Option<Groups>,
    /// The labels of the smooths and the penalties, in the order of the formula.
    pub(crate) labels: IndexSet<String>,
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
    /// How the table was read. A model file of release 0.1.0 has none.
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

/// S = RᵀR on some of the coefficients, scaled as mgcv scales it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub(crate) label: String,
    pub(crate) columns: Vec<usize>,
    /// R, which has as many rows as S has rank.
    #[serde(with = "bits")]
    pub(crate) root: Mat<f64>,
    pub(crate) fixed: Option<f64>,
}

impl Terms {
    /// The design, in its q local columns.
    pub fn design(&self) -> Arc<Design> {
        self.design.clone()
    }

    /// The q × p matrix that takes the coefficients to the design's columns.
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

    /// The random effects of a factor with many levels, which are not in the design.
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

impl Recipe {
    /// Each term of the design, with its coefficients.
    pub fn spans(&self) -> impl Iterator<Item = (&Term, Range<usize>)> {
        self.terms.iter().scan(0, |next, term| {
            let columns = *next..*next + term.coefficients();
            *next = columns.end;
            Some((term, columns))
        })
    }

    /// The design of its terms at some new rows, centred as the fit's was, and the map to its columns.
    pub fn design(
        &self,
        evaluated: Vec<Evaluated>,
        rows: usize,
        centres: &[(usize, f64)],
    ) -> Result<(Design, Mat<f64>)> {
        let mut layout = Layout::new(self.terms.iter().zip(evaluated), rows)?;
        for &(coefficient, centre) in centres {
            if let Some(&(_, column)) = layout.columns.iter().find(|pair| pair.0 == coefficient) {
                layout.dense.column_mut(column).map_inplace(|value| *value -= centre);
            }
        }
        layout.finish()
    }
}

impl Penalty {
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
