//! Finds the optima of large fits in a few passes.
//!
//! Each round makes one pass, which expands the deviance as a quadratic about β. The search for ρ then goes as far as
//! that model can be trusted, and reads no rows. Its minimum is the next round's β. With many rows the weights
//! hardly change over a standard error, so each round is some tens of times closer than the last. At the β of its pass
//! the model is exact, so a round in which nothing moves has passed the exact search's own test.
//!
//! The first rounds only steer, so their XᵀWX may have a lower precision. That ends when any of them stalls. A round
//! that overshoots is halved. A fit that breaks down, or takes too many rounds, is left to the exact search.

use std::{mem::take, sync::Arc};

use ndarray::{Array2, arr0};

use super::{
    Options,
    batch::{Batch, Share},
    criterion::State,
    lockstep::{Search, Server},
    newton::Optimum,
    runner::{Purpose, Runner},
};
use crate::{Error, Inputs, Outputs, Program, Result, ops::Distribution};

/// With fewer rows than this, or than this for each coefficient, the weights change too much and passes cost little.
const LEAST_ROWS: usize = 10_000;
const LEAST_ROWS_EACH: usize = 20;

const MOST_ROUNDS: usize = 12;
const STEERING_ROUNDS: usize = 2;

/// The slope of log|H| takes another pass, and changes little. It is found after the first move of fewer standard
/// errors than `NEAR`, and then after each move so short that the next round may be the last.
const NEAR: f64 = 15.0;
const VERY_NEAR: f64 = 0.02;

/// As in `pirls.toml`: β has converged when its step is worth less than this part of the deviance.
const TOLERANCE: f64 = 1e-11;

/// Within this many standard errors of β, a pass serves for its covariance.
const SAME: f64 = 1e-6;

/// What the approach found.
pub(super) struct Arrivals {
    /// For each fit, unless the exact search must go on with it.
    pub optima: Vec<Option<Optimum<State>>>,
    /// The last expansion, if it was made at the optimum of every fit.
    pub expansion: Option<Arc<Outputs>>,
}

/// One fit on its way.
struct Walker {
    /// In the batch.
    place: usize,
    /// Its only guess is the β of the next pass.
    search: Search,
    /// The β and the deviance of the last pass that was accepted.
    anchor: Option<(Vec<f64>, f64)>,
    /// From there, in standard errors.
    moved: f64,
    /// Of log|H|.
    slope: Option<Vec<f64>>,
}

