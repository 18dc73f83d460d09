//! One design for many responses, and each response on the rows where it is not missing.

use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::{
    Model, Response, Rows, Sample, Template, Terms, Typical,
    formula::{Usable, is_of_logarithm},
    packing::{self, Cases, LACKING},
    response::left_side::{self, Among},
};
use crate::{
    Error, Family, Result, Warning,
    likelihood::Support,
    table::{Factor, Table, Trait},
    util::parallel::{self, GRAIN},
};

/// The design and the penalties that many traits share, for [`fit_traits`](crate::fit::fit_traits). Clones
/// share the data.
#[derive(Clone, Debug)]
pub struct Cohort(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Its response is only a choice of rows, with their weights and offsets.
    model: Model,
    template: Template,
    weights: Option<String>,
    /// The columns that each trait's response is made with.
    beside: Table,
    /// The table's rows that lack a covariate or are outside the subset, and the number of the latter.
    incomplete: Vec<usize>,
    excluded: usize,
    /// The columns with few values, such as sex.
    factors: Vec<(String, Factor)>,
    /// For each of the table's rows that is in the design, its place there.
    places: Vec<usize>,
    /// Whether the design's rows are just the table's.
    has_rows_in_order: bool,
    /// The random intercepts that may compete with a residual variance, with the level of each row of the design.
    intercepts: Vec<(String, Vec<u32>)>,
    aliased_columns: OnceLock<Vec<usize>>,
}

/// What one fit is of: a model, with its own response or else a trait.
#[derive(Clone)]
pub(crate) struct Outcome {
    pub model: Model,
    of_trait: Option<Arc<OfTrait>>,
}

struct OfTrait {
    cohort: Cohort,
    /// If the trait is `packed`, this has no rows.
    response: Response,
    formula: String,
    /// For a trait of small counts with nothing else to a row, y in each row of the design, or [`LACKING`].
    packed: Option<Vec<u8>>,
}

impl Cohort {
    /// Evaluates the terms on the rows whose covariates are complete, which give every trait the same knots,
    /// levels and constraints. `weights` names a column of prior weights.
    pub fn new(table: &Table, template: &Template, family: Family, weights: Option<&str>) -> Result<Self> {
        Trait::refuse(table.ranks())?;
        let has_residual = family.is_linear_model() && weights.is_none();
        let model = Model::from_formula(table, &template.right, family, weights)?;
        let is_integrated = model.terms.levels.as_ref().is_some_and(|levels| levels.integrated.effects > 0);
        let mut places = vec![usize::MAX; table.rows()];
        model.response.rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        let mut learned = template.clone();
        let Usable { flags, excluded, .. } = learned.right.usable(table)?;
        learned.right.learn(table, &model.response.rows)?;
        Ok(Self(Arc::new(Shared {
            template: learned,
            weights: weights.map(String::from),
            beside: table.only(template.beside_each_trait().chain(weights))?,
            incomplete: parallel::positions(&flags, |is_usable| !is_usable),
            excluded,
            factors: plain_factors(&model, table)?,
            intercepts: if has_residual || is_integrated { intercepts(&model, table)? } else { Vec::new() },
            aliased_columns: OnceLock::new(),
            has_rows_in_order: model.rows().len() == table.rows() && parallel::is_identity(model.rows()),
            places,
            model,
        })))
    }

    /// The index in the data, from 0, of each row of the design.
    pub fn rows(&self) -> &[usize] {
        self.0.model.rows()
    }

    /// The design and the penalties.
    pub fn terms(&self) -> &Terms {
        self.0.model.terms()
    }

