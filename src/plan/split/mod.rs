//! Splits a graph by its rows: among devices, among ranks, and into tiles that stream.
//!
//! The first device keeps every buffer that has no rows, and runs every node that has none. So each decision is
//! made once, and devices that round differently cannot part ways. For a stage over the rows it sends each tile
//! what that needs, such as β, and merges the tiles' sums in the order of their rows.

mod cuts;
mod estimate;
mod phases;
mod pieces;
mod room;
mod tiling;

use std::sync::Arc;

pub(crate) use cuts::Cut;
use indexmap::IndexMap;
pub(crate) use phases::{Phase, Phases, Stage};
use pieces::Cutter;
pub(crate) use pieces::{Piece, Store, place_layout};
pub(crate) use room::{Member, Spread};
pub(crate) use tiling::{Tiling, groups_in, local_starts};

use super::{Buffer, Given, Plan, bind};
use crate::{
    Result,
    graph::{Graph, Library, ROWS, Role},
    value::Layout,
};

pub(crate) struct Split {
    pub cuts: Vec<Cut>,
    pub phases: Phases,
    pub tiling: Arc<Tiling>,
    pub rows: usize,
    /// How many groups a tile sees.
    pub window: usize,
    /// The phases that the first device runs alone. Other ranks have none.
    pub led: Vec<Piece>,
    /// By stage, the merge of a tile's results. On rank 0 of several, the merges of another rank's totals follow.
    pub merges: Vec<Piece>,
    pub tiled: IndexMap<Key, Piece>,
    /// By stage, whether this rank's first tile has a piece of its own.
    reads_once: Vec<bool>,
    /// The first device's stores, and then each worker's at their largest, but for resident rows.
    pub stores: Vec<IndexMap<Store, Layout>>,
    /// What each device holds.
    pub memory: Vec<Memory>,
    pub devices: Vec<String>,
}

/// What tells apart the pieces that tiles run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    stage: usize,
    pub worker: usize,
    rows: usize,
    /// Whether the piece has the ports that are read once.
    reads_once: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Memory {
    pub arena: usize,
    pub resident: usize,
}

impl Plan {
    /// Splits its rows, unless the graph allows none of that. It then gives the reason.
    pub(crate) fn split(
        &mut self,
        (graph, library): (&Graph, &Library),
        given: &IndexMap<&str, Given>,
        spread: &Spread,
    ) -> Result<Result<(), String>> {
        let (flat, sizes) = bind::flatten(graph, library, given, &[])?;
        let Some(&rows) = sizes.get(ROWS) else {
            return Ok(Err(format!("the graph has no dimension `{ROWS}`")));
        };
        let (cuts, groups) = match cuts::find(&flat) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };
        let name = cuts.iter().position(|&cut| cut == Cut::Starts).map(|id| &*flat.buffers[id].name);
        let starts = name.and_then(|name| given[name].value.as_ref()?.view::<i64>()?.to_slice());
        if let (Some(name), None) = (name, starts) {
            return Ok(Err(format!("`{name}` is on a device")));
        }
        let phases = Phases::new(&flat, &cuts);
        let attempt = |tiling: Arc<Tiling>| {
            let seen = |starts: &[i64]| {
                tiling.tiles.iter().map(|tile| groups_in(starts, tile).len()).fold(0, usize::max)
            };
            let groups = groups.as_deref();
            let window = starts.map_or(0, seen);
            let streams = spread.streams;
            let cutter = Cutter {
                unsplit: self,
                flat: &flat,
                sizes: &sizes,
                cuts: &cuts,
                phases: &phases,
                streams,
                groups,
                window,
            };
            Split::new(&cutter, tiling, given, spread)
        };
        let by_row = (self.buffers.iter().zip(&cuts))
            .filter(|(buffer, cut)| matches!(cut, Cut::Rows(_)) && buffer.role != Role::Local);
        let row_bytes = by_row.map(|(buffer, _)| buffer.layout.bytes()).sum::<usize>() / rows.max(1);
        self.split = Some(spread.fit(rows, row_bytes, attempt)?);
        Ok(Ok(()))
    }
}

/// How each given input divides, and the number of rows, if the graph can be split.
pub(crate) fn cuts_of(
    graph: &Graph,
    library: &Library,
    given: &IndexMap<&str, Given>,
) -> Result<Option<(IndexMap<String, Cut>, usize)>> {
    let (flat, sizes) = bind::flatten(graph, library, given, &[])?;
    let inputs =
        flat.buffers.iter().take_while(|buffer| buffer.role == Role::Input).map(|buffer| buffer.name.clone());
    Ok(cuts::find(&flat).ok().map(|(cuts, _)| inputs.zip(cuts).collect()).zip(sizes.get(ROWS).copied()))
}

