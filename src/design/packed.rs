//! A design's sizes, and where its parts lie in one device allocation. `design.cuh` reads that form.

use std::{borrow::Cow, ops::Range};

use bytemuck::{Pod, Zeroable, cast_slice};

use super::{BAND, Design, Margin};

/// The sizes of a design's blocks, without their data.
#[derive(Clone, Debug, PartialEq)]
pub struct Structure {
    rows: usize,
    columns: usize,
    dense: usize,
    full: usize,
    blocks: usize,
    curves: usize,
    non_zeros: usize,
    runs: usize,
    table: Vec<Entry>,
    /// One for each entry of the table.
    sizes: Vec<Sizes>,
    bytes: usize,
    is_matrix: bool,
}

/// The bytes of a margin's index and values in one row, and of all its pieces.
#[derive(Clone, Debug, PartialEq)]
struct Sizes {
    index: usize,
    values: usize,
    pieces: usize,
}

/// One margin in the table that follows the dense columns. The blocks' last margins come before all others.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// The block's columns.
    first: u64,
    width: u64,
    /// Byte offsets, which are zero for a part that the margin lacks.
    index: u64,
    values: u64,
    pieces: u64,
    height: u64,
    /// The block's columns between two of the margin's.
    stride: u64,
    /// The place in the table of the margin before it in its block, or zero.
    next: u64,
    /// The number of its pieces.
    count: u64,
    /// If its block is one spline, where its cubics start among those of all such, and otherwise −1.
    staged: i64,
    /// If its block is one spline or some curves, where its pieces start among those of all such, and otherwise −1.
    folded: i64,
    unused: u64,
}

/// A block that is one indicator or one spline, so that a row has a few adjacent non-zeros in it.
pub(crate) struct Band {
    pub block: usize,
    pub columns: Range<usize>,
    pub height: usize,
    /// The `f64`s in its cubics.
    pub cubics: usize,
}

impl Structure {
    /// On a device, each part of a block starts on a multiple of so many bytes.
    pub(crate) const ALIGNED: usize = 256;

    pub(crate) fn dense(rows: usize, columns: usize) -> Self {
        Self {
            rows,
            columns,
            dense: columns,
            full: columns,
            blocks: 0,
            curves: 0,
            non_zeros: columns,
            runs: 0,
            table: Vec::new(),
            sizes: Vec::new(),
            bytes: rows.saturating_mul(columns).saturating_mul(8),
            is_matrix: true,
        }
    }

    /// The structure of any `rows` adjacent rows of the design.
    pub(crate) fn with_rows(mut self, rows: usize) -> Self {
        let mut end = 8 * rows * self.dense + self.table.len() * size_of::<Entry>();
        let mut reserve = |bytes: usize| {
            let start = end.next_multiple_of(Self::ALIGNED);
            end = start + bytes;
            if bytes == 0 { 0 } else { start as u64 }
        };
        for (entry, Sizes { index, values, pieces }) in self.table.iter_mut().zip(&self.sizes) {
            [entry.index, entry.values, entry.pieces] =
                [rows * index, rows * values, *pieces].map(&mut reserve);
        }
        Self { rows, bytes: end, ..self }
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

    /// The number of blocks after the dense columns.
    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// Whether it is a plain matrix, whose width a kernel may have compiled in. No formula's design is.
    pub(crate) fn is_matrix(&self) -> bool {
        self.is_matrix
    }

    /// The `f64`s in the cubics of the blocks that are one spline.
    pub(crate) fn staged_cubics(&self) -> usize {
        self.table
            .iter()
            .zip(&self.sizes)
            .filter(|(entry, _)| entry.staged >= 0)
            .map(|(_, sizes)| sizes.pieces / 8)
            .sum()
    }

    /// The pieces of the blocks that are one spline or some curves.
    pub(crate) fn folded_pieces(&self) -> usize {
        self.table.iter().filter(|entry| entry.folded >= 0).map(|entry| entry.count as usize).sum()
    }

    /// How many of the blocks are curves that follow the dense columns.
    pub(crate) fn curves(&self) -> usize {
        self.curves
    }

    /// The number of dense columns, counting the curves that follow them.
    pub(crate) fn full_columns(&self) -> usize {
        self.full
    }

    /// The non-zeros in a row.
    pub fn non_zeros(&self) -> usize {
        self.non_zeros
    }

    /// The runs that the CPU splits a row's blocks into.
    pub(super) fn runs(&self) -> usize {
        self.runs
    }

    /// The columns up to the last that the CPU takes in bands.
    pub(super) fn banded_columns(&self) -> usize {
        let banded = self.table[self.curves..self.blocks].iter().rfind(|entry| entry.height >= BAND as u64);
        banded.map_or(0, |entry| (entry.first + entry.width) as usize)
    }

    pub(crate) fn bands(&self) -> impl Iterator<Item = Band> {
        let entries = self.table.iter().enumerate().take(self.blocks).skip(self.curves);
        let is_band = |entry: &Entry| {
            entry.next == 0
                && entry.index != 0
                && entry.height == if entry.pieces == 0 { 1 } else { BAND as u64 }
        };
        entries.filter(move |(_, entry)| is_band(entry)).map(|(block, entry)| Band {
            block,
            columns: entry.first as usize..(entry.first + entry.width) as usize,
            height: entry.height as usize,
            cubics: self.sizes[block].pieces / 8,
        })
    }

    /// Whether any block after the curves is more than one indicator or one spline.
    pub(crate) fn has_products(&self) -> bool {
        self.curves + self.bands().count() < self.blocks
    }

    /// The size of the whole design.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Margin {
    fn parts(&self, rows: &Range<usize>) -> [&[u8]; 3] {
        let (index, values) = self.of_rows(rows);
        [cast_slice(index), cast_slice(values), cast_slice(&self.pieces)]
    }
}

impl Design {
    /// Each margin's block and its place in that, in the order of the table.
    fn margins(&self) -> Vec<(usize, usize)> {
        let lasts = self.blocks.iter().map(|block| block.margins.len() - 1).enumerate();
        lasts.clone().chain(lasts.flat_map(|(b, last)| (0..last).map(move |m| (b, m)))).collect()
    }

