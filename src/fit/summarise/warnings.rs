//! What a user should know before trusting a fit. Each warning names its term.

use indexmap::IndexSet;

use crate::{
    Concern, Message, Setting, Warning,
    fit::{
        optimize::Found,
        problem::{MAX_LATENT_SD, Problem},
    },
    fitted::Fit,
    inference::{BasisTest, posterior::Posterior},
    likelihood::Dispersion,
    message::message,
    model::Terms,
    ops::reml::{MAX_ROUNDING, Runaway},
    stats::tail,
};

/// Counts are overdispersed if their estimated scale is above `OVERDISPERSED`, and Pearson's p-value is below `CLEAR`.
const OVERDISPERSED: f64 = 1.5;
const CLEAR: f64 = 1e-3;

/// A penalty that is no more than 100 times the floor on the weights is held up by that floor.
const FLOORED: f64 = 0.01;

/// With less curvature than this, the criterion gives a parameter a standard error of over 30 of its units.
const LEVEL: f64 = 1e-3;

/// The last two rules of quadrature may differ by this many standard errors. The finer errs by far less.
const ROUGH: f64 = 1.0;

/// A smooth that uses this much of its basis may want more.
const NEARLY_FULL: f64 = 0.9;

pub fn all(found: &Found, posterior: &Posterior, fit: &Fit, missed: &[BasisTest]) -> Vec<Warning> {
    let problem = &*found.problem;
    let mut warnings = problem.outcome.response().warnings.clone();
    warnings.extend(collinear(problem).chain(idle_variances(found, fit)).chain(runaway(found, fit)));
    let endless = problem.endless_effect(&found.optimum.rho);
    warnings.extend(endless.map(endless_effect));
    // After any of these three, the rest would only be symptoms.
    if found.has_run_away() || endless.is_some() {
        return warnings;
    }
    warnings.extend(separation(posterior));
    if problem.initial.is_wholly_separated() && !found.is_firth {
        return warnings;
    }
    warnings.extend(
        separated_curves(found)
            .chain(overdispersion(posterior, fit).filter(|_| !fit.is_robust))
            .chain(small_bases(problem.outcome.terms(), fit, missed)),
    );
    let response = problem.outcome.response();
    if response.family.has_free_parameters()
        && let Some(meaning) = fit.family.likelihood().limit(fit.family.values(), response.mean)
    {
        warnings.push(Warning::new(
            Concern::ParameterAtLimit,
            fit.family.parameters().map(|(name, _)| name),
            meaning,
        ));
    }
    warnings.extend(idle_parameters(found).chain(rough_quadrature(posterior)));
    if fit.deviance <= 1e-20 * fit.null_deviance && !fit.family.has_known_scale() {
        let text = "the response is fitted exactly, so the scale and all that rests on it are rounding error";
        warnings.push(Warning::general(Concern::ExactFit, text));
    }
    warnings.extend(not_converged(found));
    warnings
}

/// If a trait has only one sex, or its cases have, says that in place of what follows from it.
pub fn name_only_levels(Posterior { mode, .. }: &Posterior, warnings: &mut Vec<Warning>) {
    let terms = mode.outcome.terms();
    let mut replace =
        |concerns: &[Concern], is_wanted: fn(f64) -> bool, text: &dyn Fn(&str, &str) -> String| {
            if !warnings.iter().any(|warning| concerns.contains(&warning.concern)) {
                return;
            }
            for (column, level) in mode.outcome.only_levels(is_wanted) {
                let own = terms
                    .iter()
                    .filter(|(term, _)| term.variables().any(|variable| variable.column() == Some(column)));
                let names = IndexSet::<_>::from_iter(own.flat_map(|(_, columns)| &terms.names[columns]));
                let count = warnings.len();
                warnings.retain(|warning| {
                    let chief = warning.subjects.iter().find(|name| !name.starts_with("(Intercept)"));
                    !(concerns.contains(&warning.concern) && chief.is_some_and(|name| names.contains(name)))
                });
                if warnings.len() < count {
                    warnings.insert(0, Warning::new(Concern::OneLevel, [column], text(column, level)));
                }
            }
        };
    replace(&[Concern::Collinear, Concern::Unidentified], |_| true, &|column, level| {
        format!(
            "the trait is only of those whose `{column}` is {level}, so whatever compares them with others is NA"
        )
    });
    if mode.outcome.response().is_binary {
        replace(&[Concern::Separation], |y| y > 0.0, &|column, level| {
            format!(
                "all cases are among those whose `{column}` is {level}, so the effect of `{column}` has no finite estimate"
            )
        });
    }
}

