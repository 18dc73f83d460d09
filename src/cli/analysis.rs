//! The commands that answer a question from what was saved: `contrast`, `compare`, `check`, `scan` and `export`.

use std::{fmt::Display, path::PathBuf, sync::Arc};

use fitgraph::{
    Warning,
    fit::{self, Predictor},
};
use serde::Serialize;

use super::{
    Failure,
    args::Compute,
    data::{Reading, check_output},
    inference::{Intervals, profiles, quantity, values},
    print, unwritten, warn, wording,
};

/// An export whose smooths have moved by more standard errors than this says so.
const MOVED: f64 = 0.1;

#[derive(clap::Args)]
pub struct Contrast {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// A column's values, such as age=50,60. There is a profile for each combination [default: its mean, or its reference level].
    #[arg(long, value_name = "COLUMN=VALUES", value_parser = values)]
    at: Vec<(String, Vec<String>)>,

    /// Compare each profile with itself at this value, such as sex=female.
    #[arg(long, value_name = "COLUMN=VALUES", value_parser = values, requires = "at")]
    against: Vec<(String, Vec<String>)>,

    /// Estimate the slope in this column.
    #[arg(long, value_name = "COLUMN")]
    slope: Option<String>,

    /// The quantity, by its column in `predict`: eta, mu, eta.1, sd, p:LEVEL or risk:TIME. `link` is eta, and `response` is mu.
    #[arg(long, visible_alias = "scale", value_name = "QUANTITY", default_value = "eta", value_parser = quantity)]
    of: String,

    #[command(flatten)]
    intervals: Intervals,

    /// Also write the table here.
    #[arg(long, value_name = "OUT.csv")]
    out: Option<PathBuf>,

    /// Print one JSON object instead of the table.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Compare {
    /// A model, from `fit --save`.
    a: PathBuf,

    /// Another, of the same rows.
    b: PathBuf,

    /// Print one JSON object instead of the table.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Check {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// The table that it was fitted to.
    data: PathBuf,

    /// Draw the residuals.
    #[arg(long, value_name = "OUT.svg")]
    plot: Option<PathBuf>,

    /// Print one JSON object instead of the tables.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    pub compute: Compute,

    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
pub struct Scan {
    /// A table, from `fit --traits --results`.
    results: PathBuf,

    /// A coefficient, a factor or a smooth.
    #[arg(long, value_name = "TERM")]
    exposure: String,

    /// Write its effect on each trait, with adjusted p-values.
    #[arg(long, value_name = "OUT.csv")]
    out: Option<PathBuf>,

    /// Draw the p-values.
    #[arg(long, value_name = "OUT.svg")]
    plot: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Export {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// Write the model that can be shared.
    #[arg(long, value_name = "MODEL.json")]
    out: PathBuf,

    /// The fewest rows behind any level's coefficient, and the fewest events behind any step of a baseline hazard.
    #[arg(long, value_name = "N", default_value_t = 5)]
    min_count: usize,
}

/// Gives the warnings, and then prints a result as text, or as JSON that has those too.
fn show(result: &(impl Display + Serialize), warnings: &[Warning], as_json: bool) -> Result<(), Failure> {
    let warnings = wording::warnings(warnings);
    warn(&warnings);
    let mut json = serde_json::to_value(result).map_err(std::io::Error::from)?;
    json["warnings"] = warnings.into();
    Ok(print(&if as_json { format!("{json:#}") } else { result.to_string() })?)
}

pub fn contrast(args: Contrast) -> Result<(), Failure> {
    args.out.iter().try_for_each(|out| check_output("--out", out, [&args.model]))?;
    let Intervals { level, exponentiate } = args.intervals;
    let [at, against] = [&args.at, &args.against].map(|values| profiles(values));
    let contrast = fit::Contrast { at, against, slope: args.slope, of: args.of, exponentiate, level };
    let contrasts = Predictor::load(&args.model)?.contrast(&contrast)?;
    args.out.iter().try_for_each(|out| contrasts.write(out).map_err(unwritten(out)))?;
    show(&contrasts, &contrasts.warnings, args.json)
}

pub fn compare(args: Compare) -> Result<(), Failure> {
    let comparison = Predictor::load(&args.a)?.compare(&Predictor::load(&args.b)?)?;
    show(&comparison, &comparison.warnings, args.json)
}

pub async fn check(args: Check) -> Result<(), Failure> {
    let Check { model, data, plot, .. } = args;
    let (engine, options) = (args.compute.builder().build()?, args.reading.options());
    plot.iter().try_for_each(|plot| {
        check_output("--plot", plot, [&model, &data].into_iter().chain(&options.join))
    })?;
    let read = move || {
        let predictor = Predictor::load(&model)?;
        let table = predictor.read_for(fit::Purpose::Check, &data, &options)?;
        Ok((predictor, Arc::new(table)))
    };
    let (predictor, table) = engine.compute_as("read the data", read).await?;
    let check = predictor.check(&engine, table).await?;
    plot.iter()
        .filter(|_| super::ranks::is_first())
        .try_for_each(|plot| check.figure.save(plot).map_err(unwritten(plot)))?;
    show(&check, &check.warnings, args.json)
}

pub fn scan(Scan { results, exposure, out, plot }: Scan) -> Result<(), Failure> {
    out.iter().try_for_each(|out| check_output("--out", out, [&results]))?;
    plot.iter().try_for_each(|plot| check_output("--plot", plot, out.iter().chain([&results])))?;
    let scan = fit::Scan::read(&results, &exposure)?;
    out.iter().try_for_each(|out| scan.write(out).map_err(unwritten(out)))?;
    plot.iter().try_for_each(|plot| scan.figure().save(plot).map_err(unwritten(plot)))?;
    Ok(print(&scan.to_string())?)
}

pub fn export(Export { model, out, min_count }: Export) -> Result<(), Failure> {
    check_output("--out", &out, [&model])?;
    let export = Predictor::load(&model)?.export(min_count)?;
    export.model.save(&out).map_err(unwritten(&out))?;
    let change = format!("the smooths moved by up to {:.3} standard errors", export.largest_change);
    warn(&Vec::from_iter((export.largest_change > MOVED).then(|| change.clone())));
    let removed = String::from_iter(export.removed.iter().map(|label| format!("left out {label}, ")));
    Ok(print(&format!("{}: {removed}{change}", out.display()))?)
}
