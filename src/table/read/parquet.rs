//! Reads columns from Parquet, each on a thread of its own. Labels are slower, so their row groups go side by side.

use std::{
    borrow::Cow,
    fs::File,
    mem,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    str,
    sync::Arc,
};

use parquet::{
    basic::{ConvertedType, LogicalType, Type},
    column::reader::ColumnReaderImpl,
    data_type::{self as stored, DataType},
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
    record::Field,
    schema::types::{ColumnDescPtr, ColumnDescriptor},
};
use rayon::prelude::*;

use super::file::{Contents, Request, Role};
use crate::{
    ranks::Ranks,
    table::{Column, Labels},
};

/// The rows decoded at a time, which should stay in the cache.
const BATCH: usize = 4096;

/// The most rows that room is made for on a file's word alone.
const MOST_RESERVED: usize = 1 << 27;

pub(super) struct Parquet {
    pub names: Vec<String>,
    metadata: ParquetMetaData,
}

/// What a column's stored values mean.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    /// What the physical type says.
    Plain,
    Unsigned,
    /// A whole number, to be divided by this.
    Decimal(f64),
    Half,
}

enum Cell<'a> {
    /// Kept apart from `Real` so that a long ID keeps every digit.
    Whole(i128),
    Real(f64),
    Text(&'a str),
}

/// Some rows of a row group.
struct Run<'a> {
    group: &'a RowGroupMetaData,
    skip: usize,
    /// At most. It may be more than the group admits to.
    take: usize,
}

/// Some rows of one column of one file.
struct Leaf<'a> {
    file: Arc<File>,
    runs: &'a [Run<'a>],
    index: usize,
    descriptor: ColumnDescPtr,
    is_text: bool,
}

impl Parquet {
    pub fn open(path: &Path) -> Result<Self, String> {
        let metadata = guarded(|| ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?))?;
        let fields = metadata.file_metadata().schema().get_fields();
        Ok(Self { names: fields.iter().map(|field| field.name().trim().into()).collect(), metadata })
    }

    pub fn read(&self, path: &Path, requests: &[Request], ranks: &Ranks) -> Result<Contents, String> {
        let total = usize::try_from(self.metadata.file_metadata().num_rows()).unwrap_or(0);
        let rows = ranks.part_of(total);
        // The last rank reads on, to find any rows that the file does not admit to.
        let wanted = rows.start..if ranks.rank() + 1 == ranks.count() { usize::MAX } else { rows.end };
        let runs = self.runs(wanted);
        let columns: Vec<_> = requests.par_iter().map(|own| self.column(path, own, &runs)).collect();
        let columns = columns.into_iter().collect::<Result<Vec<_>, _>>()?;
        if columns.iter().any(|column| column.len() != rows.len()) {
            return Err(format!("is damaged: its columns do not all have its {total} rows"));
        }
        Ok(Contents { columns, rows, total, ..Contents::default() })
    }

    fn runs(&self, rows: Range<usize>) -> Vec<Run<'_>> {
        let (mut runs, mut end) = (Vec::new(), 0usize);
        for group in self.metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let start = end;
            end = start.saturating_add(group.num_rows() as usize);
            let first = start.max(rows.start);
            if first < end.min(rows.end) {
                runs.push(Run { group, skip: first - start, take: rows.end - first });
            }
        }
        runs
    }

    fn column(&self, path: &Path, request: &Request, runs: &[Run]) -> Result<Column, String> {
        let refused = |what: &str| {
            format!("column `{}` holds {what}, which cannot be used: make it numbers or text", request.name)
        };
        let schema = self.metadata.file_metadata().schema_descr();
        let index =
            (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == request.position);
        let is_flat = |&leaf: &usize| {
            schema.get_column_root(leaf).is_primitive() && schema.column(leaf).max_rep_level() == 0
        };
        let index = index.filter(is_flat).ok_or_else(|| refused("lists or structures"))?;
        let descriptor = schema.column(index);
        let meaning = Meaning::of(&descriptor).map_err(refused)?;
        let holds_labels = matches!(descriptor.physical_type(), Type::BOOLEAN | Type::BYTE_ARRAY);
        let is_text = request.role != Role::Any || (holds_labels && meaning == Meaning::Plain);
        // Clones of one handle would share a position, so each thread opens its own.
        let read = |runs| {
            let file = Arc::new(File::open(path)?);
            Leaf { file, runs, index, descriptor: descriptor.clone(), is_text }.read(meaning)
        };
        guarded(|| {
            if !is_text {
                return read(runs);
            }
            let parts =
                runs.par_chunks(1).map(|run| Ok(read(run)?.labels().map(mem::take).unwrap_or_default()));
            let parts: Vec<Result<_>> = parts.collect();
            Ok(Column::Labels(Labels::concat(parts.into_iter().collect::<Result<_>>()?)))
        })
        .map_err(|problem| format!("{problem}, in column `{}`", request.name))
    }
}

