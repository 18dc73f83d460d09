//! Sorts a graph into levels, which take turns: work that has no rows, and stages over the rows.
//!
//! Each item joins the earliest level that it can, so that stages are few. Every stage costs a crossing between
//! the devices and, if the rows are streamed, another upload of them all.

use foldhash::HashMap;
use indexmap::IndexSet;

use super::{
    cuts::{Cut, has_rows},
    units::{Region, Unit},
};
use crate::graph::{Access, Flat, FlatNode, Item, Role};

/// Nodes over the rows, none of which needs a sum that another makes.
#[derive(Clone)]
pub(crate) struct Stage {
    pub(super) nodes: Vec<usize>,
    /// The buffers whose contents it needs, and those that it writes, but for any that it keeps to itself.
    pub needs: IndexSet<usize>,
    pub writes: IndexSet<usize>,
}

pub(super) struct Sorted<'a> {
    /// All on the first device. A region is open only if it has rows inside.
    pub body: Vec<Unit<'a>>,
    pub stages: Vec<Stage>,
    /// By buffer, whether one stage keeps it to itself.
    pub private: Vec<bool>,
}

struct Sorter<'a, 'b> {
    flat: &'a Flat,
    cuts: &'b [Cut],
    stages: Vec<Vec<usize>>,
}

/// The items between two regions with rows. Even levels have none, and odd ones are stages.
#[derive(Default)]
struct Levels<'a> {
    items: Vec<Vec<&'a Item>>,
    /// By buffer, the last level to read it, and the last to write it.
    last: HashMap<usize, [Option<usize>; 2]>,
}

impl<'a> Sorted<'a> {
    /// For a graph whose rows are not split.
    pub fn unsplit(flat: &'a Flat) -> Self {
        Self {
            body: flat.body.iter().map(Unit::whole).collect(),
            stages: Vec::new(),
            private: vec![false; flat.buffers.len()],
        }
    }

    pub fn new(flat: &'a Flat, cuts: &[Cut]) -> Self {
        let mut sorter = Sorter { flat, cuts, stages: Vec::new() };
        let body = sorter.block(&flat.body);

        // A masked node leaves old values. A node is sure not to read them only if it has the same mask, and
        // does not pair each fit with others.
        let mut users = vec![IndexSet::new(); flat.buffers.len()];
        for (stage, node) in
            (0..).zip(&sorter.stages).flat_map(|(i, nodes)| nodes.iter().map(move |&id| (i, id)))
        {
            let FlatNode { ports, symbols, .. } = &flat.nodes[node];
            let fits = symbols.iter().find(|(name, _)| name == "fits").map(|(_, dim)| dim);
            let pairs =
                mask(ports).is_some() && symbols.iter().filter(|(_, dim)| Some(dim) == fits).count() > 1;
            ports
                .iter()
                .for_each(|port| _ = users[port.2].insert((stage, mask(ports), pairs.then_some(node))));
        }
        let private =
            Vec::from_iter((0..users.len()).map(|id| {
                flat.buffers[id].role == Role::Local && !cuts[id].is_led() && users[id].len() == 1
            }));
        let stage = |nodes: Vec<usize>| {
            let mut needs = IndexSet::new();
            let mut writes = IndexSet::new();
            for ports in nodes.iter().map(|&node| &flat.nodes[node].ports) {
                for &(_, access, id) in ports.iter().filter(|port| !private[port.2]) {
                    let leaves_rows =
                        !cuts[id].is_led() && (access == Access::Update || mask(ports).is_some());
                    needs.extend(
                        ((access == Access::Read || leaves_rows) && !writes.contains(&id)).then_some(id),
                    );
                    writes.extend((access != Access::Read).then_some(id));
                }
            }
            Stage { nodes, needs, writes }
        };
        Self { body, stages: sorter.stages.into_iter().map(stage).collect(), private }
    }
}

pub(super) fn mask(ports: &[(&str, Access, usize)]) -> Option<usize> {
    ports.iter().find(|port| port.0 == "active").map(|port| port.2)
}

impl<'a> Sorter<'a, '_> {
    fn block(&mut self, items: &'a [Item]) -> Vec<Unit<'a>> {
        let mut units = Vec::new();
        let mut levels = Levels::default();
        for item in items {
            let mut uses = Vec::new();
            let mut over_rows = false;
            item.visit(&mut |inner| {
                uses.extend(inner.flag().map(|flag| (flag, false)));
                if let &Item::Node(node) = inner {
                    uses.extend(
                        self.flat.nodes[node].ports.iter().map(|port| (port.2, port.1 != Access::Read)),
                    );
                    over_rows |= has_rows(self.flat, &self.flat.nodes[node]);
                }
            });
            match Region::of(item).filter(|_| over_rows) {
                Some((_, blocks)) => {
                    self.close(&mut levels, &mut units);
                    units.push(Unit::Open { region: item, blocks: blocks.map(|block| self.block(block)) });
                }
                None => levels.add(item, over_rows, &uses, self.cuts),
            }
        }
        self.close(&mut levels, &mut units);
        units
    }

    fn close(&mut self, levels: &mut Levels<'a>, units: &mut Vec<Unit<'a>>) {
        for (level, items) in
            std::mem::take(levels).items.into_iter().enumerate().filter(|(_, items)| !items.is_empty())
        {
            if level % 2 == 0 {
                units.extend(items.into_iter().map(Unit::whole));
            } else {
                units.push(Unit::Stage(self.stages.len()));
                let nodes = items
                    .into_iter()
                    .filter_map(|item| if let &Item::Node(id) = item { Some(id) } else { None });
                self.stages.push(nodes.collect());
            }
        }
    }
}

impl<'a> Levels<'a> {
    /// `uses` has each buffer, and whether it is written.
    fn add(&mut self, item: &'a Item, over_rows: bool, uses: &[(usize, bool)], cuts: &[Cut]) {
        let earliest = |&(id, writes): &(usize, bool)| {
            let [read, written] = self.last.get(&id).copied().unwrap_or_default();
            // A sum is whole only once its stage has ended.
            Some(written.max(read.filter(|_| writes))? + usize::from(over_rows && cuts[id].is_led()))
        };
        let earliest = uses.iter().filter_map(earliest).max().unwrap_or(0);
        let level = earliest + usize::from((earliest % 2 == 1) != over_rows);
        for &(id, writes) in uses {
            let last = &mut self.last.entry(id).or_default()[usize::from(writes)];
            *last = Some(level).max(*last);
        }
        self.items.resize(self.items.len().max(level + 1), Vec::new());
        self.items[level].push(item);
    }
}
