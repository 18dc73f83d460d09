//! The test device's graphs. A node comes after those that it waits for, so they run in the order given.

use std::cell::RefCell;

use super::{Call, Context, Handle, Kernel, Result, Stream};

enum Node {
    Kernel(Kernel),
    Copy { to: u64, from: u64, bytes: usize },
    Conditional { condition: u64, repeats: bool, body: Scope },
}

pub(crate) struct GraphBuilder<'a> {
    context: &'a Context,
    graph: RefCell<Executable>,
}

#[derive(Clone, Copy)]
pub(crate) struct Scope(usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GraphNode;

pub(crate) struct Executable {
    card: Handle,
    scopes: Vec<Vec<Node>>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let graph = Executable { card: context.card.open(Call::Create)?, scopes: vec![Vec::new()] };
        Ok(Self { context, graph: graph.into() })
    }

    pub fn top(&self) -> Scope {
        Scope(0)
    }

    fn add(&self, scope: Scope, node: Node) -> Result<GraphNode> {
        self.context.card.call(Call::Create)?;
        self.graph.borrow_mut().scopes[scope.0].push(node);
        Ok(GraphNode)
    }

    pub fn kernel(&self, scope: Scope, _: &[GraphNode], kernel: &Kernel) -> Result<GraphNode> {
        self.add(scope, Node::Kernel(kernel.clone()))
    }

    pub fn copy(&self, scope: Scope, _: &[GraphNode], to: u64, from: u64, bytes: usize) -> Result<GraphNode> {
        self.add(scope, Node::Copy { to, from, bytes })
    }

    pub fn condition(&self) -> Result<u64> {
        self.context.card.call(Call::Create).map(|()| self.context.card.new_condition())
    }

    pub fn conditional(
        &self,
        scope: Scope,
        _: &[GraphNode],
        condition: u64,
        repeats: bool,
    ) -> Result<(GraphNode, Scope)> {
        let body = Scope(self.graph.borrow().scopes.len());
        self.graph.borrow_mut().scopes.push(Vec::new());
        Ok((self.add(scope, Node::Conditional { condition, repeats, body })?, body))
    }

    pub fn instantiate(self) -> Result<Executable> {
        self.context.card.call(Call::Create).map(|()| self.graph.into_inner())
    }
}

impl Executable {
    pub fn launch(&self, _: &Stream) -> Result<()> {
        self.card.call(Call::Launch).map(|()| self.run(Scope(0)))
    }

    fn run(&self, scope: Scope) {
        for node in &self.scopes[scope.0] {
            match *node {
                Node::Kernel(ref kernel) => kernel.run(&self.card),
                Node::Copy { to, from, bytes } => self.card.copy(to, from, bytes),
                Node::Conditional { condition, repeats, body } => {
                    let mut trips = 0;
                    while self.card.holds(condition) && (repeats || trips == 0) {
                        self.run(body);
                        trips += 1;
                    }
                }
            }
        }
    }
}
