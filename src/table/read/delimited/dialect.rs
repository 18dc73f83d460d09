//! Learns from the first rows what a header does not say: who wrote the file, and with what conventions.

use std::{collections::HashSet, path::Path};

use super::{
    Delimited, Position,
    block::is_missing,
    numbers::could_be_thousands,
    records::{Records, line_ends, squeeze, trim},
};
use crate::table::{
    hints::is_number,
    read::levels::{NULLS, has_bare_exponent, is_exponent_id},
};

/// The most rows that are looked at, and the most fields in a wide file. All are in the first block.
const SAMPLE_ROWS: usize = 1000;
const SAMPLE_FIELDS: usize = 100_000;

/// The columns of PLINK's .fam file, which has no header.
const FAM: [&str; 6] = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"];

type Row = Vec<String>;

impl Delimited {
    /// Gives a .fam file, or an .eigenvec file of PLINK 1, the names that PLINK 2 would write above it.
    pub(super) fn of_plink(path: &Path, head: &[u8]) -> Option<Self> {
        let mut this = Self::new(Vec::new(), 1, b' ', Position { byte: 0, line: 1 });
        let first = this.sample(head).into_iter().next()?;
        if first[0].starts_with('#') || first.iter().take(2).any(|name| name.eq_ignore_ascii_case("IID")) {
            return None;
        }
        let is_numeric = |fields: &[String]| fields.iter().all(|field| is_number(field) || is_missing(field));
        let components = (1..first.len().saturating_sub(1)).map(|number| format!("PC{number}"));
        this.names = match path.extension()?.to_str()? {
            "fam" if first.len() == FAM.len() && is_numeric(&first[4..]) => FAM.map(String::from).into(),
            "eigenvec" if first.len() > 2 && is_numeric(&first[2..]) => {
                FAM[..2].iter().map(|&name| name.into()).chain(components).collect()
            }
            _ => return None,
        };
        Some(this)
    }

    pub(super) fn learn(&mut self, path: &Path, head: &[u8]) {
        let mut rows = self.sample(head);
        if self.delimiter == b'\t' {
            self.try_spaces(head, &mut rows);
        }
        if self.has_row_names(head, &rows) {
            self.names.insert(0, String::new());
            self.has_bare_row_names = !self.starts_with_quote(head);
        }
        self.labelled = vec![false; self.names.len()];
        if self.has_types_row(path, &rows) {
            self.labelled = rows.remove(0).iter().map(|kind| kind == "D").collect();
            let below = &head[self.body.byte..];
            let start = below.len() - below.trim_ascii_start().len();
            let length = below[start..].iter().take_while(|byte| !b"\r\n".contains(byte)).count();
            self.body.byte += start + length;
            self.body.line += line_ends(&below[..start]);
        }
        for position in 0..self.names.len() {
            let fields = rows.iter().filter_map(|row| row.get(position)).map(String::as_str);
            let fields = fields.filter(|field| !is_missing(field) && !NULLS.contains(field));
            self.labelled[position] |=
                fields.clone().all(has_bare_exponent) && fields.clone().any(is_exponent_id);
            self.thousands.push(thousands(fields.clone()));
            let has_decimal_comma = |field: &str| {
                field
                    .find(',')
                    .is_some_and(|at| !could_be_thousands(field, at) && is_number(&field.replace(',', ".")))
            };
            self.has_decimal_commas |= self.delimiter == b';' && fields.clone().any(has_decimal_comma);
        }
    }

    fn sample(&self, head: &[u8]) -> Vec<Row> {
        let text = squeeze(&head[self.body.byte..], self.delimiter);
        let mut records = Records::new(&text, self.delimiter);
        let mut rows = Vec::new();
        let wanted = (SAMPLE_FIELDS / self.names.len().max(1)).clamp(2, SAMPLE_ROWS);
        while rows.len() < wanted && records.advance().is_some_and(|span| !span.is_open) {
            let row = Row::from_iter(
                records.record.iter().map(|field| trim(&String::from_utf8_lossy(field)).into()),
            );
            rows.extend(Some(row).filter(|row| row.iter().any(|field| !field.is_empty())));
        }
        rows
    }

