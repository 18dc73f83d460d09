//! Finds the file and the position of each column that is named.

use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;

use super::{
    Options,
    file::{File, Request, Role},
};
use crate::{
    Concern, Error, Message, Result, Setting, Warning,
    error::nearest,
    message::message,
    table::hints::{also_unknown, in_formula, printable},
};

/// How many of a file's names a message lists.
const SHOWN: usize = 20;

/// What an ID option calls a first column with no heading. It is R's name for it.
const ROW_NAMES: &str = "row.names";

pub(super) fn encoding_advice() -> Message {
    message![
        "name the file's encoding, as in ",
        Setting::Encoding.to("windows-1252"),
        ", or save it as \"CSV UTF-8\""
    ]
}

pub(super) struct Layout<'a> {
    /// For each file, its IDs and then the columns that it supplies.
    pub requests: Vec<Vec<Request<'a>>>,
    /// Whether a column of the main file's ID is also wanted for itself.
    pub id_is_used: bool,
    pub warnings: Vec<Warning>,
}

/// A file's index, and a position among its names.
type Location = (usize, usize);

impl<'a> Layout<'a> {
    pub fn new(files: &'a [File], wanted: &IndexSet<&'a str>, options: &'a Options) -> Result<Self> {
        let ids = |file| options.id.iter().map(|names| id(file, names)).collect::<Result<Vec<_>>>();
        let requests = files.iter().map(ids).collect::<Result<_>>()?;
        let mut this = Self { requests, id_is_used: false, warnings: Vec::new() };
        for &name in wanted {
            let locations = locations(files, name, wanted);
            let (file, position) = *locations.first().ok_or_else(|| all_unknown(files, name, wanted))?;
            let is_id = |&(file, position): &Location| {
                this.requests[file]
                    .iter()
                    .any(|request| request.role == Role::Id && request.position == position)
            };
            match locations[1..].iter().find(|location| !is_id(location)) {
                Some(&(other, _)) if other == file => return Err(twice(&files[file], name)),
                Some(&(other, _)) => {
                    let [one, other] = [file, other].map(|file| files[file].path().display());
                    return Err(Error::input(
                        name,
                        format!("is in both {one} and {other}: rename it in one"),
                    ));
                }
                None => this.id_is_used |= is_id(&(file, position)),
            }
            let heading = &files[file].names()[position];
            if !heading.nfc().eq(name.nfc()) {
                let path = files[file].path().display();
                let text = format!("`{name}` is read from the column `{heading}` of {path}");
                this.warnings.push(Warning::new(Concern::Reading, [name], text));
            }
            let request = Request::new(name, position, options.role_of(name));
            this.requests[file].push(Request {
                missing: options.missing_in(name),
                kept: options.kept_in(name),
                ..request
            });
        }

        // An option may name a column that this model does not use, but a slip must not go unnoticed.
        let coded = options.missing.iter().filter_map(|missing| missing.column.as_deref());
        for name in coded.chain(options.cases.iter().map(|case| case.column.as_str())) {
            let mut unused =
                files.iter().flat_map(File::names).filter(|heading| !wanted.contains(heading.as_str()));
            let respelt = wanted.iter().find(|other| fold(other) == fold(name));
            match respelt {
                _ if wanted.contains(name) => {}
                Some(other) => {
                    return Err(Error::input(name, format!("is `{other}` in the model: write that")));
                }
                None if unused.any(|heading| heading == name) => {}
                None => return Err(unknown(files, name)),
            }
        }
        Ok(this)
    }
}

/// What two names share if they differ only in case, in how an accent is encoded, or by PLINK's `#`.
pub(super) fn fold(name: &str) -> String {
    name.trim_start_matches('#').trim().to_lowercase().nfc().collect()
}

/// The columns of this name or, if there are none, those like it that are not wanted for themselves.
fn locations(files: &[File], name: &str, wanted: &IndexSet<&str>) -> Vec<Location> {
    let such_that = |matches: &dyn Fn(&str) -> bool| -> Vec<Location> {
        let every = (0..files.len()).flat_map(|i| (0..files[i].names().len()).map(move |j| (i, j)));
        every.filter(|&(i, j)| matches(&files[i].names()[j])).collect()
    };
    let exact = such_that(&|found| found == name);
    let folded = fold(name);
    let is_alike = |found: &str| fold(found) == folded && !wanted.contains(found);
    if exact.is_empty() { such_that(&is_alike) } else { exact }
}

