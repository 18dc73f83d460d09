//! The time of a split plan, and how it is shown.

use std::fmt;

use super::{Phase, Piece, Split, Store};
use crate::{device::Rates, plan::usual_trips};

/// The bytes a second of a copy from pinned memory or from another GPU, rounded from PCIe 5.
const LINK: f64 = 45e9;

impl Split {
    pub fn seconds(&self, rates: &Rates) -> f64 {
        self.block_seconds(&self.phases.body, rates) + rates.run_seconds
    }

    fn block_seconds(&self, phases: &[Phase], rates: &Rates) -> f64 {
        let block = |phases: &[Phase]| rates.run_seconds + self.block_seconds(phases, rates);
        let seconds = |phase: &Phase| match phase {
            Phase::Led(i) => self.led.get(*i).map_or(0.0, |piece| piece.seconds(rates)),
            Phase::Stage(i) => self.stage_seconds(*i, rates),
            Phase::If { body, otherwise, .. } => block(body).max(block(otherwise)),
            Phase::While { cap, body, .. } => usual_trips(*cap) * block(body),
        };
        phases.iter().map(seconds).sum()
    }

    /// Devices work at once, and an upload hides the work beside it. The merges take turns.
    fn stage_seconds(&self, index: usize, rates: &Rates) -> f64 {
        let stage = &self.phases.stages[index];
        let link = rates.transfer.map_or(rates.bandwidth, |_| LINK);
        let mut busy = vec![[0.0; 2]; self.devices.len()];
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
        for (device, (name, memory)) in self.devices.iter().zip(&self.memory).enumerate() {
            let tiles = Vec::from_iter(self.tiling.on(device).map(|tile| tile.len()));
            let rows = tiles.iter().sum::<usize>();
            let bytes = memory.arena + memory.resident;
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
