//! `fitgraph predict` and `fitgraph plot`, which work from a saved model.

use std::{path::PathBuf, sync::Arc};

use fitgraph::{
    Error,
    fit::{Predictor, Wanted},
    table::write_csv,
};
use serde_json::json;

use crate::{
    Failure, OTHER,
    args::Compute,
    data::{Reading, check_output},
    print, progress, unwritten, warn, wording,
};

#[derive(clap::Args)]
pub struct Predict {
    /// A model, from `fit --save`.
    model: PathBuf,

    /// The rows to predict for, in any form that `fit` reads. They need no response.
    data: PathBuf,

    /// Write any --id, row, eta, eta_se, mu and mu_se for each row of DATA, and whatever else the family predicts.
    #[arg(long, value_name = "OUT.csv")]
    out: PathBuf,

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
    #[arg(long, value_name = "OUT.svg")]
    out: PathBuf,

    /// For a Cox model, draw each effect over time instead.
    #[arg(long)]
    proportional_hazards: bool,
}

pub async fn predict(args: Predict) -> Result<(), Failure> {
    let Predict { model, data, out, exclude, .. } = args;
    let engine = args.compute.builder().build()?;
    let options = args.reading.options();
    check_output("--out", &out, [&model, &data].into_iter().chain(&options.join))?;
    let bar = progress::start();
    let read = move || {
        let predictor =
            exclude.iter().try_fold(Predictor::load(&model)?, |model, name| model.excluding(name))?;
        let table = predictor.read(&data, &options)?;
        Ok((predictor, Arc::new(table)))
    };
    let (predictor, table) = engine.compute_as("read the data", read).await?;

    progress::reach(&bar, progress::READ, "predicting");
    let mut wanted = Wanted::default();
    (wanted.terms, wanted.quantiles) = (args.terms, args.quantiles);
    (wanted.times, wanted.from) = (args.times, args.from);
    let prediction = predictor.predict(&engine, table.clone(), &wanted).await?;
    let rows = Vec::from_iter(0..table.rows());
    let warnings = wording::warnings(&prediction.warnings);
    let counts = json!({
        "n": rows.len(),
        "missing": prediction.missing,
        "unidentified": prediction.unidentified,
        "extrapolated": prediction.extrapolated,
        "new_levels": prediction.new_levels,
        "warnings": warnings,
        "execution": prediction.execution,
    });

    progress::reach(&bar, progress::COMPUTED, "writing");
    let write = move || {
        // The prefixes keep a term's label apart from every other heading.
        let named = |(label, [value, se]): (String, [Vec<f64>; 2])| {
            [(format!("term:{label}"), value), (format!("se:{label}"), se)]
        };
        let terms = Vec::from_iter(prediction.terms.into_iter().flat_map(named));
        let columns = prediction
            .fitted
            .columns()
            .into_iter()
            .chain(terms.iter().map(|(name, values)| (&**name, &**values)));
        Ok(write_csv(&out, &Arc::unwrap_or_clone(table).into_ids(), &rows, &Vec::from_iter(columns))
            .map_err(unwritten(&out)))
    };
    engine.compute_as("write the predictions", write).await??;
    drop(bar);
    warn(&warnings);
    if args.json { Ok(print(&format!("{counts:#}"))?) } else { Ok(()) }
}

pub fn plot(args: Plot) -> Result<(), Failure> {
    check_output("--out", &args.out, [&args.model])?;
    let predictor = Predictor::load(&args.model)?;
    if !args.proportional_hazards {
        return predictor.plot(&args.out).map_err(unwritten(&args.out));
    }
    predictor.plot_proportional_hazards(&args.out).map_err(|error| match error {
        Error::File { .. } => Failure(OTHER, error.to_string()),
        other => other.into(),
    })
}
