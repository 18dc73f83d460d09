//! A design's sizes, and where its parts lie in one device allocation. `design.cuh` reads that form.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::{BAND, Design, spline::Piece};

/// The sizes of a design's blocks, without their data.
#[derive(Clone, Debug, PartialEq)]
pub struct Structure {
    rows: usize,
    columns: usize,
    dense: usize,
    table: Vec<Entry>,
    bytes: usize,
}

/// One block in the table that follows the dense columns. Parts are given as byte offsets.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    first: u64,
    width: u64,
    index: u64,
    position: u64,
    /// Zero for an indicator.
    pieces: u64,
}

impl Structure {
    pub(crate) fn dense(rows: usize, columns: usize) -> Self {
        Self {
            rows,
            columns,
            dense: columns,
            table: Vec::new(),
            bytes: rows.saturating_mul(columns).saturating_mul(8),
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of local columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of dense columns. On a GPU they start the buffer, in C order.
    pub fn dense_columns(&self) -> usize {
        self.dense
    }

    /// The number of indicator and banded blocks.
    pub fn blocks(&self) -> usize {
        self.table.len()
    }

    /// The non-zeros in a row.
    pub fn non_zeros(&self) -> usize {
        self.dense + self.table.iter().map(|entry| if entry.pieces == 0 { 1 } else { BAND }).sum::<usize>()
    }

    /// The size of the whole design.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Design {
    pub(crate) fn structure(&self) -> Structure {
        let mut end = size_of_val(self.dense()) + self.blocks.len() * size_of::<Entry>();
        let mut reserve = |bytes: usize| {
            let start = end.next_multiple_of(256);
            end = start + bytes;
            start as u64
        };
        let table = self.blocks.iter().map(|block| Entry {
            first: block.first as u64,
            width: block.width as u64,
            index: reserve(size_of_val(&*block.index)),
            position: reserve(size_of_val(&*block.position)),
            pieces: if block.pieces.is_empty() { 0 } else { reserve(size_of_val::<[Piece]>(&block.pieces)) },
        });
        let table = table.collect();
        Structure { rows: self.rows(), columns: self.columns(), dense: self.dense.ncols(), table, bytes: end }
    }

    /// Each part with its byte offset.
    pub(crate) fn parts(&self) -> Vec<(usize, Cow<'_, [u8]>)> {
        let table = self.structure().table;
        let dense: &[u8] = cast_slice(self.dense());
        let mut parts = vec![(0, dense.into()), (dense.len(), cast_slice::<_, u8>(&table).to_vec().into())];
        for (entry, block) in table.iter().zip(&self.blocks) {
            parts.push((entry.index as usize, cast_slice::<_, u8>(&block.index).into()));
            parts.push((entry.position as usize, cast_slice::<_, u8>(&block.position).into()));
            parts.push((entry.pieces as usize, cast_slice::<_, u8>(&block.pieces).into()));
        }
        parts
    }
}
