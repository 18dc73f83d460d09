//! Finds the optima of large fits in a few passes.
//!
//! Each round makes one pass, which expands the deviance as a quadratic about β. The search for ρ then goes as far as
//! that surrogate can be trusted, and reads no rows. Its minimum is the next round's β. With many events the weights
//! hardly change over a standard error, so each round is some tens of times closer than the last. At the β of its pass
//! the surrogate is exact, so a round in which nothing moves has passed the exact search's own test.
//!
//! The first rounds only steer, so their XᵀWX may have a lower precision. That ends when any of them stalls. A round
//! that overshoots is shortened. A fit that breaks down, or takes too many rounds, is left to the exact search.

use std::mem::take;

use ndarray::{Array1, Array2, arr0};

use super::{Search, criterion::State, evaluator::Evaluator, newton::Optimum};
use crate::{
    Error, Inputs, Program, Result,
    fit::{
        Options,
        batch::{Batch, Share},
        pilot::Pilot,
        route::Route,
        runner::{Purpose, Runner},
    },
};

const MAX_ROUNDS: usize = 16;
const STEERING_ROUNDS: usize = 2;

/// The slope of log|H| takes another pass. It is found after the first move of fewer standard errors than `NEAR`, and
/// then after each move so short that the next round may be the last.
const NEAR: f64 = 15.0;
const VERY_NEAR: f64 = 0.02;

/// With fewer events than this, that slope changes with each move.
const FEW_EVENTS: f64 = 1000.0;

/// With fewer events than unpenalised coefficients the rounds converge slowly, and on estimates that mean little. They
/// stop at a move of this many standard errors.
const ROUGH: f64 = 0.01;

/// A first guess is kept unless its penalised deviance is this many times the null deviance.
const NULL_SLACK: f64 = 1.2;

/// Within this many standard errors of β, a pass serves for its covariance. The error is below what the search for λ leaves.
const SAME: f64 = 1e-6;

/// With every λ fixed, only β's last move is left of the error. It may then change the deviance by no more than rounding.
const ROUNDING: f64 = 1e-15;

/// The programs of the rounds, which the searches from other starts use again.
pub(super) struct Surrogate {
    expansion: Option<Program>,
    evaluator: Evaluator,
}

/// What the rounds found.
pub(super) struct Arrivals {
    /// For each fit, unless the exact search must go on with it.
    pub optima: Vec<Option<Optimum<State>>>,
    /// The last expansion, if it was made at the optimum of every fit.
    pub pilot: Option<Pilot>,
}

/// One fit between two rounds.
struct SurrogateSearch {
    /// In the batch.
    place: usize,
    /// Its first guess is the β of the next pass.
    search: Search,
    /// The last pass that was accepted.
    anchor: Option<Anchor>,
    /// From there, in standard errors.
    moved: f64,
    /// Of log|H|.
    slope: Option<Vec<f64>>,
    has_few_events: bool,
}

struct Anchor {
    beta: Vec<f64>,
    deviance: f64,
}

impl Surrogate {
    pub fn new() -> Self {
        Self { expansion: None, evaluator: Evaluator::surrogate() }
    }

