//! Finds the rows that hold the totals or the means of the others, by their arithmetic.
//!
//! The candidates are the last few rows, the first, and the one with the largest value. Each column multiplies a
//! candidate's `chance`, a rough bound on how often an ordinary row would agree as well with the sums or the means.
//! An ordinary file costs a pass over three columns. Only if a candidate survives are more of the file's columns read.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};

use super::{
    Options,
    file::{Contents, File, Request, Role},
};
use crate::{
    Concern, Error, Result, Warning,
    ranks::Ranks,
    table::{Column, Labels, hints::is_number},
    util::parallel,
};

/// How many of the last rows are candidates.
const LAST_ROWS: usize = 8;
/// The most columns that are examined, of those that are used and of the others.
const MAX_COLUMNS: usize = 24;

/// A chance that is worth reading more columns for, and one that decides.
const SUSPICIOUS: f64 = 0.05;
const DECISIVE: f64 = 2e-5;
/// What a column that is neither summed nor averaged multiplies the chance by.
const MISMATCH: f64 = 100.0;
/// The least that a column's mean multiplies the chance by, since a real row can hold an imputed mean.
const MIN_FOR_MEAN: f64 = 0.003;

#[derive(Clone)]
struct Candidate {
    row: usize,
    /// The table that it would sum up has the rows before this one, other than itself.
    end: usize,
    chance: f64,
    /// Its chance had it matched in no column, which allows for the number of candidates of its kind.
    prior: f64,
    has_total: bool,
    /// Whether it is half of a column's sum, as a grand total is below subtotals.
    has_subtotals: bool,
    mismatches: usize,
}

/// A summary of the values that are not missing.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
    min: f64,
    max: f64,
}

/// One rank's part of a numeric column.
struct Values<'a> {
    local: &'a [f64],
    first: usize,
    ranks: &'a Ranks,
}

/// Makes rows of totals or means missing, so that the others keep their numbers. Returns whether there were any.
pub(super) fn leave_out(
    file: &File,
    requests: &[Request],
    contents: &mut Contents,
    options: &Options,
) -> Result<bool> {
    let ranks = &options.ranks;
    let total = contents.total;
    let used = numeric(requests, contents, ranks);
    let Some(leading) = used.first() else { return Ok(false) };
    let mut candidates = candidates(total, leading.largest()?);
    for values in &used {
        values.examine(&mut candidates)?;
        candidates.retain(|candidate| candidate.has_total || candidate.mismatches < 3);
    }
    // A real row can be near the means, so it must be at them in every column that is used.
    candidates.retain(|candidate| {
        candidate.chance < candidate.prior && (candidate.has_total || candidate.mismatches == 0)
    });
    let matching = candidates.clone();
    candidates.retain(|candidate| candidate.chance < SUSPICIOUS);
    if candidates.is_empty() {
        return Ok(false);
    }
    examine_unused(file, requests, options, &mut candidates)?;
    candidates.retain(|candidate| candidate.chance < DECISIVE);
    if let Some(grand) = candidates.iter().find(|candidate| candidate.has_subtotals) {
        let place = contents.lines.place(grand.row);
        return Err(
            file.refuse(format!("{place} is a grand total, with subtotals among the rows: remove them all"))
        );
    }

    let mut rows = BTreeSet::from_iter(candidates.iter().map(|candidate| candidate.row));
    let longest_table = |&row: &usize| {
        candidates.iter().filter(|candidate| candidate.row == row).map(|candidate| candidate.end).max()
    };
    let end = rows.iter().filter_map(longest_table).min().unwrap_or(total);
    // Once the table is known to end, any agreement with it is enough.
    let agreeing = matching.iter().filter(|candidate| candidate.end == end && end < total);
    rows.extend(agreeing.map(|candidate| candidate.row));
    let others = Vec::from_iter((end..total).filter(|row| !rows.contains(row)));
    let has_value = |row: &usize| used.iter().any(|values| values.get(*row).is_some());
    if let Some(other) = ranks.first("a row below the totals", others.into_iter().find(has_value))? {
        let [summary, other] =
            [rows.range(end..).next().copied().unwrap_or(end), other].map(|row| contents.lines.place(row));
        return Err(file.refuse(format!(
            "{summary} holds the totals or the means of the rows above it, and {other} may be another summary: \
             remove the rows that are not data"
        )));
    }
    for &row in &rows {
        let place = contents.lines.place(row);
        let text = format!("{place} holds the totals or the means of the other rows, and is left out");
        contents.warnings.push(Warning::general(Concern::TotalsRow, text));
    }
    if !rows.is_empty() {
        let local = Vec::from_iter(rows.range(contents.rows.clone()).map(|row| row - contents.rows.start));
        for (request, column) in requests.iter().zip(&mut contents.columns) {
            // Each rank has its own levels of an ID.
            column.blank(&local, &if request.role == Role::Id { Ranks::default() } else { ranks.clone() })?;
        }
    }
    Ok(!rows.is_empty())
}

