//! All that a split plan needs to run: its stores, a program for each piece, and homes for its resident rows.

use std::{sync::Arc, time::Instant};

use foldhash::HashMap;
use indexmap::IndexMap;

use super::transfer::{Payload, Port, Transfer};
use crate::{
    Engine, Error, Inputs, Program, Report, Resident, Result,
    device::cuda::{Context, Owned, Registered},
    engine::{
        Input,
        backend::cpu,
        inputs::{Home, Kind},
    },
    graph::Role,
    plan::{
        Plan, Target,
        split::{Cut, Key, Piece, Split, Store},
    },
    value::{Layout, window::Window},
};

pub struct Workers {
    pub sites: Vec<Holder>,
    /// One for each worker.
    pub holders: Vec<Holder>,
    pub segments: Vec<Program>,
    pub merges: Vec<Program>,
    pub tiled: IndexMap<Key, Program>,
    /// By buffer and site, the resident input that the store has.
    pub copied: HashMap<(usize, usize), Resident>,
}

pub struct Holder {
    pub transfer: Transfer,
    pub stores: HashMap<Store, Home>,
    /// Whether any store is a resident input itself, which another run may replace.
    pub borrows: bool,
}

impl Holder {
    /// The stores that a piece works on.
    pub fn inputs(&self, piece: &Piece) -> Inputs {
        piece.stores.iter().zip(&piece.plan.buffers).fold(Inputs::new(), |inputs, (store, buffer)| {
            let layout = buffer.layout.clone();
            // Resident data has no store until a run gives it.
            let input = match self.stores.get(store) {
                Some(home) => Kind::Resident(Resident::at(layout, home.clone())),
                None => Kind::Shape { layout, is_resident: true },
            };
            inputs.with(&buffer.name, Input(input))
        })
    }

    /// What a run of one of a site's pieces must be given.
    pub fn changes(&self, piece: &Piece) -> Inputs {
        if self.borrows { self.inputs(piece) } else { Inputs::new() }
    }

    pub fn buffer(&self, id: usize) -> Home {
        self.stores[&Store::Buffer(id)].clone()
    }

    pub fn payload(&self, id: usize, name: &str, layout: &Layout) -> Payload {
        Payload { device: self.transfer.traced_as(), ..Payload::whole(name, self.buffer(id), layout) }
    }
}

impl Workers {
    /// Workers with their stores, but no programs.
    pub async fn allocate(engine: &Engine, split: &Split) -> Result<Self> {
        let count = split.sites.len();
        let devices = Vec::from_iter((0..count).chain(split.tiling.workers.iter().copied()));
        let mut holders = Vec::<Holder>::new();
        for (&device, layouts) in devices.iter().zip(split.stores.iter().chain(&split.worker_stores)) {
            let is_gpu = split.sites[device].target != Target::Cpu;
            let gpu = if is_gpu { Some(engine.each_device()[device].gpu().await?) } else { None };
            let beside = holders.iter().zip(&devices).skip(count).find(|&(_, &earlier)| earlier == device);
            let number = if holders.len() < count { 0 } else { 1 + holders.len() - count };
            let port = Port { device: engine.recorder().device(&split.sites[device].name), number };
            let transfer =
                Transfer::new(engine, gpu, beside.map(|(holder, _)| &holder.transfer), port).await?;
            let stores = transfer.allocate(layouts.values().map(Layout::bytes).collect()).await?;
            holders.push(Holder {
                transfer,
                stores: layouts.keys().copied().zip(stores).collect(),
                borrows: false,
            });
        }
        let (segments, merges, tiled, copied) = Default::default();
        Ok(Self { holders: holders.split_off(count), sites: holders, segments, merges, tiled, copied })
    }

    pub async fn new(
        engine: &Engine,
        plan: &Plan,
        split: &Split,
        inputs: &Inputs,
        report: &mut Report,
    ) -> Result<Self> {
        let mut workers = Self::allocate(engine, split).await?;
        let moved = workers.take_rows(engine, plan, split, inputs, report).await?;

        let mut programs = Vec::new();
        let sites = split.phases.segments[..split.segments.len()].iter().map(|segment| segment.site);
        let sites = sites.chain(split.merges.iter().map(|_| 0)).map(|site| &workers.sites[site]);
        let holders = Vec::from_iter(sites.chain(split.tiled.keys().map(|key| &workers.holders[key.worker])));
        for (piece, holder) in split.pieces().zip(holders) {
            let (gpu, inputs) = (holder.transfer.gpu(), holder.inputs(piece));
            let program =
                Program::new(engine, engine.recorder(), piece.plan.clone(), gpu, inputs, Instant::now())
                    .await?;
            report.add(program.preparation());
            programs.push(program);
        }
        let mut programs = programs.into_iter();
        workers.segments.extend(programs.by_ref().take(split.segments.len()));
        workers.merges.extend(programs.by_ref().take(split.merges.len()));
        workers.tiled.extend(split.tiled.keys().copied().zip(programs));
        // Last, since after this there is no host copy to fall back on.
        settle(moved);
        Ok(workers)
    }

