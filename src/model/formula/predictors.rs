//! What a family of several predictors adds to a formula: a formula for each, and any score.

use std::fmt;

use super::{Formula, Variable, template::parse_open};
use crate::{Error, Family, Result, Setting, expression::syntax::Expr, message::message};

impl Formula {
    /// Adds the formula of the next predictor, such as `~ s(age)`. A predictor that is given none is an intercept.
    pub fn with_predictor(mut self, text: &str) -> Result<Self> {
        let number = self.further.len() + 2;
        let refused = |position: usize, problem| Error::Formula {
            position,
            problem: message![format!("in formula {number}, "), problem],
        };
        if text.split_once('~').is_some_and(|(left, _)| !left.trim().is_empty()) {
            return Err(refused(1, "nothing goes before `~`, since only the first has a response".into()));
        }
        let (mut next, _) = parse_open(text).map_err(|error| match error {
            Error::Formula { position, problem } => refused(position, problem),
            other => other,
        })?;
        if let Some(response) = next.in_terms().find(|variable| **variable == self.response) {
            return Err(refused(1, format!("`{response}` is the response, and cannot be a term too").into()));
        }
        if let Some(grouping) = next.groupings().next() {
            return Err(refused(
                1,
                format!("`{grouping}` groups the rows, which only the first formula can").into(),
            ));
        }
        (next.text, next.is_open) = (text.trim().into(), true);
        self.further.push(next);
        Ok(self)
    }

    /// Gives the score of `marginal-slope`, or of a likelihood file that takes one: a column, or an expression such as
    /// `rank_normal(prs)`.
    pub fn with_score(self, expression: &str) -> Result<Self> {
        let variable =
            Expr::parse(expression).and_then(|expr| Variable::new(&expr)).map_err(|error| match error {
                Error::Formula { position, problem } => {
                    Error::Formula { position, problem: message!["in the score, ", problem] }
                }
                other => other,
            })?;
        Ok(Self { score: Some(variable), ..self })
    }

    pub(super) fn write_further(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = self.further.iter().filter(|formula| !formula.text.is_empty());
        written.try_for_each(|formula| write!(f, "\n{}", formula.text))?;
        self.score.iter().try_for_each(|score| write!(f, "\nscore: {score}"))?;
        self.cluster.iter().try_for_each(|cluster| write!(f, "\nclusters: {cluster}"))?;
        self.subset.iter().try_for_each(|subset| write!(f, "\nsubset: {subset}"))?;
        for (variable, knots) in &self.knots {
            write!(
                f,
                "\nknots of {variable}: {}",
                Vec::from_iter(knots.iter().map(f64::to_string)).join(", ")
            )?;
        }
        if self.selects { write!(f, "\nsmooths may shrink to nothing") } else { Ok(()) }
    }

    /// The same with a formula for each of a family's predictors, unless it does not suit that family.
    pub(in crate::model) fn for_family(&self, family: &Family) -> Result<Self> {
        let description = family.description();
        let [given, wanted] = [1 + self.further.len(), description.formulas()];
        if given > wanted {
            let names = description.links[..wanted].join(", ");
            let takes = if wanted == 1 { "one".into() } else { format!("up to {wanted}, for {names}") };
            return Err(Error::input(
                "formula",
                format!("is given {given} times, but {family} takes {takes}"),
            ));
        }
        match (&self.score, description.has_score) {
            (None, true) => {
                return Err(Error::input(family.name(), message!["needs a score: pass ", Setting::Score]));
            }
            (Some(score), false) => {
                return Err(Error::input(
                    score.to_string(),
                    format!("is given as a score, but {} takes none", family.name()),
                ));
            }
            _ => {}
        }
        let mut all = self.clone();
        if given == 1 && description.shares_formula {
            all.further = vec![Self { is_open: true, text: String::new(), ..self.clone() }; wanted - 1];
        }
        while 1 + all.further.len() < wanted {
            all = all.with_predictor("~ 1")?;
        }
        Ok(all)
    }
}
