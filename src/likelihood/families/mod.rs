//! The built-in likelihoods, which use only what a user's can. Each is a Rust file and its CUDA twin, or a likelihood file.

mod binomial;
mod categories;
mod cox;
mod gamma;
mod gaussian;
mod negbin;
mod poisson;
mod quasi;
mod tweedie;
mod warped;

use quasi::Quasi;

use super::{Family, written::with_values};
use crate::{Error, Result};

const FILES: [(&str, &str); 7] = [
    ("gaulss", include_str!("../../../families/gaulss.toml")),
    ("gammals", include_str!("../../../families/gammals.toml")),
    ("ziplss", include_str!("../../../families/ziplss.toml")),
    ("betar", include_str!("../../../families/betar.toml")),
    ("scat", include_str!("../../../families/scat.toml")),
    ("tw", include_str!("../../../families/tw.toml")),
    ("marginal-slope", include_str!("../../../families/marginal-slope.toml")),
];

const WITH_LEVELS: [&str; 2] = ["multinom", "ocat"];

/// Each family that has a deviance, with each of its links, of which the default comes first.
fn built_in() -> impl Iterator<Item = Family> {
    fn each<L: super::Likelihood>(links: impl IntoIterator<Item = L>) -> impl Iterator<Item = Family> {
        links.into_iter().map(|link| Family::new(link).expect("the built-in families are sound"))
    }
    each(gaussian::LINKS)
        .chain(each(binomial::LINKS))
        .chain(each(poisson::LINKS))
        .chain(each(gamma::LINKS))
        .chain(each([negbin::NegativeBinomial]))
        .chain(each([tweedie::Tweedie]))
        .chain(each(binomial::LINKS.map(Quasi)))
        .chain(each(poisson::LINKS.map(Quasi)))
}

pub(super) fn of_levels(name: &str, levels: &[&str]) -> Result<Family> {
    let mut sorted = levels.to_vec();
    sorted.sort_unstable();
    if let Some(twice) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Error::input(twice[0], "is given twice as a level"));
    }
    Family::from_toml(&categories::file(name, levels)?)
}

pub(super) fn named(name: &str, arguments: &[&str]) -> Result<Family> {
    let is_same = |known: &str, text: &str| known.eq_ignore_ascii_case(text);
    let name = if name == "nb" { "negbin" } else { name };
    let (links, values) = with_values(arguments);
    if is_same("cox", name) {
        return Family::new(cox::Cox::new(arguments)?);
    } else if let Some(known) = WITH_LEVELS.into_iter().find(|known| is_same(known, name)) {
        let mut family = of_levels(known, if arguments.is_empty() { &["0", "1"] } else { arguments })?;
        family.lacks_levels = arguments.is_empty();
        return Ok(family);
    } else if let Some((known, text)) = FILES.into_iter().find(|(known, _)| is_same(known, name)) {
        return match links {
            [] => Family::from_toml(text)?.with_any(&values),
            _ if known == "marginal-slope" => Family::new(warped::Warped::new(arguments)?),
            [link, ..] => Err(Error::input(
                *link,
                format!("is not a supported link for {name}, which has no choice of one"),
            )),
        };
    }
    let variants = || built_in().filter(|family| is_same(family.name(), name));
    if let Some(family) =
        variants().find(|family| links.is_empty() || is_same(family.link(), &links.join(", ")))
    {
        return family.with_any(&values);
    } else if variants().next().is_some() {
        let known = Vec::from_iter(variants().map(|family| family.link().to_owned())).join(", ");
        return Err(Error::input(
            links.join(", "),
            format!("is not a supported link for {name}, which has: {known}"),
        ));
    }
    let mut names = Vec::from_iter(built_in().map(|family| family.name().to_owned()));
    names.dedup();
    names.extend(WITH_LEVELS.into_iter().chain(FILES.map(|file| file.0)).chain(["cox"]).map(String::from));
    let last = names.pop().unwrap_or_default();
    Err(Error::input(name, format!("is not a supported family: use {} or {last}", names.join(", "))))
}

/// The mean under a log link, and its slope.
fn exponential(eta: &[f64], gradient: &mut [f64]) -> f64 {
    gradient[0] = eta[0].exp();
    gradient[0]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::likelihood::{MIN_WEIGHT, Node, ParameterDerivatives, Row, Saturated, Support, Variable};

    fn families() -> impl Iterator<Item = Family> {
        let fixed = |family: Family| if family.has_free_parameters() { family.at(&[1.3]) } else { family };
        built_in().map(fixed)
    }

    fn allowed(family: &Family, eta: f64) -> f64 {
        if family.description().eta.range().contains(&eta) { eta } else { -eta }
    }

    fn assert_slope(family: &Family, function: impl Fn(f64) -> f64, want: f64) {
        let got = (function(1e-5) - function(-1e-5)) / 2e-5;
        assert!((got - want).abs() <= 1e-6 * (1.0 + want.abs()), "{family}: {got}, {want}");
    }

    #[test]
    fn each_quantity_is_the_derivative_of_the_one_before() {
        for family in families() {
            for (y, eta) in [(0.3, -9.0), (0.3, -1.2), (1.0, 0.4), (0.8, 2.0), (0.5, 8.0)] {
                let eta = allowed(&family, eta);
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
        let family = |step: f64| named("negbin", &[]).unwrap().at(&[1.7 * step.exp()]);
        for (y, eta) in [(0.0, -2.0), (3.0, 0.5), (1.0, 6.0), (40.0, 1.0)] {
            let in_theta = |step: f64| {
                let family = family(step);
                let row = Row { y: &[y], prior: 1.0, eta: &[eta], parameters: family.values() };
                let mut values = [0.0; 4];
                family
                    .likelihood()
                    .parameter_derivatives(row, &mut ParameterDerivatives::within(&mut values, 1, 1, 1));
                values
            };
            let [deviance, curvature, score, observed] = in_theta(0.0);
            let at = |step: f64| family(step).scalar(y, 1.0, eta);
            assert_slope(&family(0.0), |step| at(step).deviance, deviance);
            assert_slope(&family(0.0), |step| at(step).score, score);
            assert_slope(&family(0.0), |step| at(step).observed, observed);
            assert_slope(&family(0.0), |step| in_theta(step)[0], curvature);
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
            let eta = allowed(&family, 0.7);
            let row = family.scalar(family.mean(eta), 1.0, eta);
            assert!(row.deviance.abs() < 1e-14 && row.score.abs() < 1e-14, "{family}");
            assert!((row.observed - row.expected).abs() < 1e-14, "{family}");
        }
    }

    #[test]
    fn a_count_of_0_stays_finite_however_low_its_mean() {
        for family in families().filter(|family| {
            matches!(family.support(), Support::Count | Support::NonNegative) && family.link() == "log"
        }) {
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
        for family in
            families().filter(|family| family.support() == Support::Proportion && family.link() != "log")
        {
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
