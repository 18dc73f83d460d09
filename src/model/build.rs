//! Builds a model from a formula and a table, with mgcv's order for the coefficients.

use std::sync::Arc;

use indexmap::IndexSet;
use rayon::prelude::*;

use super::{
    Built, Formula, Groups, Layout, MOST_COLUMNS, Model, Parts, Recipe, Rows, Term, centre, outcome,
    parametric,
    random::{self, FEW_LEVELS, Random},
    smooth,
};
use crate::{Error, Family, Result, ops::Distribution, table::Table};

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
        Self::with_groups_above(FEW_LEVELS, table, formula, family, weights)
    }

    pub(crate) fn with_groups_above(
        few: usize,
        table: &Table,
        formula: &Formula,
        family: Family,
        weights: Option<&str>,
    ) -> Result<Self> {
        let mut response = outcome::response(table, formula, family, weights)?;
        let is_factor = |column: &str| {
            let mut variables = formula.parametric.iter().flatten();
            variables.any(|variable| {
                variable.column() == Some(column) && variable.is_factor(table).unwrap_or(true)
            })
        };
        if let Some(column) = formula.references.keys().find(|column| !is_factor(column)) {
            return Err(Error::input(
                column,
                "is given a reference level, but is not a factor among the parametric terms",
            ));
        }

        // Random effects come first, since they may reorder the rows.
        let rows = Rows { table, rows: &response.rows };
        let mut randoms = in_order(&formula.smooths, |spec| {
            if spec.is_random() { random::build(spec, rows) } else { Ok(vec![]) }
        })?;
        let random_labels = Vec::from_iter(
            randoms.iter().map(|own| Vec::from_iter(own.iter().map(|one| one.term.label.clone()))),
        );
        let is_residual =
            |own: &&Random| own.term.cells.len() == rows.rows.len() && own.term.numbers.is_empty();
        if let Some(own) = randoms.iter().flatten().find(is_residual)
            && (family.distribution(), weights, own.effect.fixed) == (Distribution::Gaussian, None, None)
        {
            return Err(Error::input(
                &own.term.label,
                "has one row in each level, so it cannot be told from the residual",
            ));
        }
        let grouped = take_grouped(&mut randoms, few);
        let groups = grouped.first().map(|first| {
            let (evaluated, effects): (Vec<_>, _) =
                grouped.iter().map(|own| (&own.evaluated, own.effect.clone())).unzip();
            Groups::new(&evaluated, first.term.cells.len(), effects)
        });
        if let Some(own) = randoms.iter().flatten().find(|own| own.term.cells.len() > MOST_COLUMNS) {
            let problem = format!(
                "has {} levels, and only one factor's random effects can have over {MOST_COLUMNS}",
                own.term.cells.len()
            );
            return Err(Error::input(&own.term.label, problem));
        }
        let order = groups.as_ref().map(|groups| &groups.order[..]);
        let unsorted_rows = order.map(|order| response.reorder(order));

        let rows = Rows { table, rows: &response.rows };
        let intercept =
            Built { names: vec!["(Intercept)".into()], ..Built::new(Term::new("(Intercept)".into())) };
        let mut built = Vec::from_iter(formula.intercept.then_some(intercept));
        built.extend(in_order(&Vec::from_iter(0..formula.parametric.len()), |&i| {
            parametric::build(formula, i, rows)
        })?);
        let parametric = built.iter().map(|own| own.names.len()).sum();
        let smooths = in_order(&formula.smooths, |spec| {
            (!spec.is_random()).then(|| smooth::build(spec, rows)).transpose()
        })?;
        let mut labels = IndexSet::new();
        for ((smooth, randoms), random_labels) in smooths.into_iter().zip(randoms).zip(random_labels) {
            let spans = smooth.iter().flat_map(|own| &own.spans).map(|span| span.label.clone());
            labels.extend(
                spans
                    .chain(smooth.iter().flat_map(|own| &own.penalties).map(|own| own.label.clone()))
                    .chain(random_labels),
            );
            built.extend(smooth.into_iter().chain(randoms.into_iter().map(|own| own.into_built(order))));
        }

        let (mut names, mut spans, mut penalties, mut terms, mut evaluated) =
            (vec![], vec![], vec![], vec![], vec![]);
        for mut own in built {
            own.spans.iter_mut().for_each(|span| {
                span.columns = span.columns.start + names.len()..span.columns.end + names.len()
            });
            own.penalties
                .iter_mut()
                .flat_map(|penalty| &mut penalty.columns)
                .for_each(|column| *column += names.len());
            names.append(&mut own.names);
            spans.append(&mut own.spans);
            penalties.append(&mut own.penalties);
            response.warnings.append(&mut own.warnings);
            terms.push(own.term);
            evaluated.push(own.evaluated);
        }
        check_names(&names, parametric)?;
        response.warnings.extend(grouped.iter().flat_map(|own| own.warnings.clone()));
        response.warnings = IndexSet::<_>::from_iter(response.warnings).into_iter().collect();

        let mut layout = Layout::new(terms.iter().zip(evaluated), response.rows.len())?;
        let (centred, columns): (Vec<_>, Vec<_>) =
            layout.columns.iter().skip(1).filter(|_| formula.intercept).copied().unzip();
        let centres = centred.into_iter().zip(centre(&mut layout.dense, &columns)).collect();
        let ((design, map), grouped) = (layout.finish()?, grouped.into_iter().map(|own| own.term).collect());
        let recipe = Recipe {
            formula: formula.to_string(),
            terms,
            grouped,
            offsets: formula.offsets.clone(),
            codes: table.codes.clone(),
        };
        Ok(Self(Arc::new(Parts {
            recipe: Some(recipe),
            unsorted_rows,
            response,
            design: Arc::new(design),
            map,
            centres,
            names,
            parametric,
            smooths: spans,
            penalties,
            groups,
            labels,
        })))
    }
}

/// In parallel, but the first error is the one returned.
fn in_order<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync + Send) -> Result<Vec<U>> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}

/// Takes out the random effects of the factor with the most levels, if those are more than a `few`.
fn take_grouped(randoms: &mut [Vec<Random>], few: usize) -> Vec<Random> {
    let factors =
        |own: &Random| Vec::from_iter(own.term.factors.iter().map(|factor| factor.variable.clone()));
    let most = randoms.iter().flatten().rev().max_by_key(|own| own.term.cells.len());
    let chosen = most.filter(|own| own.term.cells.len() > few).map(factors);
    randoms
        .iter_mut()
        .flat_map(|own| Vec::from_iter(own.extract_if(.., |own| Some(factors(own)) == chosen)))
        .collect()
}

fn check_names(names: &[String], parametric: usize) -> Result<()> {
    let mut seen = IndexSet::new();
    if names.len() > MOST_COLUMNS {
        return Err(Error::input(
            "formula",
            format!("has {} coefficients, and a model can have {MOST_COLUMNS}", names.len()),
        ));
    }
    match names[..parametric].iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::input(name, "would name two coefficients: rename a column or a level")),
        None => Ok(()),
    }
}
