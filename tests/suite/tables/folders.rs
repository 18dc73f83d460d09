//! Folders of Parquet parts.

use std::{fs, path::Path};

use fitgraph::table::{Options, Table};
use parquet::data_type::{ByteArrayType, DoubleType};

use super::{
    assert_says,
    parquet::{put, written},
    values,
};

use crate::{support::warnings, support::worded};

fn write(folder: &Path, path: &str, bytes: &[u8]) {
    let path = folder.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn part(y: f64) -> Vec<u8> {
    written("required double y;", None, |group| put::<DoubleType>(group, &[y, y * y, 0.5]))
}

/// Its columns are `y`, and the partitions `site` and `wave`.
pub fn write_cohort(folder: &Path) {
    write(folder, "site=S%C3%A3o%20Paulo/wave=1/part-10.parquet", &part(3.0));
    write(folder, "site=S%C3%A3o%20Paulo/wave=1/part-2.parquet", &part(2.0));
    write(folder, "site=__HIVE_DEFAULT_PARTITION__/wave=2/000000_0", &part(4.0));
    for marker in ["_SUCCESS", "_temporary/0/part-0.parquet", ".part-0.parquet.crc"] {
        write(folder, marker, &part(9.0));
    }
}

fn read(folder: &Path, columns: &[&str]) -> Result<Table, String> {
    Table::read(folder, columns.iter().copied(), &Options::default()).map_err(worded)
}

#[test]
fn parts_are_read_in_order_with_their_partitions() {
    let folder = tempfile::tempdir().unwrap();
    write_cohort(folder.path());
    let table = read(folder.path(), &["y", "site", "wave"]).unwrap();
    assert_eq!(
        [values(&table, "y"), values(&table, "wave")],
        ["2 4 0.5 3 9 0.5 4 16 0.5", "1 1 1 1 1 1 2 2 2"]
    );
    assert_eq!(values(&table, "site"), format!("{}NA NA NA", "'S\u{e3}o Paulo' ".repeat(6)));
    assert!(table.warnings().is_empty());

    write(folder.path(), "README.md", b"A cohort");
    assert_says(&warnings(&read(folder.path(), &["y"]).unwrap()), "left out…README.md");
}

#[test]
fn parts_that_do_not_make_one_table_are_refused_by_name() {
    let labels = ["a", "b", "c"].map(Into::into);
    let text = written("required binary y (STRING);", None, |group| put::<ByteArrayType>(group, &labels));
    let other = written("required double z;", None, |group| put::<DoubleType>(group, &[1.0; 3]));
    for (path, bytes, want) in [
        ("z.parquet", text, "`y` holds labels in some parts, and numbers in others"),
        ("z.parquet", other, "its part z.parquet has no column `y`"),
        ("z.parquet", Vec::new(), "its part z.parquet cannot be read as Parquet"),
        ("_delta_log/0.json", Vec::new(), "deleted rows"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        assert_says(&read(folder.path(), &["y"]).unwrap_err(), "is a folder with no Parquet files");
        write_cohort(folder.path());
        write(folder.path(), path, &bytes);
        assert_says(&read(folder.path(), &["y"]).unwrap_err(), want);
    }
}

#[cfg(feature = "cli")]
#[test]
fn a_run_of_traits_resumes_until_a_part_moves_to_another_partition() {
    let root = tempfile::tempdir().unwrap();
    let (data, results) = (root.path().join("data"), root.path().join("results.csv"));
    write_cohort(&data);
    let [folder, results] = [&data, &results].map(|path| path.to_str().unwrap());
    let run = || {
        crate::cli::fitgraph(&["fit", folder, "--formula", "~ wave", "--traits", "y", "--results", results])
    };
    assert_says(&run().1, "1 converged");
    assert_says(&run().1, "An earlier run had finished 1 of the 1 traits");
    let missing = data.join("site=__HIVE_DEFAULT_PARTITION__");
    fs::rename(missing.join("wave=2"), missing.join("wave=3")).unwrap();
    assert_eq!(run().0, 2);
}
