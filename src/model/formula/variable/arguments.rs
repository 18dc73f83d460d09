//! Matches a call's arguments to their names as R does, and reads those that are constants.

use crate::{
    Result,
    expression::syntax::{Expr, Kind},
    util::limits::MAX_COEFFICIENTS,
};

/// The argument for each of some `names`. Those without a name fill the places that are left, in order.
pub fn matched<'a, const N: usize>(call: &'a Expr, names: [&str; N]) -> Result<[Option<&'a Expr>; N]> {
    let Kind::Call(function, arguments) = &call.kind else { return Ok([None; N]) };
    let refusal = |name: &str| call.error(format!("the argument `{name}` of {function}() is not supported"));
    let mut places = [None; N];
    for (name, value) in arguments.iter().filter_map(|(name, value)| Some((name.as_deref()?, value))) {
        let place = names.iter().position(|known| *known == name).ok_or_else(|| refusal(name))?;
        if places[place].replace(value).is_some() {
            return Err(value.error(format!("`{name}` is given twice")));
        }
    }
    let mut unnamed = arguments.iter().filter(|(name, _)| name.is_none()).map(|(_, value)| value);
    places.iter_mut().for_each(|place| *place = place.or_else(|| unnamed.next()));
    unnamed.next().map_or(Ok(places), |extra| Err(refusal(&extra.to_string())))
}

/// The elements of a `c()`, or else the expression alone.
pub fn elements(expr: &Expr) -> Vec<&Expr> {
    if matches!(&expr.kind, Kind::Call(name, _) if name == "c") { expr.parts() } else { vec![expr] }
}

/// Numbers such as `c(18.5, 25, Inf)`, `seq(40, 70, by = 10)` or `0:4/4`.
pub fn numbers(expr: &Expr) -> Result<Vec<f64>> {
    let refusal = || expr.error(format!("expected numbers, but found `{expr}`"));
    let values = match &expr.kind {
        Kind::Number(value) => vec![*value],
        Kind::Name(name) => vec![super::evaluate::constant(name).ok_or_else(refusal)?],
        Kind::Brackets(inner) | Kind::Unary("+", inner) => numbers(inner)?,
        Kind::Unary("-", inner) => numbers(inner)?.into_iter().map(|value| -value).collect(),
        Kind::Call(name, _) if name == "c" => {
            let mut all = Vec::new();
            for part in expr.parts() {
                all.extend(numbers(part)?);
                check_length(all.len() as f64, expr)?;
            }
            all
        }
        Kind::Call(name, _) if name == "seq" => {
            let [from, to, by, count] =
                matched(expr, ["from", "to", "by", "length.out"])?.map(|given| given.map(number).transpose());
            let (from, to) = from?.zip(to?).ok_or_else(refusal)?;
            let by = count?.map(|count| (to - from) / (count - 1.0)).or(by?);
            sequence(from, to, by.unwrap_or((to - from).signum()), expr)?
        }
        Kind::Chain(first, rest) => rest.iter().try_fold(numbers(first)?, |left, (operator, right)| {
            let apply = |x: f64, y: f64| super::evaluate::apply(operator, x, y);
            match (*operator, &left[..], &numbers(right)?[..]) {
                (":", &[from], &[to]) => sequence(from, to, (to - from).signum(), expr),
                ("+" | "-" | "*" | "/" | "^", all, &[y]) => Ok(all.iter().map(|&x| apply(x, y)).collect()),
                ("+" | "-" | "*" | "/" | "^", &[x], all) => Ok(all.iter().map(|&y| apply(x, y)).collect()),
                _ => Err(refusal()),
            }
        })?,
        Kind::Text(_) | Kind::Call(..) | Kind::Unary(..) => return Err(refusal()),
    };
    Ok(values)
}

fn sequence(from: f64, to: f64, by: f64, at: &Expr) -> Result<Vec<f64>> {
    let count = ((to - from) / by + 1e-10).floor() + 1.0;
    check_length(count, at)?;
    Ok((0..count as usize).map(|i| from + by * i as f64).collect())
}

fn check_length(count: f64, at: &Expr) -> Result<()> {
    match (1.0..=MAX_COEFFICIENTS as f64).contains(&count) {
        true => Ok(()),
        false => Err(at.error(format!("a list must have from 1 to {MAX_COEFFICIENTS} numbers"))),
    }
}

pub fn number(expr: &Expr) -> Result<f64> {
    match numbers(expr)?[..] {
        [only] => Ok(only),
        _ => Err(expr.error(format!("expected one number, but found `{expr}`"))),
    }
}

pub fn whole(expr: &Expr, name: &str, allowed: std::ops::RangeInclusive<usize>) -> Result<usize> {
    let value = number(expr).ok().filter(|value| value.fract() == 0.0 && *value >= 0.0);
    value.map(|value| value as usize).filter(|value| allowed.contains(value)).ok_or_else(|| {
        let (least, most) = allowed.into_inner();
        expr.error(format!(
            "`{name}` must be a whole number of {least} or more, up to {most}, but is `{expr}`"
        ))
    })
}

pub fn truth(given: Option<&Expr>, name: &str, default: bool) -> Result<bool> {
    let Some(expr) = given else { return Ok(default) };
    match &*expr.to_string() {
        "TRUE" | "T" => Ok(true),
        "FALSE" | "F" => Ok(false),
        _ => Err(expr.error(format!("`{name}` must be TRUE or FALSE"))),
    }
}

/// Texts in quotes, or numbers as a factor would name them.
pub fn labels(expr: &Expr) -> Result<Vec<String>> {
    let of_element = |element: &Expr| match &element.kind {
        Kind::Text(text) => Ok(vec![text.clone()]),
        Kind::Name(name) if ["TRUE", "FALSE"].contains(&&**name) => Ok(vec![name.clone()]),
        _ => match numbers(element) {
            Ok(values) => Ok(values.into_iter().map(|value| (value + 0.0).to_string()).collect()),
            Err(_) => Err(element.error(format!("expected labels in quotes, but found `{element}`"))),
        },
    };
    Ok(elements(expr).into_iter().map(of_element).collect::<Result<Vec<_>>>()?.concat())
}
