//! Takes the values of single rows out of what a variable has learned, for a model that is to be shared.

use std::sync::Arc;

use super::{
    Variable,
    call::{Call, Points, Rule},
    evaluate::unlearned,
    learned::Learned,
    ranks::Polyline,
    shape,
};
use crate::{Error, Result, util::rounding};

/// A spline's column, which is of the order of 1, is followed to within this.
const TOLERANCE: f64 = 2e-5;
const MAX_HALVINGS: u32 = 16;

/// Normal scores are kept at steps of `STEP` up to `TAIL`. One row in 160 lies beyond that, on each side.
const STEP: f64 = 0.1;
const TAIL: f64 = 2.5;

impl Variable {
    /// Puts curves through round values in the place of knots and ranks. A lone quantile has no such stand-in.
    pub(crate) fn round(&mut self) -> Result<()> {
        for expr in shape::walk(&self.expr, shape::operands) {
            let Some(Call::Learned(_, rule)) = Call::of(expr) else { continue };
            let call = expr.to_string();
            let Some(learned) = self.learned.get(&call) else { continue };
            let curve = match (&rule, learned) {
                (Rule::RankNormal, Learned::Curve(scores))
                    if scores.is_sound() && scores.values.len() > 1 =>
                {
                    coarse(scores)
                }
                (Rule::Spline(_), Learned::Numbers(knots)) => {
                    let function =
                        rule.function(learned, self.part.filter(|_| rule.width() > 1).unwrap_or(0));
                    let function = function.ok_or_else(|| unlearned(expr))?;
                    traced(&function, rounding::outwards([knots[0], knots[knots.len() - 1]]))
                }
                (Rule::Cut(cut), _) if matches!(cut.breaks, Points::Given(_)) => continue,
                (Rule::Quantile(_) | Rule::Cut(_), _) => {
                    let problem =
                        "holds the values of single rows: write round numbers in its place, and fit again";
                    return Err(Error::input(call, problem));
                }
                _ => continue,
            };
            Arc::make_mut(&mut self.learned).insert(call, Learned::Curve(curve));
        }
        Ok(())
    }
}

/// A function at points that halve a range and as much again on each side, and far beyond those.
fn traced(function: &dyn Fn(f64) -> f64, [low, high]: [f64; 2]) -> Polyline {
    let width = high - low;
    let mut values = vec![low - 100.0 * width];
    let mut left = vec![(high, high + width, 0), (low, high, 0), (low - width, low, 0)];
    while let Some((from, to, depth)) = left.pop() {
        let middle = from.midpoint(to);
        let error = function(middle) - function(from).midpoint(function(to));
        if depth < 5 || depth < MAX_HALVINGS && error.abs() > TOLERANCE * function(middle).abs().max(1.0) {
            left.extend([(middle, to, depth + 1), (from, middle, depth + 1)]);
        } else {
            values.push(from);
        }
    }
    values.extend([1.0, 100.0].map(|times| high + times * width));
    Polyline { scores: values.iter().map(|&value| function(value)).collect(), values }
}

fn coarse(fine: &Polyline) -> Polyline {
    let inverse = Polyline { values: fine.scores.clone(), scores: fine.values.clone() };
    let [low, high] = rounding::outwards([fine.values[0], fine.values[fine.values.len() - 1]]);
    let steps = (0..=(2.0 * TAIL / STEP).round() as u32).map(|i| f64::from(i) * STEP - TAIL);
    let inner = steps.filter_map(|score| {
        let gap = inverse.at(score + STEP) - inverse.at(score);
        (gap > 0.0).then(|| rounding::to_unit(inverse.at(score), gap))
    });
    let mut values = Vec::from_iter(inner.chain([low, high]));
    values.sort_by(f64::total_cmp);
    values.dedup();
    Polyline { scores: values.iter().map(|&value| fine.at(value)).collect(), values }
}
