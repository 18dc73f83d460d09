//! A formula over a map's operands. It is written as in Rust, and evaluated on the CPU or printed as CUDA.

use serde::Deserialize;
use syn::{BinOp, Expr, Lit, UnOp};

use super::tails;
use crate::{
    stats::log_normal_cdf,
    util::limits::{MAX_MAP_BYTES, MAX_MAP_NESTING},
};

/// The operands' ports, in order. A formula can also read its own result, as `out`.
pub const OPERANDS: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "out"];

/// The values that the CPU works on at once.
pub const RUN: usize = 256;

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Formula {
    Number(f64),
    Operand(usize),
    Apply(&'static Function, Vec<Formula>),
}

pub struct Function {
    name: &'static str,
    arity: usize,
    /// With `#` for each argument in turn.
    cuda: &'static str,
    /// Replaces the first argument's values with the results.
    cpu: fn(&mut [f64], &[f64], &[f64]),
}

macro_rules! functions {
    ($($name:literal $cuda:literal |$($argument:ident),+| $value:expr;)*) => {
        &[$(Function {
            name: $name,
            arity: [$(stringify!($argument)),+].len(),
            cuda: $cuda,
            cpu: |first, second, third| {
                for ((first, &second), &third) in first.iter_mut().zip(second).zip(third) {
                    let [$($argument),+, ..] = [*first, second, third];
                    *first = f64::from($value);
                }
            },
        }),*]
    };
}

const FUNCTIONS: &[Function] = functions! {
    "+" "(# + #)" |x, y| x + y;
    "-" "(# - #)" |x, y| x - y;
    "*" "(# * #)" |x, y| x * y;
    "/" "(# / #)" |x, y| x / y;
    "<" "double(# < #)" |x, y| x < y;
    "<=" "double(# <= #)" |x, y| x <= y;
    ">" "double(# > #)" |x, y| x > y;
    ">=" "double(# >= #)" |x, y| x >= y;
    "==" "double(# == #)" |x, y| x == y;
    "!=" "double(# != #)" |x, y| x != y;
    "&&" "double(# && #)" |x, y| x != 0.0 && y != 0.0;
    "||" "double(# || #)" |x, y| x != 0.0 || y != 0.0;
    "!" "double(!#)" |x| x == 0.0;
    "neg" "(-#)" |x| -x;
    "abs" "fabs(#)" |x| x.abs();
    "floor" "floor(#)" |x| x.floor();
    "sqrt" "sqrt(#)" |x| x.sqrt();
    "exp" "exp(#)" |x| x.exp();
    "expm1" "expm1(#)" |x| x.exp_m1();
    "log" "log(#)" |x| x.ln();
    "log1p" "log1p(#)" |x| x.ln_1p();
    "sin" "sin(#)" |x| x.sin();
    "cos" "cos(#)" |x| x.cos();
    "tanh" "tanh(#)" |x| x.tanh();
    "lgamma" "lgamma(#)" |x| libm::lgamma(x);
    "normcdf" "normcdf(#)" |x| 0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2);
    "log_normcdf" "log_normal_cdf(#).value" |x| log_normal_cdf(x).value;
    "sigmoid" "(1 / (1 + exp(-#)))" |x| 1.0 / (1.0 + (-x).exp());
    "softplus" "softplus(#)" |x| x.max(0.0) + (-x.abs()).exp().ln_1p();
    "isfinite" "double(isfinite(#))" |x| x.is_finite();
    "pow" "pow(#, #)" |x, y| x.powf(y);
    "max" "larger(#, #)" |x, y| larger(x, y);
    "min" "smaller(#, #)" |x, y| smaller(x, y);
    "select" "(# ? # : #)" |test, x, y| if test != 0.0 { x } else { y };
};

/// Unlike `f64::max` and `f64::min`, this and `smaller` pass NaN on.
pub fn larger(x: f64, y: f64) -> f64 {
    if x > y || x.is_nan() { x } else { y }
}

pub fn smaller(x: f64, y: f64) -> f64 {
    if x < y || x.is_nan() { x } else { y }
}

impl TryFrom<String> for Formula {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let alphabet =
            |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "_.,()+-*/<>=!&|".contains(c);
        let depths = text.chars().scan(0, |depth: &mut usize, c| {
            *depth = (*depth + usize::from(c == '(')).saturating_sub((c == ')').into());
            Some(*depth)
        });
        let signs = text
            .split(|c: char| c.is_ascii_alphanumeric())
            .map(|between| between.split_whitespace().map(str::len).sum());
        let parsed = if let Some(stray) = text.chars().find(|&c| !alphabet(c)) {
            Err(format!("`{stray}` is not an operator{}", if stray == '^' { "; use pow(x, y)" } else { "" }))
        } else if text.len() > MAX_MAP_BYTES || depths.chain(signs).any(|depth| depth > MAX_MAP_NESTING) {
            Err(format!("it is over {MAX_MAP_BYTES} characters long, or over {MAX_MAP_NESTING} levels deep"))
        } else if ["//", "/*", "**"].iter().any(|pair| text.contains(pair)) {
            Err("`//`, `/*` and `**` are not operators; use floor(x / y) or pow(x, y)".into())
        } else {
            syn::parse_str(&text).map_err(|error| error.to_string()).and_then(|parsed| Self::convert(&parsed))
        };
        parsed.map_err(|problem| format!("cannot read `{text:.MAX_MAP_BYTES$}`: {problem}"))
    }
}

