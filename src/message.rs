//! What the library tells a user. A setting that a message suggests is data, so that each front end can give it the
//! name that it has there.

use std::{
    fmt,
    ops::{Deref, Range},
};

use serde::{Deserialize, Serialize};

/// Joins texts, [`Remedy`]s and other [`Message`]s.
macro_rules! message {
    ($($part:expr),* $(,)?) => {
        $crate::Message::default()$(.then($part))*
    };
}
pub(crate) use message;

/// Text that may name some [remedies](Remedy). It derefs to its wording for a Rust program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    text: String,
    /// Each with the part of `text` that words it.
    remedies: Vec<(Range<usize>, Remedy)>,
}

/// A setting that the user could change, and perhaps what to set it to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remedy {
    /// What to change.
    pub setting: Setting,
    /// The column to change it for.
    pub column: Option<String>,
    /// What to set it to. One in capitals, such as `LEVEL`, stands for the user's own.
    pub value: Option<String>,
}

/// Something that a user sets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// Codes that stand for a missing value.
    Missing,
    /// Values that look like such codes, but are real.
    Kept,
    /// The value that marks a case.
    Case,
    /// A column to read as labels.
    Text,
    /// The decimal mark.
    Decimal,
    /// A file's encoding.
    Encoding,
    /// A workbook's sheet.
    Sheet,
    /// The columns that identify a row.
    Id,
    /// Whether an ID may recur.
    RepeatedIds,
    /// Whether IDs match whatever their case or number format.
    LooseIds,
    /// A factor's reference level.
    Reference,
    /// The family.
    Family,
    /// The levels of a categorical response.
    Levels,
    /// The score of a family that takes one.
    Score,
    /// How random effects are integrated out.
    Integration,
    /// The criterion, REML or ML.
    Method,
    /// A column's value in a profile.
    Profile,
    /// The family's parameter of this name.
    Parameter(String),
}

/// What a user should know before trusting a table, a fit or a prediction. It derefs to its text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// What is the matter.
    pub concern: Concern,
    /// The columns or terms that it is about, the chief one first.
    pub subjects: Vec<String>,
    /// Its words.
    pub message: Message,
}

/// The kind of a [`Warning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Concern {
    /// A file or a column was read in a way that may not be what was meant.
    Reading,
    /// A value may be a code for a missing one.
    MissingCode,
    /// A row holds the totals or the means of others.
    TotalsRow,
    /// Some rows have no partner in a joined file.
    UnmatchedRows,
    /// A factor's levels may not be those that were meant.
    Levels,
    /// Counts are not whole numbers.
    FractionalCounts,
    /// Earlier terms explain a column, or all that a random effect could.
    Collinear,
    /// The data cannot identify some coefficients or predictions.
    Unidentified,
    /// A trait or its cases have only one level of a factor, such as one sex.
    OneLevel,
    /// Some terms separate the response, or single out its events.
    Separation,
    /// Counts vary more than their family allows.
    Overdispersion,
    /// A smooth uses nearly all of its basis.
    SmallBasis,
    /// A parameter of the family is on its way to a limit.
    ParameterAtLimit,
    /// The residuals are rounding error.
    ExactFit,
    /// The search did not converge.
    NotConverged,
    /// Two models cannot be compared in some way.
    Incomparable,
    /// A GPU was given up.
    Fallback,
    /// Some new rows lack a value.
    MissingValues,
    /// Some new rows are beyond what was fitted.
    Extrapolation,
    /// Some new rows have a new level of a random effect.
    NewLevel,
}

impl Message {
    /// The settings that it suggests.
    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        self.remedies.iter().map(|(_, remedy)| remedy)
    }

    /// Its text, with each remedy as a front end words it.
    pub fn worded(&self, word: impl Fn(&Remedy) -> String) -> String {
        let mut text = String::new();
        let mut copied = 0;
        for (place, remedy) in &self.remedies {
            text += self.text.get(copied..place.start).unwrap_or_default();
            text += &word(remedy);
            copied = place.end;
        }
        text + self.text.get(copied..).unwrap_or_default()
    }

    pub(crate) fn then(mut self, more: impl Into<Self>) -> Self {
        let Self { text, remedies } = more.into();
        let shift = self.text.len();
        let shifted = |(place, remedy): (Range<usize>, _)| (place.start + shift..place.end + shift, remedy);
        self.remedies.extend(remedies.into_iter().map(shifted));
        self.text += &text;
        self
    }
}

impl Setting {
    /// The remedy of setting it to a value.
    pub(crate) fn to(self, value: impl ToString) -> Remedy {
        Remedy { setting: self, column: None, value: Some(value.to_string()) }
    }

    /// The remedy of setting it to a value for one column.
    pub(crate) fn of(self, column: &str, value: impl ToString) -> Remedy {
        Remedy { column: Some(column.into()), ..self.to(value) }
    }
}

impl Remedy {
    /// The column and the value, written as the setting parses them: `smoking=7,9`.
    pub fn argument(&self) -> Option<String> {
        let value = self.value.as_ref()?;
        Some(self.column.as_ref().map_or(value.clone(), |column| format!("{column}={value}")))
    }
}

/// For a Rust program.
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.setting {
            Setting::Missing => "Options::missing",
            Setting::Kept => "Options::kept",
            Setting::Case => "Options::cases",
            Setting::Text => "Options::text",
            Setting::Decimal => "Options::decimal",
            Setting::Encoding => "Options::encodings",
            Setting::Sheet => "Options::sheets",
            Setting::Id => "Options::id",
            Setting::RepeatedIds => "Options::repeated_ids",
            Setting::LooseIds => "Options::loose_ids",
            Setting::Reference => "Formula::with_reference",
            Setting::Family => "Family::from_str",
            Setting::Levels => "Family::with_levels",
            Setting::Integration => "Formula::with_integration",
            Setting::Method => "Options::method",
            Setting::Profile => "Profiles::at",
            Setting::Score => "Formula::with_score",
            Setting::Parameter(_) => "Family::with_shape",
        };
        match self.argument() {
            Some(argument) => write!(f, "`{argument}` in `{place}`"),
            None => write!(f, "`{place}`"),
        }
    }
}

impl Warning {
    pub(crate) fn new(
        concern: Concern,
        subjects: impl IntoIterator<Item = impl ToString>,
        message: impl Into<Message>,
    ) -> Self {
        let subjects = subjects.into_iter().map(|subject| subject.to_string()).collect();
        Self { concern, subjects, message: message.into() }
    }

    /// One that is about no column or term.
    pub(crate) fn general(concern: Concern, message: impl Into<Message>) -> Self {
        Self { concern, subjects: Vec::new(), message: message.into() }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { text, remedies: Vec::new() }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Remedy> for Message {
    fn from(remedy: Remedy) -> Self {
        let text = remedy.to_string();
        Self { remedies: vec![(0..text.len(), remedy)], text }
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Remedy { setting, column: None, value: None }.into()
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Deref for Warning {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_remedies_are_worded_anew() {
        let advice = message!["pass ", Setting::Missing.of("größe", -9), " or ", Setting::Kept];
        let message = message!["`Options::kept` is −9: ", advice, "."];
        assert_eq!(
            &*message,
            "`Options::kept` is −9: pass `größe=-9` in `Options::missing` or `Options::kept`."
        );
        let word = |remedy: &Remedy| format!("<{:?} {:?}>", remedy.setting, remedy.argument());
        assert_eq!(
            message.worded(word),
            "`Options::kept` is −9: pass <Missing Some(\"größe=-9\")> or <Kept None>."
        );
    }
}
