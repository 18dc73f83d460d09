//! A CSV file that grows by a line at a time, so that a run that is killed can go on from it.
//!
//! No field holds a line end, so a line is whole if it has one.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use csv::StringRecord;
use rayon::prelude::*;

use super::{hints::printable, write};
use crate::util::atomic_file::write_atomically;

pub(crate) struct Journal {
    path: PathBuf,
    /// Locked, where the file system allows.
    file: File,
    /// The bytes to keep when the next line is added, if that is not all of them.
    kept: Option<usize>,
    /// Whether the file was made by `open`, and is still empty.
    is_new: bool,
}

impl Journal {
    /// Opens or makes the file, and changes nothing in it. Also gives all that it holds.
    pub fn open(path: &Path) -> io::Result<(Self, Vec<u8>)> {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("must be a plain file, for a run to be resumed from"));
        }
        let is_new = path.symlink_metadata().is_err();
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other("is being written by another run"));
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        Ok((Self { path: path.into(), file, kept: None, is_new }, text))
    }

    /// The lines of some text that are whole, with their ends.
    pub fn whole(text: &[u8]) -> &[u8] {
        &text[..text.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |end| end + 1)]
    }

    /// The fields of whole lines. Each line is parsed alone, so that a stray quote cannot join it to the next.
    pub fn records(text: &[u8]) -> impl Iterator<Item = csv::Result<StringRecord>> {
        lines(text).filter_map(record)
    }

    /// Users' text as a field.
    pub fn field(text: &str) -> String {
        write::text(&printable(text))
    }

    /// Users' text as it is read back from a field.
    pub fn as_read(text: &str) -> String {
        write::guarded(&printable(text))
    }

    /// Drops all after these many bytes, once there is something to write.
    pub fn keep(&mut self, bytes: usize) {
        self.kept = Some(bytes);
    }

    pub fn add(&mut self, fields: &[String]) -> io::Result<()> {
        self.is_new = false;
        self.cut()?;
        self.file.write_all((fields.join(",") + "\n").as_bytes())
    }

    /// Puts these records in place of all its lines, whole or not at all. Also gives all that it then holds.
    pub fn replace(&mut self, records: impl Iterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
        // A negative number is not text that a spreadsheet would take for a formula.
        let written =
            |field: &String| if field.parse::<f64>().is_ok() { field.clone() } else { Self::field(field) };
        let lines = records.map(|fields| Vec::from_iter(fields.iter().map(written)).join(",") + "\n");
        let text = String::from_iter(lines);
        write_atomically(&self.path, |file| file.write_all(text.as_bytes()))?;
        // The lock is on the file that was replaced.
        let (journal, text) = Self::open(&self.path)?;
        *self = journal;
        Ok(text)
    }

    fn cut(&mut self) -> io::Result<()> {
        self.kept.take().map_or(Ok(()), |bytes| self.file.set_len(bytes as u64))
    }

    /// Sorts the lines below the header by their first fields. The file is replaced whole or not at all.
    ///
    /// An editor may have changed its line ends or added empty rows, and that is undone too.
    pub fn sort<K: Ord + Send>(mut self, key: impl Fn(&str) -> K + Sync) -> io::Result<()> {
        self.cut()?;
        let text = std::fs::read(&self.path)?;
        let fields = |line: &[u8]| record(line)?.ok().filter(|fields| !fields.as_slice().is_empty());
        let keyed = |line| Some((key(&fields(line)?[0]), line));
        let mut lines: Vec<_> = Vec::from_iter(lines(&text)).into_par_iter().filter_map(keyed).collect();
        lines.get_mut(1..).unwrap_or_default().sort_by(|a, b| a.0.cmp(&b.0));
        let sorted = Vec::from_iter(lines.into_iter().flat_map(|(_, line)| [line, b"\n"])).concat();
        if sorted == text {
            self.file.sync_all()
        } else {
            write_atomically(&self.path, |file| file.write_all(&sorted))
        }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty())
}

fn record(line: &[u8]) -> Option<csv::Result<StringRecord>> {
    csv::ReaderBuilder::new().has_headers(false).from_reader(line).into_records().next()
}

/// A run that ends before its first result leaves no file.
impl Drop for Journal {
    fn drop(&mut self) {
        if self.is_new {
            std::fs::remove_file(&self.path).ok();
        }
    }
}
