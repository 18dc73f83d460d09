//! A term as a fit found it, with all that it takes to evaluate it on other rows.

use std::borrow::Cow;

use compact_str::CompactString;
use faer::Mat;
use foldhash::HashMap;
use ndarray::{Array1, Axis};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{
    Concern, Error, Result, Warning,
    design::Margin,
    linalg::simd::add_scaled,
    model::{basis::Basis, formula::Variable},
    ranks::Ranks,
    table::{Column, Table},
    util::parallel::{self, Sorting},
};

pub(super) const INTERCEPT: &str = "(Intercept)";

/// A smooth or else 1, times some numbers, with its own coefficients in each of some cells.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub(crate) label: String,
    pub(crate) factors: Vec<Factor>,
    /// Combinations of the factors' levels, in order, with the first varying fastest. It is zero in any other.
    pub(crate) cells: Vec<u64>,
    pub(crate) numbers: Vec<Variable>,
    pub(crate) smooth: Option<Smooth>,
    /// Whether it is a random effect, and so zero at a new level too.
    pub(crate) random: bool,
    /// For one of a bar's effects, its name. The others have the same label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) effect: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) predictor: usize,
    /// The place of the same term in an earlier predictor, whose columns of the design serve it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shares: Option<usize>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Factor {
    pub variable: Variable,
    pub levels: Vec<CompactString>,
    /// Whether its column held labels, so that `01` and `1` differ.
    pub text: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Smooth {
    pub margins: Vec<Marginal>,
    /// For each coefficient, its function in the product of the margins' local bases.
    pub functions: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Marginal {
    pub covariates: Vec<Covariate>,
    pub basis: Basis,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Covariate {
    pub variable: Variable,
    /// Its values at even steps from the least in the fit to the greatest.
    pub quantiles: Vec<f64>,
}

/// Some rows of a table, which have no missing values.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub table: &'a Table,
    pub rows: &'a [usize],
}

/// A term at some rows.
#[derive(Clone, Default)]
pub(crate) struct Evaluated {
    /// Each row's place among the term's cells, which is past the last if it has none. Empty if it has no factors.
    pub places: Vec<u32>,
    /// The product of its numbers, if it has any.
    pub scale: Option<Vec<f64>>,
    pub margins: Vec<Margin>,
    /// Whether any row has no cell. Every rank's design must then have columns for a spare one.
    pub has_spare: bool,
}

impl<'a> Rows<'a> {
    pub fn ranks(&self) -> &Ranks {
        self.table.ranks()
    }

    pub fn numbers(&self, variable: &Variable) -> Result<Vec<f64>> {
        Ok(match self.values(variable)? {
            Cow::Borrowed(column) => parallel::map(column, |&value| value),
            Cow::Owned(values) => values,
        })
    }

    /// A variable's finite values at these rows. A column that is used whole is not copied.
    pub fn values(&self, variable: &Variable) -> Result<Cow<'a, [f64]>> {
        let column = variable.numbers(self.table)?;
        let is_whole = self.rows.len() == column.len() && parallel::is_identity(self.rows);
        let values = if is_whole { column } else { parallel::map(self.rows, |&row| column[row]).into() };
        let found = parallel::position(&values, |value| !value.is_finite()).and_then(|_| {
            self.rows.iter().zip(&*values).filter(|(_, value)| !value.is_finite()).min_by_key(|(row, _)| *row)
        });
        let found = found.map(|(&row, &value)| (value, self.table.place(variable.columns()[0], row)));
        match self.ranks().first("a variable's values", found)? {
            Some((value, place)) => Err(Error::input(
                variable.to_string(),
                format!("is {value} in {place}, but values must be finite"),
            )),
            None => Ok(values),
        }
    }

    pub fn product(&self, variables: &[Variable]) -> Result<Option<Vec<f64>>> {
        let times = |a: Vec<f64>, b: Vec<f64>| a.iter().zip(b).map(|(a, b)| a * b).collect();
        let columns = variables.iter().map(|variable| self.numbers(variable)).collect::<Result<Vec<_>>>()?;
        Ok(columns.into_iter().reduce(times))
    }

    /// The levels that occur, and each row's. A look-alike pair of them adds a warning.
    pub fn factor(&self, variable: &Variable, warnings: &mut Vec<Warning>) -> Result<(Factor, Vec<u32>)> {
        let found = variable.factor(self.table, self.rows)?;
        let text =
            variable.column().is_some_and(|name| matches!(self.table.column(name), Ok(Column::Labels(_))));
        if let Some([one, other]) = text.then(|| found.lookalikes()).flatten() {
            let text = format!("`{variable}` has separate levels {one:?} and {other:?}, which look alike");
            warnings.push(Warning::new(Concern::Levels, [variable], text));
        }
        Ok((Factor { variable: variable.clone(), levels: found.levels, text }, found.codes))
    }
}

