//! The ops and graphs that a graph can name.

use std::{fmt, sync::Arc};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::{Graph, Op};
use crate::{Error, Precision, Result, error::nearest};

type Factory = dyn Fn(toml::Table) -> Result<Arc<dyn Op>, String> + Send + Sync;

/// Ops and graphs by name. Adding a name again replaces it, so a caller can swap any built-in part.
#[derive(Clone)]
pub struct Library {
    ops: IndexMap<String, Arc<Factory>>,
    graphs: IndexMap<String, Arc<Graph>>,
    /// That of the engine that has it, which `$precision` stands for in a graph with no such parameter.
    pub(crate) precision: Precision,
}

impl Library {
    pub(crate) fn empty() -> Self {
        Self { ops: IndexMap::new(), graphs: IndexMap::new(), precision: Precision::Double }
    }

    /// Adds an op that takes no parameters.
    pub fn with_op(mut self, name: &str, op: impl Op) -> Self {
        let op: Arc<dyn Op> = Arc::new(op);
        let factory = move |params: toml::Table| match params.keys().next() {
            Some(param) => Err(format!("it takes no parameters, but was given `{param}`")),
            None => Ok(op.clone()),
        };
        self.ops.insert(name.into(), Arc::new(factory));
        self
    }

    /// Adds an op that is deserialised, for each node, from that node's parameters.
    pub fn with_op_type<T: Op + DeserializeOwned>(mut self, name: &str) -> Self {
        let factory = |params: toml::Table| match params.try_into::<T>() {
            Ok(op) => Ok(Arc::new(op) as Arc<dyn Op>),
            Err(error) => Err(error.to_string().trim_end().replace('\n', " ")),
        };
        self.ops.insert(name.into(), Arc::new(factory));
        self
    }

    /// Adds a graph that others can call.
    pub fn with_graph(mut self, graph: Graph) -> Self {
        self.graphs.insert(graph.name.clone(), Arc::new(graph));
        self
    }

    /// A copy of the graph of this name.
    pub fn graph(&self, name: &str) -> Result<Graph> {
        self.callee(name).cloned().map_err(|problem| Error::graph(name, problem))
    }

    /// The names of the ops.
    pub fn ops(&self) -> impl Iterator<Item = &str> {
        self.ops.keys().map(String::as_str)
    }

    /// The names of the graphs.
    pub fn graphs(&self) -> impl Iterator<Item = &str> {
        self.graphs.keys().map(String::as_str)
    }

    pub(super) fn callee(&self, name: &str) -> Result<&Graph, String> {
        let unknown = || format!("there is no graph `{name}`{}", nearest(name, self.graphs()));
        self.graphs.get(name).map(Arc::as_ref).ok_or_else(unknown)
    }

    pub(super) fn op(&self, name: &str, params: toml::Table) -> Result<Arc<dyn Op>, String> {
        let unknown = || format!("there is no op `{name}`{}", nearest(name, self.ops()));
        self.ops.get(name).ok_or_else(unknown)?(params).map_err(|problem| format!("op `{name}`: {problem}"))
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library").field("ops", &self.ops.keys()).field("graphs", &self.graphs.keys()).finish()
    }
}
