//! One step of a graph: a node or a region. The builder and the file format share this form.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::On;

/// A node, which runs an op, or a region, which runs other steps.
///
/// A binding is `"port = buffer"`, or one name for both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub(super) name: Option<String>,
    pub(super) op: Option<String>,
    pub(super) call: Option<String>,
    pub(super) part: Option<String>,
    pub(super) r#if: Option<String>,
    pub(super) given: Option<String>,
    pub(super) r#while: Option<String>,
    pub(super) retry: Option<String>,
    pub(super) on: Option<On>,
    pub(super) cap: Option<u32>,
    pub(super) band: Option<String>,
    pub(super) mark: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) at_least_once: bool,
    #[serde(skip_serializing_if = "toml::Table::is_empty")]
    pub(super) with: toml::Table,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) reads: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) writes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) updates: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) body: Vec<Step>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) r#else: Vec<Step>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub(super) parts: IndexMap<String, Vec<Step>>,
    /// A part that the builder gave again. TOML cannot.
    #[serde(skip)]
    pub(super) given_twice: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Op,
    Call,
    Part,
    If,
    Given,
    While,
    Retry,
}

impl Step {
    /// Runs the library's op of this name.
    pub fn op(name: &str) -> Self {
        Self { op: Some(name.into()), ..Self::default() }
    }

    /// Runs the library's graph of this name, reading its inputs and writing its outputs.
    pub fn call(graph: &str) -> Self {
        Self { call: Some(graph.into()), ..Self::default() }
    }

    /// Runs the steps that this graph's caller gives [`with_part`](Self::with_part), or else `default`.
    pub fn part(name: &str, default: impl Into<Vec<Step>>) -> Self {
        Self { part: Some(name.into()), body: default.into(), ..Self::default() }
    }

    /// An `if` region: runs `body` if any element of the buffer `flag` is set.
    pub fn when(flag: &str, body: impl Into<Vec<Step>>) -> Self {
        Self { r#if: Some(flag.into()), body: body.into(), ..Self::default() }
    }

    /// Runs `body` if `condition` names an optional input that was given, or is a true comparison of sizes
    /// such as `"k > 4096"`. Planning settles it, so it costs nothing.
    pub fn given(condition: &str, body: impl Into<Vec<Step>>) -> Self {
        Self { given: Some(condition.into()), body: body.into(), ..Self::default() }
    }

    /// A `while` region: runs `body` while any element of `flag` is set, at most `cap` times.
    pub fn repeat(flag: &str, cap: u32, body: impl Into<Vec<Step>>) -> Self {
        Self { r#while: Some(flag.into()), cap: Some(cap), body: body.into(), ..Self::default() }
    }

    /// Runs `body` with a larger `ridge` for as long as its `status` is "not positive definite".
    pub fn retry(status: &str, ridge: &str, body: impl Into<Vec<Step>>) -> Self {
        Self { retry: Some(status.into()), body: body.into(), ..Self::default() }
            .writes([format!("ridge = {ridge}").as_str()])
    }

    /// Gives the step its name in plans, reports and errors.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Pins all its nodes to a device, by its position among the engine's, or to [the host](On::Cpu). A step inside it
    /// may have a pin of its own.
    pub fn on(self, on: impl Into<On>) -> Self {
        Self { on: Some(on.into()), ..self }
    }

    /// Sets a parameter of the op, the called graph or the `retry`.
    pub fn with(mut self, param: &str, value: impl Into<toml::Value>) -> Self {
        self.with.insert(param.into(), value.into());
        self
    }

    /// Gives a called graph the steps for one of its [parts](Self::part). They use the caller's buffers.
    pub fn with_part(mut self, name: &str, steps: impl Into<Vec<Step>>) -> Self {
        if self.parts.insert(name.into(), steps.into()).is_some() {
            self.given_twice = Some(name.into());
        }
        self
    }

    /// Binds ports that are only read.
    pub fn reads<'a>(mut self, bindings: impl IntoIterator<Item = &'a str>) -> Self {
        self.reads.extend(bindings.into_iter().map(Into::into));
        self
    }

    /// Binds ports that are only written.
    pub fn writes<'a>(mut self, bindings: impl IntoIterator<Item = &'a str>) -> Self {
        self.writes.extend(bindings.into_iter().map(Into::into));
        self
    }

