//! A validated graph with its calls expanded, in which every dimension is one of the top graph's.

use std::sync::Arc;

use compact_str::CompactString;

use super::{Access, Dim, On, Op, Signature};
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
    /// Why the graph cannot run without a caller, if it cannot.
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
    pub op_name: CompactString,
    pub op: Arc<dyn Op>,
    pub signature: Arc<Signature>,
    /// The ports that have a buffer.
    pub ports: Vec<(&'static str, Access, usize)>,
    pub symbols: Vec<(CompactString, Dim)>,
    /// If its signature [masks](Signature::masks) a port, and the mask applies here.
    pub masking: Option<Masking>,
    pub on: Option<On>,
}

/// How a mask applies to the buffer of a port that takes any shape.
#[derive(Clone, Copy)]
pub(crate) struct Masking {
    /// `active`, or the masked port if its buffer is the mask itself.
    pub flags: &'static str,
    pub masked: &'static str,
    /// The buffer's dimensions that follow the fits.
    pub inner_dims: usize,
}

impl Node {
    /// The elements of a port's buffer, of this shape, that lie between one fit and the next, if it has fits.
    pub fn fit_stride(&self, port: &str, shape: &[usize]) -> Option<usize> {
        let masking = self.masking.filter(|masking| masking.masked == port);
        let inner =
            masking.map(|masking| masking.inner_dims).or_else(|| self.signature.dims_after_fits(port))?;
        Some(shape[shape.len() - inner..].iter().product())
    }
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
    /// The buffer for the first element that broke the rule, or −1.
    pub verdict: usize,
    /// The buffer that is checked, and its name.
    pub buffer: usize,
    pub input: String,
    pub rule: String,
    /// Whether elements are counted row by row, through all the fits of each.
    pub by_row: bool,
}

impl Check {
    /// The error for a bad element, given the checked buffer's `shape`.
    pub fn broken(&self, element: usize, shape: &[usize]) -> Error {
        let place = match *shape {
            [fits @ (2..), _] | [fits @ (2..), _, _] if self.by_row => {
                format!("{} of fit {}", element / fits, element % fits)
            }
            _ => element.to_string(),
        };
        Error::input(&self.input, format!("is wrong at element {place}: each must be {}", self.rule))
    }
}
