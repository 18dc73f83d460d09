//! A fit as the object that `fitgraph fit --json` prints.

use fitgraph::fit::{self, Fit};
use serde_json::{Map, Value, json};

use super::{fit::LoadTimes, ranks::Accounts, wording};

pub fn to_json(fit: &Fit, ranks: &Accounts, LoadTimes { read, design }: LoadTimes) -> Value {
    let (start, upload) = (fit.execution.starting, fit.execution.uploading);
    let mut all = summary(fit);
    all["warnings"] = wording::warnings(&fit.warnings).into();
    all["execution"] = json!(fit.execution);
    all["ranks"] = json!(ranks);
    all["seconds"] = json!({
        "read": read.as_secs_f64(),
        "design": design.as_secs_f64(),
        "start": start.as_secs_f64(),
        "upload": upload.as_secs_f64(),
        "fit": fit.elapsed.saturating_sub(start + upload).as_secs_f64(),
    });
    all
}

/// The model and its estimates.
pub fn summary(fit: &Fit) -> Value {
    let by_smooth = |number: fn(&fit::Smooth) -> f64| -> Map<_, _> {
        fit.smooths.iter().map(|smooth| (smooth.label.clone(), number(smooth).into())).collect()
    };
    let survival = fit.survival.as_ref();
    let ratios = if fit.shows_ratios { fit.ratios() } else { Vec::new() };
    let parametric = fit.parametric.iter().map(|term| {
        let [low, high] = term.interval(fit.level);
        let mut own = json!({ "estimate": term.estimate, "se": term.se, "low": low, "high": high, "p": term.p, "test": term.test });
        if let Some(df) = term.df {
            own["df"] = df.into();
        }
        if let Some(ratio) = ratios.iter().find(|ratio| ratio.name == term.name) {
            own[ratio.kind] = json!({ "estimate": ratio.estimate, "low": ratio.low, "high": ratio.high });
        }
        (term.name.clone(), own)
    });
    let of_whole = |own: &fit::TermTest| {
        (own.label.clone(), json!({ "statistic": own.statistic, "df": own.df, "p": own.p, "test": own.test }))
    };
    let of_test = |test: &fit::ProportionalHazards| {
        (test.label.clone(), json!({ "statistic": test.statistic, "df": test.df, "p": test.p }))
    };
    let of_group = |own: &fit::RandomEffects| {
        let [(sd, sd_interval), (correlation, correlation_interval)]: [(Map<_, _>, Map<_, _>); 2] =
            [&own.sd, &own.correlation].map(|all| {
                all.iter()
                    .map(|(name, one)| {
                        ((name.clone(), one.estimate.into()), (name.clone(), json!(one.interval(fit.level))))
                    })
                    .unzip()
            });
        json!({
            "levels": own.levels, "singular": own.is_singular, "sd": sd, "sd_interval": sd_interval,
            "correlation": correlation, "correlation_interval": correlation_interval
        })
    };
    let description = fit.family.description();
    let model = json!({
        "converged": fit.converged,
        "iterations": fit.iterations,
        "family": fit.family.name(),
        "link": fit.family.link(),
        "predictors": description.links[..description.formulas()],
        "levels": description.levels,
        "parameters": fit.parameters,
        "theta": fit.parameters.get("theta"),
        "power": fit.parameters.get("power"),
        "n": fit.n,
        "cases": fit.outcomes.map(|[_, cases]| cases),
        "controls": fit.outcomes.map(|[controls, _]| controls),
        "events": survival.map(|survival| survival.events),
        "concordance": survival.map(|survival| survival.concordance),
        "proportional_hazards": survival.map(|survival| Map::from_iter(survival.proportional_hazards.iter().map(of_test))),
        "clusters": fit.clusters,
        "integration": fit.integration,
        "quadrature_points": fit.quadrature_points,
        "random": Map::from_iter(fit.random.iter().map(|(group, own)| (group.clone(), of_group(own)))),
        "sampling_weights": fit.has_sampling_weights,
        "dropped": fit.dropped,
    });
    let options = json!({
        "method": fit.method,
        "robust": fit.is_robust,
        "firth": fit.is_firth,
        "unconditional": fit.is_unconditional,
        "level": fit.level,
    });
    let results = json!({
        "reml": fit.reml,
        "loglik": fit.loglik,
        "aic": fit.aic,
        "aic_corrected": fit.aic_corrected,
        "deviance_explained": fit.deviance_explained(),
        "deviance": fit.deviance,
        "residual_df": fit.residual_df(),
        "null_deviance": fit.null_deviance,
        "scale": fit.scale,
        "edf_total": fit.edf_total,
        "parametric": parametric.collect::<Map<_, _>>(),
        "edf": by_smooth(|smooth| smooth.edf),
        "smooth_p": by_smooth(|smooth| smooth.p),
        "smooth_test": Map::from_iter(fit.smooths.iter().map(|smooth| (smooth.label.clone(), smooth.test.to_string().into()))),
        "term_tests": Map::from_iter(fit.term_tests.iter().filter(|own| !own.df.is_nan()).map(of_whole)),
        "variances": fit.variances,
        "sp": fit.sp,
        "beta": fit.beta,
    });
    [model, options, results].into_iter().flat_map(|part| part.as_object().cloned()).flatten().collect()
}
