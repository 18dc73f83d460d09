//! Matches the bindings of a step with the ports of its op or graph, and makes the locals that it leaves undeclared.

use smallvec::SmallVec;

use super::{
    Access, Dim, Step,
    flat::Role,
    flatten::{Flattener, check_name},
    scope::Place,
    step::split,
    types::{Bindings, Type},
};
use crate::{DType, Result, error::nearest, util::limits::MAX_SYMBOLS};

/// A port's name, type and access.
type Port<'p, 't> = (&'p str, &'t str, Access);

/// A port's name and access, and its buffer.
type Bound<'p> = (&'p str, Access, usize);

/// What a step runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callee<'a> {
    Op,
    /// A graph makes its own buffers for the outputs that are left unbound, and inherits these inputs.
    Graph(&'a [String]),
}

/// Lists each port that a step binds, with the name of its buffer. The list is too large to return cheaply.
fn list_names<'s>(
    ports: &[Port],
    step: &'s Step,
    place: Place,
    named: &mut SmallVec<[(&'s str, &'s str); 16]>,
) -> Result<()> {
    let lists = [(Access::Read, &step.reads), (Access::Write, &step.writes), (Access::Update, &step.updates)];
    for (access, (port, name)) in
        lists.iter().flat_map(|(access, list)| list.iter().map(|b| (*access, split(b))))
    {
        let problem = match ports.iter().find(|known| known.0 == port) {
            None => format!("there is no port `{port}`{}", nearest(port, ports.iter().map(|known| known.0))),
            Some(known) if known.2 != access => format!("port `{port}` belongs under `{}`", known.2.key()),
            Some(_) if access != Access::Read && place.scope.inputs.contains(name) => {
                format!("buffer `{name}` is an input, and cannot be written")
            }
            Some(_) if named.iter().any(|other| other.0 == port) => format!("port `{port}` is bound twice"),
            Some(_) => {
                named.push((port, name));
                continue;
            }
        };
        return Err(place.error(problem));
    }
    Ok(())
}

impl Flattener<'_> {
    pub fn bind<'p>(
        &mut self,
        ports: &[Port<'p, '_>],
        step: &Step,
        place: Place,
        callee: Callee,
    ) -> Result<(Vec<Bound<'p>>, Bindings)> {
        let mut named = SmallVec::new();
        list_names(ports, step, place, &mut named)?;
        let mut bound = Vec::<Bound>::with_capacity(named.len());
        let mut bindings = Bindings::default();
        // The written ports that have no buffer yet, each with the name that the step gives it.
        let mut undeclared = Vec::new();
        for &(port, text, access) in ports {
            let of = if let Some(known) = self.types.get(text) {
                known
            } else {
                let parsed =
                    text.parse().map_err(|problem| place.error(format!("port `{port}`: {problem}")))?;
                self.types.insert(text.into(), parsed);
                &self.types[text]
            };
            let (name, id) = match (named.iter().find(|binding| binding.0 == port), place.mask) {
                (Some(&(_, name)), _) if access == Access::Write && place.scope.is_new_local(name) => {
                    undeclared.push((port, text, Some(name)));
                    continue;
                }
                (Some(&(_, name)), _) => (name, place.lookup(name)?),
                (None, _) if matches!(callee, Callee::Graph(inherits) if inherits.iter().any(|name| name == port)) => {
                    (
                        port,
                        place
                            .inherited(port)
                            .ok_or_else(|| place.error(format!("port `{port}` is not bound")))?,
                    )
                }
                (None, Some(mask)) if port == "active" => (self.flat.buffers[mask].name.as_str(), Some(mask)),
                (None, _) if of.optional || (access == Access::Write && callee != Callee::Op) => continue,
                (None, _) if access == Access::Write && !step.writes.is_empty() => {
                    undeclared.push((port, text, None));
                    continue;
                }
                (None, _) => return Err(place.error(format!("port `{port}` is not bound"))),
            };
            let refused = |problem: String| place.error(format!("buffer `{name}` {problem}"));
            let Some(id) = id else {
                if of.optional {
                    continue;
                }
                return Err(refused(format!("was not given, but port `{port}` needs it")));
            };
            let buffer = &self.flat.buffers[id];
            let dtype = of.view(buffer.dtype, buffer.dims.len());
            let dims = self.dims(name, id, place);
            bindings.unify(of, dtype, &dims).map_err(|needed| {
                refused(format!("is {}, but port `{port}` needs {needed}", Type::of(buffer.dtype, &dims)))
            })?;
            if access != Access::Write && !self.written.contains(&id) {
                return Err(refused("is read before it is written".into()));
            }
            let clashes = |other: &&Bound| other.2 == id && (other.1, access) != (Access::Read, Access::Read);
            if let Some((other, ..)) = bound.iter().find(clashes) {
                return Err(refused(format!("is written, so ports `{other}` and `{port}` cannot share it")));
            }
            let wants_matrix = callee == Callee::Op && dtype != buffer.dtype && dtype == DType::F64;
            bound.push((port, access, if wants_matrix { self.as_matrix(id, place)? } else { id }));
        }
        for (port, text, name) in undeclared {
            let inferred = bindings.infer(&self.types[text]);
            bound.push((port, Access::Write, self.add_local(port, name, inferred, place)?));
        }
        Ok((bound, bindings))
    }

    /// A buffer for a port, under the name that its step gives it or else under none.
    fn add_local(
        &mut self,
        port: &str,
        name: Option<&str>,
        inferred: Option<(DType, Vec<Dim>)>,
        place: Place,
    ) -> Result<usize> {
        let is_sound = |(dtype, dims): &(DType, Vec<Dim>)| {
            *dtype != DType::Design && dims.iter().flat_map(Dim::symbols).count() <= MAX_SYMBOLS
        };
        let Some((dtype, dims)) = inferred.filter(is_sound) else {
            return Err(place.error(match name {
                Some(name) => {
                    format!("buffer `{name}` is not declared, and port `{port}` does not decide its type")
                }
                None => format!("port `{port}` is not bound"),
            }));
        };
        self.spend_buffers(1, place.path)?;
        let Some(name) = name else {
            return Ok(self.add_buffer(format!("{}/{port}", place.path), dtype, dims, Role::Local));
        };
        check_name(place.path, name)?;
        self.flat.slashed.extend(name.contains('/').then(|| name.into()));
        let id = self.add_buffer(format!("{}{name}", place.scope.prefix), dtype, dims, Role::Local);
        match place.scope.inferred.borrow_mut().insert(name.into(), id) {
            Some(_) => Err(place.error(format!("buffer `{name}` is written, so two ports cannot share it"))),
            None => Ok(id),
        }
    }

    /// The buffer that holds a design as a matrix. One with no compact blocks is a matrix already.
    fn as_matrix(&mut self, design: usize, place: Place) -> Result<usize> {
        match self.expansions.get(&design) {
            None => Ok(design),
            Some(&Some(matrix)) => Ok(matrix),
            Some(None) => {
                let buffer = &self.flat.buffers[design];
                let path = format!("{}-expand", buffer.name);
                let matrix =
                    self.add_buffer(format!("{path}/matrix"), DType::F64, buffer.dims.clone(), Role::Local);
                self.expansions.insert(design, Some(matrix));
                let step = Step::op("expand-design").reads(["x"]).writes(["matrix"]);
                self.run_first(&step, &[("x", design), ("matrix", matrix)], Place { path: &path, ..place })?;
                Ok(matrix)
            }
        }
    }
}
