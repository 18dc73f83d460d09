//! The R package's one entry point, which `R/native.R` calls. No R object points into Rust, so a fit survives `saveRDS`.

use std::{cell::RefCell, collections::HashMap};

use fitgraph::{Remedy, Setting, fit::Predictor, model::Formula};
use fitgraph_bindings::{Answer, Column, Failure, Frame, Host, Session, Values, option_name};
use savvy::{
    FunctionArgs, FunctionSexp, IntegerSexp, ListSexp, NotAvailableValue, OwnedListSexp, OwnedRealSexp,
    OwnedStringSexp, Sexp, StringSexp, TypedSexp, savvy,
};
use serde_json::json;

thread_local! {
    /// An engine for each set of settings, so that a second fit starts nothing.
    static SESSIONS: RefCell<HashMap<String, &'static Session>> = RefCell::default();
}

/// `lender` is a list of `headings`, `rows`, and the functions `column` and `tick`.
struct Caller {
    lender: ListSexp,
    /// A jump that R began, which goes on once Rust has unwound.
    raised: Option<savvy::Error>,
}

impl Caller {
    fn call<T>(
        &mut self,
        name: &str,
        call: impl FnOnce(Sexp) -> savvy::Result<T>,
    ) -> fitgraph_bindings::Result<T> {
        let part =
            self.lender.get(name).ok_or_else(|| savvy::Error::new(format!("the lender has no `{name}`")));
        part.and_then(call).map_err(|error| {
            self.raised = Some(error);
            Failure::Host
        })
    }
}

fn strings(vector: Sexp) -> savvy::Result<Vec<String>> {
    Ok(StringSexp::try_from(vector)?.iter().map(String::from).collect())
}

impl Host for Caller {
    fn headings(&mut self) -> fitgraph_bindings::Result<Vec<String>> {
        self.call("headings", strings)
    }

    fn rows(&mut self) -> fitgraph_bindings::Result<usize> {
        self.call("rows", |rows| Ok(i32::try_from(rows)? as usize))
    }

    /// It is a vector of doubles, or a list of `levels`, `codes` from 0, and `is_factor`.
    fn column(&mut self, name: &str) -> fitgraph_bindings::Result<Column> {
        self.call("column", |function| {
            let mut arguments = FunctionArgs::new();
            arguments.add("", name)?;
            let column = FunctionSexp::try_from(function)?.call(arguments)?;
            if let TypedSexp::Real(values) = Sexp(column.inner()).into_typed() {
                return Ok(Column::Numbers(values.to_vec()));
            }
            let parts = ListSexp::try_from(Sexp(column.inner()))?;
            let part = |name: &str| {
                parts.get(name).ok_or_else(|| savvy::Error::new(format!("a column has no `{name}`")))
            };
            let codes = IntegerSexp::try_from(part("codes")?)?.to_vec();
            Ok(Column::Labels {
                levels: strings(part("levels")?)?,
                codes,
                is_factor: part("is_factor")?.try_into()?,
            })
        })
    }

    fn tick(&mut self, traits: [usize; 2]) -> fitgraph_bindings::Result<()> {
        self.call("tick", |function| {
            let mut arguments = FunctionArgs::new();
            traits.into_iter().try_for_each(|count| arguments.add("", count as f64))?;
            FunctionSexp::try_from(function)?.call(arguments).map(drop)
        })
    }

    fn word(&self, remedy: &Remedy) -> String {
        word(remedy)
    }
}

/// Such as `na = list("smoking" = c(7, 9))`.
fn word(remedy: &Remedy) -> String {
    let name = option_name(&remedy.setting);
    let Some(value) = &remedy.value else { return format!("`{name}`") };
    let item =
        |text: &str| if text.parse::<f64>().is_ok() { text.to_owned() } else { json!(text).to_string() };
    let value = match remedy.setting {
        Setting::Missing | Setting::Kept | Setting::Levels => {
            format!("c({})", Vec::from_iter(value.split(',').map(item)).join(", "))
        }
        _ => item(value),
    };
    match &remedy.column {
        Some(column) => format!("`{name} = list({} = {value})`", json!(column)),
        None => format!("`{name} = {value}`"),
    }
}

/// A session lasts as long as R does.
fn session(settings: &str) -> fitgraph_bindings::Result<&'static Session> {
    if let Some(session) = SESSIONS.with_borrow(|sessions| sessions.get(settings).copied()) {
        return Ok(session);
    }
    let session = &*Box::leak(Box::new(Session::new(settings)?));
    SESSIONS.with_borrow_mut(|sessions| sessions.insert(settings.into(), session));
    Ok(session)
}

fn list(frame: Frame) -> savvy::Result<OwnedListSexp> {
    let mut list = OwnedListSexp::new(frame.len(), true)?;
    for (j, (heading, values)) in frame.into_iter().enumerate() {
        match values {
            Values::Numbers(mut values) => {
                values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = f64::na());
                list.set_name_and_value(j, &heading, OwnedRealSexp::try_from_slice(values)?)?;
            }
            Values::Text(values) => {
                let values = values.iter().map(|value| value.as_deref().unwrap_or(<&str>::na()));
                list.set_name_and_value(
                    j,
                    &heading,
                    OwnedStringSexp::try_from_slice(Vec::from_iter(values))?,
                )?;
            }
        }
    }
    Ok(list)
}

/// Gives a list of `json`, `frames` and `model`. The JSON of a failure has `error`, with its kind and its message.
#[savvy]
fn ask(
    settings: &str,
    verb: &str,
    request: &str,
    models: StringSexp,
    lender: ListSexp,
) -> savvy::Result<Sexp> {
    let mut caller = Caller { lender, raised: None };
    let mut answer = || {
        let read = |text| serde_json::from_str(text).map_err(|error| Failure::Option(error.to_string()));
        let models = models.iter().map(read).collect::<Result<Vec<Predictor>, _>>()?;
        session(settings)?.ask(verb, request, &models, &mut caller)
    };
    let failed =
        |failure: Failure| Answer { json: json!({ "error": failure.described(word) }), ..Answer::default() };
    let Answer { json, frames, model } = answer().unwrap_or_else(failed);
    if let Some(error) = caller.raised {
        return Err(error);
    }
    let mut each = OwnedListSexp::new(frames.len(), true)?;
    for (j, (name, frame)) in frames.into_iter().enumerate() {
        each.set_name_and_value(j, name, list(frame)?)?;
    }
    let model = model.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let mut all = OwnedListSexp::new(3, true)?;
    all.set_name_and_value(0, "json", OwnedStringSexp::try_from(json.to_string())?)?;
    all.set_name_and_value(1, "frames", each)?;
    all.set_name_and_value(2, "model", OwnedStringSexp::try_from_slice(model)?)?;
    all.into()
}

/// The functions that a formula may call without R's help.
#[savvy]
fn functions() -> savvy::Result<Sexp> {
    OwnedStringSexp::try_from_iter(Formula::functions())?.into()
}
