//! Finds the optima of large fits in a few passes.
//!
//! Each round makes one pass, which expands the deviance as a quadratic about β. The search for ρ then goes as far as
//! that surrogate can be trusted, and reads no rows. Its minimum is the next round's β. With many events the weights
//! hardly change over a standard error, so each round is some tens of times closer than the last. At the β of its pass
//! the surrogate is exact, so a round in which nothing moves has passed the exact search's own test.
//!
//! A round that overshoots is shortened. A fit that breaks down, or takes too many rounds, is left to the exact search.

use std::mem::take;

use super::{Optimum, Search, Strategy, optimizer};
use crate::{
    Error, Result,
    fit::{
        Options,
        evaluate::{Evaluator, Expansion, Share, State, Trial},
    },
};

const MAX_ROUNDS: usize = 16;

/// The slope of log|H| takes another pass. It is found after the first move of fewer standard errors than `NEAR`, and
/// then after each move so short that the next round may be the last.
const NEAR: f64 = 15.0;
const VERY_NEAR: f64 = 0.02;

/// With fewer events than this, the slope of log|H| changes with each move.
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

/// What the rounds found.
pub struct Arrivals {
    /// The optimum of each fit, unless the exact search must go on with it.
    pub optima: Vec<Option<Optimum>>,
    /// The last expansion, if it was made at the optimum of every fit.
    pub expansion: Option<Expansion>,
}

/// One fit between two rounds.
struct SurrogateSearch {
    /// Its index among the searches.
    index: usize,
    /// The search, whose first guess is the β of the next pass.
    search: Search,
    /// The last pass that was accepted.
    anchor: Option<Anchor>,
    /// How far β is from the anchor, in standard errors.
    moved: f64,
    /// The slope of log|H| in β.
    slope: Option<Vec<f64>>,
    has_few_events: bool,
}

struct Anchor {
    beta: Vec<f64>,
    deviance: f64,
}

