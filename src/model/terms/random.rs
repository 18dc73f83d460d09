//! Random effects. Those of the factor with the most levels may leave the design, to be solved group by group.

use faer::Mat;
use ndarray::{Array2, Array3, ArrayView1, ArrayView2};
use rayon::prelude::*;

use super::{
    Built, curves, parametric,
    term::{Evaluated, Factor, INTERCEPT, Rows, Term},
};
use crate::{
    Concern, Error, Result, Value, Warning,
    model::{
        Formula, Penalty, Span,
        formula::{Bar, Variable, margin::Basis, smooth::Smooth},
    },
    util::{
        limits::MAX_CORRELATED,
        parallel::{self, Sorting},
    },
};

/// With more levels than this, the Arrow-Schur nodes are the faster.
pub(super) const FEW_LEVELS: usize = 150;

/// One variance, with its effects.
#[derive(Clone, Debug)]
pub(crate) struct Effect {
    pub label: String,
    /// What mgcv multiplies the identity by, to make its penalty.
    pub precision: f64,
    pub fixed: Option<f64>,
    pub predictor: usize,
}

/// The random effects of one factor, over rows that are sorted by it.
#[derive(Debug)]
pub struct Groups {
    /// The effect that each column of `z` multiplies.
    pub(crate) effects: Vec<Effect>,
    pub(crate) z: Array2<f64>,
    pub(crate) starts: Vec<i64>,
    pub(crate) order: Vec<usize>,
}

/// Adjacent ones with the same label are correlated.
pub(super) struct Random {
    pub term: Term,
    pub evaluated: Evaluated,
    pub effect: Effect,
    /// For a curve in each level, the variance of each of its last functions, which no roughness penalises.
    pub others: Vec<Effect>,
    pub warnings: Vec<Warning>,
}

/// The factors that have been found at some rows, each with its codes and warnings. An intercept and its slopes
/// share one, which may have millions of levels.
#[derive(Default)]
pub(super) struct Factors(Vec<(Factor, Vec<u32>, Vec<Warning>)>);

impl Factors {
    /// The place of a variable's factor in the list, to which it is added if it is new.
    fn find(&mut self, variable: &Variable, rows: Rows) -> Result<usize> {
        if let Some(place) = self.0.iter().position(|known| known.0.variable == *variable) {
            return Ok(place);
        }
        let mut warnings = Vec::new();
        let (factor, codes) = rows.factor(variable, &mut warnings)?;
        self.0.push((factor, codes, warnings));
        Ok(self.0.len() - 1)
    }
}

/// Whether numbers name groups: whole numbers do, and so does a column whose values recur, as plots 1.1 to 2.8 do.
fn names_groups(variable: &Variable, rows: Rows, factors: &mut Factors) -> Result<bool> {
    if !rows.ranks().any("fractions", rows.values(variable)?.iter().any(|x| x.fract() != 0.0))? {
        return Ok(true);
    } else if variable.column().is_none() {
        return Ok(false);
    }
    let place = factors.find(variable, rows)?;
    Ok(2 * factors.0[place].0.levels.len() <= rows.ranks().sum("the rows", rows.rows.len())?)
}

/// What mgcv multiplies a term's penalty by.
fn precision(term: &Term, rows: Rows) -> Result<f64> {
    let size =
        |z: Vec<f64>| z.par_iter().with_min_len(parallel::GRAIN).map(|z| z.abs()).reduce(|| 0.0, f64::max);
    let largest = rows.product(&term.numbers)?.map_or(1.0, size);
    let square = rows.ranks().reduce("the largest slope", largest, f64::max)?.powi(2);
    if square.is_normal() {
        Ok(square)
    } else {
        Err(Error::input(&term.label, "is zero in every row used, or is out of range"))
    }
}

