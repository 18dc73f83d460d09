//! Reads one rank's part of the lines, which for a lone process is all of them.

use std::io::{self, BufRead, Read};

use rayon::prelude::*;

use super::{
    Summary,
    block::{Block, Parser, Stop},
};
use crate::{
    Result,
    ranks::Ranks,
    table::{Column, read::source::Source},
    util::limits::{MAX_LINE_BYTES, MAX_QUOTED_BYTES},
};

/// The least number of bytes in a block. The header must start in the first.
const BLOCK: u64 = 1 << 18;

/// A run of bytes. The line that its end falls in is its own, and so not the next part's.
pub(super) struct Part<'a> {
    source: &'a Source,
    start: u64,
    length: u64,
    is_first: bool,
}

impl<'a> Part<'a> {
    /// The rows start at the byte `body`.
    pub fn new(source: &'a Source, body: usize, ranks: &Ranks) -> Result<Self> {
        // Measuring a compressed file takes a pass, which a lone process can do without.
        let measure = || source.text_length().map_err(|error| source.refuse(unreadable(error)));
        let length = if ranks.is_alone() { u64::MAX } else { ranks.lead("the length of a file", measure)? };
        let bytes = ranks.part_of((length as usize).saturating_sub(body));
        Ok(Self {
            source,
            start: (body + bytes.start) as u64,
            length: bytes.len() as u64,
            is_first: ranks.rank() == 0,
        })
    }

    /// `carried` is the start of a record that runs on into this part.
    pub fn read(&self, mut parser: Parser, carried: Vec<u8>) -> (Vec<Column>, Summary) {
        let (columns, extent) = loop {
            match self.pass(&parser, &carried) {
                Ok(Block { columns, extent }) => {
                    let lost = Vec::from_iter(
                        extent.nulls.iter().filter(|&&i| matches!(columns[i], Column::Labels(_))),
                    );
                    if lost.is_empty() {
                        break (columns, Ok(extent));
                    }
                    lost.into_iter().for_each(|&column| parser.is_text[column] = true);
                }
                // Its numbers are labels too, and how they were typed is in the file alone.
                Err(Stop::Mixed(column)) => parser.is_text[column] = true,
                Err(Stop::Line(line, problem)) => break (parser.empty().columns, Err((Some(line), problem))),
                Err(Stop::Unreadable(error)) => {
                    break (parser.empty().columns, Err((None, unreadable(error).into())));
                }
            }
        };
        let has_nulls = |i| extent.as_ref().is_ok_and(|extent| extent.nulls.contains(&i));
        let kind = |(i, column): (usize, &Column)| {
            (column.has_values() || has_nulls(i)).then_some(matches!(column, Column::Labels(_)))
        };
        let is_text = columns.iter().enumerate().map(kind).collect();
        (columns, Summary { carried, extent, is_text })
    }

    fn pass(&self, parser: &Parser, carried: &[u8]) -> Result<Block, Stop> {
        let mut text = self.source.text_from(self.start)?;
        let skipped = if self.is_first { 0 } else { next_block(&mut text, 0)?.len() };
        let mut left = self.length.checked_sub(skipped as u64);
        let mut next_batch = || {
            let mut blocks = Vec::new();
            while let Some(max_bytes) = left.filter(|_| blocks.len() < 4 * rayon::current_num_threads()) {
                let block = next_block(&mut text, max_bytes)?;
                left = max_bytes.checked_sub(block.len() as u64).filter(|_| !block.is_empty());
                blocks.extend((!block.is_empty()).then_some(block));
            }
            io::Result::Ok(blocks)
        };
        let mut combined = parser.empty();
        combined.extent.unfinished = carried.into();
        let (mut batch, mut parsed) = (next_batch()?, Vec::new());
        while !batch.is_empty() {
            // A file that is cut short explains a ragged row, so a batch's errors come after those of reading the next.
            let others = || -> Result<_, Stop> {
                append(parser, &mut combined, parsed)?;
                Ok(next_batch()?)
            };
            let parse = || batch.into_par_iter().map(|text| (parser.parse(&text), text)).collect();
            let next;
            (next, parsed) = rayon::join(others, parse);
            batch = next?;
        }
        append(parser, &mut combined, parsed)?;
        Ok(combined)
    }
}

/// Adds some blocks, each of which comes with its text in case it started inside quotes.
fn append(
    parser: &Parser,
    combined: &mut Block,
    blocks: Vec<(Result<Block, Stop>, Vec<u8>)>,
) -> Result<(), Stop> {
    for (mut block, text) in blocks {
        if combined.extent.unfinished.len() > MAX_QUOTED_BYTES {
            let problem = format!("opens a quote that is not closed within {} MiB", MAX_QUOTED_BYTES >> 20);
            return Err(Stop::Line(combined.extent.line, problem.into()));
        } else if !combined.extent.unfinished.is_empty() {
            block = parser.parse(&[&combined.extent.unfinished[..], &text].concat());
        }
        combined.append(block.map_err(|stop| stop.below(combined.extent.line))?)?;
    }
    Ok(())
}

/// A block's bytes, or `max_bytes` if fewer, and the rest of their last line. Empty at the end of the file.
pub(super) fn next_block(text: &mut impl BufRead, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(BLOCK as usize + 4096);
    text.by_ref().take(BLOCK.min(max_bytes)).read_to_end(&mut block)?;
    // A line ends in LF, CRLF or CR.
    let mut last = 0;
    while let Some(&byte) =
        text.fill_buf()?.first().filter(|&&byte| last != b'\n' && (last != b'\r' || byte == b'\n'))
    {
        if block.len() > BLOCK as usize + MAX_LINE_BYTES {
            let problem = format!("a line is over the limit of {} MiB", MAX_LINE_BYTES >> 20);
            return Err(io::Error::other(problem));
        }
        text.consume(1);
        block.push(byte);
        last = byte;
    }
    Ok(block)
}

pub(super) fn unreadable(error: io::Error) -> String {
    format!("cannot be read to its end: {error}")
}
