//! Turns placed units into phases: runs of one site's nodes, stages over the rows, open regions, and the transfers between.
//!
//! Each site has a store of its own for a buffer. A transfer is added wherever a site uses one whose latest value it lacks. A loop
//! begins each trip with what it writes on the site that first uses that, and with what it only reads on all that do.

use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use super::{
    Stage,
    stages::Sorted,
    units::{Parts, Reason, Region, Sites, Touch, Unit, each_site},
};
use crate::{
    graph::{Item, Role},
    plan::{MIN_SEPARATE_COPY_BYTES, Plan},
};

/// A task of the host's. It starts once the earlier phases of its block that it is `after` have ended.
#[derive(Clone)]
pub(crate) struct Phase {
    pub work: Turn,
    pub after: Vec<usize>,
}

#[derive(Clone)]
pub(crate) enum Turn {
    /// An index into [`Phases::segments`].
    Segment(usize),
    /// An index into [`Phases::stages`].
    Stage(usize),
    /// Copies buffers from a site, or else from the run's inputs.
    Transfer { buffers: Vec<usize>, from: Option<usize>, to: usize },
    /// The flag is read from the `site`.
    Open { region: Region, site: usize, blocks: [Vec<Phase>; 2] },
}

/// Items that one site runs as one program.
#[derive(Clone)]
pub(crate) struct Segment {
    pub site: usize,
    pub(super) items: Vec<(Item, Reason)>,
}

#[derive(Clone)]
pub(crate) struct Phases {
    pub body: Vec<Phase>,
    pub segments: Vec<Segment>,
    pub stages: Vec<Stage>,
    /// By buffer, a site that has its value when a run ends.
    pub homes: Vec<usize>,
    /// Each buffer with no rows that needs a store, with each site that does.
    pub stores: IndexSet<(usize, usize)>,
    /// By buffer, whether one stage or one segment keeps it to itself.
    pub(super) private: Vec<bool>,
}

/// A buffer and a site.
type Store = (usize, usize);

/// The last phase to write a store, and those that have read it since.
type Accesses = (Option<usize>, SmallVec<[usize; 2]>);

#[derive(Default)]
struct Block {
    phases: Vec<Phase>,
    users: IndexMap<Store, Accesses, RandomState>,
    /// By site, its last phase, and whether that is a segment that can take more.
    last: HashMap<usize, (usize, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Users {
    Nothing,
    Segment(usize),
    Several,
}

struct Router<'a> {
    parts: Parts<'a>,
    segments: Vec<Segment>,
    /// By buffer, the sites that have its latest value.
    current: Vec<Sites>,
    users: Vec<Users>,
    /// The open loops around this point.
    loops: usize,
}

fn first(sites: Sites) -> usize {
    each_site(sites).next().unwrap_or(0)
}

impl Phases {
    pub(super) fn new(parts: Parts, unsplit: &Plan, sorted: &Sorted, units: &[Unit]) -> Self {
        let count = parts.flat.buffers.len();
        let mut router = Router {
            parts,
            segments: Vec::new(),
            current: vec![0; count],
            users: vec![Users::Nothing; count],
            loops: 0,
        };
        let mut block = Block::default();
        router.load_inputs(&mut block, unsplit, units);
        router.extend(&mut block, units);
        let is_own = |id: usize| {
            parts.flat.buffers[id].role == Role::Local && matches!(router.users[id], Users::Segment(_))
        };
        let private = Vec::from_iter((0..count).map(|id| sorted.private[id] || is_own(id)));
        Self {
            body: block.phases,
            stages: sorted.stages.clone(),
            homes: router.current.iter().map(|&sites| first(sites)).collect(),
            stores: block.users.into_keys().filter(|&(id, _)| !private[id]).collect(),
            segments: router.segments,
            private,
        }
    }
}

impl Block {
    /// The phases that must end before these uses of stores, each of which may be a write.
    fn hazards(&self, uses: &[(Store, bool)]) -> SmallVec<[usize; 4]> {
        let mut after = SmallVec::new();
        for ((writer, readers), writes) in
            uses.iter().filter_map(|(store, writes)| Some((self.users.get(store)?, *writes)))
        {
            after.extend(writer.iter().chain(readers.iter().filter(|_| writes)).copied());
        }
        after
    }

