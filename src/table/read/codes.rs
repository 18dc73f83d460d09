//! Applies the user's codes for missing values and for cases, and warns of codes that were not named.

use unicode_normalization::UnicodeNormalization;

use super::{Case, Options};
use crate::{
    Error, Result,
    ranks::Ranks,
    table::{Column, Table},
};

/// The numbers that most often stand for a missing value.
const SUSPECTS: [f64; 7] = [-9.0, -99.0, -999.0, -9999.0, 99.0, 999.0, 9999.0];

impl Table {
    pub(super) fn apply_codes(&mut self, options: &Options) -> Result<()> {
        let own = self.columns.keys().filter_map(|name| Some((name.clone(), options.codes_of(name)?)));
        self.codes = own.collect();
        let ranks = &options.ranks;
        let tidy = |(name, column): (&String, &mut Column)| {
            mark_missing(column, &options.missing_in(name));
            if let Column::Labels(labels) = column
                && labels
                    .levels
                    .iter()
                    .all(|label| label.eq_ignore_ascii_case("true") || label.eq_ignore_ascii_case("false"))
            {
                labels.rename(|label| Some(label.to_uppercase()));
            }
            Ok(pile(column, ranks)?.map(|(code, count)| {
                let rows = if count == 1 { "row" } else { "rows" };
                format!(
                    "`{name}` is {code} in {count} {rows}: if that means missing, pass `--na {name}={code}`"
                )
            }))
        };
        self.warnings.extend(ranks.in_order(&mut self.columns, usize::MAX, tidy)?.into_iter().flatten());
        for (i, case) in options.cases.iter().enumerate() {
            if options.cases[..i].iter().any(|earlier| earlier.column == case.column) {
                return Err(Error::input(&case.column, "is given to --case twice"));
            }
            if let Some(column) = self.columns.get_mut(&case.column) {
                *column = Column::Numbers(cases(column, case, ranks)?);
            }
        }
        Ok(())
    }
}

/// Numbers are the same however they are spelt, and labels however their accents are encoded.
fn same(label: &str, code: &str) -> bool {
    label.nfc().eq(code.nfc()) || label.parse::<f64>().is_ok_and(|number| Ok(number) == code.parse())
}

fn mark_missing(column: &mut Column, codes: &[&str]) {
    match column {
        Column::Numbers(values) => {
            for code in codes.iter().filter_map(|code| code.parse::<f64>().ok()) {
                // Parquet may hold the code in single precision.
                let spellings = [code, super::parquet::widened(code as f32)];
                values
                    .iter_mut()
                    .filter(|value| spellings.contains(value))
                    .for_each(|value| *value = f64::NAN);
            }
        }
        Column::Labels(labels) => {
            let is_missing = |label: &str| codes.iter().any(|code| same(label, code));
            if labels.levels.iter().any(|label| !label.is_ascii() || is_missing(label)) {
                labels.rename(|label| {
                    (!is_missing(&label))
                        .then(|| if label.is_ascii() { label } else { label.nfc().collect() })
                });
            }
        }
    }
}

/// A likely code for a missing value, and how often it occurs.
fn pile(column: &Column, ranks: &Ranks) -> Result<Option<(f64, usize)>> {
    let values = match column {
        Column::Numbers(values) => values,
        Column::Labels(labels) => {
            let Some(level) = labels.code_of("-9") else { return Ok(None) };
            let count = labels.codes.iter().filter(|&&code| code == Some(level)).count();
            return Ok(Some((-9.0, ranks.sum("a likely code", count)?)));
        }
    };
    let mut counts = vec![0; SUSPECTS.len()];
    for value in values.iter().filter(|value| matches!(value.abs(), 9.0 | 99.0 | 999.0 | 9999.0)) {
        SUSPECTS.iter().position(|code| code == value).into_iter().for_each(|i| counts[i] += 1);
    }
    for (code, count) in SUSPECTS.into_iter().zip(ranks.sums("likely codes", counts)?) {
        if count > 0 && stands_out(values, code, count, ranks)? {
            return Ok(Some((code, count)));
        }
    }
    Ok(None)
}

/// A real measurement has neighbours about as common as itself, and if it is negative, many others are.
fn stands_out(values: &[f64], code: f64, count: usize, ranks: &Ranks) -> Result<bool> {
    const FEW: usize = 4;
    let near = values.iter().filter(|&&value| (value - code).abs() <= 0.15 * code.abs()).count();
    let near = ranks.sum("a code's neighbours", near)? - count;
    let negatives = |values: &[f64]| {
        let mut found = Vec::new();
        for value in values.iter().filter(|&&value| value < 0.0) {
            if found.len() > FEW {
                break;
            } else if !found.contains(value) {
                found.push(*value);
            }
        }
        found
    };
    let negatives = negatives(&ranks.gather("the negative values", negatives(values))?.concat());
    Ok(count > 3 * near + 1 || (code < 0.0 && negatives.len() <= FEW))
}

/// 1 for a case, and 0 for the one other value.
pub(super) fn cases(column: &Column, Case { column: name, value }: &Case, ranks: &Ranks) -> Result<Vec<f64>> {
    let rows: Vec<_> = (0..column.len()).filter(|&row| !column.is_missing(row)).collect();
    let factor = column.factor(&rows, ranks)?;
    let is_case: Vec<_> = factor.levels.iter().map(|level| same(level, value)).collect();
    if is_case.iter().filter(|&&is_case| !is_case).count() > 1 {
        let shown = factor.levels[..factor.levels.len().min(5)].join("`, `");
        let more = if factor.levels.len() > 5 { ", …" } else { "" };
        let problem = format!(
            "has the values `{shown}`{more}, but --case needs `{value}` and one other; \
             `--na {name}=CODES` names any that mean missing"
        );
        return Err(Error::input(name, problem));
    }
    let mut recoded = vec![f64::NAN; column.len()];
    rows.iter().zip(factor.codes).for_each(|(&row, code)| recoded[row] = is_case[code as usize].into());
    Ok(recoded)
}
