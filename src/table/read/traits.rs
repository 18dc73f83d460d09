//! Finds the columns that are traits, and reads them a few at a time.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use glob::{MatchOptions, Pattern};
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::{Case, Missing, Options, Purpose, codes::cases, file::File, names::fold};
use crate::{
    Concern, Error, Result, Warning,
    error::nearest,
    table::{Column, Companions, Table, Trait},
};

/// The values read at a time, from Parquet and from text, which is scanned whole each time.
const PARQUET_VALUES: usize = 1 << 24;
const TEXT_VALUES: usize = 1 << 29;

/// The traits in some files, which it reads as it is advanced. One that cannot be read fails when it is fitted.
#[derive(Debug)]
pub struct Traits {
    /// The file whose rows the table has.
    path: PathBuf,
    /// These have no codes for a particular trait, and only the joined files that every trait's rows must be in.
    options: Options,
    /// In the files' order, each with its own codes for a missing value and for a case.
    unread: VecDeque<Unread>,
    /// The columns that go with some trait, by name.
    companions: IndexMap<String, Unread>,
    read: VecDeque<Trait>,
    at_a_time: usize,
    /// The codes that are no one trait's.
    shared_codes: String,
    /// Each file's length and last change, before anything was read.
    stamps: Vec<(PathBuf, Option<(u64, SystemTime)>)>,
}

#[derive(Clone, Debug)]
struct Unread {
    name: String,
    missing: Vec<Missing>,
    case: Option<Case>,
    is_parquet: bool,
    /// The file that has it.
    path: PathBuf,
}

/// What a file does in a run of traits.
#[derive(Clone, Copy, PartialEq)]
enum FileRole {
    /// The file has a column of the model.
    Covariates,
    /// The file has only IDs, and so lists the people to use.
    Filter,
    /// The file has other columns, so a person whom it lacks is missing for those alone.
    Traits,
}

impl FileRole {
    fn of(file: &File, columns: &IndexSet<&str>, options: &Options) -> Self {
        // PLINK's lists of people have both of its IDs, whichever is used.
        let ids = options.id.iter().flat_map(|names| names.split('=')).chain(["", "FID", "IID"]);
        let ids: IndexSet<_> = ids.map(fold).collect();
        let others: IndexSet<_> =
            file.names().iter().map(|name| fold(name)).filter(|name| !ids.contains(name)).collect();
        if others.is_empty() {
            Self::Filter
        } else if columns.iter().any(|name| others.contains(&fold(name))) {
            Self::Covariates
        } else {
            Self::Traits
        }
    }
}

