//! Files that ranks read in parts. Their boundaries fall somewhere else for each number of ranks.

use std::{fmt::Write as _, fs, io::Write, path::Path};

use fitgraph::{
    Result,
    model::{Matrices, Model},
    ranks::Ranks,
    table::{Options, Table, write_csv},
};
use flate2::{Compression, write::GzEncoder};
use ndarray::{Array1, Array2, Axis, concatenate};
use ndarray_npy::write_npy;

use super::on_ranks;

use crate::support::worded;

type Choice = fn(&mut Options);

/// Each row in full, and all that is said of the table as a whole.
fn described(folder: &Path, columns: &[&str], options: &Options) -> Result<(Vec<String>, String)> {
    let table = Table::read(&folder.join("a"), columns.iter().copied(), options)?;
    let mut rows = Vec::from_iter((0..table.rows()).map(|row| format!("{}", table.is_unmatched(row))));
    let mut whole = format!("{:?}", table.warnings());
    for name in columns {
        let values = match table.labels(name) {
            Ok(labels) => Vec::from_iter(labels.map(|label| format!("{label:?}"))),
            Err(_) => table.numbers(name)?.iter().map(f64::to_string).collect(),
        };
        for (row, value) in values.iter().enumerate() {
            write!(rows[row], "; {value} in {}", table.place(name, row)).unwrap();
        }
        write!(whole, "; {} {:?}", table.labels(name).is_ok(), table.numbers(name).err()).unwrap();
    }
    let (all, out) = (Vec::from_iter(0..table.rows()), folder.join(format!("{}.csv", options.ranks.count())));
    write_csv(&out, &table.into_ids(), &all, &[]).unwrap();
    Ok((rows, whole))
}

/// `sign` must be in what one process says, so that each case shows what it is meant to.
#[track_caller]
fn assert_read_alike(files: &[&[u8]], columns: &[&str], choose: Choice, sign: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut options) = (folder.path(), Options::default());
    files.iter().zip(["a", "b"]).for_each(|(bytes, name)| fs::write(folder.join(name), bytes).unwrap());
    options.join.extend((files.len() > 1).then(|| folder.join("b")));
    choose(&mut options);
    let want = described(folder, columns, &options).map_err(worded);
    assert!(format!("{want:?}").contains(sign), "{sign:?} is not in {want:?}");
    let counts: &[usize] = if files[0].len() < 10_000 { &[2, 3, 4, 5, 7, 11] } else { &[3] };
    for &count in counts {
        let parts = on_ranks(count, |ranks| {
            let mut options = options.clone();
            options.ranks = ranks.clone();
            described(folder, columns, &options)
        });
        let Ok((rows, whole)) = &want else {
            parts.iter().for_each(|part| assert_eq!(*part, want, "{count} ranks"));
            continue;
        };
        let (parts, wholes): (Vec<_>, Vec<_>) = parts.into_iter().map(Result::unwrap).unzip();
        assert!(
            parts.concat() == *rows,
            "{count} ranks: {:?}",
            parts.concat().iter().zip(rows).find(|(a, b)| a != b)
        );
        wholes.iter().for_each(|own| assert_eq!(own, whole, "{count} ranks"));
        assert!(rows.len() < 1000 || parts.iter().all(|part| part.len() < 2 * rows.len() / 5));
        let [one, many] =
            [1, count].map(|count| fs::read_to_string(folder.join(format!("{count}.csv"))).unwrap());
        assert!(one == many, "{count} ranks wrote another file");
    }
}

