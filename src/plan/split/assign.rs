//! Gives each unit the site on which it would finish first, by HEFT (Topcuoglu, Hariri and Wu 2002).
//!
//! Units are taken by the length of the path that follows them, and each may fill a gap that earlier ones left. A region
//! stays whole on one site, unless its nodes cannot, or it would end sooner with the host walking it.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Spread,
    estimate::{GAIN, move_seconds},
    units::{Parts, Reason, Region, Sites, Touch, Touches, Unit, each_site},
};
use crate::{
    DType,
    graph::{Item, Role},
    plan::{Buffer, Plan, Target, usual_trips},
};

/// The idle stretches of a site that are remembered, which keeps planning linear.
const MAX_GAPS: usize = 16;

/// A region of fewer crossings' time than this is not worth opening.
const MIN_CROSSINGS: f64 = 8.0;

pub(super) struct Assigner<'a> {
    parts: Parts<'a>,
    unsplit: &'a Plan,
    spread: &'a Spread,
    /// Where a node with no pin may go. Ties go to the `base`.
    choices: Sites,
    base: usize,
    buffers: Vec<Whereabouts>,
    /// By site, the bytes of the buffers that it has.
    used: Vec<usize>,
    /// The time to end one site's run, and to begin another's that follows it.
    crossing: f64,
}

#[derive(Clone, Copy, Default)]
struct Whereabouts {
    /// The sites that have its latest value. There are none for an input on the host, which costs the same everywhere.
    current: Sites,
    /// The sites that have room for it.
    held: Sites,
}

/// When a site is idle. The last stretch has no end.
#[derive(Clone)]
struct Gaps(Vec<Range<f64>>);

/// Where and when a unit runs.
#[derive(Clone, Copy, Default)]
struct Slot {
    site: usize,
    start: f64,
    end: f64,
    lacks_room: bool,
}

impl Gaps {
    fn start(&self, ready: f64, seconds: f64) -> f64 {
        let fitting = self.0.iter().find(|gap| gap.start.max(ready) + seconds <= gap.end);
        fitting.map_or(f64::INFINITY, |gap| gap.start.max(ready))
    }

    fn last_start(&self) -> f64 {
        self.0[self.0.len() - 1].start
    }

    fn take(&mut self, Slot { start, end, .. }: Slot) {
        let place = self.0.iter().rposition(|gap| gap.start <= start).unwrap_or(0);
        let gap = self.0[place].clone();
        let rest = [gap.start..start, end..gap.end]
            .into_iter()
            .filter(|rest| rest.start < rest.end || rest.end.is_infinite());
        self.0.splice(place..=place, rest);
        self.0.drain(..self.0.len().saturating_sub(MAX_GAPS));
    }
}

/// For each unit, the earlier ones that write what it uses, or that use what it writes.
fn dependencies(touches: &[Touches]) -> Vec<SmallVec<[usize; 4]>> {
    let mut users = HashMap::<usize, (Option<usize>, SmallVec<[usize; 4]>)>::default();
    let of_unit = |(unit, touches): (usize, &Touches)| {
        let mut before = SmallVec::new();
        for touch in touches {
            let (writer, readers) = users.entry(touch.buffer).or_default();
            before.extend(*writer);
            if touch.writes {
                before.append(readers);
                *writer = Some(unit);
            } else {
                readers.push(unit);
            }
        }
        before.retain(|earlier| *earlier < unit);
        before.sort_unstable();
        before.dedup();
        before
    };
    touches.iter().enumerate().map(of_unit).collect()
}

impl<'a> Assigner<'a> {
    pub fn new(parts: Parts<'a>, unsplit: &'a Plan, spread: &'a Spread, base: usize, choices: Sites) -> Self {
        let mut used = vec![0; spread.sites.len()];
        let whereabouts = |buffer: &Buffer| {
            let site = (buffer.role == Role::Input).then(|| spread.residence.get(&buffer.name)).flatten();
            site.into_iter().for_each(|&site| used[site] += buffer.layout.bytes());
            let sites = site.map_or(0, |site| 1 << site);
            Whereabouts { current: sites, held: sites }
        };
        let buffers = unsplit.buffers.iter().map(whereabouts).collect();
        let crossing = 2.0 * spread.sites[base].rates.run_seconds;
        Self { parts, unsplit, spread, choices, base, buffers, used, crossing }
    }