impl Table {
    /// Reads `columns` as [`read`](Self::read) does, and finds the traits that go with them.
    ///
    /// Each of `traits` lists names, or patterns such as `icd_*`, between commas or on lines. A pattern leaves out
    /// `columns` and the IDs, with a warning. The options' codes may name their traits by a pattern too.
    ///
    /// A file with none of `columns` drops no rows, unless it has only IDs: a person whom it lacks is missing for its
    /// own traits. If the main file is such a one, and another has traits too, the table has the rows of the first
    /// file that has any of `columns`.
    pub fn read_with_traits<'a>(
        path: &Path,
        columns: impl IntoIterator<Item = &'a str>,
        traits: &[String],
        options: &Options,
    ) -> Result<(Self, Traits)> {
        Trait::refuse(&options.ranks)?;
        let columns: IndexSet<&str> = columns.into_iter().collect();
        let items = |list| {
            Vec::from_iter(str::split(list, [',', '\n']).map(str::trim).filter(|item| !item.is_empty()))
        };
        // These help to find the header.
        let named = columns.iter().copied().chain(traits.iter().flat_map(|list| items(list))).collect();
        let paths = [path].into_iter().chain(options.join.iter().map(AsRef::as_ref));
        let stamps = paths.clone().map(|path| (path.into(), stamp(path))).collect();
        let files = paths.map(|path| open(path, &named, options)).collect::<Result<Vec<_>>>()?;

        let mut names = Names::new(&files, &columns, options);
        for list in traits {
            let is_one = names.all.contains_key(list.as_str());
            if is_one { vec![list.as_str()] } else { items(list) }
                .into_iter()
                .try_for_each(|item| names.choose(item))?;
        }
        let companions = names.choose_companions(&options.companions)?;
        let (unread, mut options) = names.with_codes(options)?;
        let mut roles =
            Vec::from_iter(files.iter().map(|file| (file.path(), FileRole::of(file, &columns, &options))));
        // Repeated measures need the main file's rows, and so does a model that uses its ID.
        let uses_id = |name: &str| columns.iter().any(|column| fold(column) == fold(name));
        let may_repeat =
            options.repeated_ids || options.id.iter().flat_map(|names| names.split('=')).any(uses_id);
        if roles[0].1 == FileRole::Traits
            && !may_repeat
            && unread.iter().any(|pending| pending.path != path)
            && let Some(first) = roles.iter().position(|&(_, role)| role == FileRole::Covariates)
        {
            roles[..=first].rotate_right(1);
        }
        let path = roles[0].0;
        let joined = &roles[1..];
        options.join = joined.iter().map(|&(path, _)| path.into()).collect();
        let mut table = Self::read(path, columns.iter().copied(), &options)?;
        table.warnings.append(&mut names.warnings);
        table.keep_rows_without_traits(joined, &unread)?;

        let values =
            if unread.iter().all(|pending| pending.is_parquet) { PARQUET_VALUES } else { TEXT_VALUES };
        let at_a_time = values.div_ceil(table.rows().max(1));
        // Reading the covariates has checked the IDs, and the codes for other columns.
        let missing = options.missing.iter().filter(|missing| missing.column.is_none()).cloned().collect();
        let id =
            if options.join.is_empty() && values == PARQUET_VALUES { Vec::new() } else { options.id.clone() };
        let required = joined.iter().filter(|(_, role)| *role != FileRole::Traits);
        let join = required.map(|&(path, _)| path.into()).collect();
        let options = Options { missing, cases: Vec::new(), id, join, repeated_ids: true, ..options };
        let shared_codes = format!("{:?}", (&options.missing, &table.codes));
        let (companions, unread): (VecDeque<_>, _) =
            unread.into_iter().partition(|pending| companions.contains(&pending.name));
        let companions = companions.into_iter().map(|pending| (pending.name.clone(), pending)).collect();
        let at_a_time = at_a_time.div_ceil(1 + options.companions.others.len());
        let read = VecDeque::new();
        Ok((
            table,
            Traits { path: path.into(), options, unread, companions, read, at_a_time, shared_codes, stamps },
        ))
    }

    /// Forgets which rows the files of traits lack, now that reading the covariates has checked their IDs.
    fn keep_rows_without_traits(
        &mut self,
        joined: &[(&Path, FileRole)],
        traits: &VecDeque<Unread>,
    ) -> Result<()> {
        let origins = Arc::get_mut(&mut self.origins.files)
            .ok_or_else(|| Error::Internal("a table that was just read shares its origins".into()))?;
        for (origin, &(path, _)) in
            origins[1..].iter_mut().zip(joined).filter(|(_, (_, role))| *role == FileRole::Traits)
        {
            origin.partners = None;
            if traits.iter().all(|pending| pending.path != path) {
                let text = format!(
                    "{} has no covariate and none of these traits, so it drops no rows: only a file of IDs alone does",
                    path.display()
                );
                self.warnings.push(Warning::general(Concern::Reading, text));
            }
        }
        Ok(())
    }
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let of_file =
        |file: &PathBuf| file.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok();
    let stamps = super::files_of(path).iter().map(of_file).collect::<Option<Vec<_>>>()?;
    stamps.into_iter().reduce(|(total, latest), (length, time)| (total + length, latest.max(time)))
}

