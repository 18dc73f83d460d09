//! Reads columns from delimited text, in blocks of whole lines that are parsed side by side.
//!
//! Only a few blocks are held at a time, so a file may be far larger than memory. A block is parsed
//! on the guess that it does not start inside quotes, and again if the one before shows that it did.
//! Ranks share the bytes evenly, and make the same guess about their parts.

mod block;
mod dialect;
mod header;
mod numbers;
mod part;
mod records;

use std::ops::Range;

use block::{Block, Extent, Parser};
use indexmap::IndexSet;
use part::{Part, next_block, unreadable};
use serde::{Deserialize, Serialize};

use super::{
    Decimal, Options,
    file::{Contents, Request, Role},
    source::{Signature, Source},
};
use crate::{
    Concern, Message, Result, Warning,
    message::message,
    table::{Column, hints::decimal_or_thousands},
};

/// What the header says about a file.
pub(super) struct Delimited {
    pub names: Vec<String>,
    /// The header's line, counted from 1.
    pub line: usize,
    /// A space stands for any run of spaces and tabs.
    delimiter: u8,
    /// Where the rows start.
    body: Position,
    /// Whether it is a workbook's sheet, whose rows end at their last cell.
    is_sheet: bool,
    /// For each column, whether it holds labels even if they spell numbers.
    labelled: Vec<bool>,
    /// For each column, two of its values that suggest that it separates thousands.
    thousands: Vec<Option<[String; 2]>>,
    /// Whether some comma in the first rows, in any column, can only mark decimals.
    has_decimal_commas: bool,
    /// Whether its rows start with names that have neither a heading nor R's quotes to mark them.
    has_bare_row_names: bool,
}

#[derive(Clone, Copy)]
struct Position {
    byte: usize,
    line: usize,
}

/// What a rank tells the others of its part.
#[derive(Clone, Serialize, Deserialize)]
struct Summary {
    /// The record that it took earlier ranks to have left unfinished.
    carried: Vec<u8>,
    /// An error says what is wrong, and at which of the part's lines if at one.
    extent: Result<Extent, (Option<usize>, Message)>,
    /// For each request, whether it found labels or numbers, if it found either.
    is_text: Vec<Option<bool>>,
}

impl Delimited {
    fn new(names: Vec<String>, line: usize, delimiter: u8, body: Position) -> Self {
        Self {
            names,
            line,
            delimiter,
            body,
            is_sheet: false,
            labelled: Vec::new(),
            thousands: Vec::new(),
            has_decimal_commas: false,
            has_bare_row_names: false,
        }
    }

    pub fn open(source: &Source, wanted: &IndexSet<&str>, ids: &[String]) -> Result<Self, Message> {
        let head = head(source)?;
        match Signature::of(&head) {
            Signature::Text => {}
            Signature::Unsupported(what) => return Err(format!("is {what}").into()),
            _ => return Err("is compressed, and does not hold plain text: unpack it".into()),
        }
        let found = || header::find(&head, wanted, ids, false).map(|(header, _)| header);
        let mut this = Self::of_plink(&source.path, &head).map_or_else(found, Ok)?;
        this.learn(&source.path, &head);
        Ok(this)
    }

    pub fn open_sheet(source: &Source, wanted: &IndexSet<&str>, ids: &[String]) -> Result<Self, Message> {
        let head = head(source)?;
        let (mut this, _) = header::find(&head, wanted, ids, true)?;
        this.learn(&source.path, &head);
        Ok(this)
    }

    /// 2 if the start of a sheet has a header with some of the names, 1 if with only the IDs, and otherwise 0.
    pub fn merit_of_sheet(head: &[u8], wanted: &IndexSet<&str>, ids: &[String]) -> u8 {
        let none = IndexSet::new();
        let has = |wanted: &IndexSet<&str>| {
            header::find(head, wanted, ids, true).is_ok_and(|(_, has_names)| has_names)
        };
        if has(wanted) { 2 } else { u8::from(!ids.is_empty() && has(&none)) }
    }

    /// None if either mark may be used.
    pub fn decimal(&self, options: &Options) -> Option<Decimal> {
        options.decimal.or((self.delimiter != b';').then_some(Decimal::Point))
    }

    pub fn holds_labels(&self, position: usize) -> bool {
        self.labelled[position]
    }

