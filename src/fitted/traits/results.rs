//! The table of many traits' results, with a row for each.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use csv::StringRecord;
use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use super::{Reported, Sheet, Verdict, columns::DERIVED};
use crate::{
    Error, Remedy, Result,
    fitted::Fit,
    inference::Test,
    model::Cohort,
    table::{Journal, number_field},
};

/// The columns before the numbers, and those after the numbers and the tests.
const FIRST: [&str; 3] = ["trait", "status", "message"];
const LAST: [&str; 2] = ["warnings", "run"];

/// A CSV file to which each trait's result is added as it comes, and from which a killed run can go on.
pub struct Results {
    path: PathBuf,
    journal: Journal,
    headings: Vec<String>,
    sheet: Sheet,
    /// A short digest of each setting.
    run: String,
    /// A digest of each trait's own settings, by its name as it is read back.
    trait_digests: HashMap<String, String>,
    /// How each trait's fit ended, by its name as it is read back.
    verdicts: HashMap<String, Verdict>,
}

impl Results {
    /// Makes the file, or opens one that an earlier run left, and drops any torn last line.
    ///
    /// `settings` names all else that the results rest on, such as `("data", its_digest)`. A file that was made
    /// with another formula, family or setting is refused by that name, and left as it is. `trait_settings` gives
    /// whatever reaches only one trait, by its name.
    pub fn open<'a>(
        path: &Path,
        cohort: &Cohort,
        reported: Reported,
        settings: &[(&str, &[u8])],
        trait_settings: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Result<Self> {
        let terms = cohort.terms();
        let family = cohort.model().family();
        let formula = cohort.template().to_string();
        let family_name = family.to_string() + family.text().unwrap_or_default();
        let is_integrated = terms.levels.as_ref().is_some_and(|levels| levels.integrated.effects > 0);
        let family_name = family_name + if is_integrated { " by quadrature" } else { "" };
        let settings =
            [&[("formula", formula.as_bytes()), ("family", family_name.as_bytes())], settings].concat();
        let digested = |(name, text): (&str, String)| (Journal::as_read(name), digest(text.as_bytes()));
        let trait_digests = trait_settings.into_iter().map(digested).collect();
        let run = Vec::from_iter(settings.iter().map(|(_, bytes)| digest(bytes))).join("-");

        let (journal, mut text) = Journal::open(path).map_err(refusal(path))?;
        let sheet = Sheet::new(cohort, reported);
        let own = sheet.headings().concat();
        let headings = FIRST.map(String::from).into_iter().chain(own).chain(LAST.map(String::from));
        let mut this = Self {
            path: path.into(),
            journal,
            headings: headings.map(|name| Journal::as_read(&name)).collect(),
            sheet,
            run,
            trait_digests,
            verdicts: HashMap::default(),
        };
        this.resume(&text, &Vec::from_iter(settings.iter().map(|(name, _)| *name))).map_err(refusal(path))?;
        if let Some(records) = this.updated(&text).filter(|_| !this.verdicts.is_empty()) {
            text = this.journal.replace(records.into_iter()).map_err(refusal(path))?;
        }
        let kept = if this.verdicts.is_empty() { 0 } else { Journal::whole(&text).len() };
        this.journal.keep(kept);
        Ok(this)
    }

    /// How a trait's fit ended, if it has a row.
    pub fn verdict(&self, name: &str) -> Option<Verdict> {
        self.verdicts.get(&Journal::as_read(name)).copied()
    }

    /// Adds a trait's row. `word` words the remedies in its error or its warnings.
    pub fn add(&mut self, name: &str, result: &Result<Fit>, word: fn(&Remedy) -> String) -> Result<()> {
        let (verdict, message) = Verdict::of(result);
        let warnings =
            result.iter().flat_map(|fit| &fit.warnings).map(|warning| warning.message.worded(word));
        let warnings = Vec::from_iter(warnings).join(" | ");
        let first = [name, verdict.word(), &message.worded(word)].map(Journal::field);
        let (numbers, tests) = self.sheet.row(result.as_ref().ok());
        let tests = tests.into_iter().map(|test| test.map_or("NA".into(), |test| test.to_string()));
        let fields = first.into_iter().chain(numbers.into_iter().map(number_field)).chain(tests);
        // A spreadsheet may rewrite a name, such as 250.10, as another trait's. Its digest shows that.
        let name = Journal::as_read(name);
        let trait_digest = self.trait_digests.get(&name).map_or("", String::as_str);
        let run = format!("{}-{trait_digest}-{}", self.run, digest(name.as_bytes()));
        let fields = Vec::from_iter(fields.chain([Journal::field(&warnings), run]));
        if self.verdicts.is_empty() {
            let header = Vec::from_iter(self.headings.iter().map(|name| Journal::field(name)));
            self.journal.add(&header).map_err(refusal(&self.path))?;
        }
        self.journal.add(&fields).map_err(refusal(&self.path))?;
        self.verdicts.insert(name, verdict);
        Ok(())
    }

