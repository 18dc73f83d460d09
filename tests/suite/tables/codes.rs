//! Codes for missing values and for cases.

use fitgraph::table::{Missing, Table};

use super::{assert_says, model, read, values};

use crate::support::warnings;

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
    let want = "`status` is -9 in 1 row…`--case status=2`, with `--na status=0,-9`";
    assert_says(&coded(&[], &[]).unwrap_err(), want);
    let message = model(&coded(&["-9"], &[]).unwrap(), "status ~ smokes", "binomial").unwrap_err();
    assert_says(&message, "`status` is 2 in line 2 of …`--case status=2`, with `--na status=0`");
}

#[test]
fn a_pile_of_a_code_gets_a_warning_and_a_real_value_does_not() {
    let warnings = |real: fn(i32) -> f64, code: &str, count: usize| {
        let text: String = (0..400).map(|i| format!("{}\n", real(i))).collect();
        let text = format!("x\n{text}{}", format!("{code}\n").repeat(count));
        warnings(&read(&[text], &["x"], |_| {}).unwrap())
    };
    let age = |i| f64::from(40 + i % 30);
    let (change, pressure) = (|i| f64::from(i % 41 - 20), |i| f64::from(80 + i % 90));
    assert_says(&warnings(change, "-9", 200), "`x` is -9 in 210 rows");
    assert_says(&warnings(age, "999", 4), "`x` is 999 in 4 rows");
    assert_eq!([warnings(change, "-9", 3), warnings(pressure, "99", 3)], ["", ""]);
}

/// A column `x` with each value so many times, in turns.
fn tallied(counts: &[(f64, usize)]) -> String {
    let turn = |turn| counts.iter().filter(move |own| own.1 > turn).map(|own| format!("{}\n", own.0));
    format!("x\n{}", String::from_iter((0..1000).flat_map(turn)))
}

/// Values from `first` in even steps, each so many times.
fn steps(first: f64, step: f64, values: u32, count: usize) -> Vec<(f64, usize)> {
    (0..values).map(|i| (first + step * f64::from(i), count)).collect()
}

#[test]
fn negative_codes_that_stand_apart_are_refused_with_both_remedies() {
    for (real, codes, list) in [
        (steps(4.0, 1.0, 7, 80), vec![(-1.0, 14), (-3.0, 18)], "-1,-3"),
        (steps(0.0, 1.0, 8, 80), vec![(-1.0, 14), (-3.0, 6)], "-1,-3"),
        (steps(0.0, 1.0, 8, 80), vec![(-1.0, 14), (-2.0, 9), (-3.0, 11)], "-1,-2,-3"),
        (steps(0.0, 1.0, 2, 50), vec![(-1.0, 2), (-3.0, 2)], "-1,-3"),
        (steps(1.0, 1.0, 3, 50), vec![(-1.0, 9), (-3.0, 9)], "-1,-3"),
        (steps(0.0, 10.0, 4, 30), vec![(-9.0, 6)], "-9"),
        (steps(40.0, 1.0, 30, 3), vec![(-9.0, 1)], "-9"),
        (steps(18.25, 0.125, 200, 1), vec![(-1.0, 1)], "-1"),
        (steps(0.0, 1.0, 6, 40), vec![(-121.0, 30), (-818.0, 5)], "-121,-818"),
        (steps(-3.0, 0.125, 49, 4), vec![(-9.0, 5)], "-9"),
    ] {
        let text = tallied(&[real.clone(), codes.clone()].concat());
        let want = format!("`x` is …`--na x={list}` if that means missing, or `--keep x={list}`");
        assert_says(&read(&[&text], &["x"], |_| {}).unwrap_err(), &want);

        let option = || vec![format!("x={list}").parse::<Missing>().unwrap()];
        let [rows, coded] = [real, codes].map(|counts| counts.iter().map(|own| own.1).sum::<usize>());
        let present = |table: Table| {
            assert_eq!(table.warnings(), [], "{list}");
            table.numbers("x").unwrap().iter().filter(|value| !value.is_nan()).count()
        };
        assert_eq!(present(read(&[&text], &["x"], |own| own.missing = option()).unwrap()), rows);
        assert_eq!(present(read(&[&text], &["x"], |own| own.kept = option()).unwrap()), rows + coded);
    }
}

#[test]
fn honest_negative_values_are_read_without_a_word() {
    for counts in [
        steps(-1.0, 1.0, 3, 50),
        steps(-1.0, 2.0, 2, 50),
        steps(-3.0, 2.0, 4, 50),
        steps(-2.0, 1.0, 12, 50),
        steps(-1.0, 0.25, 90, 3),
        steps(-20.0, 1.0, 60, 3),
        [steps(-7.0, 7.0, 4, 40), vec![(28.0, 40)]].concat(),
        [steps(0.0, 5.0, 3, 40), vec![(-10.0, 40), (20.0, 40)]].concat(),
        // The thin tail of a change in a score, and one loss among profits.
        [vec![(-4.0, 1), (-2.0, 2), (-1.0, 6), (0.0, 12)], steps(1.0, 1.0, 6, 20)].concat(),
        [vec![(-57.0, 1)], steps(120.0, 13.0, 100, 1)].concat(),
    ] {
        let table = read(&[tallied(&counts)], &["x"], |_| {});
        assert_eq!(table.map(|table| table.warnings().to_vec()), Ok(vec![]), "{counts:?}");
    }
}

#[test]
fn a_code_that_is_one_of_a_factors_levels_gets_only_a_warning() {
    let formula: fitgraph::model::Formula = "y ~ factor(x)".parse().unwrap();
    let text = tallied(&[(0.0, 50), (1.0, 50), (-3.0, 9)]);
    let table = read(&[text], &["x"], |options| *options = formula.reading(options)).unwrap();
    assert_says(&warnings(&table), "`x` is -3 in 9 rows: …`--na x=-3`");
}
