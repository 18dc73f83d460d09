//! Writes a sheet of an .xlsx workbook as comma-separated text, with a line for each of its rows.
//!
//! A sheet's header, missing values and numbers are then found as in any text, and a message's line is its row.

use std::{
    collections::{BTreeMap, HashMap},
    panic::{AssertUnwindSafe, catch_unwind},
};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::{Bytes, Source, archive::over_limit};
use crate::{
    Message, Setting,
    message::message,
    table::{Decimal, read::names::listed},
    util::limits::MAX_ARCHIVE_BYTES,
};

/// The size of Excel's grid.
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;

/// The rows of each sheet that are searched for a header.
const HEAD_ROWS: u32 = 500;

#[derive(Default)]
pub(in crate::table::read) struct Sheet {
    pub text: Vec<u8>,
    /// By column, the first line with a formula whose value was not saved.
    pub uncalculated: BTreeMap<usize, usize>,
}

struct Workbook<'a> {
    book: Xlsx<Box<dyn Bytes + 'a>>,
    decimal: Decimal,
}

/// The row that is being gathered, after the text of those above it.
#[derive(Default)]
struct Grid {
    sheet: Sheet,
    row: u32,
    cells: Vec<String>,
    /// By column, a cell that is merged with those below it, and the last of their rows.
    merged: BTreeMap<usize, (String, u32)>,
}

/// The sheet with this name or number. With none, it is the one whose start has the most `merit`, if not 0.
pub(in crate::table::read) fn read(
    source: &Source,
    name: Option<&str>,
    decimal: Decimal,
    merit: impl Fn(&[u8]) -> u8,
) -> Result<Sheet, Message> {
    let read = || {
        let book = Xlsx::new(source.bytes().map_err(damaged)?).map_err(damaged)?;
        let mut workbook = Workbook { book, decimal };
        let name = match name {
            Some(name) => workbook.named(name)?,
            None => workbook.best(merit)?,
        };
        // A label that is merged over several rows is stored in the first alone.
        let regions = workbook.book.merge_cells_by_sheet_name(&name).map_err(damaged)?;
        let tall = regions.iter().filter(|region| region.end.0 > region.start.0);
        Ok(workbook.sheet(&name, MAX_ROWS, &tall.map(|region| (region.start, region.end.0)).collect())?)
    };
    catch_unwind(AssertUnwindSafe(read)).map_err(|_| "is a damaged workbook")?
}

impl Workbook<'_> {
    fn named(&self, name: &str) -> Result<String, String> {
        let names = self.book.sheet_names();
        let by_name = names.iter().find(|sheet| sheet.trim().to_lowercase() == name.trim().to_lowercase());
        let by_number = || names.get(name.parse::<usize>().ok()?.checked_sub(1)?);
        let found = by_name.or_else(by_number).cloned();
        found.ok_or_else(|| format!("has no sheet `{name}` (it has: {})", listed(&names)))
    }

    fn best(&mut self, merit: impl Fn(&[u8]) -> u8) -> Result<String, Message> {
        let sheets = self.book.sheets_metadata().iter();
        let shown = sheets
            .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
        let names = Vec::from_iter(shown.map(|sheet| sheet.name.clone()));
        if let [only] = &names[..] {
            return Ok(only.clone());
        }
        let mut merits = Vec::new();
        for name in &names {
            merits.push(merit(&self.sheet(name, HEAD_ROWS, &HashMap::new())?.text));
        }
        let best = merits.iter().copied().fold(1, u8::max);
        let fitting = names.iter().zip(merits).filter(|&(_, merit)| merit == best);
        let fitting = Vec::from_iter(fitting.map(|(name, _)| name.clone()));
        match &fitting[..] {
            [only] => Ok(only.clone()),
            [] => Err(message![
                format!("has the columns in none of its sheets ({}): name one with ", listed(&names)),
                Setting::Sheet
            ]),
            _ => Err(message![
                format!("has the columns in several sheets ({}): name one with ", listed(&fitting)),
                Setting::Sheet
            ]),
        }
    }

    /// A sheet's first `rows`. `merged` gives the last row of each tall cell, by the row and column that it starts at.
    fn sheet(&mut self, name: &str, rows: u32, merged: &HashMap<(u32, u32), u32>) -> Result<Sheet, String> {
        let mut cells = self.book.worksheet_cells_reader(name).map_err(damaged)?;
        let mut grid = Grid::default();
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            let (row, column) = cell.pos;
            if row < grid.row || row >= MAX_ROWS || column >= MAX_COLUMNS {
                return Err(damaged("a cell is out of order, or outside the sheet"));
            } else if row >= rows {
                break;
            } else if row > grid.row {
                grid.finish_row(row)?;
            }
            let column = column as usize;
            if cell.value == DataRef::Empty && cell.formula.is_some() {
                grid.sheet.uncalculated.entry(column).or_insert(row as usize + 1);
            }
            let field = field(cell.value, self.decimal);
            if let Some(&last) = merged.get(&cell.pos).filter(|_| !field.is_empty()) {
                grid.merged.insert(column, (field.clone(), last));
            }
            put(&mut grid.cells, column, field);
        }
        grid.finish_row(grid.row + 1)?;
        Ok(grid.sheet)
    }
}

impl Grid {
    /// Writes the row, and an empty line for each of those before the `next`.
    fn finish_row(&mut self, next: u32) -> Result<(), String> {
        self.merged.retain(|_, (_, last)| *last >= self.row);
        self.merged.iter().for_each(|(&column, (field, _))| put(&mut self.cells, column, field.clone()));
        let text = &mut self.sheet.text;
        for (column, field) in self.cells.drain(..).enumerate() {
            text.extend((column > 0).then_some(b','));
            text.extend(field.as_bytes());
        }
        text.resize(text.len() + (next - self.row) as usize, b'\n');
        self.row = next;
        // A shared string can be used any number of times, so the text can outgrow the archive.
        if text.len() as u64 > MAX_ARCHIVE_BYTES { Err(over_limit()) } else { Ok(()) }
    }
}

fn put(cells: &mut Vec<String>, column: usize, field: String) {
    if !field.is_empty() {
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = field;
    }
}

/// A cell's value, whatever format it is shown in.
fn field(value: DataRef, decimal: Decimal) -> String {
    /// Excel's own limit on a cell.
    const MAX_CHARACTERS: usize = 32_767;
    let number = |number: f64| match decimal {
        Decimal::Point => number.to_string(),
        Decimal::Comma => format!("\"{number}\"").replace('.', ","),
    };
    let quoted = |text: &str| {
        let text = &text[..text.floor_char_boundary(4 * MAX_CHARACTERS)];
        if text.contains([',', '"', '\r', '\n']) {
            format!("\"{}\"", text.replace('"', "\"\"").replace(['\r', '\n'], " "))
        } else {
            text.into()
        }
    };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(integer) => integer.to_string(),
        DataRef::Float(real) => number(real),
        DataRef::Bool(truth) => if truth { "TRUE" } else { "FALSE" }.into(),
        // Durations and times of day are stored in days.
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => number(time.as_f64()),
        DataRef::DateTime(time) => timestamp(time),
        DataRef::SharedString(text) => quoted(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => quoted(&text),
        DataRef::Error(error) => quoted(&error.to_string()),
    }
}

fn timestamp(time: ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date}T{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date}T{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("cannot be read as a workbook ({error})")
}
