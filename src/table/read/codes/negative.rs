//! Finds negative codes, such as UK Biobank's -1 and -3, in a column whose real values are not negative.
//!
//! Honest negative values either are many and varied, or carry on the steps of the values above them, as in
//! -1, 0, 1. Codes are a few whole numbers, with a gap above them that chance would not leave.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Result, ranks::Ranks, util::parallel};

/// The most codes that a column is taken to have.
const MAX_CODES: usize = 8;
/// How many of the least values that are not negative show the column's steps.
const LOWEST: usize = 8;

pub(super) enum Negatives {
    None,
    Values,
    /// The codes from the greatest down, and the number of rows that have one.
    Codes(Vec<f64>, usize),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    value: f64,
    count: usize,
}

/// Distinct values in increasing order.
#[derive(Default, Serialize, Deserialize)]
struct Tally(Vec<Entry>);

impl Tally {
    /// Keeps only the least `capacity` values.
    fn add(&mut self, value: f64, count: usize, capacity: usize) {
        if self.0.len() == capacity && value > self.0[capacity - 1].value {
            return;
        }
        let place = self.0.partition_point(|entry| entry.value < value);
        match self.0.get_mut(place) {
            Some(entry) if entry.value == value => entry.count += count,
            _ => self.0.insert(place, Entry { value, count }),
        }
        self.0.truncate(capacity);
    }

    fn merged(mut self, more: Self, capacity: usize) -> Self {
        more.0.into_iter().for_each(|Entry { value, count }| self.add(value, count, capacity));
        self
    }
}

/// The `kept` values are never codes.
pub(super) fn find(values: &[f64], kept: &[f64], ranks: &Ranks) -> Result<Negatives> {
    let mut local = Tally::default();
    let first = parallel::position(values, |&value| value < 0.0).unwrap_or(values.len());
    for &value in values[first..].iter().filter(|&&value| value < 0.0) {
        local.add(value, 1, MAX_CODES + 1);
        if value.fract() != 0.0 || local.0.len() > MAX_CODES {
            break;
        }
    }
    let Tally(negatives) =
        ranks.reduce("the negative values", local, |total, more| total.merged(more, MAX_CODES + 1))?;
    let codes = Vec::from_iter(negatives.iter().rev().filter(|entry| !kept.contains(&entry.value)));
    if negatives.is_empty() {
        return Ok(Negatives::None);
    } else if codes.is_empty()
        || negatives.len() > MAX_CODES
        || negatives.iter().any(|entry| entry.value.fract() != 0.0)
    {
        return Ok(Negatives::Values);
    }
    let mut local = Tally::default();
    values.iter().filter(|&&value| value >= 0.0).for_each(|&value| local.add(value, 1, LOWEST));
    let Tally(lowest) = ranks.reduce("the least values", local, |total, more| total.merged(more, LOWEST))?;
    // A scale such as -3, -1, 1, 3 is symmetric.
    let positives = lowest.iter().map(|entry| -entry.value).filter(|&value| value != 0.0);
    if lowest.is_empty() || positives.eq(negatives.iter().rev().map(|entry| entry.value)) {
        return Ok(Negatives::Values);
    }
    let scale = Scale { negatives: &negatives, lowest: &lowest, values, ranks };
    let mut is_coded = scale.has_shelf() && !kept.contains(&-1.0);
    let above = negatives.iter().skip(1).chain(&lowest);
    for (&code, &above) in negatives.iter().zip(above).filter(|(code, _)| !kept.contains(&code.value)) {
        is_coded = is_coded || scale.is_heap_apart(code, above.value) || scale.is_stray(code, above)?;
    }
    let count = codes.iter().map(|entry| entry.count).sum();
    Ok(if is_coded {
        Negatives::Codes(codes.iter().map(|entry| entry.value).collect(), count)
    } else {
        Negatives::Values
    })
}

/// The low end of a column.
struct Scale<'a> {
    negatives: &'a [Entry],
    lowest: &'a [Entry],
    values: &'a [f64],
    ranks: &'a Ranks,
}

impl Scale<'_> {
    /// The widest step between the first few values that are not negative.
    fn step(&self) -> f64 {
        let steps = self.lowest.windows(2).map(|pair| pair[1].value - pair[0].value);
        steps.take(4).reduce(f64::max).unwrap_or(1.0)
    }

    /// Whether a value recurs below a gap, or off the steps of the others, as -1 is off 0, 5, 10.
    fn is_heap_apart(&self, Entry { value: code, count }: Entry, above: f64) -> bool {
        let gap = (above - code) / self.step();
        let is_off_steps =
            |step: f64| code % step != 0.0 && self.lowest.iter().all(|entry| entry.value % step == 0.0);
        let is_off_scale =
            is_usual(code) && self.lowest.len() >= 3 && [5.0, 7.0].into_iter().any(is_off_steps);
        count >= 3 && (is_off_scale || gap > if count >= 5 || is_usual(code) { 1.5 } else { 3.0 })
    }

    /// Whether a usual code in a row or two is no end of a tail, which would be thin on both sides of the gap.
    fn is_stray(&self, Entry { value: code, count }: Entry, above: Entry) -> Result<bool> {
        if count >= 5 || !is_usual(code) {
            return Ok(false);
        }
        let gap = above.value - code;
        let least = self.lowest[0];
        let last = self.lowest[self.lowest.len() - 1];
        let negatives: usize = self.negatives.iter().map(|entry| entry.count).sum();
        let is_below_cliff = (count > 1 || above.value >= 0.0)
            && gap > 1.5 * self.step()
            && least.count >= (4 * negatives).max(12);
        let is_far = self.lowest.len() == LOWEST && gap > (2.0 * (last.value - least.value)).max(8.0);
        if is_below_cliff || is_far || gap < 3.0 * self.step().min(1.0) {
            return Ok(is_below_cliff || is_far);
        }
        let within = |range: Range<f64>| self.values.iter().filter(|value| range.contains(value)).count();
        let local = vec![within(above.value..above.value + gap), within(0.0..f64::INFINITY)];
        let counts = self.ranks.sums("the values beside a gap", local)?;
        let beside = counts[0];
        let total = counts[1];
        let is_unlike =
            code <= -9.0 || above.count >= 5 || self.lowest.iter().any(|entry| entry.value.fract() != 0.0);
        Ok((is_unlike && beside >= 20 && 4 * beside >= total) || (beside >= total && code <= -9.0))
    }

    /// Whether the values that run on from 0 to -1 and below do not thin out as a tail does. Either -1 is far
    /// commoner than 0, or there is a sheer drop to it and then none.
    fn has_shelf(&self) -> bool {
        let ([.., minus_one], [zero, next, _, _, _, ..]) = (self.negatives, self.lowest) else {
            return false;
        };
        let count = minus_one.count;
        match self.negatives {
            _ if minus_one.value != -1.0 || zero.value != 0.0 => false,
            [_] => count > 3 * zero.count + 10,
            several => 3 * count < zero.count.min(next.count) && several[0].count >= (count / 2).max(5),
        }
    }
}

/// -1, -3 and -9, and the likes of -99, -888 and -997.
fn is_usual(code: f64) -> bool {
    [-1.0, -3.0, -9.0].contains(&code)
        || ["-99", "-88", "-77"].iter().any(|start| code.to_string().starts_with(start))
}