    /// Its sizes and its blocks, without their values.
    pub fn structure(&self) -> Structure {
        let margins = self.margins();
        let sizes = margins.iter().map(|&(b, m)| {
            let [index, values, pieces] = self.blocks[b].margins[m].parts(&(0..1)).map(<[u8]>::len);
            Sizes { index, values, pieces }
        });
        let curves = self.split().0.len();
        let [mut staged, mut folded] = [0; 2];
        let take = |total: &mut usize, size: usize, is_wanted: bool| {
            if is_wanted { std::mem::replace(total, *total + size) as i64 } else { -1 }
        };
        let table = margins.iter().map(|&(b, m)| {
            let block = &self.blocks[b];
            let Margin { pieces, height, .. } = &block.margins[m];
            let count = pieces.len() / (4 * height + 1);
            let is_cubic = block.margins.len() == 1 && count > 0;
            Entry {
                first: block.first as u64,
                width: block.width as u64,
                height: block.margins[m].height as u64,
                stride: block.margins[m + 1..].iter().map(|margin| margin.width as u64).product(),
                next: margins.iter().position(|&(block, margin)| (block, margin + 1) == (b, m)).unwrap_or(0)
                    as u64,
                count: count as u64,
                staged: take(&mut staged, pieces.len(), is_cubic && b >= curves && *height == BAND),
                folded: take(&mut folded, count, is_cubic),
                ..Entry::zeroed()
            }
        });
        let heights =
            self.blocks.iter().map(|block| block.margins.iter().map(Margin::height).product::<usize>());
        Structure {
            rows: 0,
            columns: self.columns(),
            dense: self.dense.ncols(),
            full: self.full_columns(),
            blocks: self.blocks.len(),
            curves,
            non_zeros: self.dense.ncols() + heights.sum::<usize>(),
            runs: self.split().1.iter().map(|block| block.runs().0).sum(),
            table: table.collect(),
            sizes: sizes.collect(),
            bytes: 0,
            is_matrix: self.blocks.is_empty() && !self.is_of_formula,
        }
        .with_rows(self.rows())
    }

    /// Each part of some rows, with its byte offset in a design of only those.
    pub(crate) fn parts(&self, rows: &Range<usize>) -> Vec<(usize, Cow<'_, [u8]>)> {
        let table = self.structure().with_rows(rows.len()).table;
        let width = self.dense.ncols();
        let dense: &[u8] = cast_slice(&self.dense()[rows.start * width..rows.end * width]);
        let mut parts = vec![(0, dense.into()), (dense.len(), cast_slice::<_, u8>(&table).to_vec().into())];
        for (entry, (b, m)) in table.iter().zip(self.margins()) {
            let offsets = [entry.index, entry.values, entry.pieces].map(|offset| offset as usize);
            parts.extend(offsets.into_iter().zip(self.blocks[b].margins[m].parts(rows).map(Cow::from)));
        }
        parts
    }
}
