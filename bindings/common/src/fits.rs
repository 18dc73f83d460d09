//! Single fits.

use fitgraph::{
    Engine,
    cli::{Choice, Terms, summary},
    fit::{self, Fit, Options, Predictor},
    model::{self, Matrices, Model},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Answer, Failure, Frame, Host, Result,
    answer::{numbers, optional_text, text},
    data::{Source, rows_frame},
    request::Search,
    wait,
};

/// A formula with its data.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Specification {
    #[serde(flatten)]
    pub source: Source,
    #[serde(flatten)]
    pub terms: Terms,
    #[serde(flatten)]
    pub choice: Choice,
    pub weights: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Single<T> {
    #[serde(flatten)]
    pub of: T,
    #[serde(flatten)]
    search: Search,
    fitted: bool,
}

impl Specification {
    pub fn terms(&self) -> Result<&Terms> {
        let is_given = !self.terms.formula.is_empty();
        is_given.then_some(&self.terms).ok_or_else(|| Failure::Option("a formula is needed".into()))
    }
}

impl<T> Single<T> {
    pub fn options(&self, start: Option<&Predictor>) -> Options {
        let mut options = self.search.options(start);
        (options.fitted, options.test_terms) = (self.fitted, true);
        options
    }
}

pub fn formula(
    engine: &Engine,
    request: Single<Specification>,
    start: Option<&Predictor>,
    host: &mut dyn Host,
) -> Result<Answer> {
    let Specification { source, choice, weights, .. } = &request.of;
    let (formula, family, weights) = (request.of.terms()?.formula()?, choice.family()?, weights.clone());
    let columns = formula.columns().map(String::from).chain(weights.clone()).collect();
    let table = source.read(engine, host, columns, formula.reading(&source.reading.options()))?;
    let build =
        move || Ok((Model::from_formula(&table, &formula, family, weights.as_deref())?, table.into_ids()));
    let (model, ids) = wait(host, engine.compute_as("build the design", build))?;
    let fit = wait(host, fit::fit(engine, &model, &request.options(start)))?;
    Ok(answer(fit, model.terms(), || rows_frame(&ids, model.rows()), host))
}

pub fn matrices(
    engine: &Engine,
    matrices: Matrices,
    request: Single<Choice>,
    host: &mut dyn Host,
) -> Result<Answer> {
    let family = request.of.family()?;
    let model =
        wait(host, engine.compute_as("build the design", move || Model::from_matrices(matrices, family)))?;
    let fit = wait(host, fit::fit(engine, &model, &request.options(None)))?;
    Ok(answer(fit, model.terms(), || rows_frame(&Default::default(), model.rows()), host))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Interval {
    level: f64,
    df: Vec<f64>,
}

/// The standard errors to either side of each estimate, by its degrees of freedom. With none there is one answer for all.
pub fn reach(Interval { level, df }: Interval, host: &dyn Host) -> Result<Answer> {
    let each = df.iter().copied().map(Some).chain(df.is_empty().then_some(None));
    let reaches = each.map(|df| fit::reach(level, df)).collect::<fitgraph::Result<Vec<_>>>()?;
    Ok(Answer::new(json!({ "reach": reaches }), &[], host))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    labels: [String; 2],
}

/// The one whose words make it the case, if either's do.
pub fn case(Labels { labels }: Labels, host: &dyn Host) -> Answer {
    let case = model::find_case(labels.each_ref().map(String::as_str)).map(|place| &labels[place]);
    Answer::new(json!({ "case": case }), &[], host)
}

/// As in mgcv, those of one smooth are numbered from 1, as in `s(age).2`.
fn coefficient_names(fit: &Fit, terms: &model::Terms) -> Vec<String> {
    if fit.formula.is_none() {
        return (0..fit.beta.len()).map(|j| format!("x{j}")).collect();
    }
    let is_parametric = |name: &String| fit.parametric.iter().any(|own| own.name == *name);
    let numbered = |run: &[String]| match run {
        [only] if is_parametric(only) => vec![only.clone()],
        _ => run.iter().zip(1..).map(|(name, number)| format!("{name}.{number}")).collect(),
    };
    terms.names().chunk_by(|a, b| a == b).flat_map(numbered).collect()
}

/// Its coefficients are those that have a covariance. `whole` names the term of any that is tested with others.
pub fn answer(mut fit: Fit, terms: &model::Terms, rows: impl FnOnce() -> Frame, host: &dyn Host) -> Answer {
    let mut json = summary(&fit);
    json.as_object_mut().map(|json| json.remove("beta"));
    json["formula"] = json!(fit.formula);
    json["text"] = fit.to_string().into();
    json["execution"] = json!(fit.execution);
    json["seconds"] = fit.elapsed.as_secs_f64().into();

    let (names, wholes) = (&coefficient_names(&fit, terms), terms.wholes());
    let mut rest = fit.parametric.iter().peekable();
    let parametric = Vec::from_iter(names.iter().map(|name| rest.next_if(|own| own.name == *name)));
    json["t_df"] =
        parametric.iter().filter_map(|own| own.and_then(|own| own.df).or(fit.error_df())).collect();
    let se = |j: usize| parametric[j].map_or_else(|| fit.covariance[[j, j]].sqrt(), |own| own.se);
    let coefficients = [
        text("term", names),
        numbers("estimate", fit.beta[..names.len()].iter().copied()),
        numbers("se", (0..names.len()).map(se)),
        numbers("p", parametric.iter().map(|own| own.map_or(f64::NAN, |own| own.p))),
        optional_text(
            "whole",
            (0..names.len()).map(|j| wholes.iter().find(|own| own.1.contains(&j)).map(|own| own.0)),
        ),
        optional_text("test", parametric.iter().map(|own| own.map(|own| own.test))),
    ];
    let smooths = [
        text("term", fit.smooths.iter().map(|own| &own.label)),
        numbers("edf", fit.smooths.iter().map(|own| own.edf)),
        numbers("ref_df", fit.smooths.iter().map(|own| own.reference_df)),
        numbers("statistic", fit.smooths.iter().map(|own| own.statistic)),
        numbers("p", fit.smooths.iter().map(|own| own.p)),
        text("test", fit.smooths.iter().map(|own| own.test)),
    ];
    let mut answer = Answer::new(json, &fit.warnings, host)
        .with("coefficients", coefficients)
        .with("smooths", smooths)
        .with("covariance", [numbers("values", fit.covariance.iter().copied())]);
    if let Some(fitted) = fit.fitted.take() {
        let first =
            [("eta", fitted.eta), ("eta_se", fitted.eta_se), ("mu", fitted.mu), ("mu_se", fitted.mu_se)];
        let others = fitted.others.into_iter().map(|(name, values)| numbers(&name, values));
        answer = answer
            .with("rows", rows())
            .with("fitted", first.map(|(name, values)| numbers(name, values)).into_iter().chain(others));
    }
    Answer { model: fit.predictor, ..answer }
}
