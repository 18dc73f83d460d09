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
        formula.ambiguities.iter().try_for_each(|ambiguity| ambiguity.check(table))?;

        let rows = Rows { table, rows: &response.rows };
        let mut factors = Factors::default();
        let randoms = formula
            .smooths
            .iter()
            .map(|spec| if spec.is_random() { random::build(spec, rows, &mut factors) } else { Ok(vec![]) });
        let mut randoms = randoms.collect::<Result<Vec<_>>>()?;
        drop(factors);
        let label = |random: &Random| random.term.label.clone();
        let random_labels =
            Vec::from_iter(randoms.iter().map(|copies| Vec::from_iter(copies.iter().map(label))));
        if family.is_linear_model() && weights.is_none() {
            check_residual(&randoms, response.count)?;
        }
        let (grouped, groups, warnings) = take_groups(&mut randoms, few)?;
        let (groups, sorting) = groups.unzip();

        let intercept =
            Built { names: vec!["(Intercept)".into()], ..Built::new(Term::new("(Intercept)".into())) };
        let mut built = Vec::from_iter(formula.intercept.then_some(intercept));
        let mut tally = Tally(0);
        let random_count: usize = randoms.iter().flatten().map(|random| random.term.cells.len()).sum();
        tally.add(built.len() + random_count)?;
        built.extend(tally.start(&Vec::from_iter(0..formula.parametric.len()), rows, |&i| {
            parametric::build(formula, i, rows).map(|term| (term.names.len(), term))
        })?);
        let parametric = built.iter().map(|term| term.names.len()).sum();
        let smooths = tally.start(&formula.smooths, rows, |spec| match spec.is_random() {
            true => Ok((0, None)),
            false => smooth::start(spec, rows).map(|(term, count)| (count, Some(term))),
        })?;
        let smooths = each_term(formula.smooths.iter().zip(smooths), rows, |(spec, started)| {
            started.map(|term| smooth::finish(spec, term, rows)).transpose()
        })?;
        let mut labels = IndexSet::new();
        for ((smooth, randoms), random_labels) in smooths.into_iter().zip(randoms).zip(random_labels) {
            let spans = smooth.iter().flat_map(|term| &term.spans).map(|span| span.label.clone());
            let penalties =
                smooth.iter().flat_map(|term| &term.penalties).map(|penalty| penalty.label.clone());
            labels.extend(spans.chain(penalties).chain(random_labels));
            built.extend(smooth.into_iter().chain(randoms.into_iter().map(Random::into_built)));
        }
        if let Some(sorting) = sorting {
            built.iter_mut().for_each(|term| term.evaluated.sort_rows(&sorting));
            response.sort_rows(&sorting);
        }
        let warnings = built.iter().flat_map(|term| term.warnings.clone()).chain(warnings);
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
        let mut built = Vec::new();
        for chunk in terms.chunks(Self::TERMS) {
            let started = each_term(chunk, rows, &start)?;
            self.add(started.iter().map(|(count, _)| count).sum())?;
            built.extend(started.into_iter().map(|(_, term)| term));
        }
        Ok(built)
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
    terms: Vec<Built>,
    mut recipe: Recipe,
    response: &Response,
    has_intercept: bool,
    parametric: usize,
) -> Result<Terms> {
    let mut names = vec![];
    let mut smooths = vec![];
    let mut penalties = vec![];
    let mut evaluated = vec![];
    for mut built in terms {
        let first = names.len();
        for span in &mut built.spans {
            span.columns = span.columns.start + first..span.columns.end + first;
        }
        for column in built.penalties.iter_mut().flat_map(|penalty| &mut penalty.columns) {
            *column += first;
        }
        names.append(&mut built.names);
        smooths.append(&mut built.spans);
        penalties.append(&mut built.penalties);
        recipe.terms.push(built.term);
        evaluated.push(built.evaluated);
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
        |random: &Random| Vec::from_iter(random.term.factors.iter().map(|factor| factor.variable.clone()));
    let largest = randoms.iter().flatten().rev().max_by_key(|random| random.term.cells.len());
    let chosen = largest.filter(|random| random.term.cells.len() > few).map(factors);
    let grouped =
        Vec::from_iter(randoms.iter_mut().flat_map(|copies| {
            Vec::from_iter(copies.extract_if(.., |random| Some(factors(random)) == chosen))
        }));
    if let Some(random) = randoms.iter().flatten().find(|random| random.term.cells.len() > MAX_COEFFICIENTS) {
        let problem = format!(
            "has {} levels, and only one factor's random effects can have over {MAX_COEFFICIENTS}",
            random.term.cells.len()
        );
        return Err(Error::input(&random.term.label, problem));
    }
    let groups = grouped.first().map(|first| {
        let (evaluated, effects): (Vec<_>, _) =
            grouped.iter().map(|random| (&random.evaluated, random.effect.clone())).unzip();
        Groups::new(&evaluated, first.term.cells.len(), effects)
    });
    let warnings = grouped.iter().flat_map(|random| random.warnings.clone()).collect();
    Ok((grouped.into_iter().map(|random| random.term).collect(), groups, warnings))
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

/// Refuses a random intercept with one row in each level, which a Gaussian response with no weights cannot identify.
fn check_residual(randoms: &[Vec<Random>], rows: usize) -> Result<()> {
    let is_residual = |random: &&Random| random.term.cells.len() == rows && random.term.numbers.is_empty();
    match randoms.iter().flatten().find(is_residual) {
        Some(random) if random.effect.fixed.is_none() => Err(Error::input(
            &random.term.label,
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
