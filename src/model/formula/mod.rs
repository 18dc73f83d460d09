//! The part of R's formula language that models use. Whatever else R allows is refused by name.

mod algebra;
mod bar;
mod dot;
mod hints;
pub(super) mod margin;
mod predictors;
#[cfg(feature = "files")]
mod reading;
mod rows;
pub(super) mod smooth;
mod survival;
mod template;
mod variable;

use std::{fmt, str::FromStr};

use algebra::{Algebra, Ambiguity};
pub(super) use bar::Bar;
pub use bar::Integration;
use dot::Dot;
use indexmap::{IndexMap, IndexSet};
pub(super) use rows::Usable;
use smooth::Smooth;
pub(crate) use survival::Times;
pub use template::Template;
pub(crate) use variable::Variable;

use crate::{
    Error, Message, Result,
    expression::syntax::{Expr, Kind},
    table::Table,
    util::limits::{MAX_COEFFICIENTS, MAX_DATA_COLUMNS, MAX_EXPANDED_BYTES},
};

/// A formula such as `y ~ sex * treated + s(age, k=20) + offset(log(time))`, made by [`str::parse`].
#[derive(Clone, Debug)]
pub struct Formula {
    text: String,
    pub(super) response: Variable,
    /// The other columns of a `cbind()`.
    pub(super) beside: Vec<Variable>,
    pub(super) score: Option<Variable>,
    pub(super) times: Option<Times>,
    pub(super) strata: Vec<Variable>,
    pub(super) cluster: Option<Variable>,
    pub(super) subset: Option<Variable>,
    pub(super) integration: Option<Integration>,
    /// Whether each smooth's null space has a penalty too.
    pub(super) selects: bool,
    /// By variable, the knots that were given apart from its text.
    knots: IndexMap<String, Vec<f64>>,
    /// If it has a `.`, which is not yet among its terms.
    dot: Option<Dot>,
    /// The formula of each predictor after the first. Each is open.
    pub(super) further: Vec<Formula>,
    pub(super) intercept: bool,
    /// The variables of each parametric term, in R's order.
    pub(super) parametric: Vec<Vec<Variable>>,
    pub(super) smooths: Vec<Smooth>,
    pub(super) offsets: Vec<Variable>,
    pub(super) references: IndexMap<String, String>,
    /// What only the types of the columns can settle.
    pub(super) ambiguities: Vec<Ambiguity>,
    /// Whether it is the right side of a [`Template`], so that its response is no column.
    pub(super) is_open: bool,
    /// Whether it has smooths, or stands for one trait of a template that has.
    pub(super) is_penalised: bool,
    /// Whether it only reads a response to compare with predictions, which may then be the same in every row.
    pub(super) is_held_out: bool,
}

/// All that is wrong with a formula.
struct Problems(Vec<Error>);

impl Problems {
    const MAX_LISTED: usize = 20;

    /// One error, whose later lines have the other problems. `moved` gives each position in the user's own text.
    fn joined(self, moved: impl Fn(usize) -> usize) -> Error {
        let placed = self.0.into_iter().map(|error| match error {
            Error::Formula { position, problem } => (moved(position), problem),
            other => (1, other.message()),
        });
        let mut placed = Vec::from_iter(IndexSet::<_>::from_iter(placed));
        placed.sort_by_key(|(position, _)| *position);
        let (position, first) = placed.remove(0);
        let later = placed.into_iter().take(Self::MAX_LISTED);
        let add = |all: Message, (position, problem)| {
            all.then(format!("\n  and at character {position}: ")).then(problem)
        };
        Error::Formula { position, problem: later.fold(first, add) }
    }
}

