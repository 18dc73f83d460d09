//! Turns an optimum into what is reported, and into what is still to be tried.

mod bases;
mod contrasts;
mod criteria;
mod degrees;
mod random;
mod warnings;

use std::{
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use faer::{ColRef, Mat, MatRef};
use indexmap::IndexMap;

use super::{
    Options,
    evaluate::{Covariance, Finished},
    optimize::{Found, Start, restart},
};
use crate::{
    Concern, GpuError, Report, Result, Warning,
    fitted::{Baseline, Estimates, Fit, Predictor},
    inference::{
        Coefficient, Smooth, TermTest,
        levels::{FactorEffects, LevelPosterior},
        likelihood_ratio::{Refit, doubtful},
        posterior::{Mode, Posterior},
        survival::{Survival, expected_events},
        unconditional::Choice,
    },
    likelihood::{Dispersion, Support},
    model::Coordinates,
};

/// A fit at the best end that its searches have reached.
pub struct Summary {
    pub found: Found,
    pub fit: Fit,
    estimates: Arc<Estimates>,
    /// For the Cox model, each row's cumulative hazard.
    expected: Arc<[f64]>,
    /// The scale that its tests are over.
    pub scale: f64,
    /// The starts that may lead to a better minimum.
    pub restarts: Vec<Start>,
    /// The terms to be tested by a fit without them.
    pub refits: Vec<Refit>,
}

impl Summary {
    pub fn finished(&self) -> Finished<'_> {
        Finished { fit: &self.fit, estimates: &self.estimates, expected: &self.expected }
    }
}

/// The corrected AIC is left out of a fit for which it would take more operations than this, unless its errors need the same.
const MAX_CORRECTION: f64 = 2e9;

pub fn summarise(found: Found, covariance: &Covariance, options: &Options) -> Result<Summary> {
    let Found { problem, optimum, .. } = &found;
    let smoothing = problem.hyperparameters.smoothing();
    let sums = covariance.sums(found.trial(0))?;
    let shown = problem.initial.shown_separation(&problem.basis, sums.inverse);
    let mode = Mode {
        outcome: &problem.outcome,
        basis: &problem.basis,
        aliased: &problem.initial.aliased,
        separation: problem.initial.separation().or(shown.as_ref()).filter(|_| !found.is_firth),
        family: &optimum.family,
        beta: &optimum.beta,
        rho: &optimum.rho[smoothing.clone()],
        is_estimated: smoothing.clone().map(|j| problem.hyperparameters.is_free(j)).collect(),
        null_weight: problem.totals.null.weight,
    };
    let choice = Choice::new(&mode, &sums);
    let of_rho = LazyLock::new(|| found.hyperparameter_covariance());
    let allowance = || choice.allowance(|| (*of_rho).get(smoothing.clone(), smoothing.clone()));
    // Only errors that need the allowance wait for it.
    let early = options.unconditional.then(allowance).flatten();
    let terms = problem.outcome.terms();
    let has_aic = !terms.has_outside();
    let is_late = has_aic && !options.unconditional && choice.cost() <= MAX_CORRECTION;
    let describe = || {
        let mut posterior = Posterior::new(mode, sums);
        let is_mixed = terms.has_outside() || terms.smooths.iter().any(|span| span.precision.is_some());
        let errors = is_mixed.then(|| degrees::errors(&found, &posterior, &of_rho));
        if let Some(errors) = &errors {
            random::allow_for_variances(&found, &mut posterior, errors.as_ref());
            posterior.satterthwaite = degrees::satterthwaite(&found, &posterior, errors.as_ref());
        }
        let allowance = early.as_ref().filter(|allowance| allowance.edf(&posterior).is_some());
        posterior.allowance = allowance.map(|allowance| allowance.covariance(posterior.scale));
        let errors = errors.as_ref().map(Mat::as_ref);
        describe(&found, &posterior, covariance, errors, options).map(|summary| (summary, posterior))
    };
    // This thread takes the longest part, since another may be slow to wake.
    let others = || rayon::join(|| is_late.then(allowance).flatten(), || problem.initial.complete());
    let (described, (late, ())) = rayon::join(describe, others);
    let (mut summary, posterior) = described?;
    let edf = early.filter(|_| has_aic).or(late).and_then(|allowance| allowance.edf(&posterior));
    let fit = &mut summary.fit;
    fit.aic_corrected = edf.map_or(f64::NAN, |edf| fit.aic + 2.0 * (edf - fit.edf_total));
    fit.predictor.iter_mut().for_each(|predictor| predictor.correct_aic(fit.aic_corrected));
    Ok(summary)
}

