//! Newton's method in ρ = log λ.
//!
//! The Hessian is approximate, so short steps teach it a correction. Negative curvature is made
//! positive, a step is at most [`LONGEST_STEP`] in each ρ, and it is halved until the criterion falls.
//! As λ → ∞ the criterion flattens like e^−ρ, where Newton's step is only
//! ever 1. A ρ on that tail therefore jumps to where its gradient no longer matters. If the other
//! terms later make it worth some freedom again, its gradient turns positive, and it jumps back.
//!
//! A search is a step function: it names the ρ that it wants, and is told the criterion there. So one run of a graph
//! can serve the searches of a whole batch.

use faer::{Col, Mat, Side};

use crate::{
    Error, Result,
    fit::{Iteration, evaluate::Point, problem::Bounds},
    linalg::simd::dot,
    trace::{Band, Recorder},
};

/// The tolerance on the gradient. It leaves η within about 10⁻⁴ of a standard error of its limit.
const TOLERANCE: f64 = 1e-5;
pub const LONGEST_STEP: f64 = 5.0;
/// The most halvings of one step, and of all a search's steps. A search that needs more is up against a wall.
const MAX_HALVINGS: i32 = 20;
const MAX_HALVINGS_IN_ALL: i32 = 60;
/// A step along a gradient that may be all error, which is at most `MAX_STALL_ERROR`, gets only so many halvings.
const FEW_HALVINGS: i32 = 6;
const MAX_STALL_ERROR: f64 = 0.25;
/// With more rounding error than this in the criterion, no minimum can be vouched for.
pub const MAX_ROUNDING: f64 = 0.02;
/// A penalty is on its tail once it leaves fewer effective degrees of freedom than this.
pub const TAIL: f64 = 0.3;

/// Where a search ended, which is a minimum only if it `converged`.
pub struct Optimum<S> {
    pub rho: Vec<f64>,
    pub point: Point<S>,
    pub iterations: usize,
    pub converged: bool,
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub bounds: &'a [Bounds],
    pub longest_step: f64,
    pub max_iterations: usize,
    pub progress: Option<&'a (dyn Fn(Iteration) + Send + Sync)>,
    pub recorder: &'a Recorder,
}

/// One search, between two values of the criterion.
pub struct Newton<'a, S> {
    settings: Settings<'a>,
    /// Where the criterion is wanted next.
    trial: Vec<f64>,
    /// The step being tried. There is none until the start has been evaluated.
    line: Option<LineSearch<S>>,
    iterations: usize,
    /// How often each ρ may still jump back from its tail. Rounding could otherwise send it out and back for ever.
    returns_left: Vec<u8>,
    halvings: i32,
    /// What the secant updates add to each point's Hessian.
    correction: Mat<f64>,
    band: Option<Band>,
}

/// A step from the last point that was accepted.
struct LineSearch<S> {
    rho: Vec<f64>,
    point: Point<S>,
    steepest: f64,
    step: Vec<f64>,
    halvings: i32,
}

impl<'a, S> Newton<'a, S> {
    /// A search that goes on from a ρ that some `iterations` have led to already.
    pub fn new(settings: Settings<'a>, rho: &[f64], iterations: usize) -> Self {
        Self {
            settings,
            trial: rho.to_vec(),
            line: None,
            iterations,
            returns_left: vec![2; rho.len()],
            halvings: 0,
            correction: Mat::zeros(rho.len(), rho.len()),
            band: Some(settings.recorder.band("REML", iterations)),
        }
    }

    /// Where the criterion is wanted next.
    pub fn trial(&self) -> &[f64] {
        &self.trial
    }

    /// The state at the point that the trial is a step from, unless the trial is the start.
    pub fn near(&self) -> Option<&S> {
        self.line.as_ref().map(|line| &line.point.state)
    }

    /// Takes the criterion at the trial, and returns the search's end if it wants no other.
    ///
    /// [`Error::Numerical`] means that the criterion has no value there. `gives_up` sees each point that is accepted,
    /// with its steepest slope.
    pub fn advance(
        &mut self,
        result: Result<Point<S>>,
        gives_up: impl Fn(&Point<S>, f64) -> bool,
    ) -> Option<Result<Optimum<S>>> {
        let end = match (self.line.take(), result) {
            (None, Ok(point)) => self.accept(point, gives_up).map(Ok),
            (Some(line), Ok(point)) if line.is_improved_by(&point) => {
                let step = Col::from_fn(self.trial.len(), |j| self.trial[j] - line.rho[j]);
                learn(&mut self.correction, &step, &line.point, &point);
                self.iterations += 1;
                self.accept(point, gives_up).map(Ok)
            }
            (Some(line), Ok(_) | Err(Error::Numerical { .. })) => self.halve(line).map(Ok),
            (_, Err(error)) => Some(Err(error)),
        };
        if end.is_some() {
            self.band = None;
        }
        end
    }

