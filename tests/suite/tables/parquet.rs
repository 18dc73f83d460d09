//! Parquet.

use std::{fs::File, sync::Arc};

use parquet::{
    basic::Compression,
    data_type::{
        BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
        Int64Type, Int96, Int96Type,
    },
    file::{
        metadata::KeyValue,
        properties::WriterProperties,
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::parser::parse_message_type,
};

use super::{assert_says, model, read, values};

const SCHEMA: &str = "message cohort {
    optional group visit { optional int32 number; optional int32 place; }
    required int64 id;
    optional int32 small (INTEGER(8, true));
    optional int32 unsigned (INTEGER(32, false));
    optional float single;
    optional double dose;
    optional fixed_len_byte_array(2) half (FLOAT16);
    optional fixed_len_byte_array(2) price (DECIMAL(4, 2));
    optional boolean ill;
    optional binary site (STRING);
    optional int32 born (DATE);
    optional int64 seen (TIMESTAMP(NANOS, false));
}";

/// Writes a column of three rows. If it has two values, a null comes between them.
pub fn put<T: DataType>(group: &mut SerializedRowGroupWriter<File>, values: &[T::T]) {
    let mut column = group.next_column().unwrap().unwrap();
    let levels = (values.len() == 2).then_some(&[1, 0, 1][..]).or(values.is_empty().then_some(&[0; 3]));
    column.typed::<T>().write_batch(values, levels, None).unwrap();
    column.close().unwrap();
}

