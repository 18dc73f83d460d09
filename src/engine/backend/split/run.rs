//! One run of a split plan: its inputs, the regions that the host decides, and its results.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;

use super::{transfer::Payload, workers::Workers};
use crate::{
    Engine, Error, Inputs, Report, Resident, Result, Value,
    engine::{
        Progress,
        backend::control::Watcher,
        inputs::{Cell, Home, Kind},
        lock,
    },
    graph::{Role, Trips},
    plan::{
        Plan,
        split::{Cut, Phase, Split, Store},
    },
    value::{Layout, window::Window},
};

pub struct Run<'a> {
    pub engine: &'a Engine,
    pub plan: &'a Plan,
    pub split: &'a Split,
    pub workers: &'a Workers,
    /// By buffer, the rows that the host has: inputs, any starts, and whatever outlives a streamed tile.
    pub hosted: HashMap<usize, Home>,
    watcher: Option<Arc<Mutex<TripCounter>>>,
}

/// A watcher, with each loop's trips over all the pieces' runs.
struct TripCounter(Watcher, HashMap<String, u64>);

impl TripCounter {
    fn enter(&mut self, region: &str) {
        let trip = *self.1.entry(region.into()).and_modify(|trips| *trips += 1).or_insert(1);
        self.0(Progress { region, trip });
    }
}

impl<'a> Run<'a> {
    pub async fn begin(
        engine: &'a Engine,
        plan: &'a Plan,
        workers: &'a mut Workers,
        inputs: &Inputs,
        watcher: Option<Watcher>,
        report: &mut Report,
    ) -> Result<Self> {
        let split = super::split(plan);
        let mut hosted = HashMap::default();
        let mut loads = Vec::new();
        for (id, buffer) in plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.role == Role::Input) {
            let input = &inputs.named[&buffer.name];
            let is_reachable =
                |home: &Home| matches!(home, Home::Device(_)) && workers.holders[0].transfer.gpu().is_some();
            match (split.cuts[id], input.home(), &input.0) {
                (Cut::Rows(_), Home::Split { .. }, _) => {}
                (cut, home, _) if home.value().is_none() && !(cut.is_led() && is_reachable(&home)) => {
                    return Err(Error::input(
                        &buffer.name,
                        "is resident already, and not where this program needs it",
                    ));
                }
                (Cut::Rows(_) | Cut::Starts, home, _) => drop(hosted.insert(id, home)),
                (_, _, Kind::Resident(new))
                    if workers.copied.insert(id, new.clone()).is_some_and(|old| old.is(new)) => {}
                (_, home, _) => loads.push((
                    Payload::whole(&buffer.name, home, &buffer.layout),
                    workers.holders[0].buffer(id),
                )),
            }
        }
        workers.holders[0].transfer.deliver(loads, report).await?;
        for id in (0..plan.buffers.len()).filter(|&id| split.tiling.streamed && !split.cuts[id].is_led()) {
            if split.phases.stages.iter().any(|stage| stage.writes.contains(&id)) {
                hosted.insert(id, Home::Cell(poisoned(engine, &plan.buffers[id].layout).await?));
            }
        }

