//! Reads a data frame of another language as a file would be read: only the columns that are needed, with the same codes and checks.

use glob::Pattern;
use indexmap::IndexSet;

use super::{Options, Purpose, file::Role};
use crate::{
    Error, Result,
    error::nearest,
    table::{Column, Labels, Table, Trait},
};

fn matches(pattern: &str, name: &str) -> bool {
    pattern == name || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

impl Options {
    /// Which of a frame's `headings` to give to [`Table::with_options`], for a model that has these `columns`.
    pub fn choose<'a>(
        &self,
        headings: &[String],
        columns: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<String>> {
        if !self.join.is_empty() {
            return Err(Error::input("join", "is for files: merge a data frame before it is fitted"));
        }
        let columns = IndexSet::<_>::from_iter(columns);
        let frame = headings.iter().try_fold(Table::new(), |table, name| table.with_numbers(name, []))?;
        let removed = self.all_but.iter().flatten().map(String::as_str);
        frame.check_columns(columns.iter().copied().chain(removed))?;
        let coded = self.missing.iter().chain(&self.kept).filter_map(|codes| codes.column.as_ref());
        let named = coded.chain(self.cases.iter().map(|case| &case.column)).chain(&self.text);
        frame.check_columns(
            named.map(String::as_str).filter(|own| !headings.iter().any(|name| matches(own, name))),
        )?;

        let is_other = |name: &String| {
            self.all_but.as_ref().is_some_and(|removed| !removed.contains(name) && !self.id.contains(name))
        };
        let chosen = Vec::from_iter(
            headings.iter().filter(|name| columns.contains(name.as_str()) || is_other(name)).cloned(),
        );
        let mut seen = IndexSet::new();
        match chosen.iter().find(|name| !seen.insert(*name)) {
            Some(name) => Err(Error::input(name, "names two columns: rename one")),
            None => Ok(chosen),
        }
    }

    /// The same, for a column that is read as a trait is but has none that go with it, such as its weights.
    pub fn without_companions(self) -> Self {
        Self { companions: Default::default(), ..self }
    }

    /// The headings that some names or patterns choose as traits, leaving out the model's `columns`. Each is followed by those that go
    /// with it.
    pub fn choose_traits(
        &self,
        headings: &[String],
        columns: &[&str],
        traits: &[String],
    ) -> Result<Vec<Vec<String>>> {
        let known = IndexSet::<_>::from_iter(headings.iter().map(String::as_str));
        let is_free = |name: &&str| !columns.contains(name) && self.id.iter().all(|id| id != name);
        let mut chosen = IndexSet::new();
        for item in traits {
            let found = match known.get(item.as_str()) {
                Some(&name) => vec![name],
                None => {
                    Vec::from_iter(known.iter().copied().filter(is_free).filter(|name| matches(item, name)))
                }
            };
            if found.is_empty() {
                let hint = nearest(item, known.iter().copied());
                return Err(Error::input(item, format!("matches no column that can be a trait{hint}")));
            }
            chosen.extend(found);
        }
        if chosen.is_empty() {
            return Err(Error::input("traits", "must name a column"));
        }
        let companions = IndexSet::<_>::from_iter(chosen.iter().flat_map(|name| self.companions.of(name)));
        let group = |name: &str| match self.companions.of(name).find(|other| !known.contains(other.as_str()))
        {
            Some(other) => {
                Err(Error::input(name, format!("needs the column `{other}`, which the data lacks")))
            }
            None => Ok([name.into()].into_iter().chain(self.companions.of(name)).collect()),
        };
        chosen.into_iter().filter(|name| !companions.contains(*name)).map(group).collect()
    }
}

impl Table {
    /// Applies the options' codes, and checks its columns as [`read`](Self::read) checks a file's.
    pub fn with_options(mut self, options: &Options) -> Result<Self> {
        for (name, column) in self.columns.iter_mut().filter(|(name, _)| options.role_of(name) == Role::Text)
        {
            if let Column::Numbers(values) = column {
                if let Some(value) = values.iter().find(|value| value.abs() >= 2f64.powi(53)) {
                    return Err(Error::input(
                        name,
                        format!("is {value}, too long a number to be a label: make the column text"),
                    ));
                }
                let mut labels = Labels::default();
                values.iter().for_each(|value| {
                    labels.push((!value.is_nan()).then(|| (value + 0.0).to_string()).as_deref())
                });
                labels.merge();
                *column = Column::Labels(labels);
            }
        }
        self.apply_codes(options).map(|()| self)
    }

    /// The same for one of its columns, whose codes may name it by a pattern. If it is refused, only its own fit fails.
    pub fn into_trait(self, name: &str, options: &Options) -> Trait {
        let mut own = Options { purpose: Purpose::Traits, ..options.clone() };
        let patterns = own.missing.iter_mut().filter_map(|codes| codes.column.as_mut());
        patterns.filter(|column| matches(column, name)).for_each(|column| *column = name.into());
        own.cases.retain(|case| matches(&case.column, name));
        own.cases.sort_by_key(|case| case.column != name);
        own.cases.truncate(1);
        own.cases.iter_mut().for_each(|case| case.column = name.into());
        let taken = self.with_options(&own).and_then(|mut table| table.take_trait(name));
        taken.unwrap_or_else(|error| Trait { name: name.into(), table: Err(error), weights: None })
    }
}