/// The first of an ID's alternative names that the file has.
fn id<'a>(file: &'a File, names: &str) -> Result<Request<'a>> {
    let files = std::slice::from_ref(file);
    for name in names.split('=') {
        match locations(files, name, &IndexSet::new())[..] {
            [] if name == ROW_NAMES && file.names().first().is_some_and(String::is_empty) => {
                return Ok(Request::new(ROW_NAMES, 0, Role::Id));
            }
            [] => {}
            [(_, position)] => return Ok(Request::new(&file.names()[position], position, Role::Id)),
            _ => return Err(twice(file, name)),
        }
    }
    let hint = match nearest(names, file.names().iter().map(String::as_str)) {
        hint if hint.is_empty() => {
            message!["; if the files name it differently, write it as in ", Setting::Id.to("eid=IID")]
        }
        hint => hint.into(),
    };
    Err(file.refuse(message![format!("has no ID column `{names}` ("), listing(file), ")", hint]))
}

fn twice(file: &File, name: &str) -> Error {
    file.refuse(format!("has two columns named `{name}`"))
}

/// The `first` name that no file has, and any others among those that are wanted.
fn all_unknown(files: &[File], first: &str, wanted: &IndexSet<&str>) -> Error {
    let later = wanted.iter().copied().skip_while(|name| *name != first).skip(1).take(1000);
    let others = later.filter(|name| locations(files, name, wanted).is_empty());
    match unknown(files, first) {
        Error::File { path, problem } => {
            let headings = Vec::from_iter(files.iter().flat_map(File::names));
            Error::File { path, problem: problem.then(also_unknown(others, &headings)) }
        }
        other => other,
    }
}

/// Every heading but those of the IDs and some that are `removed`, in the spelling of any that is `wanted`.
pub(super) fn all_but<'a>(
    files: &'a [File],
    removed: &[String],
    wanted: &IndexSet<&'a str>,
    options: &Options,
) -> Result<IndexSet<&'a str>> {
    if let Some(name) = removed.iter().find(|name| locations(files, name, wanted).is_empty()) {
        return Err(unknown(files, name));
    }
    let ids = options.id.iter().flat_map(|names| names.split('=')).chain([""]);
    let left_out = IndexSet::<_>::from_iter(ids.chain(removed.iter().map(String::as_str)).map(fold));
    let headings = IndexSet::<_>::from_iter(files.iter().flat_map(File::names).map(String::as_str));
    let respelt = Vec::from_iter(wanted.difference(&headings).map(|name| (fold(name), *name)));
    let spelt =
        |heading: &'a str| respelt.iter().find(|own| own.0 == fold(heading)).map_or(heading, |own| own.1);
    let kept = headings.iter().copied().filter(|heading| !left_out.contains(&fold(heading)));
    Ok(kept.map(spelt).chain(wanted.iter().copied()).collect())
}

fn unknown(files: &[File], name: &str) -> Error {
    let headings = files.iter().flat_map(File::names).map(String::as_str);
    // A formula reads `IL-1` as `IL` with no intercept.
    let is_longer =
        |full: &&str| full.strip_prefix(name).is_some_and(|rest| rest.starts_with(['-', '+', '/', ':']));
    let hint = match headings.clone().find(is_longer).map(|full| printable(&in_formula(full))) {
        Some(quoted) => format!("; in a formula, such a name needs backticks: write {quoted}"),
        None => nearest(name, headings),
    };
    let others = files[1..]
        .iter()
        .map(|file| message![format!(", nor has {} (", file.path().display()), listing(file), ")"]);
    let others = others.fold(Message::default(), Message::then);
    files[0].refuse(message![format!("has no column `{name}` ("), listing(&files[0]), ")", others, hint])
}

fn listing(file: &File) -> Message {
    let names = file.names();
    let garbled = names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER));
    let advice =
        if garbled { message!["; that is not UTF-8, so ", encoding_advice()] } else { Message::default() };
    let header = file.header_line().map_or("it".into(), |line| format!("line {line}"));
    message![format!("{header} has: {}", listed(names)), advice]
}

/// The first few names, for a message.
pub(super) fn listed(names: &[String]) -> String {
    let more = if names.len() > SHOWN { ", …" } else { "" };
    Vec::from_iter(names.iter().take(SHOWN).map(|name| format!("{:.40}", printable(name)))).join(", ") + more
}
