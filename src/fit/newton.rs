//! Newton's method in ρ = log λ.
//!
//! The Hessian is approximate, so short steps teach it a correction. Negative curvature is made
//! positive, a step is at most [`LONGEST_STEP`] in each ρ, and it is halved until the criterion falls.
//! As λ → ∞ the criterion flattens like e^−ρ, where Newton's step is only
//! ever 1. A ρ on that tail therefore jumps to where its gradient no longer matters. If the other
//! terms later make it worth some freedom again, its gradient turns positive, and it jumps back.

use faer::{Col, Mat, Side};

use super::{Iteration, Options};
use crate::{Error, Result, trace::Recorder};

/// On the gradient. It leaves η within about 10⁻⁴ of a standard error of its limit.
const TOLERANCE: f64 = 1e-5;
const LONGEST_STEP: f64 = 5.0;
/// A penalty is on its tail once it leaves fewer effective degrees of freedom than this.
pub(super) const TAIL: f64 = 0.3;

pub(super) struct Point<S> {
    pub value: f64,
    pub gradient: Vec<f64>,
    /// It need only be approximate.
    pub hessian: Mat<f64>,
    /// The effective degrees of freedom that each penalty could still take away.
    pub freedom: Vec<f64>,
    /// How wrong the gradient may be. The search stops when it is no steeper than that.
    pub doubt: f64,
    pub state: S,
}

pub(super) trait Objective {
    type State;

    /// [`Error::Numerical`] means that the criterion has no value there.
    async fn evaluate(&mut self, rho: &[f64], near: Option<&Self::State>) -> Result<Point<Self::State>>;
}

pub(super) struct Optimum<S> {
    pub rho: Vec<f64>,
    pub point: Point<S>,
    pub iterations: usize,
    pub converged: bool,
    /// Whether the criterion was found to fall without limit, even if this is a local minimum.
    pub is_unbounded: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Newton<'a> {
    pub bounds: &'a [[f64; 2]],
    pub longest_step: f64,
    pub max_iterations: usize,
    pub progress: Option<&'a (dyn Fn(Iteration) + Send + Sync)>,
    pub recorder: &'a Recorder,
}

impl<'a> Newton<'a> {
    pub fn new(bounds: &'a [[f64; 2]], options: &'a Options, recorder: &'a Recorder) -> Self {
        let (max_iterations, progress) = (options.max_iterations, options.progress.as_deref());
        Self { bounds, longest_step: LONGEST_STEP, max_iterations, progress, recorder }
    }

    /// It goes on from a ρ that some `iterations` have led to already. `gives_up` sees each point with its steepest slope.
    pub async fn minimise<O: Objective>(
        &self,
        objective: &mut O,
        start: &[f64],
        mut iterations: usize,
        gives_up: impl Fn(&Point<O::State>, f64) -> bool,
    ) -> Result<Optimum<O::State>> {
        let Self { bounds, recorder, .. } = self;
        let mut rho = start.to_vec();
        let band = recorder.band("REML", iterations);
        let mut point = objective.evaluate(&rho, None).await?;
        drop(band);
        // Rounding could otherwise send a ρ out along its tail and back for ever.
        let mut returns_left = vec![2; rho.len()];
        let mut correction = Mat::zeros(rho.len(), rho.len());
        let converged = loop {
            let pressed = |j: usize| rho[j] == bounds[j][usize::from(point.gradient[j] < 0.0)];
            let free: Vec<_> = (0..rho.len()).filter(|&j| !pressed(j)).collect();
            let steepest = free.iter().map(|&j| point.steepness(j)).fold(0.0, f64::max);
            let stranded: Vec<_> =
                free.iter().copied().filter(|&j| returns_left[j] > 0 && point.is_stranded(j)).collect();
            tracing::debug!(iterations, reml = point.value, steepest, ?rho);
            recorder.count("REML", point.value);
            recorder.count("REML gradient", steepest);
            if let Some(progress) = self.progress {
                progress(Iteration { steps: iterations, reml: point.value, gradient: steepest });
            }
            if (steepest <= TOLERANCE.max(point.doubt) && stranded.is_empty())
                || iterations == self.max_iterations
            {
                break steepest <= TOLERANCE;
            } else if gives_up(&point, steepest) {
                break false;
            }

            let _band = recorder.band("REML", iterations + 1);
            let mut step = point.step(&free, &correction, self.longest_step);
            for j in stranded {
                returns_left[j] -= 1;
                step[j] = (point.freedom[j] / point.wanted_freedom(j).min(TAIL)).ln();
            }
            match self.descend(objective, &rho, &point, &step).await? {
                Some((next_rho, next)) => {
                    learn(&mut correction, &Col::from_fn(rho.len(), |j| next_rho[j] - rho[j]), &point, &next);
                    (rho, point) = (next_rho, next);
                }
                // No step is measurably better, so a gradient that is merely small is rounding error.
                None => break steepest <= 100.0 * TOLERANCE,
            }
            iterations += 1;
        };
        Ok(Optimum { rho, point, iterations, converged, is_unbounded: false })
    }

