//! Parametric terms, with R's treatment contrasts and names.

use super::{
    Built,
    term::{Rows, Term},
};
use crate::{
    Error, Result,
    model::{Formula, formula::Variable},
    util::limits::MAX_COEFFICIENTS,
};

/// The last of some terms, which are a formula's or a bar's. It is one for each column of any bases in it, all with one label.
pub(super) fn build(
    terms: &[Vec<Variable>],
    intercept: bool,
    formula: &Formula,
    rows: Rows,
) -> Result<Vec<Built>> {
    let (variables, earlier) = terms.split_last().expect("there is a term to build");
    let label = |part: &dyn Fn(&Variable) -> String| Vec::from_iter(variables.iter().map(part)).join(":");
    let mut built = Built::new(Term::new(label(&Variable::to_string)));
    let mut codes = Vec::new();
    let mut firsts = Vec::new();
    let mut numbers = Vec::new();
    // With no intercept, the first factor of all keeps every level.
    let mut stands_in = !intercept
        && !earlier.iter().flatten().any(|variable| variable.is_factor(rows.table).unwrap_or(false));
    for variable in variables {
        if !variable.is_factor(rows.table)? {
            numbers.push((variable, variable.parts()));
            continue;
        }
        let (mut factor, mut factor_codes) = rows.factor(variable, &mut built.warnings)?;
        if let [only] = &factor.levels[..] {
            return Err(Error::input(
                variable.to_string(),
                format!("is `{only}` in every row used, and a factor needs two levels"),
            ));
        }
        if let Some(level) = variable.column().and_then(|column| formula.references.get(column)) {
            let some = || factor.levels[..factor.levels.len().min(8)].join("`, `");
            let missing = || {
                Error::input(
                    variable.to_string(),
                    format!("has no level `{level}` in the rows used, but has `{}`", some()),
                )
            };
            let place = factor.place_of(level).ok_or_else(missing)? as u32;
            factor.levels[..=place as usize].rotate_right(1);
            factor_codes
                .iter_mut()
                .for_each(|code| *code = if *code == place { 0 } else { *code + u32::from(*code < place) });
        }
        // A factor loses its first level if an earlier term holds the rest of this one.
        let holds_rest =
            |term: &Vec<Variable>| variables.iter().all(|other| other == variable || term.contains(other));
        let has_contrasts = (variables.len() == 1 || earlier.iter().any(holds_rest)) && !stands_in;
        stands_in = false;
        if has_contrasts && variable.is_ordered() {
            numbers.push((
                variable,
                variable.contrasts(factor.levels.iter().map(ToString::to_string).collect())?,
            ));
            continue;
        }
        firsts.push(u64::from(has_contrasts));
        built.term.factors.push(factor);
        codes.push(factor_codes);
    }

    let term = &mut built.term;
    let mut stride = 1;
    for (count, first) in term.factors.iter().map(|factor| factor.levels.len() as u64).zip(firsts) {
        let total = term.cells.len() as u64 * (count - first);
        if total > MAX_COEFFICIENTS as u64 {
            let problem = format!("would have {total} coefficients, and a model can have {MAX_COEFFICIENTS}");
            return Err(Error::input(
                &term.label,
                problem + "; a random effect, s(…, bs=\"re\"), can have more",
            ));
        }
        term.cells = (first..count)
            .flat_map(|level| term.cells.iter().map(move |cell| cell + level * stride))
            .collect();
        stride = stride.saturating_mul(count);
    }
    let count = numbers.iter().fold(1usize, |count, (_, parts)| count.saturating_mul(parts.len()));
    if count.saturating_mul(term.cells.len()) > MAX_COEFFICIENTS {
        return Err(Error::input(
            &term.label,
            format!("would have over {MAX_COEFFICIENTS} coefficients, which a model can have"),
        ));
    }
    let of_parts = |mut choice: usize| {
        let mut built = built.clone();
        for (_, parts) in &numbers {
            built.term.numbers.push(parts[choice % parts.len()].clone());
            choice /= parts.len();
        }
        let term = &built.term;
        built.names.extend(term.cells.iter().map(|&cell| {
            label(&|variable| match numbers.iter().position(|(whole, _)| *whole == variable) {
                Some(place) => term.numbers[place].name(),
                None => {
                    let mut levels = term.factors.iter().zip(term.levels(cell));
                    format!(
                        "{variable}{}",
                        levels.find(|(factor, _)| factor.variable == *variable).map_or("", |own| own.1)
                    )
                }
            })
        }));
        built.evaluated = term.at_levels(&codes, rows)?;
        Ok(built)
    };
    (0..count).map(of_parts).collect()
}
