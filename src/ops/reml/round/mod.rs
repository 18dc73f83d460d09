//! The rounds that find the optimum of a large fit in a few passes.
//!
//! Each round makes one pass, which expands the deviance as a quadratic about β. The search for ρ then goes as far as
//! that surrogate can be trusted, and reads no rows. Its minimum is the next round's β. With many events the weights
//! hardly change over a standard error, so each round is some tens of times closer than the last. At the β of its pass
//! the surrogate is exact, so a round in which next to nothing moves has passed the exact search's own test.
//!
//! A round that overshoots is shortened. A fit that breaks down, or takes too many rounds, is left to the exact search.
//! A deviance that is quadratic needs one round.

use rayon::prelude::*;
use serde::Deserialize;

use super::{Record, Runaway, Search, Stage, by_record};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::dot,
    ops::support::{THREADS, of, split_mut},
};

/// The most rounds of one search.
pub const MAX_ROUNDS: u32 = 16;

/// The slope of log|H| takes another pass. It is found after the first move of fewer standard errors than `NEAR`, and
/// then after each move so short that the next round may be the last.
const NEAR: f64 = 15.0;
const VERY_NEAR: f64 = 1.0;

/// A minimum within this many standard errors of a pass that found the slope stands: the error in its gradient is then
/// about the tolerance.
const CLOSE: f64 = 1e-2;

/// With fewer events than this, the slope of log|H| changes with each move.
const FEW_EVENTS: f64 = 1000.0;

/// With fewer events than unpenalised coefficients the rounds converge slowly, and on estimates that mean little. They
/// stop at a move of this many standard errors.
const ROUGH: f64 = 0.01;

/// A first guess is kept unless its penalised deviance is above the null deviance by this much of that.
const NULL_SLACK: f64 = 0.2;

/// Within this many standard errors of β, a pass serves for its covariance. The error is below what the search for λ leaves.
const SAME: f64 = 1e-6;

/// With every λ fixed, only β's last move is left of the error. It may then change the deviance by no more than rounding.
const ROUNDING: f64 = 1e-15;

const SOURCE: [&str; 2] = ["round", include_str!("kernel.cu")];

/// Takes a round's pass as the anchor of its steps, or else goes back from it. `pilot_slope` is the last slope found.
pub struct Judge;

/// Ends a search, or begins another round, from where the steps ended. It writes `state` and `beta` for all fits.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End {
    /// That of PIRLS.
    tolerance: f64,
}

impl Search {
    /// Whether its next pass is to find the slope of log|H|.
    pub(super) fn wants_slope(&self) -> bool {
        let is_stale = !self.has_slope || self.has_few_events;
        self.settings.is_surrogate
            && self.settings.is_searching
            && !self.has_borrowed_slope
            && self.moved < if is_stale { NEAR } else { VERY_NEAR }
    }

    /// Whether the round ended so near its pass that the surrogate's minimum is the criterion's.
    fn has_arrived(&self, tolerance: f64) -> bool {
        let Self { best, settings, .. } = self;
        let reach = match (settings.has_an_event_for_each, self.has_few_events) {
            (false, _) => ROUGH,
            (true, true) => 0.0,
            (true, false) => CLOSE,
        };
        let fall = best.moved * best.moved * best.scale / settings.size_of(self.anchor_deviance);
        let is_exact =
            if settings.is_searching { self.wants_slope() && fall <= tolerance } else { fall <= ROUNDING };
        let is_still =
            self.steps == self.steps_before && (self.converged || self.steps == settings.max_steps);
        ((self.wants_slope() || self.has_borrowed_slope) && best.moved < reach && self.converged)
            || (is_exact && is_still)
    }

    fn go_round(&mut self) {
        self.has_borrowed_slope = false;
        self.stage = if self.rounds < MAX_ROUNDS { Stage::Expanding } else { Stage::Left };
    }
}

impl Record<'_> {
    /// Goes back towards the anchor from a pass with this `objective` or, before there is one, on to the next guess.
    fn retreat(&mut self, objective: f64, beta: &mut [f64], spares: &[f64]) {
        let search = &mut *self.search;
        let failures = search.failures as usize;
        if search.has_anchor {
            // Under a log link the deviance grows exponentially along the step.
            let overshoot = ((objective - search.anchor_deviance)
                / search.settings.size_of(search.anchor_deviance))
            .ln_1p();
            let kept = if overshoot.is_finite() { 0.5 / (0.25 * overshoot).max(1.0) } else { 0.25 };
            beta.iter_mut()
                .zip(&*self.anchor)
                .for_each(|(beta, anchor)| *beta = anchor + kept * (*beta - anchor));
        } else if search.failures < search.settings.spare_guesses
            && (failures + 1) * beta.len() <= spares.len()
        {
            beta.copy_from_slice(of(spares, failures, beta.len()));
            search.failures += 1;
        } else {
            return search.stage = Stage::Left;
        }
        search.go_round();
    }

    /// Whether it runs away or cannot beat its rival, on a criterion that is near enough to its pass to be believed.
    fn is_abandoned(&self) -> bool {
        let best = &self.search.best;
        // The surrogate is level at the end of every round, so how far β moved stands for the steepness.
        (best.runaway != Runaway::None && best.moved < NEAR && self.search.has_slope)
            || (best.moved < 0.5 && self.gives_up(0.05 * best.moved))
    }

    fn end_round(&mut self, tolerance: f64) {
        let Search { stage, best, settings, waits, .. } = *self.search;
        if stage != Stage::Ended {
            let is_final = stage == Stage::Failed && !settings.is_surrogate;
            return self.search.stage = if is_final { stage } else { Stage::Left };
        }
        if best.moved < settings.proxy_error && !waits {
            self.search.has_borrowed_slope = self.search.wants_slope();
            return self.search.stage = Stage::HandedOn;
        }
        if settings.is_surrogate && (waits || !self.search.has_arrived(tolerance)) {
            if waits || !self.is_abandoned() {
                self.search.moved = best.moved;
                self.search.has_few_events = settings.null_weight / best.scale < FEW_EVENTS;
                return self.search.go_round();
            }
            self.search.converged = false;
        }
        let is_unmoved = settings.is_surrogate && settings.is_searching && best.moved < SAME;
        if settings.is_canonical && self.search.stands() && !is_unmoved {
            self.search.stage = Stage::Closing;
        }
    }
}

