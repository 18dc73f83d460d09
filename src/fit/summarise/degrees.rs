//! How the coefficients' covariance moves with the variance components, which gives their tests' degrees of freedom.

use faer::{Col, Mat, MatRef, linalg::solvers::Solve};

use crate::{
    fit::optimize::Found,
    inference::{levels::LevelPosterior, posterior::Posterior, satterthwaite::Satterthwaite},
    linalg::products::select,
};

/// The step of the differences in ρ.
pub const NUDGE: f64 = 1e-5;

/// The covariance of ρ, and last of the logarithm of the scale, from that of ρ alone.
pub fn errors(found: &Found, posterior: &Posterior, of_rho: &Mat<f64>) -> Mat<f64> {
    let Found { problem, optimum, .. } = found;
    let (k, outside) = (problem.hyperparameters.len(), problem.hyperparameters.outside());
    let df = (problem.outcome.response().count as f64 - problem.integrated_out()).max(1.0);
    let per_deviance = if optimum.family.has_known_scale() { 0.0 } else { df.recip() };
    // The scale is profiled out, so it follows ρ as the penalised deviance does, and has an error of its own besides.
    let size = |j: usize| match &posterior.levels {
        Some(own) if outside.contains(&j) => own.sums.sizes[j - outside.start] / optimum.scale,
        _ if j < outside.end => optimum.edf[j],
        _ => 0.0,
    };
    let slopes = Col::from_fn(k, |j| per_deviance * size(j));
    let across = of_rho * &slopes;
    Mat::from_fn(k + 1, k + 1, |j, l| match (j < k, l < k) {
        (true, true) => of_rho[(j, l)],
        (false, false) => slopes.transpose() * &across + 2.0 * per_deviance,
        _ => across[j.min(l)],
    })
}

/// `None` unless the fit has random effects, an estimated scale, and errors that are the model's own.
pub fn satterthwaite(found: &Found, posterior: &Posterior, errors: MatRef<f64>) -> Option<Satterthwaite> {
    let (terms, basis) = (found.problem.outcome.terms(), &found.problem.basis);
    let hyperparameters = &found.problem.hyperparameters;
    if posterior.residual_df.is_none() || posterior.sandwich.is_some() || !found.optimum.is_minimum() {
        return None;
    }
    // With C the effects' covariance with the coefficients, the slope in the logarithm of their precision is −λCᵀC.
    let of_precision = |cross: MatRef<f64>, precision: f64| cross.transpose() * cross * -precision;
    let in_design = terms.smooths.iter().filter(|span| span.precision.is_some()).filter_map(|span| {
        let is_own = |&j: &usize| terms.penalties[j].columns.contains(&span.columns.start);
        let (place, own) = (hyperparameters.smoothing().find(is_own)?, basis.working(&span.columns));
        Some((
            place,
            of_precision(posterior.inverse.get(own.clone(), ..), posterior.penalty()[(own.start, own.start)]),
        ))
    });
    let mut slopes = Vec::from_iter(in_design);
    match &posterior.levels {
        Some(own) => slopes.extend(of_levels(found, own)),
        None => {
            let each =
                posterior.effects.iter().map(|effect| of_precision(effect.cross_inverse, effect.precision));
            slopes.extend(hyperparameters.outside().zip(each));
        }
    }
    // One on the boundary has neither a slope nor an error.
    slopes.retain(|(place, slope)| hyperparameters.is_free(*place) && slope.is_all_finite());
    if slopes.is_empty() {
        return None;
    }
    let places = Vec::from_iter(slopes.iter().map(|own| own.0).chain([hyperparameters.len()]));
    let errors = select(errors, &places, &places);
    errors
        .is_all_finite()
        .then(|| Satterthwaite::new(slopes.into_iter().map(|own| own.1 * posterior.scale), &errors))
}

/// With c a level's standard effects' covariance with the coefficients, each level adds cᵀ(Λ⁻¹Λ′ + its transpose)c.
fn of_levels(found: &Found, own: &LevelPosterior) -> Vec<(usize, Mat<f64>)> {
    let (levels, hyperparameters) = (own.levels, &found.problem.hyperparameters);
    let nudged = |place: usize, by: f64| {
        let mut rho = found.optimum.rho.clone();
        rho[place] += by;
        levels.lambda(&hyperparameters.factor_entries(&rho))
    };
    let (columns, mut slopes) = (Vec::from_iter(0..own.sums.cross_inverse.ncols()), Vec::new());
    for term in &levels.terms {
        let (factor, d) = (&levels.factors[term.factor], term.columns.len());
        let block = |matrix: MatRef<f64>| matrix.get(term.columns.clone(), term.columns.clone()).to_owned();
        let firsts = (0..factor.count())
            .map(|level| levels.first(factor, level) + term.columns.start - factor.columns.start);
        let cross = select(
            own.sums.cross_inverse,
            &Vec::from_iter(firsts.flat_map(|first| first..first + d)),
            &columns,
        );
        let lambda = block(own.sums.lambda.as_ref()).partial_piv_lu();
        for place in term.entries.clone().map(|entry| hyperparameters.outside().start + entry) {
            let turn =
                lambda.solve(block((nudged(place, NUDGE) - nudged(place, -NUDGE)).as_ref()) / (2.0 * NUDGE));
            let turned = Mat::from_fn(cross.nrows(), cross.ncols(), |i, j| {
                (0..d).map(|a| (turn[(i % d, a)] + turn[(a, i % d)]) * cross[(i - i % d + a, j)]).sum::<f64>()
            });
            slopes.push((place, cross.transpose() * turned));
        }
    }
    slopes
}
