//! Reads a request's options, and names any that is wrong.

use std::num::NonZero;

use fitgraph::{
    cli::Inference,
    fit::{Options, Predictor},
};
use indexmap::IndexMap;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{Failure, Result};

/// Every field of `T` must have a default.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let refused = |error: serde_json::Error| Failure::Option(error.to_string());
    let options: Map<String, Value> = serde_json::from_str(text).map_err(refused)?;
    // Through `flatten`, serde neither names a field in an error nor refuses an unknown one. So each is tried alone.
    for (name, value) in &options {
        let alone = |value: &Value| T::deserialize(json!({ name: value }));
        let suits_no_field = json!({ "": {} });
        if alone(&suits_no_field).is_ok() {
            return Err(Failure::Option(format!("there is no option `{name}` here")));
        }
        alone(value).map_err(|error| Failure::Option(format!("the option `{name}` has an {error}")))?;
    }
    T::deserialize(Value::Object(options)).map_err(refused)
}

/// What any fit may be given, whatever its data.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    #[serde(flatten)]
    inference: Inference,
    sp: IndexMap<String, f64>,
    max_iterations: Option<NonZero<usize>>,
}

impl Search {
    pub fn options(&self, start: Option<&Predictor>) -> Options {
        let mut options = self.inference.options();
        (options.sp, options.start) = (self.sp.clone(), start.cloned());
        options.max_iterations = self.max_iterations.map_or(options.max_iterations, NonZero::get);
        options
    }
}
