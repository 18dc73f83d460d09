//! Puts the rows of a joined file in the order of the main file's, by their IDs.
//!
//! IDs match as typed. Those that would match if they were read as numbers, or in one letter case,
//! are pointed out, since only the user knows whether `007` is `7`.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt};

use rayon::prelude::*;

use super::{Options, file::Loaded};
use crate::{
    Error, Result,
    table::{
        Column,
        hints::{is_number, printable},
        origin::Partner,
    },
};

type Key<'a> = Cow<'a, str>;

pub(super) struct Join<'a> {
    main: &'a Loaded,
    options: &'a Options,
}

impl<'a> Join<'a> {
    pub fn new(main: &'a Loaded, options: &'a Options, id_is_used: bool) -> Result<Self> {
        // A column with a level for each row shows, at no cost, that no ID recurs as typed.
        let is_distinct = main.ids.iter().any(|(_, id)| id.levels.len() == main.origin.rows);
        if !options.repeated_ids && !id_is_used && (options.loose_ids || !is_distinct) {
            main.index(options.loose_ids, "if these are repeated measures, pass --repeated-ids")?;
        }
        Ok(Self { main, options })
    }

    pub fn align(&self, other: &mut Loaded, warnings: &mut Vec<String>) -> Result<()> {
        let index = other.index(self.options.loose_ids, "a joined file needs one row for each ID")?;
        let partner = |row| match self.main.key(row, self.options.loose_ids) {
            Some(key) => index.get(&key).map_or(Partner::Unmatched, |&row| Partner::Row(row)),
            None => Partner::Unnamed,
        };
        let partners: Vec<_> = (0..self.main.origin.rows).into_par_iter().map(partner).collect();
        let rows = partners.iter().map(|&partner| match partner {
            Partner::Row(row) => Some(row as usize),
            _ => None,
        });

        let mut is_spare = vec![true; other.origin.rows];
        rows.clone().flatten().for_each(|row| is_spare[row] = false);
        let unmatched: Vec<_> =
            (0..partners.len()).filter(|&row| partners[row] == Partner::Unmatched).collect();
        let lookalikes = self.lookalikes(&unmatched, other, &is_spare).unwrap_or_default();
        let (main_path, path) = (self.main.origin.path.display(), other.origin.path.display());
        if !is_spare.contains(&false) {
            let (ours, theirs) = (other.some_ids(), self.main.some_ids());
            let problem =
                format!("has no ID in common with {main_path} ({ours} against {theirs}){lookalikes}");
            return Err(Error::File { path: other.origin.path.clone(), problem });
        }
        if let Some(&first) = unmatched.first() {
            warnings.push(format!(
                "{path} has no partner for {} of the {} rows of {main_path}, such as {}{lookalikes}",
                unmatched.len(),
                partners.len(),
                self.main.shown(first),
            ));
        }

        for (name, column) in &mut other.columns {
            let stray = stray(column).filter(|_| !self.options.text.contains(name));
            column.select(rows.clone());
            // A word in a row that is left behind must not turn numbers into a factor.
            if let (Some((row, word)), Column::Labels(labels)) = (stray, &column)
                && let Some(numbers) = labels.numbers()
            {
                *column = Column::Numbers(numbers.to_vec());
                let place = other.origin.place(row);
                warnings
                    .push(format!("`{name}` is read as numbers, since `{word}` in {place} has no partner"));
            }
        }
        other.origin.partners = Some(partners);
        Ok(())
    }

    /// A hint about rows on both sides that are left over only because of how their IDs are written.
    fn lookalikes(&self, unmatched: &[usize], other: &Loaded, is_spare: &[bool]) -> Option<String> {
        unmatched.first()?;
        let spare = (0..is_spare.len()).filter(|&row| is_spare[row]);
        let spare: HashMap<_, _> = spare.filter_map(|row| Some((other.key(row, true)?, row))).collect();
        let mut pairs =
            unmatched.iter().filter_map(|&row| Some((row, *spare.get(&self.main.key(row, true)?)?)));
        let (row, partner) = pairs.next()?;
        Some(format!(
            "; --loose-ids would match {} more, by taking {} for {}",
            pairs.count() + 1,
            self.main.shown(row),
            other.shown(partner)
        ))
    }
}

impl Loaded {
    /// None if any part of the ID is missing.
    fn key(&self, row: usize, loose: bool) -> Option<Key<'_>> {
        let mut parts =
            self.ids.iter().map(|(_, id)| id.get(row).map(|id| if loose { plain(id) } else { id.into() }));
        let first = parts.next()??;
        parts.try_fold(first, |key, part| Some(format!("{key}\0{}", part?).into()))
    }

    /// The row of each ID.
    fn index(&self, loose: bool, advice: &str) -> Result<HashMap<Key<'_>, u32>> {
        let mut index = HashMap::with_capacity(self.origin.rows);
        for row in 0..self.origin.rows {
            if let Some(earlier) = self.key(row, loose).and_then(|key| index.insert(key, row as u32)) {
                let [one, other] = [earlier as usize, row].map(|row| match self.origin.lines.of(row) {
                    Some(line) => format!("line {line}"),
                    None => format!("row {}", row + 1),
                });
                let is_plink = matches!(&self.ids[..], [(name, _)] if name == "IID");
                let families = if is_plink {
                    "; if an IID is unique only in its family, pass `--id FID,IID`"
                } else {
                    ""
                };
                let problem =
                    format!("{one} and {other} both have the ID {}: {advice}{families}", self.shown(row));
                return Err(Error::File { path: self.origin.path.clone(), problem });
            }
        }
        Ok(index)
    }

    fn shown(&self, row: usize) -> String {
        let parts: Vec<_> = self.ids.iter().map(|(_, id)| id.get(row).unwrap_or("NA")).collect();
        format!("`{}`", printable(&parts.join(" ")))
    }

    fn some_ids(&self) -> String {
        (0..self.origin.rows.min(3)).map(|row| self.shown(row)).collect::<Vec<_>>().join(", ")
    }
}

/// The row and text of the first word in a column that is otherwise numeric.
fn stray(column: &Column) -> Option<(usize, String)> {
    let Column::Labels(labels) = column else { return None };
    let (row, word) = labels.are_spoilt_numbers().then(|| labels.find(|label| !is_number(label)))??;
    Some((row, printable(word)))
}

/// An ID without what spreadsheets, pandas and R do to one: `007`, `7.0`, `1e+05`, or another case.
fn plain(id: &str) -> Key<'_> {
    match (id.parse::<i128>(), id.parse::<f64>()) {
        (Ok(whole), _) => whole.to_string(),
        // Beyond 2⁵³, different IDs would round to one number.
        (_, Ok(number)) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => number.to_string(),
        _ => id.to_lowercase(),
    }
    .into()
}
