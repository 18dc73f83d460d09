//! Decodes some rows of one column of one file.

use std::{fs::File, str, sync::Arc};

use parquet::{
    basic::Type,
    column::reader::ColumnReaderImpl,
    data_type::{self as stored, DataType},
    errors::{ParquetError, Result},
    file::{
        metadata::{ColumnChunkMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
    schema::types::ColumnDescPtr,
};

use super::meaning::{Cell, Meaning, int96, widened};
use crate::table::Column;

/// The rows decoded at a time, which should stay in the cache.
const BATCH: usize = 4096;

/// The most rows that room is made for on a file's word alone.
const MAX_RESERVED: usize = 1 << 27;

/// Some rows of a row group.
pub(super) struct Run<'a> {
    pub group: &'a RowGroupMetaData,
    pub skip: usize,
    /// The most rows to read, which may be more than the group admits to.
    pub take: usize,
}

pub(super) struct Leaf<'a> {
    pub file: Arc<File>,
    pub runs: &'a [Run<'a>],
    pub index: usize,
    pub descriptor: ColumnDescPtr,
    pub is_text: bool,
}

impl Leaf<'_> {
    pub fn read(&self, meaning: Meaning) -> Result<Column> {
        use Cell::{Integer, Real, Text};
        match (self.descriptor.physical_type(), meaning) {
            // These are R's names for them, and so mgcv's.
            (Type::BOOLEAN, _) => {
                self.cells::<stored::BoolType>(|&raw| Ok(Text(if raw { "TRUE" } else { "FALSE" })))
            }
            (Type::INT32, Meaning::Plain) if !self.is_text => {
                self.numbers::<stored::Int32Type>(|&raw| raw.into())
            }
            (Type::INT64, Meaning::Plain) if !self.is_text => {
                self.numbers::<stored::Int64Type>(|&raw| raw as f64)
            }
            (Type::DOUBLE, _) if !self.is_text => self.numbers::<stored::DoubleType>(|&raw| raw),
            (Type::INT32, Meaning::Plain) => self.cells::<stored::Int32Type>(|&raw| Ok(Integer(raw.into()))),
            (Type::INT64, Meaning::Plain) => self.cells::<stored::Int64Type>(|&raw| Ok(Integer(raw.into()))),
            (Type::INT32, _) => {
                self.cells::<stored::Int32Type>(|&raw| meaning.integer(raw.into(), (raw as u32).into()))
            }
            (Type::INT64, _) => self.cells::<stored::Int64Type>(|&raw| meaning.integer(raw, raw as u64)),
            (Type::INT96, _) => self.cells::<stored::Int96Type>(int96),
            (Type::FLOAT, _) => self.cells::<stored::FloatType>(|&raw| Ok(Real(widened(raw)))),
            (Type::DOUBLE, _) => self.cells::<stored::DoubleType>(|&raw| Ok(Real(raw))),
            (Type::BYTE_ARRAY, Meaning::Plain) => {
                self.cells::<stored::ByteArrayType>(|raw| Ok(Text(str::from_utf8(raw.data())?)))
            }
            (Type::BYTE_ARRAY, _) => {
                self.cells::<stored::ByteArrayType>(|raw| meaning.bytes(raw, &self.descriptor))
            }
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                self.cells::<stored::FixedLenByteArrayType>(|raw| meaning.bytes(raw, &self.descriptor))
            }
        }
    }

    fn cells<T: DataType>(&self, cell: impl Fn(&T::T) -> Result<Cell>) -> Result<Column> {
        let mut column = Column::empty(self.is_text);
        column.reserve(self.claimed_rows());
        self.each_batch::<T>(|count, levels, values| {
            if values.len() == count {
                return column.extend(values.iter().map(&cell));
            }
            let mut present = values.iter();
            column.extend(levels.iter().map(|&level| {
                (level > 0).then(|| present.next()).flatten().map_or(Ok(Cell::Real(f64::NAN)), &cell)
            }))
        })?;
        Ok(column)
    }

    /// The same for the commonest types, with no branch on whether a value is missing, which would often be guessed wrong.
    fn numbers<T: DataType>(&self, number: impl Fn(&T::T) -> f64) -> Result<Column> {
        let (mut numbers, mut present) = (Vec::with_capacity(self.claimed_rows()), Vec::new());
        self.each_batch::<T>(|count, levels, values| {
            if values.len() == count {
                numbers.extend(values.iter().map(&number));
                return Ok(());
            }
            present.clear();
            present.extend([f64::NAN].into_iter().chain(values.iter().map(&number)));
            let (present, mut seen) = (&present[..], 0);
            numbers.extend(levels.iter().map(move |&level| {
                let is_present = usize::from(level > 0);
                seen += is_present;
                present.get(seen * is_present).copied().unwrap_or(f64::NAN)
            }));
            Ok(())
        })?;
        Ok(Column::Numbers(numbers))
    }

    fn claimed_rows(&self) -> usize {
        let claimed = self.runs.iter().map(|run| run.take.min(run.group.num_rows() as usize - run.skip));
        claimed.fold(0, usize::saturating_add).min(MAX_RESERVED)
    }

    /// Calls `visit` with the number of a few rows, their definition levels, and the values of those that have one.
    fn each_batch<T: DataType>(
        &self,
        mut visit: impl FnMut(usize, &[i16], &[T::T]) -> Result<()>,
    ) -> Result<()> {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        for &Run { group, skip, mut take } in self.runs {
            let chunk = group.column(self.index);
            let rows = group.num_rows() as usize;
            let pages = SerializedPageReader::new(self.file.clone(), &located(chunk)?, rows, None)?;
            let mut reader = ColumnReaderImpl::<T>::new(self.descriptor.clone(), Box::new(pages));
            reader.skip_records(skip)?;
            while let (count @ 1.., ..) =
                reader.read_records(BATCH.min(take), Some(&mut levels), None, &mut values)?
            {
                visit(count, &levels, &values)?;
                take -= count;
                levels.clear();
                values.clear();
            }
        }
        Ok(())
    }
}

/// A chunk whose first page can be found. Some writers give an offset of 0 for a dictionary that they do not locate.
fn located(chunk: &ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    let dictionary = chunk.dictionary_page_offset().filter(|&offset| offset != 0);
    if dictionary.unwrap_or(chunk.data_page_offset()).min(chunk.compressed_size()) < 0 {
        return Err(ParquetError::General("a negative offset or size".into()));
    }
    chunk.clone().into_builder().set_dictionary_page_offset(dictionary).build()
}

impl Column {
    fn extend<'a>(&mut self, mut cells: impl ExactSizeIterator<Item = Result<Cell<'a>>>) -> Result<()> {
        match self {
            Self::Labels(labels) => {
                cells.try_for_each(|cell| cell.map(|cell| labels.push(cell.label().as_deref())))
            }
            Self::Numbers(values) => {
                let first = values.len();
                values.resize(first + cells.len(), f64::NAN);
                values[first..]
                    .iter_mut()
                    .zip(cells)
                    .try_for_each(|(value, cell)| cell.map(|cell| *value = cell.number()))
            }
        }
    }
}
