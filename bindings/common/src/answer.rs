//! What goes back to a package.

use fitgraph::{Warning, fit::Predictor};
use serde_json::{Value, json};

use crate::Host;

#[derive(Default)]
pub struct Answer {
    /// An object, in which a number that is not finite is null.
    pub json: Value,
    pub frames: Vec<(&'static str, Frame)>,
    pub model: Option<Predictor>,
}

/// Columns of one length, under their headings.
pub type Frame = Vec<(String, Values)>;

pub enum Values {
    Numbers(Vec<f64>),
    Text(Vec<Option<String>>),
}

impl Answer {
    pub(crate) fn new(mut json: Value, warnings: &[Warning], host: &dyn Host) -> Self {
        let of = |warning: &Warning| json!({ "concern": warning.concern, "message": warning.message.worded(|remedy| host.word(remedy)) });
        json["warnings"] = warnings.iter().map(of).collect();
        Self { json, ..Self::default() }
    }

    pub(crate) fn with(
        mut self,
        name: &'static str,
        columns: impl IntoIterator<Item = (String, Values)>,
    ) -> Self {
        self.frames.push((name, columns.into_iter().collect()));
        self
    }
}

pub(crate) fn numbers(name: &str, values: impl IntoIterator<Item = f64>) -> (String, Values) {
    (name.into(), Values::Numbers(values.into_iter().collect()))
}

pub(crate) fn text(name: &str, values: impl IntoIterator<Item = impl ToString>) -> (String, Values) {
    optional_text(name, values.into_iter().map(Some))
}

pub(crate) fn optional_text(
    name: &str,
    values: impl IntoIterator<Item = Option<impl ToString>>,
) -> (String, Values) {
    (
        name.into(),
        Values::Text(values.into_iter().map(|value| value.map(|value| value.to_string())).collect()),
    )
}
