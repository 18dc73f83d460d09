//! Chooses between keeping a graph's nodes on one device, and spreading them over all.

use super::{
    Phases, Split, Spread,
    assign::Assigner,
    estimate::{GAIN, move_seconds},
    stages::Sorted,
    units::{Parts, Sites},
};
use crate::{Result, graph::Role, plan::Plan};

impl Plan {
    /// The device that would run all of it soonest, with the moves of any data that is resident on another.
    fn best_device(&self, spread: &Spread) -> usize {
        let mut known = Vec::new();
        let mut seconds = |site: usize| {
            let member = &spread.sites[site];
            let found = known.iter().find(|(rates, _)| *rates == member.rates).copied();
            let (_, work) =
                found.unwrap_or_else(|| *known.push_mut((member.rates, self.seconds_at(&member.rates))));
            let moved =
                self.buffers.iter().filter(|buffer| buffer.role == Role::Input).filter_map(|buffer| {
                    let from = *spread.residence.get(&buffer.name).filter(|&&from| from != site)?;
                    Some(move_seconds(&spread.sites[from], member, buffer.layout.bytes()))
                });
            // Another device than the first is run by the host's walk, which adds a little.
            work + moved.sum::<f64>() + if site > 0 { 3.0 * member.rates.run_seconds } else { 0.0 }
        };
        let times = (0..spread.devices().len()).map(|site| (site, seconds(site)));
        times.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |best| best.0)
    }

    /// The placement that is predicted to be the fastest of those that have room. `build` plans the pieces of one.
    ///
    /// `None` stands for the plan as it is.
    pub(super) fn choose(
        &self,
        parts: Parts,
        sorted: &Sorted,
        spread: &Spread,
        build: impl Fn(&Phases) -> Result<Split>,
    ) -> Result<Option<Split>> {
        let has_stages = !sorted.stages.is_empty();
        let build = |units: &[_]| build(&Phases::new(parts, self, sorted, units));
        // Ranks must meet in one order, and their rates may differ.
        if spread.ranks > 1 || spread.sites.len() == 1 {
            return build(&sorted.body).map(Some);
        }
        let base = if has_stages { 0 } else { self.best_device(spread) };
        let is_plain = base == 0
            && self.stray().is_none()
            && (has_stages || spread.residence.values().all(|&site| site == 0));
        let assign =
            |choices: Sites| Assigner::new(parts, self, spread, base, choices).block(sorted.body.clone());
        // One device's own plan is the better guide to it, since that has its streams.
        let on_one = || match is_plain && !has_stages {
            true => (Vec::new(), self.seconds_at(&spread.sites[0].rates)),
            false => assign(1 << base),
        };
        let ((kept, kept_seconds), (shared, shared_seconds)) =
            rayon::join(on_one, || assign((1 << spread.sites.len()) - 1));

        let first = &spread.sites[0];
        let needed = self.arena_bytes().saturating_add(self.resident_bytes());
        let kept = match (is_plain, has_stages) {
            (true, false) if needed > first.limit => Err(first.too_small(needed, "")),
            (true, false) => Ok(None),
            (true, true) => build(&sorted.body).map(Some),
            (false, _) => build(&kept).map(Some),
        };
        if kept.is_ok() && shared_seconds >= GAIN * kept_seconds {
            return kept;
        }
        let seconds = |split: Option<&Split>| self.seconds_with(split, &first.rates);
        match (kept, build(&shared)) {
            (Ok(kept), Ok(shared)) if seconds(Some(&shared)) >= GAIN * seconds(kept.as_ref()) => Ok(kept),
            (_, Ok(shared)) => Ok(Some(shared)),
            (kept, Err(_)) => kept,
        }
    }
}
