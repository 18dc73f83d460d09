//! `fitgraph fit`.

use std::{
    num::NonZero,
    path::PathBuf,
    time::{Duration, Instant},
};

use fitgraph::{
    Engine, Error, Family, Result,
    fit::{self, Predictor, Residual},
    model::{Formula, Matrices, Model},
    table::{Ids, Table, write_csv},
};
use futures_util::future::join;
use indicatif::ProgressBar;
use tokio::sync::oneshot;

use super::{
    Failure, NUMERICAL,
    args::Compute,
    data::{Reading, check_output},
    family::Choice,
    formula::Terms,
    inference::Inference,
    json::to_json,
    print, progress,
    ranks::{self, Accounts},
    traits, unwritten, warn, wording,
};

#[derive(clap::Args)]
pub struct Args {
    /// Parquet or a folder of it, an .xlsx workbook, or text with a header that is delimited by commas, tabs,
    /// semicolons, bars or spaces, and perhaps compressed.
    #[arg(required_unless_present = "matrices", requires = "formula")]
    data: Option<PathBuf>,

    #[command(flatten)]
    terms: Terms,

    /// A folder with X.npy, y.npy and, optionally, weights.npy, offset.npy and penalties S0.npy, S1.npy, …
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "formula", "weights", "Reading"])]
    matrices: Option<PathBuf>,

    #[command(flatten)]
    choice: Choice,

    /// The column of prior weights. For a binomial proportion, the number of trials.
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,

    /// Fix a smoothing parameter, such as 's(age)=10' or 'te(x,z)1=0.5'.
    #[arg(long, value_name = "LABEL=VALUE", value_parser = smoothing)]
    sp: Vec<(String, f64)>,

    /// Start from the smoothing parameters of a saved model.
    #[arg(long, value_name = "MODEL.json", requires = "formula")]
    start: Option<PathBuf>,

    /// Save the model, for `predict`, `plot` and --start.
    #[arg(long, value_name = "MODEL.json", requires = "formula")]
    save: Option<PathBuf>,

    /// Print one JSON object instead of the summary.
    #[arg(long)]
    json: bool,

    /// Write any --id, row, eta, eta_se, mu and mu_se for each row used, whatever else the family predicts, their intervals,
    /// y and the residuals.
    #[arg(long, value_name = "OUT.csv")]
    fitted: Option<PathBuf>,

    /// Write each level's random effects, with their standard errors.
    #[arg(long, value_name = "OUT.csv", requires = "formula")]
    effects: Option<PathBuf>,

    /// Fit each of these columns: names or patterns such as 'icd_*', between commas. The formula's left side is
    /// then empty, or stands for each trait, as in log(y).
    #[arg(long, value_name = "NAMES", requires_all = ["formula", "results"], conflicts_with_all = ["save", "fitted", "effects"])]
    traits: Vec<String>,

    /// Add a row here as each trait finishes. Traits that have one from an earlier run are skipped.
    #[arg(long, value_name = "OUT.csv", requires = "traits")]
    results: Option<PathBuf>,

    /// Skip a trait with fewer cases or events than this or, if it is continuous, with fewer rows.
    #[arg(long, value_name = "N", requires = "traits")]
    min_cases: Option<usize>,

    /// Also test each trait's whole factors and interactions, and its smooths against lines, as a single fit does.
    #[arg(long, requires = "traits")]
    test_terms: bool,

    /// Write the residuals as phenotypes for REGENIE or PLINK, with a row for each --id and a column for each trait. The file
    /// has tabs, unless its name ends in .csv or .parquet.
    #[arg(long, value_name = "OUT", requires_all = ["traits", "id"])]
    residuals: Option<PathBuf>,

    /// Their kind: response, pearson or deviance [default: response].
    #[arg(long, value_name = "KIND", requires = "residuals")]
    residual_type: Option<Residual>,

    /// The most traits that are fitted in lockstep [default: 128 on a GPU, 4 on the CPU].
    #[arg(long, value_name = "N", requires = "traits")]
    batch: Option<NonZero<usize>>,

    #[command(flatten)]
    pub compute: Compute,

    #[command(flatten)]
    inference: Inference,

    #[command(flatten)]
    reading: Reading,
}

