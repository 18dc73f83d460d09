//! Validates a graph while expanding it: its buffers, nodes and calls. `regions` does the rest.

use std::{borrow::Cow, collections::hash_map::Entry, fmt::Write, sync::Arc};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{
    Access, Dim, Graph, Library, Op, Signature, Step,
    flat::{Buffer, Check, Flat, Item, Node, Role},
    guarded,
    step::{Kind, split},
    types::{Bindings, Type, lacks_fits, substitute},
};
use crate::{
    DType, Error, Result,
    error::nearest,
    limits::{MOST_BUFFERS, MOST_GRAPH_DEPTH, MOST_NAME_BYTES, MOST_STEPS, MOST_SYMBOLS},
};

pub(super) struct Flattener<'a> {
    pub library: &'a Library,
    pub flat: Flat,
    /// The buffers that hold a value on every path to this point.
    pub written: HashSet<usize>,
    /// Nodes that run once, before all others.
    pub prologue: Vec<Item>,
    pub callers: Vec<&'a str>,
    /// The size of each of the top graph's symbols, unless there are no data.
    pub sizes: HashMap<String, usize>,
    /// What has been expanded so far.
    spent: Spent,
    /// The types of ports, each of which is parsed once.
    types: HashMap<String, Type>,
    /// The last op of each name, with its signature. One that takes no parameters is the same in every node.
    signatures: HashMap<CompactString, (Arc<dyn Op>, Arc<Signature>)>,
}

/// The counts that have limits.
#[derive(Default)]
struct Spent {
    steps: usize,
    buffers: usize,
    /// The regions and calls around this point, and the top graph.
    depth: usize,
}

/// The names of one graph.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub params: toml::Table,
    pub bindings: Bindings,
    /// `None` is an optional input that was left out.
    pub names: IndexMap<CompactString, Option<usize>, RandomState>,
    pub inputs: HashSet<String>,
    /// The caller's buffers that leave out `fits`, and that this graph sees with it.
    lifted: HashSet<String>,
}

/// Where a step stands.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub scope: &'a Scope,
    pub path: &'a str,
    /// The fits that are active here.
    pub mask: Option<usize>,
    /// The step that called this graph, and its place.
    pub caller: Option<(&'a Step, &'a Place<'a>)>,
}

impl Place<'_> {
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::graph(self.path, problem)
    }

    pub fn lookup(&self, name: &str) -> Result<Option<usize>> {
        let hint = || nearest(name, self.scope.names.keys().map(CompactString::as_str));
        let unknown = || self.error(format!("buffer `{name}` is not declared{}", hint()));
        self.scope.names.get(name).copied().ok_or_else(unknown)
    }

    /// A step's parameters, with each `$name` replaced.
    pub fn params(&self, step: &Step, library: &Library) -> Result<toml::Table> {
        let resolve = |value: &toml::Value| match value.as_str().and_then(|text| text.strip_prefix('$')) {
            None => Ok(value.clone()),
            Some(name) => {
                let unknown = || self.error(format!("parameter `{name}` is not declared"));
                let engines = || (name == "precision").then(|| library.precision.to_string().into());
                self.scope.params.get(name).cloned().or_else(engines).ok_or_else(unknown)
            }
        };
        step.with.iter().map(|(key, value)| Ok((key.clone(), resolve(value)?))).collect()
    }
}

/// `given` has the shape of each input, which is empty if there are no data.
pub(super) fn flatten(graph: &Graph, library: &Library, given: &HashMap<&str, &[usize]>) -> Result<Flat> {
    let (flat, written, sizes, types, signatures) = Default::default();
    let mut this = Flattener {
        library,
        flat,
        written,
        prologue: Vec::new(),
        callers: Vec::new(),
        sizes,
        spent: Spent::default(),
        types,
        signatures,
    };
    let (mut bound, mut bindings) = (IndexMap::new(), Bindings::default());
    require_distinct_names(graph, &graph.name)?;
    for (name, of) in &graph.inputs {
        let (dtype, dims, optional) = declared(&graph.name, name, of, &graph.params)?;
        if let Some(shape) = given.get(name.as_str()) {
            for (i, (symbol, added)) in
                dims.iter().enumerate().filter_map(|(i, dim)| Some((i, dim.sole_symbol()?)))
            {
                bindings.symbols.push((symbol.into(), Dim::Symbol(symbol.into())));
                shape
                    .get(i)
                    .map(|size| this.sizes.entry(symbol.into()).or_insert(size.saturating_sub(added)));
            }
            let id = this.add_buffer(name.clone(), dtype, dims, Role::Input);
            this.written.insert(id);
            bound.insert(name.as_str(), id);
        } else if !optional {
            return Err(Error::input(
                name,
                format!("is an input of graph `{}`, and was not given", graph.name),
            ));
        }
    }
    let mut dims = this.flat.buffers.iter().flat_map(|input| input.dims.iter().map(|dim| (&input.name, dim)));
    if let Some((name, dim)) = dims.find(|(_, dim)| bindings.get(dim).is_none()) {
        let problem = format!("buffer `{name}` has dimension `{dim}`, whose symbols no given input settles");
        return Err(Error::graph(&graph.name, problem));
    }
    let scope = Scope { params: graph.params.clone(), bindings, ..Scope::default() };
    let body = this.expand(graph, scope, &bound, &graph.name, None)?;
    this.prologue.extend(body);
    Ok(Flat { body: this.prologue, ..this.flat })
}