fn is_penalised(terms: &Terms, column: usize) -> bool {
    terms.penalties.iter().any(|penalty| penalty.columns.contains(&column))
}

fn collinear(problem: &Problem) -> impl Iterator<Item = Warning> {
    let terms = problem.outcome.terms();
    problem.initial.aliased.iter().map(|(&column, partners)| {
        let name = &*terms.names[column];
        let partners = partners.iter().filter(|&&j| !terms.is_intercept(j)).map(|&j| &*terms.names[j]);
        let partners = IndexSet::<_>::from_iter(partners.filter(|&partner| partner != name));
        let others = Vec::from_iter(partners.iter().copied().take(8)).join("`, `");
        let is_penalised = is_penalised(terms, column);
        let what = if is_penalised { "an unpenalised part of " } else { "" };
        let advice = match is_penalised {
            _ if others.is_empty() => String::new(),
            true => format!("; its overlap with `{others}` makes the estimates and tests of each arbitrary"),
            false => format!("; that changes what the estimates of `{others}` mean"),
        };
        let among =
            if problem.outcome.response().family.has_risk_sets() { " or with the strata" } else { "" };
        let text =
            format!("{what}`{name}` is collinear with earlier terms{among}, and is fixed at 0{advice}");
        Warning::new(Concern::Collinear, [name].into_iter().chain(partners), text)
    })
}

fn idle_variances<'a>(
    Found { problem, optimum, .. }: &'a Found,
    fit: &'a Fit,
) -> impl Iterator<Item = Warning> + 'a {
    problem.hyperparameters.lambdas().filter_map(|j| {
        let label = &problem.hyperparameters[j].label;
        let is_idle = fit.variances.contains_key(label)
            && fit.smooths.iter().any(|smooth| smooth.label == *label && smooth.edf < 1e-7)
            && optimum.rho[j] < problem.hyperparameters[j].bounds.high - 15.0;
        let text = || format!("other terms explain all that `{label}` could, so its variance means nothing");
        is_idle.then(|| Warning::new(Concern::Collinear, [label], text()))
    })
}

/// The parameters of a log density that the criterion has ceased to depend on.
fn idle_parameters(Found { problem, optimum, .. }: &Found) -> impl Iterator<Item = Warning> {
    let is_idle =
        |&j: &usize| !optimum.family.is_scalar() && optimum.converged && optimum.hessian[(j, j)] < LEVEL;
    problem.hyperparameters.parameters().filter(is_idle).map(|j| {
        let label = &problem.hyperparameters[j].label;
        let text = format!(
            "`{label}` is on its way to a limit, or the data say nothing of it, so its value means little"
        );
        Warning::new(Concern::ParameterAtLimit, [label], text)
    })
}

fn rough_quadrature(posterior: &Posterior) -> Option<Warning> {
    let levels = posterior.levels.as_ref().filter(|levels| levels.quadrature_error() > ROUGH)?;
    let label = &levels.levels.terms[0].label;
    let text = format!(
        "the effects of `{label}` are so large that the most points of quadrature cannot follow them, so the estimates may be off by \
         a part of their standard errors"
    );
    Some(Warning::new(Concern::NotConverged, [label], text))
}

fn endless_effect(label: &str) -> Warning {
    let text = format!(
        "the response is all but separated by `{label}`, whose standard deviation passes {MAX_LATENT_SD}: it hardly ever changes \
         within a group, or changes once and always the same way. Fit one row for each group, or the time to the change"
    );
    Warning::new(Concern::Separation, [label], text)
}

fn runaway(found: &Found, fit: &Fit) -> Option<Warning> {
    let cause = match found.runaway {
        Runaway::None => return None,
        Runaway::Separation => "separate all cases from all controls".into(),
        Runaway::FewEvents => {
            format!("single out each of only {} events", found.problem.outcome.response().events)
        }
    };
    let outcome = if fit.converged {
        "this fit is a local minimum, and may be too smooth"
    } else {
        "no minimum was found, so lower k, drop a term or fix sp"
    };
    let text = format!("the smooths can {cause}, so REML falls without limit as sp nears 0: {outcome}");
    Some(Warning::new(Concern::Separation, fit.smooths.iter().map(|smooth| &smooth.label), text))
}

