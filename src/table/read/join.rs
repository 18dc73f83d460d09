//! Puts the rows of a joined file in the order of the main file's, by their IDs.
//!
//! IDs match as typed. Those that would match if they were read as numbers, or in one letter case,
//! are pointed out, since only the user knows whether `007` is `7`.
//!
//! Each rank holds a share of both files, and asks all ranks for the partners of its own rows.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use foldhash::{HashMap, HashMapExt};

use super::{Options, file::Loaded};
use crate::{
    Concern, Error, Message, Result, Setting, Warning,
    message::message,
    ranks::Ranks,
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
        let is_distinct =
            options.ranks.is_alone() && main.ids.iter().any(|(_, id)| id.levels.len() == main.total);
        if !options.repeated_ids && !id_is_used && (options.loose_ids || !is_distinct) {
            main.index(options, message!["if these are repeated measures, pass ", Setting::RepeatedIds])?;
        }
        Ok(Self { main, options })
    }

    pub fn align(&self, joined: &mut Loaded, warnings: &mut Vec<Warning>) -> Result<()> {
        let main = self.main;
        let Options { ranks, loose_ids, .. } = self.options;
        let index = joined.index(self.options, "a joined file needs one row for each ID".into())?;
        let first = joined.origin.rows.start;
        let is_taken = Vec::from_iter(joined.origin.rows.clone().map(|_| AtomicBool::new(false)));
        let take = |key: &Key| {
            index.get(&**key).copied().inspect(|&row| is_taken[row as usize - first].store(true, Relaxed))
        };
        let found = ranks.ask("the partners", main.len(), |row| main.key(row, *loose_ids), take)?;
        let partners = Vec::from_iter(found.iter().enumerate().map(|(row, found)| match *found {
            Some(row) => Partner::Row(row),
            None if main.key(row, false).is_some() => Partner::Unmatched,
            None => Partner::Unnamed,
        }));

        let unmatched: Vec<_> =
            (0..partners.len()).filter(|&row| partners[row] == Partner::Unmatched).collect();
        let example = ranks.first("a row with no partner", unmatched.first().map(|&row| main.shown(row)))?;
        let spare = (0..joined.len()).filter(|&row| !is_taken[row].load(Relaxed));
        let lookalikes = example.as_ref().map(|_| self.lookalikes(&unmatched, joined, spare)).transpose()?;
        let lookalikes = lookalikes.unwrap_or_default();
        let main_path = main.origin.path.display();
        let path = joined.origin.path.display();
        if !ranks.any("the rows with a partner", found.iter().any(Option::is_some))? {
            let ours = joined.some_ids(ranks)?;
            let theirs = main.some_ids(ranks)?;
            let problem = message![
                format!("has no ID in common with {main_path} ({ours} against {theirs})"),
                lookalikes
            ];
            return Err(Error::file(&joined.origin.path, problem));
        }
        if let Some(example) = example {
            let finding = format!(
                "{path} has no partner for {} of the {} rows of {main_path}, such as {example}",
                ranks.sum("the rows with no partner", unmatched.len())?,
                main.total,
            );
            warnings.push(Warning::general(Concern::UnmatchedRows, message![finding, lookalikes]));
        }

        for (name, column) in &mut joined.columns {
            let stray = stray(column, first, ranks)?.filter(|_| !self.options.text.contains(name));
            column.select(first, found.len(), |row| Some(found[row]? as usize), ranks)?;
            // A word in a row that is left behind must not turn numbers into a factor.
            if let (Some((row, word)), Column::Labels(labels)) = (stray, &column)
                && let Some(numbers) = labels.numbers()
            {
                *column = Column::Numbers(numbers.to_vec());
                let place = joined.origin.place(row);
                let text = format!("`{name}` is read as numbers, since `{word}` in {place} has no partner");
                warnings.push(Warning::new(Concern::Reading, [name], text));
            }
        }
        joined.origin.partners = Some(partners);
        Ok(())
    }

    /// A hint about rows on both sides that are left over only because of how their IDs are written.
    fn lookalikes(
        &self,
        unmatched: &[usize],
        joined: &Loaded,
        spare: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Message> {
        let main = self.main;
        let ranks = &self.options.ranks;
        let topic = "IDs that look alike";
        let spare: HashMap<_, _> =
            spare.rev().filter_map(|row| Some((joined.key(row, true)?, row))).collect();
        let shown = |key: &Key| Some(joined.shown(*spare.get(&**key)?));
        let found = ranks.ask(topic, unmatched.len(), |i| main.key(unmatched[i], true), shown)?;
        let count = ranks.sum(topic, found.iter().flatten().count())?;
        let example = unmatched.iter().zip(found).find_map(|(&row, id)| Some([id?, main.shown(row)]));
        Ok(ranks.first(topic, example)?.map_or_else(Message::default, |[theirs, ours]| {
            message![
                "; ",
                Setting::LooseIds,
                format!(" would match {count} more, by taking {ours} for {theirs}")
            ]
        }))
    }
}