impl Formula {
    /// The functions that a variable may call.
    pub fn functions() -> impl Iterator<Item = &'static str> {
        variable::functions()
    }

    /// The columns that it names, starting with the response. The options from `reading` add those of a `.`.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.variables().chain(&self.subset).flat_map(Variable::columns).collect::<IndexSet<_>>().into_iter()
    }

    /// Makes `level` the one that a factor's others are compared with, in place of the first.
    pub fn with_reference(mut self, column: &str, level: &str) -> Self {
        let inside = column.split_once("factor(").and_then(|(_, rest)| rest.strip_suffix(')'));
        let column = inside.unwrap_or(column);
        let unquoted = column.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        self.references.insert(unquoted.unwrap_or(column).into(), level.into());
        self
    }

    /// The formula of each predictor that has one.
    pub(super) fn each(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(&self.further)
    }

    /// The variables of its left side.
    fn left(&self) -> impl Iterator<Item = &Variable> {
        [&self.response].into_iter().chain(&self.beside).chain(self.times.iter().flat_map(Times::variables))
    }

    /// All but any subset.
    pub(super) fn variables(&self) -> impl Iterator<Item = &Variable> {
        let right = self.each().flat_map(|formula| formula.in_terms().chain(&formula.offsets));
        self.left().filter(|_| !self.is_open).chain(right).chain(&self.score).chain(self.groupings())
    }

    /// Those of the left side, and those of the right.
    fn sides_mut(&mut self) -> [Vec<&mut Variable>; 2] {
        let times = self.times.iter_mut().flat_map(|times| times.entry.iter_mut().chain([&mut times.exit]));
        let left = [&mut self.response].into_iter().chain(&mut self.beside).chain(times);
        let smooths = self.smooths.iter_mut().flat_map(Smooth::variables_mut);
        let own = self.parametric.iter_mut().flatten().chain(smooths).chain(&mut self.offsets);
        let others = self.score.iter_mut().chain(&mut self.strata).chain(&mut self.cluster);
        let further = self.further.iter_mut().flat_map(Self::sides_mut).flatten();
        [left.filter(|_| !self.is_open).collect(), own.chain(others).chain(further).collect()]
    }

    fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variable> {
        self.sides_mut().into_iter().flatten()
    }

    /// The variables that only put rows in groups.
    pub(super) fn groupings(&self) -> impl Iterator<Item = &Variable> {
        self.strata.iter().chain(&self.cluster)
    }

    fn in_terms(&self) -> impl Iterator<Item = &Variable> {
        self.parametric.iter().flatten().chain(self.smooths.iter().flat_map(Smooth::variables))
    }

    /// Lets each variable that depends on a whole column, such as `rank_normal(x)`, learn that from the rows of a fit.
    pub(super) fn learn(&mut self, table: &Table, rows: &[usize]) -> Result<()> {
        self.variables_mut().try_for_each(|variable| variable.learn(table, rows))?;
        let [_, right] = self.sides_mut();
        right.into_iter().for_each(Variable::thin);
        Ok(())
    }
}

/// Whether the left side of a formula's text is a natural logarithm.
pub(super) fn is_of_logarithm(formula: &str) -> bool {
    let left = formula.split_once('~').and_then(|(left, _)| Expr::parse(left).ok());
    left.is_some_and(|left| matches!(&left.kind, Kind::Call(name, only) if name == "log" && only.len() == 1))
}

/// Each predictor's formula has a line, and so does any score.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.write_further(f)
    }
}

impl FromStr for Formula {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|problems| problems.joined(|position| position))
    }
}

impl Formula {
    fn parse(text: &str) -> Result<Self, Problems> {
        let hinted = |error| hints::with_backticks(error, text);
        let mut problems = Vec::new();
        match Self::parse_noting(text, &mut problems) {
            Ok(formula) if problems.is_empty() => Ok(formula),
            last => Err(Problems(problems.into_iter().chain(last.err()).map(hinted).collect())),
        }
    }

    /// Goes on after any problem that leaves the rest readable.
    fn parse_noting(text: &str, problems: &mut Vec<Error>) -> Result<Self> {
        let expr = Expr::parse(text)?;
        let (left, right) = match &expr.kind {
            Kind::Chain(left, rest) if let [("~", right)] = &rest[..] => (&**left, right),
            _ => return Err(expr.error("expected one `~`, between the response and the terms")),
        };
        let mut times = None;
        let (response, beside) = match &left.kind {
            Kind::Call(name, arguments) if name == "Surv" => {
                let (given, event) = Times::new(left, arguments)?;
                times = Some(given);
                (event, Vec::new())
            }
            Kind::Call(name, arguments) if name == "cbind" => match &arguments[..] {
                [(_, first), rest @ ..] if (1..MAX_DATA_COLUMNS).contains(&rest.len()) => (
                    Variable::new(first)?,
                    rest.iter().map(|(_, column)| Variable::new(column)).collect::<Result<_>>()?,
                ),
                _ => {
                    let problem = "`cbind()` takes the successes and the failures, or the columns of a likelihood's data";
                    return Err(left.error(problem));
                }
            },
            _ => {
                let unknown = Expr { position: 1, kind: Kind::Name(String::new()) };
                let response = Variable::new(left).or_else(|error| {
                    problems.push(error);
                    Variable::new(&unknown)
                });
                (response?, Vec::new())
            }
        };
        let (dot, filled) = Dot::find(right).unzip();
        let right = filled.as_ref().unwrap_or(right);
        let mut algebra = Algebra::new();
        let terms = algebra.terms(right)?;
        let texts = Vec::from_iter(algebra.atoms.keys());
        if terms.iter().flatten().map(|&atom| texts[atom].len() + 1).sum::<usize>() > MAX_EXPANDED_BYTES {
            return Err(
                right.error(format!("its terms, written out, are over {MAX_EXPANDED_BYTES} bytes long"))
            );
        }
        // A baseline hazard stands for the intercept, so factors keep their contrasts.
        let intercept = algebra.intercept || times.is_some();
        let mut formula = Self {
            intercept,
            times,
            ambiguities: algebra.ambiguities,
            ..Self::without_terms(text.trim().into(), response, beside)
        };
        // mgcv writes the sorted terms out again, and that is what orders the variables within each.
        let order: IndexSet<usize> = terms.iter().flatten().copied().collect();
        for term in &terms {
            let mut atoms = Vec::from_iter(term);
            atoms.sort_by_key(|&atom| order.get_index_of(atom));
            problems.extend(
                formula.add(&Vec::from_iter(atoms.into_iter().map(|&atom| algebra.atoms[atom]))).err(),
            );
            if problems.len() > 10 * Problems::MAX_LISTED {
                break;
            }
        }
        if problems.is_empty() {
            hints::check_expressions(&expr)?;
        }
        formula.link_smooths(right)?;
        formula.is_penalised = !formula.smooths.is_empty();
        if (!intercept || formula.times.is_some())
            && formula.parametric.is_empty()
            && formula.smooths.is_empty()
            && problems.is_empty()
        {
            return Err(right.error("there is nothing to fit"));
        }
        // Factors can only add to this, so it is refused before any data is read.
        let smooths = formula.smooths.iter().map(|smooth| smooth.coefficients(smooth.is_centred(true)));
        let min_count =
            smooths.fold(usize::from(intercept) + formula.parametric.len(), usize::saturating_add);
        if min_count > MAX_COEFFICIENTS {
            let problem =
                format!("it has {min_count} coefficients or more, and a model can have {MAX_COEFFICIENTS}");
            return Err(right.error(problem));
        }
        dot.into_iter().for_each(|dot| formula.leave_open(dot));
        Ok(formula)
    }

