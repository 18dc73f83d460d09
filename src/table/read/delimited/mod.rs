//! Reads columns from delimited text, in blocks of whole lines that are parsed side by side.
//!
//! Only a few blocks are held at a time, so a file may be far larger than memory. A block is parsed
//! on the guess that it does not start inside quotes, and again if the one before shows that it did.
//! Ranks share the bytes evenly, and make the same guess about their parts.

mod block;
mod header;
mod numbers;
mod part;
mod records;

use block::{Block, Extent, Parser};
use indexmap::IndexSet;
use part::{Part, next_block, unreadable};
use serde::{Deserialize, Serialize};

use super::{
    Decimal, Options,
    file::{Contents, Request, Role, Source},
};
use crate::{Result, table::Column};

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

/// What a rank tells the others of its part.
#[derive(Clone, Serialize, Deserialize)]
struct Summary {
    /// The record that it took earlier ranks to have left unfinished.
    carried: Vec<u8>,
    /// Or else what is wrong, and at which of its lines if at one.
    extent: Result<Extent, (Option<usize>, String)>,
    /// For each request, whether it found labels or numbers, if it found either.
    is_text: Vec<Option<bool>>,
}

impl Delimited {
    pub fn open(source: &Source, wanted: &IndexSet<&str>, ids: &[String]) -> Result<Self, String> {
        let head = source.text().and_then(|mut text| next_block(&mut text, u64::MAX)).map_err(unreadable)?;
        header::find(&head, wanted, ids)
    }

    pub fn read(&self, source: &Source, requests: &[Request], options: &Options) -> Result<Contents> {
        let (ranks, rank) = (&options.ranks, options.ranks.rank());
        let decimal = options.decimal.or((self.delimiter != b';').then_some(Decimal::Point));
        let known = Vec::from_iter(requests.iter().map(|request| request.role != Role::Any));
        let part = Part::new(source, self.body.0, ranks)?;
        let read = |is_text, carried| part.read(Parser { file: self, requests, is_text, decimal }, carried);
        let (mut columns, mut own) = read(known.clone(), Vec::new());
        loop {
            let all = ranks.gather("the parts of a file", own.clone())?;
            // Whatever follows a wrong guess may be wrong too, errors included.
            let (mut whole, mut first, mut guessed) =
                (Extent { line: self.body.1, ..Extent::default() }, 0, None);
            for (other, Summary { carried, extent, .. }) in all.iter().enumerate() {
                if *carried != whole.unfinished {
                    guessed = Some(other);
                    break;
                }
                first = if other == rank { whole.rows } else { first };
                whole.append(extent.clone().map_err(|(line, problem)| {
                    let place = line.map_or_else(String::new, |line| format!("line {} ", whole.line + line));
                    source.refuse(place + &problem)
                })?);
            }
            let is_text = Vec::from_iter(
                (0..known.len()).map(|i| known[i] || all.iter().any(|part| part.is_text[i] == Some(true))),
            );
            let is_mixed =
                |part: &Summary| part.is_text.iter().zip(&is_text).any(|own| own == (&Some(false), &true));
            let again = match guessed {
                Some(other) => (other == rank).then(|| (known.clone(), whole.unfinished)),
                None if all.iter().any(is_mixed) => is_mixed(&own).then(|| (is_text, own.carried.clone())),
                None => {
                    columns.iter_mut().zip(is_text).filter(|own| own.1).for_each(|own| _ = own.0.labels());
                    let rows = first..first + own.extent.map_or(0, |extent| extent.rows);
                    return finish(Block { columns, extent: whole }, rows).map_err(|why| source.refuse(why));
                }
            };
            if let Some((is_text, carried)) = again {
                drop(columns);
                (columns, own) = read(is_text, carried);
            }
        }
    }
}

/// The columns have these `rows`, and the extent is the whole file's.
fn finish(Block { mut columns, extent }: Block, rows: std::ops::Range<usize>) -> Result<Contents, String> {
    if !extent.unfinished.is_empty() {
        return Err(format!("line {} opens a quote that is never closed", extent.line));
    }
    extent.marks.check()?;
    // A row of empty fields keeps its number, as in R, unless only such rows follow it.
    let (total, mut warnings) = (extent.filled, Vec::new());
    let rows = rows.start.min(total)..rows.end.min(total);
    columns.iter_mut().for_each(|column: &mut Column| column.resize(rows.len()));
    if extent.ends_in_total {
        let line = extent.lines.of(total - 1).unwrap_or_default();
        warnings.push(format!("line {line} looks like a row of totals, but is read as data"));
    }
    Ok(Contents { columns, rows, total, lines: extent.lines, warnings })
}