fn open(path: &Path, named: &IndexSet<&str>, options: &Options) -> Result<File> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        let problem = "is a pipe, but traits are read in several passes: save it as a file";
        return Err(Error::file(path, problem));
    }
    File::open(path, named, options)
}

struct Names<'a> {
    all: IndexMap<&'a str, Name<'a>>,
    warnings: Vec<Warning>,
}

#[derive(Default)]
struct Name<'a> {
    /// The files that have a column of this name, once for each.
    files: Vec<&'a File>,
    /// What keeps it from being a trait.
    role: Option<&'static str>,
    is_chosen: bool,
}

impl<'a> Names<'a> {
    fn new(files: &'a [File], columns: &IndexSet<&str>, options: &Options) -> Self {
        let mut all = IndexMap::<_, Name>::new();
        for file in files {
            let names = file.names().iter().filter(|name| !name.is_empty());
            names.for_each(|name| all.entry(name.as_str()).or_default().files.push(file));
        }
        let ids = options.id.iter().flat_map(|names| names.split('=')).map(|name| (name, "an ID"));
        for (name, role) in columns.iter().map(|&name| (name, "used by the model")).chain(ids) {
            let is_exact = all.contains_key(name);
            let folded = fold(name);
            let is_match = |heading: &str| if is_exact { heading == name } else { fold(heading) == folded };
            let matching = all.iter_mut().filter(|(heading, _)| is_match(heading));
            matching.for_each(|(_, entry)| entry.role = Some(role));
        }
        Self { all, warnings: Vec::new() }
    }

    /// The places of the column with this name, or else of those that it matches as a pattern.
    fn matching(&self, item: &str, case_sensitive: bool) -> Result<Vec<usize>> {
        if let Some(place) = self.all.get_index_of(item) {
            return Ok(vec![place]);
        }
        let pattern = Pattern::new(item).map_err(|error| {
            Error::input(item, format!("is neither a column nor a pattern ({})", error.msg))
        })?;
        let options = MatchOptions { case_sensitive, ..MatchOptions::new() };
        let names = self.all.keys().enumerate();
        Ok(names.filter(|(_, name)| pattern.matches_with(name, options)).map(|(place, _)| place).collect())
    }

    /// The matching places, and whether case was ignored, which it is only if nothing matches as written.
    fn found(&self, item: &str) -> Result<(Vec<usize>, bool)> {
        let exact = self.matching(item, true)?;
        Ok(if exact.is_empty() { (self.matching(item, false)?, true) } else { (exact, false) })
    }

