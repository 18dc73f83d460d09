//! What a user should know before trusting a fit. Each warning names its term.

use indexmap::IndexSet;

use super::{
    Fit,
    likelihood::Runaway,
    optimize::{Found, MAX_ROUNDING},
    posterior::Posterior,
    separation::Separation,
    tails::tail,
};
use crate::{model::Subject, ops::Distribution};

/// Counts are overdispersed if their estimated scale is above the first, and Pearson's test has a p-value below the second.
const OVERDISPERSED: f64 = 1.5;
const CLEAR: f64 = 1e-3;

/// A penalty that is no more than 100 times the floor on the weights is held up by that floor.
const FLOORED: f64 = 0.01;

/// A smooth that uses this much of its basis may want more.
const NEARLY_FULL: f64 = 0.9;

pub(super) fn all(subject: &Subject, found: &Found, posterior: &Posterior, fit: &Fit) -> Vec<String> {
    let Found { start, optimum, .. } = found;
    let (parts, response) = (&subject.model.0, subject.response());
    let mut warnings = response.warnings.clone();
    let is_penalised =
        |column: usize| parts.penalties.iter().any(|penalty| penalty.columns.contains(&column));
    let is_intercept = |column: usize| parts.has_intercept && column == 0;
    for (&column, partners) in &start.aliased {
        let others = partners
            .iter()
            .filter(|&&j| !is_intercept(j))
            .map(|&j| &*parts.names[j])
            .filter(|&name| name != parts.names[column]);
        let others = Vec::from_iter(others.collect::<IndexSet<_>>().into_iter().take(8)).join("`, `");
        let (what, advice) = match is_penalised(column) {
            true if !others.is_empty() => (
                "an unpenalised part of ",
                format!("; its overlap with `{others}` makes the estimates and tests of each arbitrary"),
            ),
            true => ("an unpenalised part of ", String::new()),
            false if !others.is_empty() => {
                ("", format!("; that changes what the estimates of `{others}` mean"))
            }
            false => ("", String::new()),
        };
        warnings.push(format!(
            "{what}`{}` is collinear with earlier terms, and is fixed at 0{advice}",
            parts.names[column]
        ));
    }
    for (j, label) in start.labels.iter().enumerate().filter(|(_, label)| fit.variances.contains_key(*label))
    {
        let is_idle = fit.smooths.iter().any(|own| own.label == *label && own.edf < 1e-7);
        if is_idle && optimum.rho[j] < start.bounds[j][1] - 15.0 {
            warnings
                .push(format!("other terms explain all that `{label}` could, so its variance means nothing"));
        }
    }
    if let Some(runaway) = found.runaway {
        let cause = match runaway {
            Runaway::Separation => "separate all cases from all controls".into(),
            Runaway::FewEvents => format!("single out each of only {} events", response.events),
        };
        let outcome = if fit.converged {
            "this fit is a local minimum, and may be too smooth"
        } else {
            "no minimum was found, so lower k, drop a term or fix sp"
        };
        warnings
            .push(format!("the smooths can {cause}, so REML falls without limit as sp nears 0: {outcome}"));
        // The rest would only be its symptoms.
        if !fit.converged {
            return warnings;
        }
    }
    if let Some(Separation { coefficients, .. }) = start.separation() {
        let names =
            Vec::from_iter(coefficients.iter().map(|&j| parts.names[j].as_str()).collect::<IndexSet<_>>());
        let advice = if is_intercept(coefficients[0]) && names.len() > 1 && parts.parametric > 0 {
            "; if that is a factor's first level, choose another with --reference"
        } else {
            ""
        };
        let names = names.join("`, `");
        if start.is_wholly_separated() {
            warnings.push(format!(
                "every row of the response is separated by `{names}`: no finite estimate exists"
            ));
            return warnings;
        }
        warnings.push(format!(
            "the response is separated by `{names}`, as by a level with no cases: no finite estimate exists{advice}"
        ));
    }
    let floors = start.labels.iter().zip(&optimum.point.state.floor_shares).enumerate();
    for (_, (label, _)) in floors.filter(|&(j, (_, &share))| share > FLOORED && start.is_free(j)) {
        warnings.push(format!(
            "the response is separated by the curve of `{label}`, which singles out its few events: its sp and its \
            estimates mean nothing"
        ));
    }
    if response.has_counts()
        && posterior.dispersion > OVERDISPERSED
        && tail(posterior.pearson, fit.residual_df(), None) < CLEAR
    {
        let remedy = match fit.family.distribution() {
            Distribution::Poisson => "try --family negbin",
            _ => "try a random effect with a level for each row",
        };
        warnings.push(format!(
            "the counts are overdispersed: they vary {:.1} times as much as the family allows, so standard errors and \
            p-values are too small; {remedy}",
            posterior.dispersion
        ));
    }
    for span in
        parts.smooths.iter().filter(|span| span.precision.is_none() && is_penalised(span.columns.start))
    {
        let (label, most) = (&span.label, span.columns.len());
        if let Some(smooth) =
            fit.smooths.iter().find(|own| own.label == *label && own.edf > NEARLY_FULL * most as f64)
        {
            let edf = smooth.edf;
            warnings.push(format!("`{label}` uses {edf:.1} of its {most} degrees of freedom, so its basis may be too small: try a larger k"));
        }
    }
    if let Some(theta) = fit.family.shape().filter(|_| response.family.lacks_shape())
        && theta > 1e3 * response.mean
    {
        warnings
            .push("theta is on its way to infinity: the counts vary no more than Poisson counts do".into());
    }
    if fit.deviance <= 1e-20 * fit.null_deviance && !fit.family.has_known_scale() {
        warnings.push(
            "the response is fitted exactly, so the scale and all that rests on it are rounding error".into(),
        );
    }
    if !optimum.point.state.converged {
        warnings.push("the coefficients did not converge".into());
    } else if optimum.point.rounding > MAX_ROUNDING {
        let below = |j: &usize| start.balance(*j) - optimum.rho[*j];
        let least = (0..start.labels.len()).max_by(|a, b| below(a).total_cmp(&below(b))).unwrap_or(0);
        warnings.push(format!(
            "the sp of `{}` is too near 0 to be found in double precision, since the residuals are under about a \
            millionth of its effects: make it a fixed term",
            start.labels[least]
        ));
    } else if !optimum.converged {
        warnings.push(format!("the smoothing parameters did not converge in {} steps", optimum.iterations));
    }
    warnings
}
