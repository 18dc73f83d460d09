//! What is kept of a fit to predict from, and its file.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Baseline, Criteria, Fit, estimates::Estimates, recover::recover};
#[cfg(feature = "files")]
use crate::table::{Options, Table};
use crate::{
    Error, Family, Result,
    inference::{estimability::NullSpace, intervals},
    likelihood::Written,
    model::{Observed, Recipe, Term, Variable},
    util::{atomic_file::write_atomically, limits::MAX_COEFFICIENTS, saved::read_saved},
};

/// The format of most models, and that of one with a sparse arrow, whose effects a reader of the first would overlook.
pub(super) const FORMAT: u64 = 1;
const WITH_LEVELS: u64 = 2;

/// A fitted formula, which can be saved, and evaluated on other rows. Clones share it.
#[derive(Clone, Debug)]
pub struct Predictor {
    pub(crate) saved: Arc<Saved>,
    pub(crate) family: Family,
    /// The labels of the random terms that its predictions leave out.
    pub(super) excluded: Vec<String>,
}

/// What some rows are read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// They need no response.
    Prediction,
    /// They need the response and any weights, for [`Predictor::metrics`].
    Metrics,
    /// They are the fit's own, and need any subset's columns too, for [`Predictor::check`].
    Check,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub fitgraph_model: u64,
    family: Written,
    pub converged: bool,
    pub edf: IndexMap<String, f64>,
    pub sp: IndexMap<String, f64>,
    pub design: Recipe,
    /// Coefficients whose columns have this taken from them.
    pub centres: Vec<(usize, f64)>,
    pub estimates: Arc<Estimates>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// The [degrees of freedom of its errors](Fit::error_df).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub residual_df: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criteria: Option<Criteria>,
}

impl Predictor {
    /// It has yet to be [completed](Self::completed).
    pub(crate) fn new(
        fit: &Fit,
        recipe: Recipe,
        centres: &[(usize, f64)],
        criteria: Option<Criteria>,
    ) -> Self {
        let saved = Saved {
            fitgraph_model: if recipe.levels.is_empty() { FORMAT } else { WITH_LEVELS },
            family: fit.family.clone().into(),
            converged: fit.converged,
            edf: fit.smooths.iter().map(|smooth| (smooth.label.clone(), smooth.edf)).collect(),
            sp: fit.sp.clone(),
            design: Recipe { formula: fit.formula.clone().unwrap_or_default(), ..recipe },
            centres: centres.into(),
            estimates: Arc::default(),
            baseline: None,
            residual_df: fit.error_df().filter(|df| df.is_finite()),
            criteria,
        };
        Self { saved: Arc::new(saved), family: fit.family.clone(), excluded: Vec::new() }
    }

    /// Adds what is found beside the rest of a summary.
    pub(crate) fn completed(mut self, estimates: Arc<Estimates>, baseline: Option<Baseline>) -> Self {
        let saved = Arc::make_mut(&mut self.saved);
        (saved.estimates, saved.baseline) = (estimates, baseline);
        self
    }

    pub(crate) fn correct_aic(&mut self, aic: f64) {
        Arc::make_mut(&mut self.saved).criteria.iter_mut().for_each(|criteria| criteria.aic_corrected = aic);
    }

    /// The family, with any parameters that were estimated.
    pub fn family(&self) -> &Family {
        &self.family
    }