    pub(super) fn without_terms(text: String, response: Variable, beside: Vec<Variable>) -> Self {
        Self {
            text,
            response,
            beside,
            score: None,
            times: None,
            strata: Vec::new(),
            cluster: None,
            subset: None,
            integration: None,
            selects: false,
            knots: IndexMap::new(),
            dot: None,
            is_held_out: false,
            further: Vec::new(),
            intercept: false,
            parametric: Vec::new(),
            smooths: Vec::new(),
            offsets: Vec::new(),
            references: IndexMap::new(),
            ambiguities: Vec::new(),
            is_open: false,
            is_penalised: false,
        }
    }

    fn add_smooth(&mut self, smooth: Smooth, at: &Expr) -> Result<()> {
        match self.smooths.iter().find(|other| other.label() == smooth.label()) {
            Some(other) if *other != smooth => {
                return Err(at.error(format!("two different smooths are `{}`", smooth.label())));
            }
            Some(_) => {}
            None => self.smooths.push(smooth),
        }
        Ok(())
    }

    fn add(&mut self, atoms: &[&Expr]) -> Result<()> {
        let (mut variables, known) = (Vec::new(), self.smooths.len());
        for &atom in atoms {
            if self.add_grouping(atom, atoms.len() == 1)? {
                continue;
            }
            let bars = self.bars(atom)?;
            let hint = if bars.is_some() { "" } else { ", but may have `by=`" };
            let smooths = if bars.is_some() { bars } else { Smooth::new(atom)?.map(|smooth| vec![smooth]) };
            let is_offset = matches!(&atom.kind, Kind::Call(name, _) if name == "offset");
            if (smooths.is_some() || is_offset) && atoms.len() > 1 {
                let hint = if is_offset { "" } else { hint };
                return Err(atom.error(format!("`{atom}` cannot be part of an interaction{hint}")));
            }
            match (smooths, &atom.parts()[..]) {
                (Some(smooths), _) => {
                    smooths.into_iter().try_for_each(|smooth| self.add_smooth(smooth, atom))?
                }
                (None, [inner]) if is_offset => self.offsets.push(Variable::new(inner)?),
                (None, _) => variables.push(Variable::new(atom)?),
            }
        }
        self.parametric.extend(Some(variables).filter(|variables| !variables.is_empty()));
        let last_smooth = self.smooths[known..].iter().flat_map(Smooth::variables);
        let mut last = self.parametric.last().into_iter().flatten().chain(last_smooth);
        match last.find(|variable| **variable == self.response) {
            Some(response) => {
                Err(atoms[0].error(format!("`{response}` is the response, and cannot be a term too")))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> String {
        let formula: Formula = text.parse().unwrap();
        let label = |term: &Vec<Variable>| Vec::from_iter(term.iter().map(Variable::to_string)).join(":");
        let terms = formula.parametric.iter().map(label).chain(formula.smooths.iter().map(Smooth::label));
        Vec::from_iter(formula.intercept.then(|| "1".into()).into_iter().chain(terms)).join(" | ")
    }

    #[test]
    fn terms_are_expanded_ordered_and_labelled_as_in_r() {
        for (text, want) in [
            (
                "y~`body mass` + factor(site)+ s(age.1, k = 20L, bs=‘cr’) – 1 + offset(t) + `body mass`",
                "body mass | factor(site) | s(age.1)",
            ),
            ("y ~ a*b + c", "1 | a | b | c | a:b"),
            ("y ~ a:b + b", "1 | b | b:a"),
            ("y ~ (a + b + c)^2 - a:c", "1 | a | b | c | a:b | b:c"),
            ("y ~ -1 + a/b + c %in% a", "a | a:b | a:c"),
            (
                "y ~ 0 + I(x^2)+log(er+1) + I(x/1e5*-.5) + I(`a b`>=0.001)",
                "I(x^2) | log(er + 1) | I(x/1e+05 * -0.5) | I(`a b` >= 0.001)",
            ),
            ("cbind(s, n - s) ~ te(x, log(z), k=c(4, 6), by=g) + s(x, z)", "1 | te(x,log(z)):g | s(x,z)"),
            (
                "y ~ (x || g) + (1 | a/b) + (x * z | a:c)",
                "1 | (1 | g) | (0 + x | g) | (1 | a) | (1 | b:a) | (x * z | a:c)",
            ),
            ("y ~ 1", "1"),
        ] {
            assert_eq!(labels(text), want, "{text}");
        }
    }

    #[test]
    fn each_refusal_names_its_cause() {
        let deep = format!("y ~ {}x", "(".repeat(40));
        let wide = Vec::from_iter((0..20).map(|i| format!("x{i}"))).join("*");
        for (text, cause) in [
            ("y x", "character 3: expected an operator such as `~` or `+`, but found `x`"),
            ("y + x", "expected one `~`"),
            ("~ x", "expected the response"),
            ("y ~ x +", "expected a term, but found the end"),
            ("y ~ s(x, bs=\"cr\"", "expected `)`"),
            ("y ~ s(x, bs=\"cr)", "character 13: this quote is never closed"),
            ("y ~ s(x, bs=\"ad\")", "`ad`"),
            ("y ~ s(x, bs=\"cr\", k=2)", "3 or more"),
            ("y ~ s(x, fx=2)", "`fx`"),
            ("y ~ x - offset(z)", "cannot be subtracted"),
            ("y ~ s(g, bs='re', sp=0)", "`sp`"),
            ("y ~ s(x, z, bs=\"cr\")", "`z`"),
            ("y ~ s(x) + s(x, k=5)", "two different smooths"),
            ("y ~ s(x):g", "interaction"),
            ("y ~ te(x, z, k=c(3, 4, 5))", "needs 2"),
            ("y ~ t2(x, z)", "`t2()`"),
            ("y ~ factor(g, levels=l)", "labels in quotes"),
            ("y ~ s(x, bs='cr', m=1)", "`m` must be left out"),
            ("y ~ s(x, z, m=1)", "from 2 to 6"),
            ("y ~ s(x, bs='cc', knots=1:3)", "2 for the ends"),
            ("y ~ te(x, z, w, d=c(2, 2))", "add up to 3"),
            ("y ~ log(poly(x, 2))", "several columns"),
            ("y ~ ns(x, dof=2)", "`dof`"),
            ("y ~ cut(x, c(1, 1))", "all differ"),
            ("y ~ min(x, 3)", "write pmin(x, 3)"),
            ("y ~ log(.)", "`.`"),
            (
                "lg(y) ~ sqt(x) + s(z, k=1)",
                "`log`?\n  and at character 9: `sqt()` is not supported here; did you mean `sqrt`?\n  and at",
            ),
            ("y ~ relevel(g)", "needs `ref`"),
            ("y ~ x + 1 | id", "needs brackets"),
            ("y ~ x:(1 | id)", "interaction"),
            ("y ~ ((1 | a) | b)", "inside another"),
            ("y ~ d$x", "`$`"),
            ("y ~ s(x)^2", "is not a power"),
            ("y ~ s(x) * s(x) * z", "interaction"),
            ("y ~ x - s(z)", "not one of those before it"),
            ("y ~ x:1", "`1` names no column"),
            ("y ~ g * x / 10", "arithmetic goes inside I()"),
            ("y ~ (0 | g)", "needs an effect"),
            ("y ~ \"body mass\"", "backticks"),
            ("y ~ 2x", "`2x`"),
            ("y ~ x + y", "is the response"),
            ("y ~ 0", "nothing to fit"),
            (&deep, "levels deep"),
            (&format!("y ~ {wide}"), "over 5000 terms"),
        ] {
            let message = text.parse::<Formula>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
