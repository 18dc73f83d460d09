//! Plans each phase as a graph of its own. What phases share lies outside their arenas, in stores.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::{Cut, Member, Phases, Spread, Stage, cuts, phases::Segment, stages::mask, units::Reason};
use crate::{
    DType, Result,
    graph::{Access, Check, Flat, FlatBuffer, FlatNode, InParts, Item, Op, ROWS, Role},
    ops::{GroupWindow, Merge},
    plan::{Given, Placement, Plan, bind},
    trace::{duration, short},
    value::Layout,
};

/// A buffer that outlives a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Store {
    /// On a site all of a buffer, and in a worker what its tile sees of that.
    Buffer(usize),
    /// On the first device, a worker's result on its way into the buffer.
    Part(usize),
    /// A tile's first row and first group, and whether it is the first of all.
    Place,
}

/// A plan whose inputs are all stores, which it may write.
pub(crate) struct Piece {
    pub plan: Arc<Plan>,
    /// The store behind each of the plan's first buffers.
    pub stores: Vec<Store>,
}

pub(super) struct Cutter<'a> {
    pub unsplit: &'a Plan,
    pub flat: &'a Flat,
    pub sizes: &'a bind::Sizes,
    pub cuts: &'a [Cut],
    pub phases: &'a Phases,
    pub streams: usize,
    /// The symbol for any groups, and how many of them a tile sees.
    pub groups: Option<&'a str>,
    pub window: usize,
}

/// What a tile of so many rows, with a window of so many groups, sees of a buffer.
pub(super) fn in_tile(layout: &Layout, cut: Cut, rows: usize, window: usize) -> Layout {
    match cut {
        Cut::Whole => layout.clone(),
        Cut::Rows(axis) => layout.resized(axis, rows),
        Cut::Groups(axis) => layout.resized(axis, window),
        Cut::Starts => layout.resized(0, window + 1),
    }
}

pub(crate) fn place_layout() -> Layout {
    Layout::array(DType::I64, &[3])
}