impl Factor {
    /// The level that the user means by a text: the one spelt so, or else the only one that is the same number, truth
    /// value or letters, as `1` is for `1.00`.
    pub fn place_of(&self, typed: &str) -> Option<usize> {
        let number = if self.text { typed.parse::<f64>() } else { typed.replace(',', ".").parse() };
        let is_same = |level: &str| {
            level.nfc().eq(typed.nfc())
                || number.is_ok() && level.parse() == number
                || ["TRUE", "FALSE"].contains(&level) && level.eq_ignore_ascii_case(typed)
        };
        self.levels.iter().position(|level| level == typed).or_else(|| {
            let mut alike = (0..self.levels.len()).filter(|&place| is_same(&self.levels[place]));
            alike.next().filter(|_| alike.next().is_none())
        })
    }
}

impl Term {
    /// Such as `sex` or `s(age)`.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether it is a random effect.
    pub fn is_random(&self) -> bool {
        self.random
    }

    /// The linear predictor that it is in, from 0.
    pub fn predictor(&self) -> usize {
        self.predictor
    }

    /// For a random effect, the name of its groups, such as `class:school`.
    pub(crate) fn group(&self) -> String {
        let names = self.factors.iter().map(|Factor { variable, .. }| {
            variable.column().map_or_else(|| variable.to_string(), String::from)
        });
        if self.factors.is_empty() { self.label.clone() } else { Vec::from_iter(names).join(":") }
    }

    /// For a random effect, what it multiplies, such as `(Intercept)` or `time`.
    pub(crate) fn effect_name(&self) -> String {
        let numbers = Vec::from_iter(self.numbers.iter().map(Variable::to_string)).join(":");
        let name = self.effect.clone().unwrap_or(if numbers.is_empty() { INTERCEPT.into() } else { numbers });
        if self.predictor == 0 { name } else { format!("{name}.{}", self.predictor) }
    }

    /// Its label or, if it has one column of a basis, that with the column's name in the basis's place.
    pub(crate) fn column_name(&self) -> String {
        self.numbers
            .iter()
            .fold(self.label.clone(), |label, part| label.replacen(&part.to_string(), &part.name(), 1))
    }

    /// Whether it is 1 in every row.
    pub(crate) fn is_constant(&self) -> bool {
        self.factors.is_empty() && self.numbers.is_empty() && self.smooth.is_none()
    }

    /// The basis of each margin, if it is a smooth.
    pub fn bases(&self) -> impl Iterator<Item = &Basis> {
        self.smooth.iter().flat_map(|smooth| &smooth.margins).map(|margin| &margin.basis)
    }

    /// A column of ones, which the other fields can multiply.
    pub(crate) fn new(label: String) -> Self {
        Self {
            label,
            factors: vec![],
            cells: vec![0],
            numbers: vec![],
            smooth: None,
            random: false,
            effect: None,
            predictor: 0,
            shares: None,
        }
    }

    /// A cell for each combination of some variables' values that occurs, and each row's cell, unless there are no variables.
    pub(crate) fn of_groups(
        label: &str,
        variables: &[Variable],
        rows: Rows,
        warnings: &mut Vec<Warning>,
    ) -> Result<(Self, Vec<u32>)> {
        let found =
            variables.iter().map(|variable| rows.factor(variable, warnings)).collect::<Result<Vec<_>>>()?;
        let (factors, codes): (_, Vec<_>) = found.into_iter().unzip();
        let mut term = Self { factors, ..Self::new(label.into()) };
        if term.combinations().is_none() {
            return Err(Error::input(label, "has too many combinations of levels"));
        }
        term.find_cells(&codes, rows)?;
        let places = term.at_levels(&codes, rows)?.places;
        Ok((term, places))
    }

    /// Keeps the combinations of its factors' levels that some rows have.
    pub(super) fn find_cells(&mut self, codes: &[impl AsRef<[u32]> + Sync], rows: Rows) -> Result<()> {
        let distinct = |mut cells: Vec<u64>| {
            cells.par_sort_unstable();
            cells.dedup();
            cells
        };
        match &self.factors[..] {
            [] => {}
            [only] => self.cells = (0..only.levels.len() as u64).collect(),
            _ => {
                let local_cells = distinct(parallel::tabulate(rows.rows.len(), |row| self.cell(codes, row)));
                self.cells = distinct(rows.ranks().gather("the cells", local_cells)?.concat());
            }
        }
        Ok(())
    }

