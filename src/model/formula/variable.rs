//! An expression over a table's columns, such as `age`, `log(er + 1)` or `factor(site)`.

use std::{borrow::Cow, f64::consts::PI, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ranks::NormalScores;
use crate::{
    Concern, Error, Message, Result, Setting, Warning,
    expression::syntax::{Expr, FACTORS, Kind},
    message::message,
    table::{Column, Factor, Table},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub(crate) struct Variable(Expr, Arc<Vec<NormalScores>>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Plain(String),
    Learned { expression: String, normal_scores: Vec<NormalScores> },
}

const RANK_NORMAL: &str = "rank_normal";

type Function = fn(f64) -> f64;

const FUNCTIONS: [(&str, Function); 13] = [
    ("I", |x| x),
    ("as.numeric", |x| x),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("exp", f64::exp),
    ("sqrt", f64::sqrt),
    ("abs", f64::abs),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("floor", f64::floor),
    ("round", f64::round_ties_even),
];

const CONSTANTS: [(&str, f64); 3] = [("pi", PI), ("TRUE", 1.0), ("FALSE", 0.0)];

impl Variable {
    pub(super) fn new(expr: &Expr) -> Result<Self> {
        let this = Self(expr.clone(), Arc::default());
        check(this.values())?;
        if this.columns().is_empty() {
            // Its first number may be the start of a column's name, as in `log(31-1.0)`.
            let first = std::iter::successors(Some(expr), |part| part.parts().first().copied()).last();
            return Err(first.unwrap_or(expr).error(format!("`{expr}` names no column")));
        }
        Ok(this)
    }

    /// 1 where this factor has the level, and otherwise 0.
    pub fn indicator(&self, level: &str) -> Self {
        let position = self.0.position;
        let values = self.values();
        let level = if is_truth(values) { Kind::Name(level.into()) } else { Kind::Text(level.into()) };
        let first = Expr { position, kind: Kind::Brackets(values.clone().into()) };
        Self(
            Expr { position, kind: Kind::Chain(first.into(), vec![("==", Expr { position, kind: level })]) },
            self.1.clone(),
        )
    }

    /// A copy of the expression, with one column in place of another.
    pub(super) fn renamed(&self, from: &str, to: &str) -> Self {
        let mut expr = self.0.clone();
        expr.rename(from, to);
        Self(expr, Arc::default())
    }

    /// Finds the ranks that any `rank_normal()` in it needs, and keeps so many of each. Every rank must call it.
    pub(super) fn learn(&mut self, table: &Table, rows: &[usize], max_kept: usize) -> Result<()> {
        let mut parts = vec![&self.0];
        let mut next = 0;
        while let Some(expr) = parts.get(next) {
            parts.extend(expr.parts());
            next += 1;
        }
        // The inner ones come first.
        for expr in parts.into_iter().rev() {
            if let Kind::Call(name, arguments) = &expr.kind
                && name == RANK_NORMAL
                && !self.1.iter().any(|scores| scores.call == expr.to_string())
            {
                let column = evaluate(&arguments[0].1, table, &self.1)?;
                let values = Vec::from_iter(rows.iter().map(|&row| column[row]));
                let values = table.ranks().gather("the values to rank", values)?.concat();
                Arc::make_mut(&mut self.1).push(NormalScores::new(expr.to_string(), values, max_kept));
            }
        }
        Ok(())
    }

    /// What is inside any `factor()`.
    fn values(&self) -> &Expr {
        self.0.inside_factor().unwrap_or(&self.0)
    }

    /// The column, if it is no more than that or its factor.
    pub fn column(&self) -> Option<&str> {
        name_of(self.values())
    }

    /// Whether it is `factor()` of a column.
    #[cfg(feature = "files")]
    pub fn is_factor_of_column(&self) -> bool {
        matches!(self.0.kind, Kind::Call(..)) && self.column().is_some()
    }

    pub fn columns(&self) -> Vec<&str> {
        let mut columns = Vec::new();
        let mut left = vec![&self.0];
        while let Some(expr) = left.pop() {
            match &expr.kind {
                Kind::Name(name) if constant(name).is_none() || self.column().is_some() => {
                    columns.push(&**name)
                }
                _ => left.extend(expr.parts().into_iter().rev()),
            }
        }
        columns
    }

    /// A warning for each label that it tests for, but that its column never holds.
    pub fn absent_labels(&self, table: &Table) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut left = vec![&self.0];
        while let Some(expr) = left.pop() {
            if let Some((operand, label, _)) = label_test(expr)
                && let Some(name) = name_of(operand)
                && table.has_label(name, label).map_or(label.parse::<f64>().is_err(), |has| !has)
            {
                warnings.push(Warning::new(
                    Concern::Levels,
                    [name],
                    format!("in `{self}`, `{name}` is never {label:?}"),
                ));
            }
            left.extend(expr.parts());
        }
        warnings
    }

    /// Whether it is a column of labels, a `factor()` or a comparison.
    pub fn is_factor(&self, table: &Table) -> Result<bool> {
        match &self.0.kind {
            Kind::Name(name) => table.is_factor(name),
            Kind::Call(name, _) if FACTORS.contains(&&**name) => Ok(true),
            _ => Ok(is_truth(&self.0)),
        }
    }

    /// A value for every row of the table, which is NaN if it is missing.
    pub fn numbers<'a>(&self, table: &'a Table) -> Result<Cow<'a, [f64]>> {
        match &self.0.kind {
            Kind::Name(name) => table.numbers(name).map(Cow::from),
            Kind::Call(name, _) if FACTORS.contains(&&**name) => {
                Err(Error::input(self.to_string(), "must be numeric"))
            }
            _ => evaluate(&self.0, table, &self.1),
        }
    }

    /// No column that it uses may be missing in `rows`.
    pub fn factor(&self, table: &Table, rows: &[usize]) -> Result<Factor> {
        let column = match self.column() {
            Some(name) => Cow::Borrowed(table.column(name)?),
            None => Cow::Owned(Column::Numbers(evaluate(self.values(), table, &self.1)?.into_owned())),
        };
        if let Column::Numbers(values) = &*column {
            let is_vague = |&&row: &&usize| values[row].is_nan() || values[row].abs() >= 2f64.powi(53);
            let found = rows.iter().filter(is_vague).min();
            let found = found.map(|&row| (values[row], table.place(self.columns()[0], row)));
            if let Some((value, place)) = table.ranks().first("a factor's numbers", found)? {
                let advice = if value.is_finite() {
                    message![", too long a number to tell from others: read it with ", Setting::Text]
                } else {
                    Message::default()
                };
                return Err(Error::input(
                    self.to_string(),
                    message![format!("is {value} in {place}"), advice],
                ));
            }
        }
        let mut factor = column.factor(rows, table.ranks())?;
        for level in factor.levels.iter_mut().filter(|_| is_truth(self.values())) {
            *level = if level == "1" { "TRUE" } else { "FALSE" }.into();
        }
        Ok(factor)
    }
}

