//! The options of `fitgraph fit` that choose the family.

use std::path::PathBuf;

use fitgraph::{Error, Family, Result, Setting, message::message};

use super::inference::listed;

#[derive(clap::Args, Default, serde::Deserialize)]
#[serde(default)]
pub struct Choice {
    /// gaussian, binomial, poisson, gamma, negbin, tweedie, quasibinomial, quasipoisson, betar, scat, tw, ocat or cox. Or, with
    /// a formula for each predictor: gaulss, gammals, ziplss, multinom or marginal-slope [default: gaussian].
    #[arg(long)]
    family: Option<String>,

    /// A family of your own, as one row's log density.
    #[arg(long, value_name = "FILE.toml", conflicts_with_all = ["family", "link"])]
    pub likelihood: Option<PathBuf>,

    /// Such a file's text, which only the bindings can give.
    #[arg(skip)]
    likelihood_text: Option<String>,

    /// The default is the first. gaussian: identity, log. binomial: logit, probit, cloglog, log. poisson: log, identity,
    /// sqrt. gamma: log (unlike R's default), inverse.
    #[arg(long)]
    link: Option<String>,

    /// Fix the negative binomial's theta [default: estimate it].
    #[arg(long, value_name = "T", allow_negative_numbers = true, conflicts_with = "power")]
    theta: Option<f64>,

    /// Tweedie's power, between 1 and 2. The family tw estimates it.
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    power: Option<f64>,

    /// For cox, the method for events at one time: efron or breslow [default: efron].
    #[arg(long, value_name = "METHOD", conflicts_with = "link")]
    ties: Option<String>,

    /// For ocat and multinom, the response's levels in order, between commas. One that has a comma goes in double quotes
    /// [default: sorted].
    #[arg(long, value_name = "LEVELS", allow_hyphen_values = true, value_parser = levels)]
    levels: Option<Levels>,

    /// For marginal-slope, let the score act through a penalised curve of so many coefficients.
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "8")]
    warp: Option<usize>,

    /// For marginal-slope, bend the probit link by a penalised curve of so many coefficients.
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "8")]
    link_warp: Option<usize>,
}

/// To clap, a plain `Vec` is an option that is repeated.
type Levels = Vec<String>;

fn levels(text: &str) -> Result<Levels, std::convert::Infallible> {
    Ok(listed(text))
}

impl Choice {
    pub fn family(&self) -> Result<Family> {
        let name = self.family.as_deref().unwrap_or("gaussian");
        let is_own = self.likelihood.is_some() || self.likelihood_text.is_some();
        let mut family = match (&self.likelihood, &self.likelihood_text, &self.link) {
            _ if is_own && self.family.as_ref().or(self.link.as_ref()).is_some() => {
                Err(Error::input("likelihood", "cannot be given with a family or a link"))
            }
            (Some(path), ..) => Family::read(path),
            (_, Some(text), _) => Family::from_toml(text),
            (.., Some(link)) => format!("{name}({link})").parse(),
            _ => name.parse(),
        }?;
        let options = [
            ("theta", self.theta.is_some(), "negbin"),
            ("power", self.power.is_some(), "tweedie"),
            ("ties", self.ties.is_some(), "cox"),
            ("warp", self.warp.is_some(), "marginal-slope"),
            ("link-warp", self.link_warp.is_some(), "marginal-slope"),
        ];
        let is_stray =
            |(_, is_given, owner): &(_, bool, &str)| *is_given && (family.name() != *owner || is_own);
        if let Some((option, _, owner)) = options.into_iter().find(is_stray) {
            let setting = Setting::Parameter(option.into());
            return Err(Error::input(
                family.name(),
                message!["takes no ", setting, ", which is only for ", Setting::Family.to(owner)],
            ));
        }
        if let Some(shape) = self.theta.or(self.power) {
            family = family.with_shape(shape)?;
        }
        if let Some(ties) = &self.ties {
            family = format!("cox({ties})").parse()?;
        }
        let curves = [("warp", self.warp), ("link", self.link_warp)];
        let curves = Vec::from_iter(
            curves.into_iter().filter_map(|(label, size)| Some(format!("{label} = {}", size?))),
        );
        if !curves.is_empty() {
            family = format!("marginal-slope({})", curves.join(", ")).parse()?;
        }
        self.levels.iter().try_fold(family, |family, levels| family.with_levels(levels))
    }
}
