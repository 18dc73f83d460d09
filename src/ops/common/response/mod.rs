//! Holds `y`, `weights` and `shape` to what a family allows, for every op that reads them.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::{NULL, THREADS, of, source};
use crate::{
    device::{Arg, GpuSpec, Launch},
    graph::{CpuCall, Shapes, Signature},
    ops::{Distribution, Family, Link},
};

/// The rows that make a task worth handing to another thread.
const GRAIN: usize = 1 << 15;

const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;
const NON_NEGATIVE: RangeInclusive<f64> = 0.0..=f64::MAX;
const POSITIVE: RangeInclusive<f64> = 0f64.next_up()..=f64::MAX;

/// The values that a port may hold.
struct Domain {
    range: RangeInclusive<f64>,
    /// Completes "each must be".
    rule: &'static str,
}

fn of_y(family: &Family) -> Domain {
    let (range, rule) = match family.distribution() {
        Distribution::Gaussian => (FINITE, "finite"),
        Distribution::Binomial => (0.0..=1.0, "from 0 to 1, for the binomial family"),
        Distribution::Poisson => (NON_NEGATIVE, "finite and at least 0, for the poisson family"),
        Distribution::Gamma => (POSITIVE, "finite and above 0, for the gamma family"),
        Distribution::Negbin => (NON_NEGATIVE, "finite and at least 0, for the negbin family"),
        Distribution::Tweedie => (NON_NEGATIVE, "finite and at least 0, for the tweedie family"),
    };
    Domain { range, rule }
}

/// NaN is let through, as it is in β: a search may hand it on for one fit of a batch that has failed.
fn of_shape(family: &Family) -> Option<Domain> {
    match family.distribution() {
        Distribution::Negbin => Some(Domain { range: POSITIVE, rule: "finite and above 0, as theta" }),
        Distribution::Tweedie => {
            Some(Domain { range: 1f64.next_up()..=2f64.next_down(), rule: "above 1 and below 2, as a power" })
        }
        Distribution::Gaussian | Distribution::Binomial | Distribution::Poisson | Distribution::Gamma => None,
    }
}

/// Which fits need their rows read.
#[derive(Clone, Copy, PartialEq)]
pub enum Scan {
    Always,
    /// Those whose `deviance`, which the op has just written, is not finite. A bad `y` or weight always makes it so,
    /// and sound data then cost nothing to check.
    IfDevianceIsNotFinite,
}

impl Scan {
    /// For an op that writes the deviance. Under the inverse link, a negative η hides a negative `y`.
    pub fn after_deviance(family: &Family) -> Self {
        if family.link() == Link::Inverse { Self::Always } else { Self::IfDevianceIsNotFinite }
    }
}

/// Adds the ports of the response, with the rules that the op must then check.
pub fn ports(family: &Family, signature: Signature) -> Signature {
    let signature = family
        .response(signature)
        .checks_rows("weights", "bad_weight", "finite and at least 0")
        .checks_rows("y", "bad_y", of_y(family).rule);
    of_shape(family).into_iter().fold(signature, |all, domain| all.checks("shape", "bad_shape", domain.rule))
}

/// Checks every active fit on the CPU.
pub fn check(family: &Family, call: &mut CpuCall<'_>) {
    call.active_fits().for_each(|fit| check_fit(family, call, fit, true));
}

pub fn check_fit(family: &Family, call: &mut CpuCall<'_>, fit: usize, reads_rows: bool) {
    if let (Some(domain), Some(shapes)) = (of_shape(family), call.optional::<f64>("shape")) {
        call.refuse(
            "bad_shape",
            (!shapes[fit].is_nan() && !domain.range.contains(&shapes[fit])).then_some(fit),
        );
    }
    if reads_rows {
        let [fits, n] = call.dims(["fits", "n"]);
        let y = of(call.read::<f64>("y"), fit, n);
        let weights = call.optional::<f64>("weights").map(|weights| of(weights, fit, n));
        let allowed = of_y(family).range;
        let bad_y = first_row(n, |row| {
            !allowed.contains(&y[row]) && weights.is_none_or(|weights| weights[row] != 0.0)
        });
        let bad_weight =
            weights.and_then(|weights| first_row(n, |row| !NON_NEGATIVE.contains(&weights[row])));
        call.refuse("bad_y", bad_y.map(|row| row * fits + fit));
        call.refuse("bad_weight", bad_weight.map(|row| row * fits + fit));
    }
}

fn first_row(n: usize, is_bad: impl Fn(usize) -> bool + Sync) -> Option<usize> {
    let in_chunk = |chunk: usize| (chunk * GRAIN..n.min((chunk + 1) * GRAIN)).find(|&row| is_bad(row));
    (0..n.div_ceil(GRAIN)).into_par_iter().find_map_first(in_chunk)
}

/// The check on a GPU, which follows the op's own kernels.
pub fn launch(family: &Family, scan: Scan, shapes: &Shapes, gpu: &GpuSpec) -> Launch {
    let [fits, n] = shapes.dims(["fits", "n"]);
    // Blocks that will nearly always return at once are kept few.
    let (all_blocks, deviance) = match scan {
        Scan::Always => (8 * gpu.multiprocessors, NULL),
        Scan::IfDevianceIsNotFinite => (gpu.multiprocessors, "deviance".into()),
    };
    let blocks = (all_blocks / fits.max(1)).min(n.div_ceil(4 * THREADS)).max(1);
    let ends = |range: RangeInclusive<f64>| [*range.start(), *range.end()].map(Arg::Float);
    let (shape, bad_shape, shape_range) = match of_shape(family) {
        Some(domain) => ("shape".into(), "bad_shape".into(), domain.range),
        None => (NULL, NULL, FINITE),
    };
    source("check-response", include_str!("kernel.cu"))
        .launch("check_response", [blocks, 1, fits], THREADS)
        .args(["y", "weights", "active", "bad_y", "bad_weight"])
        .args([shape, bad_shape, deviance])
        .args(ends(of_y(family).range))
        .args(ends(shape_range))
        .args([n])
}