/// The name of each of a bar's effects, and the numbers that it multiplies.
fn effects(bar: &Bar, formula: &Formula, rows: Rows) -> Result<Vec<(String, Vec<Variable>)>> {
    let mut effects = Vec::from_iter(bar.intercept.then(|| (INTERCEPT.into(), Vec::new())));
    for last in 0..bar.terms.len() {
        let built = parametric::build(&bar.terms[..=last], bar.intercept, formula, rows)?;
        let each = built
            .iter()
            .flat_map(|Built { term, names, .. }| names.iter().zip(&term.cells).map(move |own| (term, own)));
        effects.extend(each.map(|(term, (name, &cell))| {
            let levels = term
                .factors
                .iter()
                .zip(term.levels(cell))
                .map(|(factor, level)| factor.variable.indicator(level));
            (name.clone(), term.numbers.iter().cloned().chain(levels).collect())
        }));
        if effects.len() > MAX_CORRELATED {
            let problem = format!(
                "would have {} correlated effects or more, and can have {MAX_CORRELATED}",
                effects.len()
            );
            return Err(Error::input(&bar.label, problem));
        }
    }
    Ok(effects)
}

/// One term, or one for each level of a `by` factor, or for each of a bar's effects. Only combinations of levels that occur
/// have an effect.
pub(super) fn build(
    spec: &Smooth,
    formula: &Formula,
    rows: Rows,
    factors: &mut Factors,
) -> Result<Vec<Random>> {
    let mut term = Term { random: true, ..Term::new(spec.label()) };
    let mut used = Vec::new();
    let mut warnings = Vec::new();
    let mut variables = spec.margins[0].variables.clone();
    let is_curves = matches!(spec.margins[0].basis, Basis::EachLevel(_));
    let covariates =
        if is_curves { curves::take_covariates(spec, &mut variables, rows)? } else { Vec::new() };
    let variables = &variables;
    let label = spec.label();
    for variable in variables {
        // An identifier may be made of digits, and is no less one for that.
        let has_labels =
            variables.len() == 1 && variable.column().is_some_and(|name| rows.table.labels(name).is_ok());
        let is_factor = has_labels || is_curves || spec.bar.is_some() || variable.is_factor(rows.table)?;
        let is_identifier = variables.len() == 1 && !is_factor && names_groups(variable, rows, factors)?;
        if is_identifier {
            let quoted = String::from(variable.clone());
            let text = format!(
                "in `{label}`, the numbers of `{variable}` are taken for levels, as by factor({quoted})"
            );
            warnings.push(Warning::new(Concern::Levels, [variable], text));
        }
        if is_factor || is_identifier {
            let place = factors.find(variable, rows)?;
            let (factor, _, factor_warnings) = &factors.0[place];
            term.factors.push(factor.clone());
            warnings.extend_from_slice(factor_warnings);
            used.push(place);
        } else {
            term.numbers.push(variable.clone());
        }
    }
    if term.factors.is_empty() && variables.len() > 1 {
        return Err(Error::input(
            label,
            "has only numeric variables: put the one that names the groups in factor()",
        ));
    } else if term.combinations().is_none() {
        return Err(Error::input(label, "has too many combinations of levels"));
    }
    let codes = Vec::from_iter(used.into_iter().map(|place| &factors.0[place].1));
    term.find_cells(&codes, rows)?;
    let random = |term: Term, precision: f64| {
        let effect = Effect { label: term.label.clone(), precision, fixed: spec.sp[0], predictor: 0 };
        Ok(Random {
            evaluated: term.at_levels(&codes, rows)?,
            term,
            effect,
            others: Vec::new(),
            warnings: warnings.clone(),
        })
    };
    if is_curves {
        let term = Term { numbers: Vec::from_iter(spec.by.clone()), ..term };
        return Ok(vec![curves::add(random(term, 1.0)?, spec, covariates, rows)?]);
    } else if let Some(bar) = &spec.bar {
        let each = effects(bar, formula, rows)?.into_iter().map(|(name, numbers)| Term {
            numbers,
            effect: Some(name),
            ..term.clone()
        });
        return each
            .map(|term| precision(&term, rows).and_then(|precision| random(term, precision)))
            .collect();
    }

    let mut of_by = Vec::new();
    let copies = match &spec.by {
        Some(by) if by.is_factor(rows.table)? => {
            let levels = rows.factor(by, &mut of_by)?.0.levels;
            if levels.len() > FEW_LEVELS {
                return Err(Error::input(
                    label,
                    format!("would have {} variances, and can have {FEW_LEVELS}", levels.len()),
                ));
            }
            levels.iter().map(|level| (format!("{label}{level}"), Some(by.indicator(level)))).collect()
        }
        by => vec![(label, by.clone())],
    };
    let precision = precision(&term, rows)?;
    let copy = |(label, by): (String, Option<_>)| {
        let mut copy = random(
            Term { label, numbers: term.numbers.iter().cloned().chain(by).collect(), ..term.clone() },
            precision,
        )?;
        copy.warnings.extend_from_slice(&of_by);
        Ok(copy)
    };
    copies.into_iter().map(copy).collect()
}

