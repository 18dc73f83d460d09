//! A formula whose response is left open, for each of many traits to fill.

use std::{fmt, str::FromStr};

use indexmap::IndexSet;

use super::{Formula, Times, Variable};
use crate::{Error, Result, expression::syntax::Expr, table::Companions};

/// What stands for the trait among several columns.
const TRAIT: &str = "trait";

/// What fills an empty left side. No covariate is likely to have its name.
const UNNAMED: &str = "`each trait`";

/// A formula for many traits, such as `~ sex + s(age)`, made by [`str::parse`].
///
/// Its left side may be empty or `.`, or name one column, which stands for each trait, as in `log(y)`. If it
/// names several, `trait` does, as in `cbind(trait, visits - trait)`. In `Surv()` the event does, and each trait has its own
/// time if that has a `*`, as in ``Surv(`time_*`, `died_*`)`` or ``Surv(`*_time`, trait)``.
#[derive(Clone, Debug)]
pub struct Template {
    /// The terms and the offsets.
    pub(in crate::model) right: Formula,
    beside: Vec<Variable>,
    placeholder: String,
    /// The formula as R would print it.
    tidy: String,
}

impl Template {
    /// The columns that it uses, besides the traits.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.right.columns().chain(self.beside_each_trait()).collect::<IndexSet<_>>().into_iter()
    }

    /// As [`Formula::with_reference`].
    pub fn with_reference(self, column: &str, level: &str) -> Self {
        Self { right: self.right.with_reference(column, level), ..self }
    }

    /// Applies any of the methods of [`Formula`] that complete one, such as [`with_subset`](Formula::with_subset).
    pub fn with(self, change: impl FnOnce(Formula) -> Result<Formula>) -> Result<Self> {
        let right = change(self.right)?;
        if right.columns().any(|name| name == self.placeholder) {
            let problem = format!("`{}` stands for each trait, and cannot be a term too", self.placeholder);
            return Err(Error::Formula { position: 1, problem: problem.into() });
        }
        Ok(Self { right, ..self })
    }

    /// The columns of the left side other than the trait's, and those of the offsets and the score.
    pub(in crate::model) fn beside_each_trait(&self) -> impl Iterator<Item = &str> {
        let offsets = self.right.each().flat_map(|formula| &formula.offsets);
        let variables =
            [&self.right.response].into_iter().chain(&self.beside).chain(offsets).chain(&self.right.score);
        let shared_times = self.time_columns().filter(|name| !name.contains('*'));
        let columns = variables.chain(self.right.groupings()).flat_map(Variable::columns).chain(shared_times);
        columns.filter(|name| *name != self.placeholder)
    }

    /// Whether a trait's column is the whole of its response.
    pub(in crate::model) fn is_bare(&self) -> bool {
        self.right.response.is_bare()
            && self.beside.is_empty()
            && self.right.times.is_none()
            && self.beside_each_trait().next().is_none()
    }

    fn time_columns(&self) -> impl Iterator<Item = &str> {
        self.right.times.iter().flat_map(Times::variables).flat_map(Variable::columns)
    }

    pub(in crate::model) fn companions(&self) -> Companions {
        let others = IndexSet::<_>::from_iter(
            self.time_columns().filter(|name| name.contains('*') && *name != self.placeholder),
        );
        Companions {
            of_trait: self.placeholder.clone(),
            others: others.into_iter().map(String::from).collect(),
        }
    }

    /// One trait's left side, the offsets and the score, with no terms but with the text of its whole formula.
    pub(in crate::model) fn of(&self, name: &str) -> Formula {
        let right = &self.right;
        let response = right.response.renamed(&self.placeholder, name);
        let beside =
            Vec::from_iter(self.beside.iter().map(|variable| variable.renamed(&self.placeholder, name)));
        let companions = self.companions();
        let own = |time: &Variable| {
            let names = companions.others.iter().zip(companions.of(name));
            names.fold(time.renamed(&self.placeholder, name), |time, (pattern, name)| {
                time.renamed(pattern, &name)
            })
        };
        let times = right.times.as_ref().map(|times| times.map(own));
        let left = times.iter().flat_map(Times::variables).chain([&response]).chain(&beside);
        let left = match (Vec::from_iter(left.cloned().map(String::from)).join(", "), &times) {
            (left, Some(_)) => format!("Surv({left})"),
            (left, None) if beside.is_empty() => left,
            (left, None) => format!("cbind({left})"),
        };
        let offsets_of = |formula: &Formula| Formula {
            offsets: formula.offsets.clone(),
            ..Formula::without_terms(formula.text.clone(), response.clone(), Vec::new())
        };
        Formula {
            text: format!("{left} ~ {}", right.text),
            beside,
            times,
            is_penalised: right.is_penalised,
            strata: right.strata.clone(),
            cluster: right.cluster.clone(),
            score: right.score.clone(),
            further: right.further.iter().map(offsets_of).collect(),
            ..offsets_of(right)
        }
    }
}