    /// What the user should know about the covariates. No trait's fit repeats it.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.model.response.warnings
    }

    #[cfg(feature = "files")]
    pub(crate) fn template(&self) -> &Template {
        &self.0.template
    }

    /// Whether each response is the natural logarithm of something.
    pub(crate) fn is_of_logarithms(&self) -> bool {
        is_of_logarithm(&self.0.template.to_string())
    }

    /// Whether each trait's errors are robust to clusters.
    pub(crate) fn has_clusters(&self) -> bool {
        self.0.template.right.cluster.is_some()
    }

    pub(crate) fn model(&self) -> &Model {
        &self.0.model
    }

    /// The coefficients that the whole design cannot identify, which `find` gives the first time.
    pub(crate) fn aliased_columns(&self, find: impl FnOnce() -> Result<Vec<usize>>) -> Result<&[usize]> {
        // No lock is held meanwhile, since a thread that waits inside `find` may take up another trait.
        if let Some(known) = self.0.aliased_columns.get() {
            return Ok(known);
        }
        let found = find()?;
        Ok(self.0.aliased_columns.get_or_init(|| found))
    }

    /// Checks a trait as a single fit checks its response, and that it has so many cases.
    pub(crate) fn outcome(&self, values: Trait, min_cases: usize) -> Result<Outcome> {
        self.checked(values, min_cases, false)
    }

    /// The same, for one of many traits that are held at once.
    pub(crate) fn packed_outcome(&self, values: Trait, min_cases: usize) -> Result<Outcome> {
        self.checked(values, min_cases, true)
    }

    fn checked(&self, values: Trait, min_cases: usize, may_pack: bool) -> Result<Outcome> {
        let shared = &self.0;
        let name = values.name().to_owned();
        if shared.template.columns().chain(shared.weights.as_deref()).any(|column| column == name) {
            return Err(Error::input(name, "is used by the model, and cannot be a trait too"));
        }
        let skipped =
            |cases: f64| Error::TooFewCases { name: name.clone(), cases: cases as usize, wanted: min_cases };
        if min_cases > 0 && values.is_uniform(self.rows()) {
            return Err(skipped(0.0));
        }
        let mut weights = values.weights.clone().or(shared.weights.clone());
        let mut table = values.beside(&shared.beside, shared.places.len(), &shared.incomplete)?;
        if let Some((own, common)) =
            weights.as_mut().zip(shared.weights.as_ref()).filter(|(own, common)| own != common)
        {
            let products =
                Vec::from_iter(table.numbers(own)?.iter().zip(table.numbers(common)?).map(|(a, b)| a * b));
            *own = format!("{own} * {common}");
            table = table.with_numbers(own, products)?;
        }
        let mut formula = shared.template.of(&name);
        let family = shared.model.family();
        let is_plain = matches!(family.support(), Support::Proportion | Support::Count)
            && shared.template.is_bare()
            && weights.is_none()
            && shared.intercepts.is_empty();
        let rows = (!shared.has_rows_in_order).then(|| self.rows());
        let mut cases =
            (may_pack && is_plain).then(|| Cases::new(table.plain_numbers(&name)?, rows)).flatten();
        let among =
            cases.as_mut().map_or(Among::All, |cases| Among::Complete(std::mem::take(&mut cases.examples)));
        let mut response =
            left_side::response_among(&table, &mut formula, family, weights.as_deref(), among)?;
        cases.iter().for_each(|cases| response.stand_for(cases.counts));
        response.dropped.missing = response.dropped.missing.saturating_sub(shared.excluded);
        response.dropped.excluded = shared.excluded;
        if response.events.min(response.count as f64) < min_cases as f64 {
            return Err(skipped(response.events.min(response.count as f64)));
        } else if parallel::position(&response.rows, |&row| shared.places[row] == usize::MAX).is_some() {
            return Err(Error::input(name, "was not read from the same files as the covariates"));
        }
        let has_residual = response.family.is_linear_model() || response.has_latent_residual();
        for (label, levels) in shared.intercepts.iter().filter(|_| has_residual) {
            let mut seen = FixedBitSet::with_capacity(levels.len());
            if !response.rows.iter().any(|&row| seen.put(levels[shared.places[row]] as usize)) {
                let problem =
                    format!("has one `{name}` in each level, so it cannot be told from the residual");
                return Err(Error::input(label, problem));
            }
        }
        if response.family.has_risk_sets() {
            let places = parallel::map(&response.rows, |&row| shared.places[row]);
            response.find_risk_sets(&|row| places[row], self.rows().len());
        }
        let packed = match cases {
            Some(cases) => Some(cases.packed),
            None => {
                may_pack.then(|| packing::pack(&mut response, &shared.places, self.rows().len())).flatten()
            }
        };
        let own = OfTrait { cohort: self.clone(), response, formula: formula.to_string(), packed };
        Ok(Outcome { model: shared.model.clone(), of_trait: Some(Arc::new(own)) })
    }
}

