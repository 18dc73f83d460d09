//! The rows that a formula can use: those of any subset, in which all of its variables have values.

use indexmap::IndexSet;

use super::{Formula, Variable};
use crate::{
    Concern, Error, Result, Warning, expression::syntax::Expr, message::message, table::Table, util::parallel,
};

pub(crate) struct Usable {
    pub flags: Vec<bool>,
    /// The rows outside the subset, of those that every joined file has.
    pub excluded: usize,
    pub warnings: Vec<Warning>,
}

impl Formula {
    /// Keeps only the rows where a condition holds, such as `sex == "female" & age >= 50`. One where it is missing is left out.
    pub fn with_subset(self, condition: &str) -> Result<Self> {
        let variable = Expr::parse(condition).and_then(|expr| {
            super::hints::check_expressions(&expr)?;
            Variable::new(&expr)
        });
        let variable = variable.map_err(|error| match error {
            Error::Formula { position, problem } => {
                let hint = if problem.ends_with("found `=`") { "; a test of equality is `==`" } else { "" };
                Error::Formula { position, problem: message!["in the subset, ", problem, hint] }
            }
            other => other,
        })?;
        Ok(Self { subset: Some(variable), ..self })
    }

    /// A variable that can be missing for reasons of its own learns here, from the rows that have the columns. Every rank must
    /// call it.
    pub(in crate::model) fn usable(&mut self, table: &Table) -> Result<Usable> {
        table.check_columns(self.columns())?;
        let mut flags = self.in_subset(table)?;
        let outside = parallel::positions(&flags, |is_in| !is_in);
        let excluded = outside.into_iter().filter(|&row| table.origins.is_joined(row)).count();
        for name in IndexSet::<_>::from_iter(self.variables().flat_map(Variable::required)) {
            table.column(name)?.clear_missing(&mut flags);
        }
        let mut warnings = IndexSet::new();
        let mut complete = None;
        for variable in self.variables_mut().filter(|variable| variable.has_own_gaps()) {
            let rows =
                complete.get_or_insert_with(|| parallel::positions(&flags, |&is_complete| is_complete));
            variable.learn(table, rows)?;
            let before = flags.clone();
            variable.clear_missing(table, &mut flags)?;
            let columns =
                variable.columns().into_iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
            let is_own = |&row: &usize| {
                before[row] && !flags[row] && columns.iter().all(|column| !column.is_missing(row))
            };
            let lost = Vec::from_iter((0..flags.len()).filter(is_own));
            let place = lost.first().map(|&row| table.place(variable.columns()[0], row));
            if let Some(place) = table.ranks().first("a variable's gaps", place)? {
                let count = table.ranks().sum("a variable's gaps", lost.len())?;
                let text =
                    format!("`{variable}` has no value in {count} rows, such as {place}, which are left out");
                warnings.insert(Warning::new(Concern::MissingValues, [&*variable], text));
            }
        }
        Ok(Usable { flags, excluded, warnings: warnings.into_iter().collect() })
    }

    pub(in crate::model) fn in_subset(&mut self, table: &Table) -> Result<Vec<bool>> {
        let Some(subset) = &mut self.subset else { return Ok(vec![true; table.rows()]) };
        subset.learn(table, &Vec::from_iter(0..table.rows()))?;
        let values = subset.numbers(table)?;
        let other = values.iter().position(|&value| value != 0.0 && value != 1.0 && !value.is_nan());
        let other = other.map(|row| (values[row], table.place(subset.columns()[0], row)));
        if let Some((value, place)) = table.ranks().first("the subset", other)? {
            return Err(Error::input(
                subset.to_string(),
                format!("is {value} in {place}, but a subset is TRUE or FALSE"),
            ));
        } else if !table.ranks().any("the subset", values.contains(&1.0))? {
            let causes =
                String::from_iter(subset.absent_labels(table).iter().map(|warning| format!("; {warning}")));
            return Err(Error::input(
                subset.to_string(),
                format!("holds in no row, so the subset is empty{causes}"),
            ));
        }
        Ok(values.iter().map(|&value| value == 1.0).collect())
    }
}
