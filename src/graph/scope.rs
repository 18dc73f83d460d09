//! What the names in a step mean, where that step stands.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexMap;

use super::{
    Library, On, Step,
    types::{Bindings, param},
};
use crate::{Error, Result, error::nearest};

/// The names of one graph.
#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    pub steps: &'a [Step],
    /// What the full names of its buffers start with.
    pub prefix: String,
    pub params: toml::Table,
    pub bindings: Bindings,
    /// The buffers that it declares. `None` is an optional input that was left out.
    pub names: IndexMap<CompactString, Option<usize>, RandomState>,
    /// The locals that its steps have made so far.
    pub inferred: Rc<RefCell<IndexMap<CompactString, usize, RandomState>>>,
    /// How many times its steps name each buffer.
    pub mentions: Rc<OnceCell<HashMap<CompactString, usize>>>,
    pub inputs: HashSet<String>,
    /// The caller's buffers that leave out `fits`, and that this graph sees with it.
    pub lifted: HashSet<String>,
}

/// Where a step stands.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub scope: &'a Scope<'a>,
    pub path: &'a str,
    /// The fits that are active here.
    pub mask: Option<usize>,
    /// The nearest pin around it.
    pub on: Option<On>,
    /// The step that called this graph, and its place.
    pub caller: Option<(&'a Step, &'a Place<'a>)>,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<Option<usize>> {
        self.names.get(name).copied().or_else(|| self.inferred.borrow().get(name).copied().map(Some))
    }

    /// Whether writing this name makes a local. One that no other step names is more likely a slip than a buffer.
    pub fn is_new_local(&self, name: &str) -> bool {
        let count = || {
            let mut counts = HashMap::default();
            for step in self.steps {
                step.each_name(&mut |name| *counts.entry(name.into()).or_default() += 1);
            }
            counts
        };
        self.find(name).is_none()
            && self.mentions.get_or_init(count).get(name).is_some_and(|&count| count > 1)
    }
}

impl Place<'_> {
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::graph(self.path, problem)
    }

    /// The buffer of this name here, or else in the nearest caller that has one.
    pub fn inherited(&self, name: &str) -> Option<Option<usize>> {
        self.scope.find(name).or_else(|| self.caller?.1.inherited(name))
    }

    pub fn lookup(&self, name: &str) -> Result<Option<usize>> {
        self.scope.find(name).ok_or_else(|| {
            let inferred = self.scope.inferred.borrow();
            let hint =
                nearest(name, self.scope.names.keys().chain(inferred.keys()).map(CompactString::as_str));
            self.error(format!("buffer `{name}` is not declared{hint}"))
        })
    }

    /// A step's parameters, with each `$name` replaced. One that is `$name?` is left out if it is 1.
    pub fn params(&self, step: &Step, library: &Library) -> Result<toml::Table> {
        let mut params = toml::Table::new();
        for (key, value) in &step.with {
            let Some(text) = value.as_str().and_then(|text| text.strip_prefix('$')) else {
                params.insert(key.clone(), value.clone());
                continue;
            };
            let name = text.trim_end_matches('?');
            let unknown = || self.error(format!("parameter `{name}` is not declared"));
            let engine_precision = || (name == "precision").then(|| library.precision.to_string().into());
            let value = param(&self.scope.params, name).or_else(engine_precision).ok_or_else(unknown)?;
            if name == text || value.as_integer() != Some(1) {
                params.insert(key.clone(), value);
            }
        }
        Ok(params)
    }

    /// The text of the parameter that `$name` names, or else the name itself.
    pub fn label<'s>(&'s self, name: &'s str) -> &'s str {
        name.strip_prefix('$').and_then(|param| self.scope.params.get(param)?.as_str()).unwrap_or(name)
    }
}
