//! Turns the optimum into what is reported.

use std::time::Duration;

use faer::ColRef;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::{
    Coefficient, Fit, Predictor, Smooth, Test,
    estimability::keep_shared_contrasts,
    estimates::Estimates,
    group_test,
    optimize::Found,
    posterior::Posterior,
    products::array,
    significance::{penalised_test, smooth_test},
    start::Start,
    tails::tail,
    warnings,
};
use crate::{
    Report, Result,
    model::{Parts, Span, Subject},
    ops::Distribution,
};

pub(super) fn summarise(subject: &Subject, found: &Found, posterior: &Posterior) -> Result<(Fit, Estimates)> {
    let (Found { start, likelihood, optimum, .. }, parts) = (found, &*subject.model.0);
    let (state, response) = (&optimum.point.state, subject.response());
    let family = state.family;
    let to_model = &start.frame.to_model;
    let mut beta: Vec<f64> = (to_model * ColRef::from_slice(posterior.beta)).iter().copied().collect();
    let ((covariance, estimates), smooths) = rayon::join(
        || {
            let estimates = || Estimates::new(posterior, &start.frame.basis.rotation, &start.null_space);
            rayon::join(|| posterior.covariance(to_model), estimates)
        },
        || smooths(parts, start, posterior),
    );
    beta.extend(posterior.effects.iter().flat_map(|own| &own.estimates));
    let coefficient = |j: usize| {
        let se = if start.aliased.contains_key(&j) { f64::NAN } else { covariance[(j, j)].sqrt() };
        let p = tail((beta[j] / se).powi(2), 1.0, posterior.residual_df);
        Coefficient { name: parts.names[j].clone(), estimate: beta[j], se, p, test: Test::Wald }
    };

    let in_order = |mut all: IndexMap<String, f64>| {
        all.sort_by_cached_key(|label, _| parts.labels.get_index_of(label));
        all
    };
    let sp = in_order(start.labels.iter().cloned().zip(optimum.rho.iter().map(|rho| rho.exp())).collect());
    let in_design = parts.smooths.iter().filter_map(|span| Some((&span.label, span.precision?)));
    let grouped =
        parts.groups.iter().flat_map(|groups| &groups.effects).map(|own| (&own.label, own.precision));
    let variances = in_design
        .chain(grouped)
        .map(|(label, precision)| (label.clone(), state.scale / (sp[label] * precision)));

    let (deviance, n) = (posterior.deviance, response.count);
    let likeliest =
        if family.distribution() == Distribution::Gaussian { deviance / n as f64 } else { state.scale };
    let parameters = posterior.edf_total + f64::from(!family.has_known_scale());
    let mut fit = Fit {
        converged: optimum.converged && state.converged,
        iterations: optimum.iterations,
        family,
        formula: subject.formula().cloned(),
        n,
        dropped: response.dropped,
        outcomes: (family.distribution() == Distribution::Binomial).then_some(response.outcomes),
        has_sampling_weights: response.has_sampling_weights,
        reml: optimum.point.value,
        aic: likelihood.minus_twice_log(family, deviance, likeliest) + 2.0 * parameters,
        deviance,
        null_deviance: likelihood.null_deviance(response, family)?,
        scale: posterior.scale,
        edf_total: posterior.edf_total,
        parametric: (0..parts.parametric).map(coefficient).collect(),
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
    if found.runaway.is_some() && !fit.converged {
        fit.parametric.iter_mut().for_each(|term| term.p = f64::NAN);
        fit.smooths.iter_mut().for_each(|term| term.p = f64::NAN);
    }
    fit.warnings = warnings::all(subject, found, posterior, &fit);
    fit.predictor =
        parts.recipe.as_ref().map(|recipe| Predictor::new(&fit, recipe, &parts.centres, estimates.clone()));
    keep_shared_contrasts(&mut fit, subject, &start.null_space)?;
    Ok((fit, estimates))
}

fn smooths(parts: &Parts, start: &Start, posterior: &Posterior) -> Vec<Smooth> {
    let (basis, ranks) = (&start.frame.basis, posterior.reference_dfs());
    let free = Vec::from_iter(
        basis.unpenalised().into_iter().map(|j| basis.origins[j]).chain(start.aliased.keys().copied()),
    );
    let smooth = |label: &String, edf: f64, test: Option<[f64; 3]>| {
        let [reference_df, statistic, p] = test.unwrap_or([f64::NAN; 3]);
        Smooth { label: label.clone(), edf, reference_df, statistic, p, test: Test::Wald }
    };
    let in_design = parts.smooths.par_iter().map(|Span { label, columns, .. }| {
        let own = basis.working(columns);
        let test = if free.iter().any(|column| columns.contains(column)) {
            let [gram, inverse] = [posterior.gram, posterior.unscaled_covariance()]
                .map(|matrix| matrix.get(own.clone(), own.clone()));
            let (covariance, rank) = (inverse * posterior.scale, ranks[own.clone()].iter().sum());
            smooth_test(&posterior.beta[own.clone()], gram, covariance.as_ref(), rank, posterior.residual_df)
        } else {
            penalised_test(posterior, own.clone())
        };
        smooth(label, posterior.edf(own), test)
    });
    let effects = parts.groups.iter().flat_map(|groups| &groups.effects).enumerate();
    let grouped =
        effects.map(|(a, own)| smooth(&own.label, posterior.effects[a].edf, group_test::test(posterior, a)));
    let mut all = Vec::from_iter(in_design.collect::<Vec<_>>().into_iter().chain(grouped));
    all.sort_by_key(|smooth| parts.labels.get_index_of(&smooth.label));
    all
}
