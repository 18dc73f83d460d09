//! The left side of a formula, with its weights and offsets, on the rows that are complete.

use std::borrow::Cow;

use super::{Clusters, case_labels::find_case, grades, survival};
use crate::{
    Concern, Error, Family, Result, Setting, Warning,
    likelihood::Support,
    message::message,
    model::{Formula, Response, Rows, Term, Variable, formula::Usable},
    table::{Factor, Table},
};

/// With fewer clusters than this, a robust 95% interval misses about one time in ten, or more.
const FEW_CLUSTERS: usize = 15;

/// A family that lacks levels gets the response's. The formula gets one for each predictor, and learns from the rows used.
pub(in crate::model) fn response(
    table: &Table,
    formula: &mut Formula,
    family: &Family,
    weights: Option<&str>,
) -> Result<Response> {
    response_among(table, formula, family, weights, Among::All)
}

/// The rows that a response may have.
pub(in crate::model) enum Among<'a> {
    All,
    /// Those of these that are complete.
    Wanted(&'a [bool]),
    /// These, which are known to be complete, of a formula with no subset.
    Complete(Vec<bool>),
}

/// The same as [`response`], for only some rows.
pub(in crate::model) fn response_among(
    table: &Table,
    formula: &mut Formula,
    family: &Family,
    weights: Option<&str>,
    among: Among,
) -> Result<Response> {
    survival::check(table, formula, family)?;
    table.check_columns(formula.columns().chain(weights))?;
    let columns = formula.columns().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
    let filled = columns.iter().map(|column| column.has_values()).chain([table.rows() > 0]);
    if let [filled @ .., true] = &table.ranks().any_of_each("the empty columns", filled.collect())?[..]
        && let Some((name, _)) = formula.columns().zip(filled).find(|(_, filled)| !**filled)
    {
        return Err(Error::input(name, "is missing in every row"));
    }
    let Usable { flags: are_complete, excluded, warnings } = match among {
        Among::All => formula.usable(table)?,
        Among::Wanted(wanted) => {
            let mut usable = formula.usable(table)?;
            usable
                .flags
                .iter_mut()
                .zip(wanted)
                .for_each(|(is_complete, is_wanted)| *is_complete &= is_wanted);
            usable
        }
        Among::Complete(flags) => Usable { flags, excluded: 0, warnings: Vec::new() },
    };
    let mut weights =
        weights.map(|name| table.numbers(name).map(|values| (name, Cow::from(values)))).transpose()?;
    let name = formula.response.to_string();
    let is_binomial = family.support() == Support::Proportion;
    let mut proportions = None;
    let description = family.description();
    let failures =
        formula.beside.first().filter(|_| is_binomial && family.is_scalar() && formula.beside.len() == 1);
    let wanted = description.data.len() - usize::from(description.has_score);
    if failures.is_none() && !formula.is_open && 1 + formula.beside.len() != wanted {
        return Err(match wanted {
            1 if family.is_scalar() && !is_binomial => Error::input("cbind()", "needs the binomial family"),
            1 if family.is_scalar() => Error::input("cbind()", "takes the successes and the failures"),
            1 => Error::input("cbind()", format!("has several columns, but {} takes one", family.name())),
            _ => Error::input(
                family.name(),
                format!("takes {wanted} columns of data, in a cbind() on the formula's left side"),
            ),
        });
    }
    let copies = weights.clone().filter(|_| failures.is_some());
    if let Some(failures) = failures {
        let sides = [&formula.response, failures];
        let counts = [sides[0].numbers(table)?, sides[1].numbers(table)?];
        for (side, counts) in sides.into_iter().zip(&counts) {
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
    let mut response = Response::select(table.origins.clone(), family, are_complete, excluded, weights)?;
    response.is_held_out = formula.is_held_out;
    response.warnings.extend_from_slice(table.warnings());
    response.warnings.extend(warnings);
    response.warnings.extend(
        formula.variables().chain(&formula.subset).flat_map(|variable| variable.absent_labels(table)),
    );
    response.copies = copies.map(|(name, values)| response.gather(name, &values)).transpose()?;
    if family.lacks_levels() {
        if formula.is_open {
            return Err(Error::input(
                family.name(),
                message!["needs the same levels for every trait: pass ", Setting::Levels],
            ));
        }
        let levels = formula.response.factor(table, &response.rows)?.levels;
        response.family = family.clone().with_levels(&levels)?;
        let has_order = formula.response.column().is_some_and(|column| table.has_order(column));
        if !(response.family.description().shares_formula || has_order) {
            response.warnings.extend(grades::check(&name, &levels)?);
        }
        response.offsets.resize(response.family.predictors(), None);
    }
    *formula = formula.for_family(&response.family)?;
    formula.learn(table, &response.rows)?;
    for (predictor, own) in formula.each().enumerate() {
        for offset in &own.offsets {
            response.add_offset(predictor, &offset.to_string(), &offset.numbers(table)?)?;
        }
    }
    let beside = formula.beside.iter().zip(&description.data[1..]);
    for (variable, &support) in beside.chain(formula.score.iter().zip(description.data.last())) {
        response.add_column(&variable.to_string(), &variable.numbers(table)?, support)?;
    }
    if formula.is_open {
        response.y = vec![0.0; response.rows.len()];
        return Ok(response);
    }

    let variable = &formula.response;
    let y = if let Some(proportions) = proportions {
        response.gather(&name, &proportions)?
    } else if (is_binomial || family.has_risk_sets()) && variable.is_factor(table).unwrap_or(false) {
        cases(variable, table, &response.rows)?
    } else if !description.levels.is_empty() {
        categories(variable, table, &response)?
    } else {
        response.gather(&name, &variable.numbers(table)?)?
    };
    response.add_follow_up(table, formula, &y)?;
    response.set(&name, y)?;
    // Only a penalty makes their unit matter.
    if response.has_sampling_weights && family.has_risk_sets() && formula.is_penalised {
        response.rescale_event_weights();
    }
    if let Some(cluster) = &formula.cluster {
        if !table.ranks().is_alone() {
            return Err(Error::input(
                cluster.to_string(),
                "cannot make clusters on several ranks, among which one may be split",
            ));
        }
        let rows = Rows { table, rows: &response.rows };
        let (term, places) =
            Term::of_groups("cluster", std::slice::from_ref(cluster), rows, &mut response.warnings)?;
        if term.cells.len() < 2 {
            return Err(Error::input(
                cluster.to_string(),
                "is the same in every row used, and robust errors need many clusters",
            ));
        }
        if term.cells.len() < FEW_CLUSTERS {
            let text = format!(
                "`{cluster}` makes only {} clusters, so the robust errors may be much too small",
                term.cells.len()
            );
            response.warnings.push(Warning::new(Concern::Levels, [cluster], text));
        }
        response.clusters = Some(Clusters { places, count: term.cells.len() });
    }
    Ok(response)
}

/// Each row's place among the family's levels.
fn categories(variable: &Variable, table: &Table, response: &Response) -> Result<Vec<f64>> {
    let known = &response.family.description().levels;
    let (factor, codes) = Rows { table, rows: &response.rows }.factor(variable, &mut Vec::new())?;
    let mut places = vec![None; factor.levels.len()];
    for (place, level) in known.iter().enumerate() {
        factor.place_of(level).into_iter().for_each(|code| places[code] = Some(place as f64));
    }
    let stray = codes.iter().position(|&code| places[code as usize].is_none());
    let stray = stray.map(|i| {
        (factor.levels[codes[i] as usize].clone(), table.place(variable.columns()[0], response.rows[i]))
    });
    if let Some((level, place)) = table.ranks().first("the response's levels", stray)? {
        let problem =
            format!("is `{level}` in {place}, which is not among the levels `{}`", known.join("`, `"));
        return Err(Error::input(variable.to_string(), problem));
    }
    Ok(codes.into_iter().filter_map(|code| places[code as usize]).collect())
}

/// 1 for the case and 0 for the control, in a response of two labels.
fn cases(variable: &Variable, table: &Table, rows: &[usize]) -> Result<Vec<f64>> {
    let Factor { levels, codes } = variable.factor(table, rows)?;
    if let [only] = &levels[..]
        && ["TRUE", "FALSE"].contains(&&**only)
    {
        return Ok(vec![f64::from(only == "TRUE"); codes.len()]);
    }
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
