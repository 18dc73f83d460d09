//! What R and the genetics tools write.

use std::fs;

use fitgraph::table::{Options, Table};

use super::{assert_says, read, values};

use crate::support::warnings;

#[test]
fn each_tools_file_gives_the_same_columns() {
    for text in [
        // R's write.table, with and without quotes, and after sorting.
        "\"x\" \"y\"\n\"S1\" 0.5 1\n\"S2\" NA 0\n\"S3\" 2.5 1\n",
        "\"x\",\"y\"\n\"S1\",0.5,1\n\"S2\",NA,0\n\"S3\",2.5,1\n",
        "x\ty\nS1\t0.5\t1\nS2\t\t0\nS3\t2.5\t1\n",
        "IID x y\n3 a 0.5 1\n1 b NA 0\n2 c 2.5 1\n",
        // A header that was typed, above rows from awk.
        "FID\tIID\tx\ty\n1 1 0.5 1\n2 2 NA 0\n3 3 2.5 1\n",
        "FID\tIID\tx\ty\n1\t1\t0.5\t1\n2 2 NA 0\n3 3 2.5 1\n",
        // SNPTEST's and QCTOOL's .sample, PLINK 2's .psam, and REGENIE's and BOLT's phenotypes.
        "ID_1 ID_2 missing x y\r\n0 0 0 C B\r\n1 1 0 0.5 1\r\n2 2 0 NA 0\r\n3 3 0 2.5 1\r\n",
        "ID x y\n0 C P\na 0.5 1\nb NA 0\nc 2.5 1\n",
        "##note\n#IID\tSEX\tx\ty\na\t1\t0.5\t1\nb\tNA\tnan\t0\nc\t2\t2.5\t1\n",
        "FID IID x y \n1 1 0.5 1 \n2 2 NA 0 \n3 3 2.5 1 \n",
    ] {
        let table = read(&[text], &["x", "y"], |_| {}).expect(text);
        assert_eq!([values(&table, "x"), values(&table, "y")], ["0.5 NA 2.5", "1 0 1"], "{text}");
    }
}

#[test]
fn a_header_that_may_lack_its_last_name_is_not_shifted_unnoticed() {
    for text in ["eid x\n1 0.5 7\n2 1.5 8\n", "x y\n0.5 1 7\n1.5 2 8\n", "x y\na 1 7\na 2 8\n"] {
        assert_says(&read(&[text], &["x"], |_| {}).unwrap_err(), "line 2 has 3 fields, but the header has 2");
    }
    let table = read(&["x y\n1 0.5 7\n2 1.5 8\n"], &["x"], |_| {}).unwrap();
    assert_says(&warnings(&table), "the header is one name short");
}

#[test]
fn row_names_can_be_the_id_of_a_join() {
    let files = ["\"x\" \"z\"\n\"S1\" 1 0\n\"S2\" 2 0\n", "IID,y\nS2,20\nS1,10\n"];
    let table = read(&files, &["x", "y"], |options| options.id = vec!["row.names=IID".into()]).unwrap();
    assert_eq!([values(&table, "x"), values(&table, "y")], ["1 2", "10 20"]);
}

#[test]
fn a_types_row_makes_labels_of_discrete_columns_and_a_real_row_is_not_one() {
    let table = read(&["ID_1 ID_2 batch\n0 0 D\n1 1 3\n2 2 1\n"], &["batch"], |_| {}).unwrap();
    assert_eq!(values(&table, "batch"), "'3' '1'");
    assert_says(&table.place("batch", 1), "line 4 ");
    let table = read(&["y arm\n0 C\n1 B\n"], &["y", "arm"], |_| {}).unwrap();
    assert_eq!(values(&table, "arm"), "'C' 'B'");
}

#[test]
fn plinks_files_without_a_header_get_its_names() {
    let folder = tempfile::tempdir().unwrap();
    let [fam, eigenvec] = ["study.fam", "study.eigenvec"].map(|name| folder.path().join(name));
    fs::write(&fam, "f a 0 0 1 2\nf b 0 0 2 1\n").unwrap();
    fs::write(&eigenvec, "f b 0.25 -0.5\nf a 0.75 1.5\n").unwrap();
    let mut options = Options::default();
    options.id = vec!["IID".into()];
    options.join = vec![eigenvec];
    let table = Table::read(&fam, ["PHENO1", "SEX", "PC2"], &options).unwrap();
    assert_eq!(["PHENO1", "SEX", "PC2"].map(|name| values(&table, name)), ["2 1", "1 2", "1.5 -0.5"]);
}
