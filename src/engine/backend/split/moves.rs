//! Carries buffers with no rows to the sites that need them.

use foldhash::HashMap;

use super::{
    run::{Run, misplaced},
    transfer::Payload,
    workers::Workers,
};
use crate::{
    DType, Inputs, Report, Result,
    engine::inputs::{Home, Kind},
    graph::Role,
    plan::{Plan, split::Store},
};

impl Workers {
    /// The inputs that each site has yet to be given. One that is resident on a site is used where it lies.
    pub async fn find_loads(
        &mut self,
        plan: &Plan,
        inputs: &Inputs,
    ) -> Result<HashMap<(usize, usize), Home>> {
        let split = super::split(plan);
        let mut loads = HashMap::default();
        for &(id, site) in split.phases.stores.iter().filter(|(id, _)| plan.buffers[*id].role == Role::Input)
        {
            let (buffer, holder) = (&plan.buffers[id], &mut self.sites[site]);
            let input = &inputs.named[&buffer.name];
            if let Kind::Resident(new) = &input.0
                && self.copied.insert((id, site), new.clone()).is_some_and(|old| old.is(new))
            {
                continue;
            }
            let home = input.home();
            if holder.transfer.gpu().is_none()
                && buffer.layout.dtype == DType::Design
                && home.value().is_none()
            {
                return Err(misplaced(&buffer.name));
            } else if !split.stores[site].contains_key(&Store::Buffer(id)) {
                holder.borrows = true;
                if matches!(&home, Home::Device(memory) if memory.gpu.name() == split.sites[site].name) {
                    holder.stores.insert(Store::Buffer(id), home);
                    continue;
                }
                let stores = holder.transfer.allocate(vec![buffer.layout.bytes()]).await?;
                holder.stores.extend([Store::Buffer(id)].into_iter().zip(stores));
            }
            loads.insert((id, site), home);
        }
        Ok(loads)
    }
}

impl Run<'_> {
    /// Copies from a site, or else from the inputs.
    pub async fn transfer(
        &self,
        buffers: &[usize],
        from: Option<usize>,
        to: usize,
        report: &mut Report,
    ) -> Result<()> {
        let payload = |&id: &usize| {
            let buffer = &self.plan.buffers[id];
            let load = || {
                let home = self.loads.get(&(id, to))?;
                let device = if let Home::Device(memory) = home {
                    self.engine.recorder().device(&memory.gpu.name())
                } else {
                    0
                };
                Some(Payload { device, ..Payload::whole(&buffer.name, home.clone(), &buffer.layout) })
            };
            Some((from.map(|from| self.at(from, id)).or_else(load)?, self.workers.sites[to].buffer(id)))
        };
        let destination = &self.workers.sites[to].transfer;
        let needs_reading = |(payload, _): &(Payload, Home)| match payload.from {
            Home::Device(_) => destination.gpu().is_none(),
            // A store of the host's is empty until it is written.
            Home::Cell(_) => true,
            _ => false,
        };
        let (read, direct): (Vec<_>, Vec<_>) = buffers.iter().filter_map(payload).partition(needs_reading);
        let (read, stores): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        // What is read from a GPU has then crossed to the host already.
        let source =
            |payload: &Payload| if matches!(payload.from, Home::Cell(_)) { payload.device } else { 0 };
        let names = Vec::from_iter(read.iter().map(|payload| (payload.name.clone(), source(payload))));
        let values = self.workers.sites[from.unwrap_or(0)].transfer.fetch(read, report).await?;
        let read = names
            .iter()
            .zip(values)
            .map(|(&(ref name, device), value)| Payload { device, ..Payload::of(name, value) })
            .zip(stores);
        destination.deliver(read.chain(direct).collect(), report).await
    }
}
