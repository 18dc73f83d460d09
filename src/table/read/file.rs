//! One table of any format: its names, and then the columns that are asked of it.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use indexmap::IndexSet;
use rayon::prelude::*;

use super::{
    Decimal, Options, Purpose,
    delimited::Delimited,
    levels,
    parquet::{Listing, Parquet},
    source::{Signature, Source, archive::Archive, workbook},
    totals,
};
use crate::{
    Concern, Error, Message, Result, Warning,
    message::message,
    table::{
        Column, Labels,
        origin::{Lines, Origin},
    },
};

pub(super) struct File {
    source: Source,
    format: Format,
}

enum Format {
    Delimited(Delimited),
    /// A workbook's sheet as text and, by column, the first line with a formula that has no value.
    Sheet(Delimited, BTreeMap<usize, usize>),
    Parquet(Parquet),
}

/// A column to read.
pub(super) struct Request<'a> {
    pub name: &'a str,
    /// Its index among the file's names.
    pub position: usize,
    pub role: Role,
    /// The user's codes for a missing value, which must not make a numeric column into labels.
    pub missing: Vec<&'a str>,
    /// The values that are not missing, though they look it.
    pub kept: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Numbers if it holds only numbers, and otherwise labels.
    Any,
    /// As `Any`, but two spellings of a number must not become one level unnoticed.
    Factor,
    /// As `Any`, but two spellings of a number are two groups.
    Group,
    Text,
    Id,
}

/// What a format's reader returns: a column for each request, with this rank's rows.
#[derive(Default)]
pub(super) struct Contents {
    pub columns: Vec<Column>,
    /// This rank's range of the file's `total` rows.
    pub rows: Range<usize>,
    pub total: usize,
    pub lines: Lines,
    /// Whether the last row starts with a word such as `Total`.
    pub ends_in_total: bool,
    pub warnings: Vec<Warning>,
}

pub(super) struct Loaded {
    pub origin: Origin,
    /// The file's rows, on all ranks.
    pub total: usize,
    pub ids: Vec<(String, Labels)>,
    pub columns: Vec<(String, Column)>,
    pub warnings: Vec<Warning>,
}

/// The files that hold a table: the path itself or, if it is a folder, its Parquet parts.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    match Listing::of(path) {
        Ok(listing) => listing.parts.iter().map(|part| path.join(part)).collect(),
        Err(_) => vec![path.into()],
    }
}

impl Role {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Id)
    }
}

impl<'a> Request<'a> {
    pub fn new(name: &'a str, position: usize, role: Role) -> Self {
        Self { name, position, role, missing: Vec::new(), kept: Vec::new() }
    }
}

