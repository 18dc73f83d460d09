//! The decisions of one search, between two values of the criterion. `kernel.cu` is its twin.

use faer::{Col, ColRef, Mat, MatMut, MatRef, Side};

use super::{MAX_ROUNDING, TAIL, TOLERANCE};
use crate::ops::reml::{Entry, Logged, Record, Runaway, Search, Stage};

/// The most halvings of one step, and of all a search's steps. A search that needs more is up against a wall.
const MAX_HALVINGS: u32 = 20;
const MAX_HALVINGS_IN_ALL: u32 = 60;
/// A step along a gradient that may be all error, which is at most `MAX_STALL_ERROR`, gets only so many halvings. So does
/// one on a surrogate whose pass is over a standard error away, since another pass must follow in any case.
const FEW_HALVINGS: u32 = 6;
const MAX_STALL_ERROR: f64 = 0.25;
/// How often a ρ may jump back from its tail. Rounding could otherwise send it out and back for ever.
const MAX_RETURNS: u64 = 2;
/// A round that has moved more standard errors than this is not the last. It leaves a step to be tried by the next, if the step's
/// square is under `SHORT` times that move, since predicting β then errs by less than the surrogate does.
const UNFINISHED: f64 = 0.02;
const SHORT: f64 = 0.01;

impl Record<'_> {
    /// Takes the point last tried, and returns whether that is now the best.
    pub(super) fn advance(&mut self) -> bool {
        let Search { tried, settings, has_best, failures, .. } = *self.search;
        let is_sound = tried.status.is_fine();
        let guesses = if has_best { 2 } else { 1 + settings.spare_guesses };
        // A quadratic has one minimum, whatever the guess.
        let is_solved = is_sound && tried.converged;
        if !is_solved && !settings.is_surrogate && failures + 1 < guesses {
            self.search.failures += 1;
            return false;
        }
        self.search.failures = 0;
        let is_accepted = is_sound && (!has_best || self.is_improved());
        match (is_accepted, has_best) {
            (true, true) => {
                self.learn();
                self.search.steps += 1;
                self.accept();
            }
            (true, false) => self.accept(),
            (false, true) => self.halve(),
            (false, false) => self.search.stage = Stage::Failed,
        }
        is_accepted
    }

    /// Whether the criterion has fallen or, where it is too flat to tell, its gradient has.
    fn is_improved(&self) -> bool {
        let Search { best, tried, settings, .. } = &*self.search;
        let rounding =
            1e-8 + 1e-11 * best.value.abs() + (best.rounding + settings.value_error).min(MAX_ROUNDING);
        let along = |gradient: fn(&Entry) -> f64| {
            self.entries.iter().map(|entry| gradient(entry) * entry.step).sum::<f64>()
        };
        let rise = tried.value - best.value;
        let is_flatter = along(|entry| entry.tried.gradient).abs() < along(|entry| entry.best.gradient).abs();
        rise < -rounding || (rise <= rounding && is_flatter)
    }

    /// A symmetric rank-one update, by the part of the gradient's change that the Hessians do not explain.
    /// After a long step, neither that part nor the old correction says much of the new point.
    fn learn(&mut self) {
        let k = self.entries.len();
        let step = Col::from_fn(k, |j| self.entries[j].tried.rho - self.entries[j].best.rho);
        if step.norm_max() > 1.5 {
            return self.correction.fill(0.0);
        }
        let [from, to] = [&*self.best_hessian, self.tried_hessian].map(|hessian| square(hessian, k));
        let explained = ((from + to) * 0.5 + square(self.correction, k)) * &step;
        let rest = Col::from_fn(k, |j| {
            self.entries[j].tried.gradient - self.entries[j].best.gradient - explained[j]
        });
        let along = rest.transpose() * &step;
        let terms = rest.iter().zip(step.iter()).map(|(a, b)| (a * b).abs());
        // Terms that nearly cancel would make the update huge.
        if along.abs() > 0.2 * terms.sum::<f64>() {
            let mut correction = MatMut::from_row_major_slice_mut(self.correction, k, k);
            correction += &rest * rest.transpose() * along.recip();
        }
    }

    /// Ends at the point last tried, or steps on from it.
    fn accept(&mut self) {
        (self.search.best, self.search.has_best) = (self.search.tried, true);
        self.entries.iter_mut().for_each(|entry| entry.best = entry.tried);
        self.best_hessian.copy_from_slice(self.tried_hessian);
        let free = Vec::from_iter((0..self.entries.len()).filter(|&j| !self.is_pressed(j)));
        let steepest = free.iter().map(|&j| self.steepness(j)).fold(0.0, f64::max);
        let stranded = Vec::from_iter(free.iter().copied().filter(|&j| self.entries[j].is_stranded()));
        self.search.note(steepest);

        let Search { best, settings, steps, .. } = *self.search;
        let tolerance = self.search.tolerance();
        let is_level = steepest <= tolerance.max(best.gradient_error) && stranded.is_empty();
        if is_level || best.gradient_error.is_infinite() || steps == settings.max_steps {
            return self.end(steepest <= tolerance);
        } else if !settings.is_surrogate && self.gives_up(steepest) {
            return self.end(false);
        }
        self.choose_step(&free);
        for j in stranded {
            let entry = &mut self.entries[j];
            entry.returns += 1;
            entry.step = (entry.best.edf / entry.wanted_edf().min(TAIL)).ln();
        }
        self.try_along(0);
        let is_short = self.entries.iter().all(|entry| entry.step.powi(2) < (SHORT * best.moved).min(1.0));
        if is_short && best.moved > UNFINISHED && best.runaway == Runaway::None {
            (self.search.stage, self.search.converged, self.search.steps) = (Stage::Ended, false, steps + 1);
        }
    }

    fn halve(&mut self) {
        self.search.all_halvings += 1;
        let Search { best, steepest, halvings, all_halvings, .. } = *self.search;
        let error = best.stall_error.min(MAX_STALL_ERROR);
        let max_halvings = if steepest <= error || best.moved > 1.0 { FEW_HALVINGS } else { MAX_HALVINGS };
        if halvings + 1 >= max_halvings || all_halvings == MAX_HALVINGS_IN_ALL {
            // No step is measurably better, so a gradient that is merely small is rounding error.
            self.end(steepest <= error.max(100.0 * TOLERANCE));
        } else {
            self.try_along(halvings + 1);
        }
    }

    fn try_along(&mut self, halvings: u32) {
        let length = 0.5f64.powi(halvings as i32);
        for (entry, bounds) in self.entries.iter_mut().zip(self.bounds) {
            entry.trial = bounds.clamp(entry.best.rho + entry.step * length);
        }
        self.search.halvings = halvings;
        if let Some(theta) = self.entries.last().filter(|_| self.search.settings.has_parameter) {
            (self.search.waits, self.search.wanted) =
                (!self.search.saturated.reaches(theta.trial), theta.trial);
        }
    }

    /// An upper bound stands for λ = ∞. A lower bound stands for nothing, so one that holds a ρ back is no minimum.
    fn end(&mut self, is_level: bool) {
        let is_held_back = self.entries.iter().zip(self.bounds).enumerate().any(|(j, (entry, bounds))| {
            let is_pressed = bounds.is_free() && entry.best.rho == bounds.low && entry.best.gradient > 0.0;
            is_pressed && self.steepness(j) > 100.0 * TOLERANCE
        });
        self.search.converged = is_level && !is_held_back && self.search.best.rounding <= MAX_ROUNDING;
        self.search.stage = Stage::Ended;
        self.entries.iter_mut().for_each(|entry| entry.trial = entry.best.rho);
    }

    fn choose_step(&mut self, free: &[usize]) {
        let k = self.entries.len();
        let limit = self.search.settings.longest_step;
        let corrected = square(self.best_hessian, k) + square(self.correction, k);
        let gradient = Vec::from_iter(self.entries.iter().map(|entry| entry.best.gradient));
        let curvature = |j: usize| corrected[(j, j)];
        let is_flat = |j: usize| gradient[j].abs().max(curvature(j).abs()) < 0.5 * TOLERANCE;
        let moving = Vec::from_iter(free.iter().copied().filter(|&j| !is_flat(j)));

        // Scaled to a unit diagonal, since curvatures on the tails are many orders below the rest.
        let unit = |i: usize| curvature(moving[i]).abs().max(0.1 * gradient[moving[i]].abs()).sqrt();
        let count = moving.len();
        let hessian =
            Mat::from_fn(count, count, |i, l| corrected[(moving[i], moving[l])] / (unit(i) * unit(l)));
        let mut scaled = Col::from_fn(count, |i| -gradient[moving[i]] / unit(i));
        if let Ok(eigen) = hessian.self_adjoint_eigen(Side::Lower) {
            let parts = eigen.U().transpose() * &scaled;
            scaled = eigen.U() * Col::from_fn(count, |i| parts[i] / eigen.S()[i].abs().max(1e-4));
        }
        let mut newton = Col::zeros(k);
        moving.iter().enumerate().for_each(|(i, &j)| newton[j] = scaled[i] / unit(i));

        // Clipping each ρ lets the others take full steps, but can turn the step uphill.
        let mut step = Col::from_fn(k, |j| f64::clamp(newton[j], -limit, limit));
        if step.transpose() * ColRef::from_slice(&gradient) >= 0.0 {
            step = &newton * (limit / newton.norm_max().max(limit));
        }
        for j in moving {
            let decay = curvature(j) / -gradient[j];
            if self.entries[j].best.edf < TAIL && gradient[j] < 0.0 && (0.5..1.5).contains(&decay) {
                step[j] = step[j].max((gradient[j] / (-0.2 * TOLERANCE)).ln());
            }
        }
        self.entries.iter_mut().zip(step.iter()).for_each(|(entry, step)| entry.step = *step);
    }

    /// Whether a bound keeps a ρ from going downhill.
    fn is_pressed(&self, j: usize) -> bool {
        let best = &self.entries[j].best;
        best.rho == if best.gradient < 0.0 { self.bounds[j].high } else { self.bounds[j].low }
    }

    /// The gradient, but a ρ that thousands of levels pin down need only be within 10⁻⁵ of its minimum.
    fn steepness(&self, j: usize) -> f64 {
        self.entries[j].best.gradient.abs() / self.best_hessian[j * (self.entries.len() + 1)].max(1.0)
    }
}

