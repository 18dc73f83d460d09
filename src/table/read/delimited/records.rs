//! Splits text into records, and counts the lines that they are on.

use std::{borrow::Cow, io::Read};

use csv::ByteRecord;

/// Put after the text. A record takes in its last byte only if it has a quote that is still open.
const SENTINEL: &[u8] = b"\n.";

pub(super) struct Records<'a> {
    text: &'a [u8],
    reader: csv::Reader<std::io::Chain<&'a [u8], &'a [u8]>>,
    pub record: ByteRecord,
    /// The byte after the last record, and before its line end.
    pub end: usize,
    /// The line that `end` is on, counted from 0.
    pub line: usize,
}

/// Where a record is.
pub(super) struct Span {
    pub start: usize,
    pub line: usize,
    pub is_multiline: bool,
    /// Whether the text ended inside quotes.
    pub is_open: bool,
}

impl<'a> Records<'a> {
    /// Text that is delimited by spaces must have been through [`squeeze`].
    pub fn new(text: &'a [u8], delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        let reader =
            builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.chain(SENTINEL));
        Self { text, reader, record: ByteRecord::new(), end: 0, line: 0 }
    }

    /// Reads the next record. The reader's own count of lines misses lone CRs, and lags at empty lines.
    pub fn advance(&mut self) -> Option<Span> {
        let is_line_end = |byte: &&u8| matches!(byte, b'\r' | b'\n');
        let start = self.end + self.text[self.end..].iter().take_while(is_line_end).count();
        self.line += line_ends(&self.text[self.end..start]);
        self.end = start;
        if start == self.text.len() || !self.reader.read_byte_record(&mut self.record).ok()? {
            return None;
        }
        let after = self.reader.position().byte() as usize;
        let raw = &self.text[start..after.min(self.text.len())];
        self.end += raw.len() - raw.iter().rev().take_while(is_line_end).count();
        let line = self.line;
        let inside = line_ends(&self.text[start..self.end]);
        self.line += inside;
        Some(Span {
            start,
            line,
            is_multiline: inside > 0,
            is_open: after == self.text.len() + SENTINEL.len(),
        })
    }
}

/// A line ends in LF, CRLF or CR.
pub(super) fn line_ends(text: &[u8]) -> usize {
    let ends = |&i: &usize| text[i] == b'\n' || text.get(i + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', text).filter(ends).count()
}

/// If spaces delimit, leaves just one between fields, which the CSV reader can then split at.
pub(super) fn squeeze(text: &[u8], delimiter: u8) -> Cow<'_, [u8]> {
    if delimiter != b' ' {
        return text.into();
    }
    let mut squeezed = Vec::with_capacity(text.len());
    let mut quoted = false;
    let mut gap = false;
    for &byte in text {
        match byte {
            b' ' | b'\t' if !quoted => {
                gap = !matches!(squeezed.last(), None | Some(b'\r' | b'\n'));
                continue;
            }
            b'\r' | b'\n' => (quoted, gap) = (false, false),
            b'"' => quoted = !quoted,
            _ => {}
        }
        if std::mem::take(&mut gap) {
            squeezed.push(b' ');
        }
        squeezed.push(byte);
    }
    squeezed.into()
}

/// A field without padding, and without quotes that the CSV reader left because a space came first.
pub(super) fn trim(field: &str) -> &str {
    let field = field.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(field, str::trim)
}