        let watcher = watcher.map(|watcher| Arc::new(TripCounter(watcher, HashMap::default()).into()));
        let run = Self { engine, plan, split, workers, hosted, watcher };
        run.check_starts()?;
        for (tile, holder) in run.workers.holders[1..].iter().enumerate().filter(|_| !split.tiling.streamed) {
            let ids = Vec::from_iter(
                run.hosted.keys().copied().filter(|&id| holder.stores.contains_key(&Store::Buffer(id))),
            );
            holder.transfer.deliver(run.rows(tile, ids), report).await?;
        }
        Ok(run)
    }

    pub fn phases<'b>(&'b self, phases: &'b [Phase], report: &'b mut Report) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            for phase in phases {
                match phase {
                    &Phase::Led(index) => self.lead(index, report).await?,
                    &Phase::Stage(index) => self.stage(index, report).await?,
                    Phase::If { flag, body, otherwise } => {
                        let block = if self.flag(*flag, report).await? { body } else { otherwise };
                        self.phases(block, report).await?;
                    }
                    Phase::While { path, flag, cap, at_least_once, trips, body } => {
                        let mut trip = 0;
                        while trip < *cap
                            && ((trip == 0 && *at_least_once) || self.flag(*flag, report).await?)
                        {
                            trip += 1;
                            self.watcher.iter().for_each(|watcher| lock(watcher).enter(path));
                            let _band = match trips {
                                Trips::Bands(name) => Some(self.engine.recorder().band(name, trip as usize)),
                                Trips::Marks(name) => {
                                    (trip > 1).then(|| self.engine.recorder().mark(name));
                                    None
                                }
                            };
                            self.phases(body, report).await?;
                        }
                        if trip == *cap && self.flag(*flag, report).await? {
                            report.hit_cap(path, 1);
                        }
                    }
                }
            }
            Ok(())
        })
    }

    async fn lead(&self, index: usize, report: &mut Report) -> Result<()> {
        let Some(program) = self.workers.led.get(index) else { return Ok(()) };
        let relay = |counter: Arc<Mutex<TripCounter>>| {
            Box::new(move |at: Progress| lock(&counter).enter(at.region)) as Watcher
        };
        report.add(program.start(Inputs::new(), self.watcher.clone().map(relay)).await?.report());
        Ok(())
    }

    async fn flag(&self, id: usize, report: &mut Report) -> Result<bool> {
        Ok(self.agreed(&[id], report).await?[0].bytes().iter().any(|&set| set != 0))
    }

    /// A buffer of the first device's.
    pub fn led(&self, id: usize) -> Payload {
        let buffer = &self.plan.buffers[id];
        Payload::whole(&buffer.name, self.workers.holders[0].buffer(id), &buffer.layout)
    }

    /// What a tile's worker has of a buffer.
    pub fn worked(&self, id: usize, tile: usize) -> Payload {
        let store = self.workers.holders[1 + self.split.tiling.worker(tile)].buffer(id);
        Payload::whole(&self.plan.buffers[id].name, store, &self.split.in_tile(self.plan, id, tile))
    }

    /// The results by buffer, and the outputs that are kept.
    pub async fn end(
        self,
        report: &mut Report,
    ) -> Result<(HashMap<usize, Value>, IndexMap<String, Resident>)> {
        let mut results = HashMap::default();
        let mut kept = IndexMap::new();
        let mut led = Vec::new();
        let tiles = &self.split.tiling.tiles;
        for (id, buffer) in self.plan.buffers.iter().enumerate() {
            match (buffer.role, self.split.cuts[id]) {
                (Role::Input | Role::Local, _) => {}
                (Role::Kept, Cut::Rows(axis)) if !self.split.tiling.streamed => {
                    let parts = (0..tiles.len()).map(|tile| self.worked(id, tile)).collect();
                    let home = self.workers.keep(self.engine, self.split, axis, parts, report).await?;
                    kept.insert(buffer.name.clone(), Resident::at(buffer.layout.clone(), home));
                }
                (_, Cut::Rows(axis)) => drop(results.insert(id, self.gather(id, axis, report).await?)),
                _ => led.push(id),
            }
        }
        results.extend(led.iter().copied().zip(self.agreed(&led, report).await?));
        for (id, value) in results.iter().filter(|&(&id, _)| self.plan.buffers[id].role == Role::Kept) {
            kept.insert(self.plan.buffers[*id].name.clone(), Resident::new(value.clone()));
        }
        Ok((results, kept))
    }

    /// All of this rank's rows of an output.
    async fn gather(&self, id: usize, axis: usize, report: &mut Report) -> Result<Value> {
        let layout = &self.plan.buffers[id].layout;
        let tiling = &self.split.tiling;
        let cell = match self.hosted.get(&id) {
            Some(Home::Cell(cell)) => cell.clone(),
            _ => poisoned(self.engine, layout).await?,
        };
        let window = |tile: usize| Window { axis, range: tiling.tiles[tile].clone() };
        for (tile, holder) in self.workers.holders[1..].iter().enumerate().filter(|_| !tiling.streamed) {
            holder.transfer.save(self.worked(id, tile), cell.clone(), window(tile), report).await?;
        }
        Ok(lock(&cell).take().expect("nothing else takes it"))
    }
}

/// Room on the host for all the rows of a buffer.
async fn poisoned(engine: &Engine, layout: &Layout) -> Result<Cell> {
    let layout = layout.clone();
    engine.compute_as("allocate", move || Ok(Arc::new(Some(Value::poisoned(&layout)).into()))).await
}
