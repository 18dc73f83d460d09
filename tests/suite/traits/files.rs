//! Traits in files of different people, and a table of results that the first release left.

use std::fs;

use tempfile::TempDir;

use super::command::{Row, table};
use crate::{cli::fitgraph, formats::V1, support::assert_near};

const PEOPLE: usize = 600;

struct Files(TempDir);

impl Files {
    /// Some of these people's columns. A value is blank for anyone whom its column does not cover.
    fn write(&self, name: &str, columns: &[&str], has: impl Fn(usize) -> bool) -> String {
        let value = |column: &str, i: usize| match column {
            "id" => i.to_string(),
            "x" => (i as f64).sin().to_string(),
            "t1" if i >= 400 => String::new(),
            "t2" if i < 350 => String::new(),
            _ => ((i as f64).sin().powi(2) + ((i * i + usize::from(column.as_bytes()[1])) as f64).cos())
                .to_string(),
        };
        let line = |i: usize| Vec::from_iter(columns.iter().map(|column| value(column, i))).join(",") + "\n";
        let lines = String::from_iter((0..PEOPLE).filter(|&i| has(i)).map(line));
        let path = self.0.path().join(name);
        fs::write(&path, format!("{}\n{lines}", columns.join(","))).unwrap();
        path.display().to_string()
    }

    /// The results, and standard error.
    fn fit(&self, files: &[&String], traits: &str) -> (Vec<Row>, String) {
        let out = self.0.path().join("out.csv").display().to_string();
        let mut args = vec!["fit", files[0], "--id", "id", "--formula", "~ s(x, bs='cr')"];
        args.extend(files[1..].iter().flat_map(|file| ["--join", file]));
        let (code, _, stderr) = fitgraph(&[&args[..], &["--traits", traits, "--results", &out]].concat());
        assert_eq!(code, 0, "{stderr}");
        let mut rows = table(&out);
        rows.sort_by_key(|row| row["trait"].clone());
        fs::remove_file(out).map(|()| (rows, stderr)).unwrap()
    }
}

#[track_caller]
fn assert_same_rows(got: &[Row], want: &[Row], columns: &[&str]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        assert_eq!([&got["trait"], &got["n"]], [&want["trait"], &want["n"]]);
        for &name in columns {
            assert_near(name, got[name].parse().unwrap(), want[name].parse().unwrap(), 1e-4);
        }
    }
}

#[test]
fn a_person_whom_a_file_of_traits_lacks_is_missing_for_its_traits_alone() {
    let files = Files(tempfile::tempdir().unwrap());
    let columns = ["reml", "(Intercept)_estimate", "s(x)_edf"];
    let merged = files.write("merged.csv", &["id", "x", "t0", "t1", "t2"], |_| true);
    let (want, _) = files.fit(&[&merged], "t*");
    assert_eq!(Vec::from_iter(want.iter().map(|row| &*row["n"])), ["600", "400", "250"]);

    let covariates = files.write("covariates.csv", &["id", "x", "t0"], |_| true);
    let first = files.write("first.csv", &["id", "t1"], |i| i < 400);
    let second = files.write("second.csv", &["id", "t2"], |i| i >= 350);
    for order in
        [[&covariates, &first, &second], [&first, &second, &covariates], [&second, &covariates, &first]]
    {
        assert_same_rows(&files.fit(&order, "t*").0, &want, &columns);
    }
    let (alone, stderr) = files.fit(&[&covariates, &first, &second], "t1");
    assert_same_rows(&alone, &want[1..2], &columns);
    assert!(stderr.contains("second.csv has no covariate and none of these traits"), "{stderr}");
}

#[test]
fn a_file_of_covariates_or_of_ids_alone_drops_rows_for_every_trait() {
    let files = Files(tempfile::tempdir().unwrap());
    let is_kept = |i: usize| !i.is_multiple_of(5);
    let (want, _) = files.fit(&[&files.write("merged.csv", &["id", "x", "t1", "t2"], is_kept)], "t*");
    let first = files.write("first.csv", &["id", "t1"], |i| i < 400);
    let second = files.write("second.csv", &["id", "t2"], |i| i >= 350);
    let everyone = files.write("everyone.csv", &["id", "x"], |_| true);
    let [ids, all_ids] = [("ids.csv", false), ("all-ids.csv", true)]
        .map(|(name, has_all)| files.write(name, &["id"], |i| has_all || is_kept(i)));
    let some = files.write("some.csv", &["id", "x"], is_kept);
    for order in [[&everyone, &ids, &first, &second], [&all_ids, &first, &some, &second]] {
        assert_same_rows(&files.fit(&order, "t*").0, &want, &["reml"]);
    }
}

#[test]
fn a_table_that_the_first_release_left_is_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out.csv").display().to_string();
    let [people, traits, old] = ["people", "traits", "results"].map(|name| format!("{V1}/traits/{name}.csv"));
    fs::copy(&old, &out).unwrap();
    let reading = ["--join", &traits, "--id", "id", "--na", "-9", "--case", "t*=2", "--text", "site"];
    let model = ["--formula", "~ site + s(age, k=4)", "--family", "binomial", "--reference", "site=2"];
    let (code, stdout, stderr) =
        fitgraph(&[&["fit", &people, "--traits", "t*", "--results", &out], &reading[..], &model].concat());
    assert!(code == 0 && stdout.contains("had finished 1 of the 2"), "{stdout}{stderr}");
    let (rows, before) = (table(&out), table(&old));
    assert!(before[0].iter().all(|(name, value)| rows[0][name] == *value), "{:?}", rows[0]);
    assert_eq!([&rows[1]["trait"], &rows[1]["status"]], ["t2", "converged"]);
}