impl Random {
    /// The random effect as columns of the design.
    pub fn into_built(self) -> Built {
        let Effect { label, precision, fixed, .. } = self.effect;
        let count = self.term.cells.len();
        let root = Mat::<f64>::identity(count, count) * precision.sqrt();
        Built {
            names: vec![label.clone(); count],
            penalties: vec![Penalty::new(label.clone(), (0..count).collect(), root, fixed)],
            spans: vec![Span { label, columns: 0..count, precision: Some(precision) }],
            evaluated: self.evaluated,
            warnings: self.warnings,
            term: self.term,
        }
    }
}

impl Groups {
    /// Sorts the rows of terms that have the same places, which are below `count`. Also returns what sorts
    /// other columns in the same way.
    pub(crate) fn new(terms: &[&Evaluated], count: usize, effects: Vec<Effect>) -> (Self, Sorting) {
        let (sorting, starts) = Sorting::new(&terms[0].places, count);
        let d = terms.len();
        let order = sorting.apply(|row| row);
        let starts = parallel::map(&starts, |&start| start as i64);
        let mut z = parallel::tabulate(order.len() * d, |_| 1.0);
        for (a, scale) in terms.iter().enumerate().filter_map(|(a, term)| Some((a, term.scale.as_ref()?))) {
            let lines = z.par_chunks_exact_mut(d).zip(sorting.apply(|row| scale[row]));
            lines.with_min_len(parallel::GRAIN).for_each(|(line, value)| line[a] = value);
        }
        let z = Array2::from_shape_vec((order.len(), d), z).expect("it has that size");
        (Self { effects, z, starts, order }, sorting)
    }

    /// The number of groups.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of effects in all the groups together.
    pub fn unknowns(&self) -> usize {
        self.count() * self.z.ncols()
    }

    /// What each of a group's effects multiplies, in each row.
    pub fn z(&self) -> ArrayView2<'_, f64> {
        self.z.view()
    }

    /// The input `z` of the shipped graphs for so many predictors, of which each effect is in one.
    pub(crate) fn z_for(&self, predictors: usize, of_each_effect: &[usize]) -> Value {
        let (n, d) = self.z.dim();
        let entry =
            |(i, b, a): (usize, usize, usize)| if of_each_effect[a] == b { self.z[[i, a]] } else { 0.0 };
        if predictors == 1 {
            self.z().into()
        } else {
            Array3::from_shape_fn((n, predictors, d), entry).into()
        }
    }

    /// Each group's first row, and then the number of rows.
    pub fn starts(&self) -> ArrayView1<'_, i64> {
        ArrayView1::from(&self.starts)
    }

    /// For each row of the design, its place among the model's [rows](crate::model::Model::rows).
    pub fn order(&self) -> &[usize] {
        &self.order
    }
}
