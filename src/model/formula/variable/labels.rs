//! The factors that functions make: `cut()`, `interaction()`, `relevel()`, and `factor()` with levels of its own.

use compact_str::{CompactString, format_compact};
use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;

use super::{
    call::{Call, Cut, Points, Rule},
    evaluate::{Scope, branch, unlearned},
    learned::Learned,
    shape,
};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
    table::{Column, Factor},
    util::parallel,
};

/// A level for each row of a table, unless it is missing.
pub struct Coded {
    pub levels: Vec<CompactString>,
    pub codes: Vec<Option<u32>>,
}

impl Coded {
    /// Gives each level another label, or none. The new levels are in the order of `all`.
    fn relabelled(self, all: IndexSet<CompactString>, label: impl Fn(&str) -> Option<CompactString>) -> Self {
        let places =
            Vec::from_iter(self.levels.iter().map(|level| Some(all.get_index_of(&label(level)?)? as u32)));
        let codes = parallel::map(&self.codes, |code| places[(*code)? as usize]);
        Self { levels: all.into_iter().collect(), codes }
    }
}

/// Whether a text in a formula means a level, as `1` does `1.0`.
pub fn means(typed: &str, level: &str) -> bool {
    typed.nfc().eq(level.nfc())
        || typed.parse::<f64>().is_ok_and(|number| !level.starts_with('0') && level.parse() == Ok(number))
        || ["TRUE", "FALSE"].contains(&level) && level.eq_ignore_ascii_case(typed)
}

impl Scope<'_, '_> {
    /// Whether an expression makes labels, or passes on those of a column.
    pub fn has_labels(self, expr: &Expr) -> bool {
        match Call::of(expr.without_brackets()) {
            _ if shape::makes_labels(expr) => true,
            Some(Call::IfElse([_, yes, no])) => self.has_labels(yes) || self.has_labels(no),
            _ => shape::name_of(expr).is_some_and(|name| {
                self.table.labels(name).is_ok() && self.table.column(name).is_ok_and(Column::lacks_numbers)
            }),
        }
    }

    /// Every rank must call it.
    pub fn coded(self, expr: &Expr) -> Result<Coded> {
        let expr = expr.without_brackets();
        if let Kind::Text(label) = &expr.kind {
            return Ok(Coded { levels: vec![label.into()], codes: vec![Some(0); self.table.rows()] });
        }
        match Call::of(expr) {
            Some(Call::Factor { of, levels: None, .. }) => self.coded(of),
            Some(Call::Factor { of, levels: Some(levels), labels, .. }) => {
                let labels = labels.as_ref().unwrap_or(&levels);
                let label = |level: &str| {
                    let exact = levels.iter().position(|typed| typed == level);
                    Some(
                        (&labels[exact.or_else(|| levels.iter().position(|typed| means(typed, level)))?])
                            .into(),
                    )
                };
                Ok(self.coded(of)?.relabelled(labels.iter().map(CompactString::from).collect(), label))
            }
            Some(Call::Relevel(of, first)) => {
                let coded = self.coded(of)?;
                let first = coded.levels.iter().find(|level| means(&first, level));
                let all = first.into_iter().chain(&coded.levels).cloned().collect();
                Ok(coded.relabelled(all, |level| Some(level.into())))
            }
            Some(Call::Interaction(parts, separator)) => {
                let cross = |left, right: &&Expr| self.crossed(expr, left, self.coded(right)?, &separator);
                parts[1..].iter().try_fold(self.coded(parts[0])?, cross)
            }
            Some(Call::Learned(of, Rule::Cut(cut))) => {
                match (&cut.breaks, self.learned.get(&expr.to_string())) {
                    (Points::Given(breaks), _) | (_, Some(Learned::Numbers(breaks))) => {
                        cut.apply(breaks, &self.numbers(of)?).ok_or_else(|| unlearned(expr))
                    }
                    _ => Err(unlearned(expr)),
                }
            }
            Some(Call::IfElse([test, yes, no])) if self.has_labels(expr) => {
                let (test, yes, no) = (self.numbers(test)?, self.coded(yes)?, self.coded(no)?);
                let mut all = IndexSet::from_iter(yes.levels.iter().chain(&no.levels).cloned());
                all.sort_unstable();
                let [yes, no] =
                    [yes, no].map(|coded| coded.relabelled(all.clone(), |level| Some(level.into())));
                let codes =
                    (0..test.len()).map(|row| branch(test[row], yes.codes[row], no.codes[row])?).collect();
                Ok(Coded { levels: yes.levels, codes })
            }
            _ => {
                let rows = parallel::positions(&self.present(expr)?, |&is_there| is_there);
                let Factor { levels, codes: found } = self.plain_factor(expr, &rows)?;
                let mut codes = vec![None; self.table.rows()];
                rows.into_iter().zip(found).for_each(|(row, code)| codes[row] = Some(code));
                Ok(Coded { levels, codes })
            }
        }
    }

