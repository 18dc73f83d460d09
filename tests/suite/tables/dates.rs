//! Dates, timestamps and durations in text. The days are those of R's `as.numeric(as.Date(…))`.

use super::{assert_says, model, read, values};

use crate::support::worded;

fn column(labels: &[&str]) -> String {
    format!(
        "y,t\n{}",
        String::from_iter(labels.iter().enumerate().map(|(i, own)| format!("{i},\"{own}\"\n")))
    )
}

#[test]
fn every_clear_spelling_is_read_as_days() {
    for (want, spellings) in [
        (
            19753.0,
            &["2024-01-31", "2024/01/31", "2024/1/31", "31 Jan 2024", "31JAN2024", "January 31, 2024"][..],
        ),
        (19753.25, &["2024-01-31T06:00:00", "2024-01-31 06:00", "2024/1/31 6:00", "2024-01-31 06:00:00.000"]),
        (19753.25, &["2024-01-31T06:00:00Z", "2024-01-31 07:30:00+01:30", "2024-01-31 06:00:00 UTC"]),
        (-25567.0, &["1900-01-01"]),
        (-0.25, &["1969-12-31T18:00:00"]),
        (3.5, &["P3DT12H", "PT84H", "3 days 12:00:00", "3 days, 12:00:00", "84:00:00"]),
        (-0.25, &["-PT6H", "-1 days +18:00:00", "-1 day, 18:00:00", "-6:00:00"]),
        (14.0, &["P2W", "14 days"]),
    ] {
        let table = read(&[column(spellings)], &["t"], |_| {}).unwrap();
        assert_eq!(table.numbers("t").map_err(worded), Ok(&vec![want; spellings.len()][..]));
    }
}

#[test]
fn a_date_is_a_number_unless_levels_are_asked_for() {
    let text = column(&["2024-01-01", "2024-01-05", "NULL", "2024-03-01", "2024-01-05", "1900-01-01"]);
    let table = read(&[&text], &["y", "t"], |own| own.missing = vec!["1900/01/01".parse().unwrap()]).unwrap();
    assert_eq!(
        format!("{:?}", table.numbers("t").unwrap()),
        "[19723.0, 19727.0, NaN, 19783.0, 19727.0, NaN]"
    );
    for (formula, coefficients) in
        [("y ~ t", 2), ("y ~ as.numeric(t - y)", 2), ("y ~ factor(t)", 3), ("y ~ t + s(t, bs='re')", 5)]
    {
        assert_eq!(model(&table, formula, "gaussian").unwrap().coefficients(), coefficients, "{formula}");
    }
    let table = read(&[text.replace("NULL", "NA")], &["y", "t"], |own| own.text = vec!["t".into()]).unwrap();
    assert_eq!(model(&table, "y ~ t", "gaussian").unwrap().coefficients(), 4);
}

#[test]
fn an_ambiguous_or_wrong_date_is_refused_with_the_cause() {
    for (labels, want) in [
        (
            &["01/02/2024", "13/02/2024"][..],
            "line 2 of …`01/02/2024`, which is ambiguous: the day or the month",
        ),
        (&["01.02.2024 10:30", "03.02.2024 11:00"], "ambiguous: the day or the month"),
        (&["1/2/24", "1/3/24"], "ambiguous: the day or the month"),
        (&["01-Feb-24", "03-Feb-24"], "ambiguous: it has no century"),
        (&["P1M", "P1Y", "P3D"], "`P1M`, which is ambiguous: months and years"),
        (&["2024-01-31 10:00Z", "2024-01-31 10:00"], "ambiguous…with and without a zone"),
        (&["2024-01-31", "2024-02-30", "2024-03-01"], "line 3 of …`2024-02-30`"),
        (&["2024-01-31", "unknown", "2024-03-01"], "line 3 of …`unknown` (--na"),
    ] {
        let table = read(&[column(labels)], &["y", "t"], |_| {}).unwrap();
        for formula in ["y ~ t", "y ~ I(t - 1)"] {
            assert_says(&model(&table, formula, "gaussian").unwrap_err(), want);
        }
        assert_eq!(model(&table, "y ~ factor(t)", "gaussian").unwrap().coefficients(), labels.len());
    }
}

#[test]
fn labels_that_only_resemble_dates_stay_labels() {
    for labels in [["P7", "P14", "P21"], ["1.2.10", "1.2.11", "1.3.10"], ["1001-1-2", "1001-1-3", "1002-1-2"]]
    {
        let table = read(&[column(&labels)], &["y", "t"], |_| {}).unwrap();
        assert_eq!(values(&table, "t"), format!("'{}'", labels.join("' '")));
        assert_eq!(model(&table, "y ~ t", "gaussian").unwrap().coefficients(), 3);
    }
}
