//! Makes the tables that several ranks hold into the parts of one.

use indexmap::IndexSet;

use super::{Column, Labels, Table};
use crate::{Error, Result, ranks::Ranks};

impl Table {
    /// Makes this table one rank's part of a whole, whose rows are in order of rank. It may have no rows.
    ///
    /// Every rank must call it with the same columns, and then add any more and build its models in step with
    /// the others. Those models are fitted by an engine with the same [ranks](crate::engine::Builder::ranks).
    pub fn across(mut self, ranks: &Ranks) -> Result<Self> {
        let mut sorted = Vec::from_iter(self.columns.keys().cloned());
        sorted.sort();
        if let Some((rank, lists)) = ranks.dissent("the columns", sorted.clone())? {
            let [first, other] = lists.map(|names| names.join(", "));
            let problem = format!("has the columns [{other}] on rank {rank}, but [{first}] on rank 0");
            return Err(Error::input("table", problem));
        }
        self.origins.share = ranks.share(self.rows())?;
        // The profile describes this rank's rows alone.
        self.profile.nonnegative.clear();
        #[cfg(feature = "files")]
        self.ids.1.clone_from(&self.origins.share);
        let warnings = ranks.gather("the warnings", self.warnings)?.into_iter().flatten();
        self.warnings = IndexSet::<_>::from_iter(warnings).into_iter().collect();
        sorted.iter().try_for_each(|name| self.agree_on(name)).map(|()| self)
    }

    /// Settles what a column holds, and its levels.
    pub(super) fn agree_on(&mut self, name: &str) -> Result<()> {
        let ranks = self.ranks().clone();
        let rows = self.rows();
        if ranks.is_alone() {
            return Ok(());
        }
        let column = &mut self.columns[name];
        // A part with no values can be of either kind.
        let kind = column.has_values().then_some(matches!(column, Column::Labels(_)));
        let kinds = ranks.gather(&format!("the column `{name}`"), kind)?;
        match [false, true].map(|is_text| kinds.iter().position(|&kind| kind == Some(is_text))) {
            [Some(numbers), Some(labels)] => {
                let problem = format!("holds numbers on rank {numbers}, but labels on rank {labels}");
                return Err(Error::input(name, problem));
            }
            _ if kind.is_some() => {}
            [_, None] => *column = Column::Numbers(vec![f64::NAN; rows]),
            [None, Some(_)] => {
                let mut labels = Labels::default();
                labels.codes = vec![None; rows];
                *column = Column::Labels(labels);
            }
        }
        if let Column::Labels(labels) = column {
            labels.agree(&ranks)?;
        }
        self.settle_verdict(name)
    }

    /// Holds the meetings that a later look at a column would need, so that one rank can look alone.
    pub(super) fn settle_verdict(&self, name: &str) -> Result<()> {
        match &self.columns[name] {
            Column::Labels(labels) if !self.ranks().is_alone() => self.verdict(name, labels).map(drop),
            _ => Ok(()),
        }
    }
}