    /// The units with their sites, in the order of their starts, and the time that they take.
    pub fn block(&mut self, mut units: Vec<Unit<'a>>) -> (Vec<Unit<'a>>, f64) {
        let touches = Vec::from_iter(units.iter().map(|unit| unit.touches(self.parts)));
        let before = dependencies(&touches);
        let mut ranks = vec![0.0f64; units.len()];
        for (i, unit) in units.iter().enumerate().rev() {
            ranks[i] += self.usual_seconds(unit);
            before[i].iter().for_each(|&earlier| ranks[earlier] = ranks[earlier].max(ranks[i]));
        }
        let mut order = Vec::from_iter(0..units.len());
        order.sort_by(|&a, &b| ranks[b].total_cmp(&ranks[a]));

        let mut gaps = vec![Gaps(vec![Range { start: 0.0, end: f64::INFINITY }]); self.spread.sites.len()];
        let mut slots = vec![Slot::default(); units.len()];
        // Units that are shorter than a crossing would all crowd onto one site, and tie what follows them to it. So each
        // takes along the first unit that waits only for it, and the next finds that site busy.
        let mut followers = vec![None; units.len()];
        for &i in order.iter().rev() {
            if let [only] = before[i][..] {
                followers[only] = Some(i);
            }
        }
        let mut is_placed = vec![false; units.len()];
        for &first in &order {
            let mut next = (!is_placed[first]).then_some(first);
            while let Some(i) = next {
                let earlier =
                    SmallVec::<[Slot; 4]>::from_iter(before[i].iter().map(|&earlier| slots[earlier]));
                (slots[i], is_placed[i]) =
                    (self.assign(&mut units[i], &touches[i], &earlier, &mut gaps), true);
                next = followers[i].filter(|_| slots[i].end - slots[i].start < self.crossing);
            }
        }
        for (i, earlier) in
            before.iter().enumerate().flat_map(|(i, before)| before.iter().map(move |&earlier| (i, earlier)))
        {
            if let Unit::Whole { site, is_awaited, .. } = &mut units[earlier] {
                *is_awaited |= *site != slots[i].site;
            }
        }
        order.sort_by(|&a, &b| slots[a].start.total_cmp(&slots[b].start));
        let mut units = Vec::from_iter(units.into_iter().map(Some));
        let seconds = slots.iter().map(|slot| slot.end).fold(0.0, f64::max);
        (order.into_iter().filter_map(|i| units[i].take()).collect(), seconds)
    }

    fn assign(
        &mut self,
        unit: &mut Unit<'a>,
        touches: &[Touch],
        earlier: &[Slot],
        gaps: &mut [Gaps],
    ) -> Slot {
        let (sites, may_open) = match *unit {
            Unit::Whole { item, .. } => {
                let sites = self.sites_for(item, touches);
                let is_long = || self.seconds(item, self.base) > MIN_CROSSINGS * self.crossing;
                let has_choice = self.choices.count_ones() > 1 || sites & self.choices == 0;
                (sites, item.flag().is_some() && (sites == 0 || has_choice && is_long()))
            }
            Unit::Stage(_) => (1, false),
            Unit::Open { .. } => (0, true),
        };
        let base = self.base;
        let key = |slot: &Slot| (slot.lacks_room, slot.end, slot.site != base);
        let best = |best: Slot, slot: Slot| if key(&slot) < key(&best) { slot } else { best };
        let offers = each_site(sites).map(|site| self.slot(unit, site, touches, earlier, &gaps[site]));
        let offers = SmallVec::<[Slot; 4]>::from_iter(offers);
        let whole = offers.iter().copied().reduce(best);

        if let Some((opened, seconds)) = may_open.then(|| self.open(unit, touches)).flatten() {
            let touches = opened.touches(self.parts);
            let sites =
                touches.iter().filter_map(|touch| touch.site).fold(1, |sites: Sites, site| sites | 1 << site);
            let ready = earlier
                .iter()
                .map(|slot| slot.end)
                .chain(each_site(sites).map(|site| gaps[site].last_start()));
            let start = ready.fold(0.0, f64::max);
            let slot = Slot { site: 0, start, end: start + seconds, lacks_room: false };
            if whole.is_none_or(|whole| {
                whole.lacks_room || slot.end - whole.start < GAIN * (whole.end - whole.start)
            }) {
                each_site(sites).for_each(|site| gaps[site].take(slot));
                touches.into_iter().for_each(|touch| self.note(touch));
                *unit = opened;
                return slot;
            }
        }
        let slot = whole.expect("only a region has no site, and that can be opened");
        if let Unit::Whole { site, reason, .. } = unit {
            *site = slot.site;
            *reason = match offers.into_iter().filter(|other| other.site != slot.site).reduce(best) {
                Some(rival) if rival.lacks_room && !slot.lacks_room => Reason::Room,
                Some(rival) => Reason::Soonest { rival: rival.site, lead: rival.end - slot.end },
                None if sites == self.choices => Reason::Unmoved,
                None => Reason::Bound,
            };
        }
        gaps[slot.site].take(slot);
        touches.iter().for_each(|&touch| self.note(Touch { site: Some(slot.site), ..touch }));
        slot
    }

    /// The sites that can run all of an item.
    fn sites_for(&self, item: &Item, touches: &[Touch]) -> Sites {
        let (mut pins, mut has_free): (Sites, _) = (0, false);
        item.visit(&mut |inner| {
            if let &Item::Node(node) = inner {
                let on = self.unsplit.nodes[node].on;
                pins |= on.map_or(0, |on| 1 << self.spread.site_of(on));
                has_free |= on.is_none();
            }
        });
        // A design that is on a GPU cannot come back.
        let is_packed = |touch: &Touch| {
            self.unsplit.buffers[touch.buffer].layout.dtype == DType::Design
                && self.spread.residence.contains_key(&self.unsplit.buffers[touch.buffer].name)
        };
        let barred = self.spread.host().filter(|_| touches.iter().any(is_packed)).map_or(0, |host| 1 << host);
        match pins.count_ones() {
            0 => self.choices & !barred,
            1 if !has_free || pins & barred == 0 => pins,
            _ => 0,
        }
    }