    fn note(&mut self, phase: usize, uses: &[(Store, bool)], after: SmallVec<[usize; 4]>) {
        for &(store, writes) in uses {
            match self.users.entry(store).or_default() {
                users if writes => *users = (Some(phase), SmallVec::new()),
                (_, readers) => readers.extend((readers.last() != Some(&phase)).then_some(phase)),
            }
        }
        let known = &mut self.phases[phase].after;
        for earlier in after.into_iter().filter(|&earlier| earlier != phase) {
            if let Err(place) = known.binary_search(&earlier) {
                known.insert(place, earlier);
            }
        }
    }

    /// With a `site`, it takes its turn among that site's phases.
    fn push(&mut self, work: Turn, uses: &[(Store, bool)], site: Option<usize>) {
        let (phase, mut after) = (self.phases.len(), self.hazards(uses));
        let is_segment = matches!(work, Turn::Segment(_));
        after.extend(site.and_then(|site| self.last.insert(site, (phase, is_segment))).map(|last| last.0));
        self.phases.push(Phase { work, after: Vec::new() });
        self.note(phase, uses, after);
    }
}

impl Router<'_> {
    /// Nothing writes an input, so each goes at the start to all the sites that read it.
    fn load_inputs(&mut self, block: &mut Block, unsplit: &Plan, units: &[Unit]) {
        let mut loads = IndexMap::<_, Vec<usize>>::new();
        let touches = units.iter().flat_map(|unit| unit.touches(self.parts));
        for Touch { buffer, site, .. } in
            touches.filter(|touch| unsplit.buffers[touch.buffer].role == Role::Input)
        {
            let site = site.unwrap_or(first(self.current[buffer]));
            if self.current[buffer] & 1 << site == 0 {
                self.current[buffer] |= 1 << site;
                let alone =
                    (unsplit.buffers[buffer].layout.bytes() >= MIN_SEPARATE_COPY_BYTES).then_some(buffer);
                loads.entry((site, alone)).or_default().push(buffer);
            }
        }
        for ((to, _), buffers) in loads {
            let uses = Vec::from_iter(buffers.iter().map(|&id| ((id, to), true)));
            block.push(Turn::Transfer { buffers, from: None, to }, &uses, None);
        }
    }

    /// Gives each site the latest value of its buffer, if it lacks that and there is one.
    fn bring(&mut self, block: &mut Block, stores: impl IntoIterator<Item = Store>) {
        let mut transfers = IndexMap::<_, Vec<usize>>::new();
        for (buffer, to) in stores {
            let current = &mut self.current[buffer];
            if *current != 0 && *current & 1 << to == 0 {
                // The first source is where the value was before any of these transfers.
                let from = transfers
                    .iter()
                    .find(|(_, known)| known.contains(&buffer))
                    .map_or(first(*current), |(&(from, _), _)| from);
                transfers.entry((from, to)).or_default().push(buffer);
                *current |= 1 << to;
                self.users[buffer] = Users::Several;
            }
        }
        for ((from, to), buffers) in transfers {
            let uses = Vec::from_iter(buffers.iter().flat_map(|&id| [((id, from), false), ((id, to), true)]));
            block.push(Turn::Transfer { buffers, from: Some(from), to }, &uses, None);
        }
    }

    fn extend(&mut self, block: &mut Block, units: &[Unit]) {
        for unit in units {
            let touches = unit.touches(self.parts);
            match *unit {
                Unit::Whole { item, site, reason, is_awaited } => {
                    let uses = self.arrive(block, &touches, site);
                    let segment = self.join(block, &uses, site);
                    self.segments[segment].items.push((item.clone(), reason));
                    block.last.entry(site).and_modify(|(_, is_open)| *is_open = !is_awaited);
                    // A segment's own buffers share memory, so they do not last from one trip to the next.
                    self.used_by(
                        &touches,
                        if self.loops == 0 { Users::Segment(segment) } else { Users::Several },
                    );
                }
                Unit::Stage(stage) => {
                    let uses = self.arrive(block, &touches, 0);
                    block.push(Turn::Stage(stage), &uses, Some(0));
                    self.used_by(&touches, Users::Several);
                }
                Unit::Open { region, ref blocks } => self.open(block, region, blocks, &touches),
            }
        }
    }

    /// Brings a site all that a unit uses there.
    fn arrive(&mut self, block: &mut Block, touches: &[Touch], site: usize) -> SmallVec<[(Store, bool); 4]> {
        self.bring(block, touches.iter().map(|touch| (touch.buffer, site)));
        touches.iter().filter(|touch| touch.writes).for_each(|touch| self.current[touch.buffer] = 1 << site);
        touches.iter().map(|touch| ((touch.buffer, site), touch.writes)).collect()
    }

