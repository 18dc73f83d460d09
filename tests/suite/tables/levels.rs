//! Labels that look like something else: IDs that spell numbers, and `null`.

use fitgraph::{model::Formula, table::Table};

use super::{assert_says, model, read, values};

use crate::support::warnings;

/// Each label is in three rows of `g`. It is read as the command reads it for this formula.
fn grouped(labels: &[&str], formula: &str) -> Result<Table, String> {
    let rows = labels.iter().cycle().take(3 * labels.len()).enumerate();
    let text = String::from_iter(rows.map(|(i, label)| format!("{},{}.5,{label}\n", i * i % 7, i % 5)));
    let formula: Formula = formula.parse().unwrap();
    read(&[format!("y,x,g\n{text}")], &["y", "x", "g"], |options| *options = formula.reading(options))
}

fn effects(labels: &[&str], formula: &str) -> usize {
    model(&grouped(labels, formula).unwrap(), formula, "gaussian").unwrap().coefficients() - 1
}

#[test]
fn groups_that_are_written_apart_stay_apart() {
    for labels in [
        &["10E1", "1E2", "20E1", "2E2"][..],
        &["100", "1E2", "7"],
        &["1.1", "1.2", "2.1", "2.8"],
        &["1.1", "1.10", "1.2", "1.20"],
        &["7", "007", "8"],
        &["9007199254740992", "9007199254740993", "1"],
    ] {
        assert_eq!(effects(labels, "y ~ s(g, bs='re')"), labels.len(), "{labels:?}");
    }
    let ids = ["10E1", "1E2", "20E1", "2E2"];
    assert_eq!(
        ["y ~ g", "y ~ factor(g)", "y ~ s(x, g, bs='re')"].map(|formula| effects(&ids, formula)),
        [3, 3, 4]
    );
}

#[test]
fn a_number_that_programs_spell_in_several_ways_is_one_level() {
    let labels = ["1", "1.0", "100000", "1e+05", "2.5"];
    assert_eq!(["y ~ s(g, bs='re')", "y ~ factor(g)"].map(|formula| effects(&labels, formula)), [3, 2]);
    assert_eq!(values(&grouped(&["1e5", "1e6"], "y ~ g").unwrap(), "g")[..14], *"100000 1000000");
}

#[test]
fn a_factor_with_two_spellings_of_a_number_is_refused_with_both_remedies() {
    let labels = ["250.1", "250.10", "401"];
    let want = "`g` has both `250.1` and `250.10`…`--text g`…factor(as.numeric(g))";
    assert_says(&grouped(&labels, "y ~ factor(g)").unwrap_err(), want);
    assert_eq!(effects(&labels, "y ~ factor(as.numeric(g))"), 1);
}

#[test]
fn a_measurement_in_a_random_effect_is_still_a_slope() {
    let text = String::from_iter((0..20).map(|i| format!("{},{i}.5\n", i % 3)));
    let table = read(&[format!("y,x\n{text}")], &["y", "x"], |_| {}).unwrap();
    assert_eq!(model(&table, "y ~ s(x, bs='re')", "gaussian").unwrap().coefficients(), 2);
    assert_eq!(effects(&["1.1", "1.2", "2.1"], "y ~ s(I(g), bs='re')"), 1);
}

#[test]
fn null_is_a_label_among_labels_and_missing_among_values() {
    let text = "g,x,ill,dose\nnull,null,NULL,null\nwt,1.5,true,1\nNULL,NULL,false,2\n";
    let table = read(&[text], &["g", "x", "ill", "dose"], |own| own.text = vec!["dose".into()]).unwrap();
    let want = ["'null' 'wt' 'NULL'", "NA 1.5 NA", "NA 'TRUE' 'FALSE'", "'null' '1' '2'"];
    assert_eq!(["g", "x", "ill", "dose"].map(|name| values(&table, name)), want);
    assert_says(&warnings(&table), "`g` has the label `null` in 1 row…`--na g=null`");
    let table = read(&[text], &["g"], |own| own.missing = vec!["null,NULL".parse().unwrap()]).unwrap();
    assert_eq!((values(&table, "g").as_str(), table.warnings()), ("NA 'wt' NA", &[][..]));
}

#[test]
fn nulls_that_fill_the_first_blocks_are_not_lost() {
    let table = read(&[format!("g\n{}wt\n", "null\n".repeat(200_000))], &["g"], |_| {}).unwrap();
    assert_eq!(table.labels("g").unwrap().filter(|&label| label == Some("null")).count(), 200_000);
}

#[test]
fn any_other_code_can_be_kept() {
    let keep = |options: &mut fitgraph::table::Options| options.kept = vec!["reg*=NA".parse().unwrap()];
    let table = read(&["region,x\nNA,NA\nEU,1\n,2\n"], &["region", "x"], keep).unwrap();
    assert_eq!([values(&table, "region"), values(&table, "x")], ["'NA' 'EU' NA", "NA 1 2"]);
}
