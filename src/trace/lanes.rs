//! Puts a trace in order: its lanes sorted, and no two spans of a lane overlapping.

use indexmap::IndexMap;

use super::{Kind, Lane, Trace};

impl Trace {
    /// Cuts it off at its end, and gives each span the first lane of its name that is free. A nested span
    /// thus lies below the one around it, and concurrent runs lie side by side.
    pub(super) fn arranged(mut self) -> Self {
        let end = self.header.end;
        self.spans
            .iter_mut()
            .for_each(|span| (span.start, span.end) = (span.start.min(end), span.end.min(end)));
        self.samples.retain(|sample| sample.time <= end);
        self.samples.sort_by_key(|sample| sample.time);

        let lanes = std::mem::take(&mut self.header.lanes);
        let mut groups = IndexMap::<&Lane, Vec<usize>>::new();
        for id in self.in_order_of_start() {
            groups.entry(&lanes[self.spans[id].lane as usize]).or_default().push(id);
        }
        // Bands and then marks, as they first appear; then the GPUs; then the host. Stream 2 precedes stream 10.
        groups.sort_by_cached_key(|lane, spans| match lane.device {
            None => (0, self.label(&self.spans[spans[0]]).kind == Kind::Mark, String::new(), 0),
            Some(device) => {
                let stem = lane.name.trim_end_matches(|c: char| c.is_ascii_digit());
                let number: u64 = lane.name[stem.len()..].parse().unwrap_or(0);
                (if device == 0 { u32::MAX } else { device }, false, stem.into(), number)
            }
        });
        for (lane, spans) in groups {
            let mut free_from: Vec<u64> = Vec::new();
            for id in spans {
                let span = &mut self.spans[id];
                let row = free_from.iter().position(|&free| free <= span.start).unwrap_or(free_from.len());
                free_from.resize(free_from.len().max(row + 1), 0);
                (free_from[row], span.lane) = (span.end, (self.header.lanes.len() + row) as u32);
            }
            self.header.lanes.extend(free_from.iter().map(|_| lane.clone()));
        }
        self
    }

    /// The indices of its spans. Those that start together stay in the order in which they were recorded.
    pub(super) fn in_order_of_start(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.spans.len()).collect();
        order.sort_by_key(|&id| self.spans[id].start);
        order
    }
}