    /// The site's last segment, if that has not been overtaken by anything that these uses follow, or else a new one.
    fn join(&mut self, block: &mut Block, uses: &[(Store, bool)], site: usize) -> usize {
        let after = block.hazards(uses);
        if let Some(&(phase, true)) = block.last.get(&site)
            && let Turn::Segment(segment) = block.phases[phase].work
            && after.iter().all(|&earlier| earlier <= phase)
        {
            block.note(phase, uses, after);
            return segment;
        }
        block.push(Turn::Segment(self.segments.len()), uses, Some(site));
        self.segments.push(Segment { site, items: Vec::new() });
        self.segments.len() - 1
    }

    fn used_by(&mut self, touches: &[Touch], user: Users) {
        for touch in touches {
            let users = &mut self.users[touch.buffer];
            *users = if [Users::Nothing, user].contains(users) { user } else { Users::Several };
        }
    }

    fn open(&mut self, outer: &mut Block, item: &Item, units: &[Vec<Unit>; 2], touches: &[Touch]) {
        let (region, _) = Region::of(item).expect("only a region is open");
        self.users[region.flag] = Users::Several;
        let (site, blocks) = match region.looping {
            Some((_, at_least_once, _)) => self.repeat(outer, region.flag, at_least_once, &units[0], touches),
            None => (first(self.current[region.flag]), self.branch(units, touches)),
        };
        let inner = blocks
            .iter()
            .flat_map(|block| &block.users)
            .map(|(&store, (writer, _))| (store, writer.is_some()));
        let uses = Vec::from_iter(inner.chain([((region.flag, site), false)]));
        // Ranks must meet in one order, so open regions and stages all take turns on the first site.
        outer.push(Turn::Open { region, site, blocks: blocks.map(|block| block.phases) }, &uses, Some(0));
    }

    /// It also gives the site that has the flag before each trip.
    fn repeat(
        &mut self,
        outer: &mut Block,
        flag: usize,
        at_least_once: bool,
        units: &[Unit],
        touches: &[Touch],
    ) -> (usize, [Block; 2]) {
        let written = IndexSet::<usize>::from_iter(
            touches.iter().filter(|touch| touch.writes).map(|touch| touch.buffer),
        );
        let stores = touches.iter().filter_map(|touch| Some((touch.buffer, touch.site?)));
        let mut carried = IndexMap::new();
        stores
            .clone()
            .filter(|(id, _)| written.contains(id))
            .for_each(|(id, site)| _ = carried.entry(id).or_insert(site));
        self.bring(outer, stores.filter(|(id, _)| !written.contains(id)).chain(carried.clone()));
        let begin = |current: &mut [Sites]| carried.iter().for_each(|(&id, site)| current[id] = 1 << site);
        begin(&mut self.current);
        let site = first(self.current[flag]);

        let mut body = Block::default();
        self.loops += 1;
        self.extend(&mut body, units);
        self.loops -= 1;
        self.bring(&mut body, carried.clone());
        if !at_least_once {
            begin(&mut self.current);
        }
        (site, [body, Block::default()])
    }

    /// Afterwards a buffer is current only where both sides leave it so, unless one leaves it no value.
    fn branch(&mut self, units: &[Vec<Unit>; 2], touches: &[Touch]) -> [Block; 2] {
        let buffers = IndexSet::<usize>::from_iter(touches.iter().map(|touch| touch.buffer));
        let [mut body, mut otherwise] = [Block::default(), Block::default()];
        let mut other = Vec::from_iter(buffers.iter().map(|&id| self.current[id]));
        self.extend(&mut body, &units[0]);
        buffers.iter().zip(&mut other).for_each(|(&id, other)| std::mem::swap(&mut self.current[id], other));
        self.extend(&mut otherwise, &units[1]);
        let both = || buffers.iter().copied().zip(other.iter().copied()).filter(|&(_, other)| other != 0);
        let apart = Vec::from_iter(
            both().filter(|&(id, other)| self.current[id] & other == 0).map(|(id, other)| (id, first(other))),
        );
        self.bring(&mut otherwise, apart);
        both().for_each(|(id, other)| {
            self.current[id] = if self.current[id] == 0 { other } else { self.current[id] & other }
        });
        [body, otherwise]
    }
}
