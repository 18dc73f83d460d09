//! From a parsed expression to the nodes of a tape.

use std::f64::consts::{LN_2, LN_10, PI};

use super::{
    Function::{self, *},
    Id, Tape,
    syntax::{Expr, Kind},
};
use crate::{Result, error::nearest};

const CONSTANTS: [(&str, f64); 7] = [
    ("pi", PI),
    ("inf", f64::INFINITY),
    ("Inf", f64::INFINITY),
    ("nan", f64::NAN),
    ("NaN", f64::NAN),
    ("TRUE", 1.0),
    ("FALSE", 0.0),
];

/// R's names for some functions.
const SYNONYMS: [(&str, Function); 10] = [
    ("^", Pow),
    ("&", And),
    ("|", Or),
    ("ifelse", Select),
    ("pmax", Max),
    ("pmin", Min),
    ("pnorm", Normcdf),
    ("plogis", Sigmoid),
    ("log1pexp", Softplus),
    ("is.finite", IsFinite),
];

/// A function that is made of others, with its name and its number of arguments.
type Composite = (&'static str, usize, fn(&mut Tape, &[Id]) -> Id);

const COMPOSITES: [Composite; 8] = [
    ("log_wright", 2, |tape, x| {
        let orders = tape.constant(0.0);
        tape.apply(Wright, &[orders, x[0], x[1]])
    }),
    ("digamma", 1, |tape, x| tape.polygamma(0.0, x[0])),
    ("trigamma", 1, |tape, x| tape.polygamma(1.0, x[0])),
    ("log2", 1, |tape, x| tape.log_over(x[0], LN_2)),
    ("log10", 1, |tape, x| tape.log_over(x[0], LN_10)),
    ("lfactorial", 1, |tape, x| tape.log_factorial(x[0])),
    ("lbeta", 2, |tape, x| {
        let sum = tape.apply(Add, x);
        let [a, b, both] = [x[0], x[1], sum].map(|x| tape.apply(Lgamma, &[x]));
        let apart = tape.apply(Add, &[a, b]);
        tape.apply(Subtract, &[apart, both])
    }),
    ("lchoose", 2, |tape, x| {
        let rest = tape.apply(Subtract, x);
        let [n, k, rest] = [x[0], x[1], rest].map(|x| tape.log_factorial(x));
        let apart = tape.apply(Add, &[k, rest]);
        tape.apply(Subtract, &[n, apart])
    }),
];

/// Whether a name stands for a number, such as `pi`.
pub fn is_constant(name: &str) -> bool {
    CONSTANTS.iter().any(|constant| constant.0 == name)
}

impl Tape {
    /// Adds an expression. `named` gives the node of a name, or why it has none.
    pub fn lower(&mut self, expr: &Expr, named: &impl Fn(&str) -> Result<Id, String>) -> Result<Id> {
        match &expr.kind {
            Kind::Number(value) => Ok(self.constant(*value)),
            Kind::Name(name) => match CONSTANTS.iter().find(|constant| constant.0 == name) {
                Some(&(_, value)) => Ok(self.constant(value)),
                None => named(name).map_err(|problem| expr.error(problem)),
            },
            Kind::Text(_) => Err(expr.error("a number is needed here, and not text in quotes")),
            Kind::Brackets(inner) | Kind::Unary("+", inner) => self.lower(inner, named),
            Kind::Unary(sign, inner) => {
                let inner = self.lower(inner, named)?;
                Ok(self.apply(if *sign == "!" { Not } else { Negate }, &[inner]))
            }
            Kind::Chain(first, rest) => {
                if let [(operator, _), (_, third), ..] = &rest[..]
                    && operator.contains(['<', '>', '='])
                {
                    return Err(third.error("comparisons cannot be chained: join them with `&&`"));
                }
                rest.iter().try_fold(self.lower(first, named)?, |left, (operator, next)| {
                    let right = self.lower(next, named)?;
                    let refused = |_| next.error(format!("`{operator}` is not an operator of arithmetic"));
                    self.call_named(operator, &[left, right]).map_err(refused)
                })
            }
            Kind::Call(name, arguments) => {
                if let Some((Some(key), value)) = arguments.iter().find(|(key, _)| key.is_some()) {
                    return Err(value.error(format!(
                        "no argument has a name, such as `{key}`; forms such as log(1 - pnorm(x)) are accurate as they are"
                    )));
                }
                let arguments = arguments.iter().map(|(_, argument)| self.lower(argument, named));
                let arguments = arguments.collect::<Result<Vec<_>>>()?;
                self.call_named(name, &arguments).map_err(|problem| expr.error(problem))
            }
        }
    }

    fn call_named(&mut self, name: &str, arguments: &[Id]) -> Result<Id, String> {
        let plain = || Function::NAMED.iter().chain(&SYNONYMS).filter(|known| !known.0.is_empty());
        let takes = |arity: usize| match arguments.len() {
            count if count == arity => Ok(()),
            count => Err(format!(
                "`{name}` takes {arity} argument{}, and has {count}",
                if arity > 1 { "s" } else { "" }
            )),
        };
        if let Some(&(_, function)) = plain().find(|known| known.0 == name) {
            if function.cuda().is_empty() && !self.allows_quantiles {
                return Err(format!("`{name}` is only for a likelihood's `quantile` and `predict`"));
            }
            takes(function.arity()).map(|()| self.apply(function, arguments))
        } else if let Some(&(_, arity, make)) = COMPOSITES.iter().find(|known| known.0 == name) {
            takes(arity).map(|()| make(self, arguments))
        } else if let ("logsumexp", [first, rest @ ..]) = (name, arguments) {
            Ok(self.log_sum_exp(*first, rest))
        } else {
            let known = plain().map(|known| known.0).chain(COMPOSITES.map(|known| known.0));
            Err(format!("there is no function `{name}`{}", nearest(name, known)))
        }
    }

    pub(super) fn polygamma(&mut self, order: f64, x: Id) -> Id {
        let order = self.constant(order);
        self.apply(Polygamma, &[order, x])
    }

    /// The largest term is taken out. The sum does not depend on what is, so that is not differentiated.
    fn log_sum_exp(&mut self, first: Id, rest: &[Id]) -> Id {
        let largest = rest.iter().fold(first, |largest, &x| self.apply(Max, &[largest, x]));
        let shift = self.apply(Fixed, &[largest]);
        let term = |tape: &mut Self, x: Id| {
            let below = tape.apply(Subtract, &[x, shift]);
            tape.apply(Exp, &[below])
        };
        let sum = rest.iter().fold(term(self, first), |sum, &x| {
            let term = term(self, x);
            self.apply(Add, &[sum, term])
        });
        let log = self.apply(Log, &[sum]);
        self.apply(Add, &[shift, log])
    }

    fn log_over(&mut self, x: Id, log_of_base: f64) -> Id {
        let arguments = [self.apply(Log, &[x]), self.constant(log_of_base)];
        self.apply(Divide, &arguments)
    }

    fn log_factorial(&mut self, x: Id) -> Id {
        let next = self.offset(x, 1.0);
        self.apply(Lgamma, &[next])
    }
}