fn numeric<'a>(requests: &[Request], contents: &'a Contents, ranks: &'a Ranks) -> Vec<Values<'a>> {
    let values = requests.iter().zip(&contents.columns).filter_map(|(request, column)| match column {
        Column::Numbers(local) if request.role == Role::Any => {
            Some(Values { local, first: contents.rows.start, ranks })
        }
        _ => None,
    });
    values.take(MAX_COLUMNS).collect()
}

fn candidates(total: usize, largest: Option<usize>) -> Vec<Candidate> {
    let new = |row, end, prior| Candidate {
        row,
        end,
        chance: prior,
        prior,
        has_total: false,
        has_subtotals: false,
        mismatches: 0,
    };
    let tail = total.saturating_sub(LAST_ROWS).max(1);
    let mut candidates = vec![new(0, total, 10.0)];
    for row in tail..total {
        candidates.push(new(row, row, if row + 1 == total { 1.0 } else { 10.0 }));
        candidates.extend((tail..row).map(|end| new(row, end, 100.0)));
    }
    // Sorting can put a total anywhere. This row is chosen for being an outlier, so that is no evidence.
    candidates.extend(largest.filter(|row| (1..tail).contains(row)).map(|row| new(row, total, total as f64)));
    candidates
}

/// Updates the chances from the first column, where a summary has its heading, and from some unused ones.
fn examine_unused(
    file: &File,
    used: &[Request],
    options: &Options,
    candidates: &mut [Candidate],
) -> Result<()> {
    let names = file.names();
    // A fault in a column that is not used is no reason to refuse the file.
    let read = |requests: &[Request]| match file.contents(requests, options) {
        Err(Error::File { .. }) => Ok(None),
        other => other.map(Some),
    };
    if let Some(contents) = read(&[Request::new(&names[0], 0, Role::Text)])?
        && let Column::Labels(labels) = &contents.columns[0]
    {
        for candidate in candidates.iter_mut() {
            candidate.chance *= chance_of_heading(labels, candidate, contents.rows.start, &options.ranks)?;
        }
    }
    let unused = (1..names.len()).filter(|&position| used.iter().all(|request| request.position != position));
    let requests = Vec::from_iter(unused.take(MAX_COLUMNS).map(|i| Request::new(&names[i], i, Role::Any)));
    if !requests.is_empty()
        && let Some(contents) = read(&requests)?
    {
        let columns = numeric(&requests, &contents, &options.ranks);
        columns.iter().try_for_each(|values| values.examine(candidates))?;
    }
    Ok(())
}

/// How often an ordinary row's first cell is as unlike the others: the only blank, a word among numbers, or the
/// only one of its kind among labels that recur. What the word is does not matter.
fn chance_of_heading(labels: &Labels, candidate: &Candidate, first: usize, ranks: &Ranks) -> Result<f64> {
    let local_code = candidate.row.checked_sub(first).and_then(|row| labels.codes.get(row).copied());
    let code = ranks.first("a row's first cell", local_code)?.flatten();
    let above = labels.codes.iter().take(candidate.end.saturating_sub(first));
    let alike = (first..).zip(above).filter(|&(row, cell)| *cell == code && row != candidate.row).count();
    let alike = ranks.sum("the cells like it", alike)?;
    let numbers = labels.levels.iter().filter(|label| is_number(&label.replace(',', "."))).count();
    let words = labels.levels.len() - numbers;
    Ok(match code.map(|code| &labels.levels[code as usize]) {
        _ if alike > 0 => 1.0,
        None => 0.005,
        Some(label) if is_number(&label.replace(',', ".")) => 1.0,
        Some(_) if words <= LAST_ROWS && numbers > words => 0.001,
        Some(_) if labels.levels.len() < candidate.end / 2 => 0.005,
        Some(_) => 1.0,
    })
}

