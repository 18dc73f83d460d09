//! Validates the regions that hold steps, and lowers `retry` to a loop.

use std::mem;

use super::{
    Dim, Step,
    flat::{Item, Ledger, Role},
    flatten::{Flattener, Place},
    step::split,
};
use crate::{DType, Result};

impl Flattener<'_> {
    pub fn branch(&mut self, name: &str, step: &Step, place: Place) -> Result<Item> {
        let (flag, inside) = self.flag(name, place)?;
        if !step.r#else.is_empty() && !self.flat.buffers[flag].dims.is_empty() {
            return Err(place.error(format!("`else` needs a scalar flag, and buffer `{name}` is a mask")));
        }
        let before = self.written.clone();
        let body = self.steps(&step.body, inside)?;
        let by_body = mem::replace(&mut self.written, before);
        let otherwise = self.steps(&step.r#else, Place { path: &format!("{}/else", place.path), ..place })?;
        self.written.retain(|id| by_body.contains(id));
        Ok(Item::If { path: place.path.into(), flag, body, otherwise })
    }

    pub fn given(&mut self, name: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        let present = place.lookup(name)?.is_some();
        if !place.scope.inputs.contains(name) {
            return Err(place.error(format!("`given` needs an input, and buffer `{name}` is not one")));
        }
        // Only one side is kept, so its steps stand where the region stood.
        let path = place.path.rsplit_once('/').map_or(place.path, |(parent, _)| parent);
        self.steps(if present { &step.body } else { &step.r#else }, Place { path, ..place })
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
        Ok(Item::While { path: place.path.into(), flag, cap, at_least_once: step.at_least_once, body })
    }

    /// Lowers to `ridge-reset`, then a loop of the body and `ridge-escalate` over the fits that fail.
    pub fn retry(&mut self, status: &str, step: &Step, place: Place) -> Result<Vec<Item>> {
        let [("ridge", ridge)] = step.writes.iter().map(|binding| split(binding)).collect::<Vec<_>>()[..]
        else {
            return Err(place.error("`retry` writes one port, `ridge`"));
        };
        let mut policy = place.params(step)?;
        let malformed = |param: &str, kind: &str| place.error(format!("parameter `{param}` must be {kind}"));
        let fatal = policy.remove("fatal").map_or(Some(true), |fatal| fatal.as_bool());
        let fatal = fatal.ok_or_else(|| malformed("fatal", "true or false"))?;
        let tries =
            policy.entry("tries").or_insert(16.into()).as_integer().and_then(|n| u16::try_from(n).ok());
        let tries = tries.ok_or_else(|| malformed("tries", "a whole number below 65,536"))?;
        let fits = place.lookup(status)?.map(|id| self.flat.buffers[id].dims.clone()).unwrap_or_default();
        if fits.len() != 1 {
            return Err(place.error(format!("buffer `{status}` must be a status[fits]")));
        }

        // The body does not see this scope, so these names hide none of the graph's.
        let mut scope = place.scope.clone();
        let mut hidden = |name: &str, dtype, extra: &[Dim], role| {
            let id = self.add_buffer(format!("{}/{name}", place.path), dtype, [&fits, extra].concat(), role);
            scope.names.insert(format!("#{name}"), Some(id));
            id
        };
        let again = hidden("again", DType::U8, &[], Role::Local);
        hidden("tries", DType::I64, &[], Role::Local);
        let ridges = hidden("ridges", DType::F64, &[Dim::Fixed(2)], Role::Ledger);
        let failure = hidden("failure", DType::Status, &[], Role::Ledger);
        self.flat.ledgers.push(Ledger { path: place.path.into(), ridges, failure, fatal });

        let (own, ridge) = (Place { scope: &scope, ..place }, format!("ridge = {ridge}"));
        let clear = ["to = #ridges", "to = #failure"].map(|to| Step::op("fill").named("clear").writes([to]));
        let clear = self.steps(&clear, own)?;
        self.prologue.extend(clear);
        let state = [ridge.as_str(), "tries = #tries", "again = #again"];
        let mut items = self.steps(&[Step::op("ridge-reset").writes(state)], own)?;
        let mut body = self.steps(&step.body, Place { mask: Some(again), ..place })?;
        let escalate = Step { with: policy, ..Step::op("ridge-escalate") }
            .reads([format!("status = {status}").as_str()])
            .updates(state)
            .updates(["ridges = #ridges", "failure = #failure"]);
        body.extend(self.steps(&[escalate], own)?);
        let (path, cap) = (place.path.into(), u32::from(tries) + 1);
        items.push(Item::While { path, flag: again, cap, at_least_once: true, body });
        Ok(items)
    }

    /// A region's flag, and the place inside it: a flag for each fit masks the nodes there.
    fn flag<'p>(&self, name: &str, place: Place<'p>) -> Result<(usize, Place<'p>)> {
        let refused = |problem: &str| place.error(format!("buffer `{name}` {problem}"));
        let id = place.lookup(name)?.ok_or_else(|| refused("was not given"))?;
        let buffer = &self.flat.buffers[id];
        if buffer.dtype != DType::U8 || buffer.dims.len() > 1 {
            return Err(refused("is a flag, so it must be u8 or u8[fits]"));
        }
        if !self.written.contains(&id) {
            return Err(refused("is read before it is written"));
        }
        Ok((id, Place { mask: if buffer.dims.is_empty() { place.mask } else { Some(id) }, ..place }))
    }
}