    /// The columns that a prediction needs.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.variables().flat_map(Variable::columns).collect::<IndexSet<_>>().into_iter()
    }

    /// Reads those columns as the fit did: with its codes for missing values and cases, and its labels as text.
    #[cfg(feature = "files")]
    pub fn read(&self, path: &Path, options: &Options) -> Result<Table> {
        self.read_for(Purpose::Prediction, path, options)
    }

    /// The same, with whatever else some purpose needs.
    #[cfg(feature = "files")]
    pub fn read_for(&self, purpose: Purpose, path: &Path, options: &Options) -> Result<Table> {
        let (columns, options) = self.reading(purpose, options)?;
        Table::read(path, columns.iter().map(String::as_str), &options)
    }

    /// The columns that that reads, and its options.
    #[cfg(feature = "files")]
    pub fn reading(&self, purpose: Purpose, options: &Options) -> Result<(Vec<String>, Options)> {
        let more = match purpose {
            Purpose::Prediction => Vec::new(),
            _ => self.observed()?.columns(purpose == Purpose::Check),
        };
        let columns = IndexSet::<_>::from_iter(self.columns().chain(more.iter().map(String::as_str)));
        let mut options = options.clone();
        let labelled =
            self.terms().chain(self.strata()).flat_map(|term| &term.factors).filter(|factor| factor.text);
        let levels = labelled.filter_map(|factor| Some((factor.variable.column()?, &factor.levels[..])));
        options.follow(self.saved.design.profile.as_ref(), levels);
        for &column in &columns {
            if let Some(codes) = self.saved.design.codes.get(column) {
                options.add_codes(column, codes);
            }
        }
        Ok((columns.into_iter().map(String::from).collect(), options))
    }

    /// Writes a model file. One that is there already is replaced only by a whole one.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        write_atomically(path, |file| file.write_all(&serde_json::to_vec(&*self.saved)?))
    }

    /// Reads what [`save`](Self::save) wrote, in this release or an earlier one.
    pub fn load(path: &Path) -> Result<Self> {
        Self::read_file(path, None)
    }

    /// [Loads](Self::load) a model that may have this family, which is not built in.
    pub fn load_with(path: &Path, family: &Family) -> Result<Self> {
        Self::read_file(path, Some(family))
    }

    fn read_file(path: &Path, family: Option<&Family>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            fitgraph_model: Option<u64>,
        }
        let refused = |problem: String| Error::file(path, problem);
        let text = &read_saved(path)?;
        let damaged = |error: serde_json::Error| refused(format!("is damaged, or is no model: {error}"));
        match serde_json::from_str::<Head>(text).map_err(damaged)?.fitgraph_model {
            Some(FORMAT | WITH_LEVELS) => {}
            Some(format) => {
                return Err(refused(format!(
                    "has format {format}, and this release reads only formats {FORMAT} and {WITH_LEVELS}"
                )));
            }
            None => return Err(refused("is not a saved model".into())),
        }
        Self::checked(serde_json::from_str(text).map_err(damaged)?, family).map_err(refused)
    }

    /// What comes from outside may have been damaged in any way.
    pub(super) fn checked(saved: Saved, family: Option<&Family>) -> Result<Self, String> {
        let family = saved.family.read(family);
        let family =
            family.map_err(|error| format!("is damaged, or needs a family that is not built in: {error}"))?;
        let this = Self { saved: Arc::new(saved), family, excluded: Vec::new() };
        let count = this.saved.design.terms.iter().map(Term::coefficients).fold(0, usize::saturating_add);
        if count > MAX_COEFFICIENTS {
            return Err(format!("has {count} coefficients, and a model can have {MAX_COEFFICIENTS}"));
        }
        let unsound = this.terms().find(|term| !term.is_sound()).map(|term| term.label.clone());
        match unsound {
            Some(label) => Err(format!("is damaged: the parts of `{label}` do not agree")),
            None if !this.sizes_agree() => Err("is damaged: its estimates do not match its terms".into()),
            None => Ok(this),
        }
    }

    fn sizes_agree(&self) -> bool {
        let Saved { design, estimates, centres, .. } = &*self.saved;
        let p = design.terms.iter().map(Term::coefficients).sum::<usize>();
        let d = design.grouped.len();
        let g = design.grouped.first().map_or(0, |term| term.cells.len());
        let Estimates { coefficients, covariance, group_effects, group_cross, group_covariance, .. } =
            &**estimates;
        let sizes = [coefficients, covariance, group_effects, group_cross, group_covariance].map(Vec::len);
        let is_effect =
            |term: &Term| term.cells.len() == g && term.smooth.is_none() && !term.factors.is_empty();
        sizes == [p, p * p, g * d, g * d * p, g * d * d]
            && design.grouped.iter().all(is_effect)
            && estimates.suit_levels(&design.levels, p)
            && (design.levels.is_empty() || (d == 0 && self.family.predictors() == 1))
            && centres.iter().all(|centre| centre.0 < p)
            && estimates.null_space.is_sound(p)
            && estimates
                .satterthwaite
                .as_ref()
                .is_none_or(|own| own.is_sound(p) && self.family.predictors() == 1)
            && !self.family.has_free_parameters()
            && !self.family.lacks_levels()
            && self
                .saved
                .baseline
                .as_ref()
                .map_or(!self.family.has_risk_sets(), |baseline| baseline.is_sound(p))
            && design.suits(self.family.predictors())
            && design.score.is_some() == self.family.description().has_score
            && design.predictors()[self.family.description().formulas()..]
                .iter()
                .all(|own| own.columns.len() == 1)
    }

    pub(super) fn observed(&self) -> Result<&Observed> {
        let problem = "does not say how to read its response, since it is exported or from an earlier release: fit and save it again";
        self.saved.design.observed.as_ref().ok_or_else(|| Error::input("model", problem))
    }

    /// What the exponential of a difference in a predictor is called, unless it means nothing.
    pub(super) fn ratio_name(&self, predictor: usize) -> Result<&'static str> {
        let name = intervals::ratio_name(&self.family, predictor, self.saved.design.is_of_logarithm());
        name.ok_or_else(|| intervals::no_ratios(&self.family))
    }

    /// The null space, and any dropped coefficients whose null vectors the model's file does not show.
    pub(super) fn null_space(&self) -> (NullSpace, Vec<usize>) {
        match &self.saved.estimates.null_space {
            stored if stored.is_empty() => recover(&self.saved),
            stored => (stored.clone(), Vec::new()),
        }
    }

    /// The terms that a prediction evaluates.
    pub(super) fn terms(&self) -> impl Iterator<Item = &Term> {
        self.saved.design.all().filter(|term| !self.excluded.contains(&term.label))
    }

    pub(super) fn strata(&self) -> Option<&Term> {
        self.saved.baseline.as_ref().map(|baseline| &baseline.strata)
    }

    /// Each term of the design, with its first coefficient.
    pub(super) fn spans(&self) -> impl Iterator<Item = (&Term, usize)> {
        self.saved.design.spans().map(|(term, columns)| (term, columns.start))
    }

    /// The term that has a coefficient.
    pub(super) fn term_of(&self, coefficient: usize) -> Option<&Term> {
        self.spans().take_while(|&(_, first)| first <= coefficient).last().map(|(term, _)| term)
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &Variable> {
        let in_terms = self.terms().chain(self.strata()).flat_map(Term::variables);
        in_terms.chain(self.saved.design.each_offsets().flatten()).chain(&self.saved.design.score)
    }
}

/// The contents of a model file.
impl Serialize for Predictor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.saved.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Predictor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = Saved::deserialize(deserializer)?;
        if ![FORMAT, WITH_LEVELS].contains(&saved.fitgraph_model) {
            return Err(de::Error::custom(format!(
                "the model has format {}, from a later release",
                saved.fitgraph_model
            )));
        }
        Self::checked(saved, None).map_err(|problem| de::Error::custom(format!("the model {problem}")))
    }
}
