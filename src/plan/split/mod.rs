//! Splits a graph among devices: by its nodes, and by its rows, which also go among ranks and into tiles that stream.
//!
//! Each node with no rows runs on one site. So each decision is made once, and devices that round differently cannot part ways.
//! For a stage over the rows, the first device sends each tile what that needs, such as β, and merges the tiles' sums in the order
//! of their rows. `stages` finds those, `assign` places all else, and `phases` adds the transfers.

mod assign;
mod choice;
mod cuts;
mod estimate;
mod phases;
mod pieces;
mod room;
mod stages;
mod tiling;
mod units;

use std::sync::Arc;

pub(crate) use cuts::Cut;
use foldhash::HashMap;
use indexmap::IndexMap;
pub(crate) use phases::{Phase, Phases, Turn};
use pieces::Cutter;
pub(crate) use pieces::{Piece, Store, place_layout};
use rayon::prelude::*;
pub(crate) use room::{Member, Spread};
use stages::Sorted;
pub(crate) use stages::Stage;
pub(crate) use tiling::{Tiling, groups_in, local_starts};
use units::Parts;
pub(crate) use units::Region;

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
    /// A piece for each of the phases' segments. Other ranks have none.
    pub segments: Vec<Piece>,
    /// By stage, the merge of a tile's results. On rank 0 of several, the merges of another rank's totals follow.
    pub merges: Vec<Piece>,
    pub tiled: IndexMap<Key, Piece>,
    /// By stage, whether this rank's first tile has a piece of its own.
    reads_once: Vec<bool>,
    pub sites: Vec<Member>,
    /// Each site's stores, but for the inputs that are resident there, and each worker's at their largest, but for resident rows.
    pub stores: Vec<IndexMap<Store, Layout>>,
    pub worker_stores: Vec<IndexMap<Store, Layout>>,
    /// What each site holds.
    pub memory: Vec<Memory>,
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
    pub(crate) fn split_rows(
        &mut self,
        (graph, library): (&Graph, &Library),
        given: &IndexMap<&str, Given>,
        spread: &Spread,
    ) -> Result<Result<(), String>> {
        let none = || Ok(Err(format!("the graph has no dimension `{ROWS}`")));
        if graph.with_rows().is_empty() {
            return none();
        }
        let (flat, sizes) = bind::flatten(graph, library, given, &[])?;
        let Some(&rows) = sizes.get(ROWS) else { return none() };
        let pinned = self.nodes.iter().zip(&flat.nodes).filter(|(_, node)| cuts::has_rows(&flat, node));
        let mut pinned =
            pinned.filter_map(|(node, _)| Some((node, node.on?))).filter(|_| spread.sites.len() > 1);
        if let Some((node, on)) = pinned.next() {
            return Ok(Err(format!("node `{}` must have all the rows on {on}", node.path)));
        }
        let (cuts, groups) = match cuts::find(&flat) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };
        let name = cuts.iter().position(|&cut| cut == Cut::Starts).map(|id| &*flat.buffers[id].name);
        let starts = name.and_then(|name| given[name].value.as_ref()?.view::<i64>()?.to_slice());
        if let (Some(name), None) = (name, starts) {
            return Ok(Err(format!("`{name}` is on a device")));
        }
        let sorted = Sorted::new(&flat, &cuts);
        let attempt = |phases: &Phases, tiling: Arc<Tiling>| {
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
                phases,
                streams,
                groups,
                window,
            };
            Split::new(&cutter, tiling, given, spread)
        };
        let by_row = (self.buffers.iter().zip(&cuts))
            .filter(|(buffer, cut)| matches!(cut, Cut::Rows(_)) && buffer.role != Role::Local);
        let row_bytes = by_row.map(|(buffer, _)| buffer.layout.bytes()).sum::<usize>() / rows.max(1);
        let parts = Parts { flat: &flat, cuts: &cuts, stages: &sorted.stages };
        self.split = self.choose(parts, &sorted, spread, |phases| {
            spread.fit(rows, row_bytes, |tiling| attempt(phases, tiling))
        })?;
        Ok(Ok(()))
    }

    /// Splits its nodes alone, if it must or that pays.
    pub(crate) fn split_nodes(
        &mut self,
        (graph, library): (&Graph, &Library),
        given: &IndexMap<&str, Given>,
        spread: &Spread,
    ) -> Result<()> {
        let (flat, sizes) = bind::flatten(graph, library, given, &[])?;
        let (cuts, sorted) = (vec![Cut::Whole; flat.buffers.len()], Sorted::unsplit(&flat));
        let build = |phases: &Phases| {
            let cutter = Cutter {
                unsplit: self,
                flat: &flat,
                sizes: &sizes,
                cuts: &cuts,
                phases,
                streams: spread.streams,
                groups: None,
                window: 0,
            };
            spread.admit(Split::new(&cutter, Arc::default(), given, spread)?, "")
        };
        self.split = self.choose(Parts { flat: &flat, cuts: &cuts, stages: &[] }, &sorted, spread, build)?;
        Ok(())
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
        let Spread { sites: members, rank, ranks, .. } = spread;
        let phases = cutter.phases;
        let unsplit = cutter.unsplit;
        let segments =
            phases.segments.par_iter().filter(|_| *rank == 0).map(|own| cutter.segment(own, spread));
        let all_groups = Cutter { window: cutter.groups.map_or(0, |symbol| cutter.sizes[symbol]), ..*cutter };
        let cutters = [cutter].into_iter().chain((*rank == 0 && *ranks > 1).then_some(&all_groups));
        let merges =
            cutters.flat_map(|cutter| phases.stages.iter().map(|stage| cutter.merge(stage, &members[0])));
        let mut split = Self {
            cuts: cutter.cuts.into(),
            phases: phases.clone(),
            rows: cutter.sizes.get(ROWS).copied().unwrap_or(0),
            window: cutter.window,
            segments: segments.collect::<Vec<_>>().into_iter().collect::<Result<_>>()?,
            merges: merges.collect::<Result<_>>()?,
            tiled: IndexMap::new(),
            reads_once: phases.stages.iter().map(|stage| *rank == 0 && cutter.reads_once(stage)).collect(),
            sites: members.clone(),
            stores: vec![IndexMap::new(); members.len()],
            worker_stores: vec![IndexMap::from([(Store::Place, place_layout())]); tiling.workers.len()],
            memory: vec![Memory::default(); members.len()],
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

        split.count_memory(unsplit, given, &spread.residence);
        Ok(split)
    }

    /// Finds the stores, and what each device then holds.
    fn count_memory(
        &mut self,
        unsplit: &Plan,
        given: &IndexMap<&str, Given>,
        residence: &HashMap<String, usize>,
    ) {
        let widen = |stores: &mut IndexMap<Store, Layout>, piece: &Piece| {
            for (&store, Buffer { layout, .. }) in piece.stores.iter().zip(&piece.plan.buffers) {
                let largest = stores.entry(store).or_insert_with(|| layout.clone());
                if largest.bytes() < layout.bytes() {
                    *largest = layout.clone();
                }
            }
        };
        for (segment, piece) in self.phases.segments.iter().zip(&self.segments) {
            self.memory[segment.site].arena += piece.plan.arena_bytes();
        }
        for piece in &self.merges {
            self.memory[0].arena += piece.plan.arena_bytes();
            widen(&mut self.stores[0], piece);
        }
        for (key, piece) in &self.tiled {
            self.memory[self.tiling.workers[key.worker]].arena += piece.plan.arena_bytes();
            widen(&mut self.worker_stores[key.worker], piece);
        }
        for &(id, site) in &self.phases.stores {
            let Buffer { name, layout, role, .. } = &unsplit.buffers[id];
            let is_resident = *role == Role::Input && given[&**name].resident;
            let Memory { arena, resident } = &mut self.memory[site];
            *(if is_resident { resident } else { arena }) += layout.bytes();
            if is_resident && residence.get(name) == Some(&site) {
                self.stores[site].shift_remove(&Store::Buffer(id));
            } else {
                self.stores[site].insert(Store::Buffer(id), layout.clone());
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
                self.worker_stores[worker].retain(|store, _| !is_resident || *store != Store::Buffer(id));
            }
        }
        let of_merges = self.stores[0].iter().filter(|(store, _)| !matches!(store, Store::Buffer(_)));
        self.memory[0].arena += of_merges.map(|(_, layout)| layout.bytes()).sum::<usize>();
        for (stores, &device) in self.worker_stores.iter().zip(&self.tiling.workers) {
            self.memory[device].arena += stores.values().map(Layout::bytes).sum::<usize>();
        }
    }

    /// Whether a site has any work, or any part of the rows.
    pub fn uses(&self, site: usize) -> bool {
        let has_rows =
            !self.tiling.workers.is_empty() && self.sites[site].target.is_like(self.sites[0].target);
        has_rows || self.phases.segments.iter().any(|segment| segment.site == site)
    }

    /// Whether it is more than one device's work around a split of the rows.
    pub fn is_placed(&self) -> bool {
        self.tiling.workers.is_empty() || self.phases.segments.iter().any(|segment| segment.site > 0)
    }

    pub fn key(&self, stage: usize, tile: usize) -> Key {
        let worker = self.tiling.worker(tile);
        let rows = self.tiling.tiles[tile].len();
        Key { stage, worker, rows, reads_once: tile == 0 && self.reads_once[stage] }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.segments.iter().chain(&self.merges).chain(self.tiled.values())
    }

    /// What a tile sees of a buffer.
    pub fn in_tile(&self, unsplit: &Plan, id: usize, tile: usize) -> Layout {
        let rows = self.tiling.tiles[tile].len();
        pieces::in_tile(&unsplit.buffers[id].layout, self.cuts[id], rows, self.window)
    }
}
