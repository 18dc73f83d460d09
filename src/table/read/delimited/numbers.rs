//! Reads numbers whose decimal mark may be a comma.

use serde::{Deserialize, Serialize};

use crate::{
    Message,
    message::message,
    table::{Decimal, hints::decimal_or_thousands},
};

/// The decimal marks that were met in a file that might use either.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Marks {
    /// The line and text of the first number with each mark.
    point: Option<(usize, String)>,
    comma: Option<(usize, String)>,
    /// Whether some point cannot be separating thousands.
    points_are_decimal: bool,
    /// Whether some comma cannot be separating thousands, or the user has said that none is.
    pub commas_are_decimal: bool,
}

impl Marks {
    #[inline]
    pub fn parse(&mut self, field: &str, decimal: Option<Decimal>, line: usize) -> Option<f64> {
        let find_mark = || field.bytes().position(|byte| byte == b',' || byte == b'.');
        let Some(at) = (decimal != Some(Decimal::Point)).then(find_mark).flatten() else {
            // Rust takes any case of "nan" for a number, but `Nan` is a name.
            return field.parse().ok().filter(|number: &f64| !number.is_nan());
        };
        let (number, first) = if field.as_bytes()[at] == b',' {
            let number = with_point(field, at)?;
            self.commas_are_decimal =
                self.commas_are_decimal || decimal.is_some() || !could_be_thousands(field, at);
            (number, &mut self.comma)
        } else {
            let number = field.parse().ok()?;
            self.points_are_decimal |= decimal.is_none() && !could_be_thousands(field, at);
            (number, &mut self.point)
        };
        first.get_or_insert_with(|| (line, field.into()));
        Some(number)
    }

    /// Takes in the marks of a later block, which starts at `line`.
    pub fn append(&mut self, later: Self, line: usize) {
        let moved = |first: Option<(usize, String)>| first.map(|(offset, number)| (line + offset, number));
        self.point = self.point.take().or(moved(later.point));
        self.comma = self.comma.take().or(moved(later.comma));
        self.points_are_decimal |= later.points_are_decimal;
        self.commas_are_decimal |= later.commas_are_decimal;
    }

    /// A file must keep to one decimal mark, or else the other might separate thousands.
    pub fn check(&self) -> Result<(), Message> {
        match (&self.point, &self.comma) {
            (Some(point), Some(comma)) => {
                let (line, number) = point.max(comma);
                let (earlier, other) = point.min(comma);
                Err(format!(
                    "line {line} has `{number}`, but line {earlier} has `{other}`, with the other decimal \
                     mark: keep to one, and remove any thousands separators"
                )
                .into())
            }
            (Some((line, number)), None) if !self.points_are_decimal => {
                Err(message![format!("line {line} has `{number}`, "), decimal_or_thousands('.')])
            }
            (None, Some((line, number))) if !self.commas_are_decimal => {
                Err(message![format!("line {line} has `{number}`, "), decimal_or_thousands(',')])
            }
            _ => Ok(()),
        }
    }
}

/// Parses a field as if the comma `at` were a point. Allocating would take longer than parsing.
fn with_point(field: &str, at: usize) -> Option<f64> {
    let mut bytes = smallvec::SmallVec::<[u8; 32]>::from_slice(field.as_bytes());
    bytes[at] = b'.';
    str::from_utf8(&bytes).ok()?.parse().ok()
}

/// Whether the mark `at` could separate thousands, as in `1.234` but not `0.234` or `1.23`.
pub(super) fn could_be_thousands(field: &str, at: usize) -> bool {
    let integer = field[..at].trim_start_matches(['+', '-']);
    let fraction = &field[at + 1..];
    (1..=3).contains(&integer.len())
        && !integer.starts_with('0')
        && fraction.len() == 3
        && integer.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
}
