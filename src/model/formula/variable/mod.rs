//! An expression over a table's columns, such as `age`, `log(er + 1)`, `ns(bmi, 3)` or `factor(site)`.

pub(super) mod arguments;
mod call;
mod evaluate;
mod labels;
mod learned;
mod ranks;
mod rounded;
mod shape;

use std::{borrow::Cow, fmt, sync::Arc};

pub(super) use call::functions;
use call::{Call, Rule};
use evaluate::Scope;
use indexmap::IndexMap;
use learned::Learned;
use serde::{Deserialize, Serialize};

use crate::{
    Concern, Error, Message, Result, Setting, Warning,
    expression::syntax::{Expr, Kind},
    message::message,
    table::{Column, Factor, Table},
    util::parallel,
};

/// Beyond so many levels, polynomial contrasts are rounding error.
const MAX_ORDERED: usize = 25;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub(crate) struct Variable {
    expr: Expr,
    /// By the text of each call.
    learned: Arc<IndexMap<String, Learned>>,
    /// Which one, if it is one of the columns of a basis, or of an ordered factor's contrasts.
    part: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Plain(String),
    Learned { expression: String, part: Option<usize>, learned: IndexMap<String, Learned> },
}

impl Variable {
    pub(super) fn new(expr: &Expr) -> Result<Self> {
        let this = Self { expr: expr.clone(), learned: Arc::default(), part: None };
        shape::check(expr)?;
        if this.columns().is_empty() {
            // Its first number may be the start of a column's name, as in `log(31-1.0)`.
            let first = std::iter::successors(Some(expr), |part| part.parts().first().copied()).last();
            return Err(first.unwrap_or(expr).error(format!("`{expr}` names no column")));
        }
        Ok(this)
    }

    /// 1 where this factor has the level, and otherwise 0.
    pub fn indicator(&self, level: &str) -> Self {
        let position = self.expr.position;
        let values = self.values();
        let level = if shape::is_truth(values) { Kind::Name(level.into()) } else { Kind::Text(level.into()) };
        let first = Expr { position, kind: Kind::Brackets(values.clone().into()) };
        Self { expr: Expr::binary(&first, "==", &Expr { position, kind: level }), ..self.clone() }
    }

    /// A copy of the expression, with one column in place of another.
    pub(super) fn renamed(&self, from: &str, to: &str) -> Self {
        let mut expr = self.expr.clone();
        expr.rename(from, to);
        Self { expr, learned: Arc::default(), part: None }
    }

