//! Refuses notation that would not mean what it seems to, and says how to write what was meant.
//!
//! A hint's text after `write` can be pasted in place of what was refused.

use super::{Variable, algebra::Algebra};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind, QUOTES, is_plain_name},
};

/// The most terms that a hint spells out.
const MAX_TERMS: usize = 32;

/// The longest text that is taken for a column's name.
const MAX_NAME: usize = 80;

/// How to have an expression evaluated as arithmetic, or nothing if it cannot be.
pub(super) fn arithmetic(purpose: &str, expr: &Expr) -> String {
    if Variable::new(expr).is_ok() { format!("; {purpose}, write I({expr})") } else { String::new() }
}

/// The same operators, between the factors of their operands. Nothing if those are not all columns.
pub(super) fn between_factors(purpose: &str, expr: &Expr) -> String {
    match &expr.kind {
        Kind::Chain(first, rest) if expr.parts().iter().all(|part| matches!(part.kind, Kind::Name(_))) => {
            let rest = rest.iter().map(|(operator, next)| (*operator, as_factor(next))).collect();
            let chain = Expr { position: expr.position, kind: Kind::Chain(as_factor(first).into(), rest) };
            format!("; {purpose}, write {chain}")
        }
        _ => String::new(),
    }
}

fn as_factor(expr: &Expr) -> Expr {
    let inside = expr.inside_factor().unwrap_or(expr).clone();
    Expr { position: expr.position, kind: Kind::Call("factor".into(), vec![(None, inside)]) }
}

/// Refuses a variable of `s(…, bs="re")` such as `school/class`, whose operator would act on the groups' codes.
pub(super) fn check_grouping(arguments: &[(Option<String>, Expr)]) -> Result<()> {
    let variables = || arguments.iter().filter(|(key, _)| key.is_none()).map(|(_, value)| value);
    for variable in variables() {
        let groups = variable.inside_factor().unwrap_or(variable).without_brackets();
        let Kind::Chain(_, rest) = &groups.kind else { continue };
        let operator = rest[0].0;
        if ["|", "||"].contains(&operator) && (groups.parts()[0].is_constant() || joins_columns(groups)) {
            return Err(groups.error(format!("a bar is a term of its own, outside s(): write ({groups})")));
        } else if !["/", ":", "%in%", "*", "+"].contains(&operator) || !joins_columns(groups) {
            continue;
        }
        let others = Vec::from_iter(variables().filter(|other| !std::ptr::eq(*other, variable)));
        let named = arguments.iter().filter_map(|(key, value)| Some(format!("{}={value}", key.as_ref()?)));
        let slope =
            if others.is_empty() { String::new() } else { arithmetic("for a slope on a number", groups) };
        let terms = random_effects(&others, groups, &Vec::from_iter(named).join(", "));
        let hint = terms.map_or(String::new(), |terms| format!("; for groups, write {terms}"));
        return Err(groups.error(format!("`{operator}` does not combine groups inside s(){hint}{slope}")));
    }
    Ok(())
}

/// Whether it is only columns or their factors, with operators between them.
fn joins_columns(expr: &Expr) -> bool {
    match &expr.inside_factor().unwrap_or(expr).kind {
        Kind::Name(_) => true,
        Kind::Brackets(inner) => joins_columns(inner),
        Kind::Chain(_, rest) => rest[0].0 != "^" && expr.parts().into_iter().all(joins_columns),
        Kind::Number(_) | Kind::Text(_) | Kind::Call(..) | Kind::Unary(..) => false,
    }
}

/// A term for each grouping that `groups` expands to. Its `effect` is a product of variables.
fn random_effects(effect: &[&Expr], groups: &Expr, settings: &str) -> Option<String> {
    let mut algebra = Algebra::new();
    let groupings = algebra.terms(groups).ok()?;
    if !(1..=MAX_TERMS).contains(&groupings.len()) {
        return None;
    }
    let mut terms = Vec::new();
    for grouping in &groupings {
        // A lone column is always taken for levels, but beside another a numeric one would be a slope.
        let is_lone = effect.is_empty() && grouping.len() == 1;
        let factors = grouping.iter().map(|&atom| match algebra.atoms[atom] {
            column @ Expr { kind: Kind::Name(_), .. } if is_lone => column.to_string(),
            other => as_factor(other).to_string(),
        });
        let variables = Vec::from_iter(effect.iter().map(ToString::to_string).chain(factors));
        terms.push(format!("s({}, {settings})", variables.join(", ")));
    }
    Some(terms.join(" + "))
}

/// Refuses `20 < age < 30`, which compares a truth with 30, and `factor(school/class)`, in which 1/1 is 2/2.
pub(super) fn check_expressions(expr: &Expr) -> Result<()> {
    if let Kind::Chain(_, rest) = &expr.kind
        && rest.len() > 1
        && ["==", "!=", "<=", ">=", "<", ">"].contains(&rest[0].0)
    {
        let pairs = expr.parts().into_iter().zip(rest);
        let tests = pairs.map(|(left, (operator, right))| format!("{left} {operator} {right}"));
        let tests = Vec::from_iter(tests).join(" & ");
        return Err(expr.error(format!("comparisons cannot be chained: write {tests}")));
    }
    if let Some(inside) = expr.inside_factor()
        && matches!(&inside.kind, Kind::Chain(_, rest) if ["/", "*"].contains(&rest[0].0))
        && let hint = between_factors("for combinations of levels", inside)
        && !hint.is_empty()
    {
        let problem = format!("`{expr}` would merge the combinations of codes that give the same number");
        return Err(
            expr.error(format!("{problem}{hint}; for that number's levels, write factor(I({inside}))"))
        );
    }
    expr.parts().into_iter().try_for_each(check_expressions)
}

/// Adds a hint to an error that lies in what may be a column's name, such as `21003-0.0` or `body mass`.
pub(super) fn with_backticks(error: Error, text: &str) -> Error {
    match error {
        Error::Formula { position, problem } if let Some(name) = odd_name(text, position) => {
            let problem =
                problem.then(format!("; if this is a column's name, it needs backticks: write `{name}`"));
            Error::Formula { position, problem }
        }
        other => other,
    }
}

/// The text between the operators to either side of a position, if it is not a name that a formula can have bare.
fn odd_name(text: &str, position: usize) -> Option<String> {
    let chars = Vec::from_iter(text.chars());
    let is_blank = |i: usize| chars.get(i).is_none_or(|c| c.is_whitespace());
    let is_boundary = |&i: &usize| match chars[i] {
        '-' => is_blank(i.wrapping_sub(1)) || is_blank(i + 1),
        c => "~+*/:,()=|^<>&!".contains(c) || QUOTES.iter().any(|quotes| quotes.contains(c)),
    };
    let at = position.checked_sub(1).filter(|at| *at < chars.len() && !is_boundary(at))?;
    let before = (0..at).rfind(is_boundary);
    let end = (at..chars.len()).find(is_boundary).unwrap_or(chars.len());
    let name = String::from_iter(&chars[before.map_or(0, |i| i + 1)..end]).trim().to_owned();

    let is_argument = name.parse::<f64>().is_ok() && before.is_some_and(|i| !"~+(".contains(chars[i]));
    let is_syntax = chars.get(end) == Some(&'(') || name.contains("%in%") || ["0", "1"].contains(&&*name);
    let is_legible = name.len() <= MAX_NAME
        && name.contains(char::is_alphanumeric)
        && !name.contains(|c: char| c.is_control() || c == '\\');
    (is_legible && !is_argument && !is_syntax && !is_plain_name(&name)).then_some(name)
}