    /// The coefficients in each cell.
    pub(crate) fn width(&self) -> usize {
        self.smooth.as_ref().map_or(1, |smooth| smooth.functions.len())
    }

    pub(crate) fn coefficients(&self) -> usize {
        self.cells.len() * self.width()
    }

    pub(crate) fn covariates(&self) -> impl Iterator<Item = (&Covariate, &Basis)> {
        let margins = self.smooth.iter().flat_map(|smooth| &smooth.margins);
        margins.flat_map(|margin| margin.covariates.iter().map(move |covariate| (covariate, &margin.basis)))
    }

    /// The variables that must be numeric.
    pub(crate) fn numeric(&self) -> impl Iterator<Item = &Variable> {
        self.numbers.iter().chain(self.covariates().map(|(covariate, _)| &covariate.variable))
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.factors.iter().map(|factor| &factor.variable).chain(self.numeric())
    }

    pub(crate) fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variable> {
        let margins = self.smooth.iter_mut().flat_map(|smooth| &mut smooth.margins);
        let covariates =
            margins.flat_map(|margin| &mut margin.covariates).map(|covariate| &mut covariate.variable);
        self.factors.iter_mut().map(|factor| &mut factor.variable).chain(&mut self.numbers).chain(covariates)
    }

    /// The number of combinations of its factors' levels, unless that overflows.
    pub(super) fn combinations(&self) -> Option<u64> {
        self.factors.iter().try_fold(1u64, |count, factor| count.checked_mul(factor.levels.len() as u64))
    }

    /// Whether it can be evaluated. One from a file may not.
    pub(crate) fn is_sound(&self) -> bool {
        let count = self.combinations();
        let has_cells = self.cells.is_sorted_by(|a, b| a < b)
            && self.cells.last().is_some_and(|&last| Some(last) < count);
        let local =
            |margin: &Marginal| Some(margin.basis.at(&vec![[]; margin.covariates.len()]).ok()?.width());
        let fits = |smooth: &Smooth| {
            let width =
                smooth.margins.iter().try_fold(1usize, |width, margin| width.checked_mul(local(margin)?));
            !smooth.margins.is_empty()
                && self.width() > 0
                && smooth.functions.iter().all(|function| Some(function.len()) == width)
        };
        has_cells
            && self.smooth.iter().all(fits)
            && self.covariates().all(|(covariate, _)| covariate.quantiles.len() > 1)
    }

    /// The label of its part in a cell. Only a smooth has several parts.
    pub(crate) fn label_in(&self, cell: u64) -> String {
        self.label.clone() + self.levels(cell).next().filter(|_| self.smooth.is_some()).unwrap_or("")
    }

    /// Each factor's level in a cell.
    pub(crate) fn levels(&self, mut cell: u64) -> impl Iterator<Item = &str> {
        self.factors.iter().map(move |factor| {
            let level = &factor.levels[(cell % factor.levels.len() as u64) as usize];
            cell /= factor.levels.len() as u64;
            &**level
        })
    }

    /// A row's cell, given each row's level of each factor.
    pub(crate) fn cell(&self, codes: &[impl AsRef<[u32]>], row: usize) -> u64 {
        self.factors.iter().zip(codes).rev().fold(0, |cell, (factor, codes)| match codes.as_ref()[row] {
            u32::MAX => u64::MAX,
            code => cell.saturating_mul(factor.levels.len() as u64).saturating_add(code.into()),
        })
    }

    /// The term without its smooth, at rows that have these levels of each factor.
    pub(crate) fn at_levels(&self, codes: &[impl AsRef<[u32]> + Sync], rows: Rows) -> Result<Evaluated> {
        let count = if codes.is_empty() { 0 } else { rows.rows.len() };
        let spare = self.cells.len();
        let is_unbroken = self.cells.last() == Some(&(spare as u64 - 1));
        let places = parallel::tabulate(count, |row| match self.cell(codes, row) {
            cell if is_unbroken => cell.min(spare as u64) as u32,
            cell => self.cells.binary_search(&cell).unwrap_or(spare) as u32,
        });
        let has_spare = rows.ranks().any("the rows in no cell", places.contains(&(spare as u32)))?;
        Ok(Evaluated { places, scale: rows.product(&self.numbers)?, margins: vec![], has_spare })
    }