/// The decoders panic on some kinds of damage.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T, String> {
    let result = catch_unwind(AssertUnwindSafe(read)).map_err(|_| "is damaged")?;
    result.map_err(|error| format!("cannot be read as Parquet ({error})"))
}

impl Meaning {
    /// Fails with the name of a type that is neither a number nor a label.
    fn of(column: &ColumnDescriptor) -> Result<Self, &'static str> {
        use ConvertedType::*;
        Ok(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Float16), ..) => Self::Half,
            (_, DECIMAL, _) => Self::Decimal(10f64.powi(column.type_scale())),
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64, _) => Self::Unsigned,
            (_, DATE, _) => return Err("dates"),
            (Some(LogicalType::Timestamp(_)), ..)
            | (_, TIMESTAMP_MILLIS | TIMESTAMP_MICROS, _)
            | (.., Type::INT96) => return Err("timestamps"),
            (Some(LogicalType::Time(_)), ..) | (_, TIME_MILLIS | TIME_MICROS | INTERVAL, _) => {
                return Err("times");
            }
            (.., Type::FIXED_LEN_BYTE_ARRAY) => return Err("raw bytes"),
            (_, INT_8 | INT_16 | INT_32 | INT_64 | UTF8 | ENUM, _)
            | (None | Some(LogicalType::Unknown), NONE, _) => Self::Plain,
            _ => return Err("documents or shapes"),
        })
    }

    fn whole(self, signed: i64, unsigned: u64) -> Cell<'static> {
        match self {
            Self::Unsigned => Cell::Whole(unsigned.into()),
            _ => self.scaled(signed.into()),
        }
    }

    fn scaled(self, whole: i128) -> Cell<'static> {
        match self {
            Self::Decimal(unit) if unit != 1.0 => Cell::Real(whole as f64 / unit),
            _ => Cell::Whole(whole),
        }
    }
}

