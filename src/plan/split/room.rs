//! Finds a tiling for which every device has room.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Split, Tiling};
use crate::{Error, GpuError, Result, device::Rates, graph::On, plan::Target};

/// A streamed tile is no larger, so that the first soon arrives and the last is soon done.
const TILE_BYTES: usize = 128 << 20;

/// Below this many rows a tile is all overhead.
const MIN_TILE_ROWS: usize = 16;

/// One logical device, or the host beside them.
#[derive(Clone)]
pub(crate) struct Member {
    pub name: String,
    pub target: Target,
    pub rates: Rates,
    pub share: f64,
    /// The most bytes that it may be asked for.
    pub limit: usize,
    /// Whether `limit` is a user's limit, and not the device's size.
    pub is_capped: bool,
}

/// Where rows and nodes can go.
pub(crate) struct Spread {
    /// The devices, and then the host if those are GPUs and it may help. Rows go only to the devices.
    pub sites: Vec<Member>,
    /// The site of each input that is resident on one.
    pub residence: HashMap<String, usize>,
    pub rank: usize,
    pub ranks: usize,
    /// How resident rows are split already.
    pub settled: Option<Arc<Tiling>>,
    pub streams: usize,
}

/// A device that a split asks too much of.
struct Excess {
    device: usize,
    needed: usize,
    /// The rows of its largest tile, and about how many it has room for.
    rows: usize,
    room: usize,
}

impl Member {
    /// `why` ends the message about a user's limit.
    pub fn too_small(&self, needed: usize, why: &str) -> Error {
        match self.is_capped {
            true => Error::input(
                "memory limit",
                format!("is {} bytes, but {} needs {needed}{why}", self.limit, self.name),
            ),
            false => GpuError::Memory { needed, free: self.limit }.into(),
        }
    }
}

impl Spread {
    pub fn host(&self) -> Option<usize> {
        let last = self.sites.len() - 1;
        (self.sites[last].target == Target::Cpu && self.sites[0].target != Target::Cpu).then_some(last)
    }

    pub fn devices(&self) -> &[Member] {
        &self.sites[..self.host().unwrap_or(self.sites.len())]
    }

    /// A plan that has left its GPUs for the CPU has one site for every pin.
    pub(super) fn site_of(&self, on: On) -> usize {
        match on {
            On::Device(position) => Some(position).filter(|&position| position < self.devices().len()),
            On::Cpu => self.host(),
        }
        .unwrap_or(0)
    }

    /// Refuses a split whose rows cannot make way.
    pub(super) fn admit(&self, split: Split, why: &str) -> Result<Split> {
        self.excess(&split)
            .map_or(Ok(split), |excess| Err(self.sites[excess.device].too_small(excess.needed, why)))
    }

    /// Keeps the rows on the devices if they fit, and otherwise streams them. `attempt` plans one tiling.
    pub(super) fn fit(
        &self,
        rows: usize,
        row_bytes: usize,
        attempt: impl Fn(Arc<Tiling>) -> Result<Split>,
    ) -> Result<Split> {
        let shares = Vec::from_iter(self.devices().iter().map(|member| member.share));
        let refused = |excess: Excess, why| self.sites[excess.device].too_small(excess.needed, why);
        if let Some(tiling) = self.settled.clone().filter(|tiling| !tiling.streamed) {
            return self.admit(attempt(tiling)?, ", and its rows are resident already");
        }

        let mut max_rows = vec![rows; shares.len()];
        while let Some(tiling) = Tiling::resident(rows, &shares, &max_rows).filter(|_| self.settled.is_none())
        {
            let split = attempt(tiling.into())?;
            match self.excess(&split) {
                None => return Ok(split),
                Some(Excess { rows: 0, .. }) => break,
                Some(excess) => max_rows[excess.device] = excess.room,
            }
        }

        let mut longest = TILE_BYTES / row_bytes.max(1);
        loop {
            let split = attempt(Tiling::streamed(rows, &shares, longest.max(MIN_TILE_ROWS)).into())?;
            match self.excess(&split) {
                None => return Ok(split),
                Some(excess) if excess.rows > MIN_TILE_ROWS => longest = excess.room,
                Some(excess) => return Err(refused(excess, " even to stream")),
            }
        }
    }

    fn excess(&self, split: &Split) -> Option<Excess> {
        let mut needs = split.memory.iter().map(|memory| memory.arena + memory.resident).enumerate();
        let (device, needed) = needs.find(|&(device, needed)| needed > self.sites[device].limit)?;
        let rows = split.tiling.on(device).map(|tile| tile.len()).max().unwrap_or(0);
        // Some of the need does not shrink with the rows, so each try gives up at least a little.
        let part = (self.sites[device].limit as f64 / needed as f64).min(0.95);
        Some(Excess { device, needed, rows, room: (rows as f64 * part) as usize })
    }
}
