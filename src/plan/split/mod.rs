//! Splits a graph by its rows: among devices, among ranks, and into tiles that stream.
//!
//! The first device keeps every buffer that has no rows, and runs every node that has none. So each decision is
//! made once, and devices that round differently cannot part ways. For a stage over the rows it sends each tile
//! what that needs, such as β, and merges the tiles' sums in the order of their rows.

mod cuts;
mod estimate;
mod phases;
mod pieces;
mod tiling;

use std::sync::Arc;

pub(crate) use cuts::Cut;
use indexmap::IndexMap;
pub(crate) use phases::{Phase, Phases, Stage};
use pieces::Cutter;
pub(crate) use pieces::{Piece, Store, place_layout};
pub(crate) use tiling::{Tiling, groups_in, local_starts};

use super::{Given, Plan, Target, bind};
use crate::{
    Error, GpuError, Result,
    graph::{Graph, Library, ROWS, Role},
    value::Layout,
};

/// A streamed tile is no larger, so that the first soon arrives and the last is soon done.
const TILE_BYTES: usize = 128 << 20;

/// Below this many rows a tile is all overhead.
const FEWEST_ROWS: usize = 16;

/// One logical device.
pub(crate) struct Member {
    pub name: String,
    pub target: Target,
    pub share: f64,
    /// The most bytes that it may be asked for, and whether a user set that.
    pub limit: (usize, bool),
}

/// Where rows can go.
pub(crate) struct Spread {
    pub members: Vec<Member>,
    /// This rank, and the number of ranks.
    pub ranks: [usize; 2],
    /// How resident rows are split already.
    pub settled: Option<Arc<Tiling>>,
    pub streams: usize,
}

pub(crate) struct Split {
    pub cuts: Vec<Cut>,
    pub phases: Phases,
    pub tiling: Arc<Tiling>,
    pub rows: usize,
    /// How many groups a tile sees.
    pub window: usize,
    /// The phases that the first device runs alone. Other ranks have none.
    pub led: Vec<Piece>,
    /// By stage.
    pub merges: Vec<Piece>,
    pub tiled: IndexMap<Key, Piece>,
    /// By stage, whether this rank's first tile has a piece of its own.
    opens: Vec<bool>,
    /// The first device's stores, and then each worker's at their largest, but for resident rows.
    pub stores: Vec<IndexMap<Store, Layout>>,
    /// By device.
    pub memory: Vec<Memory>,
    pub devices: Vec<String>,
}

