//! Finds a tiling for which every device has room.

use std::sync::Arc;

use super::{Split, Tiling};
use crate::{Error, GpuError, Result, plan::Target};

/// A streamed tile is no larger, so that the first soon arrives and the last is soon done.
const TILE_BYTES: usize = 128 << 20;

/// Below this many rows a tile is all overhead.
const MIN_TILE_ROWS: usize = 16;

/// One logical device.
pub(crate) struct Member {
    pub name: String,
    pub target: Target,
    pub share: f64,
    /// The most bytes that it may be asked for.
    pub limit: usize,
    /// Whether `limit` is a user's limit, and not the device's size.
    pub is_capped: bool,
}

/// Where rows can go.
pub(crate) struct Spread {
    pub members: Vec<Member>,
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
    /// Keeps the rows on the devices if they fit, and otherwise streams them. `attempt` plans one tiling.
    pub(super) fn fit(
        &self,
        rows: usize,
        row_bytes: usize,
        attempt: impl Fn(Arc<Tiling>) -> Result<Split>,
    ) -> Result<Split> {
        let shares = Vec::from_iter(self.members.iter().map(|member| member.share));
        let refused = |excess: Excess, why| self.members[excess.device].too_small(excess.needed, why);
        if let Some(tiling) = self.settled.clone().filter(|tiling| !tiling.streamed) {
            let split = attempt(tiling)?;
            return self
                .excess(&split)
                .map_or(Ok(split), |excess| Err(refused(excess, ", and its rows are resident already")));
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
        let (device, needed) = needs.find(|&(device, needed)| needed > self.members[device].limit)?;
        let rows = split.tiling.on(device).map(|tile| tile.len()).max().unwrap_or(0);
        // Some of the need does not shrink with the rows, so each try gives up at least a little.
        let part = (self.members[device].limit as f64 / needed as f64).min(0.95);
        Some(Excess { device, needed, rows, room: (rows as f64 * part) as usize })
    }
}
