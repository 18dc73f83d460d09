//! One file of either format: its names, and then the columns that are asked of it.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indexmap::IndexSet;
use rayon::prelude::*;

use super::{Options, delimited::Delimited, parquet::Parquet};
use crate::{
    Error, Result,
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
    Parquet(Parquet),
}

/// Bytes that can be read more than once.
pub(super) struct Source {
    path: PathBuf,
    /// All that a pipe held.
    piped: Option<Vec<u8>>,
}

/// A column to read.
pub(super) struct Request<'a> {
    pub name: &'a str,
    /// Among the file's names.
    pub position: usize,
    pub role: Role,
    /// The user's codes for a missing value, which must not make a numeric column into labels.
    pub missing: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Numbers if it holds only numbers, and otherwise labels.
    Any,
    Text,
    Id,
}

/// What a format's reader returns: a column for each request, with this rank's rows.
#[derive(Default)]
pub(super) struct Contents {
    pub columns: Vec<Column>,
    /// Among the file's, of which there are `total`.
    pub rows: Range<usize>,
    pub total: usize,
    pub lines: Lines,
    pub warnings: Vec<String>,
}

pub(super) struct Loaded {
    pub origin: Origin,
    /// The file's rows, on all ranks.
    pub total: usize,
    pub ids: Vec<(String, Labels)>,
    pub columns: Vec<(String, Column)>,
    pub warnings: Vec<String>,
}

impl File {
    /// The format is known by the first bytes, since names are not to be trusted.
    pub fn open(path: &Path, wanted: &IndexSet<&str>, options: &Options) -> Result<Self> {
        let refused = |problem: String| Error::file(path, problem);
        let metadata = fs::metadata(path).map_err(|error| refused(error.to_string()))?;
        if !options.ranks.is_alone() && !metadata.is_file() {
            return Err(refused("must be a plain file, which every rank can read a part of".into()));
        }
        if let Some((rank, [first, other])) = options.ranks.dissent("the size of a file", metadata.len())? {
            return Err(refused(format!("has {other} bytes on rank {rank}, but {first} on rank 0")));
        }
        let piped = (!metadata.is_file()).then(|| fs::read(path)).transpose();
        let source = Source { path: path.into(), piped: piped.map_err(|error| refused(error.to_string()))? };
        let is_parquet = source.bytes().and_then(|mut bytes| Ok(bytes.fill_buf()?.starts_with(b"PAR1")));
        let format = match is_parquet.map_err(|error| refused(error.to_string()))? {
            true if source.piped.is_some() => Err("is Parquet, which cannot be read from a pipe".into()),
            true => Parquet::open(path).map(Format::Parquet),
            false => Delimited::open(&source, wanted, &options.id).map(Format::Delimited),
        };
        Ok(Self { source, format: format.map_err(refused)? })
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub fn names(&self) -> &[String] {
        match &self.format {
            Format::Delimited(file) => &file.names,
            Format::Parquet(file) => &file.names,
        }
    }

    /// The line that the names are on.
    pub fn header_line(&self) -> Option<usize> {
        if let Format::Delimited(file) = &self.format { Some(file.line) } else { None }
    }

    pub fn refuse(&self, problem: impl Into<String>) -> Error {
        self.source.refuse(problem.into())
    }

    pub fn read(&self, requests: &[Request], options: &Options) -> Result<Loaded> {
        let ranks = &options.ranks;
        let Contents { columns: mut all, rows, total, lines, warnings } = match &self.format {
            Format::Delimited(file) => file.read(&self.source, requests, options)?,
            Format::Parquet(file) => {
                let own = file.read(self.path(), requests, ranks).map_err(|why| self.refuse(why));
                ranks.check("the rows of a file", own)?
            }
        };
        if total == 0 {
            return Err(self.refuse("has a header, but no rows"));
        }
        all.par_iter_mut().for_each(|column| {
            if let Column::Labels(labels) = column {
                labels.merge();
            }
        });
        let (mut ids, mut columns) = (Vec::new(), Vec::new());
        for (request, column) in requests.iter().zip(all) {
            match (request.role, column) {
                (Role::Id, Column::Labels(labels)) => ids.push((request.name.to_owned(), labels)),
                (_, mut column) => {
                    if let Column::Labels(labels) = &mut column {
                        labels.agree(ranks)?;
                    }
                    columns.push((request.name.to_owned(), column));
                }
            }
        }
        let names = columns.iter().map(|(name, _)| name.clone()).collect();
        let origin = Origin { path: self.path().into(), rows, lines, columns: names, partners: None };
        let warnings = warnings.iter().map(|warning| format!("{}: {warning}", self.path().display()));
        Ok(Loaded { origin, total, ids, columns, warnings: warnings.collect() })
    }
}

impl Source {
    pub fn refuse(&self, problem: String) -> Error {
        Error::file(&self.path, problem)
    }

    fn bytes(&self) -> io::Result<Box<dyn BufRead + Send + '_>> {
        Ok(match &self.piped {
            Some(bytes) => Box::new(&bytes[..]),
            None => Box::new(BufReader::new(fs::File::open(&self.path)?)),
        })
    }

    /// The bytes from the start, unpacked, with UTF-16 turned into UTF-8 and no byte-order mark.
    pub fn text(&self) -> io::Result<impl BufRead + Send + '_> {
        let mut bytes = self.bytes()?;
        let is_gzip = bytes.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        // bgzip writes many gzip streams, one after another.
        let plain: Box<dyn Read + Send> = if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { bytes };
        Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain)))
    }

    /// That text from a byte on.
    pub fn text_from(&self, start: u64) -> io::Result<Box<dyn BufRead + Send + '_>> {
        if self.is_plain()? {
            let mut file = fs::File::open(&self.path)?;
            return file.seek(SeekFrom::Start(start)).map(|_| Box::new(BufReader::new(file)) as _);
        }
        let mut text = self.text()?;
        io::copy(&mut text.by_ref().take(start), &mut io::sink()).map(|_| Box::new(text) as _)
    }

    /// The bytes in that text.
    pub fn text_length(&self) -> io::Result<u64> {
        if self.is_plain()? {
            return Ok(fs::metadata(&self.path)?.len());
        }
        io::copy(&mut self.text()?, &mut io::sink())
    }

    /// Whether the text is the file, byte for byte. No mark of gzip or of an encoding starts with a printable one.
    fn is_plain(&self) -> io::Result<bool> {
        Ok(self.piped.is_none() && self.bytes()?.fill_buf()?.first().is_some_and(u8::is_ascii_graphic))
    }
}