fn smoothing(text: &str) -> Result<(String, f64), &'static str> {
    let (label, value) = text.rsplit_once('=').ok_or("it has no `=`")?;
    Ok((label.trim().into(), value.trim().parse().map_err(|_| "its value is not a number")?))
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let family = args.choice.family()?;
    let engine = args.compute.builder().build()?;
    let as_json = args.json;
    let fitted = args.fitted.clone();
    let save = args.save.clone();
    let effects = args.effects.clone();
    let inputs = args.inputs();
    // A refit may replace the model that it starts from.
    fitted.iter().try_for_each(|path| check_output("--fitted", path, inputs.iter().chain(&args.start)))?;
    save.iter().try_for_each(|path| check_output("--save", path, inputs.iter().chain(&fitted)))?;
    let taken = || inputs.iter().chain(&args.start).chain(&fitted).chain(&save);
    effects.iter().try_for_each(|path| check_output("--effects", path, taken()))?;
    args.results
        .iter()
        .try_for_each(|path| check_output("--results", path, inputs.iter().chain(&args.start)))?;
    let taken = || inputs.iter().chain(&args.start).chain(&args.results);
    args.residuals.iter().try_for_each(|path| check_output("--residuals", path, taken()))?;
    let mut options = args.inference.options();
    let bar = progress::start();
    (options.fitted, options.sp) = (fitted.is_some(), args.sp.iter().cloned().collect());
    options.start = args.start.as_deref().map(Predictor::load).transpose()?;
    (options.batch, options.min_cases) = (args.batch, args.min_cases.unwrap_or(0));
    options.residuals = args.residuals.as_ref().map(|_| args.residual_type.unwrap_or(Residual::Response));
    options.test_terms = args.test_terms || args.traits.is_empty();
    if let Some(job) = args.traits(family.clone(), &options) {
        return traits::run(&engine, job, bar).await;
    }
    // A search that is watched comes back to the host after each round.
    options.progress = (!bar.is_hidden()).then(|| progress::of_search(bar.clone()));

    let (model, ids, timings, waited) = load(&engine, args, family, &bar).await?;
    let mut fit = fit::fit(&engine, &model, &options).await?;
    fit.execution.starting += waited;
    fit.elapsed += waited;
    bar.finish_and_clear();
    warn(&wording::warnings(&fit.warnings));
    let ranks = Accounts::gather(model.rows().len(), &fit.execution)?;
    print(&if as_json { format!("{:#}", to_json(&fit, &ranks, timings)) } else { format!("{fit}{ranks}") })?;
    let write = move || {
        let values = fitted.zip(fit.fitted).map(|(path, values)| {
            write_csv(&path, &ids, model.rows(), &values.columns()).map_err(unwritten(&path))
        });
        let predictor = fit.predictor.as_ref().filter(|_| ranks::is_first());
        let saved =
            save.zip(predictor).map(|(path, predictor)| predictor.save(&path).map_err(unwritten(&path)));
        let listed = effects
            .zip(predictor)
            .map(|(path, predictor)| predictor.write_effects(&path).map_err(unwritten(&path)));
        Ok(values.into_iter().chain(saved).chain(listed).collect::<Result<(), _>>())
    };
    engine.compute_as("write the results", write).await??;
    if fit.converged { Ok(()) } else { Err(Failure(NUMERICAL, "the fit did not converge".into())) }
}

impl Args {
    /// The run of many traits, if this is one.
    fn traits(&self, family: Family, options: &fit::Options) -> Option<traits::Job> {
        Some(traits::Job {
            results: self.results.clone()?,
            data: self.data.clone()?,
            terms: self.terms.clone(),
            residuals: self.residuals.clone(),
            family,
            weights: self.weights.clone(),
            reading: self.reading.options(),
            traits: self.traits.clone(),
            options: options.clone(),
            start: self.start.clone(),
            as_json: self.json,
        })
    }

    /// The files that results must not replace.
    fn inputs(&self) -> Vec<PathBuf> {
        let folder = self.matrices.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let arrays = folder.map(|entry| entry.path()).filter(|path| path.extension() == Some("npy".as_ref()));
        arrays
            .chain(self.data.clone())
            .chain(self.choice.likelihood.clone())
            .chain(self.reading.options().join)
            .collect()
    }
}

/// The times taken to read the data and to build the design.
pub struct LoadTimes {
    pub read: Duration,
    pub design: Duration,
}

/// What has been read.
enum Data {
    Matrices(Box<Matrices>),
    Table(Box<Table>, Box<Formula>),
}

/// Starts any GPU meanwhile, and also returns how long that was waited for.
async fn load(
    engine: &Engine,
    args: Args,
    family: Family,
    bar: &ProgressBar,
) -> Result<(Model, Ids, LoadTimes, Duration)> {
    let started = Instant::now();
    let weights = args.weights.clone();
    let (tell_size, size) = oneshot::channel();
    let loading = async {
        let data = engine.compute_as("read the data", move || read(&args)).await?;
        let read = started.elapsed();
        if let Data::Table(table, formula) = &data {
            tell_size.send(table.rows() * formula.columns().count()).ok();
        }
        let bar = bar.clone();
        let (model, ids) =
            engine.compute_as("build the design", move || build(data, family, weights, &bar)).await?;
        Ok::<_, Error>((model, ids, LoadTimes { read, design: started.elapsed() - read }))
    };
    let warming = async {
        engine.warm_up().await;
        engine.warm_up_for(size.await.unwrap_or(0)).await
    };
    let (model, ids, times) = join(loading, warming).await.0?;
    let waited = started.elapsed().saturating_sub(times.read + times.design);
    bar.set_message("starting");
    Ok((model, ids, times, waited))
}

fn read(args: &Args) -> Result<Data> {
    match (&args.matrices, &args.data) {
        (Some(folder), _) => {
            Matrices::read_across(folder, &ranks::all()).map(|read| Data::Matrices(read.into()))
        }
        (None, Some(data)) => {
            let formula = args.terms.formula()?;
            let options = formula.reading(&args.reading.options());
            let table = Table::read(data, formula.columns().chain(args.weights.as_deref()), &options)?;
            Ok(Data::Table(table.into(), formula.into()))
        }
        _ => Err(Error::Internal("the parser let through a fit with no data".into())),
    }
}

fn build(data: Data, family: Family, weights: Option<String>, bar: &ProgressBar) -> Result<(Model, Ids)> {
    match data {
        Data::Matrices(matrices) => {
            let ids = matrices.ids();
            Ok((Model::from_matrices(*matrices, family)?, ids))
        }
        Data::Table(table, formula) => {
            progress::reach(bar, progress::READ, "building the design");
            // No fit will carry the table's warnings, and they may explain the refusal.
            let model = Model::from_formula(&table, &formula, family, weights.as_deref())
                .inspect_err(|_| bar.suspend(|| warn(&wording::warnings(table.warnings()))))?;
            Ok((model, table.into_ids()))
        }
    }
}
