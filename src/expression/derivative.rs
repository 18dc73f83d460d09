//! Symbolic differentiation, forwards, so that a choice between branches is also a choice between their derivatives.

use super::{
    Function::{self, *},
    Id, Node, Tape,
};
use crate::stats::WRIGHT_IN_X;

/// A derivative, or `None` if that is 0 everywhere.
type Slope = Option<Id>;

impl Tape {
    /// The derivative of a node in an input. No node may be differentiated more than three times.
    pub fn derivative(&mut self, root: Id, input: usize) -> Id {
        for id in self.needed(&[root], |id| self.derivatives.contains_key(&(id, input))) {
            let slope = match self.node(id) {
                Node::Constant(_) => None,
                Node::Input(other) => (other == input).then(|| self.constant(1.0)),
                Node::Apply(function, arguments) => {
                    match arguments.map(|id| self.derivatives[&(id, input)]) {
                        [None, None, None] => None,
                        slopes => self.differentiate(id, function, arguments, slopes),
                    }
                }
            };
            self.derivatives.insert((id, input), slope);
        }
        self.or_zero(self.derivatives[&(root, input)])
    }

    /// The slope of `value`, which is a function of some arguments with these slopes.
    fn differentiate(
        &mut self,
        value: Id,
        function: Function,
        [x, y, z]: [Id; 3],
        [dx, dy, dz]: [Slope; 3],
    ) -> Slope {
        let outer = match function {
            Less | AtMost | Greater | AtLeast | Equal | Unequal | And | Or | Not | Sign | Floor | Ceiling
            | IsFinite | Fixed => {
                return None;
            }
            Add => return self.sum(dx, dy),
            Subtract => return self.difference(dx, dy),
            Negate => return self.difference(None, dx),
            Multiply => {
                let terms = [self.chain(dx, y), self.chain(dy, x)];
                return self.sum(terms[0], terms[1]);
            }
            Chain => {
                let terms = [self.chain(dx, y), dy.map(|dy| self.apply(Chain, &[x, dy]))];
                return self.sum(terms[0], terms[1]);
            }
            Divide => {
                let through_y = self.chain(dy, value);
                let numerator = self.difference(dx, through_y);
                let inverse = self.inverse(y);
                return self.chain(numerator, inverse);
            }
            Pow => {
                let lower = self.offset(y, -1.0);
                let power = self.apply(Pow, &[x, lower]);
                // At a base of 0, a power of 0 and a logarithm that is infinite both have a factor of 0.
                let in_x = self.apply(if self.value(y).is_some() { Multiply } else { Chain }, &[y, power]);
                let log = self.apply(Log, &[x]);
                let in_y = self.apply(Chain, &[value, log]);
                let terms = [self.chain(dx, in_x), self.chain(dy, in_y)];
                return self.sum(terms[0], terms[1]);
            }
            Max | Min => {
                let test = self.apply(if function == Max { Greater } else { Less }, &[x, y]);
                return self.choose(test, dx, dy);
            }
            Select => return self.choose(x, dy, dz),
            Qnorm | Qt | Qgamma | Qbeta => unreachable!("no quantile is differentiated"),
            Wright => {
                let terms = [(dy, WRIGHT_IN_X as f64), (dz, 1.0)].map(|(slope, step)| {
                    let next = self.offset(x, step);
                    let outer = self.apply(Wright, &[next, y, z]);
                    self.chain(slope, outer)
                });
                return self.sum(terms[0], terms[1]);
            }
            Polygamma => {
                let next = self.offset(x, 1.0);
                let outer = self.apply(Polygamma, &[next, y]);
                return self.chain(dy, outer);
            }

            Abs => self.apply(Sign, &[x]),
            Sqrt => {
                let twice = self.apply(Add, &[value, value]);
                self.inverse(twice)
            }
            Exp => value,
            Expm1 => self.apply(Exp, &[x]),
            Log => self.inverse(x),
            Log1p => {
                let sum = self.offset(x, 1.0);
                self.inverse(sum)
            }
            Log1mexp => self.apply(InverseExpm1, &[x]),
            InverseExpm1 => {
                let factors = [self.apply(Negate, &[value]), self.offset(value, 1.0)];
                self.apply(Multiply, &factors)
            }
            Sin => self.apply(Cos, &[x]),
            Cos => self.nest([Negate, Sin], x),
            Tan => self.one_plus_square(value),
            Atan => {
                let sum = self.one_plus_square(x);
                self.inverse(sum)
            }
            Sinh => self.apply(Cosh, &[x]),
            Cosh => self.apply(Sinh, &[x]),
            // 1 − tanh² and σ − σ² would round to 0 in the tails.
            Tanh => {
                let twice = self.apply(Add, &[x, x]);
                let factors = [self.constant(4.0), self.logistic_density(twice)];
                self.apply(Multiply, &factors)
            }
            Sigmoid => self.logistic_density(x),
            Softplus => self.apply(Sigmoid, &[x]),
            Lgamma => self.polygamma(0.0, x),
            Normcdf => self.apply(Normpdf, &[x]),
            Normpdf => {
                let minus = self.apply(Negate, &[x]);
                self.apply(Multiply, &[minus, value])
            }
            LogNormcdf => self.apply(LogNormcdf1, &[x]),
            LogNormcdf1 => self.apply(LogNormcdf2, &[x]),
            LogNormcdf2 => self.apply(LogNormcdf3, &[x]),
            LogNormcdf3 => unreachable!("nothing needs a fourth derivative"),
        };
        self.chain(dx, outer)
    }

    /// A slope times a factor. Where a branch has made the slope 0, the factor may be infinite, and is then ignored.
    fn chain(&mut self, slope: Slope, factor: Id) -> Slope {
        slope.map(|slope| {
            self.apply(if self.has_branch[slope.0 as usize] { Chain } else { Multiply }, &[slope, factor])
        })
    }

    fn choose(&mut self, test: Id, yes: Slope, no: Slope) -> Slope {
        yes.or(no)?;
        let arguments = [test, self.or_zero(yes), self.or_zero(no)];
        Some(self.apply(Select, &arguments))
    }

    fn sum(&mut self, a: Slope, b: Slope) -> Slope {
        a.zip(b).map(|(a, b)| self.apply(Add, &[a, b])).or(a).or(b)
    }

    fn difference(&mut self, a: Slope, b: Slope) -> Slope {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.apply(Subtract, &[a, b])),
            (None, Some(b)) => Some(self.apply(Negate, &[b])),
            (a, None) => a,
        }
    }

    fn or_zero(&mut self, slope: Slope) -> Id {
        slope.unwrap_or_else(|| self.constant(0.0))
    }

    pub(super) fn offset(&mut self, x: Id, by: f64) -> Id {
        let by = self.constant(by);
        self.apply(Add, &[x, by])
    }

    fn inverse(&mut self, x: Id) -> Id {
        let one = self.constant(1.0);
        self.apply(Divide, &[one, x])
    }

    fn one_plus_square(&mut self, x: Id) -> Id {
        let square = self.apply(Multiply, &[x, x]);
        self.offset(square, 1.0)
    }

    fn logistic_density(&mut self, x: Id) -> Id {
        let factors = [self.apply(Sigmoid, &[x]), self.nest([Sigmoid, Negate], x)];
        self.apply(Multiply, &factors)
    }
}
