//! Says what is wrong with a column that is not what a model needs, and how to put it right.

use std::borrow::Cow;

use rayon::prelude::*;

use super::{Labels, Table, dates};
use crate::{Message, Result, Setting, message::message, ranks::Ranks, util::parallel};

/// Says that a word may be a code for a missing value.
fn with_code_hint(found: String) -> Message {
    message![found, " (", Setting::Missing, " names the codes for a missing value)"]
}

/// What all the rows of a column of labels show.
#[derive(Clone, Debug)]
pub(super) struct Verdict {
    /// What the column nearly is, such as `numeric`.
    pub looks: Option<&'static str>,
    /// Describes the first value that is not a number.
    pub stray: Message,
}

impl Labels {
    /// Judged by the first levels only, since IDs can be millions.
    fn are_mostly_dates(&self) -> bool {
        let sample = &self.levels[..self.levels.len().min(1000)];
        2 * sample.iter().filter(|label| dates::is_temporal(label)).count() > sample.len()
    }

    /// Whether this is a numeric column with a typo or with units, more likely than a factor.
    pub fn are_spoilt_numbers(&self, ranks: &Ranks) -> Result<bool> {
        let classify = |label: &str| {
            let bare = bare(label);
            // Accounts write a negative number as `(1.5)` or `1.5-`.
            let amount = bare.trim_start_matches('(').trim_end_matches([')', '-']);
            (is_number(&bare), is_number(amount.trim_end_matches(char::is_alphabetic)))
        };
        let (numeric, measured): (Vec<_>, Vec<_>) =
            parallel::map(&self.levels, |label| classify(label)).into_iter().unzip();
        let vote = |code: &Option<u32>| code.map_or(0, |code| if numeric[code as usize] { 1 } else { -1 });
        let votes = self.codes.par_iter().with_min_len(parallel::GRAIN).map(vote);
        let votes: i64 = ranks.sum("the numbers among labels", votes.sum())?;
        // Words such as `<LOD` can fill most rows, and units every row, but not most of many levels.
        Ok(measured.iter().filter(|&&is_measured| is_measured).count() > (self.levels.len() / 2).max(12)
            || (votes > 0 && !self.levels.iter().all(|label| is_number(label))))
    }
}

impl Table {
    /// The verdict is cached, so that ranks meet for it once, as they make the table.
    pub(super) fn verdict<'a>(&self, name: &str, labels: &'a Labels) -> Result<&'a Verdict> {
        if let Some(verdict) = labels.verdict.get() {
            return Ok(verdict);
        }
        let first = |is_stray: fn(&str) -> bool| {
            let found = labels.find(is_stray).map(|(row, label)| {
                (format!("{} has `{:.60}`", self.place(name, row), printable(label)), label.to_owned())
            });
            self.ranks().first("the first word", found)
        };
        if labels.are_mostly_dates() && labels.numbers().is_none() {
            let stray = match first(|label| dates::days(label).is_none())? {
                Some((found, label)) => match dates::ambiguity(&label) {
                    Some(reason) => format!("{found}, which is ambiguous: {reason}").into(),
                    None if label.contains(char::is_numeric) => found.into(),
                    None => with_code_hint(found),
                },
                None => "it is ambiguous, as it mixes dates and durations, or times with and without a zone"
                    .into(),
            };
            return Ok(labels
                .verdict
                .get_or_init(|| Verdict { looks: Some("like dates or durations"), stray }));
        }
        let is_spoilt = !labels.are_days && labels.are_spoilt_numbers(self.ranks())?;
        let stray = if let Some((found, label)) = first(|label| !is_number(&label.replace(',', ".")))? {
            let is_code = is_spoilt && !label.contains(char::is_numeric);
            if is_code { with_code_hint(found) } else { found.into() }
        } else if let Some((found, _)) = first(|label| !is_number(label))? {
            message![found, ", ", decimal_or_thousands(',')]
        } else {
            "its numbers are stored as text".into()
        };
        Ok(labels.verdict.get_or_init(|| Verdict { looks: is_spoilt.then_some("numeric"), stray }))
    }
}

/// A hint to append to a refusal of a binomial response, or nothing if it is not coded as PLINK's are.
pub(crate) fn recoding_hint(name: &str, values: &[f64], ranks: &Ranks) -> Result<Message> {
    let is_other = values.iter().any(|value| ![1.0, 2.0, 0.0, -9.0].contains(value));
    let occur = [2.0, 0.0, -9.0].iter().map(|code| values.contains(code)).chain([is_other]);
    let [true, zero, nine, false] = ranks.any_of_each("the codes of cases", occur.collect())?[..] else {
        return Ok(Message::default());
    };
    let codes = Vec::from_iter([zero.then_some("0"), nine.then_some("-9")].into_iter().flatten());
    let missing = match codes.join(",") {
        codes if codes.is_empty() => Message::default(),
        codes => message![", with ", Setting::Missing.of(name, codes), " if the rest are missing"],
    };
    Ok(message!["; if 2 is a case and 1 a control, pass ", Setting::Case.of(name, 2), missing])
}

/// Describes a number whose mark, a comma or a point, is ambiguous.
pub(super) fn decimal_or_thousands(mark: char) -> Message {
    let name = if mark == ',' { "comma" } else { "point" };
    message![
        format!("whose {name} could mark decimals (pass "),
        Setting::Decimal.to(mark),
        ") or thousands (remove it)"
    ]
}

/// A column's name as a formula must have it.
pub(super) fn in_formula(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
        && !name.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.into() } else { format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")) }
}

/// A label without what people write in and around numbers.
fn bare(label: &str) -> Cow<'_, str> {
    if label.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return label.into();
    }
    label.replace([',', '%', '$', '£', '€', ' ', '\u{a0}', '\''], "").replace('−', "-").into()
}

pub(super) fn is_number(label: &str) -> bool {
    label.parse::<f64>().is_ok()
}

/// Shows control characters, rather than sending them to the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}

/// Goes after the refusal of one name, and lists the others that are not known either.
pub(super) fn also_unknown<'a>(names: impl Iterator<Item = &'a str>, known: &[&String]) -> String {
    let line = |name: &str| {
        let hint = crate::error::nearest(name, known.iter().map(|known| known.as_str()));
        format!("\n  and there is no column `{}`{hint}", printable(name))
    };
    names.take(20).map(line).collect()
}
