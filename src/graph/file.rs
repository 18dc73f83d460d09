//! A graph as TOML.

use std::{fs::File, io::Read, path::Path, str::FromStr};

use serde::Deserialize;

use super::{Graph, Step, step::split};
use crate::{Error, Result, util::limits::MAX_GRAPH_BYTES};

/// The version of the file format that this release writes, and the newest that it reads.
pub(super) const FORMAT: i64 = 1;

impl Graph {
    /// Reads a file in the format that [`str::parse`] takes.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_GRAPH_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::file(path, error))?;
        let graph = check_length(&bytes).and_then(|()| match str::from_utf8(&bytes) {
            Ok(text) => text.parse(),
            Err(_) => Err(Error::graph("?", "is not UTF-8, as TOML must be")),
        });
        graph.map_err(|error| match error {
            Error::Graph { problem, .. } => Error::file(path, problem),
            other => other,
        })
    }

    /// The graph in the file format, which [`str::parse`] reads.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a graph holds only TOML values")
    }
}

fn check_length(text: &[u8]) -> Result<()> {
    let refused = || Error::graph("?", format!("is over the limit of {} MiB", MAX_GRAPH_BYTES >> 20));
    (text.len() <= MAX_GRAPH_BYTES).then_some(()).ok_or_else(refused)
}

impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The version is read first, so that a newer file is not blamed for its new keys.
        #[derive(Deserialize)]
        struct Heading {
            format: i64,
            name: Option<toml::Value>,
        }
        check_length(text.as_bytes())?;
        let malformed = |name: &str, error: toml::de::Error| Error::graph(name, error.to_string().trim_end());
        let Heading { format, name } = toml::from_str(text).map_err(|error| malformed("?", error))?;
        let name = name.as_ref().and_then(toml::Value::as_str).unwrap_or("?");
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::graph(name, format!("has format {format}, and this release reads {FORMAT}")));
        }
        let mut graph: Self = toml::from_str(text).map_err(|error| malformed(name, error))?;
        graph.steps.iter_mut().for_each(migrate);
        Ok(graph)
    }
}

/// Release 0.1.0's `expansion` had an input `steering`, which chose only the precision of XᵀWX.
fn migrate(step: &mut Step) {
    if step.call.as_deref() == Some("expansion") {
        step.reads.retain(|binding| split(binding).0 != "steering");
    }
    step.body.iter_mut().chain(&mut step.r#else).chain(step.parts.values_mut().flatten()).for_each(migrate);
}
