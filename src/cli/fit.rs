//! `fitgraph fit`.

use std::{
    num::NonZero,
    path::PathBuf,
    time::{Duration, Instant},
};

use fitgraph::{
    Engine, Error, Family, Result,
    fit::{self, Fit, Predictor},
    model::{Formula, Matrices, Model},
    table::{Ids, Table, write_csv},
};
use futures_util::future::join;
use indicatif::ProgressBar;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use crate::{
    Failure, NUMERICAL,
    args::Compute,
    data::{Reading, check_output},
    family::Choice,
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

    /// As in mgcv, such as 'y ~ sex + s(age, bs="cr", k=20) + offset(log_time)'. Each further one has no left side, and gives
    /// the family's next predictor.
    #[arg(long, requires = "data")]
    formula: Vec<String>,

    /// A folder with X.npy, y.npy and, optionally, weights.npy, offset.npy and penalties S0.npy, S1.npy, …
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "formula", "weights", "Reading"])]
    matrices: Option<PathBuf>,

    #[command(flatten)]
    choice: Choice,

    /// The column of prior weights. For a binomial proportion, the number of trials.
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,

    /// Make the standard errors robust to dependence among the rows that share a value of this column.
    #[arg(long, value_name = "COLUMN", requires = "formula")]
    cluster: Option<String>,

    /// Compare a factor's levels with this one, in place of the first.
    #[arg(long, value_name = "COLUMN=LEVEL", value_parser = reference, requires = "formula")]
    reference: Vec<(String, String)>,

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

    /// Write any --id, row, eta, eta_se, mu and mu_se for each row used, and whatever else the family predicts.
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

    /// The most traits that are fitted in lockstep [default: 128 on a GPU, 4 on the CPU].
    #[arg(long, value_name = "N", requires = "traits")]
    batch: Option<NonZero<usize>>,

    #[command(flatten)]
    pub compute: Compute,

    #[command(flatten)]
    reading: Reading,
}

fn reference(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(column, level)| (column.trim().into(), level.trim().into()))
        .ok_or("it has no `=`")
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
    let mut options = fit::Options::default();
    let bar = progress::start();
    (options.fitted, options.sp) = (fitted.is_some(), args.sp.iter().cloned().collect());
    options.start = args.start.as_deref().map(Predictor::load).transpose()?;
    options.batch = args.batch;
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
            formulas: self.formula.clone(),
            score: self.choice.score.clone(),
            cluster: self.cluster.clone(),
            integration: self.choice.integrate,
            family,
            weights: self.weights.clone(),
            references: self.reference.clone(),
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
    Matrices(Matrices),
    Table(Table, Box<Formula>),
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
    match (&args.matrices, &args.data, &args.formula[..]) {
        (Some(folder), ..) => Matrices::read_across(folder, &ranks::all()).map(Data::Matrices),
        (None, Some(data), [first, further @ ..]) => {
            let with_reference =
                |formula: Formula, (column, level): &(String, String)| formula.with_reference(column, level);
            let formula = further
                .iter()
                .try_fold(first.parse::<Formula>()?, |formula, next| formula.with_predictor(next))?;
            let formula =
                args.choice.score.iter().try_fold(formula, |formula, score| formula.with_score(score))?;
            let formula =
                args.cluster.iter().try_fold(formula, |formula, column| formula.with_cluster(column))?;
            let formula = args.choice.integrate.into_iter().fold(formula, Formula::with_integration);
            let formula = args.reference.iter().fold(formula, with_reference);
            let options = formula.reading(&args.reading.options());
            let table = Table::read(data, formula.columns().chain(args.weights.as_deref()), &options)?;
            Ok(Data::Table(table, formula.into()))
        }
        _ => Err(Error::Internal("the parser let through a fit with no data".into())),
    }
}

fn build(data: Data, family: Family, weights: Option<String>, bar: &ProgressBar) -> Result<(Model, Ids)> {
    match data {
        Data::Matrices(matrices) => {
            let ids = matrices.ids();
            Ok((Model::from_matrices(matrices, family)?, ids))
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

fn to_json(fit: &Fit, ranks: &Accounts, LoadTimes { read, design }: LoadTimes) -> Value {
    let by_smooth = |number: fn(&fit::Smooth) -> f64| -> Map<_, _> {
        fit.smooths.iter().map(|smooth| (smooth.label.clone(), number(smooth).into())).collect()
    };
    let survival = fit.survival.as_ref();
    let parametric = fit.parametric.iter().map(|term| {
        let [low, high] = term.interval(0.95);
        let ratio = survival.map(|_| json!({ "estimate": term.estimate.exp(), "low": low.exp(), "high": high.exp() }));
        let own = json!({
            "estimate": term.estimate, "se": term.se, "p": term.p, "test": term.test.to_string(), "hazard_ratio": ratio
        });
        (term.name.clone(), own)
    });
    let of_test = |test: &fit::ProportionalHazards| {
        (test.label.clone(), json!({ "statistic": test.statistic, "df": test.df, "p": test.p }))
    };
    let of_group = |own: &fit::RandomEffects| {
        let [(sd, sd_interval), (correlation, correlation_interval)]: [(Map<_, _>, Map<_, _>); 2] =
            [&own.sd, &own.correlation].map(|all| {
                all.iter()
                    .map(|(name, one)| {
                        ((name.clone(), one.estimate.into()), (name.clone(), json!(one.interval(0.95))))
                    })
                    .unzip()
            });
        json!({
            "levels": own.levels, "singular": own.is_singular, "sd": sd, "sd_interval": sd_interval,
            "correlation": correlation, "correlation_interval": correlation_interval
        })
    };
    let description = fit.family.description();
    let start = fit.execution.starting;
    let upload = fit.execution.uploading;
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
    let results = json!({
        "reml": fit.reml,
        "loglik": fit.loglik,
        "aic": fit.aic,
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
        "variances": fit.variances,
        "sp": fit.sp,
        "beta": fit.beta,
        "warnings": wording::warnings(&fit.warnings),
        "execution": fit.execution,
        "ranks": ranks,
        "seconds": {
            "read": read.as_secs_f64(),
            "design": design.as_secs_f64(),
            "start": start.as_secs_f64(),
            "upload": upload.as_secs_f64(),
            "fit": fit.elapsed.saturating_sub(start + upload).as_secs_f64(),
        },
    });
    [model, results].into_iter().flat_map(|part| part.as_object().cloned()).flatten().collect()
}