/// A formula whose left side may be empty or `.`, with its text once that is filled.
pub(super) fn parse_open(text: &str) -> Result<(Formula, String)> {
    let blank = text.split_once('~').filter(|(left, _)| ["", "."].contains(&left.trim()));
    let (filled, [added, removed]) = match blank {
        Some((left, right)) => (format!("{UNNAMED}~{right}"), [UNNAMED.len(), left.chars().count()]),
        None => (text.into(), [0, 0]),
    };
    let moved = |position: usize| (position + removed).saturating_sub(added).max(1);
    let formula = Formula::parse(&filled).map_err(|problems| problems.joined(moved))?;
    if formula.dot.is_some() {
        let problem = "`.` is only for the first formula of a single fit: name each column";
        return Err(Error::Formula { position: 1, problem: problem.into() });
    }
    Ok((formula, filled))
}

/// Two that differ only in spacing, in quotes or in the name of the placeholder are printed alike.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tidy)?;
        self.right.write_further(f)
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut right, filled) = parse_open(text)?;
        let beside = std::mem::take(&mut right.beside);
        let refused = |problem: String| Error::Formula { position: 1, problem: problem.into() };
        let left: IndexSet<_> =
            [&right.response].into_iter().chain(&beside).flat_map(Variable::columns).collect();
        let placeholder: String = match left.first() {
            Some(&only) if left.len() == 1 => only.into(),
            _ if left.contains(TRAIT) => TRAIT.into(),
            _ => {
                let problem = format!("write `{TRAIT}` for the column that stands for each trait");
                return Err(refused(format!("the left side names several columns: {problem}")));
            }
        };
        right.is_open = true;
        let mut expr = Expr::parse(&filled)?;
        right.text = expr.parts()[1].to_string();
        expr.rename(&placeholder, TRAIT);
        Self { right, beside, placeholder, tidy: expr.to_string() }.with(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trait_takes_the_place_of_the_placeholder() {
        for (text, columns, want) in [
            ("~ x+offset(t)", "x t", "`a b` ~ x + offset(t)"),
            (" . ~ trait", "trait", "`a b` ~ trait"),
            ("log(y+1) ~ s(x,k=5)", "x", "log(`a b` + 1) ~ s(x, k = 5)"),
            ("cbind(trait, n - trait) ~ x", "x n", "cbind(`a b`, n - `a b`) ~ x"),
        ] {
            let template: Template = text.parse().unwrap();
            assert_eq!(Vec::from_iter(template.columns()).join(" "), columns);
            assert_eq!(template.of("a b").to_string(), want);
        }
        let tidy = |text: &str| text.parse::<Template>().unwrap().to_string();
        assert_eq!(tidy("~s(x,bs='cr')"), tidy("y ~ s(x, bs=\"cr\")"));
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (text, cause) in [
            (" . ~ x +", "character 9: expected a term"),
            ("cbind(s, n - s) ~ x", "write `trait`"),
            ("log(y) ~ x + offset(y)", "cannot be a term too"),
            ("x + z", "expected one `~`"),
        ] {
            let message = text.parse::<Template>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
