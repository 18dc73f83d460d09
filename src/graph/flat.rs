//! A validated graph with its calls expanded, in which every dimension is one of the top graph's.

use std::sync::Arc;

use compact_str::CompactString;

use super::{Access, Dim, Op};
use crate::{DType, Error};

#[derive(Default)]
pub(crate) struct Flat {
    pub buffers: Vec<Buffer>,
    pub nodes: Vec<Node>,
    pub body: Vec<Item>,
    pub ledgers: Vec<Ledger>,
    pub checks: Vec<Check>,
    /// The names of steps and buffers that have a `/` of their own, which a path does not show.
    pub slashed: Vec<String>,
    /// Why it cannot run without a caller, if it cannot.
    pub incomplete: Option<Error>,
}

#[derive(Clone)]
pub(crate) struct Buffer {
    /// Bare for the top graph's buffers, and otherwise after the path of their call.
    pub name: String,
    pub dtype: DType,
    pub dims: Vec<Dim>,
    pub role: Role,
    /// If traces plot it, under what name.
    pub counter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Input,
    Output,
    /// An output that stays on its device.
    Kept,
    Local,
    /// Read back with the outputs, but for the report.
    Ledger,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub path: String,
    pub op_name: String,
    pub op: Arc<dyn Op>,
    /// The ports that have a buffer.
    pub ports: Vec<(&'static str, Access, usize)>,
    pub symbols: Vec<(CompactString, Dim)>,
}

/// Nodes and flags are given by their index.
#[derive(Clone)]
pub(crate) enum Item {
    Node(usize),
    If { path: String, flag: usize, body: Vec<Item>, otherwise: Vec<Item> },
    While { path: String, flag: usize, cap: u32, at_least_once: bool, trips: Trips, body: Vec<Item> },
}

impl Item {
    /// Calls `visit` on it, and on each item inside it.
    pub fn visit(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        match self {
            Self::Node(_) => {}
            Self::If { body, otherwise, .. } => {
                body.iter().chain(otherwise).for_each(|item| item.visit(visit))
            }
            Self::While { body, .. } => body.iter().for_each(|item| item.visit(visit)),
        }
    }

    pub fn flag(&self) -> Option<usize> {
        match *self {
            Self::Node(_) => None,
            Self::If { flag, .. } | Self::While { flag, .. } => Some(flag),
        }
    }
}

/// How a trace shows a loop's trips, and under what name.
#[derive(Clone)]
pub(crate) enum Trips {
    Bands(String),
    /// The first trip is the usual case, and has none.
    Marks(String),
}

/// The buffers in which a `retry` keeps its record over a whole run.
#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    pub path: String,
    /// For each fit, the number of escalations and the largest ridge.
    pub ridges: usize,
    /// For each fit, the status on which the region gave up.
    pub failure: usize,
    pub fatal: bool,
}

/// A rule that an op holds a buffer's elements to, as it runs.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    /// The first element that broke it, or −1.
    pub verdict: usize,
    pub input: String,
    pub rule: &'static str,
}

impl Check {
    pub fn broken(&self, element: usize) -> Error {
        Error::input(&self.input, format!("is wrong at element {element}: each must be {}", self.rule))
    }
}