    /// Ends at the trial, or steps on from it.
    fn accept(&mut self, point: Point<S>, gives_up: impl Fn(&Point<S>, f64) -> bool) -> Option<Optimum<S>> {
        self.band = None;
        let Settings { bounds, recorder, .. } = self.settings;
        let rho = self.trial.clone();
        let is_pressed =
            |j: usize| rho[j] == if point.gradient[j] < 0.0 { bounds[j].high } else { bounds[j].low };
        let free = Vec::from_iter((0..rho.len()).filter(|&j| !is_pressed(j)));
        let steepest = free.iter().map(|&j| point.steepness(j)).fold(0.0, f64::max);
        let stranded =
            Vec::from_iter(free.iter().filter(|&&j| self.returns_left[j] > 0 && point.is_stranded(j)));
        tracing::debug!(iterations = self.iterations, reml = point.value, steepest, ?rho);
        recorder.count("REML", point.value);
        recorder.count("REML gradient", steepest);
        if let Some(progress) = self.settings.progress {
            progress(Iteration { steps: self.iterations, reml: point.value, gradient: steepest });
        }
        let tolerance = TOLERANCE.max(point.rounding.min(MAX_ROUNDING));
        let is_level = steepest <= tolerance.max(point.gradient_error) && stranded.is_empty();
        if is_level || point.gradient_error.is_infinite() || self.iterations == self.settings.max_iterations {
            return Some(self.end(rho, point, steepest <= tolerance));
        } else if gives_up(&point, steepest) {
            return Some(self.end(rho, point, false));
        }

        self.band = Some(recorder.band("REML", self.iterations + 1));
        let mut step = point.step(&free, &self.correction, self.settings.longest_step);
        for &j in stranded {
            self.returns_left[j] -= 1;
            step[j] = (point.edf[j] / point.wanted_edf(j).min(TAIL)).ln();
        }
        self.try_along(LineSearch { rho, point, steepest, step, halvings: 0 });
        None
    }

    fn halve(&mut self, line: LineSearch<S>) -> Option<Optimum<S>> {
        self.settings.recorder.mark("REML halving");
        self.halvings += 1;
        let error = line.point.stall_error.min(MAX_STALL_ERROR);
        let max_halvings = if line.steepest <= error { FEW_HALVINGS } else { MAX_HALVINGS };
        if line.halvings + 1 >= max_halvings || self.halvings == MAX_HALVINGS_IN_ALL {
            // No step is measurably better, so a gradient that is merely small is rounding error.
            return Some(self.end(line.rho, line.point, line.steepest <= error.max(100.0 * TOLERANCE)));
        }
        self.try_along(LineSearch { halvings: line.halvings + 1, ..line });
        None
    }

    fn try_along(&mut self, line: LineSearch<S>) {
        let length = 0.5f64.powi(line.halvings);
        for (j, bounds) in self.settings.bounds.iter().enumerate() {
            self.trial[j] = bounds.clamp(line.rho[j] + line.step[j] * length);
        }
        self.line = Some(line);
    }

    /// An upper bound stands for λ = ∞. A lower bound stands for nothing, so one that holds a ρ back is no minimum.
    fn end(&self, rho: Vec<f64>, point: Point<S>, is_level: bool) -> Optimum<S> {
        let is_held_back = self.settings.bounds.iter().enumerate().any(|(j, bounds)| {
            bounds.is_free()
                && rho[j] == bounds.low
                && point.gradient[j] > 0.0
                && point.steepness(j) > 100.0 * TOLERANCE
        });
        let converged = is_level && !is_held_back && point.rounding <= MAX_ROUNDING;
        Optimum { rho, point, iterations: self.iterations, converged }
    }
}

