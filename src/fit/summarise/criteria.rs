//! What a saved model keeps of its fit, so that it can be compared with another.

use crate::{
    fit::optimize::Found,
    fitted::{Criteria, Fit},
    inference::posterior::Posterior,
};

/// `None` for a trait.
pub fn of(Found { problem, .. }: &Found, posterior: &Posterior, fit: &Fit) -> Option<Criteria> {
    let (terms, basis) = (problem.outcome.terms(), &problem.basis);
    let [rows, response] = problem.totals.digests.clone()?;
    // A curve's null space is its line, whatever its basis.
    let name = |j: usize| match terms.iter().find(|(_, columns)| columns.contains(&j)).map(|(term, _)| term) {
        Some(term) if term.predictor == 0 && term.smooth.is_some() && term.variables().count() == 1 => {
            term.variables().map(ToString::to_string).collect()
        }
        _ => terms.names[j].clone(),
    };
    let mut fixed = Vec::from_iter(basis.unpenalised.iter().map(|&j| name(basis.origins[j])));
    fixed.sort_unstable();
    let hyperparameters = &problem.hyperparameters;
    Some(Criteria {
        n: fit.n,
        rows,
        response,
        method: fit.method,
        given: problem.outcome.response().family.values().into(),
        integrated: fit.integrated().map(String::from),
        is_plain: !(fit.is_firth || fit.is_robust),
        criterion: fit.reml,
        fixed,
        fixed_log_det: problem.initial.fixed_log_det,
        hyperparameters: (0..hyperparameters.len()).filter(|&j| hyperparameters.is_free(j)).count(),
        loglik: fit.loglik,
        deviance: fit.deviance,
        scale: posterior.scale,
        edf: fit.edf_total,
        reference_df: posterior.reference_dfs().iter().sum::<f64>() + fit.edf_total
            - posterior.edf(0..posterior.beta.len()),
        aic: fit.aic,
        aic_corrected: fit.aic_corrected,
    })
}
