//! The width of an interval, and what the exponential of a coefficient means.

use crate::{Error, Family, Result, likelihood::Support, stats::quantiles};

pub const USUAL_LEVEL: f64 = 0.95;

pub fn check_level(level: f64) -> Result<()> {
    match 0.0 < level && level < 1.0 {
        true => Ok(()),
        false => {
            Err(Error::input("level", format!("is {level}, but must be above 0 and below 1, as 0.95 is")))
        }
    }
}

/// The degrees of freedom of an error, if the scale is estimated. One that is robust to clusters rests on those, and not on the rows.
pub fn error_df(family: &Family, residual_df: f64, clusters: Option<usize>) -> Option<f64> {
    let of_clusters = clusters.map_or(f64::INFINITY, |count| count as f64 - 1.0);
    (!family.has_known_scale()).then_some(if of_clusters < residual_df { of_clusters } else { residual_df })
}

/// The standard errors to either side of an estimate. With an estimated scale they are Student's.
pub fn reach(level: f64, residual_df: Option<f64>) -> f64 {
    let p = 0.5 + 0.5 * level;
    residual_df.map_or_else(|| quantiles::normal(p), |df| quantiles::student(p, df))
}

/// A level as a percentage, such as `95%`.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e8).round() / 1e6)
}

/// What the exponential of a difference in a predictor is called, if it is a ratio.
pub fn ratio_name(family: &Family, predictor: usize, is_of_logarithm: bool) -> Option<&'static str> {
    let link = &*family.description().links[predictor];
    Some(match family.support() {
        _ if family.has_risk_sets() || link == "cloglog" => "hazard_ratio",
        Support::Category(_) => "odds_ratio",
        _ if link.starts_with("logit") => "odds_ratio",
        Support::Proportion if link == "log" => "risk_ratio",
        Support::Count if link.starts_with("log") => "rate_ratio",
        _ if link.starts_with("log") || is_of_logarithm && ["identity", "mean"].contains(&link) => "ratio",
        _ => return None,
    })
}

/// The refusal to exponentiate a predictor that has no ratios.
pub fn no_ratios(family: &Family) -> Error {
    let problem = format!(
        "needs a log or logit link, or a response in log(), and this is {} with `{}`",
        family.name(),
        family.link()
    );
    Error::input("exponentiate", problem)
}