/// These methods count rows from this rank's first.
impl Loaded {
    fn len(&self) -> usize {
        self.origin.rows.len()
    }

    /// None if any part of the ID is missing.
    fn key(&self, row: usize, loose: bool) -> Option<Key<'_>> {
        let mut parts =
            self.ids.iter().map(|(_, id)| id.get(row).map(|id| if loose { loose_id(id) } else { id.into() }));
        let first = parts.next()??;
        parts.try_fold(first, |key, part| Some(format!("{key}\0{}", part?).into()))
    }

    /// The file's row for each ID on this rank. No ID may recur on any.
    fn index(&self, options: &Options, advice: Message) -> Result<HashMap<Key<'_>, u32>> {
        let ranks = &options.ranks;
        let key = |row| self.key(row, options.loose_ids);
        let mut index = HashMap::with_capacity(self.len());
        let first = self.origin.rows.start;
        let mut repeat = (0..self.len()).find_map(|row| {
            let earliest = *index.entry(key(row)?).or_insert((first + row) as u32) as usize;
            (earliest < first + row).then_some((row, earliest))
        });
        if !ranks.is_alone() {
            let found = ranks.ask("IDs that recur", self.len(), key, |key| index.get(&**key).copied())?;
            let mut earliest =
                found.iter().enumerate().filter_map(|(row, earliest)| Some((row, (*earliest)? as usize)));
            repeat = earliest.find(|&(row, earliest)| earliest < first + row);
        }
        let refusal = repeat.map(|(row, earliest)| {
            let [one, other] = [earliest, first + row].map(|row| self.origin.lines.place(row));
            let is_plink = matches!(&self.ids[..], [(name, _)] if name == "IID");
            let families =
                message!["; if an IID is unique only in its family, pass ", Setting::Id.to("FID,IID")];
            let families = if is_plink { families } else { Message::default() };
            let problem = message![
                format!("{one} and {other} both have the ID {}: ", self.shown(row)),
                advice,
                families
            ];
            Error::file(&self.origin.path, problem)
        });
        ranks.check("IDs that recur", refusal.map_or(Ok(index), Err))
    }

    fn shown(&self, row: usize) -> String {
        let parts: Vec<_> = self.ids.iter().map(|(_, id)| id.get(row).unwrap_or("NA")).collect();
        format!("`{}`", printable(&parts.join(" ")))
    }

    fn some_ids(&self, ranks: &Ranks) -> Result<String> {
        let rows = (0..self.len()).take(3usize.saturating_sub(self.origin.rows.start));
        Ok(ranks.gather("some IDs", Vec::from_iter(rows.map(|row| self.shown(row))))?.concat().join(", "))
    }
}

/// The row and text of the first word in a column that is otherwise numeric, and that starts at row `first`.
fn stray(column: &Column, first: usize, ranks: &Ranks) -> Result<Option<(usize, String)>> {
    match column {
        Column::Labels(labels) if labels.are_spoilt_numbers(ranks)? => {
            let found = labels.find(|label| !is_number(label));
            ranks.first("the first word", found.map(|(row, word)| (first + row, printable(word))))
        }
        _ => Ok(None),
    }
}

/// An ID without what spreadsheets, pandas and R do to one: `007`, `7.0`, `1e+05`, or another case.
fn loose_id(id: &str) -> Key<'_> {
    match (id.parse::<i128>(), id.parse::<f64>()) {
        (Ok(integer), _) => integer.to_string(),
        // Beyond 2⁵³, different IDs would round to one number.
        (_, Ok(number)) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => number.to_string(),
        _ => id.to_lowercase(),
    }
    .into()
}