/// All of a summary but the corrected AIC.
fn describe(
    found: &Found,
    posterior: &Posterior,
    covariance: &Covariance,
    errors: Option<MatRef<f64>>,
    options: &Options,
) -> Result<Summary> {
    let (outcome, null_space) = (&found.problem.outcome, &found.problem.initial.null_space);
    let (terms, is_minimum) = (outcome.terms(), found.optimum.is_minimum());
    let risks = covariance.risk_sums(terms.design.columns())?;
    let risks = outcome.response().risk_sets.as_deref().zip(risks.as_ref());
    let survival = || {
        let (risk_sets, sums) = risks?;
        let (survival, drifts) = Survival::new(posterior, risk_sets, sums);
        Some((survival, Baseline::new(risk_sets, sums, terms.map.as_ref(), drifts)))
    };
    let restarts = || if found.is_firth { Vec::new() } else { restart::starts(found, posterior, options) };
    let estimates = OnceLock::new();
    let estimate = || estimates.get_or_init(|| Arc::new(Estimates::new(posterior, null_space)));
    // Only these two call on other ranks.
    let test = || -> Result<_> {
        let mut fit = report(found, posterior, errors, options)?;
        contrasts::keep_shared(&mut fit, outcome, null_space)?;
        let is_last = found.is_firth == options.firth;
        doubtful(posterior, &mut fit.tests(), is_minimum && is_last, found.is_firth)
            .map(|refits| (fit, refits))
    };
    let check = || -> Result<_> {
        let expected =
            risks.map(|(risk_sets, sums)| expected_events(outcome, risk_sets, sums)).unwrap_or_default();
        let outside = terms.has_outside().then(|| &**estimate());
        Ok((if is_minimum { bases::too_small(posterior, outside, &expected)? } else { Vec::new() }, expected))
    };
    let ((tested, checked), (restarts, (survival, _))) = rayon::join(
        || outcome.response().ranks().both(test, check),
        || rayon::join(restarts, || rayon::join(survival, || (!terms.has_outside()).then(estimate))),
    );
    let ((mut fit, refits), (missed, expected)) = (tested?, checked?);
    let estimates = estimate().clone();
    let baseline;
    (fit.survival, baseline) = survival.unzip();
    fit.beta.extend(estimates.levels.iter().flat_map(FactorEffects::by_effect));
    fit.predictor = fit.predictor.map(|predictor| predictor.completed(estimates.clone(), baseline));
    fit.warnings.extend(warnings::all(found, posterior, &fit, &missed));
    warnings::name_only_levels(posterior, &mut fit.warnings);
    let (found, expected) = (found.clone(), expected.into());
    Ok(Summary { found, fit, estimates, expected, scale: posterior.scale, restarts, refits })
}

fn report(
    found: &Found,
    posterior: &Posterior,
    errors: Option<MatRef<f64>>,
    options: &Options,
) -> Result<Fit> {
    let Found { problem, optimum, .. } = found;
    let terms = problem.outcome.terms();
    let response = problem.outcome.response();
    let family = &optimum.family;
    let to_reported = &problem.basis.to_reported;
    let whole_terms = || if options.test_terms { TermTest::all(posterior) } else { Vec::new() };
    let ((smooths, term_tests), (covariance, recipe)) = rayon::join(
        || rayon::join(|| Smooth::all(posterior), whole_terms),
        || (posterior.covariance(Coordinates::Reported), terms.recipe.clone()),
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
    let grouped = terms.outside_variances().map(|effect| (&effect.label, effect.precision));
    let variances = in_design
        .chain(grouped)
        .map(|(label, precision)| (label.clone(), optimum.scale / (sp[label] * precision)));
    let variances = in_order(variances.collect());

    let likeliest_scale =
        if family.is_linear_model() { posterior.deviance / response.count as f64 } else { optimum.scale };
    let loglik = match family.description().dispersion {
        Dispersion::Quasi => f64::NAN,
        _ => -0.5 * problem.minus_twice_log(family, posterior.deviance, likeliest_scale),
    };
    let others = if family.is_scalar() {
        usize::from(!family.has_known_scale())
    } else {
        problem.hyperparameters.parameters().len()
    };
    let parameters = IndexMap::<_, _>::from_iter(family.likelihood().report(family.values()));
    let mut fit = Fit {
        converged: optimum.is_minimum(),
        iterations: optimum.iterations,
        family: family.clone(),
        formula: problem.outcome.formula().cloned(),
        n: response.count,
        dropped: response.dropped,
        outcomes: (family.support() == Support::Proportion).then_some(response.outcomes),
        has_sampling_weights: response.has_sampling_weights,
        clusters: response.clusters.as_ref().map(|clusters| clusters.count),
        is_robust: problem.is_robust,
        is_firth: found.is_firth,
        has_own_df: posterior.satterthwaite.is_some()
            || response.clusters.is_some() && !family.has_known_scale(),
        is_unconditional: posterior.allowance.is_some(),
        method: problem.method,
        level: options.level,
        shows_ratios: options.exponentiate || family.has_risk_sets(),
        aic_corrected: f64::NAN,
        term_tests,
        residuals: Vec::new(),
        survival: None,
        reml: optimum.reml,
        loglik,
        aic: 2.0 * (posterior.edf_total + others as f64 - loglik),
        deviance: posterior.deviance,
        null_deviance: problem.totals.null_deviance(&problem.outcome, family)?,
        scale: parameters.get("scale").copied().unwrap_or(posterior.scale),
        parameters,
        edf_total: posterior.edf_total,
        parametric: Coefficient::all(posterior, &beta, &covariance),
        smooths,
        random: errors.map(|errors| random::components(found, errors, &variances)).unwrap_or_default(),
        integration: random::integration(found, posterior),
        quadrature_points: posterior.levels.as_ref().and_then(LevelPosterior::quadrature_points),
        variances,
        sp,
        covariance,
        beta,
        fitted: None,
        predictor: None,
        warnings: Vec::new(),
        execution: Report::default(),
        elapsed: Duration::ZERO,
    };
    // Such a fit has a peak at each event, or coefficients that grow without end, and its tests would call those significant.
    if found.has_run_away() || problem.endless_effect(&optimum.rho).is_some() {
        fit.parametric.iter_mut().for_each(|term| term.p = f64::NAN);
        fit.smooths.iter_mut().for_each(|term| term.p = f64::NAN);
        fit.term_tests.iter_mut().for_each(|term| term.p = f64::NAN);
    }
    fit.predictor = recipe
        .map(|recipe| Predictor::new(&fit, recipe, &terms.centres, criteria::of(found, posterior, &fit)));
    Ok(fit)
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