#[test]
fn text_reads_as_in_one_process() {
    let cases: [(&str, Choice, &str); 22] = [
        ("x,z\n1,a\n2,b\n\n3,c\n4,a\n5,d\n6,b", |_| {}, "6 in line 8"),
        ("A title\r\nx,z\r\n1,a\r\n2,b\r\n,\r\n4,a\r\n,\r\n,\r\n,\r\n", |_| {}, "NaN in line 5"),
        ("x,z\r1,a\r2,b\r3,c\r4,a\r", |_| {}, "4 in line 5"),
        ("\u{feff}x  z\n1   a\n2 \"b c\"\n3 c\nTotal NA\n", |_| {}, "row of totals"),
        ("x,z\n1.0,1\n02,2\n3,3\n4,4\n5,5\noops,6\n", |_| {}, "line 7 of"),
        ("x,z\n1,NA\n2,NA\n3,NA\n4,NA\n5,true\n6,False\n", |_| {}, "FALSE"),
        (
            "x,n,z\n1,\"a\nlong\nnote\nover\nlines\",1\n2,\"and\nyet\nmore\",2\n3,c,3\n",
            |_| {},
            "3 in line 10",
        ),
        ("x,n,z\n1,a,1\n2,\"b\n3\n4\n5\n", |_| {}, "line 3 opens a quote that is never closed"),
        ("x,z\n1,1\n2,2\n3,3\n4\n5,5\n6,6,6\n", |_| {}, "line 5 has 1 field"),
        ("x;z\n1,5;1\n2;2\n3;3\n4;4\n5.5;5\n", |_| {}, "the other decimal mark"),
        ("x;z\n1.250;1\n2;2\n3;3\n4;4\n5.5;5\n", |_| {}, "1.25 in"),
        ("x;z\n1;1\n2;2\n3;3\n4.500;4\n", |_| {}, "line 5 has `4.500`"),
        ("x,z\n1,999\n2,2\n3,999\n4,4\n9,5\n", |_| {}, "is 999 in 2 rows"),
        ("x,z\n-9,1\n2,2\n3,9\n4,4\n-9,5\n", |_| {}, "--keep x=-9"),
        ("x,z\nnull,null\nnull,null\nnull,null\n4,wt\n5,null\n", |_| {}, "`null` in 4 rows"),
        ("x,z\n2024-01-01,a\nNA,b\n2024-01-09,a\n01/02/2024,b\n", |_| {}, "ambiguous"),
        ("n,x,z\na,11.5,20\nb,12.25,31\nc,14,25\nd,13,27\ne,12,22\n,62.75,125\n", |_| {}, "is left out"),
        ("ID_1 x z\n0 C D\na 1.5 1\nb 2.5 2\nc 0.5 1\n", |_| {}, "1.5 in line 3"),
        ("x,z\n-9,1\n-1,2\n-2,3\n-3,4\n-4,5\n", |_| {}, "\"[];"),
        ("x,z\n1,1\n1,2\n1,3\n2,4\n2,5\n", |own| own.cases.push("x=2".parse().unwrap()), "0 in line 2"),
        ("x,z\n1,1\n1,2\n2,3\n2,4\n3,5\n", |own| own.cases.push("x=2".parse().unwrap()), "`1`, `2`, `3`"),
        ("x,z\n,\n,\n,\n", |_| {}, "no rows"),
    ];
    for (text, choose, sign) in cases {
        assert_read_alike(&[text.as_bytes()], &["x", "z"], choose, sign);
    }
}

#[test]
fn joins_come_out_as_in_one_process() {
    let main = "id,x\n1,1\n2,2\n003,3\n4,4\n,5\n006,6\n7,7\n";
    let cases = [
        (main, "id,z\n7,a\n6,b\n9,c\n4,d\n3,e\n2,a\n1,b\n", "2 of the 7 rows"),
        (main, "id,z\n7,7\n4,4\n2,2\n1,1\n8,8\n9,oops\n", "`oops` in line 7"),
        (main, "id,z\n7,7\n4,4\n2,2\n1,oops\n", "line 5 of"),
        (main, "id,z\n7,a\n4,b\n2,c\n1,d\n4,e\n7,f\n", "line 3 and line 6"),
        (main, "id,z\n3,a\n12,b\n13,c\n14,d\n", "no ID in common"),
        ("id,x\n1,1\n2,2\n3,3\n4,4\n1,5\n", "id,z\n1,a\n2,b\n", "--repeated-ids"),
    ];
    for (main, other, sign) in cases {
        assert_read_alike(
            &[main.as_bytes(), other.as_bytes()],
            &["x", "z"],
            |own| own.id.push("id".into()),
            sign,
        );
    }
    let loose: Choice = |own| (own.id, own.loose_ids) = (vec!["id".into()], true);
    assert_read_alike(&[main.as_bytes(), cases[0].1.as_bytes()], &["x", "z"], loose, "3 in line 4");
}

/// Each rank has several blocks, and several rounds of questions.
#[test]
fn large_and_compressed_files_are_shared_evenly() {
    let (mut main, mut other, rows) = (String::from("id,x,note\n"), String::from("id,z\n"), 70_000);
    for row in 0..rows {
        writeln!(main, "p{row:05},{:05},\"one\ntwo\"", row % 977).unwrap();
        writeln!(other, "p{:05},{}", (row * 7919 + 5) % (rows + 9), row % 13).unwrap();
    }
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(other.as_bytes()).unwrap();
    let files = [main.as_bytes(), &packed.finish().unwrap()];
    assert_read_alike(&files, &["x", "z"], |own| own.id.push("id".into()), "has no partner for");
}