    /// A header that was typed with tabs may be above rows that a script wrote with spaces.
    fn try_spaces(&mut self, head: &[u8], rows: &mut Vec<Row>) {
        if rows.iter().all(|row| row.len() >= self.names.len()) {
            return;
        }
        let names =
            Vec::from_iter(self.names.iter().flat_map(|name| name.split_whitespace()).map(String::from));
        let mut spaced = Self::new(names, self.line, b' ', self.body);
        let mut split = spaced.sample(head);
        // A name with a space in it is one name, if the rows say so.
        if split.iter().all(|row| row.len() == self.names.len()) {
            spaced.names.clone_from(&self.names);
        }
        if split.iter().all(|row| row.len() == spaced.names.len()) {
            *self = spaced;
            std::mem::swap(rows, &mut split);
        }
    }

    /// R's write.table starts each row with its name, and gives that column no heading.
    ///
    /// A header that lacks its last name looks the same, so this asks for more than R's reader does.
    fn has_row_names(&self, head: &[u8], rows: &[Row]) -> bool {
        let width = self.names.len() + 1;
        if self.is_sheet
            || rows.iter().any(|row| row.len() != width || row[0].is_empty())
            || rows.iter().all(|row| row[width - 1].is_empty())
            || rows.iter().map(|row| &row[0]).collect::<HashSet<_>>().len() < rows.len()
        {
            return false;
        }
        let is_quoted = self.starts_with_quote(head);
        let are_numbered = rows.iter().all(|row| row[0].parse::<u64>().is_ok());
        let are_named = rows.iter().all(|row| !is_number(&row[0]));
        let heading = self.names[0].to_lowercase();
        let is_id_heading = ["id", "name", "sample", "subject"].iter().any(|word| heading.ends_with(word));
        // An ID's heading may be over the first field. It is not if the second is such a column too.
        let has_second_id = rows.iter().map(|row| &row[1]).collect::<HashSet<_>>().len() == rows.len()
            && rows.iter().all(|row| row[1].parse::<u64>().is_ok() || !is_number(&row[1]));
        // With commas, the extra field could as well come from a decimal comma.
        (is_quoted || are_named || (are_numbered && self.delimiter != b','))
            && (!is_id_heading || has_second_id)
    }

    fn starts_with_quote(&self, head: &[u8]) -> bool {
        head[self.body.byte..].trim_ascii_start().starts_with(b"\"")
    }

    /// Below its header, an Oxford .sample file has 0 for each ID, and then D for a discrete column, C and P for
    /// continuous ones, and B for a binary one.
    fn has_types_row(&self, path: &Path, rows: &[Row]) -> bool {
        let Some((types, below)) = rows.split_first() else { return false };
        let is_type = |field: &String| ["0", "D", "C", "P", "B"].contains(&field.as_str());
        if types.len() != self.names.len() || types[0] != "0" || !types.iter().all(is_type) {
            return false;
        }
        // A real row could be `0 C` too, but then there would be more letters below the C.
        let is_declared_number = |(position, kind): (usize, &String)| {
            let mut fields = below.iter().filter_map(|row| row.get(position));
            ["C", "P", "B"].contains(&kind.as_str())
                && fields.clone().any(|field| is_number(field))
                && fields.all(|field| is_number(field) || is_missing(field))
        };
        self.names[0].eq_ignore_ascii_case("ID_1")
            || types.iter().enumerate().any(is_declared_number)
            || (path.extension() == Some("sample".as_ref()) && types.iter().any(|kind| kind != "0"))
    }
}

/// A pair such as `918` and `1,250`, if a column's marks could all separate thousands. A program that writes a
/// decimal with a final 0 would not write the other with no decimals at all.
fn thousands<'a>(mut fields: impl Iterator<Item = &'a str> + Clone) -> Option<[String; 2]> {
    let mark = |field: &str| field.find([',', '.']);
    if !fields.clone().all(|field| mark(field).is_none_or(|at| could_be_thousands(field, at))) {
        return None;
    }
    let is_hundreds = |field: &&str| matches!(field.parse().map(i32::unsigned_abs), Ok(100..1000));
    let marked = fields.clone().find(|field| mark(field).is_some() && field.ends_with('0'))?;
    Some([fields.find(is_hundreds)?.into(), marked.into()])
}
