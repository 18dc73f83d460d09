//! How the coefficients' covariance moves with the variance components, which gives their tests' degrees of freedom.

use faer::{Col, Mat, MatRef, linalg::solvers::Solve};

use crate::{
    fit::optimize::Found,
    inference::{
        levels::LevelPosterior,
        posterior::Posterior,
        satterthwaite::{HyperparameterErrors, Satterthwaite},
    },
    linalg::products::select,
};

/// The step of the differences in ρ.
pub const NUDGE: f64 = 1e-5;

pub fn errors(found: &Found, posterior: &Posterior) -> HyperparameterErrors {
    let Found { problem, optimum, .. } = found;
    let outside = problem.hyperparameters.outside();
    let df = (problem.outcome.response().count as f64 - problem.integrated_out()).max(1.0);
    let per_deviance = if optimum.family.has_known_scale() { 0.0 } else { df.recip() };
    // The scale follows ρ as the penalised deviance does.
    let size = |j: usize| match &posterior.levels {
        Some(own) if outside.contains(&j) => own.sums.sizes[j - outside.start] / optimum.scale,
        _ if j < outside.end => optimum.edf[j],
        _ => 0.0,
    };
    HyperparameterErrors {
        covariance: found.hyperparameter_covariance(),
        scale_slopes: Col::from_fn(problem.hyperparameters.len(), |j| per_deviance * size(j)),
        scale_variance: 2.0 * per_deviance,
    }
}

/// `None` unless the fit has random effects, an estimated scale, and errors that are the model's own.
pub fn satterthwaite(found: &Found, posterior: &Posterior) -> Option<Satterthwaite> {
    let (terms, basis) = (found.problem.outcome.terms(), &found.problem.basis);
    let hyperparameters = &found.problem.hyperparameters;
    if posterior.residual_df.is_none() || posterior.sandwich.is_some() || !found.optimum.is_minimum() {
        return None;
    }
    let columns = Vec::from_iter(terms.parametric.iter().flat_map(|&j| basis.working(&(j..j + 1))));
    // With C the effects' covariance with the coefficients, the slope in the logarithm of their precision is −λCᵀC.
    let of_precision = |cross: Mat<f64>, precision: f64| cross.transpose() * &cross * -precision;
    let in_design = terms.smooths.iter().filter(|span| span.precision.is_some()).filter_map(|span| {
        let is_own = |&j: &usize| terms.penalties[j].columns.contains(&span.columns.start);
        let (place, own) = (hyperparameters.smoothing().find(is_own)?, basis.working(&span.columns));
        let cross = select(posterior.inverse, &Vec::from_iter(own.clone()), &columns);
        Some((place, of_precision(cross, posterior.penalty[(own.start, own.start)])))
    });
    let mut slopes = Vec::from_iter(in_design);
    match &posterior.levels {
        Some(own) => slopes.extend(of_levels(found, own, &columns)),
        None => slopes.extend(hyperparameters.outside().zip(&posterior.effects).map(|(place, effect)| {
            let all = Vec::from_iter(0..effect.cross_inverse.nrows());
            (place, of_precision(select(effect.cross_inverse, &all, &columns), effect.precision))
        })),
    }
    // One on the boundary has neither a slope nor an error.
    slopes.retain(|(place, slope)| hyperparameters.is_free(*place) && slope.is_all_finite());
    (!slopes.is_empty()).then(|| Satterthwaite { columns, slopes, errors: errors(found, posterior) })
}

/// With c a level's standard effects' covariance with the coefficients, each level adds cᵀ(Λ⁻¹Λ′ + its transpose)c.
fn of_levels(found: &Found, own: &LevelPosterior, columns: &[usize]) -> Vec<(usize, Mat<f64>)> {
    let (levels, hyperparameters) = (own.levels, &found.problem.hyperparameters);
    let nudged = |place: usize, by: f64| {
        let mut rho = found.optimum.rho.clone();
        rho[place] += by;
        levels.lambda(&hyperparameters.factor_entries(&rho))
    };
    let mut slopes = Vec::new();
    for term in &levels.terms {
        let (factor, d) = (&levels.factors[term.factor], term.columns.len());
        let block = |matrix: MatRef<f64>| matrix.get(term.columns.clone(), term.columns.clone()).to_owned();
        let firsts = (0..factor.count())
            .map(|level| levels.first(factor, level) + term.columns.start - factor.columns.start);
        let cross = select(
            own.sums.cross_inverse,
            &Vec::from_iter(firsts.flat_map(|first| first..first + d)),
            columns,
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
