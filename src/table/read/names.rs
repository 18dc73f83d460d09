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
    table::hints::{in_formula, printable},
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

/// A file, and a position among its names.
type Spot = (usize, usize);

impl<'a> Layout<'a> {
    pub fn new(files: &'a [File], wanted: &IndexSet<&'a str>, options: &'a Options) -> Result<Self> {
        let ids = |file| options.id.iter().map(|names| id(file, names)).collect::<Result<Vec<_>>>();
        let requests = files.iter().map(ids).collect::<Result<_>>()?;
        let mut this = Self { requests, id_is_used: false, warnings: Vec::new() };
        for &name in wanted {
            let spots = spots(files, name, wanted);
            let (file, position) = *spots.first().ok_or_else(|| unknown(files, name))?;
            let is_id = |&(file, position): &Spot| {
                this.requests[file]
                    .iter()
                    .any(|request| request.role == Role::Id && request.position == position)
            };
            match spots[1..].iter().find(|spot| !is_id(spot)) {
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
            let own = &files[file].names()[position];
            if !own.nfc().eq(name.nfc()) {
                let path = files[file].path().display();
                let text = format!("`{name}` is read from the column `{own}` of {path}");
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
            let mut unused = files.iter().flat_map(File::names).filter(|own| !wanted.contains(own.as_str()));
            let respelt = wanted.iter().find(|other| fold(other) == fold(name));
            match respelt {
                _ if wanted.contains(name) => {}
                Some(other) => {
                    return Err(Error::input(name, format!("is `{other}` in the model: write that")));
                }
                None if unused.any(|own| own == name) => {}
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
fn spots(files: &[File], name: &str, wanted: &IndexSet<&str>) -> Vec<Spot> {
    let such_that = |matches: &dyn Fn(&str) -> bool| -> Vec<Spot> {
        let all = files.iter().enumerate().flat_map(|(i, file)| (0..file.names().len()).map(move |j| (i, j)));
        all.filter(|&(i, j)| matches(&files[i].names()[j])).collect()
    };
    let exact = such_that(&|own| own == name);
    let folded = fold(name);
    if exact.is_empty() { such_that(&|own| fold(own) == folded && !wanted.contains(own)) } else { exact }
}

/// The first of an ID's alternative names that the file has.
fn id<'a>(file: &'a File, names: &str) -> Result<Request<'a>> {
    let files = std::slice::from_ref(file);
    for name in names.split('=') {
        match spots(files, name, &IndexSet::new())[..] {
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

fn unknown(files: &[File], name: &str) -> Error {
    let all = files.iter().flat_map(File::names).map(String::as_str);
    // A formula reads `IL-1` as `IL` with no intercept.
    let is_longer =
        |own: &&str| own.strip_prefix(name).is_some_and(|rest| rest.starts_with(['-', '+', '/', ':']));
    let hint = match all.clone().find(is_longer).map(|own| printable(&in_formula(own))) {
        Some(whole) => format!("; in a formula, such a name needs backticks: write {whole}"),
        None => nearest(name, all),
    };
    let others = files[1..]
        .iter()
        .map(|file| message![format!(", nor has {} (", file.path().display()), listing(file), ")"]);
    let others = others.fold(Message::default(), Message::then);
    files[0].refuse(message![format!("has no column `{name}` ("), listing(&files[0]), ")", others, hint])
}

fn listing(file: &File) -> Message {
    let names = file.names();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{:.40}", printable(name))).collect();
    let more = if names.len() > SHOWN { ", …" } else { "" };
    let garbled = names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER));
    let advice =
        if garbled { message!["; that is not UTF-8, so ", encoding_advice()] } else { Message::default() };
    let header = file.header_line().map_or("it".into(), |line| format!("line {line}"));
    message![format!("{header} has: {}{more}", shown.join(", ")), advice]
}
