//! Each level's random effects as a table, and a model without some of them.

use indexmap::IndexSet;

use super::Predictor;
use crate::{Error, Result, error::nearest, model::Term};

/// One effect of one level.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LevelEffect {
    /// The label of its term, such as `(time | id)`.
    pub term: String,
    /// The name of its grouping, such as `class:school`.
    pub group: String,
    /// The level, with a colon between its parts.
    pub level: String,
    /// Such as `(Intercept)` or `time`. The coefficients of a level's curve are numbered from 1.
    pub effect: String,
    /// Its mode or, under quadrature, its mean.
    pub estimate: f64,
    /// Its posterior standard deviation, which allows for the coefficients.
    pub se: f64,
}

/// A term's estimate and standard error, by level and then by effect.
pub(super) type ByLevel<'a> = Box<dyn Fn(usize, usize) -> [f64; 2] + 'a>;

impl Predictor {
    /// Each random term that is not in the design.
    pub(super) fn outside(&self) -> impl Iterator<Item = (&Term, ByLevel<'_>)> {
        let (design, estimates) = (&self.saved.design, &self.saved.estimates);
        let grouped = design.grouped.iter().enumerate();
        let grouped = grouped.map(move |(a, term)| {
            (term, Box::new(move |level, _| estimates.effect(level, a, design.grouped.len())) as ByLevel)
        });
        let of_levels = estimates.of_levels(&design.levels);
        grouped.chain(of_levels.map(|(term, placed, own)| {
            (term, Box::new(move |level, a| placed.combine(level, own.start + a, &[1.0])) as ByLevel)
        }))
    }

    /// Every random effect of every level.
    pub fn effects(&self) -> impl Iterator<Item = LevelEffect> {
        let estimates = &self.saved.estimates;
        let in_design = self.spans().filter(|(term, _)| term.random).map(move |(term, first)| {
            let at = move |level: usize, _| {
                [
                    estimates.coefficients[first + level],
                    estimates.covariance()[(first + level, first + level)].sqrt(),
                ]
            };
            (term, Box::new(at) as ByLevel)
        });
        in_design.chain(self.outside()).flat_map(|(term, at)| {
            let (group, name) = (term.group(), term.effect_name());
            (0..term.coefficients()).map(move |i| {
                let (level, a) = (i / term.width(), i % term.width());
                let [estimate, se] = at(level, a);
                LevelEffect {
                    term: term.label.clone(),
                    group: group.clone(),
                    level: Vec::from_iter(term.levels(term.cells[level])).join(":"),
                    effect: if term.smooth.is_some() { (a + 1).to_string() } else { name.clone() },
                    estimate,
                    se,
                }
            })
        })
    }

    /// Writes the [`effects`](Self::effects) as CSV. A file that is there already is replaced only by a whole one.
    #[cfg(feature = "files")]
    pub fn write_effects(&self, path: &std::path::Path) -> std::io::Result<()> {
        let header = ["term", "group", "level", "effect", "estimate", "se"].map(String::from).to_vec();
        let record = |LevelEffect { term, group, level, effect, estimate, se }| {
            vec![term, group, level, effect, format!("{estimate:?}"), format!("{se:?}")]
        };
        crate::table::write_records(path, [header].into_iter().chain(self.effects().map(record)))
    }

    /// The same model with a random term at 0, so that it predicts for the population, and needs none of that term's columns.
    /// `name` is the term's label, such as `(1 | id)`, or the name of a grouping, which stands for all of its terms.
    pub fn excluding(mut self, name: &str) -> Result<Self> {
        let bare = |text: &str| {
            text.replace(char::is_whitespace, "").trim_start_matches('(').trim_end_matches(')').to_owned()
        };
        let random = || self.saved.design.all().filter(|term| term.random);
        let named = random().filter(|term| bare(&term.label) == bare(name) || term.group() == name.trim());
        let labels = Vec::from_iter(named.map(|term| term.label.clone()));
        if labels.is_empty() {
            let known = Vec::from_iter(IndexSet::<_>::from_iter(random().map(|term| &*term.label)));
            let problem = match known.is_empty() {
                true => "cannot be excluded, since the model has no random effects".into(),
                false => format!(
                    "is not one of the model's random effects, `{}`{}",
                    known.join("`, `"),
                    nearest(name, known.iter().copied())
                ),
            };
            return Err(Error::input(name, problem));
        }
        self.excluded.extend(labels);
        Ok(self)
    }
}