    fn choose(&mut self, item: &str) -> Result<()> {
        let (found, is_respelt) = self.found(item)?;
        let (free, taken): (Vec<_>, Vec<_>) = found.into_iter().partition(|&i| self.all[i].role.is_none());
        let name = |&place: &usize| *self.all.get_index(place).expect("it was found there").0;
        let listed = |places: &[usize]| {
            let more =
                if places.len() > 8 { format!(" and {} more", places.len() - 8) } else { String::new() };
            format!("`{}`{more}", Vec::from_iter(places.iter().take(8).map(name)).join("`, `"))
        };
        let problem = match (&free[..], &taken[..]) {
            ([], []) => {
                let hint = nearest(item, self.all.keys().copied());
                let all = Vec::from_iter(0..self.all.len());
                Some(format!("matches no column among {}{hint}", listed(&all)))
            }
            ([], [only]) if name(only) == item => {
                self.all[*only].role.map(|role| format!("is {role}, and cannot be a trait too"))
            }
            ([], _) => {
                Some(format!("matches only {}, and no covariate or ID can be a trait", listed(&taken)))
            }
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Error::input(item, problem));
        }
        let respelt = is_respelt.then(|| format!("`{item}` is taken to mean {}", listed(&free)));
        let left_out = (!taken.is_empty()).then(|| {
            format!("`{item}` matches {} too, but no covariate or ID is fitted as a trait", listed(&taken))
        });
        self.warnings
            .extend(respelt.into_iter().chain(left_out).map(|text| Warning::general(Concern::Reading, text)));
        free.into_iter().for_each(|place| self.all[place].is_chosen = true);
        Ok(())
    }

    /// Also chooses the columns that go with each chosen one, and returns their names. None of those is then a trait.
    fn choose_companions(&mut self, companions: &Companions) -> Result<IndexSet<String>> {
        let chosen =
            Vec::from_iter(self.all.iter().filter(|(_, entry)| entry.is_chosen).map(|(&name, _)| name));
        let names = IndexSet::<_>::from_iter(chosen.iter().flat_map(|name| companions.of(name)));
        for &name in chosen.iter().filter(|&&name| !names.contains(name)) {
            for companion in companions.of(name) {
                let lacking =
                    || Error::input(name, format!("needs the column `{companion}`, which no file has"));
                self.all.get_mut(&*companion).ok_or_else(lacking)?.is_chosen = true;
            }
        }
        Ok(names)
    }

    /// The chosen traits, each with its codes, and the options that are left for the covariates.
    fn with_codes(&self, options: &Options) -> Result<(VecDeque<Unread>, Options)> {
        let mut unread = IndexMap::new();
        for (place, (&name, entry)) in self.all.iter().enumerate().filter(|(_, (_, entry))| entry.is_chosen) {
            if let [one, other, ..] = entry.files[..] {
                let [one, other] = [one, other].map(|file| file.path().display().to_string());
                let problem = if one == other {
                    format!("names two columns of {one}")
                } else {
                    format!("is in both {one} and {other}")
                };
                return Err(Error::input(name, problem + ": rename one"));
            }
            let is_parquet = entry.files[0].header_line().is_none();
            let path = entry.files[0].path().into();
            let pending = Unread { name: name.into(), missing: Vec::new(), case: None, is_parquet, path };
            unread.insert(place, pending);
        }
        if unread.is_empty() {
            return Err(Error::input("traits", "must name a column"));
        }
        // A pattern that reaches no trait is left too, for the reader to refuse.
        let mut rest = Options { missing: Vec::new(), cases: Vec::new(), ..options.clone() };
        let reach = |column: &str| self.found(column).unwrap_or_default().0;
        let is_pattern = |column: &str| {
            !self.all.contains_key(column) && reach(column).iter().any(|&place| self.all[place].is_chosen)
        };
        for missing in &options.missing {
            for place in missing.column.iter().flat_map(|column| reach(column)) {
                if let Some(pending) = unread.get_mut(&place) {
                    let mut missing = missing.clone();
                    missing.column = Some(pending.name.clone());
                    pending.missing.push(missing);
                }
            }
            rest.missing
                .extend((!missing.column.as_deref().is_some_and(is_pattern)).then(|| missing.clone()));
        }
        // A trait's own name counts for more than a pattern, and a later pattern for more than an earlier.
        let (patterns, exact): (Vec<_>, Vec<_>) =
            options.cases.iter().partition(|case| is_pattern(&case.column));
        for case in patterns.into_iter().chain(exact.iter().copied()) {
            for place in reach(&case.column) {
                if let Some(pending) = unread.get_mut(&place) {
                    pending.case = Some(Case { column: pending.name.clone(), value: case.value.clone() });
                }
            }
        }
        rest.cases.extend(exact.into_iter().cloned());
        Ok((unread.into_values().collect(), rest))
    }
}