    fn refuse_thousands(&self, requests: &[Request], options: &Options) -> Result<(), Message> {
        let mut numeric =
            requests.iter().filter(|request| request.role == Role::Any && options.decimal.is_none());
        let suspect = numeric.find_map(|request| {
            let [bare, marked] = self.thousands[request.position].as_ref()?;
            let is_code = request.missing.contains(&bare.as_str());
            // Where a comma cannot mark decimals, the column holds labels, and is refused if it is used as numbers.
            let sign = if marked.contains(',') { ',' } else { '.' };
            (!is_code && (sign == '.' || self.delimiter == b';')).then(|| {
                message![
                    format!("`{}` has `{bare}` beside `{marked}`, ", request.name),
                    decimal_or_thousands(sign)
                ]
            })
        });
        suspect.map_or(Ok(()), Err)
    }

    pub fn read(&self, source: &Source, requests: &[Request], options: &Options) -> Result<Contents> {
        let ranks = &options.ranks;
        let rank = options.ranks.rank();
        self.refuse_thousands(requests, options).map_err(|why| source.refuse(why))?;
        let is_known_text = |request: &Request| request.role.is_text() || self.holds_labels(request.position);
        let known = Vec::from_iter(requests.iter().map(is_known_text));
        let part = Part::new(source, self.body.byte, ranks)?;
        let parser = |is_text| Parser {
            file: self,
            requests,
            is_text,
            decimal: self.decimal(options),
            encoding: source.encoding,
            null_is_label: !options.follows_first_release(),
        };
        let read = |is_text, carried| part.read(parser(is_text), carried);
        let (mut columns, mut local) = read(known.clone(), Vec::new());
        loop {
            let parts = ranks.gather("the parts of a file", local.clone())?;
            // Whatever follows a wrong guess may be wrong too, errors included.
            let mut combined = Extent { line: self.body.line, ..Extent::default() };
            let mut first = 0;
            let mut misguessed = None;
            for (sender, Summary { carried, extent, .. }) in parts.iter().enumerate() {
                if *carried != combined.unfinished {
                    misguessed = Some(sender);
                    break;
                }
                first = if sender == rank { combined.rows } else { first };
                combined.append(extent.clone().map_err(|(line, problem)| {
                    let place =
                        line.map_or_else(String::new, |line| format!("line {} ", combined.line + line));
                    source.refuse(message![place, problem])
                })?);
            }
            let found_text = |i: usize| parts.iter().any(|part| part.is_text[i] == Some(true));
            let is_text = Vec::from_iter((0..known.len()).map(|i| known[i] || found_text(i)));
            let is_mixed =
                |part: &Summary| part.is_text.iter().zip(&is_text).any(|pair| pair == (&Some(false), &true));
            let reread = match misguessed {
                Some(sender) => (sender == rank).then(|| (known.clone(), combined.unfinished)),
                None if parts.iter().any(is_mixed) => {
                    is_mixed(&local).then(|| (is_text, local.carried.clone()))
                }
                None => {
                    (0..columns.len()).filter(|&i| is_text[i]).for_each(|i| _ = columns[i].labels());
                    let rows = first..first + local.extent.map_or(0, |extent| extent.rows);
                    combined.marks.commas_are_decimal |= self.has_decimal_commas;
                    let block = Block { columns, extent: combined };
                    return self.finish(block, rows).map_err(|why| source.refuse(why));
                }
            };
            if let Some((is_text, carried)) = reread {
                drop(columns);
                (columns, local) = read(is_text, carried);
            }
        }
    }

    /// The columns have these `rows`, and the extent is the whole file's.
    fn finish(&self, Block { mut columns, extent }: Block, rows: Range<usize>) -> Result<Contents, Message> {
        if !extent.unfinished.is_empty() {
            return Err(format!("line {} opens a quote that is never closed", extent.line).into());
        }
        extent.marks.check()?;
        // A row of empty fields keeps its number, as in R, unless only such rows follow it.
        let total = extent.filled;
        let rows = rows.start.min(total)..rows.end.min(total);
        columns.iter_mut().for_each(|column: &mut Column| column.resize(rows.len()));
        let row_names = "the header is one name short, so the first field of each row is taken for its name";
        let warnings =
            Vec::from_iter(self.has_bare_row_names.then(|| Warning::general(Concern::Reading, row_names)));
        let Extent { lines, ends_in_total, .. } = extent;
        Ok(Contents { columns, rows, total, lines, ends_in_total, warnings })
    }
}

fn head(source: &Source) -> Result<Vec<u8>, String> {
    source.text().and_then(|mut text| next_block(&mut text, u64::MAX)).map_err(unreadable)
}
