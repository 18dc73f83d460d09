//! Reads the columns that a model needs from delimited text.
//!
//! The header is the line, and the delimiter the one, that yields the most of those columns. So a
//! title above the header does no harm, and nothing has to be guessed from the data.

use std::{fs::File, io::Read, path::Path};

use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytes;
use indexmap::IndexSet;

use super::{
    Table,
    table::{Column, Labels},
};
use crate::{Error, Result, error::nearest};

/// A space stands for any run of spaces.
const DELIMITERS: [u8; 5] = *b",\t;| ";
/// How far down the header may be.
const PREAMBLE_LINES: usize = 200;
const MISSING: [&str; 9] = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A", "NULL", "."];

struct Header<'a> {
    delimiter: u8,
    names: Vec<String>,
    /// Counted from 1.
    line: usize,
    below: &'a str,
}

/// Why a pass over the rows stopped.
enum Stop {
    /// This column of those wanted is not numeric.
    Text(usize),
    Problem(String),
}

impl Table {
    /// Reads the named columns of a file delimited by commas, tabs, semicolons, bars or spaces.
    ///
    /// It is UTF-8, or UTF-16 with a byte-order mark. With semicolons, a comma may mark decimals.
    pub fn read<'a>(path: &Path, columns: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let refused = |problem: String| Error::File { path: path.into(), problem };
        let mut text = String::new();
        let read = File::open(path).and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text));
        read.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => refused("is not UTF-8 text: save it as \"CSV UTF-8\"".into()),
            _ => refused(error.to_string()),
        })?;
        parse(&text, &columns.into_iter().collect()).map_err(refused)
    }
}

fn parse(text: &str, wanted: &IndexSet<&str>) -> Result<Table, String> {
    let header = find_header(text, wanted).ok_or("is empty")?;
    let positions = wanted.iter().map(|name| header.position(name)).collect::<Result<Vec<_>, _>>()?;
    // A column is taken as numeric until a value shows otherwise, which is nearly always its first.
    let mut is_text = vec![false; wanted.len()];
    loop {
        match header.read_rows(&positions, &is_text) {
            Ok(columns) => {
                let table = Table { columns: wanted.iter().map(|&name| name.into()).zip(columns).collect() };
                return if table.rows() == 0 { Err("has a header, but no rows".into()) } else { Ok(table) };
            }
            Err(Stop::Text(column)) => is_text[column] = true,
            Err(Stop::Problem(problem)) => return Err(problem),
        }
    }
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

fn fields(record: &StringRecord, delimiter: u8) -> impl Iterator<Item = &str> {
    record.iter().map(str::trim).filter(move |field| delimiter != b' ' || !field.is_empty())
}

/// A quote after a space is not one that the CSV reader strips.
fn unquoted(field: &str) -> &str {
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field)
}

fn find_header<'a>(text: &'a str, wanted: &IndexSet<&str>) -> Option<Header<'a>> {
    let mut best: Option<((usize, usize), Header)> = None;
    let (mut start, mut line) = (0, 1);
    for piece in text.split_inclusive(['\n', '\r']).take(2 * PREAMBLE_LINES) {
        for delimiter in DELIMITERS.into_iter().filter(|_| !piece.trim().is_empty()) {
            let (mut reader, mut record) = (reader(&text[start..], delimiter), StringRecord::new());
            reader.read_record(&mut record).ok();
            let names: Vec<String> = fields(&record, delimiter).map(|name| unquoted(name).into()).collect();
            let found = wanted.iter().filter(|&&name| names.iter().any(|own| own == name)).count();
            // A title can mention every column, but then it has no delimiter other than spaces.
            let merit = (found, usize::from(delimiter != b' ' && names.len() > 1));
            if best.as_ref().is_none_or(|(most, _)| merit > *most) {
                let below = &text[start + reader.position().byte() as usize..];
                best = Some((merit, Header { delimiter, names, line, below }));
            }
        }
        if best.as_ref().is_some_and(|(merit, _)| *merit == (wanted.len(), 1)) {
            break;
        }
        start += piece.len();
        line += usize::from(!(piece.ends_with('\r') && text[start..].starts_with('\n')));
    }
    best.map(|(_, header)| header)
}

impl Header<'_> {
    fn position(&self, name: &str) -> Result<usize, String> {
        let mut matches = (0..self.names.len()).filter(|&i| self.names[i] == name);
        match (matches.next(), matches.next()) {
            (Some(position), None) => Ok(position),
            (Some(_), Some(_)) => Err(format!("has two columns named `{name}`")),
            (None, _) => {
                let hint = nearest(name, self.names.iter().map(String::as_str));
                let shown = self
                    .names
                    .iter()
                    .take(20)
                    .map(|name| format!("{name:.40}"))
                    .collect::<Vec<_>>()
                    .join(", ");
                let more = if self.names.len() > 20 { ", …" } else { "" };
                Err(format!("has no column `{name}` (line {} has: {shown}{more}){hint}", self.line))
            }
        }
    }

    fn read_rows(&self, positions: &[usize], is_text: &[bool]) -> Result<Vec<Column>, Stop> {
        let empty =
            |&text: &bool| if text { Column::Labels(Labels::default()) } else { Column::Numbers(Vec::new()) };
        let mut columns: Vec<_> = is_text.iter().map(empty).collect();
        let mut decimal_marks = vec![None; columns.len()];
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let (mut reader, mut record) = (reader(self.below, self.delimiter), StringRecord::new());
        while reader.read_record(&mut record).map_err(|error| Stop::Problem(error.to_string()))? {
            let fields: Vec<_> = fields(&record, self.delimiter).collect();
            if fields.iter().all(|field| field.is_empty()) {
                continue;
            }
            if fields.len() < width || fields.iter().skip(self.names.len()).any(|field| !field.is_empty()) {
                let (line, count) = (self.line_of(&record), fields.len());
                return Err(Stop::Problem(format!(
                    "line {line} has {count} fields, but the header has {width}"
                )));
            }
            for (i, (column, &position)) in columns.iter_mut().zip(positions).enumerate() {
                let field = Some(unquoted(fields[position])).filter(|field| !MISSING.contains(field));
                match column {
                    Column::Labels(labels) => labels.push(field),
                    Column::Numbers(values) => {
                        let value =
                            field.map_or(Some(f64::NAN), |field| self.number(field, &mut decimal_marks[i]));
                        values.push(value.ok_or(Stop::Text(i))?);
                    }
                }
            }
        }
        Ok(columns)
    }

    /// A column must keep to one decimal mark, or else the other might separate thousands.
    fn number(&self, field: &str, decimal_mark: &mut Option<char>) -> Option<f64> {
        match (self.delimiter == b';').then(|| field.chars().find(|c| ",.".contains(*c))).flatten() {
            Some(mark) if mark != *decimal_mark.get_or_insert(mark) => None,
            Some(_) => field.replace(',', ".").parse().ok(),
            None => field.parse().ok(),
        }
    }

    fn line_of(&self, record: &StringRecord) -> usize {
        // The reader's position may be at the line ends before the record, or inside a CRLF.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = self.below.len() - self.below[start..].trim_start_matches(['\r', '\n']).len();
        let above = self.below[..start].strip_prefix('\n').unwrap_or(&self.below[..start]);
        self.line + 1 + above.matches('\n').count().max(above.matches('\r').count())
    }
}