impl Formula {
    fn convert(parsed: &Expr) -> Result<Self, String> {
        let name = |of: &Expr| {
            if let Expr::Path(path) = of { path.path.get_ident().map(ToString::to_string) } else { None }
        };
        let unsupported = || "it may have only numbers, operands, operators and calls".to_string();
        match parsed {
            Expr::Paren(inner) => Self::convert(&inner.expr),
            Expr::Lit(literal) => match &literal.lit {
                Lit::Int(number) if number.suffix().is_empty() => number.base10_parse(),
                Lit::Float(number) if number.suffix().is_empty() => number.base10_parse(),
                _ => return Err(unsupported()),
            }
            .map(Self::Number)
            .map_err(|error| error.to_string()),
            Expr::Path(_) => match name(parsed).ok_or_else(unsupported)?.as_str() {
                "inf" => Ok(Self::Number(f64::INFINITY)),
                "nan" => Ok(Self::Number(f64::NAN)),
                "pi" => Ok(Self::Number(std::f64::consts::PI)),
                name => {
                    let operand = OPERANDS.iter().position(|known| *known == name);
                    operand
                        .map(Self::Operand)
                        .ok_or_else(|| format!("`{name}` is not one of the operands, a to h and out"))
                }
            },
            Expr::Unary(unary) if let UnOp::Neg(_) = unary.op => Self::apply("neg", [&*unary.expr]),
            Expr::Unary(unary) if let UnOp::Not(_) = unary.op => Self::apply("!", [&*unary.expr]),
            Expr::Binary(binary) => {
                Self::apply(symbol(&binary.op).ok_or_else(unsupported)?, [&*binary.left, &*binary.right])
            }
            Expr::Call(call) => Self::apply(&name(&call.func).ok_or_else(unsupported)?, &call.args),
            _ => Err(unsupported()),
        }
    }

    fn apply<'a>(name: &str, arguments: impl IntoIterator<Item = &'a Expr>) -> Result<Self, String> {
        let unknown = || {
            format!(
                "there is no function `{name}`{}",
                crate::error::nearest(name, FUNCTIONS.iter().map(|known| known.name))
            )
        };
        let function = FUNCTIONS.iter().find(|known| known.name == name).ok_or_else(unknown)?;
        let arguments = arguments.into_iter().map(Self::convert).collect::<Result<Vec<_>, _>>()?;
        if arguments.len() != function.arity {
            return Err(format!("`{name}` takes {} arguments, and has {}", function.arity, arguments.len()));
        }
        let formula = Self::Apply(function, arguments);
        Ok(tails::rewrite(&formula).unwrap_or(formula))
    }

    /// A built-in function of one argument.
    pub(super) fn call(name: &str, argument: Self) -> Self {
        let function = FUNCTIONS.iter().find(|known| known.name == name).expect("it is built in");
        Self::Apply(function, vec![argument])
    }

    /// The function or operator that it applies last, and the arguments of that.
    pub(super) fn as_call(&self) -> Option<(&'static str, &[Self])> {
        match self {
            Self::Apply(function, arguments) => Some((function.name, arguments)),
            Self::Number(_) | Self::Operand(_) => None,
        }
    }

    pub fn reads(&self, operand: usize) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Operand(index) => *index == operand,
            Self::Apply(_, arguments) => arguments.iter().any(|argument| argument.reads(operand)),
        }
    }

    /// The number of functions that it applies.
    pub fn size(&self) -> usize {
        if let Self::Apply(_, arguments) = self {
            1 + arguments.iter().map(Self::size).sum::<usize>()
        } else {
            0
        }
    }

    /// The runs of scratch that [`evaluate`](Self::evaluate) needs.
    pub fn depth(&self) -> usize {
        let Self::Apply(_, arguments) = self else { return 0 };
        arguments
            .iter()
            .enumerate()
            .map(|(i, argument)| argument.depth() + if i > 0 { 2 } else { 0 })
            .fold(2, usize::max)
    }

    /// Fills `values`, given a way to `load` an operand's.
    pub fn evaluate(
        &self,
        values: &mut [f64],
        scratch: &mut [[f64; RUN]],
        load: &impl Fn(usize, &mut [f64]),
    ) {
        match self {
            Self::Number(number) => values.fill(*number),
            Self::Operand(operand) => load(*operand, values),
            Self::Apply(function, arguments) => {
                arguments[0].evaluate(values, scratch, load);
                let (others, scratch) = scratch.split_at_mut(2);
                for (argument, run) in arguments[1..].iter().zip(&mut *others) {
                    argument.evaluate(&mut run[..values.len()], scratch, load);
                }
                (function.cpu)(values, &others[0], &others[1]);
            }
        }
    }

    pub fn to_cuda(&self, operand: &impl Fn(usize) -> String) -> String {
        match self {
            Self::Number(number) => format!("__longlong_as_double({:#x}ll)", number.to_bits()),
            Self::Operand(index) => operand(*index),
            Self::Apply(function, arguments) => {
                let arguments =
                    arguments.iter().map(|argument| argument.to_cuda(operand)).chain([String::new()]);
                function
                    .cuda
                    .split('#')
                    .zip(arguments)
                    .map(|(text, argument)| text.to_owned() + &argument)
                    .collect()
            }
        }
    }
}

fn symbol(operator: &BinOp) -> Option<&'static str> {
    Some(match operator {
        BinOp::Add(_) => "+",
        BinOp::Sub(_) => "-",
        BinOp::Mul(_) => "*",
        BinOp::Div(_) => "/",
        BinOp::Lt(_) => "<",
        BinOp::Le(_) => "<=",
        BinOp::Gt(_) => ">",
        BinOp::Ge(_) => ">=",
        BinOp::Eq(_) => "==",
        BinOp::Ne(_) => "!=",
        BinOp::And(_) => "&&",
        BinOp::Or(_) => "||",
        _ => return None,
    })
}