/// A file of one row group, with these fields and perhaps an Arrow schema.
pub fn written(
    fields: &str,
    arrow: Option<&str>,
    fill: impl FnOnce(&mut SerializedRowGroupWriter<File>),
) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let pairs = arrow.map(|schema| vec![KeyValue::new("ARROW:schema".into(), schema.to_owned())]);
    let properties = WriterProperties::builder().set_key_value_metadata(pairs).build();
    let schema = Arc::new(parse_message_type(&format!("message table {{ {fields} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(file.reopen().unwrap(), schema, properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    fill(&mut group);
    group.close().unwrap();
    writer.close().unwrap();
    std::fs::read(file).unwrap()
}

/// Two row groups, which differ in their IDs and in their dictionaries of sites.
pub fn cohort() -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let schema = Arc::new(parse_message_type(SCHEMA).unwrap());
    let mut writer = SerializedFileWriter::new(file.reopen().unwrap(), schema, properties.into()).unwrap();
    for (first, sites) in [(7, ["north", "NA"]), ((1 << 53) + 1, ["", "north"])] {
        let mut group = writer.next_row_group().unwrap();
        put::<Int32Type>(&mut group, &[]);
        put::<Int32Type>(&mut group, &[]);
        put::<Int64Type>(&mut group, &[first, first + 1, first + 2]);
        put::<Int32Type>(&mut group, &[-128, 5]);
        put::<Int32Type>(&mut group, &[-1, 5]);
        put::<FloatType>(&mut group, &[0.25, 99.9]);
        put::<DoubleType>(&mut group, &[0.1, f64::NAN]);
        put::<FixedLenByteArrayType>(&mut group, &[vec![0, 0x3e].into(), vec![0, 0xc0].into()]);
        put::<FixedLenByteArrayType>(
            &mut group,
            &[1234i16, -5].map(|cents| cents.to_be_bytes().to_vec().into()),
        );
        put::<BoolType>(&mut group, &[true, false]);
        put::<ByteArrayType>(&mut group, &sites.map(Into::into));
        put::<Int32Type>(&mut group, &[]);
        put::<Int64Type>(&mut group, &[]);
        group.close().unwrap();
    }
    writer.close().unwrap();
    std::fs::read(file).unwrap()
}

#[test]
fn every_kind_of_number_and_label_is_read() {
    let want = [
        ("small", "-128 NA 5 -128 NA 5"),
        ("unsigned", "4294967295 NA 5 4294967295 NA 5"),
        ("single", "0.25 NA NA 0.25 NA NA"),
        ("dose", "0.1 NA NA 0.1 NA NA"),
        ("half", "1.5 NA -2 1.5 NA -2"),
        ("price", "12.34 NA -0.05 12.34 NA -0.05"),
        ("ill", "'TRUE' NA 'FALSE' 'TRUE' NA 'FALSE'"),
        ("site", "'north' NA 'NA' NA NA 'north'"),
    ];
    let names = want.map(|(name, _)| name);
    let table = read(&[cohort()], &names, |options| options.missing = vec!["99.9".parse().unwrap()]).unwrap();
    want.iter().for_each(|(name, want)| assert_eq!(values(&table, name), *want, "{name}"));
    assert_says(&table.place("dose", 4), "row 5 of ");
}

#[test]
fn integer_ids_match_text_to_the_last_digit() {
    let files = [cohort(), b"id,x\n9007199254740994,1\n9007199254740993,2\n8,3\n".into()];
    let table = read(&files, &["x"], |options| options.id = vec!["id".into()]).unwrap();
    assert_eq!(values(&table, "x"), "NA 3 NA 2 1 NA");
}

#[test]
fn other_types_and_damage_are_refused_by_name() {
    let file = cohort();
    for (name, want) in [
        ("visit", "column `visit` holds lists or structures"),
        ("dsoe", "no column `dsoe` (it has: visit, id, …did you mean `dose`?"),
    ] {
        assert_says(&read(&[&file], &[name], |_| {}).unwrap_err(), want);
    }
    assert_says(
        &read(&[&file[..file.len() - 9]], &["dose"], |_| {}).unwrap_err(),
        "cannot be read as Parquet",
    );
}

/// Too many to be looked up as they come, in runs and apart, and longer than a sort's key.
#[test]
fn many_labels_are_merged_across_row_groups_and_blocks_of_text() {
    let label = |i: usize| format!("{}{}", ["", "a participant of the study, "][i / 2 % 2], i / 4 % 15_000);
    let (all, file) = (Vec::from_iter((0..150_000).map(label)), tempfile::NamedTempFile::new().unwrap());
    let schema = "message visits { required binary id (STRING); required double y; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(file.reopen().unwrap(), schema, Default::default()).unwrap();
    for labels in all.chunks(70_000) {
        let mut group = writer.next_row_group().unwrap();
        put::<ByteArrayType>(&mut group, &Vec::from_iter(labels.iter().map(|label| label.as_str().into())));
        put::<DoubleType>(&mut group, &Vec::from_iter(labels.iter().map(|label| label.len() as f64)));
        group.close().unwrap();
    }
    writer.close().unwrap();
    let lines = all.iter().map(|label| format!("\"{label}\",{}\n", label.len()));
    for bytes in [std::fs::read(file).unwrap(), format!("id,y\n{}", String::from_iter(lines)).into()] {
        let table = read(&[bytes], &["id", "y"], |_| {}).unwrap();
        assert!(table.labels("id").unwrap().eq(all.iter().map(|label| Some(label.as_str()))));
        assert_eq!(model(&table, "y ~ s(id, bs='re')", "gaussian").unwrap().coefficients(), 1 + 30_000);
    }
}

/// As pyarrow stores durations named for their units, a timestamp in seconds `stamp`, and an integer `count`.
const ARROW_SCHEMA: &str = "/////2ABAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAYAAAAAAQAAxAAAAJgAAABsAAAAQAAA\
    AAQAAAAo////AAABAhAAAAAgAAAABAAAAAAAAAAFAAAAY291bnQAAAAIAAwACAAHAAgAAAAAAAABQAAAAGD///8AAAEKEAAAABgA\
    AAAEAAAAAAAAAAUAAABzdGFtcAAAAIz///+I////AAABEhAAAAAUAAAABAAAAAAAAAACAAAAbnMAAHr///8AAAMAsP///wAAARIQ\
    AAAAFAAAAAQAAAAAAAAAAgAAAHVzAACi////AAACANj///8AAAESEAAAABgAAAAEAAAAAAAAAAIAAABtcwAABAAEAAQAAAAQABQA\
    CAAGAAcADAAAABAAEAAAAAAAARIQAAAAGAAAAAQAAAAAAAAAAQAAAHMABgAIAAYABgAAAAAAAAAAAAAA";

/// Each of that schema's columns has 1.5, 10 and 30 days. Those of `count` are in seconds.
pub fn durations() -> Vec<u8> {
    let fields = ["s", "ms", "us", "ns", "stamp", "count"].map(|name| format!("required int64 {name};"));
    written(&fields.concat(), Some(ARROW_SCHEMA), |group| {
        for per_second in [1, 1000, 1_000_000, 1_000_000_000, 1, 1] {
            put::<Int64Type>(group, &[3, 20, 60].map(|halves| halves * 43_200 * per_second));
        }
    })
}

#[test]
fn a_duration_is_in_days_whatever_its_unit() {
    let table = read(&[durations()], &["s", "ms", "us", "ns", "stamp", "count"], |_| {}).unwrap();
    for name in ["s", "ms", "us", "ns", "stamp"] {
        assert_eq!(table.numbers(name).unwrap(), [1.5, 10.0, 30.0], "{name}");
    }
    assert_eq!(values(&table, "count"), "129600 864000 2592000");
}

#[test]
fn dates_and_times_are_days_and_have_the_labels_of_text() {
    let fields =
        "optional int32 date (DATE); optional int64 utc (TIMESTAMP(MICROS, true)); optional int96 spark;
        optional int32 time (TIME(MILLIS, false)); optional fixed_len_byte_array(12) interval (INTERVAL);";
    let file = written(fields, None, |group| {
        put::<Int32Type>(group, &[19753, -1]);
        put::<Int64Type>(group, &[19753 * 86_400_000_000 + 21_600_000_000, -21_600_000_000]);
        let morning = 21_600_000_000_000u64;
        let spark =
            [2_460_341, 2_440_587].map(|day| Int96::from(vec![morning as u32, (morning >> 32) as u32, day]));
        put::<Int96Type>(group, &spark);
        put::<Int32Type>(group, &[21_600_000, 0]);
        let intervals =
            [[0u32, 3, 43_200_000], [0, 0, 0]].map(|parts| parts.map(u32::to_le_bytes).concat().into());
        put::<FixedLenByteArrayType>(group, &intervals);
    });
    let want = [
        ("date", [19753.0, -1.0]),
        ("utc", [19753.25, -0.25]),
        ("spark", [19753.25, -0.75]),
        ("time", [0.25, 0.0]),
        ("interval", [3.5, 0.0]),
    ];
    let table = read(&[file], &want.map(|own| own.0), |_| {}).unwrap();
    for (name, [first, last]) in want {
        assert_eq!(format!("{:?}", table.numbers(name).unwrap()), format!("[{first:?}, NaN, {last:?}]"));
    }
    assert_eq!(values(&table, "date"), "'2024-01-31' NA '1969-12-31'");
}

#[test]
fn wide_decimals_and_uuids_are_read() {
    let fields = "optional fixed_len_byte_array(32) wide (DECIMAL(76, 40));
        optional fixed_len_byte_array(32) long (DECIMAL(76, 0)); optional fixed_len_byte_array(16) id (UUID);";
    let file = written(fields, None, |group| {
        // 2¹³⁶ and -2¹³⁶.
        let wide = [[vec![0; 14], vec![1], vec![0; 17]], [vec![0xff; 14], vec![0xff], vec![0; 17]]];
        let wide = wide.map(|parts| parts.concat().into());
        put::<FixedLenByteArrayType>(group, &wide);
        put::<FixedLenByteArrayType>(group, &wide);
        put::<FixedLenByteArrayType>(group, &[Vec::from_iter(0..16u8).into(), vec![0xff; 16].into()]);
    });
    let table = read(&[file], &["wide", "long", "id"], |options| options.text = vec!["long".into()]).unwrap();
    let digits = "87112285931760246646623899502532662132736";
    let scaled: f64 = format!("{digits}e-40").parse().unwrap();
    assert_eq!(values(&table, "wide"), format!("{scaled} NA -{scaled}"));
    assert_eq!(values(&table, "long"), format!("'{digits}' NA '-{digits}'"));
    assert_says(&values(&table, "id"), "'00010203-0405-0607-0809-0a0b0c0d0e0f' NA 'ffffffff-");
}

/// The integers 1, 2 and 7 as `x`, in a page with a checksum. The crate's writer makes no such page, nor these
/// footers, so it is in Thrift's compact encoding: a field starts with its step and its type, and integers are doubled.
fn by_hand(file_rows: u8, more_column_fields: &[u8]) -> Vec<u8> {
    let data = [1i32, 2, 7].map(i32::to_le_bytes).concat();
    let mut crc = flate2::Crc::new();
    crc.update(&data);
    let crc = crc.sum() as i32;
    let zigzag = ((crc << 1) ^ (crc >> 31)) as u32;
    let varint =
        [0, 7, 14, 21, 28].map(|shift| (zigzag >> shift) as u8 & 0x7f | if shift < 28 { 0x80 } else { 0 });
    let page = [
        &[0x15, 0, 0x15, 24, 0x15, 24, 0x15][..],
        &varint,
        &[0x1c, 0x15, 6, 0x15, 0, 0x15, 6, 0x15, 6, 0, 0],
        &data,
    ];
    let page = page.concat();
    let size = 2 * page.len() as u8;
    let schema = [0x19, 0x2c, 0x48, 1, b't', 0x15, 2, 0, 0x15, 2, 0x25, 0, 0x18, 1, b'x', 0];
    let column =
        [0x15, 2, 0x19, 0x15, 0, 0x19, 0x18, 1, b'x', 0x15, 0, 0x16, 6, 0x16, size, 0x16, size, 0x26, 8];
    let group =
        [&[0x19, 0x1c, 0x26, 8, 0x1c][..], &column, more_column_fields, &[0, 0, 0x16, size, 0x16, 6, 0]];
    let footer =
        [&[0x15, 2][..], &schema, &[0x16, 2 * file_rows, 0x19, 0x1c], &group.concat(), &[0]].concat();
    [&b"PAR1"[..], &page, &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn a_page_with_a_wrong_checksum_is_refused() {
    let mut file = by_hand(3, &[]);
    assert_eq!(values(&read(&[&file], &["x"], |_| {}).unwrap(), "x"), "1 2 7");
    let seven = file.windows(4).position(|bytes| bytes == [7, 0, 0, 0]).unwrap();
    file[seven] = 8;
    assert_says(&read(&[&file], &["x"], |_| {}).unwrap_err(), "checksum…in column `x`");
}

#[test]
fn the_footers_of_older_writers_are_read() {
    let no_dictionary_offset = [0x26, 0];
    // Field 15, which is now an integer, as a list of one structure.
    let own_field = [0x26, 0, 0x49, 0x1c, 0x16, 8, 0x15, 0x7e, 0x16, 0x4e, 0];
    for file in [by_hand(0, &[]), by_hand(3, &no_dictionary_offset), by_hand(3, &own_field)] {
        assert_eq!(values(&read(&[file], &["x"], |_| {}).unwrap(), "x"), "1 2 7");
    }
    assert_says(&read(&[by_hand(2, &[])], &["x"], |_| {}).unwrap_err(), "is damaged");
}
