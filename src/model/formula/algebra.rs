//! Expands `*`, `:`, `/`, `^` and brackets into a sum of products, as R does.
//!
//! These operators look like arithmetic, and R quietly drops whatever makes no sense as terms: `x^2` is `x`, and so is
//! `1/x`. Each such case is refused here, with the way to write what was meant.

use std::{cell::Cell, collections::BTreeSet};

use indexmap::{IndexMap, IndexSet};

use super::{Variable, bar, hints};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
    table::Table,
    util::limits::{MAX_COEFFICIENTS, MAX_EXPANSION_STEPS},
};

/// The atoms that a term multiplies, each as its place among all.
pub(super) type Product = BTreeSet<usize>;

pub(super) type Sum = IndexSet<Product>;

pub(super) struct Algebra<'a> {
    pub atoms: IndexMap<String, &'a Expr>,
    pub intercept: bool,
    pub ambiguities: Vec<Ambiguity>,
    /// The atoms that have been crossed with themselves.
    squared: BTreeSet<usize>,
    /// The atoms that have been multiplied so far.
    steps: Cell<usize>,
}

/// An operator that is sound for factors, but that was meant as arithmetic if its variables are all numbers.
#[derive(Clone, Debug)]
pub(crate) struct Ambiguity {
    variables: Vec<Variable>,
    position: usize,
    problem: String,
}

impl Ambiguity {
    pub fn check(&self, table: &Table) -> Result<()> {
        if self.variables.iter().any(|variable| variable.is_factor(table).unwrap_or(true)) {
            return Ok(());
        }
        Err(Error::Formula { position: self.position, problem: self.problem.clone().into() })
    }
}

impl<'a> Algebra<'a> {
    pub fn new() -> Self {
        Self {
            atoms: IndexMap::new(),
            intercept: true,
            ambiguities: Vec::new(),
            squared: BTreeSet::new(),
            steps: Cell::new(0),
        }
    }

    /// The terms, with those of fewer atoms first.
    pub fn terms(&mut self, expr: &'a Expr) -> Result<Vec<Product>> {
        let mut terms = Vec::from_iter(self.expand(expr, false)?);
        terms.sort_by_key(Product::len);
        Ok(terms)
    }

    fn expand(&mut self, expr: &'a Expr, removing: bool) -> Result<Sum> {
        match &expr.kind {
            Kind::Number(value @ (0.0 | 1.0)) => {
                self.intercept = (*value == 1.0) != removing;
                Ok(Sum::new())
            }
            Kind::Number(_) => Err(expr.error(format!("`{expr}` names no column"))),
            Kind::Name(name) if name == "." => Err(expr.error("`.` cannot be in a random effect")),
            Kind::Call(name, _) if name == "offset" && removing => {
                Err(expr.error("an offset cannot be subtracted: put the minus sign inside offset()"))
            }
            Kind::Brackets(inner) if bar::parts(inner).is_some() => Ok(self.atom(inner)),
            Kind::Brackets(inner) | Kind::Unary("+", inner) => self.expand(inner, removing),
            Kind::Unary("-", inner) => {
                match self.expand(inner, !removing)? {
                    none if none.is_empty() => Ok(none),
                    _ => Err(expr
                        .error(format!("`{expr}` removes nothing{}", hints::arithmetic("to negate", expr)))),
                }
            }
            Kind::Chain(first, rest) => match rest[0] {
                ("+" | "-", _) => self.add(first, rest, removing),
                (":" | "%in%" | "/" | "*", _) => self.multiply(expr, first, rest, removing),
                ("^", ref exponent) => self.power(expr, first, exponent, removing),
                ("|" | "||", _) => Err(expr
                    .error("each random effect needs brackets of its own, and one bar, as in x + (1 | id)")),
                (operator, ref right) => {
                    Err(right.error(format!("the operator `{operator}` is not supported outside I()")))
                }
            },
            _ => Ok(self.atom(expr)),
        }
    }

    fn atom(&mut self, expr: &'a Expr) -> Sum {
        [[self.atoms.insert_full(expr.to_string(), expr).0].into()].into()
    }

