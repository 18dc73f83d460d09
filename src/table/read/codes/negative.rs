//! Finds negative codes, such as UK Biobank's -1 and -3, in a column whose real values are not negative.
//!
//! Honest negative values either are many and varied, or carry on the steps of the values above them, as in
//! -1, 0, 1. Codes are a few whole numbers, with a gap above them that chance would not leave.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Result, ranks::Ranks};

/// The most codes that a column is taken to have.
const MAX_CODES: usize = 8;
/// How many of the least values that are not negative show the column's steps.
const LOWEST: usize = 8;

pub(super) enum Negatives {
    None,
    Values,
    /// From the greatest down, and the rows that have any.
    Codes(Vec<f64>, usize),
}

/// Distinct values in increasing order, each with its count.
#[derive(Default, Serialize, Deserialize)]
struct Tally(Vec<(f64, usize)>);

impl Tally {
    /// Keeps only the least `room` values.
    fn add(&mut self, value: f64, count: usize, room: usize) {
        if self.0.len() == room && value > self.0[room - 1].0 {
            return;
        }
        let place = self.0.partition_point(|own| own.0 < value);
        match self.0.get_mut(place) {
            Some(own) if own.0 == value => own.1 += count,
            _ => self.0.insert(place, (value, count)),
        }
        self.0.truncate(room);
    }

    fn merged(mut self, more: Self, room: usize) -> Self {
        more.0.into_iter().for_each(|(value, count)| self.add(value, count, room));
        self
    }
}

/// The `kept` values are never codes.
pub(super) fn find(values: &[f64], kept: &[f64], ranks: &Ranks) -> Result<Negatives> {
    let mut own = Tally::default();
    for &value in values.iter().filter(|&&value| value < 0.0) {
        own.add(value, 1, MAX_CODES + 1);
        if value.fract() != 0.0 || own.0.len() > MAX_CODES {
            break;
        }
    }
    let Tally(negatives) =
        ranks.reduce("the negative values", own, |all, more| all.merged(more, MAX_CODES + 1))?;
    let codes = Vec::from_iter(negatives.iter().rev().filter(|own| !kept.contains(&own.0)));
    if negatives.is_empty() {
        return Ok(Negatives::None);
    } else if codes.is_empty()
        || negatives.len() > MAX_CODES
        || negatives.iter().any(|own| own.0.fract() != 0.0)
    {
        return Ok(Negatives::Values);
    }
    let mut own = Tally::default();
    values.iter().filter(|&&value| value >= 0.0).for_each(|&value| own.add(value, 1, LOWEST));
    let Tally(lowest) = ranks.reduce("the least values", own, |all, more| all.merged(more, LOWEST))?;
    // A scale such as -3, -1, 1, 3 is symmetric.
    let positives = lowest.iter().map(|own| -own.0).filter(|&value| value != 0.0);
    if lowest.is_empty() || positives.eq(negatives.iter().rev().map(|own| own.0)) {
        return Ok(Negatives::Values);
    }
    let scale = Scale { negatives: &negatives, lowest: &lowest, values, ranks };
    let mut is_coded = scale.has_shelf() && !kept.contains(&-1.0);
    let above = negatives.iter().skip(1).chain(&lowest);
    for (&code, &above) in negatives.iter().zip(above).filter(|(code, _)| !kept.contains(&code.0)) {
        is_coded = is_coded || scale.is_heap_apart(code, above.0) || scale.is_stray(code, above)?;
    }
    let count = codes.iter().map(|own| own.1).sum();
    Ok(if is_coded {
        Negatives::Codes(codes.iter().map(|own| own.0).collect(), count)
    } else {
        Negatives::Values
    })
}

/// The low end of a column. Each value comes with its count.
struct Scale<'a> {
    negatives: &'a [(f64, usize)],
    lowest: &'a [(f64, usize)],
    values: &'a [f64],
    ranks: &'a Ranks,
}

impl Scale<'_> {
    /// The widest step between the first few values that are not negative.
    fn step(&self) -> f64 {
        self.lowest.windows(2).take(4).map(|pair| pair[1].0 - pair[0].0).reduce(f64::max).unwrap_or(1.0)
    }

    /// Whether a value recurs below a gap, or off the steps of the others, as -1 is off 0, 5, 10.
    fn is_heap_apart(&self, (code, count): (f64, usize), above: f64) -> bool {
        let gap = (above - code) / self.step();
        let is_off_steps =
            |step: f64| code % step != 0.0 && self.lowest.iter().all(|own| own.0 % step == 0.0);
        let is_off_scale =
            is_usual(code) && self.lowest.len() >= 3 && [5.0, 7.0].into_iter().any(is_off_steps);
        count >= 3 && (is_off_scale || gap > if count >= 5 || is_usual(code) { 1.5 } else { 3.0 })
    }

    /// Whether a usual code in a row or two is no end of a tail, which would be thin on both sides of the gap.
    fn is_stray(&self, (code, count): (f64, usize), (above, count_above): (f64, usize)) -> Result<bool> {
        if count >= 5 || !is_usual(code) {
            return Ok(false);
        }
        let gap = above - code;
        let least = self.lowest[0];
        let last = self.lowest[self.lowest.len() - 1];
        let negatives: usize = self.negatives.iter().map(|own| own.1).sum();
        let is_below_cliff =
            (count > 1 || above >= 0.0) && gap > 1.5 * self.step() && least.1 >= (4 * negatives).max(12);
        let is_far = self.lowest.len() == LOWEST && gap > (2.0 * (last.0 - least.0)).max(8.0);
        if is_below_cliff || is_far || gap < 3.0 * self.step().min(1.0) {
            return Ok(is_below_cliff || is_far);
        }
        let within = |range: Range<f64>| self.values.iter().filter(|value| range.contains(value)).count();
        let own = vec![within(above..above + gap), within(0.0..f64::INFINITY)];
        let counts = self.ranks.sums("the values beside a gap", own)?;
        let beside = counts[0];
        let all = counts[1];
        let is_unlike =
            code <= -9.0 || count_above >= 5 || self.lowest.iter().any(|own| own.0.fract() != 0.0);
        Ok((is_unlike && beside >= 20 && 4 * beside >= all) || (beside >= all && code <= -9.0))
    }

    /// Whether the values that run on from 0 to -1 and below do not thin out as a tail does. Either -1 is far
    /// commoner than 0, or there is a sheer drop to it and then none.
    fn has_shelf(&self) -> bool {
        let ([.., (-1.0, first)], [(0.0, zeros), (_, ones), _, _, _, ..]) = (self.negatives, self.lowest)
        else {
            return false;
        };
        match self.negatives {
            [_] => *first > 3 * zeros + 10,
            all => 3 * first < *zeros.min(ones) && all[0].1 >= (first / 2).max(5),
        }
    }
}

/// -1, -3 and -9, and the likes of -99, -888 and -997.
fn is_usual(code: f64) -> bool {
    [-1.0, -3.0, -9.0].contains(&code)
        || ["-99", "-88", "-77"].iter().any(|start| code.to_string().starts_with(start))
}
