//! Parquet.

use std::{fs::File, sync::Arc};

use parquet::{
    basic::Compression,
    data_type::{
        BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
    },
    file::{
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
fn put<T: DataType>(group: &mut SerializedRowGroupWriter<File>, values: &[T::T]) {
    let mut column = group.next_column().unwrap().unwrap();
    let levels = (values.len() == 2).then_some(&[1, 0, 1][..]).or(values.is_empty().then_some(&[0; 3]));
    column.typed::<T>().write_batch(values, levels, None).unwrap();
    column.close().unwrap();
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
        ("born", "column `born` holds dates"),
        ("seen", "column `seen` holds timestamps"),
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
