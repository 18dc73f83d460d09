//! `fitgraph fit`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use fitgraph::{
    Error, Family, Result,
    fit::{self, Fit, Fitted},
    model::{Formula, Matrices, Model},
};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::{Map, Value, json};

use crate::{BAD_INPUT, Failure, NUMERICAL, OTHER, args::Compute, data::Reading, print, tell};

#[derive(clap::Args)]
pub struct Args {
    /// A table with a header, delimited by commas, tabs, semicolons, bars or spaces.
    #[arg(required_unless_present = "matrices", requires = "formula")]
    data: Option<PathBuf>,

    /// As in mgcv, such as 'y ~ sex + s(age, bs="cr", k=20) + offset(log_time)'.
    #[arg(long, requires = "data")]
    formula: Option<String>,

    /// A folder with X.npy, y.npy and, optionally, weights.npy, offset.npy and penalties S0.npy, S1.npy, …
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "formula", "weights"])]
    matrices: Option<PathBuf>,

    /// gaussian, binomial, poisson or gamma.
    #[arg(long, default_value = "gaussian")]
    family: String,

    /// For binomial: logit (the default), probit or cloglog. Gaussian has identity. Poisson and gamma
    /// have log, although R's default for gamma is inverse.
    #[arg(long)]
    link: Option<String>,

    /// The column of prior weights. For a binomial proportion, the number of trials.
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,

    /// Print one JSON object instead of the summary.
    #[arg(long)]
    json: bool,

    /// Write row, eta, eta_se and mu for each row used.
    #[arg(long, value_name = "OUT.csv")]
    fitted: Option<PathBuf>,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    pub compute: Compute,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let family =
        args.link.as_ref().map_or(args.family.clone(), |link| format!("{}({link})", args.family)).parse()?;
    let (engine, as_json) = (args.compute.builder()?.build()?, args.json);
    let output = args.fitted.clone();
    output.iter().try_for_each(|path| check_output(path, &args))?;
    // It shows only on a terminal, and clears itself when dropped.
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear).with_message("reading");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let (model, timings) = engine.compute_as("build the design", move || load(&args, family)).await?;

    let mut options = fit::Options::default();
    options.fitted = output.is_some();
    spinner.set_message("starting");
    let line = spinner.clone();
    options.progress = Some(Arc::new(move |at: fit::Iteration| {
        line.set_message(format!("step {}: REML {:.3}, gradient {:.1e}", at.steps, at.reml, at.gradient));
    }));
    let fit = fit::fit(&engine, &model, &options).await?;
    spinner.finish_and_clear();
    fit.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
    print(&if as_json { format!("{:#}", to_json(&fit, timings)) } else { fit.to_string() })?;
    if let (Some(path), Some(fitted)) = (output, &fit.fitted) {
        write_fitted(&path, model.rows(), fitted)
            .map_err(|error| Failure(OTHER, format!("{}: {error}", path.display())))?;
    }
    if fit.converged { Ok(()) } else { Err(Failure(NUMERICAL, "the fit did not converge".into())) }
}

/// The model, with the times taken to read its data and to build its design.
fn load(args: &Args, family: Family) -> Result<(Model, [Duration; 2])> {
    let (started, weights) = (Instant::now(), args.weights.as_deref());
    let reading = args.compute.recording.recorder().work("read the data");
    let (read, model) = match (&args.matrices, &args.data, &args.formula) {
        (Some(folder), ..) => {
            let matrices = Matrices::read(folder)?;
            drop(reading);
            (started.elapsed(), Model::from_matrices(matrices, family)?)
        }
        (None, Some(data), Some(formula)) => {
            let formula: Formula = formula.parse()?;
            let table = args.reading.read(data, formula.columns().chain(weights))?;
            drop(reading);
            (started.elapsed(), Model::from_formula(&table, &formula, family, weights)?)
        }
        _ => return Err(Error::Internal("the parser let through a fit with no data".into())),
    };
    Ok((model, [read, started.elapsed() - read]))
}

/// Refuses a bad path for the fitted values before the fit is paid for, and changes nothing.
fn check_output(path: &Path, args: &Args) -> Result<(), Failure> {
    let refused = |problem: &str| Failure(BAD_INPUT, format!("--fitted {}: {problem}", path.display()));
    let Ok(existing) = path.canonicalize() else {
        let probe = fs::File::create_new(path).and_then(|_| fs::remove_file(path));
        return probe.or_else(|error| if path.exists() { Ok(()) } else { Err(refused(&error.to_string())) });
    };
    let real = |input: &Option<PathBuf>| input.as_ref().and_then(|input| input.canonicalize().ok());
    let is_array = existing.extension().is_some_and(|extension| extension == "npy");
    if real(&args.data).as_ref() == Some(&existing)
        || (is_array && real(&args.matrices).as_deref() == existing.parent())
    {
        return Err(refused("would overwrite the data"));
    }
    if existing.is_dir() { Err(refused("is a folder")) } else { Ok(()) }
}

fn write_fitted(path: &Path, rows: &[usize], fitted: &Fitted) -> io::Result<()> {
    let mut writer = csv::Writer::from_path(path)?;
    writer.write_record(["row", "eta", "eta_se", "mu"])?;
    for (i, row) in rows.iter().enumerate() {
        writer.serialize((row + 1, fitted.eta[i], fitted.eta_se[i], fitted.mu[i]))?;
    }
    writer.flush()
}

fn to_json(fit: &Fit, [read, design]: [Duration; 2]) -> Value {
    let by_smooth = |number: fn(&fit::Smooth) -> f64| -> Map<_, _> {
        fit.smooths.iter().map(|smooth| (smooth.label.clone(), number(smooth).into())).collect()
    };
    let parametric = fit
        .parametric
        .iter()
        .map(|term| (term.name.clone(), json!({ "estimate": term.estimate, "se": term.se, "p": term.p })));
    let (start, upload) = (fit.execution.starting, fit.execution.uploading);
    json!({
        "converged": fit.converged,
        "iterations": fit.iterations,
        "family": fit.family.distribution().to_string(),
        "link": fit.family.link().to_string(),
        "n": fit.n,
        "dropped": fit.dropped,
        "reml": fit.reml,
        "deviance": fit.deviance,
        "null_deviance": fit.null_deviance,
        "scale": fit.scale,
        "edf_total": fit.edf_total,
        "parametric": parametric.collect::<Map<_, _>>(),
        "edf": by_smooth(|smooth| smooth.edf),
        "smooth_p": by_smooth(|smooth| smooth.p),
        "sp": fit.sp,
        "beta": fit.beta,
        "warnings": fit.warnings,
        "execution": fit.execution,
        "seconds": {
            "read": read.as_secs_f64(),
            "design": design.as_secs_f64(),
            "start": start.as_secs_f64(),
            "upload": upload.as_secs_f64(),
            "fit": fit.elapsed.saturating_sub(start + upload).as_secs_f64(),
        },
    })
}