#[test]
fn parquet_reads_as_in_one_process() {
    let (file, columns) = (crate::tables::parquet::cohort(), ["small", "dose", "ill", "site"]);
    assert_read_alike(&[&file], &columns, |own| own.id.push("id".into()), "in row 6 of");
    assert_read_alike(&[&file], &["visit"], |_| {}, "holds lists");
    assert_read_alike(&[&crate::tables::parquet::durations()], &["ns", "stamp"], |_| {}, "1970-01-11");
}

#[test]
fn workbooks_and_encoded_text_read_as_in_one_process() {
    assert_read_alike(
        &[&crate::tables::workbooks::cohort()],
        &["site", "x", "seen"],
        |_| {},
        "0.1 in line 4",
    );
    let packed = zstd::encode_all(&b"x,z\n1,\xe9\xe9\n2,b\n3,\xe9\n4,b\n"[..], 1).unwrap();
    assert_read_alike(&[&packed], &["x", "z"], |own| own.encodings.push("latin1".into()), "\u{e9}\u{e9}");
}

#[test]
fn a_folder_reads_as_in_one_process() {
    let folder = tempfile::tempdir().unwrap();
    crate::tables::folders::write_cohort(&folder.path().join("a"));
    let read = |ranks: &Ranks| {
        let mut options = Options::default();
        options.ranks = ranks.clone();
        described(folder.path(), &["y", "site", "wave"], &options).map(|(rows, _)| rows)
    };
    let want = read(&Ranks::default()).unwrap();
    for count in [2, 4, 11] {
        assert_eq!(Vec::from_iter(on_ranks(count, read).into_iter().flat_map(Result::unwrap)), want);
    }
}

#[test]
fn a_file_that_one_rank_lacks_or_has_another_of_ends_all() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), "x\n1\n2\n3\n").unwrap();
    fs::write(folder.path().join("stale"), "x\n1\n2\n").unwrap();
    for (name, cause) in
        [("absent", "absent: No such file"), ("stale", "has 6 bytes on rank 1, but 8 on rank 0")]
    {
        let results = on_ranks(3, |ranks| {
            let mut options = Options::default();
            options.ranks = ranks.clone();
            Table::read(&folder.path().join(if ranks.rank() == 1 { name } else { "a" }), ["x"], &options)
        });
        results
            .into_iter()
            .map(Result::unwrap_err)
            .for_each(|error| assert!(error.contains(cause), "{error}"));
    }
}

#[test]
fn arrays_in_either_order_are_read_in_parts() {
    let (folder, x) =
        (tempfile::tempdir().unwrap(), Array2::from_shape_fn((7, 3), |(i, j)| (3 * i + j) as f64));
    let (folder, mut y) = (folder.path(), Array1::from_iter(0..7i16));
    write_npy(folder.join("y.npy"), &y).unwrap();
    let fortran = x.t().as_standard_layout().into_owned().reversed_axes();
    for (stored, count) in [(&x, 3), (&fortran, 3), (&fortran, 9)] {
        write_npy(folder.join("X.npy"), stored).unwrap();
        let parts = on_ranks(count, |ranks| Matrices::read_across(folder, ranks));
        let parts = Vec::from_iter(parts.into_iter().map(Result::unwrap));
        assert!(parts.iter().all(|part| part.x.nrows() <= 3));
        assert_eq!(concatenate(Axis(0), &Vec::from_iter(parts.iter().map(|part| part.x.view()))).unwrap(), x);
        assert!(parts.iter().flat_map(|part| &part.y).copied().eq(y.iter().map(|&y| f64::from(y))));
    }
    let model =
        |ranks: &Ranks| Model::from_matrices(Matrices::read_across(folder, ranks)?, "poisson".parse()?);
    y[5] = -1;
    for (y, cause) in [(y.view(), "is -1 in row 6"), (y.slice(ndarray::s![..5]), "has 5 rows, but X has 7")] {
        write_npy(folder.join("y.npy"), &y).unwrap();
        on_ranks(3, model)
            .into_iter()
            .map(Result::unwrap_err)
            .for_each(|error| assert!(error.contains(cause), "{error}"));
    }
}