impl<S> LineSearch<S> {
    /// Whether the criterion has fallen or, where it is too flat to tell, its gradient has.
    fn is_improved_by(&self, trial: &Point<S>) -> bool {
        let rounding = 1e-8
            + 1e-11 * self.point.value.abs()
            + (self.point.rounding + self.point.value_error).min(MAX_ROUNDING);
        let along = |point: &Point<S>| dot(&point.gradient, &self.step).abs();
        let rise = trial.value - self.point.value;
        rise < -rounding || (rise <= rounding && along(trial) < along(&self.point))
    }
}

/// A symmetric rank-one update, by the part of the gradient's change that the Hessians do not explain.
/// After a long step, neither that part nor the old correction says much of the new point.
fn learn<S>(correction: &mut Mat<f64>, step: &Col<f64>, from: &Point<S>, to: &Point<S>) {
    if step.norm_max() > 1.5 {
        return correction.fill(0.0);
    }
    let explained = ((&from.hessian + &to.hessian) * 0.5 + &*correction) * step;
    let rest = Col::from_fn(step.nrows(), |j| to.gradient[j] - from.gradient[j] - explained[j]);
    let along = rest.transpose() * step;
    let terms = rest.iter().zip(step.iter()).map(|(a, b)| (a * b).abs());
    // Terms that nearly cancel would make the update huge.
    if along.abs() > 0.2 * terms.sum::<f64>() {
        *correction += &rest * rest.transpose() * along.recip();
    }
}

impl<S> Point<S> {
    fn step(&self, free: &[usize], correction: &Mat<f64>, limit: f64) -> Vec<f64> {
        let corrected = &self.hessian + correction;
        let gradient = &self.gradient;
        let curvature = |j: usize| corrected[(j, j)];
        let is_flat = |j: usize| gradient[j].abs().max(curvature(j).abs()) < 0.5 * TOLERANCE;
        let moving: Vec<_> = free.iter().copied().filter(|&j| !is_flat(j)).collect();

        // Scaled to a unit diagonal, since curvatures on the tails are many orders below the rest.
        let unit = |i: usize| curvature(moving[i]).abs().max(0.1 * gradient[moving[i]].abs()).sqrt();
        let hessian = Mat::from_fn(moving.len(), moving.len(), |i, k| {
            corrected[(moving[i], moving[k])] / (unit(i) * unit(k))
        });
        let mut scaled = Col::from_fn(moving.len(), |i| -gradient[moving[i]] / unit(i));
        if let Ok(eigen) = hessian.self_adjoint_eigen(Side::Lower) {
            let parts = eigen.U().transpose() * &scaled;
            scaled = eigen.U() * Col::from_fn(moving.len(), |i| parts[i] / eigen.S()[i].abs().max(1e-4));
        }
        let mut newton = vec![0.0; gradient.len()];
        moving.iter().enumerate().for_each(|(i, &j)| newton[j] = scaled[i] / unit(i));

        // Clipping each ρ lets the others take full steps, but can turn the step uphill.
        let mut step: Vec<f64> = newton.iter().map(|step| step.clamp(-limit, limit)).collect();
        if step.iter().zip(gradient).map(|(step, g)| step * g).sum::<f64>() >= 0.0 {
            let longest = newton.iter().fold(limit, |longest, step| longest.max(step.abs()));
            step = newton.iter().map(|step| step * limit / longest).collect();
        }
        for j in moving {
            let decay = curvature(j) / -gradient[j];
            if self.edf[j] < TAIL && gradient[j] < 0.0 && (0.5..1.5).contains(&decay) {
                step[j] = step[j].max((gradient[j] / (-0.2 * TOLERANCE)).ln());
            }
        }
        step
    }

    /// The gradient, but a ρ that thousands of levels pin down need only be within 10⁻⁵ of its minimum.
    fn steepness(&self, j: usize) -> f64 {
        self.gradient[j].abs() / self.hessian[(j, j)].max(1.0)
    }

    /// Where a ρ on its tail would settle. For a penalty of rank one it is about twice gradient / edf.
    fn wanted_edf(&self, j: usize) -> f64 {
        2.0 * self.gradient[j] / self.edf[j]
    }

