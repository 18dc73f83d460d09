//! `Surv()`, `strata()` and `cluster()`.

use super::{Formula, Variable};
use crate::{
    Result,
    expression::syntax::{Expr, Kind},
};

/// The times of a `Surv()`. Its event is the formula's response.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Times {
    pub entry: Option<Variable>,
    pub exit: Variable,
}

impl Times {
    /// The times and the event, from the arguments of a `Surv()`.
    pub(super) fn new(call: &Expr, arguments: &[(Option<String>, Expr)]) -> Result<(Self, Variable)> {
        const NAMES: [&str; 3] = ["time", "time2", "event"];
        let mut places = [None; 3];
        for (name, value) in arguments.iter().filter_map(|(name, value)| Some((name.as_deref()?, value))) {
            let place =
                NAMES.iter().position(|known| *known == name).filter(|&place| places[place].is_none());
            places[place.ok_or_else(|| value.error(format!("`Surv()` has no place for `{name}`")))?] =
                Some(value);
        }
        let mut unnamed = arguments.iter().filter(|(name, _)| name.is_none()).map(|(_, value)| value);
        places.iter_mut().for_each(|place| *place = place.or_else(|| unnamed.next()));
        let given = Vec::from_iter(places.into_iter().flatten().chain(unnamed));
        let (entry, exit, event) = match given[..] {
            [exit, event] => (None, exit, event),
            [entry, exit, event] => (Some(entry), exit, event),
            _ => return Err(call.error("write Surv(time, event), or Surv(entry, exit, event)")),
        };
        Ok((
            Self { entry: entry.map(Variable::new).transpose()?, exit: Variable::new(exit)? },
            Variable::new(event)?,
        ))
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.entry.iter().chain([&self.exit])
    }

    pub(super) fn map(&self, change: impl Fn(&Variable) -> Variable) -> Self {
        Self { entry: self.entry.as_ref().map(&change), exit: change(&self.exit) }
    }
}

impl Formula {
    /// Makes the standard errors robust to any dependence among the rows that share a value of this column.
    /// The term `cluster(id)` does the same.
    pub fn with_cluster(self, column: &str) -> Result<Self> {
        let variable = Variable::new(&Expr { position: 1, kind: Kind::Name(column.into()) })?;
        Ok(Self { cluster: Some(variable), ..self })
    }

    /// Takes an atom if it is a `strata()` or a `cluster()`, which cannot be in a term of several.
    pub(super) fn add_grouping(&mut self, atom: &Expr, is_alone: bool) -> Result<bool> {
        let Kind::Call(name, arguments) = &atom.kind else { return Ok(false) };
        match (&**name, &arguments[..]) {
            ("strata" | "cluster", _) if !is_alone => {
                return Err(
                    atom.error(format!("`{atom}` cannot be part of an interaction: use its column there"))
                );
            }
            ("strata", [_, ..]) if arguments.iter().all(|(name, _)| name.is_none()) => {
                for (_, argument) in arguments {
                    self.strata.push(Variable::new(argument)?);
                }
            }
            ("cluster", [(None, only)]) if self.cluster.is_none() => {
                self.cluster = Some(Variable::new(only)?)
            }
            ("strata", _) => return Err(atom.error("`strata()` takes only columns")),
            ("cluster", _) => return Err(atom.error("a formula can have one `cluster()`, of one column")),
            _ => return Ok(false),
        }
        Ok(true)
    }
}
