//! Which rows go to which device. It follows the shapes, the shares and the limits alone, so the bits do too.

use std::ops::Range;

use ndarray::Array1;

use crate::Value;

/// The tiles that a device has under way while rows stream: one arriving, one at work and one to spare.
const IN_FLIGHT: usize = 3;

/// Runs of rows, in order. A worker is a device's memory for one of them, and the workers take them in turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tiling {
    pub tiles: Vec<Range<usize>>,
    /// Each worker's device.
    pub workers: Vec<usize>,
    /// Whether the rows stay on the host. Otherwise each worker keeps one tile.
    pub streamed: bool,
}

impl Tiling {
    /// Gives each device its share of the rows, or as many as it can hold. `None` if they cannot hold all.
    pub fn resident(rows: usize, shares: &[f64], max_rows: &[usize]) -> Option<Self> {
        // Those with the least room for their share go first, and leave the rest to the others.
        let mut order = Vec::from_iter((0..shares.len()).filter(|&i| shares[i] > 0.0));
        order.sort_by(|&a, &b| (max_rows[a] as f64 / shares[a]).total_cmp(&(max_rows[b] as f64 / shares[b])));
        let mut counts = vec![0; shares.len()];
        let mut left = rows;
        for (done, &i) in order.iter().enumerate() {
            let part = shares[i] / order[done..].iter().map(|&other| shares[other]).sum::<f64>();
            counts[i] = ((left as f64 * part).ceil() as usize).min(left).min(max_rows[i]);
            left -= counts[i];
        }
        let tiles = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)..*end));
        (left == 0).then(|| Self {
            tiles: tiles.collect(),
            workers: (0..shares.len()).collect(),
            streamed: false,
        })
    }

    /// Deals tiles of at most so many rows to the devices with a share. An upload is as fast to one as to another.
    pub fn streamed(rows: usize, shares: &[f64], max_rows: usize) -> Self {
        let count = rows.div_ceil(max_rows).max(1);
        let tile_rows = rows.div_ceil(count);
        let devices = (0..IN_FLIGHT).flat_map(|_| (0..shares.len()).filter(|&i| shares[i] > 0.0));
        let tiles = (0..count).map(|i| i * tile_rows..rows.min((i + 1) * tile_rows));
        Self { tiles: tiles.collect(), workers: devices.take(count).collect(), streamed: true }
    }

    pub fn worker(&self, tile: usize) -> usize {
        tile % self.workers.len()
    }

    /// The tiles that a device works on.
    pub fn on(&self, device: usize) -> impl Iterator<Item = &Range<usize>> {
        let is_on_device = move |&tile: &usize| self.workers[self.worker(tile)] == device;
        (0..self.tiles.len()).filter(is_on_device).map(|tile| &self.tiles[tile])
    }
}

/// The groups that have rows in a tile.
pub(crate) fn groups_in(starts: &[i64], tile: &Range<usize>) -> Range<usize> {
    let end = starts[..starts.len() - 1].partition_point(|&start| start < tile.end as i64);
    starts[1..].partition_point(|&next| next <= tile.start as i64).min(end)..end
}

/// The starts of some groups, as a tile sees them.
pub(crate) fn local_starts(starts: &[i64], tile: &Range<usize>) -> Value {
    Array1::from_iter(
        starts.iter().map(|start| start.saturating_sub(tile.start as i64).clamp(0, tile.len() as i64)),
    )
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_follow_the_shares_until_a_device_is_full() {
        let counts = |shares: &[f64], max_rows: &[usize]| {
            Some(Vec::from_iter(Tiling::resident(100, shares, max_rows)?.tiles.iter().map(Range::len)))
        };
        assert_eq!(counts(&[1.0, 0.0, 3.0], &[100; 3]), Some(vec![25, 0, 75]));
        assert_eq!(counts(&[1.0, 1.0, 2.0], &[100, 100, 20]), Some(vec![40, 40, 20]));
        assert_eq!(counts(&[1.0, 0.0, 1.0], &[50, 100, 49]), None);
    }
}
