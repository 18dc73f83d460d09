//! Files as people really save them.

use std::fs;

use fitgraph::{Result, model::Matrices, table::Table};
use ndarray::{Array1, Array2, array};
use ndarray_npy::write_npy;

const CLEAN: &str = "id,y,site,dose\n1,0,north,1.5\n2,1,south,NA\n3,1,north,-2.25\n";

/// The table's debug form, which shows every value.
fn read(bytes: impl AsRef<[u8]>) -> Result<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Table::read(file.path(), ["y", "site", "dose"]).map(|table| format!("{table:?}"))
}

#[test]
fn a_file_saved_another_way_reads_the_same() {
    let want = read(CLEAN).unwrap();
    assert!(want.contains("[1.5, NaN, -2.25]"), "{want}");
    let utf16: Vec<u8> =
        format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).unwrap(), want);
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "   "),
        CLEAN.replace(',', " \t "),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ", ").replace("north", "\"north\""),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace("NA", "").replace('\n', ",,\n"),
        format!("Effect of dose and site on y\n\n{}", CLEAN.trim_end()),
        format!("The dose and site and y\n{}", CLEAN.replace(',', " ")),
        format!("sep=,\n{CLEAN},,,\n\n"),
    ] {
        assert_eq!(read(&text).unwrap(), want, "{text}");
    }
}

#[test]
fn a_row_of_empty_fields_is_a_row_of_missing_values() {
    assert_eq!(
        read(CLEAN.replace("2,1,south,NA", ",,,")).unwrap(),
        read(CLEAN.replace("1,south", "NA,NA")).unwrap()
    );
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    for (bytes, want) in [
        (Vec::new(), "is empty"),
        (b"y,site,dose\n".to_vec(), "no rows"),
        (
            CLEAN.replace("dose", "dsoe").into(),
            "no column `dose` (line 1 has: id, y, site, dsoe); did you mean `dsoe`?",
        ),
        (CLEAN.replace("1.5", "\"1.5").into(), "line 2 opens a quote"),
        (CLEAN.replace(',', ";").replace("1.5", "1,5").into(), "line 4 has `-2.25`, but earlier numbers"),
        (CLEAN.replace("id", "y").into(), "two columns named `y`"),
        (CLEAN.replace("south,", "").into(), "line 3 has 3 fields"),
        (
            format!("Title\n\n{}", CLEAN.replace("\n3", "\n\n3").replace("2.25", "2,25"))
                .replace('\n', "\r\n")
                .into(),
            "line 7 has 5 fields",
        ),
        ([CLEAN.as_bytes(), b"4,0,s\xfcd,1\n"].concat(), "is not UTF-8"),
    ] {
        let message = read(bytes).unwrap_err().to_string();
        assert!(message.contains(want), "{message}");
    }
}

#[test]
fn arrays_may_have_any_real_type_and_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    write_npy(path("X.npy"), &array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]].t()).unwrap();
    write_npy(path("y.npy"), &array![[true], [false], [true]]).unwrap();
    write_npy(path("weights.npy"), &array![1i64, 2, 3]).unwrap();
    let matrices = Matrices::read(folder.path()).unwrap();
    assert_eq!((matrices.x, matrices.y), (array![[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]], array![1.0, 0.0, 1.0]));
    assert_eq!((matrices.weights, matrices.offset), (Some(array![1.0, 2.0, 3.0]), None::<Array1<f64>>));

    write_npy(path("S1.npy"), &Array2::<f64>::eye(2)).unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("S0.npy: is missing"));
    write_npy(path("y.npy"), &Array1::<f64>::zeros(1000)).unwrap();
    fs::write(path("y.npy"), &fs::read(path("y.npy")).unwrap()[..200]).unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("y.npy: is too short"));
    fs::write(path("y.npy"), "1,0,1").unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("y.npy: "));
}