    /// Has each call that depends on a whole column learn from some rows, unless it has. Every rank must call it.
    pub(super) fn learn(&mut self, table: &Table, rows: &[usize]) -> Result<()> {
        // The inner ones come first.
        for expr in shape::walk(&self.expr, shape::operands).into_iter().rev() {
            let scope = Scope { table, learned: &self.learned, column: 0 };
            let sorted = |of: &Expr| -> Result<Vec<f64>> {
                let column = scope.numbers(of)?;
                let own = Vec::from_iter(rows.iter().map(|&row| column[row]).filter(|x| x.is_finite()));
                Ok(parallel::sorted(&table.ranks().gather("the values to learn from", own)?.concat()))
            };
            match Call::of(expr) {
                Some(Call::Learned(of, rule)) if !self.learned.contains_key(&expr.to_string()) => {
                    let (values, source) = (sorted(of)?, rule.source().map(sorted).transpose()?);
                    let learned = rule.learn(&values, source.as_ref().unwrap_or(&values));
                    let learned = learned.map_err(|problem| Error::input(expr.to_string(), problem))?;
                    Arc::make_mut(&mut self.learned).insert(expr.to_string(), learned);
                }
                Some(Call::Relevel(of, first)) => {
                    let levels = scope.coded(of)?.levels;
                    if !levels.iter().any(|level| labels::means(&first, level)) {
                        let some = levels[..levels.len().min(8)].join("`, `");
                        return Err(Error::input(
                            of.to_string(),
                            format!("has no level `{first}`, but has `{some}`"),
                        ));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Keeps no more ranks than a model saves.
    pub(crate) fn thin(&mut self) {
        if self.learned.values().any(|learned| matches!(learned, Learned::Curve(_))) {
            for learned in Arc::make_mut(&mut self.learned).values_mut() {
                if let Learned::Curve(scores) = learned {
                    scores.thin();
                }
            }
        }
    }

    /// What is inside any calls that only make levels of it, or order those.
    fn values(&self) -> &Expr {
        let mut expr = &self.expr;
        while let Some(Call::Factor { of, labels: None, .. } | Call::Relevel(of, _)) = Call::of(expr) {
            expr = of;
        }
        expr
    }

    /// The column, if it is no more than that or its factor.
    pub fn column(&self) -> Option<&str> {
        shape::name_of(self.values())
    }

    /// Whether it is a column as it is.
    pub fn is_bare(&self) -> bool {
        matches!(self.expr.kind, Kind::Name(_))
    }

    /// Whether it is `factor()` of a column.
    #[cfg(feature = "files")]
    pub fn is_factor_of_column(&self) -> bool {
        matches!(self.expr.kind, Kind::Call(..)) && self.column().is_some()
    }

    pub fn columns(&self) -> Vec<&str> {
        self.column()
            .map_or_else(|| shape::columns(shape::walk(&self.expr, shape::operands)), |only| vec![only])
    }

    /// The columns without which it is sure to be missing.
    pub fn required(&self) -> Vec<&str> {
        if !self.has_own_gaps() {
            return self.columns();
        }
        let tests =
            shape::walk(&self.expr, shape::operands).into_iter().filter_map(|part| match Call::of(part) {
                Some(Call::IsMissing(of)) => Some(shape::columns(shape::walk(of, shape::operands))),
                _ => None,
            });
        let tested = Vec::from_iter(tests.flatten());
        let needed = shape::walk(&self.expr, |part| match Call::of(part) {
            Some(Call::IfElse([test, ..])) => vec![test],
            Some(Call::Extreme { skips_missing: true, .. }) => Vec::new(),
            _ if shape::is_decided_early(part) => Vec::new(),
            _ => shape::operands(part),
        });
        shape::columns(needed).into_iter().filter(|name| !tested.contains(name)).collect()
    }

    /// Whether it is missing in other rows than its columns are, as `ifelse()` and `cut()` can be.
    pub fn has_own_gaps(&self) -> bool {
        shape::has_own_gaps(&self.expr)
    }

    /// Clears the flag of each row in which it is missing.
    pub fn clear_missing(&self, table: &Table, flags: &mut [bool]) -> Result<()> {
        for name in self.required() {
            table.column(name)?.clear_missing(flags);
        }
        if self.has_own_gaps() {
            flags
                .iter_mut()
                .zip(self.scope(table).present(&self.expr)?)
                .for_each(|(flag, is_there)| *flag &= is_there);
        }
        Ok(())
    }

    /// A warning for each label that it tests for, but that its column never holds.
    pub fn absent_labels(&self, table: &Table) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for expr in shape::walk(&self.expr, shape::operands) {
            let (operand, labels) = match (shape::label_test(expr), &expr.kind) {
                (Some((operand, label, _)), _) => (operand, label.to_vec()),
                (_, Kind::Chain(operand, rest)) if rest[0].0 == "%in%" => {
                    (&**operand, arguments::labels(&rest[0].1).unwrap_or_default())
                }
                _ => continue,
            };
            let Some(name) = shape::name_of(operand) else { continue };
            for label in labels {
                if table.has_label(name, &label).map_or(label.parse::<f64>().is_err(), |has| !has) {
                    let text = format!("in `{self}`, `{name}` is never {label:?}");
                    warnings.push(Warning::new(Concern::Levels, [name], text));
                }
            }
        }
        warnings
    }

    /// Whether it is a column of labels, a function that makes those, or a comparison.
    pub fn is_factor(&self, table: &Table) -> Result<bool> {
        match &self.expr.kind {
            _ if self.part.is_some() => Ok(false),
            Kind::Name(name) => table.is_factor(name),
            Kind::Call(..) if self.scope(table).has_labels(&self.expr) => Ok(true),
            _ => Ok(shape::is_truth(&self.expr)),
        }
    }

    pub fn is_ordered(&self) -> bool {
        match Call::of(&self.expr) {
            Some(Call::Factor { is_ordered, .. }) => is_ordered,
            Some(Call::Learned(_, Rule::Cut(cut))) => cut.is_ordered,
            _ => false,
        }
    }

    /// Its columns as variables: one, unless it is a basis such as `poly(x, 3)`.
    pub fn parts(&self) -> Vec<Self> {
        match Call::of(&self.expr) {
            Some(Call::Learned(_, rule)) if rule.width() > 1 => {
                (0..rule.width()).map(|part| Self { part: Some(part), ..self.clone() }).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// R's orthogonal polynomials over the levels of an ordered factor.
    pub fn contrasts(&self, levels: Vec<String>) -> Result<Vec<Self>> {
        let count = levels.len();
        if count > MAX_ORDERED {
            let problem = format!("has {count} levels, and polynomial contrasts can have {MAX_ORDERED}");
            return Err(Error::input(self.to_string(), problem));
        }
        let mut learned = self.learned.clone();
        Arc::make_mut(&mut learned).insert(String::new(), Learned::Levels(levels));
        Ok((0..count - 1)
            .map(|part| Self { expr: self.expr.clone(), learned: learned.clone(), part: Some(part) })
            .collect())
    }

    /// The levels whose contrast it is.
    pub fn ordered_levels(&self) -> Option<&[String]> {
        if let Some(Learned::Levels(levels)) = self.learned.get("") { Some(levels) } else { None }
    }

    /// The name of its coefficient, such as `poly(x, 3)2`.
    pub fn name(&self) -> String {
        match (self.part, self.ordered_levels()) {
            (None, _) => self.to_string(),
            (Some(part @ 0..3), Some(_)) => format!("{self}.{}", ["L", "Q", "C"][part]),
            (Some(part), Some(_)) => format!("{self}^{}", part + 1),
            (Some(part), None) => format!("{self}{}", part + 1),
        }
    }

    fn scope<'a>(&self, table: &'a Table) -> Scope<'a, '_> {
        Scope { table, learned: &self.learned, column: self.part.unwrap_or(0) }
    }

    /// A value for every row of the table, which is NaN if it is missing.
    pub fn numbers<'a>(&self, table: &'a Table) -> Result<Cow<'a, [f64]>> {
        match (&self.expr.kind, self.part, self.ordered_levels()) {
            (Kind::Name(name), ..) => table.numbers(name).map(Cow::from),
            (_, Some(part), Some(levels)) if part + 1 < levels.len().min(MAX_ORDERED) => {
                let scores = Vec::from_iter((0..levels.len()).map(|place| place as f64));
                let recurrence = learned::recurrence(&scores, part + 1);
                let coded = self.scope(table).coded(&self.expr)?;
                let contrasts = Vec::from_iter(coded.levels.iter().map(|level| {
                    let place = levels.iter().position(|known| known == level);
                    place.map_or(f64::NAN, |place| learned::orthonormal(&recurrence, part + 1, place as f64))
                }));
                Ok(coded
                    .codes
                    .iter()
                    .map(|code| code.map_or(f64::NAN, |code| contrasts[code as usize]))
                    .collect())
            }
            (_, None, _) if self.parts().len() > 1 => Err(Error::input(
                self.to_string(),
                "has several columns, so it can only be in a parametric term",
            )),
            _ => self.scope(table).numbers(&self.expr),
        }
    }

    /// It must not be missing in `rows`.
    pub fn factor(&self, table: &Table, rows: &[usize]) -> Result<Factor> {
        let (scope, inside) = (self.scope(table), self.expr.inside_factor().unwrap_or(&self.expr));
        if shape::name_of(inside).is_some() || !scope.has_labels(inside) {
            return scope.plain_factor(inside, rows);
        }
        let coded = scope.coded(inside)?;
        let codes = rows.iter().map(|&row| coded.codes[row]).collect::<Option<_>>();
        let codes = codes.ok_or_else(|| Error::input(self.to_string(), "is missing in a row that needs it"));
        Factor::of_codes(&coded.levels, table.ranks().check("a factor's labels", codes)?, table.ranks())
    }
}

impl Scope<'_, '_> {
    /// The factor of a column or of numbers, at rows where it is not missing.
    fn plain_factor(self, expr: &Expr, rows: &[usize]) -> Result<Factor> {
        let table = self.table;
        let column = match shape::name_of(expr).filter(|name| *name != "NA") {
            Some(name) => Cow::Borrowed(table.column(name)?),
            None => Cow::Owned(Column::Numbers(self.numbers(expr)?.into_owned())),
        };
        if let Column::Numbers(values) = &*column {
            let is_vague = |&&row: &&usize| values[row].is_nan() || values[row].abs() >= 2f64.powi(53);
            let first =
                shape::columns(shape::walk(expr, shape::operands)).first().copied().unwrap_or_default();
            let found = rows.iter().filter(is_vague).min().map(|&row| (values[row], table.place(first, row)));
            if let Some((value, place)) = table.ranks().first("a factor's numbers", found)? {
                let advice = if value.is_finite() {
                    message![", too long a number to tell from others: read it with ", Setting::Text]
                } else {
                    Message::default()
                };
                let name = shape::name_of(expr).map_or_else(|| expr.to_string(), String::from);
                return Err(Error::input(name, message![format!("is {value} in {place}"), advice]));
            }
        }
        let mut factor = column.factor(rows, table.ranks())?;
        for level in factor.levels.iter_mut().filter(|_| shape::is_truth(expr)) {
            *level = if level == "1" { "TRUE" } else { "FALSE" }.into();
        }
        Ok(factor)
    }
}

/// Its label, in which a lone column has no backticks.
impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Kind::Name(name) = &self.expr.kind { f.write_str(name) } else { self.expr.fmt(f) }
    }
}

impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.part == other.part && self.expr.to_string() == other.expr.to_string()
    }
}

impl TryFrom<Saved> for Variable {
    type Error = Error;

    fn try_from(saved: Saved) -> Result<Self> {
        let (text, part, learned) = match saved {
            Saved::Plain(text) => (text, None, IndexMap::new()),
            Saved::Learned { expression, part, learned } => (expression, part, learned),
        };
        Ok(Self {
            learned: learned.into(),
            part: part.map(|part| part.min(u16::MAX.into())),
            ..Self::new(&Expr::parse(&text)?)?
        })
    }
}

impl From<Variable> for Saved {
    fn from(Variable { expr, learned, part }: Variable) -> Self {
        match Arc::unwrap_or_clone(learned) {
            none if none.is_empty() => Self::Plain(expr.to_string()),
            learned => Self::Learned { expression: expr.to_string(), part, learned },
        }
    }
}

impl From<Variable> for String {
    fn from(variable: Variable) -> Self {
        variable.expr.to_string()
    }
}
