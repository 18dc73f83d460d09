//! What a saved model keeps of its fit, so that it can be compared with another.

use crate::{
    Result,
    fit::optimize::Found,
    fitted::{Criteria, Fit},
    inference::posterior::Posterior,
    model::Response,
    util::parallel::{self, GRAIN},
};

/// `None` for a trait. Every rank must call it.
pub fn of(Found { problem, .. }: &Found, posterior: &Posterior, fit: &Fit) -> Result<Option<Criteria>> {
    let (terms, basis) = (problem.outcome.terms(), &problem.basis);
    if problem.outcome.cohort().is_some() || terms.recipe.is_none() {
        return Ok(None);
    }
    // A curve's null space is its line, whatever its basis.
    let name = |j: usize| match terms.iter().find(|(_, columns)| columns.contains(&j)).map(|(term, _)| term) {
        Some(term) if term.predictor == 0 && term.smooth.is_some() && term.variables().count() == 1 => {
            term.variables().map(ToString::to_string).collect()
        }
        _ => terms.names[j].clone(),
    };
    let mut fixed = Vec::from_iter(basis.unpenalised().into_iter().map(|j| name(basis.origins[j])));
    fixed.sort_unstable();
    let hyperparameters = &problem.hyperparameters;
    let [rows, response] = digests(problem.outcome.response())?;
    Ok(Some(Criteria {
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
    }))
}

/// Of the rows' numbers, and of those with their data. They are sums, so neither an order nor a split among ranks changes them.
fn digests(response: &Response) -> Result<[String; 2]> {
    // SplitMix64's finaliser. A saved digest must outlast any release of a hashing crate.
    let mix = |state: u64, word: u64| {
        let x = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    };
    let of_row = |row: usize| {
        let number = mix(0, response.number(row) as u64);
        let span = response.risk_sets.iter().map(|risk_sets| risk_sets.spans[row].len() as u64);
        // Rescaled weights differ in their last bits with the order of their sums.
        let data = [response.y[row].to_bits(), (response.prior(row) as f32).to_bits().into()];
        [number, data.into_iter().chain(span).fold(number, mix)]
    };
    let add = |a: [u64; 2], b: [u64; 2]| [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])];
    let own = parallel::reduce(0..response.y.len(), GRAIN, &|rows| rows.map(of_row).fold([0; 2], add), &add);
    Ok(response.ranks().reduce("the rows' digests", own, add)?.map(|digest| format!("{digest:016x}")))
}
