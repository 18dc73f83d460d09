//! The left side of a formula, with its weights and offsets, on the rows that are complete.

use std::borrow::Cow;

use super::case_labels::find_case;
use crate::{
    Error, Family, Result, Setting,
    likelihood::Support,
    message::message,
    model::{Formula, Response, Variable},
    table::{Factor, Table},
};

pub(in crate::model) fn response(
    table: &Table,
    formula: &Formula,
    family: &Family,
    weights: Option<&str>,
) -> Result<Response> {
    let columns = formula.columns().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
    let filled = columns.iter().map(|column| column.has_values()).chain([table.rows() > 0]);
    if let [filled @ .., true] = &table.ranks().any_of_each("the empty columns", filled.collect())?[..]
        && let Some((name, _)) = formula.columns().zip(filled).find(|(_, filled)| !**filled)
    {
        return Err(Error::input(name, "is missing in every row"));
    }
    let mut are_complete = vec![true; table.rows()];
    columns.iter().for_each(|column| column.clear_missing(&mut are_complete));
    let mut weights =
        weights.map(|name| table.numbers(name).map(|values| (name, Cow::from(values)))).transpose()?;
    let variable = &formula.response;
    let name = formula.response.to_string();
    let is_binomial = family.support() == Support::Proportion;
    let mut proportions = None;
    let copies = weights.clone().filter(|_| formula.failures.is_some());
    if let Some(failures) = &formula.failures {
        if !is_binomial {
            return Err(Error::input("cbind()", "needs the binomial family"));
        }
        let counts = [variable.numbers(table)?, failures.numbers(table)?];
        for (side, counts) in [variable, failures].into_iter().zip(&counts) {
            let found = (0..table.rows())
                .find(|&row| are_complete[row] && !(0.0..f64::INFINITY).contains(&counts[row]))
                .map(|row| (counts[row], table.place(side.columns()[0], row)));
            if let Some((count, place)) = table.ranks().first("the counts", found)? {
                return Err(Error::input(
                    side.to_string(),
                    format!("is {count} in {place}, but must be a count"),
                ));
            }
        }
        let trials = |row: usize| counts[0][row] + counts[1][row];
        proportions = Some(Vec::from_iter((0..table.rows()).map(|row| counts[0][row] / trials(row))));
        let (name, priors) = weights.unwrap_or(("cbind()", vec![1.0; table.rows()].into()));
        weights = Some((name, priors.iter().enumerate().map(|(row, prior)| prior * trials(row)).collect()));
    }
    let weights = weights.as_ref().map(|(name, values)| (*name, &**values));
    let mut response = Response::select(table.origins.clone(), family, are_complete, weights)?;
    response.warnings.extend_from_slice(table.warnings());
    response.warnings.extend(formula.variables().flat_map(|variable| variable.absent_labels(table)));
    response.copies = copies.map(|(name, values)| response.gather(name, &values)).transpose()?;
    for offset in &formula.offsets {
        response.add_offset(&offset.to_string(), &offset.numbers(table)?)?;
    }
    if formula.is_open {
        response.y = vec![0.0; response.rows.len()];
        return Ok(response);
    }

    let y = if let Some(proportions) = proportions {
        response.gather(&name, &proportions)?
    } else if is_binomial && variable.is_factor(table).unwrap_or(false) {
        cases(variable, table, &response.rows)?
    } else {
        response.gather(&name, &variable.numbers(table)?)?
    };
    response.set(&name, y).map(|()| response)
}

/// 1 for the case and 0 for the control, in a response of two labels.
fn cases(variable: &Variable, table: &Table, rows: &[usize]) -> Result<Vec<f64>> {
    let Factor { levels, codes } = variable.factor(table, rows)?;
    let [first, second] = &levels[..] else {
        let some = levels.iter().take(5).cloned().collect::<Vec<_>>().join("`, `");
        let problem = format!("has {} labels (`{some}`), but a binomial response needs 2", levels.len());
        return Err(Error::input(variable.to_string(), problem));
    };
    let Some(case) = find_case([first, second]) else {
        let hint = match variable.column() {
            Some(column) => {
                message!["pass ", Setting::Case.of(column, first), " or ", Setting::Case.of(column, second)]
            }
            None => format!("write {} or {}", variable.indicator(first), variable.indicator(second)).into(),
        };
        let problem = message![
            format!("has the labels `{first}` and `{second}`, and either could be the case: "),
            hint
        ];
        return Err(Error::input(variable.to_string(), problem));
    };
    Ok(codes.into_iter().map(|code| f64::from(code as usize == case)).collect())
}
