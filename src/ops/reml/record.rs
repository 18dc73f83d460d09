//! One fit's search, as the words of its row of `state`. `record.cuh` has the same layout.
//!
//! Its k hyperparameters ρ are the logarithms of the design's m smoothing parameters, any precisions of the groups'
//! effects or entries of a covariance factor, and then any parameters of the family, in that order.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable, cast_slice, cast_slice_mut, checked};
use rayon::prelude::*;

use super::{MAX_ROUNDING, Table};
use crate::{Status, graph::CpuCall};

/// A steep fall, in the sum of the gradient. A criterion with no minimum falls by about ½ for each unpenalised coefficient.
const STEEP: f64 = 0.5;

/// A start is given up if it is this much worse than its rival, for each hyperparameter.
const HOPELESS: f64 = 4.0;
/// A search whose gradient is below this has little left to gain.
const LEVEL: f64 = 5e-3;
/// Two minima differ by more than this in some term's degrees of freedom.
const DISTINCT: f64 = 0.5;
/// Another minimum must be this much lower, so that rounding never chooses between two ends of the same one.
const GAIN: f64 = 1e-3;

/// The steps that one run can log.
const LOGGED: usize = 32;

/// A view of one fit's search.
pub struct Record<'a> {
    /// The part whose size is the same for every model.
    pub search: &'a mut Search,
    /// The bounds of each hyperparameter.
    pub bounds: &'a [Bounds],
    /// The rest of what is known of each hyperparameter.
    pub entries: &'a mut [Entry],
    /// The k × k Hessian in ρ at the best point.
    pub best_hessian: &'a mut [f64],
    /// The k × k Hessian in ρ at the point last tried.
    pub tried_hessian: &'a mut [f64],
    /// What the secant updates add to each Hessian.
    pub correction: &'a mut [f64],
    /// The β of the last pass that a round accepted.
    pub anchor: &'a mut [f64],
    /// The slope of log|H| in β, from the last pass that found it.
    pub slope: &'a mut [f64],
    /// ∂β/∂ρⱼ at the best point, for each of the design's penalties.
    pub beta_slopes: &'a mut [f64],
}

/// What a search needs next, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u32)]
pub enum Stage {
    /// There is no search in this row.
    Idle,
    /// It needs a pass, to begin a round.
    Expanding,
    /// It needs the criterion at its trial.
    Stepping,
    /// It has ended, but its covariance needs one more pass.
    Closing,
    /// It has ended at its best point.
    Ended,
    /// The criterion has no value at its start.
    Failed,
    /// The rounds have left it to the exact criterion.
    Left,
    /// It has come as near as a design that stands in for the model's can bring it.
    HandedOn,
}

/// A sign that the criterion falls without limit as λ → 0, since Laplace's approximation fails where weights vanish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u32)]
pub enum Runaway {
    /// There is no such sign.
    None,
    /// The fit parts all the cases from all the controls.
    Separation,
    /// The fit has a peak for each event, at two degrees of freedom each.
    FewEvents,
}