    /// Halves a step until the criterion falls or, where it is too flat to tell, until its gradient does.
    async fn descend<O: Objective>(
        &self,
        objective: &mut O,
        rho: &[f64],
        from: &Point<O::State>,
        step: &[f64],
    ) -> Result<Option<(Vec<f64>, Point<O::State>)>> {
        let Self { bounds, recorder, .. } = self;
        let rounding = 1e-8 + 1e-11 * from.value.abs();
        let along =
            |point: &Point<O::State>| point.gradient.iter().zip(step).map(|(g, step)| g * step).sum::<f64>();
        for halvings in 0..20 {
            let moved =
                |j: usize| (rho[j] + step[j] * 0.5f64.powi(halvings)).clamp(bounds[j][0], bounds[j][1]);
            let trial: Vec<f64> = (0..rho.len()).map(moved).collect();
            match objective.evaluate(&trial, Some(&from.state)).await {
                Ok(point) => {
                    let rise = point.value - from.value;
                    if rise < -rounding || (rise <= rounding && along(&point).abs() < along(from).abs()) {
                        return Ok(Some((trial, point)));
                    }
                }
                Err(Error::Numerical { .. }) => {}
                Err(error) => return Err(error),
            }
            recorder.mark("REML halving");
        }
        Ok(None)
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
    let (along, in_parts) =
        (rest.transpose() * step, rest.iter().zip(step.iter()).map(|(a, b)| (a * b).abs()));
    // Terms that nearly cancel would make the update huge.
    if along.abs() > 0.2 * in_parts.sum::<f64>() {
        *correction += &rest * rest.transpose() * along.recip();
    }
}

impl<S> Point<S> {
    fn step(&self, free: &[usize], correction: &Mat<f64>, limit: f64) -> Vec<f64> {
        let corrected = &self.hessian + correction;
        let (gradient, curvature) = (&self.gradient, |j: usize| corrected[(j, j)]);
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
            if self.freedom[j] < TAIL && gradient[j] < 0.0 && (0.5..1.5).contains(&decay) {
                step[j] = step[j].max((gradient[j] / (-0.2 * TOLERANCE)).ln());
            }
        }
        step
    }

    /// The gradient, but a ρ that thousands of levels pin down need only be within 10⁻⁵ of its minimum.
    fn steepness(&self, j: usize) -> f64 {
        self.gradient[j].abs() / self.hessian[(j, j)].max(1.0)
    }

    /// Where a ρ on its tail would settle. For a penalty of rank one it is about twice gradient / freedom.
    fn wanted_freedom(&self, j: usize) -> f64 {
        2.0 * self.gradient[j] / self.freedom[j]
    }