impl Traits {
    /// The traits that are still to come, in the order of the files' columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.read.iter().map(Trait::name).chain(self.unread.iter().map(|pending| &*pending.name))
    }

    /// A text that stands for the codes of the covariates, and one for those of each trait that is still unread.
    #[doc(hidden)]
    pub fn codes(&self) -> (&str, impl Iterator<Item = (&str, String)>) {
        let codes = |pending: &Unread| format!("{:?}", (&pending.missing, &pending.case));
        let with_companions = move |pending: &Unread| {
            let others =
                self.options.companions.of(&pending.name).filter_map(|name| self.companions.get(&name));
            codes(pending) + &String::from_iter(others.map(codes))
        };
        (
            &self.shared_codes,
            self.unread.iter().map(move |pending| (&*pending.name, with_companions(pending))),
        )
    }

    /// Keeps the traits whose name passes the test.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.read.retain(|ready| is_wanted(ready.name()));
        self.unread.retain(|pending| is_wanted(&pending.name));
    }

    /// Some traits of one file.
    fn table(&self, path: &Path, batch: &[Unread]) -> Result<Table> {
        let mut options = Options { purpose: Purpose::Traits, ..self.options.clone() };
        if path != self.path && options.join.iter().all(|joined| joined != path) {
            options.join.push(path.into());
        }
        options.missing.extend(batch.iter().flat_map(|pending| pending.missing.clone()));
        Table::read(&self.path, batch.iter().map(|pending| &*pending.name), &options)
    }

    fn read_with_companions(&mut self, batch: &[Unread]) -> Result<()> {
        let companions = &self.options.companions;
        let each = companions.others.len();
        let names = Vec::from_iter(batch.iter().flat_map(|pending| companions.of(&pending.name)));
        let others = names.iter().filter_map(|name| self.companions.get(name));
        let mut all = Vec::from_iter(batch.iter().chain(others).cloned());
        // A file of text is scanned whole for each run of its columns.
        all[batch.len()..].sort_by(|a, b| a.path.cmp(&b.path));
        all.chunk_by(|a, b| a.path == b.path).try_for_each(|of_file| self.read(of_file))?;
        let mut others = IndexMap::<_, _>::from_iter(
            self.read.drain(batch.len()..).map(|other| (other.name.clone(), other)),
        );
        let mut others = names.iter().filter_map(|name| others.swap_remove(name));
        self.read =
            self.read.drain(..).map(|ready| others.by_ref().take(each).fold(ready, Trait::with)).collect();
        Ok(())
    }

    /// If a batch cannot be read together, halving finds the columns at fault.
    fn read(&mut self, batch: &[Unread]) -> Result<()> {
        match (self.table(&batch[0].path, batch), batch) {
            (Ok(mut table), _) => {
                let taken = batch.iter().map(|pending| table.take_trait(&pending.name));
                let taken = taken.collect::<Result<Vec<_>>>()?.into_par_iter().zip(batch);
                self.read.par_extend(taken.map(|(Trait { name, table, weights }, Unread { case, .. })| {
                    Trait { name, weights, table: table.and_then(|table| recoded(table, case.as_ref())) }
                }));
            }
            (Err(error), [only]) => {
                // The fault may be the files', and then no trait is to be blamed for it.
                self.table(&only.path, &[])?;
                self.read.push_back(Trait { name: only.name.clone(), table: Err(error), weights: None });
            }
            (Err(_), _) => batch.chunks(batch.len().div_ceil(2)).try_for_each(|half| self.read(half))?,
        }
        Ok(())
    }
}

fn recoded(mut table: Table, case: Option<&Case>) -> Result<Table> {
    if let Some(case) = case {
        table.columns[0] = Column::Numbers(cases(&table.columns[0], case, table.ranks())?);
    }
    Ok(table)
}

impl Iterator for Traits {
    type Item = Result<Trait>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.read.is_empty() && !self.unread.is_empty() {
            let batch = Vec::from_iter(self.unread.drain(..self.at_a_time.min(self.unread.len())));
            let read = self.read_with_companions(&batch);
            // Rows of another version of a file would be fitted to the wrong people's covariates.
            if let Some((path, _)) = self.stamps.iter().find(|(path, first)| stamp(path) != *first) {
                self.read.clear();
                return Some(Err(Error::file(path, "has changed since the run began")));
            } else if let Err(error) = read {
                return Some(Err(error));
            }
        }
        self.read.pop_front().map(Ok)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.read.len() + self.unread.len();
        (count, Some(count))
    }
}

impl ExactSizeIterator for Traits {}