/// Runs the rounds for those `searches` that they suit. Any that does not arrive may be moved on.
pub async fn minimise(
    evaluator: &mut Evaluator<'_>,
    searches: &mut [Search],
    options: &Options,
) -> Result<Arrivals> {
    let mut arrivals = Arrivals { optima: searches.iter().map(|_| None).collect(), expansion: None };
    let rows = |search: &Search| search.problem.outcome.response().count;
    let suited = searches
        .iter()
        .enumerate()
        .filter(|(_, search)| Strategy::of(evaluator.runner, rows(search)) == Strategy::Surrogate);
    let mut going = Vec::from_iter(suited.map(|(index, search)| SurrogateSearch::new(index, search.clone())));
    if going.is_empty() {
        return Ok(arrivals);
    }
    let pirls = evaluator.runner.engine.library().graph("pirls")?;
    let tolerance = pirls.get("tolerance").and_then(toml::Value::as_float);
    let tolerance =
        tolerance.ok_or_else(|| Error::graph("pirls", "has no number for the parameter `tolerance`"))?;
    for _ in 0..MAX_ROUNDS {
        if going.is_empty() {
            break;
        }
        let trials = Vec::from_iter(going.iter().map(SurrogateSearch::trial));
        let sloping =
            Vec::from_iter(going.iter().filter(|fit| fit.wants_slope()).map(|fit| fit.search.place));
        let (expansion, passes) = evaluator.expand(&trials, Some(&sloping)).await?;
        let mut accepted = Vec::new();
        for (mut fit, pass) in take(&mut going).into_iter().zip(&passes) {
            if fit.accepts(pass)? {
                accepted.push(fit);
            } else if fit.retreat(pass.scalar("objective")?) {
                evaluator.runner.searches.mark("step halving");
                going.push(fit);
            }
        }

        let slopes = accepted.iter().filter_map(|fit| Some((fit.search.place, fit.slope.as_deref()?)));
        let surrogate = evaluator.surrogate(&expansion, slopes);
        let continuing = Vec::from_iter(accepted.iter().map(|fit| &fit.search));
        let ends = optimizer::minimise(evaluator, &continuing, Some(&surrogate), options).await?;
        let mut unmoved = 0;
        for (fit, end) in accepted.into_iter().zip(ends) {
            match end {
                Ok(end) if fit.has_arrived(&end, tolerance, options) => {
                    unmoved += usize::from(fit.is_searching() && end.point.state.moved < SAME);
                    arrivals.optima[fit.index] = Some(end);
                }
                Ok(end) if fit.is_abandoned(&end) => {
                    arrivals.optima[fit.index] = Some(Optimum { converged: false, ..end })
                }
                Ok(end) => going.push(fit.moved_to(end)),
                Err(Error::Numerical { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        // Otherwise its XᵀWX is dropped here, so that the next round's can take its place.
        arrivals.expansion = (unmoved == searches.len()).then_some(expansion);
    }
    for SurrogateSearch { index, mut search, anchor, .. } in going {
        // The last step is untried, and may have overshot by far.
        search.guesses.splice(..1, anchor.map(|anchor| anchor.beta));
        search.guesses.extend_from_slice(&searches[index].guesses);
        searches[index] = search;
    }
    Ok(arrivals)
}

impl SurrogateSearch {
    fn new(index: usize, search: Search) -> Self {
        // A restart begins at the β of a minimum.
        let moved = if search.is_restart() { 1.0 } else { f64::INFINITY };
        Self { index, search, anchor: None, moved, slope: None, has_few_events: false }
    }

    fn beta(&self) -> &[f64] {
        &self.search.guesses[0]
    }

    fn trial(&self) -> Trial {
        Trial { place: self.search.place, rho: self.search.rho.clone(), beta: self.beta().to_vec() }
    }

    fn is_searching(&self) -> bool {
        self.search.problem.hyperparameters.iter().any(|entry| entry.bounds.is_free())
    }

    fn wants_slope(&self) -> bool {
        let is_stale = self.slope.is_none() || self.has_few_events;
        self.is_searching() && self.moved < if is_stale { NEAR } else { VERY_NEAR }
    }

    /// Whether a round ended where it began, and so on an exact evaluation. The `tolerance` is that of PIRLS.
    fn has_arrived(&self, end: &Optimum, tolerance: f64, options: &Options) -> bool {
        let State { moved, scale, .. } = end.point.state;
        if self.wants_slope()
            && !self.search.problem.has_an_event_for_each()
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
    fn is_abandoned(&self, end: &Optimum) -> bool {
        let State { moved, runaway, .. } = end.point.state;
        // The surrogate is level at the end of every round, so how far β moved stands for the steepness.
        let is_beaten = || self.search.gives_up(&end.point, 0.05 * moved);
        (runaway.is_some() && moved < NEAR && self.slope.is_some()) || (moved < 0.5 && is_beaten())
    }

    fn moved_to(self, Optimum { rho, point, iterations, .. }: Optimum) -> Self {
        let has_few_events = self.search.problem.totals.null.weight / point.state.scale < FEW_EVENTS;
        let search = Search { rho, guesses: vec![point.state.beta], steps: iterations, ..self.search };
        Self { search, moved: point.state.moved, has_few_events, ..self }
    }

    /// Takes a pass as its anchor, unless the penalised deviance is higher there than at the last. The first pass is
    /// compared with the null model, if that is another guess.
    fn accepts(&mut self, pass: &Share) -> Result<bool> {
        let Search { problem, rho, guesses, .. } = &self.search;
        let before = match &self.anchor {
            Some(anchor) => anchor.deviance + problem.basis.penalty_at(rho, &anchor.beta),
            None if guesses.len() > 1 => NULL_SLACK * problem.totals.null.deviance,
            None => f64::INFINITY,
        };
        let objective = pass.scalar("objective")?;
        if !objective.is_finite() || objective > before + 1e-9 * before.abs() {
            return Ok(false);
        }
        if self.wants_slope() {
            self.slope = Some(pass.slice("slope")?.to_vec());
        }
        self.anchor = Some(Anchor { beta: self.beta().to_vec(), deviance: pass.scalar("deviance")? });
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
