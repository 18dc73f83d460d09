//! The ops and graphs that a graph can name.

use std::{any::Any, fmt, sync::Arc};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::{Graph, Op};
use crate::{Error, Precision, Result, error::nearest};

type Factory = dyn Fn(Params) -> Result<Arc<dyn Op>, String> + Send + Sync;

type Sizes = fn(&mut Params) -> Vec<(&'static str, usize)>;

/// The parameters of one node, for the factory of its op.
pub struct Params<'a> {
    pub(super) table: toml::Table,
    pub(super) attached: &'a Attached,
}

/// What a graph has been [given](Graph::attach) that TOML cannot hold.
#[derive(Clone, Debug, Default)]
pub(super) struct Attached(pub IndexMap<String, Arc<dyn Any + Send + Sync>>);

impl Params<'_> {
    /// Removes a parameter. One that the factory leaves is refused.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        let parse = |value: toml::Value| {
            value.try_into().map_err(|error| format!("{} in `{name}`", one_line(&error)))
        };
        self.table.remove(name).map(parse).transpose()
    }

    /// What was [attached](Graph::attach) under this name to the graph that is being planned.
    pub fn attached<T: Any>(&self, name: &str) -> Option<&T> {
        self.attached.0.get(name)?.downcast_ref()
    }
}

fn one_line(error: &toml::de::Error) -> String {
    error.to_string().trim_end().replace('\n', " ")
}

/// Only the names can be compared.
impl PartialEq for Attached {
    fn eq(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
    }
}

/// Ops and graphs by name. Adding a name again replaces it, so a caller can swap any built-in part.
#[derive(Clone)]
pub struct Library {
    ops: IndexMap<String, Arc<Factory>, RandomState>,
    graphs: IndexMap<String, Arc<Graph>>,
    sizes: IndexMap<String, Sizes>,
    /// The engine's precision, which `$precision` stands for in a graph with no such parameter.
    pub(crate) precision: Precision,
}

impl Library {
    pub(crate) fn empty() -> Self {
        Self {
            ops: IndexMap::default(),
            graphs: IndexMap::new(),
            sizes: IndexMap::new(),
            precision: Precision::Double,
        }
    }

    /// Adds an op that takes no parameters.
    pub fn with_op(mut self, name: &str, op: impl Op) -> Self {
        let op: Arc<dyn Op> = Arc::new(op);
        let factory = move |params: Params| match params.table.keys().next() {
            Some(param) => Err(format!("it takes no parameters, but was given `{param}`")),
            None => Ok(op.clone()),
        };
        self.ops.insert(name.into(), Arc::new(factory));
        self
    }

    /// Adds an op that is deserialised, for each node, from that node's parameters.
    pub fn with_op_type<T: Op + DeserializeOwned>(self, name: &str) -> Self {
        self.with_op_factory(name, |params| {
            std::mem::take(&mut params.table).try_into::<T>().map_err(|error| one_line(&error))
        })
    }

    /// Adds an op that a function makes for each node, or says what is wrong with that node's parameters.
    pub fn with_op_factory<T: Op>(
        mut self,
        name: &str,
        make: impl Fn(&mut Params) -> Result<T, String> + Send + Sync + 'static,
    ) -> Self {
        let factory = move |mut params: Params| {
            let op = make(&mut params)?;
            match params.table.keys().next() {
                Some(param) => Err(format!("unknown field `{param}`")),
                None => Ok(Arc::new(op) as Arc<dyn Op>),
            }
        };
        self.ops.insert(name.into(), Arc::new(factory));
        self
    }

    /// Adds a graph that others can call.
    pub fn with_graph(mut self, graph: Graph) -> Self {
        self.graphs.insert(graph.name.clone(), Arc::new(graph));
        self
    }

    /// Gives each graph that has this parameter the sizes that follow from its value. They are written as
    /// `$family.predictors` is. A value that makes no sense needs none, since an op will refuse it.
    pub fn with_sizes(mut self, param: &str, sizes: fn(&mut Params) -> Vec<(&'static str, usize)>) -> Self {
        self.sizes.insert(param.into(), sizes);
        self
    }

    /// A graph's parameters, and their sizes.
    pub(super) fn sized(&self, mut params: toml::Table, attached: &Attached) -> toml::Table {
        for (param, sizes) in &self.sizes {
            let Some(value) = params.get(param) else { continue };
            let table = toml::Table::from_iter([(param.clone(), value.clone())]);
            let sizes = sizes(&mut Params { table, attached }).into_iter();
            params.extend(sizes.map(|(name, size)| (format!("{param}.{name}"), (size as i64).into())));
        }
        params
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

    pub(super) fn op(&self, name: &str, params: Params) -> Result<Arc<dyn Op>, String> {
        let unknown = || format!("there is no op `{name}`{}", nearest(name, self.ops()));
        self.ops.get(name).ok_or_else(unknown)?(params).map_err(|problem| format!("op `{name}`: {problem}"))
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library").field("ops", &self.ops.keys()).field("graphs", &self.graphs.keys()).finish()
    }
}