    /// The combinations that occur, with the left one varying fastest.
    fn crossed(self, call: &Expr, left: Coded, right: Coded, separator: &str) -> Result<Coded> {
        let pair = |row: usize| Some((right.codes[row]?, left.codes[row]?));
        let distinct = |mut pairs: Vec<(u32, u32)>| {
            pairs.sort_unstable();
            pairs.dedup();
            pairs
        };
        let own = distinct((0..left.codes.len()).filter_map(pair).collect());
        let pairs = distinct(self.table.ranks().gather("the combinations", own)?.concat());
        let label = |&(second, first): &(u32, u32)| {
            format_compact!("{}{separator}{}", left.levels[first as usize], right.levels[second as usize])
        };
        let levels = IndexSet::<_>::from_iter(pairs.iter().map(label));
        if levels.len() < pairs.len() {
            return Err(Error::input(
                call.to_string(),
                "gives two combinations one label: pass another `sep`",
            ));
        }
        let codes =
            parallel::tabulate(left.codes.len(), |row| Some(pairs.binary_search(&pair(row)?).ok()? as u32));
        Ok(Coded { levels: levels.into_iter().collect(), codes })
    }
}

impl Cut<'_> {
    fn apply(&self, breaks: &[f64], values: &[f64]) -> Option<Coded> {
        let last = breaks.len().checked_sub(2)?;
        let code = |&x: &f64| match breaks
            .partition_point(|&end| if self.is_right { end < x } else { end <= x })
        {
            0 => (self.includes_end && x == breaks[0]).then_some(0),
            above if above > last + 1 => (self.includes_end && x == breaks[last + 1]).then_some(last as u32),
            above => Some(above as u32 - 1),
        };
        let written = |digits: usize| Vec::from_iter(breaks.iter().map(|&end| significant(end, digits)));
        let ends = (3..=17).map(written).find(|ends| ends.windows(2).all(|pair| pair[0] != pair[1]))?;
        let interval = |j: usize| {
            let open = if !self.is_right || self.includes_end && j == 0 { '[' } else { '(' };
            let close = if self.is_right || self.includes_end && j == last { ']' } else { ')' };
            format_compact!("{open}{},{}{close}", ends[j], ends[j + 1])
        };
        let coded = Coded { levels: (0..=last).map(interval).collect(), codes: parallel::map(values, code) };
        let Some(labels) = &self.labels else { return Some(coded) };
        let intervals = coded.levels.clone();
        let label = |level: &str| Some(labels.get(intervals.iter().position(|own| own == level)?)?.into());
        Some(coded.relabelled(labels.iter().map(CompactString::from).collect(), label))
    }
}

/// C's `%g`, which R labels intervals with.
fn significant(value: f64, digits: usize) -> String {
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{:.*e}", digits - 1, value + 0.0);
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        None => (if value < 0.0 { "-Inf" } else { " Inf" }).into(),
        Some((_, power)) if (-4..digits as i32).contains(&power) => {
            trimmed(&format!("{:.*}", (digits as i32 - 1 - power) as usize, value + 0.0))
        }
        Some((digits, power)) => format!("{}e{power:+03}", trimmed(digits)),
    }
}
