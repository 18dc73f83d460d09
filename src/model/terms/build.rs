//! Builds a model from a formula and a table, with mgcv's order for the coefficients.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{
    Built, Covariates, Penalty, Probe,
    centre::centre,
    levels::{self, Levels},
    parametric,
    random::{self, FEW_LEVELS, Factors, Random},
    smooth,
    term::INTERCEPT,
};
use crate::{
    Error, Family, Result, Warning,
    model::{
        Evaluated, Formula, Groups, Model, Observed, Recipe, Response, Rows, Term, Terms,
        formula::smooth::Smooth, response::left_side,
    },
    table::Table,
    util::{
        limits::{MAX_COEFFICIENTS, MAX_LOCAL_COLUMNS},
        parallel::Sorting,
    },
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
        // Each risk set ties its groups to each other, so the Hessian of a frailty has no blocks.
        let few = if family.has_risk_sets() { usize::MAX } else { FEW_LEVELS };
        Self::with_groups_above(few, table, formula, family, weights)
    }

    pub(crate) fn with_groups_above(
        few: usize,
        table: &Table,
        formula: &Formula,
        family: Family,
        weights: Option<&str>,
    ) -> Result<Self> {
        let asked = format!(
            "{formula} as {family}{}, with weights {weights:?} and references {:?}",
            family.text().unwrap_or_default(),
            formula.references
        );
        if let Some((rank, [first, other])) = table.ranks().dissent("the model", asked)? {
            return Err(Error::input("formula", format!("is {other} on rank {rank}, but {first} on rank 0")));
        }
        let formula = &mut formula.expanded(table, weights)?;
        formula.place_knots()?;
        let mut response = left_side::response(table, formula, &family, weights)?;
        let family = response.family.clone();
        check_references(table, formula)?;
        let references = formula.references.clone();
        formula.further.iter_mut().for_each(|further| further.references = references.clone());
        let formulas = Vec::from_iter(formula.each());
        formulas
            .iter()
            .flat_map(|formula| &formula.ambiguities)
            .try_for_each(|ambiguity| ambiguity.check(table))?;

        let rows = Rows { table, rows: &response.rows };
        let specs = Vec::from_iter(
            formulas.iter().enumerate().flat_map(|(a, own)| own.smooths.iter().map(move |spec| (a, spec))),
        );
        let mut factors = Factors::default();
        let randoms = specs.iter().map(|&(a, spec)| {
            let copies =
                if spec.is_random() { random::build(spec, formula, rows, &mut factors)? } else { Vec::new() };
            Ok(Vec::from_iter(copies.into_iter().map(|random| random.in_predictor(a))))
        });
        let mut randoms = randoms.collect::<Result<Vec<_>>>()?;
        drop(factors);
        let labels_of = |random: &Random| {
            let variances = [&random.effect].into_iter().chain(&random.others).map(|effect| &effect.label);
            Vec::from_iter([&random.term.label].into_iter().chain(variances).cloned())
        };
        let random_labels =
            Vec::from_iter(randoms.iter().map(|copies| Vec::from_iter(copies.iter().flat_map(labels_of))));
        if family.is_linear_model() && weights.is_none() {
            check_residual(&randoms, response.count, usize::MAX)?;
        }
        let mut chosen = levels::take(&mut randoms, &family, formula.integration, table.ranks())?;
        if let Some(chosen) =
            chosen.as_ref().filter(|chosen| chosen.is_integrated && response.has_latent_residual())
        {
            check_residual(&chosen.factors[..1], response.count, 1)?;
        }
        let (levels, by_levels) = chosen.as_mut().map(Levels::new).transpose()?.unzip();
        let (grouped, groups, mut warnings) = take_groups(&mut randoms, few)?;
        let (groups, by_groups) = groups.unzip();
        let mut of_level = |random: Random| {
            warnings.extend(random.warnings);
            random.term
        };
        let of_levels = chosen.into_iter().flat_map(|chosen| chosen.factors);
        let of_levels = of_levels.map(|own| own.into_iter().map(&mut of_level).collect()).collect();

        let mut tally = Tally(0);
        tally.add(randoms.iter().flatten().map(|random| random.term.cells.len()).sum())?;
        let parametric = formulas.iter().map(|formula| parametric_terms(formula, rows, &mut tally));
        let parametric = parametric.collect::<Result<Vec<_>>>()?;
        let mut smooths = smooth_terms(&specs, formula.selects, rows, &mut tally)?
            .into_iter()
            .zip(randoms)
            .zip(random_labels)
            .zip(&specs)
            .peekable();
        let mut terms = Assembly::default();
        let mut labels = IndexSet::new();
        for (a, parametric) in parametric.into_iter().enumerate() {
            for built in parametric {
                let term = &built.term;
                let is_centred = formulas[a].intercept && !term.is_constant();
                terms.add(Origin::Parametric(built.names.clone(), is_centred), built.in_predictor(a));
            }
            while let Some((((smooth, randoms), random_labels), (_, spec))) =
                smooths.next_if(|(_, spec)| spec.0 == a)
            {
                let spans = smooth.iter().flat_map(|term| &term.spans).map(|span| span.label.clone());
                let penalties =
                    smooth.iter().flat_map(|term| &term.penalties).map(|penalty| penalty.label.clone());
                labels.extend(spans.chain(penalties).chain(random_labels));
                let built = smooth.into_iter().chain(randoms.into_iter().map(Random::into_built));
                built.enumerate().for_each(|(copy, built)| terms.add(Origin::Smooth(spec, copy), built));
            }
        }
        let mut next = formulas.len();
        for curve in &family.description().curves {
            Built::of_curve(curve, next).into_iter().for_each(|built| terms.add(Origin::constant(), built));
            labels.insert(curve.label.clone());
            next += curve.size();
        }
        let mut built = terms.built;
        let profile = Covariates::new(&built, formula, &response, rows)?;
        let by_time = response.by_time();
        let time_order = by_time.as_ref().map(|sorting| sorting.apply(|row| row));
        if let Some(sorting) = by_groups.or(by_levels).or(by_time) {
            built.iter_mut().for_each(|term| term.evaluated.sort_rows(&sorting));
            response.sort_rows(&sorting);
        }
        let count = response.rows.len();
        response.find_risk_sets(&|row| row, count);
        let warnings = built.iter().flat_map(|term| term.warnings.clone()).chain(warnings);
        response.warnings =
            IndexSet::<_>::from_iter(response.warnings.into_iter().chain(warnings)).into_iter().collect();

        let recipe = Recipe {
            formula: formula.to_string(),
            terms: Vec::new(),
            grouped,
            levels: of_levels,
            offsets: formula.offsets.clone(),
            further_offsets: formula.further.iter().map(|further| further.offsets.clone()).collect(),
            score: formula.score.clone(),
            codes: table.codes.clone(),
            profile: Some(table.profile.clone()),
            observed: (!formula.is_open).then(|| Observed::new(formula, weights)),
            covariates: Some(profile),
        };
        let probe = Probe::new(&built, Rows { table, rows: &response.rows }, response.count)?;
        let terms = assemble(built, recipe, &response)?;
        let probe = probe.with_design(&terms.design, response.count);
        Ok(Self {
            terms: Arc::new(Terms { groups, levels, time_order, labels, probe, ..terms }),
            response: Arc::new(response),
        })
    }
}

