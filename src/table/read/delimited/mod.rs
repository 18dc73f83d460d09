//! Reads columns from delimited text, in blocks of whole lines that are parsed side by side.
//!
//! Only a few blocks are held at a time, so a file may be far larger than memory. A block is parsed
//! on the guess that it does not start inside quotes, and again if the one before shows that it did.

mod block;
mod header;
mod numbers;
mod records;

use std::io::{self, BufRead, Read};

use block::{Block, Parser, Stop};
use indexmap::IndexSet;
use numbers::Marks;
use rayon::prelude::*;

use super::{
    Decimal,
    file::{Contents, Request, Role, Source},
};
use crate::table::Column;

/// The least number of bytes in a block. The header must start in the first.
const BLOCK: u64 = 1 << 18;

/// What the header says about a file.
pub(super) struct Delimited {
    pub names: Vec<String>,
    /// The header's, counted from 1.
    pub line: usize,
    /// A space stands for any run of spaces and tabs.
    delimiter: u8,
    /// The byte and the line at which the rows start.
    body: (usize, usize),
}

/// The rows so far.
struct Rows {
    contents: Contents,
    /// The line at which the next block starts.
    line: usize,
    /// The number of rows up to the last that is not empty.
    filled: usize,
    ends_in_total: bool,
    marks: Marks,
    unfinished: Vec<u8>,
}

impl Delimited {
    pub fn open(source: &Source, wanted: &IndexSet<&str>, ids: &[String]) -> Result<Self, String> {
        let head = source.text().and_then(|mut text| next_block(&mut text)).map_err(unreadable)?;
        header::find(&head, wanted, ids)
    }

    pub fn read(
        &self,
        source: &Source,
        requests: &[Request],
        decimal: Option<Decimal>,
    ) -> Result<Contents, String> {
        let decimal = decimal.or((self.delimiter != b';').then_some(Decimal::Point));
        let is_text = requests.iter().map(|request| request.role != Role::Any).collect();
        let mut parser = Parser { file: self, requests, is_text, decimal };
        loop {
            match self.pass(source, &parser) {
                Ok(rows) => return rows.finish(),
                // Its numbers are labels too, and how they were typed is in the file alone.
                Err(Stop::Mixed(column)) => parser.is_text[column] = true,
                Err(Stop::Line(line, problem)) => return Err(format!("line {line} {problem}")),
                Err(Stop::Unreadable(error)) => return Err(unreadable(error)),
            }
        }
    }

    fn pass(&self, source: &Source, parser: &Parser) -> Result<Rows, Stop> {
        let mut text = source.text()?;
        io::copy(&mut text.by_ref().take(self.body.0 as u64), &mut io::sink())?;
        let mut next_batch = || {
            let blocks = (0..4 * rayon::current_num_threads()).map(|_| next_block(&mut text));
            blocks
                .take_while(|block| !block.as_ref().is_ok_and(Vec::is_empty))
                .collect::<io::Result<Vec<_>>>()
        };
        let mut rows = Rows::new(&parser.is_text, self.body.1);
        let mut batch = next_batch()?;
        while !batch.is_empty() {
            let (next, parsed) = rayon::join(&mut next_batch, || {
                batch.par_iter().map(|text| parser.parse(text)).collect::<Vec<_>>()
            });
            // A file that is cut short explains a ragged row, so its error comes first.
            let next = next?;
            for (text, mut block) in batch.iter().zip(parsed) {
                if !rows.unfinished.is_empty() {
                    block = parser.parse(&[&rows.unfinished[..], text].concat());
                }
                rows.append(block.map_err(|stop| stop.below(rows.line))?)?;
            }
            batch = next;
        }
        Ok(rows)
    }
}

impl Rows {
    fn new(is_text: &[bool], line: usize) -> Self {
        let columns = is_text.iter().map(|&is_text| Column::empty(is_text)).collect();
        let contents = Contents { columns, ..Contents::default() };
        Self { contents, line, filled: 0, ends_in_total: false, marks: Marks::default(), unfinished: vec![] }
    }

    fn append(&mut self, block: Block) -> Result<(), Stop> {
        let Contents { columns, rows, lines, .. } = &mut self.contents;
        for (i, (column, more)) in columns.iter_mut().zip(block.columns).enumerate() {
            column.append(more).ok_or(Stop::Mixed(i))?;
        }
        block.lines.0.iter().for_each(|(row, line)| lines.push(*rows + row, self.line + line));
        if block.filled > 0 {
            (self.filled, self.ends_in_total) = (*rows + block.filled, block.ends_in_total);
        }
        self.marks.append(block.marks, self.line);
        *rows += block.rows;
        self.line += block.line;
        self.unfinished = block.unfinished;
        Ok(())
    }

    fn finish(mut self) -> Result<Contents, String> {
        if !self.unfinished.is_empty() {
            return Err(format!("line {} opens a quote that is never closed", self.line));
        }
        self.marks.check()?;
        // A row of empty fields keeps its number, as in R, unless only such rows follow it.
        self.contents.rows = self.filled;
        self.contents.columns.iter_mut().for_each(|column| column.resize(self.filled));
        if self.ends_in_total {
            let line = self.contents.lines.of(self.filled - 1).unwrap_or_default();
            self.contents
                .warnings
                .push(format!("line {line} looks like a row of totals, but is read as data"));
        }
        Ok(self.contents)
    }
}

/// Empty at the end of the file.
fn next_block(text: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(BLOCK as usize + 4096);
    text.by_ref().take(BLOCK).read_to_end(&mut block)?;
    text.read_until(b'\n', &mut block).map(|_| block)
}

fn unreadable(error: io::Error) -> String {
    format!("cannot be read to its end: {error}")
}
