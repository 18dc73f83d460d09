//! Builds a model from a formula and a table, with mgcv's order for the coefficients.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{
    Built,
    centre::centre,
    parametric,
    random::{self, FEW_LEVELS, Factors, Random},
    smooth,
};
use crate::{
    Error, Family, Result, Warning,
    model::{Formula, Groups, Layout, Model, Recipe, Response, Rows, Term, Terms, response::left_side},
    table::Table,
    util::{limits::MAX_COEFFICIENTS, parallel::Sorting},
};

/// Each term has copies of its variables while it is built, so those that are built at once have about this many
/// rows between them. Two always may be, so that one's serial steps overlap the other's parallel ones.
const ROWS_AT_ONCE: usize = 8_000_000;

impl Model {
    /// Evaluates a formula on a table. `weights` names a column of prior weights.
    ///
    /// Rows with a missing value or a zero weight are dropped before knots and levels are found. If the table is
    /// [one rank's part](Table::across), every rank must make this call, and gets the same columns.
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
        let asked = format!(
            "{formula} as {family}, with weights {weights:?} and references {:?}",
            formula.references
        );
        if let Some((rank, [first, other])) = table.ranks().dissent("the model", asked)? {
            return Err(Error::input("formula", format!("is {other} on rank {rank}, but {first} on rank 0")));
        }
        let mut response = left_side::response(table, formula, &family, weights)?;
        check_references(table, formula)?;
        formula.ambiguities.iter().try_for_each(|own| own.check(table))?;

        let rows = Rows { table, rows: &response.rows };
        let mut factors = Factors::default();
        let randoms = formula
            .smooths
            .iter()
            .map(|spec| if spec.is_random() { random::build(spec, rows, &mut factors) } else { Ok(vec![]) });
        let mut randoms = randoms.collect::<Result<Vec<_>>>()?;
        drop(factors);
        let random_labels = Vec::from_iter(
            randoms.iter().map(|own| Vec::from_iter(own.iter().map(|one| one.term.label.clone()))),
        );
        if family.is_linear_model() && weights.is_none() {
            check_residual(&randoms, response.count)?;
        }
        let (grouped, groups, warnings) = take_groups(&mut randoms, few)?;
        let (groups, sorting) = groups.unzip();

        let intercept =
            Built { names: vec!["(Intercept)".into()], ..Built::new(Term::new("(Intercept)".into())) };
        let mut built = Vec::from_iter(formula.intercept.then_some(intercept));
        let mut tally = Tally(0);
        tally.add(built.len() + randoms.iter().flatten().map(|own| own.term.cells.len()).sum::<usize>())?;
        built.extend(tally.start(&Vec::from_iter(0..formula.parametric.len()), rows, |&i| {
            parametric::build(formula, i, rows).map(|own| (own.names.len(), own))
        })?);
        let parametric = built.iter().map(|own| own.names.len()).sum();
        let smooths = tally.start(&formula.smooths, rows, |spec| match spec.is_random() {
            true => Ok((0, None)),
            false => smooth::start(spec, rows).map(|(own, count)| (count, Some(own))),
        })?;
        let smooths = each_term(formula.smooths.iter().zip(smooths), rows, |(spec, started)| {
            started.map(|own| smooth::finish(spec, own, rows)).transpose()
        })?;
        let mut labels = IndexSet::new();
        for ((smooth, randoms), random_labels) in smooths.into_iter().zip(randoms).zip(random_labels) {
            let spans = smooth.iter().flat_map(|own| &own.spans).map(|span| span.label.clone());
            labels.extend(
                spans
                    .chain(smooth.iter().flat_map(|own| &own.penalties).map(|own| own.label.clone()))
                    .chain(random_labels),
            );
            built.extend(smooth.into_iter().chain(randoms.into_iter().map(Random::into_built)));
        }
        if let Some(sorting) = sorting {
            built.iter_mut().for_each(|own| own.evaluated.sort_rows(&sorting));
            response.sort_rows(&sorting);
        }
        let warnings = built.iter().flat_map(|own| own.warnings.clone()).chain(warnings);
        response.warnings =
            IndexSet::<_>::from_iter(response.warnings.into_iter().chain(warnings)).into_iter().collect();

        let recipe = Recipe {
            formula: formula.to_string(),
            terms: Vec::new(),
            grouped,
            offsets: formula.offsets.clone(),
            codes: table.codes.clone(),
            profile: Some(table.profile.clone()),
        };
        let terms = assemble(built, recipe, &response, formula.intercept, parametric)?;
        Ok(Self { terms: Arc::new(Terms { groups, labels, ..terms }), response: Arc::new(response) })
    }
}

/// The coefficients so far. Terms are counted as they are started, so that too many are refused before any basis is made.
struct Tally(usize);

impl Tally {
    /// Each term may have thousands of names, so only this many are started between two checks.
    const TERMS: usize = 64;

    fn add(&mut self, count: usize) -> Result<()> {
        self.0 += count;
        if self.0 > MAX_COEFFICIENTS {
            let problem =
                format!("has {} coefficients or more, and a model can have {MAX_COEFFICIENTS}", self.0);
            return Err(Error::input("formula", problem));
        }
        Ok(())
    }

