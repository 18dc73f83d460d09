//! Builds a model from a formula's terms, with mgcv's order and names for the coefficients.

use std::{ops::Range, sync::Arc};

use faer::Mat;
use ndarray::Array2;
use rayon::prelude::*;

use super::{Formula, Model, Parts, Penalty, Response, centre, cubic::Cubic, formula::Term};
use crate::{
    Error, Family, Result,
    design::Design,
    ops::Distribution,
    table::{Column, Factor, Table},
};

/// A factor with at most this many columns is kept dense, which is then the cheaper form.
const FEW_COLUMNS: usize = 2;

/// A fit keeps a dozen p × p matrices, so an identifier taken for a factor would exhaust the memory.
const MOST_COLUMNS: usize = 5000;

enum Built {
    Dense {
        name: String,
        values: Vec<f64>,
    },
    /// With the first level that has a coefficient.
    Factor {
        name: String,
        factor: Factor,
        first: usize,
    },
    Smooth {
        name: String,
        cubic: Cubic,
        x: Vec<f64>,
    },
}

impl Model {
    /// Evaluates a formula on a table. `weights` names a column of prior weights.
    ///
    /// Rows with a missing value or a zero weight are dropped before knots and levels are found.
    pub fn from_formula(
        table: &Table,
        formula: &Formula,
        family: Family,
        weights: Option<&str>,
    ) -> Result<Self> {
        let mut response = response(table, formula, family, weights)?;
        let built = formula.terms.par_iter().map(|(column, term)| build(table, &response, column, *term));
        let built = built.collect::<Vec<_>>().into_iter().filter_map(Result::transpose);
        let mut terms = built.collect::<Result<Vec<_>>>()?;
        for term in &terms {
            if let Built::Factor { name, factor, .. } = term
                && let Some([one, other]) = factor.lookalikes()
            {
                response
                    .warnings
                    .push(format!("`{name}` has separate levels {one:?} and {other:?}, which look alike"));
            }
        }
        terms.sort_by_key(|term| matches!(term, Built::Smooth { .. }));
        if formula.intercept {
            terms.insert(
                0,
                Built::Dense { name: "(Intercept)".into(), values: vec![1.0; response.rows.len()] },
            );
        } else if let Some(Built::Factor { first, .. }) =
            terms.iter_mut().find(|term| matches!(term, Built::Factor { .. }))
        {
            // With no intercept, R keeps every level of the first factor.
            *first = 0;
        }
        assemble(terms.into_iter().flat_map(Built::simplified).collect(), formula, response)
    }
}

fn response(table: &Table, formula: &Formula, family: Family, weights: Option<&str>) -> Result<Response> {
    let columns = formula.columns().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
    let empty = |column: &Column| table.rows() > 0 && (0..table.rows()).all(|row| column.is_missing(row));
    if let Some((name, _)) = formula.columns().zip(&columns).find(|(_, column)| empty(column)) {
        return Err(Error::input(name, "is missing in every row"));
    }
    let weights = weights.map(|name| table.numbers(name).map(|values| (name, values))).transpose()?;
    let is_missing = |row| columns.iter().any(|column| column.is_missing(row));
    let mut response =
        Response::select_from(table.origins.clone(), family, table.rows(), is_missing, weights)?;
    response.warnings.extend_from_slice(table.warnings());
    for (name, _) in formula.terms.iter().filter(|(_, term)| *term == Term::Offset) {
        response.add_offset(name, table.numbers(name)?)?;
    }

    let name = &formula.response;
    let binary = family.distribution() == Distribution::Binomial
        && matches!(columns[0], Column::Labels(labels) if !labels.are_spoilt_numbers());
    let y = if binary {
        let Factor { levels, codes } = columns[0].factor(&response.rows);
        let [failure, success] = &levels[..] else {
            let some = levels.iter().take(5).cloned().collect::<Vec<_>>().join("`, `");
            let problem = format!("has {} labels (`{some}`), but a binomial response needs 2", levels.len());
            return Err(Error::input(name, problem));
        };
        if !["true", "t", "yes", "y"].contains(&success.to_lowercase().as_str()) {
            response.warnings.push(format!(
                "in `{name}`, `{success}` is counted as 1 and `{failure}` as 0; `--case {name}=LABEL` chooses"
            ));
        }
        codes.into_iter().map(f64::from).collect()
    } else {
        response.gather(name, table.numbers(name)?)?
    };
    response.set(name, y).map(|()| response)
}

