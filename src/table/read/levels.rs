//! Settles what a label means where only its whole column can tell: `null`, and a number that names a level.

use foldhash::HashMap;

use super::{
    Decimal, Options,
    file::{Request, Role},
};
use crate::{
    Concern, Error, Result, Setting, Warning,
    message::message,
    table::{
        Column, dates,
        hints::{in_formula, is_number},
    },
};

/// How databases write a missing value, and geneticists a knocked-out allele.
pub(super) const NULLS: [&str; 2] = ["null", "NULL"];

/// Warns that a column's value may be a code for a missing one.
pub(super) fn may_be_missing(name: &str, found: &str, code: impl ToString) -> Warning {
    let text =
        message![format!("`{name}` {found}: if that means missing, pass "), Setting::Missing.of(name, code)];
    Warning::new(Concern::MissingCode, [name], text)
}

/// Makes `null` missing among numbers, dates and truth values. Among other labels it is one, with a warning.
pub(super) fn settle_nulls(
    column: &mut Column,
    request: &Request,
    options: &Options,
) -> Result<Option<Warning>> {
    let Column::Labels(labels) = column else { return Ok(None) };
    let is_null = |label: &str| {
        NULLS.contains(&label) && !request.kept.contains(&label) && !request.missing.contains(&label)
    };
    if request.role.is_text() || options.follows_first_release() {
        return Ok(None);
    }
    let Some(null) = labels.levels.iter().find(|label| is_null(label)).cloned() else { return Ok(None) };
    let is_value = |label: &str| {
        is_number(&label.replace(',', "."))
            || dates::is_temporal(label)
            || label.to_lowercase().parse::<bool>().is_ok()
    };
    let (values, words): (Vec<_>, Vec<_>) =
        labels.levels.iter().filter(|label| !is_null(label)).partition(|label| is_value(label));
    if values.len() > words.len() {
        labels.rename(|label| (!is_null(&label)).then_some(label));
        return Ok(None);
    }
    let code = labels.code_of(&null);
    let count = options.ranks.sum("the nulls", labels.codes.iter().filter(|&&row| row == code).count())?;
    let name = request.name;
    let rows = if count == 1 { "row" } else { "rows" };
    Ok(Some(may_be_missing(name, &format!("has the label `{null}` in {count} {rows}"), &null)))
}

/// Makes numbers of labels that all spell one, unless that would merge levels that are written apart.
pub(super) fn settle_numbers(
    column: &mut Column,
    request: &Request,
    decimal: Option<Decimal>,
) -> Result<Option<Warning>> {
    let Column::Labels(labels) = &*column else { return Ok(None) };
    let parse = |label: &str| match decimal {
        Some(Decimal::Point) => label.parse().ok(),
        _ => label.replace(',', ".").parse().ok(),
    };
    // Beyond 2⁵³, different IDs would round to one number.
    let number = |label: &str| parse(label).filter(|number: &f64| number.abs() < 2f64.powi(53));
    let numbers = labels.levels.iter().map(|label| number(label).filter(|_| !is_exponent_id(label)));
    let Some(numbers) = numbers.collect::<Option<Vec<f64>>>() else { return Ok(None) };

    let mut first_spellings = HashMap::default();
    let clash = labels.levels.iter().zip(&numbers).find_map(|(label, number)| {
        let typed = spelling(label)?;
        let (first, spelling) = *first_spellings.entry((number + 0.0).to_bits()).or_insert((label, typed));
        (spelling != typed).then_some((first, label))
    });
    let name = request.name;
    match (clash, request.role) {
        (Some((one, other)), Role::Group) => {
            let text =
                format!("`{name}` has separate groups `{one}` and `{other}`, which spell the same number");
            Ok(Some(Warning::new(Concern::Levels, [name], text)))
        }
        (Some((one, other)), Role::Factor) => Err(Error::input(
            name,
            message![
                format!("has both `{one}` and `{other}`, which spell the same number: pass "),
                Setting::Text.to(name),
                format!(
                    " if they are two levels, or write factor(as.numeric({})) if they are one",
                    in_formula(name)
                ),
            ],
        )),
        _ => {
            let values = labels.codes.iter().map(|code| code.map_or(f64::NAN, |code| numbers[code as usize]));
            *column = Column::Numbers(values.collect());
            Ok(None)
        }
    }
}

/// Whether a label is digits, an `E` and more digits.
pub(super) fn has_bare_exponent(label: &str) -> bool {
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    label
        .split_once(['E', 'e'])
        .is_some_and(|(mantissa, exponent)| are_digits(mantissa) && are_digits(exponent))
}

/// Whether a label is like `10E1`. No program writes a number with two digits before its exponent and no point.
pub(super) fn is_exponent_id(label: &str) -> bool {
    has_bare_exponent(label) && label.find(['E', 'e']) > Some(1)
}

/// A number as it was typed, without the `.0` that pandas adds. None for the likes of R's `1e+05`.
fn spelling(label: &str) -> Option<&str> {
    match label.split_once(['.', ',']) {
        _ if label.contains(['E', 'e']) && !has_bare_exponent(label) => None,
        Some((integer, fraction)) if fraction.bytes().all(|digit| digit == b'0') => Some(integer),
        _ => Some(label),
    }
}
