//! Reads the columns that a model needs from delimited text.
//!
//! The header is the line, and the delimiter the one, that yields the most of those columns. So a
//! title above the header does no harm, and nothing has to be guessed from the data.

use std::{fs::File, io::Read, mem, path::Path};

use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytes;
use indexmap::IndexSet;

use super::{Column, Labels, Table};
use crate::{Error, Result, error::nearest};

/// A space stands for any run of spaces.
const DELIMITERS: [u8; 5] = *b",\t;| ";
/// How far down the header may be.
const PREAMBLE_LINES: usize = 200;
const MISSING: [&str; 10] = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A", "NULL", "null", "."];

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
    let mut best: Option<((usize, bool, bool), Header)> = None;
    let (mut start, mut line) = (0, 1);
    for piece in text.split_inclusive(['\n', '\r']).take(2 * PREAMBLE_LINES) {
        for delimiter in DELIMITERS.into_iter().filter(|_| !piece.trim().is_empty()) {
            let (mut reader, mut record) = (reader(&text[start..], delimiter), StringRecord::new());
            reader.read_record(&mut record).ok();
            let names: Vec<String> = fields(&record, delimiter).map(|name| unquoted(name).into()).collect();
            let found = wanted.iter().filter(|&&name| names.iter().any(|own| own == name)).count();
            let below = &text[start + reader.position().byte() as usize..];
            // A title can mention every column. But then its only delimiter is the space, and the next
            // line has another number of fields.
            let matched =
                reader.read_record(&mut record).is_ok() && fields(&record, delimiter).count() == names.len();
            let merit = (found, delimiter != b' ' && names.len() > 1, matched);
            if best.as_ref().is_none_or(|(most, _)| merit > *most) {
                best = Some((merit, Header { delimiter, names, line, below }));
            }
        }
        if best.as_ref().is_some_and(|(merit, _)| (merit.0, merit.1) == (wanted.len(), true)) {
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
        let (mut reader, mut record) = (reader(self.below, self.delimiter), StringRecord::new());
        let (mut decimal_mark, mut empty_rows) = (None, 0);
        while reader.read_record(&mut record).map_err(|error| Stop::Problem(error.to_string()))? {
            let problem =
                |problem: String| Stop::Problem(format!("line {} {problem}", self.line_of(&record)));
            let fields: Vec<_> = fields(&record, self.delimiter).collect();
            // A row of empty fields keeps its number, as in R, unless only such rows follow it.
            if fields.iter().all(|field| field.is_empty()) {
                empty_rows += usize::from(fields.len() > 1);
                continue;
            }
            for _ in 0..mem::take(&mut empty_rows) {
                columns.iter_mut().for_each(Column::push_missing);
            }
            self.check_shape(&record, &fields).map_err(problem)?;
            for (i, (column, &position)) in columns.iter_mut().zip(positions).enumerate() {
                match (unquoted(fields[position]), column) {
                    (field, column) if MISSING.contains(&field) => column.push_missing(),
                    (field, Column::Labels(labels)) => labels.push(Some(field)),
                    (field, Column::Numbers(values)) => {
                        values.push(
                            self.number(field, &mut decimal_mark).map_err(problem)?.ok_or(Stop::Text(i))?,
                        );
                    }
                }
            }
        }
        Ok(columns)
    }

    fn check_shape(&self, record: &StringRecord, fields: &[&str]) -> Result<(), String> {
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // A note may run over several lines, but they would not look like rows.
        let like_a_row =
            |line: &str| line.bytes().filter(|&byte| byte == self.delimiter).count() + 1 >= width;
        let multiline = record.as_slice().contains('\n') || record.as_slice().contains('\r');
        if multiline && record.iter().any(|field| field.split(['\n', '\r']).skip(1).any(like_a_row)) {
            return Err("opens a quote that runs on through the rows below it".into());
        }
        if fields.len() < width || fields.iter().skip(self.names.len()).any(|field| !field.is_empty()) {
            let hint = if fields.len() == width + 1 { " (row names need a heading too)" } else { "" };
            return Err(format!("has {} fields, but the header has {width}{hint}", fields.len()));
        }
        Ok(())
    }

    /// A file must keep to one decimal mark, or else the other might separate thousands.
    fn number(&self, field: &str, decimal_mark: &mut Option<char>) -> Result<Option<f64>, String> {
        let mark = (self.delimiter == b';').then(|| field.chars().find(|c| ",.".contains(*c))).flatten();
        let Some(mark) = mark else { return Ok(field.parse().ok()) };
        let number = field.replace(',', ".").parse().ok();
        if number.is_some() && mark != *decimal_mark.get_or_insert(mark) {
            return Err(format!(
                "has `{field}`, but earlier numbers have the other decimal mark: remove any thousands separators"
            ));
        }
        Ok(number)
    }

    fn line_of(&self, record: &StringRecord) -> usize {
        // The reader's position may be at the line ends before the record, or inside a CRLF.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = self.below.len() - self.below[start..].trim_start_matches(['\r', '\n']).len();
        let above = self.below[..start].strip_prefix('\n').unwrap_or(&self.below[..start]);
        self.line + 1 + above.matches('\n').count().max(above.matches('\r').count())
    }
}
