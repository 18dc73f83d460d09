//! Workbooks, whose XML is written here.

use super::{assert_says, packed::zip, read, values};

/// Each sheet has its name, its rows, and what follows them. A cell is a number, text, or its own XML.
fn workbook(sheets: &[(&str, &[&[&str]], &str)], is_1904: bool) -> Vec<u8> {
    const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let cell = |row: usize, (column, value): (usize, &&str)| {
        let place = format!("{}{}", char::from(b'A' + column as u8), row + 1);
        match *value {
            "" => String::new(),
            xml if xml.contains('>') => format!("<c r='{place}' {xml}</c>"),
            number if number.parse::<f64>().is_ok() => format!("<c r='{place}'><v>{number}</v></c>"),
            text => format!("<c r='{place}' t='inlineStr'><is><t>{text}</t></is></c>"),
        }
    };
    let relation = |id: &str, kind: &str, target: &str| {
        format!("<Relationship Id='{id}' Type='{RELATIONS}/{kind}' Target='{target}'/>")
    };
    let (mut files, mut listed, mut related) = (Vec::new(), String::new(), String::new());
    for (number, (name, rows, rest)) in (1..).zip(sheets) {
        let rows = String::from_iter(rows.iter().enumerate().map(|(i, row)| {
            format!(
                "<row r='{}'>{}</row>",
                i + 1,
                String::from_iter(row.iter().enumerate().map(|own| cell(i, own)))
            )
        }));
        let path = format!("worksheets/sheet{number}.xml");
        files.push((
            format!("xl/{path}"),
            format!("<worksheet><sheetData>{rows}</sheetData>{rest}</worksheet>"),
        ));
        listed += &format!("<sheet name='{name}' sheetId='{number}' r:id='rId{number}'/>");
        related += &relation(&format!("rId{number}"), "worksheet", &path);
    }
    let epoch = u8::from(is_1904);
    // The styles are general, a date, and hours that may pass 24.
    let styles = "<xf numFmtId='0'></xf><xf numFmtId='14'></xf><xf numFmtId='46'></xf>";
    let book = format!("<workbookPr date1904='{epoch}'/><sheets>{listed}</sheets>");
    let root = relation("rId1", "officeDocument", "xl/workbook.xml");
    files.extend([
        ("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")),
        ("xl/workbook.xml".into(), format!("<workbook xmlns:r='{RELATIONS}'>{book}</workbook>")),
        ("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{related}</Relationships>")),
        ("xl/styles.xml".into(), format!("<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")),
    ]);
    zip(&Vec::from_iter(files.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes()))))
}

const COHORT: &[&[&str]] = &[
    &["Cohort, by site"],
    &[],
    &["", "id", "site", "x", "seen", "wait", "ill"],
    &["", "1", "Leeds, \"W\"", "0.1", "s='1'><v>45322</v>", "s='2'><v>1.5</v>", "t='b'><v>1</v>"],
    &["", "2", "", "><f>1+1</f><v>2</v>", "s='1'><v>45322.25</v>", "", "t='b'><v>0</v>", "", "a note"],
    &["", "3", "York", "t='e'><v>#N/A</v>"],
];

pub fn cohort() -> Vec<u8> {
    let merged = "<mergeCells count='1'><mergeCell ref='C4:C5'/></mergeCells>";
    workbook(&[("Notes", &[&["x", "the dose"], &["site", "the city"]], ""), ("Data", COHORT, merged)], false)
}

#[test]
fn every_kind_of_cell_is_read_from_the_sheet_that_has_the_columns() {
    let table = read(&[cohort()], &["site", "x", "seen", "wait", "ill"], |_| {}).unwrap();
    let want = ["'Leeds, \"W\"' 'Leeds, \"W\"' 'York'", "0.1 2 NA", "1.5 NA NA", "'TRUE' 'FALSE' NA"];
    assert_eq!(["site", "x", "wait", "ill"].map(|name| values(&table, name)), want);
    assert_eq!(table.numbers("seen").unwrap()[..2], [19753.0, 19753.25]);
    assert_says(&table.place("x", 2), "line 6 of ");

    let from_1904 = workbook(&[("Data", COHORT, "")], true);
    assert_eq!(read(&[from_1904], &["seen"], |_| {}).unwrap().numbers("seen").unwrap()[0], 19753.0 + 1462.0);
}

#[test]
fn a_sheet_is_named_if_several_could_be_meant() {
    let book = workbook(
        &[("2023", &[&["id", "x"], &["1", "5"]], ""), ("Later", &[&["id", "x"], &["1", "6"]], "")],
        false,
    );
    let x = |sheet: &str| {
        read(&[&book], &["x"], |own| own.sheets = vec![sheet.into()]).map(|own| values(&own, "x"))
    };
    assert_eq!(["2023", "later", "2", "a=Later"].map(|sheet| x(sheet).unwrap()), ["5", "6", "6", "6"]);
    assert_says(&x("3").unwrap_err(), "no sheet `3` (it has: 2023, Later)");
    assert_says(&read(&[&book], &["x"], |_| {}).unwrap_err(), "several sheets (2023, Later)…--sheet");
}

#[test]
fn a_workbook_joins_with_text() {
    let files = [b"id,y\n3,30\n1,10\n".to_vec(), cohort()];
    let table = read(&files, &["y", "x"], |options| options.id = vec!["id".into()]).unwrap();
    assert_eq!(values(&table, "x"), "NA 0.1");
    let as_filter = read(&files, &["y"], |options| options.id = vec!["id".into()]).unwrap();
    assert!(as_filter.warnings().is_empty() && !as_filter.is_unmatched(0));
}

#[test]
fn a_formula_with_no_saved_value_is_not_taken_for_missing() {
    let book = workbook(&[("Data", &[&["x", "z"], &["1", "2"], &["2", "><f>A3*2</f><v></v>"]], "")], false);
    assert_says(
        &read(&[&book], &["z"], |_| {}).unwrap_err(),
        "line 3 of `z` has a formula with no saved value",
    );
    assert_eq!(values(&read(&[&book], &["x"], |_| {}).unwrap(), "x"), "1 2");
}