    /// Makes each worker's tile of the resident rows its store. Returns the new homes of any unplaced inputs.
    pub async fn take_rows(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        split: &Split,
        inputs: &Inputs,
        report: &mut Report,
    ) -> Result<Vec<(Resident, Home)>> {
        let started = Instant::now();
        let mut moved = Vec::<(Resident, Home)>::new();
        for (name, resident) in Vec::from_iter(inputs.residents()) {
            let id = plan.buffers.iter().position(|buffer| buffer.role == Role::Input && buffer.name == name);
            let Some((id, Cut::Rows(axis))) = id.map(|id| (id, split.cuts[id])) else { continue };
            let mut home = moved
                .iter()
                .find(|(earlier, _)| earlier.is(resident))
                .map_or(resident.home(), |(_, home)| home.clone());
            if let Home::Unplaced(value) | Home::Host(value, ..) = &home {
                let payload = |range| Payload {
                    window: Some(Window { axis, range }),
                    ..Payload::of(name, value.clone())
                };
                home = match self.sites[0].transfer.gpu() {
                    _ if !split.tiling.streamed => {
                        self.keep(
                            engine,
                            split,
                            axis,
                            split.tiling.tiles.iter().cloned().map(payload).collect(),
                            report,
                        )
                        .await?
                    }
                    Some(gpu) => {
                        let to_pin = value.clone();
                        let pinned = gpu
                            .run(async move |context: &Context| Ok(Registered::new(context, &to_pin)))
                            .await?;
                        Home::Streamed(
                            value.clone(),
                            split.tiling.clone(),
                            Some(Arc::new(Owned::new(gpu, pinned))),
                        )
                    }
                    None => Home::Streamed(value.clone(), split.tiling.clone(), None),
                };
                moved.push((resident.clone(), home.clone()));
            }
            match &home {
                Home::Streamed(..) if split.tiling.streamed => {}
                Home::Split { tiling, axis: cut, tiles }
                    if (tiling, *cut) == (&split.tiling, axis)
                        && home.is_for_a_gpu() == (split.sites[0].target != Target::Cpu) =>
                {
                    for (holder, part) in self.holders.iter_mut().zip(&**tiles) {
                        holder.stores.insert(Store::Buffer(id), part.clone());
                    }
                }
                _ => {
                    return Err(Error::input(
                        name,
                        "is resident already, and not where this program needs its rows",
                    ));
                }
            }
        }
        if !moved.is_empty() {
            report.uploaded_since(started);
        }
        Ok(moved)
    }

    /// Gives each worker's tile of some rows a home of its own there.
    pub async fn keep(
        &self,
        engine: &Engine,
        split: &Split,
        axis: usize,
        tiles: Vec<Payload>,
        report: &mut Report,
    ) -> Result<Home> {
        let mut homes = Vec::new();
        let mut uploads = Vec::new();
        for (i, payload) in tiles.into_iter().enumerate() {
            let transfer = &self.holders[i].transfer;
            homes.extend(
                transfer
                    .allocate(vec![payload.layout.resized(axis, split.tiling.tiles[i].len()).bytes()])
                    .await?,
            );
            let load = (payload, homes[i].clone());
            uploads.push(async move {
                let mut upload = Report::default();
                transfer.deliver(vec![load], &mut upload).await.map(|()| upload)
            });
        }
        futures_util::future::try_join_all(uploads).await?.iter().for_each(|upload| report.add(upload));
        let fixed = |home: Home| {
            home.value().map_or(home, |value| cpu::at_home(value, &report.reason, engine.recorder()))
        };
        Ok(Home::Split { tiling: split.tiling.clone(), axis, tiles: homes.into_iter().map(fixed).collect() })
    }
}

pub fn settle(moved: Vec<(Resident, Home)>) {
    moved.into_iter().for_each(|(resident, home)| drop(resident.settle(|_| home)));
}