impl Values<'_> {
    /// None if the row's value is missing, or another rank's.
    fn get(&self, row: usize) -> Option<f64> {
        self.local.get(row.checked_sub(self.first)?).copied().filter(|value| !value.is_nan())
    }

    /// The first row with the largest magnitude.
    fn largest(&self) -> Result<Option<usize>> {
        let larger = |best: (f64, usize), next: (f64, usize)| if next.0 > best.0 { next } else { best };
        let of_rows = |rows: Range<usize>| {
            self.local[rows.clone()]
                .iter()
                .map(|value| value.abs())
                .zip(self.first + rows.start..)
                .fold((0.0, 0), larger)
        };
        let local = parallel::reduce(0..self.local.len(), parallel::GRAIN, &of_rows, &larger);
        let (size, row) = self.ranks.reduce("the largest value", local, larger)?;
        Ok((size > 0.0).then_some(row))
    }

    fn examine(&self, candidates: &mut [Candidate]) -> Result<()> {
        if candidates.is_empty() {
            return Ok(());
        }
        // These are in some candidates' tables and not in others'. All the rest are in every one.
        let end = candidates.iter().map(|candidate| candidate.end).min().unwrap_or(0);
        let last = candidates.iter().map(|candidate| candidate.end).max().unwrap_or(0);
        let probes = BTreeSet::from_iter(candidates.iter().map(|candidate| candidate.row).chain(end..last));
        let local = |row: usize| row.saturating_sub(self.first).min(self.local.len());
        let of_rows =
            |rows: Range<usize>| self.local[rows].iter().copied().fold(Moments::NONE, Moments::with);
        let mut shared = Moments::NONE;
        let mut start = 0;
        for &stop in probes.range(..end).chain([&end]) {
            shared = shared.merged(parallel::reduce(
                local(start)..local(stop),
                parallel::GRAIN,
                &of_rows,
                &Moments::merged,
            ));
            start = stop + 1;
        }
        let local = (shared, Vec::from_iter(probes.iter().map(|&row| self.get(row))));
        let (shared, values) =
            self.ranks.reduce("a column's sums", local, |(moments, values), (more, others)| {
                let values = values.into_iter().zip(others).map(|(one, other)| one.or(other));
                (moments.merged(more), values.collect())
            })?;
        let probed =
            Vec::from_iter(probes.iter().zip(values).filter_map(|(&row, value)| Some((row, value?))));
        for candidate in candidates {
            let Some(&(_, value)) = probed.iter().find(|(row, _)| *row == candidate.row) else { continue };
            let in_table = probed.iter().filter(|(row, _)| *row < candidate.end && *row != candidate.row);
            let table = in_table.fold(shared, |moments, &(_, value)| moments.with(value));
            if table.count >= 3.0 {
                self.compare(value, table, candidate)?;
            }
        }
        Ok(())
    }

    fn compare(&self, value: f64, table: Moments, candidate: &mut Candidate) -> Result<()> {
        // It may have been rounded to its last digit, or summed in single precision.
        let rounding = (last_digit(value) / 2.0).max(1e-6 * value.abs());
        let largest = table.max.abs().max(table.min.abs());
        let mean = table.sum / table.count;
        let sd = (table.squares / table.count - mean * mean).max(0.0).sqrt();
        let chance_of_outlier = |error: f64| error.max(rounding) / value.abs() / (table.count + 1.0);
        // A spreadsheet sums the values that it holds, but saves those that it shows.
        let slack = (rounding * 2.0 * table.count.sqrt()).min(0.01 * value.abs());
        let [from_sum, from_half, from_mean] =
            [table.sum, table.sum / 2.0, mean].map(|target| (value - target).abs());
        // In a series that doubles, each value is about the sum of those before it.
        if value.abs() > 2.5 * largest && from_sum <= slack {
            candidate.chance *= chance_of_outlier(from_sum);
            candidate.has_total = true;
        } else if value.abs() > 1.2 * largest && from_half <= rounding.min(slack) && table.count >= 6.0 {
            candidate.chance *= chance_of_outlier(from_half);
            (candidate.has_total, candidate.has_subtotals) = (true, true);
        } else if from_sum.min(from_mean) <= rounding.min(sd / 10.0).max(1e-12 * value.abs()) {
            let ties = self.local.iter().filter(|&&cell| cell == value).count();
            let ties = self.ranks.sum("the values like it", ties)? as f64 - 1.0;
            // The centre point of a designed experiment is at the mean of every factor.
            let is_centre = (2.0 * value - table.min - table.max).abs() <= 1e-9 * largest;
            let chance = (rounding / sd).max(ties / table.count).clamp(MIN_FOR_MEAN, 1.0);
            candidate.chance *= if is_centre { 1.0 } else { chance };
        } else {
            candidate.chance *= MISMATCH;
            candidate.mismatches += 1;
        }
        Ok(())
    }
}

/// The place value of the last digit that it takes to write a number, which is at most 1.
fn last_digit(value: f64) -> f64 {
    value.to_string().split_once('.').map_or(1.0, |(_, digits)| 10f64.powi(-(digits.len() as i32)))
}

impl Moments {
    const NONE: Self =
        Self { count: 0.0, sum: 0.0, squares: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    #[inline]
    fn with(self, value: f64) -> Self {
        let one = Self { count: 1.0, sum: value, squares: value * value, min: value, max: value };
        if value.is_nan() { self } else { self.merged(one) }
    }

    #[inline]
    fn merged(self, more: Self) -> Self {
        Self {
            count: self.count + more.count,
            sum: self.sum + more.sum,
            squares: self.squares + more.squares,
            min: if more.min < self.min { more.min } else { self.min },
            max: if more.max > self.max { more.max } else { self.max },
        }
    }
}
