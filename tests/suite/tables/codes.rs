//! Codes for missing values and for cases.

use fitgraph::table::{Missing, Table};

use super::{assert_says, model, read, values};

const CODED: &str =
    "status,age,smokes,dx,other\n2,-9.0,9,case,1\n1,refused,1,control,1\n-9,9,0,-9,1\n0,61,7,case,1\n";

fn coded(missing: &[&str], cases: &[&str]) -> Result<Table, String> {
    read(&[CODED], &["status", "age", "smokes", "dx"], |options| {
        options.missing = missing.iter().map(|codes| codes.parse().unwrap()).collect();
        options.cases = cases.iter().map(|case| case.parse().unwrap()).collect();
    })
}

#[test]
fn codes_apply_to_every_column_or_to_one() {
    let table =
        coded(&["-9, refused", "smokes=7,9", "status=0", "other=1"], &["status=2", "dx=case"]).unwrap();
    let got = ["status", "age", "smokes", "dx"].map(|name| values(&table, name));
    assert_eq!(got, ["1 0 NA NA", "NA NA 9 61", "NA 1 0 NA", "1 0 NA 1"]);
    assert!(table.warnings().is_empty());
}

#[test]
fn a_slip_in_a_code_is_refused() {
    for (missing, cases, want) in [
        (&["smoks=9"][..], &[][..], "no column `smoks`…did you mean `smokes`?"),
        (&["Age=9"], &[], "`Age` is `age` in the model"),
        (&["-9"], &["status=2"], "`status` has the values `0`, `1`, `2`…--na status="),
        (&["-9"], &["dx=Case"], "`dx` has the values `case`, `control`, but --case needs `Case`"),
        (&["-9"], &["dx=case", "dx=control"], "twice"),
    ] {
        assert_says(&coded(missing, cases).unwrap_err(), want);
    }
    assert!(["--json", "-9,age=99", "a=1,b=2"].iter().all(|text| text.parse::<Missing>().is_err()));
}

#[test]
fn cases_coded_1_and_2_are_refused_with_the_option_that_recodes_them() {
    let message = model(&coded(&[], &[]).unwrap(), "status ~ smokes", "binomial").unwrap_err();
    assert_says(&message, "`status` is 2 in line 2 of …`--case status=2`, with `--na status=0,-9`");
}

#[test]
fn a_pile_of_a_code_gets_a_warning_and_a_real_value_does_not() {
    let warnings = |real: fn(i32) -> f64, code: &str, count: usize| {
        let text: String = (0..400).map(|i| format!("{}\n", real(i))).collect();
        let text = format!("x\n{text}{}", format!("{code}\n").repeat(count));
        read(&[text], &["x"], |_| {}).unwrap().warnings().join("\n")
    };
    let (age, score) = (|i| f64::from(40 + i % 30), |i| f64::from(i - 200) / 70.0);
    let (change, pressure) = (|i| f64::from(i % 41 - 20), |i| f64::from(80 + i % 90));
    assert_says(&warnings(age, "-9", 1), "`x` is -9 in 1 row: …`--na x=-9`");
    assert_says(&warnings(score, "-9", 5), "`x` is -9 in 5 rows");
    assert_says(&warnings(change, "-9", 200), "`x` is -9 in 210 rows");
    assert_says(&warnings(age, "999", 4), "`x` is 999 in 4 rows");
    assert_eq!([warnings(change, "-9", 3), warnings(pressure, "99", 3)], ["", ""]);
}