pub(super) fn require_param(graph: &Graph, name: &str, at: &str) -> Result<()> {
    let hint = || nearest(name, graph.params.keys().map(String::as_str));
    let unknown = || Error::graph(at, format!("`{}` has no parameter `{name}`{}", graph.name, hint()));
    graph.params.get(name).map(drop).ok_or_else(unknown)
}

/// The builder cannot fail, so it leaves this to validation.
fn require_distinct_names(graph: &Graph, at: &str) -> Result<()> {
    let refused = |name| Err(Error::graph(at, format!("buffer `{name}` is declared twice")));
    graph.declared_twice.as_ref().map_or(Ok(()), refused)
}

/// A name is always kept behind the path of its place.
fn check_name(path: &str, name: &str) -> Result<()> {
    if path.len() + 1 + name.len() > MOST_NAME_BYTES {
        let problem = format!("the path to `{name:.40}` is over {MOST_NAME_BYTES} bytes long");
        return Err(Error::graph(format!("{path:.MOST_NAME_BYTES$}"), problem));
    }
    Ok(())
}

/// The element type, dimensions and optionality in a buffer's declaration.
fn declared(at: &str, name: &str, of: &str, params: &toml::Table) -> Result<(DType, Vec<Dim>, bool)> {
    let refused = |problem: String| Error::graph(at, format!("buffer `{name}`: {problem}"));
    match substitute(of, params).and_then(|of| of.parse()).map_err(refused)? {
        Type { dtype: Some(dtype), dims: Some(dims), optional, .. } => Ok((dtype, dims, optional)),
        open => Err(refused(format!("only a port can have the open type `{open}`"))),
    }
}

impl<'a> Flattener<'a> {
    pub fn add_buffer(&mut self, name: String, dtype: DType, dims: Vec<Dim>, role: Role) -> usize {
        self.flat.buffers.push(Buffer { name, dtype, dims, role, counter: None });
        self.flat.buffers.len() - 1
    }

