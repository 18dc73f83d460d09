//! `fitgraph predict` and `fitgraph plot`, which work from a saved model.

use std::{path::PathBuf, sync::Arc};

use fitgraph::{
    fit::{Drawing, Predictor, Purpose, Wanted},
    table::write_csv,
};
use serde_json::json;

use super::{
    Failure,
    args::Compute,
    data::{Reading, check_output},
    inference::{Intervals, level, listed, profiles, quantity, values},
    print, progress, unwritten, warn, wording,
};

#[derive(clap::Args)]
pub struct Predict {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// The rows to predict for, in any form that `fit` reads. They need no response.
    data: PathBuf,

    /// Write any --id, row, eta, eta_se, mu and mu_se for each row of DATA, whatever else the family predicts, and their intervals.
    #[arg(long, value_name = "OUT.csv", required_unless_present = "metrics")]
    out: Option<PathBuf>,

    /// Print how well the response in DATA is predicted: the deviance, the AUC, the Brier score and the calibration.
    #[arg(long)]
    metrics: bool,

    #[command(flatten)]
    intervals: Intervals,

    /// Also write each term's part of eta, and its standard error.
    #[arg(long)]
    terms: bool,

    /// Leave out a random term, such as '(1 | id)', or all those of a group, such as id. DATA then needs none of its columns.
    #[arg(long, value_name = "TERM")]
    exclude: Vec<String>,

    /// Also write the response's quantiles at these probabilities, such as 0.03,0.5,0.97.
    #[arg(long, value_name = "P", value_delimiter = ',')]
    quantiles: Vec<f64>,

    /// For a Cox model, also write survival and the risk of an event at these times, such as 5,10, with their intervals.
    #[arg(long, value_name = "T", value_delimiter = ',', allow_negative_numbers = true)]
    times: Vec<f64>,

    /// Give those for someone who has had no event by this time, such as their age now.
    #[arg(long, value_name = "T", requires = "times", allow_negative_numbers = true)]
    from: Option<f64>,

    /// Print the counts of rows, the warnings and the execution report, as one JSON object.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    pub compute: Compute,

    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
pub struct Plot {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// Write a panel for each effect.
    #[arg(long, value_name = "OUT.svg", required_unless_present = "data")]
    out: Option<PathBuf>,

    /// Write what is drawn as a table.
    #[arg(long, value_name = "OUT.csv")]
    data: Option<PathBuf>,

    /// Draw only this term, or those of this column. It may be repeated.
    #[arg(long, visible_alias = "terms", value_name = "TERM")]
    term: Vec<String>,

    /// Draw a prediction along each column instead: mu or `response`, sd, p:LEVEL, risk:TIME or eta.
    #[arg(long, visible_alias = "scale", value_name = "QUANTITY", value_parser = quantity)]
    of: Option<String>,

    /// For that, hold a column at a value, or at several for a curve each [default: its mean, or its reference level].
    #[arg(long, value_name = "COLUMN=VALUES", value_parser = values, requires = "of")]
    at: Vec<(String, Vec<String>)>,

    /// The level of the intervals, such as 0.9 or 90%.
    #[arg(long, default_value = "0.95", value_parser = level)]
    level: f64,

    /// For a Cox model, draw each effect over time instead.
    #[arg(long, conflicts_with_all = ["term", "of"])]
    proportional_hazards: bool,
}

pub async fn predict(args: Predict) -> Result<(), Failure> {
    let Predict { model, data, out, exclude, metrics, .. } = args;
    let engine = args.compute.builder().build()?;
    let options = args.reading.options();
    out.iter()
        .try_for_each(|out| check_output("--out", out, [&model, &data].into_iter().chain(&options.join)))?;
    let bar = progress::start();
    let read = move || {
        let predictor =
            exclude.iter().try_fold(Predictor::load(&model)?, |model, name| model.excluding(name))?;
        let purpose = if metrics { Purpose::Metrics } else { Purpose::Prediction };
        let table = predictor.read_for(purpose, &data, &options)?;
        Ok((predictor, Arc::new(table)))
    };
    let (predictor, table) = engine.compute_as("read the data", read).await?;

    progress::reach(&bar, progress::READ, "predicting");
    let Predict { terms, quantiles, times, from, intervals: Intervals { level, exponentiate }, .. } = args;
    let wanted = Wanted { level: Some(level), exponentiate, terms, quantiles, times, from };
    let prediction = predictor.predict(&engine, table.clone(), &wanted).await?;
    let metrics = metrics.then(|| predictor.metrics(&table, &prediction, &wanted)).transpose()?;
    let rows = Vec::from_iter(0..table.rows());
    let warnings = wording::warnings(&prediction.warnings);
    let counts = json!({
        "n": rows.len(),
        "missing": prediction.missing,
        "unidentified": prediction.unidentified,
        "extrapolated": prediction.extrapolated,
        "new_levels": prediction.new_levels,
        "metrics": metrics,
        "warnings": warnings,
        "execution": prediction.execution,
    });

    progress::reach(&bar, progress::COMPUTED, "writing");
    let write = move || {
        let Some(out) = out else { return Ok(Ok(())) };
        let named = prediction.columns();
        let columns = named.iter().map(|(name, values)| (&**name, *values));
        Ok(write_csv(&out, &Arc::unwrap_or_clone(table).into_ids(), &rows, &Vec::from_iter(columns))
            .map_err(unwritten(&out)))
    };
    engine.compute_as("write the predictions", write).await??;
    drop(bar);
    warn(&warnings);
    let text =
        if args.json { Some(format!("{counts:#}")) } else { metrics.map(|metrics| metrics.to_string()) };
    Ok(text.iter().try_for_each(|text| print(text.trim_end()))?)
}

pub fn plot(args: Plot) -> Result<(), Failure> {
    args.out.iter().try_for_each(|out| check_output("--out", out, [&args.model]))?;
    args.data
        .iter()
        .try_for_each(|data| check_output("--data", data, args.out.iter().chain([&args.model])))?;
    let predictor = Predictor::load(&args.model)?;
    // A label has commas only inside its brackets.
    let names = args
        .term
        .iter()
        .flat_map(|names| if names.contains('(') { vec![names.clone()] } else { listed(names) });
    let drawing = Drawing { terms: names.collect(), of: args.of, at: profiles(&args.at), level: args.level };
    let figure = if args.proportional_hazards {
        predictor.proportional_hazards(args.level)
    } else {
        predictor.figure(&drawing)
    }?;
    args.out.iter().try_for_each(|out| figure.save(out).map_err(unwritten(out)))?;
    args.data.iter().try_for_each(|data| figure.write_data(data).map_err(unwritten(data)))
}