/// Each column of the fixed terms that has two or three levels, at the rows of the design.
fn plain_factors(model: &Model, table: &Table) -> Result<Vec<(String, Factor)>> {
    let covariates =
        model.terms.recipe.iter().flat_map(|recipe| &recipe.covariates).flat_map(|own| &own.typical);
    let mut factors = Vec::new();
    for (name, typical) in covariates {
        let (column, rows) = (table.column(name)?, &model.response.rows);
        if matches!(typical, Typical::Levels { levels, .. } if levels.len() <= 3)
            && !rows.iter().any(|&row| column.is_missing(row))
        {
            factors.push((name.clone(), column.factor(rows, table.ranks())?));
        }
    }
    Ok(factors)
}

fn intercepts(model: &Model, table: &Table) -> Result<Vec<(String, Vec<u32>)>> {
    let terms = &model.terms;
    let effects = terms.outside_variances().map(|effect| (&effect.label, effect.fixed));
    let variances = terms.penalties.iter().map(|penalty| (&penalty.label, penalty.fixed)).chain(effects);
    let estimated = Vec::from_iter(variances.filter(|(_, fixed)| fixed.is_none()).map(|(label, _)| label));
    let terms = terms.recipe.iter().flat_map(|recipe| recipe.all());
    terms
        .filter(|term| term.random && term.numbers.is_empty() && estimated.contains(&&term.label))
        .map(|term| {
            Ok((term.label.clone(), term.evaluate(Rows { table, rows: &model.response.rows })?.places))
        })
        .collect()
}

impl Outcome {
    pub fn new(model: &Model) -> Self {
        Self { model: model.clone(), of_trait: None }
    }

    pub fn terms(&self) -> &Terms {
        &self.model.terms
    }

    /// The cohort whose design it shares, if it is a trait.
    pub fn cohort(&self) -> Option<&Cohort> {
        self.of_trait.as_ref().map(|of_trait| &of_trait.cohort)
    }

    /// The response. Its columns are only sure to be there once it is [unpacked](Self::unpacked). They may then have
    /// fewer rows than the design, and in another order.
    pub fn response(&self) -> &Response {
        self.of_trait.as_ref().map_or(&*self.model.response, |of_trait| &of_trait.response)
    }

    /// y in each row of the design, if it is kept so.
    pub fn packed(&self) -> Option<&[u8]> {
        self.of_trait.as_ref()?.packed.as_deref()
    }

    /// The same, with its response's columns.
    pub fn unpacked(&self) -> Self {
        let (Some(packed), Some(of_trait)) = (self.packed(), &self.of_trait) else { return self.clone() };
        let shared = &self.model.response;
        let places = parallel::positions(packed, |&y| y != LACKING);
        let own = |column: &Vec<f64>| places.iter().map(|&place| column[place]).collect();
        let mut response = of_trait.response.clone();
        response.y = places.iter().map(|&place| packed[place].into()).collect();
        response.offsets = shared.offsets.iter().map(|offset| offset.as_ref().map(own)).collect();
        response.rows = places.into_iter().map(|place| shared.rows[place]).collect();
        let (cohort, formula) = (of_trait.cohort.clone(), of_trait.formula.clone());
        let of_trait = Some(Arc::new(OfTrait { cohort, response, formula, packed: None }));
        Self { model: self.model.clone(), of_trait }
    }