impl File {
    pub fn open(path: &Path, wanted: &IndexSet<&str>, options: &Options) -> Result<Self> {
        let refused = |problem: String| Error::file(path, problem);
        let unreadable = |error: std::io::Error| refused(error.to_string());
        let metadata = fs::metadata(path).map_err(unreadable)?;
        let is_pipe = !metadata.is_file() && !metadata.is_dir();
        if is_pipe && !options.ranks.is_alone() {
            return Err(refused("must be a plain file, which every rank can read a part of".into()));
        }
        let mut source = Source::open(path, is_pipe, options.encoding_of(path)?).map_err(unreadable)?;
        let must_agree = |count: u64, unit: &str| match options.ranks.dissent("the size of a file", count)? {
            Some((rank, [first, other])) => {
                Err(refused(format!("has {other} {unit} on rank {rank}, but {first} on rank 0")))
            }
            None => Ok(()),
        };
        if metadata.is_dir() {
            let parts = Parquet::open_folder(path).map_err(refused)?;
            must_agree(parts.total() as u64, "rows")?;
            return Ok(Self { source, format: Format::Parquet(parts) });
        }
        must_agree(metadata.len(), "bytes")?;
        let format = match source.signature().map_err(unreadable)? {
            Signature::Parquet if is_pipe => Err("is Parquet, which cannot be read from a pipe".into()),
            Signature::Parquet => Parquet::open(path).map(Format::Parquet).map_err(Message::from),
            Signature::Zip => Format::of_archive(&mut source, wanted, options),
            Signature::Unsupported(what) => Err(format!("is {what}").into()),
            Signature::Text | Signature::Gzip | Signature::Zstd => {
                Delimited::open(&source, wanted, &options.id).map(Format::Delimited)
            }
        };
        Ok(Self { source, format: format.map_err(|problem| Error::file(path, problem))? })
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub fn names(&self) -> &[String] {
        match &self.format {
            Format::Delimited(file) | Format::Sheet(file, _) => &file.names,
            Format::Parquet(file) => &file.names,
        }
    }

    /// The line that the names are on.
    pub fn header_line(&self) -> Option<usize> {
        self.text().map(|file| file.line)
    }

    fn text(&self) -> Option<&Delimited> {
        match &self.format {
            Format::Delimited(file) | Format::Sheet(file, _) => Some(file),
            Format::Parquet(_) => None,
        }
    }

    pub fn refuse(&self, problem: impl Into<Message>) -> Error {
        self.source.refuse(problem)
    }

    pub fn read(&self, requests: &[Request], options: &Options) -> Result<Loaded> {
        let mut contents = self.contents(requests, options)?;
        let mut warnings = Vec::new();
        for (request, column) in requests.iter().zip(&mut contents.columns) {
            warnings.extend(levels::settle_nulls(column, request, options)?);
        }
        let is_for_fit = !matches!(options.purpose, Purpose::Prediction(_));
        let has_summaries = is_for_fit && totals::leave_out(self, requests, &mut contents, options)?;
        if contents.ends_in_total && !has_summaries {
            let place = contents.lines.place(contents.total - 1);
            let text = format!("{place} looks like a row of totals, but is read as data");
            contents.warnings.push(Warning::general(Concern::TotalsRow, text));
        }
        // Parquet's strings are labels whatever they spell.
        if let Some(text) = self.text() {
            for (request, column) in requests.iter().zip(&mut contents.columns) {
                // The word that starts a row of totals has made labels of its column's numbers.
                let is_freed =
                    has_summaries && request.role == Role::Any && !text.holds_labels(request.position);
                if is_freed || matches!(request.role, Role::Factor | Role::Group) {
                    warnings.extend(levels::settle_numbers(column, request, text.decimal(options))?);
                }
            }
        }

        let Contents { columns: read_columns, rows, total, lines, warnings: of_file, .. } = contents;
        let with_path = |warning: Warning| Warning {
            message: message![format!("{}: ", self.path().display()), warning.message],
            ..warning
        };
        warnings.extend(of_file.into_iter().map(with_path));
        let mut ids = Vec::new();
        let mut columns = Vec::new();
        for (request, column) in requests.iter().zip(read_columns) {
            match (request.role, column) {
                (Role::Id, Column::Labels(labels)) => ids.push((request.name.to_owned(), labels)),
                (_, column) => columns.push((request.name.to_owned(), column)),
            }
        }
        let names = columns.iter().map(|(name, _)| name.clone()).collect();
        let origin = Origin { path: self.path().into(), rows, lines, columns: names, partners: None };
        Ok(Loaded { origin, total, ids, columns, warnings })
    }

    /// The columns as they are stored. The ranks agree on all levels but those of IDs.
    pub fn contents(&self, requests: &[Request], options: &Options) -> Result<Contents> {
        let ranks = &options.ranks;
        if let Format::Sheet(_, uncalculated) = &self.format
            && let Some((request, line)) =
                requests.iter().find_map(|request| Some((request, uncalculated.get(&request.position)?)))
        {
            let problem = "has a formula with no saved value: save the workbook from a spreadsheet";
            return Err(self.refuse(format!("line {line} of `{}` {problem}", request.name)));
        }
        let mut contents = match &self.format {
            Format::Delimited(file) | Format::Sheet(file, _) => file.read(&self.source, requests, options)?,
            Format::Parquet(file) => ranks
                .check("the rows of a file", file.read(requests, options).map_err(|why| self.refuse(why)))?,
        };
        if contents.total == 0 {
            return Err(self.refuse("has a header, but no rows"));
        }
        contents.columns.par_iter_mut().for_each(|column| {
            if let Column::Labels(labels) = column {
                labels.merge();
            }
        });
        for (request, column) in requests.iter().zip(&mut contents.columns) {
            if let Column::Labels(labels) = column
                && request.role != Role::Id
            {
                labels.agree(ranks)?;
            }
        }
        Ok(contents)
    }
}

impl Format {
    /// Leaves the archive's text in `source`.
    fn of_archive(source: &mut Source, wanted: &IndexSet<&str>, options: &Options) -> Result<Self, Message> {
        if let Archive::Text(text) = Archive::open(source)? {
            source.held = Some(text);
            return Delimited::open(source, wanted, &options.id).map(Self::Delimited);
        }
        let merit = |head: &[u8]| Delimited::merit_of_sheet(head, wanted, &options.id);
        let decimal = options.decimal.unwrap_or(Decimal::Point);
        let sheet = workbook::read(source, options.sheet_of(&source.path), decimal, merit)?;
        (source.held, source.encoding) = (Some(sheet.text), None);
        Delimited::open_sheet(source, wanted, &options.id).map(|text| Self::Sheet(text, sheet.uncalculated))
    }
}