/// What the host fixes before a search begins.
#[derive(Clone, Copy, Debug, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Settings {
    /// What is added to twice the criterion.
    pub constant: f64,
    /// The rows that have a weight.
    pub rows: f64,
    /// The coefficients that no penalty reaches.
    pub unpenalised: f64,
    /// The groups, each of which has one effect for each precision.
    pub groups: f64,
    /// The deviance of the fit with only an intercept.
    pub null_deviance: f64,
    /// The sum of the rows' weights in that fit.
    pub null_weight: f64,
    /// For a log density, whose deviance may have any size or sign, a rise that is large. Otherwise 0.
    pub deviance_unit: f64,
    /// The floor on a row's weight over a typical starting weight, or 0 if there is no floor.
    pub floor_ratio: f64,
    /// The error in the criterion's value alone, beyond its rounding.
    pub value_error: f64,
    /// A penalised deviance below this is a [`Runaway::Separation`].
    pub separated_below: f64,
    /// More penalised degrees of freedom than this are a [`Runaway::FewEvents`].
    pub max_edf: f64,
    /// The longest step in any one ρ.
    pub longest_step: f64,
    /// For a restart, the criterion that it has to beat.
    pub rival: f64,
    /// On a design that only stands in for the model's, the move in standard errors that ends its use. Otherwise 0.
    pub proxy_error: f64,
    /// The most Newton steps, counting those that led to the start.
    pub max_steps: u32,
    /// The rows of `guesses` that may be tried if the first β fails.
    pub spare_guesses: u32,
    /// The number of the design's penalties.
    pub penalties: u32,
    /// Whether the scale is estimated.
    pub has_scale: bool,
    /// Whether the last hyperparameter is a parameter that the saturated likelihood depends on.
    pub has_parameter: bool,
    /// Whether there are as many events as unpenalised coefficients.
    pub has_an_event_for_each: bool,
    /// Whether it is a search from another start, which has a rival.
    pub is_restart: bool,
    /// Whether its criterion is only exact at the β of each round's pass.
    pub is_surrogate: bool,
    /// Whether a round's pass has the weights that the covariance needs.
    pub is_canonical: bool,
    /// Whether any hyperparameter is free.
    pub is_searching: bool,
    /// Padding.
    pub unused: [u8; 5],
}

/// The criterion at one ρ.
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Point {
    /// The criterion.
    pub value: f64,
    /// The terms of twice the criterion that rest on the saturated likelihood or on the scale.
    pub profiled: f64,
    /// The penalised deviance.
    pub objective: f64,
    /// The scale that minimises the criterion.
    pub scale: f64,
    /// On a surrogate, the standard errors from its pass to β.
    pub moved: f64,
    /// How wrong the gradient may be. The search stops when it is no steeper than that.
    pub gradient_error: f64,
    /// The error in the value and the gradient that comes of an ill-conditioned H.
    pub rounding: f64,
    /// How wrong the gradient may be, if it turns out that no step along it helps.
    pub stall_error: f64,
    /// Unless this is fine, the criterion has no value here.
    pub status: Status,
    /// Whether the smooths have come to fit the events one by one.
    pub runaway: Runaway,
    /// Whether β converged.
    pub converged: bool,
    /// Padding.
    pub unused: [u8; 3],
}

/// One hyperparameter's part of a [`Point`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Slopes {
    /// Its value.
    pub rho: f64,
    /// The criterion's derivative in it.
    pub gradient: f64,
    /// The effective degrees of freedom that its penalty could still take away.
    pub edf: f64,
    /// From 0 to 1, how far its penalty has already shrunk the part of β that it reaches.
    pub shrinkage: f64,
    /// About the ratio to its penalty of the floor on the rows' weights, where only those two pin β down.
    pub floor_share: f64,
}

/// One hyperparameter.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Where the criterion is wanted next.
    pub trial: f64,
    /// For a precision, its value at ρ = 0. For a parameter, its change for each unit of ρ, or 0 if ρ is its logarithm.
    pub unit: f64,
    /// About the ρ at which its penalty balances XᵀWX, or −∞ for a free entry of a covariance factor.
    pub balance: f64,
    /// Its penalty's degrees of freedom at the rival's minimum.
    pub rival_edf: f64,
    /// The whole step from the best point.
    pub step: f64,
    /// How often it has jumped back from its tail.
    pub returns: u64,
    /// Its part of the best point.
    pub best: Slopes,
    /// Its part of the point last tried.
    pub tried: Slopes,
}

/// The bounds on a hyperparameter, which are equal if it is fixed. They are a row of the port `bounds`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bounds {
    /// The least value.
    pub low: f64,
    /// The greatest value.
    pub high: f64,
}