impl Op for Judge {
    fn signature(&self) -> Signature {
        Signature::new()
            .updates("state", "i64[fits, s]")
            .updates("beta", "f64[fits, p]")
            .reads("bounds", "f64[fits, k, 2]")
            .reads("expanding", "u8[fits]")
            .reads("pilot_beta", "f64[fits, p]")
            .reads("guesses", "f64[fits, spares, p]")
            .reads("root", "f64[fits, r, p]")
            .reads("deviance", "f64[fits]")
            .reads("objective", "f64[fits]")
            .reads("slope", "f64[fits, p]")
            .writes("pilot_slope", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, spares, r, p] = call.dims(["fits", "spares", "r", "p"]);
        let [beta, pilot_slope] =
            ["beta", "pilot_slope"].map(|port| split_mut(call.write::<f64>(port), fits));
        let rows =
            (Record::all(&mut call, [p, 0]), beta, pilot_slope, call.read::<u8>("expanding")).into_par_iter();
        rows.enumerate().for_each(|(fit, (mut record, beta, pilot_slope, &expanding))| {
            let search = &mut *record.search;
            if expanding != 0 && search.stage == Stage::Expanding {
                let root = of(call.read::<f64>("root"), fit, r * p);
                let before = if search.has_anchor {
                    search.anchor_deviance
                        + (0..r).map(|i| dot(of(root, i, p), record.anchor).powi(2)).sum::<f64>()
                } else if search.failures < search.settings.spare_guesses {
                    search.settings.null_deviance
                        + NULL_SLACK * search.settings.size_of(search.settings.null_deviance)
                } else {
                    f64::INFINITY
                };
                let objective = call.read::<f64>("objective")[fit];
                beta.copy_from_slice(of(call.read("pilot_beta"), fit, p));
                (search.rounds, search.has_best) = (search.rounds + 1, false);
                if objective.is_finite() && objective <= before + 1e-9 * search.settings.size_of(before).abs()
                {
                    if search.wants_slope() {
                        record.slope.copy_from_slice(of(call.read("slope"), fit, p));
                        search.has_slope = true;
                    }
                    (search.has_anchor, search.anchor_deviance) = (true, call.read("deviance")[fit]);
                    record.anchor.copy_from_slice(beta);
                    record.begin_steps();
                } else {
                    record.retreat(objective, beta, of(call.read("guesses"), fit, spares * p));
                }
            }
            pilot_slope.copy_from_slice(record.slope);
        });
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [spares, r, p] = shapes.dims(["spares", "r", "p"]);
        let launch = by_record([SOURCE[0], SOURCE[1], "judge"], shapes, [p, 0], 1024);
        let ports = ["guesses", "root", "deviance", "objective", "slope", "pilot_slope"];
        Some(launch.args(["beta", "expanding", "pilot_beta"]).args(ports).args([spares, r]).into())
    }
}

impl Op for End {
    fn signature(&self) -> Signature {
        Signature::new()
            .updates("state", "i64[fits, s]")
            .writes("beta", "f64[fits, p]")
            .reads("bounds", "f64[fits, k, 2]")
            .reads("expanding", "u8[fits]")
            .reads("stepped", "i64[fits, s]")
            .reads("stepped_beta", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [s, k] = call.dims(["s", "k"]);
        call.write::<f64>("beta").copy_from_slice(call.read("stepped_beta"));
        let bounds = bytemuck::cast_slice(call.read::<f64>("bounds"));
        for (fit, words) in call.write::<i64>("state").chunks_mut(s.max(1)).enumerate() {
            let stage = Record::new(words, of(bounds, fit, k), [0, 0]).search.stage;
            words.copy_from_slice(of(call.read("stepped"), fit, s));
            let mut record = Record::new(words, of(bounds, fit, k), [0, 0]);
            match (call.read::<u8>("expanding")[fit], stage) {
                (1.., Stage::Stepping) => record.end_round(self.tolerance),
                (1.., Stage::Closing) => record.search.stage = Stage::Ended,
                _ => {}
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let launch = by_record([SOURCE[0], SOURCE[1], "end_round"], shapes, [0, 0], THREADS);
        let launch = launch.args(["beta", "expanding", "stepped", "stepped_beta"]).args(shapes.dims(["p"]));
        Some(launch.args([self.tolerance]).into())
    }
}