    /// Whether a ρ is far out on a tail that now rises.
    fn is_stranded(&self, j: usize) -> bool {
        let (freedom, wanted) = (self.freedom[j], self.wanted_freedom(j));
        self.gradient[j] > 1e-10 && freedom > 0.0 && wanted > 1e-3 && 10.0 * freedom < wanted.min(TAIL)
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

    impl Objective for RankOne {
        type State = ();

        async fn evaluate(&mut self, rho: &[f64], _: Option<&()>) -> Result<Point<()>> {
            self.evaluations += 1;
            if rho.iter().any(|&rho| rho < self.fails_below) {
                return Err(Error::Numerical { node: "fake".into(), status: Status::not_finite(0) });
            }
            let freedom: Vec<f64> = rho.iter().map(|rho| 1.0 / (1.0 + rho.exp())).collect();
            let terms = || freedom.iter().zip(&self.scores);
            let mut curvatures: Vec<_> =
                terms().map(|(f, z)| 0.5 * f * (1.0 - f) * (1.0 - z * (1.0 - 2.0 * f))).collect();
            curvatures[0] *= self.bias;
            Ok(Point {
                value: terms().map(|(f, z)| -0.5 * (z * f + (-f).ln_1p())).sum(),
                gradient: terms().map(|(f, z)| -0.5 * f * (1.0 - z * (1.0 - f))).collect(),
                hessian: Mat::from_fn(rho.len(), rho.len(), |j, k| if j == k { curvatures[j] } else { 0.0 }),
                freedom,
                doubt: 0.0,
                state: (),
            })
        }
    }

    async fn run(fake: &mut RankOne, start: f64, max_iterations: usize) -> Optimum<()> {
        let (start, bounds) = (vec![start; fake.scores.len()], vec![[-25.0, 25.0]; fake.scores.len()]);
        let (options, recorder) = (Options { max_iterations, ..Options::default() }, Recorder::default());
        Newton::new(&bounds, &options, &recorder).minimise(fake, &start, 0, |_, _| false).await.unwrap()
    }

    async fn search(scores: &[f64], start: f64, fails_below: f64, limit: usize) -> (Optimum<()>, usize) {
        let mut fake = RankOne { scores: scores.to_vec(), fails_below, bias: 1.0, evaluations: 0 };
        (run(&mut fake, start, limit).await, fake.evaluations)
    }

    #[tokio::test]
    async fn minima_and_tails_are_reached_from_either_side_in_few_steps() {
        let scores = [0.0, 0.7, 1.2, 4.0, 400.0];
        for start in [-8.0, 0.0, 15.0] {
            let (optimum, evaluations) = search(&scores, start, -30.0, 200).await;
            assert!(optimum.converged && evaluations <= 14, "{evaluations} evaluations from {start}");
            for (freedom, z) in optimum.point.freedom.iter().zip(scores) {
                assert!(
                    (freedom - (1.0 - 1.0 / z).max(0.0)).abs() < 1e-3,
                    "z² = {z} from {start}: {freedom}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_wrong_hessian_is_corrected() {
        for bias in [0.02, 0.5, 20.0] {
            let mut fake = RankOne { scores: vec![3.0, 9.0], fails_below: -30.0, bias, evaluations: 0 };
            let optimum = run(&mut fake, 0.0, 200).await;
            assert!(optimum.converged && optimum.iterations <= 10, "{} steps", optimum.iterations);
        }
    }

    #[tokio::test]
    async fn a_step_into_a_breakdown_is_halved() {
        let (optimum, _) = search(&[9.0], 0.2, -2.2, 200).await;
        assert!(optimum.converged && (optimum.rho[0] + 8f64.ln()).abs() < 1e-3);
    }

    #[tokio::test]
    async fn running_out_of_steps_or_of_room_is_not_convergence() {
        assert!(!search(&[400.0], 0.0, -30.0, 1).await.0.converged);
        assert!(!search(&[400.0], 0.0, -1.0, 200).await.0.converged);
    }
}