/// A stage, a worker, a number of rows, and whether the piece is the first tile's own.
pub(crate) type Key = (usize, usize, usize, bool);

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
            let seen = |starts: &[i64]| match spread.ranks[1] {
                1 => tiling.tiles.iter().map(|tile| groups_in(starts, tile).len()).max().unwrap_or(0),
                // A rank's total is then a part like any other.
                _ => starts.len() - 1,
            };
            let (groups, window, streams) = (groups.as_deref(), starts.map_or(0, seen), spread.streams);
            let cutter = Cutter {
                whole: self,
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
            .filter(|own| matches!(own.1, Cut::Rows(_)) && own.0.role != Role::Local);
        let row_bytes = by_row.map(|own| own.0.layout.bytes()).sum::<usize>() / rows.max(1);
        self.split = Some(fitting(rows, TILE_BYTES / row_bytes.max(1), spread, attempt)?);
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

/// Keeps the rows on the devices if they fit, and otherwise streams tiles as large as do, up to `longest`.
fn fitting(
    rows: usize,
    mut longest: usize,
    spread: &Spread,
    attempt: impl Fn(Arc<Tiling>) -> Result<Split>,
) -> Result<Split> {
    let (members, shares) = (&spread.members, Vec::from_iter(spread.members.iter().map(|own| own.share)));
    let (mut most, mut streamed) =
        (vec![rows; members.len()], spread.settled.as_ref().is_some_and(|own| own.streamed));
    loop {
        let settled = spread.settled.clone().filter(|_| !streamed);
        let resident = settled
            .clone()
            .or_else(|| Tiling::resident(rows, &shares, &most).filter(|_| !streamed).map(Arc::new));
        streamed = resident.is_none();
        let split = attempt(
            resident.unwrap_or_else(|| Tiling::streamed(rows, &shares, longest.max(FEWEST_ROWS)).into()),
        )?;
        let needs = split.memory.iter().map(|own| own.arena + own.resident).enumerate();
        let Some((device, needed)) = { needs }.find(|&(i, needed)| needed > members[i].limit.0) else {
            return Ok(split);
        };
        let ((limit, is_set), held) =
            (members[device].limit, split.tiling.on(device).map(|tile| tile.len()).max().unwrap_or(0));
        let fewer = (held as f64 * (limit as f64 / needed as f64).min(0.97)) as usize;
        match streamed {
            false if settled.is_none() => (most[device], streamed) = (fewer, held == 0),
            true if held > FEWEST_ROWS => longest = fewer,
            _ if is_set => {
                let problem = format!("is {limit} bytes, but {} needs {needed}", members[device].name);
                return Err(Error::input("memory limit", problem));
            }
            _ => return Err(GpuError::Memory { needed, free: limit }.into()),
        }
    }
}

impl Split {
    fn new(
        cutter: &Cutter,
        tiling: Arc<Tiling>,
        given: &IndexMap<&str, Given>,
        spread: &Spread,
    ) -> Result<Self> {
        let (Spread { members, ranks, .. }, phases, whole) = (spread, cutter.phases, cutter.whole);
        let led = phases.led.iter().filter(|_| ranks[0] == 0).map(|items| cutter.led(items, &members[0]));
        let mut split = Self {
            cuts: cutter.cuts.into(),
            phases: phases.clone(),
            rows: cutter.sizes[ROWS],
            window: cutter.window,
            led: led.collect::<Result<_>>()?,
            merges: phases
                .stages
                .iter()
                .map(|stage| cutter.merge(stage, &members[0]))
                .collect::<Result<_>>()?,
            tiled: IndexMap::new(),
            opens: phases.stages.iter().map(|stage| ranks[0] == 0 && cutter.reads_once(stage)).collect(),
            stores: vec![IndexMap::from([(Store::Place, place_layout())]); 1 + tiling.workers.len()],
            memory: vec![Memory::default(); members.len()],
            devices: members.iter().map(|member| member.name.clone()).collect(),
            tiling: tiling.clone(),
        };
        for (stage, tile) in
            (0..phases.stages.len()).flat_map(|stage| (0..tiling.tiles.len()).map(move |i| (stage, i)))
        {
            let key @ (_, worker, rows, first) = split.key(stage, tile);
            if !split.tiled.contains_key(&key) {
                let piece =
                    cutter.stage(&phases.stages[stage], rows, first, &members[tiling.workers[worker]])?;
                split.tiled.insert(key, piece);
            }
        }

        let led = whole.buffers.iter().enumerate().filter(|own| cutter.cuts[own.0].is_led());
        let led = led.filter(|own| own.1.role != Role::Local || own.1.place.is_some());
        split.stores[0].extend(led.map(|(id, buffer)| (Store::Buffer(id), buffer.layout.clone())));
        let devices = Vec::from_iter([0].iter().chain(&tiling.workers).copied());
        let leading = split.led.iter().chain(&split.merges).map(|piece| (0, piece));
        for (holder, piece) in leading.chain(split.tiled.iter().map(|(key, piece)| (1 + key.1, piece))) {
            split.memory[devices[holder]].arena += piece.plan.arena_bytes();
            // A worker's first tile is its largest.
            for (&store, buffer) in piece.stores.iter().zip(&piece.plan.buffers) {
                split.stores[holder].entry(store).or_insert_with(|| buffer.layout.clone());
            }
        }
        for (id, buffer) in whole.buffers.iter().enumerate().filter(|own| own.1.role == Role::Input) {
            let Cut::Rows(axis) = cutter.cuts[id] else { continue };
            for (worker, tile) in
                tiling.tiles.iter().enumerate().filter(|_| given[&*buffer.name].resident && !tiling.streamed)
            {
                split.stores[1 + worker].shift_remove(&Store::Buffer(id));
                split.memory[worker].resident += buffer.layout.resized(axis, tile.len()).bytes();
            }
        }
        for (stores, device) in split.stores.iter().zip(devices) {
            split.memory[device].arena += stores.values().map(Layout::bytes).sum::<usize>();
        }
        Ok(split)
    }

    pub fn key(&self, stage: usize, tile: usize) -> Key {
        (stage, self.tiling.worker(tile), self.tiling.tiles[tile].len(), tile == 0 && self.opens[stage])
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.led.iter().chain(&self.merges).chain(self.tiled.values())
    }

    /// What a tile sees of a buffer.
    pub fn in_tile(&self, whole: &Plan, id: usize, tile: usize) -> Layout {
        pieces::in_tile(
            &whole.buffers[id].layout,
            self.cuts[id],
            [self.tiling.tiles[tile].len(), self.window],
        )
    }
}
