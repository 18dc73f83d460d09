//! Tests whether the unpenalised coefficients separate the response.
//!
//! A row at the edge of its family's range, such as a control or a count of 0, fits ever better as its η goes to
//! infinity. The response is separated if some direction takes such rows that way, and moves no other row. No finite
//! estimate then exists. A fit starts so far along that direction that those rows no longer matter, and finds the
//! other estimates as if they were not there.
//!
//! A direction that separates all the rows separates any sample of them, so a few hundred rows usually show that there
//! is none. Any that the sample allows is tried on more rows, and those that contradict it join the sample.

use faer::{Col, Mat};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Family, Result, Setting,
    likelihood::Support,
    linalg::cone::{self, Cone, ZERO},
    message::message,
    model::{Model, Outcome, WorkingBasis},
    util::parallel,
};

/// The rows of each kind in the first sample, for each coefficient.
const SAMPLED: usize = 6;

/// A direction is tried on every so many rows, and then on more.
const STRIDES: [usize; 3] = [64, 8, 1];

/// Each sample rules out the last one's direction, and a few are usual.
const MAX_SAMPLES: usize = 100;

/// The logarithm of the odds, or of the weight, that a separated row starts beyond. It is far past the least weight
/// that a pass gives a row, so log|H| no longer depends on where it is.
const DEPTH: f64 = 50.0;

pub struct Separation {
    /// What to add to the working coefficients to put every separated row at its limit.
    pub shift: Vec<f64>,
    /// The least that the shift moves a separated row's η.
    pub depth: f64,
    /// The model's coefficients that have no finite estimate.
    pub coefficients: Vec<usize>,
    /// Whether any separated row is a case, and whether every row is separated.
    pub has_cases: bool,
    pub is_complete: bool,
}

/// The way that a row's η can go without limit.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Side {
    Down,
    Neither,
    Up,
}

/// A row of the unpenalised columns.
type Row = (Side, Vec<f64>);

/// A fit's rows in its unpenalised columns, each scaled to the same length.
struct Rows<'a> {
    outcome: &'a Outcome,
    /// From the unpenalised columns to the design's, with a column for each of the design's.
    map: Mat<f64>,
}

/// What some rows make of a cone.
#[derive(Default, Serialize, Deserialize)]
struct Scan {
    /// The rows that the direction does not take far enough, with how far it does.
    violators: Vec<(f64, usize)>,
    /// How many rows the direction separates, and the inverse of the least that it moves one.
    separated: usize,
    reach: f64,
    has_cases: bool,
}

/// `lengths` has the length of each working column, under any positive weights. Every rank must call it.
pub fn find(
    outcome: &Outcome,
    family: &Family,
    basis: &WorkingBasis,
    lengths: &[f64],
) -> Result<Option<Separation>> {
    let response = outcome.response();
    let free = &basis.unpenalised;
    // Under a link whose η cannot fall without limit, no row can go that far.
    let can_fall = family.description().eta.range().contains(&f64::MIN);
    if free.is_empty() || !(family.is_floored() && can_fall) {
        return Ok(None);
    }
    let map = Mat::from_fn(free.len(), basis.map.nrows(), |k, i| basis.map[(i, free[k])] / lengths[free[k]]);
    let rows = Rows { outcome, map };
    let quota = SAMPLED * (free.len() + 8);
    let mut sample = rows.of_all_ranks(&rows.first_sample(quota))?;
    let mut strides = &STRIDES[..];
    for _ in 0..MAX_SAMPLES {
        let Some(cone) = cone_of(&sample) else { break };
        let length = sample.iter().flat_map(|(_, row)| row).map(|x| x * x).sum::<f64>() / sample.len() as f64;
        while let [stride, finer @ ..] = strides {
            let scan = rows.scan(&cone, *stride, ZERO * length.sqrt());
            let more = rows.of_all_ranks(&scan.worst(quota))?;
            if !more.is_empty() {
                sample.extend(more);
                break;
            } else if finer.is_empty() {
                let scan = response.ranks().reduce("the separated rows", scan, Scan::add)?;
                let in_working = |vector: &Col<f64>, factor: f64| {
                    let mut working = vec![0.0; lengths.len()];
                    let threshold = ZERO * ZERO.sqrt() * vector.norm_max();
                    for (&j, &value) in
                        free.iter().zip(vector.iter()).filter(|(_, value)| value.abs() > threshold)
                    {
                        working[j] = factor * value / lengths[j];
                    }
                    working
                };
                let depth = response.family.likelihood().tail(DEPTH, family.values());
                return Ok((scan.separated > 0).then(|| Separation {
                    shift: in_working(&cone.direction, scan.reach * depth),
                    depth,
                    coefficients: coefficients(outcome, basis, &in_working(&cone.any_direction(), 1.0)),
                    has_cases: scan.has_cases,
                    is_complete: scan.separated == response.count,
                }));
            }
            strides = finer;
        }
    }
    Ok(None)
}

fn cone_of(sample: &[Row]) -> Option<Cone> {
    let stacked = |is_fixed: bool| {
        let rows = Vec::from_iter(sample.iter().filter(|(side, _)| (*side == Side::Neither) == is_fixed));
        Mat::from_fn(rows.len(), sample[0].1.len(), |i, j| rows[i].0.sign() * rows[i].1[j])
    };
    cone::find(stacked(false).as_ref(), stacked(true).as_ref())
}