    /// Some ascending rows of its response, and their rows of the design. It need not be unpacked.
    pub fn sample(&self, rows: Vec<usize>) -> (Sample, Vec<usize>) {
        let Some(packed) = self.packed() else {
            let places = rows.iter().map(|&row| self.place(row)).collect();
            return (self.response().sample(rows), places);
        };
        let places = packing::places(packed, &rows);
        let y = vec![places.iter().map(|&place| packed[place].into()).collect()];
        let offset = |own: &Option<Vec<f64>>| {
            places.iter().map(|&place| own.as_ref().map_or(0.0, |offset| offset[place])).collect()
        };
        let offsets = self.model.response.offsets.iter().map(offset).collect();
        (Sample { y, priors: vec![1.0; rows.len()], offsets, rows }, places)
    }

    /// The rows of its response on this rank.
    pub fn rows(&self) -> usize {
        if self.packed().is_some() { self.response().count } else { self.response().y.len() }
    }

    pub fn formula(&self) -> Option<&String> {
        let recipe = self.model.terms.recipe.as_ref();
        self.of_trait.as_ref().map(|of_trait| &of_trait.formula).or(recipe.map(|recipe| &recipe.formula))
    }

    /// The row of the design that a row of its response is in.
    pub fn place(&self, row: usize) -> usize {
        self.of_trait.as_ref().map_or(row, |of_trait| of_trait.cohort.0.places[of_trait.response.rows[row]])
    }

    /// y in a row of the design, with the row of its response unless it is packed. `None` for a row that it lacks.
    pub fn at_place(&self, place: usize) -> Option<(f64, Option<usize>)> {
        let row = match (&self.of_trait, self.packed()) {
            (_, Some(packed)) => return (packed[place] != LACKING).then(|| (packed[place].into(), None)),
            (Some(of_trait), None) => {
                of_trait.response.rows.binary_search(&self.model.response.rows[place]).ok()?
            }
            (None, None) => place,
        };
        Some((self.response().y[row], Some(row)))
    }

    /// For a trait, each column of few levels, with the only one that it has among the rows whose y is `wanted`.
    pub fn only_levels(&self, is_wanted: impl Fn(f64) -> bool) -> Vec<(&str, &str)> {
        let Some(cohort) = self.cohort() else { return Vec::new() };
        let whole = self.unpacked();
        let rows = whole.response().y.iter().enumerate().filter(|(_, y)| is_wanted(**y));
        let places = Vec::from_iter(rows.map(|(row, _)| whole.place(row)));
        let factors = cohort.0.factors.iter().filter(|(_, factor)| factor.levels.len() > 1);
        let only = factors.filter_map(|(name, Factor { levels, codes })| {
            let first = codes[*places.first()?];
            places.iter().all(|&place| codes[place] == first).then(|| (&**name, &*levels[first as usize]))
        });
        only.collect()
    }

    /// Whether it is a trait that is missing in some of the design's rows.
    pub fn lacks_rows(&self) -> bool {
        self.of_trait.is_some() && self.response().count < self.model.terms.design.rows()
    }

    /// Whether any row of the design has a weight other than 1.
    pub fn has_weights(&self) -> bool {
        self.response().weights.is_some() || self.lacks_rows()
    }

    /// Writes a value for each row of the design: that of the response's row there, or else `lacking`.
    pub fn write(&self, column: &mut [f64], lacking: f64, value: impl Fn(usize) -> f64 + Sync) {
        let Some(of_trait) = &self.of_trait else {
            let entries = column.par_iter_mut().with_min_len(GRAIN);
            return entries.enumerate().for_each(|(i, entry)| *entry = value(i));
        };
        column.fill(lacking);
        let places = &of_trait.cohort.0.places;
        of_trait.response.rows.iter().enumerate().for_each(|(i, &row)| column[places[row]] = value(i));
    }
}