    /// Whether a ρ is far out on a tail that now rises.
    fn is_stranded(&self, j: usize) -> bool {
        let edf = self.edf[j];
        let wanted = self.wanted_edf(j);
        self.gradient[j] > 1e-10 && edf > 0.0 && wanted > 1e-3 && 10.0 * edf < wanted.min(TAIL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status;

    /// Independent penalties of rank one, on coefficients with these squared z-scores. Each is best
    /// left 1 − 1/z² degrees of freedom, or none.
    struct RankOne {
        scores: Vec<f64>,
        fails_below: f64,
        /// The factor by which the first curvature is misreported.
        bias: f64,
        evaluations: usize,
    }

    impl RankOne {
        fn evaluate(&mut self, rho: &[f64]) -> Result<Point<()>> {
            self.evaluations += 1;
            if rho.iter().any(|&rho| rho < self.fails_below) {
                return Err(Error::Numerical { node: "fake".into(), status: Status::not_finite(0) });
            }
            let edf: Vec<f64> = rho.iter().map(|rho| 1.0 / (1.0 + rho.exp())).collect();
            let terms = || edf.iter().zip(&self.scores);
            let mut curvatures: Vec<_> =
                terms().map(|(f, z)| 0.5 * f * (1.0 - f) * (1.0 - z * (1.0 - 2.0 * f))).collect();
            curvatures[0] *= self.bias;
            Ok(Point {
                value: terms().map(|(f, z)| -0.5 * (z * f + (-f).ln_1p())).sum(),
                gradient: terms().map(|(f, z)| -0.5 * f * (1.0 - z * (1.0 - f))).collect(),
                hessian: Mat::from_fn(rho.len(), rho.len(), |j, k| if j == k { curvatures[j] } else { 0.0 }),
                edf,
                gradient_error: 0.0,
                rounding: 0.0,
                value_error: 0.0,
                stall_error: 0.0,
                state: (),
            })
        }
    }

    fn run(fake: &mut RankOne, start: f64, max_iterations: usize) -> Optimum<()> {
        let bounds = &vec![Bounds { low: -25.0, high: 25.0 }; fake.scores.len()];
        let recorder = &Recorder::default();
        let settings =
            Settings { bounds, longest_step: LONGEST_STEP, max_iterations, progress: None, recorder };
        let mut newton = Newton::new(settings, &vec![start; bounds.len()], 0);
        loop {
            let result = fake.evaluate(newton.trial());
            if let Some(end) = newton.advance(result, |_, _| false) {
                return end.unwrap();
            }
        }
    }

    fn search(scores: &[f64], start: f64, fails_below: f64, limit: usize) -> (Optimum<()>, usize) {
        let mut fake = RankOne { scores: scores.to_vec(), fails_below, bias: 1.0, evaluations: 0 };
        (run(&mut fake, start, limit), fake.evaluations)
    }

    #[test]
    fn minima_and_tails_are_reached_from_either_side_in_few_steps() {
        let scores = [0.0, 0.7, 1.2, 4.0, 400.0];
        for start in [-8.0, 0.0, 15.0] {
            let (optimum, evaluations) = search(&scores, start, -30.0, 200);
            assert!(optimum.converged && evaluations <= 14, "{evaluations} evaluations from {start}");
            for (edf, z) in optimum.point.edf.iter().zip(scores) {
                assert!((edf - (1.0 - 1.0 / z).max(0.0)).abs() < 1e-3, "z² = {z} from {start}: {edf}");
            }
        }
    }

    #[test]
    fn a_wrong_hessian_is_corrected() {
        for bias in [0.02, 0.5, 20.0] {
            let mut fake = RankOne { scores: vec![3.0, 9.0], fails_below: -30.0, bias, evaluations: 0 };
            let optimum = run(&mut fake, 0.0, 200);
            assert!(optimum.converged && optimum.iterations <= 10, "{} steps", optimum.iterations);
        }
    }

    #[test]
    fn a_step_into_a_breakdown_is_halved() {
        let (optimum, _) = search(&[9.0], 0.2, -2.2, 200);
        assert!(optimum.converged && (optimum.rho[0] + 8f64.ln()).abs() < 1e-3);
    }

    #[test]
    fn running_out_of_steps_or_of_room_is_not_convergence() {
        assert!(!search(&[400.0], 0.0, -30.0, 1).0.converged);
        assert!(!search(&[400.0], 0.0, -1.0, 200).0.converged);
    }

    #[test]
    fn a_lower_bound_is_not_convergence() {
        let (end, _) = search(&[1e12], -20.0, -30.0, 200);
        assert!(!end.converged && end.rho == [-25.0]);
    }
}
