//! Tells a reader which columns only name levels, so that IDs such as `1.1` and `1.10` are not read as one number.

use std::collections::HashSet;

use super::{Formula, Template, Variable};
use crate::table::{LevelColumns, Options};

impl Formula {
    /// The options to [read](crate::table::Table::read) its columns with, which are these and what it adds.
    pub fn reading(&self, options: &Options) -> Options {
        let (random, smooths): (Vec<_>, Vec<_>) =
            self.each().flat_map(|formula| &formula.smooths).partition(|smooth| smooth.is_random());
        let lone_groups = random.iter().flat_map(|smooth| {
            let margin = &smooth.margins[0];
            let is_whole = smooth.bar.is_some() || margin.variables.len() == 1;
            margin.variables.iter().filter(move |_| is_whole).filter_map(Variable::column)
        });
        let is_factor = |variable: &&Variable| variable.is_factor_of_column();
        let in_factors = self.variables().filter(is_factor).filter_map(Variable::column);

        let fixed = self.left().chain(&self.score).chain(
            self.each().flat_map(|formula| formula.parametric.iter().flatten().chain(&formula.offsets)),
        );
        let random_by = random.iter().flat_map(|smooth| {
            smooth.by.iter().chain(smooth.bar.iter().flat_map(|bar| &bar.terms).flatten())
        });
        let others = smooths.iter().flat_map(|smooth| smooth.variables()).chain(random_by);
        let as_they_stand = fixed.chain(others).filter(|variable| !is_factor(variable));
        let numeric: HashSet<_> = as_they_stand.flat_map(Variable::columns).collect();

        let only_levels = |name: &&str| !numeric.contains(name);
        let groups = lone_groups
            .chain(self.groupings().filter_map(Variable::column))
            .filter(only_levels)
            .map(String::from)
            .collect();
        let factors = in_factors.filter(only_levels).map(String::from).collect();
        let mut options = options.clone();
        options.level_columns = LevelColumns { groups, factors };
        options.all_but = self.dot.as_ref().map(|dot| dot.removed.clone());
        options
    }
}

impl Template {
    /// As [`Formula::reading`].
    pub fn reading(&self, options: &Options) -> Options {
        let mut options = self.right.reading(options);
        options.companions = self.companions();
        options
    }
}
