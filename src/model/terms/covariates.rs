//! What a model keeps of its columns, so that profiles and plots need no data.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Built, Rows};
use crate::{
    Result,
    likelihood::Support,
    model::{Formula, Response},
    util::parallel::{self, GRAIN},
};

/// The most levels that are kept of a column, beside those that its terms have.
const MAX_LEVELS: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Covariates {
    /// Each column that is in anything but a random effect.
    pub typical: IndexMap<String, Typical>,
    /// The fixed term or the column that has the level with the fewest rows, and that number.
    pub rarest: Option<(String, usize)>,
    /// Any of those columns that is a factor, and was read as the rows' ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identifier: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Typical {
    Numbers {
        mean: f64,
        range: [f64; 2],
    },
    /// Those of a factor, or of a column with two values. The first is the reference.
    Levels {
        levels: Vec<String>,
        are_labels: bool,
    },
}

impl Covariates {
    /// Every rank must call it.
    pub(super) fn new(terms: &[Built], formula: &Formula, response: &Response, rows: Rows) -> Result<Self> {
        let fixed = || terms.iter().filter(|built| !built.term.random);
        let has_levels = response.is_binary || matches!(response.family.support(), Support::Category(_));
        let mut counts =
            Vec::from_iter(has_levels.then(|| ("response".into(), response.events.ceil() as usize)));
        let mut known = IndexMap::new();
        for Built { term, evaluated, .. } in fixed() {
            let as_text = |levels: &[compact_str::CompactString]| {
                levels.iter().take(MAX_LEVELS).map(ToString::to_string).collect()
            };
            let factors = term.factors.iter().map(|factor| (&factor.variable, as_text(&factor.levels)));
            let ordered = term
                .numbers
                .iter()
                .filter_map(|variable| Some((variable, variable.ordered_levels()?.to_vec())));
            for (variable, levels) in factors.chain(ordered) {
                variable
                    .column()
                    .into_iter()
                    .for_each(|name| _ = known.entry(name).or_insert_with(|| levels.clone()));
            }
            if !term.factors.is_empty() && term.shares.is_none() {
                let mut sizes = vec![0; term.cells.len() + 1];
                evaluated.places.iter().for_each(|&place| sizes[place as usize] += 1);
                let fewest =
                    rows.ranks().sums("the cells' rows", sizes)?.into_iter().filter(|&size| size > 0).min();
                counts.extend(fewest.map(|fewest| (term.label.clone(), fewest)));
            }
        }
        let in_terms = fixed().flat_map(|built| built.term.variables());
        let others = formula.each().flat_map(|own| &own.offsets).chain(&formula.score).chain(&formula.strata);
        let mut columns = IndexMap::<&str, bool>::new();
        for variable in in_terms.chain(others) {
            let is_factor = variable.is_factor(rows.table).unwrap_or(true)
                || variable.ordered_levels().is_some()
                || formula.strata.contains(variable);
            variable.columns().into_iter().for_each(|name| *columns.entry(name).or_default() |= is_factor);
        }
        let described =
            rows.ranks().in_order(columns.clone(), usize::MAX, |(name, is_factor)| {
                match known.get(name) {
                    Some(levels) => Ok((
                        Typical::Levels {
                            levels: levels.clone(),
                            are_labels: rows.table.labels(name).is_ok(),
                        },
                        None,
                    )),
                    None => Typical::new(name, is_factor, rows),
                }
            })?;
        let identifier = columns.iter().find(|(name, is_factor)| **is_factor && rows.table.is_id(name));
        let identifier = identifier.map(|(name, _)| name.to_string());
        let mut typical = IndexMap::new();
        for (name, (own, fewest)) in columns.into_keys().zip(described) {
            typical.insert(name.into(), own);
            counts.extend(fewest.map(|fewest| (name.into(), fewest)));
        }
        Ok(Self { typical, rarest: counts.into_iter().min_by_key(|(_, count)| *count), identifier })
    }
}

impl Typical {
    /// If it has levels, it also gives the rows of the rarest.
    fn new(name: &str, may_be_levels: bool, rows: Rows) -> Result<(Self, Option<usize>)> {
        let (column, ranks) = (rows.table.column(name)?, rows.ranks());
        let mut numbers = None;
        if !column.lacks_numbers() {
            let values = rows.table.numbers(name)?;
            let add = |a: [f64; 4], b: [f64; 4]| [a[0] + b[0], a[1] + b[1], a[2].min(b[2]), a[3].max(b[3])];
            let survey = |places: std::ops::Range<usize>| {
                let finite = rows.rows[places].iter().map(|&row| values[row]).filter(|x| x.is_finite());
                finite.map(|x| [1.0, x, x, x]).fold([0.0, 0.0, f64::MAX, f64::MIN], add)
            };
            let [count, sum, low, high] = ranks.reduce(
                "a column's range",
                parallel::reduce(0..rows.rows.len(), GRAIN, &survey, &add),
                add,
            )?;
            let has_third = rows.rows.iter().any(|&row| low < values[row] && values[row] < high);
            let mean = Some(sum / count).filter(|mean| mean.is_finite()).unwrap_or(0.0);
            numbers = ranks
                .any("a column's values", has_third)?
                .then_some(Self::Numbers { mean, range: [low, high] });
        }
        if let Some(numbers) = numbers.take_if(|_| !may_be_levels) {
            return Ok((numbers, None));
        }
        let factor = column.factor(
            &Vec::from_iter(rows.rows.iter().copied().filter(|&row| !column.is_missing(row))),
            ranks,
        )?;
        let are_codes = |levels: &[compact_str::CompactString]| {
            levels.len() <= 10 && !levels.iter().any(|level| level.contains('.'))
        };
        if let Some(numbers) = numbers.filter(|_| !are_codes(&factor.levels)) {
            return Ok((numbers, None));
        }
        let mut sizes = vec![0; factor.levels.len()];
        factor.codes.iter().for_each(|&code| sizes[code as usize] += 1);
        let levels = factor.levels.iter().take(MAX_LEVELS).map(ToString::to_string).collect();
        let fewest = ranks.sums("the levels' rows", sizes)?.into_iter().min();
        Ok((Self::Levels { levels, are_labels: rows.table.labels(name).is_ok() }, fewest))
    }
}
