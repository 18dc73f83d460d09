//! Parses one block of lines. Its rows and lines are counted from 0.

use std::{collections::BTreeSet, io};

use csv::ByteRecord;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::{
    Delimited,
    numbers::Marks,
    records::{Records, squeeze, trim},
};
use crate::{
    Message,
    message::message,
    table::{
        Column, Decimal,
        origin::Lines,
        read::{
            file::{Request, Role},
            levels::NULLS,
            names::encoding_advice,
        },
    },
};

/// How a spreadsheet's last row starts when it sums up the others.
const TOTALS: [&[u8]; 6] = [b"total", b"totals", b"grand total", b"sum", b"mean", b"average"];

pub(super) struct Parser<'a> {
    pub file: &'a Delimited,
    pub requests: &'a [Request<'a>],
    /// For each request, whether it is already known to be labels.
    pub is_text: Vec<bool>,
    /// None if either mark may be used.
    pub decimal: Option<Decimal>,
    /// What the text was decoded from, if not UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// Whether `null` is a label in a column of labels. Among numbers it is always missing.
    pub null_is_label: bool,
}

pub(super) struct Block {
    pub columns: Vec<Column>,
    pub extent: Extent,
}

/// All that a run of lines holds, but for its values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Extent {
    pub rows: usize,
    /// The number of rows up to the last that is not empty.
    pub filled: usize,
    pub ends_in_total: bool,
    pub lines: Lines,
    /// The line at which `unfinished`, or else the next block, starts.
    pub line: usize,
    pub marks: Marks,
    /// The requests in which a `null` was read as a missing number. If they turn out to be labels, it is lost.
    pub nulls: BTreeSet<usize>,
    /// The last record, if the block ends inside its quotes.
    pub unfinished: Vec<u8>,
}

/// Why a pass over the rows stopped.
pub(super) enum Stop {
    /// This request has both numbers and words.
    Mixed(usize),
    Line(usize, Message),
    Unreadable(io::Error),
}

