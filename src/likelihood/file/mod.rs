//! A likelihood that is written as one row's log density, in a TOML file, and differentiated here.

mod definitions;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::{Columns, Derivatives, Description, Family, Likelihood, Parameter, Row, Support};
use crate::{
    Error, Result,
    expression::{Function, Id, Program, Tape},
    util::limits::{MAX_LIKELIHOOD_BYTES, MAX_LIKELIHOOD_NODES},
};
use definitions::Scope;

const FORMAT: i64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[expect(dead_code, reason = "it is read first, on its own")]
    fitgraph_likelihood: i64,
    name: Spanned<String>,
    data: Vec<Spanned<String>>,
    predictors: Vec<Spanned<String>>,
    #[serde(default)]
    parameters: IndexMap<Spanned<String>, f64>,
    loglik: Spanned<String>,
    /// The values that each column of the data can take.
    #[serde(default)]
    valid: IndexMap<Spanned<String>, Valid>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Valid {
    Real,
    Positive,
    NonNegative,
    Proportion,
    OpenProportion,
}

/// Its programs' inputs are the data, the predictors and the parameters, in that order.
struct LogDensity {
    description: Description,
    /// They give the [columns](Likelihood::derivatives_by_column) of the derivatives.
    without_slopes: Program,
    with_slopes: Program,
}

impl Family {
    /// Reads a likelihood file, which `docs/likelihoods.md` describes. The parameters have the values that it gives.
    pub fn from_toml(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            fitgraph_likelihood: i64,
        }
        if text.len() > MAX_LIKELIHOOD_BYTES {
            return Err(Error::input("likelihood", format!("is over {MAX_LIKELIHOOD_BYTES} bytes long")));
        }
        let mut scope = Scope::new(text);
        let malformed =
            |error: toml::de::Error| scope.error(error.span().map_or(0, |span| span.start), error.message());
        let format = toml::from_str::<Heading>(text).map_err(malformed)?.fitgraph_likelihood;
        if format != FORMAT {
            return Err(Error::input(
                "likelihood",
                format!("has format {format}, and this release reads {FORMAT}"),
            ));
        }
        let file: File = toml::from_str(text).map_err(malformed)?;
        let description = file.description(&scope)?;
        description.check()?;

        let mut tape = Tape::default();
        let inputs = file.data.iter().chain(&file.predictors).chain(file.parameters.keys());
        for (input, name) in inputs.enumerate() {
            scope.declare(name.get_ref(), name.span().start, tape.input(input))?;
        }
        let loglik = scope.lower(&file.loglik, &mut tape)?;
        let predictors = file.data.len()..file.data.len() + file.predictors.len();
        let value = tape.program(&[loglik]);
        if let Some((name, _)) =
            file.predictors.iter().zip(predictors.clone()).find(|(_, input)| !value.reads(*input))
        {
            return Err(scope.error(name.span().start, format!("`loglik` does not depend on `{name}`")));
        }
        let [without_slopes, with_slopes] = differentiate(&mut tape, loglik, &Vec::from_iter(predictors))?;
        Self::new(LogDensity { description, without_slopes, with_slopes })?
            .with_parameters(&Vec::from_iter(file.parameters.into_values()))
    }
}

impl File {
    fn description(&self, scope: &Scope) -> Result<Description> {
        let name = self.name.get_ref();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c)) {
            return Err(
                scope.error(self.name.span().start, "a name has letters, digits, spaces, `-`, `_` and `.`")
            );
        } else if let Some(stray) = self.valid.keys().find(|column| !self.data.contains(column)) {
            return Err(scope.error(stray.span().start, format!("`{stray}` is not in `data`")));
        }
        let support = |column| match self.valid.get(column) {
            None | Some(Valid::Real) => Support::Real,
            Some(Valid::Positive) => Support::Positive,
            Some(Valid::NonNegative) => Support::NonNegative,
            Some(Valid::Proportion) => Support::Proportion,
            Some(Valid::OpenProportion) => Support::Between(0.0, 1.0),
        };
        let parameter = |name: &Spanned<String>| Parameter {
            name: name.to_string(),
            support: Support::Real,
            start: None,
        };
        Ok(Description {
            links: self.predictors.iter().map(ToString::to_string).collect(),
            data: self.data.iter().map(support).collect(),
            parameters: self.parameters.keys().map(parameter).collect(),
            is_log_density: true,
            ..Description::new(name, "", Support::Real)
        })
    }
}

