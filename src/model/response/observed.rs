//! A saved model's left side, which reads the response of new rows.

use serde::{Deserialize, Serialize};

use super::{Response, left_side};
use crate::{
    Family, Result,
    model::{Formula, Variable, formula::Times},
    table::Table,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Observed {
    response: Variable,
    beside: Vec<Variable>,
    times: Option<Times>,
    strata: Vec<Variable>,
    weights: Option<String>,
    subset: Option<Variable>,
}

impl Observed {
    pub(in crate::model) fn new(formula: &Formula, weights: Option<&str>) -> Self {
        let Formula { mut response, mut beside, times, strata, subset, .. } = formula.clone();
        beside.iter_mut().chain([&mut response]).for_each(Variable::thin);
        Self { response, beside, times, strata, weights: weights.map(String::from), subset }
    }

    fn formula(&self, keeps_subset: bool) -> Formula {
        let mut formula = Formula::without_terms(String::new(), self.response.clone(), self.beside.clone());
        (formula.times, formula.strata) = (self.times.clone(), self.strata.clone());
        formula.subset = self.subset.clone().filter(|_| keeps_subset);
        formula.is_held_out = true;
        formula
    }

    #[cfg(feature = "files")]
    pub fn columns(&self, keeps_subset: bool) -> Vec<String> {
        self.formula(keeps_subset).columns().map(String::from).chain(self.weights.clone()).collect()
    }

    /// The rows of a table that are in the fit's subset, if it had one.
    pub fn subset_of(&self, table: &Table) -> Result<Option<Table>> {
        let is_in = self.subset.as_ref().map(|_| self.formula(true).in_subset(table)).transpose()?;
        Ok(is_in.map(|is_in| table.missing_outside(&is_in)))
    }

    /// The response in those rows of a table that are `wanted`, and that have one.
    pub fn read(
        &self,
        table: &Table,
        family: &Family,
        score: Option<&Variable>,
        wanted: &[bool],
    ) -> Result<Response> {
        let mut formula = self.formula(false);
        formula.score = score.cloned();
        let mut response = left_side::response_among(
            table,
            &mut formula,
            family,
            self.weights.as_deref(),
            left_side::Among::Wanted(wanted),
        )?;
        let count = response.rows.len();
        response.find_risk_sets(&|row| row, count);
        Ok(response)
    }
}