impl Split {
    fn new(
        cutter: &Cutter,
        tiling: Arc<Tiling>,
        given: &IndexMap<&str, Given>,
        spread: &Spread,
    ) -> Result<Self> {
        let Spread { members, rank, ranks, .. } = spread;
        let phases = cutter.phases;
        let unsplit = cutter.unsplit;
        let led = phases.led.iter().filter(|_| *rank == 0).map(|items| cutter.led(items, &members[0]));
        let all_groups = Cutter { window: cutter.groups.map_or(0, |symbol| cutter.sizes[symbol]), ..*cutter };
        let cutters = [cutter].into_iter().chain((*rank == 0 && *ranks > 1).then_some(&all_groups));
        let merges =
            cutters.flat_map(|cutter| phases.stages.iter().map(|stage| cutter.merge(stage, &members[0])));
        let mut split = Self {
            cuts: cutter.cuts.into(),
            phases: phases.clone(),
            rows: cutter.sizes[ROWS],
            window: cutter.window,
            led: led.collect::<Result<_>>()?,
            merges: merges.collect::<Result<_>>()?,
            tiled: IndexMap::new(),
            reads_once: phases.stages.iter().map(|stage| *rank == 0 && cutter.reads_once(stage)).collect(),
            stores: vec![IndexMap::from([(Store::Place, place_layout())]); 1 + tiling.workers.len()],
            memory: vec![Memory::default(); members.len()],
            devices: members.iter().map(|member| member.name.clone()).collect(),
            tiling: tiling.clone(),
        };
        for (stage, tile) in
            (0..phases.stages.len()).flat_map(|stage| (0..tiling.tiles.len()).map(move |i| (stage, i)))
        {
            let key @ Key { worker, rows, reads_once, .. } = split.key(stage, tile);
            if !split.tiled.contains_key(&key) {
                let member = &members[tiling.workers[worker]];
                let piece = cutter.stage(&phases.stages[stage], rows, reads_once, member)?;
                split.tiled.insert(key, piece);
            }
        }

        split.count_memory(unsplit, given);
        Ok(split)
    }

    /// Finds the stores, and what each device then holds.
    fn count_memory(&mut self, unsplit: &Plan, given: &IndexMap<&str, Given>) {
        let is_used = |buffer: &Buffer| buffer.role != Role::Local || buffer.place.is_some();
        let led = unsplit
            .buffers
            .iter()
            .enumerate()
            .filter(|(id, buffer)| self.cuts[*id].is_led() && is_used(buffer));
        self.stores[0].extend(led.map(|(id, buffer)| (Store::Buffer(id), buffer.layout.clone())));
        let devices = Vec::from_iter([0].iter().chain(&self.tiling.workers).copied());
        let leading = self.led.iter().chain(&self.merges).map(|piece| (0, piece));
        for (holder, piece) in leading.chain(self.tiled.iter().map(|(key, piece)| (1 + key.worker, piece))) {
            self.memory[devices[holder]].arena += piece.plan.arena_bytes();
            for (&store, Buffer { layout, .. }) in piece.stores.iter().zip(&piece.plan.buffers) {
                let largest = self.stores[holder].entry(store).or_insert_with(|| layout.clone());
                if largest.bytes() < layout.bytes() {
                    *largest = layout.clone();
                }
            }
        }
        for (id, buffer) in unsplit.buffers.iter().enumerate().filter(|_| !self.tiling.streamed) {
            let (Cut::Rows(axis), is_resident) =
                (self.cuts[id], buffer.role == Role::Input && given[&*buffer.name].resident)
            else {
                continue;
            };
            // A kept output is copied out of its store.
            for (worker, tile) in
                self.tiling.tiles.iter().enumerate().filter(|_| is_resident || buffer.role == Role::Kept)
            {
                self.memory[worker].resident += buffer.layout.resized(axis, tile.len()).bytes();
                self.stores[1 + worker].retain(|store, _| !is_resident || *store != Store::Buffer(id));
            }
        }
        for (stores, device) in self.stores.iter().zip(devices) {
            self.memory[device].arena += stores.values().map(Layout::bytes).sum::<usize>();
        }
    }

    pub fn key(&self, stage: usize, tile: usize) -> Key {
        let worker = self.tiling.worker(tile);
        let rows = self.tiling.tiles[tile].len();
        Key { stage, worker, rows, reads_once: tile == 0 && self.reads_once[stage] }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.led.iter().chain(&self.merges).chain(self.tiled.values())
    }

    /// What a tile sees of a buffer.
    pub fn in_tile(&self, unsplit: &Plan, id: usize, tile: usize) -> Layout {
        let rows = self.tiling.tiles[tile].len();
        pieces::in_tile(&unsplit.buffers[id].layout, self.cuts[id], rows, self.window)
    }
}