fn constant(name: &str) -> Option<f64> {
    CONSTANTS.iter().find(|known| known.0 == name).map(|known| known.1)
}

fn name_of(expr: &Expr) -> Option<&str> {
    match &expr.kind {
        Kind::Name(name) => Some(name),
        Kind::Brackets(inner) => name_of(inner),
        _ => None,
    }
}

fn is_truth(expr: &Expr) -> bool {
    match &expr.kind {
        Kind::Brackets(inner) => is_truth(inner),
        Kind::Call(name, arguments) => name == "I" && is_truth(&arguments[0].1),
        Kind::Unary(operator, _) => *operator == "!",
        Kind::Chain(_, rest) => !"+-*/^".contains(rest[0].0),
        _ => false,
    }
}

/// The two sides of a test such as `sex == "male"`, and whether it is for equality.
fn label_test(expr: &Expr) -> Option<(&Expr, &str, bool)> {
    let Kind::Chain(first, rest) = &expr.kind else { return None };
    let [(operator @ ("==" | "!="), second)] = &rest[..] else { return None };
    [(&**first, second), (second, first)].into_iter().find_map(|(operand, other)| match &other.kind {
        Kind::Text(label) => Some((operand, &**label, *operator == "==")),
        _ => None,
    })
}

fn check(expr: &Expr) -> Result<()> {
    if let Some((operand, ..)) = label_test(expr) {
        return check(operand);
    }
    let problem = match &expr.kind {
        Kind::Name(name) if name == "." => "`.` is not supported: name each column".into(),
        Kind::Text(text) => format!(
            "\"{text}\" can only be tested for, with == or !=; a column with an odd name goes in backticks"
        ),
        Kind::Call(name, _) if name == "relevel" => {
            let remedy = Setting::Reference.of("COLUMN", "LEVEL");
            return Err(expr.error(message!["`relevel()` is not supported: use ", remedy]));
        }
        Kind::Call(name, arguments) if FACTORS.contains(&&**name) && arguments.len() == 1 => {
            format!("`{name}()` cannot be inside an expression")
        }
        Kind::Call(name, _)
            if !FUNCTIONS.iter().any(|known| known.0 == name)
                && !FACTORS.contains(&&**name)
                && name != RANK_NORMAL =>
        {
            let known = Vec::from_iter(FUNCTIONS.iter().map(|known| known.0)).join(", ");
            format!("`{name}()` is not supported here; the functions are factor, {known}, {RANK_NORMAL}")
        }
        Kind::Call(name, arguments) if !matches!(arguments[..], [(None, _)]) => {
            let extra = arguments
                .iter()
                .find_map(|(key, _)| key.clone())
                .unwrap_or_else(|| arguments[1].1.to_string());
            format!("the argument `{extra}` of {name}() is not supported")
        }
        Kind::Chain(_, rest) if [":", "%in%", "~"].contains(&rest[0].0) => {
            format!("the operator `{}` is not supported inside a function", rest[0].0)
        }
        _ => return expr.parts().into_iter().try_for_each(check),
    };
    Err(expr.error(problem))
}

