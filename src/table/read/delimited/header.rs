//! Finds the header and the delimiter.
//!
//! They are the line and the delimiter that yield the most of the columns that are wanted. So a
//! title above the header does no harm, and nothing has to be guessed from the data.

use indexmap::IndexSet;

use super::{
    Delimited, Position,
    records::{Records, line_ends, squeeze, trim},
};
use crate::{Message, Setting, message::message, table::read::names::fold};

const DELIMITERS: [u8; 5] = *b",\t;| ";
/// How far down the header may be, not counting empty lines.
const PREAMBLE_LINES: usize = 200;

/// How well a line serves as the header, with what counts most first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Merit {
    ids: usize,
    columns: usize,
    /// A title can mention every column, but then only spaces part them.
    is_delimited: bool,
    is_as_wide_as_next: bool,
    /// When no name is right, this finds the line to show the user.
    has_no_gaps: bool,
}

/// The best header, and whether it has enough of the names to be sure of.
pub(super) fn find(
    head: &[u8],
    wanted: &IndexSet<&str>,
    ids: &[String],
    is_sheet: bool,
) -> Result<(Delimited, bool), Message> {
    let columns: Vec<_> = wanted.iter().map(|name| fold(name)).collect();
    let ids: Vec<Vec<_>> = ids.iter().map(|names| names.split('=').map(fold).collect()).collect();
    let mut best: Option<(Merit, Delimited)> = None;
    let lines = head.split_inclusive(|byte| b"\r\n".contains(byte)).scan(0, |end, line| {
        *end += line.len();
        Some((*end - line.len(), line))
    });
    for (start, line) in lines.filter(|(_, line)| !line.trim_ascii().is_empty()).take(PREAMBLE_LINES) {
        // Most lines are rows, which mention too few of the names to be worth splitting.
        let folded = fold(&String::from_utf8_lossy(line));
        let mentions =
            columns.iter().chain(ids.iter().flatten()).filter(|&name| folded.contains(name)).count();
        if best.as_ref().is_some_and(|(merit, _)| mentions < merit.ids + merit.columns) {
            continue;
        }
        for &delimiter in if is_sheet { b",".as_slice() } else { &DELIMITERS } {
            let (header, is_as_wide_as_next) = candidate(head, start, delimiter, wanted, is_sheet);
            let names: IndexSet<_> = header.names.iter().map(|name| fold(name)).collect();
            let merit = Merit {
                ids: ids.iter().filter(|id| id.iter().any(|name| names.contains(name))).count(),
                columns: columns.iter().filter(|&name| names.contains(name)).count(),
                is_delimited: delimiter != b' ' && header.names.len() > 1,
                is_as_wide_as_next,
                has_no_gaps: names.len() > 1 && !names.contains(""),
            };
            if best.as_ref().is_none_or(|(best, _)| merit > *best) {
                best = Some((merit, header));
            }
        }
        let is_perfect = |merit: &Merit| {
            (merit.ids, merit.columns) == (ids.len(), columns.len())
                && merit.is_delimited
                && merit.is_as_wide_as_next
        };
        if best.as_ref().is_some_and(|(merit, _)| is_perfect(merit)) {
            break;
        }
    }
    let (merit, header) = best.ok_or("is empty")?;
    // Two names in one line are no chance, and a file that is joined to another need not have more.
    let is_text = merit.columns + merit.ids >= (columns.len() + ids.len()).min(2);
    if !is_text && head.iter().take(1024).any(|&byte| byte == 0) {
        return Err(message![
            "is not text, Parquet or a workbook; if it is UTF-16, pass ",
            Setting::Encoding.to("utf-16le")
        ]);
    }
    Ok((header, is_text))
}

/// The header if it were at `start`, and whether the next row has as many fields.
fn candidate(
    head: &[u8],
    start: usize,
    delimiter: u8,
    wanted: &IndexSet<&str>,
    is_sheet: bool,
) -> (Delimited, bool) {
    let (mut names, length) = first_record(&head[start..], delimiter);
    let end = start + length;
    let below = &head[end..];
    let blank = below.len() - below.trim_ascii_start().len();
    let below = &below[below[..blank].iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |i| i + 1)..];
    let (next, _) = first_record(below, delimiter);

    // PLINK and NumPy start the header with `#`.
    if let Some(first) = names.first_mut().filter(|first| !wanted.contains(first.as_str()))
        && let Some(rest) = first.strip_prefix('#')
    {
        *first = rest.trim().into();
        if delimiter == b' ' && first.is_empty() && names.len() > next.len() {
            names.remove(0);
        }
    }
    // R's write.table numbers the rows, in quotes, and gives that column no heading.
    let is_numbered =
        !is_sheet && below.starts_with(b"\"") && next.first().is_some_and(|name| name.parse::<u64>().is_ok());
    if is_numbered && next.len() == names.len() + 1 && next.last().is_some_and(|field| !field.is_empty()) {
        names.insert(0, String::new());
    }
    let line_at = |byte: usize| 1 + line_ends(&head[..byte]);
    let is_as_wide = next.len() == names.len();
    let body = Position { byte: end, line: line_at(end) };
    (Delimited { is_sheet, ..Delimited::new(names, line_at(start), delimiter, body) }, is_as_wide)
}

/// The fields, and the bytes that they take up.
fn first_record(text: &[u8], delimiter: u8) -> (Vec<String>, usize) {
    // Squeezing moves bytes, so there a record is taken to be one line, whose length is known.
    let line = (delimiter == b' ').then(|| text.split(|byte| b"\r\n".contains(byte)).next()).flatten();
    let squeezed = squeeze(line.unwrap_or(text), delimiter);
    let mut records = Records::new(&squeezed, delimiter);
    records.advance();
    let fields = records.record.iter().map(|field| trim(&String::from_utf8_lossy(field)).into());
    (fields.collect(), line.map_or(records.end, <[u8]>::len))
}
