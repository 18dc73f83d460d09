//! Reads a likelihood that is written as one row's log density, in a TOML file.

mod definitions;
mod density;

use std::{io::Read, ops::Range, path::Path};

use definitions::Scope;
use density::{Differentiated, Inputs, LogDensity};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use toml::Spanned;
use unicode_normalization::UnicodeNormalization;

use super::{Curvature, Description, Family, Parameter, Support};
use crate::{
    Error, Result,
    expression::{Id, Tape},
    util::limits::MAX_LIKELIHOOD_BYTES,
};

const FORMAT: i64 = 1;

/// What `quantile` calls its probability.
const PROBABILITY: &str = "p";

type Text = Spanned<String>;

/// `docs/likelihoods.md` describes the keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[expect(dead_code, reason = "it is read first, on its own")]
    fitgraph_likelihood: i64,
    name: Text,
    data: Vec<Text>,
    score: Option<Text>,
    levels: Option<Spanned<Vec<String>>>,
    predictors: Vec<Text>,
    #[serde(default)]
    one_formula: bool,
    #[serde(default)]
    parameters: IndexMap<Text, f64>,
    loglik: Text,
    quantile: Option<Text>,
    #[serde(default)]
    valid: IndexMap<Text, Valid>,
    #[serde(default)]
    start: IndexMap<Text, Text>,
    #[serde(default)]
    predict: IndexMap<Text, Text>,
    report: Option<IndexMap<Text, Text>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Valid {
    Real,
    Positive,
    NonNegative,
    Count,
    Proportion,
    OpenProportion,
    StandardNormal,
}

impl Family {
    /// Reads a likelihood file from a path.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_LIKELIHOOD_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::file(path, error))?;
        let family = match str::from_utf8(&bytes) {
            Ok(text) => Self::from_toml(text),
            Err(_) if bytes.len() > MAX_LIKELIHOOD_BYTES => Err(too_long()),
            Err(_) => return Err(Error::file(path, "is not UTF-8 text: save it as that")),
        };
        family.map_err(|error| match error {
            Error::Input { name, problem } if name == "likelihood" => Error::file(path, problem),
            other => Error::file(path, other.to_string()),
        })
    }

    /// Reads a likelihood file, which `docs/likelihoods.md` describes. A fit estimates its parameters.
    pub fn from_toml(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            fitgraph_likelihood: i64,
        }
        if text.len() > MAX_LIKELIHOOD_BYTES {
            return Err(too_long());
        }
        // TOML makes a string's line ends alike, and places in that must be places in the text.
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let scope = Scope::new(text);
        let malformed =
            |error: toml::de::Error| scope.error(error.span().map_or(0, |span| span.start), error.message());
        let format = toml::from_str::<Heading>(text).map_err(malformed)?.fitgraph_likelihood;
        if format != FORMAT {
            let problem = format!("has format {format}, and this release reads {FORMAT}");
            return Err(Error::input("likelihood", problem));
        }
        let file: File = toml::from_str(text).map_err(malformed)?;
        let mut family = Self::new(file.log_density(scope)?)?;
        family.text = Some(text.as_str().into());
        Ok(family)
    }
}

fn too_long() -> Error {
    Error::input("likelihood", format!("is over {MAX_LIKELIHOOD_BYTES} bytes long"))
}

impl File {
    fn columns(&self) -> impl Iterator<Item = &Text> {
        self.data.iter().chain(&self.score)
    }

