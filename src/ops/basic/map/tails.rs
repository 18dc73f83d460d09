//! Rewrites the usual spellings of a tail probability, and of its logarithm, in forms that neither round to 0 nor overflow.

use super::formula::Formula::{self, Number};

/// An equal formula that is accurate in both tails, if this one is not. Its arguments have been rewritten already.
pub fn rewrite(formula: &Formula) -> Option<Formula> {
    match formula.as_call()? {
        ("-", [Number(1.0), probability]) => complement(probability),
        ("log", [argument]) => match argument.as_call()? {
            ("+", [Number(1.0), term] | [term, Number(1.0)]) => log_one_plus(term),
            _ => log(argument),
        },
        ("log1p", [term]) => log_one_plus(term),
        _ => None,
    }
}

/// 1 − F(x) is F(−x), for a symmetric distribution.
fn complement(probability: &Formula) -> Option<Formula> {
    let (cdf @ ("normcdf" | "sigmoid"), [x]) = probability.as_call()? else { return None };
    Some(Formula::call(cdf, negated(x.clone())))
}

fn log(argument: &Formula) -> Option<Formula> {
    match argument.as_call()? {
        ("normcdf", [x]) => Some(Formula::call("log_normcdf", x.clone())),
        ("sigmoid", [x]) => Some(negated(Formula::call("softplus", negated(x.clone())))),
        ("exp", [x]) => Some(x.clone()),
        _ => None,
    }
}

fn log_one_plus(term: &Formula) -> Option<Formula> {
    match term.as_call()? {
        ("exp", [x]) => Some(Formula::call("softplus", x.clone())),
        ("neg", [probability]) => log(&complement(probability)?),
        _ => None,
    }
}

fn negated(formula: Formula) -> Formula {
    Formula::call("neg", formula)
}
