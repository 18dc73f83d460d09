//! The work that is placed: nodes and whole regions, stages over the rows, and regions that the host walks.

use smallvec::SmallVec;

use super::{Cut, Stage};
use crate::graph::{Access, Flat, Item, Trips};

/// A *site* is one of the engine's devices, or the host, which follows them. A set has a bit for each.
pub(super) type Sites = u128;

pub(super) fn each_site(sites: Sites) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(sites), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

#[derive(Clone)]
pub(super) enum Unit<'a> {
    /// With `is_awaited`, another site has work that follows it.
    Whole { item: &'a Item, site: usize, reason: Reason, is_awaited: bool },
    /// An index into the stages. Their sums are on the first site.
    Stage(usize),
    /// A region's body, and any other side.
    Open { region: &'a Item, blocks: [Vec<Unit<'a>>; 2] },
}

/// Why a unit has its site.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// No other was offered, or no placement with others paid.
    Unmoved,
    /// No other can run all of it.
    Bound,
    /// No other has room for it.
    Room,
    /// It would end so many seconds later on the next best.
    Soonest { rival: usize, lead: f64 },
}

/// What the host needs to walk a region.
#[derive(Clone)]
pub(crate) struct Region {
    pub path: String,
    pub flag: usize,
    /// Its cap, whether it runs at least once, and how it is traced, if it is a loop.
    pub looping: Option<(u32, bool, Trips)>,
}

impl Region {
    /// It also gives the body and the other side, unless the item is a node.
    pub(super) fn of(item: &Item) -> Option<(Self, [&[Item]; 2])> {
        let (path, &flag, looping, blocks) = match item {
            Item::Node(_) => return None,
            Item::If { path, flag, body, otherwise } => (path, flag, None, [body, &otherwise[..]]),
            Item::While { path, flag, cap, at_least_once, trips, body } => {
                (path, flag, Some((*cap, *at_least_once, trips.clone())), [body, &[][..]])
            }
        };
        Some((Self { path: path.clone(), flag, looping }, blocks))
    }
}

/// A graph, with what its units refer to.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub flat: &'a Flat,
    pub cuts: &'a [Cut],
    pub stages: &'a [Stage],
}

/// One use of a buffer. A write counts as a read too, since a node may leave some of the old values.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub buffer: usize,
    /// `None` for the flag of an open region, which the host reads wherever it lies.
    pub site: Option<usize>,
    pub writes: bool,
}

pub(super) type Touches = SmallVec<[Touch; 4]>;

impl<'a> Unit<'a> {
    pub fn whole(item: &'a Item) -> Self {
        Self::Whole { item, site: 0, reason: Reason::Unmoved, is_awaited: false }
    }

    /// Its uses of buffers that have no rows, in order.
    pub fn touches(&self, parts: Parts) -> Touches {
        let mut touches = Touches::new();
        self.add_touches(parts, &mut touches);
        touches
    }

    fn add_touches(&self, parts: Parts, touches: &mut Touches) {
        match *self {
            Self::Whole { item, site, .. } => item.visit(&mut |inner| {
                let site = Some(site);
                touches.extend(inner.flag().map(|buffer| Touch { buffer, site, writes: false }));
                if let &Item::Node(node) = inner {
                    let ports = parts.flat.nodes[node].ports.iter();
                    touches.extend(ports.map(|&(_, access, buffer)| Touch {
                        buffer,
                        site,
                        writes: access != Access::Read,
                    }));
                }
            }),
            Self::Stage(stage) => {
                let Stage { needs, writes, .. } = &parts.stages[stage];
                let all = needs.iter().map(|&id| (id, false)).chain(writes.iter().map(|&id| (id, true)));
                let led = all.filter(|&(id, _)| parts.cuts[id].is_led());
                touches.extend(led.map(|(buffer, writes)| Touch { buffer, site: Some(0), writes }));
            }
            Self::Open { region, ref blocks } => {
                touches.extend(region.flag().map(|buffer| Touch { buffer, site: None, writes: false }));
                blocks.iter().flatten().for_each(|unit| unit.add_touches(parts, touches));
            }
        }
    }
}