impl Cutter<'_> {
    pub fn segment(&self, Segment { site, items }: &Segment, spread: &Spread) -> Result<Piece> {
        let (mut nodes, mut reasons, mut body) = (Vec::new(), Vec::new(), Vec::new());
        for (item, reason) in items {
            visit_mut(std::slice::from_mut(body.push_mut(item.clone())), &mut |item| {
                if let Item::Node(node) = item {
                    nodes.push(self.flat.nodes[*node].clone());
                    reasons.push(self.explain(*node, *reason, spread));
                    *node = nodes.len() - 1;
                }
            });
        }
        self.piece("alone", (nodes, reasons), body, None, &spread.sites[*site])
    }

    /// Why a node that reads no rows is on its site.
    fn explain(&self, node: usize, reason: Reason, spread: &Spread) -> String {
        let reason = match reason {
            _ if self.flat.nodes[node].on.is_some() => "It is pinned there.",
            _ if self.unsplit.nodes[node].on.is_some() => "Its op has no GPU form.",
            _ if spread.ranks > 1 || spread.sites.len() == 1 => {
                "It reads no rows, so the first device runs it once."
            }
            Reason::Unmoved => "Moving it to another device was not predicted to pay.",
            Reason::Bound => "Only that device can run its whole region, or has its design.",
            Reason::Room => "No other device had room for it.",
            Reason::Soonest { rival, lead } if lead >= 1e-6 => {
                let (lead, rival) = (duration((1e9 * lead) as u64), short(&spread.sites[rival].name));
                return format!("It was predicted to end {lead} sooner there than on {rival}.");
            }
            Reason::Soonest { .. } => "No other device was predicted to end it sooner.",
        };
        reason.into()
    }

    /// Only the `first` tile of all is given the ports that are read once.
    pub fn stage(&self, stage: &Stage, rows: usize, first: bool, member: &Member) -> Result<Piece> {
        // A verdict's first writer clears it, which each tile must do for itself.
        let verdicts =
            self.flat.checks.iter().map(|check| check.verdict).filter(|id| stage.writes.contains(id));
        let clears = verdicts
            .filter_map(|id| self.flat.nodes.iter().find(|node| node.ports.iter().any(|port| port.2 == id)));
        let mut nodes =
            Vec::from_iter(clears.chain(stage.nodes.iter().map(|&node| &self.flat.nodes[node])).cloned());
        for node in nodes.iter_mut().filter(|_| !first) {
            node.ports.retain(|port| node.signature.in_parts(port.0) != Some(InParts::ReadOnce));
        }
        let body = (0..nodes.len()).map(Item::Node).collect();
        let reason =
            format!("It reads the rows, and that device's tile has {rows} of the {}.", self.sizes[ROWS]);
        let reasons = vec![reason; nodes.len()];
        self.piece("rows", (nodes, reasons), body, Some(rows), member)
    }

    pub fn reads_once(&self, stage: &Stage) -> bool {
        let mut nodes = stage.nodes.iter().map(|&node| &self.flat.nodes[node]);
        nodes.any(|node| {
            node.ports.iter().any(|port| node.signature.in_parts(port.0) == Some(InParts::ReadOnce))
        })
    }

    /// Merges one tile's results of a stage into their buffers.
    pub fn merge(&self, stage: &Stage, member: &Member) -> Result<Piece> {
        let count = self.cuts.len();
        let mut nodes = Vec::new();
        for node in stage.nodes.iter().map(|&node| &self.flat.nodes[node]) {
            for &(port, _, id) in
                node.ports.iter().filter(|port| port.1 != Access::Read && self.cuts[port.2].is_led())
            {
                let shape = &self.unsplit.buffers[id].layout.shape;
                let groups = match self.cuts[id] {
                    Cut::Groups(axis) => Some(GroupWindow {
                        part_groups: self.window,
                        total_groups: shape[axis],
                        width: shape[axis + 1..].iter().product(),
                    }),
                    _ => None,
                };
                let check = self.flat.checks.iter().find(|check| check.verdict == id);
                let stride = check.map_or(0, |check| self.row_stride(check));
                let rule = cuts::rule(self.flat, self.cuts, node, port, id).expect("the graph can be split");
                let ports = [
                    ("part", Access::Read, count + id),
                    ("place", Access::Read, 2 * count),
                    ("total", Access::Update, id),
                ];
                let fit_stride = node.fit_stride(port, shape);
                let active = mask(&node.ports)
                    .filter(|_| fit_stride.is_some())
                    .map(|mask| ("active", Access::Read, mask));
                let op = Merge { rule, groups, stride, fit_stride: fit_stride.unwrap_or(1) };
                nodes.push(FlatNode {
                    path: format!("{}/combine {port}", node.path),
                    op_name: "combine".into(),
                    signature: Arc::new(op.signature()),
                    op: Arc::new(op),
                    ports: ports.into_iter().chain(active).collect(),
                    symbols: Vec::new(),
                    masking: None,
                    on: None,
                });
            }
        }
        let body = (0..nodes.len()).map(Item::Node).collect();
        let reasons = vec!["The first device adds up the tiles' sums, in order.".to_owned(); nodes.len()];
        self.piece("combine", (nodes, reasons), body, None, member)
    }

    /// What each earlier row adds to the element that a check reports.
    fn row_stride(&self, check: &Check) -> usize {
        match (self.cuts[check.buffer], &self.unsplit.buffers[check.buffer].layout.shape[..]) {
            (Cut::Rows(0), [_, rest @ ..]) => rest.iter().product(),
            (Cut::Rows(1), &[fits, _]) if check.by_row || fits == 1 => fits,
            (Cut::Rows(2), &[fits, _, _]) if check.by_row => fits,
            _ => 0,
        }
    }

    /// A part and the place are numbered after the graph's own buffers.
    fn store(&self, id: usize) -> Store {
        match id / self.cuts.len() {
            0 => Store::Buffer(id),
            1 => Store::Part(id - self.cuts.len()),
            _ => Store::Place,
        }
    }

    /// Plans some nodes, each with why it is there: for a worker's tile of `rows`, or else for a site.
    fn piece(
        &self,
        kind: &str,
        (mut nodes, reasons): (Vec<FlatNode>, Vec<String>),
        mut body: Vec<Item>,
        rows: Option<usize>,
        member: &Member,
    ) -> Result<Piece> {
        let mut ids = IndexSet::<usize, RandomState>::from_iter(
            nodes.iter().flat_map(|node| &node.ports).map(|port| port.2),
        );
        body.iter().for_each(|item| item.visit(&mut |item| ids.extend(item.flag())));
        nodes.iter_mut().for_each(|node| node.on = None);
        let is_private = |id: &usize| self.phases.private.get(*id) == Some(&true);
        ids.sort_by_key(is_private);
        let renumber = |id: &mut usize| *id = ids.get_index_of(id).expect("it has them all");
        nodes.iter_mut().flat_map(|node| &mut node.ports).for_each(|port| renumber(&mut port.2));
        visit_mut(&mut body, &mut |item| {
            if let Item::If { flag, .. } | Item::While { flag, .. } = item {
                renumber(flag);
            }
        });

        let in_tile = |id: usize| {
            in_tile(&self.unsplit.buffers[id].layout, self.cuts[id], rows.unwrap_or(0), self.window)
        };
        let mut buffers = Vec::new();
        let mut layouts = Vec::new();
        let mut stores = Vec::new();
        for id in &ids {
            let store = self.store(*id);
            let (name, layout) = match store {
                Store::Buffer(id) if rows.is_some() => (self.flat.buffers[id].name.clone(), in_tile(id)),
                Store::Buffer(id) => {
                    (self.flat.buffers[id].name.clone(), self.unsplit.buffers[id].layout.clone())
                }
                Store::Part(id) => (format!("{} of a tile", self.flat.buffers[id].name), in_tile(id)),
                Store::Place => ("place of a tile".into(), place_layout()),
            };
            let role = if is_private(id) { Role::Local } else { Role::Input };
            let buffer = self.flat.buffers.get(*id);
            let (dims, counter) =
                buffer.map(|buffer| (buffer.dims.clone(), buffer.counter.clone())).unwrap_or_default();
            buffers.push(FlatBuffer {
                name: name.clone(),
                dtype: layout.dtype,
                dims,
                role,
                counter: counter.filter(|_| rows.is_none()),
            });
            if role == Role::Input {
                layouts.push((name, layout));
                stores.push(store);
            }
        }

        let given = layouts
            .iter()
            .map(|(name, layout)| (&**name, Given { layout: layout.clone(), resident: true, value: None }));
        let mut sizes = self.sizes.clone();
        if let Some(rows) = rows {
            sizes.extend(
                self.groups
                    .map(|symbol| (symbol.into(), self.window))
                    .into_iter()
                    .chain([(ROWS.into(), rows)]),
            );
        }
        let flat = Flat { buffers, nodes, body, slashed: self.flat.slashed.clone(), ..Flat::default() };
        let bound = bind::bind((flat, sizes), &IndexMap::from_iter(given), &[], member.target, false)?;
        let streams = if kind == "combine" { 1 } else { self.streams };
        let mut plan =
            Plan::schedule(&format!("{} ({kind})", self.unsplit.name), bound, member.target, streams);
        plan.placement = Placement {
            device: member.name.clone(),
            reason: self.unsplit.placement.reason.clone(),
            rates: member.rates,
        };
        plan.nodes.iter_mut().zip(reasons).for_each(|(node, reason)| node.reason = Some(reason));
        Ok(Piece { plan: Arc::new(plan), stores })
    }
}

fn visit_mut(items: &mut [Item], visit: &mut impl FnMut(&mut Item)) {
    for item in items {
        visit(item);
        if let Item::If { body, .. } | Item::While { body, .. } = item {
            visit_mut(body, visit);
        }
        if let Item::If { otherwise, .. } = item {
            visit_mut(otherwise, visit);
        }
    }
}