    fn add(&mut self, first: &'a Expr, rest: &'a [(&'static str, Expr)], removing: bool) -> Result<Sum> {
        let mut sum = self.expand(first, removing)?;
        let mut last_added = first;
        for (operator, right) in rest {
            let hint = |purpose: &str| hints::arithmetic(purpose, &Expr::binary(last_added, operator, right));
            if matches!(right.kind, Kind::Number(value) if value != 0.0 && value != 1.0) {
                return Err(right.error(format!("`{right}` names no column{}", hint("for arithmetic"))));
            } else if *operator == "+" {
                sum.extend(self.expand(right, removing)?);
                last_added = right;
            } else {
                let unwanted = self.expand(right, !removing)?;
                if !unwanted.is_empty() && sum.is_disjoint(&unwanted) {
                    let problem = format!("`-` removes a term, but `{right}` is not one of those before it");
                    return Err(right.error(problem + &hint("for a difference")));
                }
                unwanted.iter().for_each(|term| _ = sum.shift_remove(term));
            }
            check_count(&sum, right)?;
        }
        Ok(sum)
    }

    fn multiply(
        &mut self,
        expr: &Expr,
        first: &'a Expr,
        rest: &'a [(&'static str, Expr)],
        removing: bool,
    ) -> Result<Sum> {
        // With more operands, only the user knows which belong inside I().
        let hint = |purpose: &str| match rest {
            [_] => hints::arithmetic(purpose, expr),
            _ => "; arithmetic goes inside I()".into(),
        };
        if let Some(number) = expr.parts().into_iter().find(|part| part.is_constant()) {
            return Err(number.error(format!("`{number}` names no column{}", hint("for arithmetic"))));
        }
        let mut left = self.expand(first, removing)?;
        let mut is_nested = false;
        for (operator, right) in rest {
            let terms = self.expand(right, removing)?;
            let outer = self.product_of_all(&left);
            let inner = self.product_of_all(&terms);
            outer[0].intersection(&inner[0]).for_each(|&atom| self.note_square(atom, right));
            if ["/", "%in%"].contains(operator) && !std::mem::replace(&mut is_nested, true) {
                let problem = format!("`{operator}` nests terms, but these are numbers");
                let problem = problem + &hint("for a ratio") + &hints::between_factors("for nesting", expr);
                self.note_ambiguity(outer[0].union(&inner[0]).copied(), right, problem);
            }
            match *operator {
                ":" => left = self.cross(&left, &terms, right)?,
                "%in%" => left = self.cross(&left, &inner, right)?,
                "/" => left.extend(self.cross(&outer, &terms, right)?),
                _ => {
                    let both = self.cross(&left, &terms, right)?;
                    left.extend(terms.into_iter().chain(both));
                }
            }
            check_count(&left, right)?;
        }
        Ok(left)
    }

    fn power(&mut self, expr: &Expr, base: &'a Expr, exponent: &Expr, removing: bool) -> Result<Sum> {
        let hint = || hints::arithmetic("for a power", expr);
        let order = match exponent.kind {
            Kind::Number(order) if order >= 1.0 && order.fract() == 0.0 => order as usize,
            _ => return Err(exponent.error(format!("`^` crosses terms, and needs a whole number{}", hint()))),
        };
        let terms = match self.expand(base, removing) {
            Ok(terms) if terms.len() > 1 || order == 1 => terms,
            Err(error) if !is_shifted(base) => return Err(error),
            _ => return Err(expr.error(format!("`^` crosses terms, so `{expr}` is not a power{}", hint()))),
        };
        let mut powers = terms.clone();
        for _ in 1..terms.len().min(order) {
            powers = self.cross(&terms, &powers, exponent)?;
        }
        check_count(&powers, exponent).map(|()| powers)
    }

    fn note_square(&mut self, atom: usize, at: &Expr) {
        if self.squared.insert(atom) {
            let expr = self.atoms[atom];
            let square = Expr::binary(expr, "^", &Expr { position: at.position, kind: Kind::Number(2.0) });
            let problem = format!("`{expr}` crossed with itself is only `{expr}`");
            self.note_ambiguity([atom], at, problem + &hints::arithmetic("for its square", &square));
        }
    }

    /// An atom that is no variable, such as a smooth, is refused later for being in an interaction.
    fn note_ambiguity(&mut self, atoms: impl IntoIterator<Item = usize>, at: &Expr, problem: String) {
        if let Ok(variables) = atoms.into_iter().map(|atom| Variable::new(self.atoms[atom])).collect() {
            self.ambiguities.push(Ambiguity { variables, position: at.position, problem });
        }
    }

    /// Each term of one sum times each of another. Any error is blamed on `at`.
    fn cross(&self, left: &Sum, right: &Sum, at: &Expr) -> Result<Sum> {
        if left.len() * right.len() > 20 * MAX_COEFFICIENTS {
            return Err(too_many(at));
        }
        self.steps.update(|steps| steps + size(left) * right.len().max(1) + size(right) * left.len());
        if self.steps.get() > MAX_EXPANSION_STEPS {
            return Err(at.error(format!("it takes over {MAX_EXPANSION_STEPS} steps to expand")));
        }
        Ok(left.iter().flat_map(|a| right.iter().map(move |b| a | b)).collect())
    }

    /// The one product of all the atoms in a sum.
    fn product_of_all(&self, terms: &Sum) -> Sum {
        self.steps.update(|steps| steps + size(terms));
        [terms.iter().flatten().copied().collect()].into()
    }
}

/// Whether it is like the base of `(age - 50)^2`, which fails as terms only because it is arithmetic.
fn is_shifted(base: &Expr) -> bool {
    let Kind::Chain(first, rest) = &base.without_brackets().kind else { return false };
    first.is_constant() || rest.iter().any(|(operator, next)| *operator == "-" || next.is_constant())
}

fn size(terms: &Sum) -> usize {
    terms.iter().map(Product::len).sum()
}

fn check_count(terms: &Sum, at: &Expr) -> Result<()> {
    if terms.len() > MAX_COEFFICIENTS { Err(too_many(at)) } else { Ok(()) }
}

fn too_many(at: &Expr) -> Error {
    at.error(format!("it has over {MAX_COEFFICIENTS} terms"))
}
