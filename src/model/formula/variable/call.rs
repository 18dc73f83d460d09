//! The functions that a variable may call, with R's names for their arguments.

use super::arguments::{labels, matched, number, numbers, truth, whole};
use crate::{
    Result,
    error::nearest,
    expression::syntax::{Expr, Kind},
};

type Function = fn(f64) -> f64;

const PLAIN: [(&str, Function); 13] = [
    ("I", |x| x),
    ("as.numeric", |x| x),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("exp", f64::exp),
    ("sqrt", f64::sqrt),
    ("abs", f64::abs),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("floor", f64::floor),
    ("ceiling", f64::ceil),
    ("sign", |x| if x == 0.0 { 0.0 } else { x.signum() }),
];

const OTHERS: &str = "log round is.na ifelse pmin pmax mean sd median min max quantile scale rank_normal poly ns bs \
                      factor ordered relevel interaction cut";

/// The name of each.
pub fn functions<'a>() -> impl Iterator<Item = &'a str> {
    PLAIN.iter().map(|known| known.0).chain(OTHERS.split(' '))
}

/// Beyond these, a polynomial is rounding error, and a spline is better made by `s()`.
const MAX_DEGREE: usize = 25;
const MAX_DF: usize = 200;

pub enum Call<'a> {
    Plain(Function, &'a Expr),
    /// With its base.
    Log(&'a Expr, f64),
    /// With its decimals.
    Round(&'a Expr, f64),
    IsMissing(&'a Expr),
    IfElse([&'a Expr; 3]),
    /// `pmin` or `pmax`.
    Extreme {
        pick: fn(f64, f64) -> f64,
        parts: Vec<&'a Expr>,
        skips_missing: bool,
    },
    Learned(&'a Expr, Rule<'a>),
    Factor {
        of: &'a Expr,
        levels: Option<Vec<String>>,
        labels: Option<Vec<String>>,
        is_ordered: bool,
    },
    Relevel(&'a Expr, String),
    /// With what goes between the parts of a level.
    Interaction(Vec<&'a Expr>, String),
}

/// A function that depends on all the rows of a fit.
pub enum Rule<'a> {
    RankNormal,
    Mean,
    Deviation,
    Quantile(f64),
    /// What to subtract and to divide by, unless those are the mean and the standard deviation.
    Scale {
        centre: Option<f64>,
        scale: Option<f64>,
    },
    Polynomial {
        degree: usize,
        is_raw: bool,
    },
    Spline(Spline<'a>),
    Cut(Cut<'a>),
}

/// `ns` or `bs`.
pub struct Spline<'a> {
    pub is_natural: bool,
    pub degree: usize,
    pub knots: Points<'a>,
    pub boundary: Option<[f64; 2]>,
    pub has_intercept: bool,
}

pub struct Cut<'a> {
    pub breaks: Points<'a>,
    pub labels: Option<Vec<String>>,
    pub is_right: bool,
    pub includes_end: bool,
    pub is_ordered: bool,
}

pub enum Points<'a> {
    Given(Vec<f64>),
    /// Of another expression, at these probabilities.
    Quantiles(&'a Expr, Vec<f64>),
    /// So many intervals.
    Even(usize),
}

impl<'a> Call<'a> {
    /// `None` for any expression but a call that is sound.
    pub fn of(expr: &'a Expr) -> Option<Self> {
        matches!(expr.kind, Kind::Call(..)).then(|| Self::new(expr).ok()).flatten()
    }

    pub fn new(call: &'a Expr) -> Result<Self> {
        let Kind::Call(name, arguments) = &call.kind else { return Err(call.error("expected a function")) };
        let needed = |given: Option<&'a Expr>, what: &str| {
            given.ok_or_else(|| call.error(format!("{name}() needs `{what}`")))
        };
        let only = || needed(matched(call, ["x"])?[0], "x");
        // Any number of operands, and one option.
        let several = |option: &str| {
            let mut named = arguments.iter().filter_map(|(key, value)| Some((key.as_deref()?, value)));
            let parts =
                Vec::from_iter(arguments.iter().filter(|(key, _)| key.is_none()).map(|(_, value)| value));
            match named.clone().find(|(key, _)| ![option, "drop"].contains(key)) {
                Some((key, _)) => {
                    Err(call.error(format!("the argument `{key}` of {name}() is not supported")))
                }
                None if parts.len() < 2 => Err(call.error(format!("{name}() needs two arguments or more"))),
                None => Ok((parts, named.find(|(key, _)| *key == option).map(|(_, value)| value))),
            }
        };
        Ok(match &**name {
            name if let Some((_, function)) = PLAIN.iter().find(|known| known.0 == name) => {
                Self::Plain(*function, only()?)
            }
            "log" => match matched(call, ["x", "base"])? {
                [x, Some(base)] => Self::Log(needed(x, "x")?, number(base)?),
                [x, None] => Self::Plain(f64::ln, needed(x, "x")?),
            },
            "round" => {
                let [x, digits] = matched(call, ["x", "digits"])?;
                Self::Round(needed(x, "x")?, digits.map_or(Ok(0.0), number)?)
            }
            "is.na" => Self::IsMissing(only()?),
            "ifelse" => {
                let [test, yes, no] = matched(call, ["test", "yes", "no"])?;
                Self::IfElse([needed(test, "test")?, needed(yes, "yes")?, needed(no, "no")?])
            }
            "pmin" | "pmax" => {
                let (parts, skips) = several("na.rm")?;
                let pick = if name == "pmin" { f64::min } else { f64::max };
                Self::Extreme { pick, parts, skips_missing: truth(skips, "na.rm", false)? }
            }
            "as.factor" | "as.ordered" => {
                Self::Factor { of: only()?, levels: None, labels: None, is_ordered: name == "as.ordered" }
            }
            "factor" | "ordered" => {
                let [x, levels, names, is_ordered] = matched(call, ["x", "levels", "labels", "ordered"])?;
                let [levels, names] = [levels, names].map(|given| given.map(labels).transpose());
                let (levels, labels) = (levels?, names?);
                if labels.as_ref().is_some_and(|labels| Some(labels.len()) != levels.as_ref().map(Vec::len)) {
                    return Err(
                        call.error(format!("{name}() needs one of its `levels` for each of its `labels`"))
                    );
                }
                let is_ordered = truth(is_ordered, "ordered", name == "ordered")?;
                Self::Factor { of: needed(x, "x")?, levels, labels, is_ordered }
            }
            "relevel" => {
                let [x, level] = matched(call, ["x", "ref"])?;
                Self::Relevel(needed(x, "x")?, label(needed(level, "ref")?)?)
            }
            "interaction" => {
                let (parts, separator) = several("sep")?;
                Self::Interaction(parts, separator.map_or(Ok(".".into()), label)?)
            }
            _ => {
                let (x, rule) = Rule::new(call, name)?;
                Self::Learned(needed(x, "x")?, rule)
            }
        })
    }

    /// The arguments that may name columns.
    pub fn operands(&self) -> Vec<&'a Expr> {
        match self {
            Self::Learned(of, rule) => [*of].into_iter().chain(rule.source()).collect(),
            Self::Plain(_, of) | Self::Log(of, _) | Self::Round(of, _) | Self::IsMissing(of) => vec![of],
            Self::Factor { of, .. } | Self::Relevel(of, _) => vec![of],
            Self::IfElse(parts) => parts.to_vec(),
            Self::Extreme { parts, .. } | Self::Interaction(parts, _) => parts.clone(),
        }
    }
}

fn label(expr: &Expr) -> Result<String> {
    let only = <[String; 1]>::try_from(labels(expr)?);
    only.map(|[label]| label).map_err(|_| expr.error(format!("expected one label, but found `{expr}`")))
}

impl<'a> Rule<'a> {
    /// Also gives the call's `x`.
    fn new(call: &'a Expr, name: &str) -> Result<(Option<&'a Expr>, Self)> {
        let statistic = |rule: Self| Ok((matched(call, ["x", "na.rm"])?[0], rule));
        match name {
            "rank_normal" => Ok((matched(call, ["x"])?[0], Self::RankNormal)),
            "mean" => statistic(Self::Mean),
            "sd" => statistic(Self::Deviation),
            "median" => statistic(Self::Quantile(0.5)),
            "min" | "max" if matches!(&call.kind, Kind::Call(_, given) if matches!(given[..], [_, (None, _), ..])) => {
                Err(call.error(format!("{name}() is of a whole column: for each row's, write p{call}")))
            }
            "min" | "max" => statistic(Self::Quantile(f64::from(name == "max"))),
            "quantile" => match quantiles(call)? {
                (x, only) if only.len() == 1 => Ok((Some(x), Self::Quantile(only[0]))),
                _ => Err(call.error("quantile() needs one probability here")),
            },
            "scale" => {
                let [x, centre, scale] = matched(call, ["x", "center", "scale"])?;
                let given = |expr: Option<&Expr>, unchanged: f64| match truth(expr, "", true) {
                    Ok(is_learned) => Ok((!is_learned).then_some(unchanged)),
                    Err(_) => expr.map(number).transpose(),
                };
                Ok((x, Self::Scale { centre: given(centre, 0.0)?, scale: given(scale, 1.0)? }))
            }
            "poly" => {
                let [x, degree, raw] = matched(call, ["x", "degree", "raw"])?;
                let degree = degree.map_or(Ok(1), |degree| whole(degree, "degree", 1..=MAX_DEGREE))?;
                Ok((x, Self::Polynomial { degree, is_raw: truth(raw, "raw", false)? }))
            }
            "ns" => {
                let [x, df, knots, intercept, boundary] =
                    matched(call, ["x", "df", "knots", "intercept", "Boundary.knots"])?;
                Ok((x, Self::Spline(Spline::new(None, [df, knots, intercept, boundary])?)))
            }
            "bs" => {
                let [x, df, knots, degree, intercept, boundary] =
                    matched(call, ["x", "df", "knots", "degree", "intercept", "Boundary.knots"])?;
                let degree = degree.map_or(Ok(3), |degree| whole(degree, "degree", 1..=MAX_DEGREE))?;
                Ok((x, Self::Spline(Spline::new(Some(degree), [df, knots, intercept, boundary])?)))
            }
            "cut" => {
                let [x, breaks, names, lowest, right, is_ordered] =
                    matched(call, ["x", "breaks", "labels", "include.lowest", "right", "ordered_result"])?;
                let given = breaks.ok_or_else(|| call.error("cut() needs `breaks`"))?;
                let breaks = match Points::new(given)? {
                    Points::Given(only) if only.len() == 1 => {
                        Points::Even(whole(given, "breaks", 2..=MAX_DF)?)
                    }
                    points => points,
                };
                let labels = names.map(labels).transpose()?;
                let intervals = if let Points::Even(count) = breaks { count } else { breaks.count() - 1 };
                if labels.as_ref().is_some_and(|labels| labels.len() != intervals) {
                    return Err(
                        call.error(format!("cut() has {intervals} intervals, and needs a label for each"))
                    );
                }
                let cut = Cut {
                    breaks,
                    labels,
                    is_right: truth(right, "right", true)?,
                    includes_end: truth(lowest, "include.lowest", false)?,
                    is_ordered: truth(is_ordered, "ordered_result", false)?,
                };
                Ok((x, Self::Cut(cut)))
            }
            _ => {
                let known = Vec::from_iter(functions());
                let hint = match nearest(name, known.iter().copied()) {
                    none if none.is_empty() => format!("; the functions are {}", known.join(", ")),
                    hint => hint,
                };
                Err(call.error(format!("`{name}()` is not supported here{hint}")))
            }
        }
    }

    /// The expression whose quantiles are its knots or its breaks.
    pub fn source(&self) -> Option<&'a Expr> {
        match self {
            Self::Spline(Spline { knots: Points::Quantiles(of, _), .. })
            | Self::Cut(Cut { breaks: Points::Quantiles(of, _), .. }) => Some(of),
            _ => None,
        }
    }

    /// The number of columns that it makes.
    pub fn width(&self) -> usize {
        match self {
            Self::Polynomial { degree, .. } => *degree,
            Self::Spline(spline) => spline.knots.count() + spline.without_knots(),
            _ => 1,
        }
    }
}

impl<'a> Spline<'a> {
    /// A natural spline has no `degree` to give.
    fn new(degree: Option<usize>, [df, knots, intercept, boundary]: [Option<&'a Expr>; 4]) -> Result<Self> {
        let ends = |given: &Expr| match Points::new(given)? {
            Points::Given(ends) if ends.len() == 2 => Ok([ends[0], ends[1]]),
            _ => Err(given.error("`Boundary.knots` must be two numbers")),
        };
        let mut spline = Self {
            is_natural: degree.is_none(),
            degree: degree.unwrap_or(3),
            knots: Points::Even(1),
            boundary: boundary.map(ends).transpose()?,
            has_intercept: truth(intercept, "intercept", false)?,
        };
        let least = spline.without_knots();
        spline.knots = match (knots, df) {
            (Some(knots), _) => Points::new(knots)?,
            (None, Some(df)) => Points::Even(whole(df, "df", least..=MAX_DF)? - least + 1),
            (None, None) => Points::Even(1),
        };
        Ok(spline)
    }

    /// The columns that it would have with no inner knots.
    fn without_knots(&self) -> usize {
        usize::from(self.has_intercept) + if self.is_natural { 1 } else { self.degree }
    }
}

impl<'a> Points<'a> {
    fn new(expr: &'a Expr) -> Result<Self> {
        if matches!(&expr.kind, Kind::Call(name, _) if name == "quantile") {
            return quantiles(expr).map(|(of, probabilities)| Self::Quantiles(of, probabilities));
        }
        let mut points = numbers(expr)?;
        points.sort_by(f64::total_cmp);
        match points.is_sorted_by(|a, b| a < b) && !points[0].is_nan() {
            true => Ok(Self::Given(points)),
            false => Err(expr.error(format!("`{expr}` must be numbers that all differ"))),
        }
    }

    /// Of even ones, those between the ends.
    fn count(&self) -> usize {
        match self {
            Self::Given(points) | Self::Quantiles(_, points) => points.len(),
            Self::Even(intervals) => intervals - 1,
        }
    }
}

/// The expression and the probabilities of a `quantile()`.
fn quantiles(call: &Expr) -> Result<(&Expr, Vec<f64>)> {
    let [x, given, _] = matched(call, ["x", "probs", "na.rm"])?;
    let mut probabilities = given.map_or(Ok(vec![0.0, 0.25, 0.5, 0.75, 1.0]), numbers)?;
    probabilities.sort_by(f64::total_cmp);
    let x = x.filter(|_| probabilities.iter().all(|p| (0.0..=1.0 + 1e-12).contains(p)));
    Ok((
        x.ok_or_else(|| call.error("quantile() needs a variable, and probabilities from 0 to 1"))?,
        probabilities,
    ))
}
