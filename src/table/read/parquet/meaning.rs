//! What a column's stored values mean, as numbers or as labels.

use std::borrow::Cow;

use jiff::{SignedDuration, civil::Time};
use num_bigint::BigInt;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit, Type},
    data_type::{ByteArray, Int96},
    errors::{ParquetError, Result},
    record::Field,
    schema::types::{ColumnDescPtr, ColumnDescriptor},
};

use crate::table::dates::{EPOCH, SECONDS_PER_DAY, in_days};

/// Arrow's widest decimal has 256 bits.
const MAX_DECIMAL_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// What the physical type says.
    Plain,
    Unsigned,
    /// A whole number, to be divided by 10 to this power.
    Decimal(i32),
    Half,
    Uuid,
    /// Counted from 1970. It is read as its ISO 8601 text, so that it serves as a label too.
    Timestamp {
        unit: Unit,
        is_utc: bool,
    },
    /// A time of day is the duration since midnight.
    Duration(Unit),
    /// Months, days and milliseconds.
    Interval,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Day,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

pub(super) enum Cell<'a> {
    /// Kept apart from `Real` so that a long ID keeps every digit.
    Integer(i128),
    Real(f64),
    Text(&'a str),
    /// Text that is not stored as such. It may spell a number.
    Written(String),
}

impl Meaning {
    /// Fails with the name of a type that is neither a number nor a label.
    pub fn of(column: &ColumnDescriptor) -> Result<Self, &'static str> {
        use ConvertedType::*;
        let timestamp = |unit, is_utc| Self::Timestamp { unit, is_utc };
        Ok(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Float16), ..) => Self::Half,
            (Some(LogicalType::Uuid), ..) => Self::Uuid,
            (Some(LogicalType::Timestamp(time)), ..) => {
                timestamp(time.unit.into(), time.is_adjusted_to_u_t_c)
            }
            (Some(LogicalType::Time(time)), ..) => Self::Duration(time.unit.into()),
            (_, DECIMAL, _) => Self::Decimal(column.type_scale()),
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64, _) => Self::Unsigned,
            (_, DATE, _) => timestamp(Unit::Day, false),
            (_, TIMESTAMP_MILLIS, _) => timestamp(Unit::Millisecond, true),
            (_, TIMESTAMP_MICROS, _) => timestamp(Unit::Microsecond, true),
            (.., Type::INT96) => timestamp(Unit::Nanosecond, false),
            (_, TIME_MILLIS, _) => Self::Duration(Unit::Millisecond),
            (_, TIME_MICROS, _) => Self::Duration(Unit::Microsecond),
            (_, INTERVAL, _) => Self::Interval,
            (.., Type::FIXED_LEN_BYTE_ARRAY) => return Err("raw bytes"),
            (_, INT_8 | INT_16 | INT_32 | INT_64 | UTF8 | ENUM, _)
            | (None | Some(LogicalType::Unknown), NONE, _) => Self::Plain,
            _ => return Err("documents or shapes"),
        })
    }

    pub fn gives_labels(self, stored: Type) -> bool {
        match self {
            Self::Plain => matches!(stored, Type::BOOLEAN | Type::BYTE_ARRAY),
            Self::Uuid | Self::Timestamp { .. } => true,
            Self::Unsigned | Self::Decimal(_) | Self::Half | Self::Duration(_) | Self::Interval => false,
        }
    }

    #[inline]
    pub fn integer(self, signed: i64, unsigned: u64) -> Result<Cell<'static>> {
        Ok(match self {
            Self::Unsigned => Cell::Integer(unsigned.into()),
            Self::Decimal(scale) => scaled(signed.into(), scale),
            Self::Timestamp { unit, is_utc } => timestamp(unit.times(signed), is_utc)?,
            Self::Duration(unit) => Cell::Real(in_days(unit.times(signed))),
            _ => Cell::Integer(signed.into()),
        })
    }

    pub fn bytes(self, bytes: &ByteArray, descriptor: &ColumnDescPtr) -> Result<Cell<'static>> {
        match (self, bytes.data()) {
            (Self::Decimal(scale), data) if data.len() <= size_of::<i128>() => {
                // Big-endian two's complement.
                let sign = -i128::from(data.first().is_some_and(|&byte| byte >= 0x80));
                Ok(scaled(data.iter().fold(sign, |integer, &byte| integer << 8 | i128::from(byte)), scale))
            }
            (Self::Decimal(scale), data) if data.len() <= MAX_DECIMAL_BYTES => {
                let integer = BigInt::from_signed_bytes_be(data);
                let real = || Cell::Real(format!("{integer}e-{scale}").parse().unwrap_or(f64::NAN));
                Ok(if scale == 0 { Cell::Written(integer.to_string()) } else { real() })
            }
            (Self::Decimal(_), _) => Err(ParquetError::NYI("decimals of over 256 bits".into())),
            (Self::Uuid, data) if let Ok(uuid) = data.try_into() => {
                let hex = format!("{:032x}", u128::from_be_bytes(uuid));
                Ok(Cell::Written([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")))
            }
            (Self::Interval, data) if let ([months, days, milliseconds], []) = data.as_chunks() => {
                let count = |bytes: &[u8; 4]| i64::from(i32::from_le_bytes(*bytes));
                if count(months) != 0 {
                    return Err(ParquetError::General("months differ in length, so store days".into()));
                }
                Ok(Cell::Real(in_days(
                    Unit::Day.times(count(days)) + Unit::Millisecond.times(count(milliseconds)),
                )))
            }
            _ => match Field::convert_byte_array(descriptor, bytes.clone())? {
                Field::Float16(half) => Ok(Cell::Real(half.to_f64())),
                _ => Err(ParquetError::General("bytes where a number should be".into())),
            },
        }
    }
}

fn scaled(integer: i128, scale: i32) -> Cell<'static> {
    if scale == 0 { Cell::Integer(integer) } else { Cell::Real(integer as f64 / 10f64.powi(scale)) }
}