impl Search {
    fn note(&mut self, steepest: f64) {
        self.steepest = steepest;
        self.logged = (self.logged + 1).min(self.log.len() as u32);
        self.log[self.logged as usize - 1] =
            Logged { steps: self.steps.into(), value: self.best.value, steepest };
    }
}

impl Entry {
    /// Where a ρ on its tail would settle. For a penalty of rank one it is about twice gradient / edf.
    fn wanted_edf(&self) -> f64 {
        2.0 * self.best.gradient / self.best.edf
    }

    /// Whether a ρ is far out on a tail that now rises, and may still jump back.
    fn is_stranded(&self) -> bool {
        let wanted = self.wanted_edf();
        let rises = self.best.gradient > 1e-10 && self.best.edf > 0.0 && wanted > 1e-3;
        rises && 10.0 * self.best.edf < wanted.min(TAIL) && self.returns < MAX_RETURNS
    }
}

fn square(values: &[f64], k: usize) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice(values, k, k)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Status,
        ops::reml::{Bounds, LONGEST_STEP, Slopes},
    };

    /// Independent penalties of rank one, on coefficients with these squared z-scores. Each is best
    /// left 1 − 1/z² degrees of freedom, or none.
    #[derive(Clone, Copy)]
    struct RankOne<'a> {
        scores: &'a [f64],
        fails_below: f64,
        /// The factor by which the first curvature is misreported.
        bias: f64,
        max_steps: u32,
    }

    const PLAIN: RankOne = RankOne { scores: &[], fails_below: -30.0, bias: 1.0, max_steps: 200 };

    struct End {
        converged: bool,
        steps: u32,
        evaluations: usize,
        best: Vec<Slopes>,
    }

    impl RankOne<'_> {
        fn evaluate(&self, record: &mut Record) {
            let fails = record.entries.iter().any(|entry| entry.trial < self.fails_below);
            let tried = &mut record.search.tried;
            tried.status = if fails { Status::not_finite(0) } else { Status::FINE };
            (tried.value, tried.converged) = (0.0, true);
            for (j, (entry, z)) in record.entries.iter_mut().zip(self.scores).enumerate() {
                let f = 1.0 / (1.0 + entry.trial.exp());
                let gradient = -0.5 * f * (1.0 - z * (1.0 - f));
                let curvature = 0.5 * f * (1.0 - f) * (1.0 - z * (1.0 - 2.0 * f));
                tried.value -= 0.5 * (z * f + (-f).ln_1p());
                entry.tried = Slopes { rho: entry.trial, gradient, edf: f, ..Slopes::default() };
                record.tried_hessian[j * (self.scores.len() + 1)] =
                    curvature * if j == 0 { self.bias } else { 1.0 };
            }
        }

        fn search(&self, start: f64) -> End {
            let bounds = vec![Bounds { low: -25.0, high: 25.0 }; self.scores.len()];
            let mut words = vec![0; Record::words(bounds.len(), 0, 0)];
            let mut record = Record::new(&mut words, &bounds, [0, 0]);
            record.search.settings.longest_step = LONGEST_STEP;
            record.search.settings.max_steps = self.max_steps;
            record.entries.iter_mut().for_each(|entry| entry.trial = start);
            record.begin_steps();
            let mut evaluations = 0;
            while record.search.stage == Stage::Stepping {
                self.evaluate(&mut record);
                record.advance();
                evaluations += 1;
            }
            let Search { stage: Stage::Ended, converged, steps, .. } = *record.search else {
                panic!("it failed")
            };
            End {
                converged,
                steps,
                evaluations,
                best: record.entries.iter().map(|entry| entry.best).collect(),
            }
        }
    }

    #[test]
    fn minima_and_tails_are_reached_from_either_side_in_few_steps() {
        let scores = &[0.0, 0.7, 1.2, 4.0, 400.0];
        for start in [-8.0, 0.0, 15.0] {
            let end = RankOne { scores, ..PLAIN }.search(start);
            assert!(end.converged && end.evaluations <= 14, "{} evaluations from {start}", end.evaluations);
            for (Slopes { edf, .. }, z) in end.best.iter().zip(scores) {
                assert!((edf - (1.0 - 1.0 / z).max(0.0)).abs() < 1e-3, "z² = {z} from {start}: {edf}");
            }
        }
    }

    #[test]
    fn a_wrong_hessian_is_corrected() {
        for bias in [0.02, 0.5, 20.0] {
            let end = RankOne { scores: &[3.0, 9.0], bias, ..PLAIN }.search(0.0);
            assert!(end.converged && end.steps <= 10, "{} steps", end.steps);
        }
    }

    #[test]
    fn a_step_into_a_breakdown_is_halved() {
        let end = RankOne { scores: &[9.0], fails_below: -2.2, ..PLAIN }.search(0.2);
        assert!(end.converged && (end.best[0].rho + 8f64.ln()).abs() < 1e-3);
    }

    #[test]
    fn running_out_of_steps_or_of_room_is_not_convergence() {
        assert!(!RankOne { scores: &[400.0], max_steps: 1, ..PLAIN }.search(0.0).converged);
        assert!(!RankOne { scores: &[400.0], fails_below: -1.0, ..PLAIN }.search(0.0).converged);
    }

    #[test]
    fn a_lower_bound_is_not_convergence() {
        let end = RankOne { scores: &[1e12], ..PLAIN }.search(-20.0);
        assert!(!end.converged && end.best[0].rho == -25.0);
    }
}