impl Leaf<'_> {
    fn read(&self, meaning: Meaning) -> Result<Column> {
        use Cell::{Real, Text};
        match self.descriptor.physical_type() {
            // These are R's names for them, and so mgcv's.
            Type::BOOLEAN => {
                self.cells::<stored::BoolType>(|&it| Ok(Text(if it { "TRUE" } else { "FALSE" })))
            }
            Type::INT32 => {
                self.cells::<stored::Int32Type>(|&it| Ok(meaning.whole(it.into(), (it as u32).into())))
            }
            Type::INT64 => self.cells::<stored::Int64Type>(|&it| Ok(meaning.whole(it, it as u64))),
            Type::FLOAT => self.cells::<stored::FloatType>(|&it| Ok(Real(widened(it)))),
            Type::DOUBLE => self.cells::<stored::DoubleType>(|&it| Ok(Real(it))),
            Type::BYTE_ARRAY => self.cells::<stored::ByteArrayType>(|it| self.bytes(it, meaning)),
            _ => self.cells::<stored::FixedLenByteArrayType>(|it| self.bytes(it, meaning)),
        }
    }

    fn bytes<'a>(&self, bytes: &'a stored::ByteArray, meaning: Meaning) -> Result<Cell<'a>> {
        if meaning == Meaning::Plain {
            return Ok(Cell::Text(str::from_utf8(bytes.data())?));
        }
        match Field::convert_byte_array(&self.descriptor, bytes.clone())? {
            Field::Float16(half) => Ok(Cell::Real(half.to_f64())),
            Field::Decimal(decimal) => {
                // Big-endian two's complement, of any width.
                let sign = -i128::from(decimal.data().first().is_some_and(|&byte| byte >= 0x80));
                let shift_in = |whole: i128, &byte: &u8| Some(whole.checked_mul(256)? + i128::from(byte));
                let whole = decimal.data().iter().try_fold(sign, shift_in);
                whole.map(|whole| meaning.scaled(whole)).ok_or(ParquetError::NYI("over 38 digits".into()))
            }
            _ => Err(ParquetError::General("bytes where a number should be".into())),
        }
    }

    fn cells<T: DataType>(&self, cell: impl Fn(&T::T) -> Result<Cell>) -> Result<Column> {
        let mut column = Column::empty(self.is_text);
        let claimed = self.runs.iter().map(|run| run.take.min(run.group.num_rows() as usize - run.skip));
        column.reserve(claimed.fold(0, usize::saturating_add).min(MOST_RESERVED));
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        for &Run { group, skip, mut take } in self.runs {
            let (chunk, rows) = (group.column(self.index), group.num_rows() as usize);
            if chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).min(chunk.compressed_size())
                < 0
            {
                return Err(ParquetError::General("a negative offset or size".into()));
            }
            let pages = SerializedPageReader::new(self.file.clone(), chunk, rows, None)?;
            let mut reader = ColumnReaderImpl::<T>::new(self.descriptor.clone(), Box::new(pages));
            reader.skip_records(skip)?;
            while let (count @ 1.., ..) =
                reader.read_records(BATCH.min(take), Some(&mut levels), None, &mut values)?
            {
                if values.len() == count {
                    column.extend(values.iter().map(&cell))?;
                } else {
                    let mut present = values.iter();
                    column.extend(levels.iter().map(|&level| {
                        (level > 0).then(|| present.next()).flatten().map_or(Ok(Cell::Real(f64::NAN)), &cell)
                    }))?;
                }
                take -= count;
                levels.clear();
                values.clear();
            }
        }
        Ok(column)
    }
}

impl<'a> Cell<'a> {
    fn label(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Whole(whole) => Some(whole.to_string().into()),
            Self::Real(real) => (!real.is_nan()).then(|| real.to_string().into()),
            Self::Text(text) => Some(text.trim().into()).filter(|text: &Cow<str>| !text.is_empty()),
        }
    }

    #[inline]
    fn number(self) -> f64 {
        match self {
            Self::Real(real) => real,
            // The conversion from 128 bits is a slow call.
            Self::Whole(whole) => i64::try_from(whole).map_or_else(|_| whole as f64, |whole| whole as f64),
            Self::Text(_) => f64::NAN,
        }
    }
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
                    .try_for_each(|(own, cell)| cell.map(|cell| *own = cell.number()))
            }
        }
    }
}

/// The decimal of up to seven digits that rounds to this, if there is one, so that 0.2 stays 0.2 as it would in text.
pub(super) fn widened(single: f32) -> f64 {
    let (exact, places) = (f64::from(single), 5 - single.abs().log10().floor().clamp(-99.0, 99.0) as i32);
    // Powers of ten are exact up to the 22nd.
    let scales = [places, places + 1]
        .into_iter()
        .filter(|places| (0..=22).contains(places))
        .map(|places| 10f64.powi(places));
    scales
        .map(|scale| (exact * scale).round() / scale)
        .find(|&decimal| decimal as f32 == single)
        .unwrap_or(exact)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_single_is_the_decimal_that_it_was_typed_as() {
        for decimal in [0.0, 0.2, -9.3, 1e-7, 27.45, 99999.9, 1234.567, 3e9, f64::INFINITY] {
            assert_eq!(super::widened(decimal as f32), decimal);
        }
        assert_eq!(super::widened(1.0 / 3.0), f64::from(1.0f32 / 3.0));
    }
}