    /// Expands a graph, some of whose inputs and outputs are `bound` to existing buffers.
    fn expand(
        &mut self,
        graph: &'a Graph,
        mut scope: Scope,
        bound: &IndexMap<&str, usize>,
        path: &str,
        caller: Option<(&Step, &Place)>,
    ) -> Result<Vec<Item>> {
        let top = caller.is_none();
        let mut names = graph.inputs.keys().chain(graph.outputs.keys()).chain(graph.locals.keys());
        self.spent.buffers += names.clone().count();
        if self.spent.buffers > MOST_BUFFERS {
            let problem = format!("with its calls expanded, the graph declares over {MOST_BUFFERS} buffers");
            return Err(Error::graph(path, problem));
        }
        self.flat.slashed.extend(names.clone().filter(|name| name.contains('/')).cloned());
        names.try_for_each(|name| check_name(path, name))?;
        scope.names =
            graph.inputs.keys().map(|name| (name.into(), bound.get(name.as_str()).copied())).collect();
        scope.inputs = graph.inputs.keys().cloned().collect();
        let count = graph.outputs.len() + graph.locals.len();
        scope.names.reserve(count);
        self.flat.buffers.reserve(count);
        self.written.reserve(count);
        // Many buffers share a few types.
        let mut resolved = HashMap::<&str, (DType, Vec<Dim>)>::default();
        for (i, (name, of)) in graph.outputs.iter().chain(&graph.locals).enumerate() {
            let refused = |problem: &str| Error::graph(path, format!("buffer `{name}` {problem}"));
            let (dtype, dims) = match resolved.entry(of) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let (dtype, dims, optional) = declared(path, name, of, &scope.params)?;
                    if optional || dtype == DType::Design {
                        return Err(refused("is not an input, so it cannot be optional or a design"));
                    }
                    let unbound =
                        |dim: &Dim| refused(&format!("has dimension `{dim}`, which no given input has"));
                    let dims = dims.iter().map(|dim| scope.bindings.get(dim).ok_or_else(|| unbound(dim)));
                    let dims: Vec<_> = dims.collect::<Result<_>>()?;
                    if dims.iter().flat_map(Dim::symbols).count() > MOST_SYMBOLS {
                        return Err(refused(&format!("has over {MOST_SYMBOLS} symbols in its dimensions")));
                    }
                    new.insert((dtype, dims)).clone()
                }
            };
            let role = if top && i < graph.outputs.len() { Role::Output } else { Role::Local };
            let full_name = if top { name.clone() } else { format!("{path}/{name}") };
            let id = bound.get(name.as_str()).copied();
            let id = id.unwrap_or_else(|| self.add_buffer(full_name, dtype, dims, role));
            if scope.names.insert(name.into(), Some(id)).is_some() {
                return Err(refused("is declared twice"));
            }
        }
        graph.watch.iter().try_for_each(|name| {
            self.watch(graph, name, Place { scope: &scope, path, mask: None, caller: None })
        })?;
        self.callers.push(&graph.name);
        let mask = bound.get("active").copied().or(caller.and_then(|(_, place)| place.mask));
        let items = self.steps(&graph.steps, Place { scope: &scope, path, mask, caller })?;
        self.callers.pop();
        match graph
            .outputs
            .keys()
            .find(|name| !scope.names[name.as_str()].is_some_and(|id| self.written.contains(&id)))
        {
            Some(name) => Err(Error::graph(path, format!("output `{name}` is not written on every path"))),
            None => Ok(items),
        }
    }

    /// Only a number for each fit can be watched, so that no row's value can reach a trace.
    fn watch(&mut self, graph: &Graph, name: &str, place: Place) -> Result<()> {
        let (id, of) = (place.lookup(name)?, graph.outputs.get(name).or(graph.locals.get(name)));
        match (id, of.map(|of| of.replace(' ', "")).as_deref()) {
            (Some(id), Some("f64" | "f64[fits]")) => self.flat.buffers[id].counter = Some(name.into()),
            _ => {
                let problem = "is watched, so it must be an output or a local of type f64 or f64[fits]";
                return Err(place.error(format!("buffer `{name}` {problem}")));
            }
        }
        Ok(())
    }

    pub fn steps(&mut self, steps: &[Step], place: Place) -> Result<Vec<Item>> {
        self.spent.steps += steps.len();
        if self.spent.steps > MOST_STEPS {
            return Err(
                place.error(format!("with its calls expanded, the graph has over {MOST_STEPS} steps"))
            );
        } else if self.spent.depth > MOST_GRAPH_DEPTH {
            return Err(place.error(format!("regions and calls are over {MOST_GRAPH_DEPTH} levels deep")));
        }
        self.spent.depth += 1;
        let (mut items, mut seen) = (Vec::with_capacity(steps.len()), HashMap::<&str, usize>::default());
        let mut path = format!("{}/", place.path);
        self.flat.nodes.reserve(steps.len());
        for (number, step) in (1..).zip(steps) {
            let (kind, subject) =
                step.kind().map_err(|problem| place.error(format!("step {number}: {problem}")))?;
            let name = step.name.as_deref().unwrap_or(subject);
            let mut names = [Some(name), step.band.as_deref(), step.mark.as_deref()].into_iter().flatten();
            names.try_for_each(|name| check_name(place.path, name))?;
            self.flat.slashed.extend(name.contains('/').then(|| name.into()));
            path.replace_range(place.path.len() + 1.., name);
            if let count @ 2.. = *seen.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                write!(path, "#{count}").expect("a string takes any text");
            }
            let place = Place { path: &path, ..place };
            match kind {
                Kind::Op => items.push(self.node(subject, step, place)?),
                Kind::Call => items.extend(self.call(subject, step, place)?),
                Kind::Part => items.extend(self.part(subject, step, place)?),
                Kind::If => items.push(self.branch(subject, step, place)?),
                Kind::Given => items.extend(self.given(subject, step, place)?),
                Kind::While => items.push(self.repeat(subject, step, place)?),
                Kind::Retry => items.extend(self.retry(subject, step, place)?),
            }
        }
        self.spent.depth -= 1;
        Ok(items)
    }

    pub fn node(&mut self, op_name: &str, step: &Step, place: Place) -> Result<Item> {
        let params = place.params(step, self.library)?;
        let op = guarded(op_name, place.path, || self.library.op(op_name, params))?
            .map_err(|problem| place.error(problem))?;
        let signature = match self.signatures.get(op_name) {
            Some((known, signature)) if Arc::ptr_eq(known, &op) => signature.clone(),
            _ => {
                let signature = Arc::new(guarded(op_name, place.path, || op.signature())?);
                if let Some(port) = signature.repeated_name() {
                    return Err(place.error(format!("op `{op_name}` declares port `{port}` twice")));
                }
                self.signatures.insert(op_name.into(), (op.clone(), signature.clone()));
                signature
            }
        };
        let ports = signature.ports.iter().map(|port| (port.name, port.of.as_str(), port.access));
        let mask = place.mask.filter(|_| signature.masked.is_none());
        let (mut ports, bindings) = self.bind(ports.collect(), step, Place { mask, ..place }, true)?;
        let masking = self.mask_port(&signature, &mut ports, step, place)?;
        for check in &signature.checks {
            let Some(&(.., id)) = ports.iter().find(|port| port.0 == check.port) else { continue };
            let verdict = self.add_buffer(
                format!("{}/{}", place.path, check.verdict),
                DType::I64,
                vec![],
                Role::Ledger,
            );
            // Beside the op and not within it, so that a search of a trace for the op finds only its runs.
            let parent = place.path.rsplit_once('/').map_or(place.path, |(parent, _)| parent);
            self.fill_first(
                verdict,
                -1.0,
                Place { path: &format!("{parent}/{}-clear", check.verdict), ..place },
            )?;
            let input = self.flat.buffers[id].name.clone();
            self.flat.checks.push(Check {
                verdict,
                buffer: id,
                input,
                rule: check.rule,
                by_row: check.by_row,
            });
            ports.push((check.verdict, Access::Update, verdict));
        }
        self.written.extend(ports.iter().map(|port| port.2));
        let (path, op_name) = (place.path.into(), op_name.into());
        self.flat.nodes.push(Node {
            path,
            op_name,
            op,
            signature,
            ports,
            symbols: bindings.symbols,
            masking,
        });
        Ok(Item::Node(self.flat.nodes.len() - 1))
    }

    /// Fills a buffer once, before all else runs.
    pub fn clear(&mut self, id: usize, value: f64, place: Place) -> Result<()> {
        let path = format!("{}-clear", self.flat.buffers[id].name);
        self.fill_first(id, value, Place { path: &path, ..place })
    }

    /// The same, by a node at this place's path.
    fn fill_first(&mut self, id: usize, value: f64, place: Place) -> Result<()> {
        let scope = Scope { names: IndexMap::from_iter([("to".into(), Some(id))]), ..Scope::default() };
        let fill = Step::op("fill").with("value", value).writes(["to"]);
        let fill = self.node("fill", &fill, Place { scope: &scope, ..place })?;
        self.prologue.push(fill);
        Ok(())
    }

    /// A buffer's dimensions, as the graph at `place` sees them.
    pub fn dims(&self, name: &str, id: usize, place: Place) -> Cow<'_, [Dim]> {
        let dims = &self.flat.buffers[id].dims[..];
        if place.scope.lifted.contains(name) { [&[Dim::Fixed(1)], dims].concat().into() } else { dims.into() }
    }

    fn call(&mut self, name: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        if self.callers.contains(&name) {
            return Err(place.error(format!("`{name}` calls itself: {} → {name}", self.callers.join(" → "))));
        }
        let callee = self.library.callee(name).map_err(|problem| place.error(problem))?;
        require_distinct_names(callee, place.path)?;
        let mut params = callee.params.clone();
        for (param, value) in place.params(step, self.library)? {
            require_param(callee, &param, place.path)?;
            params.insert(param, value);
        }
        if let Some(part) =
            step.parts.keys().find(|part| !callee.steps.iter().any(|step| step.runs_part(part)))
        {
            return Err(place.error(format!("`{name}` has no part `{part}`")));
        }
        let lists = [(&callee.inputs, Access::Read), (&callee.outputs, Access::Write)];
        let types =
            lists.iter().flat_map(|(list, access)| list.iter().map(move |(name, of)| (name, of, *access)));
        let types = types.map(|(name, of, access)| Ok((name.as_str(), substitute(of, &params)?, access)));
        let types: Vec<_> = types.collect::<Result<_, String>>().map_err(|problem| place.error(problem))?;
        let ports = types.iter().map(|(name, of, access)| (*name, of.as_ref(), *access));
        let (ports, bindings) = self.bind(ports.collect(), step, place, false)?;
        let bound: IndexMap<_, _> = ports.iter().map(|&(port, _, id)| (port, id)).collect();
        let lifted = types.iter().filter_map(|(name, of, _)| {
            let (dims, id) = (of.parse::<Type>().ok()?.dims?, *bound.get(name)?);
            lacks_fits(&dims, &self.flat.buffers[id].dims).then(|| name.to_string())
        });
        let scope = Scope { lifted: lifted.collect(), params, bindings, ..Scope::default() };
        // The callee must write its outputs itself, whatever they held before.
        ports.iter().filter(|port| port.1 == Access::Write).for_each(|port| _ = self.written.remove(&port.2));
        self.expand(callee, scope, &bound, place.path, Some((step, &place)))
    }

    /// Matches a step's bindings with the ports of its op or graph. A call may ignore outputs.
    #[allow(clippy::type_complexity, reason = "a node keeps its ports as these tuples")]
    fn bind<'p>(
        &mut self,
        ports: SmallVec<[(&'p str, &str, Access); 16]>,
        step: &Step,
        place: Place,
        needs_outputs: bool,
    ) -> Result<(Vec<(&'p str, Access, usize)>, Bindings)> {
        let mut named = SmallVec::<[(&str, &str); 16]>::new();
        let lists =
            [(Access::Read, &step.reads), (Access::Write, &step.writes), (Access::Update, &step.updates)];
        for (access, (port, name)) in
            lists.iter().flat_map(|(access, list)| list.iter().map(|b| (*access, split(b))))
        {
            let problem = match ports.iter().find(|known| known.0 == port) {
                None => {
                    format!("there is no port `{port}`{}", nearest(port, ports.iter().map(|known| known.0)))
                }
                Some(known) if known.2 != access => {
                    format!("port `{port}` belongs under `{}`", known.2.key())
                }
                Some(_) if access != Access::Read && place.scope.inputs.contains(name) => {
                    format!("buffer `{name}` is an input, and cannot be written")
                }
                Some(_) if named.iter().any(|other| other.0 == port) => {
                    format!("port `{port}` is bound twice")
                }
                Some(_) => {
                    named.push((port, name));
                    continue;
                }
            };
            return Err(place.error(problem));
        }

        let (mut bound, mut bindings) =
            (Vec::<(&str, Access, usize)>::with_capacity(named.len()), Bindings::default());
        for &(port, of, access) in &ports {
            let of = match self.types.get(of) {
                Some(known) => known,
                None => {
                    let parsed =
                        of.parse().map_err(|problem| place.error(format!("port `{port}`: {problem}")))?;
                    self.types.insert(of.into(), parsed);
                    &self.types[of]
                }
            };
            let (name, id) = match (named.iter().find(|own| own.0 == port), place.mask) {
                (Some(&(_, name)), _) => (name, place.lookup(name)?),
                (None, Some(mask)) if port == "active" => (self.flat.buffers[mask].name.as_str(), Some(mask)),
                (None, _) if of.optional || (access == Access::Write && !needs_outputs) => continue,
                (None, _) => return Err(place.error(format!("port `{port}` is not bound"))),
            };
            let refused = |problem: String| place.error(format!("buffer `{name}` {problem}"));
            let Some(id) = id else {
                if of.optional {
                    continue;
                }
                return Err(refused(format!("was not given, but port `{port}` needs it")));
            };
            let (dtype, dims) = (self.flat.buffers[id].dtype, self.dims(name, id, place));
            bindings.unify(of, dtype, &dims).map_err(|needed| {
                let found =
                    Type { dtype: Some(dtype), dims: Some(dims.to_vec()), optional: false, number: false };
                refused(format!("is {found}, but port `{port}` needs {needed}"))
            })?;
            if access != Access::Write && !self.written.contains(&id) {
                return Err(refused("is read before it is written".into()));
            }
            let clashes = |other: &&(_, Access, usize)| {
                other.2 == id && (other.1, access) != (Access::Read, Access::Read)
            };
            if let Some((other, ..)) = bound.iter().find(clashes) {
                return Err(refused(format!("is written, so ports `{other}` and `{port}` cannot share it")));
            }
            bound.push((port, access, id));
        }
        Ok((bound, bindings))
    }
}
