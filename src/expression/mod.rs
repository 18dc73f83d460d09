//! Arithmetic that users write, in a `map` or a likelihood: parsed, differentiated, and run on either device.
//!
//! Text becomes nodes of a [`Tape`], and some of those become a [`Program`]. CUDA source is printed from the nodes, so
//! no user's text is ever compiled.

mod derivative;
mod functions;
mod lower;
mod program;
pub mod syntax;
mod tails;

use foldhash::HashMap;
use functions::Function::{Exp, Expm1, Normcdf, Normpdf, Select, Sigmoid};
pub use functions::{Function, larger, smaller};
use indexmap::IndexSet;
pub use lower::is_constant;
pub use program::{Program, RUN};

/// A node of a tape. Its arguments have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// A number, by its bits.
    Constant(u64),
    Input(usize),
    /// The first argument also fills any places beyond the function's arity.
    Apply(Function, [Id; 3]),
}

/// Some expressions over numbered inputs, in which equal parts are one node.
#[derive(Default)]
pub struct Tape {
    nodes: IndexSet<Node, foldhash::fast::FixedState>,
    /// For each node, whether it rests on a choice between branches.
    has_branch: Vec<bool>,
    /// By node and input, each derivative found so far. `None` is one that is 0 everywhere.
    derivatives: HashMap<(Id, usize), Option<Id>>,
    /// Whether text may call the quantile functions, which have neither derivatives nor CUDA forms.
    pub allows_quantiles: bool,
}

impl Tape {
    pub fn constant(&mut self, value: f64) -> Id {
        self.insert(Node::Constant(value.to_bits()))
    }

    pub fn input(&mut self, input: usize) -> Id {
        self.insert(Node::Input(input))
    }

    /// A function of as many arguments as it takes, in a form that is accurate in the tails.
    pub fn apply(&mut self, function: Function, arguments: &[Id]) -> Id {
        let arguments = std::array::from_fn(|i| *arguments.get(i).unwrap_or(&arguments[0]));
        // A later rewrite may need to see these functions, even of a constant.
        let has_tails = matches!(function, Exp | Expm1 | Normcdf | Normpdf | Sigmoid);
        if let ([Some(x), Some(y), Some(z)], false) = (arguments.map(|id| self.value(id)), has_tails) {
            let mut value = [0.0];
            function.evaluate([&[x], &[y], &[z]], &mut value);
            return self.constant(value[0]);
        }
        self.rewrite(function, arguments).unwrap_or_else(|| self.insert(Node::Apply(function, arguments)))
    }

    /// The number of its nodes.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    fn insert(&mut self, node: Node) -> Id {
        let (index, is_new) = self.nodes.insert_full(node);
        if is_new {
            let has_branch = matches!(node, Node::Apply(function, arguments)
                if function == Select || arguments.iter().any(|id| self.has_branch[id.0 as usize]));
            self.has_branch.push(has_branch);
        }
        Id(index as u32)
    }

    fn node(&self, id: Id) -> Node {
        self.nodes[id.0 as usize]
    }

    /// The value of a node that is a constant.
    fn value(&self, id: Id) -> Option<f64> {
        if let Node::Constant(bits) = self.node(id) { Some(f64::from_bits(bits)) } else { None }
    }

    /// The nodes that some roots need, in an order in which they can be found. The walk stops at those that are known.
    fn needed(&self, roots: &[Id], is_known: impl Fn(Id) -> bool) -> Vec<Id> {
        let mut found = IndexSet::<_, foldhash::fast::FixedState>::default();
        found.extend(roots.iter().copied().filter(|&id| !is_known(id)));
        let mut next = 0;
        while let Some(&id) = found.get_index(next) {
            if let Node::Apply(_, arguments) = self.node(id) {
                found.extend(arguments.into_iter().filter(|&id| !is_known(id)));
            }
            next += 1;
        }
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        found
    }
}

#[cfg(test)]
mod tests;
