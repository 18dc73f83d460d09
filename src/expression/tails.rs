//! Rewrites the usual spellings of a tail probability, and of its logarithm, in forms that neither round to 0 nor overflow.

use super::{
    Function::{self, *},
    Id, Node, Tape,
};

impl Tape {
    /// An equal expression that is more accurate or quicker, if there is one. Its arguments have been rewritten already.
    pub(super) fn rewrite(&mut self, function: Function, [x, y, _]: [Id; 3]) -> Option<Id> {
        match (function, self.value(x), self.value(y)) {
            (Subtract, Some(1.0), _) => self.complement(y),
            (Subtract, _, Some(1.0)) => self.inside(Exp, x).map(|x| self.apply(Expm1, &[x])),
            (Log, ..) => self.log(x),
            (Log1p, ..) => self.log_one_plus(x),
            (Negate, ..) => self.inside(Negate, x),
            (Multiply, Some(1.0), _) => Some(y),
            (Multiply | Pow, _, Some(1.0)) => Some(x),
            (Pow, _, Some(0.0)) => Some(self.constant(1.0)),
            (Pow, _, Some(2.0)) => Some(self.apply(Multiply, &[x, x])),
            _ => None,
        }
    }

    /// The argument of a node, if it applies this function.
    fn inside(&self, function: Function, id: Id) -> Option<Id> {
        self.call(id).filter(|call| call.0 == function).map(|(_, [x, ..])| x)
    }

    fn call(&self, id: Id) -> Option<(Function, [Id; 3])> {
        if let Node::Apply(function, arguments) = self.node(id) { Some((function, arguments)) } else { None }
    }

    /// 1 − p. For a symmetric distribution, 1 − F(x) is F(−x).
    fn complement(&mut self, p: Id) -> Option<Id> {
        match self.call(p)? {
            (cdf @ (Normcdf | Sigmoid), [x, ..]) => Some(self.nest([cdf, Negate], x)),
            (Exp, [x, ..]) => Some(self.nest([Negate, Expm1], x)),
            _ => None,
        }
    }

    fn log(&mut self, argument: Id) -> Option<Id> {
        match self.call(argument)? {
            (Add, [x, y, _]) if self.value(x) == Some(1.0) => self.log_one_plus(y),
            (Add, [x, y, _]) if self.value(y) == Some(1.0) => self.log_one_plus(x),
            (Normcdf, [x, ..]) => Some(self.apply(LogNormcdf, &[x])),
            (Sigmoid, [x, ..]) => Some(self.nest([Negate, Softplus, Negate], x)),
            (Exp, [x, ..]) => Some(x),
            (Negate, [x, ..]) => self.inside(Expm1, x).map(|x| self.nest([Log1mexp, Negate], x)),
            (Normpdf, [x, ..]) => {
                let [half, constant] =
                    [-0.5, -0.5 * std::f64::consts::TAU.ln()].map(|value| self.constant(value));
                let square = self.apply(Multiply, &[x, x]);
                let exponent = self.apply(Multiply, &[half, square]);
                Some(self.apply(Add, &[exponent, constant]))
            }
            _ => None,
        }
    }

    fn log_one_plus(&mut self, term: Id) -> Option<Id> {
        match self.call(term)? {
            (Exp, [x, ..]) => Some(self.apply(Softplus, &[x])),
            (Negate, [p, ..]) => self.complement(p).and_then(|complement| self.log(complement)),
            _ => None,
        }
    }

    /// Some functions of one argument, of which the last is applied first.
    pub(super) fn nest<const N: usize>(&mut self, functions: [Function; N], x: Id) -> Id {
        functions.into_iter().rfold(x, |x, function| self.apply(function, &[x]))
    }
}
