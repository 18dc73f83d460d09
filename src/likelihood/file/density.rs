//! A log density as a [`Likelihood`]: its derivatives, and the programs that give them.
//!
//! The programs' inputs are the data, the predictors, the leverages, the parameters and a probability, in that order.

use std::ops::Range;

use crate::{
    Error, Result,
    expression::{Function, Id, Program, Tape},
    likelihood::{Columns, Derivatives, Description, Likelihood, ParameterDerivatives, Row, pair, pairs},
    util::limits::MAX_LIKELIHOOD_NODES,
};

/// The numbers of a likelihood's inputs.
pub struct Inputs {
    pub data: Range<usize>,
    pub predictors: Range<usize>,
    leverages: Range<usize>,
    pub parameters: Range<usize>,
    pub probability: usize,
}

pub struct LogDensity {
    pub description: Description,
    pub derivatives: Differentiated,
    pub start: Program,
    pub predictions: Program,
    pub quantile: Program,
    /// The names of what `report` gives.
    pub reported: Vec<String>,
    pub report: Program,
}

/// Each gives the columns of the method of its name.
pub struct Differentiated {
    derivatives: Program,
    summed_slopes: Program,
    parameter_derivatives: Program,
}

impl Inputs {
    pub fn new(Description { data, links, parameters, .. }: &Description) -> Self {
        let mut next = 0;
        let [data, predictors, leverages, parameters] =
            [data.len(), links.len(), pairs(links.len()), parameters.len()].map(|count| {
                next += count;
                next - count..next
            });
        Self { data, predictors, leverages, parameters, probability: next }
    }

    pub fn program(&self, tape: &Tape, roots: &[Id]) -> Program {
        tape.program(roots).uniform_from(self.parameters.start)
    }
}

/// The derivatives of a node in some inputs, times a factor.
fn derivative(tape: &mut Tape, root: Id, inputs: &[usize], factor: f64) -> Result<Id> {
    // In one order of the inputs, so that equal derivatives are one node.
    let mut inputs = inputs.to_vec();
    inputs.sort_unstable();
    let id = inputs.into_iter().fold(root, |id, input| tape.derivative(id, input));
    if tape.size() > MAX_LIKELIHOOD_NODES {
        let problem = format!("takes over {MAX_LIKELIHOOD_NODES} operations, with its derivatives");
        return Err(Error::input("likelihood", problem));
    }
    let factor = tape.constant(factor);
    Ok(tape.apply(Function::Multiply, &[factor, id]))
}

/// The lower triangle over some inputs.
fn triangle(inputs: &Range<usize>) -> Vec<[usize; 2]> {
    inputs.clone().flat_map(|a| (inputs.start..=a).map(move |b| [a, b])).collect()
}

impl Differentiated {
    pub fn new(tape: &mut Tape, loglik: Id, inputs: &Inputs) -> Result<Self> {
        let Inputs { predictors, parameters, leverages, .. } = inputs;
        let pairs = triangle(predictors);
        let mut all = |wanted: Vec<(Vec<usize>, f64)>| -> Result<Vec<_>> {
            wanted.into_iter().map(|(inputs, factor)| derivative(tape, loglik, &inputs, factor)).collect()
        };
        let scores = predictors.clone().map(|a| (vec![a], 1.0));
        let weights = || pairs.iter().map(|pair| (pair.to_vec(), -1.0));
        // The observed weights also stand for their expectations, which a log density does not show.
        let second =
            all([(vec![], -2.0)].into_iter().chain(scores).chain(weights()).chain(weights()).collect())?;

        let gradient = parameters.clone().map(|j| (vec![j], -2.0));
        let curvature = triangle(parameters).into_iter().map(|pair| (pair.to_vec(), -2.0));
        let scores = parameters.clone().flat_map(|j| predictors.clone().map(move |a| (vec![a, j], 1.0)));
        let weights = parameters.clone().flat_map(|j| pairs.iter().map(move |&[a, b]| (vec![a, b, j], -1.0)));
        let in_parameters = all(gradient.chain(curvature).chain(scores).chain(weights).collect())?;

        let mut trace = tape.constant(0.0);
        for (&[a, b], leverage) in pairs.iter().zip(leverages.clone()) {
            let factors =
                [tape.input(leverage), derivative(tape, loglik, &[a, b], if a == b { -1.0 } else { -2.0 })?];
            let term = tape.apply(Function::Multiply, &factors);
            trace = tape.apply(Function::Add, &[trace, term]);
        }
        let slopes =
            predictors.clone().map(|c| derivative(tape, trace, &[c], 1.0)).collect::<Result<Vec<_>>>()?;
        let [derivatives, summed_slopes, parameter_derivatives] =
            [second, slopes, in_parameters].map(|roots| inputs.program(tape, &roots));
        Ok(Self { derivatives, summed_slopes, parameter_derivatives })
    }
}