    /// Binds ports that are read and then written.
    pub fn updates<'a>(mut self, bindings: impl IntoIterator<Item = &'a str>) -> Self {
        self.updates.extend(bindings.into_iter().map(Into::into));
        self
    }

    /// The steps that [`when`](Self::when) or [`given`](Self::given) runs instead of its body.
    pub fn otherwise(self, steps: impl Into<Vec<Step>>) -> Self {
        Self { r#else: steps.into(), ..self }
    }

    /// Makes a loop run its first trip untested, which saves reading the flag.
    pub fn at_least_once(self) -> Self {
        Self { at_least_once: true, ..self }
    }

    /// Names the bands that a trace draws for a loop's trips. By default they have the loop's name.
    pub fn band(self, name: &str) -> Self {
        Self { band: Some(name.into()), ..self }
    }

    /// Makes a trace draw no bands for a loop, but a mark of this name for each trip after the first.
    pub fn mark(self, name: &str) -> Self {
        Self { mark: Some(name.into()), ..self }
    }

    fn inner(&self) -> impl Iterator<Item = &Self> {
        self.body.iter().chain(&self.r#else).chain(self.parts.values().flatten())
    }

    pub(super) fn runs_part(&self, name: &str) -> bool {
        self.part.as_deref() == Some(name) || self.inner().any(|step| step.runs_part(name))
    }

    /// Whether it runs a part that has no default.
    pub(super) fn needs_caller(&self) -> bool {
        self.part.is_some() && self.body.is_empty() || self.inner().any(Self::needs_caller)
    }

    /// Calls `visit` with each buffer that it names, or that a step inside it does.
    pub(super) fn each_name(&self, visit: &mut impl FnMut(&str)) {
        let bound =
            self.reads.iter().chain(&self.writes).chain(&self.updates).map(|binding| split(binding).1);
        bound
            .chain([&self.r#if, &self.r#while].into_iter().flatten().map(String::as_str))
            .for_each(&mut *visit);
        self.inner().for_each(|step| step.each_name(visit));
    }

    /// What the step is, with the op, graph or buffer that it names.
    pub(super) fn kind(&self) -> Result<(Kind, &str), String> {
        use Kind::*;
        let keys = [
            (Op, "op", &self.op),
            (Call, "call", &self.call),
            (Part, "part", &self.part),
            (If, "if", &self.r#if),
            (Given, "given", &self.given),
            (While, "while", &self.r#while),
            (Retry, "retry", &self.retry),
        ];
        let mut set = keys.into_iter().filter_map(|(kind, key, name)| Some((kind, key, name.as_deref()?)));
        let (Some((kind, key, subject)), None) = (set.next(), set.next()) else {
            return Err(
                "a step needs exactly one of `op`, `call`, `part`, `if`, `given`, `while` and `retry`".into(),
            );
        };
        if let Some(part) = &self.given_twice {
            return Err(format!("part `{part}` is given twice"));
        }
        let extras: [(_, _, &[Kind]); 11] = [
            ("band", self.band.is_some(), &[While]),
            ("mark", self.mark.is_some(), &[While]),
            ("cap", self.cap.is_some(), &[While]),
            ("at_least_once", self.at_least_once, &[While]),
            ("with", !self.with.is_empty(), &[Op, Call, Retry]),
            ("reads", !self.reads.is_empty(), &[Op, Call]),
            ("writes", !self.writes.is_empty(), &[Op, Call, Retry]),
            ("updates", !self.updates.is_empty(), &[Op]),
            ("body", !self.body.is_empty(), &[Part, If, Given, While, Retry]),
            ("parts", !self.parts.is_empty(), &[Call]),
            ("else", !self.r#else.is_empty(), &[If, Given]),
        ];
        match extras.iter().find(|(_, used, kinds)| *used && !kinds.contains(&kind)) {
            Some((extra, ..)) => Err(format!("`{key}` takes no `{extra}`")),
            None => Ok((kind, subject)),
        }
    }
}

/// The port and the buffer of a binding.
pub(super) fn split(binding: &str) -> (&str, &str) {
    let (port, buffer) = binding.split_once('=').unwrap_or((binding, binding));
    (port.trim(), buffer.trim())
}
