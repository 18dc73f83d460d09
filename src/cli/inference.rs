//! The options that say what to estimate, and how to report it.

use fitgraph::fit::{Method, Options, Profiles};

#[derive(clap::Args, Clone, serde::Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Inference")]
pub struct Inference {
    /// REML, or ML for scores that can compare models with different fixed terms.
    #[arg(long, default_value = "REML")]
    method: Method,

    /// Give the sandwich's standard errors, which hold if the variance is wrong.
    #[arg(long)]
    robust: bool,

    /// Use Firth's penalty, which keeps estimates finite and takes out most of their bias when events are few.
    #[arg(long)]
    firth: bool,

    /// Let the standard errors allow for the choice of the smoothing parameters.
    #[arg(long)]
    unconditional: bool,

    #[command(flatten)]
    #[serde(flatten)]
    intervals: Intervals,
}

#[derive(clap::Args, Clone, Copy, serde::Deserialize)]
#[serde(default)]
pub struct Intervals {
    /// The level of the intervals, such as 0.9 or 90%.
    #[arg(long, default_value = "0.95", value_parser = level)]
    pub level: f64,

    /// Also give odds, risk, rate or hazard ratios.
    #[arg(long)]
    pub exponentiate: bool,
}

impl Default for Inference {
    fn default() -> Self {
        let Options { method, robust, firth, unconditional, .. } = Options::default();
        Self { method, robust, firth, unconditional, intervals: Intervals::default() }
    }
}

impl Default for Intervals {
    fn default() -> Self {
        Self { level: Options::default().level, exponentiate: false }
    }
}

impl Inference {
    pub fn options(&self) -> Options {
        let Self { method, robust, firth, unconditional, intervals: Intervals { level, exponentiate } } =
            *self;
        Options { method, robust, firth, unconditional, level, exponentiate, ..Options::default() }
    }
}

/// A prediction's column, which R calls `link` or `response` if it is `eta` or `mu`.
pub fn quantity(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(match text {
        "link" => "eta",
        "response" => "mu",
        other => other,
    }
    .into())
}

/// A number of 50 or more can only be a percentage.
pub fn level(text: &str) -> Result<f64, &'static str> {
    let (digits, is_percentage) =
        text.trim().strip_suffix('%').map_or((text, false), |digits| (digits, true));
    let value = digits
        .trim()
        .parse::<f64>()
        .ok()
        .map(|value| if is_percentage || value >= 50.0 { value / 100.0 } else { value });
    value.filter(|&level| 0.0 < level && level < 1.0).ok_or("write a level such as 0.95 or 95%")
}

/// A column and its values, as in `age=50,60`. A value that has a comma goes in double quotes.
pub fn values(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (column, values) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((column.trim().trim_matches('`').into(), listed(values)))
}

/// The items between commas.
pub fn listed(text: &str) -> Vec<String> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).trim(csv::Trim::All).from_reader(text.as_bytes());
    reader.records().flatten().next().unwrap_or_default().iter().map(String::from).collect()
}

pub fn profiles(columns: &[(String, Vec<String>)]) -> Profiles {
    columns.iter().fold(Profiles::default(), |profiles, (column, values)| profiles.at(column, values))
}
