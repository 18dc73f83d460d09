//! What an expression is, as far as its text shows.

use super::{
    arguments,
    call::{Call, Rule},
    evaluate::constant,
};
use crate::{
    Result,
    expression::syntax::{Expr, Kind},
};

pub fn name_of(expr: &Expr) -> Option<&str> {
    if let Kind::Name(name) = &expr.without_brackets().kind { Some(name) } else { None }
}

/// Its parts that may name columns, and so not a function's options.
pub fn operands(expr: &Expr) -> Vec<&Expr> {
    match &expr.kind {
        Kind::Chain(operand, rest) if rest[0].0 == "%in%" => vec![operand],
        _ => Call::of(expr).map_or_else(|| expr.parts(), |call| call.operands()),
    }
}

/// It and all that `inner` leads to, each before its own parts.
pub fn walk<'a>(expr: &'a Expr, inner: impl Fn(&'a Expr) -> Vec<&'a Expr>) -> Vec<&'a Expr> {
    let (mut found, mut left) = (Vec::new(), vec![expr]);
    while let Some(expr) = left.pop() {
        found.push(expr);
        left.extend(inner(expr).into_iter().rev());
    }
    found
}

/// The columns among some expressions.
pub fn columns(parts: Vec<&Expr>) -> Vec<&str> {
    let names = parts.into_iter().filter(|part| matches!(part.kind, Kind::Name(_))).filter_map(name_of);
    names.filter(|name| constant(name).is_none()).collect()
}

pub fn is_truth(expr: &Expr) -> bool {
    match &expr.kind {
        Kind::Brackets(inner) => is_truth(inner),
        Kind::Call(name, arguments) => name == "is.na" || name == "I" && is_truth(&arguments[0].1),
        Kind::Unary(operator, _) => *operator == "!",
        Kind::Chain(_, rest) => !"+-*/^".contains(rest[0].0),
        Kind::Name(_) | Kind::Number(_) | Kind::Text(_) => false,
    }
}

/// Whether it has labels whatever its columns hold.
pub fn makes_labels(expr: &Expr) -> bool {
    let expr = expr.without_brackets();
    match Call::of(expr) {
        Some(
            Call::Factor { .. } | Call::Relevel(..) | Call::Interaction(..) | Call::Learned(_, Rule::Cut(_)),
        ) => true,
        Some(Call::IfElse([_, yes, no])) => makes_labels(yes) || makes_labels(no),
        _ => matches!(expr.kind, Kind::Text(_)),
    }
}

/// Whether it is missing in other rows than its columns are.
pub fn has_own_gaps(expr: &Expr) -> bool {
    let of_call = |call| match call {
        Call::IfElse(_) | Call::IsMissing(_) | Call::Learned(_, Rule::Cut(_)) => true,
        Call::Factor { levels, .. } => levels.is_some(),
        Call::Extreme { skips_missing, .. } => skips_missing,
        _ => false,
    };
    walk(expr, operands).into_iter().any(|part| is_decided_early(part) || Call::of(part).is_some_and(of_call))
}

/// Whether it can have a value though an operand has none, as `NA | TRUE` does.
pub fn is_decided_early(expr: &Expr) -> bool {
    matches!(&expr.kind, Kind::Chain(_, rest) if ["&", "&&", "|", "||", "%in%"].contains(&rest[0].0))
}

/// The two sides of a test such as `sex == "male"`, and whether it is for equality.
pub fn label_test(expr: &Expr) -> Option<(&Expr, [String; 1], bool)> {
    let Kind::Chain(first, rest) = &expr.kind else { return None };
    let [(operator @ ("==" | "!="), second)] = &rest[..] else { return None };
    [(&**first, second), (second, first)].into_iter().find_map(|(operand, other)| match &other.kind {
        Kind::Text(label) => Some((operand, [label.clone()], *operator == "==")),
        _ => None,
    })
}

/// Refuses what cannot be evaluated. It may be a factor, or have several columns.
pub fn check(expr: &Expr) -> Result<()> {
    match &expr.kind {
        Kind::Text(_) => check_number(expr),
        _ => check_any(expr),
    }
}

fn check_any(expr: &Expr) -> Result<()> {
    if let Some((operand, ..)) = label_test(expr) {
        return check_column(operand);
    }
    let problem = match &expr.kind {
        Kind::Name(name) if name == "." => "`.` can only be a term of its own".into(),
        Kind::Brackets(inner) => return check_any(inner),
        Kind::Call(..) => {
            return match Call::new(expr)? {
                Call::IfElse([test, yes, no]) => {
                    check_number(test).and(check_column(yes)).and(check_column(no))
                }
                Call::IsMissing(of) | Call::Factor { of, .. } | Call::Relevel(of, _) => check_column(of),
                Call::Interaction(parts, _) => parts.into_iter().try_for_each(check_column),
                call => call.operands().into_iter().try_for_each(check_number),
            };
        }
        Kind::Chain(operand, rest) if let [("%in%", list)] = &rest[..] => {
            return check_column(operand).and(arguments::labels(list).map(drop));
        }
        Kind::Chain(_, rest) if [":", "%in%", "~"].contains(&rest[0].0) => {
            format!("the operator `{}` is not supported inside a function", rest[0].0)
        }
        _ => return expr.parts().into_iter().try_for_each(check_number),
    };
    Err(expr.error(problem))
}

fn check_column(expr: &Expr) -> Result<()> {
    match Call::of(expr.without_brackets()) {
        Some(Call::Learned(_, rule)) if rule.width() > 1 => {
            Err(expr.error(format!("`{expr}` has several columns, so it cannot be inside an expression")))
        }
        _ => check_any(expr),
    }
}

fn check_number(expr: &Expr) -> Result<()> {
    match &expr.without_brackets().kind {
        Kind::Text(text) => Err(expr.error(format!(
            "\"{text}\" can only be tested for, with == or !=; a column with an odd name goes in backticks"
        ))),
        Kind::Call(name, _) if makes_labels(expr) => {
            Err(expr
                .error(format!("`{name}()` makes labels, so it cannot be inside an expression of numbers")))
        }
        _ => check_column(expr),
    }
}
