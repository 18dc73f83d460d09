//! The built-in likelihoods. Each is a Rust file and its CUDA twin, and uses only what a user's can.

mod binomial;
mod gamma;
mod gaussian;
mod negbin;
mod poisson;
mod tweedie;

use super::Family;
use crate::{Error, Result};

/// Each built-in family with each of its links, of which the default comes first.
fn built_in() -> Result<Vec<Family>> {
    [Family::new(gaussian::Gaussian)]
        .into_iter()
        .chain(binomial::LINKS.map(Family::new))
        .chain([Family::new(poisson::Poisson)])
        .chain(gamma::LINKS.map(Family::new))
        .chain([Family::new(negbin::NegativeBinomial), Family::new(tweedie::Tweedie)])
        .collect()
}

pub(super) fn named(name: &str, link: Option<&str>) -> Result<Family> {
    let is_same = |known: &str, text: &str| known.eq_ignore_ascii_case(text.trim());
    let name = if name.trim() == "nb" { "negbin" } else { name };
    let families = built_in()?;
    let variants = Vec::from_iter(families.iter().filter(|family| is_same(family.name(), name)));
    if variants.is_empty() {
        let mut names = Vec::from_iter(families.iter().map(Family::name));
        names.dedup();
        let last = names.pop().unwrap_or_default();
        return Err(Error::input(
            name,
            format!("is not a supported family: use {} or {last}", names.join(", ")),
        ));
    }
    let found = variants.iter().find(|family| link.is_none_or(|link| is_same(family.link(), link)));
    found.map(|&family| family.clone()).ok_or_else(|| {
        let links = Vec::from_iter(variants.iter().map(|family| family.link())).join(", ");
        Error::input(
            link.unwrap_or_default(),
            format!("is not a supported link for {name}, which has: {links}"),
        )
    })
}

/// The mean under a log link, and its slope.
fn exponential(eta: &[f64], gradient: &mut [f64]) -> f64 {
    gradient[0] = eta[0].exp();
    gradient[0]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::likelihood::{MIN_WEIGHT, Node, Saturated, Scalar, Support, Variable};

    fn families() -> impl Iterator<Item = Family> {
        let fixed = |family: Family| if family.has_free_parameters() { family.at(&[1.3]) } else { family };
        built_in().unwrap().into_iter().map(fixed)
    }

    fn assert_slope(family: &Family, function: impl Fn(f64) -> f64, want: f64) {
        let got = (function(1e-5) - function(-1e-5)) / 2e-5;
        assert!((got - want).abs() <= 1e-6 * (1.0 + want.abs()), "{family}: {got}, {want}");
    }

    #[test]
    fn each_quantity_is_the_derivative_of_the_one_before() {
        for family in families() {
            for (y, eta) in [(0.3, -9.0), (0.3, -1.2), (1.0, 0.4), (0.8, 2.0), (0.5, 8.0)] {
                let eta = if family.description().eta == Support::Positive { f64::abs(eta) } else { eta };
                let at = |step: f64| family.scalar(y, 1.0, eta + step);
                assert_slope(&family, |step| at(step).deviance, -2.0 * at(0.0).score);
                assert_slope(&family, |step| at(step).score, -at(0.0).observed);
                assert_slope(&family, |step| at(step).observed, at(0.0).slope);
                assert_slope(&family, |step| family.mean(eta + step), family.mean_and_slope(eta).1);
            }
        }
    }

    #[test]
    fn the_derivatives_in_theta_match_differences() {
        let family = |step: f64| named("negbin", None).unwrap().at(&[1.7 * step.exp()]);
        for (y, eta) in [(0.0, -2.0), (3.0, 0.5), (1.0, 6.0), (40.0, 1.0)] {
            let part = |row: Scalar| 0.5 * (row.deviance + 0.3 * row.observed - 0.8 * row.score);
            let (slope, curvature) = family(0.0).parameter_terms(y, 1.0, eta, 0.3, -0.8);
            assert_slope(&family(0.0), |step| part(family(step).scalar(y, 1.0, eta)), slope);
            assert_slope(
                &family(0.0),
                |step| family(step).parameter_terms(y, 1.0, eta, 0.0, 0.0).0,
                curvature,
            );
        }
    }

    #[test]
    fn the_saturated_derivatives_match_differences() {
        let nodes = [(0.3, 1.0), (2.0, 0.5), (9.0, 2.0)].map(|(at, weight)| Node { at, weight });
        let saturated = Saturated { constant: 0.0, nodes: nodes.into() };
        for name in ["gaussian", "gamma", "negbin", "tweedie(1.1)", "tweedie(1.8)"] {
            let family: Family = name.parse().unwrap();
            for value in [0.02, 1.0, 45.0f64] {
                let at = |step: f64| match family.has_known_scale() {
                    true => {
                        family.at(&[value * step.exp()]).saturated_at(&saturated, 1.0, Variable::Parameter(0))
                    }
                    false => family.saturated_at(&saturated, value * step.exp(), Variable::Scale),
                };
                let [below, here, above] = [-1e-4, 0.0, 1e-4].map(at);
                for (got, rise) in
                    [(here.slope, above.value - below.value), (here.curvature, above.slope - below.slope)]
                {
                    let want = rise / 2e-4;
                    assert!((got - want).abs() < 1e-5 * (1.0 + want.abs()), "{name} {value}: {got}, {want}");
                }
            }
        }
    }

    #[test]
    fn a_response_at_its_mean_has_no_deviance_and_fishers_weight() {
        for family in families() {
            let row = family.scalar(family.mean(0.7), 1.0, 0.7);
            assert!(row.deviance.abs() < 1e-14 && row.score.abs() < 1e-14, "{family}");
            assert!((row.observed - row.expected).abs() < 1e-14, "{family}");
        }
    }

    #[test]
    fn a_count_of_0_stays_finite_however_low_its_mean() {
        for family in
            families().filter(|family| matches!(family.support(), Support::Count | Support::NonNegative))
        {
            let row = family.scalar(0.0, 1.0, -1e5);
            assert_eq!(
                [row.deviance, row.score, row.observed, row.slope],
                [0.0, 0.0, MIN_WEIGHT, 0.0],
                "{family}"
            );
        }
    }

    #[test]
    fn the_slope_is_that_of_the_floored_weight() {
        let family: Family = "poisson".parse().unwrap();
        for eta in [-26.0, -23.1, -22.4, -22.2] {
            let [below, at, above] = [-1e-5, 0.0, 1e-5].map(|step| family.scalar(0.0, 1.0, eta + step));
            assert!(((above.observed - below.observed) / 2e-5 / at.slope - 1.0).abs() < 1e-6, "{eta}");
        }
    }

    #[test]
    fn binomial_tails_stay_finite_and_nan_is_kept() {
        for family in families() {
            assert!(family.scalar(1.0, 1.0, f64::NAN).deviance.is_nan(), "{family}");
        }
        for family in families().filter(|family| family.support() == Support::Proportion) {
            for (y, eta) in [(0.0, 600.0), (1.0, 1e4), (0.0, -1e4), (1.0, -1e4)] {
                let row = family.scalar(y, 1.0, eta);
                assert!(
                    [row.deviance, row.score, row.expected, row.slope].iter().all(|term| term.is_finite())
                );
                assert!(row.observed > 0.0);
            }
        }
    }
}
