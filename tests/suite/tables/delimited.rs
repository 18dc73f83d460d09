//! Delimited text.

use std::io::Write;

use fitgraph::table::Decimal;
use flate2::{Compression, write::GzEncoder};

use super::{assert_says, model, read, values};

use crate::support::warnings;

const CLEAN: &str = "id,y,site,dose\n1,0,north,1.5\n2,1,south,NA\n3,1,north,-2.25\n";
const COLUMNS: [&str; 3] = ["y", "site", "dose"];
const VALUES: [&str; 3] = ["0 1 1", "'north' 'south' 'north'", "1.5 NA -2.25"];

fn columns(bytes: impl AsRef<[u8]>) -> Result<[String; 3], String> {
    read(&[bytes], &COLUMNS, |_| {}).map(|table| COLUMNS.map(|name| values(&table, name)))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_saved_another_way_reads_the_same() {
    let tabs = format!("\u{feff}{}", CLEAN.replace(',', "\t"));
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "   ").replace('\n', " \n  "),
        CLEAN.replace(',', " \t "),
        CLEAN.replace(',', "\t").replacen('\t', " ", 3),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ", ").replace("north", "\"north\""),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace("NA", "").replace('\n', ",,\n"),
        CLEAN.replace("\n2", "\n\n  \n2").replace("south", "south\0\0"),
        CLEAN.replace("id,y,site,dose", "\"Study\nID\",Y,Site,DOSE"),
        format!("Effect of dose and site on y\n\n{}", CLEAN.trim_end()),
        format!("The dose and site and y\n{}", CLEAN.replace(',', " ")),
        format!("Cohort,,,\nExported,today,,\n,,,\n{CLEAN}"),
        format!("sep=,\n{CLEAN},,,\n\n"),
        "## PLINK\n#y\tsite\tdose\n0\tnorth\t1.5\n1\tsouth\tnan\n1\tnorth\t-2.25\n".into(),
        "# y site dose\n0 north 1.5e0\n1 south nan\n1 north -2.25\n".into(),
        // As R's write.table leaves it.
        "\"y\" \"note\" \"site\" \"dose\"\n\"1\" 0 \"\" \"north\" 1.5\n\"2\" 1 \"a  b\" \"south\" NA\n\"3\" 1 \"\" \"north\" -2.25\n"
            .into(),
    ];
    let others = [
        tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&tabs),
        [gzip(&CLEAN[..20]), gzip(&CLEAN[20..])].concat(),
        [b"n\xb0", &CLEAN.as_bytes()[2..]].concat(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        assert_eq!(columns(&bytes), Ok(VALUES.map(String::from)), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_row_of_empty_fields_is_a_row_of_missing_values() {
    assert_eq!(columns(CLEAN.replace("2,1,south,NA", ",,,")).unwrap()[..2], ["0 NA 1", "'north' NA 'north'"]);
    assert_eq!(values(&read(&["y\n1\n\"\"\n\n2\n"], &["y"], |_| {}).unwrap(), "y"), "1 NA 2");
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let spaced = format!("Title\n\n{}", CLEAN.replace("\n3", "\n\n3").replace("2.25", "2,25"));
    let texts = [
        (String::new(), "is empty"),
        ("y,site,dose\n".into(), "no rows"),
        (
            CLEAN.replace("dose", "dsoe"),
            "no column `dose` (line 1 has: id, y, site, dsoe); did you mean `dsoe`?",
        ),
        ("Title,,\na,b,c\n1,2,3\n".into(), "no column `y` (line 2 has: a, b, c)"),
        (CLEAN.replace("1.5", "\"1.5"), "line 2 opens a quote"),
        (CLEAN.replace("-2", "\"-2"), "line 4 opens a quote that is never closed"),
        (CLEAN.replace("north,1", "\",1").replace("south", "\""), "line 2 opens a quote"),
        (CLEAN.replace(',', ";").replace("1.5", "1,5"), "line 4 has `-2.25`, but line 2 has `1,5`"),
        (CLEAN.replace("id", "y"), "two columns named `y`"),
        (CLEAN.replace("id,y", "DOSE,y").replace("dose", "Dose"), "two columns named `dose`"),
        (CLEAN.replace("south,", ""), "line 3 has 3 fields"),
        (CLEAN.replace("id,", ""), "line 2 has 4 fields, but the header has 3…row names"),
        (CLEAN.replace(',', " ").replace("NA", ""), "line 3 has 3 fields…write NA"),
        (spaced.replace('\n', "\r\n"), "line 7 has 5 fields"),
        (spaced.replace('\n', "\r"), "line 7 has 5 fields"),
    ];
    let others = [
        ([CLEAN.as_bytes(), b"4,0,s\xfcd,1\n"].concat(), "line 5 is not UTF-8 in `site`…--encoding"),
        (b"y,site,d\xf6se\n1,a,1\n".into(), "no column `dose`…not UTF-8"),
        (b"PK\x03\x04\x14\0\0\0xl/workbook.xml".into(), "cannot be read as a workbook"),
        (gzip(CLEAN)[..40].into(), "cannot be read to its end"),
    ];
    for (bytes, want) in texts.map(|(text, want)| (text.into_bytes(), want)).into_iter().chain(others) {
        assert_says(&columns(bytes).unwrap_err(), want);
    }
}

#[test]
fn a_mark_that_could_separate_thousands_is_never_guessed_at() {
    let (points, commas) = ("y;x\n1;987\n2;1.250\n", "y\tx\n1\t987\n2\t1,250\n");
    assert_says(&read(&[points], &["x"], |_| {}).unwrap_err(), "`1.250`…--decimal .");
    let table = read(&[commas], &["y", "x"], |_| {}).unwrap();
    assert_says(&model(&table, "y ~ x", "gaussian").unwrap_err(), "line 3 of …has `1,250`…--decimal ,");
    let (semicolons, tabs) = (commas.replace('\t', ";"), points.replace(';', "\t"));
    for (text, want) in [
        (&*semicolons, "`987` beside `1,250`…`--decimal ,`"),
        (&tabs, "`987` beside `1.250`…`--decimal .`"),
        ("y;x\n0,5;987\n2;1,250\n", "`987` beside `1,250`"),
        ("y;x\n1;12,345\n2;1,251\n", "line 2 has `12,345`…`--decimal ,`"),
    ] {
        assert_says(&read(&[text], &["x"], |_| {}).unwrap_err(), want);
    }
    let shown_by_another = read(&["y;x\n0,5;12,345\n2;1,251\n"], &["x"], |_| {}).unwrap();
    assert_eq!(values(&shown_by_another, "x"), "12.345 1.251");
    for (text, mark) in [(points, Decimal::Point), (commas, Decimal::Comma), (&semicolons, Decimal::Comma)] {
        let table = read(&[text], &["x"], |options| options.decimal = Some(mark)).unwrap();
        assert_eq!(values(&table, "x"), "987 1.25");
    }
}

#[test]
fn a_stray_token_is_refused_with_its_line_column_and_text() {
    let table = read(&["Title\ny,age\n1,50\n\n2,5o.1\n4,61\n"], &["y", "age"], |_| {}).unwrap();
    for formula in ["y ~ age", "age ~ y", "y ~ s(age, bs='cr')"] {
        assert_says(&model(&table, formula, "gaussian").unwrap_err(), "`age` …line 5 of …a has `5o.1`");
    }
    assert_eq!(model(&table, "y ~ factor(age)", "gaussian").unwrap().coefficients(), 3);
}

#[test]
fn labels_are_kept_as_typed_but_for_the_encoding_of_accents() {
    let text = "code,site,ill\n01,Li\u{e8}ge,TRUE\n1,Lie\u{300}ge,FALSE\n1.0,NA,\n";
    let table =
        read(&[text], &["code", "site", "ill"], |options| options.text = vec!["code".into()]).unwrap();
    assert_eq!([values(&table, "code"), values(&table, "site")], ["'01' '1' '1.0'", "'Liège' 'Liège' NA"]);
    assert_eq!(values(&read(&["site\nLa\u{a0}Paz\n"], &["site"], |_| {}).unwrap(), "site"), "'La Paz'");
    assert_eq!(values(&read(&["name\nNan\nAnn\n"], &["name"], |_| {}).unwrap(), "name"), "'Nan' 'Ann'");
    assert_eq!(format!("{:?}", table.numbers("ill").unwrap()), "[1.0, 0.0, NaN]");
}

#[test]
fn what_may_not_be_meant_gets_a_warning() {
    let table =
        read(&[format!("{}Total,2,,-0.75\n", CLEAN.replace("dose", "Dose"))], &COLUMNS, |_| {}).unwrap();
    assert_says(&warnings(&table), "`dose` is read from the column `Dose`…line 5 looks like a row of totals");
    assert!(read(&[CLEAN], &COLUMNS, |_| {}).unwrap().warnings().is_empty());
}

/// Blocks end inside quoted notes, `late` shows itself to be labels only at the end, and `rare` has
/// nothing until then.
#[test]
fn a_file_of_many_blocks_reads_the_same_on_any_number_of_threads() {
    const ROWS: usize = 40_000;
    let mut text = String::from("x,note,late,rare\r\n");
    for row in 0..ROWS {
        let note = if row % 2 == 0 {
            format!("\"{}\r\n\"\"b\"\"\r\nc\"", "a".repeat(row % 150))
        } else {
            "n".into()
        };
        text += &format!("{row}.5,{note},0{},\r\n", row % 3);
    }
    text += "-1,n,X,yes\r\n";
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let table = pool.install(|| read(&[&text], &["x", "late", "rare"], |_| {})).unwrap();
        let x = (0..ROWS).map(|row| row as f64 + 0.5).chain([-1.0]);
        let late = (0..ROWS).map(|row| ["00", "01", "02"][row % 3]).chain(["X"]);
        assert!(table.numbers("x").unwrap().iter().copied().eq(x));
        assert!(table.labels("late").unwrap().eq(late.map(Some)));
        assert!(table.labels("rare").unwrap().eq((0..=ROWS).map(|row| (row == ROWS).then_some("yes"))));
        (0..=ROWS)
            .for_each(|row| assert_says(&table.place("x", row), &format!("line {} ", 2 + 2 * row + row % 2)));
    }
    let ragged = read(&[text + "1,2\r\n"], &["x"], |_| {}).unwrap_err();
    assert_says(&ragged, &format!("line {} has 2 fields", 3 + 2 * ROWS));
}

#[test]
fn negative_numbers_as_accounts_write_them_do_not_pass_for_a_factor() {
    for (before, after) in [("(", ")"), ("", "-")] {
        let rows = (0..90).map(|i| {
            if i % 3 == 0 { format!("{i},1.5\n") } else { format!("{i},{before}{}.5{after}\n", i % 30) }
        });
        let table = read(&[format!("y,x\n{}", String::from_iter(rows))], &["y", "x"], |_| {}).unwrap();
        let want = format!("`x` looks numeric, but line 3 of … has `{before}1.5{after}`");
        assert_says(&model(&table, "y ~ x", "gaussian").unwrap_err(), &want);
    }
}
