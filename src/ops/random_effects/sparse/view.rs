//! The ports of a pattern, and their checks. `pattern.cuh` and `check.cu` are the twins of this file.

use std::ops::Range;

use rayon::prelude::*;

use crate::{
    device::{Arg, Launch},
    graph::{CpuCall, Shapes, Signature},
    ops::support::{NULL, THREADS, source},
};

/// The entries that make a task worth handing to another thread.
const GRAIN: usize = 1 << 12;

const RULE: &str = "the start of a column of a sound pattern, as `ops::Pattern` makes";

/// A lower triangle, column by column. Each column's rows ascend from its diagonal.
#[derive(Clone, Copy)]
pub struct Lower<'a> {
    pub starts: &'a [i32],
    pub rows: &'a [i32],
}

/// The same, with its blocks, and the entries of those in each row of the border.
#[derive(Clone, Copy)]
pub struct Arrow<'a> {
    pub lower: Lower<'a>,
    pub blocks: &'a [i32],
    border_starts: &'a [i32],
    border_entries: &'a [[i32; 2]],
    /// The columns before the border.
    pub local: usize,
}

impl<'a> Lower<'a> {
    pub fn ports(signature: Signature) -> Signature {
        signature.reads("starts", "i32[u + 1]").reads("rows", "i32[e]").checks("starts", "bad_column", RULE)
    }

    /// Refuses one that is unsound.
    pub fn new(call: &mut CpuCall<'a>) -> Option<Self> {
        let this = Self { starts: call.read("starts"), rows: call.read("rows") };
        let size = this.starts.len() - 1;
        let is_sound = |column: usize| {
            this.rows.get(this.column(column)).is_some_and(|rows| {
                rows.first() == Some(&(column as i32))
                    && rows.is_sorted_by(|a, b| a < b)
                    && (rows[rows.len() - 1] as usize) < size
            })
        };
        let is_whole = this.starts[0] == 0 && this.starts[size] as usize == this.rows.len();
        let bad =
            (0..size).into_par_iter().with_min_len(GRAIN / 4).position_first(|column| !is_sound(column));
        let bad = if is_whole { bad } else { Some(0) };
        call.refuse("bad_column", bad);
        bad.is_none().then_some(this)
    }

    /// The launch that checks one. Later kernels must then look at `bad_column`.
    pub fn check(shapes: &Shapes) -> Launch {
        check(shapes, [NULL; 3], [0; 3])
    }

    pub fn column(&self, column: usize) -> Range<usize> {
        self.entries(column..column + 1)
    }

    pub fn entries(&self, columns: Range<usize>) -> Range<usize> {
        self.starts[columns.start] as usize..self.starts[columns.end] as usize
    }

    pub fn row(&self, entry: usize) -> usize {
        self.rows[entry] as usize
    }

    /// The entry between two unknowns, in either order.
    pub fn between(&self, one: usize, other: usize) -> Option<usize> {
        let own = self.column(one.min(other));
        let place =
            if one == other { Ok(0) } else { self.rows[own.clone()].binary_search(&(one.max(other) as i32)) };
        Some(own.start + place.ok()?)
    }
}

impl<'a> Arrow<'a> {
    pub fn ports() -> Signature {
        Lower::ports(Signature::new())
            .reads("blocks", "i32[b + 1]")
            .reads("border_starts", "i32[k + 1]")
            .reads("border_entries", "i32[w, 2]")
            .reads("active", "u8[fits]?")
    }

    /// Refuses one that is unsound.
    pub fn new(call: &mut CpuCall<'a>) -> Option<Self> {
        let lower = Lower::new(call)?;
        let [u, k, w] = call.dims(["u", "k", "w"]);
        let [blocks, border_starts, entries] =
            ["blocks", "border_starts", "border_entries"].map(|port| call.read::<i32>(port));
        let local = u.wrapping_sub(k);
        let this = Self { lower, blocks, border_starts, border_entries: entries.as_chunks().0, local };
        let spans = |starts: &[i32], end: usize| {
            starts[0] == 0 && starts.is_sorted() && starts[starts.len() - 1] as usize == end
        };
        let is_listed = |&[entry, column]: &[i32; 2]| {
            (column as usize) < local && lower.column(column as usize).contains(&(entry as usize))
        };
        let strays = |ends: &[i32]| {
            let strays = |&column: &usize| {
                this.in_block(column).last().is_some_and(|entry| lower.rows[entry] >= ends[1])
            };
            (ends[0] as usize..ends[1] as usize).find(strays)
        };
        let bad = match spans(blocks, local)
            && spans(border_starts, w)
            && this.border_entries.par_iter().with_min_len(GRAIN).all(is_listed)
        {
            true => blocks.par_windows(2).with_min_len(GRAIN / 4).find_map_first(strays),
            false => Some(0),
        };
        call.refuse("bad_column", bad);
        bad.is_none().then_some(this)
    }

    pub fn check(shapes: &Shapes) -> Launch {
        check(
            shapes,
            ["blocks", "border_starts", "border_entries"].map(Arg::from),
            shapes.dims(["b", "k", "w"]),
        )
    }

    /// A column's entries below its diagonal and above the border.
    pub fn in_block(&self, column: usize) -> Range<usize> {
        let own = self.lower.column(column);
        let count =
            self.lower.rows[own.clone()].iter().take_while(|&&row| (row as usize) < self.local).count();
        own.start + 1..own.start + count
    }

    /// The blocks' entries in a row of the border, each with its column.
    pub fn in_row(&self, row: usize) -> impl Iterator<Item = [usize; 2]> {
        let own =
            &self.border_entries[self.border_starts[row] as usize..self.border_starts[row + 1] as usize];
        own.iter().map(|pair| pair.map(|index| index as usize))
    }

    /// The columns of some runs of whole blocks, each of which is worth a task.
    pub fn tasks(&self) -> Vec<Range<usize>> {
        let (mut tasks, mut first) = (Vec::new(), 0);
        for end in self.blocks.iter().map(|&end| end as usize) {
            if end > first && (end == self.local || self.lower.entries(first..end).len() >= GRAIN) {
                tasks.push(first..end);
                first = end;
            }
        }
        tasks
    }
}

fn check(shapes: &Shapes, arrays: [Arg; 3], sizes: [usize; 3]) -> Launch {
    let [u, e] = shapes.dims(["u", "e"]);
    let threads = sizes.into_iter().fold(u, usize::max) + 1;
    let launch = source("check-pattern", include_str!("check.cu")).launch(
        "check_pattern",
        [threads.div_ceil(THREADS), 1, 1],
        THREADS,
    );
    launch.args(["starts", "rows", "bad_column"]).args(arrays).args([u, e]).args(sizes)
}

/// Adds the arguments `ARROW` of `pattern.cuh`.
pub fn with_arrow(launch: Launch, shapes: &Shapes) -> Launch {
    let launch = launch.args(["starts", "rows", "bad_column", "blocks", "border_starts", "border_entries"]);
    launch.args(shapes.dims(["u", "e", "b", "k"]))
}

/// Cuts pieces of some lengths from the front of a slice.
pub fn pieces<T>(mut all: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.map(|length| all.split_off_mut(..length).expect("the pieces fit")).collect()
}
