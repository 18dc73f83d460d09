//! What a fitted model can be asked.

use std::{io, path::PathBuf, sync::Arc};

use fitgraph::{
    Engine, Error,
    cli::{Intervals, profiles, quantity},
    fit::{self, Drawing, Figure, Predictor, Purpose, Wanted},
    table::Table,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Answer, Host, Result,
    answer::{numbers, text},
    data::{Source, rows_frame},
    wait,
};

/// Some columns, each with its values as text.
type Profiles = Vec<(String, Vec<String>)>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Predict {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    intervals: Intervals,
    metrics: bool,
    terms: bool,
    exclude: Vec<String>,
    quantiles: Vec<f64>,
    times: Vec<f64>,
    from: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Contrast {
    at: Profiles,
    against: Profiles,
    slope: Option<String>,
    of: Option<String>,
    #[serde(flatten)]
    intervals: Intervals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plot {
    terms: Vec<String>,
    of: Option<String>,
    at: Profiles,
    level: Option<f64>,
    proportional_hazards: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Export {
    min_count: usize,
}

pub fn load(File { path }: File, host: &dyn Host) -> Result<Answer> {
    Ok(Answer { model: Some(Predictor::load(&path)?), ..Answer::new(json!({}), &[], host) })
}

pub fn save(model: &Predictor, File { path }: File, host: &dyn Host) -> Result<Answer> {
    model.save(&path).map_err(|error: io::Error| Error::File { path, problem: error.into() })?;
    Ok(Answer::new(json!({}), &[], host))
}

fn read(
    engine: &Engine,
    model: &Predictor,
    purpose: Purpose,
    source: &Source,
    host: &mut dyn Host,
) -> Result<Arc<Table>> {
    let (columns, options) = model.reading(purpose, &source.reading.options())?;
    source.read(engine, host, columns, options).map(Arc::new)
}

pub fn predict(engine: &Engine, model: &Predictor, request: Predict, host: &mut dyn Host) -> Result<Answer> {
    let model = request.exclude.iter().try_fold(model.clone(), |model, name| model.excluding(name))?;
    let purpose = if request.metrics { Purpose::Metrics } else { Purpose::Prediction };
    let table = read(engine, &model, purpose, &request.source, host)?;
    let mut wanted = Wanted::default();
    (wanted.level, wanted.exponentiate) = (Some(request.intervals.level), request.intervals.exponentiate);
    (wanted.terms, wanted.quantiles) = (request.terms, request.quantiles);
    (wanted.times, wanted.from) = (request.times, request.from);
    let prediction = wait(host, model.predict(engine, table.clone(), &wanted))?;
    if request.metrics {
        let metrics = model.metrics(&table, &prediction, &wanted)?;
        return Ok(Answer::new(json!(metrics), &prediction.warnings, host));
    }
    let rows = Vec::from_iter(0..table.rows());
    let columns =
        prediction.columns().into_iter().map(|(name, values)| numbers(&name, values.iter().copied()));
    Ok(Answer::new(json!({}), &prediction.warnings, host)
        .with("rows", rows_frame(&Arc::unwrap_or_clone(table).into_ids(), &rows))
        .with("predictions", columns))
}

pub fn check(engine: &Engine, model: &Predictor, source: Source, host: &mut dyn Host) -> Result<Answer> {
    let table = read(engine, model, Purpose::Check, &source, host)?;
    let check = wait(host, model.check(engine, table))?;
    let mut json = json!(check);
    json["text"] = check.to_string().into();
    Ok(with_figure(Answer::new(json, &check.warnings, host), &check.figure))
}

pub fn contrast(model: &Predictor, request: Contrast, host: &dyn Host) -> Result<Answer> {
    let mut contrast = fit::Contrast::default();
    (contrast.at, contrast.against, contrast.slope) =
        (profiles(&request.at), profiles(&request.against), request.slope);
    contrast.of = request.of.and_then(|name| quantity(&name).ok()).unwrap_or(contrast.of);
    (contrast.level, contrast.exponentiate) = (request.intervals.level, request.intervals.exponentiate);
    let found = model.contrast(&contrast)?;
    let all = || found.estimates.iter();
    let at = found.estimates[0].at.keys().map(|name| text(name, all().map(|own| &own.at[name])));
    let against = found.estimates[0].against.keys();
    let against = against.map(|name| text(&format!("against:{name}"), all().map(|own| &own.against[name])));
    let estimates = ["estimate", "se", "low", "high", "p"].into_iter().enumerate();
    let estimates = estimates
        .map(|(j, name)| numbers(name, all().map(|own| [own.estimate, own.se, own.low, own.high, own.p][j])));
    let ratios = found
        .ratio
        .iter()
        .flat_map(|name| ["", "_low", "_high"].map(|end| format!("{name}{end}")))
        .enumerate();
    let ratios =
        ratios.map(|(j, name)| numbers(&name, all().flat_map(|own| own.ratio).map(|ratio| ratio[j])));
    let json = json!({ "quantity": found.quantity, "held": found.held });
    Ok(Answer::new(json, &found.warnings, host)
        .with("contrasts", at.chain(against).chain(estimates).chain(ratios)))
}

pub fn compare(a: &Predictor, b: &Predictor, host: &dyn Host) -> Result<Answer> {
    let comparison = a.compare(b)?;
    Ok(Answer::new(json!(comparison), &comparison.warnings, host))
}

pub fn plot(model: &Predictor, request: Plot, host: &dyn Host) -> Result<Answer> {
    let mut drawing = Drawing::default();
    (drawing.terms, drawing.at) = (request.terms, profiles(&request.at));
    drawing.of = request.of.and_then(|name| quantity(&name).ok());
    drawing.level = request.level.unwrap_or(drawing.level);
    let figure = if request.proportional_hazards {
        model.proportional_hazards(drawing.level)
    } else {
        model.figure(&drawing)
    };
    Ok(with_figure(Answer::new(json!({}), &[], host), &figure?))
}

fn with_figure(mut answer: Answer, figure: &Figure) -> Answer {
    answer.json["svg"] = figure.svg().into();
    let points = figure.points();
    let labels = ["panel", "series", "axis", "x"].into_iter().enumerate();
    let labels = labels.map(|(j, name)| {
        text(name, points.iter().map(|own| [&own.panel, &own.series, &own.axis, &own.x][j]))
    });
    let bands = ["estimate", "low", "high"].into_iter().enumerate();
    answer.with(
        "points",
        labels.chain(bands.map(|(j, name)| numbers(name, points.iter().map(|own| own.band[j])))),
    )
}

pub fn export(model: &Predictor, Export { min_count }: Export, host: &dyn Host) -> Result<Answer> {
    let export = model.export(min_count)?;
    let json = json!({ "removed": export.removed, "largest_change": export.largest_change });
    Ok(Answer { model: Some(export.model), ..Answer::new(json, &[], host) })
}

pub fn effects(model: &Predictor, host: &dyn Host) -> Answer {
    let all = Vec::from_iter(model.effects());
    let labels = ["term", "group", "level", "effect"].into_iter().enumerate();
    let labels = labels.map(|(j, name)| {
        text(name, all.iter().map(|own| [&own.term, &own.group, &own.level, &own.effect][j]))
    });
    let values = [
        numbers("estimate", all.iter().map(|own| own.estimate)),
        numbers("se", all.iter().map(|own| own.se)),
    ];
    Answer::new(json!({}), &[], host).with("effects", labels.chain(values))
}
