//! The part of R's formula language that models use. Whatever else R allows is refused by name.

mod algebra;
mod bar;
mod hints;
mod predictors;
mod ranks;
#[cfg(feature = "files")]
mod reading;
pub(super) mod smooth;
mod survival;
mod template;
mod variable;

use std::{fmt, str::FromStr};

use algebra::{Algebra, Ambiguity};
pub(super) use bar::Bar;
pub use bar::Integration;
use indexmap::{IndexMap, IndexSet};
use smooth::Smooth;
use survival::Times;
pub use template::Template;
pub(crate) use variable::Variable;

use crate::{
    Error, Result,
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
    pub(super) integration: Option<Integration>,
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
}

impl Formula {
    /// The columns that it uses, starting with the response.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.variables().flat_map(Variable::columns).collect::<IndexSet<_>>().into_iter()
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

    pub(super) fn variables(&self) -> impl Iterator<Item = &Variable> {
        let left = [&self.response]
            .into_iter()
            .chain(&self.beside)
            .chain(self.times.iter().flat_map(Times::variables));
        let response = left.filter(|_| !self.is_open);
        let right = self.each().flat_map(|formula| formula.in_terms().chain(&formula.offsets));
        response.chain(right).chain(&self.score).chain(self.groupings())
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
        for response in [&mut self.response].into_iter().chain(&mut self.beside).filter(|_| !self.is_open) {
            response.learn(table, rows, usize::MAX)?;
        }
        let smooths = self.smooths.iter_mut().flat_map(Smooth::variables_mut);
        let mut right = self
            .parametric
            .iter_mut()
            .flatten()
            .chain(smooths)
            .chain(&mut self.offsets)
            .chain(&mut self.score);
        right.try_for_each(|variable| variable.learn(table, rows, ranks::MAX_SAVED))?;
        self.further.iter_mut().try_for_each(|formula| formula.learn(table, rows))
    }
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
        Self::parse(text).map_err(|error| hints::with_backticks(error, text))
    }
}

impl Formula {
    fn parse(text: &str) -> Result<Self> {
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
            _ => (Variable::new(left)?, Vec::new()),
        };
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
            formula.add(&Vec::from_iter(atoms.into_iter().map(|&atom| algebra.atoms[atom])))?;
        }
        hints::check_expressions(&expr)?;
        formula.is_penalised = !formula.smooths.is_empty();
        if (!intercept || formula.times.is_some())
            && formula.parametric.is_empty()
            && formula.smooths.is_empty()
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
        Ok(formula)
    }

    fn without_terms(text: String, response: Variable, beside: Vec<Variable>) -> Self {
        Self {
            text,
            response,
            beside,
            score: None,
            times: None,
            strata: Vec::new(),
            cluster: None,
            integration: None,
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
            ("y ~ s(x, m=1)", "`m`"),
            ("y ~ s(g, bs='re', sp=0)", "`sp`"),
            ("y ~ s(x, z, bs=\"cr\")", "`z`"),
            ("y ~ s(x, z, w)", "over two variables"),
            ("y ~ s(x) + s(x, k=5)", "two different smooths"),
            ("y ~ s(x):g", "interaction"),
            ("y ~ te(x, z, k=c(3, 4, 5))", "needs 2"),
            ("y ~ t2(x, z)", "`t2()`"),
            ("y ~ poly(x, 2)", "`poly()`"),
            ("y ~ log(x, base=2)", "`base`"),
            ("y ~ factor(g, levels=l)", "`levels`"),
            ("y ~ relevel(g, \"b\")", "with_reference"),
            ("y ~ x + 1 | id", "needs brackets"),
            ("y ~ x:(1 | id)", "interaction"),
            ("y ~ ((1 | a) | b)", "inside another"),
            ("y ~ d$x", "`$`"),
            ("y ~ . - x", "`.`"),
            ("y ~ s(x)^2", "is not a power"),
            ("y ~ s(x) * s(x) * z", "interaction"),
            ("y ~ x - s(z)", "not one of those before it"),
            ("y ~ x:1", "`1` names no column"),
            ("y ~ g * x / 10", "arithmetic goes inside I()"),
            ("y ~ (0 | g)", "needs an effect"),
            ("y ~ .", "`.`"),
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
