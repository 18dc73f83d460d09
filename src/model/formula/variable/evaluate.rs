//! An expression's number in every row of a table, which is NaN where it is missing.

use std::{borrow::Cow, f64::consts::PI};

use indexmap::IndexMap;

use super::{arguments, call::Call, learned::Learned, shape};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
    table::Table,
    util::parallel,
};

const CONSTANTS: [(&str, f64); 5] =
    [("pi", PI), ("TRUE", 1.0), ("FALSE", 0.0), ("Inf", f64::INFINITY), ("NA", f64::NAN)];

/// A table, with what a variable has learned by the text of each call.
#[derive(Clone, Copy)]
pub struct Scope<'a, 'b> {
    pub table: &'a Table,
    pub learned: &'b IndexMap<String, Learned>,
    /// Which column of a function that makes several.
    pub column: usize,
}

pub fn constant(name: &str) -> Option<f64> {
    CONSTANTS.iter().find(|known| known.0 == name).map(|known| known.1)
}

/// The error for a call that has not learned what it needs.
pub fn unlearned(call: &Expr) -> Error {
    Error::input(call.to_string(), "has nothing sound to go by from the rows of a fit")
}

impl<'a> Scope<'a, '_> {
    pub fn numbers(self, expr: &Expr) -> Result<Cow<'a, [f64]>> {
        let filled = |value: f64| Ok(vec![value; self.table.rows()].into());
        if let Some((operand, wanted, is_equal)) = shape::label_test(expr) {
            let found = self.is_among(operand, &wanted)?;
            return Ok(found.into_iter().map(|x| apply("==", x, is_equal.into())).collect());
        }
        match &expr.kind {
            Kind::Name(name) if let Some(value) = constant(name) => filled(value),
            Kind::Name(name) => self.table.numbers(name).map(Cow::from),
            Kind::Number(value) => filled(*value),
            Kind::Brackets(inner) | Kind::Unary("+", inner) => self.numbers(inner),
            Kind::Unary("-", inner) => self.map(inner, &|x| -x),
            Kind::Unary(_, inner) => self.map(inner, &|x| apply("==", x, 0.0)),
            // As in R, a missing value is in no list.
            Kind::Chain(operand, rest) if rest[0].0 == "%in%" => {
                let found = self.is_among(operand, &arguments::labels(&rest[0].1)?)?;
                Ok(found.into_iter().map(|x| f64::from(x == 1.0)).collect())
            }
            Kind::Chain(first, rest) => {
                rest.iter().try_fold(self.numbers(first)?, |left, (operator, right)| {
                    Ok(left
                        .iter()
                        .zip(&*self.numbers(right)?)
                        .map(|(&x, &y)| apply(operator, x, y))
                        .collect())
                })
            }
            Kind::Call(..) => self.call(expr),
            Kind::Text(_) => Err(Error::input(expr.to_string(), "must be numeric")),
        }
    }

    fn map(self, expr: &Expr, function: &(dyn Fn(f64) -> f64 + Sync)) -> Result<Cow<'a, [f64]>> {
        Ok(parallel::map(&self.numbers(expr)?, |&x| function(x)).into())
    }

    fn call(self, expr: &Expr) -> Result<Cow<'a, [f64]>> {
        let not_numeric = || Error::input(expr.to_string(), "must be numeric");
        match Call::new(expr)? {
            _ if shape::makes_labels(expr) => Err(not_numeric()),
            Call::Plain(function, of) => self.map(of, &function),
            Call::Log(of, base) => self.map(of, &|x| x.log(base)),
            Call::Round(of, digits) => {
                let unit = 10f64.powf(digits.round());
                // As in R, the nearer candidate wins as float64 has them, so that 0.15 is no tie.
                self.map(of, &|x| {
                    let [below, above] = [(x * unit).floor(), (x * unit).ceil()];
                    let lead = (x - below / unit) - (above / unit - x);
                    if lead < 0.0 || lead == 0.0 && below % 2.0 == 0.0 { below / unit } else { above / unit }
                })
            }
            Call::IsMissing(of) => {
                Ok(self.present(of)?.into_iter().map(|is_there| f64::from(!is_there)).collect())
            }
            Call::IfElse(parts) => {
                let [test, yes, no] = parts.map(|part| self.numbers(part));
                let (test, yes, no) = (test?, yes?, no?);
                let pick = |row: usize| branch(test[row], yes[row], no[row]).unwrap_or(f64::NAN);
                Ok((0..test.len()).map(pick).collect())
            }
            Call::Extreme { pick, parts, skips_missing } => {
                let pick = |(&x, &y): (&f64, &f64)| match skips_missing || !(x.is_nan() || y.is_nan()) {
                    true => pick(x, y),
                    false => f64::NAN,
                };
                parts[1..].iter().try_fold(self.numbers(parts[0])?, |left, right| {
                    Ok(left.iter().zip(&*self.numbers(right)?).map(pick).collect())
                })
            }
            Call::Learned(of, rule) => {
                let column = if rule.width() > 1 { self.column } else { 0 };
                let function =
                    self.learned.get(&expr.to_string()).and_then(|known| rule.function(known, column));
                self.map(of, &function.ok_or_else(|| unlearned(expr))?)
            }
            Call::Factor { .. } | Call::Relevel(..) | Call::Interaction(..) => Err(not_numeric()),
        }
    }

    /// Whether each row has a value.
    pub fn present(self, expr: &Expr) -> Result<Vec<bool>> {
        if let Some(name) = shape::name_of(expr) {
            let mut flags = vec![true; self.table.rows()];
            self.table.column(name)?.clear_missing(&mut flags);
            Ok(flags)
        } else if self.has_labels(expr) {
            Ok(self.coded(expr)?.codes.iter().map(Option::is_some).collect())
        } else {
            Ok(self.numbers(expr)?.iter().map(|x| !x.is_nan()).collect())
        }
    }

    /// 1 where an expression has one of some labels, 0 where it has another, and NaN where it has none.
    fn is_among(self, expr: &Expr, wanted: &[String]) -> Result<Vec<f64>> {
        let truth = |held: Option<&str>| {
            held.map_or(f64::NAN, |held| wanted.iter().any(|label| label == held).into())
        };
        if let Some(Ok(labels)) = shape::name_of(expr).map(|name| self.table.labels(name)) {
            return Ok(labels.map(truth).collect());
        } else if self.has_labels(expr) {
            let coded = self.coded(expr)?;
            return Ok(coded
                .codes
                .iter()
                .map(|code| truth(code.map(|code| &*coded.levels[code as usize])))
                .collect());
        }
        let wanted =
            Vec::from_iter(wanted.iter().filter_map(|label| label.parse().ok().or_else(|| constant(label))));
        Ok(self.map(expr, &|x| if x.is_nan() { x } else { wanted.contains(&x).into() })?.into_owned())
    }
}

/// The branch of an `ifelse()`, unless its test is missing.
pub fn branch<T>(test: f64, yes: T, no: T) -> Option<T> {
    (!test.is_nan()).then_some(if test == 0.0 { no } else { yes })
}

pub fn apply(operator: &str, x: f64, y: f64) -> f64 {
    let is_true = |x: f64| x != 0.0 && !x.is_nan();
    match operator {
        "&" | "&&" if x == 0.0 || y == 0.0 => 0.0,
        "|" | "||" if is_true(x) || is_true(y) => 1.0,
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
        "&" | "&&" => 1.0,
        _ => 0.0,
    }
}
