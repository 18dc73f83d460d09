//! Finds the optima of large fits in a few passes.
//!
//! Each round makes one pass, which expands the deviance as a quadratic about β. The search for ρ then goes as far as
//! that model can be trusted, and reads no rows. Its minimum is the next round's β. With many rows the weights
//! hardly change over a standard error, so each round is some tens of times closer than the last. At the β of its pass
//! the model is exact, so a round in which nothing moves has passed the exact search's own test.
//!
//! The first rounds only steer, so their XᵀWX may have a lower precision. That ends when any of them stalls. A round
//! that overshoots is halved. A fit that breaks down, or takes too many rounds, is left to the exact search.

use std::mem::take;

use ndarray::{Array1, Array2, arr0};

use super::{
    Options,
    batch::{Batch, Share},
    criterion::State,
    lockstep::{Search, Server},
    newton::Optimum,
    pilot::Pilot,
    route::Route,
    runner::{Purpose, Runner},
};
use crate::{Error, Inputs, Program, Result};

const MOST_ROUNDS: usize = 12;
const STEERING_ROUNDS: usize = 2;

/// The slope of log|H| takes another pass, and changes little. It is found after the first move of fewer standard
/// errors than `NEAR`, and then after each move so short that the next round may be the last.
const NEAR: f64 = 15.0;
const VERY_NEAR: f64 = 0.02;

/// Within this many standard errors of β, a pass serves for its covariance. The error is below what the search for λ leaves.
const SAME: f64 = 1e-6;

/// With every λ fixed, only β's last move is left of the error. It may then change the deviance by no more than rounding.
const ROUNDING: f64 = 1e-15;

/// What the approach found.
pub(super) struct Arrivals {
    /// For each fit, unless the exact search must go on with it.
    pub optima: Vec<Option<Optimum<State>>>,
    /// The last expansion, if it was made at the optimum of every fit.
    pub pilot: Option<Pilot>,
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
    let large = (0..searches.len())
        .filter(|&place| Route::of(runner, batch.subjects[place].response().count) == Route::Approach);
    let mut walkers = Vec::from_iter(large.map(|place| Walker::new(place, searches[place].clone())));
    let (mut program, mut server, mut has_stalled) = (None, Server::approximate(), false);
    let tolerance = runner.engine.library().graph("pirls")?.number("tolerance")?;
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

        let (mut unmoved, pilot) = (0, Pilot::new(&passes[0].all)?);
        let ends = explore(runner, batch, &accepted, &pilot, &mut server, options).await?;
        for (mut walker, end) in accepted.into_iter().zip(ends) {
            match end {
                Ok(end) if !is_steering && walker.has_arrived(&end, tolerance, options) => {
                    unmoved += usize::from(walker.is_searching() && end.point.state.moved < SAME);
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
        arrivals.pilot = (unmoved == searches.len()).then_some(pilot);
    }
    for Walker { place, mut search, anchor, .. } in walkers {
        // The last step may have left some row a mean that it cannot have.
        search.guesses.extend(anchor.map(|(beta, _)| beta));
        searches[place] = search;
    }
    Ok(arrivals)
}

/// The inputs of a round's pass. `sloping` masks the fits that want the slope of log|H|.
pub(super) fn request(beta: Array2<f64>, is_steering: bool, sloping: Array1<u8>) -> Inputs {
    Pilot::request(beta).with("steering", arr0(u8::from(is_steering))).with("sloping", sloping)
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
    let sloping = batch.only(walkers.iter().filter(|own| own.wants_slope()).map(|own| own.place)).mask();
    let inputs = request(live.stack(walkers.iter().map(Walker::beta)), is_steering, sloping);
    let inputs =
        start.at(&live, live.with_rows(runner, inputs), walkers.iter().map(|own| &*own.search.rho), "theta");
    let program = match program {
        Some(program) => program,
        None => {
            program.insert(runner.program((Purpose::Expansion, batch, start.coefficients()), &inputs).await?)
        }
    };
    Ok(live.shares(runner.run(program, inputs).await?))
}

/// Each fit's search over an expansion at its β.
async fn explore(
    runner: &mut Runner,
    batch: &Batch,
    walkers: &[Walker],
    pilot: &Pilot,
    server: &mut Server,
    options: &Options,
) -> Result<Vec<Result<Optimum<State>>>> {
    let Some(first) = walkers.first() else { return Ok(Vec::new()) };
    let (live, flat) = (batch.only(walkers.iter().map(|own| own.place)), vec![0.0; first.beta().len()]);
    let slopes = live.stack(walkers.iter().map(|own| own.slope.as_deref().unwrap_or(&flat)));
    server.known = pilot.for_reml(live.stack(walkers.iter().map(Walker::beta)), slopes);
    server
        .minimise(runner, &live, &Vec::from_iter(walkers.iter().map(|own| own.search.clone())), options)
        .await
}

impl Arrivals {
    pub fn none(fits: usize) -> Self {
        Self { optima: (0..fits).map(|_| None).collect(), pilot: None }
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

    /// Whether a round ended where it began, and so on an exact evaluation. The `tolerance` is that of PIRLS.
    fn has_arrived(&self, end: &Optimum<State>, tolerance: f64, options: &Options) -> bool {
        let (State { moved, scale, .. }, deviance) =
            (&end.point.state, self.anchor.as_ref().map_or(0.0, |own| own.1));
        let fall = moved * moved * scale / deviance;
        let is_exact =
            if self.is_searching() { self.wants_slope() && fall <= tolerance } else { fall <= ROUNDING };
        is_exact
            && end.iterations == self.search.steps
            && (end.converged || end.is_unbounded || end.iterations == options.max_iterations)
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
