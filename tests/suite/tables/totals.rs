//! Rows of totals and of means.

use fitgraph::table::Table;

use super::{assert_says, read};

use crate::support::warnings;

const ROWS: usize = 60;

/// The lines of people, and their sums of `age` and of `y`.
fn people() -> (Vec<String>, [f64; 2]) {
    let mut random = fastrand::Rng::with_seed(1);
    let rows = Vec::from_iter(
        (0..ROWS).map(|_| [random.u32(400..700), random.u32(0..200)].map(|own| f64::from(own) / 10.0)),
    );
    let lines = rows.iter().enumerate().map(|(i, [age, y])| format!("{i},{},{age},{y}\n", ["a", "b"][i % 2]));
    (lines.collect(), [0, 1].map(|j| rows.iter().map(|row| row[j]).sum()))
}

/// With `extra` before the person at this place.
fn with_lines(place: usize, extra: &str, columns: &[&str]) -> Result<Table, String> {
    let (mut lines, _) = people();
    lines.insert(place, extra.into());
    read(&[format!("id,site,age,y\n{}", lines.concat())], columns, |_| {})
}

fn present(table: &Table, name: &str) -> usize {
    table.numbers(name).unwrap().iter().filter(|value| !value.is_nan()).count()
}

#[test]
fn a_summary_is_left_out_whatever_it_is_called_and_wherever_it_is() {
    let (_, [age, y]) = people();
    let [mean_age, mean_y] = [age, y].map(|sum| sum / ROWS as f64);
    let (sums, means) =
        (format!("Gesamt,all,{age:.1},{y:.1}\n"), format!("Moyenne,all,{mean_age:.2},{mean_y:.2}\n"));
    for (place, extra) in [
        (ROWS, sums.clone()),
        (ROWS, means.clone()),
        (ROWS, format!(",,{mean_age},{mean_y}\n")),
        (ROWS, format!("60,a,{age},{y}\n")),
        (ROWS, format!("Average,,{mean_age:.1},{y:.1}\n")),
        (ROWS, format!(",,,\n{sums}{means}")),
        (0, sums.clone()),
        (25, sums.clone()),
    ] {
        for columns in [&["y", "age", "site", "id"][..], &["y"]] {
            let table = with_lines(place, &extra, columns).expect(&extra);
            assert_eq!(present(&table, "y"), ROWS, "{extra} in {columns:?}");
            assert_says(
                &warnings(&table),
                "holds the totals or the means of the other rows, and is left out",
            );
        }
    }
    // Its heading does not spoil a column of numbers, and is no level.
    let table = with_lines(ROWS, &sums, &["y", "id", "site"]).unwrap();
    assert!(table.labels("id").is_err() && table.labels("site").unwrap().all(|site| site != Some("all")));
}

#[test]
fn a_summary_among_rows_that_may_be_others_is_refused() {
    let (_, [age, y]) = people();
    let described = format!("mean,,{},{}\nsd,,8.7,5.8\n", age / ROWS as f64, y / ROWS as f64);
    assert_says(
        &with_lines(ROWS, &described, &["age", "y"]).unwrap_err(),
        "line 62 holds the totals…line 63",
    );
    let subtotals = format!("a,,{:.1},{:.1}\nb,,1600,300\nall,,{age:.1},{y:.1}\n", age - 1600.0, y - 300.0);
    assert_says(&with_lines(ROWS, &subtotals, &["age", "y"]).unwrap_err(), "line 64 is a grand total");
}

#[test]
fn a_real_row_that_resembles_one_is_kept() {
    let (_, [age, _]) = people();
    for person in [format!("60,a,{},3.5\n", age / ROWS as f64), "60,a,55,9000\n".into()] {
        for columns in [&["age", "y"][..], &["age"]] {
            assert_eq!(present(&with_lines(ROWS, &person, columns).unwrap(), "age"), ROWS + 1, "{person}");
        }
    }
    let corners = (0..8)
        .map(|i| format!("{},{},{}\n", 150 + 50 * (i & 1), 30 + 30 * (i >> 1 & 1), 100 + 80 * (i >> 2)));
    let centre_point = format!("a,b,c\n{}175,45,140\n", String::from_iter(corners));
    let doubling =
        format!("a,b,c\n1,1,1\n{}", String::from_iter((0..12).map(|i| format!("{},{i},1\n", 1 << i))));
    for text in [centre_point, doubling] {
        let table = read(&[&text], &["a", "b", "c"], |_| {}).unwrap();
        assert_eq!(present(&table, "a"), table.rows(), "{text}");
    }
}