impl LogDensity {
    fn run(&self, program: &Program, rows: Columns, leverages: &[&[f64]], probability: f64, out: &mut [f64]) {
        let inputs = Inputs::new(&self.description);
        let load = |input: usize, values: &mut [f64]| match input {
            _ if input < inputs.data.end => values.copy_from_slice(rows.y[input]),
            _ if input < inputs.predictors.end => {
                values.copy_from_slice(rows.eta[input - inputs.predictors.start])
            }
            _ if input < inputs.leverages.end => {
                values.copy_from_slice(leverages[input - inputs.leverages.start])
            }
            _ => values
                .fill(rows.parameters.get(input - inputs.parameters.start).copied().unwrap_or(probability)),
        };
        let count = rows.count();
        for (column, values) in out.chunks_mut(count).zip(program.evaluate(count, &mut Vec::new(), &load)) {
            column.copy_from_slice(values);
        }
    }

    fn run_row(&self, program: &Program, row: Row, leverages: &[f64], out: &mut [f64]) {
        let [y, eta, leverages] = [row.y, row.eta, leverages].map(|values| Vec::from_iter(values.chunks(1)));
        let rows = Columns { y: &y, priors: None, eta: &eta, parameters: row.parameters };
        self.run(program, rows, &leverages, f64::NAN, out);
    }
}

impl Likelihood for LogDensity {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let k = row.eta.len();
        let mut values = vec![0.0; 1 + k + 2 * pairs(k)];
        self.run_row(&self.derivatives.derivatives, row, &[], &mut values);
        let Derivatives { deviance, score, observed, expected, slope } = out;
        let slots = [std::slice::from_mut(deviance), score, observed, expected].into_iter().flatten();
        slots.zip(values).for_each(|(slot, value)| *slot = value);
        for (a, b) in (0..k).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            let mut leverages = vec![0.0; pairs(k)];
            leverages[pair(a, b)] = if a == b { 1.0 } else { 0.5 };
            self.run_row(&self.derivatives.summed_slopes, row, &leverages, &mut slope[pair(a, b) * k..][..k]);
        }
    }

    fn derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        self.run(&self.derivatives.derivatives, rows, &[], f64::NAN, out);
    }

    fn summed_slopes(&self, rows: Columns<'_>, leverages: &[&[f64]], out: &mut [f64]) {
        self.run(&self.derivatives.summed_slopes, rows, leverages, f64::NAN, out);
    }

    fn parameter_derivatives(&self, row: Row<'_>, out: &mut ParameterDerivatives<'_>) {
        let mut values = vec![0.0; ParameterDerivatives::width(row.eta.len(), row.parameters.len())];
        self.run_row(&self.derivatives.parameter_derivatives, row, &[], &mut values);
        let ParameterDerivatives { deviance, curvature, score, observed } = out;
        let slots = [deviance, curvature, score, observed].into_iter().flat_map(|part| part.iter_mut());
        slots.zip(values).for_each(|(slot, value)| *slot = value);
    }

    fn parameter_derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        self.run(&self.derivatives.parameter_derivatives, rows, &[], f64::NAN, out);
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        self.run_row(&self.start, row, &[], eta);
    }

    fn predict(&self, rows: Columns<'_>, out: &mut [f64]) {
        self.run(&self.predictions, rows, &[], f64::NAN, out);
    }

    fn quantile(&self, rows: Columns<'_>, probability: f64, out: &mut [f64]) {
        self.run(&self.quantile, rows, &[], probability, out);
    }

    fn report(&self, parameters: &[f64]) -> Vec<(String, f64)> {
        let mut values = vec![0.0; self.reported.len()];
        self.run_row(
            &self.report,
            Row { y: &[], prior: 1.0, eta: &[f64::NAN], parameters },
            &[],
            &mut values,
        );
        self.reported.iter().cloned().zip(values).collect()
    }

    fn cuda(&self) -> Option<String> {
        let Inputs { data, predictors, leverages, parameters, .. } = Inputs::new(&self.description);
        let fields =
            [("row.y", data), ("row.eta", predictors), ("h", leverages), ("row.parameters", parameters)];
        let inputs =
            fields.into_iter().flat_map(|(field, all)| (0..all.len()).map(move |i| format!("{field}[{i}]")));
        let inputs = Vec::from_iter(inputs);
        let Differentiated { derivatives, summed_slopes, parameter_derivatives } = &self.derivatives;
        let defines = [("", derivatives), ("SLOPE_", summed_slopes), ("PARAMETER_", parameter_derivatives)]
            .map(|(prefix, program)| {
                let (statements, results) = program.to_cuda(&|input| inputs[input].clone());
                format!(
                    "#define {prefix}STATEMENTS {statements}\n#define {prefix}RESULTS {}\n",
                    results.join(", ")
                )
            });
        Some(defines.concat() + include_str!("file.cuh"))
    }
}
