//! Finds negative codes, such as UK Biobank's -1 and -3, in a column whose real values are not negative.
//!
//! Honest negative values either are many and varied, or carry on the steps of the values above them, as in
//! -1, 0, 1. Codes are a few whole numbers, with a gap above them that chance would not leave.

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
    let above = negatives.iter().skip(1).chain(&lowest);
    for (&code, &above) in negatives.iter().zip(above).filter(|(code, _)| !kept.contains(&code.0)) {
        if stands_apart(code, above, &lowest, values, ranks)? {
            let count = codes.iter().map(|own| own.1).sum();
            return Ok(Negatives::Codes(codes.iter().map(|own| own.0).collect(), count));
        }
    }
    Ok(Negatives::Values)
}

/// `above` is the next value up, with its count.
fn stands_apart(
    (code, count): (f64, usize),
    (above, count_above): (f64, usize),
    lowest: &[(f64, usize)],
    values: &[f64],
    ranks: &Ranks,
) -> Result<bool> {
    let steps = Vec::from_iter(lowest.windows(2).take(4).map(|pair| pair[1].0 - pair[0].0));
    let widest = steps.iter().copied().reduce(f64::max).unwrap_or(1.0);
    let narrowest = steps.iter().copied().reduce(f64::min).unwrap_or(1.0);
    let gap = above - code;
    // As -1 is below 0, 5, 10, 15 and so on, or where it is far commoner than 0.
    let is_off_scale = lowest.len() == LOWEST
        && (gap < narrowest / 2.0 || (code == -1.0 && above == 0.0 && count > 3 * count_above + 10));
    if (count >= 5 && (gap > 1.5 * widest || is_off_scale)) || (count >= 3 && gap > 3.0 * widest) {
        return Ok(true);
    }
    // One or two rows could be the end of a tail, but a tail is thin on the other side of the gap too.
    let is_usual =
        code >= -10.0 || ["99", "88", "77"].iter().any(|digits| code.to_string()[1..].starts_with(digits));
    let within = |range: std::ops::Range<f64>| values.iter().filter(|value| range.contains(value)).count();
    let own = vec![within(above..above + gap), within(0.0..f64::INFINITY)];
    let counts = ranks.sums("the values beside a gap", own)?;
    let (beside, all) = (counts[0], counts[1]);
    let is_cliff = (beside >= 20 && 4 * beside >= all) || (beside >= all && code <= -9.0);
    Ok(is_usual && gap >= 3.0 * widest.min(1.0) && is_cliff)
}
