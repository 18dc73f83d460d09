//! Turns an optimum into what is reported, and into what is still to be tried.

mod contrasts;
mod warnings;

use std::time::Duration;

use faer::ColRef;
use indexmap::IndexMap;

use super::{
    Options,
    evaluate::Covariance,
    optimize::{Found, Start, restart},
};
use crate::{
    Concern, GpuError, Report, Result, Warning,
    fitted::{Estimates, Fit, Predictor},
    inference::{
        Coefficient, Smooth,
        likelihood_ratio::{Refit, doubtful},
        posterior::{Mode, Posterior},
    },
    likelihood::Support,
    linalg::products::array,
};

/// A fit at the best end that its searches have reached.
pub struct Summary {
    pub found: Found,
    pub fit: Fit,
    pub estimates: Estimates,
    /// The starts that may lead to a better minimum.
    pub restarts: Vec<Start>,
    /// The terms to be tested by a fit without them.
    pub refits: Vec<Refit>,
}

pub fn summarise(found: Found, covariance: &Covariance, options: &Options) -> Result<Summary> {
    let problem = &*found.problem;
    let optimum = &found.optimum;
    let smoothing = problem.hyperparameters.smoothing();
    let mode = Mode {
        outcome: &problem.outcome,
        basis: &problem.basis,
        aliased: &problem.initial.aliased,
        separation: problem.initial.separation(),
        family: &optimum.family,
        beta: &optimum.beta,
        rho: &optimum.rho[smoothing.clone()],
        is_estimated: smoothing.map(|j| problem.hyperparameters.is_free(j)).collect(),
        null_weight: problem.totals.null.weight,
    };
    let posterior = Posterior::new(mode, covariance.sums(problem, &optimum.rho, &optimum.beta)?);
    let report = || -> Result<_> {
        let (mut fit, estimates) = report(&found, &posterior)?;
        let is_converged = fit.converged;
        let refits = doubtful(&posterior, &mut fit.tests(), is_converged)?;
        Ok((fit, estimates, refits))
    };
    let (report, restarts) = rayon::join(report, || restart::starts(&found, &posterior, options));
    let (fit, estimates, refits) = report?;
    Ok(Summary { found, fit, estimates, restarts, refits })
}

fn report(found: &Found, posterior: &Posterior) -> Result<(Fit, Estimates)> {
    let Found { problem, optimum, .. } = found;
    let terms = problem.outcome.terms();
    let response = problem.outcome.response();
    let family = &optimum.family;
    let to_reported = &problem.basis.to_reported;
    let estimates = || Estimates::new(posterior, &problem.initial.null_space);
    let ((covariance, estimates), smooths) = rayon::join(
        || rayon::join(|| posterior.covariance(to_reported), estimates),
        || Smooth::all(posterior),
    );
    let mut beta = Vec::from_iter((to_reported * ColRef::from_slice(posterior.beta)).iter().copied());
    beta.extend(posterior.effects.iter().flat_map(|effect| &effect.estimates));

    let in_order = |mut values: IndexMap<String, f64>| {
        values.sort_by_cached_key(|label, _| terms.labels.get_index_of(label));
        values
    };
    let lambda = |j: usize| (problem.hyperparameters[j].label.clone(), optimum.rho[j].exp());
    let sp = in_order(problem.hyperparameters.lambdas().map(lambda).collect());
    let in_design = terms.smooths.iter().filter_map(|span| Some((&span.label, span.precision?)));
    let grouped = terms
        .groups
        .iter()
        .flat_map(|groups| &groups.effects)
        .map(|effect| (&effect.label, effect.precision));
    let variances = in_design
        .chain(grouped)
        .map(|(label, precision)| (label.clone(), optimum.scale / (sp[label] * precision)));

    let likeliest_scale =
        if family.is_linear_model() { posterior.deviance / response.count as f64 } else { optimum.scale };
    let parameters = posterior.edf_total + f64::from(!family.has_known_scale());
    let mut fit = Fit {
        converged: optimum.is_minimum(),
        iterations: optimum.iterations,
        family: family.clone(),
        formula: problem.outcome.formula().cloned(),
        n: response.count,
        dropped: response.dropped,
        outcomes: (family.support() == Support::Proportion).then_some(response.outcomes),
        has_sampling_weights: response.has_sampling_weights,
        reml: optimum.reml,
        aic: problem.minus_twice_log(family, posterior.deviance, likeliest_scale) + 2.0 * parameters,
        deviance: posterior.deviance,
        null_deviance: problem.totals.null_deviance(&problem.outcome, family)?,
        scale: posterior.scale,
        edf_total: posterior.edf_total,
        parametric: Coefficient::all(posterior, &beta, covariance.as_ref()),
        smooths,
        variances: in_order(variances.collect()),
        sp,
        covariance: array(&covariance),
        beta,
        fitted: None,
        predictor: None,
        warnings: Vec::new(),
        execution: Report::default(),
        elapsed: Duration::ZERO,
    };
    // Such a fit has a peak at each event, and its tests would call those significant.
    if found.has_run_away() {
        fit.parametric.iter_mut().for_each(|term| term.p = f64::NAN);
        fit.smooths.iter_mut().for_each(|term| term.p = f64::NAN);
    }
    fit.warnings = warnings::all(found, posterior, &fit);
    fit.predictor =
        terms.recipe.as_ref().map(|recipe| Predictor::new(&fit, recipe, &terms.centres, estimates.clone()));
    contrasts::keep_shared(&mut fit, &problem.outcome, &problem.initial.null_space)?;
    Ok((fit, estimates))
}

/// The reason in the report of a fit whose GPU failed.
pub fn started_again(error: &GpuError) -> String {
    format!("started again on the CPU, because {error}")
}

/// Warns that a fit was [started again](started_again).
pub fn after_fallback(mut fit: Fit, reason: &str) -> Fit {
    fit.warnings.push(Warning::general(Concern::Fallback, format!("the fit {reason}")));
    fit
}
