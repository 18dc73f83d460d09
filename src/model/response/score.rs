//! Refuses a score that is plainly not standard normal, since the marginal-slope model averages over one that is.

use crate::{Error, Result, Setting, message::message, ranks::Ranks, stats::log_normal_cdf};

/// The distributions are compared at every tenth from −3 to 3.
const POINTS: usize = 61;

/// The most that the distribution function and the standard deviation may be out by, beyond chance.
const MAX_GAP: f64 = 0.05;
const MAX_SD_ERROR: f64 = 0.15;

pub fn check_normal(name: &str, values: &[f64], ranks: &Ranks) -> Result<()> {
    let point = |i: usize| 0.1 * i as f64 - 3.0;
    // The values up to each point and beyond the last, and then their number, their sum and that of their squares.
    let mut sums = vec![0.0; POINTS + 4];
    for &z in values {
        sums[((10.0 * (z + 3.0)).ceil() as usize).min(POINTS)] += 1.0;
        sums[POINTS + 1..].iter_mut().zip([1.0, z, z * z]).for_each(|(sum, term)| *sum += term);
    }
    let sums = ranks.sums("the score", sums)?;
    let [count, total, squares] = std::array::from_fn(|i| sums[POINTS + 1 + i]);
    let mean = total / count;
    let sd = (squares / count - mean * mean).max(0.0).sqrt();
    let mut below = 0.0;
    let gaps = (0..POINTS).map(|i| {
        below += sums[i];
        (below / count - log_normal_cdf(point(i)).value.exp()).abs()
    });
    let chance = 2.0 / count.sqrt();
    if gaps.fold(0.0, f64::max) <= MAX_GAP + chance && (sd - 1.0).abs() <= MAX_SD_ERROR + chance {
        return Ok(());
    }
    let problem = message![
        format!("is not standard normal, by its shape or by its mean of {mean:.3} and sd of {sd:.3}: pass "),
        Setting::Score.to(format!("rank_normal({name})"))
    ];
    Err(Error::input(name, problem))
}
