//! Finds from the ops' rules how each buffer divides with the rows, or why the graph cannot be split.

use crate::{
    DType,
    graph::{Access, Combine, Dim, Flat, FlatNode, InParts, ROWS, Role},
    ops::Rule,
};

/// What a run of rows sees of a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cut {
    /// The whole buffer.
    Whole,
    /// The run's rows, along this axis.
    Rows(usize),
    /// The groups around the run's rows, along this axis.
    Groups(usize),
    /// The starts of the groups around the run's rows, counted from its first row.
    Starts,
}

impl Cut {
    /// Whether the first device has the whole buffer.
    pub fn is_led(self) -> bool {
        matches!(self, Self::Whole | Self::Groups(_))
    }
}

fn has(dim: &Dim, symbol: &str) -> bool {
    dim.symbols().iter().any(|name| name == symbol)
}

pub(super) fn has_rows(flat: &Flat, node: &FlatNode) -> bool {
    node.ports.iter().flat_map(|port| &flat.buffers[port.2].dims).any(|dim| has(dim, ROWS))
}

/// Each buffer's cut, and the symbol for any groups.
pub(super) fn find(flat: &Flat) -> Result<(Vec<Cut>, Option<String>), String> {
    let over_rows = || flat.nodes.iter().filter(|node| has_rows(flat, node));
    let mut starts = Vec::from_iter(over_rows().flat_map(starts_of));
    starts.dedup();
    let groups = match starts[..] {
        [] => None,
        [id] => match (flat.buffers[id].role, flat.buffers[id].dims.last().and_then(Dim::sole_symbol)) {
            (Role::Input, Some((symbol, 1))) if symbol != ROWS => Some(symbol),
            _ => {
                return Err(format!(
                    "`{}` is not an input of a type such as i64[g + 1]",
                    flat.buffers[id].name
                ));
            }
        },
        _ => return Err("its rows are grouped in more than one way".into()),
    };

    let cut = |id: usize| {
        let buffer = &flat.buffers[id];
        let divides =
            |(_, dim): &(usize, &Dim)| has(dim, ROWS) || groups.is_some_and(|symbol| has(dim, symbol));
        let is_used = || over_rows().flat_map(|node| &node.ports).any(|port| port.2 == id);
        match Vec::from_iter(buffer.dims.iter().enumerate().filter(divides))[..] {
            _ if starts == [id] => Ok(Cut::Starts),
            // Each tile would count its blocks from its own first row.
            [_] if buffer.dtype == DType::Status && buffer.role != Role::Local => {
                Err(format!("`{}` is a status for each row", buffer.name))
            }
            [(axis, Dim::Symbol(symbol))] if symbol != ROWS => Ok(Cut::Groups(axis)),
            [(axis, Dim::Symbol(_))] if axis == 0 || buffer.dtype != DType::Design => Ok(Cut::Rows(axis)),
            [] => Ok(Cut::Whole),
            _ if !buffer.dims.iter().any(|dim| has(dim, ROWS)) && !is_used() => Ok(Cut::Whole),
            _ => Err(format!("`{}` cannot be cut along one axis", buffer.name)),
        }
    };
    let cuts = (0..flat.buffers.len()).map(cut).collect::<Result<Vec<_>, _>>()?;
    if let Some(node) = flat.nodes.iter().find(|node| !divides(flat, &cuts, node)) {
        return Err(format!("node `{}` has no rule for part of the rows", node.path));
    }
    let mut flags = Vec::new();
    flat.body.iter().for_each(|item| item.visit(&mut |item| flags.extend(item.flag())));
    match flags.into_iter().find(|&flag| cuts[flag] != Cut::Whole) {
        Some(flag) => Err(format!("`{}` is a flag for each row", flat.buffers[flag].name)),
        None => Ok((cuts, groups.map(Into::into))),
    }
}

fn starts_of(node: &FlatNode) -> Option<usize> {
    node.ports.iter().find(|port| node.signature.in_parts(port.0) == Some(InParts::Starts)).map(|port| port.2)
}

fn divides(flat: &Flat, cuts: &[Cut], node: &FlatNode) -> bool {
    if !has_rows(flat, node) {
        return node.ports.iter().all(|port| cuts[port.2] != Cut::Starts);
    }
    let signature = &node.signature;
    let is_grouped = starts_of(node).is_some();
    let suits = |&(port, access, id): &(&str, Access, usize)| match (cuts[id], signature.in_parts(port)) {
        (Cut::Starts, rule) => rule == Some(InParts::Starts),
        (Cut::Groups(_), _) if !is_grouped => false,
        _ if access == Access::Read => true,
        (Cut::Rows(_), rule) => rule == Some(InParts::Combines(Combine::PerRow)),
        _ => rule(flat, cuts, node, port, id).is_some(),
    };
    node.symbols.iter().all(|(name, dim)| (name == ROWS) == has(dim, ROWS)) && node.ports.iter().all(suits)
}

/// How the runs' results make a buffer that has no rows.
pub(super) fn rule(flat: &Flat, cuts: &[Cut], node: &FlatNode, port: &str, id: usize) -> Option<Rule> {
    let Some(InParts::Combines(combine)) = node.signature.in_parts(port) else {
        return flat.checks.iter().any(|check| check.verdict == id).then_some(Rule::Verdict);
    };
    match (combine, flat.buffers[id].dtype, cuts[id]) {
        (Combine::Sum, DType::F64, Cut::Whole) | (Combine::SumByGroup(_), DType::F64, Cut::Groups(_)) => {
            Some(Rule::Sum)
        }
        (Combine::Max, DType::F64, Cut::Whole) => Some(Rule::Max),
        (Combine::Min, DType::F64, Cut::Whole) => Some(Rule::Min),
        (Combine::Same, DType::F64, Cut::Whole) => Some(Rule::Same),
        (Combine::FirstFailure, DType::Status, Cut::Whole) => Some(Rule::FirstFailure),
        _ => None,
    }
}
