//! Every function that a node can apply, on the CPU and in CUDA. `functions.cuh` has the twins of the helpers here.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, TAU};

use crate::stats::{log_normal_cdf, log_wright, polygamma, quantiles};

/// A row is a variant, its name for users (or none), its CUDA form (or none), and its CPU form.
macro_rules! functions {
    ($($variant:ident $name:literal $cuda:literal |$($argument:ident),+| $value:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($variant),*
        }

        impl Function {
            pub(super) const NAMED: &[(&str, Self)] = &[$(($name, Self::$variant)),*];

            pub(super) fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($argument)),+].len()),*
                }
            }

            /// An expression with `#0`, `#1` and `#2` for its arguments.
            pub(super) fn cuda(self) -> &'static str {
                match self {
                    $(Self::$variant => $cuda),*
                }
            }

            pub(super) fn evaluate(self, [first, second, third]: [&[f64]; 3], values: &mut [f64]) {
                let rows = values.iter_mut().zip(first).zip(second).zip(third);
                match self {
                    $(Self::$variant => for (((value, &first), &second), &third) in rows {
                        let [$($argument),+, ..] = [first, second, third];
                        *value = f64::from($value);
                    }),*
                }
            }
        }
    };
}

functions! {
    Add "+" "#0 + #1" |x, y| x + y;
    Subtract "-" "#0 - #1" |x, y| x - y;
    Multiply "*" "#0 * #1" |x, y| x * y;
    Divide "/" "#0 / #1" |x, y| x / y;
    Less "<" "#0 < #1" |x, y| x < y;
    AtMost "<=" "#0 <= #1" |x, y| x <= y;
    Greater ">" "#0 > #1" |x, y| x > y;
    AtLeast ">=" "#0 >= #1" |x, y| x >= y;
    Equal "==" "#0 == #1" |x, y| x == y;
    Unequal "!=" "#0 != #1" |x, y| x != y;
    And "&&" "#0 && #1" |x, y| x != 0.0 && y != 0.0;
    Or "||" "#0 || #1" |x, y| x != 0.0 || y != 0.0;
    Not "!" "!#0" |x| x == 0.0;
    Negate "neg" "-#0" |x| -x;
    Abs "abs" "fabs(#0)" |x| x.abs();
    Sign "sign" "#0 == 0 || isnan(#0) ? #0 : copysign(1.0, #0)" |x| if x == 0.0 { x } else { x.signum() };
    Floor "floor" "floor(#0)" |x| x.floor();
    Ceiling "ceiling" "ceil(#0)" |x| x.ceil();
    Sqrt "sqrt" "sqrt(#0)" |x| x.sqrt();
    Exp "exp" "exp(#0)" |x| x.exp();
    Expm1 "expm1" "expm1(#0)" |x| x.exp_m1();
    Log "log" "log(#0)" |x| x.ln();
    Log1p "log1p" "log1p(#0)" |x| x.ln_1p();
    Log1mexp "log1mexp" "log1mexp(#0)" |x| if x < LN_2 { (-(-x).exp_m1()).ln() } else { (-(-x).exp()).ln_1p() };
    Sin "sin" "sin(#0)" |x| x.sin();
    Cos "cos" "cos(#0)" |x| x.cos();
    Tan "tan" "tan(#0)" |x| x.tan();
    Atan "atan" "atan(#0)" |x| x.atan();
    Sinh "sinh" "sinh(#0)" |x| x.sinh();
    Cosh "cosh" "cosh(#0)" |x| x.cosh();
    Tanh "tanh" "tanh(#0)" |x| x.tanh();
    Lgamma "lgamma" "lgamma(#0)" |x| libm::lgamma(x);
    Normcdf "normcdf" "normcdf(#0)" |x| 0.5 * libm::erfc(-x * FRAC_1_SQRT_2);
    Normpdf "dnorm" "exp(-0.5 * (#0 * #0 + LOG_TAU))" |x| (-0.5 * x * x).exp() / TAU.sqrt();
    LogNormcdf "log_normcdf" "log_normal_cdf(#0).value" |x| log_normal_cdf(x).value;
    Sigmoid "sigmoid" "1 / (1 + exp(-#0))" |x| 1.0 / (1.0 + (-x).exp());
    Softplus "softplus" "fmax(#0, 0.0) + log1p(exp(-fabs(#0)))" |x| x.max(0.0) + (-x.abs()).exp().ln_1p();
    IsFinite "isfinite" "isfinite(#0)" |x| x.is_finite();
    Pow "pow" "pow(#0, #1)" |x, y| x.powf(y);
    Max "max" "larger(#0, #1)" |x, y| larger(x, y);
    Min "min" "smaller(#0, #1)" |x, y| smaller(x, y);
    Select "select" "#0 ? #1 : #2" |test, x, y| if test != 0.0 { x } else { y };

    Qnorm "qnorm" "" |p| quantiles::normal(p);
    Qt "qt" "" |p, df| quantiles::student(p, df);
    Qgamma "qgamma" "" |p, shape| quantiles::gamma(p, shape);
    Qbeta "qbeta" "" |p, a, b| quantiles::beta(p, a, b);

    Fixed "" "#0" |x| x;
    Wright "" "log_wright(#0, #1, #2)" |orders, x, shape| log_wright(orders as usize, x, shape);
    Polygamma "" "polygamma(#0, #1)" |order, x| polygamma(order as i32, x);
    InverseExpm1 "" "1 / expm1(#0)" |x| x.exp_m1().recip();
    LogNormcdf1 "" "log_normal_cdf(#0).first" |x| log_normal_cdf(x).first;
    LogNormcdf2 "" "log_normal_cdf(#0).second" |x| log_normal_cdf(x).second;
    LogNormcdf3 "" "log_normal_cdf(#0).third" |x| log_normal_cdf(x).third;
    Chain "" "#0 == 0 ? 0 : #0 * #1" |x, y| if x == 0.0 { 0.0 } else { x * y };
}

/// Unlike `f64::max` and `f64::min`, this and `smaller` pass NaN on.
pub fn larger(x: f64, y: f64) -> f64 {
    if x > y || x.is_nan() { x } else { y }
}

pub fn smaller(x: f64, y: f64) -> f64 {
    if x < y || x.is_nan() { x } else { y }
}