/// A point that was accepted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Logged {
    /// The steps that led to it.
    pub steps: u64,
    /// The criterion.
    pub value: f64,
    /// The steepest slope in any ρ that no bound holds back.
    pub steepest: f64,
}

/// The start of a record.
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Search {
    /// What it needs next.
    pub stage: Stage,
    /// The Newton steps taken.
    pub steps: u32,
    /// The Newton steps taken before this round.
    pub steps_before: u32,
    /// The rounds begun.
    pub rounds: u32,
    /// The guesses for β that have failed at the trial.
    pub failures: u32,
    /// The halvings of the present step.
    pub halvings: u32,
    /// The halvings of all steps since the round began.
    pub all_halvings: u32,
    /// The points in the log. The host empties it between runs.
    pub logged: u32,
    /// Whether a point has been accepted since the round began.
    pub has_best: bool,
    /// Once it has ended, whether that was at a minimum in ρ.
    pub converged: bool,
    /// Whether a round has accepted a pass.
    pub has_anchor: bool,
    /// Whether a pass has found the slope of log|H|.
    pub has_slope: bool,
    /// Whether that slope changes with each move of β.
    pub has_few_events: bool,
    /// Whether it waits for the host to centre its table on `wanted`.
    pub waits: bool,
    /// Whether the host has done so since the last criterion, which must then make do with that table.
    pub has_waited: bool,
    /// Whether the slope of log|H| was found at this β on a design that stood in for the model's.
    pub has_borrowed_slope: bool,
    /// The logarithm of the scale or the parameter that the table does not reach.
    pub wanted: f64,
    /// The steepest slope at the best point.
    pub steepest: f64,
    /// How far the last round moved β, in standard errors.
    pub moved: f64,
    /// The deviance at the anchor.
    pub anchor_deviance: f64,
    /// The last point that was accepted.
    pub best: Point,
    /// The point last tried.
    pub tried: Point,
    /// What the host fixed.
    pub settings: Settings,
    /// The saturated log likelihood, in the logarithm of the scale or of the parameter.
    pub saturated: Table,
    /// The points accepted in this run. Once it is full, each replaces the last.
    pub log: [Logged; LOGGED],
}

impl Entry {
    pub(super) fn is_free_entry(&self) -> bool {
        self.balance == f64::NEG_INFINITY
    }
}

impl Bounds {
    /// Whether the hyperparameter is estimated.
    pub fn is_free(self) -> bool {
        self.low < self.high
    }

    /// The nearest value within the bounds.
    pub fn clamp(self, value: f64) -> f64 {
        value.clamp(self.low, self.high)
    }
}

impl Settings {
    /// The size that a change in this deviance is judged against.
    pub(super) fn size_of(&self, deviance: f64) -> f64 {
        if self.deviance_unit > 0.0 { self.deviance_unit } else { deviance }
    }
}

impl Search {
    pub(super) const WORDS: usize = size_of::<Self>() / 8;

    /// Whether it needs the criterion at its trial. A surrogate's round ends before it waits.
    pub(super) fn is_stepping(&self) -> bool {
        self.stage == Stage::Stepping && (self.settings.is_surrogate || !self.waits)
    }

    /// Whether it has ended where both the hyperparameters and the coefficients converged.
    pub fn is_minimum(&self) -> bool {
        self.converged && self.best.converged
    }

    /// Whether its end is worth a covariance: that of a first search, or a minimum that beats its rival.
    pub fn stands(&self) -> bool {
        let beats_rival = self.best.runaway == Runaway::None && self.best.value < self.settings.rival - GAIN;
        !self.settings.is_restart || (self.is_minimum() && beats_rival)
    }

    /// The tolerance on the gradient at the best point. It leaves η within about 10⁻⁴ of a standard error of its limit.
    pub(super) fn tolerance(&self) -> f64 {
        super::step::TOLERANCE.max(self.best.rounding.min(MAX_ROUNDING))
    }
}

