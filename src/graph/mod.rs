//! A job as plain data: typed buffers, and steps that name the buffers they read and write.
//!
//! A [`Graph`] is built in Rust or parsed from TOML; `docs/graphs.md` describes both. A [`Library`]
//! resolves the names of its ops and of the graphs it calls.

mod bind;
mod call;
mod file;
mod flat;
mod flatten;
mod library;
mod masks;
mod on;
mod op;
mod regions;
mod scope;
mod step;
mod types;

use std::{any::Any, sync::Arc};

pub(crate) use call::Slot;
pub use call::{CpuCall, Mask, Shapes};
pub(crate) use flat::{Buffer as FlatBuffer, Check, Flat, Item, Ledger, Node as FlatNode, Role, Trips};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use library::Attached;
pub use library::{Library, Params};
pub use on::On;
pub(crate) use op::{Access, InParts, guarded};
pub use op::{Combine, Kernels, Op, Signature};
use serde::{Deserialize, Serialize};
pub use step::Step;
pub(crate) use types::Dim;

use crate::{DType, Result, value::Layout};

/// The symbol for the rows, in a graph and in an op.
pub(crate) const ROWS: &str = "n";

/// Buffers, and the steps that fill them.
///
/// ```
/// use fitgraph::graph::{Graph, Library, Step};
///
/// let graph = Graph::new("apply")
///     .input("matrix", "f64[m, k]")
///     .input("vector", "f64[k]")
///     .output("image", "f64[m]")
///     .step(
///         Step::op("product")
///             .with("indices", "ij,j->i")
///             .reads(["a = matrix", "b = vector"])
///             .writes(["c = image"]),
///     );
/// graph.validate(&Library::standard())?;
/// assert_eq!(graph.to_toml().parse::<Graph>()?, graph);
/// # Ok::<(), fitgraph::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    format: i64,
    name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    watch: Vec<String>,
    /// The inputs that a call need not bind, since they are then the nearest caller's buffers of the same names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inherits: Vec<String>,
    #[serde(default, skip_serializing_if = "toml::Table::is_empty")]
    params: toml::Table,
    #[serde(default)]
    inputs: IndexMap<String, String>,
    #[serde(default)]
    outputs: IndexMap<String, String>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    locals: IndexMap<String, String>,
    #[serde(default)]
    steps: Vec<Step>,
    /// A buffer that the builder declared again. TOML cannot.
    #[serde(skip)]
    declared_twice: Option<String>,
    #[serde(skip)]
    attached: Attached,
}

impl Graph {
    /// An empty graph.
    pub fn new(name: &str) -> Self {
        Self { format: file::FORMAT, name: name.into(), ..Self::default() }
    }

    /// The name by which other graphs call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Declares a parameter with its default. Steps refer to it as `"$name"`.
    pub fn param(mut self, name: &str, default: impl Into<toml::Value>) -> Self {
        self.params.insert(name.into(), default.into());
        self
    }

    /// The value of a parameter that the graph declares.
    pub fn get(&self, name: &str) -> Option<&toml::Value> {
        self.params.get(name)
    }

    /// Changes a parameter that the graph declares.
    pub fn set(self, name: &str, value: impl Into<toml::Value>) -> Result<Self> {
        flatten::require_param(&self, name, &self.name)?;
        Ok(self.param(name, value))
    }

    /// Gives the [factories](Library::with_op_factory) of its ops, and of those of the graphs that it calls, a value that
    /// TOML cannot hold. A parameter can name it.
    pub fn attach(mut self, name: &str, value: impl Any + Send + Sync) -> Self {
        self.attached.0.insert(name.into(), Arc::new(value));
        self
    }

    /// Declares an input, with a type such as `f64[fits, n]`. A final `?` makes it optional.
    pub fn input(mut self, name: &str, of: &str) -> Self {
        let earlier = self.inputs.insert(name.into(), of.into());
        self.note_declaration(name, earlier.is_some())
    }

    /// Declares a buffer that a run returns.
    pub fn output(mut self, name: &str, of: &str) -> Self {
        let earlier = self.outputs.insert(name.into(), of.into());
        self.note_declaration(name, earlier.is_some())
    }

    /// Declares a buffer that never leaves the device. That is needless if the step that first writes it decides its type.
    pub fn local(mut self, name: &str, of: &str) -> Self {
        let earlier = self.locals.insert(name.into(), of.into());
        self.note_declaration(name, earlier.is_some())
    }

    /// Makes some outputs locals, so that a run neither returns them nor holds them to its end.
    pub fn without_outputs<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.locals.extend(names.into_iter().filter_map(|name| self.outputs.shift_remove_entry(name)));
        self
    }

    fn note_declaration(self, name: &str, is_repeated: bool) -> Self {
        Self { declared_twice: self.declared_twice.or_else(|| is_repeated.then(|| name.into())), ..self }
    }

    /// Makes a trace plot an `f64` or `f64[fits]` buffer each time that it is written: of many fits, the largest.
    pub fn watch(mut self, buffer: &str) -> Self {
        self.watch.push(buffer.into());
        self
    }

    /// Appends a step.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub(crate) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Checks the graph with all of its optional inputs, and with none. Planning checks it again
    /// with those that are given.
    pub fn validate(&self, library: &Library) -> Result<()> {
        let required = self.inputs.iter().filter(|(_, of)| !of.trim_end().ends_with('?'));
        self.flatten(library, &self.inputs.keys().map(|name| (name.as_str(), None)).collect())?;
        self.flatten(library, &required.map(|(name, _)| (name.as_str(), None)).collect()).map(drop)
    }

    /// The name of each input, its element type if that is well formed, and whether it is optional.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Option<DType>, bool)> {
        self.inputs.iter().map(|(name, of)| {
            let of = types::substitute(of, &self.params).and_then(|of| of.parse::<types::Type>()).ok();
            (name.as_str(), of.as_ref().and_then(|of| of.dtype), of.is_some_and(|of| of.optional))
        })
    }

    /// The inputs that have rows.
    pub(crate) fn with_rows(&self) -> HashSet<&str> {
        let dims = |of: &str| types::substitute(of, &self.params).ok()?.parse::<types::Type>().ok()?.dims;
        let has_rows =
            |of: &str| dims(of).iter().flatten().flat_map(Dim::symbols).any(|symbol| symbol == ROWS);
        self.inputs.iter().filter(|(_, of)| has_rows(of)).map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.keys().map(String::as_str)
    }

    /// Validates the graph, and expands its calls.
    pub(crate) fn flatten(&self, library: &Library, given: &HashMap<&str, Option<&Layout>>) -> Result<Flat> {
        flatten::flatten(self, library, given)
    }
}