    fn description(&self, scope: &Scope) -> Result<Description> {
        let name = self.name.get_ref();
        let is_taken = |name: &&Text| {
            let name = name.get_ref();
            ["eta", "residual"].iter().any(|start| name.starts_with(start))
                || ["_se", "_low", "_high"].iter().any(|end| name.ends_with(end))
                || name == "row"
        };
        if name.is_empty() || !name.nfc().all(|c| c.is_alphanumeric() || "-_. ".contains(c)) {
            return Err(
                scope.error(self.name.span().start, "a name has letters, digits, spaces, `-`, `_` and `.`")
            );
        } else if let Some(stray) =
            self.valid.keys().find(|&name| !self.columns().any(|column| column == name))
        {
            return Err(scope.error(stray.span().start, format!("`{stray}` is not in `data`")));
        } else if let Some(stray) = self.start.keys().find(|name| !self.predictors.contains(name)) {
            return Err(scope.error(stray.span().start, format!("`{stray}` is not in `predictors`")));
        } else if let Some(taken) =
            self.predict.keys().find(|name| is_taken(name) && !name.get_ref().starts_with("p:"))
        {
            return Err(scope.error(
                taken.span().start,
                format!("`{taken}` could be taken for another column of the results"),
            ));
        } else if let Some(levels) = &self.levels
            && (levels.get_ref().len() < 2
                || IndexSet::<_>::from_iter(levels.get_ref()).len() < levels.get_ref().len())
        {
            return Err(scope.error(levels.span().start, "there must be two levels or more, and none twice"));
        }
        let levels = self.levels.as_ref().map(|levels| levels.get_ref().clone()).unwrap_or_default();
        let support = |(place, column): (usize, &Text)| match self.valid.get(column) {
            _ if place == 0 && !levels.is_empty() => Support::Category(levels.len()),
            None | Some(Valid::Real) => Support::Real,
            Some(Valid::Positive) => Support::Positive,
            Some(Valid::NonNegative) => Support::NonNegative,
            Some(Valid::Count) => Support::Count,
            Some(Valid::Proportion) => Support::Proportion,
            Some(Valid::OpenProportion) => Support::Between(0.0, 1.0),
            Some(Valid::StandardNormal) => Support::StandardNormal,
        };
        let parameter = |(name, start): (&Text, &f64)| Parameter {
            name: name.to_string(),
            support: Support::Real,
            start: Some(*start),
        };
        Ok(Description {
            links: self.predictors.iter().map(ToString::to_string).collect(),
            data: self.columns().enumerate().map(support).collect(),
            parameters: self.parameters.iter().map(parameter).collect(),
            curvature: Curvature::Canonical,
            is_log_density: true,
            levels,
            has_score: self.score.is_some(),
            shares_formula: self.one_formula,
            sums_slopes: true,
            predictions: self.predict.keys().map(ToString::to_string).collect(),
            has_quantiles: self.quantile.is_some(),
            ..Description::new(name, "", Support::Real)
        })
    }

    fn log_density(&self, mut scope: Scope) -> Result<LogDensity> {
        let description = self.description(&scope)?;
        description.check()?;
        let inputs = Inputs::new(&description);
        let mut tape = Tape::default();
        let unknowns = (self.predictors.iter().zip(inputs.predictors.clone()))
            .chain(self.parameters.keys().zip(inputs.parameters.clone()));
        let named = Vec::from_iter(self.columns().zip(inputs.data.clone()).chain(unknowns.clone()));
        for &(name, input) in &named {
            scope.declare(name.get_ref(), name.span().start, tape.input(input))?;
        }
        let loglik = scope.lower(&self.loglik, &mut tape)?;
        let value = tape.program(&[loglik]);
        if let Some((name, _)) = unknowns.clone().find(|(_, input)| !value.reads(*input)) {
            return Err(scope.error(name.span().start, format!("`loglik` does not depend on `{name}`")));
        }
        let derivatives = Differentiated::new(&mut tape, loglik, &inputs)?;

        tape.allows_quantiles = true;
        let [zero, none] = [0.0, f64::NAN].map(|value| tape.constant(value));
        let with_probability = scope.with(PROBABILITY, tape.input(inputs.probability));
        // Each has the names that `loglik` defines, but for those that rest on an input that is not yet known.
        let mut lower = |scope: &Scope, text: &Text, unknown: Range<usize>| -> Result<Id> {
            let id = scope.clone().lower(text, &mut tape)?;
            let program = tape.program(&[id]);
            let needed = named.iter().find(|(_, input)| unknown.contains(input) && program.reads(*input));
            needed.map_or(Ok(id), |(name, _)| {
                Err(scope.error(text.span().start, format!("this cannot depend on `{name}`")))
            })
        };
        let response = 0..self.data.len();
        let starts = self.predictors.iter().map(|name| match self.start.get(name) {
            Some(text) => lower(&scope, text, inputs.predictors.clone()),
            None => Ok(zero),
        });
        let starts = starts.collect::<Result<Vec<_>>>()?;
        let predictions = self.predict.values().map(|text| lower(&scope, text, response.clone()));
        let predictions = predictions.collect::<Result<Vec<_>>>()?;
        let quantile =
            self.quantile.as_ref().map_or(Ok(none), |text| lower(&with_probability, text, response))?;
        let reported = self
            .report
            .iter()
            .flatten()
            .map(|(name, text)| Ok((name.to_string(), lower(&scope, text, 0..inputs.predictors.end)?)));
        let mut reported = reported.collect::<Result<Vec<_>>>()?;
        if self.report.is_none() {
            let parameters = self.parameters.keys().zip(inputs.parameters.clone());
            reported.extend(parameters.map(|(name, input)| (name.to_string(), tape.input(input))));
        }
        let (reported, report): (_, Vec<_>) = reported.into_iter().unzip();
        let [start, predictions, quantile, report] =
            [starts, predictions, vec![quantile], report].map(|roots| inputs.program(&tape, &roots));
        Ok(LogDensity { description, derivatives, start, predictions, quantile, reported, report })
    }
}
