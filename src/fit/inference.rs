//! Turns the optimum into what is reported: the scale, edf, standard errors, tests and warnings.

use std::{ops::Range, time::Duration};

use faer::{ColRef, Mat};
use indexmap::IndexSet;
use ndarray::Axis;

use super::{
    Coefficient, Fit, Smooth, array,
    criterion::State,
    likelihood::null_deviance,
    newton::Optimum,
    one_fit,
    significance::{smooth_test, tail},
    square,
    start::Start,
};
use crate::{Error, Inputs, Outputs, Report, Result, Status, model::Model};

/// A variance that has grown this much since the start belongs to an estimate on its way to infinity.
const SEPARATED: f64 = 1e6;

/// Also returns β and its covariance in the working basis, as inputs for `fitted.toml`.
pub(super) fn summarise(
    model: &Model,
    start: &Start,
    optimum: &Optimum<State>,
    outputs: &Outputs,
) -> Result<(Fit, Inputs)> {
    let status = outputs.slice::<Status>("status")?[0];
    if !status.is_fine() {
        return Err(Error::Numerical { node: "covariance".into(), status });
    }
    let (parts, basis, state) = (&model.0, &start.basis, &optimum.point.state);
    let (response, gram, inverse) = (&parts.response, square(outputs, "gram")?, square(outputs, "inverse")?);
    let influence = inverse * gram;
    let edf = |columns: Range<usize>| columns.map(|j| influence[(j, j)]).sum::<f64>();
    let (n, edf_total) = (response.y.len(), edf(0..gram.nrows()));
    let residual_df = (!response.family.has_known_scale()).then_some(n as f64 - edf_total);
    let sums = outputs.slice::<f64>("sums")?;
    let scale = residual_df.map_or(1.0, |df| sums[0] / df / (1.0 + (sums[1] / n as f64).max(-0.9)));
    let working_covariance = inverse * scale;

    let to_model = &start.to_model;
    let beta: Vec<f64> = (to_model * ColRef::from_slice(&state.beta)).iter().copied().collect();
    let covariance: Mat<f64> = to_model * &working_covariance * to_model.transpose();

    let coefficient = |j: usize| {
        let se = if start.aliased.contains(&j) { f64::NAN } else { covariance[(j, j)].sqrt() };
        Coefficient {
            name: parts.names[j].clone(),
            estimate: beta[j],
            se,
            p: tail((beta[j] / se).powi(2), 1.0, residual_df),
        }
    };
    let smooth = |span: &Range<usize>| {
        let [first, end] =
            [span.start, span.end].map(|edge| basis.origins.partition_point(|&origin| origin < edge));
        let twice: f64 = (first..end).map(|j| influence.row(j) * influence.col(j)).sum();
        let [gram, covariance] =
            [gram, working_covariance.as_ref()].map(|matrix| matrix.get(first..end, first..end));
        let test = smooth_test(
            &state.beta[first..end],
            gram,
            covariance,
            2.0 * edf(first..end) - twice,
            residual_df,
        );
        let [reference_df, statistic, p] = test.unwrap_or([f64::NAN; 3]);
        Smooth { label: parts.names[span.start].clone(), edf: edf(first..end), reference_df, statistic, p }
    };

    let mut fit = Fit {
        converged: optimum.converged && state.converged,
        iterations: optimum.iterations,
        family: response.family,
        formula: parts.formula.clone(),
        n,
        dropped: response.dropped,
        reml: optimum.point.value,
        deviance: outputs.slice("deviance")?[0],
        null_deviance: null_deviance(response, response.family),
        scale,
        edf_total,
        parametric: (0..parts.parametric).map(coefficient).collect(),
        smooths: parts.smooths.iter().map(smooth).collect(),
        sp: parts
            .penalties
            .iter()
            .zip(&optimum.rho)
            .map(|(penalty, rho)| (penalty.label.clone(), rho.exp()))
            .collect(),
        covariance: array(&covariance),
        beta,
        fitted: None,
        warnings: warnings(model, start, optimum, covariance.diagonal().column_vector()),
        execution: Report::default(),
        elapsed: Duration::ZERO,
    };
    if fit.deviance <= 1e-20 * fit.null_deviance && residual_df.is_some() {
        fit.warnings.push(
            "the response is fitted exactly, so the scale and all that rests on it are rounding error".into(),
        );
    }
    let working = Inputs::new().with("beta", one_fit(&state.beta));
    Ok((fit, working.with("covariance", array(&working_covariance).insert_axis(Axis(0)))))
}

fn warnings(model: &Model, start: &Start, optimum: &Optimum<State>, variances: ColRef<f64>) -> Vec<String> {
    let (parts, mut warnings) = (&model.0, model.0.response.warnings.clone());
    for &column in &start.aliased {
        let penalised = parts.penalties.iter().any(|penalty| penalty.columns.contains(&column));
        let what = if penalised { "an unpenalised part of " } else { "" };
        warnings.push(format!(
            "{what}`{}` is collinear with earlier terms, and is fixed at 0",
            parts.names[column]
        ));
    }
    let runaway = start
        .basis
        .unpenalised()
        .into_iter()
        .map(|j| start.basis.origins[j])
        .filter(|&j| variances[j] > SEPARATED * start.variances[j]);
    let runaway: IndexSet<_> = runaway.map(|j| parts.names[j].as_str()).collect();
    if parts.response.family.has_known_scale() && !runaway.is_empty() {
        let names = runaway.into_iter().collect::<Vec<_>>().join("`, `");
        let example = "as by a level with no cases";
        warnings
            .push(format!("the response is separated by `{names}`, {example}: no finite estimate exists"));
    }
    if !optimum.point.state.converged {
        warnings.push("the coefficients did not converge".into());
    } else if !optimum.converged {
        warnings.push(format!("the smoothing parameters did not converge in {} steps", optimum.iterations));
    }
    warnings
}