/// The programs for a log likelihood's derivatives in some inputs, to the second order and to the third.
fn differentiate(tape: &mut Tape, loglik: Id, predictors: &[usize]) -> Result<[Program; 2]> {
    let minus_two = tape.constant(-2.0);
    let deviance = tape.apply(Function::Multiply, &[minus_two, loglik]);
    // In one order of the predictors, so that equal derivatives are one node.
    let mut derivative = |mut inputs: Vec<usize>| {
        inputs.sort_unstable();
        let id = inputs.iter().fold(loglik, |id, &input| tape.derivative(id, input));
        if tape.size() > MAX_LIKELIHOOD_NODES {
            let problem = format!("takes over {MAX_LIKELIHOOD_NODES} operations, with its derivatives");
            return Err(Error::input("likelihood", problem));
        }
        Ok(if inputs.len() > 1 { tape.apply(Function::Negate, &[id]) } else { id })
    };
    let pairs =
        || predictors.iter().flat_map(|&a| predictors.iter().filter(move |&&b| b <= a).map(move |&b| (a, b)));
    let scores = predictors.iter().map(|&a| vec![a]);
    // The observed weights also stand for their expectations, which a log density does not show.
    let weights = pairs().chain(pairs()).map(|(a, b)| vec![a, b]);
    let slopes = pairs().flat_map(|(a, b)| predictors.iter().map(move |&c| vec![a, b, c]));
    let mut roots = vec![deviance];
    roots.extend(scores.chain(weights).map(&mut derivative).collect::<Result<Vec<_>>>()?);
    let second_order = roots.len();
    roots.extend(slopes.map(&mut derivative).collect::<Result<Vec<_>>>()?);
    Ok([tape.program(&roots[..second_order]), tape.program(&roots)])
}

impl Likelihood for LogDensity {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let inputs = [row.y, row.eta, row.parameters].concat();
        let mut scratch = Vec::new();
        let load = |input: usize, values: &mut [f64]| values.fill(inputs[input]);
        let Derivatives { deviance, score, observed, expected, slope } = out;
        let slots = [std::slice::from_mut(deviance), score, observed, expected, slope].into_iter().flatten();
        slots
            .zip(self.with_slopes.evaluate(1, &mut scratch, &load))
            .for_each(|(slot, value)| *slot = value[0]);
    }

    fn derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        let count = rows.eta[0].len();
        let columns = [rows.y, rows.eta].concat();
        let load = |input: usize, values: &mut [f64]| match columns.get(input) {
            Some(column) => values.copy_from_slice(column),
            None => values.fill(rows.parameters[input - columns.len()]),
        };
        let program = if rows.wants_slopes { &self.with_slopes } else { &self.without_slopes };
        for (column, values) in out.chunks_mut(count).zip(program.evaluate(count, &mut Vec::new(), &load)) {
            column.copy_from_slice(values);
        }
    }

    fn start(&self, _: Row<'_>, eta: &mut [f64]) {
        eta.fill(0.0);
    }

    /// A file does not say what to predict, so this is the first predictor.
    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        gradient.fill(0.0);
        gradient[0] = 1.0;
        eta[0]
    }

    fn cuda(&self) -> Option<String> {
        let Description { data, links, parameters, .. } = &self.description;
        let counts = [("y", data.len()), ("eta", links.len()), ("parameters", parameters.len())];
        let fields = counts.map(|(field, count)| (0..count).map(move |i| format!("row.{field}[{i}]")));
        let inputs = Vec::from_iter(fields.into_iter().flatten());
        let (statements, results) = self.with_slopes.to_cuda(&|input| inputs[input].clone());
        Some(format!(
            "#define STATEMENTS {statements}\n#define RESULTS {}\n{}",
            results.join(", "),
            include_str!("file.cuh")
        ))
    }
}