    /// Those of the `searches` that do not arrive may be moved on.
    pub async fn minimise(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        searches: &mut [Search],
        options: &Options,
    ) -> Result<Arrivals> {
        let mut arrivals = Arrivals::none(searches.len());
        let suits =
            |&place: &usize| Route::of(runner, batch.subjects[place].response().count) == Route::Surrogate;
        let places = (0..searches.len()).filter(suits);
        let mut going =
            Vec::from_iter(places.map(|place| SurrogateSearch::new(place, searches[place].clone())));
        let mut has_stalled = searches.iter().any(Search::is_restart);
        let tolerance = runner.engine.library().graph("pirls")?.number("tolerance")?;
        for round in 0..MAX_ROUNDS {
            if going.is_empty() {
                break;
            }
            // The last round's XᵀWX goes first, so that this one's can take its place.
            self.evaluator.known = Inputs::new();
            let is_steering = round < STEERING_ROUNDS && !has_stalled;
            let passes = self.expand(runner, batch, &going, is_steering).await?;
            let mut accepted = Vec::new();
            for (mut fit, pass) in take(&mut going).into_iter().zip(&passes) {
                if fit.accepts(pass)? {
                    accepted.push(fit);
                } else if fit.retreat(pass.slice("objective")?[0]) {
                    runner.searches.mark("step halving");
                    has_stalled = true;
                    going.push(fit);
                }
            }

            let mut unmoved = 0;
            let pilot = Pilot::new(&passes[0].all)?;
            let ends = self.explore(runner, batch, &accepted, &pilot, options).await?;
            for (mut fit, end) in accepted.into_iter().zip(ends) {
                match end {
                    Ok(end) if !is_steering && fit.has_arrived(&end, tolerance, options) => {
                        unmoved += usize::from(fit.is_searching() && end.point.state.moved < SAME);
                        arrivals.optima[fit.place] = Some(end);
                    }
                    Ok(end) if fit.is_abandoned(&end) => {
                        arrivals.optima[fit.place] = Some(Optimum { converged: false, ..end });
                    }
                    Ok(end) => going.push(fit.moved_to(end)),
                    Err(Error::Numerical { .. }) if is_steering => {
                        has_stalled = true;
                        fit.anchor = None;
                        fit.slope = None;
                        going.push(fit);
                    }
                    Err(Error::Numerical { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            arrivals.pilot = (unmoved == searches.len()).then_some(pilot);
        }
        self.evaluator.known = Inputs::new();
        for SurrogateSearch { place, mut search, anchor, .. } in going {
            // The last step is untried, and may have overshot by far.
            search.guesses.splice(..1, anchor.map(|anchor| anchor.beta));
            search.guesses.extend_from_slice(&searches[place].guesses);
            searches[place] = search;
        }
        Ok(arrivals)
    }

    /// One pass at each fit's β.
    async fn expand(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        fits: &[SurrogateSearch],
        is_steering: bool,
    ) -> Result<Vec<Share>> {
        let live = batch.only(fits.iter().map(|fit| fit.place));
        let start = &fits[0].search.start;
        let sloping = batch.only(fits.iter().filter(|fit| fit.wants_slope()).map(|fit| fit.place)).mask();
        let inputs = request(live.stack(fits.iter().map(SurrogateSearch::beta)), is_steering, sloping);
        let inputs = live.with_rows(runner, inputs);
        let inputs = start.at(&live, inputs, fits.iter().map(|fit| &*fit.search.rho), "theta");
        let program = match &self.expansion {
            Some(program) => program,
            None => {
                let key = (Purpose::Expansion, batch, start.coefficients());
                self.expansion.insert(runner.program(key, &inputs).await?)
            }
        };
        Ok(live.shares(runner.run(program, inputs).await?))
    }

    /// Each fit's search over an expansion at its β.
    async fn explore(
        &mut self,
        runner: &mut Runner,
        batch: &Batch,
        fits: &[SurrogateSearch],
        pilot: &Pilot,
        options: &Options,
    ) -> Result<Vec<Result<Optimum<State>>>> {
        let Some(first) = fits.first() else { return Ok(Vec::new()) };
        let live = batch.only(fits.iter().map(|fit| fit.place));
        let flat = vec![0.0; first.beta().len()];
        let slopes = live.stack(fits.iter().map(|fit| fit.slope.as_deref().unwrap_or(&flat)));
        self.evaluator.known = pilot.for_reml(live.stack(fits.iter().map(SurrogateSearch::beta)), slopes);
        let searches = Vec::from_iter(fits.iter().map(|fit| &fit.search));
        self.evaluator.minimise(runner, &live, &searches, options).await
    }
}

/// The inputs of a round's pass. `sloping` masks the fits that want the slope of log|H|.
pub(in crate::fit) fn request(beta: Array2<f64>, is_steering: bool, sloping: Array1<u8>) -> Inputs {
    Pilot::request(beta).with("steering", arr0(u8::from(is_steering))).with("sloping", sloping)
}

impl Arrivals {
    pub fn none(fits: usize) -> Self {
        Self { optima: (0..fits).map(|_| None).collect(), pilot: None }
    }
}

impl SurrogateSearch {
    fn new(place: usize, search: Search) -> Self {
        // A restart begins at the β of a minimum.
        let moved = if search.is_restart() { 1.0 } else { f64::INFINITY };
        Self { place, search, anchor: None, moved, slope: None, has_few_events: false }
    }

    fn beta(&self) -> &[f64] {
        &self.search.guesses[0]
    }

    fn is_searching(&self) -> bool {
        self.search.start.bounds.iter().any(|[low, high]| low < high)
    }

    fn wants_slope(&self) -> bool {
        let is_stale = self.slope.is_none() || self.has_few_events;
        self.is_searching() && self.moved < if is_stale { NEAR } else { VERY_NEAR }
    }

    /// Whether a round ended where it began, and so on an exact evaluation. The `tolerance` is that of PIRLS.
    fn has_arrived(&self, end: &Optimum<State>, tolerance: f64, options: &Options) -> bool {
        let State { moved, scale, .. } = end.point.state;
        if self.wants_slope()
            && !self.search.likelihood.has_an_event_for_each()
            && moved < ROUGH
            && end.converged
        {
            return true;
        }
        let fall = moved * moved * scale / self.anchor.as_ref().map_or(0.0, |anchor| anchor.deviance);
        let is_exact =
            if self.is_searching() { self.wants_slope() && fall <= tolerance } else { fall <= ROUNDING };
        is_exact
            && end.iterations == self.search.steps
            && (end.converged || end.iterations == options.max_iterations)
    }

    /// Whether it runs away or cannot beat its rival, on a criterion that is near enough to its pass to be believed.
    fn is_abandoned(&self, end: &Optimum<State>) -> bool {
        let State { moved, runaway, .. } = end.point.state;
        // The surrogate is level at the end of every round, so how far β moved stands for the steepness.
        let is_beaten = || self.search.gives_up(&end.point, 0.05 * moved);
        (runaway.is_some() && moved < NEAR && self.slope.is_some()) || (moved < 0.5 && is_beaten())
    }

    fn moved_to(self, Optimum { rho, point, iterations, .. }: Optimum<State>) -> Self {
        let has_few_events = self.search.likelihood.null.weight / point.state.scale < FEW_EVENTS;
        let search = Search { rho, guesses: vec![point.state.beta], steps: iterations, ..self.search };
        Self { search, moved: point.state.moved, has_few_events, ..self }
    }

    /// Takes a pass as its anchor, unless the penalised deviance is higher there than at the last. The first pass is
    /// compared with the null model, if that is another guess.
    fn accepts(&mut self, pass: &Share) -> Result<bool> {
        let Search { start, likelihood, rho, guesses, .. } = &self.search;
        let before = match &self.anchor {
            Some(anchor) => anchor.deviance + start.frame.basis.size(rho, &anchor.beta),
            None if guesses.len() > 1 => NULL_SLACK * likelihood.null.deviance,
            None => f64::INFINITY,
        };
        let objective = pass.slice::<f64>("objective")?[0];
        if !objective.is_finite() || objective > before + 1e-9 * before.abs() {
            return Ok(false);
        }
        if self.wants_slope() {
            self.slope = Some(pass.slice("slope")?.to_vec());
        }
        self.anchor = Some(Anchor { beta: self.beta().to_vec(), deviance: pass.slice("deviance")?[0] });
        Ok(true)
    }

    /// Goes back towards its anchor from a pass with this `objective` or, before it has one, on to its next guess.
    fn retreat(&mut self, objective: f64) -> bool {
        let guesses = &mut self.search.guesses;
        match &self.anchor {
            Some(anchor) => {
                // Under a log link the deviance grows exponentially along the step.
                let overshoot = (objective / anchor.deviance).ln();
                let kept = if overshoot.is_finite() { 0.5 / (0.25 * overshoot).max(1.0) } else { 0.25 };
                guesses[0]
                    .iter_mut()
                    .zip(&anchor.beta)
                    .for_each(|(beta, anchor)| *beta = anchor + kept * (*beta - anchor));
            }
            None => drop(guesses.remove(0)),
        }
        !guesses.is_empty()
    }
}