    /// `start` gives a term's number of coefficients, and the term.
    fn start<T: Sync, U: Send>(
        &mut self,
        terms: &[T],
        rows: Rows,
        start: impl Fn(&T) -> Result<(usize, U)> + Sync,
    ) -> Result<Vec<U>> {
        let mut all = Vec::new();
        for some in terms.chunks(Self::TERMS) {
            let started = each_term(some, rows, &start)?;
            self.add(started.iter().map(|own| own.0).sum())?;
            all.extend(started.into_iter().map(|own| own.1));
        }
        Ok(all)
    }
}

fn each_term<T: Send, U: Send>(
    terms: impl IntoIterator<Item = T>,
    rows: Rows,
    build: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    rows.ranks().in_order(terms, (ROWS_AT_ONCE / rows.rows.len().max(1)).max(2), build)
}

/// Puts the terms side by side in a design, and in the recipe. The first `parametric` coefficients are listed.
fn assemble(
    built: Vec<Built>,
    mut recipe: Recipe,
    response: &Response,
    has_intercept: bool,
    parametric: usize,
) -> Result<Terms> {
    let mut names = vec![];
    let mut smooths = vec![];
    let mut penalties = vec![];
    let mut evaluated = vec![];
    for mut own in built {
        own.spans
            .iter_mut()
            .for_each(|span| span.columns = span.columns.start + names.len()..span.columns.end + names.len());
        own.penalties
            .iter_mut()
            .flat_map(|penalty| &mut penalty.columns)
            .for_each(|column| *column += names.len());
        names.append(&mut own.names);
        smooths.append(&mut own.spans);
        penalties.append(&mut own.penalties);
        recipe.terms.push(own.term);
        evaluated.push(own.evaluated);
    }
    check_names(&names, parametric)?;

    let mut layout = Layout::new(recipe.terms.iter().zip(evaluated), response.rows.len())?;
    let (centred, columns): (Vec<_>, Vec<_>) =
        layout.columns.iter().skip(1).filter(|_| has_intercept).copied().unzip();
    let centres = centred.into_iter().zip(centre(&mut layout.dense, &columns, response)?).collect();
    let (design, map) = layout.finish()?;
    Ok(Terms {
        recipe: Some(recipe),
        design: Arc::new(design),
        map,
        has_intercept,
        centres,
        names,
        parametric,
        smooths,
        penalties,
        groups: None,
        labels: IndexSet::new(),
    })
}

type Sorted = (Groups, Sorting);

/// Takes out the random effects of the factor with the most levels, if those are more than a `few`.
/// Returns their terms, their groups and their warnings.
fn take_groups(randoms: &mut [Vec<Random>], few: usize) -> Result<(Vec<Term>, Option<Sorted>, Vec<Warning>)> {
    let factors =
        |own: &Random| Vec::from_iter(own.term.factors.iter().map(|factor| factor.variable.clone()));
    let most = randoms.iter().flatten().rev().max_by_key(|own| own.term.cells.len());
    let chosen = most.filter(|own| own.term.cells.len() > few).map(factors);
    let grouped = Vec::from_iter(
        randoms
            .iter_mut()
            .flat_map(|own| Vec::from_iter(own.extract_if(.., |own| Some(factors(own)) == chosen))),
    );
    if let Some(own) = randoms.iter().flatten().find(|own| own.term.cells.len() > MAX_COEFFICIENTS) {
        let problem = format!(
            "has {} levels, and only one factor's random effects can have over {MAX_COEFFICIENTS}",
            own.term.cells.len()
        );
        return Err(Error::input(&own.term.label, problem));
    }
    let groups = grouped.first().map(|first| {
        let (evaluated, effects): (Vec<_>, _) =
            grouped.iter().map(|own| (&own.evaluated, own.effect.clone())).unzip();
        Groups::new(&evaluated, first.term.cells.len(), effects)
    });
    let warnings = grouped.iter().flat_map(|own| own.warnings.clone()).collect();
    Ok((grouped.into_iter().map(|own| own.term).collect(), groups, warnings))
}

fn check_references(table: &Table, formula: &Formula) -> Result<()> {
    let is_factor = |column: &str| {
        let mut variables = formula.parametric.iter().flatten();
        variables
            .any(|variable| variable.column() == Some(column) && variable.is_factor(table).unwrap_or(true))
    };
    let problem = "is given a reference level, but is not a factor among the parametric terms";
    let stray = formula.references.keys().find(|column| !is_factor(column));
    stray.map_or(Ok(()), |column| Err(Error::input(column, problem)))
}

/// For a Gaussian response with no weights.
fn check_residual(randoms: &[Vec<Random>], rows: usize) -> Result<()> {
    let is_residual = |own: &&Random| own.term.cells.len() == rows && own.term.numbers.is_empty();
    match randoms.iter().flatten().find(is_residual) {
        Some(own) if own.effect.fixed.is_none() => Err(Error::input(
            &own.term.label,
            "has one row in each level, so it cannot be told from the residual",
        )),
        _ => Ok(()),
    }
}

fn check_names(names: &[String], parametric: usize) -> Result<()> {
    let mut seen = IndexSet::new();
    match names[..parametric].iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::input(name, "would name two coefficients: rename a column or a level")),
        None => Ok(()),
    }
}
