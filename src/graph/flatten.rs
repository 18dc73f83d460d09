//! Validates a graph while expanding it: its buffers, nodes and calls. `bind` and `regions` do the rest.

use std::{borrow::Cow, collections::hash_map::Entry, sync::Arc};

use compact_str::{CompactString, ToCompactString};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{
    Access, Dim, Graph, Library, Op, Params, Signature, Step,
    bind::Callee,
    flat::{Buffer, Check, Flat, Item, Node, Role},
    guarded,
    library::Attached,
    scope::{Place, Scope},
    step::Kind,
    types::{Type, lacks_fits, substitute},
};
use crate::{
    DType, Error, Result,
    error::nearest,
    util::limits::{MAX_BUFFERS, MAX_GRAPH_DEPTH, MAX_NAME_BYTES, MAX_STEPS, MAX_SYMBOLS},
    value::Layout,
};

pub(super) struct Flattener<'a> {
    pub library: &'a Library,
    attached: &'a Attached,
    pub flat: Flat,
    /// The buffers that hold a value on every path to this point.
    pub written: HashSet<usize>,
    /// Nodes that run once, before all others.
    pub prologue: Vec<Item>,
    pub callers: Vec<&'a str>,
    /// The size of each of the top graph's symbols, unless there are no data.
    pub sizes: HashMap<String, usize>,
    /// By each design that has compact blocks, the buffer that holds it as a matrix, once a port has needed that.
    pub expansions: HashMap<usize, Option<usize>>,
    /// What has been expanded so far.
    spent: Spent,
    /// The types of ports, each of which is parsed once.
    pub types: HashMap<String, Type>,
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

