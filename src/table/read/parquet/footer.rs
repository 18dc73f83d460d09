//! Reads a file's metadata, and the types that only its Arrow schema gives.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use polars_arrow_format::ipc::{
    DateUnit, MessageHeaderRef, MessageRef, TimeUnit, TypeRef,
    planus::{self, ReadAsRoot},
};

use super::{
    guarded,
    meaning::{Meaning, Unit},
};

pub(super) fn read(path: &Path) -> Result<ParquetMetaData, String> {
    guarded(|| ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?)).or_else(|error| {
        let footer = footer(path).and_then(|footer| without_late_fields(&footer));
        footer.and_then(|bytes| guarded(|| ParquetMetaDataReader::decode_metadata(&bytes)).ok()).ok_or(error)
    })
}

/// What each field's integers mean, if they are times. Parquet has no type for a duration, nor for seconds.
pub(super) fn arrow_times(metadata: &ParquetMetaData) -> Result<Vec<Option<Meaning>>, String> {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let Some(text) = pairs.find(|pair| pair.key == "ARROW:schema").and_then(|pair| pair.value.as_ref())
    else {
        return Ok(Vec::new());
    };
    let times = || {
        let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
        // A message starts with a marker and its length.
        let message = if bytes.starts_with(&[0xff; 4]) { bytes.get(8..)? } else { &bytes };
        let MessageHeaderRef::Schema(schema) = MessageRef::read_as_root(message).ok()?.header().ok()?? else {
            return None;
        };
        let fields = Vec::from_iter(schema.fields().ok()?.into_iter().flatten());
        let mut by_name = foldhash::HashMap::default();
        for field in fields {
            let field = field.ok()?;
            // A type that is newer than this reader is no time.
            if let Ok(Some(kind)) = field.type_() {
                by_name.insert(field.name().ok()?.unwrap_or_default(), time(kind).ok()?);
            }
        }
        let stored = metadata.file_metadata().schema().get_fields();
        Some(stored.iter().map(|field| by_name.get(field.name()).copied().flatten()).collect())
    };
    times().ok_or_else(|| "has a damaged Arrow schema, so its integers cannot be told from durations".into())
}

fn time(kind: TypeRef) -> planus::Result<Option<Meaning>> {
    let unit = |unit| match unit {
        TimeUnit::Second => Unit::Second,
        TimeUnit::Millisecond => Unit::Millisecond,
        TimeUnit::Microsecond => Unit::Microsecond,
        TimeUnit::Nanosecond => Unit::Nanosecond,
    };
    Ok(Some(match kind {
        TypeRef::Duration(duration) => Meaning::Duration(unit(duration.unit()?)),
        TypeRef::Time(time) => Meaning::Duration(unit(time.unit()?)),
        TypeRef::Timestamp(stamp) => {
            Meaning::Timestamp { unit: unit(stamp.unit()?), is_utc: stamp.timezone()?.is_some() }
        }
        TypeRef::Date(date) => {
            let unit = if date.unit()? == DateUnit::Day { Unit::Day } else { Unit::Millisecond };
            Meaning::Timestamp { unit, is_utc: false }
        }
        _ => return Ok(None),
    }))
}

/// A file ends with its footer, the footer's length and `PAR1`.
fn footer(path: &Path) -> Option<Vec<u8>> {
    let mut file = File::open(path).ok()?;
    let mut tail = [0; 8];
    file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(&mut tail)).ok()?;
    let length = u32::from_le_bytes(tail.strip_suffix(b"PAR1")?.try_into().ok()?);
    file.seek(SeekFrom::End(-8 - i64::from(length))).ok()?;
    let mut footer = vec![0; length as usize];
    file.read_exact(&mut footer).ok().map(|()| footer)
}

/// The footer without the fields of `ColumnMetaData` from 14 on, none of which is needed here.
///
/// Some writers put their own data under those numbers before the format gave them a meaning. Thrift's rule is to
/// skip a field of the wrong type, but the parquet crate reads it as the type that it expects, and loses its place.
fn without_late_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut thrift = Thrift { bytes: footer, at: 0, path: Vec::new(), late_fields: Vec::new() };
    thrift.skip_struct(0)?;
    let mut kept = Vec::new();
    let mut start = 0;
    for field in thrift.late_fields {
        kept.extend(&footer[start..field.start]);
        start = field.end;
    }
    kept.extend(&footer[start..]);
    Some(kept)
}

/// Walks over Thrift's compact encoding.
struct Thrift<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The numbers of the fields that it is inside.
    path: Vec<u64>,
    late_fields: Vec<Range<usize>>,
}

impl Thrift<'_> {
    const MAX_DEPTH: usize = 32;

    fn skip_struct(&mut self, depth: usize) -> Option<()> {
        let mut number = 0u64;
        loop {
            let start = self.at;
            let (step, kind) = match self.byte()? {
                0 => return Some(()),
                header => (header >> 4, header & 15),
            };
            number = if step == 0 { self.varint()? / 2 } else { number.checked_add(step.into())? };
            self.path.push(number);
            // A boolean field's value is its type.
            if kind > 2 {
                self.skip_value(kind, depth + 1)?;
            }
            // FileMetaData.row_groups, RowGroup.columns and ColumnChunk.meta_data.
            if let [4, 1, 3, 14..=u64::MAX] = self.path[..] {
                self.late_fields.push(start..self.at);
            }
            self.path.pop();
        }
    }

    fn skip_value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > Self::MAX_DEPTH => None,
            // Booleans and bytes, wider integers, doubles, and strings.
            1..=3 => self.skip(1),
            4..=6 => self.varint().map(drop),
            7 => self.skip(8),
            8 => self.varint().and_then(|length| self.skip(length)),
            // Lists and sets.
            9 | 10 => {
                let header = self.byte()?;
                let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                (0..count).try_for_each(|_| self.skip_value(header & 15, depth + 1))
            }
            // Maps.
            11 => {
                let count = self.varint()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                (0..count).try_for_each(|_| {
                    self.skip_value(kinds >> 4, depth + 1)
                        .and_then(|()| self.skip_value(kinds & 15, depth + 1))
                })
            }
            12 => self.skip_struct(depth),
            _ => None,
        }
    }

    fn skip(&mut self, count: u64) -> Option<()> {
        self.at = self.at.checked_add(count.try_into().ok()?).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.skip(1).map(|()| self.bytes[self.at - 1])
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}
