//! How bands nest, and the time that is each one's own.

use super::{Kind, Trace};

impl Trace {
    /// The bands that a span lies within, the innermost first.
    pub(super) fn bands_around(&self, span: usize) -> impl Iterator<Item = usize> {
        let outer = |&id: &usize| self.spans[id].within.map(|band| band as usize);
        std::iter::successors(outer(&span), outer)
    }

    /// For each band, the time in which no band inside it was open. Those that are open side by side share that
    /// equally, so no instant counts twice.
    pub(super) fn own_times(&self) -> Vec<u64> {
        let is_band =
            |id: &usize| self.label(&self.spans[*id]).kind == Kind::Band && self.spans[*id].time() > 0;
        let bands = (0..self.spans.len()).filter(is_band);
        let mut edges = Vec::from_iter(
            bands.flat_map(|id| [(self.spans[id].start, true, id), (self.spans[id].end, false, id)]),
        );
        edges.sort_unstable();

        // The clock gives the time that a band would have had, had it been innermost from the start.
        let (mut clock, mut since, mut innermost) = (0.0, 0, 0);
        let mut states = vec![State::default(); self.spans.len()];
        for (time, opens, id) in edges {
            clock += (time - since) as f64 / f64::from(innermost.max(1));
            since = time;
            innermost += states[id].change(clock, |state| state.is_open = opens);
            if let Some(outer) = self.spans[id].within {
                innermost +=
                    states[outer as usize].change(clock, |state| state.inner += if opens { 1 } else { -1 });
            }
        }
        states.iter().map(|state| state.own as u64).collect()
    }
}

#[derive(Clone, Default)]
struct State {
    is_open: bool,
    /// The open bands directly inside it.
    inner: i32,
    own: f64,
}

impl State {
    /// Returns the change in the number of innermost bands.
    fn change(&mut self, clock: f64, change: impl FnOnce(&mut Self)) -> i32 {
        let is_innermost = |state: &Self| i32::from(state.is_open && state.inner == 0);
        let before = is_innermost(self);
        change(self);
        let rise = is_innermost(self) - before;
        self.own -= f64::from(rise) * clock;
        rise
    }
}