/// Those of the `searches` that do not arrive may be moved on.
pub(super) async fn approach(
    runner: &mut Runner,
    batch: &Batch,
    searches: &mut [Search],
    options: &Options,
) -> Result<Arrivals> {
    let mut arrivals = Arrivals::none(searches.len());
    let large = (0..searches.len()).filter(|&place| suits(runner, batch.subjects[place].response().count));
    let mut walkers = Vec::from_iter(large.map(|place| Walker::new(place, searches[place].clone())));
    let (mut program, mut server, mut has_stalled) = (None, Server::approximate(), false);
    for round in 0..MOST_ROUNDS {
        if walkers.is_empty() {
            break;
        }
        // The last round's XᵀWX goes first, so that this one's can take its place.
        server.known = Inputs::new();
        let is_steering = round < STEERING_ROUNDS && !has_stalled;
        let passes = expand(runner, batch, &walkers, is_steering, &mut program).await?;
        let mut accepted = Vec::new();
        for (mut walker, pass) in take(&mut walkers).into_iter().zip(&passes) {
            if walker.accepts(pass)? {
                accepted.push(walker);
            } else if walker.halve() {
                runner.searches.mark("step halving");
                has_stalled = true;
                walkers.push(walker);
            }
        }

        let mut unmoved = 0;
        let ends = explore(runner, batch, &accepted, &passes[0].all, &mut server, options).await?;
        for (mut walker, end) in accepted.into_iter().zip(ends) {
            match end {
                Ok(end) if !is_steering && walker.has_arrived(&end, options) => {
                    unmoved += usize::from(end.point.state.moved < SAME);
                    arrivals.optima[walker.place] = Some(end);
                }
                Ok(end) => walkers.push(walker.moved_to(end)),
                Err(Error::Numerical { .. }) if is_steering => {
                    (has_stalled, walker.anchor, walker.slope) = (true, None, None);
                    walkers.push(walker);
                }
                Err(Error::Numerical { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        arrivals.expansion = (unmoved == searches.len()).then(|| passes[0].all.clone());
    }
    for Walker { place, mut search, anchor, .. } in walkers {
        // The last step may have left some row a mean that it cannot have.
        search.guesses.extend(anchor.map(|(beta, _)| beta));
        searches[place] = search;
    }
    Ok(arrivals)
}

/// Whether a fit of so many rows has an approach. A Gaussian one needs none, and the quadratic has no part for θ or
/// for groups.
pub(super) fn suits(runner: &Runner, rows: usize) -> bool {
    let is_exact = runner.family.distribution() == Distribution::Gaussian;
    let is_plain = !is_exact && !runner.family.lacks_shape() && runner.model.0.groups.is_none();
    is_plain && rows >= LEAST_ROWS.max(LEAST_ROWS_EACH * runner.model.coefficients())
}

/// One pass at each fit's β.
async fn expand(
    runner: &mut Runner,
    batch: &Batch,
    walkers: &[Walker],
    is_steering: bool,
    program: &mut Option<Program>,
) -> Result<Vec<Share>> {
    let (live, start) = (batch.only(walkers.iter().map(|own| own.place)), &walkers[0].search.start);
    let inputs = Inputs::new()
        .with("beta", live.stack(walkers.iter().map(Walker::beta)))
        .with("steering", arr0(u8::from(is_steering)))
        .with(
            "sloping",
            batch.only(walkers.iter().filter(|own| own.wants_slope()).map(|own| own.place)).mask(),
        )
        .keeping(["gram"]);
    let inputs =
        start.at(&live, live.with_rows(runner, inputs), walkers.iter().map(|own| &*own.search.rho), "theta");
    let program = match program {
        Some(program) => program,
        None => {
            let (key, graph) =
                ((Purpose::Expansion, batch, start.coefficients()), runner.graph("expansion")?);
            program.insert(runner.program(key, &graph, &inputs).await?)
        }
    };
    Ok(live.shares(runner.run(program, inputs).await?))
}

/// Each fit's search over an expansion at its β.
async fn explore(
    runner: &mut Runner,
    batch: &Batch,
    walkers: &[Walker],
    expansion: &Outputs,
    server: &mut Server,
    options: &Options,
) -> Result<Vec<Result<Optimum<State>>>> {
    let Some(first) = walkers.first() else { return Ok(Vec::new()) };
    let (live, flat) = (batch.only(walkers.iter().map(|own| own.place)), vec![0.0; first.beta().len()]);
    let slopes = live.stack(walkers.iter().map(|own| own.slope.as_deref().unwrap_or(&flat)));
    server.known = pilot(expansion, slopes, live.stack(walkers.iter().map(Walker::beta)))?;
    server
        .minimise(runner, &live, &Vec::from_iter(walkers.iter().map(|own| own.search.clone())), options)
        .await
}

/// The inputs that tell `reml.toml` of an expansion at β.
pub(super) fn pilot(expansion: &Outputs, slope: Array2<f64>, beta: Array2<f64>) -> Result<Inputs> {
    Ok(Inputs::new()
        .with("pilot_beta", beta)
        .with("pilot_deviance", expansion.value("deviance")?.clone())
        .with("pilot_score", expansion.value("score")?.clone())
        .with("pilot_gram", expansion.resident("gram")?)
        .with("pilot_slope", slope))
}

impl Arrivals {
    pub fn none(fits: usize) -> Self {
        Self { optima: (0..fits).map(|_| None).collect(), expansion: None }
    }
}

impl Walker {
    fn new(place: usize, mut search: Search) -> Self {
        search.guesses.truncate(1);
        Self { place, search, anchor: None, moved: f64::INFINITY, slope: None }
    }

    fn beta(&self) -> &[f64] {
        &self.search.guesses[0]
    }

    fn is_searching(&self) -> bool {
        self.search.start.bounds.iter().any(|[low, high]| low < high)
    }

    fn wants_slope(&self) -> bool {
        self.is_searching() && self.moved < if self.slope.is_some() { VERY_NEAR } else { NEAR }
    }

    /// Whether a round ended where it began, and so on an exact evaluation.
    fn has_arrived(&self, end: &Optimum<State>, options: &Options) -> bool {
        let (State { moved, scale, .. }, deviance) =
            (&end.point.state, self.anchor.as_ref().map_or(0.0, |own| own.1));
        let is_exact =
            (self.wants_slope() || !self.is_searching()) && moved * moved * scale <= TOLERANCE * deviance;
        is_exact
            && end.iterations == self.search.steps
            && (end.converged || end.iterations == options.max_iterations)
    }

    fn moved_to(self, Optimum { rho, point, iterations, .. }: Optimum<State>) -> Self {
        let search = Search { rho, guesses: vec![point.state.beta], steps: iterations, ..self.search };
        Self { search, moved: point.state.moved, ..self }
    }

    /// Takes a pass as its anchor, unless the penalised deviance is higher there than at the last.
    fn accepts(&mut self, pass: &Share) -> Result<bool> {
        let Search { start, rho, .. } = &self.search;
        let before =
            self.anchor.as_ref().map(|(beta, deviance)| deviance + start.frame.basis.size(rho, beta));
        let objective = pass.slice::<f64>("objective")?[0];
        if !objective.is_finite() || before.is_some_and(|before| objective > before + 1e-9 * before.abs()) {
            return Ok(false);
        }
        if self.wants_slope() {
            self.slope = Some(pass.slice("slope")?.to_vec());
        }
        self.anchor = Some((self.beta().to_vec(), pass.slice("deviance")?[0]));
        Ok(true)
    }

    /// Goes half the way back to its anchor, if it has one.
    fn halve(&mut self) -> bool {
        let Some((anchor, _)) = &self.anchor else { return false };
        self.search.guesses[0]
            .iter_mut()
            .zip(anchor)
            .for_each(|(beta, anchor)| *beta = beta.midpoint(*anchor));
        true
    }
}