fn evaluate<'a>(expr: &Expr, table: &'a Table, learned: &[NormalScores]) -> Result<Cow<'a, [f64]>> {
    let map_values = |inner: &Expr, function: &dyn Fn(f64) -> f64| -> Result<Cow<'a, [f64]>> {
        Ok(evaluate(inner, table, learned)?.iter().map(|&x| function(x)).collect())
    };
    if let Some((operand, label, equal)) = label_test(expr) {
        return match name_of(operand).map(|name| table.labels(name)) {
            Some(Ok(labels)) => Ok(labels
                .map(|held| held.map_or(f64::NAN, |held| f64::from((held == label) == equal)))
                .collect()),
            _ => map_values(operand, &|x| {
                apply(if equal { "==" } else { "!=" }, x, label.parse().unwrap_or(f64::INFINITY))
            }),
        };
    }
    match &expr.kind {
        Kind::Name(name) if let Some(value) = constant(name) => Ok(vec![value; table.rows()].into()),
        Kind::Name(name) => table.numbers(name).map(Cow::from),
        Kind::Number(value) => Ok(vec![*value; table.rows()].into()),
        Kind::Brackets(inner) | Kind::Unary("+", inner) => evaluate(inner, table, learned),
        Kind::Unary("-", inner) => map_values(inner, &|x| -x),
        Kind::Unary(_, inner) => map_values(inner, &|x| apply("==", x, 0.0)),
        Kind::Call(name, arguments)
            if let Some((_, function)) = FUNCTIONS.iter().find(|known| known.0 == name) =>
        {
            map_values(&arguments[0].1, function)
        }
        Kind::Call(name, arguments) if name == RANK_NORMAL => {
            let call = expr.to_string();
            let scores = learned.iter().find(|scores| scores.call == call);
            let scores = scores.ok_or_else(|| Error::input(&call, "has no ranks to go by here"))?;
            map_values(&arguments[0].1, &|x| scores.at(x))
        }
        Kind::Chain(first, rest) => {
            rest.iter().try_fold(evaluate(first, table, learned)?, |left, (operator, right)| {
                Ok(left
                    .iter()
                    .zip(&*evaluate(right, table, learned)?)
                    .map(|(&x, &y)| apply(operator, x, y))
                    .collect())
            })
        }
        Kind::Text(_) | Kind::Call(..) => Err(Error::Internal(format!("`{expr}` was not checked"))),
    }
}

fn apply(operator: &str, x: f64, y: f64) -> f64 {
    match operator {
        _ if x.is_nan() || y.is_nan() => f64::NAN,
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        "/" => x / y,
        "^" => x.powf(y),
        "==" => (x == y).into(),
        "!=" => (x != y).into(),
        "<" => (x < y).into(),
        "<=" => (x <= y).into(),
        ">" => (x > y).into(),
        ">=" => (x >= y).into(),
        "&" | "&&" => (x != 0.0 && y != 0.0).into(),
        _ => (x != 0.0 || y != 0.0).into(),
    }
}

/// Its label, in which a lone column has no backticks.
impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Kind::Name(name) = &self.0.kind { f.write_str(name) } else { self.0.fmt(f) }
    }
}

impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl TryFrom<Saved> for Variable {
    type Error = Error;

    fn try_from(saved: Saved) -> Result<Self> {
        let (text, learned) = match saved {
            Saved::Plain(text) => (text, Vec::new()),
            Saved::Learned { expression, normal_scores } => (expression, normal_scores),
        };
        if !learned.iter().all(NormalScores::is_sound) {
            return Err(Error::input(text, "has ranks that are out of order"));
        }
        Ok(Self(Self::new(&Expr::parse(&text)?)?.0, learned.into()))
    }
}

impl From<Variable> for Saved {
    fn from(Variable(expr, learned): Variable) -> Self {
        match Arc::unwrap_or_clone(learned) {
            none if none.is_empty() => Self::Plain(expr.to_string()),
            normal_scores => Self::Learned { expression: expr.to_string(), normal_scores },
        }
    }
}

impl From<Variable> for String {
    fn from(variable: Variable) -> Self {
        variable.0.to_string()
    }
}