    /// Puts the rows of these traits in this order, after any others, and closes the file.
    pub fn finish<'a>(self, order: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let places: HashMap<_, _> = order.into_iter().map(Journal::as_read).zip(0usize..).collect();
        self.journal.sort(|name| places.get(name).copied()).map_err(refusal(&self.path))
    }

    /// Makes a row's level, its intervals and its ratios again.
    fn derive(&self, fields: &mut [String]) {
        let mut numbers = self.sheet.row(None).0;
        let fields = &mut fields[FIRST.len()..][..numbers.len()];
        let read = Vec::from_iter(fields.iter().map(|field| field.parse().unwrap_or(f64::NAN)));
        numbers.copy_from_slice(&read);
        self.sheet.derive(&mut numbers);
        let changed =
            fields.iter_mut().zip(numbers).zip(read).filter(|((_, new), old)| new.to_bits() != old.to_bits());
        changed.for_each(|((field, new), _)| *field = number_field(new));
    }

    /// Whether a header has this run's columns, but for those that the first release lacked, or that follow from the others.
    fn suits(&self, header: &StringRecord) -> bool {
        let of_coefficient = |name| {
            DERIVED.into_iter().chain(["df"]).map(move |part| Journal::as_read(&format!("{name}_{part}")))
        };
        let derived = self.sheet.coefficients.iter().flat_map(of_coefficient);
        let [_, tests] = self.sheet.headings();
        let tests = tests.iter().map(|heading| Journal::as_read(heading));
        let optional =
            HashSet::from_iter(derived.chain(tests).chain(["level", "aic_corrected"].map(String::from)));
        let is_needed = |name: &&str| !optional.contains(*name);
        header.iter().filter(is_needed).eq(self.headings.iter().map(String::as_str).filter(is_needed))
    }

    /// The records of a table that [suits](Self::suits) it, with this run's columns and level, unless it has those already.
    fn updated(&self, text: &[u8]) -> Option<Vec<Vec<String>>> {
        let mut records = Journal::records(Journal::whole(without_mark(text))).flatten();
        let header = records.next()?;
        let places = HashMap::from_iter(header.iter().zip(0usize..));
        let records = Vec::from_iter(records.filter(|record| !record.as_slice().is_empty()));
        let has_level = |record: &StringRecord| record[places["level"]].parse() == Ok(self.sheet.level);
        if header.iter().eq(&self.headings) && records.iter().all(has_level) {
            return None;
        }
        let update = |record: &StringRecord| {
            let field = |name: &str| places.get(name).map(|&place| &record[place]);
            // The first release had only Wald's tests.
            let test = |name: &str| {
                field(&format!("{}_p", name.strip_suffix("_test")?))
                    .filter(|p| *p != "NA")
                    .map(|_| Test::Wald.to_string())
            };
            let own =
                |name: &String| field(name).map(String::from).or_else(|| test(name)).unwrap_or("NA".into());
            let mut fields = Vec::from_iter(self.headings.iter().map(own));
            self.derive(&mut fields);
            fields
        };
        Some(std::iter::once(self.headings.clone()).chain(records.iter().map(update)).collect())
    }

    /// Takes note of the rows that the file has, if they are this run's.
    fn resume(&mut self, text: &[u8], settings: &[&str]) -> Result<(), String> {
        let refused = |problem: &str| format!("{problem}: write these results to another file, or delete it");
        let start = FIRST.join(",");
        let text = without_mark(text);
        let mut records = Journal::records(Journal::whole(text));
        let header = records.next().and_then(Result::ok).unwrap_or_default();
        let is_torn = text.starts_with(start.as_bytes()) || start.as_bytes().starts_with(text);
        if !(header.iter().take(FIRST.len()).eq(FIRST) || header.is_empty() && is_torn) {
            return Err(refused("exists, and is not a table of traits' results"));
        }
        let is_ours = self.suits(&header);
        for (record, line) in records.zip(2..) {
            if record.as_ref().is_ok_and(|fields| fields.iter().all(str::is_empty)) {
                continue;
            }
            let damaged = || refused(&format!("line {line} is damaged"));
            let record = record.ok().filter(|fields| fields.len() == header.len()).ok_or_else(damaged)?;
            let verdict =
                Verdict::ALL.into_iter().find(|verdict| verdict.word() == &record[1]).ok_or_else(damaged)?;
            let name = &record[0];
            let digests = Vec::from_iter(record[record.len() - 1].split('-'));
            let (theirs, [trait_digest, named]) = digests.split_last_chunk().ok_or_else(damaged)?;
            let pairs = settings.iter().zip(self.run.split('-').zip(theirs));
            let changed =
                Vec::from_iter(pairs.filter(|(_, (ours, theirs))| ours != *theirs).map(|(name, _)| *name));
            if theirs.len() == settings.len() && !changed.is_empty() {
                return Err(refused(&format!(
                    "was made by a run that differed in its {}",
                    changed.join(" and its ")
                )));
            } else if theirs.len() != settings.len() || !is_ours {
                return Err(refused("has other columns than these results have"));
            } else if *named != digest(name.as_bytes()) {
                return Err(format!(
                    "the trait in line {line} was not written as `{}`: mend its name, or delete the line",
                    name.escape_debug()
                ));
            } else if self.trait_digests.get(name).is_some_and(|ours| ours != trait_digest) {
                return Err(format!(
                    "has `{name}` from a run that differed in its options: delete line {line} to fit it again"
                ));
            }
            self.verdicts.insert(name.into(), verdict);
        }
        Ok(())
    }
}

/// A spreadsheet may have added a byte-order mark.
fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn digest(bytes: &[u8]) -> String {
    String::from_iter(Sha256::digest(bytes)[..5].iter().map(|byte| format!("{byte:02x}")))
}

fn refusal<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error::file(path, problem.to_string())
}