/// `given` has the layout of each input that is given, unless there are no data.
pub(super) fn flatten(
    graph: &Graph,
    library: &Library,
    given: &HashMap<&str, Option<&Layout>>,
) -> Result<Flat> {
    let mut flattener = Flattener {
        library,
        attached: &graph.attached,
        flat: Flat::default(),
        written: HashSet::default(),
        prologue: Vec::new(),
        callers: Vec::new(),
        sizes: HashMap::default(),
        expansions: HashMap::default(),
        spent: Spent::default(),
        types: HashMap::default(),
        signatures: HashMap::default(),
    };
    require_distinct_names(graph, &graph.name)?;
    let mut scope =
        Scope { params: library.sized(graph.params.clone(), &graph.attached), ..Scope::default() };
    let bound = flattener.add_inputs(graph, given, &mut scope)?;
    let body = flattener.expand(graph, scope, &bound, &graph.name, None)?;
    flattener.prologue.extend(body);
    Ok(Flat { body: flattener.prologue, ..flattener.flat })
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
pub(super) fn check_name(path: &str, name: &str) -> Result<()> {
    if path.len() + 1 + name.len() > MAX_NAME_BYTES {
        let problem = format!("the path to `{name:.40}` is over {MAX_NAME_BYTES} bytes long");
        return Err(Error::graph(format!("{path:.MAX_NAME_BYTES$}"), problem));
    }
    Ok(())
}

/// The element type and the dimensions in a buffer's declaration, and its parsed type.
fn declared(at: &str, name: &str, of: &str, params: &toml::Table) -> Result<(DType, Vec<Dim>, Type)> {
    let refused = |problem: String| Error::graph(at, format!("buffer `{name}`: {problem}"));
    let of: Type = substitute(of, params).and_then(|of| of.parse()).map_err(refused)?;
    match (of.dtype, of.dims.clone()) {
        (Some(dtype), Some(dims)) => Ok((dtype, dims, of)),
        _ => Err(refused(format!("only a port can have the open type `{of}`"))),
    }
}

impl<'a> Flattener<'a> {
    pub fn add_buffer(&mut self, name: String, dtype: DType, dims: Vec<Dim>, role: Role) -> usize {
        self.flat.buffers.push(Buffer { name, dtype, dims, role, counter: None });
        self.flat.buffers.len() - 1
    }

    /// Counts some more buffers against the limit.
    pub fn spend_buffers(&mut self, count: usize, path: &str) -> Result<()> {
        self.spent.buffers += count;
        let problem = || format!("with its calls expanded, the graph declares over {MAX_BUFFERS} buffers");
        (self.spent.buffers <= MAX_BUFFERS).then_some(()).ok_or_else(|| Error::graph(path, problem()))
    }

    /// Makes a buffer of each of the top graph's inputs that is given, and binds their symbols.
    fn add_inputs(
        &mut self,
        graph: &'a Graph,
        given: &HashMap<&str, Option<&Layout>>,
        scope: &mut Scope,
    ) -> Result<IndexMap<&'a str, usize>> {
        let mut inputs = Vec::new();
        for (name, of) in &graph.inputs {
            let (dtype, mut dims, of) = declared(&graph.name, name, of, &scope.params)?;
            let Some(&layout) = given.get(name.as_str()) else {
                if of.optional {
                    continue;
                }
                return Err(Error::input(
                    name,
                    format!("is an input of graph `{}`, and was not given", graph.name),
                ));
            };
            if layout.is_some_and(|layout| lacks_fits(&dims, layout.shape.len())) {
                dims.remove(0);
                scope.lifted.extend((!of.shared).then(|| name.clone()));
            }
            let stands_in = |layout: &&Layout| of.view(layout.dtype, layout.shape.len()) == dtype;
            inputs.push((name, layout.filter(stands_in).map_or(dtype, |layout| layout.dtype), dims, layout));
        }
        if !scope.lifted.is_empty() {
            scope.bindings.symbols.push(("fits".into(), Dim::Fixed(1)));
        }
        for (_, _, dims, layout) in &inputs {
            for (i, (symbol, added)) in
                dims.iter().enumerate().filter_map(|(i, dim)| Some((i, dim.sole_symbol()?)))
            {
                scope.bindings.symbols.push((symbol.into(), Dim::Symbol(symbol.into())));
                if let Some(size) = layout.and_then(|layout| layout.shape.get(i)) {
                    self.sizes.entry(symbol.into()).or_insert(size.saturating_sub(added));
                }
            }
        }
        let mut bound = IndexMap::new();
        for (name, dtype, dims, layout) in inputs {
            let unsettled = |dim: &Dim| {
                let problem =
                    format!("buffer `{name}` has dimension `{dim}`, whose symbols no given input settles");
                Error::graph(&graph.name, problem)
            };
            let dims = dims.iter().map(|dim| scope.bindings.get(dim).ok_or_else(|| unsettled(dim)));
            let id = self.add_buffer(name.clone(), dtype, dims.collect::<Result<_>>()?, Role::Input);
            if layout.and_then(|layout| layout.structure.as_ref()).is_some_and(|design| design.blocks() > 0) {
                self.expansions.insert(id, None);
            }
            self.written.insert(id);
            bound.insert(name.as_str(), id);
        }
        // A graph that needs a caller's steps may take the sizes of its outputs from that caller too.
        if graph.steps.iter().any(Step::needs_caller) {
            for (name, of) in &graph.outputs {
                let dims = declared(&graph.name, name, of, &scope.params)?.1;
                let symbols = dims.iter().flat_map(Dim::symbols);
                scope
                    .bindings
                    .symbols
                    .extend(symbols.map(|symbol| (symbol.clone(), Dim::Symbol(symbol.clone()))));
            }
        }
        Ok(bound)
    }

    /// Expands a graph, some of whose inputs and outputs are `bound` to existing buffers.
    fn expand(
        &mut self,
        graph: &'a Graph,
        scope: Scope<'a>,
        bound: &IndexMap<&str, usize>,
        path: &str,
        caller: Option<(&Step, &Place)>,
    ) -> Result<Vec<Item>> {
        let top = caller.is_none();
        let mut scope =
            Scope { steps: &graph.steps, prefix: if top { "".into() } else { format!("{path}/") }, ..scope };
        let mut names = graph.inputs.keys().chain(graph.outputs.keys()).chain(graph.locals.keys());
        self.spend_buffers(names.clone().count(), path)?;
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
                    let (dtype, dims, of) = declared(path, name, of, &scope.params)?;
                    if of.optional || of.shared || dtype == DType::Design {
                        return Err(refused("is not an input, so it cannot be optional or a design"));
                    }
                    let unbound =
                        |dim: &Dim| refused(&format!("has dimension `{dim}`, which no given input has"));
                    let dims = dims.iter().map(|dim| scope.bindings.get(dim).ok_or_else(|| unbound(dim)));
                    let dims: Vec<_> = dims.collect::<Result<_>>()?;
                    if dims.iter().flat_map(Dim::symbols).count() > MAX_SYMBOLS {
                        return Err(refused(&format!("has over {MAX_SYMBOLS} symbols in its dimensions")));
                    }
                    new.insert((dtype, dims)).clone()
                }
            };
            let role = if top && i < graph.outputs.len() { Role::Output } else { Role::Local };
            let full_name = format!("{}{name}", scope.prefix);
            let id = bound.get(name.as_str()).copied();
            let id = id.unwrap_or_else(|| self.add_buffer(full_name, dtype, dims, role));
            if scope.names.insert(name.into(), Some(id)).is_some() {
                return Err(refused("is declared twice"));
            }
        }
        graph.watch.iter().try_for_each(|name| {
            self.watch(graph, name, Place { scope: &scope, path, mask: None, on: None, caller: None })
        })?;
        self.callers.push(&graph.name);
        let mask = bound.get("active").copied().or(caller.and_then(|(_, place)| place.mask));
        let on = caller.and_then(|(_, place)| place.on);
        let items = self.steps(&graph.steps, Place { scope: &scope, path, mask, on, caller })?;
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
        let id = place.lookup(name)?;
        let of = graph.outputs.get(name).or(graph.locals.get(name));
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
        if self.spent.steps > MAX_STEPS {
            return Err(place.error(format!("with its calls expanded, the graph has over {MAX_STEPS} steps")));
        } else if self.spent.depth > MAX_GRAPH_DEPTH {
            return Err(place.error(format!("regions and calls are over {MAX_GRAPH_DEPTH} levels deep")));
        }
        self.spent.depth += 1;
        let mut items = Vec::with_capacity(steps.len());
        let mut seen = HashMap::<&str, usize>::default();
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
                path.extend(["#", &count.to_compact_string()]);
            }
            let place = Place { path: &path, on: step.on.or(place.on), ..place };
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
        let params = Params { table: place.params(step, self.library)?, attached: self.attached };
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
        let mut known = SmallVec::<[_; 16]>::new();
        known.extend(signature.ports.iter().map(|port| (port.name, port.of.as_str(), port.access)));
        let mask = place.mask.filter(|_| signature.masked.is_none());
        let (mut ports, bindings) = self.bind(&known, step, Place { mask, ..place }, Callee::Op)?;
        drop(known);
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
                rule: check.rule.clone(),
                by_row: check.by_row,
            });
            ports.push((check.verdict, Access::Update, verdict));
        }
        self.written.extend(ports.iter().map(|port| port.2));
        let path = place.path.into();
        let op_name = op_name.into();
        self.flat.nodes.push(Node {
            path,
            op_name,
            op,
            signature,
            ports,
            symbols: bindings.symbols,
            masking,
            on: place.on,
        });
        Ok(Item::Node(self.flat.nodes.len() - 1))
    }

    /// Fills a buffer once, before all else runs.
    pub fn clear(&mut self, id: usize, value: f64, place: Place) -> Result<()> {
        let path = format!("{}-clear", self.flat.buffers[id].name);
        self.fill_first(id, value, Place { path: &path, ..place })
    }

    /// Fills a buffer before all else runs, by a node at this place's path.
    fn fill_first(&mut self, id: usize, value: f64, place: Place) -> Result<()> {
        self.run_first(&Step::op("fill").with("value", value).writes(["to"]), &[("to", id)], place)
    }

    /// Runs an op once, before all else, on buffers that have the names of its ports.
    pub fn run_first(&mut self, step: &Step, buffers: &[(&str, usize)], place: Place) -> Result<()> {
        let names = buffers.iter().map(|&(name, id)| (name.into(), Some(id))).collect();
        let scope = Scope { names, ..Scope::default() };
        let op = step.op.as_deref().unwrap_or_default();
        let node = self.node(op, step, Place { scope: &scope, mask: None, ..place })?;
        self.prologue.push(node);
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
        let params = self.library.sized(params, self.attached);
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
        let (ports, bindings) =
            self.bind(&Vec::from_iter(ports), step, place, Callee::Graph(&callee.inherits))?;
        let bound: IndexMap<_, _> = ports.iter().map(|&(port, _, id)| (port, id)).collect();
        let lifted = types.iter().filter_map(|(name, of, _)| {
            let dims = of.parse::<Type>().ok().filter(|of| !of.shared)?.dims?;
            lacks_fits(&dims, self.flat.buffers[*bound.get(name)?].dims.len()).then(|| name.to_string())
        });
        let scope = Scope { lifted: lifted.collect(), params, bindings, ..Scope::default() };
        // The callee must write its outputs itself, whatever they held before.
        ports.iter().filter(|port| port.1 == Access::Write).for_each(|port| _ = self.written.remove(&port.2));
        self.expand(callee, scope, &bound, place.path, Some((step, &place)))
    }
}