/// What a term was made from. Two that are alike in that have the same columns.
#[derive(PartialEq)]
enum Origin<'a> {
    /// Its coefficients' names, and whether it is centred.
    Parametric(Vec<String>, bool),
    /// With its number among the copies that a `by` makes of a random effect.
    Smooth(&'a Smooth, usize),
}

impl Origin<'_> {
    fn constant() -> Self {
        Self::Parametric(vec![INTERCEPT.into()], false)
    }
}

/// The terms so far, in the order of their coefficients.
#[derive(Default)]
struct Assembly<'a> {
    built: Vec<Built>,
    origins: Vec<Origin<'a>>,
}

impl<'a> Assembly<'a> {
    fn add(&mut self, origin: Origin<'a>, mut built: Built) {
        let earlier = self.built.partition_point(|other| other.term.predictor < built.term.predictor);
        built.term.shares = self.origins[..earlier].iter().position(|other| *other == origin);
        // A smooth with an `id` has a basis that depends on the others in its formula.
        built.term.shares.take_if(|_| matches!(origin, Origin::Smooth(spec, _) if spec.id.is_some()));
        if built.term.shares.is_some() {
            built.evaluated = Evaluated::default();
        }
        self.built.push(built);
        self.origins.push(origin);
    }
}

/// Any intercept, and a formula's parametric terms.
fn parametric_terms(formula: &Formula, rows: Rows, tally: &mut Tally) -> Result<Vec<Built>> {
    let intercept = Built { names: vec![INTERCEPT.into()], ..Built::new(Term::new(INTERCEPT.into())) };
    let mut built = Vec::from_iter((formula.intercept && formula.times.is_none()).then_some(intercept));
    tally.add(built.len())?;
    let terms = tally.start(&Vec::from_iter(0..formula.parametric.len()), rows, |&i| {
        parametric::build(&formula.parametric[..=i], formula.intercept, formula, rows)
            .map(|parts| (parts.len() * parts[0].names.len(), parts))
    })?;
    built.extend(terms.into_iter().flatten());
    Ok(built)
}

