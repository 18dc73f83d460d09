//! `fitgraph fit`.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use fitgraph::{
    Error, Family, Result,
    fit::{self, Fit},
    model::{Formula, Matrices, Model},
    table::{Ids, Table, write_csv},
};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::{Map, Value, json};

use crate::{Failure, NUMERICAL, OTHER, args::Compute, data::Reading, print, tell};

#[derive(clap::Args)]
pub struct Args {
    /// Parquet, or text with a header that is delimited by commas, tabs, semicolons, bars or spaces, and
    /// perhaps gzipped.
    #[arg(required_unless_present = "matrices", requires = "formula")]
    data: Option<PathBuf>,

    /// As in mgcv, such as 'y ~ sex + s(age, bs="cr", k=20) + offset(log_time)'.
    #[arg(long, requires = "data")]
    formula: Option<String>,

    /// A folder with X.npy, y.npy and, optionally, weights.npy, offset.npy and penalties S0.npy, S1.npy, …
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "formula", "weights", "Reading"])]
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

    /// Write any --id, row, eta, eta_se and mu for each row used.
    #[arg(long, value_name = "OUT.csv")]
    fitted: Option<PathBuf>,

    #[command(flatten)]
    pub compute: Compute,

    #[command(flatten)]
    reading: Reading,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let family =
        args.link.as_ref().map_or(args.family.clone(), |link| format!("{}({link})", args.family)).parse()?;
    let (engine, as_json) = (args.compute.builder()?.build()?, args.json);
    let output = args.fitted.clone();
    output.iter().try_for_each(|path| args.reading.check_output("--fitted", path, &args.inputs()))?;
    // It shows only on a terminal, and clears itself when dropped.
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear).with_message("reading");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let line = spinner.clone();
    let (model, ids, timings) =
        engine.compute_as("load the model", move || load(&args, family, &line)).await?;

    let mut options = fit::Options::default();
    options.fitted = output.is_some();
    spinner.set_message("starting");
    let line = spinner.clone();
    options.progress = Some(Arc::new(move |at: fit::Iteration| {
        line.set_message(format!("step {}: REML {:.3}, gradient {:.1e}", at.steps, at.reml, at.gradient));
    }));
    let mut fit = fit::fit(&engine, &model, &options).await?;
    spinner.finish_and_clear();
    warn(&fit.warnings);
    print(&if as_json { format!("{:#}", to_json(&fit, timings)) } else { fit.to_string() })?;
    if let (Some(path), Some(fitted)) = (output, fit.fitted.take()) {
        let name = path.display().to_string();
        let write = move || {
            let columns = [("eta", &fitted.eta[..]), ("eta_se", &fitted.eta_se), ("mu", &fitted.mu)];
            Ok(write_csv(&path, &ids, model.rows(), &columns))
        };
        engine
            .compute_as("write the fitted values", write)
            .await?
            .map_err(|error| Failure(OTHER, format!("{name}: {error}")))?;
    }
    if fit.converged { Ok(()) } else { Err(Failure(NUMERICAL, "the fit did not converge".into())) }
}

impl Args {
    /// The files that results must not replace.
    fn inputs(&self) -> Vec<PathBuf> {
        let folder = self.matrices.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let arrays = folder.map(|entry| entry.path()).filter(|path| path.extension() == Some("npy".as_ref()));
        arrays.chain(self.data.clone()).collect()
    }
}

/// The model and its rows' IDs, with the times taken to read its data and to build its design.
fn load(args: &Args, family: Family, spinner: &ProgressBar) -> Result<(Model, Ids, [Duration; 2])> {
    let (started, weights) = (Instant::now(), args.weights.as_deref());
    let recorder = args.compute.recording.recorder();
    let reading = recorder.work("read the data");
    let (read, model, ids) = match (&args.matrices, &args.data, &args.formula) {
        (Some(folder), ..) => {
            let matrices = Matrices::read(folder)?;
            drop(reading);
            let _work = recorder.work("build the design");
            (started.elapsed(), Model::from_matrices(matrices, family)?, Ids::default())
        }
        (None, Some(data), Some(formula)) => {
            let formula: Formula = formula.parse()?;
            let table = Table::read(data, formula.columns().chain(weights), &args.reading.options())?;
            drop(reading);
            let (read, _work) = (started.elapsed(), recorder.work("build the design"));
            // No fit will carry the table's warnings, and they may explain the refusal.
            let model = Model::from_formula(&table, &formula, family, weights)
                .inspect_err(|_| spinner.suspend(|| warn(table.warnings())))?;
            (read, model, table.into_ids())
        }
        _ => return Err(Error::Internal("the parser let through a fit with no data".into())),
    };
    Ok((model, ids, [read, started.elapsed() - read]))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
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
