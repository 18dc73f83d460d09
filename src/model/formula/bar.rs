//! lme4's random effects, such as `(time | id)`, and the choice of how to integrate them out.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    Formula, Variable,
    algebra::Algebra,
    margin::Margin,
    smooth::{Form, Smooth},
};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
    util::limits::MAX_SLOTS,
};

/// How random effects are integrated out of a likelihood that is not Gaussian. It is written `laplace` or `quadrature`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Integration {
    /// Laplace's approximation about the joint mode, as in mgcv.
    Laplace,
    /// Adaptive Gauss-Hermite quadrature for the factor with the most levels, and Laplace's approximation for the rest.
    Quadrature,
}

/// The left side of a bar, whose effects are correlated.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bar {
    pub label: String,
    pub intercept: bool,
    pub terms: Vec<Vec<Variable>>,
}

/// The effects, the operator and the groups, if an expression has one bar outside any brackets.
pub(super) fn parts(expr: &Expr) -> Option<(&Expr, &str, &Expr)> {
    let Kind::Chain(effects, rest) = &expr.kind else { return None };
    let [(operator @ ("|" | "||"), groups)] = &rest[..] else { return None };
    Some((effects, operator, groups))
}

/// The variables of each of some terms, and whether they leave the intercept in.
fn products(expr: &Expr, formula: &mut Formula) -> Result<(Vec<Vec<Variable>>, bool)> {
    let mut algebra = Algebra::new();
    let terms = algebra.terms(expr)?;
    if let Some(inner) = algebra.atoms.values().find(|atom| parts(atom).is_some()) {
        return Err(inner.error("one bar cannot be inside another"));
    }
    let variables =
        terms.iter().map(|term| term.iter().map(|&atom| Variable::new(algebra.atoms[atom])).collect());
    let variables = variables.collect::<Result<_>>()?;
    formula.ambiguities.append(&mut algebra.ambiguities);
    Ok((variables, algebra.intercept))
}

fn label(variables: &[Variable]) -> String {
    Vec::from_iter(variables.iter().map(Variable::to_string)).join(":")
}

impl Formula {
    /// Chooses how its random effects are integrated out. By default a factor that has a bar or many levels gets quadrature, if
    /// the model allows that.
    pub fn with_integration(self, integration: Integration) -> Self {
        Self { integration: Some(integration), ..self }
    }

    /// If an atom is a bar, gives a random effect for each of its groupings and, with `||`, for each of its terms.
    pub(super) fn bars(&mut self, atom: &Expr) -> Result<Option<Vec<Smooth>>> {
        let Some((effects, operator, groups)) = parts(atom) else { return Ok(None) };
        let (terms, intercept) = products(effects, self)?;
        // A group is a factor whatever its type, so its operators are never arithmetic.
        let known = self.ambiguities.len();
        let (mut groupings, _) = products(groups, self)?;
        self.ambiguities.truncate(known);
        if matches!(&groups.without_brackets().kind, Kind::Chain(_, rest) if rest[0].0 == "/") {
            groupings.iter_mut().for_each(|grouping| grouping.reverse());
        }
        if groupings.is_empty() || (terms.is_empty() && !intercept) {
            return Err(atom.error(format!("`{atom}` needs an effect before its bar, and a group after it")));
        } else if groupings.len() * terms.len().max(1) > MAX_SLOTS {
            return Err(atom.error(format!("it has over {MAX_SLOTS} random effects in each row")));
        }
        let lefts = match operator {
            "|" => vec![(effects.to_string(), intercept, terms)],
            _ => {
                let slopes =
                    terms.into_iter().map(|term| (format!("0 + {}", label(&term)), false, vec![term]));
                intercept.then(|| ("1".into(), true, Vec::new())).into_iter().chain(slopes).collect()
            }
        };
        let each = groupings.iter().flat_map(|variables| {
            lefts.iter().cloned().map(|(text, intercept, terms)| Smooth {
                form: Form::S,
                margins: vec![Margin::of_groups(variables.clone())],
                by: None,
                id: None,
                sp: vec![None],
                bar: Some(Bar { label: format!("({text} | {})", label(variables)), intercept, terms }),
            })
        });
        Ok(Some(each.collect()))
    }
}

impl fmt::Display for Integration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Laplace => "laplace",
            Self::Quadrature => "quadrature",
        })
    }
}

impl FromStr for Integration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Laplace, Self::Quadrature]
            .into_iter()
            .find(|method| method.to_string().eq_ignore_ascii_case(text));
        known.ok_or_else(|| Error::input(text, "is not a way to integrate: use laplace or quadrature"))
    }
}