/// The timestamps of Spark and Impala: nanoseconds since midnight, and then a Julian day.
pub(super) fn int96(value: &Int96) -> Result<Cell<'_>> {
    const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;
    let words = value.data();
    let day = Unit::Day.times(i64::from(words[2] as i32) - JULIAN_DAY_OF_EPOCH);
    timestamp(day + Unit::Nanosecond.times(i64::from(words[1]) << 32 | i64::from(words[0])), false)
}

fn timestamp(since: SignedDuration, is_utc: bool) -> Result<Cell<'static>> {
    let time =
        EPOCH.checked_add(since).map_err(|_| ParquetError::General("a date beyond the year 9999".into()))?;
    Ok(Cell::Written(match (time.time() == Time::MIN, is_utc) {
        (true, _) => time.date().to_string(),
        (false, true) => format!("{time}Z"),
        (false, false) => time.to_string(),
    }))
}

impl Unit {
    fn times(self, count: i64) -> SignedDuration {
        match self {
            Self::Day => SignedDuration::from_secs(count.saturating_mul(SECONDS_PER_DAY)),
            Self::Second => SignedDuration::from_secs(count),
            Self::Millisecond => SignedDuration::from_millis(count),
            Self::Microsecond => SignedDuration::from_micros(count),
            Self::Nanosecond => SignedDuration::from_nanos(count),
        }
    }
}

impl From<TimeUnit> for Unit {
    fn from(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::MILLIS => Self::Millisecond,
            TimeUnit::MICROS => Self::Microsecond,
            TimeUnit::NANOS => Self::Nanosecond,
        }
    }
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn label(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Integer(integer) => Some(integer.to_string().into()),
            Self::Real(real) => (!real.is_nan()).then(|| real.to_string().into()),
            Self::Text(text) => Some(text.trim().into()).filter(|text: &Cow<str>| !text.is_empty()),
            Self::Written(text) => Some(text.into()),
        }
    }

    #[inline]
    pub fn number(self) -> f64 {
        match self {
            Self::Real(real) => real,
            // The conversion from 128 bits is a slow call.
            Self::Integer(value) => i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64),
            Self::Text(_) => f64::NAN,
            Self::Written(text) => text.parse().unwrap_or(f64::NAN),
        }
    }
}

/// The decimal of up to seven digits that rounds to this, if there is one, so that 0.2 stays 0.2 as it would in text.
pub(in crate::table::read) fn widened(single: f32) -> f64 {
    let exact = f64::from(single);
    let places = 5 - single.abs().log10().floor().clamp(-99.0, 99.0) as i32;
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
