//! Applies the user's codes for missing values and for cases, and points out codes that were not named.

mod negative;

use negative::Negatives;
use unicode_normalization::UnicodeNormalization;

use super::{Case, Options, Purpose, file::Role, levels::may_be_missing};
use crate::{
    Error, Message, Result, Setting, Warning,
    message::message,
    ranks::Ranks,
    table::{Column, Table, dates, recoding_hint},
    util::parallel,
};

/// The numbers that most often stand for a missing value.
const SUSPECTS: [f64; 7] = [-9.0, -99.0, -999.0, -9999.0, 99.0, 999.0, 9999.0];

/// Text that is copied from a web page has these where it shows spaces.
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// What a column's values show, once its codes are applied.
#[derive(Default)]
struct Findings {
    is_nonnegative: bool,
    warning: Option<Warning>,
    refusal: Option<Message>,
}

impl Table {
    pub(super) fn apply_codes(&mut self, options: &Options) -> Result<()> {
        let codes = self.columns.keys().filter_map(|name| Some((name.clone(), options.codes_of(name)?)));
        self.codes = codes.collect();
        self.was_read = true;
        let ranks = &options.ranks;
        let tidy = |(name, column): (&String, &mut Column)| {
            mark_missing(column, &options.missing_in(name));
            if let Column::Labels(labels) = column {
                if !options.follows_first_release()
                    && labels.levels.iter().any(|label| label.contains(NO_BREAK_SPACES))
                {
                    labels.rename(|label| Some(label.replace(NO_BREAK_SPACES, " ").into()));
                }
                let is_truth =
                    |label: &str| label.eq_ignore_ascii_case("true") || label.eq_ignore_ascii_case("false");
                if labels.is_factor {
                    // Its levels are as the user declared them.
                } else if labels.levels.iter().all(|label| is_truth(label)) {
                    labels.rename(|label| Some(label.to_uppercase()));
                } else if options.role_of(name) != Role::Text {
                    labels.count_as_days();
                }
            }
            examine(name, column, options)
        };
        let findings = ranks.in_order(&mut self.columns, usize::MAX, tidy)?;
        self.settle_dates(options)?;
        for (i, case) in options.cases.iter().enumerate() {
            if options.cases[..i].iter().any(|earlier| earlier.column == case.column) {
                return Err(Error::input(&case.column, message!["is given to ", Setting::Case, " twice"]));
            }
            if let Some(column) = self.columns.get_mut(&case.column) {
                *column = Column::Numbers(cases(column, case, ranks)?);
            }
        }
        for (name, Findings { is_nonnegative, warning, refusal }) in self.columns.keys().zip(findings) {
            self.warnings.extend(warning);
            self.profile.nonnegative.extend(is_nonnegative.then(|| name.clone()));
            let kept = Vec::from_iter(options.kept_in(name).into_iter().map(String::from));
            self.profile.kept.extend((!kept.is_empty()).then(|| (name.clone(), kept)));
            match (refusal, &options.purpose) {
                (Some(problem), Purpose::Traits) => _ = self.refusals.insert(name.clone(), problem),
                (Some(problem), _) => return Err(Error::input(name, problem)),
                (None, _) => {}
            }
        }
        Ok(())
    }

    /// Notes the columns of dates. A number that stands for a date may count from any day, as a spreadsheet's does
    /// from 1900, so new rows must have dates where the model's own had them, and only there.
    fn settle_dates(&mut self, options: &Options) -> Result<()> {
        for (name, column) in &self.columns {
            let has_dates = matches!(column, Column::Labels(labels) if labels.are_days && dates::duration(&labels.levels[0]).is_none());
            self.profile.dates.extend(has_dates.then(|| name.clone()));
            let Purpose::Prediction(Some(fitted)) = &options.purpose else { continue };
            let has_numbers = matches!(column, Column::Numbers(_)) && column.has_values();
            if fitted.dates.contains(name) && options.ranks.any("numbers for dates", has_numbers)? {
                return Err(Error::input(
                    name,
                    "holds numbers, but held dates in the fit: write them as YYYY-MM-DD",
                ));
            } else if fitted.nonnegative.contains(name) && has_dates {
                return Err(Error::input(
                    name,
                    "holds dates, but held numbers in the fit: write them as it did",
                ));
            }
        }
        Ok(())
    }
}