    pub(crate) fn evaluate(&self, rows: Rows) -> Result<Evaluated> {
        let codes = self.factors.iter().map(|factor| self.codes(factor, rows)).collect::<Result<Vec<_>>>()?;
        let at = |margin: &Marginal| {
            let covariates = margin.covariates.iter().map(|covariate| rows.values(&covariate.variable));
            margin.basis.at(&covariates.collect::<Result<Vec<_>>>()?)
        };
        let margins = self.smooth.iter().flat_map(|smooth| &smooth.margins).map(at).collect::<Result<_>>()?;
        Ok(Evaluated { margins, ..self.at_levels(&codes, rows)? })
    }

    /// Each function of its smooth at some points, which are by covariate.
    pub(crate) fn functions_at(&self, points: Vec<Vec<f64>>) -> Result<Mat<f64>> {
        let (count, mut points) = (points[0].len(), points.into_iter());
        let margins = self.smooth.iter().flat_map(|smooth| &smooth.margins);
        let at = |margin: &Marginal| {
            margin.basis.at(&Vec::from_iter(points.by_ref().take(margin.covariates.len())))
        };
        let margins = margins.map(at).collect::<Result<Vec<_>>>()?;
        let functions =
            self.smooth.as_ref().map_or_else(Mat::new, |smooth| smooth.map().transpose().to_owned());
        let mut values = Mat::zeros(functions.nrows(), count);
        for row in 0..count {
            let mut add = |column, value| {
                add_scaled(values.col_as_slice_mut(row), value, functions.col_as_slice(column))
            };
            Margin::each_of_product(&margins, row, &mut add);
        }
        Ok(values.transpose().to_owned())
    }

    /// A random effect that is left out of so many rows, which needs none of its variables.
    pub(crate) fn absent(&self, rows: usize) -> Evaluated {
        let places = vec![self.cells.len() as u32; if self.factors.is_empty() { 0 } else { rows }];
        let scale = (!self.numbers.is_empty()).then(|| vec![0.0; rows]);
        Evaluated { places, scale, margins: Vec::new(), has_spare: !self.factors.is_empty() }
    }

    /// Each row's level of a factor. A new level is `u32::MAX` in a random effect, and otherwise an error.
    fn codes(&self, factor: &Factor, rows: Rows) -> Result<Vec<u32>> {
        let found = factor.variable.factor(rows.table, rows.rows)?;
        let variable = &factor.variable;
        let known: HashMap<&str, u32> = factor.levels.iter().map(CompactString::as_str).zip(0..).collect();
        // Levels that were numbers still are, even if a word among the new ones has made them all labels.
        let as_number = |level: &str| {
            level.parse::<f64>().ok().filter(|_| !factor.text).map(|number| (number + 0.0).to_string())
        };
        let code = |level: &str| known.get(level).or_else(|| known.get(&*as_number(level)?)).copied();
        let renamed = Vec::from_iter(found.levels.iter().map(|level| code(level).unwrap_or(u32::MAX)));
        let codes = parallel::map(&found.codes, |&code| renamed[code as usize]);
        if let Some(i) = codes.iter().position(|&code| code == u32::MAX && !self.random) {
            let level = &found.levels[found.codes[i] as usize];
            let place = rows.table.place(variable.columns()[0], rows.rows[i]);
            let some =
                Vec::from_iter(factor.levels.iter().take(8).map(|level| format!("{level:?}"))).join(", ");
            let more = if factor.levels.len() > 8 { ", …" } else { "" };
            let problem = format!("has the level {level:?} in {place}, but the fit saw only {some}{more}");
            return Err(Error::input(variable.to_string(), problem));
        }
        Ok(codes)
    }
}

impl Smooth {
    /// From one cell's coefficients to the local basis.
    pub fn map(&self) -> Mat<f64> {
        Mat::from_fn(self.functions.first().map_or(0, Vec::len), self.functions.len(), |i, j| {
            self.functions[j][i]
        })
    }
}

impl Evaluated {
    pub fn sort_rows(&mut self, sorting: &Sorting) {
        sorting.rearrange(&mut self.places);
        self.scale.iter_mut().for_each(|scale| sorting.rearrange(scale));
        self.margins.iter_mut().for_each(|margin| margin.sort_rows(sorting));
    }

    /// The margins whose product is the term's columns. If a row has no cell, those end with a spare one's.
    pub fn into_margins(self, term: &Term) -> Result<Vec<Margin>> {
        let cells = term.cells.len() + usize::from(self.has_spare);
        let indicator =
            (!term.factors.is_empty()).then(|| Margin::indicator(cells, self.places)).transpose()?;
        let scale = self.scale.map(|scale| Margin::dense(Array1::from(scale).insert_axis(Axis(1))));
        Ok(indicator.into_iter().chain(scale).chain(self.margins).collect())
    }
}
