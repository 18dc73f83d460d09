//! `fitgraph fit`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use fitgraph::{
    Error, Family, Result,
    fit::{self, Fit, Fitted},
    model::{Formula, Matrices, Model, Table},
};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

use crate::{BAD_INPUT, Failure, NUMERICAL, OTHER, args, print, tell};

pub async fn run(args: args::Fit) -> Result<(), Failure> {
    let family =
        args.link.as_ref().map_or(args.family.clone(), |link| format!("{}({link})", args.family)).parse()?;
    let (engine, as_json) = (args.compute.engine()?, args.json);
    let output = args.fitted.as_deref().map(|path| Output::open(path, args.data.as_deref())).transpose()?;
    let (model, timings) = engine.compute(move || load(&args, family)).await?;

    let mut options = fit::Options::default();
    options.fitted = output.is_some();
    let fit = fit::fit(&engine, &model, &options).await?;
    fit.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
    print(&if as_json { format!("{:#}", to_json(&fit, timings)) } else { fit.to_string() })?;
    if let (Some(output), Some(fitted)) = (output, &fit.fitted) {
        let path = output.path.clone();
        output
            .write(model.rows(), fitted)
            .map_err(|error| Failure(OTHER, format!("{}: {error}", path.display())))?;
    }
    if fit.converged { Ok(()) } else { Err(Failure(NUMERICAL, "the fit did not converge".into())) }
}

/// The model, with the times taken to read its data and to build its design.
fn load(args: &args::Fit, family: Family) -> Result<(Model, [Duration; 2])> {
    let (started, weights) = (Instant::now(), args.weights.as_deref());
    let (read, model) = match (&args.matrices, &args.data, &args.formula) {
        (Some(folder), ..) => {
            let matrices = Matrices::read(folder)?;
            (started.elapsed(), Model::from_matrices(matrices, family)?)
        }
        (None, Some(data), Some(formula)) => {
            let formula: Formula = formula.parse()?;
            let table = Table::read(data, formula.columns().chain(weights))?;
            (started.elapsed(), Model::from_formula(&table, &formula, family, weights)?)
        }
        _ => return Err(Error::Internal("the parser let through a fit with no data".into())),
    };
    Ok((model, [read, started.elapsed() - read]))
}

/// The file of fitted values. It is opened before the fit, so that a bad path costs no time, and
/// replaces an old file only once it is whole.
struct Output {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written directly.
    draft: Option<NamedTempFile>,
}

impl Output {
    fn open(path: &Path, data: Option<&Path>) -> Result<Self, Failure> {
        let refused = |problem: &str| Failure(BAD_INPUT, format!("--fitted {}: {problem}", path.display()));
        let path = path.canonicalize().unwrap_or(path.into());
        if data.and_then(|data| data.canonicalize().ok()).is_some_and(|data| data == path) {
            return Err(refused("would overwrite the data"));
        } else if path.is_dir() {
            return Err(refused("is a folder"));
        } else if path.exists() && !path.is_file() {
            return Ok(Self { path, draft: None });
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path));
        Ok(Self {
            draft: Some(draft.map_err(|error| refused(&format!("cannot write there: {}", error.kind())))?),
            path,
        })
    }

    fn write(self, rows: &[usize], fitted: &Fitted) -> io::Result<()> {
        let file = self.draft.as_ref().map_or_else(|| fs::File::create(&self.path), NamedTempFile::reopen)?;
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(["row", "eta", "eta_se", "mu"])?;
        for (i, row) in rows.iter().enumerate() {
            writer.serialize((row + 1, fitted.eta[i], fitted.eta_se[i], fitted.mu[i]))?;
        }
        writer.flush()?;
        self.draft.map_or(Ok(()), |draft| draft.persist(&self.path).map(drop).map_err(Into::into))
    }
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