impl<'a> Record<'a> {
    /// The words in the record of a search with k hyperparameters, p coefficients and m penalties.
    pub fn words(k: usize, p: usize, m: usize) -> usize {
        Search::WORDS + k * size_of::<Entry>() / 8 + 3 * k * k + (2 + m) * p
    }

    /// A view of some words, which for a new record are zeros.
    ///
    /// # Panics
    /// If there are too few [words](Self::words), or they are no record.
    pub fn new(words: &'a mut [i64], bounds: &'a [Bounds], [p, m]: [usize; 2]) -> Self {
        let k = bounds.len();
        assert!(words.len() >= Self::words(k, p, m), "`state` is too short for these sizes");
        let (search, rest) = words.split_at_mut(Search::WORDS);
        let (entries, rest) = rest.split_at_mut(k * size_of::<Entry>() / 8);
        let mut rest: &mut [f64] = cast_slice_mut(rest);
        let mut take = |count: usize| rest.split_off_mut(..count).expect("the length was checked");
        Self {
            search: checked::from_bytes_mut(cast_slice_mut(search)),
            bounds,
            entries: cast_slice_mut(entries),
            best_hessian: take(k * k),
            tried_hessian: take(k * k),
            correction: take(k * k),
            anchor: take(p),
            slope: take(p),
            beta_slopes: take(m * p),
        }
    }

    /// Each fit's record in the port `state`, which the op updates.
    pub(super) fn all(
        call: &mut CpuCall<'a>,
        sizes: [usize; 2],
    ) -> impl IndexedParallelIterator<Item = Self> + use<'a> {
        let [s, k] = call.dims(["s", "k"]);
        let bounds: &[Bounds] = cast_slice(call.read::<f64>("bounds"));
        let rows = call.write::<i64>("state").par_chunks_mut(s.max(1)).with_min_len(64).enumerate();
        rows.map(move |(fit, words)| Self::new(words, &bounds[fit * k..][..k], sizes))
    }

    /// Readies it for Newton steps from its trial, on a criterion that it has not seen.
    pub(super) fn begin_steps(&mut self) {
        let search = &mut *self.search;
        search.stage = Stage::Stepping;
        search.steps_before = search.steps;
        (search.has_best, search.failures, search.all_halvings) = (false, 0, 0);
        self.entries.iter_mut().for_each(|entry| entry.returns = 0);
        self.correction.fill(0.0);
    }

    /// Whether the best point runs away or, with a slope this steep, is unlikely to lead below the rival.
    pub(super) fn gives_up(&self, steepest: f64) -> bool {
        let Search { best, settings, .. } = &*self.search;
        let penalties = self.entries.iter().zip(self.bounds).take(settings.penalties as usize);
        let fall: f64 =
            penalties.filter(|(_, bounds)| bounds.is_free()).map(|(entry, _)| entry.best.gradient).sum();
        // A minimum can lie just past the first sign of a runaway, but not while the criterion falls steeply.
        let is_running_away = best.runaway != Runaway::None && (settings.is_restart || fall > STEEP);

        let excess = best.value - settings.rival;
        let is_apart = self.entries.iter().any(|entry| (entry.best.edf - entry.rival_edf).abs() > DISTINCT);
        let is_hopeless = !is_apart || steepest < LEVEL || excess > HOPELESS * self.entries.len() as f64;
        is_running_away || (settings.is_restart && excess > -GAIN && is_hopeless)
    }
}

/// The start of each fit's record in the port `state`, which the op only reads.
pub(super) fn searches<'a>(call: &CpuCall<'a>) -> impl Iterator<Item = &'a Search> + Clone + use<'a> {
    let [s] = call.dims(["s"]);
    let rows = call.read::<i64>("state").chunks(s.max(1));
    rows.map(|words| checked::from_bytes(cast_slice(&words[..Search::WORDS])))
}