/// Each smooth in its predictor, or `None` for a random effect. One that several predictors have is built once.
fn smooth_terms(
    specs: &[(usize, &Smooth)],
    selects: bool,
    rows: Rows,
    tally: &mut Tally,
) -> Result<Vec<Option<Built>>> {
    let first_alike = |&(a, spec): &(usize, &Smooth)| {
        specs.iter().take_while(|other| other.0 < a).position(|other| other.1 == spec && spec.id.is_none())
    };
    let started = tally.start(specs, rows, |spec| match spec.1.is_random() {
        true => Ok((0, None)),
        false => smooth::start(spec.1, rows)
            .map(|(term, count)| (count, Some(term).filter(|_| first_alike(spec).is_none()))),
    })?;
    let mut built = each_term(specs.iter().zip(started), rows, |(spec, started)| {
        let is_linked =
            |other: &&(usize, &Smooth)| other.0 == spec.0 && spec.1.id.is_some() && other.1.id == spec.1.id;
        let linked = Vec::from_iter(specs.iter().filter(is_linked).map(|other| other.1));
        let linked = if linked.is_empty() { vec![spec.1] } else { linked };
        started.map(|term| smooth::finish(spec.1, &linked, selects, term, rows)).transpose()
    })?;
    for (place, source) in
        specs.iter().enumerate().filter_map(|(place, spec)| Some((place, first_alike(spec)?)))
    {
        built[place] = built[source].as_mut().map(Built::shared);
    }
    Ok(built
        .into_iter()
        .zip(specs)
        .map(|(built, spec)| built.map(|built| built.in_predictor(spec.0)))
        .collect())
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

/// Puts the terms side by side in a design, and in the recipe.
fn assemble(terms: Vec<Built>, mut recipe: Recipe, response: &Response) -> Result<Terms> {
    let formulas = response.family.description().formulas();
    let mut parametric = vec![];
    let mut names = vec![];
    let mut smooths = vec![];
    let mut penalties = vec![];
    let mut evaluated = vec![];
    for mut built in terms {
        let first = names.len();
        if built.spans.is_empty() && built.term.predictor < formulas {
            parametric.extend(first..first + built.names.len());
        }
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
    check_names(parametric.iter().map(|&j| &names[j]))?;

    let predictors = recipe.predictors();
    let (mut layout, sources) = recipe.lay_out(evaluated, response.rows.len())?;
    let after_intercepts = || {
        let are_centred =
            predictors.iter().filter(|own| own.intercept.is_some() || response.family.has_risk_sets());
        are_centred.flat_map(|own| own.columns.clone().skip(own.intercept.iter().count()))
    };
    let is_wanted = IndexSet::<_>::from_iter(after_intercepts().map(|j| sources[j]));
    let (centred, columns): (IndexSet<_>, Vec<_>) =
        layout.columns.iter().filter(|pair| is_wanted.contains(&pair.0)).copied().unzip();
    let means = centre(&mut layout.dense, &columns, response)?;
    let centres =
        after_intercepts().filter_map(|j| Some((j, means[centred.get_index_of(&sources[j])?]))).collect();
    let (design, map) = recipe.finish(layout, &sources)?;
    if map.nrows() > MAX_LOCAL_COLUMNS {
        let problem = format!(
            "needs {} columns for all its predictors, and the limit is {MAX_LOCAL_COLUMNS}",
            map.nrows()
        );
        return Err(Error::input("formula", problem));
    }
    Ok(Terms {
        recipe: Some(recipe),
        design: Arc::new(design),
        map,
        predictors,
        centres,
        names,
        parametric,
        smooths,
        penalties: Penalty::linked(penalties)?,
        probe: Probe::default(),
        groups: None,
        levels: None,
        time_order: None,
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
            "has {} levels, and {} can have over {MAX_COEFFICIENTS}",
            random.term.cells.len(),
            if few == usize::MAX {
                "no frailty of a Cox model"
            } else {
                "with several predictors or ranks, only one factor's random effects"
            }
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
        let mut variables = formula.each().flat_map(|formula| formula.parametric.iter().flatten());
        variables
            .any(|variable| variable.column() == Some(column) && variable.is_factor(table).unwrap_or(true))
    };
    let problem = "is given a reference level, but is not a factor among the parametric terms";
    let stray = formula.references.keys().find(|column| !is_factor(column));
    stray.map_or(Ok(()), |column| Err(Error::input(column, problem)))
}

/// Refuses a random intercept with one row in each level, or correlated effects with no more rows than effects in any. A Gaussian
/// response with no weights cannot tell those from its residual. It looks only at terms with up to the `most` effects.
fn check_residual(randoms: &[Vec<Random>], rows: usize, most: usize) -> Result<()> {
    let terms = randoms.iter().flat_map(|own| own.chunk_by(|a, b| a.term.label == b.term.label));
    for own in terms.filter(|own| own.len() <= most) {
        let Random { term, evaluated, effect, .. } = &own[0];
        let mut counts = vec![0; term.cells.len()];
        let is_full = |&place: &u32| {
            counts[place as usize] += 1;
            counts[place as usize] > own.len()
        };
        let problem = match own.len() {
            1 if term.cells.len() == rows && term.numbers.is_empty() && effect.fixed.is_none() => {
                "one row".into()
            }
            count @ 2.. if evaluated.places.len() == rows && !evaluated.places.iter().any(is_full) => {
                format!("{count} effects, and no more rows than that")
            }
            _ => continue,
        };
        return Err(Error::input(
            &term.label,
            format!("has {problem} in each level, so it cannot be told from the residual"),
        ));
    }
    Ok(())
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = IndexSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::input(name, "would name two coefficients: rename a column or a level")),
        None => Ok(()),
    }
}
