//! `y ~ .`, in which the dot stands for the table's other columns.

use indexmap::IndexSet;

use super::{Formula, Variable, bar};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
    table::Table,
};

/// What stands for the columns until they are known. There are two, so that they can be crossed.
const UNKNOWN: [&str; 2] = ["each column", "each other column"];

/// What is known of a dot without a table.
#[derive(Clone, Debug)]
pub(crate) struct Dot {
    /// The columns that the formula names as they stand, and those of them that it only subtracts.
    named: Vec<String>,
    pub removed: Vec<String>,
}

/// The names among some terms that are in no function, and in no random effect.
fn bare_names(expr: &Expr) -> Vec<&str> {
    match &expr.kind {
        Kind::Name(name) => vec![name],
        Kind::Call(..) => Vec::new(),
        _ if bar::parts(expr).is_some() => Vec::new(),
        _ => expr.parts().into_iter().flat_map(bare_names).collect(),
    }
}

fn substitute(expr: &mut Expr, names: &[&str]) {
    let position = expr.position;
    let is_bar = bar::parts(expr).is_some();
    match &mut expr.kind {
        Kind::Name(name) if name == "." => {
            let [first, rest @ ..] = names else { return };
            let named = |name: &str| Expr { position, kind: Kind::Name(name.into()) };
            let sum = Kind::Chain(named(first).into(), rest.iter().map(|name| ("+", named(name))).collect());
            expr.kind = if rest.is_empty() {
                named(first).kind
            } else {
                Kind::Brackets(Expr { position, kind: sum }.into())
            };
        }
        Kind::Brackets(inner) | Kind::Unary(_, inner) => substitute(inner, names),
        Kind::Chain(first, rest) if !is_bar => {
            substitute(first, names);
            rest.iter_mut().for_each(|(_, next)| substitute(next, names));
        }
        Kind::Name(_) | Kind::Number(_) | Kind::Text(_) | Kind::Call(..) | Kind::Chain(..) => {}
    }
}

impl Dot {
    /// If some terms have a dot, gives them with stand-ins for it.
    pub(super) fn find(terms: &Expr) -> Option<(Self, Expr)> {
        let mut names = IndexSet::<_>::from_iter(bare_names(terms));
        names.shift_take(".")?;
        let mut filled = terms.clone();
        substitute(&mut filled, &Vec::from_iter(names.iter().copied().chain(UNKNOWN)));
        Some((Self { named: names.into_iter().map(String::from).collect(), removed: Vec::new() }, filled))
    }
}

impl Formula {
    /// Takes the stand-ins out again.
    pub(super) fn leave_open(&mut self, mut dot: Dot) {
        let is_known = |variable: &Variable| !variable.column().is_some_and(|name| UNKNOWN.contains(&name));
        self.parametric.retain(|term| term.iter().all(is_known));
        let used = IndexSet::<_>::from_iter(self.columns());
        dot.removed = dot.named.iter().filter(|name| !used.contains(name.as_str())).cloned().collect();
        self.dot = Some(dot);
    }

    /// The same with any dot written out. It leaves out the weights, and each column that has another part than a parametric term's.
    pub(in crate::model) fn expanded(&self, table: &Table, weights: Option<&str>) -> Result<Self> {
        let Some(dot) = &self.dot else { return Ok(self.clone()) };
        // A reader has seen that those which it left out are in its files.
        dot.removed.iter().filter(|_| !table.was_read).try_for_each(|name| table.column(name).map(drop))?;
        let smoothed =
            self.smooths.iter().flat_map(|smooth| &smooth.margins).flat_map(|margin| &margin.variables);
        let others =
            self.left().chain(smoothed).chain(&self.offsets).chain(&self.score).chain(self.groupings());
        let taken = IndexSet::<_>::from_iter(others.flat_map(Variable::columns).chain(weights));
        let names = table.columns.keys().map(String::as_str).filter(|name| !taken.contains(name));
        let names = IndexSet::<_>::from_iter(names.chain(dot.named.iter().map(String::as_str)));
        if names.is_empty() {
            return Err(Error::input(".", "stands for the table's other columns, and it has none"));
        }
        let mut expr = Expr::parse(&self.text)?;
        if let Kind::Chain(_, rest) = &mut expr.kind {
            substitute(&mut rest[0].1, &Vec::from_iter(names));
        }
        let Self { text, intercept, parametric, ambiguities, .. } = expr.to_string().parse()?;
        Ok(Self { text, intercept, parametric, ambiguities, dot: None, ..self.clone() })
    }
}