fn separation(Posterior { mode, .. }: &Posterior) -> Option<Warning> {
    let terms = mode.outcome.terms();
    let separation = mode.separation?;
    let names = IndexSet::<_>::from_iter(separation.coefficients.iter().map(|&j| terms.names[j].as_str()));
    let list = Vec::from_iter(names.iter().copied()).join("`, `");
    let moves_intercept = terms.is_intercept(separation.coefficients[0]);
    let advice = match moves_intercept && names.len() > 1 && !terms.parametric.is_empty() {
        true => message!["; if that is a factor's first level, choose another with ", Setting::Reference],
        false => Message::default(),
    };
    let text = match separation.is_complete {
        true => {
            format!("every row of the response is separated by `{list}`: no finite estimate exists").into()
        }
        false => message![
            format!(
                "the response is separated by `{list}`, as by a level with no cases: no finite estimate exists"
            ),
            advice
        ],
    };
    Some(Warning::new(Concern::Separation, names, text))
}

fn separated_curves(Found { problem, optimum, .. }: &Found) -> impl Iterator<Item = Warning> {
    let is_floored = |&j: &usize| optimum.floor_shares[j] > FLOORED && problem.hyperparameters.is_free(j);
    problem.hyperparameters.lambdas().filter(is_floored).map(|j| {
        let label = &problem.hyperparameters[j].label;
        let text = format!(
            "the response is separated by the curve of `{label}`, which singles out its few events: its sp and its \
            estimates mean nothing"
        );
        Warning::new(Concern::Separation, [label], text)
    })
}

fn overdispersion(posterior: &Posterior, fit: &Fit) -> Option<Warning> {
    let Dispersion::Checked { alternative } = fit.family.description().dispersion else { return None };
    let is_clear = posterior.mode.outcome.response().has_counts()
        && posterior.dispersion > OVERDISPERSED
        && tail(posterior.pearson, fit.residual_df(), None) < CLEAR;
    let finding = format!(
        "the counts are overdispersed: they vary {:.1} times as much as the family allows, so standard errors and \
        p-values are too small; try ",
        posterior.dispersion
    );
    let remedy: Message = alternative
        .map_or("a random effect with a level for each row".into(), |name| Setting::Family.to(name).into());
    is_clear.then(|| Warning::general(Concern::Overdispersion, message![finding, remedy]))
}

fn small_bases<'a>(
    terms: &'a Terms,
    fit: &'a Fit,
    missed: &'a [BasisTest],
) -> impl Iterator<Item = Warning> + 'a {
    let curves = terms
        .smooths
        .iter()
        .filter(|span| span.precision.is_none() && is_penalised(terms, span.columns.start));
    curves.filter_map(|span| {
        let label = &span.label;
        let size = span.columns.len();
        let edf = fit.smooths.iter().find(|smooth| smooth.label == *label)?.edf;
        let text = || format!("`{label}` uses {edf:.1} of its {size} degrees of freedom, so its basis may be too small: try a larger k");
        let is_full = edf > NEARLY_FULL * size as f64;
        is_full.then(|| Warning::new(Concern::SmallBasis, [label], text())).or_else(|| Some(missed.iter().find(|test| test.label == *label)?.warning()))
    })
}

fn not_converged(Found { problem, optimum, .. }: &Found) -> Option<Warning> {
    if !optimum.point.converged {
        Some(Warning::general(Concern::NotConverged, "the coefficients did not converge"))
    } else if optimum.point.rounding > MAX_ROUNDING {
        let below = |j: &usize| problem.hyperparameters[*j].balance - optimum.rho[*j];
        let smallest = problem.hyperparameters.lambdas().max_by(|a, b| below(a).total_cmp(&below(b)))?;
        let label = &problem.hyperparameters[smallest].label;
        let text = format!(
            "the sp of `{label}` is too near 0 to be found in double precision, since the residuals are under about a \
            millionth of its effects: make it a fixed term"
        );
        Some(Warning::new(Concern::NotConverged, [label], text))
    } else {
        let text = || format!("the smoothing parameters did not converge in {} steps", optimum.iterations);
        (!optimum.converged).then(|| Warning::general(Concern::NotConverged, text()))
    }
}
