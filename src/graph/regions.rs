//! Validates the regions that hold steps, and lowers `retry` to a loop.

use std::mem;

use super::{
    Dim, Step,
    flat::{Item, Ledger, Role, Trips},
    flatten::{Flattener, check_name},
    scope::Place,
    step::split,
    types::substitute,
};
use crate::{DType, Result};

impl Flattener<'_> {
    pub fn branch(&mut self, name: &str, step: &Step, place: Place) -> Result<Item> {
        let (flag, inside) = self.flag(name, place)?;
        if !step.r#else.is_empty() && !self.dims(name, flag, place).is_empty() {
            return Err(place.error(format!("`else` needs a scalar flag, and buffer `{name}` is a mask")));
        }
        let [body, otherwise] = self.both_sides(step, inside, place)?;
        Ok(Item::If { path: place.path.into(), flag, body, otherwise })
    }

    /// After a choice, only what both of its sides write counts as written.
    fn both_sides(&mut self, step: &Step, inside: Place, place: Place) -> Result<[Vec<Item>; 2]> {
        let before = self.written.clone();
        let body = self.steps(&step.body, inside)?;
        let by_body = mem::replace(&mut self.written, before);
        let otherwise = self.steps(&step.r#else, Place { path: &format!("{}/else", place.path), ..place })?;
        self.written.retain(|id| by_body.contains(id));
        Ok([body, otherwise])
    }

    pub fn given(&mut self, condition: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        // Only one side is kept, so its steps stand where the region stood.
        let inside =
            Place { path: place.path.rsplit_once('/').map_or(place.path, |(parent, _)| parent), ..place };
        match self.holds(condition, place)? {
            Some(holds) => self.steps(if holds { &step.body } else { &step.r#else }, inside),
            None => self.both_sides(step, inside, inside).map(|[body, _]| body),
        }
    }

    /// Whether an input was given, or one size is above another. With no data, the latter is open.
    fn holds(&self, condition: &str, place: Place) -> Result<Option<bool>> {
        let Some((left, right)) = condition.split_once('>') else {
            let present = place.lookup(condition)?.is_some();
            let refused =
                || place.error(format!("`given` needs an input, and buffer `{condition}` is not one"));
            return place.scope.inputs.contains(condition).then_some(Some(present)).ok_or_else(refused);
        };
        let size = |text: &str| -> Result<_> {
            let dim =
                Dim::parse(&substitute(text, &place.scope.params).map_err(|problem| place.error(problem))?);
            let dim = dim.and_then(|dim| place.scope.bindings.get(&dim));
            let dim = dim.ok_or_else(|| place.error(format!("`{}` is not a dimension", text.trim())))?;
            Ok(dim.size(|symbol| self.sizes.get(symbol).copied()))
        };
        Ok(size(left)?.zip(size(right)?).map(|(left, right)| left > right))
    }

    /// Runs the caller's steps for this part among the caller's own buffers, or else the default.
    pub fn part(&mut self, name: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        let Some((steps, caller)) = place.caller.and_then(|(call, at)| Some((call.parts.get(name)?, at)))
        else {
            if !step.body.is_empty() {
                return self.steps(&step.body, place);
            }
            let missing = place.error(format!("part `{name}` has no default, and no caller gives it steps"));
            if place.caller.is_some() {
                return Err(missing);
            }
            // The graph is valid, though it cannot run alone. A caller's steps could write any buffer.
            self.written.extend(place.scope.names.values().flatten());
            self.flat.incomplete.get_or_insert(missing);
            return Ok(Vec::new());
        };
        // These steps are not the callee's, so they may call it again.
        let callee = self.callers.pop();
        let items = self.steps(steps, Place { path: place.path, mask: place.mask, on: place.on, ..*caller });
        self.callers.extend(callee);
        items
    }

    pub fn repeat(&mut self, name: &str, step: &Step, place: Place) -> Result<Item> {
        let uncapped = || place.error(format!("the loop on buffer `{name}` needs a `cap` of 1 or more"));
        let cap = step.cap.filter(|&cap| cap > 0).ok_or_else(uncapped)?;
        let (flag, inside) = self.flag(name, place)?;
        let before = (!step.at_least_once).then(|| self.written.clone());
        let body = self.steps(&step.body, inside)?;
        if let Some(before) = before {
            self.written = before;
        }
        let trips = match (&step.band, &step.mark) {
            (Some(_), Some(_)) => return Err(place.error("a loop takes a `band` or a `mark`, and not both")),
            (None, Some(mark)) => Trips::Marks(mark.clone()),
            (Some(band), None) => {
                check_name(place.path, place.label(band))?;
                Trips::Bands(place.label(band).into())
            }
            (None, None) => Trips::Bands(step.name.as_deref().unwrap_or(name).into()),
        };
        Ok(Item::While { path: place.path.into(), flag, cap, at_least_once: step.at_least_once, trips, body })
    }

    /// Lowers to `ridge-reset`, then a loop of the body and `ridge-escalate` over the fits that fail.
    pub fn retry(&mut self, status: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        let [("ridge", ridge)] = step.writes.iter().map(|binding| split(binding)).collect::<Vec<_>>()[..]
        else {
            return Err(place.error("`retry` writes one port, `ridge`"));
        };
        let mut policy = place.params(step, self.library)?;
        let malformed = |param: &str, kind: &str| place.error(format!("parameter `{param}` must be {kind}"));
        let fatal = policy.remove("fatal").map_or(Some(true), |fatal| fatal.as_bool());
        let fatal = fatal.ok_or_else(|| malformed("fatal", "true or false"))?;
        let tries =
            policy.entry("tries").or_insert(16.into()).as_integer().and_then(|n| u16::try_from(n).ok());
        let tries = tries.ok_or_else(|| malformed("tries", "a whole number below 65,536"))?;
        let fits = place.lookup(status)?.map(|id| self.dims(status, id, place).to_vec());
        let Some(fits) = fits.filter(|fits| fits.len() <= 1) else {
            return Err(place.error(format!("buffer `{status}` must be a status or a status[fits]")));
        };

        // The body does not see this scope, so these names hide none of the graph's.
        let mut scope = place.scope.clone();
        let mut hidden = |name: &str, dtype, extra: &[Dim], role| {
            let id = self.add_buffer(format!("{}/{name}", place.path), dtype, [&fits, extra].concat(), role);
            scope.names.insert(format!("#{name}").into(), Some(id));
            id
        };
        let again = hidden("again", DType::U8, &[], Role::Local);
        hidden("tries", DType::I64, &[], Role::Local);
        let ridges = hidden("ridges", DType::F64, &[Dim::Fixed(2)], Role::Ledger);
        let failure = hidden("failure", DType::Status, &[], Role::Ledger);
        self.flat.ledgers.push(Ledger { path: place.path.into(), ridges, failure, fatal });

        place.lookup(ridge)?.iter().for_each(|&id| self.flat.buffers[id].counter = Some(ridge.into()));
        let with_hidden = Place { scope: &scope, ..place };
        let ridge = format!("ridge = {ridge}");
        [ridges, failure].into_iter().try_for_each(|id| self.clear(id, 0.0, place))?;
        let state = [ridge.as_str(), "tries = #tries", "again = #again"];
        let mut items = self.steps(&[Step::op("ridge-reset").writes(state)], with_hidden)?;
        let mut body = self.steps(&step.body, Place { mask: Some(again), ..place })?;
        let escalate = Step { with: policy, ..Step::op("ridge-escalate") }
            .reads([format!("status = {status}").as_str()])
            .updates(state)
            .updates(["ridges = #ridges", "failure = #failure"]);
        body.extend(self.steps(&[escalate], with_hidden)?);
        let path = place.path.into();
        let cap = u32::from(tries) + 1;
        let trips = Trips::Marks("ridge escalation".into());
        items.push(Item::While { path, flag: again, cap, at_least_once: true, trips, body });
        Ok(items)
    }

    /// A region's flag, and the place inside it: a flag for each fit masks the nodes there.
    fn flag<'p>(&self, name: &str, place: Place<'p>) -> Result<(usize, Place<'p>)> {
        let refused = |problem: &str| place.error(format!("buffer `{name}` {problem}"));
        let id = place.lookup(name)?.ok_or_else(|| refused("was not given"))?;
        let dims = self.dims(name, id, place);
        if self.flat.buffers[id].dtype != DType::U8 || dims.len() > 1 {
            return Err(refused("is a flag, so it must be u8 or u8[fits]"));
        }
        if !self.written.contains(&id) {
            return Err(refused("is read before it is written"));
        }
        Ok((id, Place { mask: if dims.is_empty() { place.mask } else { Some(id) }, ..place }))
    }
}