impl Parser<'_> {
    pub fn empty(&self) -> Block {
        let columns = self.is_text.iter().map(|&is_text| Column::empty(is_text)).collect();
        Block { columns, extent: Extent::default() }
    }

    pub fn parse(&self, text: &[u8]) -> Result<Block, Stop> {
        let Block { mut columns, mut extent } = self.empty();
        let width = self.file.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let text = squeeze(text, self.file.delimiter);
        let mut records = Records::new(&text, self.file.delimiter);
        while let Some(span) = records.advance() {
            let record = &records.record;
            let refused = |problem: String| Stop::Line(span.line, problem.into());
            if span.is_multiline && self.swallows_rows(record, width) {
                return Err(refused("opens a quote that runs on through the rows below it".into()));
            } else if span.is_open {
                (extent.line, extent.unfinished) = (span.line, text[span.start..].into());
                return Ok(Block { columns, extent });
            } else if !record.iter().all(is_blank) {
                self.check_width(record, width).map_err(refused)?;
                self.push_row(record, span.line, &mut columns, &mut extent)?;
                extent.filled = extent.rows + 1;
                extent.ends_in_total = TOTALS.iter().any(|word| record[0].eq_ignore_ascii_case(word));
            } else if record.len() > 1 || record[0].is_empty() {
                columns.iter_mut().for_each(Column::push_missing);
            } else {
                // A line of spaces is no row.
                continue;
            }
            extent.lines.push(extent.rows, span.line);
            extent.rows += 1;
        }
        Ok(Block { columns, extent: Extent { line: records.line, ..extent } })
    }

    fn push_row(
        &self,
        record: &ByteRecord,
        line: usize,
        columns: &mut [Column],
        extent: &mut Extent,
    ) -> Result<(), Stop> {
        // One check of the whole record is far quicker than one of each field.
        let whole = str::from_utf8(record.as_slice()).ok();
        for (i, (request, column)) in self.requests.iter().zip(columns).enumerate() {
            let range = record.range(request.position).unwrap_or_default();
            let field = whole.and_then(|text| text.get(range.clone()));
            let Some(field) = field.or_else(|| str::from_utf8(&record.as_slice()[range]).ok()) else {
                return Err(self.garbled(request, line));
            };
            // Only its spelling can show whether a number that names a level is another's namesake.
            let mut number = |field: &str| {
                let is_safe = request.role == Role::Any || is_plain_integer(field);
                if is_safe { extent.marks.parse(field, self.decimal, line) } else { None }
            };
            // Most fields are bare numbers, which need no other look.
            if let Column::Numbers(values) = column
                && let Some(number) = number(field)
            {
                values.push(number);
                continue;
            }
            let field = trim(field);
            let is_null = NULLS.contains(&field);
            let is_blank = (is_missing(field)
                || (is_null && (!self.null_is_label || request.role == Role::Id)))
                && !request.kept.contains(&field);
            match column {
                column if is_blank || request.missing.contains(&field) => column.push_missing(),
                Column::Numbers(values) if is_null && !request.kept.contains(&field) => {
                    values.push(f64::NAN);
                    extent.nulls.insert(i);
                }
                Column::Numbers(values) if let Some(number) = number(field) => values.push(number),
                _ if self.encoding.is_some() && field.contains(char::REPLACEMENT_CHARACTER) => {
                    return Err(self.garbled(request, line));
                }
                column => column.labels().ok_or(Stop::Mixed(i))?.push(Some(field)),
            }
        }
        Ok(())
    }

    fn garbled(&self, request: &Request, line: usize) -> Stop {
        let encoding = self.encoding.map_or("UTF-8", Encoding::name);
        let name = request.name;
        Stop::Line(line, message![format!("is not {encoding} in `{name}`: "), encoding_advice()])
    }

    /// `width` leaves out the unnamed columns at the header's end, which a row may have or not.
    fn check_width(&self, record: &ByteRecord, width: usize) -> Result<(), String> {
        let count = record.len();
        if self.file.is_sheet
            || count >= width && (self.file.names.len()..count).all(|i| is_blank(&record[i]))
        {
            return Ok(());
        }
        let hint = match (count > width, self.file.delimiter) {
            (true, _) => ": quote any value that holds the delimiter, and give row names a heading",
            (false, b' ') => ": write NA where a value is missing",
            (false, _) => "",
        };
        Err(format!(
            "has {count} {}, but the header has {width}{hint}",
            if count == 1 { "field" } else { "fields" }
        ))
    }

    /// A note may run over several lines, but none would look like a row, nor would its ends make two.
    fn swallows_rows(&self, record: &ByteRecord, width: usize) -> bool {
        let delimiters = |line: &[u8]| line.iter().filter(|&&byte| byte == self.file.delimiter).count();
        record.iter().enumerate().any(|(i, field)| {
            match &field.split(|byte| b"\r\n".contains(byte)).map(delimiters).collect::<Vec<_>>()[..] {
                [first, rest @ ..] if !rest.is_empty() => {
                    rest.iter().any(|count| count + 1 >= width)
                        || (first + i + 1 == width && rest.last() == Some(&i))
                }
                _ => false,
            }
        })
    }
}

fn is_blank(field: &[u8]) -> bool {
    field.iter().all(u8::is_ascii_whitespace)
}

pub(super) fn is_missing(field: &str) -> bool {
    matches!(field, "" | "NA" | "NaN" | "nan" | "-nan" | "N/A" | "n/a" | "#N/A" | "<NA>" | ".")
}

/// Whether it is the usual spelling of a whole number that a float holds exactly.
fn is_plain_integer(field: &str) -> bool {
    let digits = field.strip_prefix('-').unwrap_or(field).as_bytes();
    matches!(digits, [b'0'] | [b'1'..=b'9', ..])
        && digits.len() <= 15
        && digits.iter().all(u8::is_ascii_digit)
}

impl Block {
    pub fn append(&mut self, later: Self) -> Result<(), Stop> {
        for (i, (column, more)) in self.columns.iter_mut().zip(later.columns).enumerate() {
            column.append(more).ok_or(Stop::Mixed(i))?;
        }
        self.extent.append(later.extent);
        Ok(())
    }
}

impl Extent {
    pub fn append(&mut self, later: Self) {
        later.lines.0.iter().for_each(|(row, line)| self.lines.push(self.rows + row, self.line + line));
        if later.filled > 0 {
            (self.filled, self.ends_in_total) = (self.rows + later.filled, later.ends_in_total);
        }
        self.nulls.extend(later.nulls);
        self.marks.append(later.marks, self.line);
        self.rows += later.rows;
        self.line += later.line;
        self.unfinished = later.unfinished;
    }
}

impl Stop {
    /// Counts its line from the top of the file, for a block that starts at line `start`.
    pub fn below(self, start: usize) -> Self {
        if let Self::Line(line, problem) = self { Self::Line(start + line, problem) } else { self }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}
