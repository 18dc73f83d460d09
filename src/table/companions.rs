//! The columns that go with each trait, such as the time of its event.

/// Column names in which `*` stands for the same text. In a trait's own, it stands for all of that if there is none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Companions {
    pub of_trait: String,
    pub others: Vec<String>,
}

impl Companions {
    /// The name of each column that goes with a trait.
    pub fn of(&self, name: &str) -> impl Iterator<Item = String> {
        let (prefix, suffix) = self.of_trait.split_once('*').unwrap_or_default();
        let stem = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)).unwrap_or(name);
        self.others.iter().map(move |other| other.replace('*', stem))
    }
}
