//! The time of a split plan, and how it is shown.

use std::fmt;

use super::{Member, Phase, Piece, Split, Store, Turn};
use crate::{device::Rates, plan::usual_trips};

/// The bytes a second of a copy from pinned memory or from another GPU, rounded from PCIe 5.
const LINK: f64 = 45e9;

/// Work leaves one device only if it is then predicted to take less than this part of the time, since estimates are rough.
pub(super) const GAIN: f64 = 0.9;

/// The time to copy so many bytes from one site to another.
pub(super) fn move_seconds(from: &Member, to: &Member, bytes: usize) -> f64 {
    let rate = match (from.rates.transfer, to.rates.transfer) {
        (Some(_), Some(_)) => LINK,
        (Some(rate), None) | (None, Some(rate)) => rate,
        // The host's sites share their values.
        (None, None) => f64::INFINITY,
    };
    to.rates.run_seconds + bytes as f64 / rate
}

impl Split {
    /// `rates` stand for those of the first device, and of any that is like it.
    pub fn seconds(&self, rates: &Rates) -> f64 {
        self.block_seconds(&self.phases.body, rates) + rates.run_seconds
    }

    fn block_seconds(&self, phases: &[Phase], rates: &Rates) -> f64 {
        let mut ends = Vec::<f64>::with_capacity(phases.len());
        for phase in phases {
            let start = phase.after.iter().map(|&earlier| ends[earlier]).fold(0.0, f64::max);
            ends.push(start + self.turn_seconds(&phase.work, rates));
        }
        ends.into_iter().fold(0.0, f64::max)
    }

    pub fn turn_seconds(&self, turn: &Turn, rates: &Rates) -> f64 {
        match turn {
            &Turn::Segment(i) => {
                let own = &self.sites[self.phases.segments[i].site].rates;
                self.segments
                    .get(i)
                    .map_or(0.0, |piece| piece.seconds(if *own == self.sites[0].rates { rates } else { own }))
            }
            &Turn::Stage(i) => self.stage_seconds(i, rates),
            // The plan's own copies stand for these.
            Turn::Transfer { from: None, .. } => 0.0,
            Turn::Transfer { buffers, from: Some(from), to } => {
                let bytes = buffers.iter().map(|&id| self.stores[*to][&Store::Buffer(id)].bytes()).sum();
                move_seconds(&self.sites[*from], &self.sites[*to], bytes)
            }
            Turn::Open { region, blocks, .. } => {
                let longest = blocks.iter().map(|block| self.block_seconds(block, rates)).fold(0.0, f64::max);
                region.looping.as_ref().map_or(1.0, |looping| usual_trips(looping.0))
                    * (rates.run_seconds + longest)
            }
        }
    }

    /// Devices work at once, and an upload hides the work beside it. The merges take turns.
    fn stage_seconds(&self, index: usize, rates: &Rates) -> f64 {
        let stage = &self.phases.stages[index];
        let link = rates.transfer.map_or(rates.bandwidth, |_| LINK);
        let mut busy = vec![[0.0; 2]; self.sites.len()];
        let mut merging = 0.0;
        for key in (0..self.tiling.tiles.len()).map(|tile| self.key(index, tile)) {
            let piece = &self.tiled[&key];
            let [work, copies] = &mut busy[self.tiling.workers[key.worker]];
            *work += piece.seconds(rates);
            for (store, buffer) in piece.stores.iter().zip(&piece.plan.buffers) {
                let Store::Buffer(id) = *store else { continue };
                let seconds = buffer.layout.bytes() as f64 / link;
                match self.cuts[id].is_led() {
                    true if stage.writes.contains(&id) => merging += seconds,
                    is_led if is_led || self.tiling.streamed => *copies += seconds,
                    _ => {}
                }
            }
            if !self.merges[index].stores.is_empty() {
                merging += rates.run_seconds + self.merges[index].seconds(rates);
            }
        }
        let working = busy
            .iter()
            .map(|[work, copies]| if self.tiling.streamed { work.max(*copies) } else { work + copies });
        let working = working.fold(0.0, f64::max);
        rates.run_seconds + if self.tiling.streamed { working.max(merging) } else { working + merging }
    }
}

impl Piece {
    fn seconds(&self, rates: &Rates) -> f64 {
        rates.run_seconds + self.plan.seconds_at(rates)
    }
}

/// A line for each device.
impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (device, (Member { name, .. }, memory)) in
            self.sites.iter().zip(&self.memory).enumerate().filter(|(site, _)| self.uses(*site))
        {
            let bytes = memory.arena + memory.resident;
            if self.is_placed() {
                let own = self
                    .phases
                    .segments
                    .iter()
                    .zip(&self.segments)
                    .filter(|(segment, _)| segment.site == device);
                let nodes: usize = own.map(|(_, piece)| piece.plan.nodes.len()).sum();
                write!(f, "\nNodes on {name}: {nodes}, in {bytes} bytes")?;
            }
            if self.tiling.workers.is_empty() || !self.sites[device].target.is_like(self.sites[0].target) {
                continue;
            }
            let tiles = Vec::from_iter(self.tiling.on(device).map(|tile| tile.len()));
            let rows = tiles.iter().sum::<usize>();
            let how = if self.tiling.streamed {
                format!("streamed in {} tiles", tiles.len())
            } else {
                "resident".into()
            };
            write!(f, "\nRows on {name}: {rows}, {how}, in {bytes} bytes")?;
        }
        Ok(())
    }
}