fn examine(name: &str, column: &Column, options: &Options) -> Result<Findings> {
    let ranks = &options.ranks;
    let kept = Vec::from_iter(options.kept_in(name).into_iter().filter_map(|code| code.parse::<f64>().ok()));
    let likely_code = likely_code(column, &kept, ranks)?;
    let in_rows = |count: usize| format!("in {count} {}", if count == 1 { "row" } else { "rows" });
    let warning =
        |(code, count): (f64, usize)| may_be_missing(name, &format!("is {code} {}", in_rows(count)), code);
    let Column::Numbers(values) = column else {
        return Ok(Findings { warning: likely_code.map(warning), ..Findings::default() });
    };
    let negatives = negative::find(values, &kept, ranks)?;
    let is_nonnegative = matches!(negatives, Negatives::None);
    let codes = match (negatives, likely_code) {
        (Negatives::Codes(codes, count), _) => Some((codes, count)),
        // Among standard scores, -9 is not the only negative value, but it is alone so far out.
        (_, Some((code, count @ 2..))) if code < 0.0 => {
            let has_company = values.iter().any(|&value| value < code / 2.0 && !SUSPECTS.contains(&value));
            (!ranks.any("a code's company", has_company)?).then(|| (vec![code], count))
        }
        _ => None,
    };
    // As a level or a case, a code is not fitted as a value. New rows may have what the model's own had.
    let is_value = options.role_of(name) == Role::Any && options.cases.iter().all(|case| case.column != name);
    let is_unexpected = match &options.purpose {
        Purpose::Prediction(profile) => {
            profile.iter().flat_map(|profile| &profile.nonnegative).any(|column| column == name)
        }
        Purpose::Fit | Purpose::Traits => true,
    };
    let Some((codes, count)) = codes else {
        return Ok(Findings { is_nonnegative, warning: likely_code.map(warning), refusal: None });
    };
    let list = Vec::from_iter(codes.iter().map(f64::to_string)).join(",");
    let found = format!("is {} {}", list.replace(',', " or "), in_rows(count));
    if !(is_value && is_unexpected) {
        let of_codes = may_be_missing(name, &found, &list);
        let warning = is_unexpected.then_some(of_codes).or(likely_code.map(warning));
        return Ok(Findings { warning, ..Findings::default() });
    }
    let present = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
    let refusal = message![
        format!("{found}, apart from its other values: pass "),
        Setting::Missing.of(name, &list),
        " if that means missing, or ",
        Setting::Kept.of(name, &list),
        " if it is a real value",
        recoding_hint(name, &present, ranks)?,
    ];
    Ok(Findings { refusal: Some(refusal), ..Findings::default() })
}

/// Numbers and dates are the same however they are spelt, and labels however their accents are encoded.
fn is_same_value(label: &str, code: &str) -> bool {
    label.nfc().eq(code.nfc())
        || label.parse::<f64>().is_ok_and(|number| Ok(number) == code.parse())
        || dates::days(code).is_some_and(|days| Some(days) == dates::days(label))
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
            let is_missing = |label: &str| codes.iter().any(|code| is_same_value(label, code));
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
fn likely_code(column: &Column, kept: &[f64], ranks: &Ranks) -> Result<Option<(f64, usize)>> {
    let values = match column {
        Column::Numbers(values) => values,
        Column::Labels(labels) => {
            let Some(level) = labels.code_of("-9").filter(|_| !kept.contains(&-9.0)) else { return Ok(None) };
            let count = labels.codes.iter().filter(|&&code| code == Some(level)).count();
            return Ok(Some((-9.0, ranks.sum("a likely code", count)?)));
        }
    };
    let mut counts = vec![0; SUSPECTS.len()];
    let first = parallel::position(values, |value| value.abs() >= 9.0).unwrap_or(values.len());
    for value in values[first..].iter().filter(|value| matches!(value.abs(), 9.0 | 99.0 | 999.0 | 9999.0)) {
        SUSPECTS.iter().position(|code| code == value).into_iter().for_each(|i| counts[i] += 1);
    }
    for (code, count) in SUSPECTS.into_iter().zip(ranks.sums("likely codes", counts)?) {
        if count > 0 && !kept.contains(&code) && stands_out(values, code, count, ranks)? {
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
    let is_case: Vec<_> = factor.levels.iter().map(|level| is_same_value(level, value)).collect();
    if is_case.iter().filter(|&&is_case| !is_case).count() > 1 {
        let shown = factor.levels[..factor.levels.len().min(5)].join("`, `");
        let more = if factor.levels.len() > 5 { ", …" } else { "" };
        let problem = message![
            format!("has the values `{shown}`{more}, but "),
            Setting::Case,
            format!(" needs `{value}` and one other; "),
            Setting::Missing.of(name, "CODES"),
            " names any that mean missing",
        ];
        return Err(Error::input(name, problem));
    }
    let mut recoded = vec![f64::NAN; column.len()];
    rows.iter().zip(factor.codes).for_each(|(&row, code)| recoded[row] = is_case[code as usize].into());
    Ok(recoded)
}
