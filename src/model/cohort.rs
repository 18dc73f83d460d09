//! One design for many responses, and each response on the rows where it is not missing.

use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::{Model, Response, Rows, Template, Terms, response::left_side};
use crate::{
    Error, Family, Result, Warning,
    table::{Table, Trait},
    util::parallel::GRAIN,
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
    /// The table's rows in which a covariate is missing.
    incomplete: Vec<usize>,
    /// For each of the table's rows that is in the design, its place there.
    places: Vec<usize>,
    /// The random intercepts that compete with a residual variance, with the level of each row of the design.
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
    response: Response,
    formula: String,
}

impl Cohort {
    /// Evaluates the terms on the rows whose covariates are complete, which give every trait the same knots,
    /// levels and constraints. `weights` names a column of prior weights.
    pub fn new(table: &Table, template: &Template, family: Family, weights: Option<&str>) -> Result<Self> {
        Trait::refuse(table.ranks())?;
        let has_residual = family.is_linear_model() && weights.is_none();
        let model = Model::from_formula(table, &template.right, family, weights)?;
        let mut places = vec![usize::MAX; table.rows()];
        model.response.rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        let covariates =
            template.right.columns().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let is_incomplete = |&row: &usize| {
            places[row] == usize::MAX && covariates.iter().any(|column| column.is_missing(row))
        };
        Ok(Self(Arc::new(Shared {
            template: template.clone(),
            weights: weights.map(String::from),
            beside: table.only(template.beside_each_trait().chain(weights))?,
            incomplete: (0..table.rows()).filter(is_incomplete).collect(),
            intercepts: if has_residual { intercepts(&model, table)? } else { Vec::new() },
            aliased_columns: OnceLock::new(),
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

    /// Checks a trait as a single fit checks its response.
    pub(crate) fn outcome(&self, values: Trait) -> Result<Outcome> {
        let shared = &self.0;
        let name = values.name().to_owned();
        if shared.template.columns().chain(shared.weights.as_deref()).any(|column| column == name) {
            return Err(Error::input(name, "is used by the model, and cannot be a trait too"));
        }
        let table = values.beside(&shared.beside, shared.places.len(), &shared.incomplete)?;
        let formula = shared.template.of(&name);
        let response =
            left_side::response(&table, &formula, shared.model.family(), shared.weights.as_deref())?;
        if response.rows.iter().any(|&row| shared.places[row] == usize::MAX) {
            return Err(Error::input(name, "was not read from the same files as the covariates"));
        }
        for (label, levels) in &shared.intercepts {
            let mut seen = FixedBitSet::with_capacity(levels.len());
            if !response.rows.iter().any(|&row| seen.put(levels[shared.places[row]] as usize)) {
                let problem =
                    format!("has one `{name}` in each level, so it cannot be told from the residual");
                return Err(Error::input(label, problem));
            }
        }
        let of_trait = OfTrait { cohort: self.clone(), response, formula: formula.to_string() };
        Ok(Outcome { model: self.0.model.clone(), of_trait: Some(Arc::new(of_trait)) })
    }
}

fn intercepts(model: &Model, table: &Table) -> Result<Vec<(String, Vec<u32>)>> {
    let terms = &model.terms;
    let effects =
        terms.groups.iter().flat_map(|groups| &groups.effects).map(|effect| (&effect.label, effect.fixed));
    let variances = terms.penalties.iter().map(|penalty| (&penalty.label, penalty.fixed)).chain(effects);
    let estimated = Vec::from_iter(variances.filter(|(_, fixed)| fixed.is_none()).map(|(label, _)| label));
    let terms = terms.recipe.iter().flat_map(|recipe| recipe.terms.iter().chain(&recipe.grouped));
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

    /// The response on the rows that it uses, which may be fewer than the design's, and in another order.
    pub fn response(&self) -> &Response {
        self.of_trait.as_ref().map_or(&*self.model.response, |of_trait| &of_trait.response)
    }

    pub fn formula(&self) -> Option<&String> {
        let recipe = self.model.terms.recipe.as_ref();
        self.of_trait.as_ref().map(|of_trait| &of_trait.formula).or(recipe.map(|recipe| &recipe.formula))
    }

    /// The row of the design that a row of its response is in.
    pub fn place(&self, row: usize) -> usize {
        self.of_trait.as_ref().map_or(row, |of_trait| of_trait.cohort.0.places[of_trait.response.rows[row]])
    }

    /// Whether any row of the design has a weight other than 1.
    pub fn has_weights(&self) -> bool {
        self.response().weights.is_some() || self.response().y.len() < self.model.terms.design.rows()
    }

    /// Writes y for each row of the design. A row that the response lacks gets a value that its family allows.
    pub fn write_y(&self, column: &mut [f64]) {
        let y = &self.response().y;
        self.write(column, y.first().copied().unwrap_or(1.0), |i| y[i]);
    }

    /// Writes the prior weight of each row of the design. A row that the response lacks gets 0.
    pub fn write_weights(&self, column: &mut [f64]) {
        self.write(column, 0.0, |i| self.response().prior(i));
    }

    fn write(&self, column: &mut [f64], lacking: f64, value: impl Fn(usize) -> f64 + Sync) {
        let Some(of_trait) = &self.of_trait else {
            let entries = column.par_iter_mut().with_min_len(GRAIN);
            return entries.enumerate().for_each(|(i, entry)| *entry = value(i));
        };
        column.fill(lacking);
        (0..of_trait.response.rows.len()).for_each(|i| column[self.place(i)] = value(i));
    }
}