/// An offset builds nothing.
fn build(table: &Table, response: &Response, column: &str, term: Term) -> Result<Option<Built>> {
    let numbers = || response.gather(column, table.numbers(column)?);
    let too_wide = |count: usize| {
        Error::input(column, format!("would have {count} coefficients, and a term can have {MOST_COLUMNS}"))
    };
    let factor = |name: String| match table.column(column)?.factor(&response.rows) {
        Factor { levels, .. } if levels.len() < 2 => Err(Error::input(
            column,
            format!("is `{}` in every row used, and a factor needs two levels", levels[0]),
        )),
        Factor { levels, .. } if levels.len() > MOST_COLUMNS => Err(too_wide(levels.len())),
        factor => Ok(Built::Factor { name, factor, first: 1 }),
    };
    Ok(Some(match (term, table.column(column)?) {
        (Term::Offset, _) => return Ok(None),
        (Term::Plain, Column::Numbers(_)) => Built::Dense { name: column.into(), values: numbers()? },
        (Term::Plain, Column::Labels(_)) => {
            table.refuse_spoilt_numbers(column)?;
            factor(column.into())?
        }
        (Term::Factor, Column::Numbers(values))
            if values.iter().any(|value| value.abs() >= 2f64.powi(53)) =>
        {
            return Err(Error::input(column, "has numbers too long to tell apart: start each with a letter"));
        }
        (Term::Factor, _) => factor(format!("factor({column})"))?,
        (Term::Cubic { k }, _) if k > MOST_COLUMNS => return Err(too_wide(k)),
        (Term::Cubic { k }, _) => {
            let x = numbers()?;
            Built::Smooth { name: format!("s({column})"), cubic: Cubic::new(column, &x, k)?, x }
        }
    }))
}

impl Built {
    /// Turns a factor of few levels into dense columns.
    fn simplified(self) -> Vec<Self> {
        match self {
            Self::Factor { name, factor, first } if factor.levels.len() - first <= FEW_COLUMNS => {
                let column = |(code, level): (u32, &String)| Self::Dense {
                    name: format!("{name}{level}"),
                    values: factor.codes.iter().map(|&own| f64::from(own == code)).collect(),
                };
                (0..).zip(&factor.levels).skip(first).map(column).collect()
            }
            other => vec![other],
        }
    }

    /// The name of each coefficient, and the map from those to the term's local columns.
    fn coefficients(&self) -> (Vec<String>, Mat<f64>) {
        match self {
            Self::Dense { name, .. } => (vec![name.clone()], Mat::identity(1, 1)),
            Self::Factor { name, factor: Factor { levels, .. }, first } => {
                let map = Mat::from_fn(levels.len(), levels.len() - first, |i, j| f64::from(i == j + first));
                (levels[*first..].iter().map(|level| format!("{name}{level}")).collect(), map)
            }
            Self::Smooth { name, cubic, .. } => (vec![name.clone(); cubic.map.ncols()], cubic.map.clone()),
        }
    }
}

fn assemble(terms: Vec<Built>, formula: &Formula, response: Response) -> Result<Model> {
    let (mut names, mut spans, mut maps) = (Vec::new(), Vec::<Range<usize>>::new(), Vec::new());
    for (own, map) in terms.iter().map(Built::coefficients) {
        spans.push(names.len()..names.len() + own.len());
        names.extend(own);
        maps.push(map);
    }

    // The design wants its dense columns first.
    let (mut dense, mut firsts) = (Vec::new(), vec![0; terms.len()]);
    for (i, term) in terms.iter().enumerate() {
        if let Built::Dense { values, .. } = term {
            firsts[i] = dense.len();
            dense.push(values);
        }
    }
    let mut dense = Array2::from_shape_fn((response.rows.len(), dense.len()), |(row, j)| dense[j][row]);
    let centred = (1..terms.len()).filter(|&i| formula.intercept && matches!(terms[i], Built::Dense { .. }));
    let means = centre(&mut dense, &centred.clone().map(|i| firsts[i]).collect::<Vec<_>>());
    let (centres, mut design) = (centred.map(|i| spans[i].start).zip(means).collect(), Design::new(dense));
    let (mut smooths, mut penalties) = (Vec::new(), Vec::new());
    for ((term, span), first) in terms.into_iter().zip(&spans).zip(&mut firsts) {
        design = match term {
            Built::Dense { .. } => continue,
            Built::Factor { factor, .. } => {
                *first = design.columns();
                design.with_indicator(factor.levels.len(), factor.codes)?
            }
            Built::Smooth { name, cubic, x } => {
                *first = design.columns();
                smooths.push(span.clone());
                penalties.push(Penalty { label: name, columns: span.clone().collect(), root: cubic.root });
                design.with_banded(&cubic.spline, &x)?
            }
        };
    }

    let mut map = Mat::zeros(design.columns(), names.len());
    for ((block, span), first) in maps.iter().zip(&spans).zip(firsts) {
        map.submatrix_mut(first, span.start, block.nrows(), block.ncols()).copy_from(block);
    }
    let parametric = smooths.first().map_or(names.len(), |smooth| smooth.start);
    if let Some(i) = (0..parametric).find(|&i| names[..i].contains(&names[i])) {
        return Err(Error::input(&names[i], "would name two coefficients: rename a column or a level"));
    }
    let (formula, design) = (Some(formula.to_string()), Arc::new(design));
    Ok(Model(Arc::new(Parts {
        formula,
        response,
        design,
        map,
        centres,
        names,
        parametric,
        smooths,
        penalties,
    })))
}
