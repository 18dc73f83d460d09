//! One of many responses, apart from the table that it was read with.

use super::{Column, Table};
use crate::{Error, Result, ranks::Ranks};

/// A column to be the response of one fit, from [`Table::take_trait`].
#[derive(Debug)]
pub struct Trait {
    pub(super) name: String,
    /// The column alone, or why it could not be read.
    pub(super) table: Result<Table>,
    /// The column of that table that has its own prior weights.
    pub(crate) weights: Option<String>,
}

impl Table {
    /// Takes a column out, with the warnings that are about it.
    pub fn take_trait(&mut self, name: &str) -> Result<Trait> {
        self.column(name)?;
        let table = Self {
            columns: self.columns.shift_remove_entry(name).into_iter().collect(),
            origins: self.origins.clone(),
            profile: self.profile.clone(),
            warnings: self.warnings.extract_if(.., |warning| warning.subjects == [name]).collect(),
            ..Self::default()
        };
        let refusal = self.refusals.swap_remove(name).map(|problem| Error::input(name, problem));
        Ok(Trait { name: name.into(), table: refusal.map_or(Ok(table), Err), weights: None })
    }

    /// A copy of some columns.
    pub(crate) fn only<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let columns =
            names.map(|name| Ok((name.into(), self.column(name)?.clone()))).collect::<Result<_>>()?;
        Ok(Self { columns, profile: self.profile.clone(), ..Self::default() })
    }
}

impl Trait {
    /// The name of its column.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a column that goes with it, such as the time of its event.
    pub fn with(self, other: Self) -> Self {
        let joined = |mut table: Table| {
            let other = other.table?;
            if other.rows() != table.rows() {
                return Err(Error::input(
                    &self.name,
                    format!("has {} rows, but a column that goes with it has {}", table.rows(), other.rows()),
                ));
            }
            table.columns.extend(other.columns);
            table.warnings.extend(other.warnings);
            table.profile.dates.extend(other.profile.dates);
            Ok(table)
        };
        Self { table: self.table.and_then(joined), ..self }
    }

    /// Gives it prior weights, which multiply any others that its cohort has. Rows with a weight of 0 are left out, as a fold is.
    pub fn with_weights(self, weights: Self) -> Self {
        Self { weights: Some(weights.name.clone()), ..self }.with(weights)
    }

    /// Whether it has one value at most in some rows, and so no cases.
    pub(crate) fn is_uniform(&self, rows: &[usize]) -> bool {
        fn is_uniform<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
            values.next().is_none_or(|first| values.all(|value| value == first))
        }
        match self.table.as_ref().map(|table| &table.columns[0]) {
            Ok(Column::Numbers(values)) => {
                is_uniform(rows.iter().filter_map(|&row| values.get(row)).filter(|x| !x.is_nan()))
            }
            Ok(Column::Labels(labels)) => is_uniform(rows.iter().filter_map(|&row| *labels.codes.get(row)?)),
            Err(_) => false,
        }
    }

    /// Refuses several ranks: batches go side by side, and ranks must make their calls one at a time.
    pub(crate) fn refuse(ranks: &Ranks) -> Result<()> {
        let problem = "cannot be shared among several ranks: give each process traits and results of its own";
        if ranks.count() > 1 { Err(Error::input("traits", problem)) } else { Ok(()) }
    }

    /// A table of the trait and the `covariates`, which have this many rows. The trait is missing in those `left_out`.
    pub(crate) fn beside(self, covariates: &Table, rows: usize, left_out: &[usize]) -> Result<Table> {
        let mut table = self.table?;
        let column = &mut table.columns[0];
        if column.len() != rows {
            return Err(Error::input(
                self.name,
                format!("has {} rows, but the covariates have {rows}", column.len()),
            ));
        }
        let had_values = column.has_values();
        column.make_missing(left_out);
        if had_values && !column.has_values() {
            return Err(Error::input(self.name, "is missing in every row whose covariates are complete"));
        }
        table.columns.extend(covariates.columns.clone());
        table.profile.dates.extend_from_slice(&covariates.profile.dates);
        Ok(table)
    }
}
