//! The standard deviations and correlations of the random effects, with errors by the delta method.

use faer::{Col, Mat, MatRef};
use indexmap::IndexMap;

use super::degrees::NUDGE;
use crate::{
    fit::optimize::Found,
    fitted::{Component, RandomEffects},
    inference::posterior::Posterior,
    model::{Integration, Term},
};

/// A variance with fewer degrees of freedom than this is on the boundary, as is a factor with a diagonal entry whose ρ is less.
const BOUNDARY: f64 = 1e-3;

/// Under quadrature the coefficients grow with the standard deviations, so their covariance has to allow for those.
pub fn allow_for_variances(found: &Found, posterior: &mut Posterior, errors: MatRef<f64>) {
    let Some(own) = &posterior.levels else { return };
    let count = own.levels.integrated_entries();
    if count > 0 && found.optimum.is_minimum() {
        let (first, moves) =
            (found.problem.hyperparameters.outside().start, own.sums.moves.subrows(0, count));
        posterior.sandwich = Some(
            posterior.inverse + moves.transpose() * errors.submatrix(first, first, count, count) * moves,
        );
    }
}

/// How the random effects were integrated out, unless there are none or that was exact.
pub fn integration(found: &Found, posterior: &Posterior) -> Option<Integration> {
    let has_effects = found.problem.outcome.terms().recipe.as_ref()?.all().any(Term::is_random);
    let is_integrated = posterior.levels.as_ref().is_some_and(|own| own.quadrature_points().is_some());
    let method = if is_integrated { Integration::Quadrature } else { Integration::Laplace };
    (has_effects && !found.optimum.family.is_linear_model()).then_some(method)
}

/// Each group's, in the order of the formula. `variances` has those of the terms with one effect.
pub fn components(
    found: &Found,
    errors: MatRef<f64>,
    variances: &IndexMap<String, f64>,
) -> IndexMap<String, RandomEffects> {
    let Found { problem, optimum, .. } = found;
    let (terms, hyperparameters) = (problem.outcome.terms(), &problem.hyperparameters);
    let mut random = Vec::from_iter(
        terms
            .recipe
            .iter()
            .flat_map(|recipe| recipe.all())
            .filter(|term| term.random && term.smooth.is_none()),
    );
    let mut groups = IndexMap::<String, RandomEffects>::new();
    if random.is_empty() {
        return groups;
    }
    random.sort_by_key(|term| terms.labels.get_index_of(&term.label));

    let (k, outside) = (hyperparameters.len(), hyperparameters.outside());
    let error = |in_rho: Col<f64>, is_sd: bool| {
        let gradient = Col::from_iter(in_rho.iter().copied().chain([if is_sd { 0.5 } else { 0.0 }]));
        (gradient.transpose() * (errors * &gradient)).sqrt()
    };

    for own in random.chunk_by(|a, b| a.label == b.label) {
        let label = &own[0].label;
        let group = groups.entry(own[0].group()).or_insert_with(|| RandomEffects::new(own[0].cells.len()));
        let of_levels = terms
            .levels
            .iter()
            .flat_map(|levels| levels.terms.iter().map(move |term| (levels, term)))
            .find(|(_, term)| term.label == *label);
        group.is_integrated |= of_levels.is_some_and(|(levels, term)| levels.is_integrated(term));
        let places = Vec::from_iter((0..k).filter(|&j| hyperparameters[j].label == *label));
        let Some((levels, term)) = of_levels.filter(|_| own.len() > 1) else {
            let j = places[0];
            let is_singular = hyperparameters.is_free(j) && optimum.edf[j] < BOUNDARY;
            let se = if is_singular || !hyperparameters.is_free(j) {
                f64::NAN
            } else {
                error(Col::from_fn(k, |l| -0.5 * f64::from(l == j)), true)
            };
            group.is_singular |= is_singular;
            group.add_sd(
                own[0].effect_name(),
                label,
                Component::sd(if is_singular { 0.0 } else { variances[label].sqrt() }, se),
            );
            continue;
        };

        let at = |rho: &[f64]| -> Mat<f64> {
            let root = &levels.whitening * levels.lambda(&hyperparameters.factor_entries(rho));
            let root = root.get(term.columns.clone(), term.columns.clone());
            root * root.transpose() * optimum.scale
        };
        // A standard deviation's logarithm, or Fisher's z of a correlation.
        let transformed = |matrix: &Mat<f64>, a: usize, c: usize| match a == c {
            true => 0.5 * matrix[(a, a)].ln(),
            false => (matrix[(a, c)] / (matrix[(a, a)] * matrix[(c, c)]).sqrt()).clamp(-1.0, 1.0).atanh(),
        };
        let nudged =
            |j: usize, by: f64| at(&Vec::from_iter((0..k).map(|l| optimum.rho[l] + by * f64::from(l == j))));
        let sides = Vec::from_iter(places.iter().map(|&j| [NUDGE, -NUDGE].map(|by| nudged(j, by))));
        let is_zero = |entry: usize| optimum.rho[outside.start + entry].abs() < BOUNDARY;
        let in_row = |a: usize| {
            term.entries
                .clone()
                .filter(move |&entry| levels.entries[entry].elements[0].0 == term.columns.start + a)
        };
        let is_singular = (0..own.len()).filter_map(|a| in_row(a).next_back()).any(is_zero);
        let is_nothing = term.entries.clone().all(is_zero);
        group.is_singular |= is_singular;
        let matrix = at(&optimum.rho);
        for (a, c) in (0..own.len()).flat_map(|a| (a..own.len()).map(move |c| (a, c))) {
            let mut gradient = Col::zeros(k);
            for (&j, [up, down]) in places.iter().zip(&sides) {
                gradient[j] = (transformed(up, a, c) - transformed(down, a, c)) / (2.0 * NUDGE);
            }
            let value = transformed(&matrix, a, c);
            if a == c {
                let sd = if is_nothing {
                    Component::sd(0.0, f64::NAN)
                } else {
                    Component::sd(value.exp(), error(gradient, true))
                };
                group.add_sd(own[a].effect_name(), label, sd);
            } else {
                let se = if is_singular { f64::NAN } else { error(gradient, false) };
                let correlation =
                    Component::correlation(if is_nothing { f64::NAN } else { value.tanh() }, se);
                group
                    .correlation
                    .insert(format!("{},{}", own[a].effect_name(), own[c].effect_name()), correlation);
            }
        }
    }
    groups
}