/// The model's coefficients that a direction in the working ones changes.
fn coefficients(outcome: &Outcome, basis: &WorkingBasis, direction: &[f64]) -> Vec<usize> {
    // The working intercept is that of centred columns, so it moves with any of them.
    let parts = || basis.to_reported.row(0).iter().zip(direction).map(|(weight, value)| weight * value);
    let moves_intercept = parts().sum::<f64>().abs() > 1e3 * ZERO * parts().map(f64::abs).sum::<f64>();
    let has_intercept = outcome.model.terms.has_intercept();
    let moves = |&j: &usize| if j == 0 && has_intercept { moves_intercept } else { direction[j] != 0.0 };
    (0..direction.len()).filter(moves).map(|j| basis.origins[j]).collect()
}

impl Separation {
    /// For a family that [`find`] cannot test, a separation that a fit has shown by losing these coefficients.
    pub fn shown_by(coefficients: Vec<usize>) -> Option<Self> {
        (!coefficients.is_empty()).then(|| Self {
            shift: Vec::new(),
            depth: 0.0,
            coefficients,
            has_cases: true,
            is_complete: false,
        })
    }

    /// Why a fit broke down. The least weights that hold a separated direction can be lost in the rounding of large
    /// counts.
    pub fn refusal(&self, model: &Model) -> Error {
        let name = &model.terms.names[self.coefficients[self.coefficients.len() - 1]];
        let problem = message![
            "separates the response, and the other rows' counts are too large to be fitted beside that: \
            leave out the level that has no events, as with ",
            Setting::Missing.of("COLUMN", "LEVEL")
        ];
        Error::input(name, problem)
    }
}

impl Side {
    fn sign(self) -> f64 {
        if self == Self::Down { -1.0 } else { 1.0 }
    }
}

impl Rows<'_> {
    fn side(&self, row: usize) -> Side {
        let response = self.outcome.response();
        match response.y[row] {
            0.0 => Side::Down,
            1.0 if response.family.support() == Support::Proportion
                && response.family.description().eta == Support::Real =>
            {
                Side::Up
            }
            _ => Side::Neither,
        }
    }

    /// About `quota` rows of each side, spread evenly.
    fn first_sample(&self, quota: usize) -> Vec<usize> {
        let sides = || (0..self.outcome.response().y.len()).map(|row| self.side(row) as usize);
        let mut counts = [0; 3];
        sides().for_each(|side| counts[side] += 1);
        let mut waits = [0; 3];
        let is_due = |&(_, side): &(usize, usize)| {
            let is_due = waits[side] == 0;
            waits[side] = if is_due { (counts[side] / quota).max(1) } else { waits[side] } - 1;
            is_due
        };
        sides().enumerate().filter(is_due).map(|(row, _)| row).collect()
    }

    /// These rows of this rank, with those that the other ranks chose.
    fn of_all_ranks(&self, chosen: &[usize]) -> Result<Vec<Row>> {
        let places = Vec::from_iter(chosen.iter().map(|&row| self.outcome.place(row)));
        let products = self.outcome.terms().design.times_rows(self.map.as_ref(), &places);
        let rows = chosen
            .iter()
            .zip(products.chunks(self.map.nrows()))
            .map(|(&row, own)| (self.side(row), own.into()));
        Ok(self
            .outcome
            .response()
            .ranks()
            .gather("a sample of the rows", Vec::<Row>::from_iter(rows))?
            .concat())
    }

    /// A move of less than `zero` is rounding error.
    fn scan(&self, cone: &Cone, stride: usize, zero: f64) -> Scan {
        let directions = [cone.direction.clone(), cone.any_direction()];
        let local = Mat::from_fn(2, self.map.nrows(), |k, j| directions[k][j]) * &self.map;
        let scan = |places: std::ops::Range<usize>| {
            let mut scan = Scan::default();
            for row in places.map(|place| place * stride) {
                let [mut moved, mut can_move] = [0.0_f64; 2];
                self.outcome.terms().design.each_in_row(self.outcome.place(row), |column, value| {
                    moved += value * local[(0, column)];
                    can_move += value * local[(1, column)];
                });
                let side = self.side(row);
                let margin = if side == Side::Neither { -moved.abs() } else { side.sign() * moved };
                if margin >= 0.5 {
                    scan.separated += 1;
                    scan.has_cases |= side == Side::Up;
                    scan.reach = scan.reach.max(margin.recip());
                } else if can_move.abs() > 10.0 * zero * (cone.span.ncols() as f64).sqrt() {
                    scan.violators.push((margin, row));
                }
            }
            scan
        };
        let count = self.outcome.response().y.len().div_ceil(stride);
        parallel::reduce(0..count, parallel::GRAIN, &scan, &Scan::add)
    }
}

impl Scan {
    fn add(mut self, other: Self) -> Self {
        self.violators.extend(other.violators);
        self.separated += other.separated;
        self.reach = self.reach.max(other.reach);
        self.has_cases |= other.has_cases;
        self
    }

    /// About `quota` of the violators: the worst, and some spread evenly, since the worst may all be alike.
    fn worst(&self, quota: usize) -> Vec<usize> {
        let mut chosen = self.violators.clone();
        if chosen.len() > quota {
            chosen.select_nth_unstable_by(quota / 2, |a, b| a.0.total_cmp(&b.0));
            chosen.truncate(quota / 2);
            chosen.extend(self.violators.iter().step_by(2 * self.violators.len() / quota));
        }
        chosen.into_iter().map(|(_, row)| row).collect()
    }
}