    fn slot(&self, unit: &Unit, site: usize, touches: &[Touch], earlier: &[Slot], gaps: &Gaps) -> Slot {
        let (mut moving, mut bytes) = (0.0, 0usize);
        for (i, touch) in touches.iter().enumerate() {
            // A node's repeats are few, and a region's only make it keener to stay where its data are.
            if touches[i.saturating_sub(8)..i].iter().any(|other| other.buffer == touch.buffer) {
                continue;
            }
            let (Whereabouts { current, held }, size) =
                (self.buffers[touch.buffer], self.unsplit.buffers[touch.buffer].layout.bytes());
            if current != 0 && current & 1 << site == 0 {
                moving += move_seconds(
                    &self.spread.sites[current.trailing_zeros() as usize],
                    &self.spread.sites[site],
                    size,
                );
            }
            bytes = bytes.saturating_add(if held & 1 << site == 0 { size } else { 0 });
        }
        let arrival = |slot: &Slot| slot.end + if slot.site == site { 0.0 } else { self.crossing };
        let first = if earlier.is_empty() && site != self.base { self.crossing } else { 0.0 };
        let ready = earlier.iter().map(arrival).fold(first, f64::max) + moving;
        let seconds = match *unit {
            Unit::Whole { item, .. } => self.seconds(item, site),
            Unit::Stage(_) | Unit::Open { .. } => self.usual_seconds(unit),
        };
        let start = gaps.start(ready, seconds);
        Slot {
            site,
            start,
            end: start + seconds,
            lacks_room: self.used[site].saturating_add(bytes) > self.spread.sites[site].limit,
        }
    }

    /// A region with its blocks placed, and its time. The buffers are left as they were.
    fn open(&mut self, unit: &Unit<'a>, touches: &[Touch]) -> Option<(Unit<'a>, f64)> {
        let (region, blocks) = match *unit {
            Unit::Whole { item, .. } => {
                (item, Region::of(item)?.1.map(|items| items.iter().map(Unit::whole).collect()))
            }
            Unit::Open { region, ref blocks } => (region, blocks.clone()),
            Unit::Stage(_) => return None,
        };
        let (saved, used) =
            (Vec::from_iter(touches.iter().map(|touch| self.buffers[touch.buffer])), self.used.clone());
        let [(body, first), (otherwise, second)] = blocks.map(|block| {
            let placed = self.block(block);
            touches.iter().zip(&saved).for_each(|(touch, saved)| self.buffers[touch.buffer] = *saved);
            self.used.copy_from_slice(&used);
            placed
        });
        let seconds = trips(region) * (self.crossing + first.max(second));
        Some((Unit::Open { region, blocks: [body, otherwise] }, seconds))
    }

    fn note(&mut self, Touch { buffer, site, writes }: Touch) {
        let Some(site) = site else { return };
        let Whereabouts { current, held } = &mut self.buffers[buffer];
        if *held & 1 << site == 0 {
            self.used[site] = self.used[site].saturating_add(self.unsplit.buffers[buffer].layout.bytes());
        }
        *held |= 1 << site;
        if writes {
            *current = 1 << site;
        } else if *current != 0 {
            *current |= 1 << site;
        }
    }

    fn seconds(&self, item: &Item, site: usize) -> f64 {
        let block = |items: &[Item]| items.iter().map(|item| self.seconds(item, site)).sum::<f64>();
        match item {
            &Item::Node(node) => {
                let (node, site) = (&self.unsplit.nodes[node], &self.spread.sites[site]);
                site.rates.seconds(
                    node.cost,
                    if site.target == Target::Cpu { 1 } else { node.launches.len().max(1) },
                )
            }
            Item::If { body, otherwise, .. } => block(body).max(block(otherwise)),
            Item::While { body, .. } => trips(item) * block(body),
        }
    }

    /// Its time on the base, or where it is pinned.
    fn usual_seconds(&self, unit: &Unit) -> f64 {
        match *unit {
            Unit::Whole { item: item @ &Item::Node(node), .. } => self
                .seconds(item, self.unsplit.nodes[node].on.map_or(self.base, |on| self.spread.site_of(on))),
            Unit::Whole { item, .. } => self.seconds(item, self.base),
            Unit::Stage(stage) => {
                let whole: f64 = self.parts.stages[stage]
                    .nodes
                    .iter()
                    .map(|&node| self.seconds(&Item::Node(node), 0))
                    .sum();
                self.crossing + whole / self.spread.devices().len() as f64
            }
            Unit::Open { region, ref blocks } => {
                trips(region) * blocks.iter().flatten().map(|unit| self.usual_seconds(unit)).sum::<f64>()
            }
        }
    }
}

fn trips(region: &Item) -> f64 {
    if let Item::While { cap, .. } = region { usual_trips(*cap) } else { 1.0 }
}
