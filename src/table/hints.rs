//! Says what is wrong with a column that is not what a model needs, and how to put it right.

use super::{Labels, Table};

impl Labels {
    /// Whether this is a numeric column with a typo or with units, more likely than a factor.
    pub fn are_spoilt_numbers(&self) -> bool {
        let bare =
            |label: &str| label.replace([',', '%', '$', '£', '€', ' ', '\u{a0}', '\''], "").replace('−', "-");
        let numeric: Vec<bool> = self.levels.iter().map(|label| is_number(&bare(label))).collect();
        let votes = self.codes.iter().flatten().map(|&code| if numeric[code as usize] { 1 } else { -1 });
        // Words such as `<LOD` can fill most rows, and units every row, but not most of many levels.
        let measured =
            self.levels.iter().filter(|label| is_number(bare(label).trim_end_matches(char::is_alphabetic)));
        measured.count() > (self.levels.len() / 2).max(12)
            || (votes.sum::<i64>() > 0 && !self.levels.iter().all(|label| is_number(label)))
    }
}

impl Table {
    /// Describes the first value that is not a number.
    pub(super) fn stray(&self, name: &str, labels: &Labels) -> String {
        let first = |is_stray: fn(&str) -> bool| {
            let (row, label) = labels.find(is_stray)?;
            Some((format!("{} has `{:.60}`", self.place(name, row), printable(label)), label))
        };
        if let Some((found, label)) = first(|label| !is_number(&label.replace(',', "."))) {
            let is_code = labels.are_spoilt_numbers() && !label.contains(char::is_numeric);
            found + if is_code { " (--na names the codes for a missing value)" } else { "" }
        } else if let Some((found, _)) = first(|label| !is_number(label)) {
            found + ", whose comma could mark decimals (pass `--decimal ,`) or thousands (remove it)"
        } else {
            "its numbers are stored as text".into()
        }
    }
}

/// A hint to append to a refusal of a binomial response, or nothing if it is not coded as PLINK's are.
pub(crate) fn recoding_hint(name: &str, values: &[f64]) -> String {
    if !values.contains(&2.0) || !values.iter().all(|value| [1.0, 2.0, 0.0, -9.0].contains(value)) {
        return String::new();
    }
    let codes: Vec<_> = [0.0, -9.0].iter().filter(|code| values.contains(code)).map(f64::to_string).collect();
    let missing = match codes.join(",") {
        codes if codes.is_empty() => codes,
        codes => format!(", with `--na {name}={codes}` if the rest are missing"),
    };
    format!("; if 2 is a case and 1 a control, pass `--case {name}=2`{missing}")
}

pub(super) fn is_number(label: &str) -> bool {
    label.parse::<f64>().is_ok()
}

/// Shows control characters, rather than sending them to the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}
